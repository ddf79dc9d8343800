"""Files that hold several series: in one long table, or in tables under one another."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, islice

from service.problems import Problem
from service.series.choice import find_column, position_of
from service.series.index import Repeats
from service.series.kinds import VALUES, frequency_of, kind_of
from service.series.layout import Layout, is_comment
from service.series.schema import SeriesQuery
from service.series.table import Report, Row, cell_at, is_blank, listed, quoted, row_text
from smc_engine import did_you_mean

_MAX_CHOICES = 300
_COMPARED_CELLS = 200_000


def first_table(
    rows: Iterator[Row], layout: Layout, query: SeriesQuery, report: Report
) -> Iterator[Row]:
    """The rows down to where another table begins."""
    header = layout.header[1] if layout.header else None
    marks = {mark.strip().casefold() for mark in query.missing}
    valued = [position for position, kind in enumerate(layout.kinds) if kind in VALUES] or [0]
    probe = valued[-1]
    timely = [at for at in valued if all(map(frequency_of, layout.sample(at, 6)))]
    when = min(timely, key=lambda at: layout.kinds[at] != "date", default=layout.span[0])

    def is_data(cells: list[str]) -> bool:
        filled = filter(None, map(str.strip, cells))
        found = any(kind_of(cell) != "text" or cell.casefold() in marks for cell in filled)
        return found and cells != header and not is_comment(cells)

    last = layout.data[0]
    between: list[Row] = []
    for row in rows:
        cells = row[1]
        plain = not between and probe < len(cells) and cells[probe][-1:].isdigit()
        if not plain and not is_data(cells):
            between.append(row)
            continue
        if between:
            dated = frequency_of(cell_at(last[1], when)) is not None
            if last[0] < between[0][0] and _divides(between, header, probe, dated):
                if _leave_out(chain(between, [row], rows), last, when, is_data, report):
                    return
                raise _which_table(between, header, probe, query.skip_rows)
            yield from between
            between = []
        last = row
        yield row
    yield from between


def _words(between: list[Row], header: list[str] | None) -> list[Row]:
    """Titles, and headers other than the table's own."""
    return [
        (number, cells)
        for number, cells in between
        if not is_blank(cells) and cells != header and not is_comment(cells)
    ]


def _divides(between: list[Row], header: list[str] | None, probe: int, dated: bool) -> bool:
    """Whether rows without values, among the data, are more than a gap or a page's header."""
    words = _words(between, header)
    has_blank = any(is_blank(cells) for _, cells in between)
    has_header = any(cells == header for _, cells in between)
    if not words:
        return has_blank and has_header and not dated  # dates would show it, by repeating
    return has_blank or has_header or (dated and any(cell_at(row[1], probe) for row in words))


def _leave_out(
    below: Iterator[Row],
    last: Row,
    when: int,
    is_data: Callable[[list[str]], bool],
    report: Report,
) -> bool:
    """Skip the rows below, unless one of them starts as `last` does and so may go on from it."""
    dated = frequency_of(cell_at(last[1], when))

    def start(cells: list[str]) -> str:
        return (dated and frequency_of(cell_at(cells, when))) or kind_of(cell_at(cells, when))

    for number, cells in below:
        if is_data(cells) and start(cells) == start(last[1]):
            return False
        report.skip(number, "empty" if is_blank(cells) else "footer", cells)
    report.notes.append(
        f"The table ends at row {last[0]}. The values below it belong to another and were left "
        f"out; to read those, add 1-{last[0]} to skip_rows."
    )
    return True


def _which_table(
    between: list[Row], header: list[str] | None, probe: int, skipped: str | None
) -> Problem:
    row, cells = next(each for each in between if not is_blank(each[1]))
    top, bottom = between[0][0], between[-1][0]
    ways = {f"{top}-": "the rows above", f"1-{top - 1}": "those below"}
    # Under other names, the columns may hold other things.
    if not any(cell_at(cells, probe) for _, cells in _words(between, header)):
        ways[f"{top}-{bottom}"] = "both, if they are one series"
    ways = {",".join(filter(None, [skipped, rows])): what for rows, what in ways.items()}
    detail = f"Row {row}: another table seems to begin at {quoted(row_text(cells))}. Set "
    detail += "; ".join(f"skip_rows={rows} for {what}" for rows, what in ways.items()) + "."
    if len(cells) == 1 and not probe:
        detail += " If the word stands for a missing value, name it with missing=."
    return Problem(422, "ambiguous_rows", detail, row=row, override="skip_rows", choices=[*ways])


