"""POST /v1/smooth."""

from typing import Annotated, Literal

from pydantic import Field

from service.tasks.filter import VOLATILITY_EXAMPLE
from service.tasks.schema import WHOLE, Listed, Number, Omitted, StepDiagnostics
from service.tasks.statespace import DRAWS_EXAMPLE, SeriesAnswer, SeriesRequest, Summary
from service.tasks.task import Task
from smc_engine import smooth


class SmoothRequest(SeriesRequest):
    """Estimates each step's latent variables from the whole series."""

    method: Literal["auto", "exact", "guided", "bootstrap"] | None = None
    """As for the filter; `auto` by default."""
    paths: Annotated[int, Field(ge=0), WHOLE] = 0
    """How many whole trajectories to return; at most `N`."""


class SmoothResponse(SeriesAnswer):
    diagnostics: StepDiagnostics
    smoothed: dict[str, Summary]
    paths: Omitted[dict[str, Listed[list[Number]]]] = None
    """For each variable, a list of trajectories drawn from the smoothing distribution."""


SMOOTH = Task(
    name="smooth",
    summary="Smooth a series: the states in hindsight, and whole paths",
    request=SmoothRequest,
    response=SmoothResponse,
    plan=lambda request, limits: request.with_fit_verdict(
        smooth.plan(**request.arguments(), limits=limits)
    ),
    examples={
        "Volatility of the euro in Swedish kronor": VOLATILITY_EXAMPLE | {"paths": 2},
        "The Nile's level over a fit's draws": DRAWS_EXAMPLE
        | {
            "series": "nile",
            "quantiles": [0.05, 0.95],
            "seed": 1,
        },
    },
)
