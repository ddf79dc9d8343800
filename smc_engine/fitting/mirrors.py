"""Finds the modes that differ from a known one only by labels or signs.

Swapping two regimes, or negating a state and its loading, leaves the likelihood as it was. A small
population often loses such a twin by chance, and the evidence would then be too low by log 2.
"""

import numpy as np

from smc_engine.fitting.search import Objective
from smc_engine.results import Array
from smc_engine.sampling.mixtures import Mixture, fit_mixture
from smc_engine.sampling.moves import Population

_TRIES = 2000
_MAX_SCORED = 300  # with a filter
_DOUBLINGS = 3
_MARGIN = 8.0  # a twin's log posterior density is at most this far below the original's


def _mirrors(bounds: list[int], random: np.random.Generator) -> Array:
    """Signed swaps between coordinates of the same kind, as matrices. The simplest come first."""
    size = len(bounds)
    found = set()
    for busy in random.uniform(0.2, 1, _TRIES if size > 3 else 200):
        partners, signs, waiting = list(range(size)), [1] * size, dict[int, int]()
        alone, flips, active = random.random((3, size)) < [[0.3], [0.4], [busy]]
        for row in random.permutation(np.flatnonzero(active)).tolist():
            kind = bounds[row]
            signs[row] = -1 if kind != 1 and (flips[row] or alone[row]) else 1
            if alone[row]:
                continue
            if (other := waiting.pop(kind, None)) is None:
                waiting[kind] = row
            else:
                partners[row], partners[other], signs[other] = other, row, signs[row]
        found.add((sum(sign < 0 for sign in signs), tuple(partners), tuple(signs)))
    return np.array([np.eye(size)[list(order)] * signs for _, order, signs in sorted(found)])


def _fit(points: Array, objective: Objective) -> Mixture:
    distinct, counts = np.unique(points, axis=1, return_counts=True)
    return fit_mixture(distinct, np.log(counts), objective.meter.tick)


def cover_modes(objective: Objective, found: Population, random: np.random.Generator) -> Mixture:
    """A mixture fitted to a rough posterior sample, and to its mirror images where they are modes."""
    points, mixture = found.points, _fit(found.points, objective)
    typical = np.median(found.log_base + found.log_likelihood)
    mirrors = _mirrors(list(objective.space.bounds.values()), random)
    mirrors = mirrors if objective.likelihood.exact else mirrors[:_MAX_SCORED]
    centre = points[:, mixture.log_density(points).argmax()]
    for _ in range(_DOUBLINGS):
        images = (mirrors @ centre).T
        unseen = mixture.log_density(images) < np.quantile(mixture.log_density(points), 0.02)
        mirrors = mirrors[unseen]
        heights = np.add(*objective.score(images[:, unseen], random))
        if not (twins := heights > typical - _MARGIN).any():
            break
        points = np.hstack([points, mirrors[heights.argmax()] @ points])
        mixture, mirrors = _fit(points, objective), mirrors[twins]
    return mixture
