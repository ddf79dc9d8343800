"""The Rao-Blackwellized filter: each particle carries the law of its Gaussian and finite states."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph
from smc_engine.compiler.integrating import backward, reports
from smc_engine.compiler.integrating.forward import Forward, mixing_row
from smc_engine.compiler.integrating.logarithms import logarithm_of
from smc_engine.compiler.integrating.mixtures import NORMAL_FORMS
from smc_engine.compiler.integrating.reports import quantile_row, shortfall_row, variance_row
from smc_engine.compiler.integrating.split import Form, Kind
from smc_engine.compiler.integrating.structure import Structure, find_structure
from smc_engine.compiler.step import Site, Step
from smc_engine.errors import SmcError
from smc_engine.kernels.reports import Report
from smc_engine.results import Array, Summary
from smc_engine.runtime import clouds
from smc_engine.statespace.methods import conversion
from smc_engine.statespace.methods.bootstrap import Bootstrap
from smc_engine.statespace.methods.method import Method, Replay, Rows, Shape
from smc_engine.statespace.state import FilterState


class _Replay(backward.Backward):
    def step_back(self, shape: Shape, drawing: bool) -> tuple[Rows, Rows]:
        return self.draw(shape.reported) if drawing else self.average(shape.reported, shape.levels)


@dataclass(frozen=True)
class Integrated(Method):
    """What is left is drawn as by the bootstrap filter, whose name it goes by."""

    name = "bootstrap"

    @cached_property
    def structure(self) -> Structure:
        return find_structure(self.step, self.gaps)

    def suits(self) -> bool:
        return (self.structure.integrates or not self.noisy) and super().suits()

    def integrates_mean(self, site: Site) -> bool:
        structure = self.structure
        name = site.name if site.name in structure.update.kinds else logarithm_of(site.name)
        folded = not structure.step.sites[name].arguments[1].is_literal(0)
        return folded or structure.update.kinds[name] == Kind.GAUSSIAN

    @property
    def carried(self) -> list[str]:
        return self.structure.rows

    def _levels(self, shape: Shape) -> tuple[float | None, ...]:
        """A particle gives one draw, at a random level, towards the quantiles of them all."""
        return (None,) * bool(shape.levels)

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        split = self.structure.split(start, shape.scored)
        walk = Forward(self.structure, split, graph, rows, not (self.noisy or shape.per_lane))
        walk.take_step()
        closed = [name for name in shape.reported if self.has_closed_form(name, shape.scored)]
        wanted = [node for name in closed for node in reports.affine_part(split, name)]
        new, moments = walk.condition(wanted, shape.carry)
        levels, columns = (
            self._levels(shape),
            self.predicted_columns(graph, shape) if shape.ahead else None,
        )
        new |= reports.closed_rows(walk, closed, levels, moments, walk.probability, columns)
        drawn = (name for name in shape.reported if name not in closed)
        return walk.draws | new | {n: reports.drawn_row(walk, n, not self.noisy) for n in drawn}

    def followers(self) -> tuple[type["Integrated"], ...]:
        return (Integrated,)

    def follow(self, step: Step, gaps: frozenset[str]) -> Method:
        for kind in self.followers():
            method = kind(step, gaps)
            if method.suits() and conversion.fits(self.structure, method.structure, method.noisy):
                return method
        return Bootstrap(step, gaps)

    def hand_over(
        self, state: FilterState, follower: Method, count: int, random: np.random.Generator
    ) -> FilterState:
        second = follower.structure if isinstance(follower, Integrated) else None
        if second and not conversion.fits(self.structure, second, follower.noisy):
            raise SmcError(
                "method exact cannot go on from this checkpoint through a gap. Leave out method, or "
                "filter the whole series again.",
                code="exact_unsupported",
            )
        rows = conversion.convert(self.structure, state.rows, second, count, random)
        return replace(
            state, rows=rows, window=state.window if count == len(state.log_weights) else None
        )

    def integrated(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(self._unsampled.__contains__, names))

    @cached_property
    def _unsampled(self) -> set[str]:
        split = self.structure.update
        reads = {name: split.reads(site.value) for name, site in self.structure.step.sites.items()}
        return {
            name
            for name, leaves in reads.items()
            if not leaves & split.late
            and (leaves & (split.gaussian | split.finite) or not self.noisy)
        }

    def has_closed_form(self, name: str, scored: bool = True) -> bool:
        return self.structure.split(False, scored).form(name) is not Form.DRAWN

    def _spread(self, shape: Shape) -> list[str]:
        """The variables that are still uncertain given a particle, by a law in closed form."""
        split = self.structure.split(False, shape.scored)
        return [name for name in shape.reported if split.form(name) not in (Form.KNOWN, Form.DRAWN)]

    def reported_rows(self, shape: Shape) -> list[str]:
        spread = self._spread(shape)
        sampled = dict.fromkeys(spread * bool(self.ranked(shape)))
        first = [quantile_row(name, None) if name in sampled else name for name in shape.reported]
        levels = [level for level in self._levels(shape) if level]
        kinds = [quantile_row, shortfall_row][: 1 + shape.ahead]
        quantiles = [row(name, level) for row in kinds for name in spread for level in levels]
        return [*first, *sampled, *map(variance_row, spread), *quantiles]

    def moments(self, report: Report, shape: Shape) -> tuple[Array, Array, Array]:
        """A variable's variance is that of the particles' means, and the mean of their variances."""
        own, spread, variances = _places(self, shape)
        sds = report.sds[own].copy()
        sds[spread] = np.sqrt(sds[spread] ** 2 + report.means[variances])
        return report.means[own], report.errors[own], sds

    def summaries(self, report: Report, shape: Shape) -> dict[str, Summary]:
        moments, tails = self.moments(report, shape), report.quantile_results
        return clouds.summaries(shape.reported, shape.levels, moments, tails, shape.ahead)

    @property
    def kept(self) -> tuple[str, ...]:
        split, sites = self.structure.update, self.structure.step.random
        drawn = [site.name for site in sites if split.reads(site.value) & split.drawn]
        normal = (site for site in sites if split.kinds[site.name] == Kind.GAUSSIAN)
        mixed = (site.name for site in normal if site.law and NORMAL_FORMS[site.law.name].mixing)
        return *drawn, *map(mixing_row, mixed)

    @property
    def deterministic_memory(self) -> list[str]:
        structure, step = self.structure, self.structure.step
        integrated = {*structure.normal_states, *structure.chain.variables}
        tied = {name for name, _ in structure.chain.value_rows.values()}
        memory = step.deterministic_memory([*self.kept, *set(step.random_starts) - integrated])
        return [name for name in memory if name not in integrated - tied]

    def memory_rows(self, drawing: bool) -> list[str]:
        return backward.memory_rows(self.structure, drawing)

    def recall(self, graph: Graph, memory: Rows, kept: Rows) -> Rows:
        return backward.recall(self.structure, graph, memory, kept)

    def replay(self, graph: Graph, rows: Rows, kept: Rows, memory: Rows) -> Replay:
        return _Replay(self.structure, graph, rows, kept, memory, shared=not self.noisy)


def _index(places: list[int]) -> slice | NDArray[np.intp]:
    """A slice where they are consecutive, which copies nothing."""
    first = places[0] if places else 0
    end = first + len(places)
    return slice(first, end) if places == list(range(first, end)) else np.array(places, np.intp)


@functools.lru_cache(maxsize=32)
def _places(method: Integrated, shape: Shape) -> tuple[slice | NDArray[np.intp], ...]:
    """Each variable's row in a report, the variables with a variance of their own, and its row."""
    rows = {row: place for place, row in enumerate(method.reported_rows(shape))}
    spread = {
        k: rows[variance_row(name)]
        for k, name in enumerate(shape.reported)
        if variance_row(name) in rows
    }
    lists = [rows[name] for name in shape.reported], list(spread), list(spread.values())
    return tuple(map(_index, lists))
