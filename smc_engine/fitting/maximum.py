"""The maximum of a likelihood that may be noisy, by Newton steps on fitted quadratic surfaces.

Each round regresses log-likelihoods around the current point on a quadratic (Box and Wilson 1951),
steps towards its peak, and stretches the design until the surface falls equally along every axis.
The fall is kept well above the filter's noise, or for an exact likelihood just above rounding.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from smc_engine.fitting.search import Objective
from smc_engine.results import Array

_CENTRE_RUNS = 10
_MAX_CUBIC_DIMENSION = 5
_ROUGH_VARIANCE, _FINE_VARIANCE, _FINEST_VARIANCE = 0.36, 0.12, 0.01
_CHEAP_RUN_SECONDS = 0.015  # up to which the finest variance is worth having
_LONGEST_ANGLE = 0.2  # of an axis along a coordinate that is folded at both ends


@dataclass(frozen=True)
class Peak:
    point: Array
    # Columns whose outer products sum to the inverse information. Those of `flat` are left out.
    spread: Array
    flat: Array  # the directions in which no curvature was found, as columns
    converged: bool


@dataclass(frozen=True)
class _Surface:
    """A quadratic in the design's units, along its own principal axes."""

    axes: Array
    turn: Array  # from the design's axes to these
    slopes: Array
    curvatures: Array  # positive at a peak
    doubt: float  # about the standard error of a curvature

    def step(self, damping: float = 0) -> Array:
        step = self.slopes / (np.maximum(abs(self.curvatures), 2 * self.doubt) + damping)
        # A saddle has no slope to follow, so leave it by a whole unit.
        leave = (self.curvatures < -3 * self.doubt) & (abs(step) < 1)
        return np.where(leave, np.copysign(1, step), step)

    @property
    def gain(self) -> float:
        return float(self.slopes @ self.step() / 2)


