"""A run that can follow a guide, and the checks on one that spans the whole series."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from smc_engine.compiler.graph import ticking
from smc_engine.errors import LimitError
from smc_engine.results import Array
from smc_engine.runtime.control import Control, Cost
from smc_engine.statespace import degeneracy
from smc_engine.statespace.design import Design
from smc_engine.statespace.guiding import past as keeping
from smc_engine.statespace.guiding.redo import Found, Redo, building_cost
from smc_engine.statespace.guiding.standards import (
    SOUND,
    USUAL,
    Standard,
)
from smc_engine.statespace.methods import Method, Shape, guided_form
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import FilterState, Past, Trace

_USUAL_PARTICLES = 10_000  # with fewer, chance alone spreads families further
_FEW_BATCHES = 14 / 32  # the share of families left, at which to act before the verdict would fail
_MISSED_SHARE = 0.01  # of the likelihood, that plain particles may find beyond the guided ones
_REACH = 0.75  # from the middle of those, in units of their range
_WHOLE_AVERAGINGS = 3  # more change the variance by little
_PILOT_PARTICLES = 128  # for a model that looks log-concave. Any other gets a pilot of full size.
# Estimates are unbiased, so a guided one has missed a mode if a plain pilot passes it by so many of
# its errors or, where those do not hold, by this margin.
_PILOT_ERRORS, _PILOT_MARGIN = 3.0, 3.0


class Ending(Enum):
    SOUND = auto()
    ROUGH = auto()  # it may yet meet a lower standard
    FAILED = auto()


@dataclass(frozen=True)
class PlainCloud:
    """Plain particles, to check guided ones by."""

    states: Array
    log_weights: Array
    ess: float


def never_falling(control: Control) -> Control:
    furthest = 0.0

    def report(done: float) -> None:
        nonlocal furthest
        control.on_progress(furthest := max(furthest, done))

    return replace(control, on_progress=report)


class SteeredRun(FilterRun):
    def load(self, design: Design, theta: Mapping[str, float], key: int) -> None:
        super().load(design, theta, key)
        self._past = Past(design.data.table[:, :0], design.data.steps_before)
        self._extra_seconds = 0.0
        self.whole = False  # whether one guide served the whole series
        self.redo: Redo | None = None  # see `_prepare_redo`

    def trace(self) -> Trace:
        trace = super().trace()
        if not self.whole:
            return trace
        return replace(
            trace,
            opening=self._opening,
            log_likelihood_steps=np.full(self.entry, np.nan),
            log_likelihood=replace(trace.log_likelihood, value=self.struct.log_likelihood),
        )

    def as_walked(self) -> tuple[Method, Array]:
        return (
            (self.redo.method, self.redo.table) if self.whole and self.redo else super().as_walked()
        )

    def _prepare_redo(self, control: Control) -> Redo | None:
        """None if the model has no guide, or the limits leave no room to build its programs."""
        if not self.redo:
            with ticking(lambda: control.on_progress(0)):
                data, method = self.design.data, guided_form(self.design.method)
                if method and self._can_afford(building_cost(method), control):
                    series = np.hstack([self._past.series, data.table])
                    self.redo = Redo(self, method, series, self._past.steps_before)
        return self.redo

    @property
    def _steps(self) -> int:
        return self.design.data.steps_before + self.entry

    def _watch(self, standard: Standard, since: FilterState | None = None) -> None:
        """Stop at a step that is thin. Families are compared with those of `since`, in its window."""
        run, count, batches = self.struct, self.design.count, self.struct.layout.batches
        level = float(batches)
        if since and since.window and self._steps < keeping.window_end(since.steps):
            level = since.window.effective_batches
        spread = standard.spread * max(1, _USUAL_PARTICLES / count)
        floor = min(_FEW_BATCHES * batches, 0.85 * level) * math.isfinite(spread)
        run.least_ess = standard.share * count
        run.least_batches = max(floor, batches / (batches / level + spread))

    def _can_afford(self, cost: Cost, control: Control, states: int = 0) -> bool:
        """Beside the run's own cost and the states that it keeps, with `states` more."""
        rows = (len(self._past.states) + states) * (len(self.design.method.carried) + 1)
        try:
            control.claim(
                self.design.cost + cost + Cost(self._extra_seconds, 8 * rows * self.design.count)
            )
        except LimitError:
            return False
        self._extra_seconds += cost.seconds
        return True

    def _follow(
        self, origin: FilterState | None, until: int, standard: Standard, control: Control
    ) -> Ending:
        """Follow the latest guide up to entry `until`."""
        assert self.redo
        run, count = self.struct, self.design.count
        run.least_ess = (standard.twisted_share if origin else standard.share) * count
        with self.redo.following(origin, control.span(0, 0)):
            while self.entry < until and not (self.failed or run.thin):
                self._watch(standard, origin)
                end = keeping.window_end(self._steps + 1) - self.design.data.steps_before
                super().advance(min(until, end) if standard.spread < math.inf else until, control)
            if not (self.failed or run.thin):
                np.fmax(self.cloud.log_weights, -np.inf, out=self.cloud.log_weights)  # of the dead
                return Ending.SOUND
            rough = run.thin and run.latest_ess >= SOUND.share * count
            return Ending.ROUGH if rough else Ending.FAILED

    def _pilot_agrees(self, design: Design, number: int, control: Control) -> bool:
        """Whether a plain run finds no more likelihood than the guided one, and none elsewhere."""
        assert self.redo
        pilot = FilterRun(design, self.theta, self.struct.key ^ number)
        pilot.start(control)
        pilot.advance(design.data.steps, control)
        trace = pilot.trace()
        self._opening, theirs = trace.opening, trace.log_likelihood
        if pilot.failed:
            # A guide steers clear of invalid arguments. A pilot that has lost the state proves none.
            if (trace.ess >= USUAL.share * design.count).all():
                pilot.raise_fault(self.theta)
            return True
        sound = not degeneracy.assess(design, trace).wanted
        excess = theirs.value - self.struct.log_likelihood
        states, log_weights = self.redo.states(pilot.cloud.values, pilot.cloud.log_weights)
        if excess > (_PILOT_ERRORS * theirs.se if sound else _PILOT_MARGIN):
            return False
        return not self._misses(
            PlainCloud(states, log_weights, pilot.cloud.ess), pilot.cloud.log_total - excess
        )

    def _guide_whole(self, control: Control) -> bool:
        data, quiet = self.design.data, control.span(0, 0)
        if not self._prepare_redo(control):
            return False
        assert self.redo
        if not self._can_afford(cost := self.redo.cost(data.steps, _WHOLE_AVERAGINGS), control):
            return False
        searched = 1 - self.redo.following_seconds(data.steps) / cost.seconds
        found = self.redo.search(None, data.steps, _WHOLE_AVERAGINGS, control.span(0, searched))
        if found != Found.GUIDE:
            return False
        control = control.span(searched, 1)
        count = _PILOT_PARTICLES if self.redo.log_concave else self.design.count
        pilot = Design(data, self.design.method, Shape(), count, lenient=True)
        if not self._can_afford(pilot.cost, control):
            return False
        # Chance alone may let a small pilot find more, but hardly two.
        agreements = (
            self._pilot_agrees(pilot, number, control.span(1, 1))
            for number in (1, 2)[: 1 + self.redo.log_concave]
        )
        if self._follow(None, data.steps, SOUND, control) == Ending.SOUND and any(agreements):
            return True
        self.open_window(None)
        self.start(quiet)
        return False

    def _misses(self, plain: PlainCloud, log_gain: float) -> bool:
        """Whether the plain particles found weight where no guided particle went."""
        assert self.redo
        values = self.struct.history[self.entry] if self.design.history else self.cloud.values
        guided, _ = self.redo.states(values, self.cloud.log_weights)
        low, high = guided.min(axis=1)[:, None], guided.max(axis=1)[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            beyond = (abs(plain.states - (low + high) / 2) > _REACH * (high - low)).any(axis=0)
        return bool(
            np.logaddexp.reduce(plain.log_weights[beyond]) > log_gain + math.log(_MISSED_SHARE)
        )
