"""Weighted histograms over one or two coordinates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smc_engine.checks import check_count
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.translation import formula
from smc_engine.errors import LimitError, SmcError, did_you_mean
from smc_engine.integration.densities import Family, sampler, scorer
from smc_engine.integration.densities.landmarks import IntractableError
from smc_engine.integration.densities.quadrature import log_constant
from smc_engine.integration.weighting.run import Design
from smc_engine.integration.weighting.sums import Sums
from smc_engine.results import Array, Problem
from smc_engine.runtime.control import Control, Cost

DEFAULT_BINS = 50
MAX_CELLS = 250_000
_FIELDS = ("bins", "range", "coordinates")
_PILOT_SAMPLES, _PILOT_NUMBERS = 20_000, 2**20
_LEFT_OUT = 0.001  # of the mass, on each side of a range that is chosen here
_MAX_WHOLE_NUMBERS = 2**20  # whose probabilities are added up, bin by bin
_TARGET_POINTS, _TARGET_BYTES = 300_000, 50e6


@dataclass(frozen=True)
class Histogram:
    """`edges` and `density` are as from NumPy's `histogram`, or `histogram2d` for two coordinates."""

    coordinates: tuple[int, ...]
    edges: Array | tuple[Array, ...]
    density: Array  # integrates to the share of the target that is within the edges
    target_density: Array | None  # at D = 1: at the bins' centres, or if discrete, over each bin


@dataclass(frozen=True)
class Grid:
    coordinates: tuple[int, ...]
    bins: tuple[int, ...]
    ranges: Array  # a low and a high for each coordinate
    open: bool  # the ranges are still to be chosen

    def cell_of(self, graph: Graph, x: Node) -> Node:
        """Counted from 1, in row order. Cell 0 takes the points outside."""
        cell = graph.literal(0)
        for coordinate, bins, ends in zip(self.coordinates, self.bins, self.ranges, strict=True):
            numbers = {"low": ends[0], "high": ends[1], "bins": bins}
            names = {name: graph.literal(number) for name, number in numbers.items()}
            cell = formula(
                graph,
                "share = (v - low) / (high - low); bin = min(floor(share * bins), bins - 1);"
                "where(low <= v <= high, cell * bins + bin, -inf)",
                names | {"v": graph.slice(x, coordinate, 1), "cell": cell},
            )
        return formula(graph, "where(cell >= 0, cell + 1, 0)", {"cell": cell})

    def attach(self, design: Design) -> Design:
        return replace(design, cells=math.prod(self.bins) + 1, cell_of=self.cell_of)

    def settle(self, design: Design, key: int, control: Control) -> "Grid":
        """With ranges that hold nearly all of the target, if none were given."""
        if not self.open:
            return self
        points, weights = _pilot(design, key, control)
        ranges, bins = [], []
        for coordinate, most in zip(self.coordinates, self.bins, strict=True):
            levels = [_LEFT_OUT, 1 - _LEFT_OUT]
            values = np.clip(points[coordinate], -1e300, 1e300)
            low, high = np.quantile(values, levels, weights=weights, method="inverted_cdf")
            if design.proposal.discrete:  # as many whole numbers in each bin
                step = math.ceil((high - low + 1) / most)
                most = math.ceil((high - low + 1) / step)
                low, high = low - 0.5, low - 0.5 + most * step
            elif isinstance(design.target, Family):  # reach an end of the support that is near
                ends, margin = design.target.boxes()[:, :, coordinate], (high - low) / 10
                low = ends.min() if low - margin < ends.min() else low
                high = ends.max() if high + margin > ends.max() else high
            padding = max(0.5, 1e-6 * abs(low)) * (high - low <= 1e-12 * abs(low))
            ranges.append((low - padding, high + padding))
            bins.append(most)
        return Grid(self.coordinates, tuple(bins), np.array(ranges), open=False)

    def _target_density(self, design: Design, control: Control) -> Array:
        """What `density` should come to. It owes nothing to the samples, so it can expose them."""
        target, discrete = design.target, design.proposal.discrete
        (low, high), (bins,) = self.ranges[0], self.bins
        width = (high - low) / bins
        if not discrete:
            points = np.linspace(low, high, bins + 1)[:-1] + width / 2
        elif high - low <= _MAX_WHOLE_NUMBERS:
            points = np.arange(np.ceil(low), np.floor(high) + 1)
        else:
            raise IntractableError(f"the bins hold over {_MAX_WHOLE_NUMBERS:,} whole numbers")
        log_z = 0 if isinstance(target, Family) else log_constant(target, discrete, control)
        scores = scorer(target)(points[None], 0, control)[0]
        heights = np.where(np.isnan(scores), 0, np.exp(scores - log_z))
        if not discrete:
            return heights
        cells = np.minimum((points - low) / (high - low) * bins, bins - 1).astype(int)
        return np.asarray(np.bincount(cells, heights, bins) / width)

    def target_cost(self, design: Design) -> Cost:
        """Of `target_density`, for a target that is not unusually rough."""
        target, discrete = design.target, design.proposal.discrete
        if target.dimension > 1 or (isinstance(target, Family) and not discrete):
            return Cost(0, 0)
        return Cost(0.01 + _TARGET_POINTS * design.sample_seconds, _TARGET_BYTES)

    def histogram(
        self, design: Design, sums: Sums, control: Control
    ) -> tuple[Histogram, list[Problem]]:
        pairs = zip(self.ranges, self.bins, strict=True)
        edges = tuple(np.linspace(low, high, bins + 1) for (low, high), bins in pairs)
        exact, remarks = None, []
        with np.errstate(all="ignore"):
            volume = np.prod(np.ptp(self.ranges, axis=1) / self.bins)
            density = sums.cell_masses[0, 1:].reshape(self.bins) / volume
            try:
                if design.target.dimension == 1:
                    exact = self._target_density(design, control)
            except IntractableError as reason:
                message = f"The histogram cannot show the target to compare with, since {reason}."
                remarks.append(Problem("no_target_density", message, spoils=False))
        shown = edges if len(edges) > 1 else edges[0]
        return Histogram(self.coordinates, shown, density, exact), remarks


