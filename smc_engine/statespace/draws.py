"""Many values of θ in one run, so that all it reports averages over them.

A fit's draws have already seen the data, so the filter must not weigh them again. Each θ has its own
lane of an exact filter, or its own pair of islands, and the kernels keep those equally heavy.

An island's answer is biased by about the inverse of its size, and averaging leaves that bias. So a
thousand draws do not get a hundred particles each. A stratified sample of them gets over a thousand,
in two halves that show the bias, so that it can be taken out.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from smc_engine.errors import SmcError
from smc_engine.kernels.cloud import Even
from smc_engine.language.names import entry_name, split_entry
from smc_engine.language.syntax import TextLimits
from smc_engine.results import Array, Column, Problem
from smc_engine.runtime.clouds import ISLANDS, live_lanes
from smc_engine.runtime.seeds import Purpose, generator
from smc_engine.statespace import labels
from smc_engine.statespace.design import DEFAULT_PARTICLES, Design
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.theta import ModelLike, Theta, resolve_model, shapes_in

GivenDraws: TypeAlias = Mapping[str, Column] | None

_MOST_WORK = 6  # all the particles in units of N; more would cost over ten times one θ
_IN_A_BATCH = 3  # draws, at the default N


@dataclass(frozen=True, eq=False)
class Draws:
    values: Array  # the model's needed parameters × draws
    seed: int

    @property
    def count(self) -> int:
        return int(self.values.shape[1])

    def work(self, particles: int) -> int:
        """The particles under all the draws together."""
        return particles * min(2 * self.count, _MOST_WORK)

    def sample_size(self, particles: int) -> int:
        """A larger N buys a few more draws, but mostly the particles for each that a hard step needs."""
        usual = max(1, round(_IN_A_BATCH * (particles / DEFAULT_PARTICLES) ** 0.25))
        return ISLANDS * (self.count if self.count <= 2 * usual else usual)

    def spread(self, design: Design) -> Design:
        """`design` for all the draws."""
        shape = replace(design.shape, per_lane=True)
        if not design.method.noisy:
            return replace(design, shape=shape, count=self.count, even=Even.LANES)
        if design.resampling != "systematic":
            raise SmcError("draws needs systematic resampling. Leave out resampling.")
        islands = 2 * self.sample_size(design.count)
        size = math.ceil(self.work(design.count) / islands)
        return replace(
            design,
            shape=shape,
            count=islands * size,
            islands=islands,
            even=Even.PAIRS,
            multiple=islands * size / design.count,
        )

    def sample(self, size: int) -> NDArray[np.intp]:
        """One draw from each of `size` equal strata. Each batch gets strata from all over."""
        random = generator(self.seed, Purpose.CHOSEN_DRAWS)
        with np.errstate(all="ignore"):
            scaled = np.nan_to_num(
                self.values / self.values.std(axis=1, keepdims=True), posinf=0, neginf=0
            )
        order = _kd_order(scaled, np.arange(self.count), math.ceil(self.count / size))
        places = (np.arange(size) + random.random(size)) * self.count // size
        chosen = order[places.astype(np.intp).clip(max=self.count - 1)].reshape(-1, ISLANDS)
        return random.permuted(chosen, axis=1).T.ravel()

    def fill(self, run: FilterRun) -> None:
        """Give each particle its θ, before the run starts."""
        design = run.design
        if design.even == Even.PAIRS:
            pairs = design.islands // 2
            chosen = np.repeat(self.sample(pairs), design.count // pairs)
        else:
            chosen = np.arange(design.count) % self.count
        run.cloud.values[: len(self.values), live_lanes(design.layout)] = self.values[:, chosen]


def _kd_order(points: Array, among: NDArray[np.intp], smallest: int) -> NDArray[np.intp]:
    """An order in which neighbours are alike: halves along the widest axis, and so on within them."""
    if len(among) <= smallest:
        return among
    own = points[:, among]
    halves = np.array_split(among[np.argsort(own[own.var(axis=1).argmax()], kind="stable")], 2)
    return np.concatenate([_kd_order(points, half, smallest) for half in halves])


def draws_problems(run: FilterRun) -> Iterator[Problem]:
    """What is wrong with a finished run over draws."""
    design, cloud = run.design, run.cloud
    if design.even == Even.PAIRS:
        alive = cloud.masses[: design.islands].reshape(-1, 2).any(axis=1)
    else:
        alive = cloud.log_weights[: design.count] > -np.inf
    if not alive.all():
        yield Problem(
            "draws_dropped",
            f"Under {100 - 100 * alive.mean():.3g}% of the draws some observation could not be "
            "explained, and from there on they are left out. Use draws that were fitted to this "
            "series, or raise N.",
        )


def _columns(draws: Mapping[str, Column]) -> dict[str, Array]:
    named = labels.named_columns(draws, "draws")
    if not named:
        raise SmcError("draws must give a list of values for each parameter, by name.")
    columns: dict[str, Array] = {}
    for key, given in named.items():
        try:
            values = np.asarray(labels.without_masks(given), float)
        except (TypeError, ValueError, OverflowError):
            values = np.empty(())
        if values.ndim != 1 or not len(values):
            raise SmcError(
                f"draws.{key[:60]} must be a list of numbers, one for each draw. An array's entries "
                "have a list each, named like C[1,2]."
            )
        first, others = next(iter(columns.items()), (key, values))
        if len(values) != len(others):
            raise SmcError(
                f"draws.{key[:60]} has {len(values)} values, but draws.{first[:60]} has {len(others)}."
            )
        if (name := entry_name(*split_entry(key))) in columns:
            raise SmcError(f"draws gives {name[:60]} twice.")
        columns[name] = values
    return columns


def one_of(draws: GivenDraws, seed: int) -> GivenDraws:
    """A single draw, chosen at random."""
    if draws is None:
        return None
    columns = _columns(draws)
    chosen = generator(seed, Purpose.CHOSEN_DRAWS).integers(len(next(iter(columns.values()))))
    return {name: values[chosen, None] for name, values in columns.items()}


def resolve_draws(
    model: ModelLike, theta: Theta, draws: GivenDraws, seed: int, limits: TextLimits
) -> tuple[Theta, Draws | None]:
    """`theta` with the mean of each parameter that is drawn, and the draws unless they are all alike.

    Those of derived parameters, which a fit gives too, are passed over.
    """
    if draws is None:
        return theta, None
    columns = _columns(draws)
    given = labels.named_values(theta, "theta") if theta is not None else {}
    shapes = shapes_in(theta=given, draws=dict.fromkeys(columns, 0.0))
    checked, fixed = resolve_model(model, theta, limits, shapes)
    for name, line in checked.constants.items():
        if line.reads and not line.distribution:
            columns.pop(name, None)
    for name, values in columns.items():
        if not (finite := np.isfinite(values)).all():
            raise SmcError(f"draws.{name[:60]}: draw {finite.argmin() + 1} is not a finite number.")
    means = {name: v[0] + float(np.mean(v - v[0])) for name, v in columns.items()}
    whole = {
        entry_name(*split_entry(key)): value for key, value in (given or fixed).items()
    } | means
    try:
        checked, named = resolve_model(model, whole, limits)
    except SmcError as error:
        detail = error.detail.replace("theta", "draws", 1)
        raise SmcError(detail, code=error.code, line=error.line) from None
    needed = checked.needed_parameters
    if not named.keys() >= set(needed) or not any(np.ptp(columns.get(n, 0.0)) for n in needed):
        return whole, None
    return whole, Draws(
        np.array(np.broadcast_arrays(*(columns.get(n, named[n]) for n in needed))), seed
    )
