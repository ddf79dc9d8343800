"""A target's normalizing constant, by tempering from a proposal."""

import math
import sys
from collections.abc import Iterator

import numpy as np

from smc_engine.checks import MAX_PARTICLES, check_count
from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Check, Graph
from smc_engine.compiler.translation import formula
from smc_engine.errors import SmcError
from smc_engine.integration.densities import Density, Family, check_coverage, sampler
from smc_engine.integration.survey import Survey
from smc_engine.integration.weighting.evidence import ConstantResult, from_logarithm
from smc_engine.results import Array, Problem
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.runtime.machines import Evaluator
from smc_engine.runtime.meter import Meter
from smc_engine.runtime.seeds import Purpose, draw_key, generator
from smc_engine.sampling.mixtures import MAX_FULL_DIMENSION, effective_size
from smc_engine.sampling.modes import ModeSearch
from smc_engine.sampling.moves import moving_seconds
from smc_engine.sampling.restarts import Route, find_route
from smc_engine.sampling.tempering import (
    Bridge,
    Effort,
    Tempered,
    log_mean,
    run_frozen,
)

_MIN_PARTICLES = 1000
_MIN_EFFECTIVE_ISLANDS = 6
# The log-density of a normal target has sd √(D / 2), and that of no log-concave one more than √D.
# Many times that means scales so far apart that the narrowest lie beyond the moves' reach.
_MAX_HEIGHT_SPREAD = 3
_ARRAYS = 7  # of a population's size, alive at once during a move


def _score_program(target: Density, proposal: Family) -> Program:
    """The proposal's log-density, and the target's less that. Outside the proposal, -inf."""
    graph = Graph()
    x = graph.input(0, target.dimension)
    names = {"base": proposal.log_density(graph, x), "target": target.log_density(graph, x)}
    base, top = (formula(graph, f"where(abs(base) < inf, {name}, -inf)", names) for name in names)
    requirement = "a number or -inf. Where the density is zero, write where(inside, ..., log(0))"
    check = Check("the log-density at a sampled point", requirement, target.place)
    graph.require(top, -math.inf, sys.float_info.max, check, None)
    ratio = formula(graph, "where(top > -inf, top - base, -inf)", {"top": top, "base": base})
    return assemble(graph, [base, ratio])


def _problems(run: Tempered, route: Route, count: int) -> Iterator[Problem]:
    stages = route.pilot.stages
    if (islands := effective_size(run.log_constants)) == 0:
        yield Problem(
            "no_coverage",
            "No particle fell where the target is positive, so Z is estimated as 0 and has no "
            "logarithm. Move the proposal towards the target, or raise N.",
        )
        return
    if count < _MIN_PARTICLES:
        yield Problem(
            "too_few_particles",
            f"Standard errors from {count} particles are rough. Use N = {_MIN_PARTICLES:,} or more.",
        )
    elif islands < _MIN_EFFECTIVE_ISLANDS:
        yield Problem(
            "runs_disagree",
            f"The {ISLANDS} independent runs differ so much that only {islands:.1f} of them count, "
            "and log Z is probably too low. Raise N, or start from a proposal nearer the target.",
        )
    if stuck := [stage for stage in stages if stage.stuck]:
        yield Problem(
            "poor_mixing",
            f"The particles hardly moved at {len(stuck)} of {len(stages)} temperatures, first at "
            f"{stuck[0].temperature:.3g}, so part of the target may have been missed. Re-express "
            "the target so that it has no thin curved ridge or funnel.",
        )
    elif route.spreading:
        yield Problem(
            "still_spreading",
            "To the end, the particles kept finding new parts of the target, so log Z is probably "
            "too low. Start from a wider proposal, or re-express the target so that it has no thin "
            "curved ridge or funnel.",
        )
    if not route.complete:
        yield Problem(
            "many_modes",
            "The target has more narrow modes than the search could find or hold, so log Z may be "
            "too low. Start from a narrower proposal, or integrate the target piece by piece.",
        )
    if (spread := route.height_spread) > _MAX_HEIGHT_SPREAD:
        yield Problem(
            "many_scales",
            f"The target's log-density varies {spread:.1f} times as much as a normal one's, as in a "
            "funnel. Its narrowest parts may have been missed, and log Z be too low. Re-express the "
            "target so that its width is about the same everywhere.",
        )
    if route.unbounded:
        yield Problem(
            "heavy_tailed_weights",
            "The target reaches further than the particles did, and its integral may be infinite. "
            "If it is finite, start from a proposal with heavier tails, such as student_t.",
        )


