"""What a single cell, or a column's name, looks like."""

import re
from functools import lru_cache
from typing import Literal

from service.series.date_spellings import date_spelling_of
from service.series.numbers import is_missing, spelling_of
from service.series.shapes import LONGEST_VALUE, shape_of

Kind = Literal["missing", "number", "date", "time", "text"]
VALUES = ("number", "date", "time")


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


DATE_NAMES = _names(
    "date dates datum dato fecha datetime timestamp observationdate tradedate tradingdate "
    "timeperiod opentime päivämäärä дата 日付 日期"
)
YEAR_NAMES = _names("year yr år jahr année año anno ano jaar")
TIME_NAMES = _names("time tid zeit uhrzeit heure hora data unix epoch yyyymmdd yyyymm")
STEP_NAMES = _names("t step day week month quarter period hour index obs")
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
