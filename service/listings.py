"""What the service has on offer: models, distributions and data sets."""

from typing import Any

from fastapi import APIRouter

from service.tasks.schema import Numbers, Part
from smc_engine import (
    DATASETS,
    DISTRIBUTIONS,
    built_in_example,
    built_in_models,
    load_dataset,
    parse_model,
)

router = APIRouter(tags=["Listings"])


class BuiltIn(Part):
    name: str
    description: str
    equations: list[str]
    parameters: list[str]
    """In the order that a `theta` list has."""
    example: dict[str, Any]
    """A body for POST /v1/filter."""


class BuiltIns(Part):
    models: list[BuiltIn]


class DistributionEntry(Part):
    name: str
    parameters: dict[str, str]
    """In order, each with its constraint."""
    support: tuple[str, str]
    discrete: bool
    sqmc: bool
    """Whether a state that follows it can be filtered with `method: sqmc`."""


class JointEntry(Part):
    name: str
    parameters: dict[str, str]
    discrete: bool
    example: str
    """A line of a model."""


class DistributionList(Part):
    distributions: list[DistributionEntry]
    """Of one variable. Each is also a family for targets and proposals."""
    joint: list[JointEntry]
    """Of several variables in a model."""


_COUNT = DISTRIBUTIONS["binomial"].parameters["n"].description
_JOINT = [
    JointEntry(
        name="multivariate_normal",
        parameters={
            "mean": "a number, or one for each variable",
            "cov": "symmetric and positive definite; or give its inverse as precision=",
        },
        discrete=False,
        example="y[t, :] ~ multivariate_normal(mean[t, :], cov[:, :])",
    ),
    JointEntry(
        name="multinomial",
        parameters={"n": _COUNT, "p": "a probability for each variable; they sum to 1"},
        discrete=True,
        example="A[t], B[t] ~ multinomial(n, p, 1 - p)",
    ),
    JointEntry(
        name="euler_multinomial",
        parameters={"n": _COUNT, "rate": "for each variable, a rate per step of at least 0"},
        discrete=True,
        example="A[t], B[t] ~ euler_multinomial(n, rate_a, rate_b)",
    ),
]


class DatasetEntry(Part):
    name: str
    description: str
    source: str
    series: Numbers
    index: list[str]


class DatasetList(Part):
    datasets: list[DatasetEntry]


def _describe(name: str, text: str) -> BuiltIn:
    title, *lines = text.splitlines()
    return BuiltIn(
        name=name,
        description=title.removeprefix("# "),
        equations=[line for line in lines if not line.startswith("#")],
        parameters=list(parse_model(text).parameters),
        example=built_in_example(name),
    )


@router.get("/v1/models", summary="The built-in models", operation_id="models")
def models() -> BuiltIns:
    return BuiltIns(models=[_describe(*item) for item in built_in_models().items()])


@router.get("/v1/distributions", summary="The distributions", operation_id="distributions")
def distributions() -> DistributionList:
    """`categorical` takes as many probabilities as it has outcomes."""
    entries = [
        DistributionEntry(
            name=entry.name,
            parameters={name: rule.description for name, rule in entry.parameters.items()},
            support=entry.support,
            discrete=entry.discrete,
            sqmc=bool(entry.quantile),
        )
        for entry in DISTRIBUTIONS.values()
    ]
    return DistributionList(distributions=entries, joint=_JOINT)


@router.get("/v1/datasets", summary="The data sets, with their values", operation_id="datasets")
def datasets() -> DatasetList:
    return DatasetList(
        datasets=[DatasetEntry.model_validate(load_dataset(name)) for name in DATASETS]
    )
