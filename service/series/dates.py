"""A column of dates or timestamps, read under one order of day and month."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.series.date_spellings import DateSpelling, date_spelling_of, frequency_of_form
from service.series.schema import DateOrder, Frequency
from service.series.shapes import Group, group_by_shape
from service.series.table import Column, Integers, Meter

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 24 * 60 * MINUTE

_PARTS: dict[DateOrder, tuple[str, str, str]] = {
    "dmy": ("c", "b", "a"),
    "mdy": ("c", "a", "b"),
    "ymd": ("a", "b", "c"),
}
_ORDER_NAMES = {"dmy": "day-month-year", "mdy": "month-day-year", "ymd": "year-month-day"}
# A week belongs to the year of its middle day, here counted from Thursday 1970-01-01. That is a
# Thursday in ISO 8601, and a Wednesday in the MMWR weeks of American health statistics.
_ISO_MIDWEEK, _MMWR_MIDWEEK = 0, -1
_Unit = Literal["Y", "M", "D", "s", "ms", "us"]
_Spelled = list[tuple[Group, DateSpelling]]


class Dates(NamedTuple):
    moments: Integers
    """Microseconds since 1970. A week is held as its middle day."""
    format: str
    utc: bool = False
    changes_zone: bool = False
    """Whether the times name several zones, such as CET and CEST, whose offsets are not known."""

    @property
    def frequency(self) -> Frequency:
        return frequency_of_form(self.format)

    def labels(self, meter: Meter) -> list[str]:
        """ISO 8601, with no more precision than the moments have."""
        moments = self.moments.view("datetime64[us]")
        if self.frequency == "week":
            weeks = (moments - moments.astype("datetime64[Y]")).view(np.int64) // (7 * DAY) + 1
            return [f"{y}-W{w:02}" for y, w in zip(_iso(moments, "Y"), weeks.tolist(), strict=True)]
        unit, labels = self._unit(), []
        for part in meter.split(moments):
            labels += _iso(part, unit, self.utc and unit != "D")
        return [label[11:] for label in labels] if self.format == "time of day" else labels

    def _unit(self) -> _Unit:
        if self.frequency != "day":
            return "Y" if self.frequency == "year" else "M"
        if self.format != "time of day" and not (self.moments % DAY).any():
            return "D"
        return (
            "us" if (self.moments % 1000).any() else "ms" if (self.moments % SECOND).any() else "s"
        )


def _iso(moments: NDArray[np.datetime64], unit: _Unit, utc: bool = False) -> list[str]:
    # Through bytes, which is quicker than the wide strings of np.datetime_as_string.
    texts = np.strings.add(
        moments.astype(f"datetime64[{unit}]").astype("S27"), b"Z " if utc else b" "
    )
    return texts.tobytes().translate(None, b"\0").decode().split()


def read_dates(column: Column, order: DateOrder | None, notes: list[str]) -> Dates:
    spelled: _Spelled = []
    for group in group_by_shape(column.cells, column.meter):
        spelling = date_spelling_of(group.shape)
        if spelling is None:
            raise not_a_date(column, group.first)
        spelled.append((group, spelling))
    _refuse_mixed(column, spelled)

    if spelled[0][1].form == "year-week":
        return Dates(_weeks(column, spelled, notes) * DAY, "year-week")
    if (years := _seasons(spelled, len(column.cells))) is not None:
        notes.append("A span of two years, such as 2019/20, is labelled by its first year.")
        return Dates(first_day(12 * (years - 1970)) * DAY, "year")
    order, days = _choose_order(column, spelled, order)
    local, offsets = days * DAY, np.zeros_like(days)
    for group, spelling in column.meter.watch(spelled):
        if spelling.part("hour"):
            local[group.positions] += _time_of_day(column, group, spelling)
            hours, minutes = (_part(group, spelling, name) for name in ("zone_hour", "zone_minute"))
            sign = -1 if spelling.part("sign") == "-" else 1
            offsets[group.positions] = sign * (60 * hours + minutes) * MINUTE

    if any(len(spelling.part("year") or spelling.part("c")) == 2 for _, spelling in spelled):
        if np.ptp(days) > 90 * 365:
            complaint = "has a year of two digits whose century is unclear. Write years in full."
            raise column.refuse(int(days.argmax()), "ambiguous_date", complaint)
        notes.append("Years of two digits were read as 1950 to 2049.")
    first = spelled[0][1]
    form = _ORDER_NAMES[order] if first.form == "numeric" else first.form
    # Daily data is often stamped with local midnight. In UTC it would fall on the day before.
    if not _has_zone(first) or not (local % DAY).any():
        zones = {spelling.part("zone_name").upper() for _, spelling in spelled} - {""}
        return Dates(local, form, changes_zone=len(zones) > 1 and bool((local % DAY).any()))
    return Dates(local - offsets, form, utc=True)


def not_a_date(column: Column, position: int, reading: str = "") -> Exception:
    return column.refuse(
        position,
        "invalid_date",
        f"is not a date{reading}. Correct it, or leave the row out with "
        f"skip_rows={column.row_numbers[position]}. If the column's spelling is not understood but "
        "the rows are in order, say which way with order=oldest_first or order=newest_first.",
        override="skip_rows",
    )


def _has_zone(spelling: DateSpelling) -> bool:
    return bool(spelling.part("utc") or spelling.part("sign"))


def _refuse_mixed(column: Column, spelled: _Spelled) -> None:
    """Months among days, or times with and without a zone, cannot be put in order."""
    firsts: dict[Frequency, int] = {}
    for group, spelling in spelled:
        firsts.setdefault(frequency_of_form(spelling.form), group.first)
    if len(firsts) > 1:
        found = " and ".join(
            f"{each}s (from row {column.row_numbers[at]})" for each, at in firsts.items()
        )
        ways = " or ".join(f"frequency={each}" for each in firsts)
        complaint = f"changes the frequency: the column has {found}. Pick one with {ways}."
        second = list(firsts.values())[1]
        raise column.refuse(
            second, "mixed_frequencies", complaint, override="frequency", choices=list(firsts)
        )

    def kind(spelling: DateSpelling) -> tuple[bool, ...]:
        return spelling.form == "time of day", _has_zone(spelling)

    for group, spelling in spelled:
        if kind(spelling) != kind(spelled[0][1]):
            raise not_a_date(column, group.first, " of the same kind as those above it")


def _seasons(spelled: _Spelled, count: int) -> Integers | None:
    """The first years, if every cell is such as 2010/11, which alone would be a November."""
    years = np.empty(count, np.int64)
    for group, spelling in spelled:
        if group.shape not in ("9999/99", "9999-99"):
            return None
        years[group.positions] = year = _part(group, spelling, "year")
        if ((year + 1) % 100 != _part(group, spelling, "month")).any():
            return None
    return years if np.ptp(years) else None


def _weeks(column: Column, spelled: _Spelled, notes: list[str]) -> Integers:
    """The calendars differ in which years have a week 53. Take the one that leaves no gap there."""
    (iso, in_iso), (mmwr, in_mmwr) = (
        _days(spelled, "ymd", len(column.cells), midweek)
        for midweek in (_ISO_MIDWEEK, _MMWR_MIDWEEK)
    )
    if in_mmwr.all() and (not in_iso.all() or np.ptp(mmwr) < np.ptp(iso)):
        notes.append(
            "The weeks were read as MMWR weeks, as the years with a week 53 are not ISO's."
        )
        return mmwr
    if not in_iso.all():
        raise not_a_date(column, int(in_iso.argmin()), ", as that year has no such week")
    return iso


def _choose_order(
    column: Column, spelled: _Spelled, wanted: DateOrder | None
) -> tuple[DateOrder, Integers]:
    """The one order under which every date exists, and the days since 1970 that it gives."""
    numeric = [spelling for _, spelling in spelled if spelling.form == "numeric"]
    orders: list[DateOrder] = ["dmy"]
    if wanted:
        orders = [wanted]
    elif numeric:
        # Dates with dots are never written month first.
        orders += ["mdy"] if any(spelling.part("mark") != "." for spelling in numeric) else []
        orders += ["ymd"] if all(len(s.part("a")) == len(s.part("c")) for s in numeric) else []

    readings = {order: _days(spelled, order, len(column.cells)) for order in orders}
    valid = {order: days for order, (days, exists) in readings.items() if exists.all()}
    if not valid:
        best = max(readings, key=lambda order: int(readings[order][1].sum()))
        reading = f" when the column is read as {_ORDER_NAMES[best]}" if numeric else ""
        raise not_a_date(column, int(readings[best][1].argmin()), reading)
    # 15/01/24, 16/01/24 are two days in a row, not the same day in 2015 and 2016.
    if "ymd" in valid and np.ptp(valid["ymd"]) > min(map(np.ptp, valid.values())):
        del valid["ymd"]

    (order, days), *others = valid.items()
    for other, other_days in others:
        if (days != other_days).any():
            position = int((days != other_days).argmax())
            one, two = (np.datetime64(int(each[position]), "D") for each in (days, other_days))
            raise column.refuse(
                position,
                "ambiguous_date",
                f"may be {one} or {two}, and every other date reads both ways too. "
                f"Set date_order={order} for the first or date_order={other} for the second.",
                override="date_order",
            )
    return order, days


def _part(group: Group, spelling: DateSpelling, name: str, default: int = 0) -> Integers:
    if spelling.part(name):
        return group.integers(spelling.match.span(name))
    return np.full(len(group.positions), default)


def _days(
    spelled: _Spelled, order: DateOrder, count: int, midweek: int = _ISO_MIDWEEK
) -> tuple[Integers, NDArray[np.bool_]]:
    """Days since 1970, and whether each date exists."""
    days, exists = np.empty(count, np.int64), np.empty(count, np.bool_)
    for group, spelling in spelled:
        names = _PARTS[order] if spelling.form == "numeric" else ("year", "month", "day")
        year = _part(group, spelling, names[0], 1970)
        if len(spelling.part(names[0])) in (1, 2):
            year += np.where(year < 50, 2000, 1900)
        month = (
            3 * _part(group, spelling, "quarter") - 2
            if spelling.form == "quarter"
            else _part(group, spelling, names[1], spelling.named_month or 1)
        )
        # A day is counted within its month or, like a week, within its year.
        length = 12 if spelling.part("week") or spelling.form == "year-day" else 1
        months = 12 * (year - 1970) + month - 1
        start, end = first_day(months), first_day(months + length)
        day = start + _part(group, spelling, names[2], 1) - 1
        valid = (year > 0) & (month >= 1) & (month <= 12)
        if spelling.part("week"):
            day += (midweek - start) % 7 + 7 * (_part(group, spelling, "week") - 1)
        valid &= (day >= start) & (day < end)
        if spelling.part("weekday"):
            from_thursday = _part(group, spelling, "weekday") - 4
            valid &= np.abs(from_thursday) <= 3
            day += from_thursday
        days[group.positions], exists[group.positions] = day, valid
    return days, exists


def first_day(months: Integers) -> Integers:
    """From months since 1970 to days since 1970."""
    return months.view("datetime64[M]").astype("datetime64[D]").view(np.int64)


def _time_of_day(column: Column, group: Group, spelling: DateSpelling) -> Integers:
    hour, minute, second = (_part(group, spelling, name) for name in ("hour", "minute", "second"))
    half = spelling.part("half").lower()
    wrong = (hour > (12 if half else 24)) | (minute > 59) | (second > 60)
    if wrong.any():
        raise not_a_date(column, int(group.positions[wrong.argmax()]), " with a valid time")
    if half:
        hour = hour % 12 + (12 if half.startswith("p") else 0)
    fraction = _part(group, spelling, "fraction") * 10 ** (6 - len(spelling.part("fraction")))
    microseconds: Integers = (60 * hour + minute) * MINUTE + second * SECOND + fraction
    return microseconds
