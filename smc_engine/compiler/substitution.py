"""Copies nodes from one graph into another, with other nodes in place of their leaves."""

from collections.abc import Mapping

from smc_engine.compiler.graph import Graph, Node, ancestors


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
        return self.graph.apply(node.operation, *arguments)
