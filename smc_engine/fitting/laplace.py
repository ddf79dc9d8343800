"""The peak of a likelihood that has a guide: climb Laplace's approximation, and then correct it.

The two differ by something nearly linear in θ, so a pair of guided runs along each axis measures it.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from smc_engine.fitting.newton import Place
from smc_engine.fitting.peaks import Peak
from smc_engine.fitting.search import Objective
from smc_engine.fitting.smooth import Search
from smc_engine.fitting.starts import Starts
from smc_engine.fitting.surveys import noisy_peaks
from smc_engine.results import Array, Estimate
from smc_engine.sampling.tempering import log_mean

_FIRST_ANCHORS = 4  # draws that are tried for a first mode
_SCALING_STEP = 0.03  # of the starts' widths
# In sds, given the other coordinates. From so near an anchor, one Newton step finds the mode.
_DIFFERENCE = 2e-4
_LEVEL = 0.03  # a slope in those units at which BFGS stops
_MAX_ITERATIONS, _MAX_LEGS = 100, 4
_STALE = 3.0  # a leg's scales no longer fit once it has gained this much for each observation
_SPAN = 2.0  # in sds: where the difference is measured
_LOSS = 0.01  # of height, that the noise in the correction is expected to cost
_TOLERATED, _MAX_ROUNDS = 2.0, 6  # while it costs this many times more, the runs are repeated
_PATIENCE = 4  # a run may take this many of the likelihood's longest
_HEIGHT_RUNS = 8
# Beyond these the difference is not linear enough, and the guided likelihood is surveyed instead.
_LONGEST_SHIFT, _MAX_BEND = 1.0, 0.15  # in sds, and as a share of the curvature


class _LaplaceSearch(Search):
    """A point is dear, and cheapest next to the last one. So climbers go in turn, by SciPy's BFGS."""

    depth, enough, lengths = 4e-3, 4e-3, (1.0,)  # the approximation is smooth to about 1e-6
    fewest_climbers = more_climbers = 2

    @property
    def seconds_each(self) -> float:
        assert self.objective.likelihood.guides
        return self.objective.likelihood.guides.cost(1).seconds

    def theta(self, point: Array) -> Array:
        return self.objective.parameters(point[:, None])[:, 0]

    def anchor(self, point: Array) -> bool:
        return self.objective.likelihood.anchor(self.theta(point), self.objective.meter)

    def measure(self, points: Array) -> Array:
        objective = self.objective
        logs = objective.likelihood.laplace(objective.parameters(points), objective.meter)
        return np.where(np.isfinite(logs), logs, -np.inf)

    screen = measure

    def examine(self, end: Place) -> Peak:
        self.anchor(end.point)
        return super().examine(end)

    def _ascend(self, origin: Array, height: float, peak: Place | None) -> Place:
        """Ends at the `peak`, if it comes onto its slopes."""
        from scipy import optimize  # a quarter of a second, which few requests need

        size, steps = len(origin), _SCALING_STEP * self.starts.widths
        self.anchor(origin)
        sides = self.heights(origin[:, None] + np.hstack([np.diag(steps), -np.diag(steps)]))
        bends = abs(sides[:size] + sides[size:] - 2 * height).clip(_SCALING_STEP**2, 1e12)
        sds = steps / np.sqrt(bends)
        stencil = _DIFFERENCE * sds[:, None] * np.eye(size, size + 1, 1)

        def cost(offset: Array) -> tuple[float, Array]:
            point = origin + sds * offset
            found = self.heights(point[:, None] + stencil) if self.anchor(point) else [-np.inf]
            if not np.isfinite(found).all():
                return (
                    1 - height,
                    0 * offset,
                )  # worse than the origin, so the line search turns back
            return -found[0], (found[0] - found[1:]) / _DIFFERENCE

        def watch(intermediate_result: Any) -> None:
            if joined(intermediate_result):
                raise StopIteration

        def joined(result: Any) -> bool:
            point = origin + sds * result.x
            return bool(peak and peak.overlooks(point[None], -result.fun, self.depth)[0])

        options = {"gtol": _LEVEL, "maxiter": _MAX_ITERATIONS}
        with np.errstate(all="ignore"):
            result = optimize.minimize(
                cost, np.zeros(size), method="BFGS", jac=True, callback=watch, options=options
            )
        if peak and joined(result):
            return peak
        variances, axes = np.linalg.eigh(result.hess_inv)
        spread = sds[:, None] * axes * np.sqrt(abs(variances))
        return self.surface.place(origin + sds * result.x, -result.fun, spread)

    def climb(self, points: Array, heights: Array) -> None:
        for point, height in zip(points.T, heights, strict=True):
            peak = max(self.ends, key=lambda end: end.height, default=None)
            self.ends.append(self._ascend(point, height, peak))

    def correct(self, peak: Peak) -> Iterator[Peak]:
        """From Laplace's `peak`, at which the guide has been tried."""
        objective, random, likelihood = self.objective, self.random, self.objective.likelihood
        point, size = peak.point, peak.spread.shape[1]
        wanted = 4 * _SPAN**2 * _LOSS / max(size, 3)  # of the difference at one place
        likelihood.aim(likelihood.pilot_variance, wanted, patience=_PATIENCE)
        objective.meter.expect(likelihood.cost(2 * size + _HEIGHT_RUNS).seconds, share=0.9)
        self.anchor(point)
        around = point[:, None] + _SPAN * np.hstack([peak.spread, -peak.spread])
        laplace, guided = self.measure(around), []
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
            centre = logs.mean() - self.measure(point[:, None])[0] - slopes @ slopes
            bends, se = (ahead + behind - 2 * centre) / _SPAN**2, math.sqrt(3 * noise) / _SPAN**2
            if abs(bends).max(initial=0) < _MAX_BEND + 3 * se:
                return
            break
        axes = np.hstack([peak.spread, peak.flat])
        yield from noisy_peaks(objective, point, axes, random, peak.ends)


def guided_peaks(
    objective: Objective, starts: Starts, random: np.random.Generator
) -> Generator[Peak, None, bool]:
    """Better and better answers. Returns whether the guide held, and only then is the last final."""
    search, likelihood, peak = _LaplaceSearch(objective, starts, random), objective.likelihood, None
    if not any(map(search.anchor, starts.draw(_FIRST_ANCHORS, random).T)):
        return False
    for peak in search.peaks():
        yield replace(peak, log_likelihood=Estimate(peak.log_likelihood.value, math.nan))
        theta = search.theta(peak.point)
        if not (peak.converged and likelihood.try_guide(theta, random, objective.meter)):
            likelihood.drop_guide()
            return False
    if peak:
        yield from search.correct(peak)
    return bool(peak)
