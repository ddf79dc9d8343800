"""Whether a run's error bars can be trusted, and what to try if not."""

import math
from collections.abc import Iterator

import numpy as np

from smc_engine.integration.densities import Family
from smc_engine.integration.weighting.run import Design
from smc_engine.integration.weighting.sums import Sums
from smc_engine.integration.weighting.tails import unseen_shares
from smc_engine.results import Array, Problem
from smc_engine.runtime.control import Control

MIN_ESS = 100
# The usual 0.7 is too lax for error bars: the runs just below it are those that missed the tail.
MAX_PARETO_K = 0.5
_MAX_VARIANCE_SHARE = 0.2  # of one sample
_RESOLUTION = 1e-13  # some hundreds of roundings
_WIDEN = "Use a wider or heavier-tailed proposal, such as student_t, centred on the target."


def _weight_problem(design: Design, sums: Sums, k: float) -> Problem | None:
    count, hits, ess = design.count, sums.hits[0], sums.ess[0]
    if not hits:
        return Problem(
            "no_coverage",
            f"None of the {count:,} samples fell where the target is positive, so the estimate of "
            "Z is 0 and its logarithm is null. Move the proposal onto the target, or raise N.",
        )
    if ess < MIN_ESS:
        advice = "Raise N."
        if ess < count / 10:
            advice = (
                "Bring the proposal closer to the target, or raise N. In many dimensions, use "
                "method tempering for the normalizing constant."
            )
        return Problem(
            "low_ess",
            f"The effective sample size is {ess:.1f} of {count:,}, and error bars need {MIN_ESS}. "
            f"The errors may be far larger than shown. {advice}",
        )
    if k >= MAX_PARETO_K:
        return Problem(
            "heavy_tailed_weights",
            f"The weights have a heavy tail (Pareto k is {k:.2f}; below {MAX_PARETO_K} is safe), "
            f"so the errors may be far larger than shown. {_WIDEN}",
        )
    centre, spread = (part[0, : design.coordinates] for part in (sums.normalized_mean, sums.sd))
    blurred = not design.proposal.discrete and (spread <= _RESOLUTION * np.abs(centre)).any()
    if blurred or abs(sums.log_z[0]) * _RESOLUTION > 1:
        return Problem(
            "lost_precision",
            "The samples or their log-weights are so large beside their spread that rounding hides "
            "it. Shift or rescale x, and centre the proposal on the target.",
        )
    if isinstance(design.target, Family) and abs(sums.log_z[0]) > 5 * sums.log_z_se[0] + 1e-6:
        return Problem(
            "unsampled_tail",
            f"A family has log Z = 0, but the samples give {sums.log_z[0]:.3g}, which is far "
            f"outside their error. They have missed part of the target. {_WIDEN}",
        )
    return None


def _mean_problems(design: Design, sums: Sums, unseen: Array) -> Iterator[Problem]:
    """A mean has a tail of its own: that of the weights times the function."""
    se, dimension = sums.normalized_se[0], design.target.dimension
    names = [f"the expectation '{name}'" for name in design.expectations]
    # Among many coordinates some look bad by chance, so each has to look worse.
    tested = np.where(np.arange(len(se)) < dimension, dimension, 1)
    share = _MAX_VARIANCE_SHARE + 0.1 * np.log10(tested)
    heavy = (se > 0) & ((sums.largest_term[0] > np.sqrt(share) * se) | (unseen > tested * se))
    if len(coordinates := np.flatnonzero(heavy[:dimension])):
        others = f" and {len(coordinates) - 1} more" * (len(coordinates) > 1)
        yield Problem(
            "heavy_tailed_mean",
            f"The mean of x[{coordinates[0]}]{others} rests on a few extreme samples, or on values "
            "beyond them, so its error may be far larger than shown. The target may have no finite "
            f"mean or variance. {_WIDEN}",
        )
    for name, spread, is_heavy in zip(names, se[dimension:], heavy[dimension:], strict=True):
        if spread == 0:
            yield Problem(
                "constant_expectation",
                f"Every sample gave the same value for {name}, so its error is unknown. If it is "
                "a rare event, move the proposal towards the event, or raise N.",
            )
        elif is_heavy:
            yield Problem(
                "heavy_tailed_expectation",
                f"The estimate of {name} rests on a few extreme samples, or on values beyond them, "
                "so its error may be far larger than shown. Raise N, or move the proposal to "
                "where the function is large. It may also have no finite variance.",
            )


def _undefined_means(design: Design, sums: Sums) -> Iterator[Problem]:
    dimension = design.target.dimension
    finite = np.isfinite(sums.mean[0]) & np.isfinite(sums.sd[0])
    finite &= np.isfinite(sums.se[0]) | (sums.hits[0] == 1)
    names = [f"the expectation '{name}'" for name in design.expectations]
    found = zip(["x", *names], [finite[:dimension].all(), *finite[dimension:]], strict=True)
    for name in (name for name, is_finite in found if not is_finite):
        yield Problem(
            "undefined_summary",
            f"Within the target, {name} is NaN or too large at some samples, so its summary is "
            "null. Look for an overflow, or a log or root of a negative number.",
        )


def problems(
    design: Design, sums: Sums, k: float, control: Control, *, means: bool
) -> Iterator[Problem]:
    """With `means`, the verdict covers the means and expectations as well as Z."""
    if means and sums.hits[0]:
        yield from _undefined_means(design, sums)
    if problem := _weight_problem(design, sums, k):
        yield problem
        return
    unseen_z, unseen_means = unseen_shares(design, sums, control)
    if unseen_z > max(sums.log_z_se[0], 1e-9):
        yield Problem(
            "unsampled_tail",
            f"Part of the target (about {unseen_z:.2g} times the Z that was found) lies where the "
            f"proposal put no sample, which is more than the error shown. {_WIDEN}",
        )
    elif means:
        yield from _mean_problems(design, sums, unseen_means)
    if math.isnan(k):
        yield Problem(
            "tied_weights",
            "pareto_k is null because the largest weights are equal or take few values, which "
            "leaves no tail to fit. This does no harm.",
            spoils=False,
        )
