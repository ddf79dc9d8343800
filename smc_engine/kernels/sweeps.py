"""One pass over the particles: take each one's ancestor, run the program, weigh the result."""

import math

from smc_engine.kernels.cloud import Cloud, Layout, weigh_block
from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.machine import (
    HUGE,
    Area,
    Fault,
    Machine,
    note_fault,
    point,
    run_block,
)
from smc_engine.kernels.packs import (
    WIDTH,
    at_least,
    at_most,
    counting_from,
    largest,
    load,
    select,
    splat,
    store,
    truncate,
)
from smc_engine.kernels.reports import Report, summarize_block
from smc_engine.kernels.selection import Selection, find_ancestors
from smc_engine.kernels.streams import derive
from smc_engine.kernels.structs import Floats, Indices, Key, Struct


class SortScratch(Struct):
    """One thread's working space, an island long."""

    values: Floats
    log_weights: Floats
    places: Indices
    starts: Indices


class Sweep(Struct):
    machine: Machine
    layout: Layout
    selection: Selection
    report: Report
    faults: list[Fault]  # one for each member of the team
    dropped: list[Fault]  # the same, for the particles that lost their weight to an overflow
    members: int
    log_negligible: float  # a particle with less than this share of the weight changes no result
    lenient: int  # whether an overflow in a draw, too, only costs the particle its weight
    alike: int  # whether all lanes come out the same, as in an exact filter
    carried_rows: int  # the program reads this many rows of the source,
    rows: int  # and writes this many of the target
    stream: int  # tells this sweep's random numbers from those of the run's other sweeps
    function: int  # `move_block`, or `move_sorted_island`,
    items: int  # and how many of those there are
    sort_row: int
    sort_scratch: list[SortScratch]
    # Set at each step:
    source: Cloud
    target: Cloud
    resampled: int
    key: Key
    ancestors: Indices  # where to record them,
    recording: int  # if at all


@inline
def gather(source: Floats, positions: Indices, target: Floats, count: int) -> None:
    for first in range(0, count, WIDTH):
        for i in range(WIDTH):  # a fixed count, which LLVM unrolls
            target[first + i] = source[positions[first + i]]


@inline
def _judge_fault(sweep: Sweep, member: int, lane: int, first: int, log_weight: float) -> None:
    """A failed check is an error, unless a particle that cannot matter left the range of floats.

    That is one with next to no weight, or one that an exponential put out of an observation's reach.
    """
    frame = sweep.machine.frames[member]
    out_of_range = not 0.0 < abs(frame.failed_values[lane]) < HUGE
    if out_of_range and log_weight < sweep.log_negligible:
        return
    scored = sweep.machine.scored_checks[int(frame.failed_checks[lane])]
    overflowed = out_of_range and frame.extreme and frame.extreme_lanes[lane]
    faults = sweep.dropped if overflowed and (scored or sweep.lenient) else sweep.faults
    note_fault(faults[member], frame, lane, first)


@inline
def _move(
    sweep: Sweep, block: int, member: int, out: Floats, stride: int, log_weights: Floats
) -> None:
    layout, source, frame = sweep.layout, sweep.source, sweep.machine.frames[member]
    lanes, live, island = layout.lanes, layout.live[block], block // layout.island_blocks
    first, first_slot = block * lanes, (block - island * layout.island_blocks) * lanes
    scratch, mass = sweep.selection.scratch[member], source.masses[island]
    resampled, log_weight = sweep.resampled and mass > 0.0, 0.0
    if resampled:
        find_ancestors(sweep.selection, island, first_slot, live, scratch)
        inputs = frame.inputs
        for row in range(sweep.carried_rows):
            values = source.values + row * layout.capacity
            gather(values, scratch.ancestors, inputs + row * lanes, lanes)
        point(frame, Area.INPUT.value, inputs, lanes)
        log_weight = math.log(mass / layout.island_counts[island])
        for i in range(0, lanes, WIDTH):
            store(log_weights, i, log_weight)
        for i in range(live, lanes):
            log_weights[i] = -math.inf
    else:
        point(frame, Area.INPUT.value, source.values + first, layout.capacity)
        carried, log_total = source.log_weights + first, source.log_total
        for i in range(0, lanes, WIDTH):
            store(log_weights, i, load(carried, i) - log_total)
    if sweep.recording:
        found, record = scratch.ancestors, sweep.ancestors + first
        for i in range(lanes):
            record[i] = found[i] if resampled else first + i
    point(frame, Area.OUTPUT.value, out, stride)
    point(frame, Area.LOG_WEIGHT.value, log_weights, 0)
    frame.first_slot = first_slot
    frame.lattice_key = derive(sweep.key, -1 - island)
    run_block(sweep.machine, frame, derive(sweep.key, block))
    if frame.faulted:
        for lane in range(live):
            if not resampled:
                log_weight = source.log_weights[first + lane] - source.log_total
            if frame.failed_checks[lane] and log_weight > -math.inf:
                _judge_fault(sweep, member, lane, first, log_weight)
                log_weights[lane] = -math.inf


