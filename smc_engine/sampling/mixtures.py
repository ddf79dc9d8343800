"""Mixtures of Student t distributions, fitted to weighted points. Points are columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.results import Array
from smc_engine.runtime.blocks import Tick, by_blocks, unwatched

MAX_COMPONENTS = 8
MAX_FULL_DIMENSION = 256  # above it, coordinates are taken as uncorrelated
_ALWAYS_FULL_DIMENSION = 10
_EM_ROUNDS = 20
_LARGEST = np.finfo(float).max
_ENOUGH_POINTS = 400  # for each coordinate, to fit components with


def log_sum(logs: Array) -> Array:
    """log Σ exp over the first axis. SciPy's takes ten times as long on small arrays."""
    peak = logs.max(axis=0).clip(-_LARGEST, _LARGEST)
    with np.errstate(divide="ignore"):
        return np.asarray(peak + np.log(np.exp(logs - peak).sum(axis=0)))


def normalized(log_weights: Array) -> Array:
    return np.asarray(np.exp(log_weights - log_sum(log_weights)))


def effective_size(log_weights: Array) -> float:
    return float(1 / np.sum(normalized(log_weights) ** 2)) if log_weights.max() > -np.inf else 0.0


def choose_rows(shares: Array, random: np.random.Generator) -> NDArray[np.intp]:
    """A row for each column, whose entries are the probabilities."""
    passed = shares.cumsum(axis=0)[:-1] < random.random(shares.shape[1])
    return np.asarray(passed.sum(axis=0))


@dataclass(frozen=True)
class Component:
    centre: Array  # a column
    factor: Array  # a square root of the scale matrix; flat if that is diagonal
    df: float

    @cached_property
    def _inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self.factor), float)

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.factor if self.factor.ndim == 1 else self.factor.diagonal()).sum())

    def colour(self, white: Array) -> Array:
        return self.factor[:, None] * white if self.factor.ndim == 1 else self.factor @ white

    def distances(self, points: Array) -> Array:
        """Squared, in units of the scale."""
        offsets = points - self.centre
        white = offsets / self.factor[:, None] if self.factor.ndim == 1 else self._inverse @ offsets
        return np.asarray(np.einsum("ij,ij->j", white, white))

    def log_density(self, distances: Array) -> Array:
        size, df = len(self.centre), self.df
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - self.log_volume
        constant -= size / 2 * math.log(df * math.pi)
        return np.asarray(constant - (df + size) / 2 * np.log(1 + distances / df))


@dataclass(frozen=True)
class Mixture:
    shares: Array
    components: tuple[Component, ...]

    def distances(self, points: Array) -> Array:
        return np.array([component.distances(points) for component in self.components])

    def log_parts(self, distances: Array) -> Array:
        """Each component's term of the density."""
        logs = [part.log_density(row) for part, row in zip(self.components, distances, strict=True)]
        return np.asarray(np.log(self.shares)[:, None] + logs)

    def each_point(self, compute: Callable[[Array], Array], points: Array, tick: Tick) -> Array:
        """`compute(distances)`, for any number of points."""
        count, size = points.shape[1], len(points) + 4 * len(self.components)
        return by_blocks(
            lambda own: [compute(self.distances(points[:, own]))], count, tick, numbers=count * size
        )[0]

    def log_density(self, points: Array, tick: Tick = unwatched) -> Array:
        return self.each_point(lambda distances: log_sum(self.log_parts(distances)), points, tick)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        labels = random.choice(len(self.shares), count, p=self.shares)
        points = random.standard_normal((len(self.components[0].centre), count))
        for label, part in enumerate(self.components):
            own = labels == label
            spread = np.sqrt(part.df / random.chisquare(part.df, own.sum()))
            points[:, own] = part.centre + spread * part.colour(points[:, own])
        return points

    def widened(self) -> "Mixture":
        """With tails so heavy that a share of it bounds importance weights (Hesterberg 1995)."""
        wide = [replace(part, factor=1.3 * part.factor, df=2.0) for part in self.components]
        return Mixture(self.shares, tuple(wide))

    def blend(self, other: "Mixture", share: float) -> "Mixture":
        shares = np.concatenate([(1 - share) * self.shares, share * other.shares])
        return Mixture(shares, self.components + other.components)


def _degrees_of_freedom(dimension: int) -> float:
    """The radius then varies about twice as much as a normal's, in any dimension."""
    return dimension + 6.0


