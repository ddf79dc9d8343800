"""The particle filter: states, likelihood and forecasts, with Monte Carlo errors from one run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from smc_engine.checks import MAX_PARTICLES, check_count, check_levels
from smc_engine.errors import LimitError, SmcError
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Column, Diagnostics, Estimate, Roles, Summary, diagnose
from smc_engine.runtime.control import Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import Purpose, choose_seed, key_for
from smc_engine.statespace import columns, inputs, resuming, verdict
from smc_engine.statespace.checkpoint import Checkpoint, decode
from smc_engine.statespace.design import Design, design_filter
from smc_engine.statespace.forecast import design_forecast, forecast
from smc_engine.statespace.inputs import Index, ModelLike, Series, Theta
from smc_engine.statespace.methods import choose_method
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.spares import borrowed_run

MAX_HORIZON = 10**7
_PILOT_PARTICLES = 2000
# A run that is still unreliable with this many particles has a cause that N will not cure.
_HOPELESS_PARTICLES = 2_000_000


@dataclass(frozen=True)
class FilterResult:
    seed: int
    N: int
    T: int
    method: str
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
    checkpoint: str | None
    diagnostics: Diagnostics


@dataclass(frozen=True)
class _Job:
    design: Design
    ahead: Design | None
    theta: dict[str, float]
    seed: int
    earlier: Checkpoint | None
    saving: bool

    @property
    def cost(self) -> Cost:
        saved = Cost(0, self.saving * 60 * self.design.count * (len(self.design.model.carried) + 1))
        return self.design.cost + (self.ahead.cost if self.ahead else Cost(0, 0)) + saved

    def with_count(self, count: int) -> "_Job":
        ahead = self.ahead and replace(self.ahead, count=count)
        return replace(self, design=replace(self.design, count=count), ahead=ahead)

    def run(self, control: Control) -> FilterResult:
        with borrowed_run(self.design, self.theta, key_for(self.seed)) as run:
            return self._filter(run, control)

    def _filter(self, run: FilterRun, control: Control) -> FilterResult:
        design, data, earlier = self.design, self.design.data, self.earlier
        if earlier:
            run.restore(resuming.stored_state(earlier, design))
        else:
            run.start(control)
        share = design.cost.seconds / self.cost.seconds if self.ahead else 1
        run.finish(control.span(0, share))
        trace = run.trace()
        groups = {"filtered": run.summaries()}
        if design.predict:
            groups["predicted"] = run.summaries(predicted=True)
        if self.ahead:
            key = key_for(self.seed, Purpose.FORECAST)
            coming = forecast(self.ahead, run.state(), self.theta, key, control.span(share, 1))
            groups["forecast"], groups["forecast_cumulative"] = coming
        found = verdict.unit_problems(design, self.theta, trace)
        inherited = earlier.header.problems if earlier else []
        lasting = list(
            {p.code: p for p in (*inherited, *found, *verdict.run_problems(design, trace))}.values()
        )
        passing = verdict.summary_problems(groups, trace.ess.min(initial=run.cloud.ess))
        return FilterResult(
            seed=self.seed,
            N=design.count,
            T=data.steps,
            method=design.method.name,
            theta=self.theta,
            roles=data.roles,
            index=data.index,
            log_likelihood=trace.log_likelihood,
            log_likelihood_steps=trace.log_likelihood_steps,
            ess=trace.ess,
            filtered=groups["filtered"],
            predicted=groups.get("predicted"),
            forecast=groups.get("forecast"),
            forecast_cumulative=groups.get("forecast_cumulative") or None,
            checkpoint=resuming.save(design, run.state(), self.theta, self.seed, lasting, earlier)
            if self.saving
            else None,
            diagnostics=diagnose([*lasting, *passing]),
        )


def _reach(tolerance: float, job: _Job, control: Control) -> FilterResult:
    """Raise N until a run whose error bars hold has one within `tolerance`."""
    spent, done = 0.0, 0.0
    while True:
        result = job.run(control.span(done, (done + 1) / 2))
        spent, done = spent + job.cost.seconds, (done + 1) / 2
        se, count = result.log_likelihood.se, result.N
        doubts = [p for p in result.diagnostics.problems if p.code in ("low_ess", "few_lineages")]
        if not doubts and se <= tolerance:
            return result
        if doubts:
            count, why = (
                4 * count,
                f"The run with N = {count:,} was unreliable: {doubts[0].message}",
            )
        else:
            # Aim low, since the error is itself noisy.
            growth = min(se / (0.85 * tolerance), 1e9) ** (2 / job.design.method.convergence)
            count = 100 * math.ceil(count * growth / 100)
            why = f"N = {result.N:,} gave se = {se:.3g}, so it would take about N = {count:,}."
        try:
            if count > (_HOPELESS_PARTICLES * 2 if doubts else MAX_PARTICLES):
                raise LimitError(
                    "That is past the largest N that is tried.", code="tolerance_unreachable"
                )
            job = job.with_count(count)
            control.claim(job.cost + Cost(spent, 0))
        except LimitError as error:
            detail = f"The limits are too low for tolerance {tolerance:g}. {why} {error.detail}"
            raise LimitError(detail, code=error.code) from None


@Computation
def particle_filter(
    model: ModelLike | None = None,
    theta: Theta = None,
    series: Series = (),
    *,
    index: Index = None,
    N: int | None = None,
    tolerance: float | None = None,
    method: str | None = None,
    resampling: str | None = None,
    ess_threshold: float | None = None,
    quantiles: Sequence[float] = (),
    predict: bool = False,
    horizon: int = 0,
    future: Mapping[str, Column] | None = None,
    cumulative: Sequence[str] = (),
    checkpoint: bool = False,
    resume: str | None = None,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> Plan[FilterResult]:
    """Filter `series` under `model` (Gordon, Salmond and Smith 1993).

    Args:
        model: A built-in's name or equations; "stochastic-volatility" by default.
        theta: The parameters by name, or for a built-in in its order.
        series: One column, columns by name, or a data set's name. NaN is "not observed".
        index: A label for each step, used in messages.
        N: The number of particles; 10,000 by default.
        tolerance: In place of `N`, the wanted standard error of the log-likelihood.
        method: "bootstrap" (default), or "sqmc" for a model with one state.
        resampling: "systematic" (default), "stratified", "residual" or "multinomial".
        ess_threshold: Resample when ESS / N is below this; 0.5 by default.
        quantiles: Levels to report beside each mean and sd.
        predict: Also give each step's distribution of the observed variables, before seeing them.
        horizon: Steps to forecast past the end, with any covariates in `future`.
        cumulative: Variables whose running sum over the forecast is wanted.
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
    earlier = None if resume is None else decode(resume)
    if earlier:
        header = earlier.header
        data, named = resuming.resumed_inputs(header, model, theta, series, index, limits)
        inputs.require_parameters(data.model, named)
        stored = header.count, header.method, header.resampling, header.ess_threshold, header.seed
        given = {
            "N": N,
            "method": method,
            "resampling": resampling,
            "ess_threshold": ess_threshold,
            "seed": seed,
        }
        for (field, value), kept in zip(given.items(), stored, strict=True):
            resuming.inherit(field, value, kept)
        N, method, resampling, ess_threshold, seed = stored
    else:
        model = inputs.DEFAULT_MODEL if model is None else model
        data, named = inputs.resolve_inputs(model, theta, series, index, limits)
    chosen, count = choose_method(method or "bootstrap", data), _PILOT_PARTICLES if tolerance else N
    design = design_filter(data, chosen, count, resampling, ess_threshold)
    if predict:
        columns.require_drawable(data.model, "predict")
    design = replace(design, levels=check_levels(quantiles), predict=predict)
    ahead = design_forecast(
        design, check_count("horizon", horizon, 0, MAX_HORIZON), future, cumulative
    )
    job = _Job(design, ahead, named, choose_seed(seed), earlier, checkpoint)
    return Plan(
        job.cost, lambda control: _reach(tolerance, job, control) if tolerance else job.run(control)
    )
