"""Resampling in O(N), in parallel, with ancestors in ascending order.

Every scheme gives each particle an edge on a line that is one unit long for each offspring. Slot k
takes the first particle whose edge lies past k + shift. For systematic resampling the edges are the
scaled running weights. The other schemes count offspring first and use the running counts.
"""

import math
from enum import IntEnum

from smc_engine.kernels.cloud import GRID, Cloud, Layout, normalize, weigh_block
from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.packs import (
    WIDTH,
    Pack,
    at_least,
    at_most,
    ceil,
    counting_from,
    floor,
    load,
    running_maximum,
    running_total,
    select,
    shifted,
    splat,
    store,
    total,
    truncate,
)
from smc_engine.kernels.samplers import binomial
from smc_engine.kernels.streams import (
    derive,
    derive_each,
    start_stream,
    uniform,
    unit_from_bits,
    unit_from_key,
)
from smc_engine.kernels.structs import Floats, Indices, Integers, Key, Keys, Struct
from smc_engine.kernels.team import Team, for_each

_JUST_BELOW = 1.0 - 2.0**-52


class Scheme(IntEnum):
    SYSTEMATIC = 0
    STRATIFIED = 1
    RESIDUAL = 2
    MULTINOMIAL = 3


class Scratch(Struct):
    """One thread's working space, a block long."""

    weights: Floats
    slots: Indices
    ancestors: Indices
    stream: Keys


class Selection(Struct):
    scheme: int
    layout: Layout
    cloud: Cloud
    key: Key
    scratch: list[Scratch]
    offspring: Integers  # for each island, how many it has,
    shifts: Floats  # and its shift in [0, 1)
    # A particle's edge is base + scale × running, with the base and scale of its block.
    running: Floats
    bases: Floats
    scales: Floats
    ends: Floats  # each block's last edge
    # For the schemes that count, which take one island:
    counts: Floats
    remainders: Floats  # running totals of what is left to chance, within each block
    chances: Floats  # each block's part of that,
    draws: Floats  # and how many draws fall into it
    count_offspring: int
    split_off_certain: int


@inline
def _first_past(running: Floats, count: int, base: float, scale: float, position: float) -> int:
    """A binary search with no branch to mispredict. The last entry must lie past `position`."""
    low = 0
    while count > 1:
        half = count >> 1
        low += half & -int(base + scale * running[low + half - 1] <= position)
        count -= half
    return low


@inline
def _ancestor_of(selection: Selection, island: int, slot: int) -> tuple[int, int]:
    """Its block and lane. Rounding may leave the last slot past the end, hence the minimum."""
    layout = selection.layout
    blocks, first = layout.island_blocks, island * layout.island_blocks
    position = min(
        slot + selection.shifts[island], selection.ends[first + blocks - 1] * _JUST_BELOW
    )
    block = first + _first_past(selection.ends + first, blocks, 0.0, 1.0, position)
    running = selection.running + block * layout.lanes
    base, scale = selection.bases[block], selection.scales[block]
    return block, _first_past(running, layout.lanes, base, scale, position)


@inline
def _fill_gaps(marks: Indices, count: int) -> None:
    carry = truncate(0.0)
    for i in range(0, count, WIDTH):
        latest, carry = running_maximum(load(marks, i), carry)
        store(marks, i, latest)


@inline
def find_ancestors(
    selection: Selection, island: int, first_slot: int, count: int, scratch: Scratch
) -> None:
    """Fill `scratch.ancestors` for `count` slots; the rest of the block repeats the last.

    Each particle marks the slot where its offspring end with the next particle's number. A running
    maximum then fills the gaps, so there is neither a search nor a branch per particle.
    """
    lanes, slots, marks = selection.layout.lanes, scratch.slots, scratch.ancestors
    first_block, first_lane = _ancestor_of(selection, island, first_slot)
    last_block, last_lane = _ancestor_of(selection, island, first_slot + count - 1)
    for i in range(0, lanes, WIDTH):
        store(marks, i, 0)
    marks[0] = first_block * lanes + first_lane
    origin = first_slot + selection.shifts[island]
    for block in range(first_block, last_block + 1):
        begin = first_lane if block == first_block else 0
        end = last_lane if block == last_block else lanes
        running = selection.running + block * lanes
        base, scale = selection.bases[block], selection.scales[block]
        for i in range(begin & -WIDTH, end, WIDTH):
            slot = ceil((base + scale * load(running, i)) - origin)
            store(slots, i, truncate(at_most(slot, count - 1)))
        following = block * lanes + 1
        for i in range(begin, end):
            marks[slots[i]] = following + i
    _fill_gaps(marks, lanes)


