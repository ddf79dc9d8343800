"""Rows from an XLSX workbook, within a limit on its unpacked size."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from service.problems import Problem
from service.series.kinds import VALUES, kind_of
from service.series.table import Row, Sheet, StoredNumber, listed, quoted
from smc_engine import did_you_mean

ZIP_SIGNATURE = b"PK\x03\x04"
OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"

_MAX_PARTS = 10_000
# No filled cell takes less XML than this, so a sheet without gaps meets the limit on bytes first.
_BYTES_PER_CELL = 16
# The address of a cell with content. A cell that is only formatted closes its own tag.
_CELL_COLUMN = re.compile(rb""" r=["']([A-Z]{1,7})[0-9]{1,10}["'][^<>/]{0,200}>""")
_CELL_ROW = re.compile(rb""" r=["'][A-Z]{1,7}([0-9]{1,10})["'][^<>/]{0,200}>""")


def read_workbook(
    data: bytes, wanted: str | None, max_unpacked_bytes: int, notes: list[str]
) -> Sheet:
    if data.startswith(OLD_OFFICE_SIGNATURE):
        raise Problem(
            422,
            "unsupported_file",
            "The file is an old XLS workbook, or is protected by a password. "
            "Save it as XLSX without a password, or as CSV.",
        )
    with _as_problem():
        workbook = CalamineWorkbook.from_filelike(_unpacked(data, max_unpacked_bytes))
        sheets = [
            sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
        ]
        names = [sheet.name for sheet in sheets]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if wanted:
        name = _find_sheet(wanted, names)
    elif len(visible) == 1:
        name = visible[0]
    else:
        name = _only_table(workbook, visible)
        notes.append(f"The workbook has the sheets {listed(names)}; sheet= picks another.")
    return Sheet(_rows(workbook, name), name=name)


@contextmanager
def _as_problem() -> Iterator[None]:
    """A damaged archive fails in many ways, among them a Rust panic, which is no Exception."""
    try:
        yield
    except (Problem, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        raise Problem(
            422,
            "unreadable_workbook",
            f"The file is a damaged workbook, or another kind of archive ({quoted(str(error))}). "
            "Save it again as XLSX or CSV; unpack a ZIP file first.",
        ) from None


def _unpacked(data: bytes, limit: int) -> io.BytesIO:
    """An uncompressed copy, so that the workbook's reader sees only bytes that were counted."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(copy, "w") as target:
        parts = {part.filename: part for part in source.infolist()}
        size = sum(part.file_size for part in parts.values())
        if size > limit or len(parts) > _MAX_PARTS:
            raise Problem(
                413,
                "workbook_too_large",
                f"The workbook unpacks to {size:,} bytes in {len(parts):,} parts; the limits are "
                f"{limit:,} and {_MAX_PARTS:,}. Save the sheet alone, or as CSV.",
            )
        if "xl/workbook.xml" not in parts:
            raise ValueError("it holds no XLSX workbook")
        for name, part in parts.items():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("unusual compression")
            with source.open(part) as stream:
                content = stream.read(part.file_size)  # an unbounded read inflates all there is
            if b"sheetData" in content:
                _refuse_sparse(content, limit // _BYTES_PER_CELL)
            target.writestr(name, content)
    copy.seek(0)
    return copy


def _refuse_sparse(sheet: bytes, max_cells: int) -> None:
    """The reader allocates the whole rectangle around a sheet's cells, however few they are."""
    last_column = max(set(_CELL_COLUMN.findall(sheet)), key=lambda a: (len(a), a), default=b"A")
    last_row = max(map(int, _CELL_ROW.findall(sheet)), default=1)
    width = sum(26**place * (letter - 64) for place, letter in enumerate(reversed(last_column)))
    if width * last_row > max_cells:
        raise Problem(
            413,
            "workbook_too_large",
            f"A sheet reaches column {last_column.decode()} and row {last_row}, which makes "
            f"{width * last_row:,} cells; the limit is {max_cells:,}. "
            "Delete any stray cell far from the table, or save the table as CSV.",
        )


def _find_sheet(wanted: str, names: list[str]) -> str:
    known = {str(position): name for position, name in enumerate(names, 1)}
    known |= {name.strip().casefold(): name for name in names}
    if name := known.get(wanted.strip().casefold()):
        return name
    detail = f"There is no sheet {quoted(wanted)}.{did_you_mean(wanted, names)}"
    raise Problem(422, "unknown_sheet", f"{detail} The sheets are {listed(names)}.", sheets=names)


def _only_table(workbook: CalamineWorkbook, names: list[str]) -> str:
    """The sheet that holds the data, where the others hold notes or a few figures."""
    counts = {
        name: sum(
            any(kind_of(cell) in VALUES for cell in cells[:100])
            for _, cells in islice(_rows(workbook, name), 200)
        )
        for name in names
    }
    most = max(counts.values(), default=0)
    if not most:
        raise Problem(422, "no_data", "No visible sheet of the workbook holds numbers.")
    tables = [name for name in names if counts[name] > min(most / 2, 20)]
    if len(tables) > 1:
        detail = f"Several sheets hold a table: {listed(tables)}. Choose one with sheet=."
        raise Problem(422, "sheet_required", detail, sheets=tables, override="sheet")
    return tables[0]


def _rows(workbook: CalamineWorkbook, name: str) -> Iterator[Row]:
    with _as_problem():
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start is not None:
            for number, cells in enumerate(sheet.iter_rows(), 1):
                yield number, list(map(_as_text, cells))


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        return StoredNumber(repr(cell).removesuffix(".0"))
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return str(cell).replace("\0", "")
