"""How each computation is run many times."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smc_engine.errors import SmcError, did_you_mean
from smc_engine.integration.densities import check_coverage
from smc_engine.integration.importance import design_importance
from smc_engine.integration.normalizing import normalizing_constant
from smc_engine.language.syntax import TextLimits
from smc_engine.results import Array
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.runtime.seeds import SEED_LIMIT, draw_keys, generator
from smc_engine.statespace import inputs
from smc_engine.statespace.design import design_filter
from smc_engine.statespace.methods import Shape, choose_method
from smc_engine.statespace.replicates import Replicator
from smc_engine.statespace.stage import reported_variables
from smc_engine.studies.grid import Request
from smc_engine.studies.parts import beside

# What these add to a single answer is not among a study's estimates.
IGNORED = (
    "histogram",
    "samples",
    "quantiles",
    "predict",
    "horizon",
    "future",
    "cumulative",
    "paths",
)
IGNORED_SILENTLY = ("seed", "checkpoint")
_OF_WEIGHTS = ("Z", "log_Z", "ess", "nonzero_fraction")
_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Runs:
    values: list[Array]  # of each estimate in each run; not finite where it is undefined
    empty: int  # runs without a hit, or in which every particle died


@dataclass(frozen=True)
class Replication:
    names: tuple[str, ...]  # of the estimates
    plan: Plan[Runs]


def _distinct(*names: str) -> tuple[str, ...]:
    for position, name in enumerate(names):
        if name in names[:position]:
            raise SmcError(f"A study has an estimate of its own called '{name}'. Rename yours.")
    return names


def _check_fields(function: Callable[..., Any], *leading: object, **fields: Any) -> None:
    """Refuse a request whose fields do not fit `function`."""
    signature = _signature(function)
    if unknown := sorted(fields.keys() - signature.parameters.keys()):
        hint = did_you_mean(unknown[0], signature.parameters)
        raise SmcError(f"The request cannot have '{unknown[0][:60]}'.{hint}")
    try:
        signature.bind(*leading, **fields)
    except TypeError as error:
        raise SmcError(f"The request is {error}.") from None


def call(function: Callable[..., Any], *leading: object, **fields: Any) -> Any:
    _check_fields(function, *leading, **fields)
    return function(*leading, **fields)


def _importance(
    request: Request, replicates: int, seed: int, limits: TextLimits, *, means: bool = True
) -> Replication:
    design = replace(call(design_importance, **request, limits=limits), replicated=True)

    def execute(control: Control) -> Runs:
        check_coverage(design.target, design.proposal, control)
        sums = design.run(seed, control, replicates).sums
        values = [sums.z, sums.log_z, sums.ess, sums.hits / design.count]
        control.on_progress(1)
        return Runs([*values, *(sums.mean.T if means else ())], int((sums.hits == 0).sum()))

    names = _distinct(*_OF_WEIGHTS, *(("mean", *design.expectations) if means else ()))
    return Replication(names, Plan(design.cost(replicates), execute))


def _constant(request: Request, replicates: int, seed: int, limits: TextLimits) -> Replication:
    if request.get("method") in (None, "importance"):
        fields = {name: value for name, value in request.items() if name != "method"}
        _check_fields(normalizing_constant.plan, **request)
        return _importance(fields, replicates, seed, limits, means=False)
    one = call(normalizing_constant.plan, **request, limits=limits)

    def execute(control: Control) -> Runs:
        values, spent = np.empty((replicates, 3)), 0.0
        claims: list[Cost] = []  # an adaptive run tells its true cost only as it goes
        watched = replace(control, on_claim=claims.append)
        for run, own in enumerate(generator(seed).integers(SEED_LIMIT, size=replicates).tolist()):
            plan = normalizing_constant.plan(**request, seed=own, limits=limits)
            part = watched.span(run / replicates, (run + 1) / replicates)
            result = plan.run(beside(part, Cost(spent, 0)))
            values[run] = result.log_Z.value, result.ess, result.nonzero_fraction
            control.claim(claims[-1])
            spent = claims[-1].seconds
            claims.clear()
        with np.errstate(over="ignore"):
            return Runs([np.exp(values[:, 0]), *values.T], int((values[:, 0] == -np.inf).sum()))

    cost = Cost(replicates * one.cost.seconds, one.cost.bytes)
    return Replication(_OF_WEIGHTS, Plan(cost, execute))


def _replicator(
    limits: TextLimits,
    model: inputs.ModelLike = inputs.DEFAULT_MODEL,
    theta: inputs.Theta = None,
    series: inputs.Series = (),
    index: inputs.Index = None,
    N: int | None = None,
    method: str | None = None,
    resampling: str | None = None,
    ess_threshold: float | None = None,
    report: Sequence[str] | None = None,
) -> tuple[Replicator, Array]:
    data, named = inputs.resolve_inputs(model, theta, series, index, limits)
    chosen = choose_method(method or "bootstrap", data)
    # An exact run has a single particle, which is no estimate of a variable that it has to draw.
    names = (
        n for n in reported_variables(data, report) if chosen.noisy or chosen.has_closed_form(n)
    )
    design = design_filter(data, chosen, N, resampling, ess_threshold)
    design = replace(design, shape=Shape(tuple(names)))
    return Replicator(design), np.array([named[name] for name in data.model.needed_parameters])


def _filter(request: Request, replicates: int, seed: int, limits: TextLimits) -> Replication:
    replicator, theta = call(_replicator, limits, **request)
    design = replicator.design

    def execute(control: Control) -> Runs:
        # A replicator keeps its particles, so each cell's must not outlive its runs.
        keys = draw_keys(generator(seed), replicates)
        log_likelihoods, means = Replicator(design)(theta, keys, control)
        empty = log_likelihoods == -np.inf
        return Runs([log_likelihoods, *np.where(empty, np.nan, means.T)], int(empty.sum()))

    names = _distinct("log_likelihood", *design.shape.reported)
    return Replication(names, Plan(replicator.cost(replicates), execute))


TASKS: dict[str, Callable[[Request, int, int, TextLimits], Replication]] = {
    "importance-sampling": _importance,
    "normalizing-constant": _constant,
    "filter": _filter,
}
