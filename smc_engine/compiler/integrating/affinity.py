"""Which nodes are affine in a set of unknowns, and their coefficients."""

import functools
import operator
from collections.abc import Iterable

from smc_engine.compiler.derivatives import Derivatives
from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.linear import Normals
from smc_engine.compiler.operations import OPERATIONS
from smc_engine.compiler.substitution import Substitution, Variation


class Affinity:
    """Sets of unknowns are bits, as in `Graph.leaves_of`.

    A zero second derivative would not do as the test: `floor` and comparisons have one too.
    `leaves` may grow, by unknowns that no node asked about so far depends on.
    """

    def __init__(self, graph: Graph, leaves: int) -> None:
        self._graph, self.leaves = graph, leaves
        self._known: dict[Node, tuple[int, int]] = {}
        self.products: list[tuple[int, int]] = []  # the two factors' leaves, of each one met

    def obstacles(self, node: Node) -> tuple[int, int]:
        """The leaves that the node is not affine in, and those that only multiply other leaves."""
        known = self._known
        for part in ancestors([node], known):
            certain = factors = 0
            reads = [self._graph.leaves_of([inner]) & self.leaves for inner in part.arguments]
            if any(reads):
                for inner in part.arguments:
                    certain, factors = certain | known[inner][0], factors | known[inner][1]
                # What would have to stand still, for each way in which the operation is affine.
                ways = OPERATIONS[part.operation].affine or ((),)
                first, *other = (
                    union(bits for k, bits in enumerate(reads) if k not in way) for way in ways
                )
                if not other:
                    certain |= first
                elif first and (second := other[0]):
                    certain, factors = certain | first & second, factors | first | second
                    self.products.append((first, second))
            known[part] = certain, factors
        return known[node]

    def holds(self, node: Node) -> bool:
        return not any(self.obstacles(node))


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


class DroppingZeros(Variation):
    """Drops the terms that zeros leave, which a graph must otherwise keep for the sake of NaN."""

    def copy(self, node: Node, arguments: list[Node]) -> Node:
        factors = {"multiply": arguments, "divide": arguments[:1]}.get(node.operation, ())
        return next((a for a in factors if a.is_literal(0)), None) or super().copy(node, arguments)


class AffineRows:
    """Turns a step's nodes that are affine in `leaves` into rows of `normals`."""

    def __init__(
        self, normals: Normals, source: Graph, image: Substitution, leaves: Iterable[Node]
    ) -> None:
        """`image` gets a stand-in for each leaf, which is there only to be differentiated in."""
        graph, self._normals, self._image = normals.graph, normals, image
        self._stand_ins = {leaf: graph.unknown() for leaf in leaves}
        image.images |= self._stand_ins
        self._derivatives = Derivatives(graph, self._stand_ins.values())
        zeros = dict.fromkeys(self._stand_ins, graph.literal(0))
        self._at_zero = DroppingZeros(image, source, source.leaves_of(zeros), zeros)
        self._rows: dict[Node, int] = {}  # by the node's image

    def bind(self, leaf: Node, row: int) -> None:
        self._rows[self._stand_ins[leaf]] = row

    def form(self, node: Node) -> tuple[Node, dict[int, Node]]:
        """The node's value where all leaves are 0, and its coefficient on each of their rows."""
        slopes = self._derivatives(self._image(node)).items()
        terms = {self._rows[leaf]: slope for leaf, slope in slopes if not slope.is_literal(0)}
        return self._at_zero(node), terms

    def row(self, node: Node) -> int:
        if (image := self._image(node)) not in self._rows:
            self._rows[image] = self._normals.add(*self.form(node))
        return self._rows[image]
