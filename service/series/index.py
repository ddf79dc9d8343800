"""The index: a label for each row, and the order that puts the rows oldest first."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.problems import Problem
from service.series import kinds
from service.series.date_spellings import BARE_WEEK
from service.series.dates import DAY, SECOND, Dates, not_a_date, read_dates
from service.series.numbers import NumberStyle, read_numbers
from service.series.schema import Frequency, Order, SeriesQuery
from service.series.skipped_steps import every_moment, every_period
from service.series.table import NO_ROW, Column, Floats, Integers, Meter, Report, quoted
from service.series.time_columns import IndexChoice

_SERIAL_OF_1970 = 25_569
_UNIX_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}


class Timeline(NamedTuple):
    positions: Integers
    """The rows to keep, oldest first, with `NO_ROW` for a step that the file skips."""
    labels: list[str] | None
    """One for each of `positions`."""
    order: Order
    date_format: str | None = None


@dataclass
class Repeats(Exception):
    """The cell at `later` repeats the one at `earlier`. Other columns may tell why."""

    column: Column
    earlier: int
    later: int
    rows: list[int]
    """The numbers of some rows that only another column can tell apart."""
    throughout: bool
    """Whether repeats are the rule in the column, rather than a slip."""
    may_be_steps: bool


def file_order(count: int, query: SeriesQuery, labels: list[str] | None = None) -> Timeline:
    step = -1 if query.order == "newest_first" else 1
    return Timeline(
        np.arange(count)[::step], labels and labels[::step], query.order or "as_in_file"
    )


def build_timeline(
    index: IndexChoice,
    columns: list[Column],
    query: SeriesQuery,
    style: NumberStyle,
    report: Report,
    fill: bool,
) -> Timeline:
    """With `fill`, a period that a regular series skips becomes a step."""
    column = whole_column = _joined(index, columns)
    if index.kind == "labels":
        return _labels(index, column, query, report)
    rows = np.arange(len(column.cells))
    if query.frequency:
        rows = _of_frequency(column, query.frequency, report)
        cells = [column.cells[row] for row in rows.tolist()]
        column = column._replace(cells=cells, row_numbers=column.row_numbers[rows])
    try:
        keys, dates = _read_keys(index, column, query, style, report.notes)
        may_cycle = not dates or dates.format == "time of day"
        positions, order = _put_in_order(keys, column, query, report, may_cycle)
        may_go_back = dates and (may_cycle or dates.changes_zone)
        if (may_cycle and index.unclear) or (may_go_back and order == "unsorted"):
            steps = np.sign(np.diff(keys))
            turn = np.r_[False, steps == -np.sign(steps.sum() + 0.5)].argmax()
            cause = "does not follow the row above, and may be "
            cause += "a count that has started again" if may_cycle else "in another time zone"
            raise _ask_order(column, int(turn), "ambiguous_date", cause)
    except Problem as problem:
        unreadable = problem.code == "invalid_date" or problem.members.get("override") == "order"
        if query.order and unreadable:
            return _labels(index, whole_column, query, report)
        raise

    column.meter.pulse()
    every = keys = keys[positions]
    positions = rows[positions]
    if dates:
        every = every_moment(dates._replace(moments=keys.astype(np.int64)))
    elif _counts_periods(keys, next(iter(index.parts.values()))):
        every = every_period(keys.astype(np.int64))
    if len(every) > len(keys):
        filled = np.full(len(every), NO_ROW)
        filled[np.searchsorted(every, keys)] = positions
        [first] = _spelled(every[filled == NO_ROW][:1], dates, column.meter)
        note = f"The file skips {len(every) - len(keys):,} of its regular steps, first {first}."
        if fill:
            keys, positions = every, filled
            note += " They were read as missing; empty_rows=skip leaves them out."
        report.notes.append(note)
    labels = _spelled(keys, dates, column.meter)
    return Timeline(positions, labels, order, dates.format if dates else None)


def _read_keys(
    index: IndexChoice, column: Column, query: SeriesQuery, style: NumberStyle, notes: list[str]
) -> tuple[Integers | Floats, Dates | None]:
    """A number for each row that rises with time, and the dates if the numbers are such."""
    if index.kind == "dates":
        dates = read_dates(column, query.date_order, notes)
        return dates.moments, dates
    values = read_numbers(column, style._replace(missing=frozenset())).values
    if np.isnan(values).any():
        raise not_a_date(column, int(np.isnan(values).argmax()), " or a step")
    found = _numbers_as_dates(column, values, notes)
    return (found.moments, found) if found else (values, None)


def _spelled(keys: Integers | Floats, dates: Dates | None, meter: Meter) -> list[str]:
    if dates:
        return dates._replace(moments=keys.astype(np.int64)).labels(meter)
    return [repr(key).removesuffix(".0") for part in meter.split(keys) for key in part.tolist()]


def _counts_periods(keys: Integers | Floats, unit: kinds.Unit | None) -> bool:
    """Larger numbers may be codes that jump at a new year, as from 20194 to 20201."""
    largest = {"year": 9999, "quarter": 99, "month": 999, "week": 999}.get(unit or "", -1)
    return bool(np.abs(keys).max() <= largest and not (keys % 1).any())


def _joined(index: IndexChoice, columns: list[Column]) -> Column:
    """One column that spells the dates out, from their parts."""
    units, first = list(index.parts.values()), columns[0]
    if index.kind == "dates" and units[0] == "week":
        weeks = (BARE_WEEK.fullmatch(cell.strip()) for cell in first.cells)
        cells = [
            week.expand(r"\1\4-W\2\3") if week else cell
            for week, cell in zip(weeks, first.cells, strict=True)
        ]
        first = first._replace(cells=cells)
    if len(columns) == 1:
        return first
    # What stands before a part that is a bare number. Q1 and March need only a dash.
    joints = {"quarter": "-Q", "week": "-W", "month": "-", "day": "-" if "month" in units else "-D"}
    joints |= {"period": "-P", "hour": " ", "minute": ":"}
    cells = [cell.strip().removesuffix(".0") for cell in first.cells]
    for unit, column in first.meter.watch(zip(units[1:], columns[1:], strict=True)):
        joint, width = joints[unit] if unit else " ", 2 if unit == "minute" else 0
        end = ":00" if unit == "hour" and "minute" not in units else ""
        parts = (cell.strip().removesuffix(".0").zfill(width) for cell in column.cells)
        cells = [
            f"{start}{joint if part[:1].isdigit() else joint[0]}{part}{end}"
            for start, part in zip(cells, parts, strict=True)
        ]
    return first._replace(name=" + ".join(column.name for column in columns), cells=cells)


def _of_frequency(column: Column, wanted: Frequency, report: Report) -> Integers:
    """The rows at that frequency, and those at none, which are refused later if they are no time."""
    found = [kinds.frequency_of(cell) for cell in column.meter.watch(column.cells)]
    if wanted not in found:
        complaint = (
            f"is no {wanted}, and nor is any other cell. Change frequency=, or leave it out."
        )
        raise column.refuse(0, "no_data", complaint, override="frequency")
    kept = np.array([each in (wanted, None) for each in found])
    report.skip_positions(np.flatnonzero(~kept), "other_series", [column])
    return np.flatnonzero(kept)


def _labels(index: IndexChoice, column: Column, query: SeriesQuery, report: Report) -> Timeline:
    """Text that is no date gives no order, so the file's own stands."""
    labels = list(map(str.strip, column.cells))
    first_seen: dict[str, int] = {}
    keys = np.array([first_seen.setdefault(label, place) for place, label in enumerate(labels)])
    if index.optional and len(first_seen.keys() - {""}) == 1 < len(labels):
        return file_order(len(labels), query)
    try:
        positions = np.sort(_put_in_order(keys, column, query, report, True)[0])
    except Repeats as repeats:
        if index.optional and repeats.throughout:  # the labels themselves name the series
            repeats.rows = column.row_numbers[list(first_seen.values())].tolist()
        raise
    if index.unclear and not query.order:
        raise _ask_order(column, 0, "invalid_date", "looks like a time but cannot be read as one")
    report.notes.append(f"Column {quoted(column.name)} was read as labels, so nothing was sorted.")
    timeline = file_order(len(positions), query, [labels[position] for position in positions])
    return timeline._replace(positions=positions[timeline.positions])


