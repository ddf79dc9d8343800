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
