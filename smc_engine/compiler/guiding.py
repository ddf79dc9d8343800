"""A step as (state, standard normal noise) → (next state, log-weight), and guides for that noise.

A guide gives the noise a normal law whose mean is linear in the state, and looks ahead by a
quadratic in the next state. Its numbers are further rows of the series' table.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from smc_engine.compiler.derivatives import Derivatives
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.integrating.forward import fold
from smc_engine.compiler.linear import triangle
from smc_engine.compiler.operations import SYSTEMS
from smc_engine.compiler.walk import noise_row

_DIFFERENCE = 1e-3  # relative; the second derivative, a difference of differences, keeps six digits


@dataclass(frozen=True)
class Steering:
    """What a guide acts on in a step, or at time 0."""

    steered: tuple[str, ...]  # the sites whose noise it draws,
    outlined: tuple[str, ...]  # and those that are drawn plainly, but whose spread it allows for
    states: tuple[str, ...]  # the carried rows that pass the noise on to later observations
    first_row: int  # in the table
    start: bool

    @property
    def noises(self) -> tuple[str, ...]:
        return *self.outlined, *self.steered

    @property
    def before(self) -> tuple[str, ...]:
        return () if self.start else self.states

    @property
    def table_rows(self) -> int:
        look_aheads = (2 - self.start) * (2 * len(self.states) + triangle(len(self.states)))
        noises = len(self.steered) * (1 + len(self.before)) + triangle(len(self.steered))
        return self.first_row + look_aheads + noises + 1


def _dot(graph: Graph, first: Node, pairs: Iterable[tuple[Node, Node]]) -> Node:
    for pair in pairs:
        first = graph.apply("add", first, graph.apply("multiply", *pair))
    return first


@dataclass(frozen=True)
class _LookAhead:
    centres: list[Node]
    slopes: list[Node]
    curvatures: list[list[Node]]

    @classmethod
    def read(cls, numbers: Iterator[Node], states: int) -> "_LookAhead":
        rows = [list(itertools.islice(numbers, 3 + state)) for state in range(states)]
        return cls([row[0] for row in rows], [row[1] for row in rows], [row[2:] for row in rows])

    def gaps(self, graph: Graph, states: Sequence[Node]) -> list[Node]:
        return [graph.apply("subtract", *pair) for pair in zip(states, self.centres, strict=True)]

    def logarithm(self, graph: Graph, states: Sequence[Node]) -> Node:
        gaps = self.gaps(graph, states)
        rows = zip(self.slopes, self.curvatures, strict=True)
        factors = (_dot(graph, slope, zip(row, gaps, strict=False)) for slope, row in rows)
        return _dot(graph, graph.literal(0), zip(gaps, factors, strict=True))


class Steer:
    """A guide's part in the filter's step. `kernels.guides.write_guide` fills its table."""

    def __init__(self, steering: Steering, graph: Graph, rows: Mapping[str, Node]) -> None:
        self._steering, self._graph = steering, graph
        self._numbers = map(graph.series, itertools.count(steering.first_row))
        self._before = [rows[name] for name in steering.before]
        self._old = _LookAhead.read(self._numbers, len(steering.before))
        self._new = _LookAhead.read(self._numbers, len(steering.states))
        self._log_ratio = graph.literal(0)

    @property
    def log_look_ahead(self) -> Node:
        """Before the step, when it is part of a particle's weight."""
        return self._old.logarithm(self._graph, self._before)

    def draw(self) -> dict[str, Node]:
        """The rows that give a walk its noise."""
        graph, numbers, names = self._graph, self._numbers, self._steering.steered
        gaps, noises = self._old.gaps(graph, self._before), {}
        standard = [graph.draw("draw_normal", (), 1) for _ in names]
        for position, name in enumerate(names):
            terms = zip([*gaps, *standard[position:]], numbers, strict=False)
            noises[noise_row(name)] = _dot(graph, next(numbers), terms)
        squares = [
            _dot(graph, graph.literal(0), ((z, z) for z in part))
            for part in (standard, noises.values())
        ]
        self._log_ratio = _dot(
            graph, next(numbers), [(graph.literal(0.5), graph.apply("subtract", *squares))]
        )
        return noises

    def weigh(self, new: Mapping[str, Node]) -> None:
        """Correct the weight for those draws, and put the new look-ahead in the old one's place."""
        graph = self._graph
        ahead = self._new.logarithm(graph, [new[name] for name in self._steering.states])
        change = graph.apply("subtract", ahead, self.log_look_ahead)
        graph.add_log_weight(graph.apply("add", self._log_ratio, change), None)


