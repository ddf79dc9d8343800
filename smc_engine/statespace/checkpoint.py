"""A filter's state as text, so that a client can go on later and no server need remember it.

Base64 of: a version byte, the header's length (4 bytes), the header as JSON, little-endian float64
numbers, and 16 bytes of SHA-256 over all that. The numbers are the state's rows (log-weights, then
the method's carried rows), the same for each earlier state, and the rows of the series that is held.
The digest catches damage only. Anyone can forge one, so everything is checked before a kernel sees it.
"""

import base64
import hashlib
import json
import math
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.results import Array, Problem
from smc_engine.statespace.degeneracy import RECOVERY
from smc_engine.statespace.state import MAX_EARLIER_STATES, FilterState, Past, Record, Window

VERSION = 2
_DIGEST_BYTES = 16
_HEADER_START = 5


@dataclass(frozen=True)
class EarlierState:
    steps: int
    log_likelihood: float
    window: Window


@dataclass(frozen=True)
class StoredPast:
    """A `Past` without its arrays."""

    steps_before: int
    states: list[EarlierState]
    record: Record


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
    growing: bool  # whether N was left for the filter to choose
    unsettled: float  # see `degeneracy.Degeneracy`
    past: StoredPast | None


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    state: FilterState


def stored_past(past: Past | None) -> StoredPast | None:
    if not past:
        return None
    states = [EarlierState(s.steps, s.log_likelihood, s.window) for s in past.states if s.window]
    return StoredPast(past.steps_before, states, past.record)


def damaged(cause: str) -> SmcError:
    return SmcError(
        f"resume is not a valid checkpoint: {cause}. Send a response's `checkpoint` whole and unchanged.",
        code="invalid_checkpoint",
    )


def _digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_DIGEST_BYTES]


def encode(checkpoint: Checkpoint) -> str:
    header = json.dumps(asdict(checkpoint.header)).encode()
    state, past = checkpoint.state, checkpoint.state.past
    rows = [
        row
        for one in (state, *(past.states if past else ()))
        for row in (one.log_weights, *one.rows.values())
    ]
    numbers = np.concatenate([*rows, *(past.series if past else ())]).astype("<f8", copy=False)
    body = bytes([VERSION]) + len(header).to_bytes(4, "little") + header + numbers.tobytes()
    return base64.b64encode(body + _digest(body)).decode()


def _read(value: Any, kind: Any) -> Any:
    """`value` as the annotated type `kind`, or a TypeError."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind):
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
        header = header | asked | {"integrating": False, "gaps": [], "growing": False, "past": None}
        header["unsettled"] = RECOVERY * any(
            p["code"] in ("low_ess", "few_lineages") for p in header["problems"]
        )
    return header


def _state(header: Header, stored: EarlierState, rows: Array) -> FilterState:
    if not 0 <= header.unsettled <= 2 * RECOVERY:
        raise damaged("its totals are out of range")
    if header.count < 1 or not math.isfinite(rows[0].max()):
        raise damaged("it holds no valid weights")
    if not 0 < stored.steps <= header.steps < 2**52 or stored.window.closed_squares < 0:
        raise damaged("its totals are out of range")
    named = dict(zip(header.carried, rows[1:], strict=True))
    return FilterState(stored.steps, named, rows[0], stored.log_likelihood, stored.window)


def _whole_state(header: Header, numbers: Array) -> FilterState:
    window = Window(
        header.batch_ends, header.batch_shares, header.batch_gains, header.closed_squares
    )
    past, now = header.past, EarlierState(header.steps, header.log_likelihood, window)
    stored, rows = [now, *(past.states if past else ())], 1 + len(header.carried)
    clouds, series = np.split(numbers, [len(stored) * rows * header.count])
    pairs = zip(stored, clouds.reshape(len(stored), rows, header.count), strict=True)
    state, *earlier = (_state(header, *pair) for pair in pairs)
    if not past:
        if len(series):
            raise damaged("its contents are malformed")
        return state
    steps = [0, past.steps_before, *(one.steps for one in earlier), header.steps]
    if steps != sorted(steps) or len(earlier) > MAX_EARLIER_STATES:
        raise damaged("its earlier states are out of order")
    held = header.steps - past.steps_before
    series = series.reshape(len(series) // held if held else 0, held)
    return replace(state, past=Past(series, past.steps_before, tuple(earlier), past.record))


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
        return Checkpoint(header, _whole_state(header, np.frombuffer(body, "<f8", offset=end)))
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise damaged("its contents are malformed") from None


def checkpoint_steps(text: str) -> int:
    """How many steps lie behind a checkpoint."""
    return decode(text).header.steps
