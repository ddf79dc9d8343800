"""A result in a screenful: each field that has a value, by its own name."""

import dataclasses
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from smc_engine.render.page import plain, with_error
from smc_engine.render.plain import plain_value
from smc_engine.results import Estimate, Summary

_WIDTH = 100
_MOST_ROWS = 12
_MOST_PROBLEMS = 5


def _fields(value: Any) -> dict[str, Any]:
    parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: part for name, part in parts.items() if part is not None}


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float | np.number)


def _short(value: Any) -> str:
    """On one line."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, Estimate):
        return with_error(plain_value(value.value), plain_value(value.se))
    if isinstance(value, Summary) and len(value.mean):
        last = f"mean {_short(value.mean[-1])}, sd {_short(value.sd[-1])}"
        return f"{last} at the last of {len(value.mean):,} step(s)"
    if isinstance(value, np.ndarray) and value.shape == (1,):
        return _short(value[0])
    if isinstance(value, np.ndarray):
        return " × ".join(f"{size:,}" for size in value.shape) + " value(s)"
    if dataclasses.is_dataclass(value):
        parts = _fields(value).items()
        shown = [(n, p) for n, p in parts if _is_scalar(p) or (isinstance(p, tuple) and p)]
        return ", ".join(f"{name} {_short(part)}" for name, part in shown or parts)
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_short(part)}" for name, part in islice(value.items(), _WIDTH))
    if isinstance(value, tuple):
        return ", ".join(map(_short, value[:_WIDTH]))
    if isinstance(value, Sequence) and not isinstance(value, str):
        ends = () if not value or dataclasses.is_dataclass(value[0]) else (value[0], value[-1])
        span = " to ".join(map(_short, ends[: len(value)]))
        return f"{len(value):,} item(s)" + f", {span}" * bool(span)
    return str(plain_value(value))


def _rows(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """A mapping of summaries has a row for each."""
    if not isinstance(value, Mapping) or all(map(_is_scalar, value.values())):
        prose = isinstance(value, Mapping) and all(isinstance(v, str) for v in value.values())
        yield name, "; ".join(value.values()) if prose else _short(value)
    elif all(isinstance(part, np.ndarray) for part in value.values()):
        yield name, f"{next(iter(value.values())).size:,} value(s) each of {_short(tuple(value))}"
    else:
        if all(isinstance(part, Mapping) for part in value.values()):  # by variable and level
            value = {f"{key} {at}": one for key, part in value.items() for at, one in part.items()}
        yield name, " "
        yield from ((f"  {key}", _short(part)) for key, part in islice(value.items(), _MOST_ROWS))
        if len(value) > _MOST_ROWS:
            yield "  …", f"and {len(value) - _MOST_ROWS:,} more"


def describe(result: Any) -> str:
    fields = _fields(result)
    diagnostics = fields.pop("diagnostics")
    rows = [row for name, value in fields.items() for row in _rows(name, value) if row[1]]
    indent = min(max(len(name) for name, _ in rows), 24)
    lines = [f"{type(result).__name__}: {'reliable' if diagnostics.reliable else 'NOT RELIABLE'}"]
    for problem in diagnostics.problems[:_MOST_PROBLEMS]:
        text = plain(f"{problem.code}: {problem.message}", 5 * _WIDTH)
        lines += textwrap.wrap(text, _WIDTH, initial_indent="  ! ", subsequent_indent="    ")
    for name, text in rows:
        # A row breaks between its items, and not between a name and its value.
        row = plain(f"  {name:{indent}}  {text}", 3 * _WIDTH)
        row = re.sub("(?<!,) ", "\0", row.rstrip())
        wrapped = textwrap.wrap(
            row, _WIDTH, subsequent_indent=" " * (indent + 4), max_lines=2, placeholder=" …"
        )
        lines += (line.replace("\0", " ") for line in wrapped)
    return "\n".join(lines)
