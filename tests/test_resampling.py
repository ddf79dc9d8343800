import numpy as np
import pytest

from smc_engine import resample
from smc_engine.runtime.clouds import SCHEMES
from smc_engine.sampling.resampling import list_ancestors, prepare_selection

each_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def test_log_weights_far_below_zero(post):
    answer = post("resample", log_weights=[-1000, -1001, -1002, None])
    assert answer["weights"] == pytest.approx([0.665241, 0.244728, 0.090031, 0], abs=1e-6)


@each_scheme
def test_mean_counts_are_the_expected_ones(scheme):
    weights, runs = [0.55, 0.3, 0.1, 0.05], 1500
    draws = [resample(weights, scheme=scheme, seed=seed).indices for seed in range(runs)]
    counts = np.array([np.bincount(indices, minlength=4) for indices in draws])
    errors = counts.std(axis=0) / np.sqrt(runs)
    assert np.all(np.abs(counts.mean(axis=0) - [2.2, 1.2, 0.4, 0.2]) <= 4 * errors)


@pytest.mark.parametrize("shift", [0.0, 1 - 2**-53])
@pytest.mark.parametrize(
    "weights", [[0.1] * 10 + [0], [0, 0.5, 0.5], [0] * 900 + [0.1] * 7 + [0] * 900]
)
def test_no_zero_weight_is_chosen_at_either_end_of_the_uniform(weights, shift):
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    for count in 1, len(weights), 10, 3000:
        selection = prepare_selection(logs, count, "systematic", key=0)
        selection.shifts[0] = shift
        indices = list_ancestors(selection)
        assert indices.min() >= 0
        assert np.all(np.array(weights)[indices] > 0)


@each_scheme
def test_random_weights_give_ascending_indices_and_each_schemes_bounds(scheme):
    random = np.random.default_rng(1)
    for seed in range(150):
        size, count = (int(10 ** random.uniform(0, 4)) for _ in range(2))
        weights = np.exp(random.normal(0, random.choice([0, 1, 30]), size))
        weights *= np.repeat(random.random(size) < 0.7, random.integers(1, 900))[:size]
        weights[random.integers(size)] = 1
        indices = resample(weights, scheme=scheme, N=count, seed=seed).indices
        assert len(indices) == count
        assert np.all(np.diff(indices) >= 0)
        assert np.all(weights[indices] > 0)
        excess = np.bincount(indices, minlength=size) - count * weights / weights.sum()
        low, high = {"systematic": (-1, 1), "stratified": (-2, 2), "residual": (-1, count)}.get(
            scheme, (-count, count)
        )
        assert np.all((low - 1e-6 < excess) & (excess < high + 1e-6))


def test_multinomial_counts_have_the_multinomial_spread_within_and_between_blocks():
    weights = np.random.default_rng(2).uniform(1, 3, 40_000)
    expected = 2_000_000 * weights / weights.sum()
    counts = np.bincount(resample(weights, scheme="multinomial", N=2_000_000, seed=1).indices)
    for groups in 40_000, 40:
        excess = (counts - expected).reshape(groups, -1).sum(axis=1)
        statistic = np.sum(excess**2 / expected.reshape(groups, -1).sum(axis=1))
        assert abs(statistic - (groups - 1)) < 4 * np.sqrt(2 * groups)


@pytest.mark.parametrize("scheme", ["systematic", "stratified", "residual"])
def test_equal_weights_keep_every_particle(scheme):
    assert resample(np.full(4999, 0.1), scheme=scheme, seed=1).indices.tolist() == list(range(4999))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"weights": [1, -1]}, "weights[1] is -1"),
        ({"weights": [0, 0]}, "zero"),
        ({"log_weights": [None]}, "zero"),
        ({"weights": []}, "at least one"),
        ({"weights": [1], "log_weights": [0]}, "either"),
    ],
)
def test_bad_weights(refuse, body, words):
    assert words in refuse("resample", **body)["detail"]
