"""A parallel loop for kernels whose whole step takes a few microseconds.

The calling thread leads. Helpers are threads that spin inside `serve` for the length of one call
into the kernels. Each member takes items from its own range, which keeps the same particles in the
same core's cache, and then from the others', so a helper that is late or absent delays nobody.
Results never depend on who ran an item. Unlike Numba's `prange`, this needs no OpenMP, and any
number of requests can use it at once.
"""

import sys
from typing import Any

from numba import types

from smc_engine.kernels.jit import Kernel, call, inline, primitive
from smc_engine.kernels.structs import CACHE_LINE, Integers, Struct

# Each counter has a cache line to itself.
COUNTER_STRIDE = CACHE_LINE // 8
FINISHED, DISMISSED, FIRST_RANGE = 0, COUNTER_STRIDE, 2 * COUNTER_STRIDE
# A range is one word, so one atomic addition claims an item: the next item, then the end.
_NEXT_SHIFT = 32
_END_MASK = 2**_NEXT_SHIFT - 1
_SPINS_BEFORE_YIELDING = 20_000
_yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


class Team(Struct):
    size: int
    counters: Integers
    function: int
    job: int


@primitive
def fetch_and_add(typing: Any, pointer: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *values, "acq_rel")

    return types.int64(pointer, types.int64), emit


@primitive
def _observe(typing: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(pointer), emit


@primitive
def _publish(typing: Any, pointer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store_atomic(values[1], values[0], "release", 8)
        return context.get_dummy_value()

    return types.void(pointer, types.int64), emit


@primitive
def _address_of(typing: Any, struct: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], context.get_value_type(types.int64))

    return types.int64(struct), emit


@inline
def _has_items(span: int) -> bool:
    return bool(span >> _NEXT_SHIFT < span & _END_MASK)


@inline
def _claim(team: Team, member: int) -> int:
    """An item, or -1. A member looks at its own range first every time, so as to stay there."""
    owner = member
    for _ in range(team.size):
        word = team.counters + (FIRST_RANGE + owner * COUNTER_STRIDE)
        if _has_items(_observe(word)):
            span = fetch_and_add(word, 1 << _NEXT_SHIFT)
            if _has_items(span):
                return int(span >> _NEXT_SHIFT)
        owner = owner + 1 if owner + 1 < team.size else 0
    return -1


@inline
def _take_items(team: Team, member: int) -> int:
    done, item = 0, _claim(team, member)
    while item >= 0:
        # Read only now: holding an item keeps the leader from starting another loop.
        call(team.function, (team.job, item, member))
        done, item = done + 1, _claim(team, member)
    return done


@inline
def _wait(spins: int) -> int:
    if spins > _SPINS_BEFORE_YIELDING:
        _yield_core()
    return spins + 1


@inline
def for_each(team: Team, function: int, job: Any, count: int) -> None:
    """Call the kernel `function(job, item, member)` for each item below `count`."""
    if team.size == 1 or count == 1:
        for item in range(count):
            call(function, (job, item, 0))
        return
    team.function, team.job = function, _address_of(job)
    _publish(team.counters + FINISHED, 0)
    for member in range(team.size - 1, -1, -1):  # the leader's last, or a helper would start there
        first, end = count * member // team.size, count * (member + 1) // team.size
        _publish(
            team.counters + (FIRST_RANGE + member * COUNTER_STRIDE), first << _NEXT_SHIFT | end
        )
    left, spins = count - _take_items(team, 0), 0
    while _observe(team.counters + FINISHED) < left:
        spins = _wait(spins)


@Kernel
def share_out(team: Team, function: int, job: Team, count: int) -> None:
    """`for_each` for Python, where `job` is any struct."""
    for_each(team, function, job, count)


@Kernel
def serve(team: Team, member: int) -> None:
    spins = 0
    while not _observe(team.counters + DISMISSED):
        done = _take_items(team, member)
        if done:
            fetch_and_add(team.counters + FINISHED, done)
        spins = 0 if done else _wait(spins)
