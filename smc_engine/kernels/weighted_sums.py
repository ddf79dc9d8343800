"""Running sums over weighted samples, which is all that importance sampling has to keep.

A record is a header, then `MOMENTS` numbers for each quantity, then a histogram's cells. Weights w
are relative to the heaviest sample so far, and a quantity's deviations d are from its value at
that sample. So nothing overflows, and nothing cancels when a quantity lies far from zero.
"""

import math

from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    absolute,
    at_least,
    counting_from,
    largest,
    load,
    multiply_add,
    select,
    splat,
    store,
    total,
)
from smc_engine.kernels.structs import Floats, Struct
from smc_engine.kernels.vector_math import exp_of_weight

# The header: the largest log-weight, the number of non-zero weights, Σw and Σw².
LOG_PEAK, HITS, W, WW, HEADER = range(5)
# A quantity: its centre, Σwd, Σwd², Σw²d, Σw²d², and the largest w |value - running mean|.
CENTRE, WD, WDD, WWD, WWDD, LARGEST_TERM, MOMENTS = range(7)

_LOG_SMALLEST = -700.0
# Samples this much lighter than the heaviest leave a coordinate's sums as they are.
_LOG_NEGLIGIBLE = -45.0


class Contents(Struct):
    """What a record holds. The first quantities are coordinates, and the rest expectations."""

    coordinates: int
    quantities: int
    cells: int
    size: int
    means_only: int  # of a quantity, keep only the centre and Σwd


@inline
def clear(record: Floats) -> None:
    """The other sums are set when the first hit arrives."""
    record[LOG_PEAK], record[HITS], record[W], record[WW] = -math.inf, 0.0, 0.0, 0.0


@inline
def _rebase(
    record: Floats, contents: Contents, log_peak: float, centres: Floats, stride: int
) -> None:
    """Refer the sums to a sample with this log-weight, whose quantities lie `stride` apart."""
    scale = math.exp(record[LOG_PEAK] - log_peak) if record[W] else 0.0
    w, ww = record[W] * scale, record[WW] * scale * scale
    record[LOG_PEAK], record[W], record[WW] = log_peak, w, ww
    for quantity in range(contents.quantities):
        sums, centre = record + (HEADER + quantity * MOMENTS), centres[quantity * stride]
        if scale:
            shift, wd, wwd = sums[CENTRE] - centre, sums[WD] * scale, sums[WWD] * scale * scale
            sums[WD], sums[WWD] = wd + shift * w, wwd + shift * ww
            sums[WDD] = sums[WDD] * scale + shift * (wd + sums[WD])
            sums[WWDD] = sums[WWDD] * scale * scale + shift * (wwd + sums[WWD])
            sums[LARGEST_TERM] *= scale
        else:
            sums[WD] = sums[WDD] = sums[WWD] = sums[WWDD] = sums[LARGEST_TERM] = 0.0
        sums[CENTRE] = centre
    for cell in range(contents.size - contents.cells, contents.size):
        record[cell] = record[cell] * scale if scale else 0.0


@inline
def merge(record: Floats, part: Floats, contents: Contents) -> None:
    """Add `part`, which is overwritten, to `record`."""
    if not part[HITS]:
        return
    lighter, heavier = (record, part) if part[LOG_PEAK] > record[LOG_PEAK] else (part, record)
    _rebase(lighter, contents, heavier[LOG_PEAK], heavier + (HEADER + CENTRE), MOMENTS)
    for entry in range(HITS, HEADER):
        record[entry] += part[entry]
    for first in range(HEADER, contents.size - contents.cells, MOMENTS):
        for entry in range(first + WD, first + LARGEST_TERM):
            record[entry] += part[entry]
        record[first + LARGEST_TERM] = max(record[first + LARGEST_TERM], part[first + LARGEST_TERM])
    for cell in range(contents.size - contents.cells, contents.size):
        record[cell] += part[cell]


