"""One-state models with data that defeat a blind filter, and their exact answers on a grid."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from tests.oracles import Exact


def normal(x, mean, sd):
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


@dataclass(frozen=True)
class Hard:
    model: object
    theta: dict
    series: object  # a list, or columns
    grid: np.ndarray
    start: Callable  # the density of x[0]
    move: Callable  # that of x[t], as (new, old, t)
    weigh: Callable  # that of the observations, as (x, t), with t counted from 1
    changing: bool = False  # whether `move` reads t

    @property
    def arguments(self):
        return {"model": self.model, "theta": self.theta, "series": self.series}

    @functools.cached_property
    def exact(self):
        grid, width = self.grid, self.grid[1] - self.grid[0]
        steps = len(self.series["y"] if isinstance(self.series, dict) else self.series)

        @functools.lru_cache(maxsize=1)
        def moves(t):
            return self.move(grid, grid[:, None], t) * width

        belief, total, forward, backward = self.start(grid) * width, 0.0, [], [np.ones(len(grid))]
        for t in range(1, steps + 1):
            belief = belief @ moves(t * self.changing) * self.weigh(grid, t)
            total += np.log(belief.sum())
            forward.append(belief := belief / belief.sum())
        for t in range(steps, 1, -1):
            message = moves(t * self.changing) @ (self.weigh(grid, t) * backward[-1])
            backward.append(message / (message @ forward[t - 2]))

        def moments(weights):
            mean = weights @ grid[:, None]
            return mean, np.sqrt((weights * (grid - mean) ** 2).sum(axis=1, keepdims=True))

        return Exact(
            total, *moments(np.array(forward)), *moments(np.array(forward) * backward[::-1])
        )


def autoregression(random, steps, phi, sd):
    x, path = random.normal(0, sd / np.sqrt(1 - phi**2)), []
    for _ in range(steps):
        path.append(x := phi * x + sd * random.normal())
    return np.array(path)


def _stationary(phi, sd, series, observation, weigh, low=-8, high=12, width=None):
    spread = sd / np.sqrt(1 - phi**2)
    model = [f"x[0] ~ normal(0, {spread})", f"x[t] ~ normal({phi} * x[t-1], {sd})", *observation]
    grid = np.arange(low, high, width or sd / 3)
    return Hard(
        model,
        {},
        series,
        grid,
        lambda x: normal(x, 0, spread),
        lambda new, old, t: normal(new, phi * old, sd),
        weigh,
    )


def _returns(seed, steps, phi=0.98, sd=0.16, crash=None):
    random = np.random.default_rng(seed)
    x = autoregression(random, steps, phi, sd)
    y = 0.7 * np.exp(x / 2) * random.normal(size=steps)
    if crash:
        y[steps * 3 // 5] = crash
    return x, y, random


def crash(steps, size=-22.9, phi=0.98, sd=0.16, seed=1):
    _, y, _ = _returns(seed, steps, phi, sd, size)
    line = "y[t] ~ normal(0, 0.7 * exp(x[t] / 2))"
    return _stationary(phi, sd, y, [line], lambda x, t: normal(y[t - 1], 0, 0.7 * np.exp(x / 2)))


def heavy_tails(steps):
    """A calm stretch, and then a volatility six times as high."""
    _, y, _ = _returns(2, steps)
    y[steps // 2 : steps // 2 + 15] *= 6
    line = "y[t] ~ student_t(8, 0, 0.6 * exp(x[t] / 2))"
    return _stationary(
        0.98, 0.16, y, [line], lambda x, t: stats.t.pdf(y[t - 1], 8, 0, 0.6 * np.exp(x / 2))
    )


def jumps(steps):
    _, y, _ = _returns(3, steps, crash=-35)
    lines = [
        "J[t] ~ bernoulli(0.005)",
        "y[t] ~ normal(-3 * J[t], sqrt(0.49 * exp(x[t]) + 16 * J[t]))",
    ]

    def weigh(x, t):
        variance = 0.49 * np.exp(x)
        return 0.995 * normal(y[t - 1], 0, variance**0.5) + 0.005 * normal(
            y[t - 1], -3, (variance + 16) ** 0.5
        )

    return _stationary(0.98, 0.16, y, lines, weigh)


def precise_sensor(steps):
    random = np.random.default_rng(4)
    x = autoregression(random, steps, 0.9, 0.3)
    y = np.exp(x + 0.004 * random.normal(size=steps)) + x

    def weigh(x, t):
        return normal(y[t - 1], np.exp(x) + x, 0.01)

    line = "y[t] ~ normal(exp(x[t]) + x[t], 0.01)"
    return _stationary(0.9, 0.3, y, [line], weigh, x.min() - 2.5, x.max() + 2.5, 0.0015)


def outbreak(steps):
    random = np.random.default_rng(5)
    x = autoregression(random, steps, 0.95, 0.15)
    x[steps // 2 : steps // 2 + 6] += 2.5
    y = random.poisson(4 * np.exp(x)).astype(float)
    y[[7, 8, steps // 2 + 1]] = np.nan

    def weigh(x, t):
        return np.ones(len(x)) if np.isnan(y[t - 1]) else stats.poisson.pmf(y[t - 1], 4 * np.exp(x))

    return _stationary(0.95, 0.15, y, ["y[t] ~ poisson(4 * exp(x[t]))"], weigh, width=0.03)


def wide_start(steps):
    """A share that hardly moves, and of which nothing is known at first."""
    random = np.random.default_rng(6)
    y = random.binomial(200, special.expit(0.8 + 0.01 * random.normal(size=steps).cumsum()))
    model = [
        "x[0] ~ normal(0, 100)",
        "x[t] ~ normal(x[t-1], 0.01)",
        "y[t] ~ binomial(200, logistic(x[t]))",
    ]
    return Hard(
        model,
        {},
        y,
        np.arange(-1, 2.5, 0.004),
        lambda x: normal(x, 0, 100),
        lambda new, old, t: normal(new, old, 0.01),
        lambda x, t: stats.binom.pmf(y[t - 1], 200, special.expit(x)),
    )


def leverage(steps):
    _, y, _ = _returns(7, steps, crash=-9)
    model = [
        "x[0] ~ normal(0, 0.8)",
        "y[0] = 0",
        "x[t] ~ normal(0.97 * x[t-1] - 0.15 * y[t-1] * exp(-x[t-1] / 2), 0.15)",
        "y[t] ~ normal(0, 0.7 * exp(x[t] / 2))",
    ]

    def move(new, old, t):
        return normal(new, 0.97 * old - 0.15 * (y[t - 2] if t > 1 else 0) * np.exp(-old / 2), 0.15)

    return Hard(
        model,
        {},
        y,
        np.arange(-7, 9, 0.04),
        lambda x: normal(x, 0, 0.8),
        move,
        lambda x, t: normal(y[t - 1], 0, 0.7 * np.exp(x / 2)),
        True,
    )


def _drift(x, t):
    return 0.5 * x + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * t)


def growth_of(y):
    return Hard(
        "nonlinear-growth",
        {"process_sd": 10**0.5, "noise_sd": 1},
        y,
        np.arange(-40, 40, 0.1),
        lambda x: normal(x, 0, 5**0.5),
        lambda new, old, t: normal(new, _drift(old, t), 10**0.5),
        lambda x, t: normal(y[t - 1], 0.05 * x**2, 1),
        True,
    )


def growth(steps):
    """The observation hides the state's sign, so any guide would sit on one of two modes."""
    random, x, y = np.random.default_rng(8), 0.0, []
    for t in range(1, steps + 1):
        x = _drift(x, t) + 10**0.5 * random.normal()
        y.append(0.05 * x**2 + random.normal())
    return growth_of(y)


