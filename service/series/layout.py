"""Find the table in a sheet's first rows: its header, its first data row and its column kinds."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from service.problems import Problem
from service.series.kinds import (
    KNOWN_NAMES,
    VALUES,
    Kind,
    counts_up,
    frequency_of,
    kind_of,
    name_key,
)
from service.series.table import Meter, Report, Row, cell_at, is_blank

_UNIT = re.compile(
    r"[(\[].*[)\]]|[A-Z]{3}|[%$€£]|°.|[kcmµ]?[mgsl](/[sh]|[23²³])?|units?|[ymd]{2,4}([-/.][ymd]+)+"
)
_MISTYPED_NUMBER = re.compile(r"[-+]?inf(inity)?|(\S+ |[<>~≈])-?[0-9][0-9.,]*|-?[0-9].*", re.I)
_PROFILED_ROWS = 200
_PROFILED_CELLS = 25


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """A unique name for each column."""
    headings: list[str]
    """The header's own text for each column, or ""."""
    kinds: list[Kind]
    span: range
    """From the first column that the header or a typical row fills to the last."""
    header: Row | None
    leading: list[int]
    """The empty rows that part the header from the data."""
    data: list[Row]
    """The sample's rows from the first data row on."""
    meter: Meter

    def sample(self, position: int, most: int | None = None) -> list[str]:
        """The column's cells in the sample, without headers, footers and gaps."""
        self.meter.pulse()
        cells = (cell_at(cells, position) for _, cells in self.data)
        return list(islice((cell for cell in cells if kind_of(cell) == self.kinds[position]), most))

    def with_data(self, data: list[Row]) -> "Layout":
        kinds = [
            _column_kind(data, position) for position in self.meter.watch(range(len(self.names)))
        ]
        return replace(self, kinds=kinds, data=data)


def is_comment(cells: list[str]) -> bool:
    first = cell_at(cells, 0)
    if first.startswith("###") and not first.strip("#"):  # a spreadsheet's cell that was too narrow
        return not any(kind_of(cell) in VALUES for cell in cells)
    return first.startswith("#") and kind_of(first) != "missing" and not first[1:].isdigit()


def find_layout(
    sample: list[Row], header_row: int | None, lines: Sequence[str], report: Report, meter: Meter
) -> Layout:
    """`header_row` is the user's override: a row number, or 0 for a file without a header.

    `lines` are the first lines of a file whose fields are separated by spaces.
    """
    below = next((i for i, row in enumerate(sample) if row[0] > (header_row or 0)), len(sample))
    anchor, values = _typical_row(sample, below)
    start = _first_data_row(sample, anchor, values, below)
    block = _header_block(sample[:start], values)
    if header_row is None:
        header = _best_header(block, values)
    else:
        header = next((row for row in sample if row[0] == header_row and any(row[1])), None)
    if header:
        # Below the header, a row with numbers is data even if something in it is wrong.
        numbers = {position: kind for position, kind in values.items() if kind == "number"}
        after = range(sample.index(header) + 1, start)
        start = next((i for i in after if _fits(sample[i][1], numbers)), start)

    _note_table_above(sample[:start], report)
    leading = [number for number, cells in sample[:start] if header and number > header[0]]
    leading = (
        leading if all(is_blank(row[1]) for row in sample[start - len(leading) : start]) else []
    )
    for number, cells in sample[: start - len(leading)]:
        if is_blank(cells):
            report.skip(number, "empty", cells)
        elif not header or number != header[0]:
            report.skip(number, "header" if header and number > header[0] else "title", cells)

    data = sample[start:]
    headings = _headings(header[1] if header else [], sample[anchor][1], data)
    if header and lines and not _line_up(headings, header[0], sample[anchor], lines):
        headings, block = _by_place(header[0], sample[anchor], lines), []
        if not any(headings):
            report.notes.append(
                f"The names in row {header[0]} do not line up with the columns, and were not used."
            )
    others = [cells for number, cells in block if header and header[0] != number < data[0][0]]
    kinds = [_column_kind(data, position) for position in meter.watch(range(len(headings)))]
    filled = [at for at, name in enumerate(headings) if name or cell_at(sample[anchor][1], at)]
    span = range(min(filled, default=0), max(filled, default=0) + 1)
    return Layout(
        _unique_names(headings, others), headings, kinds, span, header, leading, data, meter
    )


