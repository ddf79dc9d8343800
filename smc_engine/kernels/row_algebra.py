"""Gram–Schmidt on the rows of a `LinearSystem`: all the Gaussian algebra that the engine has.

Taking a row's direction out of the later rows conditions them on it, and what is taken out is their
Cholesky factor. No covariance is ever formed, so an sd of 1e6 beside one of 1e-3 keeps its digits
(the array form of the square-root filter; Kailath, Sayed and Hassibi 2000, chapter 12).
"""

from typing import Any

from llvmlite import ir
from numba import types

from smc_engine.kernels.jit import inline, primitive
from smc_engine.kernels.linear_system import UNUSED, LinearSystem
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    any_of,
    load,
    multiply_add,
    select,
    splat,
    sqrt,
    store,
    total,
)
from smc_engine.kernels.structs import Floats

# Less than this share of a variance, an sd of 1e-14, is what rounding leaves of nothing.
ROUNDING = 1e-28
_SMALLEST_VARIANCE = 1e-290  # it can be inverted, and is far from the slow subnormal numbers


@primitive
def _first_lane(typing: Any, pack: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(values[0], ir.IntType(32)(0))

    return types.float64(pack), emit


@inline
def get(entries: Floats, index: int, shared: bool) -> Pack:
    return splat(entries[index]) if shared else load(entries, index * WIDTH)


@inline
def put(entries: Floats, index: int, value: Pack, shared: bool) -> None:
    if shared:
        entries[index] = _first_lane(value)
    else:
        store(entries, index * WIDTH, value)


@inline
def clear(row: Floats, span: int) -> None:
    for i in range(0, span, WIDTH):
        store(row, i, 0.0)


@inline
def add_multiple(row: Floats, factor: Pack, other: Floats, span: int) -> None:
    for i in range(0, span, WIDTH):
        store(row, i, multiply_add(factor, load(other, i), load(row, i)))


@inline
def _products(pivot: Floats, a: Floats, b: Floats, span: int, shared: bool) -> tuple[Pack, Pack]:
    """Two rows at once share the pivot's loads, and hide each other's latency."""
    first, second = splat(0.0), splat(0.0)
    for i in range(0, span, WIDTH):
        entries = load(pivot, i)
        first = multiply_add(entries, load(a, i), first)
        second = multiply_add(entries, load(b, i), second)
    return (splat(total(first)), splat(total(second))) if shared else (first, second)


@inline
def build_rows(system: LinearSystem, inputs: Floats, matrix: Floats, shared: bool) -> None:
    """`matrix` must be 0 past each row's extent, where neither this nor `eliminate` writes."""
    span, entry, states = system.span, 1, system.states
    first, sources, extents = system.first_terms, system.sources, system.extents
    columns, coefficients, sds = system.columns, system.first_coefficient, system.first_sd - states
    for row in range(states):
        for column in range(row + 1):
            put(matrix + row * span, column, get(inputs, entry, shared), shared)
            entry += 1
    for row in range(states, system.rows):
        loadings, start, end = matrix + row * span, first[row], first[row + 1]
        if start == end:
            clear(loadings, extents[row])
        else:
            factor, other = (
                get(inputs, coefficients + start, shared),
                matrix + sources[start] * span,
            )
            for i in range(0, extents[row], WIDTH):
                store(loadings, i, factor * load(other, i))
        for term in range(start + 1, end):
            source, factor = sources[term], get(inputs, coefficients + term, shared)
            add_multiple(loadings, factor, matrix + source * span, extents[source])
        if columns[row] != UNUSED:
            put(loadings, columns[row], get(inputs, sds + row, shared), shared)


@inline
def _find_gains(
    system: LinearSystem,
    work: Floats,
    pivot: int,
    owed: int,
    inverse: Pack,
    weight: Pack,
    shared: bool,
) -> None:
    """Each later result's gain on the pivot. A spare row makes the pairs whole.

    The same pass first takes the pivot that is `owed` out of them, so each is read only once.
    """
    count, span, first = system.results, system.span, system.rows - system.results
    rows, extent = work + (system.matrix_at + first * span), system.extents[first + pivot]
    gains, removed, along = work + system.gains_at, work + system.removed_at, rows + pivot * span
    for row in range(pivot + 1, count, 2):
        a, b = rows + row * span, rows + (row + 1) * span
        if owed == UNUSED:
            product_a, product_b = _products(along, a, b, extent, shared)
        else:
            earlier, at = rows + owed * span, owed * (count + 1) + row
            less_a, less_b = -get(gains, at, shared), -get(gains, at + 1, shared)
            product_a, product_b = splat(0.0), splat(0.0)
            for i in range(0, extent, WIDTH):
                old, entries = load(earlier, i), load(along, i)
                new_a = multiply_add(less_a, old, load(a, i))
                new_b = multiply_add(less_b, old, load(b, i))
                store(a, i, new_a)
                store(b, i, new_b)
                product_a = multiply_add(entries, new_a, product_a)
                product_b = multiply_add(entries, new_b, product_b)
            if shared:
                product_a, product_b = splat(total(product_a)), splat(total(product_b))
        for own, gain in (row, product_a * inverse), (row + 1, product_b * inverse):
            put(gains, pivot * (count + 1) + own, gain, shared)
            put(removed, own, multiply_add(gain * gain, weight, get(removed, own, shared)), shared)


@inline
def _terms_variance(system: LinearSystem, work: Floats, result: int, shared: bool) -> Pack:
    """What the variance of the row that a result repeats would be if its terms did not cancel."""
    row = system.sources[system.first_terms[system.rows - system.results + result]]
    variance = splat(0.0)
    for term in range(system.first_terms[row], system.first_terms[row + 1]):
        source = system.sources[term]
        loadings = work + (system.matrix_at + source * system.span)
        own, _ = _products(loadings, loadings, loadings, system.extents[source], shared)
        coefficient = get(work + system.inputs_at, system.first_coefficient + term, shared)
        variance = multiply_add(coefficient * coefficient, own, variance)
    return variance


@inline
def eliminate(system: LinearSystem, work: Floats, shared: bool) -> None:
    """Leave each result's variance given the pivots before it, and its gain on each of them."""
    count, span, first = system.results, system.span, system.rows - system.results
    inputs, removed = work + system.inputs_at, work + system.removed_at
    for row in range(count):
        put(removed, row, splat(0.0), shared)
    if any_of(get(inputs, 0, shared) != 0.0):
        for row in range(system.observed):
            put(
                removed,
                row,
                get(inputs, 0, shared) * _terms_variance(system, work, row, shared),
                shared,
            )
    results, gains = work + (system.matrix_at + first * span), work + system.gains_at
    owed = UNUSED  # the pivot that is still to be taken out of the later results
    for row in range(count):
        loadings = results + row * span
        if owed != UNUSED:
            gain = get(gains, owed * (count + 1) + row, shared)
            add_multiple(loadings, -gain, results + owed * span, system.extents[first + owed])
        variance, _ = _products(loadings, loadings, loadings, system.extents[first + row], shared)
        nothing = (variance <= get(removed, row, shared)) | (variance < _SMALLEST_VARIANCE)
        variance = select(nothing, 0.0, variance)
        put(work + system.variances_at, row, variance, shared)
        if row >= system.observed + system.factored:
            continue
        active, rounding = ~nothing, splat(ROUNDING)
        if row < system.observed:
            active &= get(inputs, system.first_presence + row, shared) != 0.0
            rounding = get(inputs, 0, shared)
        if any_of(active):
            inverse = select(active, 1.0 / variance, 0.0)
            _find_gains(system, work, row, owed, inverse, rounding * variance, shared)
            owed = row
        else:
            for later in range(row + 1, count):
                put(gains, row * (count + 1) + later, splat(0.0), shared)


@inline
def form_factor(system: LinearSystem, work: Floats, shared: bool) -> None:
    """The lower triangle, row after row. Variances become those given the observations alone."""
    factor, gains, stride = work + system.factor_at, work + system.gains_at, system.results + 1
    variances, observed, factored = work + system.variances_at, system.observed, system.factored
    for column in range(factored):
        pivot = observed + column
        sd = sqrt(get(variances, pivot, shared))
        put(factor, column * (column + 3) // 2, sd, shared)
        for row in range(column + 1, factored):
            gain = get(gains, pivot * stride + observed + row, shared)
            put(factor, row * (row + 1) // 2 + column, gain * sd, shared)
    for row in range(system.results - 1, observed, -1):
        variance = get(variances, row, shared)
        for pivot in range(observed, min(row, observed + factored)):
            gain = get(gains, pivot * stride + row, shared)
            variance = multiply_add(gain * gain, get(variances, pivot, shared), variance)
        put(variances, row, variance, shared)
