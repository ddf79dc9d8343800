"""Tempering on targets whose mass is hard to reach: `python -m benchmarks.hidden_mass`.

Each line gives the errors of log Z over the seeds, and how many answers were marked reliable.
"""

import argparse
import math
import time
from typing import Any

import numpy as np

import smc_engine

_LOG_2PI = math.log(2 * math.pi)


def _request(log_density: str, dimension: int, sd: float = 5) -> dict[str, Any]:
    proposal = {"family": "normal", "mean": 0, "sd": sd}
    return {"target": {"log_density": log_density}, "proposal": proposal, "D": dimension}


def bumps(dimension: int, *parts: tuple[float, float, float]) -> tuple[dict[str, Any], float]:
    """Normal modes, each with its mass, its place on the diagonal and its sd."""
    terms = (
        f"{m} * exp(-sum((x - {at})^2) / (2 * {sd}^2)) / {sd}^{dimension}" for m, at, sd in parts
    )
    mass = sum(part[0] for part in parts)
    return _request(f"log({' + '.join(terms)})", dimension), dimension / 2 * _LOG_2PI + math.log(
        mass
    )


def funnel(dimension: int) -> tuple[dict[str, Any], float]:
    """Neal's: the first coordinate is the others' log variance."""
    text = f"-x[0]^2 / 18 - sum(x[1:]^2) * exp(-x[0]) / 2 - {dimension - 1} * x[0] / 2"
    return _request(text, dimension), dimension / 2 * _LOG_2PI + math.log(3)


def long_tails(dimension: int) -> tuple[dict[str, Any], float]:
    """Laplace coordinates. Of many, one is usually further out than a normal's ever is."""
    return _request("-sum(abs(x))", dimension, sd=3), dimension * math.log(2)


def _boxed() -> tuple[dict[str, Any], float]:
    request, exact = bumps(15, (0.8, 1, 0.5), (0.2, -1, 0.25))
    request["target"]["log_density"] += " + log(all(abs(x) <= 5))"
    return request | {"proposal": {"family": "uniform", "low": -5, "high": 5}}, exact


def _scattered(count: int, dimension: int) -> tuple[dict[str, Any], float]:
    random = np.random.default_rng(0)
    components = [
        {"family": "normal", "mean": random.normal(0, 4, dimension).tolist(), "sd": sd}
        for sd in np.geomspace(0.02, 1, count).tolist()
    ]
    target = {"family": "mixture", "weights": [1] * count, "components": components}
    return _request("", dimension) | {"target": target}, 0.0


_GROUPS = "-x[0]^2 / 8 - x[1]^2 / 50 - sum((x[2:] - x[1])^2) * exp(-2 * x[0]) / 2 - 8 * x[0]"
_RIDGE = "-x[0]^2 / 200 - (x[1] + 0.03 * x[0]^2 - 3)^2 / 2 - sum(x[2:]^2) / 2"
_TWO_FUNNELS = (
    "-sum(x[:2]^2) / 18 - sum(x[2:6]^2) * exp(-x[0]) / 2 - sum(x[6:]^2) * exp(-x[1]) / 2"
    " - 2 * sum(x[:2])"
)
# Each request with its exact log Z.
TARGETS = {
    "15-D, twice as narrow": _boxed(),
    "10-D, 3 times as narrow": bumps(10, (0.5, 3, 1), (0.5, -3, 1 / 3)),
    "10-D, 100 times as narrow": bumps(10, (0.5, 3, 1), (0.5, -3, 0.01)),
    "50-D, three modes": bumps(50, (0.5, 2, 1), (0.3, -2, 0.5), (0.2, 0, 0.2)),
    "spike within a slab": bumps(8, (0.5, 1, 2), (0.5, 1, 0.01)),
    "beyond the proposal": bumps(3, (0.5, 0, 1), (0.5, 40, 1)),
    "20 scattered modes": _scattered(20, 5),
    "60 scattered modes": _scattered(60, 3),
    "64 wells": (_request("-sum((abs(x) - 3)^2) * 2", 6), 6 * (_LOG_2PI / 2)),
    "funnel, 10-D": funnel(10),
    "funnel, 30-D": funnel(30),
    "funnel about a mean": (_request(_GROUPS, 10), 5 * _LOG_2PI + math.log(10)),
    "two funnels": (_request(_TWO_FUNNELS, 10), 5 * _LOG_2PI + math.log(9)),
    "long tails, 100-D": long_tails(100),
    "skewed, 50-D": (_request("sum(x - exp(x))", 50, sd=3), 0.0),
    "ridge, 10-D": (_request(_RIDGE, 10, sd=10), 5 * _LOG_2PI + math.log(10)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="", help="part of a target's name")
    arguments = parser.parse_args()
    smc_engine.load_kernels()
    for name, (request, exact) in TARGETS.items():
        if arguments.only not in name:
            continue
        started = time.process_time()
        results = [
            smc_engine.normalizing_constant(**request, method="tempering", seed=seed)
            for seed in range(arguments.seeds)
        ]
        errors, ses = np.transpose([(r.log_Z.value - exact, r.log_Z.se) for r in results])
        codes = {problem.code for r in results for problem in r.diagnostics.problems}
        print(
            f"{name}: mean error {errors.mean():+.4f}, se {ses.mean():.4f}, "
            f"worst {np.abs(errors / ses).max():.1f} se, "
            f"{sum(r.diagnostics.reliable for r in results)} of {len(results)} reliable, "
            f"{(time.process_time() - started) / len(results):.2f} core-seconds each",
            *sorted(codes),
            flush=True,
        )


if __name__ == "__main__":
    main()
