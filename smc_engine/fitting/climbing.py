"""Newton's method from many starts at once, so that all their finite differences are one batch.

Each climber differences along its own `probes`: the principal axes of its last Hessian, each as long
as makes the surface bend by `depth`. Units and correlations of the parameters then do not matter.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array

_RELATIVE_DEPTH = 4e-9  # of the height, whose rounding must stay far below the depth
_FLATTEST = 1e-4  # of the depth: a smaller bend may be rounding
_MAX_GROWTH, _MAX_SHRINKAGE = 30.0, 1e-4  # of a probe in one iteration
_SCALED = 30.0  # a bend is trusted within this factor of the depth
# Along a logarithm or a logit, which flattens towards its bound and must not be run out along.
_LONGEST_PROBE, _LONGEST_STEP = 0.1, 2.0
_LONGEST_FREE_PROBE = 1e9  # along any other coordinate, in its own sizes
_OUTSIDE, _WALL = (
    1e200,
    100.0,
)  # a probe that falls this far counts as bending this much, and shrinks
# A step that gains more, or less, of its forecast is tried again at other lengths.
_UNDERSHOT, _OVERSHOT = 1.25, 0.1
_LONGER, _SHORTER, _DAMPED = np.array([2, 5, 15, 60]), np.array([0.4, 0.1]), np.array([0.3, 0.01])
_MOST_AXES_CROSSED = 4  # with more, BFGS learns the Hessian's other entries for less than they cost
_MAX_IDLE, _MAX_ITERATIONS = 4, 80
_HOPELESS = 1e-3  # a climber stops if it has only this share of its lag left to gain

Members = NDArray[np.intp]


@dataclass(frozen=True)
class Surface:
    """A log-likelihood that is smooth in the coordinates of a space."""

    heights: Callable[[Array], Array]  # at columns; -inf where there is none
    bounded: NDArray[np.bool_]  # which coordinates stand for a parameter with a bound
    sizes: Array  # a guess at the coordinates', which may be far too small
    depth: float  # smaller is more accurate, until the surface's own roughness shows
    enough: float  # a peak is reached once Newton's step is to gain less
    lengths: tuple[
        float, ...
    ]  # of that step, tried at once: several, if a call costs more than a point

    @functools.cached_property
    def reach(self) -> Array:
        """Along each coordinate, the longest probe. What does not bend within it is flat."""
        return np.where(self.bounded, _LONGEST_PROBE, _LONGEST_FREE_PROBE * self.sizes)

    def around(self, points: Array, offsets: Array) -> Array:
        """The heights at `points` (climber, coordinate) plus `offsets` (climber, coordinate, any)."""
        moved = (points[:, :, None] + offsets).swapaxes(0, 1)
        return self.heights(moved.reshape(len(moved), -1)).reshape(moved.shape[1:])


def newton_points(dimension: int, whole: bool = False) -> int:
    """How many heights an iteration takes, about."""
    crossed = math.comb(dimension, 2) * (whole or dimension <= _MOST_AXES_CROSSED)
    return 2 * dimension + crossed + 4


def _bfgs(hessians: Array, steps: Array, changes: Array) -> Array:
    """Diagonal `hessians`, told how far the slopes fell along the last steps, where they did fall."""
    pushes = (abs(hessians) @ steps[:, :, None])[:, :, 0]
    expected, found = (pushes * steps).sum(axis=1), (changes * steps).sum(axis=1)
    known = [
        part[:, :, None] * part[:, None] / size[:, None, None]
        for part, size in ((changes, found), (pushes, expected))
    ]
    usable = (found > expected / _SCALED) & (found < expected * _SCALED)
    return np.where(usable[:, None, None], abs(hessians) + known[0] - known[1], hessians)


class Climbers:
    """Arrays have the climbers along their first axis."""

    def __init__(
        self, surface: Surface, points: Array, heights: Array, probes: Array, whole: bool = False
    ) -> None:
        """`probes` (climber, coordinate, axis) may span fewer coordinates than there are.

        Unless the Hessian is measured `whole`, a large one is measured on its diagonal alone.
        """
        self.surface, self.points, self.heights, self.probes = surface, points, heights, probes
        count, _, axes = probes.shape
        self.whole = whole or axes <= _MOST_AXES_CROSSED
        self.gains = np.full(count, np.inf)  # what the last Newton step was forecast to gain
        self.active, self._idle = np.ones(count, bool), np.zeros(count, int)
        self._steps, self._slopes = np.zeros((2, count, axes))  # the last ones, along the probes
        self._pairs, unit = np.triu_indices(axes * self.whole, 1), np.eye(axes)
        self._stencil = np.hstack([unit, -unit, unit[:, self._pairs[0]] + unit[:, self._pairs[1]]])

    def depths(self, heights: Array) -> Array:
        return np.maximum(self.surface.depth, _RELATIVE_DEPTH * abs(heights))

    def _differences(self, own: Members, depths: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """Slopes and the negative Hessian, in depths, and whether a probe left the surface."""
        axes, (rows, columns) = self.probes.shape[2], self._pairs
        rises = self.surface.around(self.points[own], self.probes[own] @ self._stencil)
        rises = (rises - self.heights[own, None]) / depths[:, None]
        ahead, behind, corners = rises[:, :axes], rises[:, axes : 2 * axes], rises[:, 2 * axes :]
        inside = abs(ahead + behind) < _OUTSIDE
        crossed = ahead[:, rows] + ahead[:, columns] - corners
        usable = inside[:, rows] & inside[:, columns] & (abs(crossed) < _OUTSIDE)
        hessians, slopes = (
            np.zeros((len(own), axes, axes)),
            np.where(inside, (ahead - behind) / 2, 0),
        )
        hessians[:, columns, rows] = np.where(usable, crossed, 0)
        hessians[:, range(axes), range(axes)] = np.where(inside, -ahead - behind, _WALL)
        if not self.whole:
            changes = self._slopes[own] / depths[:, None] - slopes
            hessians = _bfgs(hessians, self._steps[own], changes)
        return slopes, hessians, np.asarray(~inside.all(axis=1))

    def _try(self, own: Members, origins: Array, axes: Array, steps: Array) -> Members:
        """Move by the best of the `steps` (climber, axis, any), if it leads higher. Returns which."""
        moves = axes @ steps
        longest = abs(moves[:, self.surface.bounded]).max(axis=1, initial=1e-300, keepdims=True)
        shares = np.minimum(1, 2 * _LONGEST_STEP / longest)
        heights = self.surface.around(origins, moves := moves * shares)
        best = heights.argmax(axis=1)
        better = np.flatnonzero(heights.max(axis=1) > self.heights[own])
        moved, chosen = own[better], best[better]
        self.heights[moved] = heights[better, chosen]
        self.points[moved] = origins[better] + moves[better, :, chosen]
        self._steps[moved] = (steps * shares)[better, :, chosen]
        return np.asarray(best)

    def _step(self, own: Members, axes: Array, slopes: Array, bends: Array, depths: Array) -> None:
        """Along a convex axis Newton's step is turned uphill, and is a whole sd at least."""
        origins, before, lengths = self.points[own], self.heights[own], self.surface.lengths
        newton = slopes / np.maximum(abs(bends), _FLATTEST)
        leaving = np.where(bends < -10 * _FLATTEST, (depths[:, None] * abs(bends)) ** -0.5, 0)
        newton = np.copysign(np.maximum(abs(newton), leaving), newton)
        longest = _LONGEST_STEP / abs(axes[:, self.surface.bounded]).max(axis=1, initial=1e-300)
        newton = newton.clip(-longest, longest)
        self.gains[own] = gains = depths * ((slopes - bends * newton / 2) * newton).sum(axis=1)
        self._steps[own] = 0
        best = self._try(own, origins, axes, newton[:, :, None] * lengths)
        ratios, worthwhile = (self.heights[own] - before) / gains, gains > self.surface.enough
        short = worthwhile & (ratios > _UNDERSHOT) & (best == len(lengths) - 1)
        failed = worthwhile & (ratios < _OVERSHOT)
        if len(again := np.flatnonzero(short | failed)):
            # Damping holds back the axes that have lost their curvature since the last iteration.
            damped = (slopes / (abs(bends) + 1)).clip(-longest, longest)[:, :, None] * _DAMPED
            shorter = np.dstack([newton[:, :, None] * lengths[0] * _SHORTER, damped])
            longer = newton[:, :, None] * lengths[-1] * _LONGER
            steps = np.where(short[:, None, None], longer, shorter)[
                :, :, : None if failed.any() else 2
            ]
            self._try(own[again], origins[again], axes[again], steps[again])

    def _iterate(self, own: Members, enough: float) -> None:
        before = self.heights[own]
        depths = self.depths(before)
        slopes, hessians, blocked = self._differences(own, depths)
        bends, turns = np.linalg.eigh(hessians)
        axes, slopes = self.probes[own] @ turns, (slopes[:, None] @ turns)[:, 0]
        self._step(own, axes, slopes, bends, depths)
        room = (self.surface.reach[:, None] / abs(axes)).min(axis=1)
        wanted = np.minimum(abs(bends) ** -0.5, room)
        growth = wanted.clip(_MAX_SHRINKAGE, _MAX_GROWTH)
        self.probes[own] = axes * growth[:, None]
        self._steps[own] /= growth
        self._slopes[own] = slopes * growth * depths[:, None]
        scaled = (abs(np.log(wanted)).max(axis=1) < np.log(_SCALED) / 2) & ~blocked
        self.gains[own[~scaled]] = np.inf
        enough_each = np.maximum(enough, _HOPELESS * (self.heights.max() - self.heights[own]))
        idle = self.heights[own] - before < enough_each
        self._idle[own] = idle * (self._idle[own] + np.where(scaled, 2, 1))
        arrived = idle & (self.gains[own] < enough_each)
        self.active[own] = ~arrived & (self._idle[own] < 2 * _MAX_IDLE)

    def climb(self, enough: float) -> Iterator[None]:
        """Yields ahead of each iteration, until all have less than `enough` to gain or are stuck."""
        for _ in range(_MAX_ITERATIONS * bool(self.probes.size)):
            if not self.active.any():
                break
            yield
            with np.errstate(all="ignore"):
                self._iterate(np.flatnonzero(self.active), enough)
