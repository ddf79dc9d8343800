"""What a single cell, or a column's name, looks like."""

import re
from functools import lru_cache
from typing import Literal

from service.series.date_spellings import date_spelling_of, frequency_of_form
from service.series.numbers import is_missing, spelling_of
from service.series.schema import Frequency
from service.series.shapes import LONGEST_VALUE, shape_of

Kind = Literal["missing", "number", "date", "time", "text"]
Unit = Literal["year", "quarter", "month", "week", "day", "hour", "minute", "period"]
VALUES = ("number", "date", "time")


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


DATE_NAMES = _names(
    "date dates datum dato fecha datetime timestamp observationdate tradedate tradingdate "
    "timeperiod opentime päivämäärä дата 日付 日期"
)
TIME_NAMES = _names("time tid zeit uhrzeit unix epoch ts yyyymmdd t step")
COUNTER_NAMES = _names("t index obs data")
KEY_NAMES = _names("id group subject series site station patient unit")
# Also kilowatts, a heart rate, a diameter...: these count only beside a year that repeats.
AMBIGUOUS_UNIT_NAMES = _names("kw hr dia tag mo mon dy mn min")
_UNIT_NAMES: dict[Unit, str] = {
    "year": "year yr yyyy år jahr année annee año anno ano jaar",
    "quarter": "quarter qtr quartal kvartal trimestre",
    "month": "month mon mo yyyymm monat månad måned mois mes mês mese maand",
    "week": "week wk yyyyww woche kw vecka uke uge semaine semana settimana",
    "day": "day dy doy tag dag jour día dia giorno",
    "hour": "hour hr stunde heure hora",
    "minute": "minute min mn",
    "period": "period periode période periodo",
}
_UNITS = {name: unit for unit, names in _UNIT_NAMES.items() for name in names.split()}
YEAR_NAMES = _names(_UNIT_NAMES["year"])
_YEAR = "|".join(sorted(YEAR_NAMES))
# As in `MMWR week`, `year_month`, `Week no.` and `day of year`.
_UNIT_NAME = re.compile(
    rf"(?:iso|mmwr|epi|calendar|kalender|fiscal|report(?:ing)?|ref(?:erence)?)?(?:{_YEAR})??"
    rf"({'|'.join(_UNITS)})(?:number|num|no|nr|id|code|(?:of)?(?:{_YEAR})|ofmonth|ofday)?"
)
_COMPACT_DATE = re.compile(r"(?:1[5-9]|2[01])\d\d(0[1-9]|1[0-2])?((?<=\d{6})(?:[0-2]\d|3[01]))?")
ADJUSTED_CLOSE_NAMES = _names("adjclose adjustedclose closeadj closeadjusted adjcloseprice")
CLOSE_NAMES = _names(
    "close closelast closeprice closing closingprice last lastprice pxlast stängnkurs "
    "stängningskurs slutkurs senast sluttkurs lukkekurs schluss schlusskurs zuletzt clôture "
    "dernier cierre último ultimo chiusura fechamento slot slotkoers zamkniecie zamknięcie "
    "終値 收盘"
)
KNOWN_NAMES = DATE_NAMES | YEAR_NAMES | ADJUSTED_CLOSE_NAMES | CLOSE_NAMES | {"time"}


def name_key(name: str) -> str:
    """A column's name without case, punctuation or a bracketed unit: `Adj. Close ($)`."""
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[\W_]", "", name[:300].casefold())


def unit_named(name: str) -> Unit | None:
    """The unit of time that a column's name says it counts."""
    match = _UNIT_NAME.fullmatch(name_key(name))
    return _UNITS[match[1]] if match else None


def frequency_of(cell: str) -> Frequency | None:
    """How long a time the cell names, if it is a date, or a number such as 2024 or 202403."""
    if match := _COMPACT_DATE.fullmatch(cell.strip()):
        return "day" if match[2] else "month" if match[1] else "year"
    spelling = date_spelling_of(shape_of(cell)) if kind_of(cell) == "date" else None
    return frequency_of_form(spelling.form) if spelling else None


def kind_of(cell: str) -> Kind:
    shape = shape_of(cell)
    return _kind_of_shape(shape) if len(shape) <= LONGEST_VALUE else "text"


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> Kind:
    if is_missing(shape):
        return "missing"
    if spelling_of(shape):
        return "number"
    if spelling := date_spelling_of(shape):
        return "time" if spelling.form == "time of day" else "date"
    return "text"


def counts_up(cells: list[str]) -> bool:
    """Whether the cells are whole numbers that rise by one, as row numbers and years do."""
    if len(cells) < 2 or not all(re.fullmatch(r"\s*[0-9]{1,9}\s*", cell) for cell in cells):
        return False
    start = int(cells[0].strip())
    return [int(cell.strip()) for cell in cells] == list(range(start, start + len(cells)))
