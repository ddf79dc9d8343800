"""Find the columns that say when each row is, by their names or by what they hold."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple, get_args

import numpy as np

from service.series import kinds
from service.series.choice import find_column
from service.series.date_spellings import BARE_WEEK, date_spelling_of
from service.series.kinds import Unit, counts_up, frequency_of, name_key, unit_named
from service.series.layout import Layout
from service.series.schema import Frequency
from service.series.shapes import shape_of
from service.series.table import is_blank

# A year, a date or a time of day somewhere in a text.
_HINT_OF_TIME = re.compile(
    r"(?<!\d)(19|20)\d\d(?!\d)|\d[-/.]\d\d?[-/.]\d|\d:\d\d"
    r"|\b([FC]Y|[1-4][QH]|[QH][1-4][ '-])[ '-]?\d\d\b"  # as in FY21, 3Q21 and H1 21
)
_STAMP = re.compile(
    r"1\d{9}(\d{3}){0,3}"  # Unix time
    r"|((19|20)?\d\d)(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"  # a day, or a moment, without marks
    r"|(18|19|20)\d\d\.\d{3,}"  # a year with a fraction
    r"|[2-5]\d{4}"  # a spreadsheet's serial number
)
# With fewer, a column of measurements may look like dates by chance.
_ENOUGH_DATES = 6
_PER_YEAR: dict[Unit, int] = {"month": 12, "quarter": 4, "week": 52}


class IndexChoice(NamedTuple):
    kind: Literal["dates", "numbers", "labels"]
    parts: dict[int, Unit | None]
    """One column, a date and a time, or a year and its parts: each position, and what it counts."""
    unclear: bool = False
    """Whether it looks like time, but cannot be trusted to put the rows in order."""
    optional: bool = False
    """Whether it is only the table's first text or a key, which may name the series and not its rows."""


def choose_index(layout: Layout, wanted: str | None) -> IndexChoice | None:
    if wanted is None:
        return next(_candidates(layout), None) if len(layout.names) > 1 else None
    if wanted.casefold() == "none":
        return None
    return _index_at(layout, find_column(layout, wanted, "index_column"))


def _index_at(layout: Layout, position: int) -> IndexChoice:
    kind, name = layout.kinds[position], layout.names[position]
    parts, cells = {position: unit_named(name)}, layout.sample(position)
    if parts[position] == "week" and any(map(BARE_WEEK.fullmatch, cells)):
        return IndexChoice("dates", parts)
    if kind in ("text", "missing"):
        return IndexChoice("labels", parts, unclear=_looks_like_time(layout, position))
    clock = {} if any(":" in cell for cell in cells[:25]) else _clock(layout, [position])
    if kind == "number" and not (clock and name_key(name) in kinds.DATE_NAMES):
        return IndexChoice("numbers", parts)
    return IndexChoice("dates", parts | clock)


def _candidates(layout: Layout) -> Iterator[IndexChoice]:
    """From the surest sign of time to the weakest."""
    keys = [name_key(name) for name in layout.names]
    dates, times, numbers, texts = (
        [position for position, found in enumerate(layout.kinds) if found == kind]
        for kind in ("date", "time", "number", "text")
    )

    def rank(position: int) -> tuple[bool, int]:
        frequency = frequency_of(layout.sample(position)[0])
        return keys[position] not in kinds.DATE_NAMES, get_args(Frequency).index(frequency)

    counters = numbers if len(numbers) > 1 else []
    for position in (
        *sorted(dates, key=rank),
        *(each for each in numbers if keys[each] in kinds.DATE_NAMES),
        *(each for each in counters + texts if _holds_compact_dates(layout, each)),
    ):
        yield _index_at(layout, position)
    for position in numbers:
        if parts := _calendar(layout, position):
            yield IndexChoice("dates" if len(parts) > 1 else "numbers", parts)
    named = [each for each in counters if _is_named_as_time(layout.names[each])]
    named += [each for each in counters if each not in named and _holds_stamps(layout, each)]
    for position in sorted(times + [each for each in named if _runs_one_way(layout, each)]):
        yield _index_at(layout, position)
    for position in sorted(named + [each for each in texts if _looks_like_time(layout, each)]):
        yield _index_at(layout, position)._replace(unclear=True)
    for position in counters:
        if _numbers_the_rows(layout, position):
            yield _index_at(layout, position)
    leading = [each for each in texts if each < min(numbers, default=1)]
    coded = [each for each in counters if keys[each] in kinds.KEY_NAMES]
    grouping = [each for each in texts + coded if _groups_the_rows(layout.sample(each))]
    for position in sorted(leading + grouping, key=lambda each: len(set(layout.sample(each))) == 1):
        yield IndexChoice("labels", {position: None}, optional=True)


