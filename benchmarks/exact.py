"""The exact and the partly integrated filters, in the engine: `python -m benchmarks.exact`.

`filters` and `batch` time statsmodels in turn with ours, and stop if its log-likelihood differs.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine as smc
from benchmarks.harness import median_seconds
from benchmarks.rivals.running import available, require_agreement, run_rival
from benchmarks.series import add_data_option, find_case
from smc_engine.fitting.likelihood import Likelihood
from smc_engine.runtime.meter import Meter
from smc_engine.statespace.inputs import resolve_inputs

_ROUNDS, _BATCH = 3, 2000
_NILE = {"level_sd": 38, "noise_sd": 123, "start": 1100}
_TREND = [
    "h[0] ~ normal(-2, 0.5)",
    "g[0] ~ normal(-1, 0.5)",
    "trend[0] ~ normal(2, 1)",
    "h[t] ~ normal(h[t-1], 0.2)",
    "g[t] ~ normal(g[t-1], 0.2)",
    "trend[t] ~ normal(trend[t-1], exp(h[t] / 2))",
    "y[t] ~ normal(trend[t], exp(g[t] / 2))",
]


def _request(data: Path | None, name: str) -> dict[str, Any]:
    if name == "nile":
        series = {"y": smc.load_dataset("nile").series}
        return {"model": "local-level", "theta": _NILE, "series": series}
    request = find_case(data, name).request
    return request | {"series": {k: np.array(v, float) for k, v in request["series"].items()}}


def _rival_seconds(name: str, request: dict[str, Any], task: str) -> float:
    (series,) = request["series"].values()
    answer = run_rival(
        "statsmodels", workload=name, task=task, series=series, theta=request["theta"], repeats=21
    )
    ours = smc.particle_filter(**request).log_likelihood.value
    require_agreement(f"statsmodels' {name}", ours, answer["estimates"][0], 1e-7 * abs(ours))
    return float(answer["seconds"])


def filters(data: Path | None) -> None:
    if not available("statsmodels"):
        return
    print("| Model | statsmodels, ms | Ours, ms | Ratio | Planned beforehand, ms | Ratio |")
    print("|---" * 6 + "|")
    for name in "nile", "uk_drivers", "airline", "hamilton", "linear20", "linear80":
        request = _request(data, name)
        calls = partial(smc.particle_filter, **request), smc.particle_filter.plan(**request).run
        rounds = [
            [_rival_seconds(name, request, "filter"), *(median_seconds(call, 21) for call in calls)]
            for _ in range(_ROUNDS)
        ]
        theirs, *ours = 1e3 * np.median(rounds, axis=0)
        cells = " | ".join(f"{own:.2f} | {theirs / own:.2f}×" for own in ours)
        print(f"| {name} | {theirs:.2f} | {cells} |", flush=True)


def batch(data: Path | None) -> None:
    """The likelihoods of many values of theta at once, beside statsmodels' of one."""
    if not available("statsmodels"):
        return
    request, random = _request(data, "uk_drivers"), np.random.default_rng(1)
    inputs, theta = resolve_inputs(
        request["model"], request["theta"], request["series"], None, smc.TextLimits()
    )
    centre = [[theta[name]] for name in inputs.model.needed_parameters]
    thetas = centre * random.lognormal(0, 0.3, (len(centre), _BATCH))
    meter = Meter(smc.Control(), smc.Cost(0, 0))
    work = partial(Likelihood(inputs), thetas, np.zeros(_BATCH, bool), random, meter)
    rounds = [
        (median_seconds(work) / _BATCH, _rival_seconds("uk_drivers", request, "likelihood"))
        for _ in range(_ROUNDS)
    ]
    ours, theirs = 1e6 * np.median(rounds, axis=0)
    print(
        f"uk_drivers, in a batch of {_BATCH:,} values of theta on {smc.get_threads()} thread(s): "
        f"{ours:.1f} µs a likelihood; statsmodels' loglike {theirs:.0f} µs: {theirs / ours:.1f}×"
    )


def growth() -> None:
    theta = smc.built_in_example("structural")["theta"]
    for steps in 1000, 10_000, 100_000:
        series = smc.simulate("structural", theta, steps, seed=1).series
        each = [
            1e6 * median_seconds(partial(function, "structural", theta, series), 3) / steps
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
            products.append((float(np.var(logs, ddof=1)), median_seconds(run, 9)))
        (plain, plain_time), (partly, partly_time) = products
        print(
            f"trend with two volatilities, series {data_seed}: {plain / partly:.1f}× less variance in "
            f"{partly_time / plain_time:.1f}× the time: {plain * plain_time / partly / partly_time:.1f}×"
        )


def main() -> None:
    parts: dict[str, Callable[[Path | None], None]] = {
        "filters": filters,
        "batch": batch,
        "growth": lambda _: growth(),
        "volatilities": lambda _: two_volatilities(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    add_data_option(parser)
    arguments = parser.parse_args()
    smc.load_kernels()
    for name in arguments.only:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
