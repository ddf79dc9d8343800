"""Tempering from a base distribution to base × likelihood (Del Moral, Doucet and Jasra 2006).

Tuning on the particles that give the estimate would bias it. So a `Pilot` chooses the temperatures
and the moves, and `run_frozen` repeats them on fresh particles.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.results import Array, Estimate
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import draw_key
from smc_engine.sampling.mixtures import (
    Mixture,
    effective_size,
    fit_mixture,
    fitting_seconds,
    log_sum,
    normalized,
)
from smc_engine.sampling.moves import (
    EVEN_ODDS,
    Mover,
    Population,
    Score,
    better_odds,
    moving_seconds,
)
from smc_engine.sampling.pareto import pareto_k
from smc_engine.sampling.resampling import draw_ancestors

MAX_STAGES = 2000
SMALLEST_ROOM = 1e-12  # below temperature 1
_LAST_GAIN = 0.08  # of the best particles' log-weights on the median's, in the last stage
_MAX_CATCH_UPS = 30  # further rounds of moves in one stage, while the particles lag behind it
_MAX_STARTS = 30  # batches of draws from the base, in search of points that have a likelihood


@dataclass(frozen=True)
class Bridge:
    """What is tempered. Points are columns."""

    draw: Callable[[int, np.random.Generator], Array]  # from the base
    score: Score

    def populate(self, count: int, random: np.random.Generator) -> Population:
        points = self.draw(count, random)
        return Population(points, *self.score(points, random))


@dataclass(frozen=True)
class Effort:
    count: int
    kept_share: float  # of the effective sample size, from one temperature to the next
    memory: float  # a stage moves until particles keep only this share of their positions,
    max_moves: int  # or this many times
    # Approach temperature 1 slowly, as is needed if the target can have heavier tails than the base.
    slow_finish: bool = False


@dataclass(frozen=True)
class Stage:
    temperature: float
    mixture: Mixture  # that the moves are reversible for
    odds: Array  # of each stride
    moves: int
    memory: float  # what the pilot's particles kept of their positions

    @property
    def stuck(self) -> bool:
        return self.memory > 0.7


def next_rise(log_likelihood: Array, room: float, kept_share: float) -> float:
    """The largest rise in temperature, up to `room`, that keeps enough of the sample."""
    alive = log_likelihood[log_likelihood > -np.inf]
    gaps, wanted = alive - alive.max(), kept_share * len(alive)
    if effective_size(room * gaps) >= wanted:
        return room
    low, high = -700.0, math.log(room)
    for _ in range(18):
        middle = (low + high) / 2
        enough = effective_size(math.exp(middle) * gaps) >= wanted
        low, high = (middle, high) if enough else (low, middle)
    return math.exp(low)


def _finishing_rise(room: float, log_likelihood: Array) -> float:
    """Mass in the base's far tails appears only close to temperature 1, unannounced by the ESS."""
    middle, top = np.quantile(log_likelihood, [0.5, 1.0], method="inverted_cdf")
    return room if room * (top - middle) < _LAST_GAIN or room < SMALLEST_ROOM else 0.6 * room


def _resample(log_weights: Array, random: np.random.Generator) -> np.typing.NDArray[np.int64]:
    key = draw_key(random)
    return draw_ancestors(log_weights - log_weights.max(), len(log_weights), key)


