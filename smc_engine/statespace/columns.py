"""From the columns that a user gives to those that a model's lines read."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from smc_engine.errors import SmcError, did_you_mean
from smc_engine.language.model import Model
from smc_engine.language.names import entry_name, split_entry
from smc_engine.language.syntax import NOW, Reference
from smc_engine.results import Array, Column
from smc_engine.statespace import labels
from smc_engine.statespace.theta import entries_of, require_shape

_INDEX_NAMES = "t time timestamp date datetime day week month quarter year step index period"


def _invalid(detail: str, step: int | None = None) -> SmcError:
    return SmcError(detail, code="invalid_series", step=step)


def _as_numbers(values: Any, field: str) -> Array:
    values = labels.without_masks(values)
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        pass
    try:  # again, with a whole row as null
        blank = np.full(np.shape(next(row for row in values if row is not None)), np.nan)
        return np.asarray([blank if row is None else row for row in values], dtype=float)
    except (TypeError, ValueError, OverflowError, StopIteration):
        raise _invalid(f"{field} must hold numbers only, or equally long rows of them.") from None


def _entries(model: Model, key: str, values: Any, field: str) -> Iterator[tuple[str, Array]]:
    name, position = split_entry(key)
    if (array := model.arrays.get(name)) is None:
        yield key, np.empty(0)  # refused by its name, whatever it holds
        return
    numbers = _as_numbers(values, field)
    if position or not array.axes or not array.timed:
        if numbers.ndim != 1:
            raise _invalid(f"{field} must be a flat list; give several columns by name.")
        yield entry_name(name, position), numbers
        return
    if hasattr(values, "columns") and labels.has_labels(values.columns):
        raise _invalid(
            f"{field} has labelled columns, but an array's entries go by position. Name the columns "
            f"like {array.first_entry}, or give its plain values."
        )
    if numbers.ndim == 1 and np.isnan(numbers).all():  # no rows, or none but nulls
        used = [*model.variables, *model.named_covariates]
        yield from ((entry, numbers) for entry in used if split_entry(entry)[0] == name)
        return
    require_shape(model, array, numbers.shape[1:], field)
    table = numbers.reshape(len(numbers), math.prod(numbers.shape[1:]))
    yield from zip(entries_of(array, numbers.shape[1:]), table.T, strict=True)


def _check_unused(model: Model, name: str, field: str) -> None:
    """Of a column that is neither observed nor a covariate. An array's unread entry is harmless."""
    whole, position = split_entry(name)
    array = model.arrays.get(whole)
    if name in model.dynamic and not model.dynamic[name].hidden:
        cause = f"This line computes {name}, so {field} cannot hold it."
        raise model.dynamic[name].error(cause, code="invalid_series")
    if array and array.timed:
        if not array.has(position):
            raise _invalid(f"{field}: {name[:60]} is out of range, since the model has {array}.")
        if array.definition is None or position:
            return
    usable = [split_entry(other)[0] for other in (*model.random_variables, *model.named_covariates)]
    if name.casefold() in _INDEX_NAMES.split():
        hint = " If it labels the steps, send it as index, beside series."
    else:
        hint = (
            did_you_mean(whole, usable)
            or " Leave it out or, if it labels the steps, send it as index."
        )
    raise _invalid(f"{field}: the model has no variable {whole[:60]}[t].{hint}")


def entry_columns(model: Model, given: Mapping[str, Column], field: str) -> dict[str, Array]:
    """A column for each entry that the model can use, every covariate among them."""
    usable, columns = {*model.variables, *model.named_covariates}, {}
    for key, values in given.items():
        for name, column in _entries(model, key, values, f"{field}.{key[:60]}"):
            if name in columns:
                raise _invalid(f"{field} gives {name[:60]} twice.")
            if name in usable:
                columns[name] = column
            else:
                _check_unused(model, name, field)
    return columns


def count_rows(model: Model, columns: Mapping[str, Array]) -> int:
    """The length of the observed columns or, with none, of the shortest covariate."""
    observed = [len(column) for name, column in columns.items() if name in model.dynamic]
    return observed[0] if observed else min(map(len, columns.values()), default=0)


