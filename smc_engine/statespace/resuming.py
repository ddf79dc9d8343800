"""Between a filter run and its checkpoint."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass

import numpy as np

from smc_engine.checks import MAX_PARTICLES
from smc_engine.compiler.lowering import build_step
from smc_engine.errors import SmcError
from smc_engine.kernels.cloud import Layout
from smc_engine.language.model import Model, conditioned_on, parse_model
from smc_engine.language.syntax import TextLimits
from smc_engine.results import Problem
from smc_engine.runtime.seeds import Purpose, choose_seed, generator
from smc_engine.statespace import labels
from smc_engine.statespace.checkpoint import Checkpoint, Header, damaged, decode, encode
from smc_engine.statespace.design import Design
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
from smc_engine.statespace.state import FilterState
from smc_engine.statespace.theta import known_theta, shapes_in


@dataclass(frozen=True)
class Settings:
    """What a request chose, which its checkpoint hands on. None stands for a default."""

    particles: int
    method: str
    resampling: str | None
    ess_threshold: float | None
    seed: int


def save(
    design: Design,
    state: FilterState,
    theta: Mapping[str, float],
    settings: Settings,
    problems: Iterable[Problem],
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
    )
    values = np.reshape(list(state.rows.values()), (len(state.rows), len(state.log_weights)))
    return encode(Checkpoint(header, values, state.log_weights))


def _check_window(header: Header, layout: Layout) -> None:
    columns = header.batch_ends, header.batch_shares, header.batch_gains
    if any(len(column) != layout.batches for column in columns):
        raise damaged("its batches do not fit its particles")
    if header.batch_ends != sorted(header.batch_ends) or not (
        0 <= header.batch_ends[0] <= header.batch_ends[-1] <= layout.capacity
    ):
        raise damaged("its batches are out of order")
    if np.abs(columns[1:]).max() > 1e6:
        raise damaged("its batches' weights are out of range")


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
        """The checkpoint's own. A request may repeat them, or what the answer made of them."""
        header, noisy = self.header, self.method.noisy
        _inherit("N", count, header.asked_count, header.count)
        _inherit("method", method, header.method, header.asked_method, "auto")
        _inherit("resampling", resampling, header.resampling)
        if noisy:
            _inherit("ess_threshold", ess_threshold, header.ess_threshold)
            ess_threshold = header.ess_threshold
        _inherit("seed", seed, header.seed)
        particles = header.count if noisy else header.asked_count
        asked = "exact" if method == "exact" else header.asked_method
        return Settings(
            particles, asked, header.resampling, ess_threshold, choose_seed(header.seed)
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
        state = self.method.hand_over(self.checkpoint.state, design.method, design.count, random)
        if state.window:
            _check_window(self.header, design.layout)
        return state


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
