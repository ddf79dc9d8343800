"""Which models sequential quasi-Monte Carlo suits."""

from smc_engine.language.distributions import DISTRIBUTIONS
from smc_engine.statespace.inputs import Data


def obstacle(data: Data) -> str:
    """Why the method does not apply, or "" if it does."""
    model, states = data.model, latent_states(data)
    if len(states) != 1:
        return f"it has {len(states)} random states{': ' * bool(states)}{', '.join(states)}"
    distribution = model.dynamic[states[0]].distribution
    if distribution and not distribution.quantile:
        suitable = ", ".join(name for name, entry in DISTRIBUTIONS.items() if entry.quantile)
        return f"{states[0]} follows {distribution.name}, which has no quick quantile, unlike {suitable}"
    if memory := model.deterministic_memory(states):
        return f"{memory[0]} remembers the past, and so is a second state beside {states[0]}"
    return ""


def latent_states(data: Data) -> list[str]:
    """The unobserved `~` variables, leaving out a sensor that is merely absent."""
    model = data.model
    unread = set(model.observables) - set(model.carried)
    return [
        name for name in model.random_variables if name not in data.columns and name not in unread
    ]
