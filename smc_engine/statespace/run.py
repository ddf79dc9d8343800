"""A run of the filter: a state that advances through a series."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from smc_engine.compiler.assembler import Program
from smc_engine.errors import SmcError
from smc_engine.kernels import runs, selection, sweeps
from smc_engine.kernels.cloud import Cloud, Layout
from smc_engine.kernels.lineages import Lineages
from smc_engine.kernels.machine import Fault, Machine
from smc_engine.kernels.reports import Report
from smc_engine.kernels.runs import Stream
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team
from smc_engine.results import Array, Estimate, Summary
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import UNLIMITED, Control
from smc_engine.runtime.machines import bind, explain, feed, first_fault
from smc_engine.runtime.slicing import work_through
from smc_engine.statespace.design import Design
from smc_engine.statespace.methods import Method, Shape
from smc_engine.statespace.programs import Pass, prepare_pass
from smc_engine.statespace.state import FilterState, Trace, Window

# Handing a part of each step to another core takes a few microseconds.
_SHORTEST_SHARE_SECONDS = 8e-6
_LOG_NEGLIGIBLE = math.log(1e-16)  # of a weight that rounding would lose in the total


class FilterRun:
    """Call `start` or `restore`, and then `advance` or `finish`.

    `struct` is for handing the run to another kernel. Python reads `state` and `trace`.
    """

    def __init__(
        self, design: Design, theta: Mapping[str, float], key: int, members: int = 0
    ) -> None:
        self.design, layout, method, shape = design, design.layout, design.method, design.shape
        items = layout.islands if method.sort_row else layout.blocks
        worthwhile = max(1, int(design.step_seconds / _SHORTEST_SHARE_SECONDS))
        self.members = min(members or cores.get_threads(), items, worthwhile)
        self._passes: list[tuple[Pass, sweeps.Sweep]] = []
        rows = len(design.rows)
        self.struct = run = runs.Run(
            layout=layout,
            selection=clouds.new_selection(layout, design.resampling, self.members),
            current=clouds.new_cloud(layout, rows),
            spare=clouds.new_cloud(layout, rows),
            choose_offspring=selection.choose_offspring.address,
            sweep_once=runs.sweep_once.address,
        )
        self._clouds = {cloud.address: cloud for cloud in (run.current, run.spare)}
        run.start = self._sweep(
            prepare_pass(method, Shape(per_lane=shape.per_lane), True), Stream.START
        )
        run.update = self._sweep(design.passes[0], Stream.UPDATE)
        for prediction in design.passes[1:]:
            run.prediction = self._sweep(prediction, Stream.PREDICTION)
            run.prediction.target = clouds.new_cloud(layout, max(rows, len(prediction.rows)))
            run.predicting = True
        if design.tracking:
            run.tracking = True
            run.lineages = _new_lineages(layout)
            run.earlier = _new_lineages(layout)
        if design.history:
            run.history = aligned((design.data.steps + 1, rows, layout.capacity))
            run.ancestry = aligned((design.data.steps, layout.capacity), np.int32)
            run.update.recording = True
        self.load(design, theta, key)

    def new_sweep(self, program: Program, inputs: int, rows: int, stream: Stream) -> sweeps.Sweep:
        design, layout, members = self.design, self.struct.layout, self.members
        return sweeps.Sweep(
            machine=bind(program, layout.lanes, members),
            layout=layout,
            selection=self.struct.selection,
            report=Report(),
            faults=[Fault() for _ in range(members)],
            dropped=[Fault() for _ in range(members)],
            members=members,
            # Lanes that differ in their parameters do not share one weight.
            log_negligible=-math.inf
            if design.shape.per_lane and not design.method.noisy
            else _LOG_NEGLIGIBLE,
            lenient=design.lenient,
            alike=design.count == 1 and not design.method.noisy,
            carried_rows=inputs,
            rows=rows,
            stream=stream,
            function=sweeps.move_block.address,
            items=layout.blocks,
        )

    def _sweep(self, one: Pass, stream: Stream) -> sweeps.Sweep:
        method, layout, members = self.design.method, self.struct.layout, self.members
        rows, shape = one.rows, one.shape
        sweep = self.new_sweep(one.program, one.inputs, len(rows), stream)
        if shape.carry and method.sort_row:
            span = layout.island_blocks * layout.lanes
            sweep.function, sweep.items = sweeps.move_sorted_island.address, layout.islands
            sweep.sort_row = rows.index(method.sort_row)
            sweep.sort_scratch = [_sort_scratch(len(rows), span) for _ in range(members)]
        self._passes.append((one, sweep))
        return sweep

    def load(self, design: Design, theta: Mapping[str, float], key: int) -> None:
        """Set the series, parameters and outputs. `design` needs the same `workspace` as the first."""
        self.design, self.theta = design, theta
        run, layout, data = self.struct, self.struct.layout, design.data
        run.key, run.ess_threshold, run.index = key, design.ess_threshold, 0
        run.steps_before = data.steps_before
        run.reporting_from = data.steps - 1 if design.last_only else 0
        self._summed, self.step_seconds = (0, 0.0), design.step_seconds
        self._feed(None)
        for one, sweep in self._passes:
            if one.reported:
                steps = data.steps - run.reporting_from
                sweep.report = one.new_report(layout, steps, self.members)
        if design.tracking:
            run.lineages.gains[:], run.lineages.closed_squares = 0, 0
            run.log_likelihood_steps, run.ess, run.effective_batches = np.empty((3, data.steps))

    def _feed(self, origin: FilterState | None) -> None:
        design, method = self.design, self.design.method
        parameters = (
            [] if design.shape.per_lane else [self.theta[name] for name in method.step.parameters]
        )
        table = method.table(design.data, origin)
        for machine in self.machines:
            feed(machine, parameters, table)

    @property
    def cloud(self) -> Cloud:
        """The particles after the latest step."""
        return self._clouds[self.struct.pointer("current")]

    @property
    def spare(self) -> Cloud:
        """The particles of a step that was thin."""
        return self._clouds[self.struct.pointer("spare")]

    @property
    def machines(self) -> list[Machine]:
        return [sweep.machine for _, sweep in self._passes]

    @property
    def entry(self) -> int:
        """How many of the series' steps have been taken."""
        return int(self.struct.index)

    @property
    def failed(self) -> bool:
        return bool(self.struct.failed)

    def start(self, control: Control = UNLIMITED) -> None:
        """Draw time 0."""

        def work(team: Team, first: int, end: int) -> int:
            runs.start(self.struct, team)
            return end

        seconds = 1e-9 * self.design.count * (2 + self._passes[0][0].program.nanoseconds)
        blocks, quiet = self.struct.layout.blocks, control.span(0, 0)
        work_through(range(1), seconds, work, quiet, machines=self.machines, blocks_each=blocks)

    def restore(self, state: FilterState) -> None:
        """Go on from `state`, which may be this run's own earlier one. Rows that it lacks are 0."""
        self.place(state)
        self._summed = self.entry, state.log_likelihood
        if not self.entry:
            self._feed(state)

    def place(self, state: FilterState) -> None:
        """Take the particles of `state`, and leave the trace as it is."""
        run, cloud, layout = self.struct, self.cloud, self.struct.layout
        live = clouds.live_lanes(layout)
        cloud.log_weights[:] = -np.inf
        cloud.log_weights[live] = state.log_weights
        names = self.design.method.input_rows(self.design.shape)
        for row, name in zip(cloud.values, names, strict=False):
            row[live] = state.rows.get(name, 0.0)
            row[~live] = np.repeat(row[:: layout.lanes], layout.lanes - layout.live)
        selection.weigh(layout, cloud, run.selection.scratch[0])
        run.index, run.failed = state.steps - run.steps_before, False
        if self.design.tracking:
            self.open_window(state.window)

    def open_window(self, window: Window | None) -> None:
        lineages, window = self.struct.lineages, window or Window.even(self.struct.layout)
        lineages.ends[:] = np.minimum(window.ends, self.struct.layout.capacity)  # all past the last
        lineages.shares[:] = window.shares
        lineages.gains[:], lineages.closed_squares = window.gains, window.closed_squares

    def _window(self) -> Window:
        lineages = self.struct.lineages
        ends, shares, gains = (
            part.tolist() for part in (lineages.ends, lineages.shares, lineages.gains)
        )
        return Window(ends, shares, gains, lineages.closed_squares)

    def _log_likelihood_steps(self, first: int) -> Array:
        steps: Array = self.struct.log_likelihood_steps[first : self.entry]
        data = self.design.data
        return (
            np.where(data.present[:, first : self.entry].any(axis=0), steps, 0.0)
            if data.gaps
            else steps
        )

    def _log_likelihood(self) -> float:
        """A running sum, so that a series gives the same total whole and in parts."""
        first, total = self._summed
        total = float(np.concatenate([[total], self._log_likelihood_steps(first)]).cumsum()[-1])
        self._summed = self.entry, total
        return total

    def trace(self) -> Trace:
        run, taken = self.struct, self.entry
        steps, total = self._log_likelihood_steps(0), self._log_likelihood()
        se = self._window().se if self.design.method.noisy else 0.0
        return Trace(
            steps, run.ess[:taken], run.effective_batches[:taken], Estimate(total, se), steps[:3]
        )

    def state(self) -> FilterState:
        design, live = self.design, clouds.live_lanes(self.struct.layout)
        names = design.method.input_rows(design.shape)
        return FilterState(
            steps=design.data.steps_before + self.entry,
            rows=dict(zip(names, self.cloud.values[: len(names), live], strict=True)),
            log_weights=self.cloud.log_weights[live],
            log_likelihood=self._log_likelihood()
            if design.tracking
            else self.struct.log_likelihood,
            window=self._window() if design.tracking else None,
        )

    def advance(self, until: int, control: Control = UNLIMITED) -> None:
        """Take the series' steps up to entry `until`, or up to one that fails or is thin."""
        if self.entry >= until:
            return
        behind = min(0, self.entry)  # a run that has gone back may stand before entry 0

        def work(team: Team, first: int, end: int) -> int | None:
            runs.advance(self.struct, team, end + behind)
            return None if self.failed or self.struct.thin else end

        work_through(
            range(self.entry - behind, until - behind),
            self.step_seconds,
            work,
            control,
            members=self.members,
            kernel=runs.advance,
            machines=self.machines,
            blocks_each=self.struct.layout.blocks,
        )

    def _faults(self) -> Iterator[tuple[Pass, sweeps.Sweep, Fault]]:
        """The failed checks. Overflows count if they left no particle, unless that is a result."""
        kinds = ["faults"] if self.design.lenient else ["faults", "dropped"]
        for kind in kinds if self.failed else ():
            for one, sweep in self._passes:
                if fault := first_fault(getattr(sweep, kind)):
                    yield one, sweep, fault

    @property
    def fault(self) -> Fault | None:
        return next((fault for *_, fault in self._faults()), None)

    @property
    def invalid(self) -> bool:
        """Whether it met an invalid argument, which no guide mends as it may a collapse."""
        return any(first_fault(sweep.faults) for _, sweep in self._passes)

    def drop_faulty_lane(self) -> None:
        """Take the weight from the lane of `fault`, so that the step can be taken again."""
        fault = self.fault
        assert fault
        self.cloud.log_weights[fault.lane] = -np.inf
        self.clear()

    def clear(self) -> None:
        """Forget what stopped the run."""
        self.struct.failed = self.struct.thin = False
        for _, sweep in self._passes:
            for noted in (*sweep.faults, *sweep.dropped):
                noted.tag = 0

    def raise_fault(self, theta: Mapping[str, float]) -> None:
        """Raise the error of a failed check, if any."""
        data = self.design.data
        for one, sweep, fault in self._faults():
            if sweep.stream == Stream.START:
                raise explain(one.program, fault, theta, "time 0", 0)
            step = data.steps_before + self.entry + 1
            raise explain(one.program, fault, theta, data.describe(self.entry), step)

    def finish(self, control: Control) -> None:
        """Go on to the end of the series, or raise what stood in the way."""
        data = self.design.data
        self.advance(data.steps, control)
        self.raise_fault(self.theta)
        if self.failed:
            entry, names = self.entry, data.roles.observed[:20]
            seen = ", ".join(f"{name} = {data.columns[name][entry]:.10g}" for name in names)
            raise SmcError(
                f"No particle can explain the observation at {data.describe(entry)}: {seen}. Check that "
                "the model allows that value, then try more particles or wider observation noise.",
                code="particle_collapse",
                step=data.steps_before + entry + 1,
            )

    def as_walked(self) -> tuple[Method, Array]:
        """The method and the table with which a smoother replays the steps."""
        return self.design.method, self.design.data.table

    def summaries(self, stream: Stream = Stream.UPDATE) -> dict[str, Summary]:
        """The filtered variables' or, for that stream, the predicted ones'."""
        for one, sweep in self._passes:
            if one.reported and sweep.stream == stream:
                return one.summaries(sweep.report, self.struct.key, self.design.data)
        return {}


def _sort_scratch(rows: int, span: int) -> sweeps.SortScratch:
    places, starts = aligned((2, span), np.int32)
    space = aligned((rows + 1, span))
    return sweeps.SortScratch(values=space[1:], log_weights=space[0], places=places, starts=starts)


def _new_lineages(layout: Layout) -> Lineages:
    shares, gains = np.zeros((2, layout.batches))
    return Lineages(ends=np.zeros(layout.batches, np.int64), shares=shares, gains=gains)
