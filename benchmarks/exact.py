"""Times the exact and the partly integrated filters, in the engine.

`python -m benchmarks.exact [PUBLISHED PEERS]`. With the folder of published data and the one that
holds the rivals' `run` script, it also times statsmodels, in turn with ours.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine as smc
from benchmarks.published.cases import load_case
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.runtime.meter import Meter
from smc_engine.statespace.inputs import resolve_inputs

_ROUNDS, _BATCH = 3, 2000
_WORKLOADS = {"seasonal": "uk_drivers", "regimes": "hamilton"}
_TREND = [
    "h[0] ~ normal(-2, 0.5)",
    "g[0] ~ normal(-1, 0.5)",
    "trend[0] ~ normal(2, 1)",
    "h[t] ~ normal(h[t-1], 0.2)",
    "g[t] ~ normal(g[t-1], 0.2)",
    "trend[t] ~ normal(trend[t-1], exp(h[t] / 2))",
    "y[t] ~ normal(trend[t], exp(g[t] / 2))",
]


def seconds(work: Callable[[], object], repeats: int = 21) -> float:
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _request(published: Path, workload: str) -> dict[str, Any]:
    if workload == "level":
        return {
            "model": "local-level",
            "theta": [38, 123, 1100],
            "series": smc.load_dataset("nile").series,
        }
    request = load_case(published, _WORKLOADS.get(workload, workload)).request
    return request | {"series": {k: np.array(v, float) for k, v in request["series"].items()}}


def against_statsmodels(published: Path, peers: Path) -> None:
    print(
        "| Model | Ours, ms | planned beforehand | statsmodels, ms | Ratio |\n|---|---|---|---|---|"
    )
    for workload in "level", "seasonal", "airline", "regimes", "linear20", "linear80":
        request, rounds = _request(published, workload), []
        for _ in range(_ROUNDS):
            command = [
                str(peers / "run"),
                "statsmodels",
                workload,
                "1",
                "5" if workload == "regimes" else "21",
            ]
            rival = json.loads(subprocess.check_output(command))["median_s"]
            whole, run = (
                partial(smc.particle_filter, **request),
                smc.particle_filter.plan(**request).run,
            )
            rounds.append((seconds(whole), seconds(run), rival))
        ours, planned, theirs = 1e3 * np.median(rounds, axis=0)
        print(
            f"| {workload} | {ours:.2f} | {planned:.2f} | {theirs:.2f} | {theirs / ours:.2f}× |",
            flush=True,
        )
    request = _request(published, "seasonal")
    data, theta = resolve_inputs(
        request["model"], request["theta"], request["series"], None, smc.TextLimits()
    )
    random, centre = (
        np.random.default_rng(1),
        [[theta[name]] for name in data.model.needed_parameters],
    )
    batch = centre * random.lognormal(0, 0.3, (len(centre), _BATCH))
    meter = Meter(smc.Control(), smc.Cost(0, 0))
    each = (
        seconds(partial(Likelihood(data), batch, np.zeros(_BATCH, bool), random, meter), 5) / _BATCH
    )
    print(f"seasonal, in a batch of {_BATCH:,} values of theta: {1e6 * each:.1f} µs a likelihood")


def growth() -> None:
    theta = smc.built_in_example("structural")["theta"]
    for steps in 1000, 10_000, 100_000:
        series = smc.simulate("structural", theta, steps, seed=1).series
        each = [
            1e6 * seconds(partial(function, "structural", theta, series), 3) / steps
            for function in (smc.particle_filter, smc.smooth)
        ]
        print(f"structural, T = {steps:,}: filter {each[0]:.1f} µs a step, smoother {each[1]:.1f}")


def two_volatilities(seeds: int = 100) -> None:
    """Variance × time of the log-likelihood, on several series."""
    for data_seed in range(5):
        series, products = smc.simulate(_TREND, None, 200, seed=data_seed).series, []
        for method in "bootstrap", "auto":
            run = partial(
                smc.particle_filter, _TREND, None, series, N=5000, method=method, report=[]
            )
            logs = [run(seed=seed).log_likelihood.value for seed in range(seeds)]
            products.append((float(np.var(logs, ddof=1)), seconds(run, 9)))
        (plain, plain_time), (partly, partly_time) = products
        print(
            f"trend with two volatilities, series {data_seed}: {plain / partly:.1f}× less variance in "
            f"{partly_time / plain_time:.1f}× the time: {plain * plain_time / partly / partly_time:.1f}×"
        )


if __name__ == "__main__":
    smc.load_kernels()
    if sys.argv[1:]:
        against_statsmodels(Path(sys.argv[1]), Path(sys.argv[2]))
    growth()
    two_volatilities()
