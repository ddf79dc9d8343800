"""The two passes of a linear-quadratic problem along a path: back for its best moves, and forth.

A step's variables are its noises and then the states before it, as deviations from the path. Its
cost is minus the log-density of the noises and the observations. Matrices lie row after row. A
symmetric one fills its lower triangle, and a cost's slope lies under its curvature as a last row.
"""

import math

from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.machine import Machine
from smc_engine.kernels.structs import Floats, Integers, Struct

# The prior alone gives a noise the curvature 1. Under this, a guide would be too wide to trust.
_LEAST_CURVATURE = 0.05
_NO_SPREAD = 1e-12  # a state with less than this share of its variance left follows from the others


class Stretch(Struct):
    """The steps of a series, or the single step that makes the state before them."""

    steps: int
    noises: int
    steered: int  # the last so many noises; the others stand in for draws that are not guided
    states: int  # before a step,
    following: int  # and after it
    bent: int  # the last so many of those have their curvature counted
    state_rows: Integers  # the states' places among the carried rows
    inputs: int  # how many of those a step reads,
    rows: int  # and writes
    # A record for the origin and for each step: the carried rows, and then the noises.
    path: Floats
    trial: Floats
    # For each step:
    moves: Floats  # the following states' derivatives in the variables, and then those curvatures
    costs: Floats  # the observations' cost in the variables
    gains: Floats  # of each noise's mean in the states, and last its shift
    spreads: Floats  # the upper factor of the noises' covariance, given the states
    values: Floats  # the cost still to come, in the states. One more follows the last step.
    factors: Floats  # the lower factor of the states' covariance. Likewise.
    # The programs, and the table whose entry `first` is the first step's:
    rolling: Machine
    expanding: Machine
    # The expansion gives `move_count` entries of `moves`, those of `costs`, and last the cost itself.
    places: Integers  # of those entries
    move_count: int
    derivatives: int
    changes: Floats  # that averaging makes to one step's `costs`, and a spare row
    series: Floats
    series_rows: int
    series_stride: int
    first: int
    guide: Floats  # the filter's table, whose first rows are the series'
    guide_stride: int


class Search(Struct):
    head: Stretch
    body: Stretch
    scratch: Floats
    cost: float  # of the path,
    trial_cost: float  # and of the trial
    damping: float  # added to the noises' curvature
    # Found by `look_back`:
    definite: int
    decrease: float  # of the cost, were it quadratic
    log_determinant: float  # of the curvature's Cholesky factor
    # For `descend`:
    enough: float
    status: int
    # Kernels:
    look_back: int
    look_forth: int
    roll: int
    expand: int


@inline
def record(stretch: Stretch, path: Floats, step: int) -> Floats:
    """The path's record before `step`."""
    return path + step * (stretch.rows + stretch.noises)


@inline
def noises_at(stretch: Stretch, path: Floats, step: int) -> Floats:
    return record(stretch, path, step + 1) + stretch.rows


@inline
def moves_at(stretch: Stretch, step: int) -> Floats:
    size = stretch.noises + stretch.states
    return stretch.moves + step * (stretch.following + stretch.bent * size) * size


@inline
def value_at(stretch: Stretch, step: int) -> Floats:
    return stretch.values + step * (stretch.following + 1) * stretch.following


@inline
def _eliminate(matrix: Floats, rows: int, size: int, pivot: int, root: float) -> None:
    """One column of a Cholesky factorization, in place. `root` goes on the diagonal."""
    matrix[pivot * (size + 1)], inverse = root, 1.0 / root
    for a in range(pivot + 1, rows):
        matrix[a * size + pivot] = entry = matrix[a * size + pivot] * inverse
        for b in range(pivot + 1, min(a + 1, size)):
            matrix[a * size + b] -= entry * matrix[b * size + pivot]


@inline
def _add_what_follows(stretch: Stretch, step: int, later: Floats, cost: Floats) -> None:
    size, following = stretch.noises + stretch.states, stretch.following
    moves, row = moves_at(stretch, step), cost + (size + 1) * size
    for number in range(stretch.bent):
        slope = later[following * (following + 1) - stretch.bent + number]
        for place in range(size * size):
            cost[place] += slope * moves[(following + number * size) * size + place]
    for i in range(following):
        slope = later[following * following + i]
        for b in range(size):
            cost[size * size + b] += slope * moves[i * size + b]
            row[b] = later[i * (following + 1)] * moves[i * size + b]
        for j in range(following):
            entry = later[max(i, j) * following + min(i, j)]
            if j != i and entry != 0.0:
                for b in range(size):
                    row[b] += entry * moves[j * size + b]
        for a in range(size):
            move = moves[i * size + a]
            if move != 0.0:
                for b in range(a + 1):
                    cost[a * size + b] += move * row[b]


