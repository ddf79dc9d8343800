"""One part of a backtest: a fit on the past, and the forecasts made with it until the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.fitting import fit
from smc_engine.results import Array, Problem, Summary
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.runtime.seeds import SEED_LIMIT, key_for
from smc_engine.statespace.design import DEFAULT_PARTICLES
from smc_engine.statespace.filtering import FilterResult, particle_filter
from smc_engine.studies.parts import Piece, beside, blaming, metered
from smc_engine.studies.planning import REQUEST_SECONDS
from smc_engine.studies.windows import Windows

Result = TypeVar("Result")

# These leave a parameter without an sd, which no forecast reads.
_HARMLESS_IN_A_FIT = ("on_boundary", "not_identified")
# A computed variable is known once the row is seen, if its sd has shrunk by this much.
_KNOWN = 1e-6
_LABEL_SECONDS = 5e-6  # of a row, each time that a window is cut out and checked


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

    def __init__(self, control: Control) -> None:
        self._control, self._spent, self._done = control, 0.0, 0.0

    def run(self, plan: Plan[Result], share: float) -> Result:
        """It takes `share` of the progress that is left."""
        until = self._done + share * (1 - self._done)
        part = beside(self._control.span(self._done, until), Cost(self._spent, 0))
        result, seconds = metered(plan, part)
        self._spent, self._done = self._spent + seconds, until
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

    def _fit(self, refit: Refit) -> Plan[Any]:
        request = self.windows.request(refit.start, refit.origin)
        return fit.plan(
            **request, **self.fitting or {}, theta=self.theta, seed=self._seed(refit, 0)
        )

    def _filter(self, refit: Refit, stop: int, **fields: Any) -> Plan[FilterResult]:
        request = self.windows.request(refit.start, stop)
        return particle_filter.plan(**request, **fields, seed=self._seed(refit, 1))

    @property
    def _predicting(self) -> dict[str, Any]:
        return {"predict": True, "quantiles": self.levels, "report": self.computed}

    def _averaging(self, draws: Mapping[str, Array]) -> dict[str, Any]:
        """N is given, since a filter that chose it would look at the rows that are to come."""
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
        planning = 3 * (REQUEST_SECONDS + _LABEL_SECONDS * (refit.stop - refit.start))
        return Cost(planning + sum(c.seconds for c in costs), max(c.bytes for c in costs))

    def run(self, refit: Refit, control: Control) -> Piece:
        try:
            with blaming(f"{refit}, or the {refit.stop - refit.origin} after it"):
                return self._run(refit, _Stages(control))
        except SmcError as error:
            error.step = error.step and error.step + refit.start
            raise

    def _stretches(self, refit: Refit) -> list[Refit]:
        """Cut where a column has its first gap, which can change how a whole run is computed."""
        missing = ~self.windows.data.present[:, refit.start : refit.stop]
        gaps = {refit.start + int(column.argmax()) for column in missing if column.any()}
        cuts = [refit.origin, *sorted(row for row in gaps if row > refit.origin), refit.stop]
        return [Refit(refit.start, *rows) for rows in pairwise(cuts)]

    def _run(self, refit: Refit, stages: _Stages) -> Piece:
        theta, draws = self.theta, None
        problems: list[Problem] = []
        if self.fitting:
            fitted = stages.run(self._fit(refit), share=0.6)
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
        return {"theta": dict(theta), "forecasts": forecasts, "problems": [*map(vars, problems)]}

    def _forecast(
        self,
        refit: Refit,
        theta: Mapping[str, float],
        draws: Mapping[str, Array] | None,
        stages: _Stages,
    ) -> tuple[Piece, Sequence[Problem]]:
        if draws:
            plan = self._filter(refit, refit.stop, theta=theta, **self._averaging(draws))
            result, added = stages.run(plan, share=0.9), 0.0
        else:
            # Going on from a checkpoint spares the predictions within the window.
            quiet = {"theta": theta, "N": self.particles, "report": (), "checkpoint": True}
            past = stages.run(self._filter(refit, refit.origin, **quiet), share=0.7)
            coming = self.windows.rows(refit.origin, refit.stop) | self._predicting
            result = stages.run(particle_filter.plan(**coming, resume=past.checkpoint), share=0.9)
            added = result.log_likelihood.se**2 - past.log_likelihood.se**2
        rows = refit.stop - refit.origin
        assert result.predicted
        return {
            "predicted": {name: _last(own, rows) for name, own in result.predicted.items()},
            "computed": {name: _known_values(result, name, rows) for name in self.computed},
            "log_scores": result.log_likelihood_steps[-rows:],
            "added_variance": added,
            "mean_variance": result.log_likelihood.se**2 * rows / (refit.stop - refit.start),
        }, result.diagnostics.problems