def _check_support(model: Model, name: str, column: Array, field: str, before: int) -> None:
    """Refuse a value that no parameter and no state could explain."""
    law = model.dynamic[name].distribution
    if not law or law.periodic or law.support == ("-inf", "inf"):
        return
    low, high = (float(end) if end.isdigit() else math.nan for end in law.support)
    wrong = (column < low) | (column > high) | (law.discrete & (np.floor(column) < column))
    if wrong.any():
        entry = int(wrong.argmax())
        kind = "whole numbers" if law.discrete else "numbers"
        values = f"{kind} from {low:g}" + f" to {high:g}" * (not math.isnan(high))
        error = model.dynamic[name].error(
            f"{field}.{name} is {column[entry]:.10g} at step {before + entry + 1}, but this line "
            f"gives {values} only.",
            code="invalid_series",
        )
        error.step = before + entry + 1
        raise error


def require_starts(model: Model, columns: Mapping[str, Array]) -> None:
    """Whatever is lagged without a start must be in the series."""
    for name, error in model.conditioning.needed.items():
        if name not in columns:
            raise error()


def _first(flags: Any, per_row: int, before: int) -> int:
    """The step of the first flag that is set, or 0."""
    return before + int(flags.argmax()) // per_row + 1 if np.count_nonzero(flags) else 0


@functools.lru_cache(maxsize=32)
def _read_columns(model: Model) -> frozenset[str]:
    """The names that lines read, by the user's names for columns."""
    return frozenset(
        model.feeds.get(r.name, (r.name,))[0]
        for line in model.dynamic.values()
        for r in line.reads
        if line.target.name != model.feeds.get(r.name, ("",))[0]
    )


def _check_gaps(model: Model, columns: Mapping[str, Array], field: str, before: int) -> None:
    """Refuse a null that cannot be drawn but that another line reads."""
    rows = model.conditioning.rows
    if not rows and not model.undrawable:
        return
    read = _read_columns(model)
    for name in model.undrawable:
        if name not in columns:
            raise model.dynamic[name].error(
                f"log_density cannot be drawn from, so {field} needs a column for {name}.",
                code="cannot_draw",
            )
        if name in read and (step := _first(np.isnan(columns[name]), 1, before)):
            raise SmcError(
                f"{field}.{name} is null at step {step}, but other lines read it, and log_density "
                "cannot be drawn from.",
                code="cannot_draw",
                step=step,
            )
    for name in read & model.conditioning.needed.keys():
        if step := _first(np.isnan(columns[name][: max(rows - before, 0)]), 1, before):
            raise _invalid(
                f"{field}.{name} is null at step {step}, but the first {rows} row(s) are conditioned "
                "on. Begin the series later, or give what is lagged a [0] line.",
                step,
            )


def model_columns(
    model: Model, columns: Mapping[str, Array], rows: int, field: str, before: int
) -> dict[str, Array]:
    """The checked columns with one value a row, and beside them those that hidden lines read."""
    count, covariates, made = model.substeps, set(model.named_covariates), {}
    for name in model.named_covariates:
        if name not in columns:
            hint = did_you_mean(name, [*model.variables, *covariates]) * (name[-1] != "]")
            cause = f"{Reference(name, NOW)} has no line of its own and no column in {field}.{hint}"
            raise model.reader_of(name).error(cause, code="missing_covariate")
    for name, column in columns.items():
        per_row = count if name in covariates and len(column) != rows else 1
        if len(column) != rows * per_row:
            lengths = ", ".join(f"{n} has {len(c)}" for n, c in list(columns.items())[:40])
            either = (
                f" A covariate has one value a row or one a sub-step: {rows} or {rows * count}."
            )
            raise _invalid(
                f"The columns of {field} differ in length: {lengths}.{either * (count > 1)}"
            )
        if step := _first(np.isinf(column), per_row, before):
            raise _invalid(f"{field}.{name} is infinite at step {step}.", step)
        if name not in covariates:
            _check_support(model, name, column, field, before)
        elif step := _first(np.isnan(column), per_row, before):
            detail = f"{field}.{name} is a covariate, so it may not be null, but is at step {step}."
            raise _invalid(detail, step)
        made[name] = column[per_row - 1 :: per_row]
    if not covariates.issuperset(columns):
        _check_gaps(model, made, field, before)
    for hidden, (name, back) in model.feeds.items():
        column = columns[name]
        made[hidden] = column if len(column) == rows else column[count - 1 - back :: count]
    for name in model.branches.keys() & columns.keys():
        made |= dict.fromkeys(model.branches[name], columns[name])
    return made


def require_drawable(model: Model, field: str) -> None:
    for name in model.undrawable:
        raise model.dynamic[name].error(
            f"{field} would have to draw {name}, which log_density cannot.", code="cannot_draw"
        )
