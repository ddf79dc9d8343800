"""The particle filter: states, likelihood and forecasts, with Monte Carlo errors from one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.checks import check_count, check_levels
from smc_engine.errors import SmcError
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Column, Estimate, Roles, Summary
from smc_engine.runtime.control import Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.shown import Shown
from smc_engine.statespace import columns, degeneracy, effort, inputs, resuming, verdict
from smc_engine.statespace.degeneracy import StepDiagnostics
from smc_engine.statespace.design import Guiding, design_filter, particle_count, with_guiding
from smc_engine.statespace.draws import GivenDraws, draws_problems, resolve_draws
from smc_engine.statespace.effort import Attempt
from smc_engine.statespace.forecast import Forecast, design_forecast
from smc_engine.statespace.inputs import Data, Index, ModelLike, Series, Theta
from smc_engine.statespace.methods import choose_method
from smc_engine.statespace.resuming import Resumption, Settings
from smc_engine.statespace.stage import Outcome, Stage, predicted_variables, reported_variables

MAX_HORIZON = 10**7


@dataclass(frozen=True)
class FilterResult(Shown, task="filter"):
    seed: int
    N: int
    T: int
    method: str
    integrated: tuple[str, ...]  # the variables that were not sampled
    theta: dict[str, float]
    roles: Roles
    index: Index
    log_likelihood: Estimate
    log_likelihood_steps: Array
    ess: Array
    filtered: dict[str, Summary]
    predicted: dict[str, Summary] | None
    forecast: dict[str, Summary] | None
    forecast_cumulative: dict[str, Summary] | None
    paths: dict[str, Array] | None  # of the forecast, as paths × steps
    checkpoint: str | None
    diagnostics: StepDiagnostics


@dataclass(frozen=True)
class _Job:
    stage: Stage
    ahead: Forecast | None
    settings: Settings
    theta: dict[str, float]
    earlier: Resumption | None
    saving: bool

    @cached_property
    def cost(self) -> Cost:
        design = self.stage.design
        states = self.saving * (3 if design.guided else 1)  # with the usual two to go back to
        saved = Cost(0, states * 60 * design.count * (len(design.method.carried) + 1))
        return self.stage.cost + (self.ahead.cost if self.ahead else Cost(0, 0)) + saved

    def run(self, control: Control) -> Attempt[FilterResult]:
        share = self.stage.cost.seconds / self.cost.seconds if self.ahead else 1
        origin = self.earlier.state_for(self.stage.design) if self.earlier else None
        key = key_for(self.settings.seed) if self.stage.draws or self.stage.predicted else 0
        with self.stage.run(
            self.theta,
            key,
            origin,
            control.beside(self.cost - self.stage.design.cost).span(0, share),
        ) as outcome:
            return self._conclude(outcome, control.span(share, 1))

    def _conclude(self, outcome: Outcome, control: Control) -> Attempt[FilterResult]:
        run = outcome.run
        design = self.stage.design
        data = self.stage.design.data
        settings = self.settings
        groups, trace = {"filtered": outcome.reported}, run.trace()
        if self.stage.predicted:
            groups["predicted"] = _unpredicted(outcome.predicted, data, 0)  # for the verdict
        forecasts = self.ahead.run(run, settings.seed, control) if self.ahead else None
        if forecasts:
            groups["forecast"], groups["forecast_cumulative"] = forecasts.summaries, forecasts.sums
        thin = degeneracy.assess(
            design, trace, self.earlier.header.unsettled if self.earlier else 0
        )
        found = [
            *verdict.unit_problems(design, self.theta, trace),
            *thin.problems,
            *(draws_problems(run) if self.stage.thetas else ()),
        ]
        inherited = self.earlier.header.problems if self.earlier else []
        lasting = list({problem.code: problem for problem in (*inherited, *found)}.values())
        shown = [p if p in found else degeneracy.as_inherited(p, thin) for p in lasting]
        if design.method.noisy:
            passing = [*verdict.summary_problems(groups, trace.ess.min(initial=run.cloud.ess))]
        else:
            drawn = self.stage.draws or bool(self.ahead and self.ahead.draws)
            passing = verdict.drawing_problems(groups, settings.particles * drawn)
        saved = None
        if self.saving:
            saved = resuming.save(
                design, run.state(), self.theta, settings, lasting, thin.unsettled, self.earlier
            )
        count = settings.particles if design.method.noisy else 1  # over draws, the run has more
        result = FilterResult(
            seed=settings.seed,
            N=count,
            T=data.steps,
            method="guided" if trace.guided else design.method.name,
            integrated=design.method.integrated(data.roles.latent),
            theta=self.theta,
            roles=data.roles,
            index=data.index,
            log_likelihood=trace.log_likelihood,
            log_likelihood_steps=trace.log_likelihood_steps,
            ess=trace.ess * (count / design.count),
            filtered=groups["filtered"],
            predicted=_unpredicted(outcome.predicted, data, np.nan)
            if self.stage.predicted
            else None,
            forecast=groups.get("forecast"),
            forecast_cumulative=groups.get("forecast_cumulative") or None,
            paths=forecasts.paths if forecasts else None,
            checkpoint=saved,
            diagnostics=degeneracy.diagnose_steps([*shown, *passing], data, thin.spoiled),
        )
        return Attempt(result, trace.log_likelihood, thin)


def _unpredicted(summaries: dict[str, Summary], data: Data, value: float) -> dict[str, Summary]:
    """With `value` in the rows that are conditioned on, of which the model says nothing."""
    rows = data.model.conditioning.rows - data.steps_before
    return {name: summary.starting_with(value, rows) for name, summary in summaries.items()}


@Computation
def particle_filter(
    model: ModelLike | None = None,
    theta: Theta = None,
    series: Series = (),
    *,
    index: Index = None,
    draws: GivenDraws = None,
    N: int | None = None,
    tolerance: float | None = None,
    method: str | None = None,
    resampling: str | None = None,
    ess_threshold: float | None = None,
    report: Sequence[str] | None = None,
    quantiles: Sequence[float] = (),
    predict: bool = False,
    horizon: int = 0,
    future: Mapping[str, Column] | None = None,
    cumulative: Sequence[str] = (),
    paths: int = 0,
    checkpoint: bool = False,
    resume: str | None = None,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[FilterResult]:
    """Filter `series` under `model`.

    Args:
        model: A built-in's name or equations; "stochastic-volatility" by default.
        theta: The parameters by name, or for a built-in in its order.
        series: One column, columns by name, or a data set's name. NaN is "not observed".
        index: A label for each step, used in messages.
        draws: A fit's draws of the parameters, which replace those in `theta`. All that is
            reported then averages over them.
        N: The number of particles. It is 10,000 by default, and "auto" and "guided" then raise it
            if the answer would be unreliable.
        tolerance: In place of `N`, the wanted standard error of the log-likelihood.
        method: "auto" (default) integrates out whatever states it can, draws the rest, and guides
            those draws where the particles run thin. "exact" must integrate all, "guided" guides
            every step, "bootstrap" draws all blindly, and "sqmc" is for a model with one state.
            It is "bootstrap" by default if `resampling` or `ess_threshold` is given.
        resampling: "systematic" (default), "stratified", "residual" or "multinomial".
        ess_threshold: Resample when ESS / N is below this; 0.5 by default.
        report: The variables to summarize; by default all that are latent.
        quantiles: Levels to report beside each mean and sd.
        predict: Also give each step's distribution of the observed variables, before seeing them.
        horizon: Steps to forecast past the end, with any covariates in `future`.
        cumulative: Variables whose running sum over the forecast is wanted.
        paths: How many whole trajectories of the forecast to return.
        checkpoint: Also return the final state, for `resume`.
        resume: A checkpoint to go on from; `series` then holds the new steps only.
        seed: Makes the result repeatable. One is chosen, and reported, if it is left out.
    """
    if tolerance is not None and (N is not None or resume is not None):
        raise SmcError(
            f"tolerance chooses N, so it cannot go with {'resume' if N is None else 'N'}."
        )
    if tolerance is not None and not tolerance > 0:
        raise SmcError(f"tolerance must be positive, not {tolerance}.")
    if draws is not None and (tolerance or checkpoint or resume is not None):
        other = "tolerance" if tolerance else "checkpoint" if checkpoint else "resume"
        raise SmcError(f"draws cannot go with {other}, which is for one theta.")
    earlier, thetas = None, None
    if resume is not None:
        earlier, data, named = resuming.resumed_inputs(resume, model, theta, series, index, limits)
        settings = earlier.inherit(N, method, resampling, ess_threshold, seed)
        chosen = earlier.method_for(data, settings)
    else:
        model = inputs.DEFAULT_MODEL if model is None else model
        seed = choose_seed(seed)
        theta, thetas = resolve_draws(model, theta, draws, seed, limits)
        data, named = inputs.resolve_inputs(model, theta, series, index, limits)
        method = method or ("auto" if resampling is None and ess_threshold is None else "bootstrap")
        chosen = choose_method(method, data)
        particles = particle_count(effort.PILOT_PARTICLES if tolerance and chosen.noisy else N)
        growing = N is None and not tolerance and method in effort.CHOOSING
        settings = Settings(particles, method, resampling, ess_threshold, seed, growing)
    if predict:
        columns.require_drawable(data.model, "predict")
    reported, levels = reported_variables(data, report), check_levels(quantiles)
    predicted = predicted_variables(data) if predict else ()
    horizon = check_count("horizon", horizon, 0, MAX_HORIZON)

    # A guide over the whole series has seen the future of every state but the last.
    alone = not (reported or predicted or checkpoint or earlier or thetas)
    uses = Guiding.BACK | Guiding.WHOLE if alone else Guiding.BACK

    def plan_with(particles: int) -> Plan[Attempt[FilterResult]]:
        design = design_filter(data, chosen, particles, settings.resampling, settings.ess_threshold)
        design = with_guiding(design, settings.method, uses)
        stage = Stage.of(design, particles, reported, predicted, levels, thetas)
        ahead = design_forecast(stage, particles, horizon, future, cumulative, paths)
        own = (
            settings if particles == settings.particles else replace(settings, particles=particles)
        )
        job = _Job(stage, ahead, own, named, earlier, checkpoint)
        return Plan(job.cost, job.run)

    if tolerance:
        return effort.until_within(tolerance, plan_with, settings.particles, chosen.convergence)
    growing = settings.growing and chosen.noisy
    return (effort.until_reliable if growing else effort.once)(plan_with, settings.particles)
