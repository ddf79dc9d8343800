"""Checked model to step."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.scope import Scope
from smc_engine.compiler.stationary import stationary_sites
from smc_engine.compiler.step import STEP_NUMBER_ROW, Site, Step, running_sum
from smc_engine.language.distributions import DISTRIBUTIONS
from smc_engine.language.lines import Line
from smc_engine.language.model import Model
from smc_engine.language.syntax import BEFORE, NOW, Reference


def _site(scope: Scope, name: str, line: Line, column: Node | None = None) -> Site:
    arguments = tuple(map(scope.translate, line.arguments))
    law = line.distribution
    if column and not law:  # observed without noise
        law, arguments = DISTRIBUTIONS["normal"], (*arguments, scope.graph.literal(0))
    value = scope.values[line.target] = scope.graph.unknown() if law else arguments[0]
    return Site(
        name,
        line,
        value,
        law,
        arguments if law else (),
        column,
        None if line.when is None else scope.translate(line.when),
        tuple(scope.translate(requirement.value) for requirement in line.requirements),
    )


def _parameters(model: Model) -> tuple[Scope, dict[str, Node], tuple[Site, ...]]:
    scope, names = Scope(Graph(literal=True)), model.needed_parameters
    parameters = {name: scope.graph.parameter(row, name) for row, name in enumerate(names)}
    scope.define(parameters)
    derived = tuple(
        _site(scope, name, line)
        for name, line in model.constants.items()
        if not line.distribution and all(reference in scope.values for reference in line.reads)
    )
    return scope, parameters, derived


def _sites(scope: Scope, lines: Mapping[str, Line], columns: Mapping[str, Node]) -> dict[str, Site]:
    return {name: _site(scope, name, line, columns.get(name)) for name, line in lines.items()}


def _start(step: Step) -> Step:
    scope, parameters, derived = _parameters(model := step.model)
    scope.define({"t": scope.graph.literal(0)})
    sites = stationary_sites(step, scope.graph, parameters)
    scope.define({name: site.value for name, site in sites.items()}, 0)
    sites |= _sites(scope, {n: line for n, line in model.initial.items() if n not in sites}, {})
    return Step(model, scope.graph, parameters, derived, (), {}, sites, None)


@functools.lru_cache(maxsize=32)
def build_step(model: Model, observed: tuple[str, ...] = (), summed: tuple[str, ...] = ()) -> Step:
    """`observed` are the series' columns, in order. Each of `summed` gets a `running_sum`."""
    scope, parameters, derived = _parameters(model)
    graph, names = scope.graph, (*observed, *model.covariates)
    before = {name: graph.unknown() for name in (*model.carried, *map(running_sum, summed))}
    series = tuple(graph.series(STEP_NUMBER_ROW + row) for row in range(1 + len(names)))
    columns = dict(zip(names, series[1:], strict=True))
    scope.define(before, BEFORE)
    scope.define({"t": series[0]})
    scope.define({name: columns[name] for name in model.covariates}, NOW)
    sites = _sites(scope, model.dynamic, columns)
    for name in model.covariates:
        if name in before:
            sites[name] = Site(name, model.reader_of(name), columns[name])
    for name in summed:
        total = graph.apply("add", before[running_sum(name)], scope.values[Reference(name, NOW)])
        sites[running_sum(name)] = Site(running_sum(name), sites[name].line, total)
    step = Step(model, graph, parameters, derived, series, before, sites, None)
    return replace(step, start=_start(step))
