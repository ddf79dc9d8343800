"""Keeps count for a computation that learns how much work it needs as it goes."""

import math
from collections.abc import Callable

from smc_engine.errors import LimitError
from smc_engine.runtime.control import Control, Cost


class _AllowanceSpentError(Exception):
    """Ends an `attempt`."""


class Meter:
    """Work is counted in estimated seconds, never by the clock, so decisions on it repeat."""

    def __init__(self, control: Control, cost: Cost) -> None:
        """`cost` has been claimed already."""
        self._control, self._claimed = control, cost
        self.spent = 0.0
        self.held = 0.0  # bytes that stay in use beside each piece of work's own
        self._work, self._progress = (0.0, 1.0), (0.0, 0.0)
        self._allowed = math.inf  # to have been spent by the end of the current attempt
        self._attempting = False
        self.refusal: LimitError | None = None  # the last that ended an attempt

    @property
    def left(self) -> float:
        """The work that can still be spent within the limit."""
        limit = self._control.max_seconds
        if self.refusal and self.refusal.code == "work_limit":
            limit = self._claimed.seconds  # others may share the limit
        return max(0.0, limit - self.spent) * (1 - 1e-9)

    def attempt(self, work: Callable[[], object], seconds: float = math.inf) -> bool:
        """Do `work` until it would spend more than `seconds` or pass a limit. Was it finished?"""
        self._allowed, self._attempting = self.spent + seconds, True
        try:
            work()
        except _AllowanceSpentError:
            return False
        except LimitError as error:
            self.refusal = error
            return False
        finally:
            self._allowed, self._attempting = math.inf, False
        return True

    def hold(self, memory: float) -> None:
        """Claim a new value of `held`."""
        self._claim(0, memory - self.held)
        self.held = memory

    def _claim(self, seconds: float, memory: float) -> None:
        memory += self.held
        if seconds > self._claimed.seconds or memory > self._claimed.bytes:
            wanted = Cost(max(seconds, self._claimed.seconds), max(memory, self._claimed.bytes))
            self._control.claim(wanted)
            self._claimed = wanted

    @property
    def done(self) -> float:
        (first, last), (start, end) = self._work, self._progress
        return start + (end - start) * min(1.0, (self.spent - first) / max(last - first, 1e-12))

    def tick(self) -> None:
        """Report progress in the middle of a piece of work, so that it can be stopped."""
        self._control.on_progress(self.done)

    def expect(self, seconds: float, share: float) -> None:
        """Announce the next phase, which takes `share` of the progress that is left."""
        if self._attempting:
            seconds = max(0.0, min(seconds, self.left, self._allowed - self.spent))
        self._claim(self.spent + seconds, 0)
        self._progress = self.done, self.done + share * (1 - self.done)
        self._work = self.spent, self.spent + seconds

    def spend(self, seconds: float, memory: float = 0) -> Control:
        """Pay for a piece of work, and get the control to run it under."""
        if self.spent + seconds > self._allowed:
            raise _AllowanceSpentError
        self._claim(self.spent + seconds, memory)
        self._control.on_progress(before := self.done)
        self.spent += seconds
        return self._control.span(before, self.done)
