"""The requests that a study's `vary` spans."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from smc_engine.errors import LimitError, SmcError

Request: TypeAlias = Mapping[str, Any]

MAX_CELLS = 2500
# Each cell's request is checked before anything runs, so their total size needs a limit of its own.
MAX_GRID_NUMBERS = 20_000_000
_NUMBERS_PER_CHARACTER = 10


def describe(settings: Mapping[str, Any]) -> str:
    named = ", ".join(f"{name[:60]} = {str(value)[:60]}" for name, value in settings.items())
    return f"the cell with {named}" if settings else "the study"


def _size(value: object) -> int:
    if isinstance(value, Mapping):
        return sum(map(_size, value.values())) + len(value)
    if isinstance(value, list | tuple):
        nested = len(value) and isinstance(value[0], str | list | tuple | Mapping)
        return sum(map(_size, value)) if nested else len(value)
    if isinstance(value, str):
        return _NUMBERS_PER_CHARACTER * len(value)
    return value.size if isinstance(value, np.ndarray) else 1


def _replaced(whole: Any, path: Sequence[str], value: object, name: str) -> Any:
    """A copy of `whole` with `value` at `path`."""
    if not path:
        return value
    step, *rest = path
    if whole is None or isinstance(whole, Mapping):
        whole = whole or {}
        return {**whole, step: _replaced(whole.get(step), rest, value, name)}
    if isinstance(whole, list | tuple) and re.fullmatch(r"[0-9]{1,9}", step):
        position = int(step)
        if position < len(whole):
            changed = _replaced(whole[position], rest, value, name)
            return [*whole[:position], changed, *whole[position + 1 :]]
    raise SmcError(
        f"vary has '{name[:60]}', but the request has no place for '{step[:60]}' there. A name goes "
        "through objects, as in theta.phi, and through lists by position, as in proposal.mean[0]."
    )


def _path(name: str) -> list[str]:
    # In theta, brackets are part of an entry's name.
    path = re.findall(r"[^.]+" if name.startswith("theta.") else r"[^.\[\]]+", name)
    if not 1 <= len(path) <= 10 or path == ["seed"]:
        raise SmcError(f"vary cannot have '{name[:60]}'. Name a field such as N or proposal.mean.")
    return path


def expand(
    request: Request, vary: Mapping[str, Sequence[Any]]
) -> list[tuple[dict[str, Any], Request]]:
    """Each cell's settings and request. The last name in `vary` changes fastest."""
    if len(vary) > 20:
        raise LimitError(f"vary has {len(vary):,} names; the limit is 20.")
    for name, values in vary.items():
        if not len(values):
            raise SmcError(f"vary.{name[:60]} is empty.")
    cells = math.prod(map(len, vary.values()))
    if cells > MAX_CELLS:
        raise LimitError(f"vary makes a grid of {cells:,} cells; the limit is {MAX_CELLS:,}.")
    size = _size(request) + sum(max(map(_size, values)) for values in vary.values())
    if cells > 1 and cells * size > MAX_GRID_NUMBERS:
        raise LimitError(
            f"The study is too large: vary makes {cells:,} cells, and with a request of this size "
            f"the limit is {max(1, MAX_GRID_NUMBERS // size):,}."
        )
    # A whole object goes in before its parts, so that it does not overwrite them.
    paths = sorted(((_path(name), name) for name in vary), key=lambda pair: len(pair[0]))
    grid = []
    for chosen in itertools.product(*vary.values()):
        settings, varied = dict(zip(vary, chosen, strict=True)), request
        for path, name in paths:
            varied = _replaced(varied, path, settings[name], name)
        grid.append((settings, varied))
    return grid
