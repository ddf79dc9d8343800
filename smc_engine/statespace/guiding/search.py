"""Searches for a guide from a cold start, and for other modes that it would miss."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.kernels import guides, riccati
from smc_engine.kernels.guides import EXPANSION_LANES, Status
from smc_engine.kernels.riccati import Stretch
from smc_engine.kernels.team import Team
from smc_engine.results import Array
from smc_engine.runtime.control import Control, Cost
from smc_engine.runtime.machines import feed
from smc_engine.runtime.slicing import SLICE_SECONDS, work_through
from smc_engine.statespace.guiding.stretches import Calculus
from smc_engine.statespace.run import FilterRun

# A cold start on a long series ends at a poor local mode, so the horizon grows by this factor.
_FIRST_HORIZON, _GROWTH = 4, 3
_ROUGHLY, _CLOSELY = 0.5, 1e-4  # what is left to gain, in log-density, on the way and at the end
MAX_ITERATIONS = 60
_ROUNDING = 1e-9  # of a curvature
_USUAL_ITERATIONS = 12  # over the whole series, for estimates of work
# Two searches found different modes if some noise differs by this many prior sds,
_OTHER_MODE = 0.25
_OUT_OF_REACH = 3.0  # or by this many of the guide's own,
_NEGLIGIBLE_COST = 20.0  # and a mode does not matter if it costs this much more at each such step
# Each noise of a start that looks for other modes is this many prior sds to one side or the other.
_SCATTER_BEFORE, _SCATTER = 2.0, 1.5
_MORE_PAIRS = 3  # of such starts, to confirm a mode that the prior's own path does not lead to


@dataclass(frozen=True)
class _Course:
    """A stretch's part of a mode, and the normal law around it."""

    states: Array  # before each step
    noises: Array
    gains: Array
    spreads: Array

    @classmethod
    def of(cls, stretch: Stretch) -> "_Course":
        # The kernels trade the path and the trial back and forth.
        current = stretch.pointer("path") == stretch.path.ctypes.data
        path = stretch.path if current else stretch.trial
        steps, noises, states = stretch.steps, stretch.noises, stretch.states
        return cls(
            path[:steps, stretch.state_rows[:states]],
            path[1 : steps + 1, stretch.rows :].copy(),
            stretch.gains[:steps].reshape(steps, noises, states + 1)[..., :states].copy(),
            stretch.spreads[:steps].reshape(steps, noises, noises).copy(),
        )

    def steps_apart(self, other: "_Course") -> int:
        gaps = np.abs(self.noises - other.noises).max(axis=1, initial=0)
        return int(np.count_nonzero(gaps > _OTHER_MODE))

    def reaches(self, other: "_Course") -> bool:
        """Whether draws from this law would come near the other's path."""
        gaps = other.noises - self.noises
        gaps -= np.einsum("tia,ta->ti", self.gains, other.states - self.states)
        for i in reversed(range(gaps.shape[1])):  # back substitution, for all steps at once
            gaps[:, i] /= self.spreads[:, i, i]
            gaps[:, :i] -= self.spreads[:, :i, i] * gaps[:, i, None]
        return not (np.abs(gaps) > _OUT_OF_REACH).any()


@dataclass(frozen=True)
class _Mode:
    start: Sequence[Array | float]  # the noises from which it was found
    courses: tuple[_Course, _Course]  # before the steps, and in them
    cost: float

    def steps_apart(self, other: "_Mode") -> int:
        """Under a wide prior, the noises of two modes may hardly differ."""
        if other is self:
            return 0
        pairs = list(zip(self.courses, other.courses, strict=True))
        apart = sum(own.steps_apart(theirs) for own, theirs in pairs)
        return apart or int(not all(own.reaches(theirs) for own, theirs in pairs))

    def outweighs(self, others: Iterable["_Mode"]) -> bool:
        """Whether each of those is this very mode, or negligible beside it."""
        return not any(
            (apart := self.steps_apart(other)) and other.cost - self.cost < _NEGLIGIBLE_COST * apart
            for other in others
        )


def _averaging_passes(body: Calculus) -> float:
    """How many of Newton's iterations take as long."""
    return 2 + body.size / 2


def search_cost(body: Calculus, steps: int, starts: int, averagings: int) -> Cost:
    passes = _USUAL_ITERATIONS * starts + averagings * _averaging_passes(body)
    return Cost(passes * (steps * body.step_seconds + 2e-5), (steps + 64) * body.step_bytes)


