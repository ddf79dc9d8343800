"""Sequential quasi-Monte Carlo (Gerber and Chopin 2015), for a model with one state."""

from dataclasses import dataclass

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph
from smc_engine.compiler.walk import Walk
from smc_engine.errors import SmcError
from smc_engine.language.distributions import DISTRIBUTIONS
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.statespace.methods.method import Method, Rows, Shape


@dataclass(frozen=True)
class Sqmc(Method):
    state: str = ""  # by default the step's only one; a forecast keeps the filter's

    name, convergence, extra_nanoseconds, extra_clouds = "sqmc", 1.5, 3.0, 1

    def __post_init__(self) -> None:
        if not self.state and self.step.states:
            object.__setattr__(self, "state", self.step.states[0].name)

    def _cause(self) -> str:
        names = [site.name for site in self.step.states]
        if len(names) != 1:
            return f"it has {len(names)} random states{': ' * bool(names)}{', '.join(names[:20])}"
        law = self.step.states[0].law
        if law and not law.quantile:
            suitable = ", ".join(name for name, entry in DISTRIBUTIONS.items() if entry.quantile)
            return (
                f"{self.state} follows {law.name}, which has no quick quantile, unlike {suitable}"
            )
        if memory := self.step.deterministic_memory(names):
            return f"{memory[0]} remembers the past, and so is a second state beside {self.state}"
        return ""

    def obstacle(self) -> SmcError | None:
        if not (cause := self._cause()):
            return super().obstacle()
        return SmcError(
            f"method sqmc needs a model with one state, drawn through its quantile, but {cause}. "
            "Use method bootstrap.",
            code="sqmc_unsupported",
            line=self.step.states[-1].line.number if self.step.states else None,
        )

    def resampling(self, scheme: str, ess_threshold: float | None) -> float:
        if scheme != "systematic" or ess_threshold not in (None, 1):
            raise SmcError(
                "method sqmc resamples systematically at every step. "
                "Leave out resampling and ess_threshold."
            )
        return 1.0

    def islands(self, count: int) -> int:
        return min(ISLANDS, count)

    @cached_property
    def sort_row(self) -> str:
        """The state itself if it is carried, or else the first function of it that is."""
        return next(iter(self.step.carriers(self.step.sites[self.state])), "")

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        step = self.walked(start)
        return Walk(step, graph, rows, scored=shape.scored, lattice=self.state).advance()
