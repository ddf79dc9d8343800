"""Backward simulation: paths walk from the last step to the first through the filter's history.

At each step a path may trade its particle's true ancestor for another resampled particle, by one
Metropolis step (Dau and Chopin 2023). That is O(N) a step, and undoes the ancestors' coalescence.
"""

from smc_engine.kernels.cloud import Layout
from smc_engine.kernels.evaluation import copy
from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.machine import TABLE_STEPS, Area, Machine, load_step, point, run_block
from smc_engine.kernels.packs import WIDTH, load, multiply_add, splat, store, total, truncate
from smc_engine.kernels.reports import Report, order_by_batch, write_moments, write_quantiles
from smc_engine.kernels.selection import Scratch
from smc_engine.kernels.streams import derive, start_stream, uniform
from smc_engine.kernels.structs import Floats, Indices, Integers, Key, Struct
from smc_engine.kernels.sweeps import gather
from smc_engine.kernels.team import Team, for_each


class Backward(Struct):
    layout: Layout
    # The program reads a particle's rows, its ancestor's carried rows and then a rival's, and then
    # the path's memory. It writes the reported rows, whether the rival won, and the new memory.
    machine: Machine
    scratch: list[Scratch]
    rows: int
    carried_rows: int
    memory_rows: int
    history: Floats
    lone: int  # whether that is of a single particle, which all paths pass through
    ancestry: Indices
    key: Key
    index: int  # the entry that the paths stand on
    positions: Indices  # each path's particle there
    values: Floats  # the program's output rows
    report: Report
    # What each block hands in, by the filter's batch of the path's particle:
    batch_counts: Floats
    batch_sums: Floats
    cell_sums: Floats  # and by the path's own cell, which tells where it ends
    effective_batches: Floats  # for each entry
    kept: Integers  # the paths that are returned whole,
    kept_count: int
    paths: Floats  # as variables × kept × steps
    step_back: int


@inline
def _summarize(job: Backward, block: int, batches: Indices) -> None:
    layout, report = job.layout, job.report
    live, counts = layout.live[block], job.batch_counts + block * layout.batches
    for batch in range(layout.batches):
        counts[batch] = 0.0
    for i in range(live):
        counts[batches[i]] += 1.0
    for variable in range(report.variables):
        values = job.values + (variable * layout.capacity + block * layout.lanes)
        sums, mean = job.batch_sums + (block * report.variables + variable) * layout.batches, 0.0
        for batch in range(layout.batches):
            sums[batch] = 0.0
        for i in range(live):
            sums[batches[i]] += values[i]
        for batch in range(layout.batches):
            mean += sums[batch]
        mean /= live
        for i in range(live, layout.lanes):
            values[i] = mean
        squares, cells = splat(0.0), layout.lanes // layout.cell
        own = job.cell_sums + (variable * layout.blocks + block) * cells
        for cell in range(cells):
            deviations, first = splat(0.0), cell * layout.cell
            for i in range(first, first + layout.cell, WIDTH):
                deviation = load(values, i) - mean
                squares, deviations = (
                    multiply_add(deviation, deviation, squares),
                    deviations + deviation,
                )
            own[cell] = total(deviations) + mean * min(max(live - first, 0), layout.cell)
        report.scatters[variable * layout.blocks + block] = total(squares)


@inline
def _gather_history(job: Backward, scratch: Scratch, positions: Indices, inputs: Floats) -> None:
    layout, ancestors, rivals = job.layout, scratch.ancestors, scratch.slots
    lanes, capacity = layout.lanes, layout.capacity
    ancestry = job.ancestry + job.index * capacity
    for i in range(0, lanes, WIDTH):
        store(rivals, i, truncate(uniform(scratch.stream) * (layout.count * (1.0 - 2.0**-52))))
    gather(ancestry, rivals, rivals, lanes)
    gather(ancestry, positions, ancestors, lanes)
    before = job.history + job.index * job.rows * capacity
    for row in range(job.rows):
        gather(before + (job.rows + row) * capacity, positions, inputs + row * lanes, lanes)
    for row in range(job.carried_rows):
        gather(before + row * capacity, ancestors, inputs + (job.rows + row) * lanes, lanes)
        rival_row = job.rows + job.carried_rows + row
        gather(before + row * capacity, rivals, inputs + rival_row * lanes, lanes)


