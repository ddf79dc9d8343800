"""What computations share and can run out of: turns to run, and memory."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from service.problems import Unavailable
from service.tasks.json_text import count_values

# Large computations leave the rest, so that they never crowd the small ones out.
_SHARE_FOR_LARGE = 0.9
SMALL_BYTES = 64_000_000


class Lane:
    """Lets `width` computations run and `depth` more wait, in their order of arrival."""

    def __init__(self, name: str, width: int, depth: int) -> None:
        self.name, self.width, self.depth = name, width, depth
        self._turns: deque[threading.Event] = deque()  # the first `width` are running
        self._lock = threading.Lock()

    @property
    def running(self) -> int:
        return min(len(self._turns), self.width)

    @property
    def waiting(self) -> int:
        return max(len(self._turns) - self.width, 0)

    def join(self) -> threading.Event:
        """The event is set when its holder may run."""
        turn = threading.Event()
        with self._lock:
            if len(self._turns) >= self.width + self.depth:
                raise Unavailable(
                    "overloaded",
                    f"The service is busy: {self.running} {self.name} requests are running and "
                    f"{self.waiting} waiting (SMC_MAX_WAITING). Try again, or submit a job.",
                )
            self._turns.append(turn)
            if len(self._turns) <= self.width:
                turn.set()
        return turn

    def leave(self, turn: threading.Event) -> None:
        with self._lock:
            self._turns.remove(turn)
            if len(self._turns) >= self.width:
                self._turns[self.width - 1].set()


class MemoryBudget:
    """Counts the bytes that each holder is estimated to need, and keeps their sum within a total."""

    def __init__(self, total: int, each: int) -> None:
        self.total = total
        self._for_large = int(_SHARE_FOR_LARGE * total)
        self.each = min(each, self._for_large)
        self.used = 0
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    def hold(self, holder: object, size: float) -> bool:
        """Raise `holder`'s share to `size`, if there is room. Alone, a holder always has room."""
        wanted = int(min(size, self._for_large))
        room = self.total if wanted <= SMALL_BYTES else self._for_large
        with self._lock:
            more = wanted - self._held.get(holder, 0)
            if more > 0:
                if self.used + more > room:
                    return False
                self._held[holder] = wanted
                self.used += more
        return True

    def release(self, holder: object) -> None:
        with self._lock:
            self.used -= self._held.pop(holder, 0)

    @contextmanager
    def occupied(self, size: int) -> Iterator[None]:
        """Count memory that is in use already, whether or not there is room."""
        with self._lock:
            self.used += size
        try:
            yield
        finally:
            with self._lock:
                self.used -= size


def parsed_bytes(text: bytes) -> int:
    """The peak memory of reading JSON, in which each value becomes several objects."""
    return 4 * len(text) + 120 * count_values(text)


def number_bytes(text: bytes) -> int:
    """The memory of a stored result's numbers, as Python floats and as text again."""
    return 60 * count_values(text)
