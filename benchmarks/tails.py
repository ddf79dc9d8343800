"""Value at risk and shortfall against the grid, and the cost of `draws`: `python -m benchmarks.tails`."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from smc_engine import Array, load_dataset, particle_filter, simulate
from tests.oracles import VOLATILITY
from tests.risk import one_by_one, posterior_like, volatility_tail

_LEVEL, _DAYS = 0.01, 10
_RISK: dict[str, Any] = {"quantiles": [_LEVEL], "horizon": _DAYS, "cumulative": ["y"]}
_MEASURES = ("1-day quantile", "1-day shortfall", "10-day quantile", "10-day shortfall")


def _cases(steps: int) -> dict[str, tuple[Array, dict[str, Any]]]:
    """Each has returns, and θ or its draws."""
    calm = simulate(theta=VOLATILITY, T=steps, seed=21).series["y"]
    storm = np.r_[calm[:-3], np.array([-2.5, 3.5, -4.5]) * calm[-30:].std()]
    euro = {"theta": {"phi": 0.95, "sigma": 0.17, "beta": 0.39}}
    return {
        "simulated": (calm, {"theta": VOLATILITY}),
        "eur-sek": (load_dataset("eur-sek").series[-steps:], euro),
        "after three large returns": (storm, {"theta": VOLATILITY}),
        "sqmc": (calm, {"theta": VOLATILITY, "method": "sqmc"}),
        "4 draws": (calm, {"draws": posterior_like(4, 1)}),
        "1,000 draws": (calm, {"draws": posterior_like(1000, 2)}),
        "1,000 draws, after three large returns": (storm, {"draws": posterior_like(1000, 2)}),
    }


def _coverage(name: str, series: Array, arguments: dict[str, Any], seeds: int) -> None:
    thetas = one_by_one(arguments["draws"]) if "draws" in arguments else [arguments["theta"]]
    exact = np.ravel([volatility_tail(series, thetas, days, _LEVEL) for days in (1, _DAYS)])
    found, reliable = np.empty((seeds, len(exact), 2)), 0
    for seed in range(seeds):
        result = particle_filter(series=series, **arguments, **_RISK, report=[], seed=seed)
        assert result.forecast
        assert result.forecast_cumulative
        parts = (vars(result.forecast["y"]), 0), (vars(result.forecast_cumulative["y"]), -1)
        found[seed] = [
            [part[field][_LEVEL][step], part[f"{field}_se"][_LEVEL][step]]
            for part, step in parts
            for field in ("quantiles", "shortfall")
        ]
        reliable += result.diagnostics.reliable
    print(f"{name}: {reliable / seeds:.0%} marked reliable")
    errors, se = found[..., 0] / exact - 1, found[..., 1] / np.abs(exact)
    for k, measure in enumerate(_MEASURES):
        print(
            f"  {measure:17} {exact[k]:8.4f}  se {se[:, k].mean():.2%}  sd {errors[:, k].std():.2%}"
            f"  bias {errors[:, k].mean():+.2%}  covered {(abs(errors) <= 2 * se)[:, k].mean():.1%}",
            flush=True,
        )


def _seconds(action: Callable[[], object]) -> float:
    """Of the processor, at best."""
    times = []
    for _ in range(4):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def _cost(model: str, draws: dict[str, Array], **fixed: float) -> None:
    request: dict[str, Any] = {"model": model, "series": "eur-sek", "seed": 1} | _RISK
    theta = {name: float(values.mean()) for name, values in draws.items()} | fixed
    one = _seconds(lambda: particle_filter(theta=theta, **request))
    many = _seconds(lambda: particle_filter(theta=theta, draws=draws, **request))
    print(f"{model}: one θ {1e3 * one:.1f} ms, 1,000 draws {1e3 * many:.1f} ms, {many / one:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400, help="0 leaves the coverage out")
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--only", default="", help="part of a case's name")
    options = parser.parse_args()
    for name, (series, arguments) in _cases(options.steps).items():
        if options.seeds and options.only in name:
            _coverage(name, series, arguments, options.seeds)
    if not options.only:
        spread = np.random.default_rng(3).lognormal(0, 0.1, (2, 1000))
        _cost("stochastic-volatility", posterior_like(1000, 2) | {"beta": 0.39 * spread[0]})
        _cost("garch", {"omega": 0.005 * spread[0], "alpha": 0.04 * spread[1]}, beta=0.92)
        _cost("local-level", {"level_sd": 0.01 * spread[0], "noise_sd": 0.4 * spread[1]}, start=0)


if __name__ == "__main__":
    main()
