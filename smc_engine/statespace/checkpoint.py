"""A filter's state as text, so that a client can go on later and no server need remember it.

Base64 of: a version byte, the header's length (4 bytes), the header as JSON, little-endian float64
rows (log-weights, then the method's carried rows), and 16 bytes of SHA-256 over all that. The digest
catches damage only. Anyone can forge one, so everything is checked before a kernel sees it.
"""

import base64
import hashlib
import json
import math
from dataclasses import asdict, dataclass
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.results import Array, Problem
from smc_engine.statespace.state import FilterState, Window

VERSION = 2
_DIGEST_BYTES = 16
_HEADER_START = 5


@dataclass(frozen=True)
class Header:
    equations: str
    theta: dict[str, float]
    observed: list[str]
    carried: list[str]
    count: int
    method: str  # the one that ran
    resampling: str
    ess_threshold: float
    seed: int
    steps: int
    last_label: str | None
    log_likelihood: float
    # The open window of the log-likelihood's error:
    batch_ends: list[int]
    batch_shares: list[float]
    batch_gains: list[float]
    closed_squares: float
    problems: list[Problem]  # those that still spoil the log-likelihood
    # Since version 2:
    asked_count: int  # an exact filter has one particle, whatever was asked for
    asked_method: str
    integrating: bool
    gaps: list[str]  # the observed variables that have been missing, which the rows depend on


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    values: Array
    log_weights: Array

    @property
    def state(self) -> FilterState:
        header = self.header
        window = Window(
            header.batch_ends, header.batch_shares, header.batch_gains, header.closed_squares
        )
        rows = dict(zip(header.carried, self.values, strict=True))
        return FilterState(header.steps, rows, self.log_weights, header.log_likelihood, window)


def damaged(cause: str) -> SmcError:
    return SmcError(
        f"resume is not a valid checkpoint: {cause}. Send a response's `checkpoint` whole and unchanged.",
        code="invalid_checkpoint",
    )


def _digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_DIGEST_BYTES]


def encode(checkpoint: Checkpoint) -> str:
    header = json.dumps(asdict(checkpoint.header)).encode()
    rows = np.vstack([checkpoint.log_weights, checkpoint.values]).astype("<f8", copy=False)
    body = bytes([VERSION]) + len(header).to_bytes(4, "little") + header + rows.tobytes()
    return base64.b64encode(body + _digest(body)).decode()


def _read(value: Any, kind: Any) -> Any:
    """`value` as the annotated type `kind`, or a TypeError."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind in (Header, Problem):
        return kind(
            **{name: _read(value[name], hint) for name, hint in get_type_hints(kind).items()}
        )
    if origin is list and isinstance(value, list):
        return [_read(item, parts[0]) for item in value]
    if origin is dict and isinstance(value, dict):
        return {_read(key, str): _read(item, parts[1]) for key, item in value.items()}
    if type(None) in parts:
        return None if value is None else _read(value, parts[0])
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise TypeError
    if kind is str:
        value.encode()  # JSON can spell lone surrogates, which no response could hold
    return value


def _upgraded(header: Any, version: int) -> Any:
    if version == 1:  # it knew only methods that draw every state
        asked = {"asked_count": header["count"], "asked_method": header["method"]}
        header = header | asked | {"integrating": False, "gaps": []}
    return header


def decode(text: str) -> Checkpoint:
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        raise damaged("it is cut short or holds foreign characters") from None
    body, digest = raw[:-_DIGEST_BYTES], raw[-_DIGEST_BYTES:]
    if len(body) < _HEADER_START or digest != _digest(body):
        raise damaged("its checksum does not match")
    if not 1 <= body[0] <= VERSION:
        raise damaged(f"it has format version {body[0]}, and this release reads up to {VERSION}")
    end = _HEADER_START + int.from_bytes(body[1:_HEADER_START], "little")
    try:
        header: Header = _read(_upgraded(json.loads(body[_HEADER_START:end]), body[0]), Header)
        rows = np.frombuffer(body, "<f8", offset=end).reshape(1 + len(header.carried), header.count)
    except (KeyError, TypeError, ValueError, RecursionError):
        raise damaged("its contents are malformed") from None
    if header.count < 1 or not math.isfinite(rows[0].max()):
        raise damaged("it holds no valid weights")
    if not 0 < header.steps < 2**52 or header.closed_squares < 0:
        raise damaged("its totals are out of range")
    return Checkpoint(header, rows[1:], rows[0])


def checkpoint_steps(text: str) -> int:
    """How many steps lie behind a checkpoint."""
    return decode(text).header.steps
