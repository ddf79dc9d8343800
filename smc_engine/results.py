"""The parts that results are made of. What is undefined is NaN."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
Column: TypeAlias = ArrayLike | Sequence[float | None]


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float  # the Monte Carlo standard error


@dataclass(frozen=True)
class Problem:
    code: str
    message: str  # what happened and what to try
    step: int | None = None  # counted from 1, like t
    spoils: bool = True  # false for a remark that leaves the error bars valid


@dataclass(frozen=True)
class Diagnostics:
    reliable: bool
    problems: tuple[Problem, ...]


def diagnose(problems: Iterable[Problem]) -> Diagnostics:
    found = tuple(problems)
    return Diagnostics(not any(problem.spoils for problem in found), found)


@dataclass(frozen=True)
class Summary:
    """One variable's distribution at each step."""

    mean: Array
    se: Array  # of the mean
    sd: Array
    quantiles: Mapping[float, Array]
    quantiles_se: Mapping[float, Array]
    # Of predictions and forecasts: the mean beyond each quantile, on its nearer side.
    shortfall: Mapping[float, Array] | None = None
    shortfall_se: Mapping[float, Array] | None = None
    pit: Array | None = None  # of a predicted observation: the chance of a lower one

    def starting_with(self, value: float, steps: int) -> "Summary":
        """With `value` in place of everything that it says of the first `steps`."""

        def filled(part: Any) -> Any:
            if isinstance(part, Mapping):
                return {level: filled(values) for level, values in part.items()}
            return None if part is None else np.where(np.arange(len(part)) < steps, value, part)

        return replace(self, **{name: filled(part) for name, part in vars(self).items()})


@dataclass(frozen=True)
class Roles:
    observed: tuple[str, ...]
    latent: tuple[str, ...]
    covariates: tuple[str, ...]
