"""What a model asks of its user: values for its parameters, and columns for its variables."""

from dataclasses import dataclass

from smc_engine.language.names import split_entry
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.statespace.theta import ModelLike, resolve_model


@dataclass(frozen=True)
class Outline:
    """An array is listed by its entries."""

    parameters: tuple[str, ...]
    observed: tuple[str, ...]  # the variables that a series usually holds
    observable: tuple[str, ...]  # those, and the others that it may hold
    covariates: tuple[str, ...]
    returns: tuple[str, ...]  # the observed variables that stand for financial returns


def outline_model(model: ModelLike, limits: TextLimits = DEFAULT_LIMITS) -> Outline:
    """Checks a built-in's name or equations, and lists what they need."""
    checked = resolve_model(model, None, limits)[0]
    arrays = {name: split_entry(name)[0] for name in checked.variables}
    last_computed = [name for name, array in arrays.items() if array in checked.final]
    usual = [name for name, array in arrays.items() if array == "y"]
    usual += checked.observables
    lagged = [name for name in arrays if name in checked.conditioning.needed]
    observed = tuple(dict.fromkeys(usual or lagged or last_computed or checked.random_variables))

    def is_signed(name: str) -> bool:
        law = checked.dynamic[name].distribution
        return not law or law.support == ("-inf", "inf")

    return Outline(
        parameters=checked.parameters,
        observed=observed,
        observable=tuple(dict.fromkeys([*observed, *checked.random_variables])),
        covariates=checked.named_covariates,
        returns=tuple(filter(is_signed, observed)) if "volatility" in arrays.values() else (),
    )
