"""Finds the modes that differ from a known one only by labels or signs.

Swapping two regimes, or negating a state and its loading, leaves the likelihood as it was. A small
population often loses such a twin by chance, and the evidence would then be too low by log 2.
"""

import numpy as np
from numpy.typing import NDArray

from smc_engine.fitting.search import Objective
from smc_engine.results import Array
from smc_engine.sampling.mixtures import Mixture, fit_particles
from smc_engine.sampling.modes import ModeSearch
from smc_engine.sampling.moves import Population

_TRIES = 2000
_MAX_SCORED = 300  # with a filter
_DOUBLINGS, _MAX_TWINS = 3, 8
_MARGIN = 8.0  # a twin's log posterior density is at most this far below the original's


class _Mirrors:
    """Signed swaps between coordinates of the same kind. The simplest come first."""

    def __init__(self, bounds: list[int], random: np.random.Generator, most: int) -> None:
        size, kinds = len(bounds), np.array(bounds)
        count = _TRIES if size > 3 else 200
        active = random.random((count, size)) < random.uniform(0.2, 1, (count, 1))
        alone, flips = random.random((2, count, size)) < np.array([0.3, 0.4])[:, None, None]
        signs = np.where(active & (flips | alone) & (kinds != 1), -1, 1)
        # In a random order within each kind, neighbours pair up. The unpaired come last.
        groups = np.where(active & ~alone, kinds, 3 + np.arange(size))
        order = np.argsort(groups + random.random((count, size)))
        groups, partners = (
            np.take_along_axis(groups, order, 1),
            np.tile(np.arange(size), (count, 1)),
        )
        waiting = np.ones(count, bool)
        for place in range(1, size):
            paired = waiting & (groups[:, place] == groups[:, place - 1])
            tries, waiting = np.flatnonzero(paired), ~paired
            first, second = order[tries, place - 1], order[tries, place]
            partners[tries, first], partners[tries, second] = second, first
            signs[tries, first] = signs[tries, second]
        rows = np.hstack([(signs < 0).sum(axis=1, keepdims=True), partners, signs])
        distinct = np.unique(rows, axis=0)[:most]
        self._partners, self._signs = np.split(distinct[:, 1:].T, 2)

    def images(self, point: Array) -> Array:
        """A column for each mirror."""
        return np.asarray(point[self._partners] * self._signs)

    def reflect(self, mirror: int, points: Array) -> Array:
        return np.asarray(points[self._partners[:, mirror]] * self._signs[:, [mirror]])

    def keep(self, kept: NDArray[np.bool_]) -> None:
        self._partners, self._signs = self._partners[:, kept], self._signs[:, kept]


def climb_twins(
    search: ModeSearch, objective: Objective, random: np.random.Generator, most: int
) -> None:
    """Climb from those of the heaviest modes' images that are high, and not yet known."""
    mirrors = _Mirrors(list(objective.space.bounds.values()), random, most)
    tried = 0
    while tried < min(len(search.modes), _MAX_TWINS):
        mode, tried = search.modes[tried], tried + 1
        images = mirrors.images(mode.shape.centre[:, 0])
        heights = search.density(images)
        mirrors.keep(twins := heights > mode.height - _MARGIN)
        known = np.max([other.flank(images) for other in search.modes], axis=0)
        if len(fresh := np.flatnonzero(twins & (heights > known + 1))):
            best = fresh[np.argsort(-heights[fresh], kind="stable")[:_MAX_TWINS]]
            search.climb_from(images[:, best], mode.scales)


def with_mirror_images(
    mixture: Mixture, found: Population, objective: Objective, random: np.random.Generator
) -> Mixture:
    """`mixture` fits a rough posterior sample. The result also fits its images where they are modes."""
    points = found.points
    typical = np.median(found.log_base + found.log_likelihood)
    most = _TRIES if objective.likelihood.exact else _MAX_SCORED
    mirrors = _Mirrors(list(objective.space.bounds.values()), random, most)
    centre = points[:, mixture.log_density(points).argmax()]
    for _ in range(_DOUBLINGS):
        images = mirrors.images(centre)
        unseen = mixture.log_density(images) < np.quantile(mixture.log_density(points), 0.02)
        mirrors.keep(unseen)
        heights = np.add(*objective.score(images[:, unseen], random))
        if not (twins := heights > typical - _MARGIN).any():
            break
        points = np.hstack([points, mirrors.reflect(int(heights.argmax()), points)])
        mixture = fit_particles(points, objective.meter.tick)
        mirrors.keep(twins)
    return mixture
