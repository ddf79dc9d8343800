"""Numbers as people write them: either decimal mark, thousands marks, currencies and gaps."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.series.schema import DecimalMark, Separator
from service.series.shapes import LONGEST_VALUE, Group, group_by_shape, shape_of
from service.series.table import Column, Floats, StoredNumber, quoted

_MISSING = re.compile(
    r"|\.{1,3}|…|-{1,3}|[?:]|\$ ?-|-?nan|n[./]?[ad]\.?|<na>|nat|null|none|missing|\\n|k\.a\."
    # Spreadsheets' errors, in any language: #DIV/0!, #WERT!, #NAME?, #¡VALOR!
    r"|#(n/a.*|n/?[abdv]|getting_data|puuttuu|[¡¿]?[\w/.]+[!?])",
    re.IGNORECASE,
)
_CURRENCY = (
    r"[A-Z]{0,2}[$€£¥￥₹₽₩₺₪₫฿₿¢]|[Kk]r\.?|zł|Kč|Ft|Fr\.|Rs\.?|円|元|GB[Xp]"
    r"|USD|EUR|GBP|JPY|CHF|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|TRY|RUB|CAD|AUD|NZD|CNY|HKD|SGD|INR"
    r"|KRW|BRL|MXN|ZAR"
)
_NUMBER = re.compile(
    rf"(?P<before>[-+(]? ?(?:(?P<prefix>{_CURRENCY}) *[-+(]?)?)"
    r"(?P<digits>[.,]?9[9.,' ]*?)(?P<exponent>[eED][-+]?9{1,3})?(?P<multiple>[kKMB])?"
    rf"(?P<after>\)? ?(?P<suffix>%|{_CURRENCY})?[-)]?)"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_EXPONENTS = {"k": b"e3", "K": b"e3", "M": b"e6", "B": b"e9"}
_MARKS: dict[DecimalMark, str] = {"point": ".", "comma": ","}
# Whole digits are bare, or grouped in threes, or in twos before the last three as in India.
_DIGITS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(r"(9*|9{1,3}([,' ]999)+|9{1,2}(,99)+,999)(\.9*)?"),
    "comma": re.compile(r"(9*|9{1,3}([.' ]999)+)(,9+)?"),
}


class Spelling(NamedTuple):
    """How the numbers of one shape are written."""

    match: re.Match[str]
    sign: int
    marks: frozenset[DecimalMark]
    """The decimal marks under which the shape is a number."""

    @property
    def unit(self) -> str | None:
        return self.match["prefix"] or self.match["suffix"]

    @property
    def depends_on_mark(self) -> bool:
        return any(mark in self.match["digits"] for mark in ".,")


class Numbers(NamedTuple):
    values: Floats
    """NaN where the value is missing."""
    decimal: DecimalMark
    unit: str | None
    assumed: bool
    """Whether nothing in the file showed the decimal mark, though it mattered."""


class NumberStyle(NamedTuple):
    """What is known of the file's numbers before a column is read."""

    decimal: DecimalMark | None = None
    elsewhere: DecimalMark | None = None
    """The decimal mark that the file's first rows show, in any numeric column."""
    separator: Separator | None = None
    missing: frozenset[str] = frozenset()


def is_missing(shape: str) -> bool:
    return _MISSING.fullmatch(shape) is not None


def spelling_of(shape: str) -> Spelling | None:
    """None if the shape is no number."""
    match = _NUMBER.fullmatch(shape) if len(shape) <= LONGEST_VALUE else None
    if not match or (match["exponent"] and match["multiple"]):
        return None
    sign = _SIGNS.get(re.sub(r"[^-+()]", "", match["before"] + match["after"]))
    marks = frozenset(mark for mark, form in _DIGITS.items() if form.fullmatch(match["digits"]))
    return Spelling(match, sign, marks) if sign and marks else None


def shown_decimal(cells: Iterable[str]) -> DecimalMark | None:
    """The decimal mark, if some of the cells allow only one and none allows only the other."""
    shapes = {shape_of(cell) for cell in cells if not isinstance(cell, StoredNumber)}
    spellings = filter(None, map(spelling_of, shapes))
    shown = {mark for spelling in spellings if len(spelling.marks) == 1 for mark in spelling.marks}
    return shown.pop() if len(shown) == 1 else None


