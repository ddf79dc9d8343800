"""Columns to CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from pydantic_core import to_json

from smc_engine import Control, Cost

_BLOCK_CELLS = 25_000  # held as strings at a time
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# Spreadsheets in many countries split at semicolons and tabs, even inside our quotes.
_FORMULA_INSIDE = re.compile(r"(?<=[;\t\r\n])(?=[ \"]*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def _as_text(text: str) -> str:
    """An apostrophe is the spreadsheets' own mark for text."""
    if _NUMBER.fullmatch(text):
        return text
    return ("'" if _FORMULA.match(text) else "") + _FORMULA_INSIDE.sub("'", text)


def _cells(values: Sequence[Any]) -> list[str]:
    if values and set(map(type, values)) <= {int, float, bool, type(None)}:
        # Several times faster than `repr`, and the digits are those of the JSON answer.
        return to_json(values).decode()[1:-1].replace("null", "").split(",")
    texts = [
        value if isinstance(value, str) else "" if value is None else to_json(value).decode()
        for value in values
    ]
    safe = {text: _as_text(text) for text in set(texts)}
    return [safe[text] for text in texts]


def write_csv(
    columns: Iterable[tuple[str, Sequence[Any]]], reliable: bool, control: Control
) -> bytes:
    """Every row ends with the verdict, so that a saved table still carries it."""
    names, values = zip(*columns, strict=True)
    count, block = max(map(len, values)), 1 + _BLOCK_CELLS // len(names)
    content = io.BytesIO()
    with io.TextIOWrapper(content, "utf-8", "replace", newline="") as text:
        writer = csv.writer(text)
        writer.writerow([*map(_as_text, names), "reliable"])
        for start in range(0, count, block):
            cells = [_cells(column[start : start + block]) for column in values]
            verdict = [str(reliable).lower()] * min(block, count - start)
            writer.writerows(zip_longest(*cells, verdict, fillvalue=""))
            control.claim(Cost(0, content.tell()))
            control.on_progress(start / count)
        text.flush()
        return content.getvalue()
