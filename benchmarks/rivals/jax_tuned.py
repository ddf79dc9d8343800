"""Each workload hand-written in JAX, with a normal generator and a resampler of its own.

Both are several times faster on a processor than those that JAX and its libraries offer.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from benchmarks.rivals.driver import DIMENSION, HALF_LOG_2PI, REPLICATES, Array, serve
from benchmarks.rivals.jax_models import MODELS, Model, compiled

_BLOCK = 10_000  # numbers, which stay in the cache
_BITS_OF_ONE, _BITS_OF_ROOT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
_BITS_OF_2_TO_52 = 0x4330000000000000


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float64)


def _log(x: Array) -> Array:
    """Right to rounding for normal floats. XLA's own calls the C library for each number."""
    bits = lax.bitcast_convert_type(x, jnp.uint64) + np.uint64(_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    exponent = _as_float((bits >> 52) | np.uint64(_BITS_OF_2_TO_52)) - (2.0**52 + 1023)
    mantissa = _as_float((bits & np.uint64(2**52 - 1)) + np.uint64(_BITS_OF_ROOT_HALF))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [1 / (2 * k + 1) for k in range(10)])
    return exponent * math.log(2) + 2 * ratio * series


def _uniforms(seed: Array, count: int) -> Array:
    """SplitMix64."""
    bits = seed + (lax.iota(jnp.uint64, count) + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return _as_float(((bits ^ (bits >> 31)) >> 12) | np.uint64(_BITS_OF_ONE)) - 1


def _seeds(key: Array, *shape: int) -> Array:
    return random.bits(key, (*shape, 2), jnp.uint64)


def _normals(seeds: Array, count: int) -> Array:
    """Box and Muller's, from the sine and cosine of half the angle."""
    pairs = (count + 1) // 2
    polar = (
        jnp.sqrt(-2 * _log(1 - _uniforms(seeds[0], pairs))),
        (_uniforms(seeds[1], pairs) - 0.5) * math.pi,
    )
    # A branch that XLA cannot see through keeps it from computing these for each half of the output.
    radius, angle = lax.cond(seeds[0] != seeds[1], lambda: polar, lambda: polar[::-1])
    sine, cosine = (
        _polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + odd) for k in range(11)])
        for odd in (1, 0)
    )
    sine = angle * sine
    return (radius * jnp.stack([2 * sine * cosine, 1 - 2 * sine * sine])).ravel()[:count]


def _resample(uniform: Array, weights: Array, total: Array, x: Array) -> Array:
    """Systematic, as two scalar loops, which XLA compiles to one kernel each."""
    count = len(weights)
    scale = count / total
    read = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    write = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

    def mark(particle: Array, state: Array) -> Array:
        """Where a particle's offspring end, those of the next begin. Later writes win."""
        mass = state[0] + read(weights, particle)
        return mass, write(state[1], particle + 1, (mass * scale + uniform).astype(jnp.int32))

    def fill(slot: Array, state: Array) -> Array:
        ancestor = jnp.maximum(state[0], read(marks, slot))
        return ancestor, write(state[1], read(x, ancestor), slot)  # a read past the end is clamped

    first, end = jnp.int32(0), jnp.int32(count)
    _, marks = lax.fori_loop(first, end, mark, (jnp.zeros(()), jnp.zeros(count + 1, jnp.int32)))
    return lax.fori_loop(first, end, fill, (first, jnp.zeros_like(x)))[1]


def _filter(model: Model, count: int, key: Array, series: Array) -> Array:
    def step(x: Array, given: Array) -> Array:
        seeds, uniform, y, t = given
        x = model.drift(x, t) + model.sd * _normals(seeds, count)
        log_weights = model.log_weight(x, y)
        peak = log_weights.max()
        weights = jnp.exp(log_weights - peak)
        total = weights.sum()
        return _resample(uniform, weights, total, x), (peak, total, weights @ x)

    (starting, moving, choosing), steps = random.split(key, 3), len(series)
    given = (
        _seeds(moving, steps),
        random.uniform(choosing, steps),
        series,
        jnp.arange(1.0, steps + 1),
    )
    start = model.start_sd * _normals(_seeds(starting), count)
    _, (peaks, totals, moments) = lax.scan(step, start, given)
    return jnp.sum(peaks + jnp.log(totals / count)), moments / totals


def _box_weights(x: Array) -> Array:
    return jnp.where((x >= 0) & (x <= 4), jnp.exp(0.5 * x * x + HALF_LOG_2PI), 0)


def _box(count: int, key: Array) -> Array:
    size = math.gcd(count, _BLOCK)

    def block(key: Array) -> Array:
        weights = _box_weights(x := _normals(_seeds(key), size))
        return weights.sum(), weights @ x

    totals, moments = lax.map(block, random.split(key, count // size))
    return jnp.log(totals.sum() / count), moments.sum() / totals.sum()


def _replicated_box(count: int, key: Array) -> Array:
    rows = _BLOCK // count

    def block(key: Array) -> Array:
        weights = _box_weights(x := _normals(_seeds(key), rows * count).reshape(rows, count))
        return weights.sum(1), (weights * x).sum(1)

    totals, moments = lax.map(block, random.split(key, REPLICATES // rows))
    return jnp.log(totals.mean() / count), (moments / totals).mean()


def _wide(count: int, key: Array) -> Array:
    rows = _BLOCK // DIMENSION

    def block(key: Array) -> Array:
        x = 2 * _normals(_seeds(key), rows * DIMENSION).reshape(rows, DIMENSION)
        return DIMENSION * math.log(2) - 0.375 * (x * x).sum(1), x[:, 0]

    log_weights, x = (part.ravel() for part in lax.map(block, random.split(key, count // rows)))
    return jax.nn.logsumexp(log_weights) - math.log(count), jax.nn.softmax(log_weights) @ x


def prepare(workload: str, N: int, series: Sequence[float] = ()) -> Callable[[int], Any]:
    if workload in MODELS:
        return compiled(partial(_filter, MODELS[workload], N), np.array(series))
    return compiled(partial({"is": _box, "is_rep": _replicated_box, "is_hd": _wide}[workload], N))


if __name__ == "__main__":
    serve(prepare)
