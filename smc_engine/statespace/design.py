"""What a run of the particle filter is to do, and what that will cost."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace

from smc_engine.checks import MAX_PARTICLES, check_choice, check_count
from smc_engine.errors import SmcError
from smc_engine.kernels.cloud import Layout
from smc_engine.language.model import Model
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import RESULT_BYTES, Cost
from smc_engine.runtime.machines import scratch_bytes
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Method, Shape
from smc_engine.statespace.programs import step_program

DEFAULT_PARTICLES = 10_000
_BATCHES = 32  # checkpoints hold one entry for each batch, so a change needs a new format version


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
    levels: tuple[float, ...] = ()
    predict: bool = False
    tracking: bool = True  # keep each step's likelihood and diagnostics, and the error of the total
    last_only: bool = False  # report the last step alone
    lenient: bool = False  # a particle whose draw overflows loses its weight, and is no error
    history: bool = False  # keep every step's particles and ancestors

    @property
    def model(self) -> Model:
        return self.data.model

    @property
    def layout(self) -> Layout:
        wanted = (self.tracking or self.shape.reported) and not self.last_only
        # Each batch costs a little at every step. With few particles, more would not steady the se.
        batches = min(_BATCHES, max(8, self.count // 31)) if wanted else 1
        return clouds.lay_out(self.count, self.islands, batches)

    @functools.cached_property
    def rows(self) -> list[str]:
        return self.method.output_rows(self.shape)

    @property
    def workspace(self) -> Hashable:
        """Equal for designs whose runs can use the same memory, unless they keep a history."""
        shape = self.method, self.shape, self.predict, self.tracking
        return *shape, self.count, self.islands, self.resampling, cores.get_threads()

    @property
    def prediction(self) -> Shape:
        return replace(self.shape, scored=False, reported=self.data.roles.observed, carry=False)

    @functools.cached_property
    def step_seconds(self) -> float:
        shapes = [self.shape, self.prediction] if self.predict else [self.shape]
        nanoseconds = 1.0 + 4.0 * (self.resampling != "systematic") + self.method.extra_nanoseconds
        for shape in shapes:
            summary = len(shape.reported) * (0.3 + (3 + 0.2 * len(self.levels)) * bool(self.levels))
            nanoseconds += step_program(self.method, shape).nanoseconds + summary
            nanoseconds += 1.0 + 0.4 * len(self.rows)
        return 1e-9 * nanoseconds * (self.count + 64)

    @functools.cached_property
    def cost(self) -> Cost:
        steps, members, program = (
            self.data.steps,
            cores.get_threads(),
            step_program(self.method, self.shape),
        )
        reported = len(self.shape.reported) + self.predict * len(self.data.observed)
        # Two clouds, and what prediction, sorting, the other schemes and quantiles add.
        words = (2 + self.predict + self.method.extra_clouds) * (len(self.rows) + 2)
        words += 2 * (self.resampling != "systematic") + 6 * bool(self.levels) * (1 + self.predict)
        words += self.history * (steps + 1) * (len(self.rows) + 1)
        numbers = steps * (
            reported * (3 + len(self.levels)) * (not self.last_only) + 2 * self.tracking
        )
        scratch = (2 + self.predict) * scratch_bytes(program, min(self.count + 8, 1024), members)
        memory = 8 * words * (self.count + 1024) + RESULT_BYTES * numbers + scratch
        return Cost((steps + 1) * self.step_seconds + 2e-7 * numbers, memory)


def design_filter(
    data: Data,
    method: Method,
    count: int | None = None,
    resampling: str | None = None,
    ess_threshold: float | None = None,
) -> Design:
    """A filter that reports every latent variable. None stands for each default."""
    count = check_count("N", DEFAULT_PARTICLES if count is None else count, 1, MAX_PARTICLES)
    resampling = check_choice("resampling", resampling or "systematic", clouds.SCHEMES)
    if ess_threshold is not None and not 0 <= ess_threshold <= 1:
        raise SmcError(f"ess_threshold must be from 0 to 1, not {ess_threshold}.")
    threshold, shape = method.resampling(resampling, ess_threshold), Shape(data.roles.latent)
    return Design(data, method, shape, count, resampling, threshold, method.islands(count))