def _moments(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The mean, the offsets from it, and variances that rounding cannot make zero."""
    mean = (points @ weights)[:, None]
    offsets = points - mean
    return mean, offsets, offsets**2 @ weights + (1e-15 * mean[:, 0]) ** 2 + 1e-200


def _shrink(values: Array, noise: Array | float) -> Array:
    """Towards their average, as far as `noise` explains their spread (James and Stein 1961)."""
    average = values.mean()
    spread = np.maximum(values.var(), noise)
    return np.asarray(values - noise / spread * (values - average))


def _fit_diagonal(points: Array, weights: Array, size: float, tick: Tick) -> Component:
    def of_rows(rows: slice) -> tuple[Array, Array]:
        mean, _, variances = _moments(points[rows], weights)
        return mean[:, 0], variances

    means, variances = by_blocks(of_rows, len(points), tick, numbers=points.size)
    centre = _shrink(means, variances / size)
    scales = np.exp(_shrink(np.log(variances), 2 / size) / 2)
    return Component(centre[:, None], scales, _degrees_of_freedom(len(points)))


def _fit_full(points: Array, weights: Array, size: float) -> Component:
    """`size` is the number of independent points that the weighted ones are worth."""
    mean, offsets, variances = _moments(points, weights)
    dimension, scales = len(points), np.sqrt(variances)[:, None]
    standard = offsets / scales
    # With few points the correlations are singular by chance; with many they may be so in truth.
    ridge = 1e-12 + min(1.0, dimension / size) ** 6
    correlations = (standard * weights) @ standard.T + ridge * np.eye(dimension)
    return Component(
        mean, scales * np.linalg.cholesky(correlations), _degrees_of_freedom(dimension)
    )


def _split(points: Array, memberships: Array, tick: Tick) -> Array:
    """Cut a component in two across the direction in which it is furthest from normal."""
    best = -1.0, 0, np.zeros(points.shape[1], bool)
    for label, row in enumerate(memberships):
        tick()
        weights = row / row.sum()
        _, offsets, variances = _moments(points, weights)
        standard = offsets / np.sqrt(variances)[:, None]
        lengths, axes = np.linalg.eigh((standard * weights) @ standard.T)
        views = np.vstack([standard, axes.T @ standard / np.sqrt(abs(lengths) + 1e-12)[:, None]])
        tick()
        squares = np.minimum(views * views, 1e6)
        skew, kurtosis = (squares * views) @ weights, (squares * squares) @ weights
        # Kurtosis less squared skew is 3 for a normal, and falls to 1 for two separate clusters.
        oddness = math.sqrt(row.sum()) * (
            np.maximum(3 - kurtosis + skew**2, 0) + np.minimum(abs(skew), 1)
        )
        if oddness.max() > best[0]:
            view = oddness.argmax()
            best = oddness.max(), label, views[view] > skew[view] / 2  # midway between two clusters
    _, label, side = best
    halves = memberships[label] * [side, ~side]
    return np.vstack([np.delete(memberships, label, axis=0), halves])


def _refine(
    points: Array, weights: Array, memberships: Array, size: float, price: float, tick: Tick
) -> tuple[Mixture, Array, float] | None:
    """Expectation-maximization: the mixture, the new memberships and the mean log-density."""
    score = -math.inf
    for _ in range(_EM_ROUNDS):
        shares = memberships.sum(axis=1)
        if shares.min() * size < 2 * len(points) + 4:
            return None
        parts = []
        for row, share in zip(memberships, shares, strict=True):
            tick()
            parts.append(_fit_full(points, row / share, share * size))
        mixture = Mixture(shares / shares.sum(), tuple(parts))
        logs = mixture.each_point(mixture.log_parts, points, tick)
        totals = log_sum(logs)
        memberships, before, score = weights * np.exp(logs - totals), score, float(totals @ weights)
        if score - before < 2e-3 + price / 15:
            break
    return mixture, memberships, score


def fit_mixture(points: Array, log_weights: Array, tick: Tick = unwatched) -> Mixture:
    """Add correlations, and then components, while they pay for their parameters (Akaike 1974)."""
    weights, dimension = normalized(log_weights), len(points)
    size = float(1 / (weights @ weights))
    if not (kept := weights > 1e-6 / size).all() and dimension <= MAX_FULL_DIMENSION:
        points, weights = points[:, kept], weights[kept] / weights[kept].sum()
    if dimension > MAX_FULL_DIMENSION:
        return Mixture(np.ones(1), (_fit_diagonal(points, weights, size, tick),))
    price = (dimension + 1) * (dimension + 2) / 2 / size
    whole = _fit_full(points, weights, size)
    if dimension > _ALWAYS_FULL_DIMENSION:
        diagonal = _fit_diagonal(points, weights, size, tick)
        if diagonal.log_volume - whole.log_volume < price:
            return Mixture(np.ones(1), (diagonal,))
    if (stride := int(size / (_ENOUGH_POINTS * (dimension + 1)))) > 1:
        points, weights = points[:, ::stride].copy(), weights[::stride] / weights[::stride].sum()
        size, price = size / stride, price * stride
    mixture, memberships = Mixture(np.ones(1), (whole,)), weights[None]
    score = float(mixture.log_density(points, tick) @ weights)
    while len(memberships) < MAX_COMPONENTS:
        larger = _refine(points, weights, _split(points, memberships, tick), size, price, tick)
        if larger is None or larger[2] - score < price + 0.01:
            break
        mixture, memberships, score = larger
    return mixture


def fit_particles(points: Array, tick: Tick) -> Mixture:
    """To resampled points, whose copies must not pass for further evidence."""
    distinct, counts = np.unique(points, axis=1, return_counts=True)
    return fit_mixture(distinct, np.log(counts), tick)


def fitting_seconds(dimension: int, count: int) -> float:
    """About what `fit_mixture` takes."""
    if dimension > MAX_FULL_DIMENSION:
        return 1e-8 * dimension * count
    return 5e-3 + 1e-9 * count * (2000 + 200 * dimension + dimension**2)
