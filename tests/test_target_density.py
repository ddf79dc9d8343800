"""A histogram's `target_density` is right however poor the samples are, or is left out."""

import math
import re

import numpy as np
import pytest
from scipy import stats

from smc_engine import importance_sampling

ROOT_2PI = math.sqrt(2 * math.pi)
POOR = {"family": "normal", "mean": 0.5, "sd": 0.1}
POOR_COUNTS = {"family": "poisson", "rate": 1}


def sample(target, proposal=POOR, **histogram):
    target = {"log_density": target} if isinstance(target, str) else target
    return importance_sampling(target, proposal, N=200, histogram=histogram, seed=1)


def height_at(point, log_density):
    (height,) = sample(
        log_density, bins=1, range=[point - 0.5, point + 0.5]
    ).histogram.target_density
    return height


def test_a_poor_proposal_does_not_seem_to_fit(post):
    request = {"target": {"log_density": "log(0 <= x <= 4)"}, "histogram": {"range": [0, 4]}}
    histogram = post("importance-sampling", **request, proposal=POOR, seed=1)["histogram"]
    assert histogram["target_density"] == pytest.approx([0.25] * 50, rel=1e-6)
    assert max(histogram["density"]) > 0.5


@pytest.mark.parametrize(
    ("log_density", "point", "exact"),
    [
        ("5000 - x^2 / 2", 0, 1 / ROOT_2PI),
        ("-(x - 1e9)^2 / 2", 1e9, 1 / ROOT_2PI),
        ("-(x / 1e-20)^2 / 2", 0, 1e20 / ROOT_2PI),
        ("log((0 < x < 1) + 1000 * (777.7 < x < 777.701))", 0.5, 0.5),
        ("where(0 < x < 10, log(1 + floor(x)), log(0))", 0.5, 1 / 55),
        ("log(exp(-x^2 / 2) + 1e6 * exp(-((x - 37.2) * 1e6)^2 / 2))", 0, 0.5 / ROOT_2PI),
        ("log(exp(-x^2 / 2) + 4e6 * exp(-((x^3 - 8) / 3e-6)^2 / 2))", 0, 0.5 / ROOT_2PI),
        ("log(exp(-x^2 / 2) + 1e3 * exp(-1e6 * (x^2 - 74 * x + 1369) / 2))", 0, 0.5 / ROOT_2PI),
        (
            "-x^2 / 200 + log(1 + 1e4 * exp(-1e8 * sin(x)^2))",
            1,
            math.exp(-0.005) / (10 * ROOT_2PI) / (1 + math.pi**-0.5),
        ),
        ("-log(1 + x^2)", 0, 1 / math.pi),
        ("-1.2 * log(1 + abs(x))", 0, 0.1),
        ("where(0 < x < 1, -log(x * (1 - x)) / 2, log(0))", 0.5, 2 / math.pi),
        ("where(x > 0, -0.9 * log(x) - x, log(0))", 1, stats.gamma.pdf(1, 0.1)),
        ("log(exp(x) + exp(-x)) - x^2 / 2", 0, math.exp(-0.5) / ROOT_2PI),
        ("-x^2 / 2 + log(1 + sin(20 * x))", 0, 1 / ROOT_2PI),
    ],
)
def test_jumps_narrow_modes_poles_and_heavy_tails(log_density, point, exact):
    assert height_at(point, log_density) == pytest.approx(exact, rel=2e-5)


def test_a_hundred_narrow_modes():
    text = f"log({' + '.join(f'exp(-500 * (x - {k})^2)' for k in range(100))})"
    assert height_at(7, text) == pytest.approx(math.sqrt(500 / math.pi) / 100, rel=2e-5)


def test_random_mixtures_of_spikes_and_boxes():
    random = np.random.default_rng(1)
    for _ in range(20):
        places = random.choice([-1, 1], 4) * 10 ** random.uniform(0.5, 5, 4)
        widths, masses = 10 ** random.uniform(-5, -1, 4), random.uniform(0.1, 3, 4)
        shapes = ["exp(-abs(x - ({0})) / {1}) / 2", "({0} < x < {0} + {1})"] * 2
        parts = [
            f"{mass / width} * {shape.format(place, width)}"
            for shape, place, width, mass in zip(shapes, places, widths, masses, strict=True)
        ]
        text = f"log(exp(-abs(x)) / 2 + {' + '.join(parts)})"
        assert height_at(0, text) == pytest.approx(0.5 / (1 + masses.sum()), rel=2e-5), text


@pytest.mark.parametrize(
    ("log_density", "cause"),
    [
        ("0 * x", "may be infinite"),
        ("-log(1 + abs(x))", "may be infinite"),
        ("-log(1 + x^8) / 8", "may be infinite"),
        ("log(exp(x) + exp(-x))", "may be infinite"),
        ("-log(abs(x)) - x^2", "did not settle"),
        ("where(0 < x < 1, -0.95 * log(1 - x), log(0))", "did not settle"),
        ("-x^2 + sin(1e7 * x)", "(turning points|did not settle)"),
    ],
)
def test_what_cannot_be_normalized_is_left_out_with_its_cause(log_density, cause):
    result = sample(log_density)
    assert result.histogram.target_density is None
    remark = result.diagnostics.problems[-1]
    assert (remark.code, remark.spoils) == ("no_target_density", False)
    assert re.search(cause, remark.message)


def test_a_mixture_of_families_needs_no_normalizing():
    parts = [POOR, {"family": "uniform", "low": 0, "high": 4}]
    mixture = {"family": "mixture", "weights": [1, 3], "components": parts}
    drawn = sample(mixture, bins=4, range=[0, 4]).histogram.target_density
    assert drawn == pytest.approx(stats.norm.pdf([0.5, 1.5, 2.5, 3.5], 0.5, 0.1) / 4 + 3 / 16)


@pytest.mark.parametrize(
    ("target", "probability"),
    [
        ({"family": "poisson", "rate": 9}, stats.poisson(9).pmf),
        ("where(x >= 0, x * log(9) - lgamma(x + 1), log(0))", stats.poisson(9).pmf),
        ("where(x >= 1, -1.5 * log(x), log(0))", stats.zipf(1.5).pmf),
        ("log((0 <= x <= 5) + 4 * (x == 1234567))", lambda k: (k <= 5) / 10),
    ],
)
def test_a_discrete_target_is_averaged_over_each_bin(target, probability):
    drawn = sample(target, POOR_COUNTS, bins=4, range=[-0.5, 11.5]).histogram.target_density
    assert drawn == pytest.approx(probability(np.arange(12)).reshape(4, 3).mean(axis=1), rel=2e-5)
