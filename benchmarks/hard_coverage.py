"""Default settings on hard data, against a grid: `python -m benchmarks.hard_coverage [SEEDS] [CASE...]`.

For each way to call the engine: the share of runs whose ±2 se holds the log-likelihood, the share of
means that theirs holds, the runs marked reliable, and those both reliable and outside.
"""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from smc_engine import particle_filter, smooth
from tests.hard_cases import HARD

_STEPS = 160
WAYS: dict[str, tuple[Callable[..., Any], dict[str, Any], str]] = {
    "filter": (particle_filter, {"report": ["x"]}, "filtered"),
    "likelihood": (particle_filter, {"report": []}, ""),
    "smoother": (smooth, {"report": ["x"]}, "smoothed"),
}


def measure(case: Any, way: str, seeds: Iterable[int]) -> str:
    (compute, options, field), exact, runs, hits = WAYS[way], case.exact, [], []
    started = time.process_time()
    for seed in seeds:
        result = compute(**case.arguments, **options, seed=seed)
        estimate, reliable = result.log_likelihood, result.diagnostics.reliable
        error = estimate.value - exact.log_likelihood
        inside = abs(error) <= 2 * estimate.se
        runs.append([inside, reliable, reliable and not inside, error**2, result.N])
        if field:
            summary = getattr(result, field)["x"]
            hits.append(abs(summary.mean - getattr(exact, field)[:, 0]) <= 2 * summary.se)
    inside, reliable, misled, square, count = np.mean(runs, axis=0)
    means = (
        f"means {np.mean(hits):.1%} (worst step {np.mean(hits, axis=0).min():.0%}), "
        if hits
        else ""
    )
    return (
        f"likelihood {inside:.1%}, {means}reliable {reliable:.1%}, reliable and outside {misled:.1%}; "
        f"RMSE {square**0.5:.3g}, N {count:,.0f}, {(time.process_time() - started) / len(runs):.2f} s"
    )


def main() -> None:
    seeds = int(sys.argv[1]) if sys.argv[1:] else 200
    for name in sys.argv[2:] or HARD:
        case = HARD[name](_STEPS)
        for way in WAYS:
            print(f"{name}, {way}: {measure(case, way, range(seeds))}", flush=True)


if __name__ == "__main__":
    main()
