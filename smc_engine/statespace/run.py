"""A run of the particle filter: a state that advances through a series."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smc_engine.compiler.assembler import Program
from smc_engine.compiler.lowering import Shape, start_program, step_program
from smc_engine.errors import SmcError
from smc_engine.kernels import runs, selection, sweeps
from smc_engine.kernels.cloud import Cloud
from smc_engine.kernels.lineages import Lineages
from smc_engine.kernels.machine import Fault
from smc_engine.kernels.reports import Report
from smc_engine.kernels.structs import aligned
from smc_engine.language.model import Model
from smc_engine.results import Array, Summary
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import Control
from smc_engine.runtime.machines import bind, explain, feed, first_fault
from smc_engine.statespace.design import Design

# Each sweep's random stream.
_START, _UPDATE, _PREDICTION = range(3)
# Handing a part of each step to another core takes a few microseconds.
_SHORTEST_SHARE_SECONDS = 8e-6


class FilterRun:
    """Call `start` or `restore`, and then `finish`."""

    def __init__(
        self, design: Design, theta: Mapping[str, float], key: int, members: int = 0
    ) -> None:
        self.design, layout, model, shape = design, design.layout, design.model, design.shape
        items = layout.islands if shape.lattice else layout.blocks
        worthwhile = max(1, int(design.step_seconds / _SHORTEST_SHARE_SECONDS))
        self._members = min(members or cores.get_threads(), items, worthwhile)
        self._sweeps: list[tuple[Program, sweeps.Sweep, list[int]]] = []
        rows = len(design.rows)
        self.state = state = runs.Run(
            layout=layout,
            selection=clouds.new_selection(layout, design.resampling, self._members),
            current=clouds.new_cloud(layout, rows),
            spare=clouds.new_cloud(layout, rows),
            choose_offspring=selection.choose_offspring.address,
            sweep_once=runs.sweep_once.address,
        )
        self._clouds = {cloud.address: cloud for cloud in (state.current, state.spare)}
        first = start_program(model, shape.lattice, shape.per_lane)
        state.start = self._sweep(first, replace(shape, reported=()), _START)
        state.update = self._sweep(step_program(model, shape), shape, _UPDATE)
        if design.predict:
            predicted = design.prediction
            state.prediction = self._sweep(step_program(model, predicted), predicted, _PREDICTION)
            state.prediction.target = clouds.new_cloud(layout, max(rows, len(shape.observed)))
            state.predicting = True
        if design.history:
            state.history = aligned((design.data.steps + 1, rows, layout.capacity))
            state.ancestry = aligned((design.data.steps, layout.capacity), np.int32)
            state.update.recording = True
        self.load(design, theta, key)

    def _sweep(self, program: Program, shape: Shape, stream: int) -> sweeps.Sweep:
        model, layout, members = self.design.model, self.state.layout, self._members
        rows = shape.rows(model)
        sweep = sweeps.Sweep(
            machine=bind(program, layout.lanes, members),
            layout=layout,
            selection=self.state.selection,
            report=Report(),
            faults=[Fault() for _ in range(members)],
            members=members,
            carried_rows=len(shape.carried_rows(model)),
            rows=len(rows),
            stream=stream,
            function=sweeps.move_block.address,
            items=layout.blocks,
        )
        if shape.carry and (key := sort_key(model, shape.lattice)):
            span = layout.island_blocks * layout.lanes
            sweep.function, sweep.items = sweeps.move_sorted_island.address, layout.islands
            sweep.sort_row = rows.index(key)
            sweep.sort_scratch = [_sort_scratch(len(rows), span) for _ in range(members)]
        self._sweeps.append((program, sweep, [rows.index(name) for name in shape.reported]))
        return sweep

    def load(self, design: Design, theta: Mapping[str, float], key: int) -> None:
        """Set the series, parameters and outputs. `design` needs the same `workspace` as the first."""
        self.design, self.theta = design, theta
        state, layout, data = self.state, self.state.layout, design.data
        state.key, state.ess_threshold, state.index = key, design.ess_threshold, 0
        state.steps_before = data.steps_before
        state.reporting_from = data.steps - 1 if design.last_only else 0
        names = () if design.shape.per_lane else design.model.needed_parameters
        for _, sweep, reported in self._sweeps:
            feed(sweep.machine, [theta[name] for name in names], data.table)
            if reported:
                steps = data.steps - state.reporting_from
                sweep.report = clouds.new_report(
                    layout, reported, steps, design.levels, self._members
                )
        if design.tracking:
            shares, gains = np.zeros((2, layout.batches))
            ends = np.zeros(layout.batches, np.int64)
            state.tracking, state.lineages = True, Lineages(ends=ends, shares=shares, gains=gains)
            state.log_likelihood_steps, state.ess, state.effective_batches = np.empty(
                (3, data.steps)
            )

    @property
    def cloud(self) -> Cloud:
        """The particles after the latest step."""
        return self._clouds[self.state.pointer("current")]

    def start(self) -> None:
        runs.start(self.state, cores.solo())

    def restore(self, values: Array, log_weights: Array) -> None:
        """Begin with these particles in the first rows, in place of time 0."""
        cloud, layout = self.cloud, self.state.layout
        live = clouds.live_lanes(layout)
        cloud.log_weights[:] = -np.inf
        cloud.log_weights[live] = log_weights
        for row, given in zip(cloud.values, values, strict=False):
            row[live] = given
            row[~live] = np.repeat(row[:: layout.lanes], layout.lanes - layout.live)
        selection.weigh(layout, cloud, self.state.selection.scratch[0])

    def particles(self) -> tuple[Array, Array]:
        """The carried rows and the log-weights, as `restore` takes them."""
        live = clouds.live_lanes(self.state.layout)
        values = self.cloud.values[: self.state.update.carried_rows, live]
        return values, self.cloud.log_weights[live]

    def advance(self, control: Control) -> None:
        """Go on to the end of the series, or to a step that fails."""
        state, steps, seconds = self.state, self.design.data.steps, self.design.step_seconds
        for now in cores.slices(steps, seconds):
            with cores.team(self._members, now * seconds, runs.advance) as team:
                runs.advance(state, team, state.index + now)
            if state.failed:
                return
            control.on_progress(state.index / steps)

    def raise_fault(self, lanes: Array | None = None) -> None:
        """Raise the error of a failed check, if any. `lanes` holds each lane's parameters."""
        data, entry = self.design.data, self.state.index
        for program, sweep, _ in self._sweeps:
            if fault := first_fault(sweep.faults):
                theta = self.theta
                if lanes is not None:
                    theta = dict(
                        zip(data.model.needed_parameters, lanes[:, fault.lane], strict=True)
                    )
                if sweep.stream == _START:
                    raise explain(program, fault, theta, "time 0", 0)
                raise explain(
                    program, fault, theta, data.describe(entry), data.steps_before + entry + 1
                )

    def finish(self, control: Control) -> None:
        self.advance(control)
        self.raise_fault()
        if self.state.failed:
            data, entry = self.design.data, self.state.index
            seen = ", ".join(f"{name} = {data.columns[name][entry]:.10g}" for name in data.observed)
            raise SmcError(
                f"No particle can explain the observation at {data.describe(entry)}: {seen}. Check that "
                "the model allows that value, then try more particles or wider observation noise.",
                code="particle_collapse",
                step=data.steps_before + entry + 1,
            )

    def summaries(self, predicted: bool = False) -> dict[str, Summary]:
        design = self.design
        sweep = self.state.prediction if predicted else self.state.update
        shape = design.prediction if predicted else design.shape
        return clouds.summaries(sweep.report, shape.reported, design.levels)

    def log_likelihood_steps(self) -> Array:
        """Exactly 0 where nothing was observed."""
        return np.where(self.design.data.present.any(axis=0), self.state.log_likelihood_steps, 0.0)

    def log_likelihood_se(self) -> float:
        lineages, batches = self.state.lineages, self.state.layout.batches
        squares = lineages.closed_squares + float(np.sum(lineages.gains**2))
        return math.sqrt(squares * batches / (batches - 1)) if batches > 1 else math.nan


def _sort_scratch(rows: int, span: int) -> sweeps.SortScratch:
    places, starts = aligned((2, span), np.int32)
    space = aligned((rows + 1, span))
    return sweeps.SortScratch(values=space[1:], log_weights=space[0], places=places, starts=starts)


def sort_key(model: Model, lattice: str) -> str:
    """The carried variable that holds the quasi-random state: itself, or a function of it."""
    return next((name for name in model.functions_of(lattice) if name in model.carried), "")
