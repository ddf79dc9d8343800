"""Maximum likelihood through HTTP, with default settings: `python -m benchmarks.maxima [CHECK]`.

`peers`, the default, times TMB, statsmodels and SciPy in turn with ours, and `seeds` compares each
known maximum with the answers over several seeds. Published maxima need `--data`.
The exit status is 1 if a maximum is missed.
"""

import argparse
import json
import math
import statistics
import sys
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
from benchmarks.harness import Client, median_seconds, serving
from benchmarks.rivals.running import available, run_rival
from benchmarks.series import add_data_option, find_case, returns, simulated_returns

Json = dict[str, Any]
_TOLERANCE = 0.1


@dataclass(frozen=True)
class Known:
    request: Json
    gap: Callable[
        [Client, Json], tuple[float, float]
    ]  # of an answer below the maximum, and its error


def _filtered(
    client: Client, request: Json, theta: Json, particles: int = 20_000
) -> tuple[float, float]:
    """The log-likelihood from a run of its own, so that a fit does not mark its own work."""
    body = {"model": request["model"], "series": request["series"], "theta": theta, "seed": 1}
    found = client.post("filter", body | {"report": [], "N": particles})["log_likelihood"]
    return found["value"], found["se"]


def _below(request: Json, best: float, error: float = 0) -> Known:
    def gap(client: Client, answer: Json) -> tuple[float, float]:
        value, se = _filtered(client, request, answer["theta"])
        return best - value, math.hypot(se, error)

    return Known(request, gap)


def _published(folder: Path | None, name: str, best: float | None = None) -> Known:
    """Without `best`, the maximum is the source's, or else at least its value at the source's θ.

    That of a simulated series is where a search ends that starts at the true θ.
    """
    case = find_case(folder, name)
    request = case.request | {"theta": case.theta if case.task == "fit" else None}
    if best or folder:
        return _below(request, best or case.maximum or case.answer, case.error)

    def gap(client: Client, answer: Json) -> tuple[float, float]:
        reference, _ = _fit(client, request | {"start": case.theta}, 0)
        return _below(request, *_filtered(client, request, reference["theta"])).gap(client, answer)

    return Known(request, gap)


def _failing(folder: Path | None, name: str) -> Known:
    if not folder:
        sys.exit(f"{name} needs --data.")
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


def _logistic(folder: Path | None) -> Callable[[], Any]:
    """SciPy's default search for German credit's maximum, from zeros."""
    series = find_case(folder, "german_credit").series
    table, signs = np.array(series["X"]), 2 * np.array(series["y"]) - 1
    return partial(
        optimize.minimize, lambda b: -special.log_expit(signs * (table @ b)).sum(), np.zeros(25)
    )


_FAILING = "hamilton-mle", "billions-mle", "zero-noise-mle", "frequency"
CASES: dict[str, Callable[[Path | None], Known]] = {
    **{name: partial(_failing, name=name) for name in _FAILING},
    **{
        name: partial(_published, name=name)
        for name in (
            *("uk_drivers", "airline", "gompertz", "hamilton"),
            *("van_drivers", "three_rates", "ricker", "consett"),
        )
    },
    "german_credit": lambda folder: _published(folder, "german_credit", -_logistic(folder)().fun),
    "500-days": lambda folder: _volatility(returns(folder)),
    "5000-days": lambda _: _volatility(simulated_returns(5000)),
}
_RIVALS = dict.fromkeys(("500-days", "5000-days", "three_rates"), "tmb")
_RIVALS |= dict.fromkeys(("uk_drivers", "airline", "hamilton"), "statsmodels")


def _fit(client: Client, request: Json, seed: int) -> tuple[Json, float]:
    body, started = request | {"method": "mle", "seed": seed}, time.perf_counter()
    return client.post("fit", body), time.perf_counter() - started


def _typical_seconds(client: Client, request: Json, seeds: range) -> float:
    """The median over seeds, after one fit that is not timed."""
    return statistics.median([_fit(client, request, seed)[1] for seed in (len(seeds), *seeds)][1:])


def check_seeds(client: Client, folder: Path | None, names: list[str], seeds: range) -> bool:
    print("| Case | Right | Reliable | Worst gap | Median seconds |\n|---|---|---|---|---|")
    missed = False
    for name in names or [name for name in CASES if folder or name not in _FAILING]:
        known = CASES[name](folder)
        answers, times = zip(*(_fit(client, known.request, seed) for seed in seeds), strict=True)
        gaps, errors = np.transpose([known.gap(client, answer) for answer in answers])
        right = int(np.sum(gaps < _TOLERANCE + 2 * errors))
        reliable = sum(answer["diagnostics"]["reliable"] for answer in answers)
        row = f"{right} | {reliable} | {gaps.max():.4f} ± {errors[gaps.argmax()]:.2f}"
        print(f"| {name} | {row} | {statistics.median(times):.3f} |", flush=True)
        missed |= min(right, reliable) < len(seeds)
    return missed


def _rival_fit(client: Client, name: str, request: Json) -> tuple[float, tuple[float, float]]:
    """Its seconds, and the log-likelihood that it reaches. TMB's own is an approximation."""
    series = request["series"]
    (column,) = series.values() if isinstance(series, dict) else [series]
    if _RIVALS[name] == "tmb":
        answer = run_rival("tmb", series=column, repeats=3)
        return answer["seconds"], _filtered(client, request, answer["theta"])
    answer = run_rival("statsmodels", workload=name, task="fit", series=column, repeats=3)
    return answer["seconds"], (answer["estimates"][0], 0)


def time_peers(client: Client, folder: Path | None, names: list[str], seeds: range) -> bool:
    def missed(
        name: str, request: Json, peer: str, seconds: float, best: tuple[float, float]
    ) -> bool:
        ours = _typical_seconds(client, request, seeds)
        gap, error = _below(request, *best).gap(client, _fit(client, request, 0)[0])
        times = f"{ours:.4f} | {peer} | {seconds:.4f} | {seconds / ours:.2f}×"
        print(f"| {name} | {times} | {gap:+.3f} ± {error:.3f} |", flush=True)
        return gap > _TOLERANCE + 2 * error

    print("| Case | Ours, s | Rival | Its time, s | Ratio | Its maximum less ours |")
    print("|---" * 6 + "|")
    misses = []
    for name, peer in _RIVALS.items():
        if (name in names or not names) and available(peer):
            request = CASES[name](folder).request
            misses.append(missed(name, request, peer, *_rival_fit(client, name, request)))
    if "german_credit" in names or not names:
        request = CASES["german_credit"](folder).request | {"start": {"b": [0] * 25}}
        search = _logistic(folder)
        theirs = median_seconds(search), (-search().fun, 0)
        misses.append(missed("german_credit, from zeros", request, "scipy", *theirs))
    if not names:
        nile = _typical_seconds(client, {"model": "local-level", "series": "nile"}, seeds)
        print(f"| nile | {nile:.4f} | | | | |")
    return any(misses)


def main() -> None:
    checks = {"seeds": check_seeds, "peers": time_peers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=checks, default="peers")
    add_data_option(parser)
    parser.add_argument("--only", nargs="*", choices=CASES, default=[])
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    with serving() as server:
        check, seeds = checks[arguments.check], range(arguments.seeds)
        sys.exit(check(Client(server), arguments.data, arguments.only, seeds))


if __name__ == "__main__":
    main()
