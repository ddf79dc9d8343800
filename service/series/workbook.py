"""Rows from an XLSX workbook, whose cost is claimed before it is read."""

import io
import json
import marshal
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice
from subprocess import PIPE, Popen
from typing import IO

from service.problems import Problem
from service.series import sheet_process
from service.series.kinds import VALUES, kind_of
from service.series.table import Meter, Row, Sheet, StoredNumber, listed, quoted
from smc_engine import Cost, did_you_mean

ZIP_SIGNATURE = b"PK\x03\x04"
OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"

_MAX_PARTS = 10_000
# calamine allocates the whole rectangle around a sheet's cells, however few they are. This many
# cells of it may be empty: a full column's height, ten wide.
_MAX_EMPTY_CELLS = 10 * 2**20
_XML_PER_CELL = 16  # no filled cell takes fewer bytes
_BYTES_PER_CELL = 32
_PROCESS_BYTES = 40_000_000
# The address of a cell with content. A cell that is only formatted closes its own tag.
_CELL_COLUMN = re.compile(rb""" r=["']([A-Z]{1,7})[0-9]{1,10}["'][^<>/]{0,200}>""")
_CELL_ROW = re.compile(rb""" r=["'][A-Z]{1,7}([0-9]{1,10})["'][^<>/]{0,200}>""")
# What zipfile raises for damage, for encryption and for features that it lacks.
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OverflowError,
    RuntimeError,
    ValueError,
)
_STRAY_ADVICE = "Delete any stray cell far from the table, or save the table as CSV."


def read_workbook(
    data: bytes, wanted: str | None, max_unpacked_bytes: int, meter: Meter, notes: list[str]
) -> Sheet:
    if data.startswith(OLD_OFFICE_SIGNATURE):
        raise Problem(
            422,
            "unsupported_file",
            "The file is an old XLS workbook, or is protected by a password. "
            "Save it as XLSX without a password, or as CSV.",
        )
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            height = _claim(archive, max_unpacked_bytes, meter)
    except _ARCHIVE_ERRORS as error:
        raise _damaged(str(error)) from None
    names, sheets = _read_apart(data, wanted, meter)
    if wanted and not sheets:
        detail = f"There is no sheet {quoted(wanted)}.{did_you_mean(wanted, names)}"
        detail += f" The sheets are {listed(names)}."
        raise Problem(422, "unknown_sheet", detail, sheets=names)
    if len(sheets) == 1:
        [name] = sheets
    else:
        name = _only_table(sheets, meter)
        notes.append(f"The workbook has the sheets {listed(names)}; sheet= picks another.")
    return Sheet(lambda: _rows(sheets[name], meter), height, name=name)


def _damaged(cause: str) -> Problem:
    return Problem(
        422,
        "unreadable_workbook",
        f"The file is a damaged workbook, or another kind of archive ({quoted(cause)}). "
        "Save it again as XLSX or CSV; unpack a ZIP file first.",
    )


def _claim(archive: zipfile.ZipFile, limit: int, meter: Meter) -> int:
    """Claim what calamine will need, and return the number of rows in the longest sheet."""
    parts = archive.infolist()
    size = sum(part.file_size for part in parts)
    if size > limit or len(parts) > _MAX_PARTS:
        raise Problem(
            413,
            "workbook_too_large",
            f"The workbook unpacks to {size:,} bytes in {len(parts):,} parts; the limits are "
            f"{limit:,} and {_MAX_PARTS:,}. Save the sheet alone, or as CSV.",
        )
    if "xl/workbook.xml" not in archive.namelist():
        raise ValueError("it holds no XLSX workbook")
    meter.add(Cost(4e-8 * size, _PROCESS_BYTES + 5 * size))
    height = most_cells = 0
    for part in parts:
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("unusual compression")
        with archive.open(part) as stream:
            letters, rows = _extent(stream, meter)
        width = sum(26**place * (letter - 64) for place, letter in enumerate(reversed(letters)))
        if width * rows > _MAX_EMPTY_CELLS + part.file_size // _XML_PER_CELL:
            detail = f"A sheet reaches column {letters.decode()} and row {rows}, which makes "
            detail += f"{width * rows:,} cells, most of them empty. {_STRAY_ADVICE}"
            raise Problem(413, "workbook_too_large", detail)
        height, most_cells = max(height, rows), max(most_cells, width * rows)
        meter.add(Cost(1e-7 * width * rows, 0))
    meter.add(Cost(0, _BYTES_PER_CELL * most_cells + 30 * height))
    return height


