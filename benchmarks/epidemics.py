"""Maxima of likelihoods that have no guide: `python -m benchmarks.epidemics FOLDER CHECK`.

`measles` searches as a job, from starts that are 30% off. `exact` compares maxima and sds with those
of filters that sum over every state. FOLDER holds `published/`. The exit status is 1 on a miss.
"""

import argparse
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import smc_engine as smc
from benchmarks.deployment import Api
from benchmarks.harness import Server, serving
from benchmarks.published.cases import load_case
from smc_engine import Array

_MEASLES_PRIORS = {
    "R0": "lognormal(3, 2)",
    "amplitude": "uniform(0, 1)",
    "rho": "uniform(0, 1)",
    "psi": "lognormal(-2, 2)",
    "sigmaSE": "lognormal(-2, 2)",
    "iota": "lognormal(0, 2)",
}
_MEASLES_GOAL, _MEASLES_SECONDS = -3803, 600
_POPULATION, _FIRST_CASES = 120, 3  # small enough to list every state of the epidemic


def _cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def search_measles(folder: Path, seeds: range) -> bool:
    case, missed = load_case(folder / "published", "measles"), False
    fixed = {name: value for name, value in case.theta.items() if name not in _MEASLES_PRIORS}
    prior = [f"{name} ~ {law}" for name, law in _MEASLES_PRIORS.items()]
    print("| Seed | Long filter | Its own | Seconds | CPU | Progress | Problems | θ |")
    print("|---" * 8 + "|", flush=True)
    with serving() as server, Api(server) as api:
        for seed in seeds:
            factors = np.random.default_rng(seed).choice([0.7, 1.3], len(prior))
            start = {n: case.theta[n] * k for n, k in zip(_MEASLES_PRIORS, factors, strict=True)}
            request = {
                "theta": fixed,
                "start": start,
                "prior": prior,
                "method": "mle",
                "seed": seed,
            }
            started, used, shown = time.perf_counter(), _cpu_seconds(server), set()
            job = api.submit(case.request | request, "fit")
            while not (state := api.job(job))["finished_at"]:
                shown.add(state["progress"])
                time.sleep(2)
            seconds, used = time.perf_counter() - started, _cpu_seconds(server) - used
            answer = api.get(f"/v1/jobs/{job}/result").raise_for_status().json()
            long = {"theta": answer["theta"], "N": 50_000, "method": "bootstrap", "report": []}
            api.ended(job := api.submit(case.request | long | {"seed": 1000 + seed}), 3600)
            check = api.get(f"/v1/jobs/{job}/result").raise_for_status().json()
            heights = [a["log_likelihood"] for a in (check, answer)]
            cells = [
                *(f"{height['value']:.2f} ± {height['se']:.2f}" for height in heights),
                f"{seconds:.0f} | {used:.0f} | {len(shown)} values",
                ", ".join(problem["code"] for problem in answer["diagnostics"]["problems"]),
                ", ".join(f"{answer['theta'][name]:.3g}" for name in _MEASLES_PRIORS),
            ]
            print(f"| {seed} | {' | '.join(cells)} |", flush=True)
            missed |= heights[0]["value"] < _MEASLES_GOAL or seconds > _MEASLES_SECONDS
    return missed


def _forward(belief: Array, move: Callable[[Array, int], Array], likelihoods: Array) -> float:
    total = 0.0
    for step, likelihood in enumerate(likelihoods, 1):
        belief = move(belief, step) * likelihood
        total += math.log(mass := belief.sum())
        belief /= mass
    return total


def _normal(offsets: Array, sd: float) -> Array:
    return np.asarray(
        np.exp(-0.5 * np.minimum((offsets / sd) ** 2, 400)) / (sd * math.sqrt(2 * math.pi))
    )


def growth_log_likelihood(series: Array, process_sd: float, noise_sd: float) -> float:
    grid, width = np.linspace(-36, 36, 300, retstep=True)
    offsets = grid - (grid / 2 + 25 * grid / (1 + grid**2))[:, None]
    return _forward(
        _normal(grid, math.sqrt(5)) * width,
        lambda belief, t: belief @ _normal(offsets - 8 * math.cos(1.2 * t), process_sd) * width,
        _normal(series[:, None] - grid**2 / 20, noise_sd),
    )


def ricker_log_likelihood(series: Array, log_r: float, sigma: float, phi: float) -> float:
    """On a grid of log N, which is finer where the map is steep."""
    grid = np.interp(np.arange(1200), [0, 500, 650, 1199], [-35, -2, 1, 4])
    first, *moves = _normal(
        grid - (log_r + np.log(n := np.append(7, np.exp(grid))) - n)[:, None], sigma
    ) * np.gradient(grid)
    matrix, likelihoods = (
        np.array(moves),
        np.asarray(stats.poisson.pmf(series[:, None], phi * np.exp(grid))),
    )
    return _forward(first, lambda belief, t: belief @ matrix if t > 1 else belief, likelihoods)


