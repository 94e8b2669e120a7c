import os
import re
import subprocess

import numpy as np
import pytest
from helpers import glafic_lens, make_lens, rows_of, triples

import lensfold

MODEL = """omega 0.3
lambda 0.7
hubble 0.7
chi2_splane 1
startup 4 0 5
lens anfw 0.6 6e14 0.1 0 0.5 -45 8 0
lens pert 0.6 2 0 0 0.05 60 0 0
lens gals 0.6 100 0 0 0 0 10 0.5
lens jaffe 0.6 80 0 3 0.2 10 9 0.3
{points}end_startup
start_setopt
0 1 1 1 1 1 1 0
0 0 0 0 1 1 0 0
0 1 0 0 0 0 0 0
0 0 0 0 0 0 0 0
1 1 1
0 1 1
0 1 1
0 1 1
1 1 1
end_setopt
start_command
readobs_point obs.dat
parprior prior.dat
c2calc
quit
"""
PRIORS = """range lens 1 5 0.1 0.8
gauss lens 1 5 0.4 0.1
gauss lens 1 2 5e14 1e14
gauss lens 1 7 4 -0.2
gauss lens 2 8 0.1 0.1
match lens 4 3 1 3 2.0 0.0
range point 5 1 1.0 9.0
"""


@pytest.fixture
def folder(tmp_path):
    generator = np.random.default_rng(0)
    catalogue = lensfold.add_noise(triples(5, generator, z_err=0), generator)
    observations = ""
    for source, own in zip(catalogue.sources, catalogue.slices, strict=True):
        observations += f"1 3 {source.z + 0.1} 0.2\n" if source.name == "1" else f"{source.name} 3\n"
        observations += "".join(f"{image.x} {image.y} 0 0.4 0 0 0 0 # note\n" for image in catalogue.images[own])
    points = "".join(f"point {source.z} 0 0\n" for source in catalogue.sources)
    files = {"model.input": MODEL.format(points=points), "obs.dat": observations, "prior.dat": PRIORS}
    for name, text in (files | {"galfile.dat": "30 4 1 0.2 10\n-8 31 0.5 0 0\n"}).items():
        (tmp_path / name).write_text(text)
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_priors_and_flags_are_translated(folder):
    model = lensfold.load(folder / "model.input")
    q, mass = model.parameters["anfw1.q"].prior, model.parameters["anfw1.mass"].prior
    assert (q.lower, q.upper, *q.gaussian) == pytest.approx((0.2, 0.9, 0.6, 0.1))
    assert (mass.start, *mass.gaussian) == pytest.approx(np.array([6e14, 5e14, 1e14]) / 0.7)
    assert model.parameters["jaffe4.x"].prior.start == pytest.approx(0.2)
    assert [(prior.free, bool(prior.gaussian)) for prior in model.redshifts[::2]] == [
        (True, True),
        (False, False),
        (True, False),
    ]
    assert model.counts() == (30 + 1 + 4, 10 + 2 + 9)
    result = lensfold.evaluate(model)
    from_priors = 1 + 1 + (np.log10(2) / 0.2) ** 2 + 1 + 0.25
    assert result.chi2 - sum(image.chi2 for image in result.images) == pytest.approx(from_priors)


def test_the_files_own_likelihood_is_kept_unless_overridden(folder):
    assert lensfold.evaluate(folder / "model.input").likelihood == "linear"
    assert lensfold.evaluate(folder / "model.input", likelihood="image").likelihood == "image"
    edit(folder / "model.input", "chi2_splane 1\n", "")
    assert lensfold.evaluate(folder / "model.input").likelihood == "image"


@pytest.mark.skipif("GLAFIC" not in os.environ, reason="needs the glafic executable in $GLAFIC")
@pytest.mark.parametrize(
    "settings", ["", "flag_hodensity 1\nhodensity 300\n", "flag_hodensity 2\nlambda 0.6\nweos -0.9\n"]
)
def test_chi2_agrees_with_glafic_itself(folder, settings):
    edit(folder / "model.input", "startup", settings + "startup")
    run = subprocess.run([os.environ["GLAFIC"], "model.input"], cwd=folder, capture_output=True, text=True, check=True)
    theirs = float(re.search(r"chi\^2 = (\S+)", run.stdout + run.stderr)[1])
    assert lensfold.evaluate(folder / "model.input").chi2 == pytest.approx(theirs, rel=5e-3)