def _extent(xml: IO[bytes], meter: Meter) -> tuple[bytes, int]:
    """The last column and the last row that hold something."""
    columns, last_row, text = {b"A"}, 0, b""
    while chunk := xml.read(2**20):
        meter.pulse()
        text = text[-300:] + chunk  # a tag may straddle two chunks
        columns.update(_CELL_COLUMN.findall(text))
        last_row = max([last_row, *map(int, _CELL_ROW.findall(text))])
    return max(columns, key=lambda letters: (len(letters), letters)), last_row


def _read_apart(
    data: bytes, wanted: str | None, meter: Meter
) -> tuple[list[str], dict[str, list[bytes]]]:
    """The answer of `sheet_process`, which gets the memory that has been claimed and no more."""
    # A long text that many cells share is stored once but read once for each, which the sizes of
    # the parts do not show. So a reading that runs out is tried again with a larger claim.
    for growth in (0, 3, 3):
        meter.add(Cost(0, growth * meter.cost.bytes))
        generous_seconds = int(10 + 20 * meter.cost.seconds)
        status, output = _run([int(meter.cost.bytes), generous_seconds, wanted or ""], data, meter)
        if status == sheet_process.DAMAGED:
            raise _damaged(output.decode(errors="replace"))
        if status == 0:
            names, sheets = marshal.loads(output)
            return names, sheets
    detail = f"The workbook takes far more to read than its size suggests. {_STRAY_ADVICE}"
    raise Problem(413, "workbook_too_large", detail)


def _run(arguments: list[int | str], data: bytes, meter: Meter) -> tuple[int, bytes]:
    # -P keeps this folder, whose numbers.py would hide Python's own, off the module path.
    command = [sys.executable, "-P", sheet_process.__file__, json.dumps(arguments)]
    with (
        ThreadPoolExecutor(1) as thread,
        Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True) as process,
    ):
        talk = thread.submit(process.communicate, data)
        try:
            while wait([talk], 0.1).not_done:
                meter.pulse()
        finally:
            process.kill()
            output, errors = talk.result()
    if process.returncode == 1:
        raise RuntimeError(f"The workbook's reader did not start: {errors!r}")
    return process.returncode, output


def _only_table(sheets: dict[str, list[bytes]], meter: Meter) -> str:
    """The sheet that holds the data, where the others hold notes or a few figures."""
    counts = {
        name: sum(
            any(kind_of(cell) in VALUES for cell in cells[:100])
            for _, cells in islice(_rows(blocks, meter), 200)
        )
        for name, blocks in sheets.items()
    }
    most = max(counts.values(), default=0)
    if not most:
        raise Problem(422, "no_data", "No visible sheet of the workbook holds numbers.")
    tables = [name for name in sheets if counts[name] > min(most / 2, 20)]
    if len(tables) > 1:
        detail = f"Several sheets hold a table: {listed(tables)}. Choose one with sheet=."
        raise Problem(422, "sheet_required", detail, sheets=tables, override="sheet")
    return tables[0]


def _rows(blocks: list[bytes], meter: Meter) -> Iterator[Row]:
    rows = (cells for block in meter.watch(blocks) for cells in marshal.loads(block))
    for number, cells in enumerate(rows, 1):
        yield number, list(map(_as_text, cells))


def _as_text(cell: float | str) -> str:
    return cell if isinstance(cell, str) else StoredNumber(repr(cell).removesuffix(".0"))
