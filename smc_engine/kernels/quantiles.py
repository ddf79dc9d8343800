"""Weighted quantiles in O(N), which leave the particles in their order."""

import math

from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.packs import WIDTH, at_least, at_most, load, store, truncate
from smc_engine.kernels.structs import Floats, Indices, Integers, Struct

MAX_BUCKETS = 2048


class QuantileScratch(Struct):
    """One thread's working space."""

    buckets: Indices  # each particle's
    masses: Floats  # each bucket's weight,
    sizes: Integers  # and its number of particles
    places: Integers  # where a wanted bucket's next particle goes
    values: Floats
    weights: Floats


class Quantiles(Struct):
    levels: Floats  # ascending
    level_count: int
    weights: Floats  # normalized
    count: int  # a multiple of WIDTH
    scratch: list[QuantileScratch]
    # For each variable:
    values: Floats
    rows: Integers
    means: Floats  # `stride` apart, like `sds`; `results` has a row for each level too
    sds: Floats
    results: Floats
    stride: int


@inline
def _select(values: Floats, weights: Floats, count: int, mass: float) -> float:
    """The smallest value with at least `mass` of weight at or below it, by quickselect."""
    low, high = 0, count
    while True:
        pivot = values[(low + high) >> 1]
        below, above, i, under, tied = low, high, low, 0.0, 0.0
        while i < above:
            value, weight = values[i], weights[i]
            if value > pivot:
                above -= 1
                values[i], weights[i] = values[above], weights[above]
                values[above], weights[above] = value, weight
                continue
            if value < pivot:
                values[i], weights[i] = values[below], weights[below]
                values[below], weights[below] = value, weight
                below, under = below + 1, under + weight
            else:
                tied += weight
            i += 1
        if mass <= under and below > low:
            high = below
        elif mass > under + tied and above < high:
            low, mass = above, mass - under - tied
        else:
            return float(pivot)


@inline
def _bucket_of(masses: Floats, last: int, level: float) -> tuple[int, float]:
    """The bucket that holds the quantile, and the level within that bucket."""
    bucket = 0
    while bucket < last and masses[bucket] < level:
        level -= masses[bucket]
        bucket += 1
    return bucket, level


@Kernel
def find_quantiles(job: Quantiles, variable: int, member: int) -> None:
    """A histogram finds each quantile's bucket; only those buckets are then searched."""
    scratch, count, weights = job.scratch[member], job.count, job.weights
    values = job.values + job.rows[variable] * count
    buckets, masses, sizes, places = scratch.buckets, scratch.masses, scratch.sizes, scratch.places
    mean, sd = job.means[variable * job.stride], job.sds[variable * job.stride]
    size = min(MAX_BUCKETS, count // WIDTH + 1)
    scale = size / (7.0 * sd)
    for i in range(0, count, WIDTH):
        position = (load(values, i) - mean) * scale + 0.5 * size
        store(buckets, i, truncate(at_most(at_least(position, 0.0), size - 1)))
    for bucket in range(size):
        masses[bucket], sizes[bucket], places[bucket] = 0.0, 0, -1
    for i in range(count):
        masses[buckets[i]] += weights[i]
        sizes[buckets[i]] += weights[i] > 0.0
    last, taken = size - 1, 0
    while not sizes[last]:
        last -= 1
    for level in range(job.level_count):
        bucket, _ = _bucket_of(masses, last, job.levels[level])
        if places[bucket] < 0:
            places[bucket], taken = taken, taken + sizes[bucket]
    for i in range(count):
        place = places[buckets[i]]
        if place >= 0 and weights[i] > 0.0:
            scratch.values[place], scratch.weights[place] = values[i], weights[i]
            places[buckets[i]] = place + 1
    for level in range(job.level_count):
        bucket, rest = _bucket_of(masses, last, job.levels[level])
        first = places[bucket] - sizes[bucket]
        found = _select(scratch.values + first, scratch.weights + first, sizes[bucket], rest)
        row = variable * job.level_count + level
        job.results[row * job.stride] = found if mean == mean else math.nan
