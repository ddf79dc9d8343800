"""Turns a sample or a peak into estimates by name, with what is wrong with them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.fitting.maximum import Peak
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.posterior import Sample, moments, value_rows
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Estimate, Problem
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.runtime.seeds import draw_key
from smc_engine.sampling.mixtures import normalized
from smc_engine.sampling.resampling import draw_ancestors
from smc_engine.sampling.tempering import log_mean

MIN_ESS = 200
_TAIL_LEVELS = (0.005, 0.995)  # an sd that owes much to what lies beyond them is unsteady
_SUMMARY_SECONDS = 1.5e-7  # of one value: mostly sorting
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


def _quantiles(row: Array, weights: Array, levels: Sequence[float]) -> Array:
    return np.quantile(row, levels, weights=weights, method="inverted_cdf")


def _values_at(space: Space, point: Array) -> dict[str, float]:
    return dict(zip(space.names, space.values(point[:, None])[0][:, 0].tolist(), strict=True))


def _sample_problems(
    objective: Objective, sample: Sample, wanted_ess: float, random: np.random.Generator
) -> Iterator[Problem]:
    if objective.skipped:
        skipped = np.hstack(objective.skipped)
        densities = sample.proposal.log_density(skipped, objective.meter.tick)
        edge = _quantiles(sample.log_proposal, normalized(sample.log_weights), [0.01])[0]
        if densities.max() > edge:
            objective.explain(skipped[:, densities.argmax()], random)
            yield Problem(
                "overflow",
                "Where the posterior has mass, an argument in the model sometimes overflows, and "
                "those draws were rejected. Narrow the priors, or rescale the series.",
            )
    if (ess := sample.ess) < wanted_ess:
        found = f"{len(sample):,} draws gave an effective sample size of {ess:,.0f}"
        advice = (
            "The posterior has an awkward shape or the filter is too noisy on this series. Narrow "
            "the priors, fix or re-express weakly identified parameters, or check for outliers."
        )
        if ess < MIN_ESS or ess < wanted_ess / 2 < 0.02 * len(sample):
            yield Problem("not_converged", f"The fit did not converge: {found}. {advice}")
        else:
            message = f"The fit stopped at its work limit: {found}, not {wanted_ess:,.0f}."
            yield Problem("ess_not_reached", f"{message} The errors hold.", spoils=False)


def _marginal_problems(
    name: str, marginal: Marginal, row: Array, weights: Array, low: float, high: float
) -> Iterator[Problem]:
    if not math.isfinite(marginal.sd):
        yield Problem(
            "undefined_summary",
            f"{name} is not finite for some draws, so its mean and sd are null. Use its quantiles.",
            spoils=False,
        )
        return
    clipped = moments(np.clip(row, low, high), weights)[2]
    if marginal.sd > 1.5 * clipped > 0:
        yield Problem(
            "heavy_tail",
            f"The posterior of {name} has a heavy tail, so its mean and sd rest on a few draws and "
            "vary more than shown. Its quantiles hold, as do the other results.",
            spoils=False,
        )


def _piled_up(objective: Objective, sample: Sample, weights: Array) -> Iterator[Problem]:
    """Parameters whose density is highest at an end of their prior's interval."""
    space = objective.space
    for name, row in zip(space.free, sample.points, strict=True):
        objective.meter.tick()
        for end, sign in (("lower", 1), ("upper", -1)) if space.bounds[name] == 2 else ():
            near, middle = 1 / (1 + np.exp(-_quantiles(sign * row, weights, [0.1, 0.5]).clip(-99)))
            if middle < 0.1 and near < 0.2 * middle:
                yield Problem(
                    "on_boundary",
                    f"The posterior of {name} piles up against the {end} bound of its prior, "
                    f"{space.priors[name].text}. Widen the prior unless that bound is meant.",
                    spoils=False,
                )


def summary_seconds(names: int, count: int) -> float:
    return names * (2e-4 + _SUMMARY_SECONDS * count)


def describe_sample(
    objective: Objective,
    sample: Sample,
    wanted_ess: float,
    levels: Sequence[float],
    draws: int,
    random: np.random.Generator,
) -> Answer:
    space, weights = objective.space, normalized(sample.log_weights)
    names, meter, weighty = space.estimated, objective.meter, weights > 0
    meter.expect(summary_seconds(len(names), len(sample) + draws), share=1)
    problems = [*_sample_problems(objective, sample, wanted_ess, random)]
    problems += _piled_up(objective, sample, weights)
    key = draw_key(random)
    chosen = random.permutation(draw_ancestors(sample.log_weights, max(draws, 1), key))[:draws]
    parameters, drawn, own = {}, {}, weights[weighty]
    for name, whole in zip(names, value_rows(space, sample.points, names, meter.tick), strict=True):
        meter.spend(summary_seconds(1, len(sample) + draws))
        row, drawn[name] = whole[weighty], whole[chosen]
        *found, low, high = _quantiles(row, own, [*levels, *_TAIL_LEVELS]).tolist()
        mean, se, sd, ess = moments(row, own)
        quantiles = dict(zip(levels, found, strict=True))
        parameters[name] = Marginal(mean, se, sd, min(ess, len(sample)), quantiles)
        problems += _marginal_problems(name, parameters[name], row, own, low, high)
    # The proposal is a smooth copy of the posterior, and so outvotes a lucky likelihood estimate.
    best = (sample.log_target + sample.log_proposal * (not objective.likelihood.exact)).argmax()
    return Answer(
        _values_at(space, sample.points[:, best]),
        parameters,
        problems,
        log_evidence=log_mean(sample.log_weights),
        ess=sample.ess,
        draws=drawn,
    )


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
    values = _values_at(space, peak.point)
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
