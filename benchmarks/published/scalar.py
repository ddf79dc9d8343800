"""The same models in scalar lines with [t-1] as the only lag, generated as users once had to.

Each function takes the published case and gives the request for its twin.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.published.cases import Case

Request = dict[str, Any]


def _columns(case: Case, name: str) -> dict[str, Any]:
    return {
        f"{name}{k}": list(column) for k, column in enumerate(zip(*case.series[name], strict=True))
    }


def _chain(name: str, length: int, start: str) -> list[str]:
    """name1 is name a step ago, and so on. `start` is what follows each [0]."""
    names = [name, *(f"{name}{k}" for k in range(1, length + 1))]
    copies = [f"{new}[t] = {old}[t-1]" for old, new in itertools.pairwise(names)]
    return [*copies, *(f"{each}[0] {start}" for each in names)]


def _first_or(name: str, mean: object, sd: object, later_mean: str, later_sd: str) -> list[str]:
    law = f"normal(where(t == 1, {mean}, {later_mean}), where(t == 1, {sd}, {later_sd}))"
    return [f"{name}[0] = 0", f"{name}[t] ~ {law}"]


def _uk_drivers(case: Case) -> Request:
    lines = _first_or("level", 7.5, 1, "level[t-1]", "level_sd")
    lines += _first_or("a6", 0, 0.1, "-a6[t-1]", "season_sd")
    for j in range(1, 6):
        c, s = math.cos(math.pi * j / 6), math.sin(math.pi * j / 6)
        lines += _first_or(f"a{j}", 0, 0.1, f"{c} * a{j}[t-1] + {s} * b{j}[t-1]", "season_sd")
        lines += _first_or(f"b{j}", 0, 0.1, f"{c} * b{j}[t-1] - {s} * a{j}[t-1]", "season_sd")
    season = " + ".join(f"a{j}[t]" for j in range(1, 7))
    return {"model": [*lines, f"y[t] ~ normal(level[t] + {season}, noise_sd)"]}


def _airline(case: Case) -> Request:
    seen = "w[t] = e[t] - monthly * e[t-1] - yearly * e11[t-1] + monthly * yearly * e12[t-1]"
    return {"model": ["e[t] ~ normal(0, sd)", *_chain("e", 12, "~ normal(0, sd)"), seen]}


def _linear(case: Case) -> Request:
    series, lines = _columns(case, "y"), []
    for i in range(len(series)):
        mean = "+".join(f"a{abs(i - j)}*x{j}[t-1]" for j in range(len(series)))
        lines += [f"a{i} = 0.42^{1 + i}", f"x{i}[0] = 0", f"x{i}[t] ~ normal({mean}, 1)"]
        lines += [f"y{i}[t] ~ normal(x{i}[t], 1)"]
    return {"model": lines, "series": series}


def _hamilton(case: Case) -> Request:
    (stay, fall), (low, high), phi = (case.theta[name] for name in ("to_low", "mu", "phi"))
    past = ["s", "s1", "s2", "s3"]
    terms = [
        f"{weight} * (y{k}[t] - where({state}[t-1], {high}, {low}))"
        for k, (weight, state) in enumerate(zip(phi, past, strict=True))
    ]
    lines = [
        *_chain("s", 3, "= 0")[:3],
        *(f"{state}[0] = 0" for state in past[1:]),
        f"s[0] ~ bernoulli({(1 - stay) / (1 - stay + fall)})",
        f"s[t] ~ bernoulli(where(s[t-1], {1 - fall}, {1 - stay}))",
        f"y[t] ~ normal(where(s[t], {high}, {low}) + {' + '.join(terms)}, sd)",
    ]
    y = case.series["y"]
    series = {f"y{k}": ([0] * (k + 1) + y)[: len(y)] for k in range(4)}
    return {
        "model": lines,
        "theta": {"sd": case.theta["sd"]},
        "series": series | {"y": [None] * 4 + y[4:]},
    }


def _thalamic(case: Case) -> Request:
    state = _first_or("x", 0, 1, "alpha * x[t-1]", "sqrt(s2)")
    return {"model": [*state, "y[t] ~ binomial(50, logistic(x[t]))"]}


def _lorenz(case: Case) -> Request:
    lines: list[str] = []

    def define(prefix: str, formulas: list[str]) -> list[str]:
        lines.extend(f"{prefix}_{i}[t] = {formula}" for i, formula in enumerate(formulas))
        return [f"{prefix}_{i}[t]" for i in range(8)]

    state = [f"x{i}[t-1]" for i in range(8)]
    for step in range(10):
        slopes: list[list[str]] = []
        for stage, reach in enumerate((0, 0.005, 0.005, 0.01)):
            moved = (
                [f"{state[i]} + {reach} * {slopes[-1][i]}" for i in range(8)] if stage else state
            )
            at = define(f"at{step}{stage}", moved)
            rates = [
                f"({at[(i + 1) % 8]} - {at[i - 2]}) * {at[i - 1]} - {at[i]} + forcing"
                for i in range(8)
            ]
            slopes.append(define(f"k{step}{stage}", rates))
        sums = [f"{a} + 2 * {b} + 2 * {c} + {d}" for a, b, c, d in zip(*slopes, strict=True)]
        state = define(f"z{step}", [f"{state[i]} + 0.01 / 6 * ({sums[i]})" for i in range(8)])
    for i in range(8):
        lines += _first_or(f"x{i}", 0, 0.1, state[i], "sqrt(0.001)")
    lines += [f"y{i}[t] ~ normal(x{i}[t], 0.01)" for i in range(6)]
    return {"model": lines, "series": _columns(case, "y")}


def _three_rates(case: Case) -> Request:
    theta, lines = case.theta, []
    a, b, c = theta["r12"], theta["r13"], theta["r23"]
    root = np.linalg.cholesky([[1, a, b], [a, 1, c], [b, c, 1]])
    for i, (phi, sigma, mu) in enumerate(
        zip(theta["phi"], theta["sigma"], theta["mu"], strict=True)
    ):
        known = " + ".join(["0", *(f"{root[i, j]} * e{j}[t]" for j in range(i))])
        lines += [
            f"h{i}[0] ~ normal(0, {sigma / math.sqrt(1 - phi**2)})",
            f"h{i}[t] ~ normal({phi} * h{i}[t-1], {sigma})",
            f"sd{i}[t] = exp(({mu} + h{i}[t]) / 2)",
            f"y{i}[t] ~ normal(sd{i}[t] * ({known}), sd{i}[t] * {root[i, i]})",
            f"e{i}[t] = (y{i}[t] / sd{i}[t] - ({known})) / {root[i, i]}",
        ]
    return {"model": lines, "theta": {}, "series": _columns(case, "y")}


def _van_drivers(case: Case) -> Request:
    past = " + ".join(["season[t-1]", *(f"season{k}[t-1]" for k in range(1, 11))])
    own = [line for line in case.model.splitlines() if line.startswith(("level[", "y["))]
    return {"model": [*own, f"season[t] = -({past})", *_chain("season", 10, "~ normal(0, 1)")]}


def _german_credit(case: Case) -> Request:
    size = len(moments := np.array(case.theta["moments"]))
    root = np.linalg.cholesky(np.linalg.inv(3 * size / math.pi**2 * moments))
    lines = [f"z{i} ~ normal(0, 1)" for i in range(size)]
    lines += [
        f"b{i} = " + " + ".join(f"{root[i, j]} * z{j}" for j in range(i + 1)) for i in range(size)
    ]
    predictor = " + ".join(f"b{i} * X{i}[t]" for i in range(size))
    series = _columns(case, "X") | {"y": case.series["y"]}
    return {
        "model": [*lines, f"y[t] ~ bernoulli(logistic({predictor}))"],
        "theta": {},
        "series": series,
    }


# The others are scalar as they stand, or have sub-steps and are held to their published answers.
TWINS: dict[str, Callable[[Case], Request]] = {
    "uk_drivers": _uk_drivers,
    "airline": _airline,
    "linear20": _linear,
    "linear80": _linear,
    "hamilton": _hamilton,
    "thalamic": _thalamic,
    "lorenz96": _lorenz,
    "three_rates": _three_rates,
    "van_drivers": _van_drivers,
    "german_credit": _german_credit,
}


def _from_zero(**sizes: int) -> dict[str, str]:
    return {f"{name}[{k + 1}]": f"{name}{k}" for name, size in sizes.items() for k in range(size)}


# The twin's name for each random variable, where a path of those leaves nothing to draw.
RENAMED: dict[str, dict[str, str]] = {
    "uk_drivers": {"level": "level", "y": "y"}
    | {f"wave[{j}]": f"a{j}" for j in range(1, 7)}
    | {f"partner[{j}]": f"b{j}" for j in range(1, 6)},
    "linear20": _from_zero(x=20, y=20),
    "linear80": _from_zero(x=80, y=80),
    "thalamic": {"x": "x", "y": "y"},
    "lorenz96": _from_zero(x=8, y=6),
    "three_rates": _from_zero(h=3, y=3),
}
