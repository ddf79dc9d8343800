"""Newton's method from many starts at once, so that all their finite differences are one batch.

Each climber differences along its own `probes`: the principal axes of its last Hessian, each as long
as makes the surface bend by `depth`. Units and correlations of the parameters then do not matter.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.results import Array

_RELATIVE_DEPTH = 4e-9  # of the height, whose rounding must stay far below the depth
_FLATTEST = 1e-4  # of the depth: a smaller bend may be rounding
_MAX_GROWTH, _MAX_SHRINKAGE = 30.0, 1e-4  # of a probe in one iteration
_SCALED = 30.0  # a bend is trusted within this factor of the depth
# Along a logarithm or a logit, which flattens towards its bound and must not be run out along.
_LONGEST_PROBE, _LONGEST_STEP = 0.1, 2.0
_LONGEST_FREE_PROBE = 1e9  # along any other coordinate, in its own sizes
# A probe that falls this far counts as bending this much, and shrinks.
_OUTSIDE, _WALL = 1e200, 100.0
# A step that gains more, or less, of its forecast is tried again at other lengths.
_UNDERSHOT, _OVERSHOT = 1.25, 0.1
_LONGER, _SHORTER, _DAMPED = np.array([2, 5, 15, 60]), np.array([0.4, 0.1]), np.array([0.3, 0.01])
_MAX_IDLE, _MAX_ITERATIONS = 4, 80
_HOPELESS = 1e-3  # a climber stops if it has only this share of its lag left to gain
# A peak's own slopes reach this far for each coordinate, in squared sds, and fall by at least this
# share of what its curvature says.
_SLOPES, _LEAST_FALL = 4.0, 1 / 3

Members = NDArray[np.intp]


@dataclass(frozen=True)
class Surface:
    """A log-likelihood that is smooth in the coordinates of a space."""

    heights: Callable[[Array], Array]  # at columns; -inf where there is none
    bounded: NDArray[np.bool_]  # which coordinates stand for a parameter with a bound
    sizes: Array  # a guess at the coordinates', which may be far too small
    depth: float  # smaller is more accurate, until the surface's own roughness shows
    enough: float  # a peak is reached once Newton's step is to gain less
    # Of that step, tried at once: several, if a call costs more than a point.
    lengths: tuple[float, ...]

    @cached_property
    def reach(self) -> Array:
        """Along each coordinate, the longest probe. What does not bend within it is flat."""
        return np.where(self.bounded, _LONGEST_PROBE, _LONGEST_FREE_PROBE * self.sizes)

    def depths(self, heights: Array | float) -> Array:
        return np.asarray(np.maximum(self.depth, _RELATIVE_DEPTH * np.abs(heights)))

    def around(self, points: Array, offsets: Array) -> Array:
        """The heights at `points` (climber, coordinate) plus `offsets` (climber, coordinate, any)."""
        moved = (points[:, :, None] + offsets).swapaxes(0, 1)
        return self.heights(moved.reshape(len(moved), -1)).reshape(moved.shape[1:])

    def place(self, point: Array, height: float, sds: Array) -> "Place":
        """With probes along the columns of `sds`."""
        probes = math.sqrt(self.depth) * sds
        room = self.reach[:, None] / abs(probes).clip(1e-200)
        return Place(point, height, probes * room.min(axis=0, initial=1))


@dataclass(frozen=True)
class Place:
    """Where a climber is."""

    point: Array
    height: float
    probes: Array  # as columns, which may span fewer coordinates than there are
    gain: float = math.inf  # what Newton's step was last forecast to gain

    def overlooks(self, points: Array, heights: Array | float, depth: float) -> NDArray[np.bool_]:
        """Which rows of `points` lie on the slopes of this peak, and so need climb no further."""
        offsets = np.linalg.solve(self.probes, (points - self.point).T)
        squares = depth * (offsets**2).sum(axis=0)
        fallen = self.height - heights > _LEAST_FALL * squares / 2
        return np.asarray(fallen & (squares < _SLOPES * len(self.point)))


def newton_points(dimension: int) -> int:
    """How many heights an iteration takes, about."""
    return 2 * dimension + math.comb(dimension, 2) + 4


class _Climbers:
    """Arrays have the climbers along their first axis."""

    def __init__(self, surface: Surface, starts: Sequence[Place]) -> None:
        self.surface = surface
        self.points, self.heights, self.probes = map(
            np.array, zip(*((one.point, one.height, one.probes) for one in starts), strict=True)
        )
        count, _, axes = self.probes.shape
        self.gains, self._idle = np.full(count, np.inf), np.zeros(count, int)
        self.active = np.full(count, axes > 0)
        self._pairs, unit = np.triu_indices(axes, 1), np.eye(axes)
        self._stencil = np.hstack([unit, -unit, unit[:, self._pairs[0]] + unit[:, self._pairs[1]]])

    def place(self, k: int) -> Place:
        point, probes = self.points[k].copy(), self.probes[k].copy()
        return Place(point, float(self.heights[k]), probes, float(self.gains[k]))

    def _differences(self, own: Members, depths: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """Slopes and the negative Hessian, in depths, and whether a probe left the surface."""
        axes, (rows, columns) = self.probes.shape[2], self._pairs
        rises = self.surface.around(self.points[own], self.probes[own] @ self._stencil)
        rises = (rises - self.heights[own, None]) / depths[:, None]
        ahead, behind, corners = rises[:, :axes], rises[:, axes : 2 * axes], rises[:, 2 * axes :]
        inside = abs(ahead + behind) < _OUTSIDE
        crossed = ahead[:, rows] + ahead[:, columns] - corners
        usable = inside[:, rows] & inside[:, columns] & (abs(crossed) < _OUTSIDE)
        hessians = np.where(inside, -ahead - behind, _WALL)[:, None] * self._stencil[:, :axes]
        hessians[:, columns, rows] = np.where(usable, crossed, 0)
        return np.where(inside, (ahead - behind) / 2, 0), hessians, np.asarray(~inside.all(axis=1))

    def _try(self, own: Members, origins: Array, moves: Array) -> Members:
        """Make the best of the `moves` (climber, coordinate, any), if it leads higher. Returns which."""
        longest = abs(moves[:, self.surface.bounded]).max(axis=1, initial=1e-300, keepdims=True)
        moves = moves * np.minimum(1, 2 * _LONGEST_STEP / longest)
        heights = self.surface.around(origins, moves)
        best = heights.argmax(axis=1)
        (better,) = (heights.max(axis=1) > self.heights[own]).nonzero()
        moved, chosen = own[better], best[better]
        self.heights[moved] = heights[better, chosen]
        self.points[moved] = origins[better] + moves[better, :, chosen]
        return np.asarray(best)

    def _step(self, own: Members, axes: Array, slopes: Array, bends: Array, depths: Array) -> None:
        """Along a convex axis Newton's step is turned uphill, and is a whole sd at least."""
        origins, before, lengths = self.points[own], self.heights[own], self.surface.lengths
        newton = slopes / np.maximum(abs(bends), _FLATTEST)
        leaving = np.where(bends < -10 * _FLATTEST, (depths[:, None] * abs(bends)) ** -0.5, 0)
        longest = _LONGEST_STEP / abs(axes[:, self.surface.bounded]).max(axis=1, initial=1e-300)
        newton = np.copysign(np.minimum(np.maximum(abs(newton), leaving), longest), newton)
        self.gains[own] = gains = depths * ((slopes - bends * newton / 2) * newton).sum(axis=1)
        move = axes @ newton[:, :, None]
        best = self._try(own, origins, move * lengths)
        ratios, worthwhile = (self.heights[own] - before) / gains, gains > self.surface.enough
        short = worthwhile & (ratios > _UNDERSHOT) & (best == len(lengths) - 1)
        failed = worthwhile & (ratios < _OVERSHOT)
        if len(again := (short | failed).nonzero()[0]):
            # Damping holds back the axes that have lost their curvature since the last iteration.
            damped = axes @ (slopes / (abs(bends) + 1)).clip(-longest, longest)[:, :, None]
            shorter = np.dstack([move * lengths[0] * _SHORTER, damped * _DAMPED])
            moves = np.where(short[:, None, None], move * lengths[-1] * _LONGER, shorter)
            self._try(own[again], origins[again], moves[again, :, : None if failed.any() else 2])

    def iterate(self, enough: float) -> None:
        (own,) = self.active.nonzero()
        before = self.heights[own]
        depths = self.surface.depths(before)
        slopes, hessians, blocked = self._differences(own, depths)
        bends, turns = np.linalg.eigh(hessians)
        axes, slopes = self.probes[own] @ turns, (slopes[:, None] @ turns)[:, 0]
        self._step(own, axes, slopes, bends, depths)
        room = (self.surface.reach[:, None] / abs(axes)).min(axis=1)
        wanted = np.minimum(abs(bends) ** -0.5, room)
        self.probes[own] = axes * wanted.clip(_MAX_SHRINKAGE, _MAX_GROWTH)[:, None]
        scaled = (abs(np.log(wanted)).max(axis=1) < math.log(_SCALED) / 2) & ~blocked
        self.gains[own[~scaled]] = np.inf
        lags = self.heights.max() - self.heights[own]
        enough_each = np.where(lags > 0, np.maximum(enough, _HOPELESS * lags), self.surface.enough)
        idle = self.heights[own] - before < enough_each
        self._idle[own] = idle * (self._idle[own] + 1 + scaled)
        arrived = idle & (self.gains[own] < enough_each)
        self.active[own] = ~arrived & (self._idle[own] < 2 * _MAX_IDLE)


def climb(surface: Surface, starts: Sequence[Place], enough: float) -> list[Place]:
    """Until all have less than `enough` to gain, are stuck, or are on the slopes of one that has.

    The highest goes on to the surface's own tolerance, which costs little beside the others.
    """
    group, leaders = _Climbers(surface, starts), np.arange(len(starts))
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ITERATIONS):
            if not group.active.any():
                break
            group.iterate(enough)
            if len(starts) > 1 and group.gains[first := int(group.heights.argmax())] < enough:
                peak = group.place(first)
                depth = float(surface.depths(peak.height))
                joined = group.active & peak.overlooks(group.points, group.heights, depth)
                leaders[joined], group.active[joined] = first, False
    return [group.place(k) for k in leaders.tolist()]
