"""Shows that a point of a smooth surface is a maximum, inside the bounds or on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from smc_engine.fitting.climbing import Climbers, Surface
from smc_engine.results import Array, Estimate, Problem

AT_BOUND = 800.0  # a coordinate whose exponential rounds to nothing
# Steps along a logarithm or a logit. A rise that is worth having is wider than their spacing.
_LADDER = np.array([1.5, *range(3, 40, 3)])
_LOOSE = 2.0  # the sd of such a coordinate above which it may be running out towards a bound
_MAX_ROUNDS = 6
_FAR = 4.0  # probes out, where a true peak still bends as it does at one
_LEAST_BEND = 0.01  # of the depth
_QUADRATIC = 1.6  # the two bends agree within this factor
_LEFT_TO_GAIN = 5e-3


@dataclass(frozen=True)
class Peak:
    point: Array
    log_likelihood: Estimate
    # Columns whose outer products sum to the inverse information. Those of `flat` are left out.
    spread: Array
    flat: Array  # the directions in which no curvature was found, as columns
    converged: bool
    ends: Mapping[int, int] = field(default_factory=dict)  # -1 or 1, by coordinate on a bound
    problems: tuple[Problem, ...] = ()

    @classmethod
    def unsettled(cls, point: Array, log_likelihood: Estimate) -> "Peak":
        flat = np.diag(1e-3 * abs(point) + 1e-9)
        return cls(point, log_likelihood, flat[:, :0], flat, converged=False)


class _Examination:
    def __init__(self, surface: Surface, point: Array, height: float, probes: Array) -> None:
        self.surface, self.point, self.height, self.probes = surface, point, height, probes
        self.level = 5e-3 * surface.depth  # heights this close are the same
        self.ends: dict[int, int] = {}
        self._left_at: dict[int, float] = {}  # where each of those was before

    def _look_along(self, row: int) -> bool:
        """Move a coordinate to where it is higher, or onto a bound that is as high. False if neither."""
        here = self._left_at.get(row, self.point[row])
        places = np.concatenate(
            [[-AT_BOUND], here - _LADDER[::-1], [here], here + _LADDER, [AT_BOUND]]
        )
        points = np.tile(self.point[:, None], len(places))
        points[row] = places
        heights = self.surface.heights(points)
        high = heights >= max(heights.max(), self.height) - self.level
        # The bound itself may be invalid, or round off, though the surface levels out towards it.
        level_ends = [side for side in (-1, 1) if _levels_out(high[::-side], heights[::-side])]
        end = level_ends[0] if len(level_ends) == 1 else 0
        if end == self.ends.get(row) or (not end and heights.max() <= self.height + self.level):
            return False
        chosen = int(heights.argmax())
        self.ends.pop(row, None)
        self._left_at.pop(row, None)
        if end:
            self.ends[row], self._left_at[row] = end, here
            chosen = int(np.flatnonzero(high)[::-end][0 if high[::-end][0] else -1])
        self.point, self.height = points[:, chosen], float(heights[chosen])
        return True

    def look_towards_bounds(self) -> bool:
        sds = np.linalg.norm(self.probes, axis=1) / np.sqrt(self.surface.depth)
        suspects = {*np.flatnonzero(self.surface.bounded & (sds > _LOOSE)).tolist(), *self.ends}
        if not sum(map(self._look_along, sorted(suspects))):
            return False
        free = [row for row in range(len(sds)) if row not in self.ends]
        lengths = np.linalg.norm(self.probes, axis=1)
        self.probes = np.diag(np.where(lengths > 0, lengths, self.surface.reach))[:, free]
        return True

    def polish(self) -> Climbers:
        start = self.point[None].copy(), np.array([self.height]), self.probes[None].copy()
        for _ in (one := Climbers(self.surface, *start, whole=True)).climb(self.surface.enough):
            pass
        self.point, self.height, self.probes = one.points[0], float(one.heights[0]), one.probes[0]
        return one

    def judge(self, depth: float) -> Peak:
        """A curved ridge bends more, and a kink less, the further out the difference is taken."""
        probes, estimate = self.probes, Estimate(self.height, 0.0)
        offsets = np.hstack([probes, -probes, _FAR * probes, -_FAR * probes])[None]
        rises = self.surface.around(self.point[None], offsets) if probes.size else np.empty(0)
        rises = rises.reshape(4, -1) - self.height
        bends, far = -(rises[::2] + rises[1::2]) / (depth * np.array([[1], [_FAR**2]]))
        curved = (bends > _LEAST_BEND) & (far < _QUADRATIC * bends)
        kinked = curved & (far < bends / _QUADRATIC)
        left = np.sum((rises[0] - rises[1])[curved] ** 2 / (8 * depth * bends[curved]))
        settled = np.isfinite(rises).all() and not kinked.any()
        if not settled or max(left, rises.max(initial=0)) > _LEFT_TO_GAIN:
            return Peak.unsettled(self.point, estimate)
        spread = probes[:, curved] / np.sqrt(depth * bends[curved])
        flat = probes[:, ~curved] / np.sqrt(depth)
        return Peak(self.point, estimate, spread, flat, True, self.ends)


def _levels_out(high: NDArray[np.bool_], heights: Array) -> bool:
    """Whether the heights, which begin at a bound, are at their highest there or just short of it."""
    first = int(np.isfinite(heights).argmax())
    return bool(high[first] and (first == 0 or high[first + 1 : first + 2].all()))


def examine(climbers: Climbers, member: int = 0) -> Peak:
    """Finish one's climb, and say what kind of point it ends at."""
    start = climbers.points[member], float(climbers.heights[member]), climbers.probes[member]
    exam = _Examination(climbers.surface, *start)
    with np.errstate(all="ignore"):
        moved, gain = exam.look_towards_bounds(), climbers.gains[member]
        if not moved and climbers.whole and gain < climbers.surface.enough:
            return exam.judge(float(climbers.depths(climbers.heights)[member]))
        for _ in range(_MAX_ROUNDS):
            one = exam.polish()
            if exam.look_towards_bounds():
                continue
            if exam.probes.size and not one.gains[0] < np.inf:
                break
            return exam.judge(float(one.depths(one.heights)[0]))
    return Peak.unsettled(exam.point, Estimate(exam.height, 0.0))