@inline
def _weigh(sweep: Sweep, block: int, member: int) -> None:
    layout, target = sweep.layout, sweep.target
    weights = sweep.machine.frames[member].areas[Area.REGISTER.value].first  # free, and in cache
    # Spare lanes consume random numbers too. As copies, they need no place in a checkpoint.
    live = layout.live[block]
    for first in range(live & -WIDTH, layout.lanes, WIDTH):
        spare = counting_from(first) >= live
        for row in range(0 if sweep.alike else sweep.carried_rows):
            values = target.values + (row * layout.capacity + block * layout.lanes)
            store(values, first, select(spare, values[0], load(values, first)))
    weigh_block(layout, target, block, weights)
    if sweep.report.variables and layout.count > 1:
        summarize_block(layout, target, sweep.report, block, weights)


@Kernel
def move_block(sweep: Sweep, block: int, member: int) -> None:
    first, target = block * sweep.layout.lanes, sweep.target
    out, log_weights = target.values + first, target.log_weights + first
    _move(sweep, block, member, out, sweep.layout.capacity, log_weights)
    _weigh(sweep, block, member)


@inline
def _rank(keys: Floats, count: int, scratch: SortScratch) -> None:
    """A counting sort into `count` buckets, which serves the lattice as well as an exact sort."""
    places, starts = scratch.places, scratch.starts
    for i in range(count, (count + WIDTH - 1) & -WIDTH):
        keys[i] = keys[0]
    lows, highs = splat(math.inf), splat(-math.inf)
    for i in range(0, count, WIDTH):
        lows, highs = at_most(load(keys, i), lows), at_least(load(keys, i), highs)
    low = -largest(-lows)
    scale = count / (largest(highs) - low)
    for i in range(0, count, WIDTH):
        bucket = at_most(at_least((load(keys, i) - low) * scale, 0.0), count - 1)
        store(places, i, truncate(bucket))
        store(starts, i, 0)
    for i in range(count):
        starts[places[i]] += 1
    before = 0
    for bucket in range(count):
        starts[bucket], before = before, before + starts[bucket]
    for i in range(count):
        bucket = places[i]
        places[i] = place = starts[bucket]
        starts[bucket] = place + 1


@inline
def _scatter(source: Floats, places: Indices, target: Floats, count: int) -> None:
    for i in range(count):
        target[places[i]] = source[i]


@Kernel
def move_sorted_island(sweep: Sweep, island: int, member: int) -> None:
    """Sequential quasi-Monte Carlo (Gerber and Chopin 2015) keeps particles in order of state."""
    layout, target, scratch = sweep.layout, sweep.target, sweep.sort_scratch[member]
    blocks, count = layout.island_blocks, layout.island_counts[island]
    span = blocks * layout.lanes
    for block in range(blocks):
        first = block * layout.lanes
        out, log_weights = scratch.values + first, scratch.log_weights + first
        _move(sweep, island * blocks + block, member, out, span, log_weights)
    _rank(scratch.values + sweep.sort_row * span, count, scratch)
    for row in range(sweep.rows):
        values = target.values + (row * layout.capacity + island * span)
        _scatter(scratch.values + row * span, scratch.places, values, count)
    log_weights = target.log_weights + island * span
    _scatter(scratch.log_weights, scratch.places, log_weights, count)
    for i in range(count, span):
        log_weights[i] = -math.inf
    for block in range(island * blocks, (island + 1) * blocks):
        _weigh(sweep, block, member)
