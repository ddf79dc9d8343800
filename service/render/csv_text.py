"""Columns to CSV that a spreadsheet opens without running any of it."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, repeat, zip_longest
from typing import Any

from service.tasks.json_text import BLOCK_VALUES, write_json
from smc_engine import Control, Cost

_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# Spreadsheets in many countries split at semicolons and tabs, even inside our quotes.
_FORMULA_INSIDE = re.compile(r"(?<=[;\t\r\n])(?=[ \"]*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def _as_text(text: str) -> str:
    """An apostrophe is the spreadsheets' own mark for text."""
    if _NUMBER.fullmatch(text):
        return text
    return ("'" if _FORMULA.match(text) else "") + _FORMULA_INSIDE.sub("'", text)


def _cell(value: Any) -> bytes:
    if not isinstance(value, str):
        value = "" if value is None else write_json(value).decode()
    text = _as_text(value)
    if _NEEDS_QUOTES.search(text):
        text = '"{}"'.format(text.replace('"', '""'))
    return text.encode(errors="replace")


def _is_numeric(column: Sequence[Any]) -> bool:
    return set(map(type, column)) <= {int, float, bool, type(None)}


def _number_rows(columns: Sequence[Sequence[Any]], block: int) -> Iterator[bytes]:
    """Cut out of JSON, which is several times quicker than `repr` and has the answer's digits."""
    rows = zip_longest(*columns)
    while some := tuple(islice(rows, block)):
        yield from write_json(some)[2:-2].replace(b"null", b"").split(b"],[")
    yield from repeat(b"," * (len(columns) - 1))


def write_csv(
    columns: Iterable[tuple[str, Sequence[Any]]], reliable: bool, control: Control
) -> bytes:
    """Every row ends with the verdict, so that a saved table still carries it."""
    names, values = zip(*columns, strict=True)
    count, block = max(map(len, values)), 1 + BLOCK_VALUES // len(names)
    parts: list[Iterator[bytes]] = []
    for numeric, neighbours in groupby(values, _is_numeric):
        if numeric:
            parts.append(_number_rows(list(neighbours), block))
        else:
            parts += (chain(map(_cell, column), repeat(b"")) for column in neighbours)
    verdict = repeat(b"true\r\n" if reliable else b"false\r\n", count)
    rows = map(b",".join, zip(*parts, verdict, strict=False))
    content = io.BytesIO()
    content.write(b",".join([*map(_cell, names), b"reliable\r\n"]))
    for start in range(0, count, block):
        content.writelines(islice(rows, block))
        control.claim(Cost(0, content.tell()))
        control.on_progress(start / count)
    return content.getvalue()