def _folded(value: str) -> str:
    """A key without the differences that typing makes, which would drop rows from its series."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split()).rstrip(".")


def parse_where(layout: Layout, conditions: list[str]) -> dict[int, set[str]]:
    """The values allowed in each column. Either side of `COLUMN:VALUE` may hold a colon."""
    allowed = defaultdict(set)
    for text in conditions:
        colons = [place for place, character in enumerate(text) if character == ":"]
        colon = next((at for at in colons if position_of(layout, text[:at]) is not None), colons[0])
        allowed[find_column(layout, text[:colon], "where")].add(_folded(text[colon + 1 :]))
    return allowed


def rows_where(
    rows: Iterator[Row], layout: Layout, allowed: dict[int, set[str]], report: Report
) -> Iterator[Row]:
    seen: dict[int, dict[str, str]] = {position: {} for position in allowed}
    width, found = len(layout.names), False
    for number, cells in rows:
        if is_blank(cells):
            report.skip(number, "empty", cells)
            continue
        matches = True
        for position, values in allowed.items():
            value = _folded(cell := cell_at(cells, position))
            matches &= value in values
            if value in values or len(seen[position]) < _MAX_CHOICES:
                seen[position][value] = cell
        found |= matches
        # In a row that is too wide the key may have slid, so it goes on to be refused.
        if matches or not is_blank(cells[width:]):
            yield number, cells
        else:
            report.skip(number, "other_series", cells)
    for position, values in allowed.items():
        for value in sorted(values - seen[position].keys()):
            name, known = layout.names[position], list(seen[position].values())
            detail = f"No row has {quoted(value)} in column {quoted(name)}."
            detail += (
                f"{did_you_mean(value, [each[:100] for each in known])} It has {listed(known)}."
            )
            choices = [f"{name}:{each}" for each in known]
            raise Problem(422, "unknown_value", detail, override="where", choices=choices)
    if not found:
        detail = "No row meets all the conditions of where= at once."
        raise Problem(422, "no_data", detail, override="where")


def explain(repeats: Repeats, rows: Iterator[Row], layout: Layout, taken: list[int]) -> Problem:
    """The refusal of a repeated date, with the columns that tell its rows apart.

    `rows` are the sheet's from the start. `taken` are the columns that cannot be such a key.
    """
    numbers = set(repeats.rows[: 1 + _COMPARED_CELLS // len(layout.names)])
    sharing = [row[1] for row in islice((row for row in rows if row[0] in numbers), len(numbers))]
    keys, dates = {}, []
    for position, (name, kind) in enumerate(zip(layout.names, layout.kinds, strict=True)):
        values = list(dict.fromkeys(cell_at(cells, position) for cells in sharing))
        if len(values) == 1 or position in taken:
            continue
        if kind in ("date", "time"):
            dates.append(name)
        # A code has no more values than there are series. A measurement keeps taking new ones.
        if kind != "number" or len(set(layout.sample(position))) <= len(repeats.rows):
            keys[name] = values[:_MAX_CHOICES]

    advice = [f"repeats row {repeats.column.row_numbers[repeats.earlier]}."]
    choices = [f"{name}:{value}" for name in list(keys)[:1] for value in keys[name]]
    if keys:
        shown = (f"{quoted(name)} ({listed(keys[name], 8)})" for name in list(keys)[:5])
        advice += [f"The rows differ in {' and '.join(shown)}. If they are several series,"]
        advice += [f"pick one, as with where={choices[0][:120]}."]
    if dates:
        advice += [f"If their time is in {quoted(dates[0])}, name that with index_column=."]
    if repeats.throughout and not keys and any(cells != sharing[0] for cells in sharing):
        advice += ["Many others repeat too. If they are series under one another, pick one with"]
        advice += ["skip_rows=."]
    elif not (keys and repeats.throughout):
        advice += ["If they are versions of one observation, keep one with repeated_dates=first"]
        advice += ["or repeated_dates=last."]
    if not keys or repeats.may_be_steps:
        advice += ["If every row is a step of one series, set index_column=none, with"]
        advice += ["order=newest_first if the file runs that way."]
    override = "repeated_dates" if not repeats.throughout else "where" if keys else "index_column"
    return repeats.column.refuse(
        repeats.later,
        "repeated_date",
        " ".join(advice),
        override=override,
        choices=choices if override == "where" else None,
    )
