"""Targets and proposals, and the fields that the computations on them share."""

import functools
import operator
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import ConfigDict, Discriminator, Field, Tag, create_model, model_validator

from service.tasks.schema import (
    Count,
    Estimate,
    Many,
    Number,
    Request,
    Response,
    Schema,
    by_json_type,
)
from smc_engine import DISTRIBUTIONS, Distribution

ByCoordinate = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[Many[float], Tag("<list>")],
    by_json_type("a number, or a list with a number for each coordinate"),
]


class _OpenEnded(Schema):
    """For `categorical`, whose parameters go on as p2, p3 and so forth. The engine checks those."""

    # A typed `additionalProperties` would, in a TypeScript client, apply to `family` as well.
    model_config = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": True})
    __pydantic_extra__: dict[str, ByCoordinate] = Field(init=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        return given


def _schema_of(distribution: Distribution) -> type[Schema]:
    fields: dict[str, Any] = {"family": (Literal[distribution.name], ...)}
    for name, constraint in distribution.parameters.items():
        fields[name] = (ByCoordinate, Field(description=f"Must be {constraint.description}."))
    open_ended = distribution.name == "categorical"
    signature = f"{distribution.name}({', '.join(distribution.parameters)}{', ...' * open_ended})"
    return create_model(
        distribution.name.title().replace("_", ""),
        __base__=_OpenEnded if open_ended else Schema,
        __config__=ConfigDict(use_attribute_docstrings=False),  # the search for its source is slow
        __doc__=f"Independent coordinates, each `{signature}`.",
        **fields,
    )


class MultivariateNormal(Schema):
    """Correlated normal coordinates."""

    family: Literal["multivariate_normal"]
    mean: ByCoordinate
    cov: Many[Many[float]]
    """D × D, symmetric and positive definite."""


class LogDensity(Schema):
    """A density that need not integrate to 1."""

    log_density: str
    """Such as `-sum(x^2) / 2`. `x[0]` is a coordinate and `x[1:]` a slice."""


def _kind(value: Any) -> str | None:
    given = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if "family" in given:
        return f"<{given['family']}>" if isinstance(given["family"], str) else None
    return "<log_density>" if "log_density" in given else None


def _one_of(schemas: dict[str, type[Schema]]) -> Any:
    families = ", ".join(name for name in schemas if name != "log_density")
    message = (
        "Input should have a log_density or" if "log_density" in schemas else "Input should have"
    )
    members = [Annotated[schema, Tag(f"<{name}>")] for name, schema in schemas.items()]
    return Annotated[
        functools.reduce(operator.or_, members),
        Discriminator(
            _kind,
            custom_error_type="unknown_family",
            custom_error_message=f"{message} a family among {families}",
        ),
    ]


_SIMPLE = {name: _schema_of(distribution) for name, distribution in DISTRIBUTIONS.items()}
_SIMPLE["multivariate_normal"] = MultivariateNormal
if TYPE_CHECKING:  # it cannot follow unions that are built from the table
    Component: TypeAlias = Schema
    Proposal: TypeAlias = Schema
    Target: TypeAlias = Schema
else:
    Component = _one_of(_SIMPLE)


class Mixture(Schema):
    """A point comes from one of the components, picked by weight."""

    family: Literal["mixture"]
    weights: Many[float]
    """One for each component. They are scaled to sum to 1."""
    components: Many[Component]


if not TYPE_CHECKING:
    Proposal = _one_of(_SIMPLE | {"mixture": Mixture})
    Target = _one_of(_SIMPLE | {"mixture": Mixture, "log_density": LogDensity})


class DensityRequest(Request):
    target: Target
    """A family, which is normalized, or an unnormalized `log_density`."""
    proposal: Proposal
    """The family to draw from. It must have density wherever the target has."""
    N: Count | None = None
    """The number of samples; 100,000 by default."""
    D: Count | None = None
    """The number of coordinates; by default the length of the families' lists, or 1."""

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class ConstantAnswer(Response):
    N: int
    D: int
    Z: Estimate | None
    """The integral of the target's density; null where it does not fit a float."""
    log_Z: Estimate
    ess: Number
    """The effective sample size."""
    nonzero_fraction: Number
    """The share of samples at which the target is positive."""
    pareto_k: Number
    """The shape of the weights' tail. From 0.5 on, their variance may be infinite."""
