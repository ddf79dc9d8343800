"""A method's step as programs for the machine: time 0, one step forwards, and one step back."""

import functools
import itertools
from dataclasses import dataclass

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.step import Step
from smc_engine.statespace.methods import Method, Shape
from smc_engine.statespace.methods.method import Rows


def _parameters(graph: Graph, step: Step, per_lane: bool) -> dict[str, Node]:
    return {
        name: graph.input(row, name=name) if per_lane else graph.parameter(row, name)
        for row, name in enumerate(step.parameters)
    }


def _start_program(method: Method, shape: Shape) -> Program:
    """Makes the carried rows at time 0."""
    step, per_lane = method.step, shape.per_lane
    parameters = _parameters(graph := Graph(), step, per_lane)
    now = {**parameters, **method.rewrite(graph, parameters, shape, start=True)}
    zero = graph.literal(0)  # where running sums begin
    outputs = [now.get(name, zero) for name in method.output_rows(shape)]
    return assemble(graph, outputs, len(parameters) * (not per_lane))


def _step_program(method: Method, shape: Shape) -> Program:
    """Takes particles from t - 1 to t."""
    parameters = _parameters(graph := Graph(shape.single_lane), method.step, shape.per_lane)
    inputs = enumerate(method.input_rows(shape))
    before = parameters | {name: graph.input(row) for row, name in inputs if name not in parameters}
    now = {**parameters, **method.rewrite(graph, before, shape, start=False)}
    outputs = [now[name] for name in method.output_rows(shape)]
    return assemble(graph, outputs, len(parameters) * (not shape.per_lane))


@dataclass(frozen=True)
class Pass:
    """All that a method and a shape settle about a sweep through the particles."""

    shape: Shape
    program: Program
    inputs: int  # how many rows it reads
    rows: list[str]  # that it writes,
    reported: list[str]  # those of them that are summarized,
    positions: list[int]  # and their places
    ranked: int


@functools.lru_cache(maxsize=64)
def prepare_pass(method: Method, shape: Shape, start: bool = False) -> Pass:
    program = _start_program(method, shape) if start else _step_program(method, shape)
    rows, reported = method.output_rows(shape), method.reported_rows(shape)
    places = {name: place for place, name in enumerate(rows)}
    positions, inputs = [places[name] for name in reported], len(method.input_rows(shape))
    return Pass(shape, program, inputs, rows, reported, positions, method.ranked(shape))


@functools.lru_cache(maxsize=32)
def backward_program(method: Method, forward: Shape, shape: Shape, drawing: bool) -> Program:
    """The smoother's step, over the rows that a filter of `forward` wrote. See `backward.Backward`.

    It writes one path's variables if `drawing`, and otherwise the method's rows for their laws.
    """
    graph, numbers, remembered = Graph(), itertools.count(), method.memory_rows(drawing)
    kept, ancestor, rival, stored = (
        {name: graph.input(next(numbers)) for name in rows}
        for rows in (method.output_rows(forward), method.carried, method.carried, remembered)
    )
    parameters, won = _parameters(graph, method.step, False), graph.literal(0)
    memory = method.recall(graph, stored, kept)

    def winners(old: Rows, new: Rows) -> dict[str, Node]:
        return {name: graph.apply("where", won, new[name], old[name]) for name in old}

    if method.noisy and not method.deterministic_memory:
        (own_scores, _), (rival_scores, rival_memory) = (
            method.replay(graph, parameters | before, kept, memory).weigh_path()
            for before in (ancestor, rival)
        )
        # A line that does not read the past gives the same node twice, and drops out. A point mass
        # gives NaN, which keeps the true ancestor.
        log_ratio = graph.literal(0)
        for old, new in zip(own_scores, rival_scores, strict=True):
            if old is not new:
                log_ratio = graph.apply("add", log_ratio, graph.apply("subtract", new, old))
        won = graph.apply("less", graph.apply("log", graph.draw("draw_uniform", (), 1)), log_ratio)
        ancestor, memory = winners(ancestor, rival), winners(memory, rival_memory)
    rows, memory = method.replay(graph, parameters | ancestor, kept, memory).step_back(
        shape, drawing
    )
    graph.effects.clear()  # the filter has made those checks
    reported = shape.reported if drawing else method.reported_rows(shape)
    outputs = [*(rows[name] for name in reported), won, *(memory[name] for name in remembered)]
    return assemble(graph, outputs, len(parameters))