def _typical_row(sample: list[Row], start: int) -> tuple[int, dict[int, Kind]]:
    """The first row of the commonest pattern of numbers and dates, and that pattern."""
    weights: Counter[tuple[tuple[int, Kind], ...]] = Counter()
    firsts: dict[tuple[tuple[int, Kind], ...], int] = {}
    for index in range(start, len(sample)):
        cells = sample[index][1]
        pattern = tuple(pair for pair in enumerate(map(kind_of, cells)) if pair[1] in VALUES)
        if pattern and not is_comment(cells):
            weights[pattern] += len(pattern) ** 2
            firsts.setdefault(pattern, index)
            if index > start + _PROFILED_ROWS:
                break
    if not weights:
        raise Problem(422, "no_data", "The file's first rows hold no numbers.")
    typical = max(reversed(weights), key=weights.__getitem__)
    return firsts[typical], dict(typical)


def _fits(cells: list[str], values: Mapping[int, Kind]) -> bool:
    fitting = (kind_of(cell_at(cells, position)) == kind for position, kind in values.items())
    return any(fitting) and not is_comment(cells)


def _first_data_row(sample: list[Row], anchor: int, values: dict[int, Kind], top: int) -> int:
    """Walk up from a typical row, through rows with gaps or mistakes, to the header's edge."""
    dates = {position: kind for position, kind in values.items() if kind == "date"}
    start = anchor
    for index in range(anchor, top - 1, -1):
        cells = sample[index][1]
        if is_blank(cells):
            continue
        if index < anchor and not (_is_data(cells, dates or values) or _is_yearly(cells, values)):
            break
        start = index
    if sum(map(bool, sample[start][1])) == len(values) == 1 and start - 2 >= top:
        name, below = (cell_at(cells, min(values)) for _, cells in sample[start - 2 : start])
        # Under a one-word name, "approx 3" is a value with a mistake in it, not a second header.
        if name.isidentifier() and _MISTYPED_NUMBER.fullmatch(below):
            return start - 1
    # pandas names its columns 0, 1, ... when they have no names, and its index nothing.
    first = sample[start][1]
    numbered = first == ["", *map(str, range(len(first) - 1))]
    return start + 1 if numbered and 0 in values and start + 1 < len(sample) else start


def _is_data(cells: list[str], values: Mapping[int, Kind]) -> bool:
    if any(name_key(cell_at(cells, position)) in KNOWN_NAMES for position in values):
        return False
    only_gaps = all(kind_of(cell_at(cells, position)) == "missing" for position in values)
    # A row of marks such as NA is data. A title is also empty above the numbers.
    marked = any(cell_at(cells, position).strip("-") for position in values)
    return _fits(cells, values) or (only_gaps and marked)


def _is_yearly(cells: list[str], values: Mapping[int, Kind]) -> bool:
    """Whether a row has a year where the typical one has a date, as above quarters or months."""
    years = (frequency_of(cell_at(cells, at)) for at, kind in values.items() if kind == "date")
    return "year" in years and _fits(cells, values)


def _note_table_above(rows: list[Row], report: Report) -> None:
    filled = [number for number, cells in rows if sum(kind_of(c) in VALUES for c in cells) > 1]
    ends = [last for first, last in zip(filled, filled[2:], strict=False) if last == first + 2]
    if ends:
        report.notes.append(
            f"The values down to row {ends[-1]} belong to another table and were left out; to "
            f"read those, add {ends[-1] + 1}- to skip_rows."
        )


def _header_block(rows: list[Row], values: dict[int, Kind]) -> list[Row]:
    """The rows just above the data. It reaches past an empty row while they name no columns."""
    block = _last_block(rows)
    for _ in range(2):
        best = _best_header(block, values)
        names = [cell_at(best[1], at) for at in values if values[at] == "number"] if best else []
        if len(set(names)) == len(names) and not all(map(_UNIT.fullmatch, names)):
            break
        above = _last_block([row for row in rows if row[0] < block[0][0]]) if block else []
        full = (all(kind_of(cell_at(row[1], at)) == "text" for at in values if at) for row in above)
        if len(values) < 2 or not any(full):
            break
        block = above + block
    return block


def _last_block(rows: list[Row]) -> list[Row]:
    """The last few rows with no empty row between them."""
    block: list[Row] = []
    for row in reversed(rows):
        if not is_blank(row[1]):
            block.insert(0, row)
        elif block:
            break
    return block[-10:]


