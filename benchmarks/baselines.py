"""The plain NumPy and SciPy that a user would write in place of each computation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

Array = Any
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class HandModel:
    """States are variables × particles."""

    start: Callable[[int], Array]
    move: Callable[[Array], Array]
    score: Callable[[Array, float], Array]


def _volatility_move(x: Array) -> Array:
    state = 0.95 * x[0] + 0.25 * RANDOM.standard_normal(x.shape[1])
    return np.stack([state, 1.1 * np.exp(state / 2)])


VOLATILITY_THETA = {"phi": 0.95, "sigma": 0.25, "beta": 1.1}
VOLATILITY = HandModel(
    lambda count: RANDOM.normal(0, 0.8, (1, count)),
    _volatility_move,
    lambda x, y: -0.5 * (y / x[1]) ** 2 - np.log(x[1]) - 0.5 * np.log(2 * np.pi),
)


def resample(weights: Array, scheme: str) -> Array:
    count = len(weights)
    if scheme == "multinomial":
        return RANDOM.choice(count, count, p=weights)
    if scheme == "residual":
        copies = (count * weights).astype(int)
        rest = count * weights - copies
        copies += RANDOM.multinomial(count - copies.sum(), rest / rest.sum())
        return np.repeat(np.arange(count), copies)
    offsets = RANDOM.random(count if scheme == "stratified" else 1)
    return np.minimum(
        np.searchsorted(np.cumsum(weights), (np.arange(count) + offsets) / count), count - 1
    )


def bootstrap(
    model: HandModel,
    series: Sequence[float],
    count: int,
    scheme: str = "systematic",
    levels: Sequence[float] = (),
    threshold: float = 0.5,
    history: list[tuple[Array, Array]] | None = None,
) -> tuple[float, list[Array]]:
    x, log_weights, total, summaries = model.start(count), np.zeros(count), 0.0, []
    for y in series:
        x = model.move(x)
        log_weights = log_weights + model.score(x, y)
        peak = log_weights.max()
        weights = np.exp(log_weights - peak)
        step = peak + np.log(weights.mean())
        total, log_weights, weights = total + step, log_weights - step, weights / weights.sum()
        mean = x @ weights
        summaries.append([mean, np.sqrt((x - mean[:, None]) ** 2 @ weights)])
        if levels:
            summaries[-1].append(
                np.quantile(x, levels, axis=1, weights=weights, method="inverted_cdf")
            )
        if 1 / (weights @ weights) < threshold * count:
            ancestors = resample(weights, scheme)
            if history is not None:
                history.append((x[0], ancestors))
            x, log_weights = x[:, ancestors], np.zeros(count)
    return total, summaries


def smooth_volatility(series: Sequence[float], count: int) -> list[tuple[float, float]]:
    history: list[tuple[Array, Array]] = []
    bootstrap(VOLATILITY, series, count, threshold=2, history=history)
    positions, summaries = history[-1][1], []
    for (now, _), (before, ancestors) in zip(history[:0:-1], history[-2::-1], strict=True):
        x, own, rival = now[positions], ancestors[positions], RANDOM.choice(ancestors, count)
        summaries.append((x.mean(), x.std()))
        gain = ((x - 0.95 * before[own]) ** 2 - (x - 0.95 * before[rival]) ** 2) / (2 * 0.25**2)
        positions = np.where(np.log(RANDOM.random(count)) < gain, rival, own)
    return summaries


def simulate_volatility(steps: int) -> Array:
    x, shocks = np.empty(steps), 0.25 * RANDOM.standard_normal(steps)
    state = 0.8 * RANDOM.standard_normal()
    for step in range(steps):
        x[step] = state = 0.95 * state + shocks[step]
    return 1.1 * np.exp(x / 2) * RANDOM.standard_normal(steps)


def importance(
    draw: Callable[[], Array], log_weight: Callable[[Array], Array], bins: int = 0
) -> Array:
    """Samples are N × D."""
    x = draw()
    logs = log_weight(x)
    weights = special.softmax(logs)
    mean = weights @ x
    found = [
        special.logsumexp(logs),
        mean,
        np.sqrt(weights @ (x - mean) ** 2),
        1 / (weights @ weights),
    ]
    return [*found, np.histogramdd(x[:, :2], bins, weights=weights)] if bins else found


def _epidemic_move(x: Array) -> Array:
    infections = RANDOM.binomial(x[0], -np.expm1(-2.5 / 763 * x[1]))
    recoveries = RANDOM.binomial(x[1], -np.expm1(-0.6))
    return np.stack([x[0] - infections, x[1] + infections - recoveries, infections, recoveries])


EPIDEMIC = HandModel(
    lambda count: np.tile([[762], [1]], count),
    _epidemic_move,
    lambda x, y: stats.nbinom.logpmf(y, 20, 20 / (20 + x[1])),
)
