"""The normalizing constant of a one-dimensional density, from the density alone.

Adaptive Simpson's rule covers the whole line. Its first panels shrink geometrically towards 0 and
towards each landmark, so they meet a feature of any width. SciPy's `quad` would step over those,
and works neither in logarithms nor on many points at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smc_engine.integration.densities.families import Density
from smc_engine.integration.densities.landmarks import IntractableError, Landmarks
from smc_engine.integration.densities.programs import scorer
from smc_engine.results import Array
from smc_engine.runtime.control import Control

_AIM, _TOLERANCE = 1e-7, 1e-5  # relative errors: to refine until, and to accept
_MAX_ROUNDS, _MAX_PANELS = 60, 200_000
_SIZES = np.geomspace(1e-150, 1e150, 1001)  # whose squares are floats
_LINE = np.concatenate([-_SIZES[::-1], [0], _SIZES])
_AROUND = 1 + np.outer([-1, 1], np.append(0.25 ** np.arange(1, 27), 0)).ravel()
_NODES = np.linspace(0, 1, 5)
_FINE, _COARSE = np.array([1, 4, 2, 4, 1]) / 12, np.array([1, 0, 4, 0, 1]) / 6
_FAR = 1e15  # a density that ends beyond this may end only because a term overflows
_SUMMED = 2**16  # whole numbers on each side of a discrete target's peak


@dataclass(frozen=True)
class _Panels:
    """In ascending order."""

    edges: Array
    log_heights: Array  # at each panel's left edge
    shares: Array  # of the total
    log_total: float
    error: float  # relative


def _finite(logs: Array) -> Array:
    """NaN is outside the target, and +inf a pole or an overflow, which `_check` looks into."""
    return np.where(logs < np.inf, logs, -np.inf)


def _integrate(score: Callable[[Array], Array], edges: Array, log_known: float) -> _Panels:
    """The total includes `log_known`, a mass from elsewhere."""

    def measure(low: Array, high: Array) -> Array:
        logs = score((low + (high - low) * _NODES[:, None]).ravel()).reshape(len(_NODES), -1)
        terms = _finite(logs) + np.log(high - low)
        peak = terms.max(axis=0)
        scaled = np.exp(terms - np.nan_to_num(peak))
        sums = np.log([_FINE @ scaled, np.abs((_FINE - _COARSE) @ scaled)])
        return np.vstack([low, high, logs[0], peak + sums])

    table = measure(edges[:-1], edges[1:])
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        low, high, _, log_masses, log_errors = table
        if (peak := max(log_masses.max(), log_known)) == -np.inf:
            raise IntractableError("no interval was found on which it is positive")
        total = np.exp(log_masses - peak).sum() + math.exp(log_known - peak)
        errors, middle = np.exp(log_errors - peak) / total, (low + high) / 2
        split = (errors > max(_AIM / len(errors), errors.max() / 1000)) & (low < middle)
        split &= middle < high
        stuck = not (rounds_left and 0 < split.sum() <= _MAX_PANELS - len(errors))
        if stuck or errors.sum() < _AIM:
            break
        halves = np.hstack([[low[split], middle[split]], [middle[split], high[split]]])
        table = np.hstack([table[:, ~split], measure(*halves)])
    low, high, log_heights, log_masses, _ = table[:, low.argsort()]
    shares, log_total = np.exp(log_masses - peak) / total, peak + math.log(total)
    return _Panels(np.append(low, high[-1]), log_heights, shares, log_total, errors.sum())


def _check(panels: _Panels) -> None:
    sizes, heights = np.abs(panels.edges[:-1]), panels.log_heights
    reach = sizes.max(where=np.isfinite(heights), initial=0)
    outermost = panels.shares[sizes > reach / 1000].sum() * (reach > _FAR)
    # Where the expression overflows on a whole stretch, the density must have died out before it.
    overflows = (heights[1:] == np.inf) & (heights[:-1] == np.inf)
    beside = np.convolve(overflows, np.ones(4))[1:-1] > 0
    cut_off = np.exp(_finite(heights[beside]) - panels.log_total) @ sizes[beside]
    if not outermost + cut_off < _TOLERANCE:
        raise IntractableError("its tails fall so slowly that its integral may be infinite")
    if not panels.error < _TOLERANCE:
        raise IntractableError("it is too rough, or has a pole, and its integral did not settle")


def _bulk(panels: _Panels) -> Array:
    """Points that are spread evenly over the mass, and evenly over the stretch that holds it."""
    levels = np.linspace(_TOLERANCE, 1 - _TOLERANCE, 500) * panels.shares.sum()
    quantiles = np.interp(levels, np.append(0, panels.shares.cumsum()), panels.edges)
    return np.append(quantiles[1:-1], np.linspace(quantiles[0], quantiles[-1], 1000))


def log_constant(density: Density, discrete: bool, control: Control) -> float:
    """The log of the integral, or of the sum over whole numbers. Raises `IntractableError`."""
    evaluate, landmarks = scorer(density), Landmarks(density, control)

    def score(points: Array) -> Array:
        return np.asarray(evaluate(points[None], 0, control)[0])

    def cover(grid: Array) -> _Panels:
        edges = np.union1d(grid, np.outer(landmarks(grid), _AROUND))
        if not discrete:
            return _integrate(score, edges, -math.inf)
        whole = np.unique(edges[np.abs(edges) < _FAR].round())
        centre = whole[_finite(score(whole)).argmax()]
        near = _finite(score(centre + np.arange(-_SUMMED, _SUMMED + 1)))

        def beyond(points: Array) -> Array:
            return np.where(np.abs(points - centre) > _SUMMED + 0.5, score(points.round()), -np.inf)

        return _integrate(beyond, np.union1d(edges, whole + 0.5), np.logaddexp.reduce(near))

    with np.errstate(all="ignore"):
        # The second search sees the terms in detail wherever the first found mass.
        panels = cover(np.union1d(_LINE, _bulk(cover(_LINE))))
        _check(panels)
    return panels.log_total
