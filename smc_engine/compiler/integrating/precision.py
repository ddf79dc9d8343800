"""Checks that refuse a Gaussian step where floats could not hold its answer."""

from collections.abc import Iterable

from smc_engine.compiler.graph import Check, Graph, Node
from smc_engine.compiler.translation import formula
from smc_engine.language.lines import Line

# Sds are squared, and `row_algebra` takes one below 1e-145 for 0.
_SMALLEST_SD, _LARGEST_SD = 1e-142, 1e154
_LARGEST_COEFFICIENT = 1e100  # a larger one could make such an sd matter
# Conditioning leaves an error of some 1e-16 of the sd before it, which then acts as noise.
_LARGEST_FALL = 1e13


def require_moderate(graph: Graph, line: Line, slopes: Iterable[Node], guard: Node | None) -> None:
    wanted = f"within ±{_LARGEST_COEFFICIENT:g}. Choose other units"
    check = Check("a normal state's coefficient", wanted, line.place, line.number)
    for slope in slopes:
        graph.require(slope, -_LARGEST_COEFFICIENT, _LARGEST_COEFFICIENT, check, guard)


def require_in_range(graph: Graph, line: Line, sd: Node, seen: Node) -> None:
    subject = "the sd of this observation, given the earlier ones,"
    wanted = f"from {_SMALLEST_SD:g} to {_LARGEST_SD:g}"
    check = Check(subject, wanted, line.place, line.number, scored=True)
    # As 0, a fit takes it for a place that is out of the floats' range, and not for a mistake.
    flushed = graph.apply("where", graph.apply("less", sd, _SMALLEST_SD), 0.0, sd)
    graph.require(flushed, _SMALLEST_SD, _LARGEST_SD, check, seen)


def require_digits(
    graph: Graph, line: Line, variance: Node, own_sd: Node, widest: Node, seen: Node
) -> Node:
    """`widest` is the largest variance that the states have given the observation. Returns the next."""
    wanted = (
        f"more. That sd was once over {_LARGEST_FALL:g} times as large: make the start narrower, "
        "since a million times the noise is already as good as flat"
    )
    subject = "the number of digits that rounding leaves of this observation's sd"
    check = Check(subject, wanted, line.place, line.number, scored=True)
    names = {"variance": variance, "own": own_sd, "widest": widest, "seen": seen}
    kept = formula(graph, f"widest <= variance * {_LARGEST_FALL**2}", names)
    graph.require(kept, 1, 1, check, seen)
    text = "where(seen and variance > max(widest, 2 * own^2), variance, widest)"
    return formula(graph, text, names)