@inline
def offspring_before(selection: Selection, position: int) -> int:
    """How many offspring the particles ahead of `position` have, on a single island."""
    if position == 0:
        return 0
    block = (position - 1) // selection.layout.lanes
    edge = selection.bases[block] + selection.scales[block] * selection.running[position - 1]
    return int(min(math.ceil(edge - selection.shifts[0]), selection.offspring[0]))


@inline
def _stratified_count(selection: Selection, edge: Pack, end: float) -> Pack:
    """How many of the points k + u(k) lie below `edge`. Each u(k) is a hash, so none is stored."""
    stratum, offspring = floor(edge), selection.offspring[0]
    inside = select(unit_from_bits(derive_each(selection.key, stratum)) < edge - stratum, 1.0, 0.0)
    return select(edge >= end, offspring, at_most(stratum + inside, offspring))


@Kernel
def split_off_certain(selection: Selection, block: int, member: int) -> None:
    """Residual resampling: give each particle the whole part of its expected count."""
    lanes, scale = selection.layout.lanes, selection.scales[block]
    cumulative = selection.cloud.cumulative + block * lanes
    counts, remainders = selection.counts + block * lanes, selection.remainders + block * lanes
    before, carry, certain = splat(0.0), splat(0.0), splat(0.0)
    for i in range(0, lanes, WIDTH):
        upto = load(cumulative, i)
        expected = scale * (upto - shifted(upto, before))
        whole = floor(expected + 1e-10)  # so that equal weights keep every particle
        running, carry = running_total((at_least(expected - whole, 0.0) + GRID) - GRID, carry)
        store(counts, i, whole)
        store(remainders, i, running)
        before, certain = upto, certain + whole
    selection.chances[block], selection.draws[block] = remainders[lanes - 1], total(certain)


@inline
def _add_draws(counts: Floats, running: Floats, lanes: int, draws: int, scratch: Scratch) -> None:
    """Independent draws from one block. A guide table starts each close to its particle."""
    guide, slots, positions = scratch.ancestors, scratch.slots, scratch.weights
    whole = running[lanes - 1]
    scale = lanes / whole
    for i in range(0, lanes, WIDTH):
        store(guide, i, 0)
        store(slots, i, truncate(at_most(scale * load(running, i) + 1.0, lanes)))
    for i in range(lanes):
        guide[slots[i]] = i + 1
    _fill_gaps(guide, lanes)
    for done in range(0, draws, lanes):
        now = min(lanes, draws - done)
        for i in range(0, now, WIDTH):
            pack = uniform(scratch.stream) * (whole * _JUST_BELOW)
            store(positions, i, pack)
            store(slots, i, truncate(at_most(scale * pack - 1e-9, lanes - 1)))
        for i in range(now):
            position, chosen = positions[i], int(guide[slots[i]])
            # Two steps with no branch nearly always arrive.
            chosen += int(running[chosen] <= position)
            chosen += int(running[chosen] <= position)
            while running[chosen] <= position:
                chosen += 1
            counts[chosen] += 1.0


