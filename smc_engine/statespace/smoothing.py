"""Smoothing: each step's latent variables given the whole series, and whole paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.checks import check_choice, check_count, check_levels
from smc_engine.errors import SmcError
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Diagnostics, Estimate, Problem, Roles, Summary, diagnose
from smc_engine.runtime.control import Computation, Control, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.shown import Shown
from smc_engine.statespace import inputs, verdict
from smc_engine.statespace.design import Design, design_filter, particle_count
from smc_engine.statespace.inputs import Data, Index, ModelLike, Series, Theta
from smc_engine.statespace.methods import Method, Shape, choose_method
from smc_engine.statespace.retreat import Retreat
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.stage import reported_variables

METHODS = ("auto", "exact", "bootstrap")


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
    diagnostics: Diagnostics


def _degeneracy(design: Design, effective_batches: Array) -> Iterator[Problem]:
    data, low = design.data, effective_batches < verdict.MIN_EFFECTIVE_BATCHES
    if low.any() and design.count >= verdict.MIN_PARTICLES:
        entry, memory = int(np.flatnonzero(low)[-1]), design.method.deterministic_memory
        cause = (
            f"{', '.join(memory[:10])} carry the past deterministically, so paths cannot branch. "
            "Raise N, or give those states a little noise."
            if memory
            else "Raise N."
        )
        yield Problem(
            "paths_degenerate",
            f"At {low.sum()} step(s), the latest {data.describe(entry)}, the paths run through too "
            f"few distinct particles for the errors and spreads to hold. {cause}",
            entry + 1,
        )


def _design(data: Data, method: Method, particles: int) -> Design:
    # Rivals are drawn from the resampled particles. Without rivals, resampling only costs ancestors.
    threshold = 0.5 if method.deterministic_memory else 1
    design = design_filter(data, method, particles, ess_threshold=threshold)
    return replace(design, shape=Shape(kept=method.kept), history=True)


def _retreats(forward: Design, shape: Shape, particles: int, paths: int) -> list[Retreat]:
    """An exact method averages what has a closed form, and draws paths for the rest alone."""
    method = forward.method
    if method.noisy:
        return [Retreat(forward, shape, particles, paths)]
    closed = tuple(filter(method.has_closed_form, shape.reported))
    drawn = tuple(name for name in shape.reported if name not in closed)
    retreats = []
    if drawn or paths:
        wanted = Shape(shape.reported if paths else drawn, shape.levels * bool(drawn))
        retreats.append(Retreat(forward, wanted, particles if drawn else paths, paths))
    if closed:
        retreats.append(Retreat(forward, replace(shape, reported=closed), 1, 0, drawing=False))
    return retreats


@Computation
def smooth(
    model: ModelLike = inputs.DEFAULT_MODEL,
    theta: Theta = None,
    series: Series = (),
    *,
    index: Index = None,
    N: int | None = None,
    method: str | None = None,
    report: Sequence[str] | None = None,
    quantiles: Sequence[float] = (),
    paths: int = 0,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[Smoothing]:
    """Smooth `series` by filtering forwards and then walking back, in O(N T) time and memory.

    `model`, `theta`, `series`, `index`, `N`, `method`, `report`, `quantiles` and `seed` are as in
    `particle_filter`, but for "sqmc". `paths` is how many whole trajectories to return.
    """
    data, named = inputs.resolve_inputs(model, theta, series, index, limits)
    if not data.roles.latent:
        raise SmcError("Every variable of the model is observed, so there is nothing to smooth.")
    chosen = choose_method(check_choice("method", method or METHODS[0], METHODS), data)
    particles, chosen_seed = particle_count(N), choose_seed(seed)
    shape = Shape(reported_variables(data, report), check_levels(quantiles))
    forward, paths = _design(data, chosen, particles), check_count("paths", paths, 0, particles)
    retreats = _retreats(forward, shape, particles, paths) if shape.reported else []
    cost = sum((retreat.cost for retreat in retreats), forward.cost)

    def execute(control: Control) -> Smoothing:
        run, done = (
            FilterRun(forward, named, key_for(chosen_seed)),
            forward.cost.seconds / cost.seconds,
        )
        run.start(control)
        run.finish(control.span(0, done))
        trace, smoothed, trajectories = run.trace(), dict[str, Summary](), dict[str, Array]()
        problems = [
            *verdict.unit_problems(forward, named, trace),
            *verdict.run_problems(forward, trace),
        ]
        for retreat in retreats:
            before, done = done, min(1, done + retreat.cost.seconds / cost.seconds)
            found = retreat.run(run, chosen_seed, control.span(before, done))
            smoothed, trajectories = smoothed | found.summaries, trajectories | found.paths
            problems += _degeneracy(forward, found.effective_batches)
        groups = {"smoothed": {name: smoothed[name] for name in shape.reported}}
        if chosen.noisy:
            problems += verdict.summary_problems(groups, trace.ess.min())
        else:
            problems += verdict.drawing_problems(
                groups, particles * (not all(map(chosen.has_closed_form, shape.reported)))
            )
        return Smoothing(
            seed=chosen_seed,
            N=forward.count,
            T=data.steps,
            method=chosen.name,
            integrated=chosen.integrated(data.roles.latent),
            theta=named,
            roles=data.roles,
            index=data.index,
            log_likelihood=Estimate(
                float(trace.log_likelihood_steps.sum()), trace.log_likelihood.se
            ),
            smoothed=groups["smoothed"],
            paths=trajectories if paths else None,
            diagnostics=diagnose(problems),
        )

    return Plan(cost, execute)
