"""A request's model and parameters, checked against each other."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from smc_engine.errors import ModelError, SmcError, did_you_mean
from smc_engine.language.extents import Given
from smc_engine.language.model import Model, parse_model
from smc_engine.language.names import Array, entry_name, split_entry
from smc_engine.language.statements import split_lines
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.models.catalog import built_in_models, model_text
from smc_engine.statespace import labels

ModelLike: TypeAlias = str | Sequence[str]
Values: TypeAlias = Mapping[str, Any]  # numbers, and arrays as nested lists
Theta: TypeAlias = Values | Sequence[float] | NDArray[np.float64] | None
_UNLABELLED = list, float, int


def _numbers(value: Any, field: str) -> NDArray[np.float64]:
    if not isinstance(value, _UNLABELLED) and labels.has_labels(value):
        raise SmcError(
            f"{field} has labels, but an array's entries go by position. Put it in the model's "
            "order, and give its plain values."
        )
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError, OverflowError):
        raise SmcError(f"{field} must be a number, or nested lists of equal length.") from None


def shapes_in(**fields: Values | None) -> tuple[Given, ...]:
    """What these fields show of the arrays that they give."""
    lists: list[Given] = []
    positions: dict[tuple[str, int], list[tuple[int, ...]]] = {}
    for field, values in fields.items():
        for key, value in (values or {}).items():
            name, position = split_entry(key)
            if position:
                positions.setdefault((name, len(position)), []).append(position)
            elif not isinstance(value, float | int):
                shape = _numbers(value, f"{field}.{key[:60]}").shape
                lists += [Given(name, lengths=shape)] if shape and all(shape) else []
    named = [
        Given(name, ends=tuple((min(axis), max(axis)) for axis in zip(*found, strict=True)))
        for (name, _), found in positions.items()
    ]
    return *lists, *named


def require_shape(model: Model, array: Array, shape: tuple[int, ...], field: str) -> None:
    """Nested lists may stop short of an axis's end, as long as they hold all that is read."""
    lengths = tuple(map(len, array.axes))
    code = "invalid_series" if array.timed else "invalid_input"
    if shape == lengths:
        return
    has, wanted = (" × ".join(map(str, sizes)) for sizes in (shape, lengths))
    detail = (
        f"{field} has {f'{has} entries' if shape else 'one number'}{' for each step' * array.timed}, "
        f"but the model {f'has {array}, which is {wanted}' if lengths else 'takes one number'}."
    )
    if len(shape) != len(lengths) or any(map(int.__gt__, shape, lengths)):
        raise SmcError(detail, code=code)
    read = [*model.variables, *model.named_covariates] if array.timed else model.parameters
    own = {name: at for name in read for whole, at in [split_entry(name)] if whole == array.name}
    given = [axis[:length] for axis, length in zip(array.axes, shape, strict=True)]
    if beyond := [name for name, at in own.items() if not all(map(range.__contains__, given, at))]:
        # A list that would fit if it counted from 1 suggests an index that fell below that.
        from_one = all(axis[-1] == length for axis, length in zip(array.axes, shape, strict=True))
        name = next((name for name, at in own.items() if from_one and min(at) < 1), beyond[0])
        cause = f"{detail} Either {name} is out of range here, or the list is too short."
        raise model.reader_of(name).error(cause, code=code)


def entries_of(array: Array, shape: tuple[int, ...]) -> Iterator[str]:
    """The names of nested lists' entries, in their order."""
    axes = (
        range(axis.start, axis.start + size) for axis, size in zip(array.axes, shape, strict=True)
    )
    return (entry_name(array.name, at) for at in itertools.product(*axes))


def by_entry(model: Model, values: Values, field: str) -> dict[str, float]:
    """One number for each name. In an array, null leaves an entry out, and a named one wins."""
    flat: dict[str, float] = {}
    named: set[str] = set()
    for key, value in values.items():
        name, position = split_entry(key)
        numbers, array = _numbers(value, f"{field}.{key[:60]}"), model.arrays.get(name)
        if position or not array or array.timed:
            if position and numbers.ndim:
                raise SmcError(f"{field}.{key[:60]} is one entry, and so takes one number.")
            pairs = [(entry_name(name, position), 0.0 if numbers.ndim else float(numbers))]
        else:
            require_shape(model, array, numbers.shape, f"{field}.{key[:60]}")
            every = zip(entries_of(array, numbers.shape), numbers.ravel().tolist(), strict=True)
            pairs = [pair for pair in every if not (array.axes and math.isnan(pair[1]))]
        for entry, number in pairs:
            if not math.isfinite(number):
                raise SmcError(f"{field}: {entry[:60]} is {number}, but must be finite.")
            if position and entry in named:
                raise SmcError(f"{field} gives {entry[:60]} twice.")
            if entry not in named:
                flat[entry] = number
            if position:
                named.add(entry)
    return flat


