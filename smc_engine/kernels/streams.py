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
    bits_of,
    counting_from,
    from_bits,
    load,
    multiply_add,
    splat_bits,
    sqrt,
    store,
)
from smc_engine.kernels.structs import Key, Keys
from smc_engine.kernels.trigonometry import sin_cos_in_range
from smc_engine.kernels.vector_math import ONE_BITS, ROUNDER, log_in_range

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
