"""Finds the most probable path, and writes a normal approximation around it as a filter's guide.

Newton's method on the noises, by a backward and a forward pass, is differential dynamic programming.
Its last pass twists a filter, as in the ψ-APF of Vihola, Helske and Franks (2020).
"""

import math
from enum import IntEnum

from smc_engine.kernels.jit import Kernel, call, inline
from smc_engine.kernels.machine import Area, execute, load_step, told_to_stop
from smc_engine.kernels.packs import WIDTH, store
from smc_engine.kernels.riccati import (
    Search,
    Stretch,
    moves_at,
    noises_at,
    record,
    spread_column,
    value_at,
)
from smc_engine.kernels.structs import Floats

EXPANSION_LANES = 64
_SHORTENINGS, _SHORTER = 9, 1 / 3  # of a Newton step that does not lower the cost
_SUFFICIENT = 0.1  # of the decrease that a step promises
_BELOW_ROUNDING = 1e-6  # a smaller decrease cannot be checked against the cost
_FIRST_DAMPING, _MORE_DAMPING, _MOST_DAMPING = 0.5, 4.0, 1e12
# Sigma points at this many sds, with this weight, have a normal law's fourth moment along each axis.
_REACH, _POINT_WEIGHT = math.sqrt(3.0), 1 / 6


class Status(IntEnum):
    MOVING = 0
    AT_MODE = 1
    LOST = 2


@inline
def _roll_stretch(stretch: Stretch, source: Stretch, length: float) -> None:
    machine, states, noises = stretch.rolling, stretch.states, stretch.noises
    frame = machine.frames[0]
    inputs, outputs = frame.areas[Area.INPUT.value].first, frame.areas[Area.OUTPUT.value].first
    for step in range(stretch.steps):
        if step % EXPANSION_LANES == 0 and told_to_stop(machine, frame):
            return
        before, old = record(stretch, stretch.trial, step), record(source, source.path, step)
        own = noises_at(stretch, stretch.trial, step)
        for row in range(stretch.inputs):
            store(inputs, row * WIDTH, before[row])
        for i in range(noises):
            gains = source.gains + (step * noises + i) * (states + 1)
            noise = noises_at(source, source.path, step)[i] + length * gains[states]
            for a in range(states):
                noise += gains[a] * (before[stretch.state_rows[a]] - old[stretch.state_rows[a]])
            own[i] = noise
            store(inputs, (stretch.inputs + i) * WIDTH, noise)
        load_step(machine, stretch.first + step)
        execute(machine.body, frame, machine.uniforms)
        after = record(stretch, stretch.trial, step + 1)
        for row in range(stretch.rows):
            after[row] = outputs[row * WIDTH]


@Kernel
def roll(search: Search, source: Search, shortenings: int) -> None:
    """Follow the feedback of `source` into `trial`. With `shortenings` below 0 it aims for the old path.

    Only the dynamics run here, since each step waits for the last. `expand` takes many steps at once.
    """
    length = _SHORTER**shortenings if shortenings >= 0 else 0.0
    for part in range(2):
        stretch = search.body if part else search.head
        _roll_stretch(stretch, source.body if part else source.head, length)
        if not part:
            for row in range(stretch.rows):
                search.body.trial[row] = record(stretch, stretch.trial, 1)[row]


@inline
def _trade(search: Search) -> None:
    """The trial becomes the path, and the path the trial."""
    head, body = search.head, search.body
    head.path, head.trial, body.path, body.trial = head.trial, head.path, body.trial, body.path
    search.cost, search.trial_cost = search.trial_cost, search.cost


