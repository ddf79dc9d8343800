"""Choose the columns to take."""

import re
from collections import Counter
from collections.abc import Container
from typing import NamedTuple, cast, get_args

from service.problems import Problem
from service.series import kinds
from service.series.kinds import counts_up, name_key
from service.series.layout import Layout
from service.series.schema import SeriesQuery, Transform
from service.series.table import cell_at, listed, quoted
from smc_engine import did_you_mean


class Wanted(NamedTuple):
    name: str
    position: int
    transform: Transform | None  # until one is chosen
    renamed: bool = False

    def or_else(self, transform: Transform) -> "Wanted":
        return self._replace(transform=self.transform or transform)


def is_variable(name: str) -> bool:
    """Whether a model can have this name, as it can `rate` and `y[2]`."""
    return re.sub(r"\[[0-9, -]+\]$", "", name).isidentifier()


def numeric_columns(layout: Layout, used: list[int], complete: bool) -> list[int]:
    """Where the sample is not the `complete` file, a named column may have numbers further down.

    The columns at `used` serve as the index or pick the series.
    """
    return [
        position
        for position, kind in enumerate(layout.kinds)
        if (kind == "number" or (kind == "missing" and layout.headings[position] and not complete))
        and position not in used
    ]


def choose_columns(layout: Layout, numeric: list[int], query: SeriesQuery) -> list[Wanted]:
    if not (wanted := parse_columns(layout, numeric, query.column)):
        position = default_column(layout, numeric)
        wanted = [Wanted(layout.names[position], position, None)]
    return [each.or_else(query.transform or "none") for each in wanted]


def parse_columns(layout: Layout, numeric: list[int], texts: list[str]) -> list[Wanted]:
    wanted = [_parse_column(layout, numeric, text) for text in texts]
    for name, count in Counter(each.name for each in wanted).items():
        if count > 1:
            detail = f"Two columns would be called {quoted(name)}. Rename one, as in column=y:NAME."
            raise Problem(422, "repeated_column", detail)
    return wanted


def default_column(layout: Layout, numeric: list[int], taken: Container[int] = ()) -> int:
    """`taken` are the columns of a model's covariates."""
    keys = [name_key(name) * (at not in taken) for at, name in enumerate(layout.headings)]
    # Beside an open, a high and a low, a column called Price is the close.
    price = {"price"} if {"open", "high", "low"} <= set(keys) else set()
    # A close that is mostly words is still the close: reading it names the first of them.
    filled = [position for position, kind in enumerate(layout.kinds) if kind in ("number", "text")]
    for names in (kinds.ADJUSTED_CLOSE_NAMES, kinds.CLOSE_NAMES, price):
        if candidates := [position for position in filled if keys[position] in names]:
            break
    else:
        candidates = [position for position in numeric if layout.kinds[position] == "number"]
        if len(candidates) > 1 and not layout.headings[0] and any(layout.headings):
            numbered = counts_up(layout.sample(0))  # as pandas and R number their rows
            candidates = [position for position in candidates if position or not numbered]
        # An empty close is reported as such; the open never stands in for it.
        empty = [position for position, key in enumerate(keys) if key in kinds.CLOSE_NAMES]
        candidates = empty[:1] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        row, cells = layout.data[0]
        seen = listed([cell_at(cells, position) for position in range(len(cells))])
        raise Problem(
            422,
            "no_data",
            f"No column holds numbers; row {row} was split into {seen}. "
            "Name a column with column=, or another separator with separator=.",
            row=row,
        )
    columns = [layout.names[position] for position in numeric]
    detail = f"The file has several numeric columns: {listed(columns)}. Choose with column=."
    raise Problem(422, "column_required", detail, columns=columns, override="column")


def _parse_column(layout: Layout, numeric: list[int], text: str) -> Wanted:
    """Read `[name:]column[:transform]`. A column whose own name holds a colon comes first."""
    readings: list[tuple[str, Transform | None]] = [(text, None)]
    rest, _, last = text.rpartition(":")
    if rest and last in get_args(Transform):
        readings.append((rest, cast(Transform, last)))
    for source, transform in readings:
        if (position := position_of(layout, source)) is not None:
            return Wanted(layout.names[position], position, transform)
    for source, transform in readings:
        name, _, column = source.partition(":")
        if column and (position := position_of(layout, column)) is not None:
            if not is_variable(name.strip()):
                raise Problem(
                    422,
                    "invalid_name",
                    f"{quoted(name)} cannot be a name in a model. Use letters, digits and _, "
                    "starting with a letter, as in column=y:NAME.",
                )
            return Wanted(name.strip(), position, transform, renamed=True)
    columns = [layout.names[position] for position in numeric]
    raise _unknown_column(readings[-1][0].split(":", 1)[-1], columns, "column")


def position_of(layout: Layout, wanted: str) -> int | None:
    """By exact name, else by name in any case and spacing, else by position from 1."""
    if wanted in layout.names:
        return layout.names.index(wanted)
    plain = "".join(wanted.casefold().split())
    for spellings in (
        ["".join(name.casefold().split()) for name in layout.names],
        [str(position + 1) for position in range(len(layout.names))],
    ):
        if spellings.count(plain) == 1:
            return spellings.index(plain)
    return None


def find_column(layout: Layout, wanted: str, parameter: str) -> int:
    if (position := position_of(layout, wanted)) is None:
        raise _unknown_column(wanted, layout.names, parameter)
    return position


def _unknown_column(wanted: str, columns: list[str], parameter: str) -> Problem:
    return Problem(
        422,
        "unknown_column",
        f"The file has no column {quoted(wanted)}.{did_you_mean(wanted, columns)} "
        f"For {parameter}= it has {listed(columns) or 'none'}.",
        columns=columns,
        override=parameter,
    )
