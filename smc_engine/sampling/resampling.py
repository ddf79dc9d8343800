"""The filter's resampling schemes, on weights of the caller's own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.checks import MAX_PARTICLES, check_choice, check_count
from smc_engine.errors import SmcError
from smc_engine.kernels import selection
from smc_engine.kernels.team import share_out
from smc_engine.results import Array, Column, Diagnostics, diagnose
from smc_engine.runtime import clouds, cores
from smc_engine.runtime.control import RESULT_BYTES, Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.shown import Shown


@dataclass(frozen=True)
class Resampling(Shown, task="resample"):
    seed: int
    N: int
    scheme: str
    indices: NDArray[np.int64]  # ascending
    weights: Array  # normalized
    ess: float
    diagnostics: Diagnostics


def prepare_selection(log_weights: Array, count: int, scheme: str, key: int) -> selection.Selection:
    """`count` offspring shared out between weights, of which at least one must be positive."""
    # Offspring are listed a block at a time, so a few weights still get a long block.
    layout = clouds.lay_out(len(log_weights), batches=1, shortest_block=512 if count > 512 else 8)
    members = cores.get_threads()
    chosen, cloud = clouds.new_selection(layout, scheme, members), clouds.new_cloud(layout, 0)
    cloud.log_weights[: len(log_weights)] = log_weights
    cloud.log_weights[len(log_weights) :] = -np.inf
    chosen.cloud, chosen.key, chosen.offspring = cloud, key, np.array([count], np.int64)
    selection.weigh(layout, cloud, chosen.scratch[0])
    seconds = 5e-9 * count * (scheme != "systematic")
    with cores.team(min(members, layout.blocks), seconds, selection.choose_offspring) as team:
        selection.choose_offspring(chosen, team)
    return chosen


def list_ancestors(chosen: selection.Selection) -> NDArray[np.int64]:
    count = int(chosen.offspring[0])
    listing = selection.Listing(selection=chosen, ancestors=np.empty(count, np.int64))
    items = -(-count // chosen.layout.lanes)
    function = selection.list_ancestors.address
    with cores.team(min(len(chosen.scratch), items), 2e-9 * count) as team:
        share_out(team, function, listing, items)
    return np.asarray(listing.ancestors)


def draw_ancestors(
    log_weights: Array, count: int, key: int, scheme: str = "systematic"
) -> NDArray[np.int64]:
    """`resample` without the checks, for the engine's own use."""
    return list_ancestors(prepare_selection(log_weights, count, scheme, key))


def _log_weights(weights: Column | None, log_weights: Column | None) -> Array:
    if (weights is None) == (log_weights is None):
        raise SmcError("Give either weights or log_weights.")
    field = "weights" if log_weights is None else "log_weights"
    values = np.asarray(weights if log_weights is None else log_weights, dtype=float)
    if values.ndim != 1 or not len(values):
        raise SmcError(
            f"{field} must be a flat list with at least one entry.", code="invalid_weights"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(values) if log_weights is None else values
    peak = logs.max()
    if peak == -np.inf:
        raise SmcError(f"{field} gives every entry a weight of zero.", code="invalid_weights")
    if not peak < np.inf:
        entry = int((logs < np.inf).argmin())
        detail = (
            f"{field}[{entry}] is {values[entry]}, but a weight must be finite and not negative."
        )
        raise SmcError(detail, code="invalid_weights")
    with np.errstate(over="ignore"):
        return np.asarray(logs - peak)


@Computation
def resample(
    weights: Column | None = None,
    *,
    log_weights: Column | None = None,
    scheme: str = "systematic",
    N: int | None = None,
    seed: int | None = None,
) -> Plan[Resampling]:
    """Choose `N` indices, each entry in proportion to its weight on average.

    Args:
        weights: Need not sum to 1.
        log_weights: In place of `weights`; -inf is a weight of zero.
        scheme: "systematic", "stratified", "residual" or "multinomial".
        N: By default as many as there are weights.
        seed: Makes the result repeatable.
    """
    logs, chosen = _log_weights(weights, log_weights), choose_seed(seed)
    count = check_count("N", len(logs) if N is None else N, 1, MAX_PARTICLES)
    check_choice("scheme", scheme, clouds.SCHEMES)

    def execute(control: Control) -> Resampling:
        offspring = prepare_selection(logs, count, scheme, key_for(chosen))
        normalized = np.exp(logs)
        normalized /= normalized.sum()
        indices = list_ancestors(offspring)
        return Resampling(
            chosen, count, scheme, indices, normalized, offspring.cloud.ess, diagnose([])
        )

    return Plan(Cost(1e-7 * (count + len(logs)), RESULT_BYTES * (count + len(logs))), execute)
