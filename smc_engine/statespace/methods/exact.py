"""The Kalman filter and the forward algorithm: an integrating filter with nothing left to draw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from smc_engine.compiler.integrating.reports import quantile_row
from smc_engine.errors import SmcError
from smc_engine.results import Summary
from smc_engine.statespace.methods.integrated import Integrated
from smc_engine.statespace.methods.method import Shape


@dataclass(frozen=True)
class Exact(Integrated):
    """One particle tells all. A variable with no closed form needs a run with more, to draw it."""

    name, noisy = "exact", False

    def obstacle(self) -> SmcError | None:
        if not (found := self.structure.obstacle):
            return super().obstacle()
        return found.site.line.error(
            "method exact needs states that are normal and linear, or that take few values, but "
            f"{found.cause}. Leave out method, and whatever can be integrated will be.",
            code="exact_unsupported",
        )

    def resampling(self, scheme: str, ess_threshold: float | None) -> float:
        return 0.0

    def followers(self) -> tuple[type[Integrated], ...]:
        return Exact, Integrated

    def _closed(self, shape: Shape) -> bool:
        return all(self.has_closed_form(name, shape.scored) for name in shape.reported)

    def _levels(self, shape: Shape) -> tuple[float | None, ...]:
        return shape.levels

    def ranked(self, shape: Shape) -> int:
        return 0 if self._closed(shape) else super().ranked(shape)

    def summaries(self, rows: Mapping[str, Summary], shape: Shape) -> dict[str, Summary]:
        found = super().summaries(rows, shape)
        for name, own in found.items() if self._closed(shape) else ():
            levels = {
                level: rows.get(quantile_row(name, level), own).mean for level in shape.levels
            }
            found[name] = Summary(
                own.mean, np.where(np.isfinite(own.mean), 0.0, np.nan), own.sd, levels
            )
        return found
