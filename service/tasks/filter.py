"""POST /v1/filter."""

from typing import Annotated, Literal

from pydantic import Field

from service.tasks.schema import (
    WHOLE,
    Count,
    Estimate,
    Levels,
    Many,
    Numbers,
    Omitted,
    Request,
    Response,
)
from service.tasks.statespace import Columns, Equations, Index, Label, Roles, Series, Summary, Theta
from service.tasks.task import Task
from smc_engine import particle_filter

Scheme = Literal["systematic", "stratified", "residual", "multinomial"]


class FilterRequest(Request):
    """Estimates each step's latent variables from the observations so far, and the likelihood.

    Every estimate has its Monte Carlo standard error, and `diagnostics` says whether those hold.
    """

    model: Equations | None = None
    """A built-in's name, or equations. The default is `stochastic-volatility`."""
    theta: Theta | None = None
    """The parameters by name; for a built-in also a list in its order."""
    series: Series
    """A list, an object of equally long lists, or a data set's name. `null` is not observed."""
    index: Index | None = None
    """A date or label for each step; echoed, and used in messages, tables and plots."""
    N: Count | None = None
    """The number of particles; 10,000 by default."""
    tolerance: Annotated[float, Field(gt=0)] | None = None
    """In place of `N`: the wanted `se` of the log-likelihood."""
    method: Literal["bootstrap", "sqmc"] | None = None
    """`bootstrap` by default. `sqmc` is far more accurate, for models with one state."""
    resampling: Scheme | None = None
    """`systematic` by default."""
    ess_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Resample when ESS / N is below this; 0.5 by default, 0 never, 1 always."""
    quantiles: Levels | None = None
    """Levels to report, such as [0.05, 0.95]."""
    predict: bool = False
    """Also give each step's distribution of the observed variables, before they are seen."""
    horizon: Annotated[int, Field(ge=0), WHOLE] = 0
    """Steps to forecast past the end."""
    future: Columns | None = None
    """The covariates over the horizon."""
    cumulative: Many[str] | None = None
    """Variables whose running sum from the forecast's origin is wanted, such as ["y"]."""
    checkpoint: bool = False
    """Also return the final state, to go on from later."""
    resume: str | None = None
    """A checkpoint. `series` then holds only the new observations."""


class FilterResponse(Response):
    N: int
    T: int
    method: str
    theta: dict[str, float]
    roles: Roles
    index: Omitted[list[Label]] = None
    log_likelihood: Estimate
    """Of the whole series. Its exponential is unbiased."""
    log_likelihood_steps: Numbers
    ess: Numbers
    """The effective sample size after each observation."""
    filtered: dict[str, Summary]
    predicted: Omitted[dict[str, Summary]] = None
    forecast: Omitted[dict[str, Summary]] = None
    forecast_cumulative: Omitted[dict[str, Summary]] = None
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
    plan=lambda request, limits: particle_filter.plan(**request.arguments(), limits=limits),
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
    },
)
