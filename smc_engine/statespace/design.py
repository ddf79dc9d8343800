"""What a run of the particle filter is to do, and what that will cost."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Flag, auto

from smc_engine.caching import cached_property
from smc_engine.checks import MAX_PARTICLES, check_choice, check_count
from smc_engine.errors import SmcError
from smc_engine.kernels.cloud import Even, Layout
from smc_engine.language.model import Model
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import Cost, answer_cost
from smc_engine.runtime.machines import scratch_bytes
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Method, Shape
from smc_engine.statespace.methods.guided import has_normal_noise
from smc_engine.statespace.programs import Pass, prepare_pass

DEFAULT_PARTICLES = 10_000
MIN_PARTICLES = 1000  # for error bars that hold
_OFTEN = 0.8  # an ess_threshold past this resamples weights that hardly differ
_BATCHES = 32  # checkpoints hold one entry for each batch, so a change needs a new format version
_LIGHT_NODES = 64  # in the equations of a step that suits long blocks


def batches_for(count: int) -> int:
    """Each costs a little at every step. With few particles, more would not steady the se."""
    return min(_BATCHES, max(8, count // 31))


class Guiding(Flag):
    """What a guide may be used for. See `guiding.run`."""

    NONE = 0
    WHOLE = (
        auto()
    )  # the whole series at once, after which only the last particles are filtered ones
    BACK = auto()  # going back from a thin step
    EVERY_STEP = auto()  # every step counts as thin


@dataclass(frozen=True)
class Design:
    """Everything about a run but its parameters and its key."""

    data: Data
    method: Method
    shape: Shape
    count: int
    resampling: str = "systematic"
    ess_threshold: float = 0.5
    islands: int = 1
    predicted: tuple[str, ...] = ()  # variables to report before the step's observations are seen
    tracking: bool = True  # keep each step's likelihood and diagnostics, and the error of the total
    last_only: bool = False  # report the last step alone
    lenient: bool = False  # any overflow of an exponential is a weight of zero, and no error
    history: bool = False  # keep every step's particles and ancestors
    even: Even = Even.NOTHING
    multiple: float = 1  # of the request's N, that `count` is
    guiding: Guiding = Guiding.NONE  # counts only with `tracking`

    @property
    def model(self) -> Model:
        return self.data.model

    @property
    def guided(self) -> bool:
        return self.tracking and bool(self.guiding)

    @property
    def layout(self) -> Layout:
        wanted = (self.tracking or self.shape.reported) and not self.last_only
        batches = batches_for(self.count) if wanted or self.predicted else 1
        return clouds.lay_out(self.count, self.islands, batches, even=self.even, light=self.light)

    @property
    def light(self) -> bool:
        small = len(self.method.step.graph.nodes) <= _LIGHT_NODES
        return small and self.method.noisy and not self.shape.per_lane

    @cached_property
    def passes(self) -> list[Pass]:
        """The update, and then the prediction if there is one."""
        shapes = [self.shape]
        if self.predicted:
            shape = replace(self.shape, reported=self.predicted, ahead=True)
            shapes.append(replace(shape, scored=False, carry=False))
        return [prepare_pass(self.method, shape) for shape in shapes]

    @property
    def rows(self) -> list[str]:
        return self.passes[0].rows

    @property
    def workspace(self) -> Hashable:
        """Equal for designs whose runs can use the same memory, unless they keep a history."""
        shape = self.method, self.shape, self.predicted, self.tracking, self.even, self.guided
        return *shape, self.count, self.islands, self.resampling, cores.get_threads()

    @cached_property
    def step_seconds(self) -> float:
        method = self.method
        nanoseconds = 1.0 + 4.0 * (self.resampling != "systematic") + method.extra_nanoseconds
        for one in self.passes:
            nanoseconds += one.program.nanoseconds + one.report_nanoseconds
            nanoseconds += 1.0 + 0.4 * len(self.rows)
        return 1e-9 * nanoseconds * (self.count + 64)

    @cached_property
    def cost(self) -> Cost:
        steps, members, program = self.data.steps, cores.get_threads(), self.passes[0].program
        reported, predict = len(self.shape.reported) + len(self.predicted), bool(self.predicted)
        levels = self.shape.levels
        # Two clouds, and what prediction, sorting, the other schemes and quantiles add.
        words = (2 + predict + self.method.extra_clouds) * (len(self.rows) + 2)
        words += predict * len(self.passes[-1].rows)
        words += 2 * (self.resampling != "systematic") + 6 * bool(levels) * (1 + predict)
        words += self.history * (steps + 1) * (len(self.rows) + 1)
        ahead = reported if self.shape.ahead else len(self.predicted)
        columns = reported * (3 + 2 * len(levels)) + ahead * 2 * len(levels) + len(self.predicted)
        numbers = steps * (columns * (not self.last_only) + 2 * self.tracking)
        scratch = (2 + predict) * scratch_bytes(program, (lanes := self.layout.lanes), members)
        memory = 8 * words * (self.count + min(4 * lanes, 16 * self.count)) + scratch
        return Cost((steps + 1) * self.step_seconds, memory) + answer_cost(numbers)


def design_filter(
    data: Data,
    method: Method,
    count: int | None = None,
    resampling: str | None = None,
    ess_threshold: float | None = None,
) -> Design:
    """A filter that reports nothing yet. None stands for each default."""
    count = particle_count(count) if method.noisy else 1
    resampling = check_choice("resampling", resampling or "systematic", clouds.SCHEMES)
    if ess_threshold is not None and not 0 <= ess_threshold <= 1:
        raise SmcError(f"ess_threshold must be from 0 to 1, not {ess_threshold}.")
    threshold = method.resampling(resampling, ess_threshold)
    return Design(data, method, Shape(), count, resampling, threshold, method.islands(count))


def with_guiding(design: Design, asked: str, uses: Guiding) -> Design:
    """Allows a guide those `uses`, if the method that was `asked` for has any."""
    method = design.method
    # With fewer particles, thin steps cannot be told from chance.
    worthwhile = asked == "auto" and method.noisy and design.count >= MIN_PARTICLES
    if asked == "guided":
        uses |= Guiding.EVERY_STEP
    elif not (worthwhile and has_normal_noise(method.step)):
        return design
    # A guide's weights are nearly equal, and alternate. The systematic scheme's single uniform would
    # then move all batches alike, by an error that none of them shows.
    alike = (
        design.ess_threshold > _OFTEN and design.resampling == "systematic" and uses != Guiding.BACK
    )
    return replace(design, guiding=uses, resampling="stratified" if alike else design.resampling)


def particle_count(given: int | None) -> int:
    return check_count("N", DEFAULT_PARTICLES if given is None else given, 1, MAX_PARTICLES)
