"""Collect the wanted cells in one pass, leaving out empty rows, comments and the footer."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

import numpy as np

from service.problems import Problem
from service.series.kinds import kind_of
from service.series.layout import Layout, is_comment
from service.series.schema import EmptyRows, Separator
from service.series.table import Column, Meter, Report, Row, cell_at, is_blank, quoted, row_text
from service.series.time_columns import IndexChoice

MAX_VALUES = 10_000_000
MAX_CELLS = 200_000_000
_NUMBER, _CELLS = itemgetter(0), itemgetter(1)
_LONGEST_FOOTER = 200
_FOOTER_WORD = re.compile(
    r"```|©|(grand |sub)?(totals?|totalt|sum|summa|summe|gesamt|mean|average|avg|median|min|max"
    r"|minimum|maximum|std|count|source|notes?|end|copyright)\b",
    re.IGNORECASE,
)


def without_rows(rows: Iterable[Row], ranges: str, report: Report) -> Iterator[Row]:
    """The rows whose numbers are not in `ranges`, such as `7,20-25,900-`."""
    spans = []
    for part in filter(None, ranges.split(",")):
        low, dash, high = part.partition("-")
        spans.append(sorted([int(low), int(high or 2**62) if dash else int(low)]))
    spans.sort(reverse=True)
    for number, cells in rows:
        while spans and spans[-1][1] < number:
            spans.pop()
        if spans and spans[-1][0] <= number:
            report.skip(number, "requested", cells)
        else:
            yield number, cells


@dataclass
class _RowFilter:
    """Removes the rows that are no data, and pads the short ones."""

    layout: Layout
    separator: Separator | None
    report: Report
    empty: list[Row]
    ragged: Row | None = None
    short: int | None = None

    def apply(self, block: list[Row]) -> list[Row]:
        width = len(self.layout.names)
        header = self.layout.header[1] if self.layout.header else [""]
        rows = list(map(_CELLS, block))
        if set(map(len, rows)) == {width}:
            firsts = list(map(itemgetter(0), rows))
            # Blank cells and comments sort before "$", and other kinds of space after "~".
            if min(firsts) >= "$" and max(firsts) <= "~" and header[0] not in firsts:
                return block
        kept = []
        for number, cells in block:
            if is_blank(cells):
                self.empty.append((number, cells[:1]))
            elif cells == header or is_comment(cells):
                self.report.skip(number, "header" if cells == header else "comment", cells)
            else:
                if not self.ragged and _is_ragged(cells, self.layout, self.separator):
                    self.ragged = number, cells
                if not self.short and not is_blank(header[len(cells) :]):
                    self.short = number
                kept.append((number, cells + [""] * (width - len(cells))))
        return kept


def collect(
    rows: Iterator[Row],
    layout: Layout,
    positions: list[int],
    index: IndexChoice | None,
    *,
    separator: Separator | None,
    empty_rows: EmptyRows | None,
    report: Report,
    meter: Meter,
) -> dict[int, Column]:
    """The columns at `positions`, from the first data row to the last."""
    max_rows = min(MAX_VALUES // len(positions), MAX_CELLS // len(layout.names))
    row_filter = _RowFilter(layout, separator, report, [(number, []) for number in layout.leading])
    columns: list[list[str]] = [[] for _ in positions]
    numbers: list[int] = []
    last_rows: deque[Row] = deque(maxlen=_LONGEST_FOOTER)
    # Small blocks are freed before the garbage collector has to look at them.
    while block := list(islice(rows, 200)):
        if len(numbers) + len(row_filter.empty) + len(block) > max_rows:
            detail = f"At this width, and with these columns, the limit is {max_rows:,} rows."
            raise Problem(413, "too_many_values", detail)
        block = row_filter.apply(block)
        numbers += map(_NUMBER, block)
        for cells, position in zip(columns, positions, strict=True):
            cells.extend(map(itemgetter(position), map(_CELLS, block)))
        last_rows += block

    while len(last_rows) > 1 and (
        _is_footer(last_rows[-1][1], layout, index)
        or _is_outside_table(last_rows[-1][1], numbers[-1] - numbers[-2] - 1, layout)
    ):
        report.skip(numbers.pop(), "footer", last_rows.pop()[1])
        for cells in columns:
            cells.pop()
    if not numbers:
        raise Problem(422, "no_data", "The file has no data rows.")
    if row_filter.ragged and row_filter.ragged[0] <= numbers[-1]:
        raise _ragged_row(row_filter.ragged, len(layout.names))
    if row_filter.short and row_filter.short <= numbers[-1]:
        report.notes.append(
            f"Row {row_filter.short} is the first with fewer fields than the header. "
            "Its last columns were read as missing."
        )

    gaps = _gaps(row_filter.empty, numbers, "skip" if index else empty_rows, report)
    row_numbers = np.array(numbers + gaps)
    if gaps:
        order = np.argsort(row_numbers, kind="stable")
        row_numbers = row_numbers[order]
        columns = [np.array(cells + [""] * len(gaps), object)[order].tolist() for cells in columns]
    return {
        position: Column(layout.names[position], cells, row_numbers, meter)
        for position, cells in zip(positions, columns, strict=True)
    }


def _gaps(empty: list[Row], filled: list[int], rule: EmptyRows | None, report: Report) -> list[int]:
    """The empty rows that are missing steps: by default a row of empty cells, not a blank line."""
    gaps = []
    for number, cells in empty:
        inside = number < filled[-1]
        if inside and (rule == "missing" or (rule is None and cells)):
            gaps.append(number)
        else:
            report.skip(number, "empty", ())
    if rule is None and gaps:
        _refuse_long_gap(filled)
        report.notes.append(
            f"Rows of empty cells, first row {gaps[0]}, were read as missing steps. "
            "empty_rows=skip leaves them out."
        )
    elif rule is None and empty and empty[0][0] < filled[-1]:
        report.notes.append(
            f"Empty rows, first row {empty[0][0]}, were left out. "
            "If they are missing steps, set empty_rows=missing."
        )
    return gaps


def _refuse_long_gap(filled: list[int]) -> None:
    """More empty rows on end than the table has filled ones suggest a stray cell."""
    lengths = np.diff(filled) - 1
    if len(lengths) and lengths.max() > max(len(filled), _LONGEST_FOOTER):
        row = filled[int(lengths.argmax()) + 1]
        detail = f"Row {row} comes after {lengths.max():,} empty rows. If the table ends above "
        detail += f"them, set skip_rows={row}-. If they are missing steps, set empty_rows=missing."
        raise Problem(422, "ambiguous_rows", detail, row=row, override="skip_rows")


def _is_ragged(cells: list[str], layout: Layout, separator: Separator | None) -> bool:
    """Whether the row's cells may have slid out of their columns."""
    if separator == "space":
        return len(cells) != len(layout.names)
    if len(cells) <= len(layout.names):
        return False
    # Where every row ends in a separator, a cell that slides lands in that unnamed column.
    unused = not layout.headings[-1] and layout.kinds[-1] == "missing"
    return not is_blank(cells[len(layout.names) - unused :])


