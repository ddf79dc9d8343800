"""One part of a backtest: a few fits on the past, each with its forecasts until the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.fitting import Fit, fit
from smc_engine.results import Array, Problem, Summary
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.runtime.seeds import SEED_LIMIT, key_for
from smc_engine.statespace.design import DEFAULT_PARTICLES
from smc_engine.statespace.filtering import FilterResult, particle_filter
from smc_engine.studies.parts import Piece, beside, blaming, concerns_the_whole, metered
from smc_engine.studies.planning import REQUEST_SECONDS
from smc_engine.studies.windows import Windows

Result = TypeVar("Result")

# These leave a parameter without an sd, which no forecast reads.
_HARMLESS_IN_A_FIT = ("on_boundary", "not_identified")
# A computed variable is known once the row is seen, if its sd has shrunk by this much.
_KNOWN = 1e-6
# Where windows share nine tenths of their rows, a maximum is climbed to from the one before, which
# spares the search. Every fifth is searched for anew: no lesser peak is followed for long, and
# chains of five can run apart.
_CHAIN, _LEAST_SHARED = 5, 0.9


@dataclass(frozen=True)
class Refit:
    """In rows, counted from 0: it sees range(start, origin), and forecasts range(origin, stop)."""

    start: int
    origin: int
    stop: int

    def __str__(self) -> str:
        return f"the window of steps {self.start + 1} to {self.origin}"


class _Stages:
    """Runs plans in turn. Each claims its cost on top of what those before it took."""

    def __init__(self, control: Control, spent: float) -> None:
        self._control, self.spent, self._done = control, spent, 0.0

    def run(self, plan: Plan[Result], share: float) -> Result:
        """It takes `share` of the progress that is left."""
        until = self._done + share * (1 - self._done)
        part = beside(self._control.span(self._done, until), Cost(self.spent, 0))
        result, seconds = metered(plan, part)
        self.spent, self._done = self.spent + seconds, until
        return result


def _last(summary: Summary, rows: int) -> Piece:
    """Each member as an array, which has a row for each level if the member has levels."""
    return {
        name: np.array([*member.values()] if isinstance(member, Mapping) else member)[..., -rows:]
        for name, member in vars(summary).items()
        if member is not None
    }


def _known_values(result: FilterResult, name: str, rows: int) -> Array:
    assert result.predicted
    after, before = result.filtered[name], result.predicted[name]
    return np.where(after.sd <= _KNOWN * before.sd, after.mean, np.nan)[-rows:]


@dataclass(frozen=True)
class Forecaster:
    windows: Windows
    theta: Mapping[str, float]  # the fixed parameters
    fitting: Mapping[str, Any] | None  # a fit's other arguments, unless all parameters are fixed
    particles: int | None
    levels: tuple[float, ...]
    computed: tuple[str, ...]  # the predicted variables that are not observed
    seed: int

    def _seed(self, refit: Refit, purpose: int) -> int:
        return key_for(self.seed, refit.origin, purpose) % SEED_LIMIT

    def chains(self, refits: Sequence[Refit], every: int) -> list[Sequence[Refit]]:
        """The parts of a backtest."""
        fitting, rows = self.fitting or {}, refits[0].origin - refits[0].start
        searches = fitting.get("method") == "mle" and fitting["start"] is None
        size = _CHAIN if searches and rows - every >= _LEAST_SHARED * rows else 1
        return [refits[first : first + size] for first in range(0, len(refits), size)]

    def _fit(self, refit: Refit, **changes: Any) -> Plan[Fit]:
        fields = {
            **self.windows.request(refit.start, refit.origin),
            **(self.fitting or {}),
            **changes,
        }
        return fit.plan(**fields, theta=self.theta, seed=self._seed(refit, 0))

    def _fitted(self, refit: Refit, last: Fit | None, stages: _Stages) -> Fit:
        """Only a sound maximum is a start, and only a sound one is taken from it."""
        if last and last.diagnostics.reliable:
            start = {name: value for name, value in last.theta.items() if name not in self.theta}
            try:
                climbed = stages.run(self._fit(refit, start=start), share=0.5)
            except SmcError as error:  # the new rows may rule the start out
                if concerns_the_whole(error):
                    raise
            else:
                if climbed.diagnostics.reliable:
                    return climbed
        return stages.run(self._fit(refit), share=0.6)

    def _filter(self, refit: Refit, stop: int, **fields: Any) -> Plan[FilterResult]:
        request = self.windows.request(refit.start, stop)
        return particle_filter.plan(**request, **fields, seed=self._seed(refit, 1))

    @property
    def _predicting(self) -> dict[str, Any]:
        return {"predict": True, "quantiles": self.levels, "report": self.computed}

    def _averaging(self, draws: Mapping[str, Array]) -> dict[str, Any]:
        return self._predicting | {"draws": draws, "N": self.particles or DEFAULT_PARTICLES}

    def cost(self, refit: Refit) -> Cost:
        """From plans for made-up parameters, whose values change no estimate."""
        theta = dict.fromkeys(self.windows.model.parameters, 0.5) | dict(self.theta)
        costs = [self._fit(refit).cost] if self.fitting else []
        if self.fitting and self.fitting["method"] == "posterior":
            spread = np.linspace(0.4, 0.6, self.fitting.get("draws") or 1000)
            draws = {name: spread for name in theta if name not in self.theta}
            costs.append(
                self._filter(refit, refit.stop, theta=theta, **self._averaging(draws)).cost
            )
        else:
            plain = {"theta": theta, "N": self.particles}
            costs.append(
                self._filter(refit, refit.origin, **plain, report=(), checkpoint=True).cost
            )
            whole = self._filter(refit, refit.stop, **plain, **self._predicting).cost
            share = (refit.stop - refit.origin) / (refit.stop - refit.start)
            costs.append(Cost(share * whole.seconds, whole.bytes))
        planning = 3 * REQUEST_SECONDS
        return Cost(planning + sum(c.seconds for c in costs), max(c.bytes for c in costs))

    def run(self, chain: Sequence[Refit], control: Control) -> Piece:
        pieces, fitted, spent = [], None, 0.0
        for number, refit in enumerate(chain):
            stages = _Stages(control.span(number / len(chain), (number + 1) / len(chain)), spent)
            with blaming(f"{refit}, or the {refit.stop - refit.origin} after it"):
                try:
                    fitted = self._fitted(refit, fitted, stages) if self.fitting else None
                    pieces.append(self._piece(refit, fitted, stages))
                except SmcError as error:
                    error.detail = self.windows.retold(error.detail, refit.start)
                    error.step = error.step and error.step + refit.start
                    raise
            spent = stages.spent
        return {"refits": pieces}

    def _stretches(self, refit: Refit) -> list[Refit]:
        """Cut where a column has its first gap, which can change how a whole run is computed."""
        missing = ~self.windows.data.present[:, refit.start : refit.stop]
        gaps = {refit.start + int(column.argmax()) for column in missing if column.any()}
        cuts = [refit.origin, *sorted(row for row in gaps if row > refit.origin), refit.stop]
        return [Refit(refit.start, *rows) for rows in pairwise(cuts)]

    def _piece(self, refit: Refit, fitted: Fit | None, stages: _Stages) -> Piece:
        theta, draws = self.theta, None
        problems: list[Problem] = []
        if fitted:
            theta, draws = fitted.theta, fitted.draws
            problems += [
                replace(problem, spoils=problem.spoils and problem.code not in _HARMLESS_IN_A_FIT)
                for problem in fitted.diagnostics.problems
            ]
        forecasts = []
        for stretch in self._stretches(refit):
            forecast, found = self._forecast(stretch, theta, draws, stages)
            forecasts.append(forecast)
            problems += found
        retold = [
            vars(problem)
            | {"message": self.windows.retold(problem.message, refit.start)}
            | {"step": problem.step and problem.step + refit.start}
            for problem in problems
        ]
        return {"theta": dict(theta), "forecasts": forecasts, "problems": retold}

    def _forecast(
        self,
        refit: Refit,
        theta: Mapping[str, float],
        draws: Mapping[str, Array] | None,
        stages: _Stages,
    ) -> tuple[Piece, Sequence[Problem]]:
        """No run that covers the coming rows may choose its own N, since it would look at them."""
        settled = 0  # the states have recovered from any trouble up to this step
        if draws:
            plan = self._filter(refit, refit.stop, theta=theta, **self._averaging(draws))
            result, added = stages.run(plan, share=0.9), 0.0
        else:
            # Going on from a checkpoint spares the predictions within the window.
            quiet = {"theta": theta, "N": self.particles, "report": (), "checkpoint": True}
            past = stages.run(self._filter(refit, refit.origin, **quiet), share=0.7)
            coming = self.windows.rows(refit.origin, refit.stop) | self._predicting
            result = stages.run(
                particle_filter.plan(**coming, N=past.N, resume=past.checkpoint), share=0.9
            )
            if all(last < past.T for _, last in past.diagnostics.unreliable_steps):
                settled = past.T
            added = result.log_likelihood.se**2 - past.log_likelihood.se**2
        rows = refit.stop - refit.origin
        assert result.predicted
        return {
            "predicted": {name: _last(own, rows) for name, own in result.predicted.items()},
            "computed": {name: _known_values(result, name, rows) for name in self.computed},
            "log_scores": result.log_likelihood_steps[-rows:],
            "added_variance": added,
            "mean_variance": result.log_likelihood.se**2 * rows / (refit.stop - refit.start),
        }, [p for p in result.diagnostics.problems if not p.step or p.step > settled]
