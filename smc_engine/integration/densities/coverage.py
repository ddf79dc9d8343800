"""Whether a proposal has density wherever its target has.

The check looks for a witness: a point at which the target is positive and the proposal is zero.
"""

from collections.abc import Iterator

import numpy as np

from smc_engine.errors import SmcError
from smc_engine.integration.densities.families import Density, Family
from smc_engine.integration.densities.programs import sampler, scorer
from smc_engine.results import Array
from smc_engine.runtime.control import UNLIMITED, Control

_NUMBERS = 2**18  # in one batch of candidates
_MOVED_COORDINATES = 16
_STEPS = np.concatenate([np.geomspace(1e-9, 0.01, 8), np.geomspace(0.02, 1e6, 56)])


def _miss(reason: str) -> SmcError:
    return SmcError(
        f"The proposal does not cover the target: {reason} Estimates would leave that part out. "
        "Widen the proposal, or cut the target with a term such as log(0 <= x <= 4).",
        code="proposal_misses_target",
    )


def _beyond(ends: Array, discrete: bool, random: np.random.Generator, count: int) -> Array:
    """Values just outside, and far outside, the boxes' `ends` in one coordinate."""
    low, high = ends[:, :1], ends[:, 1:]
    with np.errstate(over="ignore", invalid="ignore"):
        steps = _STEPS * np.where(np.isfinite(high - low), high - low, 1.0)
        if discrete:  # a probability of 0 also leaves holes between the ends
            steps = np.ceil(steps)
        values = np.concatenate([low - steps, high + steps], axis=None)
    values = np.append(values, np.arange(256.0)) if discrete else values
    return np.resize(random.permutation(values[np.isfinite(values)]), count)


def _candidates(target: Density, proposal: Family, inside: Array) -> Iterator[Array]:
    """Points of the target, as they are and with coordinates moved out of the proposal's boxes."""
    yield inside
    boxes, random = proposal.boxes(), np.random.default_rng(0)
    suspect = np.isfinite(boxes).any(axis=(0, 1))
    if isinstance(target, Family) and len(boxes) == 1 and not proposal.discrete:
        own = target.boxes()
        suspect = ((own[:, 0] < boxes[0, 0]) | (own[:, 1] > boxes[0, 1])).any(axis=0)
    coordinates = np.flatnonzero(suspect)
    spaced = np.linspace(0, len(coordinates) - 1, min(len(coordinates), _MOVED_COORDINATES))
    for coordinate in coordinates[spaced.round().astype(int)]:
        moved = inside.copy()
        moved[coordinate] = _beyond(
            boxes[:, :, coordinate], proposal.discrete, random, inside.shape[1]
        )
        yield moved
    if len(coordinates) > 1:  # the target may lie off a corner
        yield np.where(np.reshape(suspect, (-1, 1)), moved[coordinate], inside)


def _batch_size(proposal: Family) -> int:
    """0 if the proposal has density everywhere."""
    if not proposal.discrete and np.isinf(proposal.boxes()).all(axis=(1, 2)).any():
        return 0
    return min(4096, max(32, _NUMBERS // proposal.dimension))


def probed_points(proposal: Family) -> int:
    """At most how many points `check_coverage` scores."""
    return _batch_size(proposal) * (3 + min(proposal.dimension, _MOVED_COORDINATES))


def check_coverage(target: Density, proposal: Family, control: Control = UNLIMITED) -> None:
    """Refuse a proposal that is found to miss part of the target. A NaN density counts as zero."""
    if isinstance(target, Family) and target.discrete != proposal.discrete:
        kinds = ("continuous", "discrete")
        raise SmcError(
            f"The proposal does not cover the target: the target is {kinds[target.discrete]}, and "
            f"the proposal {kinds[proposal.discrete]}. Choose a {kinds[target.discrete]} proposal.",
            code="proposal_misses_target",
        )
    if not (count := _batch_size(proposal)):
        return
    score, watch = scorer(target, proposal), control.span(0, 0)
    inside = sampler(target if isinstance(target, Family) else proposal)(count, 0, watch)
    if (hits := score(inside, control=watch)[0] > -np.inf).any():
        inside = inside[:, np.resize(np.flatnonzero(hits), count)]
    for points in _candidates(target, proposal, inside):
        log_target, log_proposal = score(points, control=watch)
        if (missed := (log_target > -np.inf) & (log_proposal == -np.inf)).any():
            witness = points[:, np.where(missed, log_target, -np.inf).argmax()]
            shown = ", ".join(f"{value:.10g}" for value in witness[:6])
            shown = shown if len(witness) == 1 else f"[{shown}{', ...' * (len(witness) > 6)}]"
            raise _miss(
                f"at x = {shown} the target is positive, but the proposal never goes there."
            )
