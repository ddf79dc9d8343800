"""The smoother's walk back through the history that a filter has kept."""

from dataclasses import dataclass

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.compiler.assembler import Program
from smc_engine.kernels.backward import Backward, retreat, step_back
from smc_engine.kernels.cloud import Layout
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team
from smc_engine.results import Array, Summary
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import Control, Cost, answer_cost
from smc_engine.runtime.machines import bind, scratch_bytes
from smc_engine.runtime.seeds import Purpose, generator, key_for
from smc_engine.runtime.slicing import work_through
from smc_engine.sampling.resampling import draw_ancestors
from smc_engine.statespace.design import Design, batches_for
from smc_engine.statespace.methods import Shape
from smc_engine.statespace.methods.method import plain_summaries
from smc_engine.statespace.programs import backward_program
from smc_engine.statespace.run import FilterRun


@dataclass(frozen=True)
class Smoothed:
    summaries: dict[str, Summary]
    paths: dict[str, Array]  # paths × steps
    effective_batches: Array  # of the filter's, that the paths pass through at each step


@dataclass(frozen=True)
class BackwardPass:
    forward: Design
    shape: Shape
    count: int  # of the paths that walk,
    paths: int  # and of those that are returned
    drawing: bool = True  # if not, a single walker carries the laws themselves

    @cached_property
    def program(self) -> Program:
        return backward_program(self.forward.method, self.forward.shape, self.shape, self.drawing)

    @cached_property
    def _rows(self) -> list[str]:
        return (
            [*self.shape.reported]
            if self.drawing
            else self.forward.method.reported_rows(self.shape)
        )

    @property
    def _ranked(self) -> int:
        return len(self._rows) * bool(self.shape.levels and self.drawing)

    @property
    def _memory_rows(self) -> int:
        return len(self.forward.method.memory_rows(self.drawing))

    @property
    def _layout(self) -> Layout:
        """The same as that of the particles whose history it reads."""
        return clouds.lay_out(self.count, 1, batches_for(self.count), light=self.forward.light)

    @property
    def step_seconds(self) -> float:
        nanoseconds = self.program.nanoseconds + 4 + 2 * len(self.forward.rows)
        return 1e-9 * (self.count + 200) * (nanoseconds + 2 * len(self._rows) + 6 * self._ranked)

    @property
    def cost(self) -> Cost:
        steps, variables = self.forward.data.steps, len(self.shape.reported)
        numbers = steps * variables * (3 + 2 * len(self.shape.levels) + self.paths)
        memory = 8 * self.count * (len(self._rows) + self._memory_rows + 12)
        memory += scratch_bytes(self.program, self._layout.lanes, cores.get_threads())
        return Cost(steps * self.step_seconds, memory) + answer_cost(numbers)

    def _new_job(self, run: FilterRun, table: Array, seed: int, members: int) -> Backward:
        forward, layout, count, variables = self.forward, self._layout, self.count, len(self._rows)
        data, lone = forward.data, not forward.method.noisy
        parameters = [run.theta[name] for name in data.model.needed_parameters]
        positions, key = aligned(layout.capacity, np.int32), key_for(seed, Purpose.LAST_POSITIONS)
        positions[:count] = (
            np.arange(count) if lone else draw_ancestors(run.cloud.log_weights[:count], count, key)
        )
        report = clouds.new_report(
            layout, range(variables), data.steps, self.shape.levels, self._ranked, members
        )
        if self._ranked:
            report.quantiles.weights[:count] = 1 / count
        return Backward(
            layout=layout,
            machine=bind(self.program, layout.lanes, members, parameters, table),
            scratch=[clouds.new_scratch(layout.lanes) for _ in range(members)],
            rows=len(forward.rows),
            carried_rows=len(forward.method.carried),
            memory_rows=self._memory_rows,
            history=run.struct.history,
            lone=lone,
            ancestry=run.struct.ancestry,
            key=key_for(seed, Purpose.BACKWARD_STEPS),
            index=data.steps - 1,
            positions=positions,
            values=aligned((variables + 1 + self._memory_rows, layout.capacity)),
            report=report,
            batch_counts=aligned((layout.blocks, layout.batches)),
            batch_sums=aligned((layout.blocks, variables, layout.batches)),
            cell_sums=np.empty((variables, layout.capacity // layout.cell)),
            effective_batches=np.empty(data.steps),
            kept=generator(seed, Purpose.RETURNED_PATHS).choice(count, self.paths, replace=False),
            kept_count=self.paths,
            paths=np.empty((variables, self.paths, data.steps)),
            step_back=step_back.address,
        )

    def run(self, run: FilterRun, table: Array, seed: int, control: Control) -> Smoothed:
        """`table` is the one that the filter's steps read."""
        steps, method, blocks = self.forward.data.steps, self.forward.method, self._layout.blocks
        members = run.members if method.noisy else min(cores.get_threads(), blocks)
        job = self._new_job(run, table, seed, members)

        def work(team: Team, first: int, end: int) -> int:
            retreat(job, team, steps - end)
            return end

        work_through(
            range(steps),
            self.step_seconds,
            work,
            control,
            members=members,
            kernel=retreat,
            machines=[job.machine],
            blocks_each=blocks,
        )
        summaries = (plain_summaries if self.drawing else method.summaries)(job.report, self.shape)
        paths = dict(zip(self._rows, job.paths, strict=True)) if self.paths else {}
        return Smoothed(summaries, paths, job.effective_batches)
