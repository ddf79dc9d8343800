"""Random streams: SFC64 in every lane of a pack, started from a key.

A key is derived from the seed and from where the numbers are used (purpose, step, block). So no
generator state outlives a block, and neither threads nor checkpoints can change a result.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    WIDTH,
    Bits,
    Pack,
    absolute,
    any_of,
    bits_of,
    copysign,
    counting_from,
    from_bits,
    load,
    multiply_add,
    polynomial,
    select,
    splat_bits,
    sqrt,
    store,
)
from smc_engine.kernels.structs import Key, Keys
from smc_engine.kernels.vector_math import ONE_BITS, ROUNDER, log_in_range, sin_cos_in_range

State: TypeAlias = tuple[Bits, Bits, Bits, Bits]
STREAM_WORDS = 4 * WIDTH
_A, _B, _C, _COUNTER = range(0, STREAM_WORDS, WIDTH)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _scramble(z: Any) -> Any:
    """SplitMix64's output function, on one word or a pack of them."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def derive(key: Key, label: int) -> Key:
    return _scramble(key + _GOLDEN * np.uint64(label + 1))


@inline
def derive_each(key: Key, labels: Pack) -> Bits:
    """Independent bits for each whole number in `labels`."""
    return _scramble(splat_bits(key) + bits_of(labels + ROUNDER) * _GOLDEN)


@inline
def unit_from_key(key: Key) -> float:
    """In [0, 1)."""
    return np.int64(key >> np.uint64(11)) * 2.0**-53


@inline
def unit_from_bits(bits: Bits) -> Pack:
    """In (0, 1): never an end, so that logarithms and quantiles stay finite."""
    return from_bits((bits >> 12) | ONE_BITS) - (1.0 - 2.0**-53)


@inline
def start_stream(stream: Keys, key: Key) -> None:
    """All three words are hashed, so the generator needs no warm-up."""
    for word in (_A, _B, _C):
        store(stream, word, derive_each(key, counting_from(word)))
    store(stream, _COUNTER, 1)


@inline
def read_state(stream: Keys) -> State:
    return load(stream, _A), load(stream, _B), load(stream, _C), load(stream, _COUNTER)


@inline
def write_state(stream: Keys, state: State) -> None:
    store(stream, _A, state[0])
    store(stream, _B, state[1])
    store(stream, _C, state[2])
    store(stream, _COUNTER, state[3])


@inline
def next_bits(state: State) -> tuple[Bits, State]:
    a, b, c, counter = state
    bits = a + b + counter
    return bits, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + bits, counter + 1)


@inline
def uniform(stream: Keys) -> Pack:
    bits, state = next_bits(read_state(stream))
    write_state(stream, state)
    return unit_from_bits(bits)


@inline
def normal_pair(squared_radius: Pack, turn: Pack) -> tuple[Pack, Pack]:
    """Box–Muller, from -2 log u and a second uniform.

    Twice an angle within ±π/4 covers half the circle. The uniform's lowest random bit, far too
    small to matter to the angle, picks the half.
    """
    sine, cosine = sin_cos_in_range(multiply_add(turn, math.pi / 2, -math.pi / 4))
    radius = from_bits(bits_of(sqrt(squared_radius)) | (bits_of(turn + (1.0 - 2.0**-53)) << 63))
    twice = (radius + radius) * sine
    return twice * cosine, multiply_add(-twice, sine, radius)


@inline
def normal(stream: Keys) -> Pack:
    return normal_pair(-2.0 * log_in_range(uniform(stream)), uniform(stream))[0]


# fmt: off
# Wichura (1988), algorithm AS 241: numerators and denominators, lowest power first.
_CENTRE = (
    (3.387132872796366608, 133.14166789178437745, 1971.5909503065514427, 13731.693765509461125,
     45921.953931549871457, 67265.770927008700853, 33430.575583588128105, 2509.0809287301226727),
    (1.0, 42.313330701600911252, 687.1870074920579083, 5394.1960214247511077,
     21213.794301586595867, 39307.89580009271061, 28729.085735721942674, 5226.495278852854561),
)
_TAIL = (
    (1.42343711074968357734, 4.6303378461565452959, 5.7694972214606914055, 3.64784832476320460504,
     1.27045825245236838258, 0.24178072517745061177, 0.0227238449892691846, 7.745450142783414e-4),
    (1.0, 2.05319162663775882187, 1.6763848301838038494, 0.68976733498510000455,
     0.14810397642748007459, 0.0151986665636164572, 5.475938084995345e-4, 1.0507500716444168e-9),
)
_FAR_TAIL = (
    (6.6579046435011037772, 5.4637849111641143699, 1.7848265399172913358, 0.29656057182850489123,
     0.026532189526576123, 0.0012426609473880784, 2.7115555687434876e-5, 2.0103343992922881e-7),
    (1.0, 0.59983220655588793769, 0.13692988092273580531, 0.0148753612908506148525,
     7.868691311456132591e-4, 1.8463183175100547e-5, 1.4215117583164459e-7, 2.044263103389940e-15),
)
# fmt: on


@inline
def normal_quantile(level: Pack) -> Pack:
    """For levels strictly between 0 and 1."""
    offset = level - 0.5
    centre = absolute(offset) <= 0.425
    inner = multiply_add(-offset, offset, 0.180625)
    depth = sqrt(-log_in_range(select(offset < 0.0, level, 1.0 - level)))
    outer = depth - 1.6
    above = select(centre, offset * polynomial(inner, _CENTRE[0]), polynomial(outer, _TAIL[0]))
    below = select(centre, polynomial(inner, _CENTRE[1]), polynomial(outer, _TAIL[1]))
    far = depth > 5.0
    if any_of(far):
        above = select(far, polynomial(depth - 5.0, _FAR_TAIL[0]), above)
        below = select(far, polynomial(depth - 5.0, _FAR_TAIL[1]), below)
    return copysign(above / below, offset)
