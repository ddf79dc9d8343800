"""The built-in models against direct computations, and under a default fit."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import smc_engine as smc


@pytest.mark.parametrize("gamma", [None, 0.1])
def test_garch_follows_its_recursion(gamma):
    theta = {"omega": 0.1, "alpha": 0.1, "beta": 0.7, "mu": 0.2} | (
        {"gamma": gamma} if gamma else {}
    )
    y, extra = np.random.default_rng(1).normal(size=30), gamma or 0
    variances = [0.1 / (0.2 - extra / 2)]
    for shock in y - 0.2:
        variances.append(0.1 + (0.1 + extra * (shock < 0)) * shock**2 + 0.7 * variances[-1])
    result = smc.particle_filter("gjr-garch" if gamma else "garch", theta, y, horizon=1, seed=1)
    exact = stats.norm.logpdf(y, 0.2, np.sqrt(variances[:-1]))
    np.testing.assert_allclose(result.log_likelihood_steps, exact)
    assert result.forecast["variance"].mean == pytest.approx(variances[-1:])


@pytest.mark.parametrize("unit", [0.01, 100])
def test_the_garch_prior_suits_any_usual_unit(unit):
    theta = {"omega": 0.1 * unit**2, "alpha": 0.2, "beta": 0.7}
    fitted = smc.fit("garch", smc.simulate("garch", theta, 600, seed=1).series, ess=1000, seed=1)
    assert fitted.diagnostics.reliable
    for name, value in theta.items():
        assert abs(fitted.parameters[name].mean - value) < 4 * fitted.parameters[name].sd


@pytest.mark.parametrize("period", [None, 4])
def test_the_trend_models_match_their_gaussian_laws(period):
    theta = {"level_sd": 0.5, "slope_sd": 0.1, "noise_sd": 0.8, "start": 10, "start_slope": 0.3}
    y, model = np.random.default_rng(1).normal(11, 2, 9), "local-linear-trend"
    # Each value as its mean, followed by its loadings on independent standard normals.
    one, *shocks = np.eye(50)
    level, slope = 10 * one + 0.8 * shocks.pop(), 0.3 * one + 0.1 * shocks.pop()
    seasons, rows = [2 * shocks.pop() for _ in range(3)], []
    for _ in y:
        level, slope = level + slope + 0.5 * shocks.pop(), slope + 0.1 * shocks.pop()
        seasons.append(-sum(seasons[-3:]) + 0.2 * shocks.pop())
        rows.append(level + bool(period) * seasons[-1] + 0.8 * shocks.pop())
    if period:
        model, theta = ["structural", "period = 4"], theta | {"season_sd": 0.2, "season_size": 2}
    mean, loadings = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    exact = stats.multivariate_normal(mean, loadings @ loadings.T).logpdf(y)
    assert smc.particle_filter(model, theta, y).log_likelihood.value == pytest.approx(exact)


def test_regime_switching_follows_the_forward_recursion():
    theta = {"stay": [0.9, 0.7], "mu": [1, -1], "sd": [0.5, 2]}
    y, belief, beliefs = [0.8, -2, 0.1, 1.2], np.array([0.75, 0.25]), []
    for value in y:
        belief = belief @ [[0.9, 0.1], [0.3, 0.7]] * stats.norm.pdf(value, [1, -1], [0.5, 2])
        beliefs.append((belief := belief / belief.sum())[1])
    result = smc.particle_filter("regime-switching", theta, y)
    np.testing.assert_allclose(result.filtered["regime"].mean, beliefs)


def test_garch_on_prices_is_flagged():
    prices = 100 + np.random.default_rng(1).normal(size=30).cumsum()
    problems = smc.particle_filter("garch", [0.1, 0.1, 0.8], prices).diagnostics.problems
    assert "looks_like_prices" in [problem.code for problem in problems]


def test_seir_keeps_its_population_and_reports_a_rows_onsets():
    theta = smc.built_in_example("seir")["theta"] | {"population": 5000}
    states = smc.simulate("seir", theta, 30, seed=1).states
    waiting = np.append(5000 - 20, states["S"] + states["E"])
    assert states["cases"].tolist() == (-np.diff(waiting)).tolist()
    # Kermack and McKendrick's final size for R0 = 2 is 0.80; daily steps lengthen an infection a little.
    assert 0.77 < 1 - states["S"][-1] / 5000 < 0.89


def test_a_size_is_changed_by_its_line_and_not_by_theta():
    theta = smc.built_in_example("seir")["theta"]
    states = smc.simulate(["seir", "steps = 1"], theta, 9, seed=1).states
    assert states["cases"].tolist() == states["onsets"].tolist()
    with pytest.raises(smc.SmcError, match=r'\["seir", "steps = 1"\]'):
        smc.simulate("seir", theta | {"steps": 1}, 9)


def test_the_manual_lists_each_built_ins_parameters_in_order():
    manual = (Path(__file__).parent.parent / "docs/language.md").read_text("utf-8")
    for name, text in smc.built_in_models().items():
        parameters = ", ".join(f"`{parameter}`" for parameter in smc.parse_model(text).parameters)
        assert f"| `{name}` | {parameters} |" in manual
