"""Plain descriptions of targets and proposals, checked and turned into densities.

{"family": "normal", "mean": [0, 1], "sd": 2}
{"family": "multivariate_normal", "mean": [0, 1], "cov": [[1, 0.5], [0.5, 1]]}
{"family": "mixture", "weights": [0.3, 0.7], "components": [{...}, {...}]}
{"log_density": "-sum(x^2) / 2"}
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from smc_engine.checks import check_choice, check_count
from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph
from smc_engine.errors import LimitError, SmcError, did_you_mean
from smc_engine.integration.densities.expression import Unnormalized, check_expression
from smc_engine.integration.densities.families import (
    Density,
    Family,
    Independent,
    Mixture,
    MultivariateNormal,
)
from smc_engine.language.distributions import DISTRIBUTIONS, MAX_CATEGORIES, categorical
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array
from smc_engine.runtime.machines import Evaluator

Description: TypeAlias = Mapping[str, Any]

FAMILIES = (*DISTRIBUTIONS, "multivariate_normal", "mixture")
MAX_DIMENSION = 100_000
MAX_COVARIANCE_DIMENSION = 2000
MAX_COMPONENTS = 200
_MAX_MIXTURE_FIELDS, _MAX_MIXTURE_COORDINATES = 5000, 2_000_000
_Items = tuple[tuple[str, Any], ...]


def _fields(place: str, description: Description, wanted: Collection[str]) -> None:
    for name in description:
        if name not in wanted:
            hint = did_you_mean(str(name), wanted)
            raise SmcError(f"{place} has no field '{str(name)[:60]}'.{hint}")
    for name in wanted:
        if name not in description:
            raise SmcError(f"{place}.{name} is missing.")


def _numbers(place: str, given: Any, kind: str, *ranks: int) -> Array:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError, OverflowError):
        raise SmcError(f"{place} must be {kind}.") from None
    if values.ndim not in ranks:
        raise SmcError(f"{place} must be {kind}.")
    if not np.isfinite(values).all():
        raise SmcError(f"{place} must hold finite numbers.")
    return values


def _by_coordinate(place: str, given: Any, dimension: int) -> Array:
    values = _numbers(place, given, "a number or a list of numbers", 0, 1)
    if values.ndim and len(values) != dimension:
        raise SmcError(
            f"{place} has length {len(values)}, but D is {dimension}. Give one number, or one for "
            "each coordinate."
        )
    return np.atleast_1d(values)


def _independent(place: str, description: Description, dimension: int) -> Independent:
    distribution = DISTRIBUTIONS[description["family"]]
    if distribution.name == "categorical":
        distribution = categorical(min(max(len(description) - 1, 2), MAX_CATEGORIES))
    _fields(place, description, ["family", *distribution.parameters])
    arguments = {
        name: _by_coordinate(f"{place}.{name}", description[name], dimension)
        for name in distribution.parameters
    }
    family, graph = Independent(place, dimension, distribution, arguments), Graph()
    family.law(graph).check(scored=True)
    if graph.effects:  # those that the graph could not settle as it was built
        Evaluator(assemble(graph, []))(1)
    return family


def _multivariate_normal(place: str, description: Description, dimension: int) -> Family:
    _fields(place, description, ["family", "mean", "cov"])
    if dimension > MAX_COVARIANCE_DIMENSION:
        raise LimitError(
            f"{place}: a multivariate_normal has at most {MAX_COVARIANCE_DIMENSION:,} coordinates, "
            f"not {dimension:,}. For independent coordinates, use the family normal."
        )
    mean = _by_coordinate(f"{place}.mean", description["mean"], dimension)
    cov = _numbers(f"{place}.cov", description["cov"], "a list of equally long rows of numbers", 2)
    if cov.shape != (dimension, dimension):
        raise SmcError(f"{place}.cov is {len(cov)} × {cov.shape[1]}, but D is {dimension}.")
    spread = np.sqrt(np.abs(cov.diagonal()))
    if (np.abs(cov / 2 - cov.T / 2) > np.outer(1e-8 * spread, spread)).any():
        raise SmcError(f"{place}.cov is not symmetric.")
    try:
        factor = np.asarray(np.linalg.cholesky(cov), float)
    except np.linalg.LinAlgError:
        raise SmcError(f"{place}.cov is not positive definite.") from None
    # Rounding lets a singular matrix through, with a pivot that is only noise.
    if not (factor.diagonal() > 1e-7 * spread).all():
        raise SmcError(f"{place}.cov is not positive definite: it is singular, up to rounding.")
    return MultivariateNormal(place, dimension, mean, factor)


def _mixture(place: str, description: Description, dimension: int) -> Mixture:
    _fields(place, description, ["family", "weights", "components"])
    weights = _numbers(f"{place}.weights", description["weights"], "a list of numbers", 1)
    parts = description["components"]
    if not isinstance(parts, Sequence) or len(parts) != len(weights):
        raise SmcError(f"{place}.components must be a list as long as weights ({len(weights)}).")
    check_count(f"The length of {place}.components", len(parts), 1, MAX_COMPONENTS)
    fields = sum(len(part) for part in parts if isinstance(part, Mapping))
    if fields > _MAX_MIXTURE_FIELDS or len(parts) * dimension > _MAX_MIXTURE_COORDINATES:
        raise LimitError(
            f"{place}.components have {fields:,} fields and {len(parts) * dimension:,} coordinates "
            f"in all; the limits are {_MAX_MIXTURE_FIELDS:,} and {_MAX_MIXTURE_COORDINATES:,}."
        )
    if weights.min() < 0 or weights.max() == 0:
        raise SmcError(f"{place}.weights must not be negative, nor all zero.")
    components = [
        _family(f"{place}.components[{position}]", part, dimension)
        for position, part in enumerate(parts)
    ]
    if len({component.discrete for component in components}) > 1:
        raise SmcError(f"{place}.components must be all discrete or all continuous.")
    weights = weights / weights.max()
    weights /= weights.sum()
    used = np.flatnonzero(weights)
    return Mixture(place, dimension, weights[used], tuple(components[k] for k in used))


def _family(place: str, description: Description, dimension: int) -> Family:
    if not isinstance(description, Mapping) or "family" not in description:
        raise SmcError(f"{place} must name a family, such as normal, since it is drawn from.")
    name = check_choice(f"{place}.family", str(description["family"]), FAMILIES)
    if name == "mixture":
        return _mixture(place, description, dimension)
    build = _multivariate_normal if name == "multivariate_normal" else _independent
    return build(place, description, dimension)


def _lengths(description: object) -> Iterator[int]:
    """The length of each list that runs over the coordinates."""
    for name, value in description.items() if isinstance(description, Mapping) else ():
        listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
        if listed and name == "components":
            for component in value:
                yield from _lengths(component)
        elif listed and name != "weights" and len(value):
            yield len(value)


def resolve_densities(
    target: Description,
    proposal: Description,
    dimension: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
) -> tuple[Density, Family]:
    """The checked target and proposal. By default, D is the length of their lists, or else 1."""
    if _is_flat(target) and _is_flat(proposal):
        return _resolve_flat(tuple(target.items()), tuple(proposal.items()), dimension, limits)
    return _resolve(target, proposal, dimension, limits)


def _is_flat(description: object) -> bool:
    return isinstance(description, dict) and all(
        type(value) in (str, int, float) for value in description.values()
    )


@functools.lru_cache(maxsize=16, typed=True)
def _resolve_flat(
    target: _Items, proposal: _Items, dimension: int | None, limits: TextLimits
) -> tuple[Density, Family]:
    """The same objects for the same description, so that their program is found again too."""
    return _resolve(dict(target), dict(proposal), dimension, limits)


def _resolve(
    target: Description, proposal: Description, dimension: int | None, limits: TextLimits
) -> tuple[Density, Family]:
    if dimension is None:
        dimension = next(_lengths(target), None) or next(_lengths(proposal), 1)
    dimension = check_count("D", dimension, 1, MAX_DIMENSION)
    if not isinstance(target, Mapping) or not {"family", "log_density"} & set(target):
        raise SmcError("target must have a family or a log_density.")
    if "family" in target:
        return _family("target", target, dimension), _family("proposal", proposal, dimension)
    _fields("target", target, ["log_density"])
    place = "target.log_density"
    expression = check_expression(place, target["log_density"], dimension, limits)
    return Unnormalized(place, dimension, expression), _family("proposal", proposal, dimension)
