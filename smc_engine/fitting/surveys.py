"""The peak of a noisy likelihood, by Newton steps on fitted polynomials (Box and Wilson 1951).

Each survey regresses log-likelihoods around the current point, steps towards the fit's peak, and
stretches the design until the surface falls equally along every axis, by well more than the noise.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.fitting.peaks import Peak
from smc_engine.fitting.ridges import Ridge, negative_hessian, polynomial_terms
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Estimate
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.sampling.tempering import log_mean

_CENTRE_RUNS = 8
_MAX_CUBIC_DIMENSION = 5
# On the way, in a final survey, and in the runs that give the peak's height: the variance wanted of a
# log-likelihood, and how many of the likelihood's longest runs one may take for that.
_ROUGH, _FINE, _LAST = (0.3, 1.5), (0.06, 3.0), (0.05, 10.0)
_DEAD_VARIANCE = 25.0  # stands in where some runs collapse
_FINEST_VARIANCE, _CHEAP_SURVEY_SECONDS = 0.005, 0.4  # a cheap final survey is worth making finer
_LEAST_DEPTH, _DEPTH_IN_SDS = 0.6, 3.0
_LONGEST_AXIS = 0.8  # along a logarithm or a logit
_MAX_SURVEYS, _MAX_FINAL_SURVEYS = 25, 5
_WORK_IN_LONGEST_RUNS = 400  # after which a final survey is the last
_ROUGH_GAIN, _FINE_GAIN = 0.7, 0.1  # a survey that leaves less to gain is at the peak
_SCALED = 2.0  # and one whose axes change by a smaller factor had the right size
_OFF_RIDGE = 0.2  # of the depth: a design that strays less from a ridge had the right bend
_MAX_SHRINKAGE, _MAX_GROWTH = 0.2, 2.1
_REACHES = np.array([0.7, 1.5, 3, 8])  # of steps past the design, in its own units
_LOOSE = 1.0  # the sd of a logarithm or a logit above which its bounds are tried
_LADDER = np.array([-16, -8, -5, -3, -1.5, 0, 1.5, 3, 5, 8, 16])  # by these steps


@dataclass(frozen=True)
class _Quadratic:
    """In the design's units, along its own principal axes."""

    axes: Array
    turn: Array  # from the design's axes to these
    slopes: Array
    curvatures: Array  # positive at a peak
    se: float  # of a curvature, about

    def step(self, damping: float = 0) -> Array:
        step = self.slopes / (np.maximum(abs(self.curvatures), 2 * self.se) + damping)
        # A saddle has no slope to follow, so leave it by a whole unit.
        return np.where(self.convex & (abs(step) < 1), np.copysign(1, step), step)

    @property
    def convex(self) -> NDArray[np.bool_]:
        return self.curvatures < -3 * self.se

    @property
    def gain(self) -> float:
        return float(self.slopes @ self.step() / 2)


def survey_points(dimension: int, final: bool) -> int:
    terms = math.comb(dimension + 2, 2)
    cubic = final and dimension <= _MAX_CUBIC_DIMENSION
    return 40 + 4 * terms if cubic else 8 + (3 if final else 2) * terms


