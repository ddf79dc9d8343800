"""POST /v1/resample."""

from typing import Annotated, Any

import numpy as np

from service.tasks.filter import Scheme
from service.tasks.schema import LONG_NUMBERS, Count, Listed, Many, Numbers, Request, Response
from service.tasks.task import Task
from smc_engine import Plan, TextLimits, resample


class ResampleRequest(Request):
    """Chooses `N` indices, each entry in proportion to its weight on average."""

    weights: Annotated[Many[float], LONG_NUMBERS] | None = None
    """They need not sum to 1."""
    log_weights: Annotated[Many[float | None], LONG_NUMBERS] | None = None
    """In place of `weights`. `null` is the log of a zero weight."""
    scheme: Scheme = "systematic"
    N: Count | None = None
    """By default, as many as there are weights."""


class ResampleResponse(Response):
    N: int
    scheme: str
    indices: Listed[int]
    """Ascending, and counted from 0."""
    weights: Numbers
    """The given weights, normalized."""
    ess: float


def _plan(request: ResampleRequest, limits: TextLimits) -> Plan[Any]:
    arguments = request.arguments()
    if request.log_weights is not None:
        arguments["log_weights"] = np.nan_to_num(np.array(request.log_weights, float), nan=-np.inf)
    return resample.plan(**arguments)


RESAMPLE = Task(
    name="resample",
    summary="Resample from weights",
    request=ResampleRequest,
    response=ResampleResponse,
    plan=_plan,
    examples={"Four weights": {"weights": [0.55, 0.3, 0.1, 0.05], "N": 10, "seed": 1}},
)
