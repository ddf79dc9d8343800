"""The index: a label for each row, and the order that puts the rows oldest first."""

from typing import NamedTuple

import numpy as np

from service.series import kinds
from service.series.choice import IndexChoice
from service.series.dates import DAY, SECOND, Dates, not_a_date, read_dates
from service.series.numbers import NumberStyle, read_numbers
from service.series.schema import Order, SeriesQuery
from service.series.table import Column, Floats, Integers, Report, quoted

_SERIAL_OF_1970 = 25_569
_JOINTS = {"dates": " ", "calendar": "-", "quarters": "-Q"}


class Timeline(NamedTuple):
    positions: Integers
    """The rows to keep, oldest first."""
    labels: list[str] | None
    """One for each of `positions`."""
    order: Order
    date_format: str | None = None


def build_timeline(
    index: IndexChoice,
    columns: list[Column],
    query: SeriesQuery,
    style: NumberStyle,
    report: Report,
) -> Timeline:
    column = _joined(index, columns)
    if index.kind == "labels":
        return _labels(column, query, report)
    if index.kind == "numbers":
        values = read_numbers(column, style._replace(missing=frozenset())).values
        if np.isnan(values).any():
            raise not_a_date(column, int(np.isnan(values).argmax()), " or a step")
        dates = _numbers_as_dates(column, values, report.notes)
        if dates is None:
            positions, order = _put_in_order(values, column, query, report)
            labels = [repr(value).removesuffix(".0") for value in values[positions].tolist()]
            return Timeline(positions, labels, order)
    else:
        dates = read_dates(column, query.date_order, report.notes)

    positions, order = _put_in_order(dates.moments, column, query, report)
    if order == "unsorted" and dates.format == "time of day":
        steps = np.sign(np.diff(dates.moments))
        raise column.refuse(
            int((steps == -np.sign(steps.sum() + 0.5)).argmax()) + 1,
            "ambiguous_date",
            "is out of order, and has no date to tell whether midnight has passed. "
            "Add the dates, or keep the file's order with index_column=none.",
            override="index_column",
        )
    labels = dates._replace(moments=dates.moments[positions]).labels()
    return Timeline(positions, labels, order, dates.format)


def _joined(index: IndexChoice, columns: list[Column]) -> Column:
    """One column from a date and a time, or from a year and its parts."""
    if len(columns) == 1:
        return columns[0]
    parts = zip(*(map(str.strip, column.cells) for column in columns), strict=True)
    cells = list(map(_JOINTS[index.kind].join, parts))
    return Column(
        " + ".join(column.name for column in columns),
        cells,
        columns[0].row_numbers,
        columns[0].meter,
    )


def _labels(column: Column, query: SeriesQuery, report: Report) -> Timeline:
    """Text that is no date gives no order, so the file's own stands."""
    labels = list(map(str.strip, column.cells))
    report.notes.append(
        f"Column {quoted(column.name)} was read as labels, not dates, so the file's order stands."
    )
    first_seen: dict[str, int] = {}
    keys = np.array([first_seen.setdefault(label, place) for place, label in enumerate(labels)])
    positions = np.sort(_put_in_order(keys, column, query, report)[0])
    return Timeline(positions, [labels[position] for position in positions], "as_in_file")


def _numbers_as_dates(column: Column, values: Floats, notes: list[str]) -> Dates | None:
    """Dates written as numbers. Years, steps and seconds since the start are left as they are."""
    key = kinds.name_key(column.name)
    low, high = values.min(), values.max()
    whole = not (values % 1).any()
    if key in kinds.YEAR_NAMES | {"t", "step", "index", "obs"}:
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
    if whole and low >= 1500_01 and high <= 2200_12 and _is_month(digits):
        return spelled([f"{month // 100}-{month % 100}" for month in digits.tolist()])
    if is_date and key != "timestamp" and low >= 3000 and high < 100_000:
        notes.append("The dates were read as spreadsheet serial numbers, where 1 is 1900-01-01.")
        seconds = np.rint((values - _SERIAL_OF_1970) * (DAY // SECOND)).astype(np.int64)
        return Dates(seconds * SECOND, "spreadsheet serial")
    for unit, per_second in (("seconds", 1), ("milliseconds", 1e3), ("microseconds", 1e6)):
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
    keys: Integers | Floats, column: Column, query: SeriesQuery, report: Report
) -> tuple[Integers, Order]:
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
        raise column.refuse(
            later,
            "repeated_date",
            f"repeats row {column.row_numbers[earlier]}. Keep one row for each with "
            "repeated_dates=first or repeated_dates=last, or keep every row in the file's order "
            "with index_column=none.",
            override="repeated_dates",
        )
    dropped = np.r_[False, repeats] if query.repeated_dates == "first" else np.r_[repeats, False]
    report.skip_positions(positions[dropped], "repeated_date", [column])
    return positions[~dropped], order
