"""Rows from a text file: decode it, find its separator and split it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from bs4 import UnicodeDammit

from service.problems import Problem
from service.series.kinds import VALUES, counts_up, kind_of
from service.series.schema import Separator, SeriesQuery
from service.series.table import Meter, Row, Sheet, quoted, too_wide
from smc_engine import Cost

# In order of preference, where two explain a file equally well. Text holds no NUL.
_DELIMITERS: dict[Separator, str] = {
    "tab": "\t",
    "semicolon": ";",
    "pipe": "|",
    "comma": ",",
    "space": " ",
    "none": "\0",
}
_MARKS: tuple[Separator, ...] = ("tab", "semicolon", "pipe", "comma")
_LONGEST_LINE = 1_000_000
_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 200_000
_SEPARATOR_LINE = re.compile(r'"?sep=([\t;|, ])', re.IGNORECASE)
_COMMENT_MARK = re.compile(r"^# +")
_MARKUP = re.compile(
    r"\s*<(!doctype|html|head|body|table|div|meta|script|\?xml|!--)", re.IGNORECASE
)
_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{]|\[[-0-9.,\s]+\]\s*$)')


def read_text(data: bytes, query: SeriesQuery, meter: Meter) -> Sheet:
    height = max(data.count(b"\n"), data.count(b"\r"))
    meter.add(Cost(2e-8 * len(data) + 1e-6 * height, 6 * len(data) + 320 * height))
    if not data or data.isspace():
        detail = "The file is empty. Send it as the body, as with curl --data-binary @FILE."
        raise Problem(422, "no_data", detail)
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text:
        raise Problem(
            422,
            "unsupported_file",
            "The file is neither an XLSX workbook nor text in UTF-8, UTF-16 or Windows-1252. "
            "Save it as CSV UTF-8 or as XLSX.",
        )
    start = text[:_SAMPLE_CHARACTERS]
    _refuse_other_formats(start)
    separator = query.separator or _declared_separator(start) or _find_separator(start, query)
    encoded = text.encode()  # StringIO would hold four bytes for each character

    def rows() -> Iterator[Row]:
        return _rows(chain.from_iterable(meter.watch(_batches(encoded))), separator)

    lines = io.StringIO(start, newline="").readlines() if separator == "space" else ()
    return Sheet(rows, height, decoded.original_encoding, separator, lines=lines)


def _batches(encoded: bytes) -> Iterator[list[str]]:
    """The lines, some at a time. One that is too long is refused before it is split."""
    stream = io.TextIOWrapper(io.BytesIO(encoded), "utf-8", newline="")
    number = 0
    while lines := stream.readlines(2**15):
        number += len(lines)
        if len(lines[-1]) > _LONGEST_LINE:
            raise too_wide(number, f"{len(lines[-1]):,} characters", _LONGEST_LINE)
        yield lines


def _refuse_other_formats(start: str) -> None:
    if _MARKUP.match(start):
        cause = "an HTML or XML page, which a download gives when it fails or needs a login"
    elif _JSON.match(start):
        cause = "JSON"
    elif start.startswith("--") and "content-disposition: form-data" in start[:300].lower():
        cause = "a form upload. The file itself must be the body, as with curl --data-binary @FILE"
    else:
        return
    detail = f"Row 1 starts with {quoted(start[:40])}: the body is not a table but {cause}."
    raise Problem(422, "not_a_table", detail, row=1)


def _rows(lines: Iterable[str], separator: Separator) -> Iterator[Row]:
    if separator == "space":
        lines = (_COMMENT_MARK.sub("#", line.strip().replace("\t", " ")) for line in lines)
    elif separator == "none":
        lines = ("" if line.isspace() else line for line in lines)
    # Unless the reader is strict, one stray quote swallows the rows after it.
    reader = csv.reader(lines, delimiter=_DELIMITERS[separator], skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise Problem(
            422,
            "malformed_csv",
            f"Row {number + 1} cannot be split into fields ({error}). Look there for a quotation "
            "mark that is never closed, or name the right separator with separator=.",
            row=number + 1,
            override="separator",
        ) from None


def _declared_separator(start: str) -> Separator | None:
    match = _SEPARATOR_LINE.match(start)
    return next((name for name, mark in _DELIMITERS.items() if match and mark == match[1]), None)


def _find_separator(start: str, query: SeriesQuery) -> Separator:
    """The separator under which most of the text reads as numbers and dates."""
    lines = list(islice(io.StringIO(start, newline=""), _SAMPLE_LINES))
    splits: dict[Separator, list[list[str]]] = {}
    for separator in _DELIMITERS:
        splits[separator] = []
        with suppress(Problem):
            splits[separator].extend(cells for _, cells in _rows(lines, separator))

    def explained(separator: Separator) -> int:
        rows = (cells for cells in splits[separator] if len(cells) > 1 or separator == "none")
        values = (cell for cells in rows for cell in cells if kind_of(cell) in VALUES)
        return sum(len(cell.strip()) + 1 for cell in values)

    scores = {separator: explained(separator) for separator in _DELIMITERS}
    # Spaces also stand inside titles, notes and timestamps, so they must win by a wide margin.
    if any(scores[separator] for separator in _MARKS):
        scores["space"] //= 2
    if any(scores[separator] and _has_header(splits[separator]) for separator in _MARKS):
        scores["space"] = 0
    best = max(scores, key=scores.__getitem__)
    if best == "none" and scores["comma"]:
        best = "comma"
    if best in ("comma", "space") and 0 < 0.9 * scores[best] <= scores["none"]:
        return _one_column_or_several(splits["none"], best, query)
    return best


def _has_header(rows: list[list[str]]) -> bool:
    """Whether names stand right above rows that nearly all have as many fields."""
    rows = [cells for cells in rows if cells]
    start = next(at for at, cells in enumerate(rows) if any(kind_of(c) in VALUES for c in cells))
    width = len(rows[start - 1]) if start else 0
    fitting = sum(len(cells) == width for cells in rows[start:])
    return width > 1 and fitting > 0.8 * (len(rows) - start)


def _one_column_or_several(
    lines: list[list[str]], separator: Separator, query: SeriesQuery
) -> Separator:
    """Settle lines such as `100,5`, which read both as one value and as two."""
    mark = _DELIMITERS[separator]
    texts = [cells[0].strip() if cells else "" for cells in lines]
    values = [text for text in texts if kind_of(text) in VALUES]
    first = texts.index(values[0])
    header = next(filter(None, reversed(texts[:first])), None)
    widths = {value.count(mark) for value in values}
    if kind_of(values[0]) != "number":
        return "none"
    has_names = values[0] == ",0" or (header and header.count(mark) == max(widths) > 0)
    if separator == "comma" and has_names:  # ",0" is the header of a pandas series with no name
        return "none" if query.decimal == "comma" else separator
    if len(widths) > 1 or (header and mark not in header and query.decimal):
        return "none"
    if counts_up([value.split(mark)[0] for value in values]) and query.decimal != "comma":
        return separator
    if (header and mark not in header) or (separator == "comma" and query.decimal == "comma"):
        return "none"
    raise Problem(
        422,
        "ambiguous_separator",
        f"Row {first + 1}: {quoted(values[0])} may be one number or several. "
        f"Set separator=none for one column or separator={separator} for several.",
        row=first + 1,
        override="separator",
    )
