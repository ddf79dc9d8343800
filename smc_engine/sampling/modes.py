"""Looks for a density's modes, and fits a t distribution to each. Points are columns.

A narrow mode has next to no volume, so particles rarely fall into it. Its slopes reach much
further, and a climb that starts anywhere on them ends at its top.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from smc_engine.results import Array
from smc_engine.sampling.climbing import climb, evaluations_each_round
from smc_engine.sampling.mixtures import (
    MAX_FULL_DIMENSION,
    Component,
    Mixture,
    log_sum,
    normalized,
)

LogDensity: TypeAlias = Callable[[Array], Array]  # never NaN or +inf

MAX_MODES = 64  # each is a component of a proposal, and so slows every draw
_SPREADS = (1.0, 0.3, 1.0, 3.0, 0.1, 1.0, 10.0)  # of the starts, against that of the draws
_NEGLIGIBLE = 12.0  # a mode this far below the heaviest in log mass is dropped
_WIDTH_ROUNDS = 8
_RESOLUTION = 1e-12  # a mode that is narrower, against its place, is an effect of rounding
_EXPLAINED = 1.0  # a summit at most this far above a known mode's flank belongs to that mode
_SWEEPS = (1 / 16, 1 / 4, 1)  # of the most draws
_NEW_MASS = 0.02  # a sweep that adds a smaller share has found nothing new
_RUGGED_MODES = 5  # a sweep that ends on this many has probably left others out
_USUAL_ROUNDS = 25  # that a climb takes


@dataclass(frozen=True)
class Mode:
    shape: Component
    height: float
    settled: bool  # if not, its climb was cut short, and it may be no more than a place on a ridge

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        return self.height + self.shape.log_volume + len(self.shape.centre) * 0.9189385332046727

    @property
    def scales(self) -> Array:
        """A column of widths along the coordinates."""
        factor = self.shape.factor
        return np.asarray((factor if factor.ndim == 1 else factor.diagonal())[:, None])

    def flank(self, points: Array) -> Array:
        """The log-density that this mode alone would give: a normal's nearby, and then higher."""
        df = self.shape.df
        return np.asarray(self.height - df / 2 * np.log1p(self.shape.distances(points) / df))


def mixture_of(modes: Sequence[Mode]) -> Mixture:
    """Laplace's masses can be far off, so the lighter modes get more than their share."""
    masses = np.array([mode.log_mass for mode in modes])
    shares = 0.8 * normalized(masses) + 0.2 * normalized(masses / 3)
    return Mixture(shares, tuple(mode.shape for mode in modes))


def _widths(density: LogDensity, top: Array, height: float, axes: Array) -> Array:
    """`axes`, each stretched until the density falls along it as a normal's does over one sd.

    Unlike a curvature, this also measures a cusp, a flat top, and a peak against a wall.
    """
    for attempt in range(_WIDTH_ROUNDS):
        falls = height - density(top + np.hstack([axes, -axes])).reshape(2, -1)
        fall = np.where(np.isinf(falls).any(axis=0), falls.min(axis=0), falls.mean(axis=0))
        most = 1 + 8 / 2**attempt  # ever smaller, so that it closes in on a cliff
        stretch = np.sqrt(0.5 / fall.clip(0.5 / most**2, 0.5 * most**2))
        axes = axes * stretch
        if np.abs(np.log(stretch)).max() < 0.1:
            break
    return axes


def _measure(density: LogDensity, top: Array, height: float, scales: Array) -> Component:
    """`top` is a column, and `scales` are rough widths along the coordinates."""
    size = len(top)
    axes, df = _widths(density, top, height, np.diag(scales)), 2.0 * size + 6
    if size > MAX_FULL_DIMENSION:
        return Component(top, axes.diagonal().copy(), df)
    first, second = np.triu_indices(size)
    offsets = 0.1 * (axes[:, first] + axes[:, second])
    falls = np.zeros((size, size))
    falls[first, second] = falls[second, first] = 100 * (
        2 * height - density(top + np.hstack([offsets, -offsets])).reshape(2, -1).sum(axis=0)
    )
    if np.isfinite(falls).all():
        own = falls.diagonal() / 4
        curvatures, turns = np.linalg.eigh((falls - own - own[:, None]) / 2)
        axes = _widths(density, top, height, axes @ turns / np.sqrt(np.abs(curvatures) + 1e-8))
    factor = np.linalg.qr(axes.T).R.T
    return Component(top, factor * np.sign(factor.diagonal()), df)


