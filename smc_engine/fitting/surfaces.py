"""A response surface (Box and Wilson 1951): a polynomial fitted to noisy log-likelihoods."""

import math

import numpy as np
from numpy.typing import NDArray

from smc_engine.fitting.polynomials import regress
from smc_engine.results import Array

_RIDGE_AXES = 2  # the longest, along which a ridge may curve
_BEND_PENALTY = 20.0  # in points: it keeps a small cloud from bending by chance
_FURTHEST_BEND = 3.5  # in the cloud's sds; a ridge bends no further than that
# No polynomial follows a likelihood down its walls. So a point that has fallen as far as a design
# usually does may misfit by this share of its fall, and lower ones by a larger share.
_MISFIT = 0.3
_REACH = 1.5  # of a climb, in the cloud's sds
# A polynomial can rise wherever no run has been. So the top is judged less this many standard errors,
# and a design, which is there to explore, less this many variances in units of the temperature.
_TOP_PENALTY, _DESIGN_PENALTY = 2.0, 0.03
# A design's sd is at most this many of the cloud's, and this much of a logarithm or a logit.
_MAX_GROWTH, WIDEST_BOUNDED = 2.5, 0.7
_METROPOLIS_STEPS, _ACCEPTANCE = 25, 0.35
# A curvature with a larger relative error than this is taken over this many of the cloud's sds.
_UNCERTAIN, _SPAN = 0.1, 1.3
_SIGNIFICANT = 2.5  # standard errors, below which a direction is flat


class Frame:
    """Units in which a cloud of points is round, even if it lies along a curved ridge.

    They are its principal components, each less its quadratic regression on the longer ones.
    """

    def __init__(self, cloud: Array) -> None:
        (size, count), scales = cloud.shape, cloud.std(axis=1)[:, None]
        self._origin = cloud.mean(axis=1)[:, None]
        turn, lengths, _ = np.linalg.svd((cloud - self._origin) / scales, full_matrices=False)
        self._axes = scales * turn * lengths / math.sqrt(count)
        self._pairs = np.tril_indices(min(size, _RIDGE_AXES) + 1)
        components = np.linalg.solve(self._axes, cloud - self._origin)
        terms, self._bends = self._terms(components), np.zeros((size, len(self._pairs[0]) + 1))
        gram = terms @ terms.T + np.diag(_BEND_PENALTY * np.append(10, self._pairs[1] > 0))
        for row in range(1, size):
            used = np.append(True, self._pairs[0] <= row)
            self._bends[row, used] = np.linalg.solve(
                gram[used][:, used], terms[used] @ components[row]
            )
        self._root = np.linalg.cholesky(np.atleast_2d(np.cov(components - self._bends @ terms)))

    @property
    def straightness(self) -> float:
        """The least share of a component's variance that is not due to a bend."""
        return float(self._root.diagonal().min() ** 2)

    def _terms(self, components: Array) -> Array:
        rows = np.vstack(
            [np.ones(components.shape[1]), components.clip(-_FURTHEST_BEND, _FURTHEST_BEND)]
        )
        return np.vstack([rows[1] * rows[1] * rows[1], rows[self._pairs[0]] * rows[self._pairs[1]]])

    def units(self, points: Array) -> Array:
        components = np.linalg.solve(self._axes, points - self._origin)
        straight = components - self._bends @ self._terms(components)
        return np.asarray(np.linalg.solve(self._root, straight), float)

    def points(self, units: Array) -> Array:
        components = straight = self._root @ units
        for _ in range(_RIDGE_AXES):  # each pass settles one more
            components = straight + self._bends @ self._terms(components)
        return np.asarray(self._origin + self._axes @ components)

    def jacobians(self, units: Array) -> Array:
        """Of `points`, at each column."""
        steps = 1e-4 * np.eye(len(units))[:, :, None]
        return np.array([self.points(units + s) - self.points(units - s) for s in steps]).T / 2e-4


