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


class DistributionList(Part):
    distributions: list[DistributionEntry]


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
    return DistributionList(distributions=entries)


@router.get("/v1/datasets", summary="The data sets, with their values", operation_id="datasets")
def datasets() -> DatasetList:
    return DatasetList(
        datasets=[DatasetEntry.model_validate(load_dataset(name)) for name in DATASETS]
    )
