"""The product beside its rivals, timed in turn in one run: `python -m benchmarks.peers PEERS`.

PEERS is the folder with the rivals' `run` script and their two series. Each figure is the median
over the rounds, and a ratio above 1 means that the product is faster.
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine
from benchmarks.harness import Client, median_seconds, run_peer, serving
from smc_engine.studies.tasks import TASKS

MODELS = {
    "sv": [
        "x[0] ~ normal(0, 0.8)",
        "x[t] ~ normal(0.98 * x[t-1], 0.16)",
        "y[t] ~ normal(0, 0.7 * exp(x[t] / 2))",
    ],
    "growth": [
        "x[0] ~ normal(0, sqrt(5))",
        "x[t] ~ normal(0.5 * x[t-1] + 25 * x[t-1] / (1 + x[t-1]^2) + 8 * cos(1.2 * t), sqrt(10))",
        "y[t] ~ normal(0.05 * x[t]^2, 1)",
    ],
}
_STANDARD = {"family": "normal", "mean": 0, "sd": 1}
_BOX = {"target": {"log_density": "log(0 <= x <= 4)"}, "proposal": _STANDARD}
_WIDE = {"target": _STANDARD, "proposal": _STANDARD | {"sd": 2}, "D": 1000, "N": 10_000}
# A workload, its N, how the product is called, a way to time that, and the rivals.
Row = tuple[str, int, str, Callable[[], float], tuple[str, ...]]


def _repeats(count: int) -> int:
    return 101 if count <= 500 else 11 if count <= 10_000 else 3


def _rows(folder: Path, client: Client) -> Iterator[Row]:
    for workload, model in MODELS.items():
        series = np.loadtxt(folder / f"{workload}500.csv")
        for count in 500, 10_000, 100_000:
            request: dict[str, Any] = {"model": model, "N": count, "ess_threshold": 1}
            body = request | {"series": series.tolist()}
            through_http = functools.partial(client.seconds, "filter", body, _repeats(count))
            yield workload, count, "HTTP", through_http, ("jax-tuned", "particles", "blackjax")
            if count == 500:
                call = functools.partial(smc_engine.particle_filter, series=series, **request)
                yield (
                    workload,
                    count,
                    "engine",
                    functools.partial(median_seconds, call, 101),
                    ("jax-tuned",),
                )
    rivals, task = ("jax-tuned", "scipy"), "importance-sampling"
    yield "is", 10**7, "HTTP", lambda: client.seconds(task, _BOX | {"N": 10**7}, 11), rivals
    yield "is_hd", 10_000, "HTTP", lambda: client.seconds(task, _WIDE, 11), rivals
    replicate = functools.partial(smc_engine.study, task, _BOX | {"N": 100}, replicates=8000)
    yield "is_rep", 100, "engine", lambda: median_seconds(replicate, 51), rivals
    # The rivals stop at each run's estimates; a study also sorts and summarizes five of them.
    runs = TASKS[task](_BOX | {"N": 100}, 8000, 1, smc_engine.TextLimits()).plan
    yield "is_rep", 100, "engine, runs alone", lambda: median_seconds(runs.run, 51), rivals


def error_seconds(client: Client, body: dict[str, Any], exact: float, seeds: int) -> float:
    """The log-likelihood's mean squared error × the time through HTTP."""
    answers = (client.post("filter", body | {"seed": seed}) for seed in range(seeds))
    errors = np.array([answer["log_likelihood"]["value"] for answer in answers]) - exact
    square, seconds = float(np.mean(errors**2)), client.seconds("filter", body, 11)
    print(f"  {body.get('method', 'auto')}: RMSE {square**0.5:.4f} in {seconds:.3f} s", flush=True)
    return square * seconds


def _accuracy_per_second(folder: Path, client: Client, data: Path, exact: float) -> None:
    """Squared error × time, which for the rival is the same at any N."""
    rival = run_peer(folder, "jax-tuned", "sv", 10_000, 100, data)
    theirs = (rival["loglik_sd"] ** 2 + (rival["loglik"] - exact) ** 2) * rival["median_s"]
    body = {"model": MODELS["sv"], "series": np.loadtxt(data).tolist(), "report": []}
    for options in {}, {"method": "sqmc", "N": 40_000}:
        ours = error_seconds(client, body | options, exact, 100)
        print(f"Accuracy per second against jax-tuned: {theirs / ours:,.0f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", help="workloads")
    parser.add_argument("--returns", type=Path, help="a series for accuracy per second,")
    parser.add_argument("--exact", type=float, help="and its exact log-likelihood under `sv`")
    arguments = parser.parse_args()
    smc_engine.load_kernels()
    with serving() as server:
        client = Client(server)
        for workload, count, way, time_ours, rivals in _rows(arguments.peers, client):
            if arguments.only is not None and workload not in arguments.only:
                continue
            times: dict[str, list[float]] = {name: [] for name in ("ours", *rivals)}
            for _ in range(arguments.rounds):
                times["ours"].append(time_ours())
                for rival in rivals:
                    repeats = (
                        min(_repeats(count), 21) if rival == "jax-tuned" or count <= 500 else 2
                    )
                    times[rival].append(
                        run_peer(arguments.peers, rival, workload, count, repeats)["median_s"]
                    )
            ours, *theirs = map(statistics.median, times.values())
            ratios = [
                f"{name} {1000 * t:,.1f} ms = {t / ours:.2f}×"
                for name, t in zip(rivals, theirs, strict=True)
            ]
            print(
                f"{workload}, N = {count:,}, {way}: {1000 * ours:,.2f} ms; {'; '.join(ratios)}",
                flush=True,
            )
        if arguments.returns:
            _accuracy_per_second(arguments.peers, client, arguments.returns, arguments.exact)


if __name__ == "__main__":
    main()
