"""A model, its parameters and a series, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.errors import SmcError
from smc_engine.kernels.machine import TABLE_STEPS
from smc_engine.language.model import Model, conditioned_on
from smc_engine.language.names import split_entry
from smc_engine.language.syntax import TextLimits
from smc_engine.models.catalog import load_dataset
from smc_engine.results import Array, Column, Roles
from smc_engine.statespace import columns, labels
from smc_engine.statespace.theta import ModelLike as ModelLike
from smc_engine.statespace.theta import Theta as Theta
from smc_engine.statespace.theta import require_parameters as require_parameters
from smc_engine.statespace.theta import resolve_model as resolve_model

DEFAULT_MODEL = "stochastic-volatility"

Series: TypeAlias = str | Column | Mapping[str, Column]
Index: TypeAlias = Sequence[str | int | float] | None


def _bare_name(model: Model, series: object) -> str:
    known = (*model.variables, *model.named_covariates)
    if (own := getattr(series, "name", None)) in known:
        return str(own)
    if any(split_entry(name)[0] == "y" for name in known):
        return "y"
    if len(arrays := {split_entry(name)[0] for name in model.observables}) == 1:
        return arrays.pop()
    raise SmcError(
        "series is a bare list, but the model has neither y nor a single observable. Send an object "
        f"that names the column, one of: {_observable_names(model) or 'none'}.",
        code="invalid_series",
    )


def _observable_names(model: Model) -> str:
    return ", ".join(dict.fromkeys(split_entry(name)[0] for name in model.random_variables))


@dataclass(frozen=True)
class Data:
    """A series in the model's terms."""

    model: Model
    columns: dict[str, Array]  # with one value a row; those that only hidden lines read too
    steps: int
    index: Index = None
    steps_before: int = 0  # taken by earlier requests, or by the filter that a forecast follows

    @cached_property
    def observed(self) -> tuple[str, ...]:
        """The lines that score a column, which may be hidden ones. `roles` has the user's names."""
        return self.model.scoring(self.roles.observed)

    @cached_property
    def roles(self) -> Roles:
        observed = tuple(name for name in self.model.variables if name in self.columns)
        latent = tuple(name for name in self.model.variables if name not in self.columns)
        return Roles(observed, latent, self.model.named_covariates)

    @cached_property
    def table(self) -> Array:
        """The rows that `Step.series` stands for."""
        names = (*self.observed, *self.model.covariates)
        table = np.zeros((1 + len(names), self.steps + TABLE_STEPS))
        table[0] = np.arange(self.steps_before + 1, self.steps_before + 1 + table.shape[1])
        for row, name in zip(table[1:], names, strict=True):
            row[: self.steps] = self.columns[name]
        return table

    @cached_property
    def present(self) -> np.typing.NDArray[np.bool_]:
        """Which values of the observed columns are there."""
        observed = self.table[1 : 1 + len(self.observed), : self.steps]
        return np.equal(observed, observed)

    @cached_property
    def gaps(self) -> frozenset[str]:
        """The observed columns that lack a value somewhere."""
        if np.count_nonzero(self.present) == self.present.size:
            return frozenset()
        return frozenset(
            n for n, row in zip(self.observed, self.present, strict=True) if not row.all()
        )

    def describe(self, entry: int) -> str:
        """Such as "step 12 (2024-03-01)"."""
        label = f" ({str(self.index[entry])[:60]})" if self.index is not None else ""
        return f"step {self.steps_before + entry + 1}{label}"


def resolve_series(
    model: Model, series: Series, index: Index = None, steps_before: int = 0
) -> Data:
    shipped = None  # labels that need no check
    if isinstance(series, str):
        dataset = load_dataset(series)
        series, shipped = dataset.series, list(dataset.index)
    named = labels.named_columns(series, "series")
    if named is None:
        named = {_bare_name(model, series): series}
    given = columns.entry_columns(model, named, "series")
    columns.require_starts(model, given)
    steps = columns.count_rows(model, given)
    made = columns.model_columns(model, given, steps, "series", steps_before)
    index = labels.step_labels(named, index, "series", steps_before)
    index = shipped if index is None else index
    if index is not None and len(index) != steps:
        raise SmcError(f"index has {len(index)} labels, but the series has {steps} steps.")
    data = Data(model, made, steps, index, steps_before)
    if not data.observed:
        names = _observable_names(model) or "a variable with a '~' line"
        raise SmcError(
            f"series observes nothing. It needs a column for one of: {names}.",
            code="invalid_series",
        )
    if 0 < steps_before + steps < model.conditioning.rows:
        raise SmcError(
            f"series has {steps} row(s), but the model's lags condition on the first "
            f"{model.conditioning.rows}.",
            code="invalid_series",
        )
    conditioned = conditioned_on(model, frozenset(data.observed))
    return data if conditioned is model else replace(data, model=conditioned)


def unobserved_steps(
    model: Model, given: Mapping[str, Column] | None, steps: int | None, after: Data | None = None
) -> tuple[Data, dict[str, Array]]:
    """A forecast's steps, which follow those of `after`, or a simulation's; and their covariates."""
    field, length = ("future", "horizon") if after else ("series", "T")
    columns.require_drawable(model, "A forecast" if after else "A simulation")
    named = {} if given is None else labels.named_columns(given, field)
    if named is None:
        raise SmcError(f"{field} must give its columns by name.", code="invalid_series")
    before = after.steps_before + after.steps if after else 0
    own = labels.step_labels(named, None, field, before)
    if own and after and after.index:
        labels.require_later(own, after.index[-1], field, before)
    covariates = columns.entry_columns(model, named, field)
    if not after:
        columns.require_starts(model, covariates)
    rows = columns.count_rows(model, covariates) if steps is None else steps
    for name, column in covariates.items():
        if name in model.dynamic:
            detail = f"{field} holds covariates only here, and {name} is not one."
            raise SmcError(detail, code="invalid_series")
        if len(column) not in (rows, rows * model.substeps):
            raise SmcError(
                f"{field}.{name} has {len(column)} values, but {length} is {rows}"
                + f", with {rows * model.substeps} sub-steps" * (model.substeps > 1)
                + ".",
                code=None if after else "invalid_series",
            )
    made = columns.model_columns(model, covariates, rows, field, before)
    return Data(model, made, rows, steps_before=before), covariates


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
