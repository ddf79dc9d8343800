"""Programs made ready to run, and run over a batch of points."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from smc_engine.compiler.assembler import Program
from smc_engine.compiler.graph import Level
from smc_engine.errors import SmcError
from smc_engine.kernels.evaluation import Evaluation, evaluate_block
from smc_engine.kernels.machine import TABLE_STEPS, Area, Fault, Frame, Machine, Rows, prepare
from smc_engine.kernels.packs import WIDTH
from smc_engine.kernels.streams import STREAM_WORDS
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team, share_out
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import UNLIMITED, Control
from smc_engine.runtime.slicing import work_through

_NO_SERIES = np.zeros((1, TABLE_STEPS))
_OWN_AREAS = (Area.REGISTER, Area.INPUT, Area.OUTPUT)


def scratch_bytes(program: Program, lanes: int, members: int) -> int:
    """What `bind` allocates."""
    own = sum(program.rows[area] for area in _OWN_AREAS) + 4
    return 8 * (
        members * program.workspace
        + lanes * (members * own + program.rows[Area.FIXED])
        + TABLE_STEPS * program.rows[Area.TABLE]
    )


def bind(
    program: Program,
    lanes: int,
    members: int,
    parameters: Sequence[float] = (),
    series: Array = _NO_SERIES,
) -> Machine:
    """A machine for `members` threads. `series` has `TABLE_STEPS` spare entries in each row."""
    first_parameter = len(program.literals)
    first_shared = first_parameter + program.parameter_count
    uniforms = aligned((first_shared + len(program.shared_rows), WIDTH))
    uniforms.T[:, :first_parameter] = program.literals
    table = np.zeros((program.rows[Area.TABLE], TABLE_STEPS))
    fixed = np.zeros((program.rows[Area.FIXED], lanes))
    for row, values in program.constants:
        fixed[row : row + len(values)] = values
    common = {Area.UNIFORM: uniforms, Area.TABLE: table, Area.SERIES: series, Area.FIXED: fixed}
    shared = {area: Rows(first=rows, stride=rows.shape[1]) for area, rows in common.items()}
    frames = []
    for _ in range(members):
        space = aligned((sum(program.rows[area] for area in _OWN_AREAS) + 3, lanes))
        workspace = aligned(program.workspace)
        for start, numbers in program.presets:
            workspace[start : start + len(numbers)] = numbers
        own, row = {}, 2
        for area in (*_OWN_AREAS, Area.LOG_WEIGHT):
            own[area] = Rows(first=space[row:], stride=lanes)
            row += program.rows[area]
        frames.append(
            Frame(
                areas=[own.get(area) or shared[area] for area in Area],
                lanes=lanes,
                inputs=own[Area.INPUT].first,
                stream=aligned(STREAM_WORDS, np.uint64),
                failed_checks=space[0],
                failed_values=space[1],
                workspace=workspace,
                extreme_lanes=aligned(max(lanes, TABLE_STEPS)),
            )
        )
    machine = Machine(
        step_code=program.code[Level.UNIFORM],
        fixed_code=program.code[Level.FIXED],
        body=program.code[Level.VARYING],
        frames=frames,
        uniforms=uniforms,
        first_parameter=first_parameter,
        table=table,
        shared_rows=program.shared_rows,
        shared_count=len(program.shared_rows),
        first_shared=first_shared,
        scored_checks=np.array([0, *(check.value.scored for check in program.checks)], np.int64),
    )
    feed(machine, parameters, series)
    return machine


def feed(machine: Machine, parameters: Sequence[float], series: Array) -> None:
    """Give a machine other parameters and another series."""
    first = machine.first_parameter
    machine.uniforms[first : first + len(parameters)].T[:] = parameters
    machine.series, machine.table_end = series, 0
    machine.frames[0].areas[Area.SERIES].stride = series.shape[1]


def first_fault(faults: Sequence[Fault]) -> Fault | None:
    """The one in the lowest lane, so that the error does not depend on the threads."""
    return min((fault for fault in faults if fault.tag), key=lambda f: f.lane, default=None)


def explain(
    program: Program,
    fault: Fault,
    theta: Mapping[str, float],
    when: str = "",
    step: int | None = None,
) -> SmcError:
    """The error for a failed check, with the parameters that led to it."""
    requirement = program.checks[fault.tag - 1]
    check, where = requirement.value, ", ".join(filter(None, [requirement.value.place, when]))
    causes = [f"{name} = {theta[name]:.10g}" for name in requirement.parameters() if name in theta]
    detail = f"{where}: " if where else ""
    detail += f"{check.subject} is {fault.value:.10g}, but must be {check.requirement}."
    detail += f" It depends on {', '.join(causes[:20])}." if causes else ""
    return SmcError(detail, code="invalid_argument", line=check.line, step=step)


class Evaluator:
    """Runs a program that has no steps. Points are columns: an array is rows × points."""

    def __init__(
        self, program: Program, parameters: Sequence[float] = (), names: Sequence[str] = ()
    ) -> None:
        """`names` are those of the input rows, for messages."""
        self.program, self._names, self._members = program, names, cores.get_threads()
        self._machine = bind(program, program.lanes, self._members, parameters)
        self._job = Evaluation(
            machine=self._machine, faults=[Fault() for _ in range(self._members)]
        )
        prepare(self._machine)

    def __call__(
        self, inputs: ArrayLike | int, key: int = 0, control: Control = UNLIMITED
    ) -> Array:
        """The outputs at each point of `inputs`, or for that many points if there are no inputs."""
        program = self.program
        points = (
            np.empty((0, inputs))
            if isinstance(inputs, int)
            else np.ascontiguousarray(inputs, float)
        )
        rows, count = program.rows[Area.INPUT], points.shape[1]
        if len(points) < rows:
            raise ValueError(f"The program reads {rows} rows, but is given {len(points)}.")
        outputs = np.empty((program.rows[Area.OUTPUT], count))
        job = self._job
        job.key, job.count, job.inputs, job.outputs = key, count, points, outputs
        job.input_rows, job.output_rows = rows, len(outputs)
        for fault in job.faults:
            fault.tag = 0
        blocks = -(-count // program.lanes)
        block_seconds = 1e-9 * program.lanes * (program.nanoseconds + rows + len(outputs))
        function = evaluate_block.address

        def work(team: Team, first: int, end: int) -> int:
            job.first_block = first
            share_out(team, function, job, end - first)
            if fault := first_fault(job.faults):
                point = dict(zip(self._names, points[:, fault.lane], strict=False))
                raise explain(program, fault, point)
            return end

        members = min(self._members, blocks)
        work_through(range(blocks), block_seconds, work, control, members=members, fewest=members)
        return outputs
