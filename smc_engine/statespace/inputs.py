"""A model, its parameters and a series, checked against each other."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from smc_engine.errors import SmcError, did_you_mean
from smc_engine.kernels.machine import TABLE_STEPS
from smc_engine.language.model import Model, parse_model
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.models.catalog import built_in_model, load_dataset
from smc_engine.results import Array, Column, Roles
from smc_engine.statespace import labels

DEFAULT_MODEL = "stochastic-volatility"

ModelLike: TypeAlias = str | Sequence[str]
Theta: TypeAlias = Mapping[str, float] | Sequence[float] | Array | None
Series: TypeAlias = str | Column | Mapping[str, Column]
Index: TypeAlias = Sequence[str | int | float] | None


def resolve_model(
    model: ModelLike, theta: Theta, limits: TextLimits = DEFAULT_LIMITS
) -> tuple[Model, dict[str, float]]:
    """The checked model, and the parameters by name. Some may still be missing."""
    text = model if isinstance(model, str) else "\n".join(model)
    built_in = isinstance(model, str) and not any(sign in model for sign in "~=\n")
    checked = parse_model(built_in_model(text)) if built_in else parse_model(text, limits)
    names = checked.parameters
    if theta is None:
        given = {}
    elif (labelled := labels.named_values(theta, "theta")) is not None:
        given = labelled
    elif not built_in:
        raise SmcError(
            f"theta must be an object with the names {', '.join(names)}; a list suits built-ins only."
        )
    elif len(theta) == len(names):
        given = dict(zip(names, theta, strict=True))
    else:
        raise SmcError(
            f"theta has {len(theta)} values, but {model} takes {len(names)}: {', '.join(names)}."
        )
    for name, value in given.items():
        if not math.isfinite(value):
            raise SmcError(f"theta: {name} is {value}, but must be finite.")
    # A built-in's plain numbers, such as a population size, are defaults that theta may replace.
    replaced = {
        line.number
        for name, line in checked.constants.items()
        if built_in and name in given and not line.distribution and not line.reads
    }
    if replaced:
        lines = enumerate(built_in_model(text).splitlines(), start=1)
        checked = parse_model(
            "\n".join("" if number in replaced else line for number, line in lines)
        )
    for name in given:
        if name in checked.constants and name not in checked.parameters:
            raise checked.constants[name].error(
                f"This line defines {name}, so theta cannot give it."
            )
        if name not in checked.parameters:
            known = ", ".join(checked.parameters) or "none"
            hint = did_you_mean(name, checked.parameters)
            raise SmcError(
                f"theta: the model has no parameter '{name[:60]}'.{hint} It has: {known}."
            )
    return checked, {name: float(given[name]) for name in checked.parameters if name in given}


def require_parameters(model: Model, theta: Mapping[str, float]) -> None:
    for name in model.needed_parameters:
        if name not in theta:
            hint = did_you_mean(name, [*theta, *model.constants, *model.dynamic, "pi"])
            missing = ", ".join(other for other in model.needed_parameters if other not in theta)
            raise model.reader_of(name).error(
                f"'{name}' has no value.{hint} theta lacks: {missing}.", code="missing_parameter"
            )


def as_column(values: Column, field: str) -> Array:
    try:
        masked = isinstance(values, np.ma.MaskedArray)
        column = (
            np.ma.filled(np.ma.asarray(values, float), np.nan)
            if masked
            else np.asarray(values, float)
        )
    except (TypeError, ValueError, OverflowError):
        raise SmcError(f"{field} must hold numbers only.", code="invalid_series") from None
    if column.ndim != 1:
        raise SmcError(
            f"{field} must be a flat list; give several columns by name.", code="invalid_series"
        )
    if np.isinf(column).any():
        step = int(np.isinf(column).argmax()) + 1
        raise SmcError(f"{field} is infinite at step {step}.", code="invalid_series", step=step)
    return column


def _bare_name(model: Model, series: object) -> str:
    if (own := getattr(series, "name", None)) in (*model.variables, *model.covariates):
        return str(own)
    if "y" in model.variables or "y" in model.covariates:
        return "y"
    if len(model.observables) == 1:
        return model.observables[0]
    raise SmcError(
        "series is a bare list, but the model has neither y nor a single observable. Send an object "
        f"that names the column, one of: {', '.join(model.random_variables) or 'none'}.",
        code="invalid_series",
    )


def check_columns(model: Model, given: Mapping[str, Column], field: str) -> dict[str, Array]:
    """Columns that are equally long, that the model can use, and that include every covariate."""
    columns = {name: as_column(values, f"{field}.{name[:60]}") for name, values in given.items()}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise SmcError(
            f"The columns of {field} differ in length: {lengths}.", code="invalid_series"
        )
    usable = [*model.random_variables, *model.covariates]
    for name in columns:
        if name in model.dynamic and name not in usable:
            cause = (
                f"This line computes {name}, so {field} cannot hold it. Write '~' to observe it."
            )
            raise model.dynamic[name].error(cause, code="invalid_series")
        if name not in usable:
            raise SmcError(
                f"{field}: the model has no variable {name[:60]}[t].{did_you_mean(name, usable)}",
                code="invalid_series",
            )
    for name in model.covariates:
        if name not in columns:
            hint = did_you_mean(name, [*model.dynamic, *model.covariates])
            cause = f"{name}[t] has no line of its own and no column in {field}.{hint}"
            raise model.reader_of(name).error(cause, code="missing_covariate")
        if np.isnan(columns[name]).any():
            step = int(np.isnan(columns[name]).argmax()) + 1
            detail = f"{field}.{name} is a covariate, so it may not be null, but is at step {step}."
            raise SmcError(detail, code="invalid_series", step=step)
    return columns


def covariate_columns(
    model: Model, given: Mapping[str, Column] | None, field: str, after: "Data | None" = None
) -> dict[str, Array]:
    """The columns for steps at which nothing is observed, which may follow those of `after`."""
    named = {} if given is None else labels.named_columns(given, field)
    if named is None:
        raise SmcError(f"{field} must give its columns by name.", code="invalid_series")
    before = after.steps_before + after.steps if after else 0
    own = labels.step_labels(named, None, field, before)
    if own and after and after.index:
        labels.require_later(own, after.index[-1], field, before)
    return check_columns(model, named, field)


@dataclass(frozen=True)
class Data:
    """A series in the model's terms."""

    model: Model
    columns: dict[str, Array]
    steps: int
    index: Index = None
    steps_before: int = 0  # taken by earlier requests, or by the filter that a forecast follows

    @functools.cached_property
    def observed(self) -> tuple[str, ...]:
        return tuple(name for name in self.model.variables if name in self.columns)

    @property
    def roles(self) -> Roles:
        latent = tuple(name for name in self.model.variables if name not in self.columns)
        return Roles(self.observed, latent, self.model.covariates)

    @functools.cached_property
    def table(self) -> Array:
        """The rows that `Step.series` stands for."""
        names = (*self.observed, *self.model.covariates)
        table = np.zeros((1 + len(names), self.steps + TABLE_STEPS))
        table[0] = np.arange(table.shape[1]) + (self.steps_before + 1)
        for row, name in zip(table[1:], names, strict=True):
            row[: self.steps] = self.columns[name]
        return table

    @functools.cached_property
    def present(self) -> np.typing.NDArray[np.bool_]:
        """Which values of the observed columns are there."""
        return ~np.isnan(self.table[1 : 1 + len(self.observed), : self.steps])

    def describe(self, entry: int) -> str:
        """Such as "step 12 (2024-03-01)"."""
        label = f" ({str(self.index[entry])[:60]})" if self.index is not None else ""
        return f"step {self.steps_before + entry + 1}{label}"


