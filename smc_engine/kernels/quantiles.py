"""Weighted quantiles in O(N), which leave the particles in their order."""

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import WIDTH, at_least, at_most, load, splat, store, total, truncate
from smc_engine.kernels.structs import Floats, Indices, Integers, Struct

MAX_BUCKETS = 2048


class QuantileScratch(Struct):
    """One thread's working space."""

    buckets: Indices  # each particle's
    ends: Indices  # of the runs that a bucket is cut into
    masses: Floats  # each bucket's weight,
    sizes: Integers  # and its number of particles
    places: Integers  # where a wanted bucket's next particle goes
    values: Floats
    weights: Floats
    last: int  # the last bucket that holds a particle


@inline
def _partition(scratch: QuantileScratch, low: int, high: int, pivot: float, ties: bool) -> int:
    """Move the values below the pivot to the front, or with `ties` all that are not above it."""
    values, weights, middle = scratch.values, scratch.weights, low
    for i in range(low, high):  # without a branch, which would be mispredicted half the time
        value, weight = values[i], weights[i]
        values[i], weights[i] = values[middle], weights[middle]
        values[middle], weights[middle] = value, weight
        middle += (value < pivot) | (ties & (not value > pivot))
    return middle


@inline
def _mass(weights: Floats, low: int, high: int) -> float:
    whole, sums = high - (high - low) % WIDTH, splat(0.0)
    for i in range(low, whole, WIDTH):
        sums += load(weights, i)
    mass = total(sums)
    for i in range(whole, high):
        mass += weights[i]
    return mass


@inline
def _split(scratch: QuantileScratch, low: int) -> None:
    """Cut the run that starts at `low` in two, about the median of three of its values."""
    values, ends = scratch.values, scratch.ends
    high = ends[low]
    # Places that no order of the particles is likely to favour.
    a, b = values[low + int(0.17 * (high - low))], values[low + int(0.53 * (high - low))]
    pivot = max(min(a, b), min(max(a, b), values[low + int(0.89 * (high - low))]))
    ends[low] = middle = _partition(scratch, low, high, pivot, False)
    if middle == low:
        middle = _partition(scratch, low, high, pivot, True)
        ends[low] = -middle
    if middle < high:
        ends[middle] = high


@inline
def _bucket_of(masses: Floats, last: int, level: float) -> tuple[int, float]:
    """The bucket that holds the quantile, and the level within that bucket."""
    bucket = 0
    while bucket < last and masses[bucket] < level:
        level -= masses[bucket]
        bucket += 1
    return bucket, level


@inline
def fill_buckets(
    scratch: QuantileScratch, values: Floats, weights: Floats, count: int, mean: float, sd: float
) -> None:
    """A histogram, which finds each quantile's bucket. `count` is a multiple of WIDTH."""
    buckets, masses, sizes = scratch.buckets, scratch.masses, scratch.sizes
    size = min(MAX_BUCKETS, count // WIDTH + 1)
    scale = size / (7.0 * sd)
    for i in range(0, count, WIDTH):
        position = (load(values, i) - mean) * scale + 0.5 * size
        store(buckets, i, truncate(at_most(at_least(position, 0.0), size - 1)))
    for bucket in range(size):
        masses[bucket], sizes[bucket] = 0.0, 0
    for i in range(count):
        masses[buckets[i]] += weights[i]
        sizes[buckets[i]] += weights[i] > 0.0
    scratch.last = size - 1
    while not sizes[scratch.last]:
        scratch.last -= 1


@inline
def search_buckets(
    scratch: QuantileScratch, values: Floats, weights: Floats, count: int, levels: Floats, many: int
) -> None:
    """Replace `many` ascending `levels` by their quantiles. Only their buckets are searched."""
    buckets, masses, sizes, places = scratch.buckets, scratch.masses, scratch.sizes, scratch.places
    last, taken = scratch.last, 0
    for bucket in range(min(MAX_BUCKETS, count // WIDTH + 1)):
        places[bucket] = -1
    for level in range(many):
        bucket, _ = _bucket_of(masses, last, levels[level])
        if places[bucket] < 0:
            places[bucket], taken = taken, taken + sizes[bucket]
    for i in range(count):
        place = places[buckets[i]]
        if place >= 0 and weights[i] > 0.0:
            scratch.values[place], scratch.weights[place] = values[i], weights[i]
            places[buckets[i]] = place + 1
    # A bucket is a row of runs, each below the next. `ends` has each run's end at its start, negated
    # if its values are all equal. The levels share the cuts, since heavy tails put all in one bucket.
    ends, current, low, before, mass = scratch.ends, -1, 0, 0.0, 0.0
    for level in range(many):
        bucket, rest = _bucket_of(masses, last, levels[level])
        if bucket != current:
            current, low, before = bucket, places[bucket] - sizes[bucket], 0.0
            ends[low], mass = places[bucket], masses[bucket]
        while True:
            if before + mass < rest and abs(ends[low]) < places[bucket]:
                low, before = abs(ends[low]), before + mass
            elif ends[low] > low + 1:
                _split(scratch, low)
            else:
                break
            mass = _mass(scratch.weights, low, abs(ends[low]))
        levels[level] = scratch.values[low]
