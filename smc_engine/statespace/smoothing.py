"""Smoothing: each step's latent variables given the whole series, and whole paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.checks import check_count, check_levels
from smc_engine.compiler.assembler import Program
from smc_engine.errors import SmcError
from smc_engine.kernels.backward import Backward, retreat, step_back
from smc_engine.kernels.structs import aligned
from smc_engine.kernels.team import Team
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Diagnostics, Estimate, Problem, Roles, Summary, diagnose
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import RESULT_BYTES, Computation, Control, Cost, Plan
from smc_engine.runtime.machines import bind, scratch_bytes
from smc_engine.runtime.seeds import Purpose, choose_seed, generator, key_for
from smc_engine.runtime.slicing import work_through
from smc_engine.sampling.resampling import draw_ancestors
from smc_engine.statespace import inputs, verdict
from smc_engine.statespace.design import Design, design_filter
from smc_engine.statespace.inputs import Data, Index, ModelLike, Series, Theta
from smc_engine.statespace.methods import Shape, choose_method
from smc_engine.statespace.programs import backward_program
from smc_engine.statespace.run import FilterRun


@dataclass(frozen=True)
class Smoothing:
    seed: int
    N: int
    T: int
    theta: dict[str, float]
    roles: Roles
    index: Index
    log_likelihood: Estimate
    smoothed: dict[str, Summary]
    paths: dict[str, Array] | None  # paths × steps
    diagnostics: Diagnostics


@dataclass(frozen=True)
class _Smoother:
    forward: Design
    program: Program
    memory: Sequence[str]  # deterministic states, which tie each path to its true ancestors
    levels: tuple[float, ...]
    paths: int

    @property
    def step_seconds(self) -> float:
        variables = len(self.forward.data.roles.latent)
        nanoseconds = self.program.nanoseconds + 4 + 2 * len(self.forward.rows)
        return (
            1e-9
            * (self.forward.count + 200)
            * (nanoseconds + variables * (2 + 3 * bool(self.levels)))
        )

    @property
    def cost(self) -> Cost:
        steps, variables = self.forward.data.steps, len(self.forward.data.roles.latent)
        numbers = steps * variables * (3 + len(self.levels) + self.paths)
        memory = RESULT_BYTES * numbers + 8 * self.forward.count * (variables + 12)
        memory += scratch_bytes(self.program, 1024, cores.get_threads())
        return self.forward.cost + Cost(steps * self.step_seconds + 2e-7 * numbers, memory)

    def walk_back(self, run: FilterRun, seed: int, control: Control) -> Backward:
        data, layout, count = self.forward.data, self.forward.layout, self.forward.count
        variables, members = len(data.roles.latent), run.members
        parameters = [run.theta[name] for name in data.model.needed_parameters]
        positions = aligned(layout.capacity, np.int32)
        positions[:count] = draw_ancestors(
            run.cloud.log_weights[:count], count, key_for(seed, Purpose.LAST_POSITIONS)
        )
        report = clouds.new_report(layout, range(variables), data.steps, self.levels, members)
        if self.levels:
            report.quantiles.weights[:count] = 1 / count
        job = Backward(
            layout=layout,
            machine=bind(self.program, layout.lanes, members, parameters, data.table),
            scratch=run.struct.selection.scratch,
            rows=len(self.forward.rows),
            carried_rows=len(self.forward.method.carried),
            history=run.struct.history,
            ancestry=run.struct.ancestry,
            key=key_for(seed, Purpose.BACKWARD_STEPS),
            index=data.steps - 1,
            positions=positions,
            values=aligned((variables + 1, layout.capacity)),
            report=report,
            batch_counts=aligned((layout.blocks, layout.batches)),
            batch_sums=aligned((layout.blocks, variables, layout.batches)),
            effective_batches=np.empty(data.steps),
            kept=generator(seed, Purpose.RETURNED_PATHS).choice(count, self.paths, replace=False),
            kept_count=self.paths,
            paths=np.empty((variables, self.paths, data.steps)),
            step_back=step_back.address,
        )

        def work(team: Team, first: int, end: int) -> int:
            retreat(job, team, data.steps - end)
            return end

        work_through(
            range(data.steps),
            self.step_seconds,
            work,
            control,
            members=members,
            kernel=retreat,
            machines=[job.machine],
            blocks_each=layout.blocks,
        )
        return job

    def degeneracy(self, effective_batches: Array) -> Iterator[Problem]:
        data, low = self.forward.data, effective_batches < verdict.MIN_EFFECTIVE_BATCHES
        if low.any() and self.forward.count >= verdict.MIN_PARTICLES:
            entry = int(np.flatnonzero(low)[-1])
            cause = (
                f"{', '.join(self.memory)} carry the past deterministically, so paths cannot branch. "
                "Raise N, or give those states a little noise."
                if self.memory
                else "Raise N."
            )
            yield Problem(
                "paths_degenerate",
                f"At {low.sum()} step(s), the latest {data.describe(entry)}, the paths run through too "
                f"few distinct particles for the errors and spreads to hold. {cause}",
                entry + 1,
            )


def _smoother(data: Data, count: int | None, levels: tuple[float, ...], paths: int) -> _Smoother:
    method = choose_method("bootstrap", data)
    step, gaps = method.step, method.gaps
    drawn = [site.name for site in step.random if not site.column or site.name in gaps]
    memory = step.deterministic_memory([*drawn, *step.random_starts])
    # Rivals are drawn from the resampled particles. Without rivals, resampling only costs ancestors.
    design = design_filter(data, method, count, ess_threshold=0.5 if memory else 1)
    kept = tuple(name for name in drawn if name not in gaps or name not in step.unread)
    forward = replace(design, shape=Shape(kept=kept), history=True)
    program = backward_program(method, forward.shape, data.roles.latent, moving=not memory)
    return _Smoother(forward, program, memory, levels, check_count("paths", paths, 0, design.count))


@Computation
def smooth(
    model: ModelLike = inputs.DEFAULT_MODEL,
    theta: Theta = None,
    series: Series = (),
    *,
    index: Index = None,
    N: int | None = None,
    quantiles: Sequence[float] = (),
    paths: int = 0,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[Smoothing]:
    """Smooth `series` by forward filtering and backward simulation, in O(N T) time and memory.

    `model`, `theta`, `series`, `index`, `N`, `quantiles` and `seed` are as in `particle_filter`.
    `paths` is how many whole trajectories to return.
    """
    data, named = inputs.resolve_inputs(model, theta, series, index, limits)
    if not data.roles.latent:
        raise SmcError("Every variable of the model is observed, so there is nothing to smooth.")
    smoother, chosen = _smoother(data, N, check_levels(quantiles), paths), choose_seed(seed)

    def execute(control: Control) -> Smoothing:
        run = FilterRun(smoother.forward, named, key_for(chosen))
        run.start(control)
        run.finish(control.span(0, 0.4))
        job, names = smoother.walk_back(run, chosen, control.span(0.4, 1)), data.roles.latent
        smoothed = clouds.summaries(job.report, names, smoother.levels)
        trace = run.trace()
        problems = [
            *verdict.unit_problems(run.design, named, trace),
            *verdict.run_problems(run.design, trace),
            *smoother.degeneracy(job.effective_batches),
            *verdict.summary_problems({"smoothed": smoothed}, trace.ess.min()),
        ]
        return Smoothing(
            seed=chosen,
            N=smoother.forward.count,
            T=data.steps,
            theta=named,
            roles=data.roles,
            index=data.index,
            log_likelihood=Estimate(
                float(trace.log_likelihood_steps.sum()), trace.log_likelihood.se
            ),
            smoothed=smoothed,
            paths=dict(zip(names, job.paths, strict=True)) if paths else None,
            diagnostics=diagnose(problems),
        )

    return Plan(smoother.cost, execute)
