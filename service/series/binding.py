"""With `model=`: which column belongs to which variable, and whether it holds prices."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from service.problems import Problem
from service.series.choice import Wanted, default_column, parse_columns
from service.series.layout import Layout
from service.series.schema import SeriesQuery, Transform
from service.series.table import Column, Floats, Integers, Report, listed, quoted
from smc_engine import Outline, did_you_mean

_MOST_CHOICES = 40
# A price's usual move, as a share of its size. Returns move by more than their own size.
_LARGEST_PRICE_MOVE = 0.2
# Returns have each sign about half of the time. With fewer, the odd ones out may be mistakes.
_LEAST_SIGN_SHARE = 0.1
_LARGEST_COUNT = 100  # whole numbers that are usually smaller may well be counts


def _key(name: str) -> str:
    """Without case, punctuation or a unit in parentheses, so that `Y_1` is `y[1]`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", name[:300].casefold())


def _is_generic(variable: str) -> bool:
    """Whether the name says nothing of what is measured."""
    return variable.partition("[")[0] == "y"


def _namesake(name: str, others: Sequence[str]) -> int | None:
    """The place of the one that has this name or, failing that, nearly has it."""
    if name in others:
        return others.index(name)
    near = [place for place, other in enumerate(others) if _key(other) == _key(name) != ""]
    return near[0] if len(near) == 1 else None


def _ask(cause: str, variables: Iterable[str], offered: list[str], columns: list[str]) -> Problem:
    choices = [f"{name}:{column}" for name in variables for column in offered[:_MOST_CHOICES]]
    advice = f" Choose, as with column={choices[0][:120]}." if choices else ""
    members = {"columns": columns, "override": "column", "choices": choices[:_MOST_CHOICES]}
    return Problem(422, "column_required", cause + advice, None, **members)


def _assign(given: list[Wanted], outline: Outline, columns: list[str]) -> list[Wanted]:
    """Columns that the query names: each is its namesake, or else the next observed variable."""
    known = (*outline.observable, *outline.covariates)
    bound, loose = [], []
    for each in given:
        if (place := _namesake(each.name, known)) is not None:
            bound.append(each._replace(name=known[place]))
        elif each.renamed:
            detail = (
                f"The model has no variable {quoted(each.name)}.{did_you_mean(each.name, known)}"
            )
            raise Problem(422, "invalid_name", f"{detail} It can take {listed(known)}.")
        else:
            loose.append(each)
    free = [name for name in outline.observed if name not in {each.name for each in bound}]
    if loose and len(loose) != len(free):
        names = [each.name for each in loose]
        cause = f"It is unclear which of the model's variables is in {listed(names)}."
        raise _ask(cause, free or known, names, columns)
    bound += [each._replace(name=name) for each, name in zip(loose, free, strict=False)]
    if len({each.name for each in bound}) < len(bound):
        raise Problem(422, "repeated_column", "Two columns were given for one variable.")
    return bound


def _by_name(layout: Layout, variables: Iterable[str], outline: Outline) -> list[Wanted]:
    """A column with one variable's exact name is no other's, since `r` and `R` are two."""
    known, found = {*outline.observable, *outline.covariates}, []
    for name in variables:
        place = _namesake(name, layout.headings)
        if place is not None and (
            layout.headings[place] == name or layout.headings[place] not in known
        ):
            found.append(Wanted(name, place, None))
    return found


def _sole_observed(
    layout: Layout, spare: list[int], taken: set[int], outline: Outline, columns: list[str]
) -> Wanted:
    """The column for a model none of whose variables has a namesake in the file."""
    variable, offered = outline.observed[0], [layout.names[position] for position in spare]
    if len(outline.observed) > 1:
        cause = (
            f"The model observes {listed(outline.observed)}, and the file has {listed(offered)}."
        )
        raise _ask(cause, outline.observed, offered, columns)
    if columns and not spare:
        cause = f"The model observes {quoted(variable)}, but every numeric column is a covariate."
        raise _ask(cause, [variable], columns, columns)
    position = default_column(layout, spare, taken)
    heading, name = layout.headings[position], layout.names[position]
    if (other := _namesake(heading, outline.observable)) is not None:
        variables = variable, outline.observable[other]
        cause = f"Column {quoted(name)} may be {variables[0]} or {variables[1]} in the model."
        raise _ask(cause, variables, [name], columns)
    if heading and not _is_generic(variable) and variable not in outline.returns:
        cause = f"The model observes {quoted(variable)}, and the file has {listed(offered)}."
        raise _ask(cause, [variable], offered, columns)
    return Wanted(variable, position, None)


def bind_columns(
    layout: Layout, numeric: list[int], query: SeriesQuery, outline: Outline, report: Report
) -> list[Wanted]:
    """Named after their variables, the observed ones first."""
    columns = [layout.names[position] for position in numeric]
    bound = _assign(parse_columns(layout, numeric, query.column), outline, columns)
    names = {each.name for each in bound}
    bound += _by_name(layout, (name for name in outline.covariates if name not in names), outline)
    if not names - set(outline.covariates):
        # Beside a `y`, a state's name such as `x` is too common to mean anything in a file.
        generic = any(map(_is_generic, outline.observed))
        bound += _by_name(layout, outline.observed if generic else outline.observable, outline)
    names, taken = {each.name for each in bound}, {each.position for each in bound}
    spare = [position for position in numeric if position not in taken]
    for name in outline.covariates:
        if name not in names:
            cause = f"The model reads {quoted(name)}, but no line or column has that name."
            raise _ask(cause, [name], [layout.names[position] for position in spare], columns)
    if names <= set(outline.covariates):
        bound.append(_sole_observed(layout, spare, taken, outline, columns))
    elif unseen := [name for name in outline.observed if name not in names]:
        report.notes.append(f"No column was taken for {listed(unseen)}, which stays unobserved.")
    if query.transform:
        bound = [e if e.name in outline.covariates else e.or_else(query.transform) for e in bound]
    return sorted(bound, key=lambda each: each.name in outline.covariates)


def returns_transform(column: Column, values: Floats, order: Integers) -> Transform:
    """What makes returns of a column: prices move little, and returns have both signs."""
    seen = values[order][~np.isnan(values[order])]
    falls, rises = np.count_nonzero(seen < 0), np.count_nonzero(seen > 0)
    prices = seen[seen > 0]  # a zero price is a holiday
    steady = rises > 1 and np.median(np.abs(np.diff(np.log(prices)))) < _LARGEST_PRICE_MOVE
    if steady and 0 < falls < rises / 2:
        position = int(order[(values[order] < 0).argmax()])
        raise column.refuse(
            position,
            "negative_price",
            "is negative, but the rest look like prices. Correct the cell, or mark it as no value "
            "with missing=.",
            override="missing",
            choices=[column.cells[position].strip()],
        )
    if min(falls, rises) > _LEAST_SIGN_SHARE * (falls + rises) and not steady:
        return "none"
    counts = not (seen % 1).any() and np.median(seen) < _LARGEST_COUNT
    if steady and not falls and not counts:
        return "percent_log_returns"
    raise Problem(
        422,
        "transform_required",
        f"The model describes returns, but column {quoted(column.name)} "
        f"{'looks like counts' if counts and not falls else 'is not clearly prices or returns'}. "
        "Choose another model, or say what it holds: transform=percent_log_returns for prices, "
        "transform=none for returns.",
        column=column.name,
        override="transform",
        choices=["percent_log_returns", "none"],
    )
