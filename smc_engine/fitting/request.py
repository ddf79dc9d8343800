"""`fit`: checks what is asked for, and runs the search that answers it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.checks import check_choice
from smc_engine.compiler.graph import ticking
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.fitting.answers import Marginal, Maximizer
from smc_engine.fitting.bayes import Posterior
from smc_engine.fitting.groups import resolve_groups
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.fitting.maximum import Maximum
from smc_engine.fitting.parameters import Space, with_priors
from smc_engine.language.model import Model
from smc_engine.language.statements import read_statements
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Diagnostics, Estimate, Problem, Roles, diagnose
from smc_engine.runtime.control import Computation, Control, Cost, Plan
from smc_engine.runtime.cores import get_threads
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import choose_seed, generator
from smc_engine.shown import Shown
from smc_engine.statespace import inputs, labels, verdict
from smc_engine.statespace.inputs import Data, Index, ModelLike, Series, Theta
from smc_engine.statespace.theta import Values, by_entry, known_theta, shapes_in

METHODS = ("posterior", "mle")


@dataclass(frozen=True)
class Fit(Shown, task="fit"):
    seed: int
    method: str
    theta: dict[str, float]  # ready for the filter
    priors: dict[str, str]  # each free parameter's line
    roles: Roles
    n_observed: int
    likelihood: str  # "exact", "guided", "sqmc" or "bootstrap"
    N: int | None  # the particles in each of the last filter runs
    evaluations: int  # of the likelihood
    parameters: Mapping[str, Marginal | Maximizer]
    log_evidence: Estimate | None
    ess: float | None
    draws: dict[str, Array] | None
    log_likelihood: Estimate | None
    diagnostics: Diagnostics


def resolve_fitted_model(
    model: ModelLike, theta: Theta, prior: ModelLike, start: Values | None, limits: TextLimits
) -> tuple[Model, dict[str, float], list[str]]:
    """The model under its new priors, the fixed parameters, and the names that a filter takes."""
    named = labels.named_values(theta, "theta")
    shapes = shapes_in(theta=named, start=start)
    original = inputs.resolve_model(model, None, limits, shapes)[0]
    try:
        statements = read_statements(prior, limits)
        changed = with_priors(original, statements)
    except SmcError as error:
        raise type(error)(f"prior: {error.detail}", code=error.code, line=error.line) from None
    added, extra = {*changed.parameters} - {*original.parameters}, {}
    if named is not None:
        given = known_theta(changed, named)
        extra = {name: value for name, value in given.items() if name in added}
        theta = {name: value for name, value in given.items() if name not in added}
    checked, fixed = inputs.resolve_model(model, theta, limits, shapes)
    changed = changed if checked is original else with_priors(checked, statements)
    for name in [name for name in fixed if name not in changed.parameters]:
        if line := changed.constants.get(name) or changed.numbers.get(name):
            raise line.error(f"This prior line defines {name}, so theta cannot give it.")
    written = {(statement.number, statement.text) for statement in statements}
    own = [line for line in changed.lines if (line.number, line.text) in written]
    redefined = [
        n for line in own if (n := line.target.name) in original.constants and not line.hidden
    ]
    for_filter = list(
        dict.fromkeys([*checked.parameters, *redefined, *extra.keys() & original.constants])
    )
    return changed, fixed | extra, for_filter


def _check_free(space: Space, method: str, start: Mapping[str, float]) -> None:
    model = space.model
    for name in start:
        if name not in space.free:
            hint = did_you_mean(name, space.free) or f" Those are: {', '.join(space.free)}."
            raise SmcError(f"start: '{name[:60]}' is not a free parameter.{hint}")
    for name in space.free:
        if name not in space.priors and name not in start:
            other = ", a start" * (method == "mle")
            raise model.reader_of(name).error(
                f"{name} has no prior.{did_you_mean(name, space.names)} Give it one, such as "
                f'prior: ["{name} ~ normal(0, 10)"]{other} or a value in theta.',
                code="missing_prior",
            )
        if method == "mle" and name not in model.needed_parameters:
            raise model.reader_of(name).error(
                f"The likelihood does not depend on {name}, so it has no MLE. Fix it in theta."
            )


def _zero_problems(data: Data) -> Iterator[Problem]:
    for name, values in verdict.centred_columns(data):
        if (zeros := int(np.sum(values == 0))) and data.roles.latent:
            yield Problem(
                "exact_zeros",
                f"{name} is exactly 0 at {zeros:,} step(s). A spread that shrinks there makes the "
                "likelihood grow without bound, so this fit describes the interior mode, within "
                "the priors' bounds. If the zeros stand for holidays or gaps, send them as null.",
                spoils=False,
            )


def _space_bytes(space: Space) -> float:
    """Each thread has a row of 512 lanes for each value."""
    return 8 * 512 * len(space.names) * get_threads()


@Computation
def fit(
    model: ModelLike = inputs.DEFAULT_MODEL,
    series: Series = (),
    *,
    method: str = "posterior",
    prior: ModelLike = (),
    theta: Theta = None,
    start: Values | None = None,
    draws: int | None = None,
    ess: int | None = None,
    quantiles: Sequence[float] | None = None,
    index: Index = None,
    group: str | None = None,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[Fit]:
    """Estimate the parameters of `model` from `series`.

    Args:
        model: A built-in's name or equations, with or without a latent state.
        series: One column, columns by name, or a data set's name. NaN is "not observed".
        method: "posterior", which also gives the log evidence, or "mle".
        prior: Lines that replace the model's by name. For the MLE they give the bounds.
        theta: Parameters to hold fixed.
        start: For the MLE, values to climb from. The others are searched for under their priors.
        draws: How many equally weighted posterior draws to return; 1,000 by default.
        ess: The effective sample size to reach; 1,500, or 10,000 if the likelihood is exact.
        quantiles: The posterior's levels to report.
        index: A label for each step, used in messages.
        group: A column of `series` whose equal values mark one series each. They share θ.
        seed: Makes the result repeatable. One is chosen, and reported, if it is left out.
    """
    mle = check_choice("method", method, METHODS) == "mle"
    foreign = {"draws": draws, "ess": ess, "quantiles": quantiles} if mle else {"start": start}
    for field, value in foreign.items():
        if value is not None:
            raise SmcError(f"{field} does not go with method {method}.")
    if start is not None and (start := labels.named_values(start, "start")) is None:
        raise SmcError("start must give its values by name.")
    checked, fixed, for_filter = resolve_fitted_model(model, theta, prior, start, limits)
    start = by_entry(checked, start or {}, "start")
    if group is None:
        data = inputs.resolve_series(checked, series, index)
    else:
        data = resolve_groups(checked, series, index, group)
    inputs.require_steps(data)
    if not data.present.any():
        raise SmcError(
            "series holds only nulls, so there is nothing to fit.", code="invalid_series"
        )
    space, planned = Space(checked, fixed), Likelihood(data)
    _check_free(space, method, start)
    task = (
        Maximum(space, planned, start) if mle else Posterior(space, planned, draws, ess, quantiles)
    )
    held, chosen = task.answer_bytes + _space_bytes(space), choose_seed(seed)
    cost = task.cost + Cost(0, held)

    def execute(control: Control) -> Fit:
        likelihood, meter = Likelihood(data), Meter(control, cost)
        meter.held = held
        with ticking(meter.tick):  # a large model's guide takes seconds to build
            answer = task.run(likelihood, generator(chosen), meter)
        control.on_progress(1.0)
        return Fit(
            seed=chosen,
            method=method,
            theta={name: answer.values[name] for name in for_filter if name in answer.values},
            priors={name: line.text for name, line in space.priors.items()},
            roles=data.roles,
            n_observed=int(data.present.sum()),
            likelihood=likelihood.method,
            N=likelihood.particles or None,
            evaluations=likelihood.runs,
            parameters=answer.parameters,
            log_evidence=answer.log_evidence,
            ess=answer.ess,
            draws=answer.draws,
            log_likelihood=answer.log_likelihood,
            diagnostics=diagnose(
                [*verdict.price_problems(data), *_zero_problems(data), *answer.problems]
            ),
        )

    return Plan(cost, execute)
