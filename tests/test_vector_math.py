"""The machine's own elementary functions, against NumPy and SciPy in units in the last place."""

import mpmath
import numpy as np
import pytest
from scipy import special

from smc_engine.kernels import streams
from smc_engine.kernels.jit import Kernel
from smc_engine.kernels.packs import WIDTH, store
from smc_engine.kernels.structs import Keys, Struct
from tests.programs import compute

EDGES = [0.0, np.inf, np.nan, 5e-324, 1e-310, 2.3e-308, 1e-300, 1e-17, 0.5, 1, 2, 3, 40.5, 700.5]
EDGES += [709.7, 709.9, 745.1, 746, 1e6 + 1, 1e22, 1.7e308]
EDGES = np.array(EDGES + [-edge for edge in EDGES])


def points(seed):
    random = np.random.default_rng(seed)
    wide = random.choice([-1, 1], 30_000) * 10 ** random.uniform(-320, 308, 30_000)
    usual = random.normal(size=90_000) * random.choice([0.01, 1, 10, 300, 1e5], 90_000)
    return random.permutation(np.concatenate([EDGES, wide, usual, 1 + usual / 1e4]))


def assert_ulps(actual, expected, ulps, floor=0.0):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    unit = np.spacing(np.maximum(np.abs(expected[finite]), floor))
    errors = np.abs(actual[finite] - expected[finite]) / unit
    assert errors.max() <= ulps, (expected[finite][errors.argmax()], errors.max())


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("name", "ulps"),
    {"exp": 2, "expm1": 4, "log": 2, "log1p": 3, "sin": 3, "cos": 3, "tan": 5, "tanh": 5}.items(),
)
def test_functions_of_one_argument(name, ulps):
    x = points(1)
    assert_ulps(compute(f"{name}(x)", x=x), getattr(np, name)(x), ulps)


def test_lgamma():
    x = points(2)
    x = x[~((np.abs(x) < 1e-307) & (x != 0)) & (x != -np.inf)]  # SciPy overflows on subnormals
    # The error is absolute near the zeros, where logarithms as large as 10 cancel.
    assert_ulps(compute("lgamma(x)", x=x), special.gammaln(x), 8, floor=10)


def test_the_scaled_bessel_function():
    x = np.abs(points(3))
    x = x[x < 1e300]
    assert_ulps(compute("log_i0e(x)", x=x), np.log(special.i0e(x)), 8, floor=4)


def test_the_derivatives_of_lgamma_and_of_the_bessel_function():
    random = np.random.default_rng(9)
    x = np.append(10 ** random.uniform(-20, 20, 150), random.uniform(0, 40, 250))
    signed = np.append(x, -random.uniform(0, 30, 60))
    with mpmath.workdps(60):
        digamma, trigamma = (np.array([float(mpmath.psi(k, v)) for v in signed]) for k in (0, 1))
        slope = np.array([float(mpmath.besseli(1, v) / mpmath.besseli(0, v) - 1) for v in x])
    assert_ulps(compute("digamma(x)", x=signed), digamma, 8, floor=4)
    assert_ulps(compute("trigamma(x)", x=signed), trigamma, 8)
    np.testing.assert_allclose(compute("log_i0e_slope(x)", x=x), slope, rtol=1e-13)


def test_sines_of_huge_angles_next_to_their_zeros():
    x = np.pi * np.round(10 ** np.random.default_rng(10).uniform(6, 15, 5000))
    assert_ulps(compute("sin(x)", x=x), np.sin(x), 3)


def test_the_normal_quantile():
    random = np.random.default_rng(4)
    levels = np.concatenate([random.random(50_000), 10 ** random.uniform(-300, 0, 50_000)])
    assert_ulps(compute("normal_quantile(u)", u=levels), special.ndtri(levels), 12)


def test_the_normal_cdf():
    x = np.append(EDGES[np.abs(EDGES) < 1e7], np.random.default_rng(7).uniform(-38.4, 9, 2000))
    with mpmath.workdps(30):
        expected = np.array([float(mpmath.ncdf(value)) for value in x])
    assert_ulps(compute("normal_cdf(x)", x=x), expected, 8)
    ends = compute("normal_cdf(x)", x=[-np.inf, -1e300, 1e300, np.inf, np.nan])
    np.testing.assert_array_equal(ends, [0, 0, 1, 1, np.nan])


def test_halves_round_to_the_even_neighbour():
    x = np.append(points(8), np.arange(-9, 9) / 2)
    np.testing.assert_array_equal(compute("round(x)", x=x), np.round(x))


def pairs():
    edges = np.meshgrid(EDGES, EDGES)
    return (np.append(points(seed), grid) for seed, grid in enumerate(edges))


def test_atan2_and_remainder():
    a, b = pairs()
    assert_ulps(compute("atan2(a, b)", a=a, b=b), np.arctan2(a, b), 4)
    assert_ulps(compute("a % b", a=a, b=b), np.remainder(a, b), 1)


def test_power():
    a, b = pairs()
    actual, expected = compute("a ^ b", a=a, b=b), np.power(a, b)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-320)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
    k = np.arange(-1000.0, 1000)
    assert compute("(-2) ^ k", k=k).tolist() == ((-2) ** k).tolist()
    whole = np.arange(23.0)
    assert compute("10 ^ k", k=whole).tolist() == (10**whole).tolist()


def test_a_lane_does_not_depend_on_its_neighbours():
    x = points(5)
    order = np.random.default_rng(6).permutation(len(x))
    for text in "exp(x)", "log(x)", "sin(x)", "lgamma(x)", "expm1(x)", "1.5 ^ x", "x % 3":
        np.testing.assert_array_equal(compute(text, x=x)[order], compute(text, x=x[order]))


class Bits(Struct):
    stream: Keys
    out: Keys


def fill_bits(job: Bits, count: int) -> None:
    state = streams.read_state(job.stream)
    for i in range(count):
        bits, state = streams.next_bits(state)
        store(job.out, i * WIDTH, bits)


def test_each_lane_is_numpys_sfc64_bit_for_bit():
    generators = [np.random.SFC64(seed) for seed in range(WIDTH)]
    words = np.array([generator.state["state"]["state"] for generator in generators]).T.copy()
    job = Bits(stream=words, out=np.zeros((100, WIDTH), np.uint64))
    Kernel(fill_bits)(job, 100)
    np.testing.assert_array_equal(
        job.out.T, [generator.random_raw(100) for generator in generators]
    )
