"""Tempering that starts again, from a mixture like the target, if it has a narrow mode or a funnel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.results import Array
from smc_engine.runtime.meter import Meter
from smc_engine.sampling.funnels import Straightening, fit_straightening, straightening_seconds
from smc_engine.sampling.mixtures import Mixture, fit_mixture, fitting_seconds
from smc_engine.sampling.modes import LogDensity, Mode, ModeSearch, mixture_of
from smc_engine.sampling.moves import Population
from smc_engine.sampling.tempering import Bridge, Effort, Pilot

_LEAST_SHARE = 1e-3  # of the integral, for a mode to matter
_LEAST_PRESENCE = 0.3  # of the particles that a mode's mass calls for; with fewer, it was missed
_UNEVEN_VOLUMES = 2.0  # the range of the modes' log volumes, above which some count as narrow
_MODE_SHARE, _TAIL_SHARE = 0.6, 0.15  # of a new base
_MAX_STRAIGHTENINGS = 6
_GOOD_BASE = 0.4  # the share of its draws that are effective, at which a funnel is fully known
_FUNNEL_REFITS = 2  # a pilot that needs more in one stage may be creeping down a funnel


@dataclass(frozen=True)
class Route:
    """A bridge, and the pilot that has crossed it."""

    bridge: Bridge
    pilot: Pilot
    modes: Sequence[Mode] = ()  # the heavy ones, if the bridge starts from them
    complete: bool = True  # unless there may be further ones that particles miss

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
    return bool(pilot.weights[_within(mode, pilot.population)].sum() < _LEAST_PRESENCE * share)


class Router:
    """Finds the route on which to run the particles that give the estimate."""

    def __init__(
        self,
        first: Bridge,
        log_target: LogDensity,
        effort: Effort,
        random: np.random.Generator,
        meter: Meter,
    ) -> None:
        """`log_target` is the sum of the bridge's scores, whose digits cancel far from the base."""
        self._log_target = log_target
        self._first, self._effort, self._random, self._meter = first, effort, random, meter

    def _straightening(self, points: Array, weights: Array) -> Straightening:
        self._meter.spend(straightening_seconds(*points.shape))
        return fit_straightening(points, weights, self._meter.tick)

    def _cross(self, bridge: Bridge, in_funnel: Callable[[Pilot], object] | None = None) -> Pilot:
        """A pilot that creeps on `in_funnel` is hurried, since it will start again anyway."""
        pilot = Pilot(bridge, self._effort, self._random, self._meter)
        while pilot.alive and pilot.temperature < 1:
            before = pilot.refits
            pilot.advance()
            if in_funnel and pilot.refits - before > _FUNNEL_REFITS and in_funnel(pilot):
                pilot.hurry()
        return pilot

    def _shows_funnel(self, pilot: Pilot) -> Straightening:
        return self._straightening(pilot.population.points, pilot.weights)

    def _fit(self, points: Array, weights: Array) -> Mixture:
        self._meter.spend(fitting_seconds(*points.shape))
        return fit_mixture(points, np.log(weights), self._meter.tick)

    def _bridge_from(self, like: Mixture, straightening: Straightening) -> Bridge:
        """To the same target as the first, in straightened coordinates."""
        base, meter = like.blend(like.widened(), _TAIL_SHARE), self._meter

        def score(points: Array, _: np.random.Generator) -> tuple[Array, Array]:
            meter.spend(3e-9 * points.size * (len(base.shares) + 4 * len(straightening.funnels)))
            original, log_volumes = straightening.restore(points)
            log_base = base.log_density(points, meter.tick)
            return log_base, self._log_target(original) + log_volumes - log_base

        return Bridge(base.draw, score)

    def _straightened(self, route: Route) -> Route:
        """Each crossing reaches further down the neck, and so shows its shape better."""
        points = route.pilot.population.points
        for left in reversed(range(_MAX_STRAIGHTENINGS)):
            if not (straightening := self._straightening(points, route.pilot.weights)):
                break
            like = self._fit(straightening.straighten(points)[0], route.pilot.weights)
            bridge = self._bridge_from(like, straightening)
            route = Route(bridge, pilot := self._cross(bridge, (lambda _: True) if left else None))
            points = straightening.restore(pilot.population.points)[0]
            ratios = np.exp((pilot.population.log_likelihood - pilot.log_constant).clip(max=100))
            if not pilot.hurried and _GOOD_BASE * (ratios @ pilot.weights) < 1:
                break
        return route

    def route(self, survey: Callable[[Array], ModeSearch]) -> Route:
        """`survey` searches for modes, given some points at which the target has mass."""
        route = Route(self._first, pilot := self._cross(self._first, self._shows_funnel))
        if not pilot.alive:
            return route
        search = survey(pilot.population.points)
        least = max(pilot.log_constant, search.log_mass) + np.log(_LEAST_SHARE)
        modes = [mode for mode in search.modes if mode.settled and mode.log_mass > least]
        # The pilot finds a narrower mode only by luck, and the runs that follow it may not.
        uneven = np.ptp([mode.shape.log_volume for mode in modes] or [0.0]) > _UNEVEN_VOLUMES
        if (missed := any(_missed(mode, pilot) for mode in modes)) or uneven:
            like = self._fit(pilot.population.points, pilot.weights)
            bridge = self._bridge_from(like.blend(mixture_of(modes), _MODE_SHARE), Straightening())
            return Route(bridge, self._cross(bridge), modes, search.complete or not missed)
        # Separate modes would pass for a funnel.
        route = self._straightened(route) if len(modes) < 2 else Route(self._first, pilot, modes)
        return replace(route, pilot=self._cross(route.bridge)) if route.pilot.hurried else route
