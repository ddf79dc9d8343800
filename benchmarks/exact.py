"""Times the exact and the partly integrated filters, in the engine.

`python -m benchmarks.exact [PUBLISHED PEERS] [--only PART...]`. With the folder of published data and
the one that holds the rivals' `run` script, it also times statsmodels, in turn with ours.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine as smc
from benchmarks.published.cases import load_case
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.results import Array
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

# The rivals' script times no likelihood alone, so this runs in the environment that it installs.
_LOGLIKE = """
import json, statistics, sys, timeit
import statsmodels.api as sm
series, parameters = json.load(sys.stdin)
model = sm.tsa.UnobservedComponents(series, "llevel", freq_seasonal=[{"period": 12}])
print(statistics.median(timeit.repeat(lambda: model.loglike(parameters), number=1, repeat=101)))
"""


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


def _rival(peers: Path, workload: str, repeats: int) -> Any:
    command = [str(peers / "run"), "statsmodels", workload, "1", str(repeats)]
    return json.loads(subprocess.check_output(command))


def filters(published: Path, peers: Path) -> None:
    print("| Model | Ours, ms | planned beforehand | statsmodels, ms | Ratio |")
    print("|---|---|---|---|---|")
    for workload in "level", "seasonal", "airline", "regimes", "linear20", "linear80":
        request, rounds = _request(published, workload), []
        whole, plan = partial(smc.particle_filter, **request), smc.particle_filter.plan(**request)
        for _ in range(_ROUNDS):
            rival = _rival(peers, workload, 5 if workload == "regimes" else 21)["median_s"]
            rounds.append((seconds(whole), seconds(plan.run), rival))
        ours, planned, theirs = 1e3 * np.median(rounds, axis=0)
        print(
            f"| {workload} | {ours:.2f} | {planned:.2f} | {theirs:.2f} | {theirs / ours:.2f}× |",
            flush=True,
        )


def _rival_loglike(series: Array, parameters: list[float]) -> float:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    python = Path(os.environ.get("SMC_PEERS") or cache / "smc-peers", "statsmodels/bin/python")
    given, threads = json.dumps([series.tolist(), parameters]), {"OPENBLAS_NUM_THREADS": "1"}
    command = [str(python), "-c", _LOGLIKE]
    return float(subprocess.check_output(command, input=given, text=True, env=os.environ | threads))


def batch(published: Path, peers: Path) -> None:
    """The likelihoods of many values of theta at once, beside statsmodels' of one."""
    request, random = _request(published, "seasonal"), np.random.default_rng(1)
    data, theta = resolve_inputs(
        request["model"], request["theta"], request["series"], None, smc.TextLimits()
    )
    centre = [[theta[name]] for name in data.model.needed_parameters]
    thetas = centre * random.lognormal(0, 0.3, (len(centre), _BATCH))
    meter = Meter(smc.Control(), smc.Cost(0, 0))
    work = partial(Likelihood(data), thetas, np.zeros(_BATCH, bool), random, meter)
    fitted = _rival(peers, "seasonal", 1)["parameters"]
    rounds = [
        (seconds(work, 5) / _BATCH, _rival_loglike(data.columns["y"], fitted))
        for _ in range(_ROUNDS)
    ]
    ours, theirs = 1e6 * np.median(rounds, axis=0)
    print(
        f"seasonal, in a batch of {_BATCH:,} values of theta on {smc.get_threads()} thread(s): "
        f"{ours:.1f} µs a likelihood; statsmodels' loglike {theirs:.0f} µs: {theirs / ours:.1f}×"
    )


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="PUBLISHED PEERS")
    parser.add_argument("--only", nargs="+", metavar="PART")
    arguments = parser.parse_args()
    if len(arguments.folders) not in (0, 2):
        parser.error("give both folders, or neither")
    parts: dict[str, Callable[[], None]] = {}
    if arguments.folders:
        parts = {part.__name__: partial(part, *arguments.folders) for part in (filters, batch)}
    parts |= {"growth": growth, "volatilities": two_volatilities}
    if not parts.keys() >= set(names := arguments.only or parts):
        parser.error(f"the parts are {', '.join(parts)}")
    smc.load_kernels()
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