def survey_points(dimension: int, final: bool) -> int:
    terms = math.comb(dimension + 2, 2)
    return 12 + (60 + 4 * terms if final else 5 * terms // 2)


class _Climb:
    def __init__(self, objective: Objective, point: Array, random: np.random.Generator) -> None:
        self.objective, self.point, self.random = objective, point, random
        self.exact, self.size = objective.likelihood.exact, len(point)
        self.height, self.variance = -math.inf, 0.0

    def heights(self, offsets: Array, runs: int = 1) -> Array:
        points = np.tile(self.point[:, None] + offsets, runs)
        logs = self.objective.score(points, self.random)[1]
        return np.asarray(logs.reshape(runs, -1).mean(axis=0))

    @property
    def depth(self) -> float:
        """The curvature that the design aims for."""
        if self.exact:
            return max(1e-4, 1e-10 * abs(self.height))
        return max(0.3, 4 * math.sqrt(self.variance))

    def measure_centre(self) -> Array:
        logs = self.heights(np.zeros((self.size, 1 if self.exact else _CENTRE_RUNS)))
        if len(alive := logs[logs > -np.inf]):
            self.height = float(alive.mean())
        if not self.exact:
            measured = float(alive.var(ddof=1)) if len(alive) == len(logs) else 25.0
            self.variance = math.sqrt(measured * (self.variance or measured))
        return alive

    def first_axes(self) -> Array:
        """Along each coordinate, about the step at which the surface bends by `depth`."""
        lengths = np.empty(self.size)
        ladder = 3.0 ** np.arange(-24 if self.exact else -9, 2)
        for row, unit in enumerate(np.eye(self.size)):
            steps = ladder * (abs(self.point[row]) or 1.0)
            both = self.heights(np.outer(unit, np.concatenate([steps, -steps]))).reshape(2, -1)
            gentle = np.flatnonzero(abs(both.sum(axis=0) - 2 * self.height) < 2 * self.depth)
            lengths[row] = steps[gentle.max(initial=0)]
        return np.diag(lengths)

    def confine(self, axes: Array) -> Array:
        periodic = np.array(list(self.objective.space.bounds.values())) == 2
        reach = np.abs(axes[periodic]).max(axis=0, initial=1e-300)
        return np.asarray(axes * np.minimum(1, _LONGEST_ANGLE / reach))

    def survey(self, axes: Array, final: bool) -> _Surface | None:
        """None if a polynomial does not describe the surface at this scale.

        A `final` survey of a noisy likelihood is wide, so it allows for skew and moves to its peak.
        """
        size, degree = self.size, 3 if final and self.size <= _MAX_CUBIC_DIMENSION else 2
        pairs = survey_points(size, final) // 2
        half = self.random.standard_normal((size, pairs))
        radii = self.random.permutation(np.linspace(0.4 if degree == 3 else 0.8, 1.25, pairs))
        half *= np.sqrt(size / (half**2).sum(axis=0)) * radii
        centre = self.measure_centre()
        design = np.hstack([half, -half, np.zeros((size, len(centre)))])
        heights = np.concatenate([self.heights(axes @ design[:, : 2 * pairs]), centre])
        alive = heights > -np.inf
        if alive.mean() < (1 if self.exact else 0.9):
            if self.exact and heights.max() > self.height:
                self.point = self.point + axes @ design[:, heights.argmax()]
            return None
        design, heights = design[:, alive], heights[alive] - self.height
        surface = self.regress(axes, design, heights, degree)
        if degree == 3 and surface and (shift := surface.step()) @ shift < 0.6 * size:
            self.point = self.point + surface.axes @ shift
            design = surface.turn.T @ design - shift[:, None]
            return self.regress(surface.axes, design, heights, degree)
        return surface

    def regress(self, axes: Array, design: Array, heights: Array, degree: int) -> _Surface | None:
        size, (rows, columns) = self.size, np.triu_indices(self.size)
        terms = np.array(
            [
                design[list(factors)].prod(axis=0)
                for order in range(degree + 1)
                for factors in itertools.combinations_with_replacement(range(size), order)
            ]
        )
        self.objective.meter.spend(1e-3 + 3e-10 * terms.size * len(terms), 3 * terms.nbytes)
        with np.errstate(over="ignore", invalid="ignore"):
            fitted = np.linalg.lstsq(terms.T, heights)[0]
            misfit = math.sqrt(
                np.sum((heights - fitted @ terms) ** 2) / (len(heights) - len(terms))
            )
            allowed = 2 * math.sqrt(self.variance) + 0.4 * heights.std() + 1e-3 * self.depth
        if not misfit <= allowed < math.inf:
            return None
        hessian = np.zeros((size, size))
        hessian[rows, columns] = fitted[size + 1 :][: len(rows)]
        curvatures, turn = np.linalg.eigh(-hessian - hessian.T)
        doubt = max(2 * misfit / math.sqrt(len(heights)), 1e-4 * self.depth)
        return _Surface(axes @ turn, turn, turn.T @ fitted[1 : size + 1], curvatures, doubt)

    def step(self, surface: _Surface) -> None:
        """Within the design the surface is trusted. Past it, steps of several lengths are tried."""
        newton = surface.step()
        if self.exact or newton @ newton > 1.5 * self.size:
            reaches = 4.0 ** np.arange(-1, 9) if self.exact else np.array([0.7, 1.5, 3, 8])
            damped = [surface.step(np.linalg.norm(surface.slopes).item() / r) for r in reaches]
            steps = np.array([0 * newton, *damped, newton / 2, newton, 2 * newton]).T
            newton = steps[:, self.heights(surface.axes @ steps, 1 if self.exact else 2).argmax()]
        self.point = self.point + surface.axes @ newton

    def choose_particles(self, fine: bool) -> None:
        likelihood = self.objective.likelihood
        wanted = _FINE_VARIANCE if fine else _ROUGH_VARIANCE
        self.variance = likelihood.aim(self.variance, wanted, 4, patience=4 if fine else 1)
        if fine and likelihood.cost(1).seconds < _CHEAP_RUN_SECONDS:
            patience = _CHEAP_RUN_SECONDS / likelihood.longest_run
            self.variance = likelihood.aim(self.variance, _FINEST_VARIANCE, 8, patience)


def climb(objective: Objective, start: Array, random: np.random.Generator) -> Peak:
    """`start` is a point of a folded space, with a likelihood above zero."""
    walker, meter, likelihood = (
        _Climb(objective, start, random),
        objective.meter,
        objective.likelihood,
    )
    exact, size = walker.exact, len(start)
    meter.expect(likelihood.cost(12 * survey_points(size, False)).seconds + 0.02, share=0.3)
    walker.measure_centre()
    axes, surface = walker.first_axes(), None
    final, level_rounds, final_rounds = False, 0, 0
    for _ in range(200 if exact else 40):
        depth = walker.depth
        if surface and not final_rounds:
            walker.choose_particles(final)
        axes = walker.confine(axes * math.sqrt(walker.depth / depth))
        if (abs(axes).max(axis=1) < 1e-14 * abs(walker.point)).any():  # a cliff or a spike
            return _peak(walker.point, None, False)
        if final:
            meter.expect(likelihood.cost(survey_points(size, True) + 30).seconds, share=0.8)
        if not (surface := walker.survey(axes, final)):
            axes = axes * 0.4
            continue
        walker.step(surface)
        bends = np.maximum(abs(surface.curvatures), surface.doubt) / walker.depth
        axes = surface.axes * np.clip(bends**-0.5, 0.03 if exact else 0.2, 10 if exact else 2)
        close = 1e-4 * walker.depth if exact else 0.1 + 0.3 * walker.variance if final else 0.7
        level = surface.gain < close and surface.curvatures.min() > -3 * surface.doubt
        level_rounds, final_rounds = (level_rounds + 1) * level, final_rounds + final
        growth = np.linalg.norm(walker.confine(axes), axis=0) / np.linalg.norm(surface.axes, axis=0)
        # Along a flat direction the design would grow for ever.
        scaled = abs(np.log(growth)).max() < 0.6 or level_rounds > (4 if exact else 2 - final)
        if (level and scaled and (final or exact)) or final_rounds == 5:
            # Only a few more runs follow, for the peak's height.
            likelihood.aim(walker.variance, _FINEST_VARIANCE, 8, patience=8)
            return _peak(walker.point, surface, level)
        if level and scaled:
            final, level_rounds = True, 0
    return _peak(walker.point, surface, False)


def _peak(point: Array, surface: _Surface | None, converged: bool) -> Peak:
    if surface is None:
        return Peak(point, np.zeros((len(point), 0)), np.diag(1e-3 * abs(point) + 1e-9), False)
    curved = surface.curvatures > 2 * surface.doubt
    spread = surface.axes[:, curved] / np.sqrt(surface.curvatures[curved])
    return Peak(point, spread, surface.axes[:, ~curved], converged)
