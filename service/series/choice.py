"""Choose the columns to take, and the columns that say when each row is."""

from collections import Counter
from itertools import pairwise
from typing import Literal, NamedTuple, cast, get_args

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
    transform: Transform


class IndexChoice(NamedTuple):
    """`positions` is one column, a date and a time, or a year and its parts."""

    kind: Literal["dates", "calendar", "quarters", "numbers", "labels"]
    positions: list[int]


def choose_index(layout: Layout, wanted: str | None) -> IndexChoice | None:
    if wanted is None:
        return _find_index(layout)
    if wanted.casefold() == "none":
        return None
    position = _position(layout, wanted)
    if position is None:
        raise _unknown_column(wanted, layout.names, "index_column")
    return _index_at(layout, position)


def _index_at(layout: Layout, position: int) -> IndexChoice:
    kind, key = layout.kinds[position], name_key(layout.names[position])
    clocks = [other for other in range(len(layout.names)) if _is_clock(layout, other)]
    if kind == "number" and not (clocks and key in kinds.DATE_NAMES):
        return IndexChoice("numbers", [position])
    if kind in ("text", "missing") and key not in kinds.DATE_NAMES:
        return IndexChoice("labels", [position])
    has_clock = any(":" in cell for cell in layout.sample(position)[:25])
    return IndexChoice("dates", [position] if has_clock else [position, *clocks[:1]])


def _is_clock(layout: Layout, position: int) -> bool:
    """Whether the column holds times of day, as 09:30 or as 093000."""
    if layout.kinds[position] == "number" and name_key(layout.names[position]) == "time":
        cells = layout.sample(position)
        return all(len(cell) == 6 and cell.isdigit() for cell in cells)
    return layout.kinds[position] == "time"


def _find_index(layout: Layout) -> IndexChoice | None:
    keys = [name_key(name) for name in layout.names]
    filled = [position for position, kind in enumerate(layout.kinds) if kind != "missing"]
    if not filled or len(keys) < 2:
        return None
    dates = [position for position in filled if layout.kinds[position] == "date"]
    named = [position for position in filled if keys[position] in kinds.DATE_NAMES]
    if found := [position for position in dates if position in named] or dates or named:
        return _index_at(layout, found[0])

    numbers = [position for position in filled if layout.kinds[position] == "number"]
    for year in (position for position in numbers if keys[position] in kinds.YEAR_NAMES):
        if "month" in keys:
            days = [keys.index("day")] if "day" in keys else []
            return IndexChoice("calendar", [year, keys.index("month"), *days])
        if "quarter" in keys:
            return IndexChoice("quarters", [year, keys.index("quarter")])
        return IndexChoice("numbers", [year])
    for position in filled:
        if layout.kinds[position] == "time" or (
            position in numbers and len(numbers) > 1 and _counts_steps(layout, position)
        ):
            return _index_at(layout, position)
    labels = layout.sample(filled[0])
    if layout.kinds[filled[0]] == "text" and len(set(labels)) == len(labels):
        return IndexChoice("labels", [filled[0]])
    return None


def _counts_steps(layout: Layout, position: int) -> bool:
    """Whether a numeric column is time. Its name alone is not enough: T may be a temperature."""
    key, unnamed = name_key(layout.names[position]), not layout.headings[position]
    if key not in kinds.TIME_NAMES | kinds.STEP_NAMES and not (unnamed and position == 0):
        return False
    cells = layout.sample(position)
    if counts_up(cells) or (counts_up(cells[::-1]) and layout.names[position] != "T"):
        return True
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    rising, falling = (all(a <= b for a, b in pairwise(run)) for run in (values, values[::-1]))
    if unnamed:
        calendar = all(len(cell) == 8 and cell.startswith(("19", "20")) for cell in cells)
        return calendar and all(map(str.isdigit, cells)) and (rising or falling)
    if key in ("data", "index") or layout.names[position] == "T":
        return False
    return rising or (falling and key in kinds.TIME_NAMES)


def numeric_columns(layout: Layout, index: IndexChoice | None, complete: bool) -> list[int]:
    """Where the sample is not the `complete` file, a named column may have numbers further down."""
    return [
        position
        for position, kind in enumerate(layout.kinds)
        if (kind == "number" or (kind == "missing" and layout.headings[position] and not complete))
        and not (index and position in index.positions)
    ]


def choose_columns(layout: Layout, numeric: list[int], query: SeriesQuery) -> list[Wanted]:
    if not query.column:
        position = _default_column(layout, numeric)
        return [Wanted(layout.names[position], position, query.transform)]
    wanted = [_parse_column(layout, numeric, text, query.transform) for text in query.column]
    name, count = Counter(each.name for each in wanted).most_common(1)[0]
    if count > 1:
        raise Problem(
            422,
            "repeated_column",
            f"Two columns would be called {quoted(name)}. Rename one, as in column=y:NAME.",
        )
    return wanted


def _default_column(layout: Layout, numeric: list[int]) -> int:
    keys = [name_key(heading) for heading in layout.headings]
    # Beside an open, a high and a low, a column called Price is the close.
    price = {"price"} if {"open", "high", "low"} <= set(keys) else set()
    # A close that is mostly words is still the close: reading it names the first of them.
    filled = [position for position, kind in enumerate(layout.kinds) if kind in ("number", "text")]
    for names in (kinds.ADJUSTED_CLOSE_NAMES, kinds.CLOSE_NAMES, price):
        if candidates := [position for position in filled if keys[position] in names]:
            break
    else:
        candidates = [position for position in numeric if layout.kinds[position] == "number"]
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


def _parse_column(layout: Layout, numeric: list[int], text: str, default: Transform) -> Wanted:
    """Read `[name:]column[:transform]`. A column whose own name holds a colon comes first."""
    readings = [(text, default)]
    rest, _, last = text.rpartition(":")
    if rest and last in get_args(Transform):
        readings.append((rest, cast(Transform, last)))
    for source, transform in readings:
        if (position := _position(layout, source)) is not None:
            return Wanted(layout.names[position], position, transform)
    for source, transform in readings:
        name, _, column = source.partition(":")
        if column and (position := _position(layout, column)) is not None:
            if not name.strip().isidentifier():
                raise Problem(
                    422,
                    "invalid_name",
                    f"{quoted(name)} cannot be a name in a model. Use letters, digits and _, "
                    "starting with a letter, as in column=y:NAME.",
                )
            return Wanted(name.strip(), position, transform)
    columns = [layout.names[position] for position in numeric]
    raise _unknown_column(readings[-1][0].split(":", 1)[-1], columns, "column")


def _position(layout: Layout, wanted: str) -> int | None:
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


def _unknown_column(wanted: str, columns: list[str], parameter: str) -> Problem:
    return Problem(
        422,
        "unknown_column",
        f"The file has no column {quoted(wanted)}.{did_you_mean(wanted, columns)} "
        f"For {parameter}= it has {listed(columns) or 'none'}.",
        columns=columns,
        override=parameter,
    )
