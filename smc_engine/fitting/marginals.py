"""Turns a weighted sample into estimates by name, with what is wrong with them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from smc_engine.fitting.answers import Answer, Marginal, values_at
from smc_engine.fitting.posterior import Sample, moments, value_rows
from smc_engine.fitting.search import Objective
from smc_engine.results import Array, Problem
from smc_engine.runtime.seeds import draw_key
from smc_engine.sampling.mixtures import normalized
from smc_engine.sampling.resampling import draw_ancestors
from smc_engine.sampling.tempering import log_mean

MIN_ESS = 200
_TAIL_LEVELS = (0.005, 0.995)  # an sd that owes much to what lies beyond them is unsteady
_SUMMARY_SECONDS = 1.5e-7  # of one value: mostly sorting


def _quantiles(row: Array, weights: Array, levels: Sequence[float]) -> Array:
    return np.quantile(row, levels, weights=weights, method="inverted_cdf")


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
        values_at(space, sample.points[:, best]),
        parameters,
        problems,
        log_evidence=log_mean(sample.log_weights),
        ess=sample.ess,
        draws=drawn,
    )
