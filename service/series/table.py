"""What the stages hand to each other: rows, columns of cells, and the report of what was done."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from service.problems import Problem
from service.series.schema import Separator, SkippedRow, SkipReason
from smc_engine import Control, Cost

Item = TypeVar("Item")
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Row = tuple[int, list[str]]
"""A row's number, from 1, and its cells."""

LISTED_PER_REASON = 100
NO_ROW = -1  # as a position, it picks a NaN that was appended to the values


class StoredNumber(str):
    """The text of a number that a workbook stores as a number: its point is a decimal point."""

    __slots__ = ()


class Meter:
    """Claims a reading's cost as it becomes known, and gives its caller chances to stop it."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self.cost = Cost(0, 0)

    def add(self, cost: Cost) -> None:
        self.cost += cost
        self._control.claim(self.cost)

    def pulse(self) -> None:
        self._control.on_progress(0)  # how much is left is not known

    def watch(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            self.pulse()
            yield item

    def split(self, array: NDArray[Any]) -> Iterator[NDArray[Any]]:
        return self.watch(np.array_split(array, 1 + len(array) // 200_000))


@dataclass(frozen=True)
class Sheet:
    """The rows of a text file or of one worksheet."""

    rows: Callable[[], Iterator[Row]]
    height: int
    """About how many rows there are."""
    encoding: str | None = None
    separator: Separator | None = None
    name: str | None = None
    lines: Sequence[str] = ()
    """The first lines as they were written, where spaces separate the fields."""


class Column(NamedTuple):
    """A column's cells, with the file's row number of each."""

    name: str
    cells: list[str]
    row_numbers: Integers
    meter: Meter

    def refuse(self, position: int, code: str, complaint: str, **members: Any) -> Problem:
        """The error for the cell at `position`. `complaint` continues "'the cell' ..."."""
        row = int(self.row_numbers[position])
        where = f"Row {row}, column {quoted(self.name)}: {quoted(self.cells[position])}"
        return Problem(422, code, f"{where} {complaint}", row=row, column=self.name, **members)


@dataclass
class Report:
    """The rows that were left out and the assumptions that were made."""

    skipped: list[SkippedRow] = field(default_factory=list)
    counts: Counter[SkipReason] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def skip(self, row: int, reason: SkipReason, cells: Sequence[str]) -> None:
        self.counts[reason] += 1
        if self.counts[reason] <= LISTED_PER_REASON:
            self.skipped.append(SkippedRow(row=row, reason=reason, text=row_text(cells)))

    def skip_positions(
        self, positions: Integers, reason: SkipReason, columns: Sequence[Column]
    ) -> None:
        for position in positions[:LISTED_PER_REASON]:
            cells = [column.cells[position] for column in columns]
            self.skip(int(columns[0].row_numbers[position]), reason, cells)
        self.counts[reason] += len(positions[LISTED_PER_REASON:])


def too_wide(row: int, size: str, limit: int) -> Problem:
    detail = f"Row {row} has {size}; the limit is {limit:,}. A series runs down a column. "
    detail += "(curl -d removes line breaks: use --data-binary.)"
    return Problem(422, "too_many_columns", detail, row=row)


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()


def cell_at(cells: Sequence[str], position: int) -> str:
    return cells[position].strip() if position < len(cells) else ""


def row_text(cells: Sequence[str]) -> str:
    return " | ".join(filter(None, map(str.strip, cells)))[:80]


def quoted(text: str) -> str:
    """A user's text, short enough for a message."""
    text = text.strip()
    return f"'{text}'" if len(text) <= 60 else f"'{text[:60]}…'"


def listed(names: Sequence[str], most: int = 50) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
