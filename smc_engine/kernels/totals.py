"""Sums a program's output over a series, with steps as lanes, at many values of its parameters."""

from smc_engine.kernels.jit import Kernel
from smc_engine.kernels.machine import Area, Machine, load_step, point, run_block
from smc_engine.kernels.packs import WIDTH, counting_from, load, select, splat, store, total
from smc_engine.kernels.structs import Floats, Struct


class Totals(Struct):
    machines: list[Machine]  # one for each member of the team, since each sets the parameters
    parameters: Floats  # a row for each value
    parameter_count: int
    first: int  # the value that item 0 stands for
    blocks: Floats  # for each block of steps, the program's input rows
    rows: int
    steps: int
    totals: Floats


@Kernel
def total_over_steps(job: Totals, item: int, member: int) -> None:
    machine, index = job.machines[member], job.first + item
    frame, values = machine.frames[0], job.parameters + index * job.parameter_count
    for parameter in range(job.parameter_count):
        store(machine.uniforms, (machine.first_parameter + parameter) * WIDTH, values[parameter])
    machine.table_end = 0
    load_step(machine, 0)
    outputs, lanes, sums = frame.areas[Area.OUTPUT.value].first, frame.lanes, splat(0.0)
    for first in range(0, job.steps, lanes):
        point(frame, Area.INPUT.value, job.blocks + first * job.rows, lanes)
        run_block(machine, frame, 0)
        for i in range(0, lanes, WIDTH):
            sums = sums + select(counting_from(first + i) < job.steps, load(outputs, i), 0.0)
    job.totals[index] = total(sums)
