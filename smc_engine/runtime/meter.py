"""Keeps count for a computation that learns how much work it needs as it goes."""

from smc_engine.runtime.control import Control, Cost


class Meter:
    """Work is counted in estimated seconds, never by the clock, so decisions on it repeat."""

    def __init__(self, control: Control, cost: Cost) -> None:
        """`cost` has been claimed already."""
        self._control, self._claimed = control, cost
        self.spent = 0.0
        self.held = 0.0  # bytes that stay in use beside each piece of work's own
        self._work, self._progress = (0.0, 1.0), (0.0, 0.0)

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
        self._claim(self.spent + seconds, 0)
        self._progress = self.done, self.done + share * (1 - self.done)
        self._work = self.spent, self.spent + seconds

    def spend(self, seconds: float, memory: float = 0) -> Control:
        """Pay for a piece of work, and get the control to run it under."""
        self._claim(self.spent + seconds, memory)
        self._control.on_progress(before := self.done)
        self.spent += seconds
        return self._control.span(before, self.done)
