"""Drives importance sampling: draws blocks of samples, and keeps only their sums.

The runs' samples lie end to end in one long row of lanes, and each block of it has its own random
stream. So small runs share a block. A large run is cut into parts whose sums are merged in order.
"""

import math

from smc_engine.kernels.evaluation import copy
from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.machine import Area, Fault, Machine, note_fault, run_block
from smc_engine.kernels.packs import WIDTH, any_of, counting_from, load, select, store
from smc_engine.kernels.streams import derive
from smc_engine.kernels.structs import Floats, Key, Struct
from smc_engine.kernels.weighted_sums import HITS, Contents, add_samples, clear, merge, survey


class Sampling(Struct):
    machine: Machine
    contents: Contents
    key: Key
    count: int  # samples in a run
    part_size: int  # in samples, a multiple of WIDTH
    parts_per_run: int
    parts_per_item: int
    first_part: int  # of those to work on now, counted over all runs
    end_part: int
    part_records: Floats  # from `first_part` on
    run_records: Floats
    tails: Floats  # for each member, a heap of the largest log-weights that it has met
    tail_size: int
    kept: Floats  # the first `kept_rows` output rows of a single run
    kept_rows: int
    faults: list[Fault]


@inline
def _replace_least(heap: Floats, size: int, value: float) -> None:
    hole, child = 0, 1
    while child < size:
        child += heap[min(child + 1, size - 1)] < heap[child]
        if heap[child] >= value:
            break
        heap[hole], hole, child = heap[child], child, 2 * child + 1
    heap[hole] = value


@inline
def _collect_tail(heap: Floats, size: int, log_weights: Floats, count: int) -> None:
    for first in range(0, count, WIDTH):
        if any_of(load(log_weights, first) > heap[0]):
            for i in range(first, first + WIDTH):
                if log_weights[i] > heap[0]:
                    _replace_least(heap, size, log_weights[i])


@inline
def _take(job: Sampling, member: int, record: Floats, rows: Floats, lanes: int, live: int) -> None:
    last = (live - 1) & -WIDTH
    store(rows, last, select(counting_from(last) < live, load(rows, last), -math.inf))
    log_peak, hits = survey(rows, last + WIDTH)
    record[HITS] += hits
    heap = job.tails + member * job.tail_size
    if job.tail_size and log_peak > heap[0]:
        _collect_tail(heap, job.tail_size, rows, last + WIDTH)
    if -math.inf < log_peak < math.inf:
        add_samples(record, job.contents, rows, lanes, last + WIDTH, log_peak)


@Kernel
def sample_parts(job: Sampling, item: int, member: int) -> None:
    frame, first = job.machine.frames[member], job.first_part + item * job.parts_per_item
    lanes, outputs = frame.lanes, frame.areas[Area.OUTPUT.value].first
    run_lanes, block_start = (job.count + WIDTH - 1) & -WIDTH, -1
    run, start = first // job.parts_per_run, first % job.parts_per_run * job.part_size
    for part in range(first, min(first + job.parts_per_item, job.end_part)):
        record = job.part_records + (part - job.first_part) * job.contents.size
        clear(record)
        end = min(start + job.part_size, job.count)
        while start < end:
            position = run * run_lanes + start
            lane = position & (lanes - 1)
            if position - lane != block_start:
                block_start = position - lane
                run_block(job.machine, frame, derive(job.key, block_start // lanes))
            live = min(lanes - lane, end - start)
            for suspect in range(lane, lane + live * frame.faulted):
                note_fault(job.faults[member], frame, suspect, block_start)
            for row in range(job.kept_rows):
                copy(outputs + (row * lanes + lane), job.kept + (row * job.count + start), live)
            _take(job, member, record, outputs + lane, lanes, live)
            start += live
        if start == job.count:
            run, start = run + 1, 0


@Kernel
def merge_parts(job: Sampling) -> None:
    size = job.contents.size
    for part in range(job.first_part, job.end_part):
        record = job.run_records + part // job.parts_per_run * size
        if part % job.parts_per_run == 0:
            clear(record)
        merge(record, job.part_records + (part - job.first_part) * size, job.contents)
