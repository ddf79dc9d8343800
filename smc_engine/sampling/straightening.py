"""Changes of coordinates that bring a distribution closer to a normal one. Points are columns.

In a funnel, one coordinate sets the logarithm of the others' scale. No mixture follows that all the
way down the neck, but a regression on the part that has been seen does. Nor can a mixture give each
of many coordinates a long tail of its own, as Johnson's (1949) sinh transformation does.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array
from smc_engine.runtime.blocks import Tick
from smc_engine.sampling.mixtures import MAX_FULL_DIMENSION

MAX_FUNNEL_DIMENSION = 100  # the regressions' work grows as its cube
_MAX_FUNNELS = 3
_LEAST_SLOPE = 0.2  # of a log scale, over one sd of the coordinate that sets it
_LESSER_SLOPE = 0.25  # of the steepest; a coordinate below it is not part of the funnel
_LEAST_GAIN = 0.15  # in mean log-density, for which a change of coordinates is worth its cost
_REACH = 12.0  # in sds of that coordinate; scales change no further, and so stay within floats
_REWEIGHTINGS = 8
_FITTED_LEVELS = (0.0082, 0.1151, 0.5, 0.8849, 0.9918)  # a normal's, at steps of 1.2 sds
_MAX_ARGUMENT = 20.0  # of sinh, beyond which it goes on as a straight line, and so stays finite
_LEAST_EVIDENCE = 10.0  # in log-likelihood, for a coordinate's tails to be changed


@dataclass(frozen=True)
class _Funnel:
    """z = (u - links u - offsets) / exp(slopes × u[driver]), where u is the standardized point."""

    centre: Array
    scale: Array
    driver: int
    links: Array  # strictly triangular, in some order that starts with the driver
    offsets: Array
    slopes: Array

    def _log_scales(self, points: Array) -> Array:
        return np.asarray(self.slopes * points[self.driver].clip(-_REACH, _REACH))

    def _log_volume(self, log_scales: Array) -> Array:
        return np.asarray(log_scales.sum(axis=0) + np.log(self.scale).sum())

    def straighten(self, points: Array) -> tuple[Array, Array]:
        standard = (points - self.centre) / self.scale
        log_scales = self._log_scales(standard)
        residuals = standard - self.links @ standard - self.offsets
        return residuals * np.exp(-log_scales), self._log_volume(log_scales)

    def restore(self, points: Array) -> tuple[Array, Array]:
        log_scales = self._log_scales(points)
        mixing = np.linalg.inv(np.eye(len(points)) - self.links)
        standard = mixing @ (points * np.exp(log_scales) + self.offsets)
        return self.centre + self.scale * standard, self._log_volume(log_scales)


@dataclass(frozen=True)
class _Tails:
    """x = centre + scale × sinh(z) in some rows. With the right z, the tails are long and uneven."""

    rows: NDArray[np.intp]
    centre: Array
    scale: Array

    def _with_rows(self, points: Array, rows: Array, slopes: Array) -> tuple[Array, Array]:
        points = points.copy()
        points[self.rows] = rows
        return points, np.log(self.scale * slopes).sum(axis=0)

    def straighten(self, points: Array) -> tuple[Array, Array]:
        standard = (points[self.rows] - self.centre) / self.scale
        inner = np.arcsinh(standard).clip(-_MAX_ARGUMENT, _MAX_ARGUMENT)
        slopes = np.cosh(inner)
        return self._with_rows(points, inner + (standard - np.sinh(inner)) / slopes, slopes)

    def restore(self, points: Array) -> tuple[Array, Array]:
        inner = (own := points[self.rows]).clip(-_MAX_ARGUMENT, _MAX_ARGUMENT)
        halves = np.exp(inner) / 2  # NumPy's sinh and cosh are slow
        slopes = halves + 0.25 / halves
        standard = 2 * halves - slopes + slopes * (own - inner)
        return self._with_rows(points, self.centre + self.scale * standard, slopes)


@dataclass(frozen=True)
class Straightening:
    """Both ways also give the log volume in the original space of a unit of the straightened one."""

    steps: tuple[_Funnel | _Tails, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.steps)

    def straighten(self, points: Array) -> tuple[Array, Array]:
        total = np.zeros(points.shape[1])
        for step in self.steps:
            points, log_volume = step.straighten(points)
            total += log_volume
        return points, total

    def restore(self, points: Array) -> tuple[Array, Array]:
        total = np.zeros(points.shape[1])
        for step in self.steps[::-1]:
            points, log_volume = step.restore(points)
            total += log_volume
        return points, total


def _log_size_slopes(residuals: Array, standard: Array, weights: Array) -> Array:
    """Of each residual's log size (rows) on each coordinate (columns)."""
    sizes = np.log(np.abs(residuals) + 1e-300)
    return np.asarray((sizes * weights) @ standard.T)


