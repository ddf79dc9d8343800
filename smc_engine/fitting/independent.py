"""An exact likelihood in which no step depends on another but through the series, as a regression's.

The steps are then the lanes. Nothing is carried or weighed, and few values of θ fill the vectors too.
"""

import functools
import math

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.integrating.forward import fold
from smc_engine.compiler.operations import SYSTEMS
from smc_engine.compiler.substitution import Substitution
from smc_engine.kernels.machine import TABLE_STEPS, Area
from smc_engine.kernels.packs import whole_packs
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team, share_out
from smc_engine.kernels.totals import Totals, total_over_steps
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import Control, Cost
from smc_engine.runtime.machines import bind, scratch_bytes
from smc_engine.runtime.slicing import work_through
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Method, Shape

_LONGEST_BLOCK = 256  # of steps; the inputs of a longer one crowd the first-level cache
_UNIFORM_NANOSECONDS = 0.5 * TABLE_STEPS  # of an instruction that reads θ alone
_DISPATCH_NANOSECONDS = 4.0


def take_log_weight(graph: Graph) -> Node:
    """Take the effects out of `graph`, as the log-weight that they add: NaN if a check fails."""
    terms = []
    for effect in graph.effects:
        term, *bounds = effect.arguments
        if bounds:
            valid = graph.apply("between", bounds[0], term, bounds[1])
            term = graph.apply("where", valid, 0.0, math.nan)
        terms.append(graph.apply("where", effect.guard, term, 0.0) if effect.guard else term)
    graph.effects.clear()
    return fold(graph, "add", terms)


@functools.lru_cache(maxsize=32)
def _program(method: Method) -> Program | None:
    """From the rows of the method's table to each step's log-likelihood, if that needs no more."""
    graph, lanes, step, shape = Graph(), Graph(), method.step, Shape(per_lane=True)
    parameters = {name: graph.parameter(row, name) for row, name in enumerate(step.parameters)}
    carried = {name: graph.input(row) for row, name in enumerate(method.carried)}
    method.rewrite(graph, parameters, shape, start=True)
    method.rewrite(graph, parameters | carried, shape, start=False)
    nodes = ancestors([log_weight := take_log_weight(graph)])
    if any(node.operation in ("input", *SYSTEMS) for node in nodes):
        return None
    images = {node: lanes.parameter(node.value, name) for name, node in parameters.items()}
    images |= {node: lanes.input(node.value) for node in nodes if node.operation == "series"}
    for site in step.observed:
        if site.column and site.name not in method.gaps:
            column = graph.series(site.column.value)
            images[graph.apply("equal", column, column)] = lanes.literal(1)
    return assemble(lanes, [Substitution(lanes, images)(log_weight)], len(parameters))


class IndependentSteps:
    def __init__(self, method: Method, data: Data, program: Program) -> None:
        self._method, self._data, self._program = method, data, program
        self._blocks = -(-data.steps // _LONGEST_BLOCK)
        self._lanes = whole_packs(-(-data.steps // self._blocks))
        self._rows = program.rows[Area.INPUT]
        fixed, _, varying = (code.length for code in program.code.values())
        block = self._lanes * (program.nanoseconds + 0.5) + _DISPATCH_NANOSECONDS * varying
        self._seconds = 1e-9 * (self._blocks * block + _UNIFORM_NANOSECONDS * fixed)

    @classmethod
    def of(cls, method: Method, data: Data) -> "IndependentSteps | None":
        program = _program(method)
        return cls(method, data, program) if program else None

    def cost(self, count: int) -> Cost:
        scratch = scratch_bytes(self._program, self._lanes, 1) * cores.get_threads()
        numbers = 2 * self._rows * self._blocks * self._lanes
        numbers += count * (1 + self._program.parameter_count)
        return Cost(count * self._seconds, scratch + 8 * numbers)

    @cached_property
    def _job(self) -> Totals:
        steps, rows, lanes = self._data.steps, self._rows, self._lanes
        table = self._method.table(self._data)[:rows, :steps]
        table = np.pad(table, ((0, 0), (0, self._blocks * lanes - steps)), "edge")
        blocks = aligned((self._blocks, rows, lanes))
        blocks[:] = table.reshape(rows, self._blocks, lanes).swapaxes(0, 1)
        return Totals(
            machines=[bind(self._program, lanes, 1) for _ in range(cores.get_threads())],
            parameter_count=self._program.parameter_count,
            blocks=blocks,
            rows=rows,
            steps=steps,
        )

    def __call__(self, parameters: Array, control: Control) -> Array:
        """For each row of `parameters`. NaN where an argument is invalid."""
        job, count = self._job, len(parameters)
        job.parameters, job.totals = np.ascontiguousarray(parameters), np.empty(count)

        def work(team: Team, first: int, end: int) -> int:
            job.first = first
            share_out(team, total_over_steps.address, job, end - first)
            return end

        members = min(len(job.machines), count)
        work_through(
            range(count),
            self._seconds,
            work,
            control,
            members=members,
            fewest=members,
            machines=job.machines,
            blocks_each=self._blocks,
        )
        return np.asarray(job.totals)
