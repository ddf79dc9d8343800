"""The default filter on hard data: going back, choosing N, and saying what it could not do."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from smc_engine import Control, SmcError, particle_filter
from smc_engine.statespace import checkpoint
from smc_engine.statespace.guiding.stretches import step_calculus
from tests import oracles
from tests.hard_cases import HARD, autoregression, crash
from tests.oracles import assert_within

STEPS = 110  # past the end of the first window
COUNTS = ["k[0] = 20", "k[t] ~ poisson(10 + 0.5 * k[t-1])", "y[t] ~ poisson(k[t])"]


@functools.cache
def hard(name):
    return HARD[name](STEPS)


def counts_with(value, steps=120):
    series = np.random.default_rng(1).poisson(20, steps).astype(float)
    series[29] = value
    return series


@pytest.mark.parametrize(
    "name", ["crash", "huge crash", "jumps", "outbreak", "wide start", "leverage"]
)
def test_every_filtered_step_is_right(name):
    case = hard(name)
    result = particle_filter(**case.arguments, seed=1)
    assert (result.N, result.diagnostics.problems) == (10_000, ())
    assert result.diagnostics.unreliable_steps == ()
    assert_within(result.log_likelihood, case.exact.log_likelihood)
    assert_within(result.filtered["x"], case.exact.filtered, errors=5)
    assert result.filtered["x"].sd == pytest.approx(case.exact.filtered_sd[:, 0], rel=0.15)
    assert result.log_likelihood_steps.sum() == pytest.approx(result.log_likelihood.value)


@pytest.mark.parametrize("report", [None, []])
@pytest.mark.parametrize(("name", "steps"), [("growth", 12), ("mirrored", 40), ("passage", 160)])
def test_a_guide_that_would_sit_on_one_mode_is_dropped(name, steps, report):
    case = HARD[name](steps)
    result = particle_filter(**case.arguments, report=report, seed=1)
    assert result.diagnostics.reliable
    assert_within(result.log_likelihood, case.exact.log_likelihood)
    if report is None:
        assert_within(result.filtered["x"], case.exact.filtered, errors=5)


def test_easy_data_get_the_bootstrap_filters_own_numbers():
    arguments = crash(STEPS, size=0.5).arguments | {"seed": 1}
    chosen, plain = particle_filter(**arguments), particle_filter(**arguments, method="bootstrap")
    assert (chosen.method, chosen.log_likelihood) == ("bootstrap", plain.log_likelihood)


def test_method_guided_steers_every_step_of_a_linear_model():
    series = autoregression(np.random.default_rng(2), 30, 0.5, 1)
    series[[4, 5, 6, 7]] = np.nan
    model = [*oracles.LINEAR[:2], "y[t] ~ normal(x[t], 1e-4)"]
    exact = oracles.kalman(series, 0.5, 1, 1, 1e-8, 0, 1)
    result = particle_filter(model, None, series, method="guided", N=2000, seed=1)
    assert (result.method, result.diagnostics.reliable) == ("guided", True)
    assert_within(result.log_likelihood, exact.log_likelihood)
    assert result.filtered["x"].sd == pytest.approx(exact.filtered_sd[:, 0], rel=0.15)


def test_no_filtered_value_depends_on_a_later_observation():
    arguments = hard("crash").arguments | {"seed": 3, "quantiles": [0.1], "predict": True}
    whole = particle_filter(**arguments)
    for known in 66, 67, 72:  # the crash is at step 67
        series = np.r_[arguments["series"][:known], -30, 0.01]
        other = particle_filter(**arguments | {"series": series})
        assert np.array_equal(other.filtered["x"].mean[:known], whole.filtered["x"].mean[:known])
        assert np.array_equal(
            other.predicted["y"].sd[: known + 1], whole.predicted["y"].sd[: known + 1]
        )


@pytest.mark.parametrize(
    ("name", "steps", "cuts"),
    [
        ("crash", 340, [30, 200, 204, 205, 207, 300]),
        ("wide start", 30, [1, 2, 9]),
        ("jumps", STEPS, [66]),
    ],
)
def test_resuming_equals_one_long_run_wherever_the_trouble_falls(name, steps, cuts):
    arguments = HARD[name](steps).arguments | {"N": 2000, "seed": 4}
    whole, (first, *rest) = particle_filter(**arguments), np.split(arguments["series"], cuts)
    parts = [particle_filter(**arguments | {"series": first}, checkpoint=True)]
    for series in rest:
        parts.append(particle_filter(series=series, resume=parts[-1].checkpoint, checkpoint=True))
    assert (parts[-1].method, parts[-1].log_likelihood) == ("guided", whole.log_likelihood)
    means = np.concatenate([part.filtered["x"].mean for part in parts])
    assert np.array_equal(means, whole.filtered["x"].mean)


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_resuming_takes_a_larger_n_but_no_smaller(method):
    case = hard("crash") if method == "auto" else crash(STEPS, size=1)
    series = case.series
    first = particle_filter(
        case.model, None, series[:66], N=3000, method=method, checkpoint=True, seed=5
    )
    later = particle_filter(series=series[66:], resume=first.checkpoint, N=20_000)
    assert (later.N, later.diagnostics.reliable) == (20_000, True)
    assert_within(later.log_likelihood, case.exact.log_likelihood)
    assert_within(later.filtered["x"], case.exact.filtered[66:], errors=5)
    with pytest.raises(SmcError, match="N differs"):
        particle_filter(series=[0], resume=first.checkpoint, N=2999)


def test_a_checkpoint_stops_growing_with_the_series():
    def size(steps):
        series = np.random.default_rng(6).normal(0, 0.7, steps)
        result = particle_filter(
            theta=oracles.VOLATILITY, series=series, N=1000, checkpoint=True, seed=1
        )
        past = checkpoint.decode(result.checkpoint).state.past
        return len(past.states), past.series.shape[1]

    states, held = size(2550)
    assert 2 <= states <= 7
    assert 100 <= held <= 200


def test_the_numbers_are_the_same_on_any_number_of_threads(threads):
    answers = []
    for count in 1, 2:
        threads(count)
        result = particle_filter(**hard("crash").arguments, seed=7)
        answers.append((result.log_likelihood, result.filtered["x"].mean.tolist()))
    assert answers[0] == answers[1]


def test_with_no_guide_it_takes_the_particles_that_it_needs():
    series, values = counts_with(70)[24:36], np.arange(150.0)
    moves = stats.poisson.pmf(values, 10 + 0.5 * values[:, None])
    exact = oracles.finite_chain(
        values, 1.0 * (values == 20), moves, stats.poisson.pmf(series[:, None], values)
    )
    assert not particle_filter(COUNTS, None, series, N=10_000, seed=1).diagnostics.reliable
    result = particle_filter(COUNTS, None, series, seed=1)
    assert (result.N > 10_000, result.diagnostics.reliable) == (True, True)
    assert_within(result.log_likelihood, exact.log_likelihood)
    limited = particle_filter.plan(COUNTS, None, series, seed=1)
    kept = limited.run(Control(max_seconds=1.5 * limited.cost.seconds))
    assert (kept.N, kept.diagnostics.reliable) == (10_000, False)
    assert "About N = " in kept.diagnostics.problems[0].message


def test_a_collapse_gets_more_particles_while_those_get_further():
    model, claims = ["k[t] ~ poisson(5)", "y[t] ~ binomial(k[t], 0.9)"], []
    with pytest.raises(SmcError, match="No particle can explain"):
        particle_filter(model, None, [17], N=10_000, seed=1)
    result = particle_filter(model, None, [17], report=[], seed=1)
    assert result.N >= 200_000
    assert_within(result.log_likelihood, stats.poisson.logpmf([17], 4.5).sum())
    hopeless = particle_filter.plan(model, None, [180], seed=1)
    with pytest.raises(SmcError, match="No particle can explain"):
        hopeless.run(Control(on_claim=claims.append))
    assert claims[-1].seconds < 25 * hopeless.cost.seconds


def test_building_a_guide_is_counted_and_can_be_stopped():
    model = """i, j in 1..9
    x[0, i] ~ normal(0, 1)
    x[t, i] ~ normal(sum(j, tanh(x[t-1, j]) / (i + j)), 0.3)
    y[t, i] ~ poisson(exp(sum(j, x[t, j] / (i + j))))"""
    plan = particle_filter.plan(model, None, np.ones((2, 9)), N=1000, report=[], seed=1)
    built = step_calculus.cache_info().misses
    assert plan.run(Control(max_seconds=0.1)).method == "bootstrap"
    assert step_calculus.cache_info().misses == built

    def stop(_):
        if step_calculus.cache_info().misses > built:
            raise TimeoutError

    with pytest.raises(TimeoutError) as caught:
        plan.run(Control(on_progress=stop))
    assert "step_calculus" in [entry.name for entry in caught.traceback]


def test_a_hopeless_step_is_named_and_later_states_recover(post):
    series = counts_with(400).tolist()
    answer = post("filter", model=COUNTS, series=series[:32], checkpoint=True, seed=1)
    problem = answer["diagnostics"]["problems"][0]
    assert (answer["N"], problem["code"], problem["step"]) == (10_000, "low_ess", 30)
    assert "y = 400" in problem["message"]
    assert problem["message"].endswith("No feasible N will do.")
    assert answer["diagnostics"]["unreliable_steps"] == [[30, 32]]
    later = post("filter", resume=answer["checkpoint"], series=series[32:] * 2)["diagnostics"]
    [(first, last)] = later["unreliable_steps"]
    assert (first, last < 150, later["reliable"]) == (33, True, False)
    assert "The states have recovered" in later["problems"][0]["message"]


def test_a_blind_filter_is_right_outside_its_unreliable_steps():
    case = crash(400)
    result = particle_filter(**case.arguments, method="bootstrap", seed=1)
    assert "With method auto" in result.diagnostics.problems[0].message
    [(first, last)] = result.diagnostics.unreliable_steps
    assert (first, last < 400) == (241, True)
    errors = abs(result.filtered["x"].mean - case.exact.filtered[:, 0]) / result.filtered["x"].se
    assert np.delete(errors, range(first - 1, last)).max() < 5 < errors.max()


def test_method_guided_names_what_stands_in_its_way(refuse):
    problem = refuse("filter", model=COUNTS, series=[1], method="guided")
    assert (problem["code"], problem["line"]) == ("guided_unsupported", 2)


def test_a_forged_past_never_reaches_a_kernel_unchecked():
    case = crash(340)
    saved = checkpoint.decode(
        particle_filter(
            case.model, None, case.series[:204], N=1000, checkpoint=True, seed=1
        ).checkpoint
    )
    past, first = saved.state.past, saved.state.past.states[0]
    wild = replace(first.window, ends=[10**9] * len(first.window.ends))
    for change in (
        {"series": past.series[:0]},
        {"series": past.series[:1]},
        {"series": past.series[:, 1:]},
        {"steps_before": -5},
        {"steps_before": 150, "series": past.series[:, 150:]},
        {"states": past.states[::-1]},
        {"states": (first,) * 8},
        {"states": (replace(first, steps=205),)},
        {"states": (replace(first, window=wild),)},
        {"states": (replace(first, log_weights=first.log_weights - np.inf),)},
    ):
        forged = replace(past, **change)
        header = replace(saved.header, past=checkpoint.stored_past(forged))
        text = checkpoint.encode(checkpoint.Checkpoint(header, replace(saved.state, past=forged)))
        with pytest.raises(SmcError, match="not a valid checkpoint"):
            particle_filter(series=case.series[204:], resume=text)


def test_a_wide_start_does_not_hide_a_second_mode():
    model = ["x[0] ~ normal(5, 1000)", "x[t] ~ normal(x[t-1], 0.1)", "y[t] ~ normal(x[t]^2, 1)"]
    for seed, report in enumerate([None, [], None, []]):  # x is as likely -10 as 10
        result = particle_filter(model, None, [100, 101, 99], N=2000, report=report, seed=seed)
        assert (result.method, result.diagnostics.reliable) == ("bootstrap", False)
        assert "The start may be" in result.diagnostics.problems[0].message


@pytest.mark.parametrize("report", [None, []])
def test_a_target_may_start_on_top_of_its_sensor(report):
    model = """
        i in 1..2
        x[0, i] ~ normal(0, 1000)
        x[t, i] ~ normal(x[t-1, i], 1)
        range[t] ~ normal(sqrt(x[t, 1]^2 + x[t, 2]^2), 1)
        bearing[t] ~ normal(atan2(x[t, 2], x[t, 1]), 0.01)
    """
    series = {"range": [200.0], "bearing": [0.7]}
    result = particle_filter(model, None, series, report=report, seed=1)
    assert (result.N, result.diagnostics.reliable) == (10_000, True)
    # The prior is flat on the sensors' scale, so this is its density in polar coordinates.
    exact = stats.rayleigh.logpdf(200, scale=1000) - np.log(2 * np.pi)
    assert result.log_likelihood.value == pytest.approx(exact, abs=1e-3)


def test_a_run_with_no_room_to_go_back_still_answers():
    plan = particle_filter.plan(**hard("crash").arguments, N=50_000, seed=1)
    result = plan.run(Control(max_bytes=plan.cost.bytes))
    assert (result.method, result.diagnostics.reliable) == ("bootstrap", False)
