"""Filters and importance sampling beside their rivals, timed in turn: `python -m benchmarks.peers`.

Each time is the median over the rounds, and a ratio above 1 means that the product is faster. The
run stops if a rival's estimates are not like ours. `--data` changes only `accuracy`.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx
import numpy as np

import smc_engine as smc
from benchmarks.harness import Client, median_seconds, serving
from benchmarks.rivals.driver import DIMENSION, REPLICATES
from benchmarks.rivals.running import available, require_same_estimate, run_rival
from benchmarks.series import add_data_option, returns
from smc_engine.studies.tasks import TASKS
from tests.hard_cases import Hard, normal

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
_WIDE = {"target": _STANDARD, "proposal": _STANDARD | {"sd": 2}, "D": DIMENSION}
_WORKLOADS = (*MODELS, "is", "is_hd", "is_rep", "accuracy")
_CHECKED_SEEDS = 12
_HEADING = """\
"httpx" is the time that an httpx client sees on a connection that it keeps alive, from encoding the
request to decoding the answer. "engine" is a call in Python. Rivals are called in their own process,
already compiled.
"""


@dataclass(frozen=True)
class Row:
    workload: str
    count: int
    way: str
    run: Callable[[int], float]  # from a seed to the log-likelihood, or log Z
    rivals: tuple[str, ...]
    repeats: int
    given: dict[str, Any] = field(default_factory=dict)  # to the rivals


def _post(client: httpx.Client, task: str, body: dict[str, Any], seed: int) -> float:
    answer = client.post(f"/v1/{task}", json=body | {"seed": seed}).raise_for_status().json()
    return float(answer["log_likelihood" if task == "filter" else "log_Z"]["value"])


def _filter(request: dict[str, Any], seed: int) -> float:
    return smc.particle_filter(**request, seed=seed).log_likelihood.value


def _filters(client: httpx.Client) -> Iterator[Row]:
    for workload, model in MODELS.items():
        series = smc.simulate(model, None, 500, seed=1).series["y"]
        row = partial(Row, workload, given={"series": series})
        for count, repeats in (500, 101), (10_000, 11), (100_000, 3):
            request = {"model": model, "N": count, "ess_threshold": 1, "series": series}
            send = partial(_post, client, "filter", request | {"series": series.tolist()})
            yield row(count, "httpx", send, ("jax-tuned", "particles", "blackjax"), repeats)
            if count == 500:
                yield row(count, "engine", partial(_filter, request), ("jax-tuned",), repeats)


def _samplers(client: httpx.Client) -> Iterator[Row]:
    rivals, task, small = ("jax-tuned", "scipy"), "importance-sampling", _BOX | {"N": 100}
    for workload, body, count in ("is", _BOX, 10**7), ("is_hd", _WIDE, 10_000):
        send = partial(_post, client, task, body | {"N": count})
        yield Row(workload, count, "httpx", send, rivals, 11)

    def study(seed: int) -> float:
        (cell,) = smc.study(task, small, replicates=REPLICATES, seed=seed).cells
        return math.log(cell.estimates["Z"].mean)

    yield Row("is_rep", 100, "engine", study, rivals, 51)
    # The rivals stop at each run's estimates; a study also sorts and summarizes five of them.
    plans = [
        TASKS[task](small, REPLICATES, s, smc.TextLimits()).plan for s in range(_CHECKED_SEEDS)
    ]

    def runs(seed: int) -> float:
        return math.log(plans[seed].run().values[0].mean())

    yield Row("is_rep", 100, "engine, runs alone", runs, rivals, 51)


def _compare(row: Row, rounds: int) -> str:
    estimates = [row.run(seed) for seed in range(_CHECKED_SEEDS)]
    rivals = [rival for rival in row.rivals if available(rival)]
    times: dict[str, list[float]] = {name: [] for name in ("ours", *rivals)}
    for _ in range(rounds):
        times["ours"].append(median_seconds(partial(row.run, 1), row.repeats))
        for rival in rivals:
            repeats = row.repeats if rival == "jax-tuned" or row.count == 500 else 2
            answer = run_rival(
                rival, workload=row.workload, N=row.count, repeats=repeats, **row.given
            )
            require_same_estimate(f"{rival}'s {row.workload}", estimates, answer["estimates"])
            times[rival].append(answer["seconds"])
    ours, *theirs = (1000 * statistics.median(seconds) for seconds in times.values())
    ratios = [
        f"{name} {t:,.1f} ms = {t / ours:.2f}×" for name, t in zip(rivals, theirs, strict=True)
    ]
    return "; ".join([f"{row.workload}, N = {row.count:,}, {row.way}: {ours:,.2f} ms", *ratios])


def error_seconds(client: Client, body: dict[str, Any], exact: float, seeds: int) -> float:
    """The log-likelihood's mean squared error × the time through HTTP."""
    answers = (client.post("filter", body | {"seed": seed}) for seed in range(seeds))
    errors = np.array([answer["log_likelihood"]["value"] for answer in answers]) - exact
    square, seconds = float(np.mean(errors**2)), client.seconds("filter", body, 11)
    print(f"  {body.get('method', 'auto')}: RMSE {square**0.5:.4f} in {seconds:.3f} s", flush=True)
    return square * seconds


def _accuracy_per_second(client: Client, series: smc.Array) -> None:
    """Squared error × time, which for the rival is the same at any N."""
    exact = Hard(
        MODELS["sv"],
        {},
        series,
        np.arange(-8, 8, 0.04),
        lambda x: normal(x, 0, 0.8),
        lambda new, old, t: normal(new, 0.98 * old, 0.16),
        lambda x, t: normal(series[t - 1], 0, 0.7 * np.exp(x / 2)),
    ).exact.log_likelihood
    rival = run_rival("jax-tuned", workload="sv", N=10_000, repeats=100, series=series)
    square = float(np.mean((np.array(rival["estimates"]) - exact) ** 2))
    print(f"Errors from a grid's log-likelihood, {exact:.4f}:")
    print(f"  jax-tuned: RMSE {square**0.5:.4f} in {rival['seconds']:.3f} s")
    body = {"model": MODELS["sv"], "series": series.tolist(), "report": []}
    for options in {}, {"method": "sqmc", "N": 40_000}:
        ours = error_seconds(client, body | options, exact, 100)
        print(f"    {square * rival['seconds'] / ours:,.0f}× jax-tuned's accuracy per second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_WORKLOADS, default=_WORKLOADS)
    add_data_option(parser)
    arguments = parser.parse_args()
    smc.load_kernels()
    print(_HEADING)
    with serving() as server, httpx.Client(base_url=server.url, timeout=60) as client:
        for row in (*_filters(client), *_samplers(client)):
            if row.workload in arguments.only:
                print(_compare(row, arguments.rounds), flush=True)
        if "accuracy" in arguments.only and available("jax-tuned"):
            _accuracy_per_second(Client(server), returns(arguments.data))


if __name__ == "__main__":
    main()
