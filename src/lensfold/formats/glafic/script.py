"""The sections of a glafic input file: settings, lenses and sources, their flags, and commands."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lensfold.formats.lines import Line, content_lines
from lensfold.runtime.errors import InputError, unknown

_DEFAULTS = {
    **{"omega": 0.3, "lambda": 0.7, "weos": -1.0, "hubble": 0.7, "flatfix": 0.0, "flag_hodensity": 0.0},
    **{"hodensity": 200.0, "chi2_splane": 0.0, "addwcs": 0.0, "wcs_ra0": 150.0, "wcs_dec0": 30.0},
    **dict.fromkeys(("nfw_users", "ovary", "lvary", "wvary", "hvary", "chi2_usemag", "chi2_usedl"), 0.0),
}
# These steer glafic's own grids, optimiser and output, or things that are refused where they are used.
_HARMLESS_SETTINGS = (
    "prefix xmin ymin xmax ymax pix_ext pix_poi maxlev galfile srcfile ran_seed outformat_exp gnfw_usetab ein_usetab "
    "flag_extnorm chi2_checknimg chi2_restart obs_gain obs_ncomb obs_readnoise skyfix "
    "skyfix_value psfconv_size seeing_sub flag_srcsbin srcsbinsize flag_mcmcall flag_outpot"
)
# These compute or print something, and leave the model and its data alone.
_HARMLESS_COMMANDS = (
    "calc write kappa lenscenter mock findimg findsrcimg optimize optpoint c2calc randomize opt_explore vary mcmc "
    "print arcsec2mpc mpc2arcsec critdens dis xy2coord coord2xy point_flux"
)


@dataclass
class Entry:
    """A lens or a point source, with its parameters from p[1] on and which of them vary."""

    line: Line
    values: list[float]
    flags: list[int]


@dataclass
class Script:
    """An input file, checked but not yet translated."""

    path: Path
    settings: dict[str, Line] = field(default_factory=dict)
    lenses: list[Entry] = field(default_factory=list)
    points: list[Entry] = field(default_factory=list)
    data_files: dict[str, Path] = field(default_factory=dict)  # by the command that reads each

    def setting(self, name: str) -> float:
        """A numeric setting, or glafic's default."""
        return self.settings[name].number_at(1) if name in self.settings else _DEFAULTS[name]

    def switch(self, name: str, least: int, most: int) -> int:
        """A setting that is a whole number, and 0 by default."""
        return self.settings[name].integer(1, least, most, name) if name in self.settings else 0


def read_script(path: Path) -> Script:
    """Read an input file. Whatever would change the result and is not supported is refused by name."""
    script, lines = Script(path), iter(content_lines(path))
    for line in lines:
        if line.keyword == "startup":
            _read_entries(script, line, _section(lines, "end_startup", line))
            break
        if line.keyword not in (known := [*_DEFAULTS, *_HARMLESS_SETTINGS.split()]):
            raise line.error(unknown("glafic setting", line.words[0], known))
        script.settings[line.keyword] = line
    else:
        raise InputError("has no `startup` section", path)
    for line in lines:
        if line.keyword == "start_setopt":
            _read_flags(script, line, _section(lines, "end_setopt", line))
        elif line.keyword == "start_command":
            _read_commands(script, line, lines)
            break
        else:
            raise line.error(f"expected start_setopt or start_command, not {line.words[0]!r}")
    return script


def _section(lines: Iterator[Line], end: str, opening: Line) -> list[Line]:
    body: list[Line] = []
    for line in lines:
        if line.keyword == end:
            return body
        body.append(line)
    raise opening.error(f"{opening.keyword} has no {end}; is the file cut off?")


def _read_entries(script: Script, startup: Line, body: list[Line]) -> None:
    for line in body:
        if line.keyword == "lens":
            script.lenses.append(Entry(line, line.numbers(2, 8), [0] * 8))
        elif line.keyword == "point":
            script.points.append(Entry(line, line.numbers(1, 3), [0] * 3))
        elif line.keyword in ("extend", "psf"):
            raise line.error("extended sources are not supported")
        else:
            raise line.error(unknown("entry", line.words[0], ["lens", "point"]))
    if startup.numbers(1, 3) != (found := [len(script.lenses), 0, len(script.points)]):
        raise startup.error(f"the counts do not match the {found[0]} lenses and {found[2]} point sources that follow")
    if not script.lenses:
        raise startup.error("the model has no lenses")


def _read_flags(script: Script, opening: Line, body: list[Line]) -> None:
    entries = script.lenses + script.points
    if len(body) != len(entries):
        raise opening.error(f"has {len(body)} rows of flags for {len(entries)} lenses and sources")
    for entry, line in zip(entries, body, strict=True):
        entry.flags = [line.integer(index, 0, 1, "a flag") for index in range(len(entry.values))]


def _read_commands(script: Script, last: Line, lines: Iterator[Line]) -> None:
    acted = False
    for last in lines:
        if last.keyword == "quit":
            return
        if last.keyword in ("readobs_point", "parprior", "mapprior"):
            if last.keyword in script.data_files:
                raise last.error(f"a second {last.keyword} is not supported")
            script.data_files[last.keyword] = script.path.parent / last.word(1)
        elif last.keyword.startswith(tuple(_HARMLESS_COMMANDS.split())):
            acted = True
        else:
            raise last.error(f"the command {last.words[0]!r} is not supported")
    if script.data_files and not acted:
        raise last.error("the commands stop before `optimize` or `quit`; is the file cut off?")