def _is_named_as_time(name: str) -> bool:
    """T may be a temperature."""
    key = name_key(name)
    named = key in kinds.TIME_NAMES | kinds.DATE_NAMES or unit_named(name) is not None
    return named and name != "T" and key not in kinds.AMBIGUOUS_UNIT_NAMES


def _mentions_time(name: str) -> bool:
    """As `date_id` does, but also `Deaths this year`. In Italian and Polish, `data` is a date."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name[:300])
    return name_key(name) == "data" or any(map(_is_named_as_time, words))


def _looks_like_time(layout: Layout, position: int) -> bool:
    """For text that is no date, such as `2019/20`, `FY21` under `Fiscal year`, or `March`."""
    name, cells = layout.names[position], layout.sample(position)
    if len(set(cells)) < 2:
        return False
    if _is_named_as_time(name):
        return True
    hinted = _mentions_time(name)
    alike = sum(
        bool(_HINT_OF_TIME.search(cell) or date_spelling_of(f"{shape_of(cell)} 9999"))
        or (hinted and "9" in shape_of(cell))
        for cell in cells
    )
    return alike > sum(not is_blank(row[1]) for row in layout.data) / 2


def _holds_compact_dates(layout: Layout, position: int) -> bool:
    """Such as 202403 or 20240315, or 202415 under a name that says weeks."""
    name, cells = layout.names[position], layout.sample(position)
    if unit_named(name) == "week":
        return all(map(BARE_WEEK.fullmatch, cells))
    expected = _is_named_as_time(name) or not (position or layout.headings[position])
    return (
        all(map(frequency_of, cells))
        and any(len(cell) > 4 for cell in cells)
        and (expected or len(set(cells)) >= _ENOUGH_DATES)
    )


def _holds_stamps(layout: Layout, position: int) -> bool:
    """Numbers in the range of dates, which run one way, under a name that allows it."""
    cells = layout.sample(position)
    is_first = not (position or layout.headings[position]) and len(set(cells)) >= _ENOUGH_DATES
    allowed = is_first or _mentions_time(layout.names[position])
    if not (allowed and all(map(_STAMP.fullmatch, cells)) and _runs_one_way(layout, position)):
        return False
    # Prices and counts have five digits too, but do not move by a day, a week or a month.
    steps = np.abs(np.diff(np.array(cells, float)))
    return len(cells[0]) > 5 or (
        len(cells) >= _ENOUGH_DATES and bool(np.median(steps) in (1, 7, 30, 31))
    )


def _calendar(layout: Layout, year: int) -> dict[int, Unit | None]:
    """The parts of the date, if the column at `year` holds its year."""
    if unit_named(layout.names[year]) != "year":
        return _unnamed_calendar(layout, year)
    parts: dict[int, Unit | None] = {year: "year"}
    named = _named_units(layout)
    choices: list[list[Unit]] = [["month", "day"], ["week"], ["month"], ["quarter"], ["period"]]
    if _repeats(layout, [year]):
        choices.append(["day"])  # of the year
    else:  # once a year, a number under one of these names is a measurement
        unsure = kinds.AMBIGUOUS_UNIT_NAMES | {"period"}
        named = {
            unit: at
            for unit, at in named.items()
            if layout.kinds[at] != "number" or name_key(layout.names[at]) not in unsure
        }
    units = next((units for units in choices if all(unit in named for unit in units)), [])
    parts |= {named[unit]: unit for unit in units}
    return parts | (_clock(layout, list(parts)) if "day" in units else {})


def _unnamed_calendar(layout: Layout, year: int) -> dict[int, Unit | None]:
    """Years, alone or beside numbers that count on through them as months or weeks do."""
    if not all(frequency_of(cell) == "year" for cell in layout.sample(year)):
        return {}
    years, counts, days = (_whole_numbers(layout, year + offset) for offset in range(3))
    if len(counts) == len(years) and len(set(years if layout.headings[year] else counts)) > 1:
        for unit, length in _PER_YEAR.items():
            periods = length * np.array(years) + counts
            steps = np.abs(np.diff(periods))
            turns = steps[np.diff(years) != 0]
            within = max(counts) <= length + (unit == "week") and len(set(counts)) > 1
            if within and np.mean(steps <= 1) >= 0.7 and (not turns.size or turns.min() <= 1):
                daily = unit == "month" and 0 in steps and 0 < max(days, default=0) <= 31
                return {year: "year", year + 1: unit, **({year + 2: "day"} if daily else {})}
    is_first = not (year or layout.headings[year])
    evenly = len(years) >= _ENOUGH_DATES and set(np.diff(years)) in ({1}, {-1})
    one_way = len(set(years)) > 1 and years in (sorted(years), sorted(years, reverse=True))
    found = (evenly or (is_first and one_way)) and layout.kinds.count("number") > 1
    return {year: "year"} if found else {}


def _whole_numbers(layout: Layout, position: int) -> list[int]:
    cells = layout.sample(position) if layout.kinds[position : position + 1] == ["number"] else []
    return list(map(int, cells)) if all(c.isdecimal() and len(c) < 5 for c in cells) else []


def _named_units(layout: Layout) -> dict[Unit | None, int]:
    """The first filled column for each unit."""
    filled = [position for position, kind in enumerate(layout.kinds) if kind != "missing"]
    return {unit_named(layout.names[position]): position for position in reversed(filled)}


def _repeats(layout: Layout, positions: list[int]) -> bool:
    whens = list(zip(*map(layout.sample, positions), strict=False))
    return len(set(whens)) < len(whens)


def _clock(layout: Layout, date: list[int]) -> dict[int, Unit | None]:
    """The columns with the time of day: 09:30, 093000, or an hour where the date repeats."""
    for position, kind in enumerate(layout.kinds):
        compact = kind == "number" and name_key(layout.names[position]) == "time"
        compact = compact and all(len(c) == 6 and c.isdigit() for c in layout.sample(position))
        if kind == "time" or compact:
            return {position: None}
    named = _named_units(layout)
    parts: dict[int, Unit | None] = {}
    unit: Unit
    for unit in ("hour", "minute"):
        if unit not in named or not _repeats(layout, [*date, *parts]):
            break
        parts[named[unit]] = unit
    return parts


def _runs_one_way(layout: Layout, position: int) -> bool:
    """Falling, `period` or `t` may be a measurement, unless it counts down."""
    cells = layout.sample(position)
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    may_fall = name_key(layout.names[position]) not in ("t", "period") or counts_up(cells[::-1])
    return values == sorted(values) or (may_fall and values == sorted(values, reverse=True))


def _numbers_the_rows(layout: Layout, position: int) -> bool:
    """Whether the column only counts the rows, up or down."""
    name, cells = layout.names[position], layout.sample(position)
    if name_key(name) not in kinds.COUNTER_NAMES and (position or layout.headings[position]):
        return False
    return counts_up(cells) or (counts_up(cells[::-1]) and name != "T")


def _groups_the_rows(cells: list[str]) -> bool:
    """Whether a few values come in blocks or take turns, as the keys of a long table do."""
    count = len(set(cells))
    in_blocks = len(list(groupby(cells))) == count
    return 1 < count <= len(cells) / 2 and (in_blocks or cells[count:] == cells[:-count])
