"""`backtest`: forecasts each step from the steps before it, refitting as it goes, and scores them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc_engine.checks import check_choice, check_count, check_levels
from smc_engine.errors import LimitError, SmcError
from smc_engine.fitting import METHODS, fit
from smc_engine.fitting.request import resolve_fitted_model
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Diagnostics, Estimate, Problem, Roles, Summary, diagnose
from smc_engine.runtime.control import Computation, Cost, Plan, answer_cost
from smc_engine.runtime.seeds import choose_seed
from smc_engine.shown import Shown
from smc_engine.statespace import columns, inputs, labels
from smc_engine.statespace.inputs import Data, Index, ModelLike, Series, Theta
from smc_engine.statespace.stage import predicted_variables
from smc_engine.statespace.theta import Values
from smc_engine.studies.coverage import Coverage, coverage
from smc_engine.studies.parts import Budget, Parts, Piece, blaming
from smc_engine.studies.refits import Forecaster, Refit
from smc_engine.studies.windows import Windows

DEFAULT_LEVELS = (0.01, 0.05, 0.95, 0.99)
DEFAULT_REFIT_EVERY, MAX_REFITS = 20, 100_000
_LONGEST = 10**9
_BY_LEVEL = ("quantiles", "quantiles_se", "shortfall", "shortfall_se")
_PIECE_NUMBERS = 100  # what a refit's arrays and problems weigh, beside their entries


@dataclass(frozen=True)
class Fitted:
    step: int  # the last that the fit saw
    theta: dict[str, float]


@dataclass(frozen=True)
class BacktestResult(Shown, task="backtest"):
    seed: int
    method: str  # "posterior", "mle", or "fixed" if theta gives every parameter
    T: int
    first: int
    window: int | None
    refit_every: int
    roles: Roles
    index: Index
    log_score: Estimate
    log_score_steps: Array
    predicted: dict[str, Summary]  # NaN in the first steps
    coverage: dict[str, dict[float, Coverage]]
    fits: list[Fitted]
    diagnostics: Diagnostics


def _joined(first: int, parts: Sequence[ArrayLike]) -> Array:
    """Along the steps, after `first` that have no value."""
    arrays = [np.asarray(part, float) for part in parts]
    return np.concatenate([np.full((*arrays[0].shape[:-1], first), np.nan), *arrays], axis=-1)


def _summary(first: int, levels: Sequence[float], parts: Sequence[Piece]) -> Summary:
    members: dict[str, Any] = {n: _joined(first, [part[n] for part in parts]) for n in parts[0]}
    for name in members.keys() & _BY_LEVEL:
        members[name] = dict(zip(levels, members[name], strict=False))
    return Summary(**members)


def _problems(refits: Sequence[Refit], pieces: Sequence[Piece]) -> Iterator[Problem]:
    """Each kind once, from the first window that has it."""
    found: dict[tuple[str, bool], dict[Refit, Problem]] = defaultdict(dict)
    for refit, piece in zip(refits, pieces, strict=True):
        for problem in (Problem(**fields) for fields in piece["problems"]):
            found[problem.code, problem.spoils].setdefault(refit, problem)
    for windows in found.values():
        refit, problem = next(iter(windows.items()))
        where = f"In {len(windows):,} of {len(refits):,} window(s), first in {refit}"
        yield replace(problem, message=f"{where}: {problem.message}")


def _coverage(
    data: Data, predicted: Mapping[str, Summary], computed: Mapping[str, Array]
) -> dict[str, dict[float, Coverage]]:
    laws = {name: data.model.dynamic[name].distribution for name in data.roles.observed}
    discrete = {name for name, law in laws.items() if law and law.discrete}
    values = {name: data.columns[name] for name in laws}
    if not discrete:  # a sum of counts has ties, and no PIT to break them
        values |= {name: own for name, own in computed.items() if not np.isnan(own).all()}
    return {name: coverage(predicted[name], own, name in discrete) for name, own in values.items()}


def _refits(data: Data, first: int, window: int | None, every: int) -> list[Refit]:
    if (shortest := min(first, window or first)) <= (rows := data.model.conditioning.rows):
        raise SmcError(
            f"The first window has {shortest} step(s), but the model's lags condition on the first "
            f"{rows}. Raise first and window."
        )
    if len(origins := range(first, data.steps, every)) > MAX_REFITS:
        raise LimitError(
            f"This makes {len(origins):,} fits; the limit is {MAX_REFITS:,}. Raise refit_every."
        )
    return [
        Refit(max(0, origin - (window or origin)), origin, min(origin + every, data.steps))
        for origin in origins
    ]


def _budget(forecaster: Forecaster, chains: Sequence[Sequence[Refit]]) -> tuple[Budget, float]:
    """Also the most memory that a refit needs. Those between the ends are not planned yet."""
    refits = [refit for chain in chains for refit in chain]
    ends, costs = [refits[0], max(refits, key=lambda refit: refit.stop - refit.start)], []
    for refit in ends:
        with blaming(str(refit)):
            costs.append(forecaster.cost(refit))
    seconds = np.interp(
        [refit.stop - refit.start for refit in refits],
        [refit.stop - refit.start for refit in ends],
        [cost.seconds for cost in costs],
    )
    data = forecaster.windows.data
    variables = len(data.roles.observed) + len(forecaster.computed)
    numbers = data.steps * (2 + variables * (4 + len(_BY_LEVEL) * len(forecaster.levels)))
    numbers += len(refits) * (_PIECE_NUMBERS * variables + len(data.model.parameters))
    seconds = np.add.reduceat(seconds, range(0, len(refits), len(chains[0])))
    budget = Budget(seconds.tolist(), answer_cost(numbers))
    return budget, max(cost.bytes for cost in costs)


@Computation
def backtest(
    model: ModelLike = inputs.DEFAULT_MODEL,
    series: Series = (),
    *,
    first: int | None = None,
    window: int | None = None,
    refit_every: int | None = None,
    quantiles: Sequence[float] = DEFAULT_LEVELS,
    method: str = "posterior",
    prior: ModelLike = (),
    theta: Theta = None,
    start: Values | None = None,
    draws: int | None = None,
    ess: int | None = None,
    N: int | None = None,
    index: Index = None,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[BacktestResult]:
    """Forecast each step after the `first` from the steps before it, and test those forecasts.

    Args:
        model: A built-in's name or equations.
        series: One column, columns by name, or a data set's name. NaN is "not observed".
        first: The steps before the first forecast; by default `window`, or else half of all.
        window: How many steps each fit sees; by default all so far.
        refit_every: The steps from one fit to the next; 20 by default.
        quantiles: The levels to forecast and to test.
        method: "posterior", whose forecasts average over theta, or "mle".
        prior: Lines that replace the model's by name. For the MLE they give the bounds.
        theta: Parameters to hold fixed. If it gives all of them, nothing is fitted.
        start: For the MLE, values to climb from in every window.
        draws: How many posterior draws each forecast averages over; 1,000 by default.
        ess: The effective sample size that each posterior reaches.
        N: The number of particles behind the forecasts.
        index: A label for each step.
        seed: Makes the result repeatable. One is chosen, and reported, if it is left out.
    """
    check_choice("method", method, METHODS)
    named_start = None if start is None else labels.named_values(start, "start")
    checked, fixed, _ = resolve_fitted_model(model, theta, prior, named_start, limits)
    windows = Windows.of(checked, series, index, limits)
    inputs.require_steps(data := windows.data)
    columns.require_drawable(checked, "A backtest")
    if window is not None:
        window = check_count("window", window, 1, _LONGEST)
    origin = check_count(
        "first", window or data.steps // 2 or 1 if first is None else first, 1, _LONGEST
    )
    if origin >= data.steps:
        raise SmcError(
            f"series has {data.steps:,} step(s), which leaves none to forecast after the first "
            f"{origin:,}. Lower {'first' if first or not window else 'window, or give first'}."
        )
    fitting: dict[str, Any] | None = {"method": method, "start": start, "draws": draws, "ess": ess}
    if fixed.keys() >= set(checked.needed_parameters):
        if unused := [
            name for name, value in (fitting or {}).items() if value and name != "method"
        ]:
            raise SmcError(f"theta gives every parameter, so there is no fit to take {unused[0]}.")
        fitting = None
    else:  # for its checks, which here quote the lines as they were sent
        fit.plan(
            model, series, **fitting or {}, prior=prior, theta=theta, index=index, limits=limits
        )
    if draws == 0:
        raise SmcError("draws must be at least 1, since the forecasts average over them.")
    usual = DEFAULT_REFIT_EVERY if fitting or window else data.steps - origin
    every = check_count("refit_every", usual if refit_every is None else refit_every, 1, _LONGEST)
    refits, levels = _refits(data, origin, window, every), check_levels(quantiles)
    computed = predicted_variables(data)[len(data.roles.observed) :]
    forecaster = Forecaster(windows, fixed, fitting, N, levels, computed, choose_seed(seed))
    budget, memory = _budget(forecaster, chains := forecaster.chains(refits, every))

    def plan(number: int) -> Plan[Piece]:
        return Plan(Cost(budget.seconds[number], memory), partial(forecaster.run, chains[number]))

    def join(parts: Sequence[Piece], _: object) -> BacktestResult:
        pieces = [piece for part in parts for piece in part["refits"]]
        made = [forecast for piece in pieces for forecast in piece["forecasts"]]
        predicted = {
            name: _summary(origin, levels, [own["predicted"][name] for own in made])
            for name in made[0]["predicted"]
        }
        known = {n: _joined(origin, [own["computed"][n] for own in made]) for n in computed}
        scores = _joined(origin, [own["log_scores"] for own in made])
        # What a few steps add to a run's variance is unbiased but rough, so its mean is a floor.
        variance = max(sum(own[k] for own in made) for k in ("added_variance", "mean_variance"))
        return BacktestResult(
            seed=forecaster.seed,
            method=method if fitting else "fixed",
            T=data.steps,
            first=origin,
            window=window,
            refit_every=every,
            roles=data.roles,
            index=data.index,
            log_score=Estimate(math.fsum(scores[origin:]), math.sqrt(variance)),
            log_score_steps=scores,
            predicted=predicted,
            coverage=_coverage(data, predicted, known),
            fits=[Fitted(r.origin, p["theta"]) for r, p in zip(refits, pieces, strict=True)],
            diagnostics=diagnose(_problems(refits, pieces)),
        )

    cost = budget.beside + Cost(math.fsum(budget.seconds), memory)
    return Parts(lambda _: budget, plan, join).as_plan(cost)
