"""Exact answers, by methods that share nothing with the engine."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

LINEAR = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(0.5 * x[t-1], 1)", "y[t] ~ normal(x[t], 1)"]
VOLATILITY = {"phi": 0.98, "sigma": 0.16, "beta": 0.7}


@dataclass(frozen=True)
class Exact:
    """Each array is steps × states."""

    log_likelihood: float
    filtered: np.ndarray
    filtered_sd: np.ndarray
    smoothed: np.ndarray
    smoothed_sd: np.ndarray


def kalman(series, transition, state_cov, observation, noise_cov, start_mean, start_cov):
    """x' = transition x + noise, y = observation x + noise. NaN is missing, column by column."""
    matrices = transition, state_cov, observation, noise_cov, start_cov
    move, state_cov, look, noise_cov, cov = (np.atleast_2d(m).astype(float) for m in matrices)
    mean, total, steps = np.atleast_1d(start_mean).astype(float), 0.0, []
    for row in np.asarray(series, float).reshape(len(series), -1):
        ahead = mean, cov = move @ mean, move @ cov @ move.T + state_cov
        if (seen := ~np.isnan(row)).any():
            spread = look[seen] @ cov @ look[seen].T + noise_cov[np.ix_(seen, seen)]
            surprise = row[seen] - look[seen] @ mean
            total -= 0.5 * surprise @ np.linalg.solve(spread, surprise)
            total -= 0.5 * np.linalg.slogdet(2 * np.pi * spread)[1]
            gain = np.linalg.solve(spread, look[seen] @ cov).T
            mean, cov = mean + gain @ surprise, cov - gain @ look[seen] @ cov
        steps.append((*ahead, mean, cov))
    smoothed = [steps[-1][2:]]
    for (_, _, mean, cov), (ahead_mean, ahead_cov, _, _) in zip(
        steps[-2::-1], steps[:0:-1], strict=True
    ):
        gain, (later_mean, later_cov) = cov @ move.T @ np.linalg.pinv(ahead_cov), smoothed[-1]
        mean = mean + gain @ (later_mean - ahead_mean)
        smoothed.append((mean, cov + gain @ (later_cov - ahead_cov) @ gain.T))

    def columns(pairs):
        return np.array([m for m, _ in pairs]), np.sqrt([np.diag(c) for _, c in pairs])

    return Exact(total, *columns([step[2:] for step in steps]), *columns(smoothed[::-1]))


def finite_chain(values, start, moves, likelihoods):
    """A hidden chain on `values`; `moves[i, j]` goes from i to j, `likelihoods` is steps × values."""
    forward, belief, total = [], start, 0.0
    for likelihood in likelihoods:
        belief = belief @ moves * likelihood
        total += np.log(belief.sum())
        forward.append(belief := belief / belief.sum())
    backward = [np.ones(len(values))]
    for likelihood in likelihoods[:0:-1]:
        message = moves @ (likelihood * backward[-1])
        backward.append(message / message.max())

    def moments(weights):
        weights = weights / weights.sum(axis=1, keepdims=True)
        mean = weights @ values[:, None]
        return mean, np.sqrt((weights * (values - mean) ** 2).sum(axis=1, keepdims=True))

    return Exact(total, *moments(np.array(forward)), *moments(np.array(forward) * backward[::-1]))


def volatility(series, phi, sigma, beta):
    """The stochastic-volatility model on a grid of 9 stationary sds each way."""
    stationary = sigma / np.sqrt(1 - phi**2)
    grid, step = np.linspace(
        -9 * stationary, 9 * stationary, int(30 * stationary / sigma) + 60, retstep=True
    )
    returns = np.asarray(series, float)[:, None]
    likelihoods = np.where(
        np.isnan(returns), 1, stats.norm.pdf(returns, 0, beta * np.exp(grid / 2))
    )
    moves = stats.norm.pdf(grid, phi * grid[:, None], sigma) * step
    return finite_chain(grid, stats.norm.pdf(grid, 0, stationary) * step, moves, likelihoods)


def assert_within(estimate, exact, errors=4):
    """`estimate` is a response's {"value", "se"} or {"mean", "se"}, or the engine's equivalent."""
    fields = estimate if isinstance(estimate, dict) else vars(estimate)
    value, se = np.asarray(fields.get("value", fields.get("mean"))), np.asarray(fields["se"])
    scores = np.abs(value - np.reshape(exact, value.shape)) / se
    assert np.all(scores <= errors), (
        f"{np.max(scores):.1f} se from the exact answer: {value} and {exact}"
    )


class Joint:
    """Normal variables as a constant and loadings on all the noise of all steps, in one matrix."""

    def __init__(self, size):
        self.size, self.used, self.seen = size, 0, []

    def constant(self, value):
        return np.r_[value, np.zeros(self.size)]

    def normal(self, mean, sd):
        self.used += 1
        variable = np.array(mean if np.ndim(mean) else self.constant(mean))
        variable[self.used] = sd
        return variable

    def observe(self, step, variable, value):
        if not np.isnan(value):
            self.seen.append((step, variable, value))

    def _given(self, step):
        seen = [(variable, value) for own, variable, value in self.seen if own <= step]
        rows = np.reshape([variable for variable, _ in seen], (len(seen), self.size + 1))
        return rows[:, 1:], np.array([value for _, value in seen]) - rows[:, 0]

    def law(self, variable, step=np.inf):
        """Its mean and sd, given the observations up to `step`."""
        loadings, surprises = self._given(step)
        inverse = np.linalg.pinv(loadings)
        rest = variable[1:] - variable[1:] @ inverse @ loadings
        return variable[0] + variable[1:] @ inverse @ surprises, np.linalg.norm(rest)

    def log_likelihood(self):
        loadings, surprises = self._given(np.inf)
        return stats.multivariate_normal.logpdf(surprises, cov=loadings @ loadings.T)
