"""Cuts a kernel's work into slices, between which progress is reported and it can be stopped."""

import ctypes
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from smc_engine.kernels.jit import Kernel
from smc_engine.kernels.machine import Machine
from smc_engine.kernels.team import Team, share_out
from smc_engine.runtime import cores
from smc_engine.runtime.control import Control

# Shorter slices stop sooner and lend cores anew more often, but each costs some 20 µs.
SLICE_SECONDS = 0.1
_Poll = ctypes.CFUNCTYPE(None, ctypes.c_int64)


@contextmanager
def _polling(
    machines: Sequence[Machine], blocks: int, report: Callable[[], None]
) -> Iterator[None]:
    """Have the machines call `report` every so many blocks, and stop them if it raises."""
    raised: list[BaseException] = []
    one_at_a_time = threading.Lock()

    def poll(_: int) -> None:
        try:
            with one_at_a_time:
                if not raised:
                    report()
        except BaseException as error:  # it cannot pass through the kernel
            raised.append(error)
            for machine in machines:
                machine.stopped = True

    callback = _Poll(poll)
    address = ctypes.cast(callback, ctypes.c_void_p).value or 0
    for machine in machines:
        machine.poll, machine.poll_blocks = address, blocks
    try:
        yield
    finally:
        for machine in machines:
            machine.poll = 0
    if raised:
        raise raised[0]


def work_through(
    units: range,
    seconds_each: float,
    work: Callable[[Team, int, int], int | None],
    control: Control,
    *,
    members: int = 1,
    kernel: Kernel = share_out,
    fewest: int = 1,
    most: float = math.inf,
    machines: Sequence[Machine] = (),
    blocks_each: int = 1,
) -> None:
    """Call `work(team, first, end)`, which returns the unit that it reached, or None to give up.

    A slice has from `fewest` to `most` units, and up to `members` threads that work in `kernel`.
    Where a single unit outlasts a slice, its `machines` report from among its `blocks_each` blocks.
    """
    at_once = max(fewest, int(min(SLICE_SECONDS / seconds_each, most)))
    poll_blocks = max(1, int(blocks_each * SLICE_SECONDS / seconds_each))
    reached: int | None = units.start

    def report() -> None:
        control.on_progress((reached or 0) / units.stop)

    while reached is not None and reached < units.stop:
        end = min(reached + at_once, units.stop)
        with cores.team(members, (end - reached) * seconds_each, kernel) as team:
            if seconds_each <= SLICE_SECONDS:
                reached = work(team, reached, end)
            else:
                with _polling(machines, poll_blocks, report):
                    reached = work(team, reached, end)
        if reached is not None:
            report()
