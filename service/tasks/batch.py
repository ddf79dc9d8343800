"""POST /v1/batch."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import SerializeAsAny, SkipValidation, field_validator

from service.problems import Problem, ProblemDetails
from service.tasks.backtest import BACKTEST, BacktestResponse
from service.tasks.filter import FILTER, FilterResponse
from service.tasks.fit import FIT, FitResponse
from service.tasks.importance import IMPORTANCE, ImportanceResponse
from service.tasks.normalizing import NORMALIZING, NormalizingResponse
from service.tasks.resample import RESAMPLE, ResampleResponse
from service.tasks.schema import Request, Response
from service.tasks.simulate import SIMULATE, SimulateResponse
from service.tasks.smooth import SMOOTH, SmoothResponse
from service.tasks.study import STUDY, StudyResponse
from service.tasks.task import Task
from smc_engine import BatchResult, Failure, Plan, TextLimits, batch

BATCHED: list[Task[Any]] = [
    FILTER,
    SMOOTH,
    SIMULATE,
    FIT,
    BACKTEST,
    IMPORTANCE,
    NORMALIZING,
    STUDY,
    RESAMPLE,
]


class RequestProblem(ProblemDetails):
    """The error that one of a batch's requests would have got alone."""


Outcome = (
    FilterResponse
    | SmoothResponse
    | SimulateResponse
    | FitResponse
    | BacktestResponse
    | ImportanceResponse
    | NormalizingResponse
    | StudyResponse
    | ResampleResponse
    | RequestProblem
)


class BatchRequest(Request):
    """Runs one computation for each of many names, such as a fit for each of fifty series.

    One failure does not fail the rest. The limits count all of them together. As a job, a batch is
    spread over all workers.
    """

    task: Literal[
        "filter",
        "smooth",
        "simulate",
        "fit",
        "backtest",
        "importance-sampling",
        "normalizing-constant",
        "study",
        "resample",
    ]
    request: dict[str, Any] | None = None
    """The fields that all share, as that endpoint takes them."""
    each: dict[str, dict[str, Any]]
    """By name, the fields that replace the request's, such as {"SEK": {"series": [0.1, -0.3]}}."""


class BatchResponse(Response):
    task: str
    results: dict[str, SkipValidation[SerializeAsAny[Outcome]]]
    """By name: the answer that the request would get alone with the seed it shows, or its problem."""
    failed: list[str]
    """The names whose result is a problem."""

    @field_validator("results", mode="before")
    @classmethod
    def _as_problems(cls, results: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: Problem(422, **vars(result)).details() if isinstance(result, Failure) else result
            for name, result in results.items()
        }


def _plan(request: BatchRequest, limits: TextLimits) -> Plan[BatchResult]:
    task = next(task for task in BATCHED if task.name == request.task)

    def plan_one(fields: Mapping[str, Any]) -> Plan[Response]:
        plan = task.plan(task.check(fields), limits)
        return Plan(plan.cost, lambda control: task.response.model_validate(plan.execute(control)))

    return batch.plan(**request.arguments(), limits=limits, planner=plan_one)


BATCH = Task(
    name="batch",
    summary="Run a computation for each of many series or settings",
    request=BatchRequest,
    response=BatchResponse,
    plan=_plan,
    examples={
        "Three series, each filtered and forecast": {
            "task": "filter",
            "request": {
                "model": "local-level",
                "theta": {"level_sd": 1, "noise_sd": 2, "start": 15},
                "horizon": 3,
            },
            "each": {
                "north": {"series": [12, 14, 13, 17, 16, 19]},
                "south": {"series": [31, 28, None, 27, 24, 25]},
                "west": {"series": [8, 9, 7, 8], "horizon": 5},
            },
            "seed": 1,
        },
        "Two models of the same returns, by maximum likelihood": {
            "task": "fit",
            "request": {"series": "eur-sek", "method": "mle"},
            "each": {
                "normal": {"model": "stochastic-volatility"},
                "Student-t": {"model": "stochastic-volatility-t"},
            },
            "seed": 1,
        },
    },
)
