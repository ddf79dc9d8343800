"""Exact tails of the volatility model's coming returns, from a grid and Fourier inversion."""

import numpy as np
from scipy import integrate, optimize, stats


def _last_belief(series, phi, sigma, beta):
    stationary = sigma / np.sqrt(1 - phi**2)
    grid = np.linspace(-8, 8, int(20 * stationary / sigma) + 40) * stationary
    moves = stats.norm.pdf(grid, phi * grid[:, None], sigma)
    moves /= moves.sum(axis=1, keepdims=True)
    belief, sds = stats.norm.pdf(grid, 0, stationary), beta * np.exp(grid / 2)
    for likelihood in np.exp(-0.5 * (np.asarray(series)[:, None] / sds) ** 2) / sds:
        belief = belief @ moves * likelihood
        belief /= belief.sum()
    return belief, moves, sds**2


def volatility_tail(series, thetas, days, level):
    """The quantile and shortfall of the sum of the next `days` returns, averaged over `thetas`."""
    beliefs = [_last_belief(series, **theta) for theta in thetas]
    sd = np.sqrt(days * np.mean([belief @ variances for belief, _, variances in beliefs]))
    frequencies = np.linspace(0, 30 / sd, 601)[1:]
    transform = np.zeros(len(frequencies))
    for belief, moves, variances in beliefs:
        factors = np.exp(-0.5 * frequencies[:, None] ** 2 * variances)
        for _ in range(days):
            belief = belief @ moves * factors
        transform += belief.sum(axis=1) / len(beliefs)

    def cdf(x):
        terms = np.sin(frequencies * x) * transform / frequencies
        return 0.5 + frequencies[0] * (x / 2 + terms.sum()) / np.pi

    quantile = optimize.brentq(lambda x: cdf(x) - level, -20 * sd, 0)
    return quantile, quantile - integrate.quad(cdf, -40 * sd, quantile)[0] / level


def posterior_like(count, seed):
    """Draws as spread out and as correlated as a posterior from a few years of returns."""
    first, second, third = np.random.default_rng(seed).normal(size=(3, count))
    return {
        "phi": 1 - 0.025 * np.exp(0.35 * first),
        "sigma": 0.17 * np.exp(0.13 * first + 0.12 * second),
        "beta": 0.7 * np.exp(0.15 * third),
    }


def one_by_one(draws):
    return [dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True)]


def tail(summary, field, level, step):
    """One quantile or shortfall with its error, as `assert_within` takes it."""
    return {
        "value": vars(summary)[field][level][step],
        "se": vars(summary)[f"{field}_se"][level][step],
    }
