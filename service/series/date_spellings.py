"""The ways in which dates and times are written, as patterns over a cell's shape."""

import re
from functools import lru_cache
from typing import NamedTuple

from service.series.schema import Frequency
from service.series.shapes import LONGEST_VALUE

# English, German, French, Spanish, Italian, Portuguese, Dutch and the Scandinavian languages.
_MONTH_NAMES = (
    "january januar januari janvier enero gennaio janeiro jänner",
    "february februar februari février febrero febbraio fevereiro",
    "march märz mrz mars marzo março maart mrt marts",
    "april avril abril aprile",
    "may mai maj mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august augusti augustus août agosto",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember desember décembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_DAY = r"(?P<day>99?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>9999|99)"
_CLOCK = (
    r"(?P<hour>99?):(?P<minute>99)(?::(?P<second>99)(?:[.,](?P<fraction>9{1,6})9*)?)?"
    r" ?(?P<half>[ap]\.?m\.?)?"
    r" ?(?:(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>99)(?::?(?P<zone_minute>99))?)?"
    r"|(?P<zone_name>[a-z]{1,3}t))"
)
_COMPACT_CLOCK = r"[T ]?(?P<hour>99)(?P<minute>99)(?P<second>99)?(?P<utc>z)?"
_COMPACT_DATE = r"(?P<year>9999)(?P<month>99)(?P<day>99)"
_WEEK = r"(?:w|wk|week|kw|cw|ew|v|vecka|u|uke|uge|semaine|semana|woche|s(?=99))\.? ?(?P<week>99?)"
_DATES = {
    "year-month-day": r"(?P<year>9999)[-/.年] ?(?P<month>99?)[-/.月] ?(?P<day>99?)[日.]?",
    "yyyymmdd": _COMPACT_DATE,
    "year-day": r"(?P<year>9999)-D(?P<day>9{1,3})",
    "year-week-day": r"(?P<year>9999)-?W(?P<week>99)-?(?P<weekday>9)",
    "numeric": r"(?P<a>99?)(?P<mark>[-/.]) ?(?P<b>99?)(?P=mark) ?(?P<c>9999|99)",
    "day month year": rf"{_DAY}[-./ ]*(?:de )?{_NAME}[-,/ ]*(?:de )?{_YEAR}",
    "month day year": rf"{_NAME}[-/ ]*{_DAY}[-,/ ]+{_YEAR}",
    "year month day": rf"(?P<year>9999)[-/ ]{_NAME}[-/ ]{_DAY}",
}
_OTHERS = [
    ("yyyymmdd", _COMPACT_DATE + _COMPACT_CLOCK),
    ("year-month-day", _DATES["year-month-day"] + "(?=[T ])" + _COMPACT_CLOCK),
    ("year-month", r"(?P<year>9999)(?:[-/年]|[- ]?M)(?P<month>99?)月?"),
    ("month-year", r"(?P<month>99?)[-/](?P<year>9999)"),
    ("month-year", rf"{_NAME}(?:[-,/ ]*(?=9999)|-| '){_YEAR}"),
    ("year-month", rf"(?P<year>9999)[-/ ]{_NAME}"),
    ("quarter", r"(?P<year>9999)[-:_/ ]?[QKT](?P<quarter>9)"),
    ("quarter", r"Q(?P<quarter>9)[-/ ]?(?P<year>9999)"),
    ("year-week", rf"(?P<year>9999)[-_/:, ]{{0,3}}{_WEEK}"),
    ("year-week", rf"{_WEEK}[-_/., ]+(?P<year>9999)"),
    ("year", r"(?P<year>9999)"),
    ("time of day", _CLOCK),
]
_PATTERNS = [
    (form, re.compile(pattern, re.IGNORECASE))
    for form, pattern in [
        *((form, rf"{_WEEKDAY}{date}(?:(?:T|,? +){_CLOCK})?") for form, date in _DATES.items()),
        *_OTHERS,
    ]
]
_FREQUENCIES: dict[str, Frequency] = {
    "year": "year",
    "quarter": "quarter",
    "year-month": "month",
    "month-year": "month",
    "year-week": "week",
}
BARE_WEEK = re.compile(
    r"((?:19|20)\d\d)(?:[-_/ ]|\.?(?=\d\d))(\d\d?)|(\d\d?)[-_/. ]((?:19|20)\d\d)"
)
"""A year and a number, such as 2024-05, which only its column's name shows to be a week."""


def frequency_of_form(form: str) -> Frequency:
    return _FREQUENCIES.get(form, "day")


class DateSpelling(NamedTuple):
    """How the dates of one shape are written."""

    form: str
    match: re.Match[str]
    named_month: int | None

    def part(self, name: str) -> str:
        """The shape of a part such as `hour`, or "" if these dates have none."""
        return self.match.groupdict().get(name) or ""


def date_spelling_of(shape: str) -> DateSpelling | None:
    """None if the shape is neither a date nor a time of day."""
    return _spelling_of(shape) if len(shape) <= LONGEST_VALUE and "99" in shape else None


@lru_cache(maxsize=4096)
def _spelling_of(shape: str) -> DateSpelling | None:
    for form, pattern in _PATTERNS:
        if match := pattern.fullmatch(shape):
            name = match.groupdict().get("name")
            if name is None or name.lower() in _MONTHS:
                return DateSpelling(form, match, _MONTHS[name.lower()] if name else None)
    return None
