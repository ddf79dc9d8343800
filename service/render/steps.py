"""The series behind a state-space result, which the result itself does not repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from smc_engine import checkpoint_steps, load_dataset

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Steps:
    numbers: range  # the values of t, which go on from a checkpoint's
    index: Sequence[str | int | float] | None
    columns: Mapping[str, Sequence[float | None]]


def read_steps(request: Json, result: Json) -> Steps:
    series, index = request["series"], request.get("index")
    if isinstance(series, str):
        dataset = load_dataset(series)
        series, index = dataset.series.tolist(), index or dataset.index
    if not isinstance(series, Mapping):
        series = {result["roles"]["observed"][0]: series}
    first = 1 + (checkpoint_steps(request["resume"]) if request.get("resume") else 0)
    count = max(map(len, series.values()), default=0)
    return Steps(range(first, first + count), index, series)
