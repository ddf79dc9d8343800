"""Fields that the state-space computations share."""

from typing import Annotated

from pydantic import Tag

from service.tasks.schema import (
    ByLevel,
    Count,
    Estimate,
    Levels,
    Many,
    Numbers,
    Omitted,
    Part,
    Request,
    Response,
    by_json_type,
)

Equations = Annotated[
    Annotated[str, Tag("<str>")] | Annotated[Many[str], Tag("<list>")],
    by_json_type("a built-in's name, equations, or a list of equations"),
]
Theta = Annotated[
    Annotated[dict[str, float], Tag("<dict>")] | Annotated[Many[float], Tag("<list>")],
    by_json_type("an object of numbers or, for a built-in, a list"),
]
Column = Many[float | None]
Columns = dict[str, Column]
Series = Annotated[
    Annotated[Column, Tag("<list>")]
    | Annotated[Columns, Tag("<dict>")]
    | Annotated[str, Tag("<str>")],
    by_json_type("a list of numbers, an object of such lists, or a data set's name"),
]
Label = str | int | float
Index = Many[Label]


class Roles(Part):
    observed: list[str]
    latent: list[str]
    covariates: list[str]


class Summary(Part):
    """One variable's distribution. Entry i of each list belongs to entry i of the series."""

    mean: Numbers
    se: Numbers
    """The Monte Carlo standard error of the mean."""
    sd: Numbers
    """The spread of the distribution itself."""
    quantiles: ByLevel[Numbers]


class SeriesRequest(Request):
    model: Equations | None = None
    """A built-in's name, or equations. The default is `stochastic-volatility`."""
    theta: Theta | None = None
    """The parameters by name; for a built-in also a list in its order."""
    series: Series
    """A list, an object of equally long lists, or a data set's name. `null` is not observed."""
    index: Index | None = None
    """A date or label for each step; echoed, and used in messages, tables and plots."""
    N: Count | None = None
    """The number of particles; 10,000 by default."""
    quantiles: Levels | None = None
    """Levels to report, such as [0.05, 0.95]."""


class SeriesAnswer(Response):
    N: int
    T: int
    theta: dict[str, float]
    roles: Roles
    index: Omitted[list[Label]] = None
    log_likelihood: Estimate
    """Of the whole series. Its exponential is unbiased."""
