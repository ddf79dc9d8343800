"""Turns a weighted sample into estimates by name, with what is wrong with them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from smc_engine.fitting.answers import Answer, Marginal, values_at
from smc_engine.fitting.centre import central_point, weighted_quantiles
from smc_engine.fitting.parameters import Space
from smc_engine.fitting.posterior import Sampler
from smc_engine.fitting.projections import summary_seconds, value_rows
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Problem
from smc_engine.runtime.seeds import draw_key
from smc_engine.sampling.mixtures import log_sum
from smc_engine.sampling.proposals import Sample
from smc_engine.sampling.resampling import draw_ancestors

MIN_ESS = 200
_TAIL_LEVELS = (0.005, 0.995)  # an sd that owes much to what lies beyond them is unsteady
_THETA_RUNS = 4
_OFF_CENTRE = Problem(
    "theta_off_centre",
    "The posterior has several modes or a bent shape, so its medians together fit poorly, as may "
    "its means. theta has the medians of its heaviest part instead. Use the draws to see the whole.",
    spoils=False,
)


def _sample_problems(
    sampler: Sampler, sample: Sample, wanted_ess: float, random: np.random.Generator
) -> Iterator[Problem]:
    objective = sampler.objective
    if sampler.search_cut or (objective.meter.refusal and sample.ess < MIN_ESS):
        refusal = objective.meter.refusal
        yield Problem(
            refusal.code if refusal else "work_limit",
            "The fit was cut short by its limit, and this is the best that it had found. Part of the "
            "posterior may be missing. Narrow the priors, or run it under a higher limit.",
        )
    if objective.skipped:
        skipped = np.hstack(objective.skipped)
        densities = sampler.proposal.log_density(skipped, objective.meter.tick)
        edge = weighted_quantiles(sample.log_proposal, sample.weights, [0.01])[0]
        if densities.max() > edge:
            objective.meter.attempt(
                partial(objective.explain, skipped[:, densities.argmax()], random)
            )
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
    name: str, marginal: Marginal, row: Array, sample: Sample, low: float, high: float
) -> Iterator[Problem]:
    if not math.isfinite(marginal.sd):
        yield Problem(
            "undefined_summary",
            f"{name} is not finite for some draws, so its mean and sd are null. Use its quantiles.",
            spoils=False,
        )
        return
    clipped = sample.moments(np.clip(row, low, high))[2]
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
            near, middle = 1 / (
                1 + np.exp(-weighted_quantiles(sign * row, weights, [0.1, 0.5]).clip(-99))
            )
            if middle < 0.1 and near < 0.2 * middle:
                yield Problem(
                    "on_boundary",
                    f"The posterior of {name} piles up against the {end} bound of its prior, "
                    f"{space.priors[name].text}. Widen the prior unless that bound is meant.",
                    spoils=False,
                )


def _height(sampler: Sampler, point: Array) -> float:
    """The log posterior density; NaN if the limit leaves no room to tell."""
    objective, logs = sampler.objective, list[Array]()
    runs = 1 if objective.likelihood.exact else _THETA_RUNS
    objective.meter.attempt(lambda: logs.append(sampler.noise.probe(point[:, None], runs)))
    return float(log_sum(logs[0])[0]) - math.log(runs) if logs else math.nan


def describe_sample(
    sampler: Sampler,
    whole_space: Space,
    sample: Sample,
    wanted_ess: float,
    levels: Sequence[float],
    draws: int,
    random: np.random.Generator,
) -> Answer:
    objective, weights = sampler.objective, sample.weights
    space, meter, weighty = sampler.shown, objective.meter, weights > 0
    names, medians = space.names, {}
    problems = [*_sample_problems(sampler, sample, wanted_ess, random), *sampler.problems]
    problems += _piled_up(objective, sample, weights)
    # At the limit, this little is done for nothing, so that the sample is not thrown away.
    meter.expect(min(summary_seconds(len(names), len(sample) + draws), meter.left), share=0.9)
    key = draw_key(random)
    chosen = random.permutation(draw_ancestors(sample.log_weights, max(draws, 1), key))[:draws]
    parameters, drawn, own = {}, {}, weights[weighty]
    for name, whole in zip(names, value_rows(space, sample.points, names, meter.tick), strict=True):
        meter.spend(min(summary_seconds(1, len(sample) + draws), meter.left))
        row, drawn[name] = whole[weighty], whole[chosen]
        *found, medians[name], low, high = weighted_quantiles(
            row, own, [*levels, 0.5, *_TAIL_LEVELS]
        ).tolist()
        mean, se, sd, ess = sample.moments(whole)
        quantiles = dict(zip(levels, found, strict=True))
        parameters[name] = Marginal(mean, se, sd, ess, quantiles)
        problems += _marginal_problems(name, parameters[name], whole, sample, low, high)
    middle = np.array([medians[name] for name in space.free])
    point, plain = central_point(space, sample, middle, partial(_height, sampler), meter.tick)
    return Answer(
        values_at(whole_space, point) | {name: medians[name] for name in space.free if plain},
        parameters,
        problems + [_OFF_CENTRE] * (not plain),
        log_evidence=sample.log_evidence,
        ess=sample.ess,
        draws=drawn,
    )