def known_theta(model: Model, values: Values) -> dict[str, float]:
    """`by_entry`, without the entries of the model's arrays that no line reads."""
    read = {*model.parameters, *model.constants, *model.numbers}

    def is_entry(entry: str) -> bool:
        name, position = split_entry(entry)
        array = model.arrays.get(name)
        return array is not None and not array.timed and array.has(position)

    given = by_entry(model, values, "theta")
    return {name: value for name, value in given.items() if name in read or not is_entry(name)}


def _refuse(model: Model, name: str) -> NoReturn:
    """Says why theta cannot give `name`."""
    if definition := model.constants.get(name) or model.numbers.get(name):
        raise definition.error(f"This line defines {name}, so theta cannot give it.")
    whole = split_entry(name)[0]
    array = model.arrays.get(whole)
    if array and not array.timed:
        raise SmcError(f"theta: {name[:60]} is out of range, since the model has {array}.")
    known = [
        str(model.arrays[n]) for n in dict.fromkeys(split_entry(p)[0] for p in model.parameters)
    ]
    hint = did_you_mean(whole, [split_entry(p)[0] for p in model.parameters])
    raise SmcError(
        f"theta: the model has no parameter '{name[:60]}'.{hint} It has: {', '.join(known) or 'none'}."
    )


def _without_defaults(model: Model, given: Mapping[str, float], name: str) -> Model:
    """A built-in's plain numbers, such as a population size, are defaults that theta may replace."""
    replaced = {
        line.number: line
        for constant, line in model.constants.items()
        if constant in given and not line.distribution and not line.reads
    }
    if not replaced:
        return model
    lines = enumerate(split_lines(model.text), start=1)
    try:
        return parse_model(
            "\n".join("" if n in replaced else line for n, line in lines), model.limits
        )
    except ModelError as error:
        if error.code != "unknown_size":
            raise
        sizes = ", ".join(
            f'"{line.target} = {given[line.target.name]:g}"' for line in replaced.values()
        )
        raise SmcError(
            f'theta cannot change the size of {name}. Replace the line instead: model ["{name}", {sizes}].'
        ) from None


def resolve_model(
    model: ModelLike,
    theta: Theta,
    limits: TextLimits = DEFAULT_LIMITS,
    shapes: tuple[Given, ...] | None = None,
) -> tuple[Model, dict[str, float]]:
    """The checked model, and the parameters by name. Some may still be missing.

    `shapes` are those of `theta`, unless the request has other fields that give arrays.
    """
    text, built_in = model_text(model, limits)
    plain = text == built_in_models().get(built_in)
    named = {} if theta is None else labels.named_values(theta, "theta")
    shapes = shapes_in(theta=named) if shapes is None else shapes
    checked = parse_model(text, DEFAULT_LIMITS if plain else limits, shapes)
    if named is None:
        names, listed = checked.parameters, np.atleast_1d(_numbers(theta, "theta")).tolist()
        if not plain:
            raise SmcError(
                f"theta must be an object with the names {', '.join(names[:100])}; a list suits "
                "built-ins only, with no line replaced."
            )
        if len(listed) != len(names):
            raise SmcError(
                f"theta has {len(listed)} values, but {built_in} takes {len(names)}: {', '.join(names)}."
            )
        named = dict(zip(names, listed, strict=True))
    known = set(checked.parameters)
    usual = named.keys() <= known and all(
        isinstance(v, float | int) and abs(v) < 1e308 for v in named.values()
    )
    given = {name: float(named[name]) for name in named} if usual else known_theta(checked, named)
    if built_in and not usual:
        checked = _without_defaults(checked, given, built_in)
        known = set(checked.parameters)
    for name in given:
        if name not in known:
            _refuse(checked, name)
    return checked, {name: given[name] for name in checked.parameters if name in given}


def require_parameters(model: Model, theta: Mapping[str, float]) -> None:
    if missing := [name for name in model.needed_parameters if name not in theta]:
        others = [name for name in (*theta, *model.constants, *model.dynamic) if "(" not in name]
        name, shown = missing[0], ", ".join(missing[:40]) + ", ..." * (len(missing) > 40)
        array = split_entry(name)[0]
        hint = did_you_mean(array, [*(split_entry(other)[0] for other in others), "pi"])
        raise model.reader_of(name).error(
            f"'{name}' has no value.{hint} theta lacks: {shown}.", code="missing_parameter"
        )
