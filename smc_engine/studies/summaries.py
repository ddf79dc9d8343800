"""What the runs of a cell show about an estimate, and how that changes with N."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from smc_engine.results import Array
from smc_engine.studies.parts import Piece

LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


@dataclass(frozen=True)
class Spread:
    """One estimate over the runs in which it is defined."""

    count: int
    mean: float
    se: float  # of the mean, and so of the bias
    sd: float
    quantiles: Mapping[float, float]
    bias: float | None
    rmse: float | None
    values: Array | None  # of every run
    largest_share: float  # of one run in the variance

    def as_piece(self) -> Piece:
        return vars(self) | {"quantiles": list(self.quantiles.values())}

    @classmethod
    def from_piece(cls, piece: Piece) -> "Spread":
        quantiles = dict(zip(LEVELS, piece["quantiles"], strict=True))
        values = None if piece["values"] is None else np.asarray(piece["values"], float)
        return cls(**{**piece, "quantiles": quantiles, "values": values})


def summarize(values: Array, truth: float | None, keep: bool) -> Spread:
    ordered = np.sort(values)
    ordered = ordered[slice(*ordered.searchsorted([-np.finfo(float).max, np.inf]))]
    count, mean, sd, share = len(ordered), math.nan, math.nan, 0.0
    quantiles = dict.fromkeys(LEVELS, math.nan)
    if count:
        # In a unit of their own size, the squares of a tiny or huge Z stay within a float.
        unit = math.ldexp(0.5, math.frexp(max(-ordered[0], ordered[-1]))[1])
        ordered = ordered / unit
        for level in LEVELS:
            below, fraction = divmod(level * (count - 1), 1)
            low, high = ordered[int(below)], ordered[min(int(below) + 1, count - 1)]
            quantiles[level] = unit * float(low + fraction * (high - low))
        centre = float(ordered[0] if ordered[0] == ordered[-1] else ordered.sum() / count)
        squares = np.square(ordered - centre)
        total = float(squares.sum())
        mean, share = unit * centre, max(squares[0], squares[-1]) / total if total else 0.0
        sd = unit * math.sqrt(total / (count - 1)) if count > 1 else math.nan
    bias = rmse = None
    if truth is not None:
        bias = mean - truth
        rmse = math.hypot(bias, sd * math.sqrt(1 - 1 / count) if count > 1 else 0)
    se = sd / math.sqrt(count) if count else math.nan
    return Spread(count, mean, se, sd, quantiles, bias, rmse, values if keep else None, share)


def slope(points: Iterable[tuple[Hashable, int, float]]) -> float:
    """Of log sd against log N, from (group, N, sd). Each group has an intercept of its own."""
    groups = defaultdict(list)
    for group, count, sd in points:
        if sd > 0:
            groups[group].append((math.log(count), math.log(sd)))
    centred = [np.array(pairs) - np.mean(pairs, axis=0) for pairs in groups.values()]
    x, y = np.concatenate([np.empty((0, 2)), *centred]).T
    return float((x * y).sum() / (x * x).sum()) if (x * x).sum() > 1e-20 else math.nan
