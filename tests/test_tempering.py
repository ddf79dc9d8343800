import math

import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks.fitting import INTEGRALS
from benchmarks.hidden_mass import bumps, funnel, long_tails
from smc_engine import Control, Cost, LimitError, normalizing_constant
from smc_engine.runtime import blocks
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import generator
from smc_engine.sampling.mixtures import Component, Mixture, fit_mixture
from smc_engine.sampling.modes import ModeSearch
from smc_engine.sampling.moves import EVEN_ODDS, Mover, Population
from smc_engine.sampling.straightening import fit_straightening
from smc_engine.sampling.tempering import Bridge, Effort, Pilot, log_mean, run_frozen
from tests.oracles import assert_within

NORMAL = {"family": "normal", "mean": 0, "sd": 1}
# Averages over seeds that the tests do not use.
USUAL_SE = {
    "skewed": 0.0029,
    "correlated": 0.0076,
    "two modes": 0.0056,
    "banana": 0.0063,
    "D = 1000": 0.0087,
}


def codes(result):
    return [problem.code for problem in result.diagnostics.problems]


def temper(log_density, proposal=NORMAL, **options):
    target = {"log_density": log_density}
    return normalizing_constant(target, proposal, method="tempering", seed=1, **options)


@pytest.mark.parametrize("name", INTEGRALS)
def test_hard_integrals_with_default_settings(post, name):
    request, exact = INTEGRALS[name]
    answer = post("normalizing-constant", **request, method="tempering", seed=1)
    assert_within(answer["log_Z"], exact)
    # The se varies by about 20% from seed to seed, with a longer tail upwards.
    assert 0.45 < answer["log_Z"]["se"] / USUAL_SE[name] < 1.8
    assert answer["diagnostics"]["reliable"]
    assert answer["method"] == "tempering"


def test_the_skewed_integral_has_its_published_value():
    assert INTEGRALS["skewed"][1] == pytest.approx(-11.874662, abs=1e-6)


def test_a_target_with_heavier_tails_than_the_proposal():
    assert_within(temper("-log(1 + x^2)").log_Z, math.log(math.pi))


def test_a_formula_may_overflow_where_the_target_has_no_mass():
    result = temper("-x^2 / 2 + log(exp(12 * x) + exp(-12 * x)) - abs(12 * x)")
    exact = integrate.quad(lambda x: 2 * math.exp(-(x**2) / 2) * (1 + math.exp(-24 * x)), 0, 9)[0]
    assert_within(result.Z, exact)


def test_an_indicator_counts_the_draws_that_miss_it():
    result = temper("log(0 <= x <= 4)")
    assert_within(result.Z, 4)
    assert result.nonzero_fraction == pytest.approx(0.5, abs=0.02)


def test_without_a_hit_z_is_zero_and_unreliable(post):
    target = {"log_density": "log(50 <= x <= 51)"}
    answer = post("normalizing-constant", target=target, proposal=NORMAL, method="tempering")
    assert (answer["Z"]["value"], answer["log_Z"]["value"]) == (0, None)
    assert not answer["diagnostics"]["reliable"]


def test_an_infinite_integral_is_not_reliable():
    assert "heavy_tailed_weights" in codes(temper("0 * x", N=1000))


def test_few_particles_are_not_reliable():
    assert codes(temper("-x^2", N=64)) == ["too_few_particles"]


@pytest.mark.parametrize(
    ("target", "proposal", "cause"),
    [
        ("log(x)", NORMAL, "target.log_density"),
        ("-x^2", {"family": "uniform", "low": 0, "high": 1}, "does not cover"),
        ("-x^2", {"family": "poisson", "rate": 3}, "cannot be discrete"),
    ],
)
def test_bad_input_is_refused(refuse, target, proposal, cause):
    body = {"target": {"log_density": target}, "proposal": proposal, "method": "tempering"}
    assert cause in refuse("normalizing-constant", **body)["detail"]


def test_threads_do_not_change_the_numbers(threads):
    results = []
    for count in (1, 3):
        threads(count)
        results.append(temper("-0.6 * sum(x^2)", D=300, N=1000).log_Z)
    assert results[0] == results[1]


def test_work_past_the_first_estimate_is_claimed():
    far = {"log_density": "-(x - 100)^2 / 2"}
    plan = normalizing_constant.plan(far, NORMAL, method="tempering", seed=1)
    with pytest.raises(LimitError):
        plan.run(Control(max_seconds=2 * plan.cost.seconds))


def test_a_large_population_can_be_stopped_within_a_move():
    scored, ticks = [], []

    def score(points, _):
        scored.append((len(ticks), points.size))
        return np.zeros(points.shape[1]), -(points**2).sum(axis=0)

    random, part = generator(1), Component(np.zeros((200, 1)), np.eye(200), 5.0)
    population = Population(random.standard_normal((200, 20_000)), *np.zeros((2, 20_000)))
    mixture = Mixture(np.ones(1), (part,))
    Mover(population, score, 0.5, mixture, lambda: ticks.append(1)).move(EVEN_ODDS, random)
    ticks_before, sizes = zip(*scored, strict=True)
    assert sum(sizes) == population.points.size > 2 * max(sizes)
    assert len(set(ticks_before)) == len(scored)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("diagonal", [False, True])
