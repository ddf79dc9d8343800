"""Runs work while its client waits: in turn, off the event loop, and only while it still waits.

A request keeps one thread from start to end. It begins in the lane for small requests, unless its
body is large, and changes lanes as soon as it claims, or proves to need, more.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from service.bodies import read_body
from service.capacity import SMALL_BYTES, Lane, MemoryBudget
from service.interrupts import Interrupted, Interrupter
from service.problems import Unavailable
from service.settings import Settings
from smc_engine import Control, Cost

Result = TypeVar("Result")

_SMALL_SECONDS = 0.25  # estimated; a request that has used twice as much is moved regardless
_SMALL_INPUT_BYTES = 4_000_000
_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class _Watched(Control):
    """Tells its visit how far a claim passes the limit on work, which the refusal has only in words."""

    visit: "Visit | None" = None

    def claim(self, cost: Cost) -> None:
        if self.visit:
            self.visit.excess_seconds = cost.seconds - self.max_seconds
        super().claim(cost)


class Gate:
    """The lanes, memory and threads of one process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.memory = MemoryBudget(settings.max_total_memory_bytes, settings.max_memory_bytes)
        width = settings.max_running or max(2, settings.threads)
        self.small = Lane("small", width, settings.max_waiting)
        self.large = Lane("large", width, settings.max_waiting)
        self.plots = Lane("plot", 1, settings.max_waiting)  # matplotlib draws one at a time
        self.lanes = (self.small, self.large, self.plots)
        places = sum(lane.width + lane.depth for lane in self.lanes)
        self.threads = ThreadPoolExecutor(places, thread_name_prefix="smc-request")
        self.closes_at = math.inf

    @property
    def draining(self) -> bool:
        return self.closes_at < math.inf

    def drain(self) -> None:
        self.closes_at = time.monotonic() + self.settings.drain_seconds


class Visit:
    """One request's use of the gate. As a context, it gives the memory back at the end."""

    def __init__(self, gate: Gate, request: Request) -> None:
        self.gate, self._request = gate, request
        self._input_bytes = 0
        self._kept_bytes = 0.0
        self._gone = False
        self._lane = gate.small
        self._turn: threading.Event | None = None
        self._cpu_at_start = 0.0
        self._interrupter = Interrupter()
        self.waited_seconds = 0.0  # while changing lanes
        self.excess_seconds = 0.0  # of the latest claim

    def __enter__(self) -> "Visit":
        return self

    def __exit__(self, *_: object) -> None:
        self._gone = True
        self.gate.memory.release(self)

    async def body(self) -> bytes:
        chunks = []
        async for chunk in read_body(self._request, self.gate.settings):
            chunks.append(chunk)
            self.receive(len(chunk))
        return b"".join(chunks)

    def receive(self, size: int) -> None:
        """Count input, which is held twice while its parts are joined."""
        self._input_bytes += size
        self.keep(2 * size)

    def keep(self, size: float) -> None:
        """Count memory that stays in use beside the computation's own, such as the parsed body."""
        self._kept_bytes += size
        Control(max_bytes=self.gate.memory.each).claim(Cost(0, self._kept_bytes))
        self._hold(self._kept_bytes)

    async def run(self, work: Callable[[Control], Result]) -> Result:
        """Call `work` in a thread, when its turn comes. The body must have been read."""
        gate = self.gate
        self._lane = gate.small if self._input_bytes <= _SMALL_INPUT_BYTES else gate.large
        self._turn = self._lane.join()
        # Most requests end before watching their client would be worth its cost.
        watchers: list[asyncio.Task[None]] = []
        timer = asyncio.get_running_loop().call_later(
            _CHECK_SECONDS, lambda: watchers.append(asyncio.create_task(self._watch()))
        )
        done = gate.threads.submit(self._in_thread, work)
        done.add_done_callback(self._leave)
        try:
            return await asyncio.wrap_future(done)
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()

    def interruptibly(self, step: Callable[[], Result]) -> Result:
        """From the work's thread: a step that reports no progress, and only builds its result.

        It stops when it is no longer wanted. If it proves long, it starts anew in the large lane.
        """
        while True:
            try:
                return self._interrupter.call(step)
            except Interrupted:
                self._stop_if_unwanted()
            self.move_to(self.gate.large)

    def move_to(self, lane: Lane) -> None:
        """From the work's thread: give up this turn, and wait for one in `lane`."""
        if lane is not self._lane:
            started = time.perf_counter()
            self._leave()
            self._lane, self._turn = lane, lane.join()
            self._wait()
            self.waited_seconds += time.perf_counter() - started

    async def _watch(self) -> None:
        leaving = asyncio.create_task(self._notice_leaving())
        try:
            while True:
                if self._gone or time.monotonic() > self.gate.closes_at:
                    self._interrupter.interrupt()
                elif self._lane is self.gate.small:
                    self._interrupter.interrupt(after_seconds=2 * _SMALL_SECONDS)
                await asyncio.sleep(_CHECK_SECONDS)
        finally:
            leaving.cancel()

    async def _notice_leaving(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._gone = True

    def _in_thread(self, work: Callable[[Control], Result]) -> Result:
        limits = self.gate.settings.max_direct_seconds, self.gate.memory.each
        self._wait()
        self._cpu_at_start = time.thread_time()
        return work(_Watched(*limits, self._on_progress, self._on_claim, self))

    def _leave(self, *_: object) -> None:
        if self._turn is not None:
            self._lane.leave(self._turn)
            self._turn = None

    def _wait(self) -> None:
        patience = self.gate.settings.max_wait_seconds
        deadline = time.monotonic() + patience
        while self._turn is not None and not self._turn.wait(_CHECK_SECONDS):
            self._stop_if_unwanted()
            if time.monotonic() > deadline:
                raise Unavailable(
                    "overloaded",
                    f"The service is busy: this request waited {patience:g} s for its turn "
                    "(SMC_MAX_WAIT_SECONDS). Try again, or submit a job.",
                )
        self._stop_if_unwanted()

    def _stop_if_unwanted(self) -> None:
        if self._gone:
            raise ClientDisconnect
        if time.monotonic() > self.gate.closes_at:
            raise Unavailable("shutting_down", "The service is stopping. Send the request again.")

    def _on_progress(self, _: float) -> None:
        self._stop_if_unwanted()
        if time.thread_time() - self._cpu_at_start > 2 * _SMALL_SECONDS:
            self.move_to(self.gate.large)

    def _on_claim(self, cost: Cost) -> None:
        if cost.seconds > _SMALL_SECONDS or cost.bytes > SMALL_BYTES:
            self.move_to(self.gate.large)
        self._stop_if_unwanted()
        self._hold(self._kept_bytes + cost.bytes)

    def _hold(self, size: float) -> None:
        memory = self.gate.memory
        if not memory.hold(self, size):
            raise Unavailable(
                "overloaded",
                f"The service is short of memory: this needs about {size / 1e6:,.0f} MB, and "
                f"{memory.used / 1e6:,.0f} of {memory.total / 1e6:,.0f} MB are in use "
                "(SMC_MAX_TOTAL_MEMORY_BYTES). Try again, or submit a job.",
            )
