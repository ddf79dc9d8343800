"""A distribution with its arguments in a graph: drawn from, scored, and checked."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from smc_engine.compiler.graph import Check, Graph, Node
from smc_engine.compiler.translation import formula
from smc_engine.language.distributions import NON_NEGATIVE, UNCHECKED, Constraint, Distribution
from smc_engine.language.lines import Line

# The golden ratio, and other numbers that fractions approach slowly and that are unrelated to it.
_LATTICE_STRIDES = ((math.sqrt(5) - 1) / 2, *(math.sqrt(prime) % 1 for prime in (2, 3, 13, 7, 11)))


def _require(
    graph: Graph, node: Node, constraint: Constraint, check: Check, guard: Node | None
) -> None:
    if constraint is not UNCHECKED:
        graph.require(node, constraint.low, constraint.high, check, guard)
    if constraint.whole:
        whole = graph.apply("equal", graph.apply("floor", node), node)
        graph.require(graph.apply("where", whole, 0.0, node), 0, 0, check, guard)


def require_all(graph: Graph, line: Line, values: Iterable[Node], guard: Node | None) -> None:
    """Check the line's own requirements, whose `values` these are, while `guard` holds."""
    for value, wanted in zip(values, line.requirements, strict=False):
        check = Check(wanted.subject, wanted.constraint.description, line.place, line.number)
        _require(graph, value, wanted.constraint, check, guard)


def draw_level(graph: Graph, lattice: int | None, width: int = 1) -> Node:
    """A uniform: quasi-random in the given dimension of the lattice, or else plainly random."""
    if lattice is None or lattice >= len(_LATTICE_STRIDES):
        return graph.draw("draw_uniform", (), width)
    operands = graph.literal(_LATTICE_STRIDES[lattice]), graph.literal(lattice)
    return graph.draw("draw_lattice", operands, width)


@dataclass(frozen=True)
class Law:
    graph: Graph
    distribution: Distribution
    arguments: dict[str, Node]
    place: str = ""  # for messages
    line: int | None = None
    width: int = 1

    @classmethod
    def of(
        cls, graph: Graph, line: Line, distribution: Distribution, arguments: Iterable[Node]
    ) -> "Law":
        named = dict(zip(distribution.parameters, arguments, strict=True))
        return cls(graph, distribution, named, line.place, line.number)

    def _formula(self, text: str, **names: Node) -> Node:
        return formula(self.graph, text, self.arguments | names, self.width)

    def check(self, *, scored: bool, guard: Node | None = None, blurred: bool = False) -> None:
        """Require valid arguments while `guard` holds.

        A point mass has no density to score, unless it is `blurred` by an integrated argument.
        """

        def require(node: Node, subject: str, constraint: Constraint) -> None:
            check = Check(subject, constraint.description, self.place, self.line, scored)
            _require(self.graph, node, constraint, check, guard)

        name = self.distribution.name
        for parameter, constraint in self.distribution.parameters.items():
            wanted = (
                NON_NEGATIVE
                if constraint.zero_when_drawn and (blurred or not scored)
                else constraint
            )
            require(self.arguments[parameter], f"{name}'s {parameter}", wanted)
        for text, (subject, constraint) in self.distribution.relations.items():
            require(self._formula(text), subject, constraint)

    def draw(self, *, lattice: int | None = None) -> Node:
        """Given a `lattice` dimension, through the quantile of quasi-random points, if there is one."""
        lattice = lattice if self.distribution.quantile else None
        if self.distribution.sampler and lattice is None:
            return self._formula(self.distribution.sampler)
        levels = draw_level(self.graph, lattice, self.width)
        return self._formula(self.distribution.quantile, u=levels)

    def at(self, noise: Node) -> Node:
        """The draw that a standard normal `noise` makes or, if the law has no such form, its outline."""
        if self.distribution.of_noise:
            return self._formula(self.distribution.of_noise, z=noise)
        centre, spread = self.distribution.outline
        return self._formula(
            centre if noise.is_literal(0) else f"{centre} + ({spread}) * z", z=noise
        )

    def log_density(self, value: Node) -> Node:
        return self._formula(self.distribution.log_density, x=value)

    def support(self) -> tuple[Node, Node]:
        low, high = self.distribution.support
        return self._formula(low), self._formula(high)

    def score(self, value: Node, guard: Node | None) -> Node:
        """The log-density of an observation, checked while `guard` holds."""
        self.check(scored=True, guard=guard)
        score, subject = self.log_density(value), "the observation's log-density"
        check = Check(subject, "below infinity", self.place, self.line, scored=True)
        self.graph.require(score, -math.inf, sys.float_info.max, check, guard)
        return score

    def weigh(self, value: Node, guard: Node | None) -> None:
        """Add the density at `value` to the particles' log-weights while `guard` holds."""
        self.graph.add_log_weight(self.score(value, guard), guard)
