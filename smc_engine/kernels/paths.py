"""One path through time, with nothing to weigh or resample."""

from smc_engine.kernels.jit import Kernel
from smc_engine.kernels.machine import Area, Fault, Machine, execute, load_step, note_fault
from smc_engine.kernels.packs import WIDTH
from smc_engine.kernels.streams import start_stream
from smc_engine.kernels.structs import Floats, Key, Struct


class Path(Struct):
    machine: Machine  # one pack wide; the first lane is the path
    key: Key
    before: Floats  # the machine's input rows,
    after: Floats  # and its output rows. They trade places after each step.
    rows: int
    values: Floats  # a row of `steps` for each
    steps: int
    index: int
    fault: Fault


@Kernel
def extend(path: Path, until: int) -> None:
    """Take the steps up to `until`, or up to the one that fails."""
    machine, before, after, values = path.machine, path.before, path.after, path.values
    frame = machine.frames[0]
    inputs, outputs = frame.areas[Area.INPUT.value], frame.areas[Area.OUTPUT.value]
    if path.index == 0:
        start_stream(frame.stream, path.key)
    while path.index < until:
        load_step(machine, path.index)
        inputs.first, outputs.first, frame.faulted = before, after, 0
        execute(machine.body, frame, machine.uniforms)
        if frame.faulted and frame.failed_checks[0]:
            note_fault(path.fault, frame, 0, 0)
            return
        for row in range(path.rows):
            values[row * path.steps + path.index] = after[row * WIDTH]
        before, after = after, before
        path.index += 1
    path.before, path.after = before, after
