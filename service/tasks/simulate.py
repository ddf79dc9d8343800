"""POST /v1/simulate."""

from service.tasks.schema import Count, Many, Numbers, Request, Response
from service.tasks.statespace import DRAWS_EXAMPLE, Columns, Draws, Equations, Roles, Theta
from service.tasks.task import Task
from smc_engine import simulate


class SimulateRequest(Request):
    """Draws one path from a model. The answer's `series` can go straight to the filter."""

    model: Equations | None = None
    """A built-in's name, or equations. The default is `stochastic-volatility`."""
    theta: Theta | None = None
    draws: Draws | None = None
    """A fit's `draws`. The path has one of them, chosen at random and echoed in `theta`."""
    T: Count | None = None
    """The number of steps. With covariates, it defaults to their length."""
    series: Columns | None = None
    """The covariates, by name."""
    observed: Many[str] | None = None
    """The variables that go into `series`; by default those that nothing else reads."""


class SimulateResponse(Response):
    T: int
    theta: dict[str, float]
    roles: Roles
    series: dict[str, Numbers]
    """The observed variables and the covariates."""
    states: dict[str, Numbers]
    """The other variables."""


SIMULATE = Task(
    name="simulate",
    summary="Simulate a series from a model",
    request=SimulateRequest,
    response=SimulateResponse,
    plan=lambda request, limits: simulate.plan(**request.arguments(), limits=limits),
    examples={
        "A year of daily returns": {
            "model": "stochastic-volatility",
            "theta": {"phi": 0.98, "sigma": 0.16, "beta": 0.7},
            "T": 250,
            "seed": 1,
        },
        "A path under one of a fit's draws": DRAWS_EXAMPLE
        | {
            "T": 100,
            "seed": 1,
        },
    },
)
