"""Sequential Monte Carlo for any model written as equations. NumPy arrays in, NumPy arrays out.

Each computation is a function. `function.plan(...)` checks the same arguments and returns a `Plan`,
which tells the cost in advance and runs under a `Control` with limits, progress and cancellation.
"""

from smc_engine.catalog import built_in_models, load_dataset
from smc_engine.control import Control, Cost, Plan
from smc_engine.cores import get_threads, load_kernels, set_threads
from smc_engine.errors import LimitError, ModelError, SmcError
from smc_engine.filtering import particle_filter
from smc_engine.fitting import fit
from smc_engine.importance import importance_sampling
from smc_engine.language.syntax import TextLimits
from smc_engine.normalizing import normalizing_constant
from smc_engine.resampling import resample
from smc_engine.simulation import simulate
from smc_engine.smoothing import smooth
from smc_engine.studies import study

__all__ = [
    "Control",
    "Cost",
    "LimitError",
    "ModelError",
    "Plan",
    "SmcError",
    "TextLimits",
    "built_in_models",
    "fit",
    "get_threads",
    "importance_sampling",
    "load_dataset",
    "load_kernels",
    "normalizing_constant",
    "particle_filter",
    "resample",
    "set_threads",
    "simulate",
    "smooth",
    "study",
]
