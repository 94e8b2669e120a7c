import numba
import numpy as np
import pytest
from astropy import constants, units
from astropy.cosmology import FlatLambdaCDM, Flatw0waCDM, Planck18, wCDM
from helpers import make_lens
from scipy.integrate import quad

import lensfold
from lensfold.cosmology.distances import Cosmology, angular_distance, lensing_weight, redshift_at, redshift_table
from lensfold.cosmology.plane import Plane


def between(cosmology, near, far):
    """Hogg (1999), Eq. 19, from Astropy's distances."""
    one, other = cosmology.comoving_transverse_distance(near).value, cosmology.comoving_transverse_distance(far).value
    bend = cosmology.Ok0 / cosmology.hubble_distance.value**2
    return (other * np.sqrt(1 + bend * one**2) - one * np.sqrt(1 + bend * other**2)) / (1 + far)


@pytest.mark.parametrize(("matter", "energy", "w0"), [(0.3, 0.7, -1), (0.25, 0.6, -0.8), (0.4, 0.75, -1.2), (1, 0, -1)])
def test_distances_agree_with_astropy(matter, energy, w0):
    ours, theirs = Cosmology(68, matter, 1 - matter - energy, w0), wCDM(68, matter, energy, w0=w0)
    z = np.array([0.41, 1, 3, 12, 1000])
    assert angular_distance(ours, 0.4, z) == pytest.approx(between(theirs, 0.4, z), rel=1e-7)


@pytest.mark.parametrize("given", ["Planck18", Planck18, Flatw0waCDM(71, 0.28, w0=-0.9, wa=0.3)], ids=str)
def test_any_astropy_cosmology_is_accepted(given):
    theirs = Planck18 if isinstance(given, str) else given
    model = lensfold.load({"redshift": 0.5, "cosmology": given, "components": {"a": {"profile": "nfw"}}})
    assert model.lens.plane.distance == pytest.approx(theirs.angular_diameter_distance(0.5).value, rel=1e-7)
    assert model.lens.plane.weight(3) == pytest.approx(between(theirs, 0.5, 3) / between(theirs, 0, 3), rel=1e-7)


@numba.njit
def compiled_redshift_at(table, weight):
    return redshift_at(table, weight)


@pytest.mark.parametrize("z_lens", [0.01, 0.4, 2.0])
def test_redshift_table_inverts_the_weight(z_lens):
    table = redshift_table(Cosmology(), z_lens)
    for z in z_lens * np.array([1.001, 1.02, 1.7, 9, 400]):
        weight, further = lensing_weight(Cosmology(), z_lens, [z, z * (1 + 1e-6)])
        found, slope = compiled_redshift_at(table, weight)
        assert found == pytest.approx(z, rel=1e-7)
        assert slope == pytest.approx(z * 1e-6 / (further - weight), rel=1e-4)


def test_a_change_of_cosmology_leaves_nothing_stale():
    def deflection(matter):
        table = {"redshift": 0.5, "cosmology": {"Om0": matter}, "components": {"a": {"profile": "nfw"}}}
        return lensfold.load(table).lens.field(10, 5, 2).alpha_x

    first, other, again = deflection(0.3), deflection(0.2), deflection(0.3)
    assert first == again != other


@pytest.mark.parametrize("profile", ["nfw", "nfw_potential"])
@pytest.mark.parametrize("definition", ["200c", "200m", "500c", "virial"])
def test_a_halo_holds_its_mass_under_every_definition(profile, definition):
    """Project a halo built from Astropy's densities, and compare its convergence."""
    mass, c, z, cosmology = 7e14, 5.0, 0.5, FlatLambdaCDM(70, 0.3)
    critical, matter = cosmology.critical_density(z).to_value("solMass/Mpc3"), cosmology.Om(z)
    bryan_norman = 18 * np.pi**2 + 82 * (matter - 1) - 39 * (matter - 1) ** 2
    density = critical * {"200c": 200, "200m": 200 * matter, "500c": 500, "virial": bryan_norman}[definition]
    r_s = np.cbrt(3 * mass / (4 * np.pi * density)) / c
    rho_s = mass / (4 * np.pi * r_s**3 * (np.log1p(c) - c / (1 + c)))
    d_l = cosmology.angular_diameter_distance(z).value
    x = d_l * (20 * units.arcsec).to_value("rad") / r_s
    column = 2 * rho_s * r_s * quad(lambda t: 1 / (np.hypot(x, t) * (1 + np.hypot(x, t)) ** 2), 0, np.inf)[0]
    ratio = between(cosmology, 0, 2) / (d_l * between(cosmology, z, 2))
    sigma_crit = (constants.c**2 / (4 * np.pi * constants.G)).to_value("solMass/Mpc") * ratio
    lens = make_lens((profile, {"mass": mass, "concentration": c, "q": 1, "mass_definition": definition}))
    # The two published fits of the virial overdensity differ by about 1%.
    assert lens.field(12, 16, 2).kappa == pytest.approx(
        column / sigma_crit, rel=1e-2 if definition == "virial" else 2e-5
    )


def test_the_hubble_constant_scales_only_masses_and_delays():
    def images(hubble):
        halo = {"profile": "nfw", "mass": 1e15 * 70 / hubble, "concentration": 6}
        return lensfold.load({"redshift": 0.5, "cosmology": {"H0": hubble}, "components": {"a": halo}}).lens.images(
            1, 1, 3
        )

    one, other = images(70), images(100)
    assert other.x == pytest.approx(one.x)
    assert other.delay == pytest.approx(0.7 * one.delay)


def test_a_foreground_source_is_not_lensed():
    assert list(Plane(0.5).weight([0.1, 0.5])) == [0, 0]
    assert list(make_lens(("nfw", {})).images(1, 2, 0.3).magnification) == [1]
