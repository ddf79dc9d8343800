"""The machine's instructions. Each is a kernel, listed in `INSTRUCTIONS` under its name."""

import math
from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable

from smc_engine.kernels import packs, streams, trigonometry, vector_math
from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.machine import (
    EXTREME_EXPONENT,
    Frame,
    Instruction,
    locate,
    mark_extreme,
    read,
    source,
)
from smc_engine.kernels.packs import WIDTH, Pack, any_of, load, select, splat, store

INSTRUCTIONS: dict[str, Kernel] = {}
IN_PLACE = {"exp"}  # those that may write over an operand, which spares the first-level cache


def instruction(function: Callable[[Instruction, Frame], None]) -> Kernel:
    INSTRUCTIONS[function.__name__.rstrip("_")] = kernel = Kernel(function)
    return kernel


def elementwise(function: Callable[[Pack, Pack, Pack, Frame], Pack]) -> Any:
    """An instruction from a function of three operands. LLVM drops the loads that it ignores."""

    def loop(this: Instruction, frame: Frame) -> None:
        out = locate(this.out, frame)
        a, b, c = source(this.a, frame), source(this.b, frame), source(this.c, frame)
        for i in range(0, this.width * frame.lanes, WIDTH):
            store(out, i, function(read(a, i), read(b, i), read(c, i), frame))

    # The cache tells closures apart by name, and by a pickle of `function`. That stays the same
    # between processes only for a plain function, hence `register_jitable` and not `inline`.
    loop.__name__ = loop.__qualname__ = function.__name__
    instruction(loop)
    IN_PLACE.add(function.__name__.rstrip("_"))
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)


@inline
def _truth(mask: Any) -> Pack:
    return select(mask, 1.0, 0.0)


