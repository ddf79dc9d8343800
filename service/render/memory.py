"""What a table or picture needs beyond its result, known from the request alone.

The result's numbers need no more here than the engine counts for them, since its arrays and the
answer's objects are gone by then.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from smc_engine import DATASETS, load_dataset

Json = Mapping[str, Any]

_CSV_BLOCK_BYTES = 6_000_000
_CANVAS_BYTES = 20_000_000
_IMAGE_BYTES = 80_000_000  # matplotlib colours an image in floats, at the picture's resolution
_COLUMN_BYTES, _EMPTY_CELL_BYTES = 700, 10
_BUILT_IN_VARIABLES = 4
_DEFAULT_REPLICATES = 100


def _repeated_settings(request: Json) -> float:
    """Each of a study's runs is a row, which repeats its cell's settings."""
    lists = (request.get("vary") or {}).values()
    rows = (request.get("replicates") or _DEFAULT_REPLICATES) * math.prod(map(len, lists))
    width = sum(len(json.dumps(values)) / len(values) for values in lists)
    return float(1.25 * rows * width)  # the buffer grows in steps, and quotes are doubled


def _steps(series: Any) -> int:
    if isinstance(series, str):
        return len(load_dataset(series).series) if series in DATASETS else 0
    columns = series.values() if isinstance(series, dict) else [series]
    return max((len(column) for column in columns if isinstance(column, list)), default=0)


def _path_columns(request: Json) -> float:
    """A forecast's paths begin with an empty cell for each step of the series."""
    if not isinstance(request.get("paths"), int | float) or not 0 < request["paths"] < 2**53:
        return 0  # which in a batch may also be a mistake, to be refused by itself
    lines = len(re.findall("[~=]", str(request.get("model")))) or _BUILT_IN_VARIABLES
    empty = _steps(request.get("series")) if request.get("horizon") else 0
    return float((_COLUMN_BYTES + _EMPTY_CELL_BYTES * empty) * request["paths"] * lines)


def rendering_bytes(request: Json, format: str) -> float:
    """For a request that has passed its checks, and any format but JSON."""
    if format != "csv":
        coordinates = (request.get("histogram") or {}).get("coordinates") or ()
        return _CANVAS_BYTES + _IMAGE_BYTES * (len(coordinates) == 2)
    if request.get("values"):
        return _CSV_BLOCK_BYTES + _repeated_settings(request)
    shared = request.get("request") or {}
    requests = (
        [shared | own for own in request["each"].values()] if "each" in request else [request]
    )
    return _CSV_BLOCK_BYTES + sum(map(_path_columns, requests))
