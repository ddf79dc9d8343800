"""Smoothing: each step's latent variables given the whole series, and whole paths."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.checks import check_choice, check_count, check_levels
from smc_engine.errors import SmcError
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Estimate, Problem, Roles, Summary
from smc_engine.runtime.control import Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.shown import Shown
from smc_engine.statespace import degeneracy, effort, inputs, verdict
from smc_engine.statespace.backward_pass import BackwardPass
from smc_engine.statespace.degeneracy import Degeneracy, StepDiagnostics
from smc_engine.statespace.design import (
    MIN_PARTICLES,
    Design,
    Guiding,
    design_filter,
    particle_count,
    with_guiding,
)
from smc_engine.statespace.draws import GivenDraws, resolve_draws
from smc_engine.statespace.effort import Attempt
from smc_engine.statespace.inputs import Data, Index, ModelLike, Series, Theta
from smc_engine.statespace.methods import Method, Shape, choose_method
from smc_engine.statespace.pooling import PooledSmoother
from smc_engine.statespace.spares import new_run
from smc_engine.statespace.stage import reported_variables

METHODS = ("auto", "exact", "guided", "bootstrap")


@dataclass(frozen=True)
class Smoothing(Shown, task="smooth"):
    seed: int
    N: int
    T: int
    method: str
    integrated: tuple[str, ...]  # the variables that were not sampled
    theta: dict[str, float]
    roles: Roles
    index: Index
    log_likelihood: Estimate
    smoothed: dict[str, Summary]
    paths: dict[str, Array] | None  # paths × steps
    diagnostics: StepDiagnostics


def _with_degeneracy(found: Degeneracy, design: Design, effective_batches: Array) -> Degeneracy:
    data, low = design.data, effective_batches < degeneracy.MIN_EFFECTIVE_BATCHES
    if not low.any() or design.count < MIN_PARTICLES:
        return found
    entry, memory = int(np.flatnonzero(low)[-1]), design.method.deterministic_memory
    wanted = max(found.wanted, degeneracy.particles_for_batches(design, effective_batches.min()))
    cause = (
        f"{', '.join(memory[:10])} carry the past deterministically, so paths cannot branch. "
        * bool(memory)
    )
    problem = Problem(
        "paths_degenerate",
        f"At {low.sum()} step(s), the latest {data.describe(entry)}, the paths run through too "
        f"few distinct particles for the errors and spreads to hold. {cause}{degeneracy.advice(wanted)}",
        entry + 1,
    )
    return replace(
        found, problems=(*found.problems, problem), spoiled=found.spoiled | low, wanted=wanted
    )


def _design(data: Data, method: Method, asked: str, particles: int) -> Design:
    # Rivals are drawn from the resampled particles. Without rivals, resampling only costs ancestors.
    threshold = 0.5 if method.deterministic_memory else 1
    design = design_filter(data, method, particles, ess_threshold=threshold)
    return with_guiding(
        replace(design, shape=Shape(kept=method.kept), history=True), asked, Guiding.WHOLE
    )


def _backward_passes(
    forward: Design, shape: Shape, particles: int, paths: int
) -> list[BackwardPass]:
    """An exact method averages what has a closed form, and draws paths for the rest alone."""
    method = forward.method
    if method.noisy:
        return [BackwardPass(forward, shape, particles, paths)]
    closed = tuple(filter(method.has_closed_form, shape.reported))
    drawn = tuple(name for name in shape.reported if name not in closed)
    passes = []
    if drawn or paths:
        wanted = Shape(shape.reported if paths else drawn, shape.levels * bool(drawn))
        passes.append(BackwardPass(forward, wanted, particles if drawn else paths, paths))
    if closed:
        passes.append(BackwardPass(forward, replace(shape, reported=closed), 1, 0, drawing=False))
    return passes


@dataclass(frozen=True)
class _Job:
    forward: Design
    passes: list[BackwardPass]
    shape: Shape
    theta: dict[str, float]
    particles: int
    seed: int

    @cached_property
    def cost(self) -> Cost:
        return sum((backward.cost for backward in self.passes), self.forward.cost)

    def run(self, control: Control) -> Attempt[Smoothing]:
        forward = self.forward
        data = self.forward.data
        method = self.forward.method
        reported = self.shape.reported
        run = new_run(forward, self.theta, key_for(self.seed))
        done = forward.cost.seconds / self.cost.seconds
        run.start(control)
        run.finish(control.beside(self.cost - forward.cost).span(0, done))
        trace, smoothed, trajectories = run.trace(), dict[str, Summary](), dict[str, Array]()
        found, (walked, table) = degeneracy.assess(forward, trace), run.as_walked()
        found = replace(found, spoiled=degeneracy.spread_backwards(forward, trace, found.spoiled))
        for backward in self.passes:
            before, done = done, min(1, done + backward.cost.seconds / self.cost.seconds)
            backward = replace(backward, forward=replace(forward, method=walked))
            seen = backward.run(run, table, self.seed, control.span(before, done))
            smoothed, trajectories = smoothed | seen.summaries, trajectories | seen.paths
            found = _with_degeneracy(found, forward, seen.effective_batches)
        groups = {"smoothed": {name: smoothed[name] for name in reported}}
        problems = [*verdict.unit_problems(forward, self.theta, trace), *found.problems]
        if method.noisy:
            problems += verdict.summary_problems(groups, trace.ess.min())
        else:
            drawn = not all(map(method.has_closed_form, reported))
            problems += verdict.drawing_problems(groups, self.particles * drawn)
        result = Smoothing(
            seed=self.seed,
            N=forward.count,
            T=data.steps,
            method=walked.name,
            integrated=method.integrated(data.roles.latent),
            theta=self.theta,
            roles=data.roles,
            index=data.index,
            log_likelihood=trace.log_likelihood,
            smoothed=groups["smoothed"],
            paths=trajectories or None,
            diagnostics=degeneracy.diagnose_steps(problems, data, found.spoiled),
        )
        return Attempt(result, trace.log_likelihood, found)


@Computation
def smooth(
    model: ModelLike = inputs.DEFAULT_MODEL,
    theta: Theta = None,
    series: Series = (),
    *,
    index: Index = None,
    draws: GivenDraws = None,
    N: int | None = None,
    method: str | None = None,
    report: Sequence[str] | None = None,
    quantiles: Sequence[float] = (),
    paths: int = 0,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[Smoothing]:
    """Smooth `series` by filtering forwards and then walking back, in O(N T) time and memory.

    `model`, `theta`, `series`, `index`, `draws`, `N`, `method`, `report`, `quantiles` and `seed` are
    as in `particle_filter`, but for "sqmc". `paths` is how many whole trajectories to return.
    """
    chosen_seed = choose_seed(seed)
    theta, thetas = resolve_draws(model, theta, draws, chosen_seed, limits)
    data, named = inputs.resolve_inputs(model, theta, series, index, limits)
    if not data.roles.latent:
        raise SmcError("Every variable of the model is observed, so there is nothing to smooth.")
    asked = check_choice("method", method or METHODS[0], METHODS)
    chosen, count = choose_method(asked, data), particle_count(N)
    shape = Shape(reported_variables(data, report), check_levels(quantiles))
    paths = check_count("paths", paths, 0, count)

    def plan_with(particles: int) -> Plan[Attempt[Smoothing]]:
        forward = _design(data, chosen, asked, particles)
        passes = _backward_passes(forward, shape, particles, paths) if shape.reported else []
        job = _Job(forward, passes, shape, named, particles, chosen_seed)
        return Plan(job.cost, job.run)

    growing = N is None and asked in effort.CHOOSING and chosen.noisy
    if thetas and isinstance(theta, Mapping):
        one = functools.partial(
            smooth.plan,
            model,
            series=series,
            index=index,
            method=method,
            report=report,
            limits=limits,
        )
        return PooledSmoother(
            one, data, theta, thetas, shape, count, paths, chosen.noisy, growing
        ).plan()
    return (effort.until_reliable if growing else effort.once)(plan_with, count)
