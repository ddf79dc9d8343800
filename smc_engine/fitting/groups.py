"""Several series that share θ, laid end to end, and a filter that starts afresh at each."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.operations import SYSTEMS
from smc_engine.compiler.step import STEP_NUMBER_ROW
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.kernels.machine import TABLE_STEPS
from smc_engine.language.model import Model
from smc_engine.results import Array
from smc_engine.statespace import columns, labels
from smc_engine.statespace.inputs import Data, Index, Series, resolve_series
from smc_engine.statespace.methods import Method, Shape
from smc_engine.statespace.methods.method import Rows
from smc_engine.statespace.state import FilterState

MAX_GROUPS = 10_000  # each is checked on its own, in some 50 µs


def _join(tables: Sequence[Array], parts: Sequence[Data]) -> Array:
    own = [table[:, : part.steps] for table, part in zip(tables, parts, strict=True)]
    return np.hstack([*own, np.zeros((len(tables[0]), TABLE_STEPS))])


@dataclass(frozen=True)
class Panel(Data):
    """`t` counts from 1 in each part."""

    parts: tuple[Data, ...] = ()
    names: tuple[str, ...] = ()  # such as "site = north"

    @cached_property
    def table(self) -> Array:
        return _join([part.table for part in self.parts], self.parts)

    def describe(self, entry: int) -> str:
        for name, part in zip(self.names, self.parts, strict=True):
            if entry < part.steps:
                return f"{part.describe(entry)} of {name}"
            entry -= part.steps
        raise IndexError(entry)


def parts_of(data: Data) -> list[Data]:
    return list(data.parts) if isinstance(data, Panel) else [data]


def _solves(node: Node) -> bool:
    return any(part.operation in SYSTEMS for part in ancestors([node]))


class Restarting(Method):
    """Goes ahead of a method's class. Wherever t is 1, the step sets out from a new time 0."""

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        if start:
            return super().rewrite(graph, rows, shape, start)
        first, known = graph.apply("equal", graph.series(STEP_NUMBER_ROW), 1.0), len(graph.effects)
        fresh = super().rewrite(graph, rows, shape, start=True)
        for effect in graph.effects[known:]:
            # A check that is cheap stays on, since the step may share it.
            if effect.operation != "require" or _solves(effect):
                effect.guard = graph.apply("both", first, effect.guard) if effect.guard else first
        states = super().carried
        before = {n: graph.apply("where", first, fresh.get(n, 0.0), rows[n]) for n in states}
        return super().rewrite(graph, {**rows, **before}, shape, start)

    def table(self, data: Data, state: FilterState | None = None) -> Array:
        parts, own = parts_of(data), super().table
        return _join([own(part) for part in parts], parts)


@functools.cache
def extended(kind: type, *changes: type) -> Any:
    """The class of method that is `kind` with `changes`."""
    return type(kind.__name__, (*changes, kind), {})


def _invalid(detail: str) -> SmcError:
    return SmcError(detail, code="invalid_series")


def _members(marks: Any, group: str) -> dict[Any, list[int]]:
    """Each group's rows, in the order of first mention."""
    rows: dict[Any, list[int]] = {}
    for row, mark in enumerate(np.atleast_1d(np.asarray(marks, object)).tolist()):
        if not isinstance(mark, str | int | float | np.number) or mark != mark:
            raise _invalid(f"series.{group} needs a number or text in row {row + 1}.")
        if isinstance(mark, float) and abs(mark) >= 2**53:
            raise _invalid(f"series.{group} has too many digits in row {row + 1}. Send it as text.")
        rows.setdefault(mark, []).append(row)
        if len(rows) > MAX_GROUPS:
            raise _invalid(f"series.{group} marks more than {MAX_GROUPS:,} groups.")
    return rows


def resolve_groups(model: Model, series: Series, index: Index, group: str) -> Data:
    """The series whose rows have equal values in the column `group`. They need not be adjacent."""
    named = None if isinstance(series, str) else labels.named_columns(series, "series")
    if not isinstance(group, str) or named is None or group not in named:
        hint = did_you_mean(str(group), named) if named else " Give its columns by name."
        raise _invalid(f"group: series has no column '{str(group)[:60]}'.{hint}")
    members = _members(named[group], group[:60])
    steps, own = sum(map(len, members.values())), labels.shared_labels(named, "series")
    # A group's column is a covariate too, if the model reads it.
    others = {k: v for k, v in named.items() if k != group or k in model.named_covariates}
    given = columns.entry_columns(model, others, "series")
    for name, column in given.items():
        if len(column) not in (steps, steps * model.substeps):
            raise _invalid(f"series.{name} has {len(column)} values, but {group[:60]} has {steps}.")
    if index is None:
        index = own
    elif isinstance(index, str | Mapping) or len(index := list(index)) != steps:
        raise SmcError(f"index must be a flat list with a label for each of the {steps} rows.")
    parts, names = [], []
    for mark, rows in members.items():
        name = f"{group[:60]} = {mark if isinstance(mark, str) else format(mark, '.15g')}"[:130]
        names.append(name)
        part = {key: column.reshape(steps, -1)[rows].ravel() for key, column in given.items()}
        try:
            parts.append(resolve_series(model, part, index and [index[row] for row in rows]))
        except SmcError as error:
            detail = f"Where {name}: {error.detail}"
            raise type(error)(detail, code=error.code, line=error.line, step=error.step) from None
    if len(parts) < 2:
        return parts[0] if parts else resolve_series(model, given)
    joined = {
        key: np.concatenate([part.columns[key] for part in parts]) for key in parts[0].columns
    }
    return Panel(parts[0].model, joined, steps, parts=tuple(parts), names=tuple(names))
