"""Instructions that mix a vector's coordinates."""

from smc_engine.kernels.instructions import instruction
from smc_engine.kernels.machine import Frame, Instruction, locate, read, source
from smc_engine.kernels.packs import WIDTH, multiply_add, splat, store


@instruction
def triangular_product(this: Instruction, frame: Frame) -> None:
    """The lower triangle a, packed row after row and shared by all lanes, times the vector b."""
    out, entries, lanes = locate(this.out, frame), locate(this.a, frame), frame.lanes
    vector = source(this.b, frame)
    for row in range(this.width):
        for lane in range(0, lanes, WIDTH):
            ahead, behind = splat(0.0), splat(0.0)  # two sums take turns, to hide the latency
            for column in range(row + 1):
                coordinate = read(vector, column * lanes + lane)
                ahead, behind = multiply_add(entries[column], coordinate, behind), ahead
            store(out, row * lanes + lane, ahead + behind)
        entries = entries + (row + 1)
