"""Maximum likelihood through HTTP, with default settings: `python -m benchmarks.maxima FOLDER CHECK`.

`seeds` compares each known maximum with the answers over several seeds, `peers` times TMB,
statsmodels and SciPy in turn with ours, and `measles` searches from starts that are 30% off. FOLDER
holds `published/`, `failing/`, `data/` and `peers/`. The exit status is 1 if a maximum is missed.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special

import smc_engine as smc
from benchmarks.fitting import gap_to_maximum
from benchmarks.harness import Client, median_seconds, run_peer, serving
from benchmarks.published.cases import load_case

Json = dict[str, Any]
_RETURNS = "data/seOMXlogreturns2012to2014.csv"
_TOLERANCE = 0.1
_MEASLES_PRIORS = [
    "R0 ~ lognormal(3, 2)",
    "amplitude ~ uniform(0, 1)",
    "rho ~ uniform(0, 1)",
    "psi ~ lognormal(-2, 2)",
    "sigmaSE ~ lognormal(-2, 2)",
    "iota ~ lognormal(0, 2)",
]
_MEASLES_GOAL = -3803


@dataclass(frozen=True)
class Known:
    request: Json
    gap: Callable[
        [Client, Json], tuple[float, float]
    ]  # of an answer below the maximum, and its error


def _filtered(client: Client, request: Json, theta: Json, particles: int) -> tuple[float, float]:
    """The log-likelihood from a run of its own, so that a fit does not mark its own work."""
    body = {"model": request["model"], "series": request["series"], "theta": theta, "seed": 1}
    found = client.post("filter", body | {"report": [], "N": particles})["log_likelihood"]
    return found["value"], found["se"]


def _below(request: Json, best: float, error: float = 0, particles: int = 20_000) -> Known:
    def gap(client: Client, answer: Json) -> tuple[float, float]:
        value, se = _filtered(client, request, answer["theta"], particles)
        return best - value, math.hypot(se, error)

    return Known(request, gap)


def _published(folder: Path, name: str, best: float | None = None) -> Known:
    """Without `best`, the maximum is the source's, or else at least its value at the source's θ."""
    case = load_case(folder / "published", name)
    request = case.request | {"theta": case.theta if case.task == "fit" else None}
    return _below(request, best or case.maximum or case.answer, case.error)


def _failing(folder: Path, name: str) -> Known:
    case = json.loads((folder / "failing" / f"{name}.json").read_text("utf-8"))
    request = case["request"]
    return _below(request, case["expected"].get("log_likelihood") or _best_frequency(request))


def _best_frequency(request: Json) -> float:
    """Least squares at each frequency of a fine grid."""
    x, y = (np.array(request["series"][name]) for name in "xy")
    angles = np.arange(1e-3, 20, 2e-4)[:, None] * x
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    pulls = waves @ y
    explained = pulls[:, None] @ np.linalg.solve(waves @ waves.swapaxes(1, 2), pulls[:, :, None])
    return float(-2 * (y @ y - explained.max()) - len(y) * math.log(0.5 * math.sqrt(2 * math.pi)))


def _volatility(series: smc.Array) -> Known:
    request = {"model": "stochastic-volatility", "series": series.tolist()}
    return Known(request, lambda _, answer: (gap_to_maximum(series, answer["theta"]), 0.0))


def _long_returns() -> smc.Array:
    return smc.simulate(theta=[0.98, 0.16, 0.7], T=5000, seed=1).series["y"]


def _logistic(folder: Path) -> Callable[[], Any]:
    """SciPy's default search for German credit's maximum, from zeros."""
    series = load_case(folder / "published", "german_credit").series
    table, signs = np.array(series["X"]), 2 * np.array(series["y"]) - 1
    return partial(
        optimize.minimize, lambda b: -special.log_expit(signs * (table @ b)).sum(), np.zeros(25)
    )


CASES: dict[str, Callable[[Path], Known]] = {
    **{
        name: partial(_failing, name=name)
        for name in ("hamilton-mle", "billions-mle", "zero-noise-mle", "frequency")
    },
    **{
        name: partial(_published, name=name)
        for name in (
            *("uk_drivers", "airline", "gompertz", "hamilton"),
            *("van_drivers", "three_rates", "ricker", "consett"),
        )
    },
    "german_credit": lambda folder: _published(folder, "german_credit", -_logistic(folder)().fun),
    "omx": lambda folder: _volatility(np.loadtxt(folder / _RETURNS)),
    "5000-days": lambda _: _volatility(_long_returns()),
}
# Ours, and the peer's workload.
_RIVALS = {
    "omx": ("tmb", "sv"),
    "5000-days": ("tmb", "sv"),
    "three_rates": ("tmb", "sv3"),
    "uk_drivers": ("statsmodels", "seasonal"),
    "airline": ("statsmodels", "airline"),
    "hamilton": ("statsmodels", "regimes"),
}


def _fit(client: Client, request: Json, seed: int) -> tuple[Json, float]:
    body, started = request | {"method": "mle", "seed": seed}, time.perf_counter()
    return client.post("fit", body), time.perf_counter() - started


def _typical_seconds(client: Client, request: Json, seeds: range) -> float:
    """The median over seeds, after one fit that is not timed."""
    return statistics.median([_fit(client, request, seed)[1] for seed in (len(seeds), *seeds)][1:])


def check_seeds(client: Client, folder: Path, names: list[str], seeds: range) -> bool:
    print("| Case | Right | Reliable | Worst gap | Median seconds |\n|---|---|---|---|---|")
    missed = False
    for name in names or CASES:
        known = CASES[name](folder)
        answers, times = zip(*(_fit(client, known.request, seed) for seed in seeds), strict=True)
        gaps, errors = np.transpose([known.gap(client, answer) for answer in answers])
        right = int(np.sum(gaps < _TOLERANCE + 2 * errors))
        reliable = sum(answer["diagnostics"]["reliable"] for answer in answers)
        row = f"{right} | {reliable} | {gaps.max():.4f} ± {errors[gaps.argmax()]:.2f}"
        print(f"| {name} | {row} | {statistics.median(times):.3f} |", flush=True)
        missed |= min(right, reliable) < len(seeds)
    return missed


def time_peers(client: Client, folder: Path, names: list[str], seeds: range) -> bool:
    def report(name: str, ours: float, peer: str, theirs: float) -> None:
        print(f"| {name} | {ours:.4f} | {peer} | {theirs:.4f} | {theirs / ours:.2f}× |", flush=True)

    print("| Case | Ours, s | Peer | Its time, s | Ratio |\n|---|---|---|---|---|")
    for name in names or _RIVALS:
        request, (peer, workload) = CASES[name](folder).request, _RIVALS[name]
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, "returns.csv")] * (workload == "sv")
            for file in files:
                np.savetxt(file, request["series"])
            theirs = run_peer(folder / "peers", peer, workload, 1, 3, *files)["fit_s"]
        report(name, _typical_seconds(client, request, seeds), peer, theirs)
    if not names:
        request = CASES["german_credit"](folder).request | {"start": {"b": [0] * 25}}
        ours = client.seconds("fit", request | {"method": "mle", "seed": 1})
        report("german_credit, from zeros", ours, "scipy", median_seconds(_logistic(folder)))
        nile = _typical_seconds(client, {"model": "local-level", "series": "nile"}, seeds)
        report("nile", nile, "the goal", 0.02)
    return False


def search_measles(client: Client, folder: Path, names: list[str], seeds: range) -> bool:
    case, missed = load_case(folder / "published", "measles"), False
    free = [line.split()[0] for line in _MEASLES_PRIORS]
    for seed in seeds:
        factors = np.random.default_rng(seed).choice([0.7, 1.3], len(free))
        request = case.request | {
            "theta": {name: value for name, value in case.theta.items() if name not in free},
            "start": {name: case.theta[name] * k for name, k in zip(free, factors, strict=True)},
            "prior": _MEASLES_PRIORS,
        }
        answer, seconds = _fit(client, request, seed)
        value, se = _filtered(client, request, answer["theta"], 50_000)
        problems = [problem["code"] for problem in answer["diagnostics"]["problems"]]
        print(f"seed {seed}: {value:.1f} ± {se:.1f} in {seconds:.0f} s {problems}", flush=True)
        missed |= value < _MEASLES_GOAL
    return missed


def main() -> None:
    checks = {"seeds": check_seeds, "peers": time_peers, "measles": search_measles}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--only", nargs="*", choices=CASES, default=[])
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    with serving(max_direct_seconds=3600) as server:  # measles is past the usual limit
        check, seeds = checks[arguments.check], range(arguments.seeds)
        sys.exit(check(Client(server), arguments.folder, arguments.only, seeds))


if __name__ == "__main__":
    main()
