"""Metropolis moves that are reversible for a fitted mixture, and so do well in any dimension.

A particle steps to x′ = m + √(1 − ρ²)(x − m) + ρ√s·Lz within a component that it belongs to
(Cotter, Roberts, Stuart and White 2013), where s is the t distribution's hidden variance given x.
Or it jumps to a fresh draw from the mixture, which is how particles pass between modes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph
from smc_engine.compiler.translation import formula
from smc_engine.results import Array
from smc_engine.runtime.blocks import Tick, by_blocks, unwatched
from smc_engine.runtime.machines import Evaluator
from smc_engine.runtime.seeds import draw_key
from smc_engine.sampling.mixtures import Component, Mixture, choose_rows, log_sum

# At each point, the base's log-density and the log-likelihood. The second may be the log of an
# unbiased estimate, and is -inf wherever the first is.
Score: TypeAlias = Callable[[Array, np.random.Generator], tuple[Array, Array]]

# The values of ρ to choose between. The first stands for the jump.
STRIDES = np.array([1.0, 0.95, 0.7, 0.45, 0.25, 0.12, 0.05, 0.015])
_KEPT = np.sqrt(1 - STRIDES**2)
EVEN_ODDS = np.full(len(STRIDES), 1 / len(STRIDES))
_COPYING_SECONDS = 1e-8  # of one number, into fresh memory


@dataclass
class Population:
    points: Array
    log_base: Array
    log_likelihood: Array

    def log_target(self, temperature: float) -> Array:
        return self.log_base + temperature * self.log_likelihood

    def select(self, indices: NDArray[np.int64], tick: Tick) -> "Population":
        def take(own: slice) -> list[Array]:
            arrays = self.points, self.log_base, self.log_likelihood
            return [array.take(indices[own], axis=-1) for array in arrays]

        seconds = _COPYING_SECONDS * len(indices) * (len(self.points) + 2)
        return Population(*by_blocks(take, len(indices), tick, seconds))


def _diagonal_step(part: Component) -> Evaluator:
    """From rows x, √(1 − ρ²) and ρ√s to rows x′ and its distance. NumPy takes thrice as long."""
    graph, size = Graph(), len(part.centre)
    names = {
        "x": graph.input(0, size),
        "kept": graph.input(size),
        "spread": graph.input(size + 1),
        "centre": graph.coordinates(part.centre[:, 0]),
        "scale": graph.coordinates(part.factor),
    }
    white = formula(graph, "(x - centre) / scale * kept + spread * draw_normal()", names, size)
    outputs = [
        formula(graph, text, names | {"z": white}) for text in ("centre + scale * z", "sum(z * z)")
    ]
    return Evaluator(assemble(graph, outputs))


class Mover:
    """Moves a population in place, and leaves base × likelihood^temperature invariant."""

    def __init__(
        self,
        population: Population,
        score: Score,
        temperature: float,
        mixture: Mixture,
        tick: Tick = unwatched,
    ) -> None:
        self._population, self._score = population, score
        self._temperature, self._mixture = temperature, mixture
        self._tick = tick
        self._distances = mixture.each_point(np.asarray, population.points, tick)
        first = mixture.components[0]
        self._diagonal = _diagonal_step(first) if first.factor.ndim == 1 else None

    def _propose(
        self,
        block: slice,
        strides: NDArray[np.int64],
        memberships: Array,
        random: np.random.Generator,
    ) -> tuple[Array, Array]:
        """The new points and their distances."""
        mixture, points, local = self._mixture, self._population.points[:, block], strides > 0
        labels = choose_rows(np.where(local, memberships, mixture.shares[:, None]), random)
        df = np.array([part.df for part in mixture.components])[labels]
        distances = self._distances[:, block][labels, np.arange(len(labels))]
        variances = (df + local * distances) / random.chisquare(df + local * len(points))
        kept, spread = _KEPT[strides], STRIDES[strides] * np.sqrt(variances)
        if self._diagonal:
            rows = self._diagonal(np.vstack([points, kept, spread]), draw_key(random))
            return rows[:-1], rows[-1:]
        moved = spread * random.standard_normal(points.shape)
        for label, part in enumerate(mixture.components):
            own = labels == label if len(mixture.components) > 1 else slice(None)
            drift = kept[own] * (points[:, own] - part.centre)
            moved[:, own] = part.centre + drift + part.colour(moved[:, own])
        return moved, mixture.distances(moved)

    def _move_block(self, block: slice, odds: Array, random: np.random.Generator) -> list[Array]:
        """The block's points, scores and distances after a move, its strides, and which it took."""
        whole, mixture, before = self._population, self._mixture, self._distances[:, block]
        now = Population(whole.points[:, block], whole.log_base[block], whole.log_likelihood[block])
        parts = mixture.log_parts(before)
        log_reference = log_sum(parts)
        strides = random.choice(len(odds), len(log_reference), p=odds)
        memberships = np.exp(parts - log_reference)
        points, distances = self._propose(block, strides, memberships, random)
        log_base, log_likelihood = self._score(points, random)
        with np.errstate(invalid="ignore", over="ignore"):  # NaN, from two dead points, rejects
            log_ratio = self._temperature * (log_likelihood - now.log_likelihood)
            log_ratio += log_base - now.log_base
            log_ratio += log_reference - log_sum(mixture.log_parts(distances))
        accepted = -random.standard_exponential(len(strides)) < log_ratio
        return [
            np.where(accepted, points, now.points),
            np.where(accepted, log_base, now.log_base),
            np.where(accepted, log_likelihood, now.log_likelihood),
            np.where(accepted, distances, before),
            strides.astype(float),
            accepted.astype(float),
        ]

    def move(self, odds: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """One move each, with strides drawn by `odds`.

        Returns how many particles tried each stride, and the sum of the shares of their positions
        that they forgot by it.
        """
        now, count = self._population, len(self._population.log_base)
        now.points, now.log_base, now.log_likelihood, self._distances, drawn, accepted = by_blocks(
            lambda block: self._move_block(block, odds, random),
            count,
            self._tick,
            moving_seconds(self._mixture, count),
        )
        strides = drawn.astype(int)
        tried = np.bincount(strides, minlength=len(odds)).astype(float)
        return tried, np.bincount(strides, accepted, len(odds)) * (1 - _KEPT)


def better_odds(tried: Array, forgotten: Array) -> Array:
    """Favour the strides that moved particles furthest (Fearnhead and Taylor 2013)."""
    merit = ((forgotten + 1e-3 * STRIDES) / (tried + 2)) ** 2
    return np.asarray(0.88 * merit / merit.sum() + 0.12 * EVEN_ODDS)


def moving_seconds(mixture: Mixture, count: int) -> float:
    """About what one move takes, apart from the score."""
    first, parts = mixture.components[0], len(mixture.components)
    size = len(first.centre)
    each = 8 if first.factor.ndim == 1 else 15 + (1 + parts) * (3 + size / 12)
    return 2e-4 + 1e-9 * count * (150 + 50 * parts + size * each)
