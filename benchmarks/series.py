"""The benchmarks' series: simulated with a fixed seed, or real ones from the folder in `--data`."""

import argparse
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine as smc
from benchmarks.published.cases import Case, Table, listed, load_case, model_text, published_theta

_SEED = 1
# The published series' lengths.
_STEPS = {
    "uk_drivers": 192, "airline": 131, "gompertz": 100, "linear20": 100, "linear80": 100,
    "hamilton": 135, "thalamic": 3000, "lorenz96": 101, "three_rates": 945, "van_drivers": 192,
    "ricker": 50, "consett": 42, "measles": 730, "german_credit": 1000,
}  # fmt: skip
# Starts to simulate from: one model conditions on its first rows, and one has a vague season.
_STARTS = {
    "hamilton": ("s[0] ~ stationary", "s[0] ~ stationary\ny[0] = 1"),
    "van_drivers": ("season[0] ~ normal(0, 1)", "season[0] ~ normal(0, 0.1)"),
}
_SCHOOL_TERMS = (7, 100), (115, 199), (252, 300), (308, 356)  # days of the year
_SCHOOL_ENTRY = 251 / 365 * 365.25


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="real series in place of simulated ones, laid out as benchmarks/README.md says",
    )


def simulated_returns(steps: int) -> smc.Array:
    return smc.simulate(theta=[0.98, 0.16, 0.7], T=steps, seed=_SEED).series["y"]


def returns(data: Path | None) -> smc.Array:
    """500 days, in percent."""
    if data:
        return np.loadtxt(data / "data/seOMXlogreturns2012to2014.csv")
    return simulated_returns(500)


def _covariates(name: str, steps: int) -> Table:
    if name == "van_drivers":
        return {"law": (np.arange(steps) >= steps - 23).astype(float)}
    if name == "german_credit":
        others = np.random.default_rng(_SEED).standard_normal((steps, 24))
        return {"X": np.column_stack([np.ones(steps), others])}
    if name == "measles":
        days = (np.arange(7 * steps) - 2) % 365.25
        in_term = [(first <= days) & (days <= last) for first, last in _SCHOOL_TERMS]
        return {
            "pop": np.full(len(days), 3.39e6),
            "birthrate": np.full(len(days), 55_000.0),
            "term": 1.0 * np.any(in_term, axis=0),
            "entry": 1.0 * (abs(days - _SCHOOL_ENTRY) < 0.5),
        }
    return {}


def _simulate(name: str, theta: dict[str, Any], covariates: Table) -> Table:
    """What the model observes, with a vector's entries as one table."""
    model, steps = model_text(name).replace(*_STARTS.get(name, ("", ""))), _STEPS[name]
    observed = {"airline": ["w"], "hamilton": ["y"]}.get(name)
    for seed in itertools.count(_SEED):
        drawn = smc.simulate(model, theta, steps, series=covariates, observed=observed, seed=seed)
        names = drawn.roles.observed
        table = np.column_stack([drawn.series[column] for column in names])
        if table.mean() > 5 or name != "consett":  # its one first case often infects nobody
            break
    return {names[0].partition("[")[0]: table.squeeze()}


def find_case(data: Path | None, name: str) -> Case:
    """A published model. Without `data`, it is simulated at the published θ, and `answer` is NaN."""
    if data:
        return load_case(data / "published", name)
    covariates = _covariates(name, _STEPS[name])
    theta, task = published_theta(name, covariates)
    free = {"b": np.random.default_rng(_SEED).normal(0, 0.25, 25).tolist()} if task == "fit" else {}
    drawn = _simulate(name, theta | free, covariates) | covariates
    series = {column: listed(values) for column, values in drawn.items()}
    return Case(name, model_text(name), theta, series, math.nan, 0, task)