class Pilot:
    """An adaptive run. Call `advance` until `temperature` is 1, provided that it is `alive`."""

    def __init__(
        self, bridge: Bridge, effort: Effort, random: np.random.Generator, meter: Meter
    ) -> None:
        self._bridge, self._effort, self._random, self._meter = bridge, effort, random, meter
        self.temperature = 0.0
        self.stages: list[Stage] = []
        self.population = self._start()

    def _start(self) -> Population:
        """Points of the base that have a likelihood: `count` of them, unless there are none."""
        count, tick, found = self._effort.count, self._meter.tick, list[Population]()
        while len(found) < _MAX_STARTS and sum(len(p.log_base) for p in found) < count / 2:
            batch = self._bridge.populate(count, self._random)
            found.append(batch.select(np.flatnonzero(batch.log_likelihood > -np.inf), tick))
        whole = Population(
            np.hstack([part.points for part in found]),
            np.hstack([part.log_base for part in found]),
            np.hstack([part.log_likelihood for part in found]),
        )
        self.alive = len(whole.log_base) > 1
        self.nonzero_fraction = len(whole.log_base) / (count * len(found))
        # A rough estimate of the tempered likelihood's mean under the base.
        self.log_constant = math.log(self.nonzero_fraction) if self.alive else -math.inf
        return whole.select(np.arange(count) % len(whole.log_base), tick) if self.alive else whole

    def advance(self) -> None:
        now = self.population
        if len(self.stages) == MAX_STAGES:
            raise SmcError(
                f"Tempering reached only temperature {self.temperature:.3g} in {MAX_STAGES:,} "
                "stages. The target may have infinite mass, or lie very far from the start.",
                code="tempering_stalled",
            )
        room = 1 - self.temperature
        rise = next_rise(now.log_likelihood, room, self._effort.kept_share)
        if self._effort.slow_finish:
            rise = min(rise, _finishing_rise(room, now.log_likelihood))
        self.temperature = 1.0 if rise == room else self.temperature + rise
        log_weights = rise * now.log_likelihood
        self.log_constant += log_mean(log_weights).value
        for _ in range(_MAX_CATCH_UPS):
            stage, lagging = self._move(log_weights)
            if not lagging:
                break
            log_weights = np.zeros(self._effort.count)
        self.stages.append(stage)

    def _move(self, log_weights: Array) -> tuple[Stage, bool]:
        """Fit a mixture, resample, and move. Also whether the particles still gained density."""
        effort, random, now, tick = self._effort, self._random, self.population, self._meter.tick
        self._meter.spend(fitting_seconds(*now.points.shape))
        mixture = fit_mixture(now.points, log_weights, tick)
        if len(mixture.shares) > 1:  # an awkward shape, whose gaps and ends only heavy tails reach
            parts = (replace(part, df=max(2.0, len(now.points))) for part in mixture.components)
            mixture = Mixture(mixture.shares, tuple(parts))
        self.population = now = now.select(_resample(log_weights, random), tick)
        low, middle, high = np.quantile(now.log_target(self.temperature), [0.25, 0.5, 0.75])
        mover = Mover(now, self._bridge.score, self.temperature, mixture, tick)
        odds = self.stages[-1].odds if self.stages else EVEN_ODDS
        record, memory, moves = np.zeros((2, len(odds))), 1.0, 0
        while memory > effort.memory and moves < effort.max_moves:
            self._meter.spend(moving_seconds(mixture, effort.count))
            tried, forgotten = mover.move(odds, random)
            record += tried, forgotten
            odds, moves = better_odds(*record), moves + 1
            memory *= 1 - forgotten.sum() / effort.count
        gain = np.median(now.log_target(self.temperature)) - middle
        lagging = bool(gain > 0.2 + 0.15 * (high - low))
        return Stage(self.temperature, mixture, odds, moves, memory), lagging


@dataclass(frozen=True)
class Tempered:
    log_constants: Array  # each island's estimate of the likelihood's mean under the base
    ess: float  # the smallest over the stages, summed over the islands
    pareto_k: float  # of the weights at that stage


def run_frozen(
    bridge: Bridge,
    stages: Sequence[Stage],
    count: int,
    islands: int,
    random: np.random.Generator,
    meter: Meter,
) -> Tempered:
    """Independent runs that share `count` particles. Each one's constant is unbiased."""
    now = bridge.populate(count, random)
    members = np.array_split(np.arange(count), islands)
    log_constants, temperature, ess = np.zeros(islands), 0.0, float(count)
    hardest = np.zeros(count)
    for stage in stages:
        # A rise lost to rounding must still leave a dead point at -inf.
        log_weights = max(stage.temperature - temperature, 1e-320) * now.log_likelihood
        if (size := sum(effective_size(log_weights[own]) for own in members)) < ess:
            ess, hardest = size, log_weights
        temperature, ancestors = stage.temperature, np.arange(count)
        for island, own in enumerate(members):
            meter.tick()
            log_constants[island] += log_sum(log_weights[own]) - math.log(len(own))
            if log_constants[island] > -np.inf:
                ancestors[own] = own[_resample(log_weights[own], random)]
        if stage is not stages[-1]:
            now = now.select(ancestors, meter.tick)
            mover = Mover(now, bridge.score, temperature, stage.mixture, meter.tick)
            for _ in range(stage.moves):
                meter.spend(moving_seconds(stage.mixture, count))
                mover.move(stage.odds, random)
    return Tempered(log_constants, ess, _tail_shape(hardest))


def _tail_shape(log_weights: Array) -> float:
    """Pareto k; NaN if there are too few different weights."""
    alive = np.sort(log_weights[log_weights > -np.inf])
    return pareto_k(alive, len(alive)) if len(alive) else math.nan


def log_mean(logs: Array) -> Estimate:
    """The log of the average of independent unbiased estimates, which are given as logs."""
    if logs.max() == -np.inf:
        return Estimate(-math.inf, math.nan)
    se = float(normalized(logs).std(ddof=1)) * math.sqrt(len(logs))
    return Estimate(float(log_sum(logs)) - math.log(len(logs)), se)
