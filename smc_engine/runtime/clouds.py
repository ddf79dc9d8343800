"""Lays particles out in memory, and allocates what the kernels need around them."""

import functools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from smc_engine.kernels import selection
from smc_engine.kernels.cloud import Cloud, Even, Layout
from smc_engine.kernels.packs import WIDTH, whole_packs
from smc_engine.kernels.quantiles import MAX_BUCKETS, QuantileScratch
from smc_engine.kernels.reports import Report
from smc_engine.kernels.selection import Scheme, Scratch, Selection
from smc_engine.kernels.streams import STREAM_WORDS
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.tails import Measure, Tails, TailScratch, find_tails
from smc_engine.results import Array, Summary

SCHEMES = tuple(scheme.name.lower() for scheme in Scheme)
# Independent runs behind a standard error. With eight, ±2 se would cover only 91%.
ISLANDS = 16
# The layout decides which random numbers each particle gets, so it never depends on the threads.
_LONGEST_BLOCK = 704
# A light step's few rows stay in cache at this length too, and handing blocks out then costs less.
_LONGEST_LIGHT_BLOCK, _FEWEST_LIGHT_BLOCKS = 2816, 4
_NO_QUANTILES = Tails()


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)


@functools.lru_cache(maxsize=32)
def lay_out(
    count: int,
    islands: int = 1,
    batches: int = 1,
    shortest_block: int = WIDTH,
    even: Even = Even.NOTHING,
    light: bool = False,
) -> Layout:
    """`count` particles in about `batches` batches, or in `islands` that make up `ISLANDS` at most."""
    counts = count // islands + (np.arange(islands) < count % islands)
    largest, smallest = int(counts[0]), int(counts[-1])
    batch = max(shortest_block, whole_packs(_divide_up(largest, batches if islands == 1 else 1)))
    batch_cells = _divide_up(batch, _LONGEST_BLOCK)
    lanes = cell = whole_packs(_divide_up(batch, batch_cells))
    if islands == 1:
        cells = _divide_up(count, cell)
        longest = min(_LONGEST_LIGHT_BLOCK, cell * _divide_up(cells, _FEWEST_LIGHT_BLOCKS)) * light
        blocks = _divide_up(cells, max(1, max(longest, _LONGEST_BLOCK) // cell))
        blocks += blocks % 2 if blocks > 2 else 0  # even, for two cores
        lanes *= _divide_up(cells, blocks)
    else:
        while _divide_up(smallest, lanes) < _divide_up(largest, lanes):  # no block may be empty
            lanes = cell = lanes + WIDTH
        batch_cells = _divide_up(largest, lanes) * _divide_up(islands, ISLANDS)
    island_blocks = _divide_up(largest, lanes)
    return Layout(
        count=count,
        islands=islands,
        island_blocks=island_blocks,
        island_counts=counts,
        blocks=islands * island_blocks,
        lanes=lanes,
        live=np.minimum(counts[:, None] - lanes * np.arange(island_blocks), lanes).ravel(),
        capacity=islands * island_blocks * lanes,
        cell=cell,
        batch_cells=batch_cells,
        batches=_divide_up(count, batch_cells * cell) if islands == 1 else min(islands, ISLANDS),
        even=even,
    )


def live_lanes(layout: Layout) -> NDArray[np.bool_]:
    """Which places in a row hold particles."""
    return np.asarray(np.arange(layout.lanes) < layout.live[:, None]).ravel()


def new_cloud(layout: Layout, rows: int) -> Cloud:
    per_particle, per_block = aligned((rows + 2, layout.capacity)), aligned((7, layout.blocks))
    cloud = Cloud(
        values=per_particle[2:],
        log_weights=per_particle[0],
        cumulative=per_particle[1],
        **dict(
            zip(
                ("log_units", "totals", "squares", "shares", "before", "surplus", "masses"),
                per_block,
                strict=True,
            )
        ),
    )
    cloud.reported_shares = aligned(layout.blocks) if layout.even == Even.PAIRS else cloud.shares
    return cloud


def new_scratch(lanes: int) -> Scratch:
    slots, ancestors = aligned((2, lanes + 2 * WIDTH), np.int32)
    stream = aligned(STREAM_WORDS, np.uint64)
    return Scratch(weights=aligned(lanes), slots=slots, ancestors=ancestors, stream=stream)


def new_selection(layout: Layout, scheme: str, members: int) -> Selection:
    names = ("shifts", "bases", "scales", "ends", "chances", "draws")
    chosen = Selection(
        scheme=Scheme[scheme.upper()],
        layout=layout,
        scratch=[new_scratch(layout.lanes) for _ in range(members)],
        offspring=layout.island_counts,
        **dict(zip(names, aligned((len(names), layout.blocks)), strict=True)),
    )
    if chosen.scheme != Scheme.SYSTEMATIC:
        chosen.counts, chosen.remainders = aligned((2, layout.capacity))
        chosen.count_offspring = selection.count_offspring.address
        chosen.split_off_certain = selection.split_off_certain.address
    return chosen


def _tail_scratch(layout: Layout, levels: int) -> TailScratch:
    buckets, ends = aligned((2, layout.capacity), np.int32)
    sizes, places = aligned((2, MAX_BUCKETS), np.int64)
    values, weights = np.empty((2, layout.capacity))
    search = QuantileScratch(
        buckets=buckets,
        ends=ends,
        masses=aligned(MAX_BUCKETS),
        sizes=sizes,
        places=places,
        values=values,
        weights=weights,
    )
    by_batch, by_level = ("weights", "beyond", "on", "excess"), ("probes", "bounds", "mass_errors")
    return TailScratch(
        search=search,
        order=aligned(2 * levels, np.int64),
        **dict(zip(by_batch, aligned((len(by_batch), layout.batches)), strict=True)),
        **dict(zip(by_level, aligned((len(by_level), 2 * levels)), strict=True)),
    )


def new_report(
    layout: Layout,
    rows: Sequence[int],
    steps: int,
    levels: Sequence[float],
    ranked: int,
    members: int,
    laws: Sequence[tuple[int, int]] = (),
) -> Report:
    """Room for `steps` summaries of each of a cloud's `rows`, the first `ranked` with quantiles.

    `laws` has, for each of those, the rows of its mean and sd given a particle, or -1.
    """
    variables, capacity = len(rows), layout.capacity
    moments = np.empty((3, variables, steps))
    cells = np.zeros((2 * variables + 1, capacity // layout.cell))
    report = Report(
        variables=variables,
        rows=np.array(rows, np.int64),
        means=moments[0],
        errors=moments[1],
        sds=moments[2],
        steps=steps,
        quantile_results=np.empty((ranked, len(levels), len(Measure), steps)),
        quantiles=_NO_QUANTILES,
        ranked=ranked,
        batch_numbers=np.empty(capacity, np.int32),
        cell_weights=cells[0],
        cell_sums=cells[1:],
        scatters=cells[1 + variables :],
    )
    if ranked:
        locations, scales = np.array(laws or [(-1, -1)] * ranked, np.int64).T.copy()
        ends = layout.batch_cells * layout.cell * np.arange(1, layout.batches + 1)
        report.find_tails = find_tails.address
        report.quantiles = Tails(
            levels=np.array(levels),
            deviates=np.array([NormalDist().inv_cdf(level) for level in levels]),
            level_count=len(levels),
            weights=aligned(capacity),
            count=capacity,
            particles=layout.count,
            batches=layout.batches,
            ends=np.minimum(ends, capacity),
            scratch=[_tail_scratch(layout, len(levels)) for _ in range(members)],
            rows=report.rows,
            locations=locations,
            scales=scales,
            stride=steps,
        )
    return report


def summaries(
    names: Sequence[str],
    levels: Sequence[float],
    moments: tuple[Array, Array, Array],
    tails: Array,
    shortfall: bool = False,
) -> dict[str, Summary]:
    """`moments` are the means, errors and sds; `tails` goes on by level and `Measure`.

    All have the variables along their first axis.
    """
    found = {}
    for row, (name, mean, error, sd) in enumerate(zip(names, *moments, strict=False)):
        by_level = (
            [dict(zip(levels, own, strict=True)) for own in tails[row].swapaxes(0, 1)]
            if levels
            else [{}, {}]
        )
        beyond = by_level[Measure.SHORTFALL :] if shortfall and levels else (None, None)
        found[name] = Summary(mean, error, sd, by_level[0], by_level[1], beyond[0], beyond[1])
    return found
