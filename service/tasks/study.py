"""POST /v1/study."""

from collections.abc import Mapping
from typing import Any, Literal

from service.tasks.filter import FILTER
from service.tasks.importance import IMPORTANCE
from service.tasks.normalizing import INTERVAL_EXAMPLE, NORMALIZING
from service.tasks.schema import (
    ByLevel,
    Count,
    Many,
    Number,
    Numbers,
    Omitted,
    Part,
    Request,
    Response,
)
from service.tasks.task import Task
from smc_engine import Plan, StudyResult, TextLimits, study

_STUDIED: dict[str, Task[Any]] = {task.name: task for task in (IMPORTANCE, NORMALIZING, FILTER)}


class StudyRequest(Request):
    """Repeats a computation over a grid of settings, to show its bias and variance.

    A run without a hit counts as 0 for `Z` and plain estimates, and is left out of `log_Z` and
    self-normalized ones. It is never redrawn.
    """

    task: Literal["importance-sampling", "normalizing-constant", "filter"]
    request: dict[str, Any]
    """A request for that endpoint. It may leave out the fields that `vary` gives."""
    replicates: Count | None = None
    """The number of runs in each cell; 100 by default."""
    vary: dict[str, Many[Any]] | None = None
    """Values for each field, such as {"N": [10, 100], "proposal.mean": [0, 2]}: a full grid."""
    truth: dict[str, float] | None = None
    """Exact values by the estimate's name, which add its `bias` and `rmse`."""
    values: bool = False
    """Also return every run's estimates."""


class Spread(Part):
    """One estimate over the runs in which it is defined."""

    count: int
    mean: Number
    se: Number
    """The standard error of `mean`, and so of `bias`."""
    sd: Number
    """The spread from run to run."""
    quantiles: ByLevel[Number]
    bias: Omitted[float] = None
    rmse: Omitted[float] = None
    values: Omitted[Numbers] = None
    """One for each run; null where it is undefined."""


class Cell(Part):
    settings: dict[str, Any]
    empty_runs: int
    """Runs without a hit, or in which every particle died."""
    estimates: dict[str, Spread]


class StudyResponse(Response):
    task: str
    replicates: int
    cells: list[Cell]
    """The last name in `vary` changes fastest."""
    convergence: Omitted[dict[str, Number]] = None
    """Where N varies, each estimate's slope of log sd against log N. Monte Carlo gives -0.5."""


def _plan(request: StudyRequest, limits: TextLimits) -> Plan[StudyResult]:
    def translate(fields: Mapping[str, Any]) -> Mapping[str, Any]:
        checked: Request = _STUDIED[request.task].check(fields, "request")
        return checked.arguments()

    return study.plan(**request.arguments(), limits=limits, translate=translate)


STUDY = Task(
    name="study",
    summary="Repeat a computation over a grid of settings: bias, variance and convergence",
    request=StudyRequest,
    response=StudyResponse,
    plan=_plan,
    examples={
        "How the proposal and N shape the error of Z": {
            "task": "normalizing-constant",
            "request": INTERVAL_EXAMPLE,
            "replicates": 8000,
            "vary": {"proposal.mean": [-1, 0, 2], "N": [10, 100, 1000]},
            "truth": {"Z": 4},
            "seed": 1,
        },
        "A likelihood profile for the persistence of volatility": {
            "task": "filter",
            "request": {"theta": {"sigma": 0.17, "beta": 0.39}, "series": "eur-sek", "N": 1000},
            "replicates": 20,
            "vary": {"theta.phi": [0.85, 0.9, 0.93, 0.95, 0.97, 0.99]},
            "seed": 1,
        },
    },
)