def _regress(row: Array, earlier: Array, driver: Array, weights: Array) -> tuple[Array, float]:
    """Maximum likelihood for a normal whose mean is linear in `earlier`, and log sd in `driver`."""
    slope, ridge = 0.0, 1e-10 * np.eye(len(earlier))
    for _ in range(_REWEIGHTINGS):
        precisions = weights * np.exp(-2 * slope * driver)
        weighted = earlier * (precisions / precisions.sum())
        coefficients = np.linalg.solve(weighted @ earlier.T + ridge, weighted @ row)
        squares = precisions * (row - coefficients @ earlier) ** 2 + 1e-300
        squares /= squares.sum()
        pull = squares @ driver
        change = float(np.clip(pull / (2 * (squares @ driver**2 - pull**2) + 1e-9), -0.5, 0.5))
        slope += change
        if abs(change) < 0.005:
            break
    return coefficients, slope


def _log_sds(points: Array, weights: Array) -> Array:
    return np.asarray(np.log((points - (points @ weights)[:, None]) ** 2 @ weights + 1e-300) / 2)


def _log_volume(points: Array, weights: Array) -> float:
    """Of the normal distribution that fits best."""
    if not 1 < len(points) <= MAX_FULL_DIMENSION:
        return float(_log_sds(points, weights).sum())
    return float(np.linalg.slogdet(np.cov(points, aweights=weights, ddof=0))[1] / 2)


def _fit_tails(points: Array, weights: Array, tick: Tick) -> _Tails | None:
    """Match five quantiles of each row, and keep the rows that become clearly more normal."""
    rows = []
    for row, values in enumerate(points):
        tick()
        low, lower, middle, higher, high = np.quantile(
            values, _FITTED_LEVELS, weights=weights, method="inverted_cdf"
        )
        if not low < lower < higher < high:
            continue
        # z rises by `step` from each quantile to the next, and is `shift` at the middle one.
        skew = 0.95 * (high + low - 2 * middle) / (high - low)
        length = max(1.001, (high - low) / (higher - lower) / 2)
        step = max(math.acosh(length), math.atanh(min(abs(skew) / 0.9, 0.999)))
        shift = math.atanh(skew / math.tanh(step))
        scale = (high - low) / (2 * math.sinh(2 * step) * math.cosh(shift))
        standard = (values - (centre := middle - scale * math.sinh(shift))) / scale
        before, after = _log_sds(np.array([standard, np.arcsinh(standard)]), weights)
        gain = before - after - np.log1p(standard**2) @ weights / 2
        if gain > _LEAST_EVIDENCE * (weights @ weights):
            rows.append((row, centre, scale))
    if not rows:
        return None
    chosen, centres, scales = np.transpose(rows)
    return _Tails(chosen.astype(np.intp), centres[:, None], scales[:, None])


def _fit_funnel(points: Array, weights: Array, tick: Tick) -> _Funnel | None:
    size, centre = len(points), (points @ weights)[:, None]
    if not 1 < size <= MAX_FUNNEL_DIMENSION:
        return None
    scale = np.sqrt((points - centre) ** 2 @ weights + 1e-200)[:, None]
    standard = (points - centre) / scale
    precision = np.linalg.inv((standard * weights) @ standard.T + 1e-10 * np.eye(size))
    effects = _log_size_slopes(precision @ standard, standard, weights) * (1 - np.eye(size))
    if np.abs(effects).max() < max(_LEAST_SLOPE, 5 * np.linalg.norm(weights)):
        return None
    driver = int((effects**2).sum(axis=0).argmax())
    # What the others gather around, such as a group's mean, narrows least and must come first.
    narrowing = np.abs(_log_size_slopes(standard, standard[[driver]], weights)[:, 0])
    narrowing[driver] = -1
    order: NDArray[np.intp] = np.argsort(narrowing)
    links, (offsets, slopes) = np.zeros((size, size)), np.zeros((2, size, 1))
    setting = standard[driver].clip(-_REACH, _REACH)
    for place, row in enumerate(order[1:], 1):
        tick()
        earlier = np.vstack([standard[order[:place]], np.ones(len(weights))])
        coefficients, slopes[row, 0] = _regress(standard[row], earlier, setting, weights)
        links[row, order[:place]], offsets[row] = coefficients[:-1], coefficients[-1]
    # Left alone, the other coordinates gain no chance links, which would bend a second funnel.
    narrows = np.abs(slopes) > _LESSER_SLOPE * np.abs(slopes).max()
    links, offsets, slopes = links * narrows, offsets * narrows, slopes * narrows
    return _Funnel(centre, scale, driver, links, offsets, slopes)


def fit_straightening(points: Array, weights: Array, tick: Tick) -> Straightening:
    """It is empty unless it brings the weighted points clearly closer to a normal distribution."""
    steps: list[_Funnel | _Tails] = []
    least = _LEAST_GAIN + 3 * len(points) * float(weights @ weights)
    for fit, most in ((_fit_funnel, _MAX_FUNNELS), (_fit_tails, 1)):
        for _ in range(most):
            if not (step := fit(points, weights, tick)):
                break
            straight, log_volumes = step.straighten(points)
            after = _log_volume(straight, weights) + float(log_volumes @ weights)
            if not _log_volume(points, weights) - after > least:
                break
            steps.append(step)
            points = straight
    return Straightening(tuple(steps))


def straightening_seconds(dimension: int, count: int) -> float:
    """About what `fit_straightening` takes."""
    searched = 1 < dimension <= MAX_FUNNEL_DIMENSION
    return dimension * (1e-4 + 1e-9 * count * (100 + searched * (100 + 10 * dimension)))
