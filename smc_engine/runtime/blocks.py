"""NumPy work on many points, in blocks that are quick and small enough to be stopped between."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from smc_engine.results import Array

# Called between blocks. It reports progress, and stops the computation by raising.
Tick: TypeAlias = Callable[[], None]

# Blocks decide the order of random numbers, so their size follows from estimates, not the clock.
_BLOCK_SECONDS = 0.1
BLOCK_NUMBERS = 2**21


def unwatched() -> None:
    """The tick of work that nobody stops."""


def blocks(count: int, tick: Tick, seconds: float = 0, numbers: float = 0) -> Iterator[slice]:
    """Cuts up `count` items, which together take `seconds` and need room for `numbers`."""
    size = max(1, int(count / max(1, seconds / _BLOCK_SECONDS, numbers / BLOCK_NUMBERS)))
    for first in range(0, max(count, 1), size):
        tick()
        yield slice(first, min(first + size, count))


def by_blocks(
    compute: Callable[[slice], Sequence[Array]],
    count: int,
    tick: Tick,
    seconds: float = 0,
    numbers: float = 0,
) -> Sequence[Array]:
    """The arrays that `compute` gives for each block, joined along their last axis."""
    wholes: list[Array] = []
    for block in blocks(count, tick, seconds, numbers):
        parts = compute(block)
        if block == slice(0, count):
            return parts
        wholes = wholes or [np.empty((*part.shape[:-1], count)) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[..., block] = part
    return wholes
