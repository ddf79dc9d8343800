"""Between a filter run and its checkpoint."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.checks import MAX_PARTICLES
from smc_engine.compiler.lowering import build_step
from smc_engine.errors import SmcError
from smc_engine.kernels.cloud import Layout
from smc_engine.language.model import Model, conditioned_on, parse_model
from smc_engine.language.syntax import TextLimits
from smc_engine.results import Problem
from smc_engine.runtime.seeds import Purpose, choose_seed, draw_key, generator
from smc_engine.sampling.resampling import draw_ancestors
from smc_engine.statespace import labels
from smc_engine.statespace.checkpoint import (
    Checkpoint,
    Header,
    damaged,
    decode,
    encode,
    stored_past,
)
from smc_engine.statespace.design import Design, particle_count
from smc_engine.statespace.inputs import (
    Data,
    Index,
    ModelLike,
    Series,
    Theta,
    require_parameters,
    resolve_model,
    resolve_series,
)
from smc_engine.statespace.methods import Bootstrap, Exact, Integrated, Method, Sqmc
from smc_engine.statespace.methods.choice import METHODS
from smc_engine.statespace.state import FilterState, Window
from smc_engine.statespace.theta import known_theta, shapes_in


@dataclass(frozen=True)
class Settings:
    """What a request chose, which its checkpoint hands on. None stands for a default."""

    particles: int
    method: str
    resampling: str | None
    ess_threshold: float | None
    seed: int
    growing: bool = False  # whether N was left for the filter to choose


def save(
    design: Design,
    state: FilterState,
    theta: Mapping[str, float],
    settings: Settings,
    problems: Iterable[Problem],
    unsettled: float,
    earlier: "Resumption | None",
) -> str:
    data, window = design.data, state.window
    assert window
    last_label = labels.checkpoint_label(data.index[-1]) if data.index else None
    header = Header(
        equations=data.model.text,
        theta=dict(theta),
        observed=list(data.roles.observed),
        carried=list(state.rows),
        count=design.count,
        method=design.method.name,
        resampling=design.resampling,
        ess_threshold=float(design.ess_threshold),
        seed=settings.seed,
        steps=state.steps,
        last_label=earlier.header.last_label if earlier and not data.steps else last_label,
        log_likelihood=state.log_likelihood,
        batch_ends=window.ends,
        batch_shares=window.shares,
        batch_gains=window.gains,
        closed_squares=window.closed_squares,
        problems=list(problems),
        asked_count=settings.particles,
        asked_method=settings.method,
        integrating=isinstance(design.method, Integrated),
        gaps=sorted(design.method.gaps),
        growing=settings.growing,
        unsettled=float(unsettled),
        past=stored_past(state.past),
    )
    return encode(Checkpoint(header, state))


def _check_window(window: Window, layout: Layout) -> None:
    columns = window.ends, window.shares, window.gains
    if any(len(column) != layout.batches for column in columns):
        raise damaged("its batches do not fit its particles")
    if (
        window.ends != sorted(window.ends)
        or not 0 <= window.ends[0] <= window.ends[-1] <= 2 * layout.capacity
    ):
        raise damaged("its batches are out of order")
    if np.abs(columns[1:]).max() > 1e6 or not window.effective_batches > 0.5:
        raise damaged("its batches' weights are out of range")


def _enlarged(state: FilterState, layout: Layout, random: np.random.Generator) -> FilterState:
    """Copies of a particle are neighbours, so the errors that follow allow for them."""
    picks = draw_ancestors(state.log_weights, layout.count, draw_key(random))
    assert state.window
    squares = state.window.closed_squares + float(np.square(state.window.gains).sum())
    rows, window = {name: row[picks] for name, row in state.rows.items()}, Window.even(layout)
    return replace(
        state,
        rows=rows,
        log_weights=np.zeros(layout.count),
        window=replace(window, closed_squares=squares),
    )


def _mismatch(field: str, stored: object) -> SmcError:
    return SmcError(
        f"{field} differs from the checkpoint's, which is {stored}. Leave it out, or filter the whole "
        "series again.",
        code="checkpoint_mismatch",
    )


def _inherit(field: str, given: object, stored: object, *also: object) -> None:
    if given not in (None, stored, *also):
        raise _mismatch(field, stored)


@dataclass(frozen=True)
class Resumption:
    checkpoint: Checkpoint
    method: Method  # whose rows it holds

    @property
    def header(self) -> Header:
        return self.checkpoint.header

    def inherit(
        self,
        count: int | None,
        method: str | None,
        resampling: str | None,
        ess_threshold: float | None,
        seed: int | None,
    ) -> Settings:
        """The checkpoint's own. A request may repeat them, or what the answer made of them, or raise N."""
        header, noisy = self.header, self.method.noisy
        larger = count and count > header.asked_count and not self.method.sort_row
        _inherit("N", None if larger else count, header.asked_count, header.count)
        guided = ["guided"] * bool(header.past and header.past.record.last_repair)
        _inherit("method", method, header.method, header.asked_method, "auto", *guided)
        _inherit("resampling", resampling, header.resampling)
        if noisy:
            _inherit("ess_threshold", ess_threshold, header.ess_threshold)
            ess_threshold = header.ess_threshold
        _inherit("seed", seed, header.seed)
        particles = (
            particle_count(count) if larger else header.count if noisy else header.asked_count
        )
        asked = "exact" if method == "exact" else header.asked_method
        return Settings(
            particles,
            asked,
            header.resampling,
            ess_threshold,
            choose_seed(header.seed),
            header.growing and count is None,
        )

    def method_for(self, data: Data, settings: Settings) -> Method:
        """A gap may have to be drawn, where earlier steps needed no draws."""
        step, gaps = self.method.step, self.method.gaps | data.gaps
        follower = (
            Exact(step, gaps) if settings.method == "exact" else self.method.follow(step, gaps)
        )
        if obstacle := follower.obstacle():
            raise obstacle
        return follower

    def state_for(self, design: Design) -> FilterState:
        random = generator(self.header.seed, Purpose.RESUMED_ORIGIN)
        state = self.checkpoint.state
        past = (
            state.past if design.guided and design.method.carried == self.method.carried else None
        )
        if past and past.series.shape[1] and len(past.series) != len(design.data.table):
            raise damaged("its series is not that of its model")
        states = [state, *(past.states if past else ())]
        if self.method.noisy and design.count > self.header.count:
            states = [_enlarged(one, design.layout, random) for one in states]
        states[0] = self.method.hand_over(states[0], design.method, design.count, random)
        for one in states:
            if one.window:
                _check_window(one.window, design.layout)
        return replace(states[0], past=past and replace(past, states=tuple(states[1:])))


