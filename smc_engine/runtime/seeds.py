"""Seeds, and the keys that kernels start their random streams from."""

import secrets
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from smc_engine.errors import SmcError

SEED_LIMIT = 2**53  # JavaScript keeps every integer below this


class Purpose(IntEnum):
    """Labels for the stages that draw from one seed. The main run has none."""

    FORECAST = 1
    SIMULATED_STEPS = 2
    LAST_POSITIONS = 3  # of the smoother's paths
    BACKWARD_STEPS = 4
    RETURNED_PATHS = 5
    SIMULATED_START = 6
    FORECAST_ORIGIN = 7  # draws of integrated states, for a method that cannot carry their law
    RESUMED_ORIGIN = 8
    FORECAST_PATHS = 16
    CHOSEN_DRAWS = 17  # of θ
    TEMPERING_PILOT = 0
    TEMPERING_RUNS = FORECAST  # no computation has both


def choose_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbelow(SEED_LIMIT)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < SEED_LIMIT:
        raise SmcError(f"seed must be a whole number from 0 to 2^53 - 1, not {seed}.")
    return int(seed)


def generator(seed: int, *labels: int) -> np.random.Generator:
    """An independent NumPy stream for each list of labels."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=labels)))


def key_for(seed: int, *labels: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=labels).generate_state(1, np.uint64)[0])


def draw_keys(random: np.random.Generator, count: int) -> NDArray[np.uint64]:
    return random.integers(2**64, size=count, dtype=np.uint64)


def draw_key(random: np.random.Generator) -> int:
    return int(draw_keys(random, 1)[0])
