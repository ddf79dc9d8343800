"""How often ±2 se covers the exact answer: `python -m benchmarks.filter_coverage [SEEDS]`."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc_engine import load_dataset, particle_filter, simulate, smooth
from smc_engine.results import Array
from smc_engine.runtime.clouds import SCHEMES
from tests import oracles


@dataclass(frozen=True)
class Case:
    arguments: dict[str, Any]
    states: tuple[str, ...]
    exact: oracles.Exact


def cases(steps: int = 300) -> dict[str, Case]:
    returns = simulate(theta=oracles.VOLATILITY, T=steps, seed=11).series["y"]
    flow = load_dataset("nile").series[:steps]
    trend = [
        "level[0] ~ normal(0, 1)",
        "slope[0] ~ normal(0, 0.5)",
        "level[t] ~ normal(level[t-1] + slope[t-1], 0.5)",
        "slope[t] ~ normal(0.9 * slope[t-1], 0.2)",
        "y[t] ~ normal(level[t], 1.5)",
    ]
    path = simulate(trend, None, steps, seed=12).series["y"]
    moves, noise = [[1, 1], [0, 0.9]], np.diag([0.25, 0.04])
    return {
        "volatility": Case(
            {"theta": oracles.VOLATILITY, "series": returns},
            ("x",),
            oracles.volatility(returns, **oracles.VOLATILITY),
        ),
        "local level": Case(
            {"model": "local-level", "theta": [38, 123, 1100], "series": flow},
            ("x",),
            oracles.kalman(flow, 1, 38**2, 1, 123**2, 1100, 123**2),
        ),
        "two states": Case(
            {"model": trend, "series": path},
            ("level", "slope"),
            oracles.kalman(path, moves, noise, [1, 0], 2.25, [0, 0], np.diag([1, 0.25])),
        ),
    }


def coverage(case: Case, compute: Callable[..., Any], settings: Iterable[dict[str, Any]]) -> Array:
    """The share of log-likelihoods and of means within 2 se, and of runs marked reliable."""
    runs = []
    for setting in settings:
        result = compute(**case.arguments, **setting)
        field = "smoothed" if compute is smooth else "filtered"
        summaries, exact = getattr(result, field), getattr(case.exact, field).T
        hits = [
            abs(summaries[name].mean - means) <= 2 * summaries[name].se
            for name, means in zip(case.states, exact, strict=True)
        ]
        estimate = result.log_likelihood
        covered = abs(estimate.value - case.exact.log_likelihood) <= 2 * estimate.se
        runs.append([covered, np.mean(hits), result.diagnostics.reliable])
    return np.asarray(np.mean(runs, axis=0))


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    seeds = [{"seed": seed} for seed in range(count)]
    schemes = [
        {"method": "bootstrap", "resampling": SCHEMES[seed % 4], "seed": seed}
        for seed in range(4 * count)
    ]
    print("N = 10,000: log-likelihood covered, means covered, marked reliable")
    for name, case in cases().items():
        rows = {"four schemes": coverage(case, particle_filter, schemes)}
        if len(case.states) == 1:
            rows["sqmc"] = coverage(
                case, particle_filter, (seed | {"method": "sqmc"} for seed in seeds)
            )
        rows["smoother"] = coverage(
            case, smooth, (seed | {"method": "bootstrap"} for seed in seeds)
        )
        for method, shares in rows.items():
            print(f"{name}, {method}: {', '.join(f'{share:.1%}' for share in shares)}", flush=True)


if __name__ == "__main__":
    main()