def resolve_series(
    model: Model, series: Series, index: Index = None, steps_before: int = 0
) -> Data:
    if isinstance(series, str):
        dataset = load_dataset(series)
        series, index = dataset.series, dataset.index if index is None else index
    named = labels.named_columns(series, "series")
    if named is None:
        named = {_bare_name(model, series): series}
    columns = check_columns(model, named, "series")
    index = labels.step_labels(named, index, "series", steps_before)
    steps = max(map(len, columns.values()), default=0)
    if index is not None and len(index) != steps:
        raise SmcError(f"index has {len(index)} labels, but the series has {steps} steps.")
    data = Data(model, columns, steps, index, steps_before)
    if not data.observed:
        names = ", ".join(model.random_variables) or "a variable with a '~' line"
        raise SmcError(
            f"series observes nothing. It needs a column for one of: {names}.",
            code="invalid_series",
        )
    return data


def require_steps(data: Data) -> None:
    if not data.steps:
        raise SmcError("series is empty.", code="invalid_series")


def resolve_inputs(
    model: ModelLike, theta: Theta, series: Series, index: Index, limits: TextLimits
) -> tuple[Data, dict[str, float]]:
    """A series with at least one step, under a model whose parameters are all given."""
    checked, named = resolve_model(model, theta, limits)
    data = resolve_series(checked, series, index)
    require_steps(data)
    require_parameters(checked, named)
    return data, named
