"""Densities as functions of NumPy arrays. Points are columns: an array is coordinates × points."""

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph
from smc_engine.integration.densities.families import Density, Family
from smc_engine.runtime.machines import Evaluator


def sampler(family: Family) -> Evaluator:
    """`sampler(family)(count, key)` gives `count` draws."""
    graph = Graph()
    return Evaluator(assemble(graph, [family.draw(graph)]))


def scorer(*densities: Density) -> Evaluator:
    """`scorer(a, b)(points)` gives a row of log-densities for each. NaN is passed on."""
    graph = Graph()
    x = graph.input(0, densities[0].dimension)
    return Evaluator(assemble(graph, [density.log_density(graph, x) for density in densities]))
