"""The threads that join teams. A team's leader can do all its work, so they are optional.

They are daemons: an executor would refuse work as soon as the main thread has ended.
"""

import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from smc_engine.kernels.team import Team, serve

_threads: list[threading.Thread] = []
_places: SimpleQueue[tuple[Team, int]] = SimpleQueue()


def _help(starter: int) -> None:
    # A green thread, as gevent makes, would spin on the very thread that has to dismiss it.
    while threading.get_native_id() != starter:
        serve(*_places.get())


def recruit(wanted: int) -> int:
    """Start helpers until there are `wanted`, or no more can be had. Returns how many there are."""
    with suppress(RuntimeError):  # the process is at its limit of threads, or is shutting down
        while len(_threads) < wanted:
            starter = threading.get_native_id()
            thread = threading.Thread(target=_help, args=[starter], name="smc-helper", daemon=True)
            thread.start()
            if thread.native_id == starter:
                break
            _threads.append(thread)
    return len(_threads)


def join(team: Team) -> None:
    """Offer each place in `team` but the leader's to the next helper that is free."""
    for member in range(1, team.size):
        _places.put((team, member))


def _forget() -> None:
    global _threads, _places
    _threads, _places = [], SimpleQueue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