@inline
def survey(log_weights: Floats, count: int) -> tuple[float, float]:
    """The largest log-weight, and how many are above -inf."""
    peaks, hits = splat(-math.inf), splat(0.0)
    for i in range(0, count, WIDTH):
        pack = load(log_weights, i)
        peaks, hits = at_least(pack, peaks), hits + select(pack > -math.inf, 1.0, 0.0)
    return largest(peaks), total(hits)


@inline
def _position(values: Floats, count: int, value: float) -> int:
    """Without a branch, which a small run could not afford to mispredict."""
    places, found = counting_from(0), splat(0.0)
    for i in range(0, count, WIDTH):
        found, places = select(load(values, i) == value, places, found), places + WIDTH
    return int(largest(found))


@inline
def _weigh(record: Floats, weights: Floats, count: int) -> None:
    """Turn log-weights into weights, in place. Two short loops overlap better than a long one."""
    log_peak, w, ww = record[LOG_PEAK], splat(0.0), splat(0.0)
    for i in range(0, count, WIDTH):
        relative = load(weights, i) - log_peak
        store(weights, i, select(relative > _LOG_SMALLEST, exp_of_weight(relative), 0.0))
    for i in range(0, count, WIDTH):
        weight = load(weights, i)
        w, ww = w + weight, multiply_add(weight, weight, ww)
    record[W] += total(w)
    record[WW] += total(ww)


@inline
def _deviation(values: Pack, centre: float, weight: Pack) -> Pack:
    return select(weight > 0.0, values - centre, 0.0)  # outside the target a value may well be NaN


@inline
def _add_mean(sums: Floats, weights: Floats, values: Floats, count: int) -> None:
    centre, wd = sums[CENTRE], splat(0.0)
    for i in range(0, count, WIDTH):
        weight = load(weights, i)
        wd += weight * _deviation(load(values, i), centre, weight)
    sums[WD] += total(wd)


@inline
def _add_moments(sums: Floats, weights: Floats, values: Floats, count: int) -> None:
    centre = sums[CENTRE]
    wd = wdd = wwd = wwdd = splat(0.0)
    for i in range(0, count, WIDTH):
        weight = load(weights, i)
        deviation = _deviation(load(values, i), centre, weight)
        term = weight * deviation
        wd, wdd = wd + term, multiply_add(term, deviation, wdd)
        wwd, wwdd = multiply_add(term, weight, wwd), multiply_add(term, term, wwdd)
    sums[WD] += total(wd)
    sums[WDD] += total(wdd)
    sums[WWD] += total(wwd)
    sums[WWDD] += total(wwdd)


@inline
def _note_largest(sums: Floats, weights: Floats, values: Floats, count: int, w: float) -> None:
    mean = sums[CENTRE] + sums[WD] / w
    ahead = behind = splat(sums[LARGEST_TERM])
    for i in range(0, count, WIDTH):
        term = absolute(load(weights, i) * (load(values, i) - mean))
        ahead, behind = at_least(term, behind), ahead
    sums[LARGEST_TERM] = largest(at_least(ahead, behind))


@inline
def add_samples(
    record: Floats, contents: Contents, rows: Floats, stride: int, count: int, log_peak: float
) -> None:
    """Add whole packs of samples, of which the heaviest has the finite `log_peak`.

    The rows hold the log-weights, which are overwritten, then each quantity, then the cell.
    """
    values = rows + stride
    if log_peak > record[LOG_PEAK]:
        _rebase(record, contents, log_peak, values + _position(rows, count, log_peak), stride)
    _weigh(record, rows, count)
    # An expectation may be that of a rare event, to which only the light samples contribute.
    negligible = log_peak - record[LOG_PEAK] < _LOG_NEGLIGIBLE
    for quantity in range(contents.coordinates if negligible else 0, contents.quantities):
        sums = record + (HEADER + quantity * MOMENTS)
        if contents.means_only:
            _add_mean(sums, rows, values + quantity * stride, count)
        else:
            _add_moments(sums, rows, values + quantity * stride, count)
            _note_largest(sums, rows, values + quantity * stride, count, record[W])
    if contents.cells:
        cells = record + (contents.size - contents.cells)
        chosen = values + contents.quantities * stride
        for i in range(count):
            cells[int(chosen[i])] += rows[i]
