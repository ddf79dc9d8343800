"""Climbs from many starts at once, by limited-memory BFGS (Nocedal 1980). Points are columns.

A function is cheap here only when it is given thousands of points together, so each round takes
the central differences of every climber in one call. They also give the curvature along each
coordinate, which scales the steps, and so the coordinates' units do not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array

# The heights at some points, given also which start each belongs to. It is never NaN or +inf.
Heights: TypeAlias = Callable[[Array, NDArray[np.intp]], Array]

_DIFFERENCE = 0.01  # in scales: smaller is more exact, and larger bears more rounding
_MEMORY = 8  # of past steps
_LENGTHS = np.array([3.0, 1.0, 0.3])  # tried along each direction, times the climber's pace
_SLOWEST_PACE = 1e-6
_RESCALING = 30.0  # the most that a scale changes in one round
_SETTLED_GAIN = 2e-3  # of a step, once a climber is at the top
_SAME_PLACE = 1.0  # the squared distance, in scales, within which a climber follows a higher one


@dataclass
class _Climbers:
    """Each array has the climbers along its last axis."""

    starts: NDArray[np.intp]
    points: Array
    heights: Array
    scales: Array  # the inverse root of the curvature along each coordinate
    paces: Array
    calm: Array  # the rounds in a row that gained next to nothing
    slopes: Array
    steps: Array  # the latest first
    bends: Array  # the fall in slope over each of the steps before this round's

    def select(self, kept: NDArray[np.bool_]) -> "_Climbers":
        return _Climbers(*(getattr(self, field.name)[..., kept] for field in fields(self)))


@dataclass(frozen=True)
class Summits:
    """Where each start's climb ended."""

    points: Array
    heights: Array
    scales: Array
    settled: NDArray[np.bool_]  # if not, it ran out of rounds or had no height to start from


def evaluations_each_round(dimension: int) -> int:
    return 2 * dimension + len(_LENGTHS)


def _around(height: Heights, now: _Climbers, offsets: Array) -> Array:
    """`offsets` is coordinates × trials × climbers, and the result trials × climbers."""
    trials = (now.points[:, None] + offsets).reshape(len(offsets), -1)
    return height(trials, np.tile(now.starts, offsets.shape[1])).reshape(offsets.shape[1:])


def _differentiate(height: Heights, now: _Climbers) -> None:
    # Far down a slope, the heights are so large that a short difference is lost in their rounding.
    share = np.maximum(_DIFFERENCE, 1e-5 * np.sqrt(np.abs(now.heights)))
    reach = np.maximum(share * now.scales, 1e-13 * np.abs(now.points))
    offsets = np.eye(len(reach))[:, :, None] * reach
    rises = _around(height, now, np.hstack([offsets, -offsets])) - now.heights
    ahead, behind = np.split(rises, 2)
    # Next to a wall, a climber may move away from it but not into it.
    walled = np.isinf(ahead) | np.isinf(behind)
    away = np.maximum(ahead, 0) - np.maximum(behind, 0)
    slopes = np.where(walled, away, (ahead - behind) / 2) / reach
    curvature = np.maximum(np.abs(ahead + behind), 1e-14 * np.abs(now.heights))
    wanted = np.where(walled, now.scales / 2, reach / np.sqrt(curvature))
    now.scales = wanted.clip(now.scales / _RESCALING, now.scales * _RESCALING).clip(1e-150, 1e150)
    now.bends = np.concatenate([[now.slopes - slopes], now.bends[:-1]])
    now.slopes = slopes


def _directions(now: _Climbers) -> Array:
    """The two-loop recursion. A step over which the slope rose is left out."""
    products = np.einsum("kij,kij->kj", now.steps, now.bends)
    inverses = np.where(products > 0, 1 / products, 0)
    pairs = [own for own in zip(now.steps, now.bends, inverses, strict=True) if own[2].any()]
    direction, shares = now.slopes, []
    for step, bend, inverse in pairs:
        shares.append(inverse * (step * direction).sum(axis=0))
        direction = direction - shares[-1] * bend
    direction = direction * now.scales**2
    for (step, bend, inverse), share in zip(pairs[::-1], shares[::-1], strict=True):
        direction = direction + (share - inverse * (bend * direction).sum(axis=0)) * step
    return np.nan_to_num(direction, posinf=0, neginf=0)


def _step(height: Heights, now: _Climbers) -> None:
    directions, lengths = _directions(now), _LENGTHS[:, None] * now.paces
    tried = _around(height, now, directions[:, None] * lengths)
    best, gains = tried.argmax(axis=0), tried.max(axis=0) - now.heights
    length, rose = np.choose(best, lengths), gains > 0
    step = np.where(rose, length * directions, 0)
    promised = (directions * now.slopes).sum(axis=0)
    now.calm = (now.calm + 1) * ((gains < _SETTLED_GAIN) & (rose | (promised < _SETTLED_GAIN)))
    now.points, now.heights = now.points + step, now.heights + np.maximum(gains, 0)
    now.steps = np.concatenate([[step], now.steps[:-1]]) * rose  # a failure clears the memory
    # A pace returns towards 1, which is right near a peak, unless the longest step was the best.
    now.paces = np.where(rose, np.where(best == 0, length, np.sqrt(length)), now.paces / 30)


def _leaders(now: _Climbers, points: Array, heights: Array, scales: Array) -> NDArray[np.intp]:
    """For each climber, the start of a higher one that it has caught up with, or -1."""
    gaps = (now.points[:, :, None] - points[:, None]) / np.minimum(
        now.scales[:, :, None], scales[:, None]
    )
    lead = heights - now.heights[:, None]
    near = (np.einsum("ijk,ijk->jk", gaps, gaps) < _SAME_PLACE * len(points)) & (lead > 0)
    near &= lead < _SAME_PLACE * len(points)
    return np.where(near.any(axis=1), near.argmax(axis=1), -1)


def climb(height: Heights, starts: Array, scales: Array, rounds: int, shared: bool) -> Summits:
    """`scales` is a first guess at each coordinate's, as a column.

    If the starts have one `shared` function, a climber that meets a higher one ends where it does.
    """
    (dimension, count), points = starts.shape, starts.copy()
    every, scales = np.arange(count), scales * np.ones(count)
    heights, settled, leaders = height(points, every), np.zeros(count, bool), every.copy()
    memory = np.zeros((2, _MEMORY, dimension, count))
    now = _Climbers(
        every, points, heights, scales, np.ones(count), np.zeros(count), 0 * scales, *memory
    ).select(heights > -np.inf)
    with np.errstate(all="ignore"):  # far from any peak, differences overflow
        for _ in range(rounds):
            if not len(now.starts):
                break
            _differentiate(height, now)
            _step(height, now)
            points[:, now.starts], scales[:, now.starts] = now.points, now.scales
            heights[now.starts] = now.heights
            settled[now.starts] = (now.calm >= 2) | (now.paces < _SLOWEST_PACE)
            if shared:
                found = _leaders(now, points, np.where(leaders == every, heights, -np.inf), scales)
                leaders[now.starts[found >= 0]] = found[found >= 0]
            now = now.select(~settled[now.starts] & (leaders[now.starts] == now.starts))
    while (leaders != leaders[leaders]).any():
        leaders = leaders[leaders]
    return Summits(points[:, leaders], heights[leaders], scales[:, leaders], settled[leaders])
