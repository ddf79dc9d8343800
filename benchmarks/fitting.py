"""Times tempering through HTTP: `python -m benchmarks.fitting`. Also the volatility model on a grid."""

import math
import time
from typing import Any

import numpy as np
from scipy import optimize, special

from benchmarks.harness import Client, serving
from smc_engine.results import Array

_LOG_2PI = math.log(2 * math.pi)


def _case(log_density: str, sd: float, dimension: int) -> dict[str, Any]:
    proposal = {"family": "normal", "mean": 0, "sd": sd}
    return {"target": {"log_density": log_density}, "proposal": proposal, "D": dimension}


# Each request with its exact log Z.
INTEGRALS: dict[str, tuple[dict[str, Any], float]] = {
    "skewed": (
        {
            "target": {"log_density": "log(x) * 2 + log(1 - x) * 203 + log(30)"},
            "proposal": {"family": "uniform", "low": 0, "high": 1},
        },
        math.log(30) + float(special.betaln(3, 204)),
    ),
    "correlated": (
        _case("-x[0]^2 / 2 - sum((x[1:] - 0.9 * x[:-1])^2) / (2 * 0.19)", 3, 50),
        25 * _LOG_2PI + 24.5 * math.log(0.19),
    ),
    "two modes": (
        _case("log(0.8 * exp(-sum((x - 4)^2) / 2) + 0.2 * 2^10 * exp(-2 * sum((x + 4)^2)))", 5, 10),
        5 * _LOG_2PI,
    ),
    "banana": (
        _case("-x[0]^2 / 200 - (x[1] + 0.1 * x[0]^2 - 10)^2 / 2", 30, 2),
        _LOG_2PI + math.log(10),
    ),
    "D = 1000": (_case("-sum(x^2) / 2", 2, 1000), 500 * _LOG_2PI),
}


def grid_log_likelihood(series: Array, phi: float, sigma: float, beta: float) -> float:
    """The volatility model's, by quadrature over 7 stationary sds each way."""
    stationary = sigma / math.sqrt(1 - phi**2)
    grid, step = np.linspace(-7 * stationary, 7 * stationary, 160, retstep=True)

    def normal(offset: Array, sd: Array | float) -> Array:
        return np.asarray(np.exp(-0.5 * (offset / sd) ** 2) / (sd * math.sqrt(2 * math.pi)))

    moves, belief = (
        normal(grid - phi * grid[:, None], sigma) * step,
        normal(grid, stationary) * step,
    )
    total = 0.0
    for likelihood in normal(series[:, None], beta * np.exp(grid / 2)):
        belief = belief @ moves * likelihood
        total += math.log(mass := belief.sum())
        belief /= mass
    return total


def gap_to_maximum(series: Array, theta: dict[str, float]) -> float:
    def loss(point: Array) -> float:
        return -grid_log_likelihood(series, math.tanh(point[0]), *np.exp(point[1:]))

    start = np.array([math.atanh(theta["phi"]), math.log(theta["sigma"]), math.log(theta["beta"])])
    return loss(start) - float(optimize.minimize(loss, start, method="BFGS", tol=1e-2).fun)


def _timed(client: Client, task: str, **body: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return client.post(task, body), time.perf_counter() - started


def _tempering(client: Client) -> None:
    for name, (request, exact) in INTEGRALS.items():
        answer, seconds = _timed(
            client, "normalizing-constant", **request, method="tempering", seed=1
        )
        log_z, reliable = answer["log_Z"], answer["diagnostics"]["reliable"]
        print(
            f"tempering, {name}: error {log_z['value'] - exact:+.4f}, se {log_z['se']:.4f}, "
            f"{seconds:.2f} s, {'reliable' if reliable else 'unreliable'}"
        )


def main() -> None:
    with serving() as server:
        _tempering(Client(server))


if __name__ == "__main__":
    main()
