"""Targets and proposals: densities over D coordinates that a `Graph` can score and draw from."""

from smc_engine.integration.densities.coverage import check_coverage
from smc_engine.integration.densities.description import Description, resolve_densities
from smc_engine.integration.densities.families import Density, Family
from smc_engine.integration.densities.programs import sampler, scorer

__all__ = [
    "Density",
    "Description",
    "Family",
    "check_coverage",
    "resolve_densities",
    "sampler",
    "scorer",
]
