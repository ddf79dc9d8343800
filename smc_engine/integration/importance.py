"""Importance sampling: a target's constant, means and histograms from a proposal's samples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from smc_engine.checks import check_choice, check_count
from smc_engine.errors import LimitError, SmcError
from smc_engine.integration.densities import Description, Family, check_coverage, resolve_densities
from smc_engine.integration.densities.expression import check_expression
from smc_engine.integration.weighting import verdict
from smc_engine.integration.weighting.evidence import ConstantResult, from_logarithm
from smc_engine.integration.weighting.histogram import Grid, Histogram, resolve_grid
from smc_engine.integration.weighting.run import Design, Outcome
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits, check_length
from smc_engine.results import Array, Estimate, diagnose
from smc_engine.runtime.control import RESULT_BYTES, Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.sampling.pareto import pareto_k

ESTIMATORS = ("self_normalized", "plain")
DEFAULT_SAMPLES = 100_000
MAX_SAMPLES = 10**12
MAX_EXPECTATIONS = 200


@dataclass(frozen=True)
class Estimates:
    """An estimate for each coordinate."""

    value: Array
    se: Array


@dataclass(frozen=True)
class ImportanceResult(ConstantResult, task="importance-sampling"):
    estimator: str
    mean: Estimates
    sd: Array
    expectations: dict[str, Estimate] | None
    histogram: Histogram | None
    samples: Array | None  # N × D
    log_weights: Array | None
    weights: Array | None


def design_importance(
    target: Description,
    proposal: Description,
    *,
    N: int | None = None,
    D: int | None = None,
    estimator: str | None = None,
    expectations: Mapping[str, str] | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Design:
    """Checked, but for the proposal's coverage, which is work. None stands for each default."""
    count = check_count("N", DEFAULT_SAMPLES if N is None else N, 1, MAX_SAMPLES)
    density, family = resolve_densities(target, proposal, D, limits)
    plain = check_choice("estimator", estimator or ESTIMATORS[0], ESTIMATORS) == "plain"
    if plain and not isinstance(density, Family):
        raise SmcError(
            "estimator plain needs a normalized target, so a family and not a log_density. "
            "Use self_normalized."
        )
    texts = expectations or {}
    if len(texts) > MAX_EXPECTATIONS:
        raise LimitError(f"There are {len(texts):,} expectations; the limit is {MAX_EXPECTATIONS}.")
    check_length(sum(len(str(text)) for text in texts.values()), limits)
    functions = {
        name: check_expression(f"expectations.{name[:60]}", text, density.dimension, limits)
        for name, text in texts.items()
    }
    return Design(density, family, count, functions, plain)


def report_constant(
    design: Design, outcome: Outcome, seed: int, control: Control, *, means: bool
) -> ConstantResult:
    """With `means`, the verdict covers the means and expectations too."""
    sums = outcome.sums
    k = pareto_k(outcome.tail, sums.hits[0])
    log_z = Estimate(float(sums.log_z[0]), float(sums.log_z_se[0]))
    problems = verdict.problems(design, sums, k, control.span(1, 1), means=means)
    z, diagnostics = from_logarithm(log_z, problems)
    return ConstantResult(
        seed=seed,
        N=design.count,
        D=design.target.dimension,
        method="importance",
        Z=z,
        log_Z=log_z,
        ess=float(sums.ess[0]),
        nonzero_fraction=float(sums.hits[0] / design.count),
        pareto_k=k,
        diagnostics=diagnostics,
    )


def _sample(design: Design, grid: Grid | None, seed: int, control: Control) -> ImportanceResult:
    check_coverage(design.target, design.proposal, control)
    if grid:
        grid = grid.settle(design, key_for(seed), control.span(0, 0))
        design = grid.attach(design)
    outcome = design.run(key_for(seed), control)
    sums, dimension = outcome.sums, design.target.dimension
    if not sums.hits[0] and not design.plain:
        raise SmcError(
            f"None of the {design.count:,} samples fell where the target is positive, so there are "
            "no weights to normalize. Move the proposal onto the target, or raise N.",
            code="no_coverage",
        )
    estimates = map(Estimate, sums.mean[0, dimension:].tolist(), sums.se[0, dimension:].tolist())
    constant = report_constant(design, outcome, seed, control, means=True)
    histogram, remarks = grid.histogram(design, sums, control.span(1, 1)) if grid else (None, [])
    diagnostics = diagnose([*constant.diagnostics.problems, *remarks])
    return ImportanceResult(
        **vars(replace(constant, diagnostics=diagnostics)),
        estimator=ESTIMATORS[design.plain],
        mean=Estimates(sums.mean[0, :dimension], sums.se[0, :dimension]),
        sd=sums.sd[0, :dimension],
        expectations=dict(zip(design.expectations, estimates, strict=True)) or None,
        histogram=histogram,
        samples=None if outcome.samples is None else outcome.samples.T,
        log_weights=outcome.log_weights,
        weights=outcome.weights,
    )


@Computation
def importance_sampling(
    target: Description,
    proposal: Description,
    *,
    N: int | None = None,
    D: int | None = None,
    estimator: str | None = None,
    expectations: Mapping[str, str] | None = None,
    histogram: Mapping[str, Any] | None = None,
    samples: bool = False,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[ImportanceResult]:
    """Weigh samples from `proposal` so that they stand for `target`.

    Args:
        target: A family, as in {"family": "uniform", "low": 0, "high": 4}, or an unnormalized
            density, as in {"log_density": "-sum(x^2) / 2"}.
        proposal: A family that has density wherever the target has.
        N: The number of samples; 100,000 by default.
        D: The number of coordinates; by default the length of the families' lists, or 1.
        estimator: "self_normalized" (default), or "plain", which is unbiased and needs a family.
        expectations: Expressions of x to average over the target, by name.
        histogram: Any of "bins", "range" and "coordinates" (one or two).
        samples: Also return the samples and their weights.
        seed: Makes the result repeatable. One is chosen, and reported, if it is left out.
    """
    design = design_importance(
        target, proposal, N=N, D=D, estimator=estimator, expectations=expectations, limits=limits
    )
    design, chosen_seed = replace(design, keep=samples), choose_seed(seed)
    dimension = design.target.dimension
    grid = None if histogram is None else resolve_grid(histogram, dimension)
    whole = grid.attach(design) if grid else design
    numbers = 3 * (dimension + whole.cells) + samples * design.count * (dimension + 3)
    cost = whole.cost() + Cost(2e-7 * numbers, RESULT_BYTES * numbers)
    if grid:
        cost += grid.target_cost(whole)
    return Plan(cost, lambda control: _sample(design, grid, chosen_seed, control))
