"""The one point that stands for a posterior: its medians, or those of its heaviest mode."""

from collections.abc import Callable

import numpy as np

from smc_engine.fitting.parameters import Space
from smc_engine.results import Array
from smc_engine.runtime.blocks import Tick
from smc_engine.sampling.proposals import Sample

_POOREST = 0.05  # of the posterior's mass; a point that is less dense than that stands for nothing
_MAX_CUTS = 6
# Twins tie but for Monte Carlo error, and a tie must go the same way on every seed.
_EVEN_SHARE, _EVEN_SEPARATION = 0.42, 0.04


def weighted_quantiles(row: Array, weights: Array, levels: list[float]) -> Array:
    return np.quantile(row, levels, weights=weights, method="inverted_cdf")


def _best_cut(row: Array, weights: Array) -> tuple[float, float]:
    """The place that best parts two clusters (Otsu 1979), and the share of variance between them."""
    order = np.argsort(row, kind="stable")
    values, shares = row[order] - row @ weights, weights[order]
    below, pull = shares.cumsum(), (values * shares).cumsum()
    between = pull**2 / (below * (1 - below)).clip(0.05)
    return row[order[between.argmax()]], between.max() / (values**2 @ shares + 1e-300)


def _heavier_half(points: Array, weights: Array, tick: Tick) -> Array:
    cuts = []
    for row in points:
        tick()
        cuts.append(_best_cut(row, weights))
    places, separations = np.transpose(cuts)
    chosen = np.argmax(separations > separations.max() - _EVEN_SEPARATION)
    lower = points[chosen] <= places[chosen]
    half = weights * (lower if weights[lower].sum() > _EVEN_SHARE else ~lower)
    return np.asarray(half / half.sum())


def central_point(
    space: Space, sample: Sample, medians: Array, height: Callable[[Array], float], tick: Tick
) -> tuple[Array, bool]:
    """Also whether it is at `medians`, the free parameters'. `height` is the log posterior density."""
    weights = sample.weights
    (least,) = weighted_quantiles(sample.log_target, weights, [_POOREST])
    point = space.points(medians[:, None])[:, 0]
    for cuts in range(_MAX_CUTS + 1):
        if np.isfinite(point).all() and not height(point) < least:
            return point, not cuts
        weights = _heavier_half(sample.points, weights, tick)
        point = np.array([weighted_quantiles(row, weights, [0.5])[0] for row in sample.points])
    # The proposal is a smooth copy of the posterior, and so outvotes a lucky likelihood estimate.
    return sample.points[:, (sample.log_target + sample.log_proposal).argmax()], False
