"""The default filter: plain where that serves, and guided where the particles run thin.

A guide over the whole series gives the likelihood and serves the smoother. Filtered states must not
see the future, so for them the plain filter runs. At a step that leaves it thin, it goes back to a
state that it has kept, and takes the steps since then again, guided by the observations up to now.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from smc_engine.kernels.lineages import WINDOW_STEPS
from smc_engine.runtime.control import UNLIMITED, Control, Cost
from smc_engine.statespace.design import Design, Guiding
from smc_engine.statespace.guiding import past as keeping
from smc_engine.statespace.guiding.redo import Found
from smc_engine.statespace.guiding.standards import (
    ALERT,
    CLEAN,
    DIRE,
    FAIR,
    SOUND,
    UNWATCHED,
    USUAL,
    Standard,
)
from smc_engine.statespace.guiding.steered import Ending, PlainCloud, SteeredRun, never_falling
from smc_engine.statespace.state import FilterState, Record, Trace

_PART_AVERAGINGS = 1
_COPIES = 3  # of a state, that going back works with or comes to keep on easy data
_PATIENCE = 3  # after so many failures in a row, tries become ever rarer
# The steps that may be taken again, at first and for each new one: in all, and for the sake of `CLEAN`.
_ALLOWANCE, _CLEAN_ALLOWANCE = (4000, 50), (800, 1)
_SEARCH_STEPS = 0.05  # what a step of a search counts for


class GuidedRun(SteeredRun):
    def load(self, design: Design, theta: Mapping[str, float], key: int) -> None:
        super().load(design, theta, key)
        self._record = Record()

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
        return replace(super().trace(), guided=self.whole or self._record.last_repair > 0)

    def _within(self, allowance: tuple[int, int], step: int, length: int = 0) -> bool:
        return self._record.redone + length <= allowance[0] + allowance[1] * step

    def _try(
        self,
        origin: FilterState | None,
        now: FilterState,
        standard: Standard,
        plain: PlainCloud | None,
        control: Control,
    ) -> Ending:
        """Redo the steps from `origin` to the one after `now`."""
        assert self.redo
        record, step, entry = self._record, now.steps + 1, now.steps - self.design.data.steps_before
        length = step - (origin.steps if origin else 0)
        allowed = not record.misled and self._within(
            _CLEAN_ALLOWANCE if standard is CLEAN else _ALLOWANCE, step, length
        )
        if not (
            allowed and self._can_afford(self.redo.cost(length, _PART_AVERAGINGS), control, _COPIES)
        ):
            return Ending.ROUGH
        found = self.redo.search(origin, step, _PART_AVERAGINGS, control)
        ending, redone = Ending.FAILED, record.redone + math.ceil(_SEARCH_STEPS * length)
        if found == Found.GUIDE:
            self.struct.quiet_until = entry
            ending = self._follow(origin, entry + 1, standard, control)
            redone += self._steps - (step - length)
        self._record = replace(record, redone=redone, misled=found == Found.SEVERAL_MODES)
        if ending != Ending.SOUND:
            return ending
        log_gain = (
            self.struct.log_likelihood
            + (origin.log_likelihood if origin else 0)
            - now.log_likelihood
        )
        self.struct.log_likelihood_steps[entry] = log_gain
        return Ending.FAILED if plain and self._misses(plain, log_gain) else Ending.SOUND

    def _go_back(self, now: FilterState, control: Control) -> bool:
        """Ever further, until the step after `now` is sound."""
        if not (redo := self._prepare_redo(control)):
            return False
        plain = (
            None
            if self.failed
            else PlainCloud(*redo.states(self.spare.values, self.spare.log_weights), self.spare.ess)
        )
        ess = plain.ess / self.design.count if plain else 0
        # Where every step is thin, as under precise sensors, the filter soon forgets any error.
        routine = ess < USUAL.share and 0 < self._record.last_repair == now.steps
        origins = keeping.origins(self._past, now)
        for standard in [CLEAN] * (not routine) + [FAIR] + [SOUND] * (ess < SOUND.share):
            for origin in origins[:]:
                if (ending := self._try(origin, now, standard, plain, control)) == Ending.SOUND:
                    return True
                if ending == Ending.FAILED:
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
        self._watch(UNWATCHED)
        super().advance(entry + 1, control)

    def _watch_plain_steps(self) -> None:
        since, repair = next(reversed(self._past.states), None), self._record.last_repair
        alert = (
            since
            and repair
            and since.steps < repair + WINDOW_STEPS
            and self._within(_CLEAN_ALLOWANCE, since.steps, WINDOW_STEPS)
        )
        standard = ALERT if alert else USUAL
        every = Guiding.EVERY_STEP in self.design.guiding
        self._watch(replace(standard, share=math.inf) if every else standard, since)

    def advance(self, until: int, control: Control = UNLIMITED) -> None:
        data, guiding = self.design.data, self.design.guiding
        if Guiding.WHOLE in guiding and not (self.entry or self.failed) and until == data.steps:
            control = never_falling(control)  # a guide may be dropped late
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
                self._watch(DIRE)
                end = min(end, paused_until)
            else:
                self._watch_plain_steps()
            stop = min(until, end - data.steps_before)
            super().advance(stop, control.span(0, stop / until))
            thin = self.struct.thin or (self.failed and not self.invalid)
            if thin:
                self._take_thin_step(control.span(*[self.entry / until] * 2))
            if not self.failed and (thin or self._steps % WINDOW_STEPS == 0):
                self._past = keeping.with_state(self._past, super().state())
        self._watch(UNWATCHED)
        if not self.failed:
            super().advance(until, control)
