"""A method's step as programs for the machine: time 0, one step forwards, and one step back."""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.integrating.reports import chance_rows
from smc_engine.compiler.last_draw import chances_below, normal_laws
from smc_engine.compiler.step import Step
from smc_engine.kernels.cloud import Layout
from smc_engine.kernels.reports import Report
from smc_engine.results import Summary
from smc_engine.runtime import clouds
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Method, Shape
from smc_engine.statespace.methods.method import Rows

# A level costs a mixture some ten times what it costs the draws. With more, the draws serve.
_MOST_INTEGRATED_LEVELS = 20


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


def _law_rows(row: str) -> tuple[str, str]:
    return f"location({row})", f"scale({row})"


def _tail_rows(method: Method, shape: Shape, graph: Graph, now: Rows) -> dict[str, Node]:
    """The chances of each predicted observation, and the normal laws of rows given other draws."""
    columns, rows = method.predicted_columns(graph, shape), dict[str, Node]()
    mixed = shape.per_lane and not method.noisy
    integrating = mixed or (shape.ahead and len(shape.levels) <= _MOST_INTEGRATED_LEVELS)
    ranked = method.reported_rows(shape)[: method.ranked(shape)] if integrating else []
    drawn = [name for name in columns if chance_rows(name)[0] not in now]
    wanted = list(dict.fromkeys([*ranked, *drawn]))
    laws = dict(zip(wanted, normal_laws(graph, [now[row] for row in wanted]), strict=True))
    for name, column in columns.items():
        if name in drawn:
            chances = chances_below(graph, laws[name] or (now[name], graph.literal(0)), column)
            rows |= zip(chance_rows(name), chances, strict=True)
        else:
            rows |= {row: now[row] for row in chance_rows(name)}
    for row in ranked:
        rows |= zip(_law_rows(row), laws[row] or (), strict=False)
    return rows


def _step_program(method: Method, shape: Shape) -> tuple[Program, list[str]]:
    """Takes particles from t - 1 to t. Also returns the names of the rows that it writes."""
    parameters = _parameters(graph := Graph(shape.single_lane), method.step, shape.per_lane)
    inputs = enumerate(method.input_rows(shape))
    before = parameters | {name: graph.input(row) for row, name in inputs if name not in parameters}
    now = {**parameters, **method.rewrite(graph, before, shape, start=False)}
    outputs = {name: now[name] for name in method.output_rows(shape)}
    outputs |= _tail_rows(method, shape, graph, now)
    program = assemble(graph, [*outputs.values()], len(parameters) * (not shape.per_lane))
    return program, list(outputs)


@dataclass(frozen=True)
class Pass:
    """All that a method and a shape settle about a sweep through the particles."""

    method: Method
    shape: Shape
    program: Program
    inputs: int  # how many rows it reads
    rows: list[str]  # that it writes,
    reported: list[str]  # those of them that are summarized,
    positions: list[int]  # and their places
    ranked: int
    laws: list[tuple[int, int]]  # of the ranked rows, as `new_report` takes them

    @property
    def report_nanoseconds(self) -> float:
        """For a particle."""
        levels, integrated = len(self.shape.levels), sum(law[0] >= 0 for law in self.laws)
        return 0.3 * len(self.reported) + (4 + 0.7 * levels) * self.ranked + 9 * levels * integrated

    def new_report(self, layout: Layout, steps: int, members: int) -> Report:
        return clouds.new_report(
            layout, self.positions, steps, self.shape.levels, self.ranked, members, self.laws
        )

    def summaries(self, report: Report, key: int, data: Data) -> dict[str, Summary]:
        """`key` places each `pit` within the observed value's own chance, by its step alone."""
        found = self.method.summaries(report, self.shape)
        places = {row: k for k, row in enumerate(self.reported)} if self.shape.ahead else {}
        for number, name in enumerate(self.method.step.sites if places else ()):
            if chance_rows(name)[0] in places:
                below, upto = (report.means[places[row]] for row in chance_rows(name))
                stream = np.random.PCG64([key, number]).advance(data.steps_before)
                pit = below + np.random.Generator(stream).random(data.steps) * (upto - below)
                pit = np.where(np.isnan(data.columns[name]), np.nan, pit.clip(0, 1))
                found[name] = replace(found[name], pit=pit)
        return found


@functools.lru_cache(maxsize=64)
def prepare_pass(method: Method, shape: Shape, start: bool = False) -> Pass:
    if start:
        program, rows = _start_program(method, shape), method.output_rows(shape)
    else:
        program, rows = _step_program(method, shape)
    places, ranked = {name: place for place, name in enumerate(rows)}, method.ranked(shape)
    chances = [row for name in shape.reported for row in chance_rows(name) if row in places]
    reported = [*method.reported_rows(shape), *chances]
    laws = [(places.get(a, -1), places.get(b, -1)) for a, b in map(_law_rows, reported[:ranked])]
    positions, inputs = [places[name] for name in reported], len(method.input_rows(shape))
    return Pass(method, shape, program, inputs, rows, reported, positions, ranked, laws)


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
