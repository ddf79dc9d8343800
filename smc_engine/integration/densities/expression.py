"""Users' expressions of the point `x`: unnormalized targets, and functions to average."""

from dataclasses import dataclass

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.translation import Translator
from smc_engine.errors import ModelError, SmcError
from smc_engine.integration.densities.families import Density
from smc_engine.language.functions import FUNCTIONS, REDUCTIONS, check_calls
from smc_engine.language.syntax import Expression, Reference, TextLimits, parse_expression


def _resolve(graph: Graph, x: Node, reference: Reference) -> Node:
    index, dimension = reference.index, x.width
    if reference.name != "x" or isinstance(index, str):
        raise ModelError(
            f"'{str(reference)[:60]}' is unknown. The point is x, a coordinate is x[0], "
            "and a slice is x[1:]."
        )
    if index is None:
        return x
    if isinstance(index, int):
        chosen = range(dimension)[index : index + 1 or None]
    else:
        chosen = range(dimension)[slice(*index)]
    if not chosen:
        raise ModelError(
            f"{reference} selects no coordinate, since D is {dimension} and they count from 0."
        )
    return graph.slice(x, chosen.start, len(chosen))


def build(expression: Expression, graph: Graph, x: Node) -> Node:
    return Translator(graph, lambda reference: _resolve(graph, x, reference))(expression)


def check_expression(place: str, text: object, dimension: int, limits: TextLimits) -> Expression:
    """Parse a text that must give one number for each point."""
    if not isinstance(text, str):
        raise SmcError(f"{place} must be a text, such as '-sum(x^2) / 2'.")
    try:
        expression, graph = parse_expression(text, limits), Graph()
        check_calls(expression, FUNCTIONS | REDUCTIONS)
        width = build(expression, graph, graph.input(0, dimension)).width
    except SmcError as error:
        raise type(error)(f"{place}: {error.detail}", code=error.code) from None
    if width > 1:
        raise ModelError(
            f"{place} gives a vector of {width} values for each point, but must give one. "
            "Reduce it with sum(...) or all(...), or pick a coordinate such as x[0]."
        )
    return expression


@dataclass(frozen=True, eq=False)
class Unnormalized(Density):
    """A density over real vectors, or over whole ones if the proposal is discrete."""

    expression: Expression

    def log_density(self, graph: Graph, x: Node) -> Node:
        return build(self.expression, graph, x)
