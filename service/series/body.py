"""Collect the wanted cells in one pass, leaving out empty rows, comments and the footer."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from service.problems import Problem
from service.series.choice import IndexChoice
from service.series.kinds import kind_of
from service.series.layout import Layout, is_comment
from service.series.schema import Separator
from service.series.table import Column, Report, Row, cell_at, is_blank, quoted, row_text

MAX_VALUES = 20_000_000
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
        spans.append((int(low), int(high or 2**62) if dash else int(low)))
    spans.sort(reverse=True)
    for number, cells in rows:
        while spans and spans[-1][1] < number:
            spans.pop()
        if spans and spans[-1][0] <= number:
            report.skip(number, "requested", cells)
        else:
            yield number, cells


def collect(
    rows: Iterable[Row],
    layout: Layout,
    positions: list[int],
    index: IndexChoice | None,
    *,
    separator: Separator | None,
    empty_is_missing: bool,
    report: Report,
) -> dict[int, Column]:
    """The columns at `positions`. With `empty_is_missing`, a row of empty cells is a step."""
    width = len(layout.names)
    header = layout.header[1] if layout.header else [""]
    header_start = header[0]
    pick = itemgetter(*positions, 0)  # always a tuple, even for one position
    stride = len(positions) + 1
    max_rows = MAX_VALUES // len(positions)

    # One flat list: a million lists that stay alive would keep the garbage collector busy.
    picked: list[str] = []
    numbers: list[int] = []
    last_rows: deque[Row] = deque(maxlen=_LONGEST_FOOTER)
    empty: list[int] = []
    ragged: Row | None = None
    for row in rows:
        number, cells = row
        if len(cells) != width or cells[0][:1] in "# \t\xa0" or cells[0] == header_start:
            if is_blank(cells):
                if empty_is_missing and max(len(cells), 1) == width and number <= max_rows:
                    empty.append(number)
                else:
                    report.skip(number, "empty", ())
                continue
            if cells == header or is_comment(cells):
                report.skip(number, "header" if cells == header else "comment", cells)
                continue
            if not ragged and _is_ragged(cells, layout, separator):
                ragged = row
            cells = cells + [""] * (min(width, max(positions) + 1) - len(cells))
        picked.extend(pick(cells))
        numbers.append(number)
        last_rows.append(row)
        if number > max_rows:
            detail = f"The columns asked for hold over {MAX_VALUES:,} values. Take fewer."
            raise Problem(413, "too_many_values", detail)

    while last_rows and len(numbers) > 1 and _is_footer(last_rows[-1][1], layout, index):
        number, cells = last_rows.pop()
        report.skip(number, "footer", cells)
        del numbers[-1], picked[-stride:]
    if not numbers:
        raise Problem(422, "no_data", "The file has no data rows.")
    if ragged and ragged[0] <= numbers[-1]:
        raise _ragged_row(ragged, width)

    row_numbers = np.array(numbers)
    columns = [picked[place::stride] for place in range(len(positions))]
    if gaps := _gaps(empty, numbers, report):
        order = np.argsort(numbers + gaps, kind="stable")
        row_numbers = np.array(numbers + gaps)[order]
        columns = [np.array(cells + [""] * len(gaps), object)[order].tolist() for cells in columns]
    return {
        position: Column(layout.names[position], cells, row_numbers)
        for position, cells in zip(positions, columns, strict=True)
    }


def _gaps(empty: list[int], filled: list[int], report: Report) -> list[int]:
    """The empty rows that are missing steps: those inside a table that is not double-spaced."""
    inside = [number for number in empty if number < filled[-1]]
    if len(filled) > 2 and inside == [number + 1 for number in filled[:-1]]:
        inside = []
    for number in empty[len(inside) :]:
        report.skip(number, "empty", ())
    if inside:
        report.notes.append(
            f"Empty rows, from row {inside[0]} on, were read as missing values; "
            "empty_rows=skip leaves them out."
        )
    return inside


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


def refuse_short_header(layout: Layout, separator: Separator | None) -> None:
    """Rows wider than their header, as in `2024-01-02,100,5`, have a separator inside a value."""
    if layout.header and separator and not layout.headings[-1]:
        width = len(layout.header[1])
        for row in layout.data[:1]:
            if not is_blank(row[1][width:]):
                raise _ragged_row(row, width)


def _is_footer(cells: list[str], layout: Layout, index: IndexChoice | None) -> bool:
    """Whether a row at the end is a total or a note. A row with a mistake in it is neither."""
    first = next(filter(None, map(str.strip, cells)))
    has_numbers = any(
        kind == "number" == kind_of(cell) for kind, cell in zip(layout.kinds, cells, strict=False)
    )
    if index and index.kind != "labels":
        when = cell_at(cells, index.positions[0])
        if kind_of(when) == "text":
            return not (when[0].isdigit() and has_numbers)
        return kind_of(when) == "missing" or bool(_FOOTER_WORD.match(first) and not has_numbers)
    if kind_of(first) != "text":
        return False
    is_sentence = not has_numbers and len(re.findall(r"[^\W\d]+", first)) > 1
    return is_sentence or bool(_FOOTER_WORD.match(first))
