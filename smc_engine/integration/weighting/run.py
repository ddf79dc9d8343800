"""Runs of importance sampling, in memory that does not grow with the number of samples."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.integration.densities import Density, Family
from smc_engine.integration.densities.coverage import probed_points
from smc_engine.integration.densities.expression import build
from smc_engine.integration.weighting.sums import Sums
from smc_engine.kernels.importance import Sampling, merge_parts, sample_parts
from smc_engine.kernels.machine import Fault, prepare
from smc_engine.kernels.packs import whole_packs
from smc_engine.kernels.team import Team, share_out
from smc_engine.kernels.weighted_sums import HEADER, MOMENTS, Contents
from smc_engine.language.syntax import Expression
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import Control, Cost
from smc_engine.runtime.machines import bind, explain, first_fault, scratch_bytes
from smc_engine.runtime.slicing import work_through

TAIL_SIZE = 1000
# An item is what one core takes at a time. Its size follows from the request alone.
_ITEMS, _SHORTEST_ITEM_SECONDS, _LONGEST_ITEM_SECONDS = 24, 5e-5, 2e-3
_PART_NUMBERS = 2**20  # in the records that wait to be merged
_MAX_CACHED_DIMENSION = 100  # a cached program keeps its densities, and their matrices, alive


@dataclass(frozen=True)
class Outcome:
    sums: Sums
    tail: Array  # the largest finite log-weights, ascending
    log_weights: Array | None
    samples: Array | None  # coordinates × samples

    @property
    def weights(self) -> Array | None:
        """With sum 1, or NaN if there is no hit."""
        if self.log_weights is None:
            return None
        with np.errstate(all="ignore"):
            weights = np.exp(self.log_weights - self.sums.log_peak[0])
            return np.asarray(weights / weights.sum())


def _lower(
    target: Density,
    proposal: Family,
    coordinates: int,
    expectations: tuple[Expression, ...],
    cell_of: Callable[[Graph, Node], Node] | None,
) -> Program:
    graph = Graph()
    x, log_proposal = proposal.draw_scored(graph)
    outputs = [graph.apply("subtract", target.checked_log_density(graph, x), log_proposal)]
    outputs += [graph.slice(x, 0, coordinates)]
    outputs += [build(expression, graph, x) for expression in expectations]
    return assemble(graph, outputs + ([cell_of(graph, x)] if cell_of else []))


_lower_once = functools.lru_cache(maxsize=8)(_lower)


@dataclass(frozen=True)
class Design:
    """Everything about a run but its key."""

    target: Density
    proposal: Family
    count: int
    expectations: Mapping[str, Expression] = field(default_factory=dict)
    plain: bool = False
    replicated: bool = False  # for a study: the first coordinate only, and no errors or verdict
    keep: bool = False  # return the samples
    cells: int = 0  # of a histogram,
    cell_of: Callable[[Graph, Node], Node] | None = None  # and the one that a point falls in

    @property
    def coordinates(self) -> int:
        return 1 if self.replicated else self.target.dimension

    @property
    def quantities(self) -> int:
        return self.coordinates + len(self.expectations)

    @property
    def record_size(self) -> int:
        return HEADER + MOMENTS * self.quantities + self.cells

    @cached_property
    def program(self) -> Program:
        lower = (
            _lower if self.cell_of or self.target.dimension > _MAX_CACHED_DIMENSION else _lower_once
        )
        return lower(
            self.target,
            self.proposal,
            self.coordinates,
            tuple(self.expectations.values()),
            self.cell_of,
        )

    @property
    def sample_seconds(self) -> float:
        return 1e-9 * (self.program.nanoseconds + 1 + 0.4 * self.quantities + bool(self.cells))

    def cost(self, runs: int = 1) -> Cost:
        program, members = self.program, cores.get_threads()
        samples = max(runs * whole_packs(self.count), program.lanes)
        samples += probed_points(self.proposal)
        numbers = (3 * runs + members) * self.record_size + _PART_NUMBERS
        numbers += self.keep * self.count * (1 + self.coordinates)
        memory = 8 * numbers + scratch_bytes(program, program.lanes, members)
        return Cost(samples * self.sample_seconds + 2e-8 * runs * self.record_size, memory)

    def _new_job(self, key: int, runs: int, members: int) -> Sampling:
        program, padded = self.program, whole_packs(self.count)
        seconds = runs * padded * self.sample_seconds / _ITEMS
        seconds = min(max(seconds, _SHORTEST_ITEM_SECONDS), _LONGEST_ITEM_SECONDS)
        item_size = program.lanes * max(1, round(seconds / self.sample_seconds / program.lanes))
        tail_size = 0 if self.replicated else min(TAIL_SIZE, 3 * int(self.count**0.5) + 3) + 1
        kept_rows = self.keep * (1 + self.coordinates)
        machine = bind(program, program.lanes, members)
        prepare(machine)
        return Sampling(
            machine=machine,
            contents=Contents(
                coordinates=self.coordinates,
                quantities=self.quantities,
                cells=self.cells,
                size=self.record_size,
                means_only=self.replicated,
            ),
            key=key,
            count=self.count,
            part_size=min(item_size, padded),
            parts_per_run=-(-padded // item_size),
            parts_per_item=max(1, item_size // padded),
            run_records=np.zeros((runs, self.record_size)),
            tails=np.full((members, tail_size), -np.inf),
            tail_size=tail_size,
            kept=np.empty((kept_rows, self.count * self.keep)),
            kept_rows=kept_rows,
            faults=[Fault() for _ in range(members)],
        )

    def run(self, key: int, control: Control, runs: int = 1) -> Outcome:
        members = cores.get_threads()
        job = self._new_job(key, runs, members)
        parts, merging = runs * job.parts_per_run, job.parts_per_run > 1
        item_seconds = job.parts_per_item * job.part_size * self.sample_seconds
        items, most = -(-parts // job.parts_per_item), _PART_NUMBERS // self.record_size
        at_once = min(max(members, most) * job.parts_per_item, parts)
        waiting, function = np.empty((at_once * merging, self.record_size)), sample_parts.address

        def work(team: Team, first: int, end: int) -> int:
            job.first_part = first * job.parts_per_item
            job.end_part = min(end * job.parts_per_item, parts)
            job.part_records = waiting if merging else job.run_records[job.first_part :]
            share_out(team, function, job, end - first)
            if fault := first_fault(job.faults):
                raise explain(self.program, fault, {})
            if merging:
                merge_parts(job)
            return end

        crew = min(members, items)
        work_through(
            range(items), item_seconds, work, control, members=crew, fewest=crew, most=most
        )
        tail = np.sort(job.tails[job.tails > -np.inf])[-job.tail_size :]
        sums = Sums(job.run_records, self.count, self.quantities, self.plain)
        return Outcome(sums, tail, *((job.kept[0], job.kept[1:]) if self.keep else (None, None)))
