"""Default settings on real hard data: `python -m benchmarks.hard_data FOLDER [SEEDS] [CASE...]`.

FOLDER holds `data/`, `failing/`, `published/` and `peers/`. With one state, every filtered and smoothed
step is compared with a grid; otherwise the log-likelihood with the published one.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.hard_coverage import WAYS, measure
from benchmarks.published.cases import load_case
from smc_engine import Array, particle_filter
from tests.hard_cases import Hard, growth_of, normal

_MANY_STATES = "lorenz96", "three_rates", "van_drivers", "ricker", "consett", "measles"


def _autoregressive(
    request: dict[str, Any],
    start: float,
    phi: float,
    sd: float,
    weigh: Callable[[Array, int], Any],
    width: float,
) -> Any:
    return Hard(
        request["model"],
        request["theta"],
        request["series"],
        np.arange(-10, 12, width),
        lambda x: normal(x, 0, start),
        lambda new, old, t: normal(new, phi * old, sd),
        weigh,
    )


def _omx(returns: Array) -> Any:
    request = {"model": "stochastic-volatility", "theta": [0.98, 0.16, 0.7], "series": returns}
    return _autoregressive(
        request,
        0.16 / (1 - 0.98**2) ** 0.5,
        0.98,
        0.16,
        lambda x, t: normal(returns[t - 1], 0, 0.7 * np.exp(x / 2)),
        0.05,
    )


def one_state(folder: Path) -> Iterator[tuple[str, Any]]:
    returns, stationary = (
        np.loadtxt(folder / "data/seOMXlogreturns2012to2014.csv"),
        0.16 / (1 - 0.98**2) ** 0.5,
    )
    for crash in -22.9, 10, 60:
        yield f"omx{crash:+}", _omx(np.where(np.arange(len(returns)) == 249, crash, returns))
    jumps, sensor, tails = (
        json.loads((folder / f"failing/{name}.json").read_text())["request"]
        for name in ("jumps", "precise-second-sensor", "t-crash")
    )

    def jumping(x: Array, t: int) -> Any:
        y, variance = jumps["series"][t - 1], 0.81 * np.exp(x)
        return 0.995 * normal(y, 0, variance**0.5) + 0.005 * normal(y, -3, (variance + 16) ** 0.5)

    def sensed(x: Array, t: int) -> Any:
        y, v = (sensor["series"][name][t - 1] for name in "yv")
        return normal(y, 0, 0.7 * np.exp(x / 2)) * normal(v, -0.1 + 0.75 * x, 0.05)

    def heavy(x: Array, t: int) -> Any:
        return stats.t.pdf(tails["series"][t - 1], 8, 0, 0.75**0.5 * 0.9 * np.exp(x / 2))

    yield "jumps", _autoregressive(jumps, stationary, 0.98, 0.16, jumping, 0.05)
    yield "precise-second-sensor", _autoregressive(sensor, 1, 0.96, 0.2, sensed, 0.02)
    yield "t-crash", _autoregressive(tails, stationary, 0.98, 0.16, heavy, 0.05)
    thalamic = load_case(folder / "published", "thalamic").request
    yield (
        "thalamic",
        Hard(
            thalamic["model"],
            thalamic["theta"],
            thalamic["series"],
            np.arange(-20, 6, 0.08),
            lambda x: normal(x, 0, (0.89 / 0.99**2) ** 0.5),
            lambda new, old, t: normal(new, 0.99 * old, 0.11**0.5),
            lambda x, t: stats.binom.pmf(thalamic["series"]["y"][t - 1], 50, special.expit(x)),
        ),
    )
    yield "growth", growth_of(np.loadtxt(folder / "peers/growth500.csv"))


def main() -> None:
    folder, seeds, wanted = (
        Path(sys.argv[1]),
        int(sys.argv[2]) if sys.argv[2:] else 20,
        sys.argv[3:],
    )
    for name, case in one_state(folder):
        for way in WAYS if name in wanted or not wanted else ():
            print(
                f"{name} ({case.exact.log_likelihood:.3f}), {way}: {measure(case, way, range(seeds))}",
                flush=True,
            )
    for name in (name for name in _MANY_STATES if name in wanted or not wanted):
        published = load_case(folder / "published", name)
        for seed in range(min(seeds, 3)):
            started, result = time.process_time(), particle_filter(**published.request, seed=seed)
            estimate, verdict = (
                result.log_likelihood,
                "reliable" if result.diagnostics.reliable else "UNRELIABLE",
            )
            print(
                f"{name} ({published.answer}): {estimate.value:.3f} ± {estimate.se:.3f}, {verdict}, "
                f"{result.method}, N {result.N:,}, {time.process_time() - started:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
