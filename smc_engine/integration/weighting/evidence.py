"""What every method reports about a normalizing constant."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from smc_engine.results import Diagnostics, Estimate, Problem, diagnose
from smc_engine.shown import Shown

_LOG_SMALLEST, _LOG_LARGEST = math.log(sys.float_info.min), math.log(sys.float_info.max)


@dataclass(frozen=True)
class ConstantResult(Shown, task="normalizing-constant"):
    seed: int
    N: int
    D: int
    method: str
    Z: Estimate | None  # None where it does not fit a float
    log_Z: Estimate
    ess: float
    nonzero_fraction: float
    pareto_k: float
    diagnostics: Diagnostics


def from_logarithm(
    log_z: Estimate, problems: Iterable[Problem]
) -> tuple[Estimate | None, Diagnostics]:
    """Z, and the verdict with a remark if Z cannot be given."""
    if log_z.value == -math.inf:
        return Estimate(0.0, 0.0), diagnose(problems)
    if _LOG_SMALLEST < log_z.value < _LOG_LARGEST:
        z = math.exp(log_z.value)
        return Estimate(z, z * log_z.se), diagnose(problems)
    message = f"Z is null because exp({log_z.value:.6g}) does not fit a float. Use log_Z."
    return None, diagnose([*problems, Problem("z_out_of_range", message, spoils=False)])
