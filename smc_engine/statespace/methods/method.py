"""What every method of the filter tells the one loop that runs them all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.step import Step
from smc_engine.compiler.walk import Walk
from smc_engine.errors import SmcError


@dataclass(frozen=True)
class Shape:
    """What a step program is asked for.

    Its input rows are the parameters (if `per_lane`) and the method's carried rows. With `carry`,
    its output rows are the same again and then the rest of `kept` and `reported`.
    """

    reported: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()  # written but not summarized
    scored: bool = True  # if not, the series' observed columns are ignored, and drawn instead
    per_lane: bool = False
    carry: bool = True
    single_lane: bool = False


@dataclass(frozen=True)
class Method:
    """A method for one step. Equal methods share their programs."""

    step: Step
    gaps: frozenset[str] = frozenset()  # the observed variables that are missing somewhere

    name: ClassVar[str]
    noisy: ClassVar[bool] = True  # whether the likelihood depends on the seed
    # The log-likelihood's variance falls as N to the minus this.
    convergence: ClassVar[float] = 1.0
    extra_nanoseconds: ClassVar[float] = 0.0  # for a particle's step, beside its program
    extra_clouds: ClassVar[int] = 0  # working copies of the particles

    def obstacle(self) -> SmcError | None:
        """Why the method does not suit the step, if it does not."""
        return None

    def resampling(self, scheme: str, ess_threshold: float | None) -> float:
        """The share of N below which the ESS calls for resampling, given what was asked for."""
        return 0.5 if ess_threshold is None else ess_threshold

    def islands(self, count: int) -> int:
        """How many independent runs share `count` particles."""
        return 1

    @property
    def sort_row(self) -> str:
        """The carried row that particles are kept in the order of, if any."""
        return ""

    @property
    def carried(self) -> list[str]:
        """The rows that pass from one step to the next."""
        return list(self.step.before)

    def rewrite(
        self, step: Step, graph: Graph, rows: Mapping[str, Node], shape: Shape
    ) -> Mapping[str, Node]:
        """Write `step`, the method's own or its start, into `graph`. Returns the new rows."""
        return Walk(step, graph, rows, scored=shape.scored).advance()

    def input_rows(self, shape: Shape) -> list[str]:
        return [*self.step.parameters] * shape.per_lane + self.carried

    def output_rows(self, shape: Shape) -> list[str]:
        carried = self.input_rows(shape) if shape.carry else []
        return list(dict.fromkeys([*carried, *shape.kept, *shape.reported]))
