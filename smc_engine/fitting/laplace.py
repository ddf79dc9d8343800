"""The peak of a likelihood that has a guide: climb Laplace's approximation, and then correct it.

The two differ by something nearly linear in θ, so a pair of guided runs along each axis measures it.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from smc_engine.fitting.climbing import Climbers, Surface, newton_points
from smc_engine.fitting.peaks import Peak, examine
from smc_engine.fitting.search import Objective
from smc_engine.fitting.starts import Starts
from smc_engine.fitting.surveys import noisy_peaks
from smc_engine.results import Array, Estimate
from smc_engine.sampling.tempering import log_mean

_DEPTH = 4e-3  # Laplace's approximation is smooth to about 1e-6
_FIRST_PROBE = 0.03  # of an axis of the swarm
_ROUGHLY = 0.02
_USUAL_ITERATIONS = 4
_SPAN = 1.5  # in sds: where the difference is measured
_LOSS = 0.015  # of height, that the noise in the correction is expected to cost
_HEIGHT_RUNS = 8
# Beyond these the difference is not linear enough, and the guided likelihood is surveyed instead.
_LONGEST_SHIFT, _MAX_BEND = 1.0, 0.15  # in sds, and as a share of the curvature


def _heights(objective: Objective, points: Array) -> Array:
    logs = objective.likelihood.laplace(objective.parameters(points), objective.meter)
    return np.where(np.isfinite(logs), logs, -np.inf)


def laplace_peaks(
    objective: Objective, starts: Starts, points: Array, axes: Array
) -> Generator[Peak, None, Peak]:
    """Yields the way up from the best of `points`, and returns its end. `axes` are about an sd long."""
    guides, meter = objective.likelihood.guides, objective.meter
    assert guides
    meter.expect(guides.cost(_USUAL_ITERATIONS * newton_points(len(points))).seconds, share=0.6)

    def anchor(at: Array) -> None:
        guides.anchor(objective.parameters(at[:, None])[:, 0], meter)

    sizes = starts.scales + abs(starts.middle)
    surface = Surface.of(lambda points: _heights(objective, points), starts.bounded, sizes, _DEPTH)
    heights = surface.heights(points)
    best = [int(heights.argmax())]
    one = Climbers(surface, points.T[best], heights[best], _FIRST_PROBE * axes[None])
    for _ in one.climb(_ROUGHLY):
        yield Peak.unsettled(one.points[0].copy(), Estimate(float(one.heights[0]), math.nan))
        anchor(one.points[0])
    anchor(one.points[0])
    return examine(one)


def corrected_peaks(
    objective: Objective, peak: Peak, random: np.random.Generator
) -> Iterator[Peak]:
    """From Laplace's `peak`, at which the guide has just been tried."""
    likelihood, point, size = objective.likelihood, peak.point, peak.spread.shape[1]
    wanted = 4 * _SPAN**2 * _LOSS / max(size, 3)
    variance = likelihood.aim(likelihood.pilot_variance, wanted, patience=4)
    pairs = min(16, math.ceil(variance / wanted / 1.5) or 1)
    offsets = _SPAN * np.hstack([peak.spread, -peak.spread])
    around = np.column_stack([point[:, None] + offsets, point])
    objective.meter.expect(likelihood.cost(2 * size * pairs + _HEIGHT_RUNS).seconds, share=0.9)
    laplace = _heights(objective, around)
    guided = objective.heights(np.tile(around[:, :-1], pairs), random).reshape(pairs, -1)
    with np.errstate(invalid="ignore"):
        ahead, behind = (guided.mean(axis=0) - laplace[:-1]).reshape(2, -1)
        slopes, noise = (ahead - behind) / (2 * _SPAN), variance / pairs
        # Shrunk by what noise alone would give (James and Stein 1961).
        shift = slopes * max(0, 1 - size * noise / (2 * _SPAN**2) / (slopes @ slopes + 1e-300))
    if np.isfinite(slopes).all() and abs(shift).max(initial=0) < _LONGEST_SHIFT:
        point = point + peak.spread @ shift
        logs = objective.heights(np.tile(point[:, None], _HEIGHT_RUNS), random)
        centre = logs.mean() - _heights(objective, point[:, None])[0] - slopes @ shift
        bends, se = (ahead + behind - 2 * centre) / _SPAN**2, math.sqrt(3 * noise) / _SPAN**2
        if abs(bends).max(initial=0) < _MAX_BEND + 3 * se:
            yield replace(peak, point=point, log_likelihood=log_mean(logs))
            return
    yield from noisy_peaks(objective, point, np.hstack([peak.spread, peak.flat]), random, peak.ends)
