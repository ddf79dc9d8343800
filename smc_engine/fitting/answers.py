"""What a fit finds, and how a peak becomes estimates by name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.fitting.maximum import Peak
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Estimate, Problem
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.sampling.tempering import log_mean

_MAX_LIKELIHOOD_SE = 0.35  # of the average of the final runs; above it, one run dominates


@dataclass(frozen=True)
class Marginal:
    mean: float
    se: float  # of the mean
    sd: float
    ess: float
    quantiles: Mapping[float, float]


@dataclass(frozen=True)
class Maximizer:
    value: float
    sd: float  # from the likelihood's curvature; NaN on a bound, or where it is flat


@dataclass(frozen=True)
class Answer:
    values: dict[str, float]  # of every parameter, at the peak or at a point of high density
    parameters: Mapping[str, Marginal | Maximizer]
    problems: list[Problem]
    log_likelihood: Estimate | None = None
    log_evidence: Estimate | None = None
    ess: float | None = None
    draws: dict[str, Array] | None = None


def values_at(space: Space, point: Array) -> dict[str, float]:
    return dict(zip(space.names, space.values(point[:, None])[0][:, 0].tolist(), strict=True))


def _changes(objective: Objective, point: Array, directions: Array, names: Sequence[str]) -> Array:
    """How much each of `names` changes along each direction, to first order."""
    space, step = objective.space, 1e-3 * directions
    if not directions.size:
        return np.zeros((len(names), 0))
    ahead, behind = (space.values(point[:, None] + sign * step)[0] for sign in (1, -1))
    with np.errstate(invalid="ignore", over="ignore"):
        return space.rows(ahead - behind, names) / 2e-3


def describe_peak(objective: Objective, peak: Peak, random: np.random.Generator) -> Answer:
    space, exact, names = objective.space, objective.likelihood.exact, objective.space.estimated
    values = values_at(space, peak.point)
    logs = objective.score(np.tile(peak.point[:, None], 1 if exact else ISLANDS), random)[1]
    log_likelihood = Estimate(float(logs[0]), 0.0) if exact else log_mean(logs)
    reach = np.linalg.norm(np.hstack([peak.spread, peak.flat]), axis=1)
    close = space.gaps(peak.point) < (0.05 if exact else 0.5) * reach
    bounded = [name for name, near in zip(space.free, close, strict=True) if near]
    sds, drifts = (
        np.linalg.norm(_changes(objective, peak.point, directions, names), axis=1)
        for directions in (peak.spread, peak.flat)
    )
    loose = [name for name, sd, drift in zip(names, sds, drifts, strict=True) if drift > 0.3 * sd]
    problems = [
        Problem(
            "on_boundary",
            f"The maximum has {name} = {values[name]:.6g}, at or next to a bound of its prior, "
            f"{space.priors[name].text}, where an sd has no meaning. Widen the prior, fix {name} "
            "in theta, or use the posterior.",
        )
        for name in bounded
    ]
    if not peak.converged or not log_likelihood.se <= _MAX_LIKELIHOOD_SE:
        problems.append(
            Problem(
                "not_converged",
                "The search did not settle on a peak. The likelihood may be unbounded, too noisy, or "
                "highest next to values that the model forbids. Give priors whose bounds keep the "
                "model valid, try another start, or use the posterior.",
            )
        )
    elif unknown := [name for name in loose if name in space.free and name not in bounded]:
        problems.append(
            Problem(
                "not_identified",
                f"The likelihood is flat along {', '.join(unknown)}, so other values fit as well "
                "and there is no sd. Fix a parameter in theta, or use the posterior.",
            )
        )
    parameters = {
        name: Maximizer(values[name], math.nan if name in (*bounded, *loose) else float(sd))
        for name, sd in zip(names, sds, strict=True)
    }
    return Answer(values, parameters, problems, log_likelihood=log_likelihood)