@inline
def _keep_feedback(stretch: Stretch, step: int, cost: Floats) -> None:
    noises, states = stretch.noises, stretch.states
    size, spread = noises + states, stretch.spreads + step * noises * noises
    gains, value = stretch.gains + step * noises * (states + 1), value_at(stretch, step)
    for i in range(noises - 1, -1, -1):
        inverse = 1.0 / cost[i * (size + 1)]
        spread[i * (noises + 1)] = inverse
        for j in range(i + 1, noises):
            total = 0.0
            for k in range(i + 1, j + 1):
                total += cost[k * size + i] * spread[k * noises + j]
            spread[i * noises + j] = -total * inverse
        for a in range(states + 1):
            total = 0.0
            for j in range(i, noises):
                total += spread[i * noises + j] * cost[(noises + a) * size + j]
            gains[i * (states + 1) + a] = -total
    for a in range(states + 1):
        for b in range(min(a + 1, states)):
            value[a * states + b] = cost[(noises + a) * size + noises + b]


@inline
def _minimize(search: Search, stretch: Stretch, last: Floats) -> None:
    size, cost, later = stretch.noises + stretch.states, search.scratch, last
    decrease, determinant = 0.0, 1.0
    for step in range(stretch.steps - 1, -1, -1):
        own, noises = (
            stretch.costs + step * (size + 1) * size,
            noises_at(stretch, stretch.path, step),
        )
        for entry in range((size + 1) * size):
            cost[entry] = own[entry]
        for i in range(stretch.noises):
            cost[i * (size + 1)] += 1.0 + search.damping
            cost[size * size + i] += noises[i]
        _add_what_follows(stretch, step, later, cost)
        for pivot in range(stretch.noises):
            if not _LEAST_CURVATURE < cost[pivot * (size + 1)] < math.inf:
                search.definite = 0
                return
            _eliminate(cost, size + 1, size, pivot, math.sqrt(cost[pivot * (size + 1)]))
            decrease += 0.5 * cost[size * size + pivot] ** 2
            determinant *= cost[pivot * (size + 1)]
            if not 1e-100 < determinant < 1e100:  # a logarithm takes as long as a small step
                search.log_determinant, determinant = (
                    search.log_determinant + math.log(determinant),
                    1.0,
                )
        _keep_feedback(stretch, step, cost)
        later = value_at(stretch, step)
    search.decrease += decrease
    search.log_determinant += math.log(determinant)


@Kernel
def look_back(search: Search) -> None:
    """Minimize over each step's noises, from the last step to the first."""
    body = search.body
    search.definite, search.decrease, search.log_determinant = 1, 0.0, 0.0
    last = value_at(body, body.steps)
    for entry in range((body.following + 1) * body.following):
        last[entry] = 0.0
    for part in range(2):
        if search.definite:
            _minimize(search, search.head if part else body, body.values if part else last)
    search.definite &= search.decrease < math.inf


@inline
def spread_column(stretch: Stretch, step: int, column: int, out: Floats) -> None:
    """Of a factor of the variables' covariance under the guide."""
    noises, states = stretch.noises, stretch.states
    factor, gains = (
        stretch.factors + step * states * states,
        stretch.gains + step * noises * (states + 1),
    )
    for a in range(states):
        out[noises + a] = factor[a * states + column - noises] if 0 <= column - noises <= a else 0.0
    for i in range(noises):
        total = (
            stretch.spreads[(step * noises + i) * noises + column] if i <= column < noises else 0.0
        )
        for a in range(states):
            total += gains[i * (states + 1) + a] * out[noises + a]
        out[i] = total


@inline
def _spread_step(stretch: Stretch, step: int, after: Floats, scratch: Floats) -> None:
    size, count = stretch.noises + stretch.states, stretch.following
    moves, moved = moves_at(stretch, step), scratch + size
    for entry in range(count * count):
        after[entry] = 0.0
    for column in range(size):
        spread_column(stretch, step, column, scratch)
        for i in range(count):
            total = 0.0
            for a in range(size):
                total += moves[i * size + a] * scratch[a]
            moved[i] = total
            for j in range(i + 1):
                after[i * count + j] += total * moved[j]
    for i in range(count):
        moved[i] = after[i * (count + 1)]
    for pivot in range(count):
        left = after[pivot * (count + 1)]
        if left > _NO_SPREAD * moved[pivot]:
            _eliminate(after, count, count, pivot, math.sqrt(left))
        else:
            for i in range(pivot, count):
                after[i * count + pivot] = 0.0


@Kernel
def look_forth(search: Search) -> None:
    """The states' covariance under the guide, from the first step to the last."""
    body = search.body
    for step in range(-1, body.steps):
        after = body.factors + (step + 1) * body.following * body.following
        _spread_step(search.head if step < 0 else body, max(step, 0), after, search.scratch)
