"""Instructions on a `LinearSystem`: conditioning it, and finding its stationary law."""

from smc_engine.kernels.instructions import instruction
from smc_engine.kernels.jit import inline
from smc_engine.kernels.linear_system import PLACE_WORDS, UNUSED, LinearSystem
from smc_engine.kernels.machine import Frame, Instruction, Rows
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    absolute,
    any_of,
    at_most,
    bits_of,
    multiply_add,
    select,
    splat,
    splat_bits,
    store,
)
from smc_engine.kernels.row_algebra import (
    add_multiple,
    build_rows,
    clear,
    eliminate,
    form_factor,
    get,
    put,
)
from smc_engine.kernels.structs import Floats, Integers

_SETTLED = 4e-15  # a relative change in the factor that is only rounding
# Each doubling squares the transition, so this reaches a root within 1e-13 of 1.
_MAX_DOUBLINGS = 50
VANISHED = 1e-40  # a power of the transition with no larger entry adds nothing more


@inline
def _place(areas: list[Rows], place: Integers, lane: int) -> Floats:
    rows = areas[place[0]]
    return rows.first + (place[1] * rows.stride + (lane & place[2]))


# Any store might change a struct, for all that LLVM knows, so loops read their fields beforehand.
@inline
def _fetch(
    system: LinearSystem, frame: Frame, lane: int, first: int, end: int, shared: bool
) -> bool:
    """Copy these operands to the workspace. Returns whether any of them has changed."""
    inputs, changes = frame.workspace + system.inputs_at, splat_bits(0)
    areas, places, slots = frame.areas, system.operands, system.slots
    for index in range(first, end):
        value, slot = (
            get(_place(areas, places + PLACE_WORDS * index, lane), 0, shared),
            slots[index],
        )
        changes |= bits_of(value) ^ bits_of(get(inputs, slot, shared))
        put(inputs, slot, value, shared)
    return bool(any_of(changes != 0))


@inline
def _emit(
    frame: Frame, places: Integers, values: Floats, count: int, lane: int, shared: bool
) -> None:
    areas = frame.areas
    for index in range(count):
        place = places + PLACE_WORDS * index
        if place[0] != UNUSED:
            store(_place(areas, place, lane), 0, get(values, index, shared))


@inline
def _scatter(system: LinearSystem, frame: Frame, lane: int, shared: bool) -> None:
    work, count, places = frame.workspace, system.results, system.outputs
    means = work + (system.means_at + (system.rows - count) * (1 if shared else WIDTH))
    entries = system.factored * (system.factored + 1) // 2
    _emit(frame, places, means, count, lane, shared)
    _emit(frame, places + PLACE_WORDS * count, work + system.variances_at, count, lane, shared)
    _emit(frame, places + 2 * PLACE_WORDS * count, work + system.factor_at, entries, lane, shared)


@inline
def _find_means(system: LinearSystem, work: Floats, shared: bool) -> None:
    inputs, means, first = work + system.inputs_at, work + system.means_at, system.first_terms
    offsets, coefficients, sources = system.first_offset, system.first_coefficient, system.sources
    for row in range(system.rows):
        mean, other = get(inputs, offsets + row, shared), splat(0.0)
        for term in range(first[row], first[row + 1]):  # two sums take turns, to hide the latency
            coefficient = get(inputs, coefficients + term, shared)
            mean, other = multiply_add(coefficient, get(means, sources[term], shared), other), mean
        put(means, row, mean + other, shared)
    results, count, gains = system.rows - system.results, system.results, work + system.gains_at
    for pivot in range(system.observed):
        expected = get(means, results + pivot, shared)
        surprise = get(inputs, system.first_value + pivot, shared) - expected
        surprise = select(get(inputs, system.first_presence + pivot, shared) != 0.0, surprise, 0.0)
        for row in range(pivot + 1, count):
            gain = get(gains, pivot * (count + 1) + row, shared)
            mean = multiply_add(gain, surprise, get(means, results + row, shared))
            put(means, results + row, mean, shared)