def by_tempering(
    target: Density, proposal: Family, count: int | None, seed: int
) -> Plan[ConstantResult]:
    if proposal.discrete:
        raise SmcError(
            "method tempering moves its particles continuously, so the proposal cannot be discrete. "
            "Use method importance."
        )
    dimension, program = target.dimension, _score_program(target, proposal)
    usual = min(8000, max(2000, 400_000 // dimension))
    particles = check_count("N", usual if count is None else count, 2 * ISLANDS, MAX_PARTICLES)
    pilots = 2000 if dimension > MAX_FULL_DIMENSION else 4000
    memory = 0.02 if dimension <= 20 else 0.1  # few coordinates make moves cheap
    effort = Effort(pilots, kept_share=0.7, memory=memory, max_moves=40, slow_finish=True)
    # The first pilot alone explores the proposal, so it grows with N.
    rough = Effort(max(pilots, particles // 2), 0.5, memory=0.25, max_moves=10, slow_finish=True)
    point_seconds = 1e-9 * (program.nanoseconds + 2 * dimension + 10)
    # The first pilot's stages grow as √D, and take about three moves each. Later crossings are short.
    move_seconds = point_seconds + 1e-8 * (dimension + 20)
    piloting = move_seconds * ((8 + 3 * math.sqrt(dimension)) * rough.count + 15 * pilots)
    space = 8 * max(particles, pilots) * (_ARRAYS * dimension + 60)
    survey = Survey(target, proposal)
    cost = Cost(piloting + 10 * move_seconds * particles + survey.seconds, space + survey.bytes)

    def execute(control: Control) -> ConstantResult:
        check_coverage(target, proposal, control)
        meter, draw, evaluate = Meter(control, cost), sampler(proposal), Evaluator(program)

        def score(points: Array, _: np.random.Generator) -> tuple[Array, Array]:
            log_base, log_ratio = evaluate(points, 0, meter.spend(point_seconds * points.shape[1]))
            return log_base, log_ratio

        bridge = Bridge(lambda size, random: draw(size, draw_key(random), meter.spend(0)), score)
        meter.expect(piloting, share=piloting / cost.seconds)
        random = generator(seed, Purpose.TEMPERING_PILOT)

        def search(found: Array) -> ModeSearch:
            meter.expect(survey.seconds, share=0.1)
            return survey.run(lambda size: bridge.draw(size, random), found, meter)

        # Later bases have very heavy tails, far out in which a sound formula may overflow.
        log_target = survey.log_density(meter)
        route = find_route(bridge, log_target, search, (rough, effort), random, meter)
        pilot = route.pilot
        stages, run = pilot.stages, Tempered(np.full(ISLANDS, -np.inf), 0.0, math.nan)
        if pilot.alive:
            each = [
                moving_seconds(s.mixture, particles) + point_seconds * particles for s in stages
            ]
            meter.expect(float(np.dot(each[:-1], [s.moves for s in stages[:-1]])), share=1)
            run = run_frozen(
                route.bridge,
                stages,
                particles,
                ISLANDS,
                generator(seed, Purpose.TEMPERING_RUNS),
                meter,
            )
        log_z = log_mean(run.log_constants)
        z, diagnostics = from_logarithm(log_z, _problems(run, route, particles))
        control.on_progress(1.0)
        return ConstantResult(
            seed=seed,
            N=particles,
            D=dimension,
            method="tempering",
            Z=z,
            log_Z=log_z,
            ess=run.ess,
            nonzero_fraction=route.nonzero_fraction,
            pareto_k=run.pareto_k,
            diagnostics=diagnostics,
        )

    return Plan(cost, execute)
