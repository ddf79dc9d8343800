"""A file's bytes to a series, its index and an account of how they were read."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from service.problems import Problem
from service.series.binding import bind_columns, returns_transform
from service.series.body import MAX_VALUES, collect, without_rows
from service.series.choice import Wanted, choose_columns, is_variable, numeric_columns
from service.series.index import Repeats, Timeline, build_timeline, file_order
from service.series.kinds import kind_of
from service.series.layout import find_layout
from service.series.numbers import Numbers, NumberStyle, read_numbers, shown_decimal
from service.series.schema import ReadAs, SeriesQuery, SeriesResponse, TakenColumn
from service.series.several import explain, first_table, parse_where, rows_where
from service.series.table import Column, Floats, Meter, Report, Row, quoted, too_wide
from service.series.text import read_text
from service.series.time_columns import choose_index
from service.series.transforms import Source, apply_transforms
from service.series.workbook import OLD_OFFICE_SIGNATURE, ZIP_SIGNATURE, read_workbook
from smc_engine import Control, Cost, Outline

SAMPLE_ROWS = 1200
SAMPLE_CELLS = 200_000
MAX_COLUMNS = 16_384


def read_series(
    data: bytes,
    query: SeriesQuery,
    max_unpacked_bytes: int,
    control: Control | None = None,
    outline: Outline | None = None,
) -> SeriesResponse:
    """Read a CSV, TSV or XLSX file. Raises `Problem` for one that is wrong or ambiguous.

    `outline` is that of `query.model`.
    """
    report, meter = Report(), Meter(control or Control())
    if data.startswith((ZIP_SIGNATURE, OLD_OFFICE_SIGNATURE)):
        sheet = read_workbook(data, query.sheet, max_unpacked_bytes, meter, report.notes)
    else:
        sheet = read_text(data, query, meter)
    rows = without_rows(sheet.rows(), query.skip_rows, report) if query.skip_rows else sheet.rows()
    sample, _ = _take_sample(rows)
    missing = frozenset(mark.strip().casefold() for mark in query.missing)
    layout = find_layout(
        _with_usual_marks(sample, missing), query.header_row, sheet.lines, report, meter
    )
    rows = first_table(chain(sample[-len(layout.data) :], rows), layout, query, report)
    if where := parse_where(layout, query.where):
        rows = rows_where(rows, layout, where, report)
    sample, complete = _take_sample(rows)
    layout = layout.with_data(_with_usual_marks(sample, missing))

    index = choose_index(layout, query.index_column)
    numeric = numeric_columns(layout, [*(index.parts if index else ()), *where], complete)
    if outline:
        wanted = bind_columns(layout, numeric, query, outline, report)
    else:
        wanted = choose_columns(layout, numeric, query)
    wanted_positions = [each.position for each in wanted]
    if index and index.unclear and index.parts.keys() <= set(wanted_positions):
        index = None  # a measurement after all, such as a lap's time
    if query.frequency and (not index or index.kind == "labels"):
        detail = "The table has no dates for frequency= to choose among."
        raise Problem(422, "no_data", detail, override="frequency")
    index_positions = list(index.parts) if index else []
    positions = list(dict.fromkeys(index_positions + wanted_positions))
    meter.add(_cost_of_cells(sheet.height, len(positions), len(layout.names)))
    columns = collect(
        chain(layout.data, rows),
        layout,
        positions,
        index,
        separator=sheet.separator,
        empty_rows=query.empty_rows,
        report=report,
        meter=meter,
    )

    numeric_cells = (
        cells[place] for _, cells in layout.data for place in numeric if place < len(cells)
    )
    style = NumberStyle(query.decimal, shown_decimal(numeric_cells), sheet.separator, missing)
    numbers = [_read_column(columns[each.position], style, report) for each in wanted]

    def in_time(report: Report, fill: bool) -> Timeline:
        if not index:
            return file_order(len(numbers[0].values), query)
        index_columns = [columns[position] for position in index_positions]
        try:
            return build_timeline(index, index_columns, query, style, report, fill)
        except Repeats as repeats:
            raise explain(repeats, sheet.rows(), layout, wanted_positions) from None

    if outline and outline.returns and not query.transform:
        order = in_time(Report(), fill=False).positions  # prices show only in one series, in order
        wanted = [
            each.or_else(returns_transform(columns[each.position], read.values, order))
            if each.name in outline.returns and not each.transform
            else each
            for each, read in zip(wanted, numbers, strict=True)
        ]
    wanted = [each.or_else("none") for each in wanted]
    # Under a transform, a step with no price would be left out again.
    fill = query.empty_rows != "skip" and all(each.transform == "none" for each in wanted)
    timeline = in_time(report, fill)
    if index:
        skipped = max(len(timeline.positions) - len(numbers[0].values), 0)
        meter.add(_cost_of_cells(skipped, len(positions), 0))
    sources = [
        Source(columns[each.position], read.values, each.transform or "none")
        for each, read in zip(wanted, numbers, strict=True)
    ]
    series, kept = apply_transforms(sources, timeline.positions, list(columns.values()), report)

    taken = [_describe(*each) for each in zip(wanted, sources, numbers, series, strict=True)]
    _add_notes(wanted, timeline, report)
    single = len(taken) == 1
    read_as = ReadAs(
        format="text" if sheet.name is None else "xlsx",
        encoding=sheet.encoding,
        separator=sheet.separator,
        sheet=sheet.name,
        header_row=layout.header[0] if layout.header else None,
        column=taken[0].column if single else [each.column for each in taken],
        transform=taken[0].transform if single else [each.transform for each in taken],
        taken=taken,
        columns=[layout.names[position] for position in numeric],
        index_column=" + ".join(layout.names[at] for at in index_positions)
        if timeline.labels
        else None,
        date_format=timeline.date_format,
        order=timeline.order,
        rows=len(kept),
        skipped_count=report.counts.total(),
        skipped_rows=sorted(report.skipped, key=lambda skipped: skipped.row),
        notes=list(dict.fromkeys(report.notes)),
    )
    named = zip(wanted, series, strict=True)
    lists = {each.name: _with_nulls(values, meter) for each, values in named}
    labels = timeline.labels
    return SeriesResponse.model_construct(
        series=lists[wanted[0].name] if single and not outline else lists,
        index=labels and [labels[at] for part in meter.split(kept) for at in part.tolist()],
        read_as=read_as,
    )


def _cost_of_cells(height: int, taken: int, width: int) -> Cost:
    """A taken cell becomes text, a number and JSON. A few hundred rows are held whole."""
    cells = min(height * max(taken - 1, 1), MAX_VALUES)
    return Cost(5e-7 * cells, 130 * cells + 80 * width * min(height, 2 * SAMPLE_ROWS))


def _take_sample(rows: Iterator[Row]) -> tuple[list[Row], bool]:
    """The first rows, from which the layout is found, and whether they are all that there is."""
    sample: list[Row] = []
    cell_count = 0
    for number, cells in rows:
        if len(cells) > MAX_COLUMNS:
            raise too_wide(number, f"{len(cells):,} fields", MAX_COLUMNS)
        sample.append((number, cells))
        cell_count += len(cells)
        if len(sample) == SAMPLE_ROWS or cell_count > SAMPLE_CELLS:
            return sample, False
    return sample, True


def _with_usual_marks(sample: list[Row], missing: frozenset[str]) -> list[Row]:
    """Spell the user's words for a missing value as NA, lest they be taken for a header."""
    words = {mark for mark in missing if kind_of(mark) == "text"}
    return [
        (number, ["NA" if cell.strip().casefold() in words else cell for cell in cells])
        for number, cells in sample
    ]


