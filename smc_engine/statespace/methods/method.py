"""What every method of the filter tells the one loop that runs them all."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.walk import Walk
from smc_engine.errors import SmcError
from smc_engine.kernels.reports import Report
from smc_engine.results import Array, Summary
from smc_engine.runtime import clouds
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.state import FilterState

Rows = Mapping[str, Node]


@dataclass(frozen=True)
class Shape:
    """What a step program is asked for.

    Its input rows are the parameters (if `per_lane`) and the method's carried rows. With `carry`,
    its output rows are the same again, and then the rest of `kept` and of those for `reported`.
    """

    reported: tuple[str, ...] = ()  # variables,
    levels: tuple[float, ...] = ()  # and their quantiles
    kept: tuple[str, ...] = ()  # rows that are written but not summarized
    scored: bool = True  # if not, the series' observed columns are ignored, and drawn instead
    per_lane: bool = False
    carry: bool = True
    single_lane: bool = False
    ahead: bool = False  # a prediction or a forecast, whose tails matter


def plain_summaries(report: Report, shape: Shape) -> dict[str, Summary]:
    moments = report.means, report.errors, report.sds
    tails = report.quantile_results
    return clouds.summaries(shape.reported, shape.levels, moments, tails, shape.ahead)


class Replay(Protocol):
    """A step again, from some ancestor to what a smoother's path holds."""

    def weigh_path(self) -> tuple[list[Node], Rows]:
        """The log-densities of what the path holds, and its memory in this ancestor's terms."""

    def step_back(self, shape: Shape, drawing: bool) -> tuple[Rows, Rows]:
        """The rows to report, and the path's new memory."""


class _PlainReplay(Walk):
    def __init__(self, step: Step, graph: Graph, rows: Rows, kept: Rows) -> None:
        super().__init__(step, graph, rows)
        self._scores = self.replay(kept)

    def weigh_path(self) -> tuple[list[Node], Rows]:
        return self._scores, {}

    def step_back(self, shape: Shape, drawing: bool) -> tuple[Rows, Rows]:
        return {name: self.image(self.step.sites[name].value) for name in shape.reported}, {}


@dataclass(frozen=True)
class Method:
    """A method for one step; as it stands, it draws every site. Equal methods share their programs."""

    step: Step
    gaps: frozenset[str] = frozenset()  # the observed variables that are missing somewhere

    name: ClassVar[str]
    noisy: ClassVar[bool] = True  # whether the likelihood depends on the seed
    # The log-likelihood's variance falls as N to the minus this.
    convergence: ClassVar[float] = 1.0
    extra_nanoseconds: ClassVar[float] = 0.0  # for a particle's step, beside its program
    extra_clouds: ClassVar[int] = 0  # working copies of the particles

    # Whether it suits, and how its particles are arranged

    def obstacle(self) -> SmcError | None:
        """Why the method does not suit the step, if it does not."""
        for site in self.step.observed:
            normal = site.law and site.law.name in ("normal", "lognormal")
            if normal and site.arguments[1].is_literal(0) and not self.integrates_mean(site):
                how = "has an sd of 0" if site.line.distribution else f"computes {site.name}"
                return site.line.error(
                    f"This line {how}, so its column is an observation without noise. That needs the "
                    "variables behind it to be integrated out: normal, entering linearly, and under method "
                    "auto or exact. Otherwise give it noise, or make its newest noise term its law, as in "
                    "y[t] ~ normal(rest, sd) with e[t] = y[t] - rest.",
                    code="invalid_argument" if site.line.distribution else "invalid_series",
                )
        return None

    def suits(self) -> bool:
        """Whether it is worth taking where there is a choice."""
        return not self.obstacle()

    def integrates_mean(self, site: Site) -> bool:
        """Whether an observation's mean is integrated over."""
        return False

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

    # Forwards

    @property
    def carried(self) -> list[str]:
        """The rows that pass from one step to the next."""
        return list(self.step.before)

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        """Write the step, or time 0, into `graph`. Returns the new rows."""
        return Walk(self.walked(start), graph, rows, scored=shape.scored).advance()

    def table(self, data: Data, state: FilterState | None = None) -> Array:
        """The rows of the series that its programs read, from time 0 or from `state` on."""
        return data.table

    def walked(self, start: bool) -> Step:
        assert self.step.start
        return self.step.start if start else self.step

    def input_rows(self, shape: Shape) -> list[str]:
        return [*self.step.parameters] * shape.per_lane + self.carried

    def output_rows(self, shape: Shape) -> list[str]:
        carried = self.input_rows(shape) if shape.carry else []
        return list(dict.fromkeys([*carried, *shape.kept, *self.reported_rows(shape)]))

    def follow(self, step: Step, gaps: frozenset[str]) -> "Method":
        """The method that goes on from this one's state, in a forecast or with further gaps."""
        return replace(self, step=step, gaps=gaps)

    def hand_over(
        self, state: FilterState, follower: "Method", count: int, random: np.random.Generator
    ) -> FilterState:
        """The state in the `follower`'s rows, for `count` particles."""
        return state

    # Reports

    def integrated(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Those of the variables that are not sampled."""
        return ()

    def has_closed_form(self, name: str, scored: bool = True) -> bool:
        """Whether a single particle tells the variable's whole law."""
        return False

    def mixes_exactly(self, name: str, scored: bool = True) -> bool:
        """Whether one lane for each θ gives the variable's quantiles over all of them."""
        return False

    def reported_rows(self, shape: Shape) -> list[str]:
        """The first is for the first variable, and so on. If any are `ranked`, it is those."""
        return list(shape.reported)

    def predicted_columns(self, graph: Graph, shape: Shape) -> dict[str, Node]:
        """The column of each variable that is predicted and then seen."""
        step, found = self.step, {}
        for name in shape.reported if shape.ahead and not shape.scored else ():
            if column := step.sites[step.model.scoring([name])[0]].column:
                found[name] = graph.series(column.value)
        return found

    def ranked(self, shape: Shape) -> int:
        """How many rows need quantiles across the particles."""
        return len(shape.reported) if shape.levels else 0

    def summaries(self, report: Report, shape: Shape) -> dict[str, Summary]:
        """The variables', from a report on `reported_rows`."""
        return plain_summaries(report, shape)

    # Backwards

    @property
    def kept(self) -> tuple[str, ...]:
        """The rows that a replay needs beside the carried ones."""
        step, gaps = self.step, self.gaps - self.step.unread
        return tuple(site.name for site in step.random if not site.column or site.name in gaps)

    @property
    def deterministic_memory(self) -> list[str]:
        """The carried variables that tie a path to its true ancestors."""
        step = self.step
        drawn = [site.name for site in step.random if not site.column or site.name in self.gaps]
        return step.deterministic_memory([*drawn, *step.random_starts])

    def memory_rows(self, drawing: bool) -> list[str]:
        """What a path carries backwards. They start at 0."""
        return []

    def recall(self, graph: Graph, memory: Rows, kept: Rows) -> Rows:
        """The memory, made up if the path is at its last step."""
        return memory

    def replay(self, graph: Graph, rows: Rows, kept: Rows, memory: Rows) -> Replay:
        return _PlainReplay(self.step, graph, rows, kept)
