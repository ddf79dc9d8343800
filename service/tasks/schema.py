"""What every request and response is built from."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from service.tasks.json_text import BLOCK_VALUES, write_json
from smc_engine import SEED_LIMIT, did_you_mean

Item = TypeVar("Item")


def _whole(value: Any) -> Any:
    """People write a million as 1e6."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


WHOLE = BeforeValidator(_whole)  # goes last in Annotated[int, ...], after any bounds
Count = Annotated[int, Field(ge=1, le=SEED_LIMIT), WHOLE]
Seed = Annotated[int, Field(ge=0, lt=SEED_LIMIT), WHOLE]
# Stops at the first bad entry: a million of them must not become a million messages.
Many = Annotated[list[Item], Field(fail_fast=True)]
Levels = Many[Annotated[float, Field(gt=0, lt=1)]]


def _in_blocks(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Checks a long list a block at a time, so that other threads run."""
    if not isinstance(value, list) or len(value) <= BLOCK_VALUES:
        return validate(value)
    entries = []
    for start in range(0, len(value), BLOCK_VALUES):
        try:
            entries += validate(value[start : start + BLOCK_VALUES])
        except ValidationError:
            return validate(value)  # fails again, with the entry's place in the whole
    return entries


def _as_array(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """The engine would convert a long list in one call, and keep the list too."""
    if len(entries := _in_blocks(value, validate)) <= BLOCK_VALUES:
        return entries
    blocks = (entries[at : at + BLOCK_VALUES] for at in range(0, len(entries), BLOCK_VALUES))
    try:
        return np.concatenate([np.array(block, float) for block in blocks])
    except ValueError:  # rows that are null or differ in length, which the engine looks into
        return entries


LONG = WrapValidator(_in_blocks)  # for a list that may have millions of entries
LONG_NUMBERS = WrapValidator(
    _as_array
)  # the same, and a long one becomes an array with NaN for null


def by_json_type(expected: str) -> Discriminator:
    """For a union tagged "<str>", "<list>", "<dict>" or "<number>": one error, not one a member."""

    def tag(value: Any) -> str:
        return "<number>" if type(value) in (int, float) else f"<{type(value).__name__}>"

    message = f"Input should be {expected}"
    return Discriminator(tag, custom_error_type="wrong_type", custom_error_message=message)


class Schema(BaseModel):
    """Any object in a request. Types are strict, and an unknown field gets the nearest name."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        fields = cls.model_fields
        for name in given if isinstance(given, dict) else ():
            if name not in fields:
                hint = did_you_mean(name, fields) or f" The fields are: {', '.join(fields)}."
                context = {"message": f"'{name[:60]}' is not a field.{hint}"}
                raise PydanticCustomError("unknown_field", "{message}", context)
        return given

    def arguments(self) -> dict[str, Any]:
        """The fields that have a value and are not excluded, as keyword arguments for the engine."""
        fields = type(self).model_fields
        given = vars(self).items()
        return {name: value for name, value in given if not (value is None or fields[name].exclude)}


class Request(Schema):
    seed: Seed | None = None
    """Makes the answer repeatable. One is chosen, and echoed, if it is left out."""


class Part(BaseModel):
    """Any object in a response, read from the engine's result of the same shape."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)

    def to_json(self) -> bytes:
        return write_json(self.model_dump())


def _kept(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, np.ndarray) else validate(value)


def _written(value: Any, write: SerializerFunctionWrapHandler, info: SerializationInfo):  # type: ignore[no-untyped-def]
    """A return type would replace the list's own in the schema."""
    if not isinstance(value, np.ndarray):
        return write(value)
    return value.tolist() if info.mode_is_json() else value


def _plain_levels(by_level: Mapping[float | str, Any]) -> dict[str, Any]:
    return {
        level if isinstance(level, str) else np.format_float_positional(level): value
        for level, value in by_level.items()
    }


Number = float | None  # NaN and the infinities are written as null
Listed = Annotated[list[Item], WrapValidator(_kept), WrapSerializer(_written)]
Numbers = Listed[Number]
ByLevel = Annotated[dict[str, Item], BeforeValidator(_plain_levels)]
# A field that is left out, rather than null, when it was not asked for.
Omitted = Annotated[Item | None, Field(exclude_if=lambda value: value is None)]


class Estimate(Part):
    value: Number
    se: Number
    """The Monte Carlo standard error."""


class Finding(Part):
    code: str
    message: str
    """What happened and what to try."""
    step: Omitted[int] = None
    """Counted from 1, like `t`."""


class Diagnostics(Part):
    reliable: bool
    """Whether the error bars can be trusted."""
    problems: list[Finding]


class StepDiagnostics(Diagnostics):
    unreliable_steps: list[tuple[int, int]] = Field(default_factory=list)
    """The first and last step of each range whose states cannot be trusted, counted from 1 like `t`.
    A forecast is affected only if the last step is."""


class Response(Part):
    seed: int
    diagnostics: Diagnostics
