"""Bends a survey's design to follow a curved ridge, as where only a product is well determined.

A straight design falls off such a ridge at its ends. It mistakes that for a peak, and stops short.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from smc_engine.results import Array

_SAME_WAY = 0.9  # the cosine above which a ridge is the one that was known
_ELONGATED = 2.5  # a ridge is this many times longer than it is wide
_WIDEST_TURN = 3.0  # in its widths: a survey that turns further aside has not seen its crest
_SIGNIFICANT = 2.5  # standard errors


def polynomial_terms(design: Array, degree: int) -> Array:
    """A row for each: the constant, the linear ones, and so on up."""
    return np.array(
        [
            design[list(factors)].prod(axis=0)
            for order in range(degree + 1)
            for factors in itertools.combinations_with_replacement(range(len(design)), order)
        ]
    )


def negative_hessian(coefficients: Array, size: int) -> Array:
    """At 0, from the coefficients of `polynomial_terms`."""
    halves, pairs = np.zeros((size, size)), np.triu_indices(size)
    halves[pairs] = coefficients[size + 1 :][: len(pairs[0])]
    return np.asarray(-halves - halves.T)


@dataclass(frozen=True)
class Ridge:
    way: Array  # a unit vector along it, or zeros
    bend: Array  # how far it has turned aside after one unit

    def offsets(self, straight: Array) -> Array:
        return straight + np.outer(self.bend, (self.way @ straight) ** 2)

    def carried(self, axes: Array, step: Array) -> Array:
        """The axes as they lie after a straight `step`."""
        return axes + 2 * (self.way @ step) * np.outer(self.bend, self.way @ axes)

    def refitted(self, axes: Array, design: Array, heights: Array) -> "tuple[Ridge, float]":
        """From a survey along this ridge. Also how far its ends were below the new one, in height."""
        ways, lengths, turn = np.linalg.svd(axes, full_matrices=False)
        design, size, way = turn @ design, len(lengths), ways[:, 0]
        terms = np.vstack([polynomial_terms(design, 2), design[0] ** 4, design * design[0] ** 2])
        if size < 2 or lengths[0] < _ELONGATED * lengths[1] or len(heights) < len(terms) + size:
            return self, 0.0
        inverse = np.linalg.pinv(terms.T)
        fitted = inverse @ heights
        misfit = np.linalg.norm(heights - fitted @ terms) / np.sqrt(len(heights) - len(terms))
        pulls, errors = fitted[1 - size :], misfit * np.linalg.norm(inverse[1 - size :], axis=1)
        across = negative_hessian(fitted, size)[1:, 1:]
        if (abs(pulls) < _SIGNIFICANT * errors).all() or np.linalg.eigvalsh(across)[0] < abs(
            pulls
        ).max() / _WIDEST_TURN:
            return self, 0.0
        aside = np.linalg.solve(across, pulls * (abs(pulls) > errors))
        known = self.bend * (abs(way @ self.way) > _SAME_WAY)
        bend = known + ways[:, 1:] @ (lengths[1:] * aside) / lengths[0] ** 2
        return Ridge(way, bend), float(pulls @ aside / 2)
