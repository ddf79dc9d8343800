"""The nodes that a model's names stand for, in one graph."""

from collections.abc import Mapping

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.laws import Law, require_all
from smc_engine.compiler.translation import Translator
from smc_engine.language.lines import Line
from smc_engine.language.syntax import Reference


class Scope:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[Reference, Node] = {}
        self.translate = Translator(graph, self.values.__getitem__)

    def define(self, values: Mapping[str, Node], index: str | int | None = None) -> None:
        self.values.update({Reference(name, index): node for name, node in values.items()})

    def _require(self, line: Line) -> None:
        values = [self.translate(requirement.value) for requirement in line.requirements]
        require_all(self.graph, line, values, None)

    def compute(self, line: Line) -> None:
        """Define a derived parameter."""
        self._require(line)
        self.values[line.target] = self.translate(line.arguments[0])

    def law(self, line: Line) -> Law:
        """A prior."""
        assert line.distribution
        self._require(line)
        return Law.of(self.graph, line, line.distribution, map(self.translate, line.arguments))
