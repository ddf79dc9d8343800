"""Newton's method from many starts at once, so that all their finite differences are one batch.

Each climber differences along its own `probes`: the principal axes of its last Hessian, each as long
as makes the surface bend by `depth`. Units and correlations of the parameters then do not matter.
"""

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
_LONGER, _SHORTER = np.array([2.0, 4.0, 16.0]), np.array([0.5, 0.1, 0.01])
_UNDERSHOT = 1.15  # a step that gains this much of its forecast is tried longer
_MAX_IDLE, _MAX_ITERATIONS = 4, 80
_HOPELESS = 1e-3  # a climber stops if it has only this share of its lag left to gain

Members = NDArray[np.intp]


@dataclass(frozen=True)
class Surface:
    """A log-likelihood that is smooth in the coordinates of a space."""

    heights: Callable[[Array], Array]  # at columns; -inf where there is none
    bounded: NDArray[np.bool_]  # which coordinates stand for a parameter with a bound
    reach: Array  # along each coordinate, the longest probe before the surface counts as flat
    depth: float  # smaller is more accurate, until the surface's own roughness shows

    @classmethod
    def of(
        cls,
        heights: Callable[[Array], Array],
        bounded: NDArray[np.bool_],
        scales: Array,
        depth: float,
    ) -> "Surface":
        """`scales` are a guess at the coordinates' sizes, which may be far too small."""
        return cls(heights, bounded, np.where(bounded, _LONGEST_PROBE, 1e9 * scales), depth)

    def around(self, points: Array, offsets: Array) -> Array:
        """The heights at `points` (climber, coordinate) plus `offsets` (climber, coordinate, any)."""
        moved = (points[:, :, None] + offsets).swapaxes(0, 1)
        return self.heights(moved.reshape(len(moved), -1)).reshape(moved.shape[1:])


def newton_points(dimension: int) -> int:
    """How many heights an iteration takes, about."""
    return dimension * (dimension + 3) // 2 + 3


class Climbers:
    """Arrays have the climbers along their first axis."""

    def __init__(self, surface: Surface, points: Array, heights: Array, probes: Array) -> None:
        """`probes` (climber, coordinate, axis) may span fewer coordinates than there are."""
        self.surface, self.points, self.heights, self.probes = surface, points, heights, probes
        count, _, axes = probes.shape
        self.bends = np.zeros((count, axes))  # along the probes; positive at a peak
        self.gains = np.full(count, np.inf)  # what the last Newton step was forecast to gain
        self.active = np.ones(count, bool)
        self._idle = np.zeros(count, int)
        self._pairs, unit = np.triu_indices(axes, 1), np.eye(axes)
        self._stencil = np.hstack([unit, -unit, unit[:, self._pairs[0]] + unit[:, self._pairs[1]]])

    def depths(self, heights: Array) -> Array:
        return np.maximum(self.surface.depth, _RELATIVE_DEPTH * abs(heights))

    def _differences(self, own: Members, depths: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """Slopes, the negative Hessian, and whether a probe left the surface and is to shrink."""
        axes, (rows, columns) = self.probes.shape[2], self._pairs
        rises = self.surface.around(self.points[own], self.probes[own] @ self._stencil)
        rises = (rises - self.heights[own, None]) / depths[:, None]
        ahead, behind, corners = rises[:, :axes], rises[:, axes : 2 * axes], rises[:, 2 * axes :]
        inside = abs(ahead + behind) < 1e200
        crossed = ahead[:, rows] + ahead[:, columns] - corners
        usable = inside[:, rows] & inside[:, columns] & (abs(crossed) < 1e200)
        hessians = np.zeros((len(own), axes, axes))
        hessians[:, columns, rows] = np.where(usable, crossed, 0)
        hessians[:, range(axes), range(axes)] = np.where(inside, -ahead - behind, 100)
        return np.where(inside, (ahead - behind) / 2, 0), hessians, np.asarray(~inside.all(axis=1))

    def _try(self, own: Members, origins: Array, steps: Array) -> None:
        """Move to the best of the `steps` (climber, coordinate, any), if it is any higher."""
        if not len(own):
            return
        longest = abs(steps[:, self.surface.bounded]).max(axis=1, initial=1e-300, keepdims=True)
        steps = steps * np.minimum(1, 2 * _LONGEST_STEP / longest)
        heights = self.surface.around(origins, steps)
        best = heights.argmax(axis=1)
        better = np.flatnonzero(heights.max(axis=1) > self.heights[own])
        self.heights[own[better]] = heights[better, best[better]]
        self.points[own[better]] = origins[better] + steps[better, :, best[better]]

    def _step(self, own: Members, axes: Array, slopes: Array, bends: Array, depths: Array) -> None:
        """Along a convex axis Newton's step is turned uphill, and is a whole sd at least."""
        origins, before = self.points[own], self.heights[own]
        newton = slopes / np.maximum(abs(bends), _FLATTEST)
        leaving = np.where(bends < -10 * _FLATTEST, (depths[:, None] * abs(bends)) ** -0.5, 0)
        newton = np.copysign(np.maximum(abs(newton), leaving), newton)
        longest = _LONGEST_STEP / abs(axes[:, self.surface.bounded]).max(axis=1, initial=1e-300)
        newton = newton.clip(-longest, longest)
        self.gains[own] = gains = depths * ((slopes - bends * newton / 2) * newton).sum(axis=1)
        self._try(own, origins, axes @ newton[:, :, None])
        ratios = (self.heights[own] - before) / gains
        # Damping holds back the axes that have lost their curvature since the last iteration.
        damped = (slopes / (abs(bends) + 1)).clip(-longest, longest)
        shorter = np.dstack([newton[:, :, None] * _SHORTER[:2], damped[:, :, None] * _SHORTER])
        longer = np.dstack([newton[:, :, None] * _LONGER, shorter[:, :, :2]])
        again = ((ratios > _UNDERSHOT) | (ratios < 0.25)) & (gains > depths * _FLATTEST)
        steps = np.where(ratios[:, None, None] > 1, longer, shorter)
        self._try(own[again], origins[again], (axes @ steps)[again])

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
        self.probes[own], self.bends[own] = axes * growth[:, None], bends * growth**2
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
