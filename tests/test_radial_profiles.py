import numpy as np
import pytest
from helpers import make_lens, rows_of
from lenstronomy.LensModel.Profiles.epl import EPL
from scipy.integrate import quad
from scipy.special import gammainc, gammaincinv

import lensfold
from lensfold.profiles.halo import nfw_mass, nfw_scales
from lensfold.profiles.registry import PROFILES

X, Y = np.array([np.cos(np.arange(300)), np.sin(np.arange(300))]) * np.geomspace(0.3, 300, 300)
HALO = {"mass": 5e14, "concentration": 4, "angle": 20}


def assert_same_field(lens, other, tolerance):
    found, expected = (rows_of(one.weighted_field(X, Y, 1.0)) for one in (lens, other))
    for rows in (slice(2), slice(2, 5)):
        errors = np.linalg.norm(found[rows] - expected[rows], axis=0) / np.linalg.norm(expected[rows], axis=0)
        assert errors.max() < tolerance


@pytest.fixture
def registry():
    before = dict(PROFILES)
    yield
    PROFILES.clear()
    PROFILES.update(before)


@pytest.mark.parametrize("q", [1.0, 0.6, 0.1])
@pytest.mark.parametrize("form", ["", "_potential"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("generalised_nfw", {"inner_slope": 1}),
        ("truncated_nfw", {"truncation_ratio": 1e3}),
        ("cored_nfw", {"core_ratio": 0}),
    ],
)
def test_the_relatives_of_nfw_reduce_to_it(name, shape, form, q):
    assert_same_field(
        make_lens((name + form, HALO | shape | {"q": q})),
        make_lens(("nfw" + form, HALO | {"q": q})),
        2e-4 if q > 0.1 else 1e-3,
    )


@pytest.mark.parametrize("slope", [1.05, 1.6, 2.0, 2.9])
@pytest.mark.parametrize("q", [0.9, 0.3])
def test_the_power_law_agrees_with_lenstronomy(slope, q):
    field = make_lens(("power_law", {"einstein_radius": 7, "slope": slope, "q": q, "angle": 90})).weighted_field(
        X, Y, 1.0
    )
    arguments = X, Y, 7, slope, (1 - q) / (1 + q), 0
    np.testing.assert_allclose([field.alpha_x, field.alpha_y], EPL().derivatives(*arguments), rtol=1e-4, atol=1e-9)
    xx, _, _, yy = EPL().hessian(*arguments)
    np.testing.assert_allclose(field.kappa, (xx + yy) / 2, rtol=1e-3)


@pytest.mark.parametrize("index", [0.25, 1, 3.3, 20])
def test_a_sersic_profile_encloses_the_right_mass(index):
    lens, radii = make_lens(("sersic", {"mass": 1e12, "size": 2, "index": index, "q": 1})), np.geomspace(0.01, 300, 50)
    enclosed = radii * lens.weighted_field(radii, 0, 1.0).alpha_x / lens.plane.einstein_area
    expected = gammainc(2 * index, gammaincinv(2 * index, 0.5) * (radii / 2) ** (1 / index))
    np.testing.assert_allclose(enclosed, 1e12 * expected, rtol=1e-4 if index > 0.5 else 1e-3)


@pytest.mark.parametrize(
    ("name", "shape", "density"),
    [
        ("einasto", {"alpha": 0.17}, lambda r: np.exp(-2 / 0.17 * r**0.17)),
        ("generalised_nfw", {"inner_slope": 1.7}, lambda r: r**-1.7 * (1 + r) ** -1.3),
        ("generalised_nfw", {"inner_slope": 0}, lambda r: (1 + r) ** -3.0),
        ("cored_nfw", {"core_ratio": 0.2}, lambda r: 1 / ((0.2 + r) * (1 + r) ** 2)),
        ("truncated_nfw", {"truncation_ratio": 0.5}, lambda r: 1 / (r * (1 + r) ** 2 * (1 + (r / 2) ** 2) ** 2)),
    ],
)
def test_round_halos_agree_with_quadrature(name, shape, density):
    lens, concentration = make_lens((name, HALO | shape | {"q": 1})), 4 * (2 - shape.get("inner_slope", 1))
    radius = 4 * nfw_scales(make_lens(("nfw", HALO)).values)[0] / concentration
    mass = nfw_mass(4) if "ratio" in str(shape) else quad(lambda r: r * r * density(r), 0, concentration)[0]
    for x in (1e-3, 0.1, 1.0, 5.0):
        column = quad(lambda t, x=x: density(x * np.cosh(t)) * x * np.cosh(t), 0, 30, epsabs=0, limit=200)[0]
        expected = 5e14 * column / (2 * np.pi * radius**2 * mass) / lens.plane.critical_density(1.0)
        assert lens.weighted_field(x * radius, 0, 1.0).kappa == pytest.approx(expected, rel=3e-4, abs=1e-6)


def test_a_users_profile_is_fitted_like_any_other(registry, mock):
    lensfold.register_profile("mine", density=lambda r, n: 1 / (r * (1 + r) ** n), shape=("outer", 1.5, 3))
    lensfold.register_profile("cored", convergence=lambda x: (1 + x * x) ** -0.5)
    assert_same_field(make_lens(("mine", HALO | {"outer": 2})), make_lens(("nfw", HALO)), 2e-4)
    isothermal = make_lens(("isothermal", {"core": 3}))
    central = float(isothermal.weighted_field(0, 0, 1.0).kappa)
    assert_same_field(make_lens(("cored", {"kappa": central, "size": 3})), isothermal, 2e-4)
    components = {"halo": {"profile": "mine"}, "shear": {"profile": "shear"}}
    result = lensfold.fit(
        lensfold.load({"redshift": 0.6, "components": components}).with_catalogue(mock.images), starts=4
    )
    assert result.chi2 < lensfold.fit(mock).chi2 + 1e-2


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("nfw", {"density": np.exp}, "a name of its own"),
        ("mine", {}, "either its convergence or its density"),
        ("mine", {"convergence": lambda x: x**-2.5}, "finite mass near its centre"),
        ("mine", {"convergence": np.cos}, "not negative"),
    ],
)
def test_what_is_no_profile_is_refused(registry, name, arguments, cause):
    with pytest.raises(lensfold.InputError, match=cause):
        lensfold.register_profile(name, **arguments)
    assert "mine" not in PROFILES