def _read_column(column: Column, style: NumberStyle, report: Report) -> Numbers:
    numbers = read_numbers(column, style)
    if np.isnan(numbers.values).all():
        detail = f"Column {quoted(column.name)} holds no numbers."
        raise Problem(422, "no_data", detail, column=column.name)
    if numbers.assumed:
        report.notes.append(
            f"The point in {quoted(column.name)} was read as a decimal point. "
            "If it marks thousands, set decimal=comma."
        )
    return numbers


def _describe(wanted: Wanted, source: Source, numbers: Numbers, series: Floats) -> TakenColumn:
    return TakenColumn(
        name=wanted.name,
        column=source.column.name,
        transform=source.transform,
        decimal=numbers.decimal,
        unit=numbers.unit,
        missing=int(np.isnan(series).sum()),
    )


def _add_notes(wanted: list[Wanted], timeline: Timeline, report: Report) -> None:
    if timeline.order == "unsorted":
        report.notes.append("The rows were out of order and have been sorted. Check the dates.")
    if timeline.order == "as_in_file" and any(each.transform != "none" for each in wanted):
        report.notes.append("With no dates, the first row was taken to be the oldest.")
    for each in wanted:
        if len(wanted) > 1 and not is_variable(each.name):
            report.notes.append(
                f"A model cannot use the name {quoted(each.name)}. "
                f"Rename it, as in column=y:{each.name}."
            )


def _with_nulls(values: Floats, meter: Meter) -> list[float | None]:
    parts = (np.where(np.isnan(part), np.array(None), part) for part in meter.split(values))
    return [value for part in parts for value in part.tolist()]
