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
_FIRST_STEP = 4.0  # SciPy's is one unit long, so a unit is this many of those sds
_LEVEL = 0.05  # a slope in those units at which BFGS stops
_MAX_ITERATIONS = 200
# The difference is measured this many sds out, but no further than this along a logarithm or a logit.
_SPAN, _LONGEST_SPAN = 2.0, 1.0
_VARIANCE, _PATIENCE = 0.06, 4  # wanted of a run, which may take this many of the longest
_TOLERATED = 3.0  # times that variance
_HEIGHT_RUNS, _MAX_ROUNDS = 6, 6
# Beyond these the difference is not linear enough, and the guided likelihood is surveyed instead:
# a shift in sds, and the share of the curvature that would change an sd by a tenth.
_LONGEST_SHIFT, _MAX_BEND = 0.7, 0.17


class _LaplaceSearch(Search):
    """A point is dear, and cheapest next to the last one. So climbers go in turn, by SciPy's BFGS."""

    depth, enough, lengths = 4e-3, 4e-3, (1.0,)  # the approximation is smooth to about 1e-6
    fewest_climbers, more_climbers, draws_each = 2, 2, 6

    @property
    def seconds_each(self) -> float:
        assert self.objective.likelihood.guides
        return self.objective.likelihood.guides.cost(1).seconds

    def theta(self, point: Array) -> Array:
        return self.objective.parameters(point[:, None])[:, 0]

    def anchor(self, point: Array) -> bool:
        return self.objective.likelihood.anchor(self.theta(point), self.objective.meter)

    def measure(self, points: Array, rough: bool = False) -> Array:
        objective = self.objective
        logs = objective.likelihood.laplace(objective.parameters(points), objective.meter, rough)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def screen(self, points: Array) -> Array:
        return self.measure(points, rough=True)

    def examine(self, end: Place) -> Peak:
        self.anchor(end.point)
        return super().examine(end)

    def _ascend(self, origin: Array, peak: Place | None) -> Place | None:
        """Ends at the `peak`, if it comes onto its slopes. None if the origin has no mode."""
        from scipy import optimize  # a quarter of a second, which few requests need

        size, steps = len(origin), _SCALING_STEP * self.starts.widths
        self.anchor(origin)
        cross = np.hstack([np.zeros((size, 1)), np.diag(steps), -np.diag(steps)])
        height, *sides = self.heights(origin[:, None] + cross)
        if height == -np.inf:
            return None
        bends = abs(np.reshape(sides, (2, size)).sum(axis=0) - 2 * height)
        units = _FIRST_STEP * steps / np.sqrt(bends.clip(_SCALING_STEP**2, 1e12))
        difference, likelihood = _DIFFERENCE / _FIRST_STEP, self.objective.likelihood
        stencil = difference * units[:, None] * np.eye(size, size + 1, 1)

        def cost(offset: Array) -> tuple[float, Array]:
            points = (origin + units * offset)[:, None] + stencil
            thetas = self.objective.parameters(points)
            if likelihood.anchor(thetas[:, 0], self.objective.meter):
                found = likelihood.laplace(thetas, self.objective.meter)
                if np.isfinite(found).all():
                    self.note(points, found)
                    return -found[0], (found[0] - found[1:]) / difference
            return 1 - height, 0 * offset  # worse than the origin, so the line search turns back

        def watch(intermediate_result: Any) -> None:
            if joined(intermediate_result):
                raise StopIteration

        def joined(result: Any) -> bool:
            point = origin + units * result.x
            return bool(peak and peak.overlooks(point[None], -result.fun, self.depth)[0])

        options: Any = {
            "gtol": _LEVEL * _FIRST_STEP,
            "maxiter": _MAX_ITERATIONS,
            "hess_inv0": np.eye(size) / _FIRST_STEP**2,
        }
        with np.errstate(all="ignore"):
            result = optimize.minimize(
                cost, np.zeros(size), method="BFGS", jac=True, callback=watch, options=options
            )
        if peak and joined(result):
            return peak
        variances, axes = np.linalg.eigh(np.asarray(result.hess_inv))
        spread = units[:, None] * axes * np.sqrt(abs(variances))
        return self.surface.place(origin + units * result.x, -result.fun, spread)

    def climb(self, points: Array, heights: Array) -> None:
        for point in points.T:
            peak = max(self.ends, key=lambda end: end.height, default=None)
            if end := self._ascend(point, peak):
                self.ends.append(end)

    def _shift(self, peak: Peak) -> Array | None:
        """From Laplace's peak to the true one, in sds, if the difference is linear.

        Noise shows as a bend too, so the runs are repeated while that may be all there is.
        """
        lengths = abs(peak.spread[self.starts.bounded]).max(axis=0, initial=0)
        spans = _LONGEST_SPAN / lengths.clip(_LONGEST_SPAN / _SPAN)
        centre, offsets = peak.point[:, None], spans * peak.spread
        around = np.hstack([centre, centre + offsets, centre - offsets])
        laplace, slopes, bends = self.measure(around), [], []
        for rounds in range(1, _MAX_ROUNDS + 1):
            guided = self.objective.heights(around, self.random, common=True)
            if not np.isfinite([guided, laplace]).all():
                return None
            gaps = guided - laplace
            ahead, behind = (gaps[1:] - gaps[0]).reshape(2, -1)
            slopes.append((ahead - behind) / (2 * spans))
            bends.append((ahead + behind) / spans**2)
            excess = abs(np.mean(bends, axis=0)).max(initial=0) - _MAX_BEND
            if excess < 0:
                shift: Array = np.mean(slopes, axis=0)
                return shift if (abs(shift) < np.minimum(spans, _LONGEST_SHIFT)).all() else None
            if rounds > 1 and excess > 2 * math.sqrt(np.var(bends, axis=0, ddof=1).mean() / rounds):
                break
        return None

    def _add_particles(self, variance: float) -> bool:
        """If a run has too much."""
        if noisy := variance > _TOLERATED * _VARIANCE:
            self.objective.likelihood.aim(variance, _VARIANCE, patience=_PATIENCE)
        return noisy

    def correct(self, peak: Peak) -> Iterator[Peak]:
        """From Laplace's `peak`, at which the guide has been tried."""
        objective, likelihood = self.objective, self.objective.likelihood
        self._add_particles(likelihood.pilot_variance)
        objective.meter.expect(likelihood.cost(2 * len(peak.point) + _HEIGHT_RUNS).seconds, 0.9)
        self.anchor(peak.point)
        if (shift := self._shift(peak)) is not None:
            point = peak.point + peak.spread @ shift
            runs = np.tile(point[:, None], _HEIGHT_RUNS)
            logs = objective.heights(runs, self.random)
            if np.isfinite(logs).all() and self._add_particles(float(logs.var())):
                logs = objective.heights(runs, self.random)
            if np.isfinite(logs).all():
                yield replace(peak, point=point, log_likelihood=log_mean(logs))
                return
        axes = np.hstack([peak.spread, peak.flat])
        yield from noisy_peaks(objective, peak.point, axes, self.random, peak.ends)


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
