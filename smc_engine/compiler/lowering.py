"""Checked model to programs. One function draws or scores each line, for every computation."""

import functools
from dataclasses import dataclass

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.laws import Law
from smc_engine.compiler.step import Site, build_step, running_sum
from smc_engine.compiler.walk import Walk
from smc_engine.language.model import Model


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


class _LatticeWalk(Walk):
    lattice = ""

    def draw(self, site: Site, law: Law) -> Node:
        return law.draw(lattice=site.name == self.lattice)


def _parameters(graph: Graph, model: Model, per_lane: bool) -> dict[str, Node]:
    return {
        name: graph.input(row, name=name) if per_lane else graph.parameter(row, name)
        for row, name in enumerate(model.needed_parameters)
    }


@functools.lru_cache(maxsize=32)
def start_program(model: Model, lattice: str = "", per_lane: bool = False) -> Program:
    """Draws the carried variables at time 0."""
    parameters, start = _parameters(graph := Graph(), model, per_lane), build_step(model).start
    assert start
    walk = _LatticeWalk(start, graph, parameters)
    walk.lattice = lattice
    now = walk.advance()
    outputs = [*parameters.values()] * per_lane + [now[name] for name in model.carried]
    return assemble(graph, outputs, len(parameters) * (not per_lane))


@functools.lru_cache(maxsize=32)
def step_program(model: Model, shape: Shape) -> Program:
    """Takes particles from t - 1 to t."""
    parameters = _parameters(graph := Graph(shape.single_lane), model, shape.per_lane)
    before = {name: graph.input(row) for row, name in enumerate(shape.carried_rows(model))}
    step = build_step(model, shape.observed, shape.summed)
    walk = _LatticeWalk(step, graph, before | parameters, scored=shape.scored)
    walk.lattice = shape.lattice
    now = before | walk.advance()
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
    step = build_step(model, shape.observed)

    def replay(before: list[Node]) -> tuple[Walk, list[Node]]:
        named = dict(zip(model.carried, before, strict=True))
        walk = Walk(step, graph, _parameters(graph, model, False) | named)
        return walk, walk.replay(kept)

    won = graph.literal(0)
    if moving:
        log_ratio = graph.literal(0)
        for old, new in zip(replay(ancestor)[1], replay(rival)[1], strict=True):
            if old is not new:
                log_ratio = graph.apply("add", log_ratio, graph.apply("subtract", new, old))
        won = graph.apply("less", graph.apply("log", graph.draw("draw_uniform", (), 1)), log_ratio)
    walk, _ = replay(
        [graph.apply("where", won, *pair) for pair in zip(rival, ancestor, strict=True)]
    )
    outputs = [walk.image(step.sites[name].value) for name in reported]
    return assemble(graph, [*outputs, won], len(model.needed_parameters))
