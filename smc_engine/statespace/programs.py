"""A method's step as programs for the machine: time 0, one step forwards, and one step back."""

import functools

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.step import Step
from smc_engine.compiler.walk import Walk
from smc_engine.statespace.methods import Method, Shape


def _parameters(graph: Graph, step: Step, per_lane: bool) -> dict[str, Node]:
    return {
        name: graph.input(row, name=name) if per_lane else graph.parameter(row, name)
        for row, name in enumerate(step.parameters)
    }


@functools.lru_cache(maxsize=32)
def start_program(method: Method, per_lane: bool = False) -> Program:
    """Makes the carried rows at time 0."""
    step, shape = method.step, Shape(per_lane=per_lane)
    parameters = _parameters(graph := Graph(), step, per_lane)
    assert step.start
    now = {**parameters, **method.rewrite(step.start, graph, parameters, shape)}
    zero = graph.literal(0)  # where running sums begin
    outputs = [now.get(name, zero) for name in method.output_rows(shape)]
    return assemble(graph, outputs, len(parameters) * (not per_lane))


@functools.lru_cache(maxsize=32)
def step_program(method: Method, shape: Shape) -> Program:
    """Takes particles from t - 1 to t."""
    parameters = _parameters(graph := Graph(shape.single_lane), method.step, shape.per_lane)
    inputs = enumerate(method.input_rows(shape))
    before = parameters | {name: graph.input(row) for row, name in inputs if name not in parameters}
    now = {**parameters, **method.rewrite(method.step, graph, before, shape)}
    outputs = [now[name] for name in method.output_rows(shape)]
    return assemble(graph, outputs, len(parameters) * (not shape.per_lane))


@functools.lru_cache(maxsize=32)
def backward_program(
    method: Method, shape: Shape, reported: tuple[str, ...], moving: bool
) -> Program:
    """The smoother's step, over the rows that a filter of `shape` keeps. See `backward.Backward`."""
    graph, step, rows, carried = Graph(), method.step, method.output_rows(shape), method.carried
    kept = {name: graph.input(row) for row, name in enumerate(rows)}
    ancestor, rival = (
        {name: graph.input(first + row) for row, name in enumerate(carried)}
        for first in (len(rows), len(rows) + len(carried))
    )

    def replay(before: dict[str, Node]) -> tuple[Walk, list[Node]]:
        walk = Walk(step, graph, _parameters(graph, step, False) | before)
        return walk, walk.replay(kept)

    won = graph.literal(0)
    if moving:
        # A line that does not read the past gives the same node twice, and drops out. A point mass
        # gives NaN, which keeps the true ancestor.
        log_ratio = graph.literal(0)
        for old, new in zip(replay(ancestor)[1], replay(rival)[1], strict=True):
            if old is not new:
                log_ratio = graph.apply("add", log_ratio, graph.apply("subtract", new, old))
        won = graph.apply("less", graph.apply("log", graph.draw("draw_uniform", (), 1)), log_ratio)
    walk, _ = replay(
        {name: graph.apply("where", won, rival[name], ancestor[name]) for name in carried}
    )
    outputs = [walk.image(step.sites[name].value) for name in reported]
    return assemble(graph, [*outputs, won], len(step.parameters))
