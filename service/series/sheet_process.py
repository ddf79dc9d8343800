"""A program that reads a workbook from standard input and writes its sheets' cells.

calamine cannot be interrupted, and aborts its process when an allocation fails. In a process of
its own it can be held to the memory that was counted for it, and stopped at any moment.

Its argument is a JSON list of `main`'s. To start quickly, it imports nothing of the service.
"""

import datetime
import io
import json
import marshal
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

DAMAGED, TOO_LARGE = 65, 66  # exit statuses
_CELLS_PER_BLOCK = 20_000


def sheet_called(wanted: str, names: list[str]) -> str | None:
    """By name in any case, else by position from 1."""
    known = {str(position): name for position, name in enumerate(names, 1)}
    known |= {name.strip().casefold(): name for name in names}
    return known.get(wanted.strip().casefold())


def _plain(cell: object) -> float | str:
    if isinstance(cell, float):
        return cell
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    # Interned, a text that many cells share is sent once a block.
    return "#N/A" if isinstance(cell, CellError) else sys.intern(str(cell).replace("\0", ""))


def _blocks(sheet: CalamineSheet) -> Iterator[bytes]:
    """Lists of rows, each packed by itself so that the receiver can unpack one at a time."""
    if sheet.start is not None:
        rows = (
            [""] if cells.count("") == len(cells) else list(map(_plain, cells))
            for cells in sheet.iter_rows(preserve_errors=True)
        )
        while block := list(islice(rows, 1 + _CELLS_PER_BLOCK // sheet.width)):
            yield marshal.dumps(block)


def _read(wanted: str) -> tuple[list[str], dict[str, list[bytes]]]:
    """The names of all worksheets, and the rows of the wanted one or else of the visible ones."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    return names, {
        name: list(_blocks(workbook.get_sheet_by_name(name, load_merged_cells=False)))
        for name in filter(None, [sheet_called(wanted, names)] if wanted else visible)
    }


def main(max_bytes: int, max_seconds: int, wanted: str) -> None:
    if sys.platform == "linux":
        import resource

        limits = {resource.RLIMIT_DATA: max_bytes, resource.RLIMIT_CPU: max_seconds}
        for kind, limit in (limits | {resource.RLIMIT_CORE: 0}).items():
            with suppress(ValueError):  # the operator's own limit is lower
                resource.setrlimit(kind, (limit, limit))
    try:
        sys.stdout.buffer.write(marshal.dumps(_read(wanted)))
    except MemoryError:
        sys.exit(TOO_LARGE)
    except BaseException as error:  # a Rust panic is no Exception
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(DAMAGED)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