class Search:
    """Holds one path and its guide, over up to `capacity` steps. Call `load` first."""

    def __init__(self, head: Calculus, body: Calculus, capacity: int) -> None:
        self.head, self.body, self._step_seconds = (
            head.allocate(1),
            body.allocate(capacity),
            body.step_seconds,
        )
        size = max(head.size, body.size)
        self.struct = riccati.Search(
            head=self.head,
            body=self.body,
            scratch=np.zeros((size + 2) * size + len(body.steering.states) + 1),
            look_back=riccati.look_back.address,
            look_forth=riccati.look_forth.address,
            roll=guides.roll.address,
            expand=guides.expand.address,
        )
        self._steps, self._averaging_passes = capacity, _averaging_passes(body)

    def load(
        self,
        head: Sequence[float],
        parameters: Sequence[float],
        series: Array,
        first: int,
        steps: int,
    ) -> None:
        """`series` is a table with its spare entries, and `head` the parameters of what comes before."""
        body = self.body
        body.series, body.series_stride, body.first = series, series.shape[1], first
        body.steps = self._steps = steps
        self.set_parameters(head, parameters)
        body.guide[: len(series), :steps] = series[:, first : first + steps]

    def set_parameters(self, head: Sequence[float], parameters: Sequence[float]) -> None:
        for stretch, values in (self.head, head), (self.body, parameters):
            feed(stretch.rolling, values, self.body.series)
            feed(stretch.expanding, values, self.body.series)

    def _call(self, kernel: Callable[[], None], passes: float, control: Control) -> None:
        """A single pass over a long series can outlast a slice, and then reports from within."""
        steps = passes * self.body.steps
        if steps * self._step_seconds <= SLICE_SECONDS:
            kernel()
            control.on_progress(0)
            return

        def work(team: Team, first: int, end: int) -> int:
            kernel()
            return end

        work_through(
            range(1),
            steps * self._step_seconds,
            work,
            control.span(0, 0),
            machines=(self.body.rolling, self.body.expanding),
            blocks_each=int(steps / EXPANSION_LANES),
        )

    def descend(self, enough: float, control: Control) -> bool:
        """From the present path. Whether it ends at a mode."""
        struct, seconds = self.struct, self.body.steps * self._step_seconds
        struct.enough, at_once = enough, min(int(SLICE_SECONDS / seconds) or 1, MAX_ITERATIONS)
        for _ in range(0, MAX_ITERATIONS, at_once):
            self._call(lambda: guides.descend(struct, at_once), at_once, control)
            if struct.status != Status.MOVING:
                break
        return bool(struct.status == Status.AT_MODE)

    def _mode_from(self, noises: Sequence[Array | float], control: Control) -> _Mode | None:
        self.body.steps = steps = self._steps
        for stretch, start in zip((self.head, self.body), noises, strict=True):
            stretch.gains[: stretch.steps] = 0
            for path in stretch.path, stretch.trial:
                path[: stretch.steps + 1] = 0
                path[1 : stretch.steps + 1, stretch.rows :] = start
        horizon = _FIRST_HORIZON
        while True:
            last = 2 * horizon > steps
            self.body.steps = steps if last else horizon
            guides.begin(self.struct, self.struct)
            if not self.descend(_CLOSELY if last else _ROUGHLY, control):
                return None
            if last:
                courses = _Course.of(self.head), _Course.of(self.body)
                return _Mode(noises, courses, self.struct.cost)
            horizon *= _GROWTH

    def find(self, control: Control) -> bool:
        """Whether there is a smooth mode to be found from the prior's own."""
        return self._mode_from((0.0, 0.0), control) is not None

    def _scattered_modes(self, random: np.random.Generator, control: Control) -> list[_Mode]:
        """From a random path and from its opposite."""
        shapes = (1, self.head.noises), (self._steps, self.body.noises)
        start = [
            np.copysign(size, random.random(shape) - 0.5)
            for size, shape in zip((_SCATTER_BEFORE, _SCATTER), shapes, strict=True)
        ]
        found = (self._mode_from([sign * part for part in start], control) for sign in (1, -1))
        return [mode for mode in found if mode]

    def find_only(self, random: np.random.Generator, control: Control) -> bool | None:
        """As `find`, but None if searches from random paths end at another mode that could matter.

        The prior's own path may lead nowhere, as when a target starts on top of its range sensor.
        The best mode then counts once two of the random paths have led to it.
        """
        modes = self._scattered_modes(random, control)
        control = control.span(2 / 3, 1)
        if central := self._mode_from((0.0, 0.0), control):
            return central.outweighs(modes) or None
        for _ in range(_MORE_PAIRS if modes else 0):
            modes += self._scattered_modes(random, control)
            best = min(modes, key=lambda mode: mode.cost)
            if not best.outweighs(modes):
                return None
            if sum(not best.steps_apart(mode) for mode in modes) > 1:
                return self._mode_from(best.start, control) is not None
        return False

    @property
    def convex(self) -> bool:
        """Whether the observations' cost bends upwards in each variable, all along the path."""
        size = self.body.noises + self.body.states
        return bool(
            (self.body.costs[: self.body.steps, : size * size : size + 1] > -_ROUNDING).all()
        )

    def write(self, averagings: int, control: Control) -> bool:
        """Fill the tables with the guide around the mode. False if it has none."""
        for number in range(averagings):
            part = control.span(number / averagings, 1)
            self._call(lambda: guides.average(self.struct), self._averaging_passes, part)
            if self.struct.status != Status.AT_MODE:
                return False
        guides.write_guide(self.struct)
        return True

    def guide(self, run: FilterRun) -> None:
        """Have a run of a guided method read the tables that `write` fills."""
        for sweep, stretch in (run.struct.start, self.head), (run.struct.update, self.body):
            feed(sweep.machine, (), stretch.guide)
