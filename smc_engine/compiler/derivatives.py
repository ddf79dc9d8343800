"""Derivatives of a graph, as more nodes of the same graph. Apply them twice for the second."""

from collections.abc import Iterable

from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.operations import OPERATIONS
from smc_engine.compiler.translation import formula


class Derivatives:
    """Sparse forward differentiation in `variables`, which are scalar nodes.

    Going forwards, a `where` picks between two finished derivatives, so a NaN in the branch not
    taken stays there. Going backwards it would be multiplied by 0 instead.

    A slope can be infinite where the value is finite, as that of sqrt(max(x, 0)) at a negative x
    would be but for the inner 0. So past the affine operations, the chain rule lets a 0 win.
    """

    def __init__(self, graph: Graph, variables: Iterable[Node]) -> None:
        self._graph = graph
        self._known = {variable: {variable: graph.literal(1)} for variable in variables}
        self._curved: set[Node] = set()  # those whose derivatives came through such a product

    def __call__(self, node: Node) -> dict[Node, Node]:
        """The derivative in each variable. One that is left out is 0 wherever it exists."""
        for part in ancestors([node], self._known):
            inner = [self._known[argument] for argument in part.arguments]
            self._known[part] = self._chain(part, inner) if any(inner) else {}
        return self._known[node]

    def _formula(self, text: str, node: Node) -> Node:
        names = dict(zip("abc", node.arguments, strict=False), r=node)
        return names.get(text) or formula(self._graph, text, names)

    def _chain(self, node: Node, inner: list[dict[Node, Node]]) -> dict[Node, Node]:
        operation, apply = OPERATIONS[node.operation], self._graph.apply
        if not self._curved.isdisjoint(node.arguments):
            self._curved.add(node)
        if operation.picks:
            test, (first, second) = self._formula(operation.picks, node), inner[-2:]
            return {
                variable: apply("where", test, first.get(variable, 0.0), second.get(variable, 0.0))
                for variable in first | second
            }
        if operation.partials is None:
            raise ValueError(f"{node.operation} has no derivative.")
        total: dict[Node, Node] = {}
        for place, (text, terms) in enumerate(zip(operation.partials, inner, strict=True)):
            if not (text and terms):
                continue
            if text != "1":
                if not any(place in places for places in operation.affine):
                    self._curved.add(node)
                product = "strong_multiply" if node in self._curved else "multiply"
                partial = self._formula(text, node)
                terms = {
                    variable: partial if term.is_literal(1) else apply(product, partial, term)
                    for variable, term in terms.items()
                }
            shared = [variable for variable in terms if variable in total] if total else ()
            sums = {variable: apply("add", total[variable], terms[variable]) for variable in shared}
            total = total | terms | sums
        return total
