"""Fields that the state-space computations share."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Discriminator, Field, SerializeAsAny, SkipValidation, Tag

from service.tasks.schema import (
    LONG,
    LONG_NUMBERS,
    ByLevel,
    Count,
    Estimate,
    Finding,
    Levels,
    Many,
    Numbers,
    Omitted,
    Part,
    Request,
    Response,
    Schema,
    by_json_type,
)
from smc_engine import Control, Plan

Equations = Annotated[
    Annotated[str, Tag("<str>")] | Annotated[Many[str], Tag("<list>")],
    by_json_type("a built-in's name, equations, or a list of equations"),
]


def _depth(value: Any) -> str:
    """A tag for how deep the lists go, judged by the first entry that is not null."""
    depth = 0
    while isinstance(value, list):
        depth, value = depth + 1, next((entry for entry in value if entry is not None), None)
    return f"<{depth}>"


def _by_depth(expected: str) -> Discriminator:
    message = f"Input should be {expected}"
    return Discriminator(_depth, custom_error_type="wrong_type", custom_error_message=message)


# Arrays with more axes than these can name their entries.
Vector = Many[float | None]
Matrix = Many[Vector | None]
Cube = Many[Matrix | None]
Value = Annotated[
    Annotated[float, Tag("<0>")]
    | Annotated[Vector, Tag("<1>")]
    | Annotated[Matrix, Tag("<2>")]
    | Annotated[Cube, Tag("<3>")],
    _by_depth("a number or, for an array, lists of numbers nested up to three deep"),
]
Values = dict[str, Value]
Theta = Annotated[
    Annotated[Values, Tag("<dict>")] | Annotated[Many[float], Tag("<list>")],
    by_json_type("an object of numbers or, for a built-in, a list"),
]
Column = Annotated[
    Annotated[Vector, LONG_NUMBERS, Tag("<1>")]
    | Annotated[Matrix, LONG_NUMBERS, Tag("<2>")]
    | Annotated[Cube, LONG_NUMBERS, Tag("<3>")],
    _by_depth("a list of numbers or, for an array, of rows nested up to two deep"),
]
Columns = dict[str, Column]
Series = Annotated[
    Annotated[Column, Tag("<list>")]
    | Annotated[Columns, Tag("<dict>")]
    | Annotated[str, Tag("<str>")],
    by_json_type("a list of numbers, an object of such lists, or a data set's name"),
]
Draws = dict[str, Vector]
Label = str | int | float
Labels = SkipValidation[SerializeAsAny[list[Label]]]  # an echo of what has been checked
Index = Annotated[Many[Label], LONG]

DRAWS_EXAMPLE = {
    "model": "local-level",
    "theta": {"start": 1100},
    "draws": {"level_sd": [27, 35, 44, 61], "noise_sd": [131, 127, 118, 109]},
}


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
    quantiles_se: ByLevel[Numbers]
    """The Monte Carlo standard error of each quantile."""


class Prediction(Summary):
    """A variable's distribution before it is seen."""

    shortfall: Omitted[ByLevel[Numbers]] = None
    """The mean beyond each quantile: below it for a level up to 0.5, and otherwise above it."""
    shortfall_se: Omitted[ByLevel[Numbers]] = None
    pit: Omitted[Numbers] = None
    """In `predicted`: the chance of a value below the observed one, randomized for counts.
    Under a right model these are independent and uniform."""


class FileRequest(Request):
    """One that takes the answer of /v1/series as it stands."""

    read_as: dict[str, Any] | None = Field(default=None, exclude=True)
    """How /v1/series read the file. It is ignored."""


class FitFinding(Schema):
    code: str
    message: str
    step: int | None = None


class FitDiagnostics(Schema):
    reliable: bool
    problems: Many[FitFinding]


class SeriesRequest(FileRequest):
    model: Equations | None = None
    """A built-in's name, equations, or a name and then lines that replace the built-in's own.
    The default is `stochastic-volatility`."""
    theta: Theta | None = None
    """The parameters by name, with arrays as nested lists; for a built-in also a list in its order."""
    series: Series
    """A list, an object of equally long lists, or a data set's name. `null` is not observed.
    An array is a list of rows, or columns named like `y[2]`."""
    index: Index | None = None
    """A date or label for each step; echoed, and used in messages, tables and plots."""
    draws: Draws | None = None
    """A fit's `draws`, with any fixed values in `theta`. States, forecasts and paths average over them."""
    N: Count | None = None
    """The number of particles; 10,000 by default, and more if `auto` needs them for a reliable answer."""
    report: Many[str] | None = None
    """The variables to summarize; by default all that are latent. `[]` is the likelihood alone."""
    quantiles: Levels | None = None
    """Levels to report, such as [0.05, 0.95]."""
    fit_diagnostics: FitDiagnostics | None = Field(default=None, exclude=True)
    """The `diagnostics` of the fit that gave `theta` or `draws`. If that is unreliable, so are this
    answer, its table and its picture."""

    def with_fit_verdict(self, plan: Plan[Any]) -> Plan[Any]:
        if (fit := self.fit_diagnostics) is None or fit.reliable:
            return plan
        causes = " ".join(problem.message for problem in fit.problems)
        found = Finding(
            code="unreliable_fit", message=f"This rests on an unreliable fit. {causes}".strip()
        )

        def execute(control: Control) -> Any:
            own = (result := plan.execute(control)).diagnostics
            joint = replace(own, reliable=False, problems=(*own.problems, found))
            return replace(result, diagnostics=joint)

        return replace(plan, execute=execute)


class SeriesAnswer(Response):
    N: int
    T: int
    method: str = "bootstrap"
    """What ran. An `exact` answer has `se` 0, `N` 1 and `ess` 1."""
    integrated: list[str] = Field(default_factory=list)
    """The variables that were not sampled."""
    theta: dict[str, float]
    roles: Roles
    index: Omitted[Labels] = None
    log_likelihood: Estimate
    """Of the whole series. Its exponential is unbiased."""
