"""What a fit finds, and how a peak becomes estimates by name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.fitting.parameters import Space
from smc_engine.fitting.peaks import AT_BOUND, Peak
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Estimate, Problem

_MAX_LIKELIHOOD_SE = 0.35  # of the average of the final runs; above it, one run dominates
_DRIFT = 0.3  # of its sd: a parameter that moves this much along a flat direction has none
# How far past a bound the model is tried, as a share of the way to the middle. A bound at zero is
# the model's own if it keeps the model valid at all, as with the weights of a GARCH variance.
_BEYOND = np.array([1e-3, 1.0])
_NOT_CONVERGED = Problem(
    "not_converged",
    "The search did not settle on a peak. The likelihood may be unbounded, too noisy, or highest "
    "next to values that the model forbids. Give priors whose bounds keep the model valid, try "
    "another start, or use the posterior.",
)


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


def _is_natural(objective: Objective, peak: Peak, row: int, random: np.random.Generator) -> bool:
    """Whether the bound that a coordinate is on is the model's own, or its prior's family's."""
    space, name, end = objective.space, objective.space.free[row], peak.ends[row]
    law = space.priors[name].distribution if name in space.priors else None
    if not law or law.support[end > 0].strip("-").isdigit() or "inf" in law.support[end > 0]:
        return True
    middle = np.where(np.arange(len(peak.point)) == row, 0, peak.point)
    values = space.values(np.column_stack([peak.point, middle]))[0]
    at, inside = values[place := space.names.index(name)]
    shares = _BEYOND if abs(at) <= 1e-6 * abs(inside) else _BEYOND[:1]
    values = np.tile(values[:, :1], len(shares))
    values[place] = at + shares * (at - inside)
    beyond = space.rows(values, space.model.needed_parameters)
    return objective.likelihood.forbids(beyond, peak.log_likelihood, random)


def _bound_problems(
    objective: Objective, peak: Peak, values: Mapping[str, float], random: np.random.Generator
) -> Iterator[Problem]:
    space = objective.space
    for row, end in peak.ends.items():
        name = space.free[row]
        if not _is_natural(objective, peak, row, random):
            yield Problem(
                "on_boundary",
                f"The maximum has {name} = {values[name]:.6g}, at a bound of its prior, "
                f"{space.priors[name].text}, where an sd has no meaning. Widen the prior, fix {name} "
                "in theta, or use the posterior.",
            )
            continue
        limit = values_at(
            space, np.where(np.arange(len(space.free)) == row, end * AT_BOUND, peak.point)
        )[name]
        place = "zero" if limit == 0 else "infinity" if math.isinf(limit) else f"{limit:.6g}"
        yield Problem(
            "on_boundary",
            f"The likelihood is highest with {name} at {place}, the end of its range. That is a normal "
            f"result: {name} has no sd there, and the others' are for {name} held at {values[name]:.6g}.",
            spoils=False,
        )


def _not_identified(names: Sequence[str], muting: Sequence[str]) -> Problem:
    flat = f"flat along {', '.join(names)}, so other values fit as well and there is no sd."
    if muting:
        message = f"With {', '.join(muting)} on that bound, the likelihood is {flat}"
        return Problem("not_identified", message, spoils=False)
    advice = "Fix a parameter in theta, or use the posterior."
    return Problem("not_identified", f"The likelihood is {flat} {advice}")


def describe_peak(objective: Objective, peak: Peak, random: np.random.Generator) -> Answer:
    space, names = objective.space, objective.space.estimated
    values, bounded = values_at(space, peak.point), [space.free[row] for row in peak.ends]
    sds, drifts = (
        np.linalg.norm(_changes(objective, peak.point, directions, names), axis=1)
        for directions in (peak.spread, peak.flat)
    )
    loose = [n for n, sd, drift in zip(names, sds, drifts, strict=True) if drift > _DRIFT * sd]
    problems = [*_bound_problems(objective, peak, values, random), *peak.problems]
    if not peak.converged or not peak.log_likelihood.se <= _MAX_LIKELIHOOD_SE:
        problems += [_NOT_CONVERGED] * (not any(problem.spoils for problem in peak.problems))
    elif unknown := [name for name in loose if name in space.free and name not in bounded]:
        # Each may have no effect at all there, as a state's persistence has none if its sd is zero.
        muted = len(unknown) == peak.flat.shape[1]
        problems.append(_not_identified(unknown, bounded if muted else ()))
    parameters = {
        name: Maximizer(values[name], math.nan if name in (*bounded, *loose) or not sd else sd)
        for name, sd in zip(names, sds.tolist(), strict=True)
    }
    return Answer(values, parameters, problems, log_likelihood=peak.log_likelihood)
