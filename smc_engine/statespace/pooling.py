"""Smoothing over draws of θ: a small smoother for each, and their answers pooled."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from smc_engine.errors import LimitError, SmcError
from smc_engine.kernels.tails import Measure, find_tails
from smc_engine.results import Array, Estimate, Problem, Summary
from smc_engine.runtime import clouds
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.runtime.control import Control, Cost, Plan, answer_cost
from smc_engine.runtime.seeds import SEED_LIMIT, Purpose, generator
from smc_engine.statespace.degeneracy import StepDiagnostics, diagnose_steps
from smc_engine.statespace.design import MIN_PARTICLES
from smc_engine.statespace.draws import Draws
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Shape
from smc_engine.statespace.replicates import name_theta

if TYPE_CHECKING:
    from smc_engine.statespace.smoothing import Smoothing

_MOST_EXACT_RUNS = 100  # up to so many draws, an exact smoother runs them all
_POOLING_SECONDS = 3e-8  # for a path's value at a step


def _batch_error(values: Array) -> Array:
    """Of the mean over the runs, which are along the first axis and in the order of their batches."""
    means = values.reshape(ISLANDS, -1, *values.shape[1:]).mean(axis=1)
    return np.asarray((means - means[0]).std(axis=0, ddof=1) / math.sqrt(ISLANDS))


def _tails(paths: Array, levels: Sequence[float], control: Control) -> Array:
    """By level, `Measure` and step. `paths` is paths × steps, in the order of their batches."""
    count, steps = paths.shape
    layout = clouds.lay_out(count, batches=2 * ISLANDS)  # room for ISLANDS at least
    job, found = clouds.new_report(layout, [0], 1, levels, 1, 1).quantiles, []
    job.batches, job.ends = ISLANDS, np.arange(1, ISLANDS + 1) * count // ISLANDS
    job.weights[:count], job.values = 1 / count, np.zeros(layout.capacity)
    for step, values in enumerate(paths.T):
        job.values[:count], job.results = values, np.empty((len(levels), len(Measure)))
        job.means, job.sds = values.mean(keepdims=True), values.std(keepdims=True)
        find_tails(job, 0, 0)
        found.append(job.results)
        control.on_progress(step / steps)
    return np.stack(found, axis=-1)


@dataclass(frozen=True)
class PooledSmoother:
    plan_one: Callable[..., "Plan[Smoothing]"]  # of theta, N, paths and seed
    data: Data
    theta: Mapping[str, Any]  # as it was given, with the draws' means
    draws: Draws
    shape: Shape
    particles: int
    paths: int
    noisy: bool
    growing: bool  # whether a run that is too thin is made again with all N particles

    @property
    def _each_once(self) -> bool:
        """Then no error comes from θ, and the paths are independent."""
        return not self.noisy and self.draws.count <= _MOST_EXACT_RUNS

    def plan(self) -> "Plan[Smoothing]":
        draws, particles, levels = self.draws, self.particles, self.shape.levels
        runs = draws.count if self._each_once else draws.sample_size(particles)
        wanted = max(self.paths, max(particles, ISLANDS**2) * bool(levels))
        paths = math.ceil(wanted / runs)
        size = max(draws.work(particles) // runs, min(particles, MIN_PARTICLES), paths)
        one = self._plan({}, size, paths, 0).cost
        cells = self.data.steps * len(self.shape.reported)
        seconds = runs * (one.seconds + _POOLING_SECONDS * paths * cells)
        kept = 16 * runs * cells * (paths + 3) + 32 * runs * self.data.steps
        answer = cells * (self.paths + 2 * len(levels))
        cost = Cost(seconds, one.bytes + kept) + answer_cost(answer)

        def execute(control: Control) -> "Smoothing":
            chosen = np.arange(runs) if self._each_once else draws.sample(runs)
            random, results = generator(draws.seed, Purpose.RETURNED_PATHS), []
            others, retrying = cost - one, self.growing and size < particles
            for k, values in enumerate(draws.values.T[chosen].tolist()):
                own = dict(zip(self.data.model.needed_parameters, values, strict=True))
                seed, span = int(random.integers(SEED_LIMIT)), 0.9 * np.array([k, k + 1]) / runs
                plan = self._plan(own, size, paths, seed)
                result = plan.execute(control.beside(others).span(*span))
                if retrying and result.diagnostics.unreliable_steps:
                    plan = self._plan(own, particles, paths, seed)
                    others = others + Cost(one.seconds, 0)
                    with suppress(LimitError):  # the first answer then stands, with its warning
                        result = plan.run(control.beside(others).span(span[1], span[1]))
                    others += Cost(plan.cost.seconds - one.seconds, 0)
                    retrying = not result.diagnostics.unreliable_steps
                results.append(result)
            with np.errstate(all="ignore"):  # a summary may be undefined, and is then flagged
                return self._pool(results, random, control.span(0.9, 1))

        return Plan(cost, execute)

    def _plan(self, own: dict[str, float], size: int, paths: int, seed: int) -> "Plan[Smoothing]":
        plan = self.plan_one(theta={**self.theta, **own}, N=size, paths=paths, seed=seed)

        def execute(control: Control) -> "Smoothing":
            try:
                return plan.execute(control)
            except LimitError:
                raise
            except SmcError as error:
                raise name_theta(error, own) from None

        # Its paths are pooled, and not written out.
        spared = answer_cost(paths * self.data.steps * len(self.shape.reported)).seconds
        return Plan(plan.cost - Cost(spared, 0), execute)

    def _error(self, values: Array, errors: Array) -> Array:
        """Of the mean of the runs' `values`."""
        if self._each_once:
            return np.asarray(np.sqrt(np.square(errors).sum(axis=0)) / len(errors))
        return _batch_error(values)

    def _log_likelihood(self, results: Sequence["Smoothing"]) -> Estimate:
        logs = np.array([result.log_likelihood.value for result in results])
        value = float(logsumexp(logs) - math.log(len(logs)))
        return Estimate(value, float(self._error(np.exp(logs - value), np.zeros(len(logs)))))

    def _diagnostics(self, results: Sequence["Smoothing"]) -> StepDiagnostics:
        spoiled, problems = np.zeros(self.data.steps, bool), dict[str, Problem]()
        for result in results:
            for first, last in result.diagnostics.unreliable_steps:
                spoiled[first - 1 : last] = True
            for problem in result.diagnostics.problems:
                share = f", which had {result.N:,} of the particles" * self.noisy
                message = f"Under one of the draws{share}: {problem.message}"
                problems.setdefault(problem.code, replace(problem, message=message))
        return diagnose_steps(problems.values(), self.data, spoiled)

    def _pool(
        self, results: Sequence["Smoothing"], random: np.random.Generator, control: Control
    ) -> "Smoothing":
        first, levels, names = results[0], self.shape.levels, self.shape.reported
        smoothed, returned, picks = dict[str, Summary](), {}, None
        for k, name in enumerate(names):
            own = [result.smoothed[name] for result in results]
            means, errors, sds = np.array([(s.mean, s.se, s.sd) for s in own]).swapaxes(0, 1)
            sd = np.sqrt(np.square(sds).mean(axis=0) + means.var(axis=0))
            tails = np.empty(0)
            if first.paths:
                parts = [result.paths[name] for result in results if result.paths]
                paths = np.stack(parts, axis=int(self._each_once)).reshape(-1, self.data.steps)
                if picks is None:
                    picks = random.choice(len(paths), self.paths, replace=False)
                returned[name] = paths[picks]
                if levels:
                    tails = _tails(
                        paths, levels, control.span(k / len(names), (k + 1) / len(names))
                    )
            moments = means.mean(axis=0)[None], self._error(means, errors)[None], sd[None]
            smoothed |= clouds.summaries([name], levels, moments, tails[None])
        fixed = first.theta | {n: float(v) for n, v in self.theta.items() if n in first.theta}
        return replace(
            first,
            seed=self.draws.seed,
            N=self.particles if self.noisy else 1,
            theta=fixed,
            log_likelihood=self._log_likelihood(results),
            smoothed=smoothed,
            paths=returned if self.paths and names else None,
            diagnostics=self._diagnostics(results),
        )
