"""Tempering that starts again from a mixture like the target, until that covers the target.

A first pilot finds roughly where the mass is, and climbs find the modes that it missed. Each further
pilot starts from a mixture fitted to the last, and so gets further along a ridge or down a funnel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.mixtures import MAX_FULL_DIMENSION
from smc_engine.sampling.modes import LogDensity, Mode, ModeSearch, mixture_of
from smc_engine.sampling.moves import Population
from smc_engine.sampling.proposals import Proposal, Sample, fit_proposal
from smc_engine.sampling.tempering import SMALLEST_ROOM, Bridge, Effort, Pilot, log_mean

_LEAST_SHARE = 1e-3  # of the integral, for a mode to matter
_LEAST_PRESENCE = 0.3  # of the particles that a mode's mass calls for; with fewer, it was missed
_MAX_MOVES = 600  # of all the pilots that start again
_GOOD_BASE = 0.6  # the share of its draws that are effective, at which one pilot is proof enough
_NEW_MASS = 1e-3  # a pilot that finds a smaller share beyond the earlier ones has found nothing new


@dataclass(frozen=True)
class Route:
    """A bridge, the pilot that has crossed it, and what the pilots before it found."""

    bridge: Bridge
    pilot: Pilot
    nonzero_fraction: float  # of the draws from the first base
    modes: Sequence[Mode] = ()  # those that are part of the base
    complete: bool = True  # unless there may be further ones that particles miss
    spreading: bool = False  # whether even the last pilot found new parts of the target

    @property
    def unbounded(self) -> bool:
        """Whether the weights stayed uneven however close the temperature came to 1."""
        return any(0 < 1 - stage.temperature < SMALLEST_ROOM for stage in self.pilot.stages)

    @property
    def height_spread(self) -> float:
        """The sd of the log-density within each mode, and outside them, over a normal target's."""
        now = self.pilot.population
        heights, groups = now.log_target(1), np.zeros(len(now.log_base), int)
        for label, mode in enumerate(self.modes, 1):
            groups[_within(mode, now)] = label
        means = np.bincount(groups, heights) / np.bincount(groups).clip(1)
        return float((heights - means[groups]).std() / np.sqrt(len(now.points) / 2))


def _within(mode: Mode, now: Population) -> NDArray[np.bool_]:
    """The particles that are both near the mode and about as high."""
    reach = len(now.points) + 6 * np.sqrt(len(now.points)) + 6
    near = mode.shape.distances(now.points) < reach
    return np.asarray(near & (np.abs(now.log_target(1) - mode.height) < reach / 2))


def _missed(mode: Mode, pilot: Pilot) -> bool:
    share = np.exp(min(0, mode.log_mass - pilot.log_constant))
    return bool(_within(mode, pilot.population).mean() < _LEAST_PRESENCE * share)


def _cross(bridge: Bridge, effort: Effort, random: np.random.Generator, meter: Meter) -> Pilot:
    pilot = Pilot(bridge, effort, random, meter)
    while pilot.alive and pilot.temperature < 1:
        pilot.advance()
    return pilot


def _bridge_from(proposal: Proposal, log_target: LogDensity, meter: Meter) -> Bridge:
    """It lies in the proposal's straightened coordinates."""

    def score(points: Array, _: np.random.Generator) -> tuple[Array, Array]:
        meter.spend(proposal.seconds(points.shape[1]) / 2)
        original, log_volumes = proposal.straightening.restore(points)
        log_base = proposal.mixture.log_density(points, meter.tick)
        return log_base, log_target(original) + log_volumes - log_base

    return Bridge(proposal.mixture.draw, score)


def _efficiency(pilot: Pilot) -> float:
    """The share of draws from the base that would be effective, judged at the target's particles."""
    return math.exp(pilot.log_constant - log_mean(pilot.population.log_likelihood).value)


def _new_mass(points: Array, log_ratios: Array, earlier: Array) -> float:
    """The share of the points that are beyond the `earlier` ones, and that the base hardly covers."""
    outside = (points < earlier.min(axis=1)[:, None]) | (points > earlier.max(axis=1)[:, None])
    low, middle, high = np.quantile(log_ratios, [0.25, 0.5, 0.75])
    return float(np.mean(outside.any(axis=0) & (log_ratios > middle + max(1.25, 2 * (high - low)))))


def needed_modes(search: ModeSearch, pilot: Pilot) -> list[Mode]:
    """For a proposal beside the pilot's particles: all that matter, unless it sits on the only one."""
    found = pilot.log_constant if pilot.temperature == 1 else -math.inf
    least = max(found, search.log_mass) + math.log(_LEAST_SHARE)
    modes = [mode for mode in search.modes if mode.settled and mode.log_mass > least]
    return modes if len(modes) != 1 or _missed(modes[0], pilot) else []


def find_route(
    first: Bridge,
    log_target: LogDensity,
    find_modes: Callable[[Array], ModeSearch],
    efforts: tuple[Effort, Effort],
    random: np.random.Generator,
    meter: Meter,
) -> Route:
    """`log_target` is the sum of the bridge's scores, whose digits cancel far from the base.

    `find_modes` is given some points at which the target has mass. `efforts` are the first pilot's
    and the others'.
    """
    pilot = _cross(first, efforts[0], random, meter)
    route = Route(first, pilot, pilot.nonzero_fraction)
    if not pilot.alive or route.unbounded:
        return route
    points, moves, settled = pilot.population.points, 0, False
    modes: Sequence[Mode] = needed_modes(search := find_modes(points), pilot)
    complete = search.complete or not any(_missed(mode, pilot) for mode in modes)
    route = replace(route, complete=complete)
    # Particles creep along a thin ridge, with pauses, so it can take two pilots to prove it covered.
    while settled or moves < _MAX_MOVES:
        heights, peaks = log_target(earlier := points), mixture_of(modes) if modes else None
        proposal = fit_proposal(Sample(points, heights, heights), peaks, random, meter)
        assert proposal
        # A mixture with no correlations is a worse start than the first base, if they are strong.
        diagonal = len(points) > MAX_FULL_DIMENSION and not (modes or proposal.straightening)
        if diagonal and any(stage.stuck for stage in pilot.stages):
            return replace(route, bridge=first, pilot=_cross(first, efforts[1], random, meter))
        bridge, before = _bridge_from(proposal, log_target, meter), pilot.population
        pilot = _cross(bridge, efforts[1], random, meter)
        if len(modes) == 1 and not moves:  # a cusp or a neck is measured badly, and seems missed
            gain = _within(modes[0], pilot.population).mean() - 2 * _within(modes[0], before).mean()
            modes = modes if gain > _LEAST_SHARE else ()
        route = replace(route, bridge=bridge, pilot=pilot, modes=modes)
        points = proposal.straightening.restore(pilot.population.points)[0]
        covered = _new_mass(points, pilot.population.log_likelihood, earlier) <= _NEW_MASS
        if route.unbounded or (covered and (settled or _efficiency(pilot) > _GOOD_BASE)):
            return route
        moves, settled = moves + sum(stage.moves for stage in pilot.stages), covered
    return replace(route, spreading=True)