def _ragged_row(row: Row, width: int) -> Problem:
    number, cells = row
    return Problem(
        422,
        "ragged_row",
        f"Row {number} has {len(cells)} fields where the table has {width}: "
        f"{quoted(row_text(cells))}. Put quotation marks around any value that holds the "
        f"separator, or leave the row out with skip_rows={number}.",
        row=number,
        override="skip_rows",
    )


def _is_outside_table(cells: list[str], rows_between: int, layout: Layout) -> bool:
    """Whether a row at the end lies beside the table, or holds only words well below it."""
    inside = [cell for position in layout.span if (cell := cell_at(cells, position))]
    return not inside or (rows_between > 1 and all(kind_of(cell) == "text" for cell in inside))


def _is_footer(cells: list[str], layout: Layout, index: IndexChoice | None) -> bool:
    """Whether a row at the end is a total or a note. A row with a mistake in it is neither."""
    first = next(filter(None, map(str.strip, cells)))
    has_numbers = any(
        kind == "number" == kind_of(cell) for kind, cell in zip(layout.kinds, cells, strict=False)
    )
    if index and index.kind != "labels":
        when = cell_at(cells, next(iter(index.parts)))
        if kind_of(when) == "text":
            return not (when[0].isdigit() and has_numbers)
        return kind_of(when) == "missing" or bool(_FOOTER_WORD.match(first) and not has_numbers)
    if kind_of(first) != "text":
        return False
    is_sentence = not has_numbers and len(re.findall(r"[^\W\d]+", first)) > 1
    return is_sentence or bool(_FOOTER_WORD.match(first))