def _ask_order(column: Column, position: int, code: str, cause: str) -> Problem:
    complaint = f"{cause}. If the rows are in order, say which way: order=oldest_first or "
    complaint += "order=newest_first. Otherwise give them full dates, with any zone as an offset."
    choices = ["oldest_first", "newest_first"]
    return column.refuse(position, code, complaint, override="order", choices=choices)


def _numbers_as_dates(column: Column, values: Floats, notes: list[str]) -> Dates | None:
    """Dates written as numbers. Years, steps and seconds since the start are left as they are."""
    key = kinds.name_key(column.name)
    low, high = values.min(), values.max()
    whole = not (values % 1).any()
    if key in {"t", "step", "index", "obs"}:
        return None

    def spelled(cells: list[str]) -> Dates:
        return read_dates(column._replace(cells=cells), None, notes)

    is_date = key in kinds.DATE_NAMES
    digits = np.where(np.abs(values) < 1e15, values, 0).astype(np.int64)
    for scale in (1, 10**4, 10**6):  # yyyymmdd, then with hhmm or hhmmss after it
        days = digits // scale
        plausible = _is_month(days // 100) and (days % 100).all() and (days % 100 <= 31).all()
        in_range = whole and days.min() >= 1500_01_01 and days.max() <= 2200_12_31
        if in_range and (plausible or (is_date and scale == 1)):
            return spelled(list(map(str, digits.tolist())))
    months = digits[(digits < 1500) | (digits > 2200)]  # years among them are refused by name
    if whole and len(months) and months.min() >= 1500_01 and high <= 2200_12 and _is_month(months):
        return spelled([f"{n // 100}-{n % 100}" if n > 2200 else str(n) for n in digits.tolist()])
    if is_date and key != "timestamp" and low >= 3000 and high < 100_000:
        notes.append("The dates were read as spreadsheet serial numbers, where 1 is 1900-01-01.")
        seconds = np.rint((values - _SERIAL_OF_1970) * (DAY // SECOND)).astype(np.int64)
        return Dates(seconds * SECOND, "spreadsheet serial")
    for unit, per_second in _UNIX_UNITS.items():
        if low >= 1e8 * per_second and high < 5e9 * per_second:
            moments = np.rint(values * (SECOND / per_second)).astype(np.int64)
            return Dates(moments, f"Unix {unit}", utc=True)
    if is_date and key != "timestamp" and high >= 3000:
        # Perhaps 31012024 or 240131, which would be misordered as a plain number.
        raise not_a_date(column, int(values.argmax()))
    return None


def _is_month(year_months: Integers) -> bool:
    return bool(((year_months - 1) % 100 < 12).all())


def _put_in_order(
    keys: Integers | Floats, column: Column, query: SeriesQuery, report: Report, may_cycle: bool
) -> tuple[Integers, Order]:
    """`may_cycle` is for keys that can come round again in one series, as hours and labels do."""
    order: Order = "unsorted"
    positions = np.arange(len(keys))
    if (keys[1:] >= keys[:-1]).all():
        order = "oldest_first"
    elif (keys[1:] <= keys[:-1]).all():
        order, positions = "newest_first", positions[::-1]
    else:
        positions = np.argsort(keys, kind="stable")

    repeats = keys[positions[1:]] == keys[positions[:-1]]
    if repeats.any() and query.repeated_dates == "refuse":
        earlier, later = sorted(positions[repeats.argmax() :][:2].tolist())
        distinct, counts = np.unique(keys, return_counts=True)
        # The middle one, because merged cells name a series only in its first row.
        busiest = distinct[counts == counts.max()]
        rows = column.row_numbers[keys == busiest[len(busiest) // 2]].tolist()
        throughout = bool(repeats.sum() > max(1, len(keys) / 5))
        raise Repeats(column, earlier, later, rows, throughout, may_cycle)
    dropped = np.r_[False, repeats] if query.repeated_dates == "first" else np.r_[repeats, False]
    report.skip_positions(positions[dropped], "repeated_date", [column])
    return positions[~dropped], order
