"""Each step's mean, sd, standard error and quantiles of the variables in a cloud.

Resampling keeps particles in order, so relatives stay neighbours and contiguous batches are nearly
independent. The spread between the batches is the Monte Carlo error of the mean.
"""

import math

from smc_engine.kernels.cloud import Cloud, Layout
from smc_engine.kernels.jit import inline
from smc_engine.kernels.packs import WIDTH, load, multiply_add, select, shifted, splat, store, total
from smc_engine.kernels.structs import Floats, Indices, Integers, Struct
from smc_engine.kernels.tails import Tails
from smc_engine.kernels.team import Team, for_each


class Report(Struct):
    variables: int
    rows: Integers  # each variable's row in the cloud
    # A row of `steps` for each variable:
    means: Floats
    errors: Floats
    sds: Floats
    steps: int
    quantile_results: Floats
    quantiles: Tails
    find_tails: int
    ranked: int  # the first so many variables get quantiles
    batch_numbers: Indices  # each particle's, where batches are not contiguous
    # What the blocks hand in, in their own units:
    cell_weights: Floats
    cell_sums: Floats  # a row for each variable, like `scatters`
    scatters: Floats  # weighted squares about the block's own mean


@inline
def summarize_block(
    layout: Layout, cloud: Cloud, report: Report, block: int, weights: Floats
) -> None:
    lanes, cell = layout.lanes, layout.cell
    cells, before = lanes // cell, 0.0
    for part in range(cells):
        upto = cloud.cumulative[block * lanes + (part + 1) * cell - 1]
        report.cell_weights[block * cells + part], before = upto - before, upto
    for variable in range(report.variables):
        values = cloud.values + (report.rows[variable] * layout.capacity + block * lanes)
        sums, whole = report.cell_sums + (variable * layout.blocks + block) * cells, 0.0
        for part in range(cells):
            ahead, behind = splat(0.0), splat(0.0)  # two sums take turns, to hide the latency
            for i in range(part * cell, (part + 1) * cell, WIDTH):
                weight = load(weights, i)
                value = select(weight > 0.0, load(values, i), 0.0)  # the dead may hold NaN
                ahead, behind = multiply_add(weight, value, behind), ahead
            sums[part] = total(ahead + behind)
            whole += sums[part]
        mean, ahead, behind = whole / before, splat(0.0), splat(0.0)
        for i in range(0, lanes, WIDTH):
            weight = load(weights, i)
            deviation = select(weight > 0.0, load(values, i) - mean, 0.0)
            ahead, behind = multiply_add(weight * deviation, deviation, behind), ahead
        report.scatters[variable * layout.blocks + block] = total(ahead + behind)


@inline
def write_moments(
    layout: Layout,
    report: Report,
    variable: int,
    index: int,
    mean: float,
    variance: float,
    between: float,
) -> None:
    """`between` sums the squares of each batch's weighted deviation from the mean."""
    place = variable * report.steps + index
    report.means[place], report.sds[place] = mean, math.sqrt(variance)
    inflation = layout.batches / (layout.batches - 1) if layout.batches > 1 else math.nan
    report.errors[place] = math.sqrt(between * inflation)


@inline
def _combine_blocks(
    layout: Layout, cloud: Cloud, report: Report, variable: int, index: int
) -> None:
    cells, shares = layout.lanes // layout.cell, cloud.reported_shares
    sums, weights = report.cell_sums + variable * layout.blocks * cells, report.cell_weights
    mean = 0.0
    for block in range(layout.blocks):
        if shares[block]:
            for cell in range(block * cells, (block + 1) * cells):
                mean += shares[block] * sums[cell]
    variance, between, batch, filled = 0.0, 0.0, 0.0, 0
    for block in range(layout.blocks):
        excess = 0.0
        for cell in range(block * cells, (block + 1) * cells):
            part = sums[cell] - weights[cell] * mean if shares[block] else 0.0
            excess, batch, filled = excess + part, batch + shares[block] * part, filled + 1
            if filled == layout.batch_cells:
                between, batch, filled = between + batch * batch, 0.0, 0
        if shares[block]:
            scatter = report.scatters[variable * layout.blocks + block]
            variance += shares[block] * (scatter + excess * excess / cloud.totals[block])
    write_moments(layout, report, variable, index, mean, variance, between + batch * batch)


@inline
def order_by_batch(layout: Layout, report: Report, values: Floats) -> None:
    """Bring together equally weighted particles that have the same `batch_numbers`."""
    job, places = report.quantiles, report.batch_numbers
    ends, spare, start = job.ends, job.scratch[0].search.values, 0
    for batch in range(layout.batches):
        ends[batch] = 0
    for i in range(layout.count):
        ends[places[i]] += 1
    for batch in range(layout.batches):
        ends[batch], start = start, start + ends[batch]
    for i in range(layout.count):
        batch = places[i]
        places[i], ends[batch] = ends[batch], ends[batch] + 1
    for variable in range(report.ranked):
        row = values + report.rows[variable] * layout.capacity
        for i in range(layout.count):
            spare[places[i]] = row[i]
        for i in range(layout.count):
            row[i] = spare[i]


@inline
def write_quantiles(report: Report, values: Floats, index: int, team: Team) -> None:
    """Needs the step's means and sds, and the weights in `report.quantiles`."""
    job = report.quantiles
    job.values, job.results = values, report.quantile_results + index
    job.means, job.sds = report.means + index, report.sds + index
    for_each(team, report.find_tails, job, report.ranked)


@inline
def write_report(layout: Layout, cloud: Cloud, report: Report, index: int, team: Team) -> None:
    for variable in range(report.variables):
        if layout.count > 1:
            _combine_blocks(layout, cloud, report, variable, index)
        else:  # an exact filter's, for which the sums would take as long as the step
            place, value = (
                variable * report.steps + index,
                cloud.values[report.rows[variable] * WIDTH],
            )
            report.means[place], report.sds[place], report.errors[place] = (
                value,
                value - value,
                math.nan,
            )
    if not report.quantiles.level_count:
        return
    weights, cumulative = report.quantiles.weights, cloud.cumulative
    for block in range(layout.blocks):
        before, share = splat(0.0), cloud.reported_shares[block]
        for i in range(block * layout.lanes, (block + 1) * layout.lanes, WIDTH):
            upto = load(cumulative, i)
            store(weights, i, (upto - shifted(upto, before)) * share)
            before = upto
    write_quantiles(report, cloud.values, index, team)