@Kernel
def count_offspring(selection: Selection, block: int, member: int) -> None:
    layout, scratch = selection.layout, selection.scratch[member]
    lanes = layout.lanes
    counts, weights = selection.counts + block * lanes, selection.cloud.cumulative + block * lanes
    if selection.scheme == Scheme.STRATIFIED:
        base, scale = selection.bases[block], selection.scales[block]
        end = selection.ends[layout.blocks - 1]
        for i in range(0, lanes, WIDTH):
            store(counts, i, _stratified_count(selection, base + scale * load(weights, i), end))
        return
    if selection.scheme == Scheme.RESIDUAL:
        weights = selection.remainders + block * lanes
    else:
        for i in range(0, lanes, WIDTH):
            store(counts, i, 0.0)
    if selection.draws[block]:
        start_stream(scratch.stream, derive(selection.key, block))
        _add_draws(counts, weights, lanes, int(selection.draws[block]), scratch)
    carry = splat(0.0)
    for i in range(0, lanes, WIDTH):
        running, carry = running_total(load(counts, i), carry)
        store(counts, i, running)


@inline
def _deal_draws(selection: Selection, team: Team) -> None:
    """Split the multinomial draws between the blocks, with one binomial draw for each."""
    blocks, chances, draws = selection.layout.blocks, selection.chances, selection.draws
    left = float(selection.offspring[0])
    if selection.scheme == Scheme.RESIDUAL:
        for_each(team, selection.split_off_certain, selection, blocks)
        for block in range(blocks):
            left -= draws[block]
    else:
        for block in range(blocks):
            chances[block] = selection.cloud.shares[block] * selection.cloud.totals[block]
    remaining = 0.0
    for block in range(blocks - 1, -1, -1):
        remaining += chances[block]
        chances[block] /= remaining  # exactly 1 in the last block that has any
    stream = selection.scratch[0].stream
    start_stream(stream, derive(selection.key, -1))
    for block in range(blocks):
        trials = select(counting_from(0.0) == 0.0, left, 0.0)  # one lane is enough
        draws[block] = total(binomial(stream, trials, splat(chances[block])))
        left -= draws[block]


@Kernel
def choose_offspring(selection: Selection, team: Team) -> None:
    """Lay out the edges for `selection.cloud`, which must be normalized."""
    layout, cloud = selection.layout, selection.cloud
    bases, scales, ends = selection.bases, selection.scales, selection.ends
    selection.running = cloud.cumulative
    for island in range(layout.islands):
        selection.shifts[island] = unit_from_key(derive(selection.key, -2 - island))
        edge, stretch = 0.0, selection.offspring[island] / cloud.masses[island]
        for block in range(island * layout.island_blocks, (island + 1) * layout.island_blocks):
            bases[block], scales[block] = edge, cloud.shares[block] * stretch
            ends[block] = edge = edge + scales[block] * cloud.totals[block]
    if selection.scheme == Scheme.SYSTEMATIC:
        return
    stratified = selection.scheme == Scheme.STRATIFIED  # its counts run on from block to block
    if not stratified:
        _deal_draws(selection, team)
    for_each(team, selection.count_offspring, selection, layout.blocks)
    selection.running, selection.shifts[0], edge = selection.counts, 0.5, 0.0
    for block in range(layout.blocks):
        bases[block], scales[block] = 0.0 if stratified else edge, 1.0
        ends[block] = edge = bases[block] + selection.counts[(block + 1) * layout.lanes - 1]


@Kernel
def weigh(layout: Layout, cloud: Cloud, scratch: Scratch) -> None:
    """Bring a cloud up to date with log-weights that came from outside."""
    for block in range(layout.blocks):
        weigh_block(layout, cloud, block, scratch.weights)
    normalize(layout, cloud)


class Listing(Struct):
    selection: Selection
    ancestors: Integers


@Kernel
def list_ancestors(listing: Listing, item: int, member: int) -> None:
    selection = listing.selection
    scratch, first = selection.scratch[member], item * selection.layout.lanes
    count = min(selection.layout.lanes, selection.offspring[0] - first)
    find_ancestors(selection, 0, first, count, scratch)
    found, listed = scratch.ancestors, listing.ancestors + first
    for i in range(count):
        listed[i] = found[i]