def test_moves_keep_the_target_under_a_poor_mixture(diagonal, in_blocks, monkeypatch):
    random, count = generator(1), 40_000
    if in_blocks:
        monkeypatch.setattr(blocks, "_BLOCK_SECONDS", 1e-3)
        monkeypatch.setattr(blocks, "BLOCK_NUMBERS", 10_000)
    if diagonal:
        mixture = Mixture(np.ones(1), (Component(np.ones((2, 1)), np.array([0.6, 2.0]), 5.0),))
    else:
        factor = np.array([[0.7, 0], [0.5, 1.5]])
        parts = (
            Component(np.ones((2, 1)), factor, 5.0),
            Component(-np.ones((2, 1)), np.eye(2), 3.0),
        )
        mixture = Mixture(np.array([0.8, 0.2]), parts)

    def score(points, _):  # at temperature 0.5, a standard normal
        return np.zeros(points.shape[1]), -(points**2).sum(axis=0)

    points = random.standard_normal((2, count))
    population = Population(points, *score(points, random))
    mover = Mover(population, score, 0.5, mixture)
    for _ in range(10):
        mover.move(EVEN_ODDS, random)
    assert (population.points != points).mean() > 0.99
    assert min(stats.kstest(row, "norm").pvalue for row in population.points) > 1e-4


def test_a_mixture_finds_clusters_and_is_a_density():
    random = generator(2)
    points = random.standard_normal((3, 3000)) + np.outer([8, 0, 0], np.arange(3000) < 600)
    mixture = fit_mixture(points, np.zeros(3000))
    assert sorted(mixture.shares) == pytest.approx([0.2, 0.8], abs=0.01)
    draws = mixture.draw(20_000, random)
    log_weights = stats.norm.logpdf(draws).sum(axis=0) - mixture.log_density(draws)
    assert_within(log_mean(log_weights), 0)


def test_a_noisy_unbiased_likelihood_gives_the_exact_constant():
    def score(points, random):
        noise = random.standard_normal(points.shape[1]) - 0.5
        exact = stats.norm.logpdf(1, points, 0.1).sum(axis=0)
        return stats.norm.logpdf(points).sum(axis=0), exact + noise

    bridge = Bridge(lambda count, random: random.standard_normal((2, count)), score)
    meter, random = Meter(Control(), Cost(0, 0)), generator(3)
    pilot = Pilot(bridge, Effort(1000, kept_share=0.7, memory=0.2, max_moves=10), random, meter)
    while pilot.temperature < 1:
        pilot.advance()
    estimate = log_mean(run_frozen(bridge, pilot.stages, 16_000, 16, random, meter).log_constants)
    assert_within(estimate, 2 * stats.norm.logpdf(1, 0, math.sqrt(1.01)))
    assert estimate.se < 0.05


@pytest.mark.parametrize(
    "case",
    [
        bumps(8, (0.6, 2, 1), (0.4, -3, 0.05)),
        bumps(4, (0.5, 1, 2), (0.5, 1, 0.001)),
        bumps(2, (0.5, 0, 1), (0.5, 50, 1)),
        funnel(4),
        long_tails(25),
    ],
    ids=["narrow", "spike", "distant", "funnel", "long tails"],
)
def test_mass_that_no_particle_reaches_is_found(case):
    request, exact = case
    result = normalizing_constant(**request, method="tempering", seed=1)
    assert_within(result.log_Z, exact)
    assert result.log_Z.se < 0.02
    assert result.diagnostics.reliable


def test_a_funnel_that_is_not_straightened_is_not_trusted(monkeypatch):
    monkeypatch.setattr("smc_engine.sampling.straightening._LEAST_GAIN", math.inf)
    monkeypatch.setattr("smc_engine.sampling.restarts._MAX_MOVES", 1)
    result = normalizing_constant(**funnel(5)[0], N=1000, method="tempering", seed=1)
    assert {"many_scales", "still_spreading"} <= {*codes(result)}


def test_straightening_is_a_change_of_variables_that_makes_a_funnel_normal():
    random = generator(4)
    white = random.standard_normal((5, 4000))
    points = np.vstack([white[:3] * np.exp(1.5 * white[4]) + 2 * white[3], 2 * white[3], white[4]])
    weights = np.full(4000, 1 / 4000)
    straightening = fit_straightening(points, weights, blocks.unwatched)
    straight, log_volumes = straightening.straighten(points)
    assert np.abs(stats.kurtosis(straight, axis=1)).max() < 0.5
    assert straightening.restore(straight)[0] == pytest.approx(points, abs=1e-9)
    slopes = (straightening.restore(straight[:, :1] + 1e-7 * np.eye(5))[0] - points[:, :1]) / 1e-7
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(log_volumes[0], abs=1e-3)
    assert not fit_straightening(white, weights, blocks.unwatched)


@pytest.mark.parametrize("seed", range(5))
def test_a_search_measures_a_normal_mode_in_any_units(seed):
    random = generator(seed)
    size = int(random.integers(1, 9))
    units = 10 ** random.uniform(-6, 6, (size, 1))
    factor = units * (np.tril(random.normal(0, 0.7, (size, size)), -1) + np.eye(size))
    centre = 30 * units * random.standard_normal((size, 1))

    def density(points):
        return -0.5 * (np.linalg.solve(factor / units, (points - centre) / units) ** 2).sum(axis=0)

    search = ModeSearch(density, lambda count: random.normal(0, 100, (size, count)))
    search.run(100, 6, 100)
    (mode,) = search.modes
    assert mode.height > -0.1
    exact = np.log(units).sum() + size / 2 * math.log(2 * math.pi)
    assert mode.log_mass == pytest.approx(exact, abs=0.1)


def test_a_search_that_keeps_finding_mass_says_so():
    random = generator(5)
    search = ModeSearch(
        lambda x: 20 * np.cos(x[0]), lambda count: random.normal(0, 1e4, (1, count))
    )
    search.run(100, 16, 1600)
    assert not search.complete
