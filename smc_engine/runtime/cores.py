"""Shares the processor between computations: each may borrow the cores that are idle."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import loky
import numpy as np

from smc_engine.kernels.jit import KERNELS, Kernel
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import COUNTER_STRIDE, DISMISSED, FIRST_RANGE, Team, share_out
from smc_engine.runtime import helpers

# Less work than this is done before a helper has woken up.
_WORTH_SHARING_SECONDS = 3e-4
MAX_THREADS = 256

SOLO = Team(size=1)  # a team of one has no state, so all threads can share it

_lock = threading.Lock()
_threads = 0  # not chosen yet
_busy = 0


def _start_afresh() -> None:
    global _lock, _busy
    _lock, _busy = threading.Lock(), 0


def set_threads(count: int) -> None:
    """Set how many threads computations use in all. Results do not depend on it."""
    global _threads
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"The number of threads must be from 1 to {MAX_THREADS}, not {count}.")
    _threads = count


def get_threads() -> int:
    """How many threads computations use: `SMC_THREADS`, or the cores within affinity and quota."""
    if not _threads:
        set_threads(int(os.environ.get("SMC_THREADS") or min(loky.cpu_count(), MAX_THREADS)))
    return _threads


def load_kernels() -> None:
    """Compile every kernel now, or read it from the cache, so that no computation waits for one."""
    for kernel in KERNELS:
        _ = kernel.address


@contextmanager
def team(members: int, seconds: float, kernel: Kernel = share_out) -> Iterator[Team]:
    """Up to `members` threads, the caller included, for about `seconds` of work in `kernel`."""
    global _busy
    _ = kernel.address  # compiled before any helper starts to spin
    wanted = members if seconds > _WORTH_SHARING_SECONDS else 1
    with _lock:
        size = max(1, min(wanted, get_threads() - _busy))
        _busy += size
    crew = SOLO
    try:
        if size > 1:
            counters = aligned(FIRST_RANGE + size * COUNTER_STRIDE, np.int64)
            crew = Team(size=min(size, 1 + helpers.recruit(_busy - 1)), counters=counters)
            helpers.join(crew)
        yield crew
    finally:
        if crew is not SOLO:
            crew.counters[DISMISSED] = 1
        with _lock:
            _busy -= size


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
