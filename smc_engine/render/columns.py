"""What all tables share. A table is a list of named columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from smc_engine.render.plain import Json

Column = tuple[str, Sequence[Any]]  # a short one ends in empty cells

_OWN_NAMES = ("t", "index", "part", "ess", "log_likelihood_step", "reliable")
_BY_LEVEL = {
    "quantiles": "q{}",
    "quantiles_se": "q{}.se",
    "shortfall": "shortfall{}",
    "shortfall_se": "shortfall{}.se",
}


def flat(summary: Json) -> dict[str, Any]:
    """A summary's members, with one for each level of those that have levels, such as "q0.05"."""
    members = {name: value for name, value in summary.items() if name not in _BY_LEVEL}
    for name, pattern in _BY_LEVEL.items():
        members |= {pattern.format(level): value for level, value in summary.get(name, {}).items()}
    return members


def summary_columns(summaries: Json | None, suffix: str = "") -> dict[str, list[Any]]:
    return {
        f"{name}{suffix}.{member}": values
        for name, summary in (summaries or {}).items()
        for member, values in flat(summary).items()
    }


def variable_columns(columns: Mapping[str, Sequence[Any]]) -> Iterator[Column]:
    for name, values in columns.items():
        yield f"{name}.value" if name in _OWN_NAMES else name, values


def from_rows(rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [(name, [row.get(name) for row in rows]) for name in names]
