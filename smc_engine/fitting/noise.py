"""Gives the filter more particles wherever its noise would hide part of the posterior.

An unbiased likelihood with a large variance is nearly always far too low. A region where that
happens gets no weight, while the effective sample size looks healthy, and the posterior seems to
end where the noise begins. So the noise is measured at each edge, and beyond it as far as the prior
reaches. The particles may depend on θ, since every estimate stays unbiased.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Problem
from smc_engine.sampling.proposals import Sample

# The variance of the log-likelihood that gives the most effective draws for the work. Most of a
# guided run's work is on its guide, so its particles come cheap.
_BEST_VARIANCE = {"sqmc": 0.28, "guided": 0.2}
_PLAIN_BEST_VARIANCE = 0.6
_TIER_RATIO, _MAX_TIERS = 4, 5  # each tier has that many times the particles of the last
_LONGEST_RUNS = 2  # of the usual longest, that a run in the top tier may take
_EDGE = 0.01  # of the posterior's mass, beyond each edge
_EDGE_POINTS, _EDGE_RUNS = 5, 3
_NOISY, _BIASING = 2.0, 4.0  # variances: one that calls for particles, and one that loses mass
_COLLAPSE = 8.0  # a run this far below another counts as no further
_BEYOND_SDS, _PRIOR_TAILS = (1.0, 2.5), (0.5, 0.25, 0.05, 0.005)  # where a scan places
_WITHIN_REACH = 4.0  # a log-density this far below the posterior's usual one may still matter
_CLOSING, _CLOSING_FAST = 0.7, 0.4  # of the gap to that, which is left with more particles
_LEAST_LOSS = 0.01  # of the posterior's mass


@dataclass(frozen=True)
class _Edge:
    """One end of the posterior along a coordinate. Positions rise outwards."""

    row: int
    sign: int
    middle: float
    position: float
    points: Array  # from beyond it

    @property
    def reach(self) -> float:
        return max(self.position - self.middle, 1e-9)

    def positions(self, points: Array) -> Array:
        return np.asarray(self.sign * points[self.row])


def _edges(sample: Sample, random: np.random.Generator) -> Iterator[_Edge]:
    weights = sample.weights
    for row, values in enumerate(sample.points):
        order = np.argsort(values, kind="stable")
        for sign, inwards in ((-1, order), (1, order[::-1])):
            count, middle = np.searchsorted(weights[inwards].cumsum(), [_EDGE, 0.5])
            outer = inwards[: count + 1]
            chosen = random.choice(outer, _EDGE_POINTS, p=weights[outer] / weights[outer].sum())
            places = sign * values[inwards[[middle, count]]]
            yield _Edge(row, sign, places[0], places[1], sample.points[:, chosen])


class NoiseControl:
    """Scores points, each with the tier of particles that its place calls for."""

    def __init__(self, objective: Objective, random: np.random.Generator) -> None:
        self._objective, self._random = objective, random
        self._likelihood, self._central_variance = objective.likelihood, 0.0
        # For a coordinate and a sign: tiers that rise in a straight line between two positions.
        self._ramps: list[tuple[_Edge, tuple[float, float], tuple[float, float]]] = []
        self._noisy_edges: dict[tuple[int, int], Problem] = {}
        self._unmeasured: list[Problem] = []

    @property
    def problems(self) -> list[Problem]:
        return [*self._noisy_edges.values(), *self._unmeasured]

    def choose_particles(self, points: Array, count: int) -> None:
        """Those of the lowest tier, from two runs at each of `count` among `points`."""
        likelihood = self._likelihood
        best = _BEST_VARIANCE.get(likelihood.method, _PLAIN_BEST_VARIANCE)
        for _ in range(0 if likelihood.exact else 3):
            chosen = points[:, self._random.integers(points.shape[1], size=count)]
            before, variance = likelihood.particles, self._objective.variance(chosen, self._random)
            self._central_variance = likelihood.aim(variance, best)
            if likelihood.particles <= 3 * before:
                return

    @property
    def _top_tier(self) -> int:
        likelihood = self._likelihood
        # A run takes about as long as it would with 64 more particles and no other work.
        each = likelihood.cost(1000).seconds / 1000 / (likelihood.particles + 64)
        growth = _LONGEST_RUNS * likelihood.longest_run / each / likelihood.particles
        return int(np.clip(np.log(growth) // np.log(_TIER_RATIO), 0, _MAX_TIERS))

    def _tiers(self, points: Array) -> NDArray[np.int64]:
        tiers = np.zeros(points.shape[1])
        for edge, positions, heights in self._ramps:
            tiers = np.fmax(tiers, np.interp(edge.positions(points), positions, heights))
        return np.asarray(tiers.round().clip(max=self._top_tier if self._ramps else 0), np.int64)

    def growth(self, points: Array) -> float:
        """How many times the lowest tier's work such points take, at most."""
        return float(np.mean(_TIER_RATIO ** self._tiers(points)))

    def _score(self, objective: Objective, points: Array, tiers: NDArray[np.int64]) -> Array:
        if not tiers.any():
            return np.asarray(np.add(*objective.score(points, self._random)))
        logs, fewest = np.empty(len(tiers)), self._likelihood.particles
        try:
            for tier in np.unique(tiers).tolist():
                self._likelihood.use(fewest * _TIER_RATIO**tier)
                logs[tiers == tier] = np.add(
                    *objective.score(points[:, tiers == tier], self._random)
                )
        finally:
            self._likelihood.use(fewest)
        return logs

    def score(self, points: Array) -> Array:
        """The log of prior × estimated likelihood."""
        return self._score(self._objective, points, self._tiers(points))

    def probe(self, points: Array, runs: int, tier: int | None = None) -> Array:
        """A row of scores for each run. An invalid argument is no error here."""
        tiers = self._tiers(points) if tier is None else np.full(points.shape[1], tier)
        lenient = replace(self._objective, prior_floor=np.inf, skipped=[])
        return self._score(lenient, np.tile(points, runs), np.tile(tiers, runs)).reshape(runs, -1)

    def _variance(self, points: Array) -> float:
        logs = self.probe(points, _EDGE_RUNS)
        with np.errstate(invalid="ignore"):
            falls = np.fmin(logs.max(axis=0) - logs, _COLLAPSE)
        return float(falls.var(axis=0, ddof=1).mean())

    def _problem(self, edge: _Edge, position: float, spoils: bool) -> Problem:
        space, point = self._objective.space, edge.points[:, :1].copy()
        name, point[edge.row] = space.free[edge.row], edge.sign * position
        value = space.rows(space.values(point)[0], [name])[0, 0]
        found = f"Near {name} = {value:.3g} the filter is too noisy to give the likelihood"
        if not spoils:
            message = f"{found}. It is low on the way there, and is taken to stay so."
            return Problem("unmeasured_region", message, spoils=False)
        return Problem(
            "noisy_region",
            f"{found}, and the posterior may have mass there that this answer lacks. Give {name} a "
            "prior that leaves such values out, or fit them with a model of their own.",
        )

    def _prior_positions(self, edge: _Edge) -> Array:
        return edge.positions(self._objective.space.draw(4000, self._random))

    def _may_lose(self, edge: _Edge) -> bool:
        """Whether the mass beyond the edge would matter, if the likelihood there were as within it."""
        prior = self._prior_positions(edge)
        beyond, within = (np.mean(prior > place) for place in (edge.position, edge.middle))
        return bool(0.5 * beyond > _LEAST_LOSS * (within - beyond))

    def check_edges(self, sample: Sample) -> bool:
        """Raise the tiers at each noisy edge. Returns whether any was, so that it may now move.

        `problems` then tells of the edges at which `sample` itself may have lost mass.
        """
        if self._likelihood.exact or not sample.ess:
            return False
        ramps, self._noisy_edges = len(self._ramps), {}
        for edge in _edges(sample, self._random):
            while (variance := self._variance(edge.points)) > _NOISY + self._central_variance:
                if variance > _BIASING + 2 * self._central_variance and self._may_lose(edge):
                    self._noisy_edges[edge.row, edge.sign] = self._problem(
                        edge, edge.position, True
                    )
                if (tier := self._tiers(edge.points).min() + 1.0) > self._top_tier:
                    break
                # The noise is taken to go on growing as it has, for one more tier.
                ends = edge.position - edge.reach, edge.position + edge.reach / tier
                self._ramps.append((edge, ends, (0, tier + 1)))
        return len(self._ramps) > ramps

    def _scan_positions(self, edge: _Edge) -> Array:
        near = edge.position + edge.reach / 2.3 * np.array(_BEYOND_SDS)
        far = np.quantile(self._prior_positions(edge), 1 - np.array(_PRIOR_TAILS), method="lower")
        return np.concatenate([near, far[(far > near[-1]) & np.isfinite(far)]])

    def _scan(self, edge: _Edge, usual: float) -> Array:
        """Points on a line out from the edge that only more particles show to be within reach."""
        places = self._scan_positions(edge)
        points = np.tile(edge.points[:, :1], len(places))
        points[edge.row] = edge.sign * places
        logs, top = self.probe(points, 2, 0), self._top_tier
        gaps, closing = usual - logs.max(axis=0), np.ones(len(places))
        with np.errstate(invalid="ignore"):
            unresolved = (gaps > _WITHIN_REACH) & ~(np.ptp(logs, axis=0) < _NOISY)
            found = np.zeros(len(places), bool)
            for tier in range(min(2, max(top, 1)), top + 1):
                if not unresolved.any():
                    break
                fresh = usual - self.probe(points[:, unresolved], 1, tier)[0]
                closing[unresolved], gaps[unresolved] = fresh / gaps[unresolved], fresh
                if (reached := unresolved & (gaps < _WITHIN_REACH)).any():
                    ends = edge.position - 0.1 * edge.reach, edge.position
                    self._ramps.append((edge, ends, (0, tier + 1)))
                found, unresolved = found | reached, unresolved & ~reached & (closing < _CLOSING)
        if (unknown := unresolved & (closing < _CLOSING_FAST)).any():
            first = unknown.argmax()
            valley = (gaps[:first] > _WITHIN_REACH) & ~unresolved[:first]
            if self._may_lose(replace(edge, position=places[first])):
                self._unmeasured.append(self._problem(edge, places[first], not valley.any()))
        return points[:, found]

    def scan(self, sample: Sample) -> Array:
        """Points beyond the sample's edges at which noise has been hiding a high density."""
        found, self._unmeasured = [sample.points[:, :0]], []
        if not self._likelihood.exact and sample.ess:
            weights = sample.weights
            usual = float(sample.log_target[weights > 0] @ weights[weights > 0])
            found += [self._scan(edge, usual) for edge in _edges(sample, self._random)]
        return np.hstack(found)
