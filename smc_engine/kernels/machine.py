"""The vector machine: runs a list of instructions over one block of lanes.

A value is a row of lanes in one of the areas below. A value with several coordinates is that many
consecutive rows. Dispatch costs once a block, so a program runs at compiled speed.
"""

from enum import IntEnum

from smc_engine.kernels.jit import Kernel, call, inline
from smc_engine.kernels.linear_system import LinearSystem
from smc_engine.kernels.packs import WIDTH, Mask, Pack, load, select, store
from smc_engine.kernels.streams import start_stream
from smc_engine.kernels.structs import Floats, Integers, Key, Keys, Struct

TABLE_STEPS = 64
EXTREME_EXPONENT = 150.0  # the fourth power of its exponential is still a float
HUGE = 1e15  # past it, an invalid argument is taken for an overflow and not for a mistake


class Area(IntEnum):
    REGISTER = 0  # scratch rows of one thread
    UNIFORM = 1  # values that all lanes share, each spread over one pack
    TABLE = 2  # per-step values for TABLE_STEPS steps, computed with steps as lanes
    SERIES = 3  # per-step inputs
    FIXED = 4  # rows that differ by coordinate but not by block, computed once
    INPUT = 5
    OUTPUT = 6
    LOG_WEIGHT = 7


class Rows(Struct):
    first: Floats
    stride: int


class Operand(Struct):
    area: int
    row: int
    mask: int  # and-ed with each index: -1 reads on, 0 repeats a pack, lanes - 1 repeats a row


class Instruction(Struct):
    function: int
    guard: int  # the instruction is skipped while this uniform is 0
    width: int  # rows to work through
    tag: int  # which check this is, counted from 1
    out: Operand
    a: Operand
    b: Operand
    c: Operand
    system: LinearSystem  # in place of those four, for an instruction that takes one


class Code(Struct):
    instructions: list[Instruction]
    length: int


class Frame(Struct):
    """One thread's view of a machine."""

    areas: list[Rows]
    lanes: int
    inputs: Floats  # space for the input rows, when they must be collected first
    stream: Keys
    first_slot: int  # the first lane's place in the lattice
    lattice_key: Key
    workspace: Floats  # of the linear systems; it lasts from block to block
    faulted: int
    failed_checks: Floats  # each lane's first failed check, or 0; valid when `faulted`
    failed_values: Floats
    extreme: int
    extreme_lanes: (
        Floats  # 1 where an exponential came near the end of floats; valid when `extreme`
    )
    countdown: int  # blocks until the machine's next poll


class Machine(Struct):
    """A program with its parameters, series and scratch space."""

    step_code: Code
    fixed_code: Code
    body: Code
    frames: list[Frame]
    uniforms: Floats
    first_parameter: int
    series: Floats
    table: Floats
    table_start: int
    table_end: int  # 0 empties the table
    shared_rows: Integers  # the table rows that the body reads,
    shared_count: int
    first_shared: int  # and the first of the uniforms that they go to
    scored_checks: Integers  # by tag: whether the check is on the law of an observation
    # A step can outlast any slice of work. The machine then calls back to Python from within it.
    poll: int
    poll_blocks: int
    stopped: int  # set by that call: blocks are skipped, and the results are void


class Fault(Struct):
    """A failed check. `tag` is 0 while there is none."""

    tag: int
    value: float
    lane: int


@inline
def locate(operand: Operand, frame: Frame) -> Floats:
    rows = frame.areas[operand.area]
    return rows.first + operand.row * rows.stride


@inline
def source(operand: Operand, frame: Frame) -> tuple[Floats, int]:
    return locate(operand, frame), operand.mask


@inline
def read(values: tuple[Floats, int], index: int) -> Pack:
    return load(values[0], index & values[1])


@inline
def point(frame: Frame, area: int, first: Floats, stride: int) -> None:
    rows = frame.areas[area]
    rows.first, rows.stride = first, stride


@inline
def execute(code: Code, frame: Frame, uniforms: Floats) -> None:
    for position in range(code.length):
        instruction = code.instructions[position]
        if uniforms[instruction.guard * WIDTH] != 0.0:
            call(instruction.function, (instruction, frame))


@inline
def load_step(machine: Machine, index: int) -> None:
    """Set the uniforms to those of the series' entry `index`."""
    if not machine.table_start <= index < machine.table_end:
        frame = machine.frames[0]
        frame.areas[Area.SERIES.value].first = machine.series + index
        lanes, frame.lanes = frame.lanes, TABLE_STEPS
        execute(machine.step_code, frame, machine.uniforms)
        frame.lanes = lanes
        machine.table_start, machine.table_end = index, index + TABLE_STEPS
    column = machine.table + (index - machine.table_start)
    for shared in range(machine.shared_count):
        value = column[machine.shared_rows[shared] * TABLE_STEPS]
        store(machine.uniforms, (machine.first_shared + shared) * WIDTH, value)


@inline
def set_parameters(machine: Machine, values: Floats, count: int) -> None:
    machine.table_end = 0
    for parameter in range(count):
        store(machine.uniforms, (machine.first_parameter + parameter) * WIDTH, values[parameter])


@Kernel
def prepare(machine: Machine) -> None:
    """Compute what no block changes, for a program that has no steps."""
    machine.table_end = 0
    load_step(machine, 0)
    execute(machine.fixed_code, machine.frames[0], machine.uniforms)


@inline
def told_to_stop(machine: Machine, frame: Frame) -> bool:
    """Counts a block towards the next poll."""
    if not machine.poll:
        return False
    frame.countdown -= 1
    if frame.countdown <= 0:
        frame.countdown = machine.poll_blocks
        call(machine.poll, (0,))
    return machine.stopped != 0


@inline
def run_block(machine: Machine, frame: Frame, key: Key) -> None:
    frame.faulted = frame.extreme = 0
    if told_to_stop(machine, frame):
        return
    start_stream(frame.stream, key)
    execute(machine.body, frame, machine.uniforms)


@inline
def mark_extreme(frame: Frame, index: int, marks: Mask) -> None:
    lanes = frame.extreme_lanes
    if not frame.extreme:
        frame.extreme = 1
        for lane in range(0, frame.lanes, WIDTH):
            store(lanes, lane, 0.0)
    lane = index % frame.lanes
    store(lanes, lane, select(marks, 1.0, load(lanes, lane)))


@inline
def note_fault(fault: Fault, frame: Frame, lane: int, first_lane: int) -> None:
    """Keep the failed check of `lane`, if it has one and no earlier lane is on record."""
    if frame.failed_checks[lane] and (not fault.tag or first_lane + lane < fault.lane):
        fault.tag, fault.value = frame.failed_checks[lane], frame.failed_values[lane]
        fault.lane = first_lane + lane
