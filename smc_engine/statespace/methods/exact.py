"""The Kalman filter and the forward algorithm: an integrating filter with nothing left to draw."""

from dataclasses import dataclass

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph
from smc_engine.compiler.integrating.reports import quantile_row, shortfall_row
from smc_engine.compiler.integrating.split import Form
from smc_engine.errors import SmcError
from smc_engine.kernels.reports import Report
from smc_engine.kernels.tails import Measure
from smc_engine.results import Array, Summary
from smc_engine.runtime import clouds
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods.integrated import Integrated
from smc_engine.statespace.methods.method import Rows, Shape, plain_summaries
from smc_engine.statespace.state import FilterState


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

    @cached_property
    def _lagged_columns(self) -> dict[str, tuple[int, float]]:
        """The carried variables that repeat a row of the table a step late, with it and their starts.

        As further rows of the table, what depends on them alone is computed for many steps at once.
        """
        step, split = self.structure.step, self.structure.update
        assert step.start
        rows = {leaf: leaf.value for leaf in step.series}
        rows |= {
            site.value: rows[site.column]
            for site in step.random
            if site.column in rows and split.known(site)
        }
        starts, found = step.start.sites, {}
        fixed = [name for name in step.before if name in starts and starts[name].value.is_literal()]
        while fresh := [
            name for name in fixed if name not in found and step.sites[name].value in rows
        ]:
            for name in fresh:
                found[name] = rows[step.sites[name].value], starts[name].value.value
                rows[step.before[name]] = len(step.series) + len(found) - 1
        return found

    def table(self, data: Data, state: FilterState | None = None) -> Array:
        if not self._lagged_columns:
            return data.table
        table = np.concatenate(
            [data.table, np.empty((len(self._lagged_columns), data.table.shape[1]))]
        )
        for row, (name, (source, start)) in enumerate(
            self._lagged_columns.items(), len(data.table)
        ):
            table[row, 0] = state.rows[name][0] if state else start
            table[row, 1:] = table[source, :-1]
        return table

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        places = enumerate(() if start else self._lagged_columns, len(self.step.series))
        return super().rewrite(
            graph, {**rows, **{name: graph.series(k) for k, name in places}}, shape, start
        )

    def _levels(self, shape: Shape) -> tuple[float | None, ...]:
        return super()._levels(shape) if shape.per_lane else shape.levels

    def ranked(self, shape: Shape) -> int:
        closed = all(self.has_closed_form(name, shape.scored) for name in shape.reported)
        return 0 if closed and not shape.per_lane else super().ranked(shape)

    def mixes_exactly(self, name: str, scored: bool = True) -> bool:
        return self.structure.split(False, scored).form(name) in (Form.KNOWN, Form.NORMAL)

    def _tails(self, report: Report, shape: Shape) -> Array:
        """By variable, level and `Measure`."""
        names, levels = shape.reported, shape.levels
        tails: Array = report.quantile_results
        if not levels:
            return tails
        if shape.per_lane:
            exact = np.array([self.mixes_exactly(name, shape.scored) for name in names])
        else:
            rows = {row: k for k, row in enumerate(self.reported_rows(shape))}
            kinds = quantile_row, quantile_row, shortfall_row, shortfall_row
            places = [
                [[rows.get(row(name, level), rows[name]) for row in kinds] for level in levels]
                for name in names
            ]
            tails, exact = report.means[np.array(places, np.intp)], np.full(len(names), True)
        values = tails[exact, :, Measure.QUANTILE :: 2]  # each measure is followed by its error
        tails[exact, :, Measure.QUANTILE_SE :: 2] = _no_error(values)
        return tails

    def summaries(self, report: Report, shape: Shape) -> dict[str, Summary]:
        """A shape has either variables with a closed form alone, or drawn ones alone."""
        if not self.has_closed_form(shape.reported[0], shape.scored):
            return plain_summaries(report, shape)
        means, _, sds = self.moments(report, shape)
        moments, tails = (means, _no_error(means), sds), self._tails(report, shape)
        return clouds.summaries(shape.reported, shape.levels, moments, tails, shape.ahead)


def _no_error(values: Array) -> Array:
    return np.where(np.isfinite(values), 0.0, np.nan)