def _pilot(design: Design, key: int, control: Control) -> tuple[Array, Array | None]:
    """Points of the target, and their weights if they have any."""
    count = min(_PILOT_SAMPLES, max(100, _PILOT_NUMBERS // design.target.dimension), design.count)
    if isinstance(design.target, Family):
        return sampler(design.target)(max(count, 100), key, control), None
    outcome = Design(design.target, design.proposal, count, keep=True).run(key, control)
    assert outcome.samples is not None
    return outcome.samples, outcome.weights if outcome.sums.hits[0] else None


def _ranges(given: Any, count: int) -> Array:
    try:
        ranges = np.broadcast_to(np.asarray(given, float), (count, 2))
    except (TypeError, ValueError):
        raise SmcError(
            "histogram.range must be [low, high], or one such pair for each coordinate."
        ) from None
    if not all(1e-300 < high - low < math.inf for low, high in ranges.tolist()):
        raise SmcError("histogram.range must be finite, with each low below its high.")
    return ranges


def resolve_grid(request: Mapping[str, Any], dimension: int) -> Grid:
    for name in request:
        if name not in _FIELDS:
            raise SmcError(f"histogram has no field '{name[:60]}'.{did_you_mean(name, _FIELDS)}")
    bins, ranges, coordinates = map(request.get, _FIELDS)
    if coordinates is None:
        paired = isinstance(bins, list | tuple) and len(bins) == 2
        paired |= ranges is not None and np.shape(np.array(ranges, object)) == (2, 2)
        coordinates = (0, 1) if paired else (0,)
    chosen = tuple(
        check_count(f"With D = {dimension}, each of histogram.coordinates", k, 0, dimension - 1)
        for k in coordinates
    )
    if not 1 <= len(chosen) <= 2 or len(set(chosen)) < len(chosen):
        raise SmcError("histogram.coordinates must be one coordinate, or two different ones.")
    if not isinstance(bins, list | tuple):
        bins = [DEFAULT_BINS if bins is None else bins] * len(chosen)
    if len(bins) != len(chosen):
        raise SmcError("histogram.bins must be one number, or one for each coordinate.")
    counts = tuple(check_count("histogram.bins", count, 1, MAX_CELLS) for count in bins)
    if math.prod(counts) > MAX_CELLS:
        raise LimitError(
            f"histogram.bins make {math.prod(counts):,} cells; the limit is {MAX_CELLS:,}."
        )
    return Grid(
        chosen, counts, _ranges((0, 1) if ranges is None else ranges, len(chosen)), ranges is None
    )
