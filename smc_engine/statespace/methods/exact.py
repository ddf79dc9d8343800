"""The likelihood of a model whose observations depend on nothing that has to be drawn."""

from dataclasses import dataclass

from smc_engine.errors import SmcError
from smc_engine.statespace.methods.method import Method


@dataclass(frozen=True)
class Exact(Method):
    name, noisy = "exact", False

    def obstacle(self) -> SmcError | None:
        step = self.step
        drawn = [site.name for site in step.states] + step.random_starts
        drawn += sorted(self.gaps - step.unread)
        return SmcError(f"{drawn[0]} has to be drawn.") if drawn else None

    def resampling(self, scheme: str, ess_threshold: float | None) -> float:
        return 0
