"""POST /v1/backtest."""

from typing import Literal

from service.tasks.schema import (
    ByLevel,
    Count,
    Estimate,
    Levels,
    Number,
    Numbers,
    Omitted,
    Part,
    Response,
)
from service.tasks.statespace import (
    Equations,
    FileRequest,
    Index,
    Labels,
    Prediction,
    Roles,
    Series,
    Theta,
    Values,
)
from service.tasks.task import Task
from smc_engine import backtest


class BacktestRequest(FileRequest):
    """Forecasts each step from the steps before it, refitting as it goes, and tests the forecasts.

    Neither a fit nor a forecast sees anything later. As a job, the fits are spread over all workers.
    """

    model: Equations | None = None
    """A built-in's name, or equations. The default is `stochastic-volatility`."""
    series: Series
    """A list, an object of equally long lists, or a data set's name. `null` is not observed."""
    index: Index | None = None
    """A date or label for each step; echoed, and used in messages, tables and plots."""
    first: Count | None = None
    """The steps before the first forecast. If left out it is `window`, or else half of all."""
    window: Count | None = None
    """How many of the latest steps each fit sees. If null, it sees all so far."""
    refit_every: Count | None = None
    """The steps from one fit to the next; 20 by default."""
    quantiles: Levels | None = None
    """The levels to forecast and to test; by default 1, 5, 95 and 99%."""
    method: Literal["posterior", "mle"] = "posterior"
    """With `posterior` the forecasts average over θ. `mle` is much faster."""
    prior: Equations | None = None
    """Lines that replace the model's by name. The MLE takes only its bounds from them."""
    theta: Theta | None = None
    """Parameters to hold fixed. If it gives all of them, nothing is fitted."""
    start: Values | None = None
    """For the MLE: values to climb from, in every window."""
    draws: Count | None = None
    """How many posterior draws each forecast averages over."""
    ess: Count | None = None
    """The effective sample size that each posterior reaches, as in a fit."""
    N: Count | None = None
    """The number of particles behind the forecasts, as in the filter."""


class Coverage(Part):
    """A small p-value speaks against the model."""

    count: int
    """The forecasts whose observation is there."""
    expected: float
    exceptions: int
    """Observations below the quantile or, for a level over 0.5, above it."""
    kupiec_p: Number
    """Tests the number of exceptions."""
    christoffersen_p: Number
    """Tests whether an exception changes the chance of another at the next observation."""
    conditional_coverage_p: Number
    """Christoffersen's test of both at once."""


class Fitted(Part):
    step: int
    """The last step that the fit saw. Its forecasts begin with the next."""
    theta: dict[str, float]


class BacktestResponse(Response):
    method: str
    """`posterior`, `mle`, or `fixed` if nothing was fitted."""
    T: int
    first: int
    window: int | None
    refit_every: int
    roles: Roles
    index: Omitted[Labels] = None
    log_score: Estimate
    """The sum of the forecasts' log densities at what was observed. Higher is better."""
    log_score_steps: Numbers
    predicted: dict[str, Prediction]
    """Entry i belongs to entry i of the series, so the `first` entries are null."""
    coverage: dict[str, ByLevel[Coverage]]
    """By variable and level."""
    fits: list[Fitted]


BACKTEST = Task(
    name="backtest",
    summary="Backtest one-step forecasts: log score, exceptions and coverage tests",
    request=BacktestRequest,
    response=BacktestResponse,
    plan=lambda request, limits: backtest.plan(**request.arguments(), limits=limits),
    examples={
        "A year of daily value at risk, refitted each quarter": {
            "model": "stochastic-volatility",
            "series": "eur-sek",
            "method": "mle",
            "window": 512,
            "refit_every": 64,
            "quantiles": [0.01, 0.05],
            "seed": 1,
        },
    },
)