def sir_log_likelihood(series: Array, beta: float, gamma: float, size: float) -> float:
    """Over each count of the susceptible and of the recovered."""
    counts = np.arange(_POPULATION + 1)
    left, done = np.nonzero(counts[:, None] + counts <= _POPULATION)
    ill = _POPULATION - left - done
    escapes = stats.binom.pmf(counts, left[:, None], np.exp(-beta / _POPULATION * ill)[:, None])
    recoveries = stats.binom.pmf(counts - done[:, None], ill[:, None], -math.expm1(-gamma))
    return _forward(
        1.0 * ((ill == _FIRST_CASES) & (done == 0)),
        lambda belief, _: ((np.transpose(escapes) * belief) @ recoveries)[left, done],
        np.asarray(stats.nbinom.pmf(series[:, None], size, size / (size + counts)))[:, ill],
    )


def exact_peak(height: Callable[..., float], point: Array, sds: Array) -> tuple[float, Array]:
    """The maximum and its sds, by Newton's method on central differences."""
    for _ in range(20):
        steps = np.diag(np.minimum(sds, point) / 30)
        corners = np.empty((2, len(point), len(point)))
        for i, j in zip(*np.triu_indices(len(point)), strict=True):
            for k, step in enumerate([steps[i] + steps[j], steps[i] - steps[j]]):
                corners[k, i, j] = corners[k, j, i] = height(*point + step) + height(*point - step)
        slopes = np.array([height(*point + step) - height(*point - step) for step in steps]) / 2
        inverse = np.linalg.inv((corners[1] - corners[0]) / 4)
        point, sds = point + steps @ inverse @ slopes, np.sqrt(np.diag(steps @ inverse @ steps))
        if slopes @ inverse @ slopes < 1e-4:
            return height(*point), sds
    raise RuntimeError("Newton's method did not converge.")


def _exact_cases(folder: Path) -> Iterator[tuple[str, dict[str, Any], Callable[..., float]]]:
    case = load_case(folder / "published", "ricker")
    request = {"model": case.model, "series": case.series}
    yield "ricker", request, partial(ricker_log_likelihood, np.array(case.series["y"]))
    for seed in (1, 2):
        series = smc.simulate("nonlinear-growth", [3.2, 1], 60, seed=seed).series["y"]
        request = {"model": "nonlinear-growth", "series": series}
        yield f"nonlinear-growth {seed}", request, partial(growth_log_likelihood, series)
    town = {"population": _POPULATION, "first_cases": _FIRST_CASES}
    for seed in (1, 2):
        theta = {"beta": 0.8, "gamma": 0.2, "size": 5} | town
        series = smc.simulate("sir", theta, 25, seed=seed).series["y"]
        request = {"model": "sir", "series": series, "theta": town}
        yield f"sir {seed}", request, partial(sir_log_likelihood, series)


def compare_exact(folder: Path, seeds: range) -> bool:
    """An sd is owned up to if it is within 10%, or within the factor that `rough_sd` gives for it."""
    print("| Case | Reliable | Worst gap | Sds within 10% | Worst | Owned up to | CPU seconds |")
    print("|---" * 7 + "|", flush=True)
    missed = False
    for name, request, height in _exact_cases(folder):
        started = time.process_time()
        fits = [smc.fit(**request, method="mle", seed=seed) for seed in seeds]
        seconds = (time.process_time() - started) / len(seeds)
        found = np.array([[astuple(p) for p in f.parameters.values()] for f in fits])
        best, sds = exact_peak(height, *np.nanmedian(found, axis=0).T)
        gap = best - min(height(*values) for values in found[:, :, 0])
        factors = np.exp(abs(np.log(found[:, :, 1] / sds)))
        texts = [" ".join(problem.message for problem in f.diagnostics.problems) for f in fits]
        stated = [
            [(re.findall(rf"([\d.]+) for {n}\b", text) or [1.1])[0] for n in fits[0].parameters]
            for text in texts
        ]
        close, owned = (
            (factors <= limit).all(axis=1).sum() for limit in (1.1, np.array(stated, float))
        )
        reliable = sum(f.diagnostics.reliable for f in fits)
        row = (
            f"{reliable} | {gap:.3f} | {close} | {factors.max() - 1:.0%} | {owned} | {seconds:.1f}"
        )
        print(f"| {name} | {row} |", flush=True)
        missed |= bool(gap > 0.1 or min(reliable, owned) < len(seeds))
    return missed


def main() -> None:
    checks = {"measles": search_measles, "exact": compare_exact}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    sys.exit(checks[arguments.check](arguments.folder, seeds))


if __name__ == "__main__":
    main()
