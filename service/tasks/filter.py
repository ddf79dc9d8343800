"""POST /v1/filter."""

from typing import Annotated, Literal

from pydantic import Field

from service.tasks.schema import (
    WHOLE,
    Listed,
    Many,
    Number,
    Numbers,
    Omitted,
    StepDiagnostics,
)
from service.tasks.statespace import (
    DRAWS_EXAMPLE,
    Columns,
    Prediction,
    SeriesAnswer,
    SeriesRequest,
    Summary,
)
from service.tasks.task import Task
from smc_engine import particle_filter

Scheme = Literal["systematic", "stratified", "residual", "multinomial"]


class FilterRequest(SeriesRequest):
    """Estimates each step's latent variables from the observations so far, and the likelihood.

    Every estimate has its Monte Carlo standard error, and `diagnostics` says whether those hold.
    """

    tolerance: Annotated[float, Field(gt=0)] | None = None
    """In place of `N`: the wanted `se` of the log-likelihood."""
    method: Literal["auto", "exact", "guided", "bootstrap", "sqmc"] | None = None
    """`auto` integrates out whatever states it can, draws the rest, and guides those draws where the
    particles run thin. `exact` must integrate all, and `guided` guides every step.

    `bootstrap` draws all blindly, and is the default if `resampling` or `ess_threshold` is given.
    `sqmc` is far more accurate than that, for models with one state.
    """
    resampling: Scheme | None = None
    """`systematic` by default."""
    ess_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Resample when ESS / N is below this; 0.5 by default, 0 never, 1 always."""
    predict: bool = False
    """Also give each step's distribution of the observed variables, before they are seen."""
    horizon: Annotated[int, Field(ge=0), WHOLE] = 0
    """Steps to forecast past the end."""
    future: Columns | None = None
    """The covariates over the horizon."""
    cumulative: Many[str] | None = None
    """Variables whose running sum from the forecast's origin is wanted, such as ["y"]."""
    paths: Annotated[int, Field(ge=0), WHOLE] = 0
    """How many whole trajectories of the forecast to return."""
    checkpoint: bool = False
    """Also return the final state, to go on from later."""
    resume: str | None = None
    """A checkpoint. `series` then holds only the new observations."""


class FilterResponse(SeriesAnswer):
    diagnostics: StepDiagnostics
    log_likelihood_steps: Numbers
    """Null where one guide served the whole series, as it may with `report: []`."""
    ess: Numbers
    """The effective sample size after each observation."""
    filtered: dict[str, Summary]
    predicted: Omitted[dict[str, Prediction]] = None
    forecast: Omitted[dict[str, Prediction]] = None
    forecast_cumulative: Omitted[dict[str, Prediction]] = None
    paths: Omitted[dict[str, Listed[list[Number]]]] = None
    """For each variable of the forecast, a list of trajectories. Those in one place belong together."""
    checkpoint: Omitted[str] = None


VOLATILITY_EXAMPLE = {
    "model": "stochastic-volatility",
    "theta": {"phi": 0.95, "sigma": 0.17, "beta": 0.39},
    "series": "eur-sek",
    "quantiles": [0.05, 0.95],
    "seed": 1,
}

FILTER = Task(
    name="filter",
    summary="Filter a series: states, likelihood and forecasts",
    request=FilterRequest,
    response=FilterResponse,
    plan=lambda request, limits: request.with_fit_verdict(
        particle_filter.plan(**request.arguments(), limits=limits)
    ),
    examples={
        "Volatility of the euro in Swedish kronor": VOLATILITY_EXAMPLE,
        "Your own model, in three lines": {
            "model": [
                "x[0] ~ normal(1000, 500)",
                "x[t] ~ normal(x[t-1], level_sd)",
                "y[t] ~ normal(x[t], noise_sd)",
            ],
            "theta": {"level_sd": 38, "noise_sd": 123},
            "series": "nile",
            "seed": 1,
        },
        "Value at risk for one day and for ten": VOLATILITY_EXAMPLE
        | {"method": "sqmc", "quantiles": [0.01], "horizon": 10, "cumulative": ["y"]},
        "Shortfall and PIT of each day's prediction": VOLATILITY_EXAMPLE
        | {"quantiles": [0.01, 0.025], "predict": True, "report": []},
        "A forecast over a fit's draws, with whole paths": DRAWS_EXAMPLE
        | {
            "series": "nile",
            "quantiles": [0.05, 0.95],
            "horizon": 10,
            "paths": 5,
            "seed": 1,
        },
    },
)
