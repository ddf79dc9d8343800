"""The peak of a noisy likelihood, by rounds of runs and response surfaces.

Each round fits a surface to all nearby runs, and draws the next design from it as from a density. So
the design takes the peak's size and shape. The fit's own errors say when more runs would gain nothing.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from smc_engine.fitting.peaks import Peak
from smc_engine.fitting.polynomials import term_count
from smc_engine.fitting.search import Objective
from smc_engine.fitting.surfaces import WIDEST_BOUNDED, Surface
from smc_engine.results import Array, Estimate, Problem
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.sampling.tempering import log_mean

# The variance wanted of a run. Its log is low by half of that, which changes with θ and so distorts
# the surface. Short runs are made finer, since each round has a cost of its own.
_VARIANCE, _FINEST_VARIANCE, _SHORT_RUN_SECONDS = 0.12, 0.003, 1.5e-3
_PATIENCE, _HEIGHT_PATIENCE = 1.25, 6.0  # in longest runs: for a design, and for the peak's height
_CENTRE_RUNS, _COLLAPSED_VARIANCE = 6, 25.0  # measure the variance, which is this if one collapses
# A design's variance in that of the estimate: this many sds of a run, and where no ridge bends at
# least this. A wide design sees through the noise, but needs more terms.
_TEMPERATURE_IN_SDS, _LEAST_TEMPERATURE = 2.5, 0.5
# The peak is found once no more is to be expected than this, plus this share of a run's variance.
_GAIN, _GAIN_IN_VARIANCES = 0.04, 0.2
# The sds are rough if three standard errors pass a tenth. A polynomial then tends to misfit as well,
# so five are reported. The search aims lower, since it stops when an error happens to look small.
_ROUGH_SD_ERROR, _REPORTED_ERRORS, _WANTED_SD_ERROR = math.log(1.1) / 3, 5, math.log(1.1) / 4
# In longest runs: the work after which rough sds will do, then a flat direction, and then anything.
_PRECISE_WORK, _CURVED_WORK, _MAX_WORK, _MAX_ROUNDS = 55, 200, 400, 30
# Of the axes that are given: a design shrinks in one round, but grows in several.
_FIRST_STRETCH = 1.5
_FLAT = 5.0  # the least sd of a logarithm or a logit that more work could not make useful
_LOOSE = 1.0  # the sd of a logarithm or a logit, given the others, above which its bounds are tried
_LADDER, _LADDER_RUNS = np.array([-16, -8, -5, -3, -1.5, 0, 1.5, 3, 5, 8, 16]), 4  # by these steps
_UNMEASURED = Estimate(math.nan, math.nan)


class _Survey:
    """Of the coordinates that are `free`, and not at one of their `ends`."""

    def __init__(
        self,
        objective: Objective,
        point: Array,
        axes: Array,
        ends: Mapping[int, int],
        random: np.random.Generator,
    ) -> None:
        self.objective, self.point, self.ends, self.random = objective, point, ends, random
        space, self.free = objective.space, np.array([row not in ends for row in range(len(point))])
        self.bounded = np.array([space.bounds[name] > 0 for name in space.free])
        self.points, self.heights, self.variance = np.empty((len(point), 0)), np.empty(0), 0.0
        axes = axes / np.maximum(1, abs(axes[self.bounded]).max(axis=0, initial=0) / WIDEST_BOUNDED)
        offsets = axes @ random.standard_normal((axes.shape[1], self.batch))
        self.design = self.placed((point[:, None] + offsets)[self.free])
        self.surface: Surface | None = None
        self.sd_error = math.inf  # the largest relative standard error

    @property
    def batch(self) -> int:
        quadratic = math.comb(int(self.free.sum()) + 2, 2)
        return max(16 + round(1.2 * quadratic), len(self.heights) // 4)

    def placed(self, coordinates: Array, others: Array | None = None) -> Array:
        """Whole points, from columns of the free coordinates."""
        points = np.tile((self.point if others is None else others)[:, None], coordinates.shape[1])
        points[self.free] = coordinates
        return points

    def stretch(self, factor: float) -> None:
        self.design = factor * self.design + (1 - factor) * self.point[:, None]

    def run(self, points: Array) -> Array:
        logs = self.objective.heights(points, self.random)
        self.points, self.heights = np.hstack([self.points, points]), np.append(self.heights, logs)
        return logs

    def measure_height(self, runs: int) -> Estimate:
        logs = self.run(np.tile(self.point[:, None], runs))
        measured = float(logs.var(ddof=1)) + 1e-8 if logs.min() > -np.inf else _COLLAPSED_VARIANCE
        self.variance = measured**0.4 * (self.variance or measured) ** 0.6
        return log_mean(logs)

    def choose_particles(self) -> None:
        """Runs of different sizes differ in their bias, so a change drops the earlier ones."""
        likelihood, before = self.objective.likelihood, self.objective.likelihood.particles
        short = self.variance * likelihood.cost(1).seconds / _SHORT_RUN_SECONDS
        wanted = min(max(short, _FINEST_VARIANCE), _VARIANCE)
        if (first := len(self.heights) == _CENTRE_RUNS) or self.variance > 4 * _VARIANCE:
            self.variance = likelihood.aim(self.variance, wanted, 8, _PATIENCE)
        if first:
            self.stretch(max(_FIRST_STRETCH, self.variance**0.25))
        if likelihood.particles != before:
            self.points, self.heights = self.points[:, :0], self.heights[:0]

    def advance(self) -> Peak | None:
        """One round. Returns the surface's peak, if little is left to gain there."""
        least = _LEAST_TEMPERATURE * (self.surface.frame.straightness if self.surface else 1)
        meter, centre, self.surface = self.objective.meter, self.point[:, None], None
        meter.expect(self.objective.likelihood.cost(self.design.shape[1]).seconds, share=0.25)
        if np.mean(self.run(self.design) > -np.inf) < 0.8:
            self.stretch(0.4)
            return None
        moves = abs(self.points - centre)[self.bounded].max(axis=0, initial=0)
        kept = (self.heights > -np.inf) & (moves < 4 * WIDEST_BOUNDED)
        terms, sd = term_count(int(self.free.sum())), math.sqrt(self.variance)
        meter.spend(
            0.02 + 3e-9 * terms**2 * (terms + len(kept) / 20), 40 * terms * (terms + len(kept))
        )
        points, temperature = (
            self.points[self.free][:, kept],
            max(least, _TEMPERATURE_IN_SDS * sd, 0.05),
        )
        self.surface = surface = Surface(points, self.heights[kept], sd, temperature, self.random)
        self.point = self.placed(surface.frame.points(surface.top))[:, 0]
        self.design = self.placed(surface.design(self.batch, self.bounded[self.free], self.random))
        spread, flat = (self.placed(axes, 0 * self.point) for axes in surface.axes())
        found = surface.expected_gain < _GAIN + _GAIN_IN_VARIANCES * self.variance
        problems = () if flat.size else tuple(self.rough_sds(*surface.drawn_peaks()))
        return Peak(self.point, _UNMEASURED, spread, flat, found, self.ends, problems)

    def rough_sds(self, peaks: Array, sds: Array) -> Iterator[Problem]:
        """From the surface's peak and its draws', with the coordinates' sds at each."""
        space, step = self.objective.space, 1e-4 * sds[:, :1]
        names = [name for name, free in zip(space.free, self.free, strict=True) if free]
        ahead, behind = (space.values(self.placed(peaks + s))[0] for s in (step, -step))
        logs = np.log(sds * abs(space.rows(ahead - behind, names)) + 1e-300)
        errors = np.quantile(abs(logs[:, 1:] - logs[:, :1]), 0.68, axis=1)
        self.sd_error = errors.max()
        if self.sd_error > _ROUGH_SD_ERROR:
            factors = np.exp(np.minimum(_REPORTED_ERRORS * errors, math.log(100)))
            rough = [
                f"{k:.2f} for {name}" for name, k in zip(names, factors, strict=True) if k > 1.1
            ]
            yield Problem(
                "rough_sd",
                "The maximum is found, but its curvature is measured through Monte Carlo noise. An "
                f"sd may be off by a factor of up to {', '.join(rough)}. The posterior gives "
                "sounder intervals, above all along a ridge.",
                spoils=False,
            )

    def loose(self, peak: Peak) -> list[int]:
        """The coordinates that may be running out towards a bound."""
        precisions = np.linalg.norm(np.linalg.pinv(np.hstack([peak.spread, peak.flat])), axis=0)
        return np.flatnonzero(self.bounded & self.free & (precisions < 1 / _LOOSE)).tolist()

    def look_towards_bounds(self, row: int) -> "_Survey":
        """A new survey, if a coordinate is higher elsewhere or levels out towards a bound."""
        points = self.point[:, None] + np.outer(np.arange(len(self.point)) == row, _LADDER)
        heights = self.objective.heights(np.tile(points, _LADDER_RUNS), self.random)
        heights = heights.reshape(_LADDER_RUNS, -1).mean(axis=0)
        high = heights > heights.max() - _GAIN - 2.5 * math.sqrt(self.variance / _LADDER_RUNS)
        ends, chosen = dict(self.ends), int(heights.argmax())
        if high[0] != high[-1]:
            ends[row], chosen = (-1, 0) if high[0] else (1, -1)
        elif high[len(high) // 2]:
            return self
        axes = np.linalg.cholesky(np.atleast_2d(np.cov(self.design[self.free])))
        return _Survey(
            self.objective, points[:, chosen], self.placed(axes, 0 * self.point), ends, self.random
        )


def noisy_peaks(
    objective: Objective,
    point: Array,
    axes: Array,
    random: np.random.Generator,
    ends: Mapping[int, int] | None = None,
) -> Iterator[Peak]:
    """Better and better answers, of which only the last is final. `axes` are about an sd long."""
    survey, peak = _Survey(objective, point, axes, ends or {}, random), None
    likelihood, meter, started = objective.likelihood, objective.meter, objective.meter.spent
    looked_from = np.full(len(point), np.inf)
    for _ in range(_MAX_ROUNDS):
        yield Peak.unsettled(survey.point, survey.measure_height(_CENTRE_RUNS))
        if not survey.free.any():
            peak = Peak(survey.point, _UNMEASURED, axes[:, :0], axes[:, :0], True, survey.ends)
            break
        survey.choose_particles()
        peak, work = survey.advance(), (meter.spent - started) / likelihood.longest_run
        if work > _MAX_WORK:
            break
        if not peak or not survey.surface or survey.surface.expected_gain > 0.5 + survey.variance:
            continue
        if rows := [r for r in survey.loose(peak) if abs(peak.point[r] - looked_from[r]) > 1]:
            looked_from[rows[0]] = peak.point[rows[0]]
            survey = survey.look_towards_bounds(rows[0])
            peak = peak if survey.surface else None
            continue
        resolvable = abs(peak.flat[survey.bounded]).max(axis=0, initial=0) < _FLAT
        imprecise = not peak.flat.size and survey.sd_error > _WANTED_SD_ERROR
        enough = _CURVED_WORK if resolvable.any() else _PRECISE_WORK if imprecise else 0
        if peak.converged and work > enough:
            break
    likelihood.aim(survey.variance, _VARIANCE, 8, _HEIGHT_PATIENCE)
    meter.expect(likelihood.cost(ISLANDS).seconds, share=1)
    height = survey.measure_height(ISLANDS)
    if peak and peak.converged:
        yield replace(peak, log_likelihood=height)
    else:
        yield Peak.unsettled(survey.point, height)