def _best_header(block: list[Row], values: dict[int, Kind]) -> Row | None:
    """Prefer the row that names the most columns to titles, group names, tickers and units."""

    def covered(cells: list[str]) -> int:
        return sum(bool(cell_at(cells, position)) for position in values)

    def merit(row: Row) -> tuple[int, ...]:
        names = [cell.strip() for cell in row[1] if cell.strip()]
        return (
            len(names) > 1 and covered(row[1]) >= len(values) - 1,
            sum(name_key(name) in KNOWN_NAMES for name in names),
            len({name for name in names if kind_of(name) == "text"}),
            -sum(bool(_UNIT.fullmatch(name)) for name in names),
            row[0],
        )

    candidates = [
        (number, cells)
        for number, cells in block
        if not cell_at(cells, 0).lower().startswith(("sep=", "```"))
        and covered(cells) + any(cell_at(cells, position) for position in values if position)
        >= min(2, len(values))
    ]
    return max(candidates, key=merit, default=None)


def _headings(header: list[str], typical: list[str], data: list[Row]) -> list[str]:
    width = len(typical)
    headings = [" ".join(cell.split()) for cell in header]
    if headings:
        headings[0] = headings[0].lstrip("# ")
    # R writes row names in a first column that the header leaves out.
    if len(headings) == width - 1 > 0:
        firsts = [cells[0] for _, cells in data[:_PROFILED_CELLS] if len(cells) == width]
        if firsts[:1] == ["1"] and counts_up(firsts) and cell_at(data[0][1], width - 1):
            headings.insert(0, "")
    if header and not is_blank(typical[len(headings) :]):
        return headings  # a row wider than its header is refused, as in 2024-01-02,100,5
    return headings + [""] * (width - len(headings))


def _words(lines: Sequence[str], row: int) -> list[re.Match[str]]:
    line = lines[row - 1].expandtabs() if row <= len(lines) else ""
    return list(re.finditer(r'"[^"]*"|[^\s#]\S*', line))


def _line_up(headings: list[str], header_row: int, typical: Row, lines: Sequence[str]) -> bool:
    """Whether the words of a header, split at spaces, name the columns one by one."""
    if len(headings) != len(typical[1]):
        return False
    names, fields = _words(lines, header_row), _words(lines, typical[0])
    return not (headings[0] and names and fields) or names[0].start() <= max(fields[0].end(), 3)


def _by_place(header_row: int, typical: Row, lines: Sequence[str]) -> list[str]:
    """The word above each column, if every word stands above a column of its own."""
    headings, fields = [""] * len(typical[1]), _words(lines, typical[0])
    starts, ends = [field.start() for field in fields], [field.end() for field in fields]
    for name in _words(lines, header_row):
        first, beyond = bisect_right(ends, name.start()), bisect_left(starts, name.end())
        if len(fields) != len(headings) or beyond != first + 1 or headings[first]:
            return [""] * len(headings)
        headings[first] = name[0].strip('"')
    return headings


def _unique_names(headings: list[str], other_rows: list[list[str]]) -> list[str]:
    """Complete absent and repeated names from the other header rows, as in `Close AAPL`."""
    names = list(headings)
    for cells in other_rows:
        repeats, spanning = Counter(names), ""
        for position, name in enumerate(names):
            spanning = cell_at(cells, position) or spanning  # a merged cell covers its neighbours
            if name and repeats[name] > 1:
                names[position] = f"{name} {spanning}".strip()
            elif name_key(cell_at(cells, position)) in KNOWN_NAMES and (not name or not position):
                names[position] = name if name_key(name) in KNOWN_NAMES else spanning
    repeats = Counter(names)
    return [
        (name if repeats[name] == 1 else f"{name} ({position})") if name else f"column {position}"
        for position, name in enumerate(names, 1)
    ]


def _column_kind(data: list[Row], position: int) -> Kind:
    kinds = (kind_of(cells[position]) for _, cells in data if position < len(cells))
    counts = Counter(islice((kind for kind in kinds if kind != "missing"), _PROFILED_CELLS))
    kind: Kind = max(counts, key=lambda kind: (counts[kind], kind != "text"), default="missing")
    if kind == "text" and 3 * counts["date"] >= counts["text"]:
        return "date"  # in a short table, titles and notes may outnumber the rows
    if kind == "number":  # Years may stand above quarters or months.
        cells = (cell for _, cells in data if (cell := cell_at(cells, position)))
        other = next((cell for cell in cells if frequency_of(cell) != "year"), "")
        return "date" if kind_of(other) == "date" else kind
    return kind
