"""Searches a target for modes: by climbing it, and first each of its terms.

In log(a + b), the wider term hides the narrower one everywhere but close to its peak, and far from
it that term underflows. Alone and as a logarithm, it can be climbed from anywhere.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Level, Node, ancestors
from smc_engine.compiler.translation import formula
from smc_engine.integration.densities import Density, Family
from smc_engine.results import Array
from smc_engine.runtime.blocks import BLOCK_NUMBERS, by_blocks
from smc_engine.runtime.machines import Evaluator
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.climbing import climb
from smc_engine.sampling.modes import LogDensity, ModeSearch, climbing_evaluations, first_scales

# The work on the terms, on the whole target's climbs, and on the draws of the widest sweep.
_TERM_SECONDS, _CLIMBING_SECONDS, _SWEEP_SECONDS = 0.5, 0.05, 0.3
_MAX_CLIMBERS, _MAX_TERMS, _TERM_ROUNDS = 64, 256, 30
_FIRST_DRAWS = 4000
_CHOICES = ("max", "log_add", "where")


def _summands(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        if (part := waiting.pop()).operation == "add":
            waiting += part.arguments
        else:
            yield part


def _terms(graph: Graph, total: Node) -> list[Node]:
    """The parts of `total` at whose peaks it may have a mode, the likeliest first."""
    exponents, others = list[Node](), list[Node]()
    for node in ancestors([total]):
        parts = node.arguments
        if node.operation == "exp":
            exponents += parts
        elif node.operation in _CHOICES:
            exponents += [part for part in parts[-2:] if part.operation not in _CHOICES]
        elif node.operation == "min":
            others += [graph.apply("negate", part) for part in parts]
        elif node.operation == "log" and parts[0].operation == "add":
            others += [graph.apply("log", part) for part in _summands(parts[0])]
    varying = [node for node in dict.fromkeys(exponents + others) if node.level == Level.VARYING]
    return [graph.sum(node) for node in varying[:_MAX_TERMS]]


class Survey:
    def __init__(self, target: Density, proposal: Family) -> None:
        graph, self._dimension = Graph(), target.dimension
        x = graph.input(0, target.dimension)
        total, base = target.log_density(graph, x), proposal.log_density(graph, x)

        def program(nodes: list[Node]) -> Program:
            """Climbs stay where the proposal has density, and take NaN for a wall."""
            text = "where(abs(base) < inf and height < inf, height, -inf)"
            rows = [formula(graph, text, {"base": base, "height": node}) for node in nodes]
            return assemble(graph, rows)

        terms, self._whole = _terms(graph, total), program([total])
        one = climbing_evaluations(self._dimension, 1)
        # A climber holds a point for each coordinate, which is too much in the highest dimensions.
        room = 2 * BLOCK_NUMBERS // self._dimension**2
        affordable = int(_TERM_SECONDS / (one * self._seconds(self._whole, len(terms))))
        self._term_count = min(len(terms), affordable, room)
        self._terms = program(terms[: self._term_count]) if self._term_count else None
        affordable = int(_CLIMBING_SECONDS / (one * self._seconds(self._whole)))
        self._climbers = min(max(affordable, 3 * (self._dimension <= 300)), _MAX_CLIMBERS, room)
        climbers = self._climbers + 2 * self._term_count
        self.seconds = climbers * one * self._seconds(self._whole)
        self.bytes = 8.0 * 8 * climbers * self._dimension * (self._dimension + climbers)

    def _seconds(self, program: Program, rows: int = 1) -> float:
        return 1e-9 * (program.nanoseconds + 8 * self._dimension + 2 * rows + 20)

    def _heights(self, program: Program, meter: Meter) -> Callable[[Array], Array]:
        evaluate = Evaluator(program)

        def heights(points: Array) -> Array:
            return evaluate(points, 0, meter.spend(1e-4 + self._seconds(program) * points.shape[1]))

        return heights

    def _term_peaks(self, program: Program, starts: Array, scales: Array, meter: Meter) -> Array:
        rows = self._heights(program, meter)

        def height(points: Array, terms: NDArray[np.intp]) -> Array:
            def own_rows(own: slice) -> list[Array]:
                return [np.take_along_axis(rows(points[:, own]), terms[None, own], 0)[0]]

            return by_blocks(own_rows, len(terms), meter.tick, 0, len(terms) * self._term_count)[0]

        return climb(height, starts, scales, _TERM_ROUNDS, shared=False).points

    def log_density(self, meter: Meter) -> LogDensity:
        """The target's, which is -inf where it overflows or the proposal has no density."""
        whole = self._heights(self._whole, meter)
        return lambda points: whole(points)[0]

    def run(self, draw: Callable[[int], Array], found: Array, meter: Meter) -> ModeSearch:
        """`draw` is the proposal's, and `found` are points where the target has mass."""
        search = ModeSearch(self.log_density(meter), draw)
        if self._terms:
            scales = first_scales(found[:, :500])
            starts = found[:, np.linspace(0, found.shape[1] - 1, self._term_count).astype(int)]
            search.climb_from(self._term_peaks(self._terms, starts, scales, meter), scales)
        if self._climbers:
            most = min(_SWEEP_SECONDS / self._seconds(self._whole), BLOCK_NUMBERS / self._dimension)
            search.run(min(_FIRST_DRAWS, math.ceil(most)), self._climbers, int(most))
        return search
