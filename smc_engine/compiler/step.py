"""A model's step as ordered sites in one graph. Every method, and every question, starts here."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.scope import Scope
from smc_engine.language.distributions import Distribution
from smc_engine.language.lines import Line
from smc_engine.language.model import Model
from smc_engine.language.syntax import BEFORE, NOW, Reference

STEP_NUMBER_ROW = 0  # of the series; the observed columns follow, and then the covariates


@dataclass(frozen=True, eq=False)
class Site:
    """One line. Later sites read `value`: a leaf if the site has a law, and else its formula."""

    name: str
    line: Line
    value: Node
    law: Distribution | None = None
    arguments: tuple[Node, ...] = ()  # in the law's order
    column: Node | None = None  # NaN at a step where the variable is not observed
    when: Node | None = None  # where this is 0, the site is neither checked nor scored
    requirements: tuple[Node, ...] = ()  # the values of the line's

    @property
    def inputs(self) -> tuple[Node, ...]:
        return *(self.arguments if self.law else (self.value,)), *self.requirements


@dataclass(frozen=True, eq=False)
class Step:
    """From t - 1 to t or, with nothing `before`, time 0. Its graph is as the user wrote it."""

    model: Model
    graph: Graph
    parameters: dict[str, Node]  # the needed ones
    derived: tuple[Site, ...]  # parameters that are computed from those
    series: tuple[Node, ...]  # t, the observed columns and the covariates
    before: dict[str, Node]  # each carried variable at t - 1
    sites: dict[str, Site]  # each after those that it reads
    start: "Step | None"

    @functools.cached_property
    def random(self) -> list[Site]:
        return [site for site in self.sites.values() if site.law]

    @functools.cached_property
    def observed(self) -> list[Site]:
        return [site for site in self.random if site.column]

    def reads(self, nodes: Iterable[Node], leaves: Iterable[Node]) -> bool:
        """Whether any of `nodes` depends on any of `leaves`."""
        return bool(self.graph.leaves_of(nodes) & self.graph.leaves_of(leaves))

    @functools.cached_property
    def unread(self) -> frozenset[str]:
        """The random variables on which nothing depends, in this step or the next."""
        read = self.graph.leaves_of(node for site in self.sites.values() for node in site.inputs)
        return frozenset(
            site.name
            for site in self.random
            if site.name not in self.before and not read & self.graph.leaves_of([site.value])
        )

    @functools.cached_property
    def states(self) -> list[Site]:
        """The unobserved random variables, leaving out a sensor that is merely absent."""
        return [site for site in self.random if not site.column and site.name not in self.unread]

    @functools.cached_property
    def random_starts(self) -> list[str]:
        """The carried variables that are uncertain at time 0."""
        assert self.start
        start, draws = self.start, [site.value for site in self.start.random]
        return [
            name
            for name in self.before
            if name in start.sites and start.reads([start.sites[name].value], draws)
        ]

    def carriers(self, site: Site) -> list[str]:
        """The carried variables that hold `site`'s value: itself, or functions of it."""
        carried = (other for other in self.sites.values() if other.name in self.before)
        return [other.name for other in carried if self.reads([other.value], [site.value])]

    def deterministic_memory(self, states: Collection[str]) -> list[str]:
        """The carried `=` variables that hold on to earlier values of `states`, or of a random start."""
        computed = [self.sites[name] for name in self.before if name in self.sites]
        computed = [site for site in computed if not site.law]
        uncertain = {*states, *(site.name for site in computed if site.name in self.random_starts)}
        now = self.graph.leaves_of(site.value for site in self.random if site.name in uncertain)
        while True:
            past = self.graph.leaves_of(
                self.before[name] for name in uncertain & self.before.keys()
            )
            reads = {site.name: self.graph.leaves_of([site.value]) for site in computed}
            found = {name for name, leaves in reads.items() if leaves & (now | past)}
            if found <= uncertain:
                return [name for name, leaves in reads.items() if leaves & past]
            uncertain |= found


def running_sum(name: str) -> str:
    """The variable that sums `name` over the steps. No user's variable can have this name."""
    return f"sum({name})"


def _site(scope: Scope, name: str, line: Line, column: Node | None = None) -> Site:
    arguments = tuple(map(scope.translate, line.arguments))
    value = scope.graph.unknown() if line.distribution else arguments[0]
    scope.values[line.target] = value
    return Site(
        name,
        line,
        value,
        line.distribution,
        arguments if line.distribution else (),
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


@functools.lru_cache(maxsize=32)
def _start(model: Model) -> Step:
    scope, parameters, derived = _parameters(model)
    scope.define({"t": scope.graph.literal(0)})
    sites = _sites(scope, model.initial, {})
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
    return Step(model, graph, parameters, derived, series, before, sites, _start(model))
