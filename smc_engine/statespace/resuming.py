"""Between a filter run and its checkpoint."""

from collections.abc import Iterable, Mapping, Sized

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.language.model import Model, parse_model
from smc_engine.language.syntax import TextLimits
from smc_engine.results import Problem
from smc_engine.statespace import labels
from smc_engine.statespace.checkpoint import Checkpoint, Header, damaged, encode
from smc_engine.statespace.design import Design
from smc_engine.statespace.inputs import (
    Data,
    Index,
    ModelLike,
    Series,
    Theta,
    resolve_model,
    resolve_series,
)
from smc_engine.statespace.state import FilterState
from smc_engine.statespace.theta import known_theta, shapes_in


def save(
    design: Design,
    state: FilterState,
    theta: Mapping[str, float],
    seed: int,
    problems: Iterable[Problem],
    earlier: Checkpoint | None,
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
        seed=seed,
        steps=state.steps,
        last_label=earlier.header.last_label if earlier and not data.steps else last_label,
        log_likelihood=state.log_likelihood,
        batch_ends=window.ends,
        batch_shares=window.shares,
        batch_gains=window.gains,
        closed_squares=window.closed_squares,
        problems=list(problems),
    )
    values = np.reshape(list(state.rows.values()), (len(state.rows), len(state.log_weights)))
    return encode(Checkpoint(header, values, state.log_weights))


def stored_state(checkpoint: Checkpoint, design: Design) -> FilterState:
    """The checkpoint's state, once it is seen to fit `design`."""
    header, layout = checkpoint.header, design.layout
    columns = header.batch_ends, header.batch_shares, header.batch_gains
    if any(len(column) != layout.batches for column in columns):
        raise damaged("its batches do not fit its particles")
    if header.batch_ends != sorted(header.batch_ends) or not (
        0 <= header.batch_ends[0] <= header.batch_ends[-1] <= layout.capacity
    ):
        raise damaged("its batches are out of order")
    if np.abs(columns[1:]).max() > 1e6:
        raise damaged("its batches' weights are out of range")
    return checkpoint.state


def _mismatch(field: str, stored: object) -> SmcError:
    return SmcError(
        f"{field} differs from the checkpoint's, which is {stored}. Leave it out, or filter the whole "
        "series again.",
        code="checkpoint_mismatch",
    )


def inherit(field: str, given: object, stored: object) -> None:
    if given is not None and given != stored:
        raise _mismatch(field, stored)


def _meaning(model: Model) -> set[object]:
    """What the filter depends on: neither priors nor spelling."""
    lines = [line for line in model.lines if line.target.index is not None or not line.distribution]
    return {
        (line.target, line.distribution and line.distribution.name, line.arguments)
        for line in lines
    }


def resumed_inputs(
    header: Header,
    model: ModelLike | None,
    theta: Theta,
    series: Series,
    index: Index,
    limits: TextLimits,
) -> tuple[Data, dict[str, float]]:
    """The new steps under the checkpoint's model, and its parameters."""
    stored = parse_model(header.equations, limits)
    known = set(header.observed) <= set(stored.random_variables)
    if list(stored.carried) != header.carried or not header.observed or not known:
        raise damaged("its variables are not those of its model")
    if model is not None:
        given, theta = resolve_model(model, theta, limits, shapes_in(theta=header.theta))
        if _meaning(given) != _meaning(stored):
            raise _mismatch("model", "; ".join(stored.equations)[:400])
    if theta is not None:
        if (named := labels.named_values(theta, "theta")) is None:
            inherit("theta", list(theta), list(header.theta.values()))
        elif not known_theta(stored, named).items() <= header.theta.items():
            raise _mismatch("theta", header.theta)
    if isinstance(series, Sized) and not len(series):
        series = {name: [] for name in (*header.observed, *stored.named_covariates)}
    data = resolve_series(stored, series, index, header.steps)
    inherit("The set of observed columns", list(data.roles.observed), header.observed)
    if any(str(label) == header.last_label for label in data.index or ()):
        raise SmcError(
            f"index repeats '{header.last_label}', the checkpoint's last label. Send only the "
            "observations that came after it.",
            code="repeated_observation",
        )
    labels.require_later(data.index or (), header.last_label, "index", header.steps)
    return data, header.theta
