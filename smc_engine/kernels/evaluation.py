"""Runs a program once over a batch of points."""

from smc_engine.kernels.jit import Kernel, inline
from smc_engine.kernels.machine import Area, Fault, Machine, note_fault, run_block
from smc_engine.kernels.packs import WIDTH, load, store
from smc_engine.kernels.streams import derive
from smc_engine.kernels.structs import Floats, Key, Struct


class Evaluation(Struct):
    machine: Machine
    key: Key
    count: int
    inputs: Floats  # rows of `count` points
    input_rows: int
    outputs: Floats
    output_rows: int
    first_block: int
    faults: list[Fault]  # one for each member of the team


@inline
def copy(source: Floats, target: Floats, count: int) -> None:
    whole = count & -WIDTH
    for i in range(0, whole, WIDTH):
        store(target, i, load(source, i))
    for i in range(whole, count):
        target[i] = source[i]


@Kernel
def evaluate_block(job: Evaluation, item: int, member: int) -> None:
    frame, block = job.machine.frames[member], job.first_block + item
    lanes = frame.lanes
    first = block * lanes
    live = min(lanes, job.count - first)
    inputs, outputs = frame.areas[Area.INPUT.value].first, frame.areas[Area.OUTPUT.value].first
    for row in range(job.input_rows):
        copy(job.inputs + (row * job.count + first), inputs + row * lanes, live)
        # Spare lanes consume random numbers too, so they must not hold another block's leftovers.
        for lane in range(live, lanes):
            inputs[row * lanes + lane] = inputs[row * lanes]
    run_block(job.machine, frame, derive(job.key, block))
    if frame.faulted:
        for lane in range(live):
            note_fault(job.faults[member], frame, lane, first)
    for row in range(job.output_rows):
        copy(outputs + row * lanes, job.outputs + (row * job.count + first), live)