@elementwise
def copy(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return a


@elementwise
def add(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return a + b


@elementwise
def subtract(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return a - b


@elementwise
def multiply(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return a * b


@elementwise
def strong_multiply(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    """A product in which 0 wins over an infinity or a NaN."""
    return select((a == 0.0) | (b == 0.0), 0.0, a * b)


@elementwise
def divide(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return a / b


@elementwise
def multiply_add(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return packs.multiply_add(a, b, c)


@elementwise
def strong_multiply_add(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return select((a == 0.0) | (b == 0.0), c, packs.multiply_add(a, b, c))


@elementwise
def negate(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return -a


@elementwise
def remainder(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.remainder(a, b)


@elementwise
def power(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.power(a, b)


@elementwise
def less(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth(a < b)


@elementwise
def less_equal(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth(a <= b)


@elementwise
def equal(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth(a == b)


@elementwise
def not_equal(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth(a != b)


@elementwise
def both(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth((a != 0.0) & (b != 0.0))


@elementwise
def either(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth((a != 0.0) | (b != 0.0))


@elementwise
def between(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return _truth((a <= b) & (b <= c))


@elementwise
def where(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return select(a != 0.0, b, c)


@elementwise
def min_(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return select((a < b) | (a != a), a, b)


@elementwise
def max_(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return select((a > b) | (a != a), a, b)


@elementwise
def abs_(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return packs.absolute(a)


@elementwise
def floor(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return packs.floor(a)


@elementwise
def round_(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return packs.nearest(a)


@elementwise
def sqrt(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return packs.sqrt(a)


@elementwise
def expm1(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.expm1(a)


@elementwise
def log(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.log(a)


@elementwise
def log1p(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.log1p(a)


@elementwise
def log1p_square(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.log1p_square(a)


@elementwise
def log_add(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    """log(exp(a) + exp(b))."""
    larger = select((a > b) | (a != a), a, b)
    behind = packs.at_least(-packs.absolute(a - b), -700.0)  # also where both are infinite
    return larger + vector_math.log1p(
        vector_math.exp_of_reduced(vector_math.reduce_for_exp(behind))
    )


@elementwise
def sin(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return trigonometry.sin_cos(a)[0]


@elementwise
def cos(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return trigonometry.sin_cos(a)[1]


@elementwise
def tan(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    sine, cosine = trigonometry.sin_cos(a)
    return sine / cosine


@elementwise
def atan2(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return trigonometry.atan2(a, b)


@elementwise
def tanh(a: Pack, b: Pack, c: Pack, frame: Frame) -> Pack:
    return vector_math.tanh(a)


@instruction
def exp(this: Instruction, frame: Frame) -> None:
    out, a, count = locate(this.out, frame), source(this.a, frame), this.width * frame.lanes
    widest = splat(0.0)  # one test for the block is much cheaper than one for each pack
    for i in range(0, count, WIDTH):
        widest = packs.at_least(packs.absolute(read(a, i)), widest)
    if any_of(widest > EXTREME_EXPONENT):
        for i in range(0, count, WIDTH):
            mark_extreme(frame, i, packs.absolute(read(a, i)) > EXTREME_EXPONENT)
            store(out, i, vector_math.exp(read(a, i)))
    else:
        for i in range(0, count, WIDTH):
            store(out, i, vector_math.exp_of_reduced(vector_math.reduce_for_exp(read(a, i))))


@instruction
def draw_lattice(this: Instruction, frame: Frame) -> None:
    """Uniforms that step by a from a random shift, folded to be periodic. b is their dimension."""
    out, key, dimension = locate(this.out, frame), frame.lattice_key, int(locate(this.b, frame)[0])
    shift = streams.unit_from_key(streams.derive(key, dimension) if dimension else key)
    stride = locate(this.a, frame)[0]
    slots = packs.counting_from(frame.first_slot)
    for i in range(0, frame.lanes, WIDTH):
        position = packs.multiply_add(slots, stride, shift)
        folded = packs.absolute(packs.multiply_add(position - packs.floor(position), 2.0, -1.0))
        store(out, i, packs.multiply_add(folded, 1.0 - 2.0**-52, 2.0**-53))
        slots += WIDTH


@instruction
def dot(this: Instruction, frame: Frame) -> None:
    """The sum of a × b over their coordinates."""
    out, lanes = locate(this.out, frame), frame.lanes
    a, b, end = source(this.a, frame), source(this.b, frame), this.width * lanes
    for lane in range(0, lanes, WIDTH):
        ahead, behind = splat(0.0), splat(0.0)  # two sums take turns, to hide the latency
        for i in range(lane, end, lanes):
            ahead, behind = packs.multiply_add(read(a, i), read(b, i), behind), ahead
        store(out, lane, ahead + behind)


@instruction
def add_log_weight(this: Instruction, frame: Frame) -> None:
    out, a = locate(this.out, frame), source(this.a, frame)
    for i in range(0, frame.lanes, WIDTH):
        before = load(out, i)
        store(out, i, select(before == -math.inf, before, before + read(a, i)))


@instruction
def require(this: Instruction, frame: Frame) -> None:
    """Note the lanes in which b ≤ a ≤ c does not hold."""
    a, low, high = source(this.a, frame), source(this.b, frame), source(this.c, frame)
    lowest, highest, count = read(low, 0), read(high, 0), this.width * frame.lanes
    changed = packs.splat_bits(0)  # by clamping
    for i in range(0, count if this.a.mask else WIDTH, WIDTH):
        clamped = packs.at_most(packs.at_least(read(a, i), lowest), highest)
        changed |= packs.bits_of(clamped) ^ packs.bits_of(read(a, i))
    if not any_of(changed != 0):
        return
    checks, values = frame.failed_checks, frame.failed_values
    if not frame.faulted:
        frame.faulted = 1
        for lane in range(0, frame.lanes, WIDTH):
            store(checks, lane, 0.0)
    for i in range(0, count, WIDTH):
        lane, value = i % frame.lanes, read(a, i)
        first = ~((lowest <= value) & (value <= highest)) & (load(checks, lane) == 0.0)
        store(checks, lane, select(first, this.tag, load(checks, lane)))
        store(values, lane, select(first, value, load(values, lane)))