def _stored_method(header: Header, model: Model) -> Method:
    kinds = (Exact, Integrated) if header.integrating else (Bootstrap, Sqmc)
    if not header.observed or not set(header.observed) <= set(model.variables):
        raise damaged("its variables are not those of its model")
    lines = model.scoring(header.observed)
    asked = header.asked_method in METHODS and header.count <= header.asked_count <= MAX_PARTICLES
    if not asked or not set(header.gaps) <= set(lines):
        raise damaged("its settings are out of range")
    step = build_step(conditioned_on(model, frozenset(lines)), lines)
    for kind in kinds:
        method = kind(step, frozenset(header.gaps))
        fitting = kind.name == header.method and (method.noisy or header.count == 1)
        if fitting and not method.obstacle() and method.carried == header.carried:
            return method
    raise damaged("its rows are not those of its model and method")


def _meaning(model: Model) -> set[object]:
    """What the filter depends on: neither priors nor spelling."""
    lines = [line for line in model.lines if line.target.index is not None or not line.distribution]
    return {
        (line.target, line.distribution and line.distribution.name, line.arguments)
        for line in lines
    }


def resumed_inputs(
    text: str,
    model: ModelLike | None,
    theta: Theta,
    series: Series,
    index: Index,
    limits: TextLimits,
) -> tuple[Resumption, Data, dict[str, float]]:
    """The new steps under the checkpoint's model, and its parameters."""
    header = (checkpoint := decode(text)).header
    stored = parse_model(header.equations, limits)
    earlier = Resumption(checkpoint, _stored_method(header, stored))
    if model is not None:
        given, theta = resolve_model(model, theta, limits, shapes_in(theta=header.theta))
        if _meaning(given) != _meaning(stored):
            raise _mismatch("model", "; ".join(stored.equations)[:400])
    if theta is not None:
        if (named := labels.named_values(theta, "theta")) is None:
            _inherit("theta", list(theta), list(header.theta.values()))
        elif not known_theta(stored, named).items() <= header.theta.items():
            raise _mismatch("theta", header.theta)
    if isinstance(series, Sized) and not len(series):
        series = {name: [] for name in (*header.observed, *stored.named_covariates)}
    data = resolve_series(stored, series, index, header.steps)
    _inherit("The set of observed columns", list(data.roles.observed), header.observed)
    if any(str(label) == header.last_label for label in data.index or ()):
        raise SmcError(
            f"index repeats '{header.last_label}', the checkpoint's last label. Send only the "
            "observations that came after it.",
            code="repeated_observation",
        )
    labels.require_later(data.index or (), header.last_label, "index", header.steps)
    require_parameters(stored, header.theta)
    return earlier, data, header.theta
