"""Finds the normal draws that a value is affine in, and so its normal law given all other draws."""

from collections.abc import Sequence

from smc_engine.compiler.derivatives import Derivatives
from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.integrating.affinity import Affinity
from smc_engine.compiler.integrating.forward import fold
from smc_engine.compiler.substitution import Substitution
from smc_engine.compiler.translation import formula

NormalLaw = tuple[Node, Node]  # the mean and the sd


def _is_standard_normal(node: Node) -> bool:
    if node.operation == "normal_quantile":
        return node.arguments[0].operation in ("draw_uniform", "draw_lattice")
    return node.operation == "draw_normal"


class _WithUnknowns(Substitution):
    """A copy within one graph, which keeps whatever none of the unknowns reaches."""

    def copy(self, node: Node, arguments: list[Node]) -> Node:
        return node if tuple(arguments) == node.arguments else super().copy(node, arguments)


def _affine_leaves(graph: Graph, node: Node) -> int:
    """Of two draws that multiply each other, the later one is kept."""
    leaves = graph.leaves_of([node])
    while leaves:
        certain, factors = Affinity(graph, leaves).obstacles(node)
        if not certain and not factors:
            break
        leaves &= ~(certain or factors & -factors)
    return leaves


def normal_laws(graph: Graph, values: Sequence[Node]) -> list[NormalLaw | None]:
    """None for a value that is affine in no normal draw. No weight may depend on the draws."""
    draws = [node for node in ancestors(values) if _is_standard_normal(node)]
    unknowns = {draw: graph.unknown() for draw in draws}
    probe, slopes_in, laws = _WithUnknowns(graph, unknowns), Derivatives(graph, []), []
    chosen: list[Node] = []
    for value in values:
        leaves = _affine_leaves(graph, probe(value))
        own = [draw for draw in draws if graph.leaves_of([unknowns[draw]]) & leaves]
        if own != chosen:
            chosen, slopes_in = own, Derivatives(graph, own)
        slopes = slopes_in(value) if own else {}
        laws.append(_law(graph, value, slopes) if slopes else None)
    return laws


def _law(graph: Graph, value: Node, slopes: dict[Node, Node]) -> NormalLaw:
    noise = fold(graph, "add", (graph.apply("multiply", b, z) for z, b in slopes.items()))
    if len(slopes) == 1:
        sd = graph.apply("abs", *slopes.values())
    else:
        squares = (graph.apply("multiply", slope, slope) for slope in slopes.values())
        sd = graph.apply("sqrt", fold(graph, "add", squares))
    return graph.apply("subtract", value, noise), sd


def chances_below(graph: Graph, law: NormalLaw, bound: Node) -> tuple[Node, Node]:
    """Of a value below `bound`, and of one up to it. An sd of 0 is a point mass."""
    names = {"mean": law[0], "sd": law[1], "bound": bound}
    below, upto = (
        formula(graph, f"where(sd > 0, normal_cdf((bound - mean) / sd), mean {test} bound)", names)
        for test in ("<", "<=")
    )
    return below, upto