class Surface:
    """`temperature` is the variance of the designs, in that of the estimate."""

    def __init__(
        self,
        points: Array,
        heights: Array,
        noise_sd: float,
        temperature: float,
        random: np.random.Generator,
    ) -> None:
        size, self._temperature = len(points), temperature
        rare = size + 3 * math.sqrt(2 * size)  # for χ² with `size` degrees of freedom
        heights = heights - np.sort(heights)[-1 - min(5, len(heights) // 10)]
        falls = np.maximum(0, -heights - 3 * noise_sd)
        recent = falls[-max(len(falls) // 3, 8 * size) :]
        usual = max(temperature * rare / 3, float(np.median(recent)))
        cloud = points[:, falls <= max(usual, np.sort(falls)[: 5 * size + 8][-1])]
        self.frame = Frame(cloud)
        near = ((units := self.frame.units(points)) ** 2).sum(axis=0) < 4 * rare
        sds = np.hypot(noise_sd, _MISFIT * falls**2 / usual)
        self.polynomials = regress(units[:, near], heights[near], sds[near], random)
        tried = self.frame.units(cloud)
        start = tried[:, [self._lower_bound(tried).argmax()]]
        summit = self.polynomials.climb(start[:, 0], _REACH)[0][:, :1]
        bounds = self._lower_bound(way := summit + (start - summit) * np.linspace(0, 1, 9))
        self.top = way[:, [np.argmax(bounds > bounds.max() - 0.1 * temperature)]]
        # The peaks of the posterior's mean and of its draws, near the top.
        self.summits, gains, self.curvatures = self.polynomials.climb(self.top[:, 0], _REACH)
        self.expected_gain = float(gains[1:].mean())

    def _lower_bound(self, units: Array) -> Array:
        heights = self.polynomials(units)
        return np.asarray(heights[0] - _TOP_PENALTY * heights[1:].std(axis=0))

    def design(self, count: int, bounded: NDArray[np.bool_], random: np.random.Generator) -> Array:
        """Draws from the tempered likelihood within a window around the top, by Metropolis steps."""
        size, centre = len(self.top), self.frame.points(self.top)
        ceiling = float(self.polynomials(self.top)[0, 0])

        def log_density(units: Array) -> Array:
            moves = (self.frame.points(units) - centre)[bounded] / WIDEST_BOUNDED
            squares = np.vstack([(units - self.top) / _MAX_GROWTH, moves]) ** 2
            drawn = self.polynomials(units)
            heights = (
                drawn[0].clip(max=ceiling)
                - _DESIGN_PENALTY * drawn[1:].var(axis=0) / self._temperature
            )
            return np.asarray(heights / self._temperature - squares.max(axis=0) / 2)

        units, shape = np.tile(self.top, max(count, 100)), np.eye(size)
        logs, step = log_density(units), 1.5 / math.sqrt(size)
        for _ in range(_METROPOLIS_STEPS + 3 * size):
            tried = units + step * shape @ random.standard_normal(units.shape)
            taken = (new := log_density(tried)) - logs > -random.exponential(size=len(logs))
            units, logs = np.where(taken, tried, units), np.where(taken, new, logs)
            step *= math.exp(2 * (taken.mean() - _ACCEPTANCE))
            if (units != self.top).any(axis=0).mean() > 0.8:
                shape = np.linalg.cholesky(np.atleast_2d(np.cov(units)))
        return self.frame.points(units[:, :count])

    def _derivatives(self, units: Array) -> tuple[Array, Array, Array]:
        return self.polynomials.derivatives(np.tile(units, len(self.curvatures)))

    def axes(self) -> tuple[Array, Array]:
        """At the top, each an sd long: those whose curvature is well above its error, and the rest.

        Noise makes a ridge's crest wave, and the top is where it curves most. So an uncertain
        curvature is taken from the profile likelihood across the cloud instead.
        """
        height, _, curvatures = self._derivatives(self.top)
        bends, turn = np.linalg.eigh(curvatures[0])
        errors = np.einsum("ij,bik,kj->bj", turn, curvatures[1:], turn).std(axis=0)
        for axis in np.flatnonzero(errors > _UNCERTAIN * bends):
            stiff = bends > 4 * max(bends[axis], errors[axis])
            secants = 2 * height
            for side in (_SPAN, -_SPAN):
                heights, slopes, _ = self._derivatives(self.top + side * turn[:, [axis]])
                secants -= heights + (slopes @ turn[:, stiff]) ** 2 @ (0.5 / bends[stiff])
            bends[axis], errors[axis] = secants[0] / _SPAN**2, secants[1:].std() / _SPAN**2
        axes = self.frame.jacobians(self.top)[0] @ turn / np.sqrt(np.maximum(abs(bends), errors))
        return axes[:, bends > _SIGNIFICANT * errors], axes[:, bends <= _SIGNIFICANT * errors]

    def drawn_peaks(self) -> tuple[Array, Array]:
        """The points of `summits`, and the coordinates' sds at each."""
        bends, turns = np.linalg.eigh(self.curvatures)
        axes = self.frame.jacobians(self.summits) @ turns / np.sqrt(bends.clip(1e-9))[:, None]
        return self.frame.points(self.summits), np.linalg.norm(axes, axis=2).T
