"""Copies nodes from one graph into another, with other nodes in place of their leaves."""

from collections.abc import Mapping

from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.operations import SYSTEMS


class Substitution:
    """`images` needs every leaf but the literals. Each copy is simplified as it is made."""

    def __init__(self, graph: Graph, images: Mapping[Node, Node]) -> None:
        self.graph, self.images = graph, dict(images)

    def __call__(self, node: Node) -> Node:
        images = self.images
        if node not in images:
            for part in ancestors([node], images):
                images[part] = self.copy(part, [images[argument] for argument in part.arguments])
        return images[node]

    def copy(self, node: Node, arguments: list[Node]) -> Node:
        if node.is_literal():
            return self.graph.literal(node.value)
        if node.operation == "result":
            return self.graph.result(arguments[0], node.value)
        if node.operation in SYSTEMS:
            return self.graph.system(node.operation, node.value, arguments)
        return self.graph.apply(node.operation, *arguments)


class Variation(Substitution):
    """Another substitution for some of the `source` graph's unknowns, given as bits in `leaves`.

    Whatever depends on none of them is the parent's, and so is copied only once.
    """

    def __init__(
        self, parent: Substitution, source: Graph, leaves: int, images: Mapping[Node, Node]
    ) -> None:
        super().__init__(parent.graph, images)
        self._parent, self._source, self._leaves = parent, source, leaves

    def __contains__(self, node: object) -> bool:
        """Whether there is nothing left to copy for it here."""
        assert isinstance(node, Node)
        return node in self.images or not self._source.leaves_of([node]) & self._leaves

    def __call__(self, node: Node) -> Node:
        if node not in self:
            for part in ancestors([node], self):
                self.images[part] = self.copy(part, [self(inner) for inner in part.arguments])
        return self.images.get(node) or self._parent(node)
