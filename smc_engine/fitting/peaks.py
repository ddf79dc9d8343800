"""Shows that a point of a smooth surface is a maximum, inside the bounds or on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from smc_engine.fitting.newton import Place, Surface, climb
from smc_engine.results import Array, Estimate, Problem

AT_BOUND = 800.0  # a coordinate whose exponential rounds to nothing
# Steps along a logarithm or a logit. A rise that is worth having is wider than their spacing.
_LADDER = np.array([1.5, *range(3, 40, 3)])
LOOSE = 1.2  # the sd of such a coordinate above which it may be running out towards a bound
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
    def __init__(self, surface: Surface, place: Place) -> None:
        self.surface, self.point, self.height = surface, place.point, place.height
        self.probes = place.probes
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
        suspects = {*np.flatnonzero(self.surface.bounded & (sds > LOOSE)).tolist(), *self.ends}
        if not sum(map(self._look_along, sorted(suspects))):
            return False
        free = [row for row in range(len(sds)) if row not in self.ends]
        lengths = np.linalg.norm(self.probes, axis=1)
        self.probes = np.diag(np.where(lengths > 0, lengths, self.surface.reach))[:, free]
        return True

    def polish(self) -> float:
        """Returns what is left to gain."""
        start = Place(self.point, self.height, self.probes)
        (end,) = climb(self.surface, [start], self.surface.enough)
        self.point, self.height, self.probes = end.point, end.height, end.probes
        return end.gain

    def judge(self) -> Peak:
        """A curved ridge bends more, and a kink less, the further out the difference is taken."""
        depth = float(self.surface.depths(self.height))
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


def examine(surface: Surface, place: Place) -> Peak:
    """Finish a climb, and say what kind of point it ends at."""
    exam = _Examination(surface, place)
    with np.errstate(all="ignore"):
        if not exam.look_towards_bounds() and place.gain < surface.enough:
            return exam.judge()
        for _ in range(_MAX_ROUNDS):
            gain = exam.polish()
            if exam.look_towards_bounds():
                continue
            if exam.probes.size and not gain < np.inf:
                break
            return exam.judge()
    return Peak.unsettled(exam.point, Estimate(exam.height, 0.0))
