"""JSON of any length, read and written in blocks, between which other threads run.

The libraries hold the interpreter lock for a whole call, which for the largest bodies is seconds.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json, to_json

# A block takes about a millisecond.
BLOCK_BYTES, BLOCK_VALUES = 200_000, 20_000
_DEEPEST = 100
_TOKEN = re.compile(rb'[ \t\r\n]*("(?:[^"\\]++|\\.)*+"|[-+.\w]+|.?)', re.DOTALL)
_ROW_OPENING = re.compile(rb"[ \t\r\n\[]{0,200}")


class _Reader:
    """Walks the objects, and leaves runs of a list's entries to the library."""

    def __init__(self, text: bytes) -> None:
        self._text, self._at = text, 0

    def document(self) -> Any:
        try:
            value = self._value(self._token(), 0)
            self._token(b"")
        except ValueError:
            place = "ends too early" if self._at == len(self._text) else "has a mistake"
            raise ValueError(f"it {place} at byte {self._at:,}") from None
        return value

    def _token(self, *expected: bytes) -> bytes:
        match = _TOKEN.match(self._text, self._at)
        assert match
        self._at = match.end()
        if expected and match[1] not in expected:
            raise ValueError
        return match[1]

    def _value(self, token: bytes, depth: int) -> Any:
        if depth > _DEEPEST:
            raise ValueError
        if token == b"[":
            return self._list(depth + 1)
        return self._object(depth + 1) if token == b"{" else from_json(token)

    def _object(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while (token := self._token()) != b"}" or members:
            if not isinstance(name := from_json(token), str):
                raise ValueError
            self._token(b":")
            members[name] = self._value(self._token(), depth)
            if self._token(b",", b"}") == b"}":
                break
        return members

    def _list(self, depth: int) -> list[Any]:
        entries: list[Any] = []
        guess_from = 0  # after a wrong guess, a block is read entry by entry
        while True:
            if self._at >= guess_from and (run := self._run()):
                entries += run
            elif (token := self._token()) == b"]" and not entries:
                return entries
            else:
                if self._at >= guess_from:
                    guess_from = self._at + BLOCK_BYTES
                entries.append(self._value(token, depth))
            if self._token(b",", b"]") == b"]":
                return entries

    def _run(self) -> list[Any]:
        """Guesses where entries end, from how deep the first is. A wrong guess does not parse."""
        text, start = self._text, self._at
        opening = _ROW_OPENING.match(text, start)
        assert opening
        closing = b"]" * opening[0].count(b"[")
        if (stop := text.find(closing + b"]", start, start + BLOCK_BYTES)) < 0:
            stop = text.rfind(closing + b",", start, start + BLOCK_BYTES)
        stop = max(stop + len(closing), start)
        try:
            run: list[Any] = from_json(b"[%b]" % text[start:stop])
        except ValueError:
            return []
        self._at = stop
        return run


def read_json(text: bytes) -> Any:
    """Raises ValueError, with the place of the mistake."""
    return from_json(text) if len(text) <= BLOCK_BYTES else _Reader(text).document()


def count_values(text: bytes) -> int:
    """Without reading it, and so with any commas and brackets in its strings."""
    blocks = (text[start : start + BLOCK_BYTES] for start in range(0, len(text), BLOCK_BYTES))
    return sum(len(block) - len(block.translate(None, b",[{")) for block in blocks)


def _at_once(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        value = np.ascontiguousarray(value)
    try:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # an echoed label may be a whole number past 64 bits
        return to_json(value, inf_nan_mode="null")


def _size(entry: Any) -> int:
    """About how many values it holds, by its first entries. An object may hold any number."""
    if isinstance(entry, np.ndarray):
        return entry.size
    if isinstance(entry, list) and entry:
        return len(entry) * _size(entry[0])
    return BLOCK_VALUES if isinstance(entry, dict) else 1


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict) and value:
        for place, (name, member) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if place else b"{", orjson.dumps(name))
            yield from _pieces(member)
        yield b"}"
    elif _size(value) >= BLOCK_VALUES and len(value):
        step = max(1, BLOCK_VALUES // _size(value[0]))
        for start in range(0, len(value), step):
            yield b"," if start else b"["
            if step == 1:
                yield from _pieces(value[start])
            else:
                yield _at_once(value[start : start + step])[1:-1]
        yield b"]"
    else:
        yield bytes(memoryview(_at_once(value)))  # without the spare room of orjson's buffer


def write_json(value: Any) -> bytes:
    """Of dicts, lists and arrays, with null for NaN and the infinities."""
    return b"".join(_pieces(value))