class _Surveyor:
    def __init__(
        self, objective: Objective, point: Array, axes: Array, random: np.random.Generator
    ) -> None:
        self.objective, self.point, self.axes, self.random = objective, point, axes, random
        self.bounded = np.array([objective.space.bounds[n] > 0 for n in objective.space.free])
        self.variance, self.centre = 0.0, np.empty(0)
        self.ends: dict[int, int] = {}
        self.ridge = self._next_ridge = Ridge(0 * point, 0 * point)
        self.off_ridge = 0.0  # how far the last design's ends fell for not following it

    def heights(self, offsets: Array, runs: int = 1) -> Array:
        points = np.tile(self.point[:, None] + self.ridge.offsets(offsets), runs)
        return self.objective.heights(points, self.random).reshape(runs, -1)

    def move(self, step: Array, axes: Array) -> Array:
        """Returns the axes as they lie there."""
        self.point = self.point + self.ridge.offsets(step[:, None])[:, 0]
        return self.ridge.carried(axes, step)

    @property
    def depth(self) -> float:
        """The curvature that the design aims for."""
        return max(_LEAST_DEPTH, _DEPTH_IN_SDS * math.sqrt(self.variance))

    def measure_centre(self, runs: int = _CENTRE_RUNS) -> Estimate:
        self.centre = logs = self.heights(np.zeros((len(self.point), 1)), runs)[:, 0]
        measured = float(logs.var(ddof=1)) if logs.min() > -np.inf else _DEAD_VARIANCE
        self.variance = math.sqrt(measured * (self.variance or measured))
        return log_mean(logs)

    def choose_particles(self, wanted: float, patience: float) -> None:
        depth = self.depth
        self.variance = self.objective.likelihood.aim(self.variance, wanted, 8, patience)
        self.stretch(self.axes * math.sqrt(self.depth / depth))

    def stretch(self, axes: Array) -> None:
        reach = abs(axes[self.bounded]).max(axis=0, initial=1e-300)
        self.axes = axes * np.minimum(1, _LONGEST_AXIS / reach)

    def survey(self, final: bool) -> _Quadratic | None:
        """None if a polynomial does not describe the surface at this scale.

        A `final` survey allows for skew, where the terms are few, and moves to its peak.
        """
        size = self.axes.shape[1]
        degree, pairs = (
            2 + (final and size <= _MAX_CUBIC_DIMENSION),
            survey_points(size, final) // 2,
        )
        half = self.random.standard_normal((size, pairs))
        radii = self.random.permutation(np.linspace(0.4 if degree == 3 else 0.8, 1.25, pairs))
        half *= np.sqrt(size / (half**2).sum(axis=0)) * radii
        design = np.hstack([half, -half, np.zeros((size, len(self.centre)))])
        heights = np.concatenate([self.heights(self.axes @ design[:, : 2 * pairs])[0], self.centre])
        if (alive := heights > -np.inf).mean() < 0.9:
            return None
        design, heights = design[:, alive], heights[alive] - heights.max()
        self._next_ridge, self.off_ridge = self.ridge.refitted(self.axes, design, heights)
        fitted = self._regress(self.axes, design, heights, degree)
        if degree == 3 and fitted and (shift := fitted.step()) @ shift < 0.6 * size:
            axes = self.move(fitted.axes @ shift, fitted.axes)
            return self._regress(axes, fitted.turn.T @ design - shift[:, None], heights, 3)
        return fitted

    def _regress(
        self, axes: Array, design: Array, heights: Array, degree: int
    ) -> _Quadratic | None:
        size, terms = len(design), polynomial_terms(design, degree)
        self.objective.meter.spend(1e-3 + 3e-10 * terms.size * len(terms), 3 * terms.nbytes)
        with np.errstate(over="ignore", invalid="ignore"):
            fitted = np.asarray(np.linalg.lstsq(terms.T, heights)[0], float)
            squares = np.sum((heights - fitted @ terms) ** 2)
            misfit = math.sqrt(squares / max(1, len(heights) - len(terms)))
            allowed = 2 * math.sqrt(self.variance) + 0.4 * heights.std() + 1e-3 * self.depth
        if not misfit <= allowed < math.inf:
            return None
        curvatures, turn = np.linalg.eigh(negative_hessian(fitted, size))
        se = max(2 * misfit / math.sqrt(len(heights)), 1e-4 * self.depth)
        return _Quadratic(axes @ turn, turn, turn.T @ fitted[1 : size + 1], curvatures, se)

    def follow(self, fitted: _Quadratic) -> bool:
        """Step, and stretch the axes. Returns whether the design had about the right shape already."""
        newton = fitted.step()
        if newton @ newton > 1.5 * len(newton):  # past the design, several lengths are tried
            damped = [fitted.step(np.linalg.norm(fitted.slopes).item() / r) for r in _REACHES]
            steps = np.array([0 * newton, *damped, newton / 2, newton, 2 * newton]).T
            newton = steps[:, self.heights(fitted.axes @ steps, 2).mean(axis=0).argmax()]
        axes, self.ridge = self.move(fitted.axes @ newton, fitted.axes), self._next_ridge
        bends = np.maximum(abs(fitted.curvatures), fitted.se) / self.depth
        self.stretch(axes * np.clip(bends**-0.5, _MAX_SHRINKAGE, _MAX_GROWTH))
        growth = np.linalg.norm(self.axes, axis=0) / np.linalg.norm(axes, axis=0)
        straight = self.off_ridge < _OFF_RIDGE * self.depth
        return straight and bool(abs(np.log(growth)).max() < math.log(_SCALED))

    def look_towards_bounds(self, fitted: _Quadratic) -> bool:
        """Move a loose coordinate to where it is higher, or fix it where it levels out at a bound."""
        spread = fitted.axes / np.sqrt(np.maximum(fitted.curvatures, fitted.se))
        sds, se = np.linalg.norm(spread, axis=1) * self.bounded, math.sqrt(self.variance / 4)
        for row in np.argsort(-sds)[: np.sum(sds > _LOOSE)].tolist():
            offsets = np.outer(np.arange(len(sds)) == row, _LADDER)
            points = np.tile(self.point[:, None] + offsets, _CENTRE_RUNS)
            heights = (
                self.objective.heights(points, self.random).reshape(-1, len(_LADDER)).mean(axis=0)
            )
            high = heights > heights.max() - _FINE_GAIN - 2 * se
            if high[0] != high[-1]:
                self.ends[row], chosen = (-1, 0) if high[0] else (1, -1)
            elif not high[len(high) // 2]:
                chosen = int(heights.argmax())
            else:
                continue
            self.point, self.ridge = self.point + offsets[:, chosen], Ridge(0 * sds, 0 * sds)
            free = [other for other in range(len(sds)) if other not in self.ends]
            self.axes = np.diag(np.linalg.norm(self.axes, axis=1) / 2)[:, free]
            return True
        return False


def noisy_peaks(
    objective: Objective,
    point: Array,
    axes: Array,
    random: np.random.Generator,
    ends: Mapping[int, int] | None = None,
) -> Iterator[Peak]:
    """Better and better answers, of which only the last is final. `axes` are about an sd long."""
    own, likelihood = _Surveyor(objective, point, axes, random), objective.likelihood
    own.stretch(axes)
    own.ends |= ends or {}
    fitted, finals, level, calm = None, 0, False, 0
    for _ in range(_MAX_SURVEYS):
        if not own.axes.size:
            break
        final = finals > 0 or calm > 0
        if own.variance:
            own.choose_particles(*_FINE if final else _ROUGH)
        runs = survey_points(own.axes.shape[1], final)
        if final and likelihood.cost(runs).seconds < _CHEAP_SURVEY_SECONDS:
            patience = _CHEAP_SURVEY_SECONDS / runs / likelihood.longest_run
            own.choose_particles(_FINEST_VARIANCE, patience)
        yield Peak.unsettled(own.point, own.measure_centre())
        objective.meter.expect(likelihood.cost(runs).seconds, share=0.6 if final else 0.2)
        if not (fitted := own.survey(final)):
            own.axes = own.axes * 0.4
            continue
        scaled, finals = own.follow(fitted), finals + final
        enough = _FINE_GAIN + 0.3 * own.variance if final else _ROUGH_GAIN + own.variance
        level = fitted.gain < enough and not fitted.convex.any()
        if final and objective.meter.spent > _WORK_IN_LONGEST_RUNS * likelihood.longest_run:
            break
        if final and level and own.look_towards_bounds(fitted):
            fitted, finals, calm = None, 0, 0
        elif (final and level and (scaled or finals > 2)) or finals == _MAX_FINAL_SURVEYS:
            break
        else:
            calm += level
    own.choose_particles(*_LAST)
    height = own.measure_centre(ISLANDS)
    if not own.axes.size:
        yield Peak(own.point, height, own.axes, own.axes, True, own.ends)
    elif fitted and level and finals:
        curved = fitted.curvatures > 2 * fitted.se
        spread = fitted.axes[:, curved] / np.sqrt(fitted.curvatures[curved])
        yield Peak(own.point, height, spread, fitted.axes[:, ~curved], True, own.ends)
    else:
        yield Peak.unsettled(own.point, height)
