"""Runs pieces of the language directly on the vector machine."""

import numpy as np

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph
from smc_engine.compiler.laws import Law
from smc_engine.compiler.translation import Translator, formula
from smc_engine.language.distributions import DISTRIBUTIONS, categorical
from smc_engine.language.syntax import parse_expression
from smc_engine.runtime.machines import Evaluator


def compute(text, parameters=None, **columns):
    """An expression's value in each lane; `parameters` are the same in all of them."""
    graph, parameters = Graph(), parameters or {}
    names = {name: graph.input(row) for row, name in enumerate(columns)}
    names |= {name: graph.parameter(row, name) for row, name in enumerate(parameters)}
    node = Translator(graph, lambda reference: names[reference.name])(parse_expression(text))
    run = Evaluator(assemble(graph, [node], len(parameters)), list(parameters.values()))
    return run(np.array(np.broadcast_arrays(*columns.values()), float))[0]


def evaluate(text, **columns):
    """One of the project's own formulas, with arguments that differ from lane to lane."""
    graph = Graph()
    node = formula(graph, text, {name: graph.input(row) for row, name in enumerate(columns)})
    return Evaluator(assemble(graph, [node]))(np.broadcast_arrays(*columns.values()))[0]


def _law(name, arguments):
    graph = Graph()
    distribution = categorical(len(arguments)) if name == "categorical" else DISTRIBUTIONS[name]
    nodes = dict(zip(distribution.parameters, map(graph.literal, arguments), strict=True))
    return Law(graph, distribution, nodes)


def log_density(name, arguments, points):
    law = _law(name, arguments)
    return Evaluator(assemble(law.graph, [law.log_density(law.graph.input(0))]))([points])[0]


def draw(name, arguments, count, key):
    law = _law(name, arguments)
    law.check(scored=False)
    return Evaluator(assemble(law.graph, [law.draw()]))(count, key)[0]


def quantile(name, arguments, levels):
    law = _law(name, arguments)
    node = law._formula(law.distribution.quantile, u=law.graph.input(0))
    return Evaluator(assemble(law.graph, [node]))([levels])[0]
