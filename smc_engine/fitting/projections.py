"""The parameters' values at many points, and the work and memory that they take."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph
from smc_engine.fitting.parameters import Charts, Space
from smc_engine.results import Array
from smc_engine.runtime.blocks import BLOCK_NUMBERS, Tick, by_blocks
from smc_engine.runtime.machines import Evaluator

_SUMMARY_SECONDS = 1.5e-7  # of one value: mostly sorting
_MAX_PASSES = 16  # over a sample, to get its values: more would take less memory, and longer


@functools.lru_cache(maxsize=32)
def _forward(charts: Charts, names: tuple[str, ...]) -> Program:
    graph = Graph()
    made = charts.write(graph, [graph.input(row) for row in range(len(charts.free))])
    return assemble(graph, [*(made.values[name] for name in names), made.log_prior])


class Projection(Space):
    """It computes only `names` and the free values. With arrays there can be thousands more."""

    def __init__(self, whole: Space, names: Sequence[str]) -> None:
        vars(self).update(vars(whole))
        wanted = {*names, *whole.free}
        self.names = [name for name in whole.names if name in wanted]
        if self.names != whole.names:
            self._forward = Evaluator(_forward(whole.charts, tuple(self.names)))


def summary_seconds(names: int, count: int) -> float:
    return names * (2e-4 + _SUMMARY_SECONDS * count)


def point_numbers(space: Space) -> int:
    """What drawing and scoring a point needs room for."""
    return 2 * len(space.names) + 4 * len(space.free) + 20


def _group_size(names: int, count: int) -> int:
    return min(names, max(BLOCK_NUMBERS // 4 // count, math.ceil(names / _MAX_PASSES)))


def sample_bytes(space: Space, count: int) -> float:
    """The most that a sample of `count` draws takes, as it grows and as it is described."""
    numbers = count * (2 * len(space.free) + _group_size(len(space.names), count) + 16)
    return 8 * (numbers + min(count * point_numbers(space), BLOCK_NUMBERS))


def value_rows(space: Space, points: Array, names: Sequence[str], tick: Tick) -> Iterator[Array]:
    """The values of each of `names` at `points`. Only a few rows are in memory at a time."""
    count = points.shape[1]
    size = _group_size(len(names), count)

    def rows_of(group: Sequence[str]) -> Array:
        def of_block(own: slice) -> list[Array]:
            return [space.rows(space.values(points[:, own])[0], group)]

        return by_blocks(of_block, count, tick, numbers=count * point_numbers(space))[0]

    for first in range(0, len(names), size):
        # Copies, so that the caller's last row does not keep its whole group alive.
        yield from map(np.copy, rows_of(names[first : first + size]))
