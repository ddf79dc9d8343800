"""Where a one-dimensional density may have a jump or a mode that is too narrow for any grid.

Such a feature shows in the expression's terms long before it shows in their total: a spike at 37
needs a term such as x - 37, which has a zero there and is smooth. So the zeros and turning points
of the terms are searched for.
"""

import itertools

import numpy as np

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph, Level, Node
from smc_engine.integration.densities.families import Density
from smc_engine.results import Array
from smc_engine.runtime.blocks import blocks
from smc_engine.runtime.control import Control
from smc_engine.runtime.machines import Evaluator

MAX_TERMS, MAX_LANDMARKS = 1000, 2000  # the search's work grows as their product
_SUMS = ("add", "subtract")
_COMPARISONS = ("less", "less_equal", "equal", "not_equal", "between", "min", "max")
# These have their zeros and jumps where their arguments have them.
_INHERITING = ("multiply", "divide", "negate", "exp", "where", "both", "either", *_COMPARISONS)
_FEW = 8  # a term with more turning points oscillates, and counts only where the target has mass
_NEGLIGIBLE = 30.0  # below the largest log-mass between two points of the grid
_ZOOM, _ZOOM_ROUNDS = np.linspace(0, 1, 17), 18  # eightfold each, down to a float's resolution


class IntractableError(Exception):
    """Why a density cannot be normalized, as the end of a sentence."""


def _terms(graph: Graph) -> list[Node]:
    varying = [node for node in graph.nodes if node.level == Level.VARYING]
    # Where a long sum happens to be cut into parts means nothing.
    finished = {part for node in varying if node.operation not in _SUMS for part in node.arguments}
    terms = [
        node
        for node in varying
        if node.operation not in _INHERITING and (node.operation not in _SUMS or node in finished)
    ]
    for node in varying:
        if node.operation in _COMPARISONS:
            terms += [graph.apply("subtract", *two) for two in itertools.pairwise(node.arguments)]
    return [term for term in dict.fromkeys(terms) if term.level == Level.VARYING]


class Landmarks:
    def __init__(self, density: Density, control: Control) -> None:
        graph = Graph()
        total = density.log_density(graph, graph.input(0))
        if len(terms := _terms(graph)) > MAX_TERMS:
            raise IntractableError(f"its expression has over {MAX_TERMS:,} terms")
        self._evaluate, self._rows = Evaluator(assemble(graph, [total, *terms])), 1 + len(terms)
        self._control = control

    def _tick(self) -> None:
        self._control.on_progress(0)

    def _zoom(self, rows: Array, signs: Array, low: Array, high: Array) -> Array:
        """Between each low and high, where sign × |term| is least."""
        each = np.arange(len(rows))
        for _ in range(_ZOOM_ROUNDS):
            points = low[:, None] + (high - low)[:, None] * _ZOOM
            values = self._evaluate(points.reshape(1, -1), 0, self._control)
            own = values.reshape(self._rows, *points.shape)[rows.astype(int), each]
            best = np.where(np.isnan(own), np.inf, signs[:, None] * np.abs(own)).argmin(axis=1)
            low, high = (points[each, (best + side).clip(0, len(_ZOOM) - 1)] for side in (-1, 1))
        return np.asarray(points[each, best])

    def __call__(self, grid: Array) -> Array:
        """The landmarks that show on an ascending `grid`."""
        values = self._evaluate(grid[None], 0, self._control)
        masses = values[0, 1:-1] + np.log(grid[2:] - grid[:-2])
        massive = masses > masses.max(where=masses < np.inf, initial=-np.inf) - _NEGLIGIBLE
        brackets = []
        for row, sign in itertools.product(range(self._rows), (1, -1)):
            heights = np.where(np.isnan(values[row]), np.inf, sign * np.abs(values[row]))
            middle = heights[1:-1]
            dips = (middle < heights[:-2]) & (middle <= heights[2:]) & np.isfinite(middle)
            found = np.flatnonzero(dips if dips.sum() <= _FEW else dips & massive)
            brackets.append(np.broadcast_arrays(row, sign, grid[found], grid[found + 2]))
        table = np.hstack(brackets)
        if (count := table.shape[1]) > MAX_LANDMARKS:
            raise IntractableError(f"its terms have over {MAX_LANDMARKS:,} turning points")
        numbers = count * self._rows * len(_ZOOM)
        return np.hstack(
            [self._zoom(*table[:, own]) for own in blocks(count, self._tick, 0, numbers)]
            if count
            else [np.empty(0)]
        )
