"""Sequential Monte Carlo for any model written as equations. NumPy arrays in, NumPy arrays out.

Each computation is a function. `function.plan(...)` checks the same arguments and returns a `Plan`,
which tells the cost in advance and runs under a `Control` with limits, progress and cancellation.
"""

from smc_engine.errors import LimitError, ModelError, SmcError, did_you_mean
from smc_engine.fitting import fit
from smc_engine.integration.importance import ImportanceResult, importance_sampling
from smc_engine.integration.normalizing import normalizing_constant
from smc_engine.language.distributions import DISTRIBUTIONS, Distribution
from smc_engine.language.model import parse_model
from smc_engine.language.syntax import DEFAULT_LIMITS, MAX_NESTING, TextLimits
from smc_engine.models.catalog import DATASETS, built_in_example, built_in_models, load_dataset
from smc_engine.render import VIEWS
from smc_engine.render.page import with_error
from smc_engine.results import Array
from smc_engine.runtime.control import Control, Cost, Plan
from smc_engine.runtime.cores import MAX_THREADS, get_threads, load_kernels, set_threads
from smc_engine.runtime.seeds import SEED_LIMIT, choose_seed
from smc_engine.sampling.resampling import resample
from smc_engine.statespace.checkpoint import checkpoint_steps
from smc_engine.statespace.filtering import particle_filter
from smc_engine.statespace.inputs import DEFAULT_MODEL
from smc_engine.statespace.outline import Outline, outline_model
from smc_engine.statespace.simulation import simulate
from smc_engine.statespace.smoothing import smooth
from smc_engine.studies import (
    BatchResult,
    Budget,
    DividedPlan,
    Failure,
    StudyResult,
    backtest,
    batch,
    study,
)

__all__ = [
    "DATASETS",
    "DEFAULT_LIMITS",
    "DEFAULT_MODEL",
    "DISTRIBUTIONS",
    "MAX_NESTING",
    "MAX_THREADS",
    "SEED_LIMIT",
    "VIEWS",
    "Array",
    "BatchResult",
    "Budget",
    "Control",
    "Cost",
    "Distribution",
    "DividedPlan",
    "Failure",
    "ImportanceResult",
    "LimitError",
    "ModelError",
    "Outline",
    "Plan",
    "SmcError",
    "StudyResult",
    "TextLimits",
    "backtest",
    "batch",
    "built_in_example",
    "built_in_models",
    "checkpoint_steps",
    "choose_seed",
    "did_you_mean",
    "fit",
    "get_threads",
    "importance_sampling",
    "load_dataset",
    "load_kernels",
    "normalizing_constant",
    "outline_model",
    "parse_model",
    "particle_filter",
    "resample",
    "set_threads",
    "simulate",
    "smooth",
    "study",
    "with_error",
]
