"""POST /v1/importance-sampling."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, Tag

from service.tasks.densities import ConstantAnswer, DensityRequest
from service.tasks.schema import (
    WHOLE,
    Count,
    Estimate,
    Listed,
    Many,
    Number,
    Numbers,
    Omitted,
    Part,
    Schema,
    by_json_type,
)
from service.tasks.task import Task
from smc_engine import importance_sampling

Bins = Annotated[
    Annotated[Count, Tag("<number>")] | Annotated[Many[Count], Tag("<list>")],
    by_json_type("a whole number, or a list with one for each coordinate"),
]
End = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[Many[float], Tag("<list>")],
    by_json_type("a number, or a pair of numbers"),
]


class HistogramRequest(Schema):
    bins: Bins | None = None
    """How many along each coordinate; 50 by default."""
    range: Many[End] | None = None
    """[low, high], or such a pair for each coordinate. By default, nearly all of the target."""
    coordinates: Many[Annotated[int, Field(ge=0), WHOLE]] | None = None
    """One or two; [0] by default."""


class ImportanceRequest(DensityRequest):
    """Weighs samples from a proposal so that they stand for a target.

    Gives the target's normalizing constant, mean and sd, and on request expectations, a histogram
    and the samples. `diagnostics` says whether the standard errors hold.
    """

    estimator: Literal["self_normalized", "plain"] | None = None
    """`self_normalized` by default. `plain` is unbiased, and needs a family as the target."""
    expectations: dict[str, str] | None = None
    """Expressions of `x` to average over the target, such as {"tail": "x[0] > 3"}."""
    histogram: HistogramRequest | None = None
    samples: bool = False
    """Also return the samples and their weights."""


def _nested_lists(arrays: Any) -> Any:
    if isinstance(arrays, tuple):
        return [array.tolist() for array in arrays]
    return arrays.tolist() if isinstance(arrays, np.ndarray) else arrays


VectorOrMatrix = Annotated[Many[Number] | Many[list[Number]], BeforeValidator(_nested_lists)]


class Histogram(Part):
    coordinates: list[int]
    edges: VectorOrMatrix
    """For two coordinates, a list for each."""
    density: VectorOrMatrix
    """For two coordinates, a row for each bin of the first."""
    target_density: Omitted[Numbers] = None
    """At D = 1, the target, normalized without the samples: at the bins' centres or, if it is
    discrete, averaged over each bin."""


class Estimates(Part):
    """An estimate for each coordinate."""

    value: Numbers
    se: Numbers


class ImportanceResponse(ConstantAnswer):
    estimator: str
    mean: Estimates
    sd: Numbers
    """The spread of the target in each coordinate."""
    expectations: Omitted[dict[str, Estimate]] = None
    histogram: Omitted[Histogram] = None
    samples: Omitted[Listed[list[Number]]] = None
    """N lists of D coordinates."""
    log_weights: Omitted[Numbers] = None
    """Target over proposal; null for a weight of zero."""
    weights: Omitted[Numbers] = None
    """They sum to 1."""


IMPORTANCE = Task(
    name="importance-sampling",
    summary="Importance sampling: means, probabilities and histograms of a density",
    request=ImportanceRequest,
    response=ImportanceResponse,
    plan=lambda request, limits: importance_sampling.plan(**request.arguments(), limits=limits),
    examples={
        "A uniform target under a normal proposal": {
            "target": {"family": "uniform", "low": 0, "high": 4},
            "proposal": {"family": "normal", "mean": 2, "sd": 2},
            "N": 100_000,
            "expectations": {"above_3": "x > 3"},
            "histogram": {"bins": 30, "range": [-1, 5]},
            "seed": 1,
        },
        "A banana in two dimensions": {
            "target": {"log_density": "-x[0]^2 / 2 - 2 * (x[1] - x[0]^2 / 2)^2"},
            "proposal": {"family": "student_t", "df": 3, "loc": [0, 0.5], "scale": 1.2},
            "N": 1_000_000,
            "histogram": {"coordinates": [0, 1]},
            "seed": 1,
        },
    },
)
