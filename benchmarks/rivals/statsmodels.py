"""statsmodels' exact filters, likelihoods and default fits, on a model that is built beforehand.

Each model starts from the same law as ours, so that the two likelihoods are equal.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm

from benchmarks.rivals.driver import Array, serve


def _started(model: Any, means: Array, variances: Array) -> Any:
    model.initialize_known(np.array(means, float), np.diag(np.array(variances, float)))
    model.loglikelihood_burn = 0
    return model


def _build(workload: str, series: Array, theta: dict[str, Any]) -> Any:
    if workload == "nile":
        variance = theta["noise_sd"] ** 2 + theta["level_sd"] ** 2
        return _started(sm.tsa.UnobservedComponents(series, "llevel"), [theta["start"]], [variance])
    if workload == "uk_drivers":
        model = sm.tsa.UnobservedComponents(series, "llevel", freq_seasonal=[{"period": 12}])
        return _started(model, [7.5] + [0] * 12, [1] + [0.1**2] * 12)
    if workload == "airline":
        return sm.tsa.SARIMAX(series, order=(0, 0, 1), seasonal_order=(0, 0, 1, 12))
    if workload == "hamilton":
        return sm.tsa.MarkovAutoregression(series, k_regimes=2, order=4, switching_ar=False)
    states = np.arange(size := series.shape[1])
    model = sm.tsa.statespace.MLEModel(series, k_states=size)
    model["transition"] = 0.42 ** (1 + abs(states - states[:, None]))
    for name in "design", "selection", "state_cov", "obs_cov":
        model[name] = np.eye(size)
    return _started(model, np.zeros(size), np.ones(size))


def _parameters(workload: str, theta: dict[str, Any]) -> list[float]:
    """Ours, in its order and its units."""
    if workload == "airline":
        return [-theta["monthly"], -theta["yearly"], theta["sd"] ** 2]
    if workload == "hamilton":
        return [*theta["to_low"], *theta["mu"], theta["sd"] ** 2, *theta["phi"]]
    return [theta[name] ** 2 for name in ("noise_sd", "level_sd", "season_sd") if name in theta]


def prepare(workload: str, task: str, series: Array, theta: Any = None) -> Callable[[int], Any]:
    warnings.simplefilter("ignore")
    model = _build(workload, np.array(series), theta)
    if task == "fit":
        return lambda _: [model.fit(disp=0).llf]
    values = _parameters(workload, theta)
    if task == "likelihood":
        return lambda _: [model.loglike(values)]
    work = partial(model.filter, values, cov_type="none") if values else model.ssm.filter
    return lambda _: [work().llf]


if __name__ == "__main__":
    serve(prepare)