def take_cost(graph: Graph) -> Node:
    """Minus the log-weight that a step has added, in place of its effects. A failed check gives NaN."""
    added = [effect for effect in graph.effects if effect.operation == "add_log_weight"]
    scores = (
        graph.apply("where", e.guard, e.arguments[0], 0.0) if e.guard else e.arguments[0]
        for e in added
    )
    graph.effects.clear()
    return graph.apply("negate", fold(graph, "add", scores))


class _Derivatives(Derivatives):
    """Through integrated states too. Their algebra is one instruction, so it takes central differences."""

    def __init__(self, graph: Graph, variables: Iterable[Node]) -> None:
        super().__init__(graph, variables)
        self._shifted: dict[tuple[Node, Node], tuple[Node, Node, Node]] = {}

    def _shift(self, system: Node, variable: Node) -> tuple[Node, Node, Node]:
        graph, operands = self._graph, system.arguments
        slopes = {a: self._known[a][variable] for a in operands if variable in self._known[a]}

        def size(nodes: Iterable[Node]) -> Node:
            return fold(graph, "add", (graph.apply("abs", node) for node in nodes))

        scale = _dot(graph, size(slopes), [(graph.literal(1e-6), size(operands[1:]))])
        step = graph.apply("divide", scale, graph.apply("max", size(slopes.values()), 1e-100))
        self._known[step := graph.apply("multiply", step, _DIFFERENCE)] = {}

        def moved(by: Node) -> Node:
            shifted = (_dot(graph, a, [(by, slopes[a])]) if a in slopes else a for a in operands)
            return graph.system(system.operation, system.value, shifted)

        return moved(step), moved(graph.apply("negate", step)), graph.apply("add", step, step)

    def _chain(self, node: Node, inner: list[dict[Node, Node]]) -> dict[Node, Node]:
        graph = self._graph
        if node.operation in SYSTEMS:
            return {variable: node for terms in inner for variable in terms}
        if node.operation != "result":
            return super()._chain(node, inner)
        found = {}
        for variable, system in inner[0].items():
            if (system, variable) not in self._shifted:
                self._shifted[system, variable] = self._shift(system, variable)
            *systems, width = self._shifted[system, variable]
            change = graph.apply("subtract", *(graph.result(one, node.value) for one in systems))
            found[variable] = graph.apply("divide", change, width)
        return found


def expand(
    graph: Graph,
    variables: Sequence[Node],
    following: Sequence[Node],
    cost: Node,
    made: Iterable[Node],
) -> tuple[dict[int, Node], dict[int, Node]]:
    """The entries of a step's `moves` and `costs` (see `kernels.riccati`) that are not always 0.

    The curvature is exact in the values that the noises have `made` and in the states before. It
    leaves out that of the dynamics, which would often make it indefinite (Gauss–Newton).
    """
    size, places = len(variables), {variable: place for place, variable in enumerate(variables)}
    total, partial = _Derivatives(graph, variables), _Derivatives(graph, [*variables, *made])
    moves = {
        row * size + places[v]: slope
        for row, node in enumerate(following)
        for v, slope in total(node).items()
    }
    costs: dict[int, Node] = {}

    def add(sums: dict[int, Node], place: int, a: Node, b: Node) -> None:
        sums[place] = _dot(graph, sums.get(place, graph.literal(0)), [(a, b)])

    for point, slope in partial(cost).items():
        bends: dict[int, Node] = {}
        for other, curvature in partial(slope).items():
            for variable, factor in total(other).items():
                add(bends, places[variable], curvature, factor)
        for variable, factor in total(point).items():
            add(costs, size * size + places[variable], slope, factor)
            for column, bend in bends.items():
                if column <= places[variable]:
                    add(costs, places[variable] * size + column, factor, bend)
    return moves, costs