@inline
def _settle(system: LinearSystem, work: Floats, shared: bool) -> None:
    """Keep the old factor where only rounding has moved it, so that later steps can skip its update."""
    new, inputs, moved = work + system.factor_at, work + system.inputs_at, splat(0.0) != 0.0
    for row in range(system.states):
        own = get(new, row * (row + 3) // 2, shared)
        for column in range(row + 1):
            entry = row * (row + 1) // 2 + column
            value, least = get(new, entry, shared), get(new, column * (column + 3) // 2, shared)
            change = absolute(value - get(inputs, 1 + entry, shared))
            moved |= ~(change <= _SETTLED * (absolute(value) + at_most(own, least)))
        if not any_of(~moved):
            return
    for entry in range(system.states * (system.states + 1) // 2):
        kept = select(moved, get(new, entry, shared), get(inputs, 1 + entry, shared))
        put(new, entry, kept, shared)


@inline
def _condition(system: LinearSystem, frame: Frame, shared: bool) -> None:
    work = frame.workspace
    for lane in range(0, frame.lanes, WIDTH):
        # The workspace still holds the answer for the last pack, or the last step.
        if _fetch(system, frame, lane, 0, system.fetched_for_covariances, shared):
            build_rows(system, work + system.inputs_at, work + system.matrix_at, shared)
            eliminate(system, work, shared)
            form_factor(system, work, shared)
            if system.recurrent:
                _settle(system, work, shared)
        _fetch(system, frame, lane, system.fetched_for_covariances, system.fetched, shared)
        _find_means(system, work, shared)
        _scatter(system, frame, lane, shared)


@instruction
def condition(this: Instruction, frame: Frame) -> None:
    """An observed result's mean and variance are those just before it is seen; the others' after."""
    if this.system.shared:  # as a constant, it leaves no test in the inner loops
        _condition(this.system, frame, True)
    else:
        _condition(this.system, frame, False)


@inline
def _double(system: LinearSystem, work: Floats, shared: bool) -> Pack:
    """From n steps to 2n. Returns the largest entry of the transition over 2n steps.

    The matrix's first rows hold that transition, and the state's means what the steps add up to.
    """
    size, span, largest = system.states, system.span, splat(0.0)
    power, factor, means = work + system.matrix_at, work + system.factor_at, work + system.means_at
    spare, results = power + size * span, power + (system.rows - size) * span
    clear(spare, (system.rows + 1 - size) * span)
    for row in range(size):
        for column in range(row + 1):
            entry = get(factor, row * (row + 1) // 2 + column, shared)
            put(spare + row * span, column, entry, shared)
            put(results + row * span, size + column, entry, shared)
    for row in range(size):
        mean = get(means, row, shared)
        for other in range(size):
            entry = get(power + row * span, other, shared)
            add_multiple(results + row * span, entry, spare + other * span, span)
            mean = multiply_add(entry, get(means, other, shared), mean)
        put(means, system.rows - size + row, mean, shared)
    eliminate(system, work, shared)
    form_factor(system, work, shared)
    clear(spare, size * span)
    for row in range(size):
        put(means, row, get(means, system.rows - size + row, shared), shared)
        for other in range(size):
            entry = get(power + row * span, other, shared)
            add_multiple(spare + row * span, entry, power + other * span, span)
    for row in range(size):
        for column in range(size):
            entry = get(spare + row * span, column, shared)
            put(power + row * span, column, entry, shared)
            largest = select(
                (absolute(entry) > largest) | (entry != entry), absolute(entry), largest
            )
    return largest


@instruction
def stationary(this: Instruction, frame: Frame) -> None:
    """The law that a step keeps as it is, by doubling (Smith 1968).

    The state has the mean 0 and the identity as its factor, and the results are the next state.
    The first variance is replaced by what is left of the transition, which vanishes if it is stable.
    """
    system, work = this.system, frame.workspace
    size, span, shared = system.states, system.span, bool(system.shared)
    matrix, means, left = work + system.matrix_at, work + system.means_at, splat(0.0)
    for lane in range(0, frame.lanes, WIDTH):
        if _fetch(system, frame, lane, 0, system.fetched, shared):
            clear(matrix, (system.rows + 1) * span)  # doubling writes past the extents
            build_rows(system, work + system.inputs_at, matrix, shared)
            _find_means(system, work, shared)
            for row in range(size):
                result = system.rows - size + row
                put(means, row, get(means, result, shared), shared)
                clear(matrix + row * span, span)
                for column in range(size):
                    entry = get(matrix + result * span, column, shared)
                    put(matrix + row * span, column, entry, shared)
                    put(matrix + result * span, column, splat(0.0), shared)
            eliminate(system, work, shared)
            form_factor(system, work, shared)
            for _ in range(_MAX_DOUBLINGS):
                left = _double(system, work, shared)
                if not any_of(left > VANISHED):
                    break
            put(work + system.variances_at, 0, left, shared)
        _scatter(system, frame, lane, shared)
