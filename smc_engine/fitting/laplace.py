"""The peak of a likelihood that has a guide: climb Laplace's approximation, and then correct it.

The two differ by something nearly linear in θ, so a pair of guided runs along each axis measures it.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial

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
_CLOSELY, _ROUGHLY = 4e-3, 0.02  # left to gain, by the whole Hessian and by BFGS
_USUAL_ITERATIONS = 4
_SPAN = 2.0  # in sds: where the difference is measured
_LOSS = 0.01  # of height, that the noise in the correction is expected to cost
_TOLERATED, _MAX_ROUNDS = 2.0, 6  # while it costs this many times more, the runs are repeated
_PATIENCE = 4  # a run may take this many of the likelihood's longest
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

    surface = Surface(
        partial(_heights, objective), starts.bounded, starts.sizes, _DEPTH, _CLOSELY, (1.0,)
    )
    heights = surface.heights(points)
    best = [int(heights.argmax())]
    one = Climbers(surface, points.T[best], heights[best], _FIRST_PROBE * axes[None])
    for _ in one.climb(_CLOSELY if one.whole else _ROUGHLY):
        yield Peak.unsettled(one.points[0].copy(), Estimate(float(one.heights[0]), math.nan))
        anchor(one.points[0])
    anchor(one.points[0])
    return examine(one)


def corrected_peaks(
    objective: Objective, peak: Peak, random: np.random.Generator
) -> Iterator[Peak]:
    """From Laplace's `peak`, at which the guide has just been tried."""
    likelihood, point, size = objective.likelihood, peak.point, peak.spread.shape[1]
    wanted = 4 * _SPAN**2 * _LOSS / max(size, 3)  # of the difference at one place
    likelihood.aim(likelihood.pilot_variance, wanted, patience=_PATIENCE)
    objective.meter.expect(likelihood.cost(2 * size + _HEIGHT_RUNS).seconds, share=0.9)
    around = point[:, None] + _SPAN * np.hstack([peak.spread, -peak.spread])
    laplace, guided = _heights(objective, around), []
    for _ in range(_MAX_ROUNDS):
        guided.append(objective.heights(around, random))
        if not np.isfinite([laplace, guided[-1]]).all():
            break
        ahead, behind = (np.mean(guided, axis=0) - laplace).reshape(2, -1)
        slopes = (ahead - behind) / (2 * _SPAN)
        if abs(slopes).max(initial=0) > _LONGEST_SHIFT:
            break
        point = peak.point + peak.spread @ slopes
        logs = objective.heights(np.tile(point[:, None], _HEIGHT_RUNS), random)
        if not np.isfinite(logs).all():
            break
        yield replace(peak, point=point, log_likelihood=log_mean(logs))
        # The pilot's few runs can be far out, so the noise is judged anew.
        if (noise := logs.var(ddof=1) / len(guided)) > _TOLERATED * wanted:
            continue
        centre = logs.mean() - _heights(objective, point[:, None])[0] - slopes @ slopes
        bends, se = (ahead + behind - 2 * centre) / _SPAN**2, math.sqrt(3 * noise) / _SPAN**2
        if abs(bends).max(initial=0) < _MAX_BEND + 3 * se:
            return
        break
    yield from noisy_peaks(objective, point, np.hstack([peak.spread, peak.flat]), random, peak.ends)
