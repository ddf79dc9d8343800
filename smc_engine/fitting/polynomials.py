"""Bayesian polynomial regression, whose draws show what noisy heights leave open about a surface.

A polynomial is kept as a symmetric tensor over (1, u), so its derivatives are contractions.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array

# The degree is the highest within both. More terms follow a curved ridge further, at their cube in time.
_MAX_DEGREE, _MAX_TERMS = 6, 220
_DRAWS = 48  # from the posterior; a standard error taken from them is good to a tenth
_VAGUE = 1e6  # the prior variance of the terms up to squares, in those of the noise
# Of the hyperparameters, which are logs of variances: the noise's, a common factor for the terms past
# squares, and a factor for each time that an axis occurs in one. Means, and then sds.
_HYPERPRIOR = np.array([[0.0, 0.0, -2.0], [0.7, 3.0, 1.5]])
# Shrinkage that is best for heights biases curvatures, so the prior variance is this much larger.
_UNDERSMOOTHING = 2.0
_MAX_LOG_NOISE = 12.0  # the noise also takes up the misfit, which a first design can make huge
_NEWTON_STEPS, _LONGEST_STEP = 8, 0.4


def _degree(dimension: int) -> int:
    fitting = (k for k in range(_MAX_DEGREE + 1) if math.comb(dimension + k, k) <= _MAX_TERMS)
    return max(2, *fitting)


def term_count(dimension: int) -> int:
    return math.comb(dimension + _degree(dimension), dimension)


@functools.lru_cache(maxsize=8)
def _monomials(dimension: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """Each one's factors as rows of (1, u), the one at each entry of a tensor, and its entries."""
    shape = (dimension + 1,) * _degree(dimension)
    entries = np.sort(np.indices(shape).reshape(len(shape), -1), axis=0)
    factors, places, counts = np.unique(entries, axis=1, return_inverse=True, return_counts=True)
    return factors, places.ravel(), counts


def _with_ones(points: Array) -> Array:
    return np.vstack([np.ones(points.shape[1]), points])


def _terms(points: Array) -> Array:
    rows = _with_ones(points)
    return np.asarray(math.prod(rows[slot] for slot in _monomials(len(points))[0]))


@dataclass(frozen=True)
class Polynomials:
    """The first is the posterior's mean, and the others are draws from it."""

    coefficients: Array  # a row for each

    def __call__(self, points: Array) -> Array:
        return self.coefficients @ _terms(points)

    def derivatives(self, points: Array) -> tuple[Array, Array, Array]:
        """Each one's height, gradient and negative Hessian at its own column of `points`."""
        factors, places, counts = _monomials(len(points))
        degree, rows = len(factors), _with_ones(points).T[:, :, None]
        tensors = (self.coefficients / counts)[:, places]
        for _ in range(degree - 2):
            tensors = tensors.reshape(len(rows), -1, rows.shape[1]) @ rows
        matrices = tensors.reshape(len(rows), rows.shape[1], -1)
        vectors = matrices @ rows
        heights, slopes = (vectors * rows).sum(axis=(1, 2)), degree * vectors[:, 1:, 0]
        return heights, slopes, -degree * (degree - 1) * matrices[:, 1:, 1:]

    def climb(self, start: Array, reach: float) -> tuple[Array, Array, Array]:
        """Newton's method on each, no further than `reach`: points, gains and negative Hessians."""
        offsets = np.zeros((len(self.coefficients), len(start)))
        first, slopes, curvatures = self.derivatives((start + offsets).T)
        for _ in range(_NEWTON_STEPS):
            bends, axes = np.linalg.eigh(curvatures)
            along = np.einsum("bij,bi->bj", axes, slopes)
            along /= np.maximum(bends, abs(along) / _LONGEST_STEP + 1e-300)
            offsets += np.einsum("bij,bj->bi", axes, along)
            offsets /= np.maximum(1, np.linalg.norm(offsets, axis=1, keepdims=True) / reach)
            heights, slopes, curvatures = self.derivatives((start + offsets).T)
        return (start + offsets).T, abs(heights - first), curvatures


def regress(points: Array, heights: Array, sds: Array, random: np.random.Generator) -> Polynomials:
    """`points` should be standardized. `sds` are the noise's, up to a factor that is near 1.

    How far the terms past squares are shrunk along each axis is chosen by the marginal likelihood
    (MacKay 1992), so that the fit is a quadratic wherever the heights show no more.
    """
    from scipy import linalg, optimize  # a quarter of a second, which few requests need

    (size, count), (factors, _, counts) = points.shape, _monomials(len(points))
    terms, scaled = _terms(points) / sds, heights / sds
    gram, moments, unit = terms @ terms.T, terms @ scaled, float(sds.min()) ** 2
    powers = (factors[:, :, None] == np.arange(size + 1)).sum(axis=0)
    higher = powers[:, 0] < len(factors) - 2
    loadings = np.column_stack([np.ones(len(counts)), powers[:, 1:]]) * higher[:, None]
    # Those of the Taylor series of a Gaussian process with a squared-exponential kernel.
    taylor = (
        counts * np.array([math.factorial(k) for k in powers[:, 0]]) / math.factorial(len(factors))
    )
    base = np.where(higher, taylor, _VAGUE * unit)
    typical, leeway = np.repeat(_HYPERPRIOR, [1, 1, size], axis=1)

    def posterior(logs: Array) -> tuple[Array, Array, Array]:
        """The prior's sds, and in those units the mean and a root of the covariance."""
        noise, scales = math.exp(logs[0]), np.sqrt(base * np.exp(loadings @ logs[1:]))
        precision = np.outer(scales, scales) * gram / noise + np.eye(len(gram))
        root = linalg.lapack.dtrtri(np.linalg.cholesky(precision), lower=True)[0]
        return scales, root.T @ (root @ (scales * moments)) / noise, root

    def loss(logs: Array) -> tuple[float, Array]:
        """Twice the negative log-posterior of the hyperparameters, and its gradient."""
        scales, mean, root = posterior(logs)
        misfit = np.sum((scaled - (scales * mean) @ terms) ** 2) / math.exp(logs[0])
        learnt, off = 1 - (root**2).sum(axis=0), (logs - typical) / leeway
        value = misfit + mean @ mean + count * logs[0] - 2 * np.log(root.diagonal()).sum()
        slopes = np.append(count - learnt.sum() - misfit, (learnt - mean**2) @ loadings)
        return value + off @ off, slopes + 2 * off / leeway

    bounds = typical[:, None] + np.outer(leeway, [-2, 2])
    bounds[0, 1] = _MAX_LOG_NOISE
    options: Any = {"maxfun": 30, "ftol": 0, "gtol": 0.5}
    found = optimize.minimize(loss, typical, jac=True, bounds=bounds, options=options)
    found.x[1] += math.log(_UNDERSMOOTHING)
    scales, mean, root = posterior(found.x)
    noise = random.standard_normal((_DRAWS + 1, len(mean))) * (np.arange(_DRAWS + 1) > 0)[:, None]
    return Polynomials(scales * (mean + noise @ root))