def _spread(draws: Array) -> tuple[Array, Array]:
    """The draws' middle and their scale, as columns."""
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=1, keepdims=True)
    return middle, np.maximum(high - low, 1e-12 * np.abs(middle) + 1e-100)


def first_scales(draws: Array) -> Array:
    return 0.1 * _spread(draws)[1]


def climbing_evaluations(dimension: int, climbers: int) -> int:
    """About how many points the climbs take."""
    return climbers * _USUAL_ROUNDS * evaluations_each_round(dimension)


@dataclass
class ModeSearch:
    """`modes` is always up to date, so a search that is stopped has not been wasted."""

    density: LogDensity
    draw: Callable[[int], Array]  # from a distribution that is wider than the density
    modes: list[Mode] = field(default_factory=list)  # the heaviest first
    summits: int = 0  # the different ones that the last climbs reached, however low
    growing: bool = False  # whether the last sweep of a rugged density still found new mass

    @property
    def complete(self) -> bool:
        """Whether there is no sign of mass in further modes."""
        lightest = self.modes[-1].log_mass if len(self.modes) == MAX_MODES else -math.inf
        return not (self.growing or lightest > self.log_mass + math.log(_NEW_MASS / MAX_MODES))

    @property
    def log_mass(self) -> float:
        masses = [mode.log_mass for mode in self.modes]
        return float(log_sum(np.array([-math.inf, *masses])))

    def climb_from(self, starts: Array, scales: Array) -> None:
        size = len(starts)
        found = climb(lambda points, _: self.density(points), starts, scales, 60 + size, True)
        distinct = np.unique(np.vstack([-found.heights, found.points]), True, axis=1)[1]
        self.summits, measured = 0, 0
        for index in distinct[found.heights[distinct] > -np.inf]:
            top, height = found.points[:, [index]], float(found.heights[index])
            with np.errstate(all="ignore"):
                if any(mode.flank(top)[0] > height - _EXPLAINED for mode in self.modes):
                    continue
                self.summits += bool(found.settled[index])
                # Correlation can make a mode much wider than its scales.
                rough = height + np.log(found.scales[:, index]).sum() + 3 * size
                if rough < self.log_mass - _NEGLIGIBLE or measured == 2 * MAX_MODES:
                    continue
                shape = _measure(self.density, top, height, found.scales[:, index])
                mode, measured = Mode(shape, height, bool(found.settled[index])), measured + 1
                if (mode.scales > _RESOLUTION * np.abs(top)).all() and shape.log_volume < math.inf:
                    self._add(mode)

    def _add(self, mode: Mode) -> None:
        ranked = sorted([*self.modes, mode], key=lambda mode: -mode.log_mass)
        heavy = [mode for mode in ranked if mode.log_mass > ranked[0].log_mass - _NEGLIGIBLE]
        self.modes = heavy[:MAX_MODES]

    def sweep(self, count: int, climbers: int, scattered: int) -> None:
        """Climb from the highest of `count` draws, and from `scattered` others at several scales."""
        draws = self.draw(count)
        middle, scales = _spread(draws[:, :1000])
        highest = draws[:, np.argsort(-self.density(draws), kind="stable")[: climbers - scattered]]
        others = draws[:, : 4 * scattered] - middle
        others = middle + others * np.resize(_SPREADS, others.shape[1])
        others = others[:, self.density(others) > -np.inf][:, :scattered]
        self.climb_from(np.hstack([highest, others]), 0.1 * scales)

    def run(self, count: int, climbers: int, most: int, thorough: int = 0) -> None:
        """Sweep once, and again with `thorough` climbers if the first ones disagree.

        If the density is rugged, sweep with up to `most` draws, until nothing is new.
        """
        self.sweep(count, climbers, climbers * 2 // 3)
        summits = self.summits
        if thorough > climbers and (summits != 1 or not self.modes):
            self.sweep(count, climbers := thorough, thorough * 2 // 3)
            summits += self.summits
        self.growing = summits >= _RUGGED_MODES
        for share in _SWEEPS if self.growing else ():
            before = self.log_mass
            self.sweep(max(count, int(share * most)), climbers, 0)
            if self.log_mass - before < _NEW_MASS and share != _SWEEPS[0]:
                self.growing = False
                return