def read_numbers(column: Column, style: NumberStyle) -> Numbers:
    """Every cell as a number or as missing, under one decimal mark for the whole column."""
    values = np.full(len(column.cells), np.nan)
    spelled = []
    for group in group_by_shape(_take_known(column.cells, values, style.missing), column.meter):
        if is_missing(group.shape):
            continue
        spelling = spelling_of(group.shape)
        if spelling is None:
            raise column.refuse(
                group.first,
                "not_a_number",
                "is not a number. Correct it, name it as a mark for a missing value with "
                f"missing=, or, if the row is no step, set skip_rows={column.row_numbers[group.first]}.",
                override="missing",
            )
        spelled.append((group, _without_zero_thousands(group, spelling)))

    decimal, assumed = _decimal_mark(column, spelled, style)
    for group, spelling in column.meter.watch(spelled):
        if decimal not in spelling.marks:
            raise column.refuse(
                group.first,
                "mixed_decimal_marks",
                f"is not a number with a decimal {decimal}, which this column is read with. "
                "Correct the cell, or set decimal=point or decimal=comma.",
                override="decimal",
            )
        texts = _literals(group, spelling, decimal)
        with np.errstate(over="ignore"):
            parts = [part.astype(np.float64) for part in column.meter.split(texts)]
        values[group.positions] = spelling.sign * np.concatenate(parts)
    if np.isinf(values).any():
        raise column.refuse(int(np.isinf(values).argmax()), "not_a_number", "is too large.")
    for mark in style.missing:
        with suppress(ValueError):  # a mark that is a number stands for every spelling of it
            values[values == float(mark.replace(_MARKS[decimal], "."))] = np.nan
    return Numbers(values, decimal, _common_unit(column, spelled), assumed)


def _take_known(cells: list[str], values: Floats, missing: frozenset[str]) -> list[str]:
    """Blank the cells that need no reading: the user's missing marks and a workbook's numbers."""
    if StoredNumber in set(map(type, cells)):
        values[:] = [float(cell) if type(cell) is StoredNumber else np.nan for cell in cells]
        cells = ["" if type(cell) is StoredNumber else cell for cell in cells]
    if missing:
        cells = ["" if cell.strip().casefold() in missing else cell for cell in cells]
    return cells


def _without_zero_thousands(group: Group, spelling: Spelling) -> Spelling:
    """Nobody groups thousands after a leading zero, so 0,125 shows a decimal comma."""
    start = spelling.match.start("digits")
    if len(spelling.marks) == 2 and (group.characters[:, start] == ord("0")).any():
        for mark, character in _MARKS.items():
            if character in spelling.match["digits"]:
                return spelling._replace(marks=frozenset([mark]))
    return spelling


def _decimal_mark(
    column: Column, spelled: list[tuple[Group, Spelling]], style: NumberStyle
) -> tuple[DecimalMark, bool]:
    """The column's decimal mark, and whether it is an assumption."""
    if style.decimal:
        return style.decimal, False
    votes = {
        mark: sum(len(group.positions) for group, how in spelled if how.marks == {mark})
        for mark in _MARKS
    }
    if any(votes.values()):
        return max(votes, key=votes.__getitem__), False
    ambiguous = [group for group, spelling in spelled if spelling.depends_on_mark]
    if style.elsewhere or not ambiguous:
        return style.elsewhere or "point", False

    # Three decimals are common in measurements. They look like thousands only in a file with
    # semicolons, or in a column that also holds bare hundreds, as in 987 and 1.012.
    only_points = not any("," in group.shape for group in ambiguous)
    hundreds = any(spelling.match["digits"] == "999" for _, spelling in spelled)
    if only_points and style.separator == "comma":
        return "point", False
    if only_points and style.separator != "semicolon" and not hundreds:
        return "point", True
    raise column.refuse(
        ambiguous[0].first,
        "ambiguous_number",
        "may hold a decimal mark or a thousands mark, and no other cell tells which. "
        "Set decimal=point or decimal=comma.",
        override="decimal",
    )


def _literals(group: Group, spelling: Spelling, decimal: DecimalMark) -> NDArray[np.bytes_]:
    """The group's cells as Python would write them, unsigned, so that they are correctly rounded."""
    match, mark = spelling.match, _MARKS[decimal]
    places = [place for place in range(*match.span("digits")) if group.shape[place] in ("9", mark)]
    literals = group.characters[:, [*places, *range(*match.span("exponent"))]]
    literals[literals == ord(",")] = ord(".")
    literals[literals == ord("D")] = ord("e")
    texts = np.ascontiguousarray(literals).view(f"S{literals.shape[1]}").ravel()
    return np.strings.add(texts, _EXPONENTS[match["multiple"]]) if match["multiple"] else texts


def _common_unit(column: Column, spelled: list[tuple[Group, Spelling]]) -> str | None:
    """Bare numbers may stand among amounts of money, but 0.02 among percentages is unclear."""
    unit = next((spelling.unit for _, spelling in spelled if spelling.unit), None)
    for group, spelling in spelled:
        if unit and spelling.unit != unit and (spelling.unit or unit == "%"):
            raise column.refuse(
                group.first,
                "mixed_units",
                f"is not in {quoted(unit)}, as other cells are. Write the column in one unit.",
            )
    return unit