@inline
def _fill_lane(stretch: Stretch, step: int, point: int, lane: Floats, shift: Floats) -> None:
    """Point 0 is the trial's. The others lie to either side of it, along each column of its spread."""
    before, noises = record(stretch, stretch.trial, step), noises_at(stretch, stretch.trial, step)
    for row in range(stretch.inputs):
        lane[row * EXPANSION_LANES] = before[row]
    rest = lane + stretch.inputs * EXPANSION_LANES
    for i in range(stretch.noises):
        rest[i * EXPANSION_LANES] = noises[i]
    for row in range(stretch.series_rows):
        entry = stretch.series[row * stretch.series_stride + stretch.first + step]
        rest[(stretch.noises + row) * EXPANSION_LANES] = entry
    if point:
        if point & 1:
            spread_column(stretch, step, point >> 1, shift)
        reach = _REACH if point & 1 else -_REACH
        for i in range(stretch.noises):
            rest[i * EXPANSION_LANES] += reach * shift[i]
        for a in range(stretch.states):
            lane[stretch.state_rows[a] * EXPANSION_LANES] += reach * shift[stretch.noises + a]


@inline
def _narrowing(stretch: Stretch, step: int, added: Floats, column: Floats) -> float:
    """The mean of an `added` curvature along the guide's axes, whose own curvature is 1."""
    size, total = stretch.noises + stretch.states, 0.0
    for axis in range(size):
        spread_column(stretch, step, axis, column)
        for a in range(size):
            part = 0.5 * added[a * (size + 1)] * column[a]
            for b in range(a):
                part += added[a * size + b] * column[b]
            total += 2.0 * part * column[a]
    return total / size


@inline
def _add_sigma_point(stretch: Stretch, step: int, point: int, lane: Floats) -> None:
    """After the last, the step's costs become the points' average.

    Not so if that would more than double the guide's curvature. A point has then met a wall, such as an
    exponential's, where no particle has weight, and the guide would be far too narrow.
    """
    size, changes, places = stretch.noises + stretch.states, stretch.changes, stretch.places
    costs = stretch.costs + step * (size + 1) * size
    for output in range(stretch.move_count, stretch.derivatives):
        place = places[output]
        change = _POINT_WEIGHT * (lane[output * EXPANSION_LANES] - costs[place])
        changes[place] = change + changes[place] if point > 1 else change
    if point == 2 * size and _narrowing(stretch, step, changes, changes + (size + 1) * size) < 1.0:
        for output in range(stretch.move_count, stretch.derivatives):
            costs[places[output]] += changes[places[output]]


@inline
def _take_centre(stretch: Stretch, step: int, lane: Floats) -> float:
    """Returns the step's cost."""
    size, places = stretch.noises + stretch.states, stretch.places
    moves, costs = moves_at(stretch, step), stretch.costs + step * (size + 1) * size
    for output in range(stretch.move_count):
        moves[places[output]] = lane[output * EXPANSION_LANES]
    for output in range(stretch.move_count, stretch.derivatives):
        costs[places[output]] = lane[output * EXPANSION_LANES]
    cost: float = lane[stretch.derivatives * EXPANSION_LANES]
    for i in range(stretch.noises):
        cost += 0.5 * noises_at(stretch, stretch.trial, step)[i] ** 2
    return cost


@inline
def _expand_stretch(stretch: Stretch, scratch: Floats, averaging: int) -> float:
    machine, points = stretch.expanding, 1 + 2 * (stretch.noises + stretch.states) * averaging
    frame, total, cost = machine.frames[0], stretch.steps * points, 0.0
    inputs, outputs = frame.areas[Area.INPUT.value].first, frame.areas[Area.OUTPUT.value].first
    load_step(machine, 0)
    for first in range(0, total, EXPANSION_LANES):
        if told_to_stop(machine, frame):
            return math.nan
        live = min(EXPANSION_LANES, total - first)
        step, point = first // points, first % points
        for lane in range(live):
            _fill_lane(stretch, step, point, inputs + lane, scratch)
            step, point = (step, point + 1) if point + 1 < points else (step + 1, 0)
        frame.lanes = (live + WIDTH - 1) & -WIDTH
        execute(machine.body, frame, machine.uniforms)
        step, point = first // points, first % points
        for lane in range(live):
            if point:
                _add_sigma_point(stretch, step, point, outputs + lane)
            else:
                cost += _take_centre(stretch, step, outputs + lane)
            step, point = (step, point + 1) if point + 1 < points else (step + 1, 0)
    return cost