@pytest.mark.parametrize(("flag", "definition"), [(0, "virial"), (1, "500m"), (2, "500c")])
def test_mass_definitions_and_h(tmp_path, flag, definition):
    theirs = glafic_lens(tmp_path, "anfw 0.5 7e14 0 0 0.3 0 4 0", settings=f"flag_hodensity {flag}\nhodensity 500")
    ours = make_lens(("nfw", {"mass": 1e15, "mass_definition": definition}))
    assert np.allclose(rows_of(theirs.field(3, 4, 2)), rows_of(ours.field(3, 4, 2)))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("model.input", "anfw", "ein", "line 6: the lens 'ein' is unknown or not supported"),
        ("model.input", "pert 0.6", "pert 0.7", "line 7: several lens planes"),
        ("model.input", "chi2_splane", "chi2_plane", "line 4: .*did you mean 'chi2_splane'"),
        ("model.input", "chi2_splane", "hvary", "line 4: hvary: free cosmological parameters"),
        ("model.input", "0.1 0 0.5", "0.1 0 1.5", "line 6: p.5. gives q = -0.5"),
        ("model.input", "6e14", "nan", "line 6: 'nan' is not a finite number"),
        ("model.input", "startup 4", "startup 3", "line 5: the counts do not match"),
        ("model.input", "0 1 1\n0 1 1\n0 1 1", "0 1 1\n0 0 0\n0 1 1", "line 12: fixed source positions"),
        ("model.input", "c2calc", "mapprior map.dat", "the command 'mapprior' is not supported"),
        ("model.input", "c2calc", "reset_lens 1 2 3", "the command 'reset_lens' is not supported"),
        ("model.input", "obs.dat", "gone.dat", "gone.dat: cannot be read"),
        ("obs.dat", "0.4 0 0 0 0", "0.4 0.1 0 0 0", "obs.dat: line 2: fluxes are not supported"),
        ("obs.dat", "0.4 0 0 0 0", "0.4 0 0 1 0", "obs.dat: line 2: time delays are not supported"),
        ("obs.dat", "0.4 0 0 0 0", "0.0 0 0 0 0", "obs.dat: line 2: the positional error must be positive"),
        ("obs.dat", "\n2 3", "\n2 3 7.5 0", "line 11: source 2 has z = 7.5 in the obs file, line 5"),
        ("obs.dat", "\n2 3", "\n1 3", "obs.dat: line 5: duplicate source 1"),
        ("prior.dat", "0.1 0.8", "0.6 0.8", "prior.dat: line 1: the start .* is outside this range"),
        ("prior.dat", "2.0 0.0", "2.0 0.5", "prior.dat: line 6: this prior is not supported"),
        ("prior.dat", "range lens 1", "range lens 9", "prior.dat: line 1: the lens's number must be"),
        ("galfile.dat", "0.5 0 0", "-0.5 0 0", "galfile.dat: line 2, column 'luminosity'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(folder, file, old, new, message):
    edit(folder / file, old, new)
    with pytest.raises(lensfold.InputError, match=message):
        lensfold.evaluate(folder / "model.input")


@pytest.mark.parametrize("file", ["model.input", "obs.dat"])
def test_a_file_cut_off_at_any_line_is_refused_or_reads_the_same(folder, file):
    whole, lines = lensfold.evaluate(folder / "model.input").chi2, (folder / file).read_text().splitlines(keepends=True)
    accepted = []
    for length in range(len(lines)):
        (folder / file).write_text("".join(lines[:length]))
        try:
            accepted.append(lensfold.evaluate(folder / "model.input"))
        except lensfold.InputError:
            continue
    # An obs file that ends between sources is valid, but the sources without images are named.
    assert all(result.chi2 == whole or result.summary["notes"][0].endswith("5.") for result in accepted)
    assert len(accepted) == (1 if file == "model.input" else 3)
