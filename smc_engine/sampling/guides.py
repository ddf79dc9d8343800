"""What steers one stage: a mixture like its target, which keeps small modes populated.

A narrow mode can hold almost no mass at low temperatures and much of it at the end. So a stage aims
at its target times a tilt that favours the mixture's small components. The weights undo the tilt.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array
from smc_engine.runtime.blocks import Tick, unwatched
from smc_engine.sampling.mixtures import (
    MAX_FULL_DIMENSION,
    Component,
    Mixture,
    fit_mixture,
    log_sum,
    normalized,
)

_LEAST_SHARE = 0.3  # of an even share of the particles, for each component
_MOST_FAVOUR, _MOST_GROWTH = 1e6, 6  # in all, and from one stage to the next
_MAX_PATCHES = 3
_EDGES = 0.06  # of a population, shared between the coordinates
_SURPRISE = 2.5  # the least excess of the target's log-density over the mixture's that counts


@dataclass(frozen=True)
class Guide:
    mixture: Mixture
    log_favours: Array  # a column, with a row for each component

    def log_tilt(self, points: Array, tick: Tick = unwatched) -> Array:
        """The favoured mixture's density over the plain one's."""
        if not self.log_favours.any():
            return np.zeros(points.shape[1])

        def tilt(distances: Array) -> Array:
            parts = self.mixture.log_parts(distances)
            return log_sum(parts + self.log_favours) - log_sum(parts)

        return self.mixture.each_point(tilt, points, tick)

    def stray_mass(self, points: Array, log_target: Array, before: Array) -> float:
        """The share of the target that moved points have found at the edges of those `before`."""
        edge = _EDGES / len(points)
        low, high = np.quantile(before, [edge, 1 - edge], axis=1, keepdims=True)
        outside = (points < low) | (points > high)
        odd = _outliers(log_target - self.mixture.log_density(points), _SURPRISE / 2)
        return float(normalized(-self.log_tilt(points))[odd & outside.any(axis=0)].sum())


def _outliers(surprise: Array, least: float) -> NDArray[np.bool_]:
    low, middle, high = np.quantile(surprise, [0.25, 0.5, 0.75])
    return np.asarray(surprise > middle + max(least, 3.5 * (high - low)))


def _full(part: Component) -> Component:
    return replace(part, factor=np.diag(part.factor)) if part.factor.ndim == 1 else part


def _patch(mixture: Mixture, points: Array, weights: Array, log_target: Array) -> Mixture | None:
    """Add a component where the target is far denser than the mixture, if it is anywhere.

    This finds a mode from a handful of points, which are too few to show in any moment.
    """
    parts = mixture.log_parts(mixture.distances(points))
    surprise = log_target - log_sum(parts)
    if not (odd := _outliers(surprise, _SURPRISE)).any():
        return None
    oddest, dimension = np.where(odd, surprise, -np.inf).argmax(), len(points)
    seed = replace(mixture.components[parts[:, oddest].argmax()], centre=points[:, [oddest]])
    odd &= seed.distances(points) < 3 * dimension + 6
    group = np.unique(points[:, odd], axis=1)
    patch = _full(replace(seed, centre=group.mean(axis=1, keepdims=True)))
    variance = (patch.distances(group).sum() / dimension + 0.5) / group.shape[1]
    patch = replace(patch, factor=math.sqrt(variance) * patch.factor)
    known = Mixture(mixture.shares, tuple(map(_full, mixture.components)))
    return known.blend(Mixture(np.ones(1), (patch,)), min(0.5, float(weights[odd].sum())))


def fit_guide(
    points: Array, log_weights: Array, log_target: Array, log_tilt: Array, tick: Tick
) -> Guide:
    """The weighted points follow the target times the previous stage's tilt."""
    tilted, weights = fit_mixture(points, log_weights, tick), normalized(log_weights)
    kept = weights > 1e-3 / len(weights)
    for _ in range(_MAX_PATCHES if len(points) <= MAX_FULL_DIMENSION else 0):
        tick()
        patched = _patch(tilted, points[:, kept], weights[kept], (log_target + log_tilt)[kept])
        if not patched:
            break
        tilted = patched
    if len(tilted.shares) == 1:
        return Guide(tilted, np.zeros((1, 1)))
    memberships = normalized(tilted.log_parts(tilted.distances(points)))
    shares = memberships @ normalized(log_weights - log_tilt) + 1e-300
    most = np.minimum(_MOST_FAVOUR * shares, _MOST_GROWTH * tilted.shares)
    wanted = np.maximum(shares, np.minimum(_LEAST_SHARE / len(shares), most))
    # Several components mean an awkward shape, whose gaps and ends only heavy tails will reach.
    parts = tuple(replace(part, df=max(2.0, len(points))) for part in tilted.components)
    return Guide(Mixture(shares, parts), np.log(wanted / shares)[:, None])
