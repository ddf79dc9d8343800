"""Hard steps in a filter over draws of θ.

A guide is for one θ. So each draw gets a filter of its own, which goes back as any does. Around a thin
step, their particles take the place of the run's, which still makes the predictions and the reports.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph
from smc_engine.errors import LimitError
from smc_engine.kernels import runs
from smc_engine.kernels.cloud import Even
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.statespace.design import DEFAULT_PARTICLES, Design, Guiding
from smc_engine.statespace.guiding.run import GuidedRun
from smc_engine.statespace.guiding.standards import Standard
from smc_engine.statespace.methods import guided_form
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import FilterState, Trace

_THIN_SHARE = 0.025  # of the particles, for the ESS; the verdict fails a run at about 0.016
_AFTERMATH = 50  # steps after a thin one, which would fail quietly


@functools.lru_cache(maxsize=16)
def _copying_program(rows: int) -> Program:
    graph = Graph()
    return assemble(graph, [graph.input(row) for row in range(rows)])


class _OwnRun(GuidedRun):
    """The draws' errors average out, but not a bias that they share, as they do after a crash.

    So there it allows itself no more spread than a run with many more particles would.
    """

    def _watch(self, standard: Standard, since: FilterState | None = None) -> None:
        repair = self._record.last_repair
        strict = repair and self._steps < repair + _AFTERMATH
        spread = standard.spread * (min(1, self.design.count / DEFAULT_PARTICLES) if strict else 1)
        super()._watch(replace(standard, spread=spread), since)


class GuidedOverDraws(FilterRun):
    def load(self, design: Design, theta: Mapping[str, float], key: int) -> None:
        super().load(design, theta, key)
        self._own_runs: list[GuidedRun] = []
        self._handed_until, self._watching = 0, True

    def trace(self) -> Trace:
        return replace(super().trace(), guided=bool(self._own_runs))

    @property
    def _pairs(self) -> int:
        return self.design.islands // 2

    def _start_own_runs(self, control: Control) -> bool:
        if not guided_form(self.design.method):
            return False
        shape, count = replace(self.design.shape, per_lane=False), self.design.count // self._pairs
        design = replace(
            self.design,
            shape=shape,
            count=count,
            islands=1,
            predicted=(),
            even=Even.NOTHING,
            multiple=1,
        )
        names, others = design.method.step.parameters, self._pairs - 1
        self._others = self.design.cost + Cost(
            others * design.cost.seconds, others * design.cost.bytes
        )
        try:
            control.claim(self._others + design.cost)
        except LimitError:
            return False
        firsts = self.cloud.values[: len(names), :: self.struct.layout.capacity // self._pairs]
        for number, values in enumerate(firsts.T.tolist(), 1):
            run = _OwnRun(
                design,
                dict(zip(names, values, strict=True)),
                self.struct.key ^ number << 32,
                members=1,
            )
            run.struct.reporting_from = design.data.steps  # it only has to write the reported rows
            run.start(control)
            self._own_runs.append(run)
        rows = len(self.design.rows)
        self._report = self.new_sweep(_copying_program(rows), rows, rows, runs.Stream.UPDATE)
        self._report.report = self.struct.update.report
        return True

    def _hand_over(self, control: Control) -> bool:
        """Take one step with the draws' own particles, unless one of those filters fails."""
        if not (self._own_runs or self._start_own_runs(control)):
            return False
        run = self.struct
        cloud = self.cloud
        entry = self.entry
        own_design = self._own_runs[0].design
        beside = control.beside(self._others)
        for own in self._own_runs:
            own.advance(entry + 1, beside)
            if own.failed:
                return False
        places = np.flatnonzero(clouds.live_lanes(run.layout)).reshape(self._pairs, -1)
        rows = np.array([self.design.rows.index(name) for name in own_design.rows], np.intp)[
            :, None
        ]
        for own, lanes in zip(self._own_runs, places, strict=True):
            theirs, gain = own.cloud, own.struct.log_likelihood_steps[entry]
            cloud.values[rows, lanes] = theirs.values[: len(rows), : len(lanes)]
            shift = gain - theirs.log_total + cloud.log_total - math.log(self._pairs)
            cloud.log_weights[lanes] = theirs.log_weights[: len(lanes)] + shift
        runs.reweigh(run, self._report, cores.SOLO, True)
        run.log_likelihood_steps[entry], run.ess[entry] = self.cloud.log_total, self.cloud.ess
        run.effective_batches[entry], run.index = run.layout.batches, entry + 1
        return True

    def advance(self, until: int, control: Control = UNLIMITED) -> None:
        run, least = self.struct, _THIN_SHARE * self.design.count
        while self._watching and self.entry < until and not self.failed:
            every = self.entry < self._handed_until or Guiding.EVERY_STEP in self.design.guiding
            run.least_ess = math.inf if every else least
            super().advance(until, control)
            if self.invalid or not (run.thin or self.failed):
                break
            if self.failed or run.latest_ess < least:
                self._handed_until = self.entry + _AFTERMATH
            run.least_ess = 0
            self.clear()
            mended = self._hand_over(control.span(*[self.entry / until] * 2))
            self._watching = mended and self.cloud.ess >= least
        run.least_ess = 0
        if not self.failed:
            super().advance(until, control)