@Kernel
def expand(search: Search, averaging: int) -> None:
    """The trial's cost and derivatives, with steps as lanes. The costs' may be averaged over the guide."""
    search.trial_cost = 0.0
    for part in range(2):
        stretch = search.body if part else search.head
        search.trial_cost += _expand_stretch(stretch, search.scratch, averaging * part)


@inline
def _try(search: Search, source: Search, shortenings: int, averaging: int) -> float:
    call(search.roll, (search, source, shortenings))
    call(search.expand, (search, averaging))
    return search.trial_cost


@inline
def _solve(search: Search, damping: float) -> None:
    search.damping = damping
    call(search.look_back, (search,))


@inline
def _take_step(search: Search) -> bool:
    for shortenings in range(_SHORTENINGS):
        promised = _SUFFICIENT * _SHORTER**shortenings * search.decrease
        rounding = _BELOW_ROUNDING if search.decrease < _BELOW_ROUNDING else 0.0
        if _try(search, search, shortenings, 0) < search.cost - promised + rounding:
            _trade(search)
            return True
    return False


@Kernel
def descend(search: Search, iterations: int) -> None:
    """Newton steps, until less than `enough` is left to gain."""
    search.status = Status.MOVING.value if abs(search.cost) < math.inf else Status.LOST.value
    for _ in range(iterations):
        if search.status != Status.MOVING.value:
            return
        _solve(search, 0.0)
        while not search.definite and search.damping < _MOST_DAMPING:
            _solve(search, max(_FIRST_DAMPING, _MORE_DAMPING * search.damping))
        if search.definite and not search.damping and search.decrease < search.enough:
            search.status = Status.AT_MODE.value
        elif not (search.definite and _take_step(search)):
            search.status = Status.LOST.value


@Kernel
def begin(search: Search, source: Search) -> None:
    """Start on the path that the feedback of `source` leads to, which may be the search's own."""
    _try(search, source, -1, 0)
    _trade(search)


@Kernel
def average(search: Search) -> None:
    """Fit the guide to the whole of its own spread, and not to the mode alone, if that can be done."""
    call(search.look_forth, (search,))
    finite = abs(_try(search, search, 0, 1)) < math.inf
    _trade(search)
    _solve(search, 0.0)
    if not (finite and search.definite):  # back to the old path, which is the trial now
        call(search.expand, (search, 0))
        _trade(search)
        _solve(search, 0.0)
        search.status = search.status if search.definite else Status.LOST.value


@inline
def _write_look_ahead(body: Stretch, step: int, out: Floats, stride: int) -> Floats:
    """For each state: its value on the path, the slope, and its row of the curvature."""
    states, value, rows = body.following, value_at(body, step), record(body, body.path, step)
    for a in range(states):
        out[0], out[stride] = rows[body.state_rows[a]], -value[states * states + a]
        for b in range(a + 1):
            out[(2 + b) * stride] = -value[a * states + b] * (0.5 if a == b else 1.0)
        out = out + (3 + a) * stride
    return out


@Kernel
def write_guide(search: Search) -> None:
    """The rows that `compiler.guiding.Steer` reads, in its order."""
    body = search.body
    for entry in range(-1, body.steps):
        stretch, step = search.head if entry < 0 else body, max(entry, 0)
        noises, states, stride = stretch.noises, stretch.states, stretch.guide_stride
        out = stretch.guide + (stretch.series_rows * stride + step)
        if entry >= 0:
            out = _write_look_ahead(body, step, out, stride)
        out, determinant = _write_look_ahead(body, entry + 1, out, stride), 0.0
        for i in range(noises - stretch.steered, noises):
            gains, spread = (
                stretch.gains + (step * noises + i) * (states + 1),
                stretch.spreads + (step * noises + i) * noises,
            )
            out[0] = noises_at(stretch, stretch.path, step)[i] + gains[states]
            for a in range(states):
                out[(1 + a) * stride] = gains[a]
            for j in range(i, noises):
                out[(1 + states + j - i) * stride] = spread[j]
            out, determinant = (
                out + (1 + states + noises - i) * stride,
                determinant + math.log(spread[i]),
            )
        out[0] = determinant
