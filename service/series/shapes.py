"""Group a column's cells by shape: their text with every digit written as 9.

A million cells have a handful of shapes, such as `9999-99-99` or `$9,999.99`. A regular
expression reads each shape once, and NumPy then picks the digits out of all its cells together.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from service.series.table import Integers, Meter

# Longer than any number or date, and short enough to keep the regular expressions quick.
LONGEST_VALUE = 80

_BLOCK = 4096  # cells whose shapes fit in the cache together
_DIGITS_AS_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_PLAIN_FORMS = {
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u200b\u200e\u200f\ufeff", ""),
    "\u2019": "'",
    **{chr(0xFEE0 + code): chr(code) for code in range(0x21, 0x7F)},  # full-width forms
}


class Group(NamedTuple):
    """The cells of one shape: where they are in the column, and a row of bytes for each."""

    shape: str
    positions: Integers
    characters: NDArray[np.uint8]

    @property
    def first(self) -> int:
        return int(self.positions[0])

    def integers(self, span: tuple[int, int]) -> Integers:
        """The whole number that each cell has at this span of the shape."""
        values = np.zeros(len(self.positions), np.int64)
        for place in range(*span):
            values *= 10
            values += self.characters[:, place] - ord("0")
        return values


def shape_of(cell: str) -> str:
    return _with_nines(_plain(cell)).strip()


def group_by_shape(cells: list[str], meter: Meter) -> Iterator[Group]:
    """The groups in order of first appearance. No cell may hold a NUL."""
    if not cells:
        return
    numbering: dict[str, int] = defaultdict(count().__next__)
    shape_numbers: list[int] = []
    encoded = bytearray()
    for start in meter.watch(range(0, len(cells), _BLOCK)):
        text = _plain("\0".join(cells[start : start + _BLOCK]))
        shape_numbers += map(numbering.__getitem__, _with_nines(text).split("\0"))
        # One byte for each character, so that a place in the shape is a place in the bytes.
        encoded += text.encode("ascii", "replace") + b"\0"
    # NumPy sorts narrow integers in linear time.
    numbers = np.array(shape_numbers, np.min_scalar_type(len(numbering)))
    by_shape = np.argsort(numbers, kind="stable")
    bounds = np.r_[0, np.cumsum(np.bincount(numbers))]

    characters = np.frombuffer(encoded, np.uint8)
    starts = np.r_[0, np.flatnonzero(characters == 0)[:-1] + 1]
    for padded, number in meter.watch(numbering.items()):
        shape = padded.strip()
        positions = by_shape[bounds[number] : bounds[number + 1]]
        indent = len(padded) - len(padded.lstrip())
        windows = sliding_window_view(characters, len(shape))
        yield Group(shape, positions, windows[starts[positions] + indent])


def _plain(text: str) -> str:
    if not text.isascii():
        for character, plain in _PLAIN_FORMS.items():
            text = text.replace(character, plain)
    return text


def _with_nines(text: str) -> str:
    return text.encode().translate(_DIGITS_AS_NINES).decode()
