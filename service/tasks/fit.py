"""POST /v1/fit."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator
from pydantic_core import PydanticCustomError

from service.tasks.schema import (
    WHOLE,
    ByLevel,
    Count,
    Estimate,
    Levels,
    Many,
    Number,
    Numbers,
    Omitted,
    Part,
    Response,
    by_json_type,
)
from service.tasks.statespace import Column, Equations, FileRequest, Index, Roles, Theta, Values
from service.tasks.task import Task
from smc_engine import fit


def _kind(column: Any) -> str:
    return "<text>" if isinstance(column, list) and column and type(column[0]) is str else "<plain>"


_Marks = Annotated[
    Annotated[Column, Tag("<plain>")] | Annotated[Many[str], Tag("<text>")], Discriminator(_kind)
]
GroupedSeries = Annotated[
    Annotated[Column, Tag("<list>")]
    | Annotated[dict[str, _Marks], Tag("<dict>")]
    | Annotated[str, Tag("<str>")],
    by_json_type("a list of numbers, an object of such lists, or a data set's name"),
]


class FitRequest(FileRequest):
    """Estimates a model's parameters: their posterior with the log evidence, or the MLE.

    The service chooses particle counts and proposals, and when to stop.
    """

    model: Equations | None = None
    """A built-in's name, or equations. The default is `stochastic-volatility`."""
    series: GroupedSeries
    """A list, an object of equally long lists, or a data set's name. `null` is not observed."""
    index: Index | None = None
    """A date or label for each step, used in messages."""
    group: str | None = None
    """A column of `series` whose equal values, numbers or text, mark one series each. They share
    theta, may differ in length, and their log-likelihoods add up."""
    method: Literal["posterior", "mle"] = "posterior"
    prior: Equations | None = None
    """Lines that replace the model's by name. The MLE takes only its bounds from them."""
    theta: Theta | None = None
    """Parameters to hold fixed."""
    start: Values | None = None
    """For the MLE: values to climb from. A parameter without a prior needs one."""
    draws: Annotated[int, Field(ge=0), WHOLE] | None = None
    """How many posterior draws to return; 1,000 by default."""
    ess: Count | None = None
    """The effective sample size to reach; 1,500 by default, or 10,000 with an exact likelihood."""
    quantiles: Levels | None = None
    """The posterior's levels to report; by default 2.5, 5, 25, 50, 75, 95 and 97.5%."""

    @model_validator(mode="after")
    def _only_groups_are_text(self) -> Self:
        if not isinstance(self.series, dict) or self.group not in (None, *self.series):
            return self  # the engine names what is missing
        for name, column in self.series.items():
            if name != self.group and _kind(column) == "<text>":
                message = f"series.{name[:60]} holds text, as only the column that group names may."
                raise PydanticCustomError("wrong_type", "{message}", {"message": message})
        return self


class Marginal(Part):
    """One parameter's posterior."""

    mean: Number
    se: Number
    """The Monte Carlo standard error of the mean."""
    sd: Number
    ess: Number
    """The number of independent draws that would give the mean as precisely."""
    quantiles: ByLevel[Number]


class Maximizer(Part):
    """One parameter's maximum likelihood estimate."""

    value: Number
    sd: Number
    """From the likelihood's curvature; null on a bound, or where it is flat."""


class FitResponse(Response):
    method: str
    theta: dict[str, float]
    """Ready for the filter: the MLE or the posterior's medians, and the fixed values."""
    priors: dict[str, str]
    """Each free parameter's prior line."""
    roles: Roles
    n_observed: int
    likelihood: str
    """How it was computed: `exact`, `guided`, `sqmc` or `bootstrap`."""
    N: Omitted[int] = None
    """The particles in each of the last filter runs."""
    evaluations: int
    """How many times the likelihood was computed."""
    parameters: dict[str, Marginal | Maximizer]
    """The free parameters, and those derived from them."""
    log_evidence: Omitted[Estimate] = None
    ess: Omitted[float] = None
    """Of the posterior's importance weights."""
    draws: Omitted[dict[str, Numbers]] = None
    """Equally weighted and in random order. Entry i of each list belongs to the same draw."""
    log_likelihood: Omitted[Estimate] = None
    """At the MLE."""


FIT = Task(
    name="fit",
    summary="Fit a model's parameters: posterior and evidence, or maximum likelihood",
    request=FitRequest,
    response=FitResponse,
    plan=lambda request, limits: fit.plan(**request.arguments(), limits=limits),
    examples={
        "The rates behind an influenza outbreak": {
            "model": "sir",
            "series": "influenza",
            "seed": 1,
        },
        "Maximum likelihood for the Nile's level": {
            "model": "local-level",
            "series": "nile",
            "method": "mle",
            "seed": 1,
        },
    },
)
