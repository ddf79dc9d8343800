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
from smc_engine.compiler.translation import formula
from smc_engine.compiler.walk import noise_row

_DIFFERENCE = 1e-3  # relative; the second derivative, a difference of differences, keeps six digits


@dataclass(frozen=True)
class Steering:
    """What a guide acts on in a step, or at time 0."""

    steered: tuple[str, ...]  # the sites whose noise it draws,
    outlined: tuple[str, ...]  # and those that are drawn plainly, but whose spread it allows for
    states: tuple[str, ...]  # the carried rows that pass the noise on to later observations
    integrated: int  # the last so many of those hold the laws of integrated states
    probabilities: frozenset[str]  # rows that hold a logarithm, whose exponential is the state
    first_row: int  # in the table
    start: bool

    @property
    def noises(self) -> tuple[str, ...]:
        return *self.outlined, *self.steered

    @property
    def before(self) -> tuple[str, ...]:
        return () if self.start else self.states

    def state(self, graph: Graph, name: str, rows: Mapping[str, Node]) -> Node:
        """The future is linear in a probability, and far from quadratic in its logarithm."""
        return graph.apply("exp", rows[name]) if name in self.probabilities else rows[name]

    @property
    def bent(self) -> int:
        return 0 if self.start else self.integrated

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

    def added(self, graph: Graph, total: Node, states: Sequence[Node], sign: float = 1) -> Node:
        """`total`, and `sign` times the look-ahead's logarithm."""
        gaps = self.gaps(graph, states)
        for gap, slope, row in zip(gaps, self.slopes, self.curvatures, strict=True):
            first, *rest = (graph.apply("multiply", sign, number) for number in (slope, *row))
            total = _dot(graph, total, [(gap, _dot(graph, first, zip(rest, gaps, strict=False)))])
        return total


class Steer:
    """A guide's part in the filter's step. `kernels.guides.write_guide` fills its table."""

    def __init__(self, steering: Steering, graph: Graph, rows: Mapping[str, Node]) -> None:
        self._steering, self._graph = steering, graph
        self._numbers = map(graph.series, itertools.count(steering.first_row))
        self._before = [steering.state(graph, name, rows) for name in steering.before]
        self._old = _LookAhead.read(self._numbers, len(steering.before))
        self._new = _LookAhead.read(self._numbers, len(steering.states))
        self._log_ratio = graph.literal(0)

    @property
    def log_look_ahead(self) -> Node:
        """Before the step, when it is part of a particle's weight."""
        return self._old.added(self._graph, self._graph.literal(0), self._before)

    def draw(self) -> dict[str, Node]:
        """The rows that give a walk its noise."""
        graph, numbers, names = self._graph, self._numbers, self._steering.steered
        gaps, noises = self._old.gaps(graph, self._before), {}
        # What a normal guide misses is mostly skew, which cancels between opposite paths.
        standard = [graph.draw("draw_antithetic_normal", (), 1) for _ in names]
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
        total = self._old.added(graph, self._log_ratio, self._before, -1)
        graph.add_log_weight(
            self._new.added(
                graph,
                total,
                [self._steering.state(graph, name, new) for name in self._steering.states],
            ),
            None,
        )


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
            sizes = (formula(graph, "where(a == a, abs(a), 0)", {"a": node}) for node in nodes)
            return fold(graph, "add", sizes)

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
    bent: int,
    cost: Node,
    made: Iterable[Node],
) -> tuple[dict[int, Node], dict[int, Node]]:
    """The entries of a step's `moves` and `costs` (see `kernels.riccati`) that are not always 0.

    Curvatures are exact in the values that the noises have `made` and in the states before. They
    leave out that of the dynamics, which would often make them indefinite (Gauss–Newton). The last
    `bent` states are the exception: an integrated state's law moves by the observations' own densities.
    """
    size, places = len(variables), {variable: place for place, variable in enumerate(variables)}
    total, partial = _Derivatives(graph, variables), _Derivatives(graph, [*variables, *made])

    def add(sums: dict[int, Node], place: int, a: Node, b: Node) -> None:
        sums[place] = _dot(graph, sums.get(place, graph.literal(0)), [(a, b)])

    def chained(parts: Mapping[Node, Node], first: int = 0) -> dict[int, Node]:
        """From derivatives in the values that were made, which are few, to those in the variables."""
        found: dict[int, Node] = {}
        for point, part in parts.items():
            for variable, factor in total(point).items():
                add(found, first + places[variable], part, factor)
        return found

    def curvatures(node: Node, first: int) -> dict[int, Node]:
        found: dict[int, Node] = {}
        slopes = partial(node)
        for point in slopes:
            # Each mixed derivative is taken in one order only.
            pairs = {other: sorted((point, other), key=lambda n: n.order) for other in slopes}
            bends = chained(
                {k: partial(slopes[a])[b] for k, (a, b) in pairs.items() if b in partial(slopes[a])}
            )
            for variable, factor in total(point).items():
                for column in (column for column in bends if column <= places[variable]):
                    add(found, first + places[variable] * size + column, factor, bends[column])
        return found

    moves: dict[int, Node] = {}
    for row, node in enumerate(following):
        moves |= chained(partial(node), row * size)
    for number, node in enumerate(following[len(following) - bent :]):
        moves |= curvatures(node, (len(following) + number * size) * size)
    return moves, curvatures(cost, 0) | chained(partial(cost), size * size)