@inline
def _repeat_history(job: Backward, inputs: Floats) -> None:
    """A single particle's rows are a pack long. It has no rival."""
    before, lanes = job.history + job.index * job.rows * WIDTH, job.layout.lanes
    for row in range(job.rows + job.carried_rows):
        stored = row + job.rows if row < job.rows else row - job.rows
        for i in range(0, lanes, WIDTH):
            store(inputs, row * lanes + i, before[stored * WIDTH])


@Kernel
def step_back(job: Backward, block: int, member: int) -> None:
    layout, frame, scratch = job.layout, job.machine.frames[member], job.scratch[member]
    lanes, capacity, key = layout.lanes, layout.capacity, derive(derive(job.key, job.index), block)
    positions, ancestors, rivals = job.positions + block * lanes, scratch.ancestors, scratch.slots
    inputs, past = frame.inputs, job.rows + 2 * job.carried_rows
    if job.lone:
        _repeat_history(job, inputs)
        for i in range(lanes):
            ancestors[i] = rivals[i] = positions[i]
    else:
        start_stream(scratch.stream, derive(key, 0))
        _gather_history(job, scratch, positions, inputs)
    memory = job.values + ((job.report.variables + 1) * capacity + block * lanes)
    for row in range(job.memory_rows):
        copy(memory + row * capacity, inputs + (past + row) * lanes, lanes)
    out = job.values + block * lanes
    point(frame, Area.OUTPUT.value, out, capacity)
    run_block(job.machine, frame, derive(key, 1))
    won, per_batch = out + job.report.variables * capacity, 1.0 / (layout.batch_cells * layout.cell)
    batches = job.report.batch_numbers + block * lanes
    for i in range(lanes):
        position, ancestor = positions[i], ancestors[i]
        positions[i] = ancestor + (rivals[i] - ancestor) * int(won[i])
        batches[i] = int((position + 0.5) * per_batch)
    _summarize(job, block, batches)


@inline
def _between_ends(job: Backward, variable: int, mean: float) -> float:
    """What never mixes, such as the choice between two modes, errs as the filter's last particles do."""
    layout, between, excess = job.layout, 0.0, 0.0
    cells = layout.capacity // layout.cell
    for cell in range(cells):
        count = min(max(layout.count - cell * layout.cell, 0), layout.cell)
        excess += job.cell_sums[variable * cells + cell] - count * mean
        if (cell + 1) % layout.batch_cells == 0:
            between, excess = between + excess * excess, 0.0
    return between + excess * excess


@inline
def _combine_blocks(job: Backward, variable: int) -> None:
    layout, report = job.layout, job.report
    batches, stride = layout.batches, report.variables * layout.batches
    sums, mean = job.batch_sums + variable * batches, 0.0
    block_sums = report.cell_sums
    for block in range(layout.blocks):
        whole = 0.0
        for batch in range(batches):
            whole += sums[block * stride + batch]
        block_sums[block], mean = whole, mean + whole
    mean /= layout.count
    scatter, between = 0.0, 0.0
    for block in range(layout.blocks):
        scatter += report.scatters[variable * layout.blocks + block]
        scatter += (block_sums[block] - layout.live[block] * mean) ** 2 / layout.live[block]
    for batch in range(batches):
        excess = 0.0
        for block in range(layout.blocks):
            excess += (
                sums[block * stride + batch] - job.batch_counts[block * batches + batch] * mean
            )
        between += excess * excess
    between = max(between, _between_ends(job, variable, mean))
    write_moments(
        layout, report, variable, job.index, mean, scatter / layout.count, between / layout.count**2
    )


@Kernel
def retreat(job: Backward, team: Team, until: int) -> None:
    """Report the entries from `job.index` down to `until`."""
    layout, report = job.layout, job.report
    while job.index >= until and not job.machine.stopped:
        if not job.machine.table_start <= job.index < job.machine.table_end:
            load_step(job.machine, max(0, job.index + 1 - TABLE_STEPS))
        load_step(job.machine, job.index)
        for_each(team, job.step_back, job, layout.blocks)
        squares = 0.0
        for batch in range(layout.batches):
            count = 0.0
            for block in range(layout.blocks):
                count += job.batch_counts[block * layout.batches + batch]
            squares += count * count
        job.effective_batches[job.index] = layout.count**2 / squares
        for variable in range(report.variables):
            _combine_blocks(job, variable)
            for path in range(job.kept_count):
                value = job.values[variable * layout.capacity + job.kept[path]]
                job.paths[(variable * job.kept_count + path) * report.steps + job.index] = value
        if report.quantiles.level_count:
            order_by_batch(layout, report, job.values)
            write_quantiles(report, job.values, job.index, team)
        job.index -= 1
