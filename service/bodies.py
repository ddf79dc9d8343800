"""A request's body: it must keep arriving, and may be compressed or marked with its encoding."""

import asyncio
import json
import zlib
from collections.abc import AsyncIterator
from typing import Any

from starlette.requests import Request

from service.problems import Problem
from service.settings import Settings
from service.tasks.json_text import read_json

# A transfer that moves less than this in SMC_STALL_SECONDS has stalled.
PIECE_BYTES = 256_000
_GZIP_SIGNATURE = b"\x1f\x8b"
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_COMPRESSED = ("gzip", "x-gzip", "deflate")


def _too_large(limit: int, size: str) -> Problem:
    detail = f"The limit on a body is {limit:,} bytes (SMC_MAX_BODY_BYTES), and this has {size}."
    return Problem(413, "body_too_large", detail)


def read_body(request: Request, settings: Settings) -> AsyncIterator[bytes]:
    """In pieces, so that the reader can count each before the next is there."""
    limit, length = settings.max_body_bytes, request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limit:
        raise _too_large(limit, f"{int(length):,}")
    pieces = _arriving(request, settings.stall_seconds, limit)
    coding = ", ".join(request.headers.getlist("content-encoding")).lower()
    if coding in ("", "identity"):
        return pieces
    if coding in _COMPRESSED:
        return _unpacked(pieces, coding, limit)
    detail = f"The Content-Encoding is {coding[:60]!r}. Send the body plain, or as gzip or deflate."
    raise Problem(415, "unsupported_encoding", detail, {"Accept-Encoding": "gzip, deflate"})


async def _arriving(request: Request, seconds: float, limit: int) -> AsyncIterator[bytes]:
    stream, now = request.stream(), asyncio.get_running_loop().time
    deadline, size, size_then = now() + seconds, 0, 0
    try:
        while True:
            async with asyncio.timeout_at(deadline):
                piece = await anext(stream, None)
            if piece is None:
                return
            if (size := size + len(piece)) > limit:
                raise _too_large(limit, "more than that")
            if piece:
                yield piece
            if size >= size_then + PIECE_BYTES:
                deadline, size_then = now() + seconds, size
    except TimeoutError:
        detail = (
            f"The body has stalled: in {seconds:g} s (SMC_STALL_SECONDS) it neither ended nor "
            f"grew by {PIECE_BYTES:,} bytes."
        )
        raise Problem(408, "body_stalled", detail, {"Connection": "close"}) from None


async def _unpacked(pieces: AsyncIterator[bytes], coding: str, limit: int) -> AsyncIterator[bytes]:
    def damaged(why: object) -> Problem:
        detail = f"The body is not the {coding} that its Content-Encoding names: {why}."
        return Problem(400, "invalid_encoding", detail)

    member, size = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    async for packed in pieces:
        while packed:
            if member.eof:  # a gzip stream may have several
                member = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = member.decompress(packed, PIECE_BYTES)
            except zlib.error as error:
                raise damaged(str(error).rpartition(": ")[2]) from None
            if (size := size + len(piece)) > limit:
                raise _too_large(limit, "more than that when unpacked")
            if piece:
                yield piece
            packed = member.unused_data if member.eof else member.unconsumed_tail
            await asyncio.sleep(0)  # other requests get their turn
    if not member.eof:
        raise damaged("it ends too early")


def as_utf8(body: bytes) -> bytes:
    """JSON without a byte-order mark. Windows tools write one, and some write UTF-16."""
    if body.startswith(_GZIP_SIGNATURE):
        detail = "The body is gzip, not JSON. Add the header `Content-Encoding: gzip`."
        raise Problem(400, "invalid_json", detail)
    if (encoding := json.detect_encoding(body)) == "utf-8":
        return body
    try:
        return body.decode(encoding).encode()
    except UnicodeError as error:
        raise _not_json(error) from None


def as_json(body: bytes) -> Any:
    try:
        return read_json(as_utf8(body))
    except ValueError as error:
        raise _not_json(error) from None


def _not_json(error: ValueError) -> Problem:
    return Problem(400, "invalid_json", f"The body is not JSON: {error}.")