def mirrored(steps, passage=False):
    """Two modes of like weight, each of which a guide would fit all but perfectly.

    With a `passage`, the sign is known at first, and lost when the state touches 0.
    """
    random = np.random.default_rng(9)
    x = 3 + 0.05 * random.normal(size=steps).cumsum()
    x, start, sd = (
        (abs(np.linspace(-3, 2, steps)), (3, 0.1), 0.1) if passage else (x, (0.5, 3), 0.05)
    )
    y = x**2 + 0.5 * random.normal(size=steps)
    model = [f"x[0] ~ normal{start}", f"x[t] ~ normal(x[t-1], {sd})", "y[t] ~ normal(x[t]^2, 0.5)"]
    return Hard(
        model,
        {},
        y,
        np.arange(-6, 6, 0.015),
        lambda x: normal(x, *start),
        lambda new, old, t: normal(new, old, sd),
        lambda x, t: normal(y[t - 1], x**2, 0.5),
    )


def two_wells(steps):
    """A state that seldom hops between -1 and 1, seen through much noise."""
    random, x, y = np.random.default_rng(12), 1.0, []

    def drift(x):
        return x + 0.2 * (x - np.clip(x, -2, 2) ** 3)

    for _ in range(steps):
        x = drift(x) + 0.25 * random.normal()
        y.append(x + 3 * random.normal())
    move = "x[t] ~ normal(x[t-1] + 0.2 * (x[t-1] - min(max(x[t-1], -2), 2)^3), 0.25)"
    return Hard(
        ["x[0] ~ normal(1, 0.2)", move, "y[t] ~ normal(x[t], 3)"],
        {},
        y,
        np.arange(-4, 4, 0.04),
        lambda x: normal(x, 1, 0.2),
        lambda new, old, t: normal(new, drift(old), 0.25),
        lambda x, t: normal(y[t - 1], x, 3),
    )


HARD = {
    "crash": crash,
    "huge crash": functools.partial(crash, size=60, seed=10),
    "slow crash": functools.partial(crash, size=12, phi=0.995, sd=0.06, seed=11),
    "heavy tails": heavy_tails,
    "jumps": jumps,
    "precise sensor": precise_sensor,
    "outbreak": outbreak,
    "wide start": wide_start,
    "leverage": leverage,
    "growth": growth,
    "mirrored": mirrored,
    "passage": functools.partial(mirrored, passage=True),
    "two wells": two_wells,
}
