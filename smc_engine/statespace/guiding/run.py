"""The default filter: plain where that serves, and guided where the particles run thin.

A guide over the whole series gives the likelihood and serves the smoother. Filtered states must not
see the future, so for them the plain filter runs. At a step that leaves it thin, it goes back to a
state that it has kept, and takes the steps since then again, guided by the observations up to now.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from smc_engine.errors import LimitError
from smc_engine.kernels.lineages import WINDOW_STEPS
from smc_engine.results import Array
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.runtime.machines import first_fault
from smc_engine.statespace import trouble
from smc_engine.statespace.design import Design, Guiding
from smc_engine.statespace.guiding import past as keeping
from smc_engine.statespace.guiding.redo import Found, Redo
from smc_engine.statespace.methods import Method, Shape, guided_form
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import FilterState, Past, Record, Trace

_USUAL_PARTICLES = 10_000  # with fewer, chance alone spreads families further
_FEW_BATCHES = 14 / 32  # the share of families left, at which to act before the verdict would fail
_MISSED_SHARE = 0.01  # of the likelihood, that plain particles may find beyond the guided ones
_REACH = 0.75  # from the middle of those, in units of their range
_WHOLE_AVERAGINGS, _PART_AVERAGINGS = 3, 1  # more change the variance by little
_PILOT_PARTICLES = 128  # for a model that looks log-concave. Any other gets a pilot of full size.
# Estimates are unbiased, so a guided one has missed a mode if a plain pilot passes it by so many of
# its errors or, where those do not hold, by this margin.
_PILOT_ERRORS, _PILOT_MARGIN = 3.0, 3.0
_COPIES = 3  # of a state, that going back works with or comes to keep on easy data
_PATIENCE = 3  # after so many failures in a row, tries become ever rarer
# The steps that may be taken again, at first and for each new one: in all, and for the sake of `_CLEAN`.
_ALLOWANCE, _CLEAN_ALLOWANCE = (4000, 50), (800, 1)
_SEARCH_STEPS = 0.05  # what a step of a search counts for


@dataclass(frozen=True)
class _Standard:
    """What makes a step thin.

    The steps after a crash fail quietly, each with a healthy ESS, but the particles' families drift
    apart. So the growth of the families' squared relative spread counts too.
    """

    share: float  # of N, for the ESS
    spread: float = math.inf
    twisted_share: float = 0  # for the ESS of an origin, once it is weighed by its look-ahead


_UNWATCHED = _Standard(0)
_DIRE = _Standard(0.01)  # while going back is paused
_USUAL = _Standard(0.05, 0.23)  # easy data seldom pass it
_ALERT = _Standard(0.15, 0.1)  # for a window after a repair, when errors would compound
# Guides that misled had an ESS under 3% of N somewhere, and sound ones stayed over 12%.
_SOUND = _Standard(0.1, math.inf, 0.1)
_FAIR = _Standard(0.1, 0.12, 0.1)
# An origin that the later observations hardly move lends no error to them.
_CLEAN = _Standard(0.1, 0.06, 0.6)


class _Ending(Enum):
    SOUND = auto()
    ROUGH = auto()  # it may yet meet a lower standard
    FAILED = auto()


@dataclass(frozen=True)
class _Witness:
    """Plain particles, to check guided ones by."""

    states: Array
    log_weights: Array
    ess: float


def _never_falling(control: Control) -> Control:
    furthest = 0.0

    def report(done: float) -> None:
        nonlocal furthest
        control.on_progress(furthest := max(furthest, done))

    return replace(control, on_progress=report)


class GuidedRun(FilterRun):
    def load(self, design: Design, theta: Mapping[str, float], key: int) -> None:
        super().load(design, theta, key)
        self._past, self._extra_seconds = (
            Past(design.data.table[:, :0], design.data.steps_before),
            0.0,
        )
        self._record = Record()
        self.whole = False  # whether one guide served the whole series
        self.__dict__.pop("redo", None)

    def restore(self, state: FilterState) -> None:
        super().restore(state)
        if past := state.past:
            series = past.series if past.series.size else self._past.series
            self._past, self._record = replace(past, series=series), past.record

    def state(self) -> FilterState:
        return replace(
            super().state(),
            past=keeping.extended(
                replace(self._past, record=self._record), self.design.data, self.entry
            ),
        )

    def trace(self) -> Trace:
        trace = replace(super().trace(), guided=self.whole or self._record.last_repair > 0)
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

    @functools.cached_property
    def redo(self) -> Redo | None:
        data, method = self.design.data, guided_form(self.design.method)
        series = np.hstack([self._past.series, data.table])
        return Redo(self, method, series, self._past.steps_before) if method else None

    @property
    def _steps(self) -> int:
        return self.design.data.steps_before + self.entry

    def _watch(self, standard: _Standard, since: FilterState | None = None) -> None:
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
        self, origin: FilterState | None, until: int, standard: _Standard, control: Control
    ) -> _Ending:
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
                return _Ending.SOUND
            rough = run.thin and run.latest_ess >= _SOUND.share * count
            return _Ending.ROUGH if rough else _Ending.FAILED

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
            if (trace.ess >= _USUAL.share * design.count).all():
                pilot.raise_fault(self.theta)
            return True
        sound = not trouble.assess(design, trace).wanted
        excess, (states, log_weights) = (
            theirs.value - self.struct.log_likelihood,
            self.redo.states(pilot.cloud.values, pilot.cloud.log_weights),
        )
        if excess > (_PILOT_ERRORS * theirs.se if sound else _PILOT_MARGIN):
            return False
        return not self._misses(
            _Witness(states, log_weights, pilot.cloud.ess), pilot.cloud.log_total - excess
        )

    def _guide_whole(self, control: Control) -> bool:
        data, quiet = self.design.data, control.span(0, 0)
        if not self.redo:
            return False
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
        if self._follow(None, data.steps, _SOUND, control) == _Ending.SOUND and any(agreements):
            return True
        self.open_window(None)
        self.start(quiet)
        return False

    def _misses(self, witness: _Witness, log_gain: float) -> bool:
        """Whether the plain particles found weight where no guided particle went."""
        assert self.redo
        values = self.struct.history[self.entry] if self.design.history else self.cloud.values
        guided, _ = self.redo.states(values, self.cloud.log_weights)
        low, high = guided.min(axis=1)[:, None], guided.max(axis=1)[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            beyond = (abs(witness.states - (low + high) / 2) > _REACH * (high - low)).any(axis=0)
        return bool(
            np.logaddexp.reduce(witness.log_weights[beyond]) > log_gain + math.log(_MISSED_SHARE)
        )

    def _within(self, allowance: tuple[int, int], step: int, length: int = 0) -> bool:
        return self._record.redone + length <= allowance[0] + allowance[1] * step

    def _try(
        self,
        origin: FilterState | None,
        now: FilterState,
        standard: _Standard,
        witness: _Witness | None,
        control: Control,
    ) -> _Ending:
        """Redo the steps from `origin` to the one after `now`."""
        assert self.redo
        record, step, entry = self._record, now.steps + 1, now.steps - self.design.data.steps_before
        length = step - (origin.steps if origin else 0)
        allowed = not record.misled and self._within(
            _CLEAN_ALLOWANCE if standard is _CLEAN else _ALLOWANCE, step, length
        )
        if not (
            allowed and self._can_afford(self.redo.cost(length, _PART_AVERAGINGS), control, _COPIES)
        ):
            return _Ending.ROUGH
        found = self.redo.search(origin, step, _PART_AVERAGINGS, control)
        ending, redone = _Ending.FAILED, record.redone + math.ceil(_SEARCH_STEPS * length)
        if found == Found.GUIDE:
            self.struct.quiet_until = entry
            ending = self._follow(origin, entry + 1, standard, control)
            redone += self._steps - (step - length)
        self._record = replace(record, redone=redone, misled=found == Found.SEVERAL_MODES)
        if ending != _Ending.SOUND:
            return ending
        log_gain = (
            self.struct.log_likelihood
            + (origin.log_likelihood if origin else 0)
            - now.log_likelihood
        )
        self.struct.log_likelihood_steps[entry] = log_gain
        return _Ending.FAILED if witness and self._misses(witness, log_gain) else _Ending.SOUND

    def _go_back(self, now: FilterState, control: Control) -> bool:
        """Ever further, until the step after `now` is sound."""
        if not self.redo:
            return False
        witness = (
            None
            if self.failed
            else _Witness(
                *self.redo.states(self.spare.values, self.spare.log_weights), self.spare.ess
            )
        )
        ess = witness.ess / self.design.count if witness else 0
        # Where every step is thin, as under precise sensors, the filter soon forgets any error.
        routine = ess < _USUAL.share and 0 < self._record.last_repair == now.steps
        origins = keeping.origins(self._past, now)
        for standard in [_CLEAN] * (not routine) + [_FAIR] + [_SOUND] * (ess < _SOUND.share):
            for origin in origins[:]:
                if (ending := self._try(origin, now, standard, witness, control)) == _Ending.SOUND:
                    return True
                if ending == _Ending.FAILED:
                    origins = [other for other in origins if other is not origin]
        return False

    def _take_thin_step(self, control: Control) -> None:
        now, entry = super().state(), self.entry
        if self.design.data.present[:, entry].any():
            if self._go_back(now, control):
                self._record = replace(self._record, last_repair=now.steps + 1, failures=0)
                return
            failures, misled = self._record.failures + 1, self._record.misled or not self.redo
            pause = 2 ** min(failures - _PATIENCE, 40) if failures >= _PATIENCE else 0
            self._record = replace(
                self._record, failures=failures, paused_until=now.steps + pause, misled=misled
            )
        self.clear()
        self.place(now)
        self._watch(_UNWATCHED)
        super().advance(entry + 1, control)

    def _watch_plain_steps(self) -> None:
        since, repair = next(reversed(self._past.states), None), self._record.last_repair
        alert = (
            since
            and repair
            and since.steps < repair + WINDOW_STEPS
            and self._within(_CLEAN_ALLOWANCE, since.steps, WINDOW_STEPS)
        )
        standard = _ALERT if alert else _USUAL
        every = Guiding.EVERY_STEP in self.design.guiding
        self._watch(replace(standard, share=math.inf) if every else standard, since)

    def advance(self, until: int, control: Control = UNLIMITED) -> None:
        data, guiding = self.design.data, self.design.guiding
        if Guiding.WHOLE in guiding and not (self.entry or self.failed) and until == data.steps:
            control = _never_falling(control)  # a guide may be dropped late
            self.whole = self._guide_whole(control)
        if (
            Guiding.BACK in guiding
            and self.entry < until
            and not self._can_afford(Cost(0, 0), control, _COPIES)
        ):
            self._record = replace(self._record, misled=True)
        while (
            Guiding.BACK in guiding
            and self.entry < until
            and not (self.failed or self._record.misled)
        ):
            end, paused_until = keeping.window_end(self._steps + 1), self._record.paused_until
            if self._steps < paused_until:
                self._watch(_DIRE)
                end = min(end, paused_until)
            else:
                self._watch_plain_steps()
            stop = min(until, end - data.steps_before)
            super().advance(stop, control.span(0, stop / until))
            thin = self.struct.thin or (
                self.failed and not any(first_fault(sweep.faults) for _, sweep in self._passes)
            )
            if thin:
                self._take_thin_step(control.span(*[self.entry / until] * 2))
            if not self.failed and (thin or self._steps % WINDOW_STEPS == 0):
                self._past = keeping.with_state(self._past, super().state())
        self._watch(_UNWATCHED)
        if not self.failed:
            super().advance(until, control)


def new_run(design: Design, theta: Mapping[str, float], key: int) -> FilterRun:
    return (GuidedRun if design.guided else FilterRun)(design, theta, key)
