"""POST /v1/normalizing-constant."""

from typing import Literal

from service.tasks.densities import ConstantAnswer, DensityRequest
from service.tasks.task import Task
from smc_engine import normalizing_constant


class NormalizingRequest(DensityRequest):
    """Estimates Z, the integral of the target's density, and its logarithm.

    `diagnostics` says whether the standard errors hold.
    """

    method: Literal["importance", "tempering"] | None = None
    """`importance` by default. `tempering` moves particles from the proposal to the target in
    stages, and so copes with a poor proposal or a large `D`. Its default `N` is 2,000 to 8,000.
    """


class NormalizingResponse(ConstantAnswer):
    method: str


INTERVAL_EXAMPLE = {
    "target": {"log_density": "log(0 <= x <= 4)"},
    "proposal": {"family": "normal", "mean": 2, "sd": 2},
}

NORMALIZING = Task(
    name="normalizing-constant",
    summary="Integrate a density: its normalizing constant",
    request=NormalizingRequest,
    response=NormalizingResponse,
    plan=lambda request, limits: normalizing_constant.plan(**request.arguments(), limits=limits),
    examples={
        "The length of an interval": INTERVAL_EXAMPLE | {"seed": 1},
        "The volume of the unit ball in five dimensions": {
            "target": {"log_density": "log(sum(x^2) <= 1)"},
            "proposal": {"family": "normal", "mean": 0, "sd": 0.4},
            "D": 5,
            "seed": 1,
        },
        "A banana that no normal proposal fits, by tempering": {
            "target": {"log_density": "-x[0]^2 / 200 - (x[1] + 0.1 * x[0]^2 - 10)^2 / 2"},
            "proposal": {"family": "normal", "mean": 0, "sd": 30},
            "D": 2,
            "method": "tempering",
            "seed": 1,
        },
    },
)
