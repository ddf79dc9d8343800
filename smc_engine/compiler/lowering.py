"""Checked model to programs. One function draws or scores each line, for every computation."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.laws import Law
from smc_engine.compiler.translation import Translator
from smc_engine.language.lines import Line
from smc_engine.language.model import Model
from smc_engine.language.syntax import BEFORE, NOW, Reference

STEP_NUMBER_ROW = 0  # of the series; the observed columns follow, and then the covariates


class Scope:
    """The nodes that a model's names stand for, in one program."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.model, self.graph = model, graph
        self.values: dict[Reference, Node] = {}
        self.translate = Translator(graph, self.values.__getitem__)

    def define(self, values: Mapping[str, Node], index: str | int | None = None) -> None:
        self.values.update({Reference(name, index): node for name, node in values.items()})

    def define_parameters(self, per_lane: bool = False) -> list[Node]:
        """The needed parameters, as uniforms or as the first inputs, and all derived from them."""
        graph, names = self.graph, self.model.needed_parameters
        nodes = [
            graph.input(row, name=name) if per_lane else graph.parameter(row, name)
            for row, name in enumerate(names)
        ]
        self.define(dict(zip(names, nodes, strict=True)))
        for line in self.model.constants.values():
            if not line.distribution and all(reference in self.values for reference in line.reads):
                self.realize(line)
        return nodes

    def define_series(self, observed: tuple[str, ...]) -> dict[str, Node]:
        """Define `t` and the covariates, and return the observed columns."""
        names = (*observed, *self.model.covariates)
        columns = {
            name: self.graph.series(row) for row, name in enumerate(names, STEP_NUMBER_ROW + 1)
        }
        self.define({"t": self.graph.series(STEP_NUMBER_ROW)})
        self.define({name: columns[name] for name in self.model.covariates}, NOW)
        return {name: columns[name] for name in observed}

    def law(self, line: Line) -> Law:
        assert line.distribution
        arguments = zip(
            line.distribution.parameters, map(self.translate, line.arguments), strict=True
        )
        return Law(self.graph, line.distribution, dict(arguments), line.place, line.number)

    def realize(self, line: Line, column: Node | None = None, lattice: bool = False) -> None:
        """Compute the line, draw it, or, at the steps where `column` has a value, score that."""
        if not line.distribution:
            value = self.translate(line.arguments[0])
        elif column is None:
            law = self.law(line)
            law.check(scored=False)
            value = law.draw(lattice=lattice)
        else:
            law, present = self.law(line), self.graph.apply("equal", column, column)
            law.weigh(column, present)
            law.check(scored=False, guard=self.graph.apply("equal", present, 0.0))
            value = self.graph.apply("where", present, column, law.draw())
        self.values[line.target] = value


@dataclass(frozen=True)
class Shape:
    """What a step program reads and writes.

    Its input rows are the parameters (if `per_lane`), the carried variables and the running sums.
    With `carry`, its output rows are the same again and then the rest of `kept` and `reported`.
    """

    observed: tuple[str, ...] = ()  # columns of the series,
    scored: bool = True  # which are ignored, and drawn instead, when this is false
    reported: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()  # written but not summarized
    lattice: str = ""  # the variable to draw quasi-randomly
    summed: tuple[str, ...] = ()
    per_lane: bool = False
    carry: bool = True
    single_lane: bool = False

    def carried_rows(self, model: Model) -> list[str]:
        parameters = model.needed_parameters if self.per_lane else ()
        return [*parameters, *model.carried, *map(running_sum, self.summed)]

    def rows(self, model: Model) -> list[str]:
        carried = self.carried_rows(model) if self.carry else []
        return list(dict.fromkeys([*carried, *self.kept, *self.reported]))


def running_sum(name: str) -> str:
    """The row that sums `name` over the steps. No variable can have this name."""
    return f"sum({name})"


@functools.lru_cache(maxsize=32)
def start_program(model: Model, lattice: str = "", per_lane: bool = False) -> Program:
    """Draws the carried variables at time 0."""
    scope = Scope(model, graph := Graph())
    parameters = scope.define_parameters(per_lane)
    scope.define({"t": graph.literal(0)})
    for name, line in model.initial.items():
        scope.realize(line, lattice=name == lattice)
    outputs = [scope.values[Reference(name, 0)] for name in model.carried]
    return assemble(graph, parameters * per_lane + outputs, len(parameters) * (not per_lane))


@functools.lru_cache(maxsize=32)
def step_program(model: Model, shape: Shape) -> Program:
    """Takes particles from t - 1 to t."""
    scope = Scope(model, graph := Graph(shape.single_lane))
    parameters = scope.define_parameters(shape.per_lane)
    before = {name: graph.input(row) for row, name in enumerate(shape.carried_rows(model))}
    scope.define({name: before[name] for name in model.carried}, BEFORE)
    columns = scope.define_series(shape.observed)
    for name, line in model.dynamic.items():
        scope.realize(line, columns.get(name) if shape.scored else None, name == shape.lattice)
    now = before | {key.name: node for key, node in scope.values.items() if key.index == NOW}
    for name in shape.summed:
        now[running_sum(name)] = graph.apply("add", before[running_sum(name)], now[name])
    outputs = [now[name] for name in shape.rows(model)]
    return assemble(graph, outputs, len(parameters) * (not shape.per_lane))


@functools.lru_cache(maxsize=32)
def backward_program(
    model: Model, shape: Shape, reported: tuple[str, ...], moving: bool
) -> Program:
    """The smoother's step, over the rows that a filter of `shape` keeps. See `backward.Backward`."""
    graph, rows, carried = Graph(), shape.rows(model), len(model.carried)
    kept = {name: graph.input(row) for row, name in enumerate(rows)}
    ancestor, rival = (
        [graph.input(first + row) for row in range(carried)]
        for first in (len(rows), len(rows) + carried)
    )

    def replay(before: list[Node]) -> tuple[Scope, list[Node]]:
        """The step from `before` to the kept draws, and the log-density of each draw."""
        scope, scores = Scope(model, graph), []
        scope.define_parameters()
        scope.define(dict(zip(model.carried, before, strict=True)), BEFORE)
        columns = scope.define_series(shape.observed)
        for name, line in model.dynamic.items():
            if not line.distribution:
                scope.realize(line)
                continue
            scope.values[line.target] = value = kept.get(name) or columns[name]
            score = scope.law(line).log_density(value)
            if name not in kept:
                score = graph.apply("where", graph.apply("equal", value, value), score, 0.0)
            scores.append(score)
        return scope, scores

    won = graph.literal(0)
    if moving:
        # A line that does not read the past gives the same node twice, and drops out. A point mass
        # gives NaN, which keeps the true ancestor.
        log_ratio = graph.literal(0)
        for old, new in zip(replay(ancestor)[1], replay(rival)[1], strict=True):
            if old is not new:
                log_ratio = graph.apply("add", log_ratio, graph.apply("subtract", new, old))
        won = graph.apply("less", graph.apply("log", graph.draw("draw_uniform", (), 1)), log_ratio)
    scope, _ = replay(
        [graph.apply("where", won, *pair) for pair in zip(rival, ancestor, strict=True)]
    )
    outputs = [scope.values[Reference(name, NOW)] for name in reported]
    return assemble(graph, [*outputs, won], len(model.needed_parameters))
