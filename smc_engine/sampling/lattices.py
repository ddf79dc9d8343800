"""Draws from a mixture that are spread more evenly than independent ones (randomized quasi-Monte Carlo).

Each point still has the mixture as its law. Averages are more precise in a few dimensions, and their
errors come from the spread between independent replicates.
"""

import numpy as np

from smc_engine.results import Array
from smc_engine.sampling.mixtures import Mixture

REPLICATES = 20  # more give steadier errors, and fewer give smaller ones
MAX_LATTICE_DIMENSION = 6  # above it, nothing is gained


def lattice_draws(mixture: Mixture, count: int, random: np.random.Generator) -> Array:
    """Point i belongs to replicate i % `REPLICATES`, a Kronecker sequence with a random shift."""
    from scipy import special  # it is slow to load

    # A level for the component, for each coordinate, and for the t distribution's scale.
    size, ratio = len(mixture.components[0].centre) + 2, 2.0
    for _ in range(40):  # the golden ratio's counterpart in `size` dimensions
        ratio = (1 + ratio) ** (1 / (size + 1))
    places, replicates = np.divmod(np.arange(count), REPLICATES)
    steps = np.outer(ratio ** -np.arange(1.0, size + 1), places)
    levels = ((random.random((size, REPLICATES))[:, replicates] + steps) % 1).clip(1e-16)
    labels = np.searchsorted(mixture.shares.cumsum()[:-1], levels[0])
    points: Array = special.ndtri(levels[1:-1])
    for label, part in enumerate(mixture.components):
        own = labels == label
        spread = np.sqrt(part.df / special.chdtri(part.df, 1 - levels[-1, own]))
        points[:, own] = part.centre + spread * part.colour(points[:, own])
    return points
