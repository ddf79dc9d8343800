"""Times each feature on a small input, a usual one, and one of ten times the usual size.

`python -m benchmarks.scaling [--only TEXT...] [--engine]`. Growth is the time at ten times the size
over the time at the usual one. "Needs" is what the algorithm's own arithmetic grows by, so a growth
well above it is a fault. All series are simulated.
"""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import smc_engine as smc
from benchmarks.harness import Client, serving

Request = dict[str, Any]
_TIMING_SECONDS = 0.15  # for the repeats of one figure
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "filter": smc.particle_filter,
    "smooth": smc.smooth,
    "simulate": smc.simulate,
    "fit": smc.fit,
    "backtest": smc.backtest,
    "batch": smc.batch,
}
_TRACKER = """i, j in 1..{}
x[0, i] ~ normal(0, 3)
x[t, i] ~ normal(sum(j, F[i, j] * x[t-1, j]), 0.4)
y[t, i] ~ normal(x[t, i], 1)"""
_EPIDEMIC = """substeps {1}
a, b in 1..{0}
S[0, a] = 20000
I[0, a] = 40
ill[t, a] ~ euler_multinomial(S[t-1, a], beta / {1} * sum(b, C[a, b] * I[t-1, b]) / 20000)
well[t, a] ~ euler_multinomial(I[t-1, a], 1 / {1})
S[t, a] = S[t-1, a] - ill[t, a]
I[t, a] = I[t-1, a] + ill[t, a] - well[t, a]
cases[t, a] ~ negative_binomial(1 + 0.3 * total(ill[t, a]), 5)"""
_LAGS = (
    "x[0] ~ normal(0, 1)\nx[t] ~ normal(0.4 * x[t-1] + 0.5 * x[t-{}], 1)\ny[t] ~ normal(x[t], 1)"
)
_CHAIN = """k in 0..{}
mu[k] = k
s[0] ~ categorical(P[0, :])
s[t] ~ categorical(P[s[t-1], :])
y[t] ~ normal(mu[s[t]], 1)"""
_TREND = """h[0] ~ normal(-2, 0.5)
trend[0] ~ normal(2, 1)
h[t] ~ normal(-0.2 + 0.9 * h[t-1], 0.2)
trend[t] ~ normal(trend[t-1], exp(h[t] / 2))
y[t] ~ normal(trend[t], 0.6)"""
_COUNTS = """i in 1..{}
x[0, i] ~ normal(0, 0.5)
x[t, i] ~ normal(0.9 * x[t-1, i], 0.2)
y[t, i] ~ poisson(20 * exp(x[t, i]))"""
_THETAS = {
    "stochastic-volatility": {"phi": 0.96, "sigma": 0.2, "beta": 0.8},
    "local-level": {"level_sd": 2.0, "noise_sd": 5.0, "start": 50.0},
    "garch": {"omega": 0.05, "alpha": 0.1, "beta": 0.85},
}


def _simulated(model: str, steps: int, theta: Request | None = None, seed: int = 1) -> Request:
    theta = theta or _THETAS.get(model) or {}
    series = smc.simulate(model, theta, steps, seed=seed).series
    return {"model": model, "theta": theta, "series": {n: v.tolist() for n, v in series.items()}}


_volatility = partial(_simulated, "stochastic-volatility")
_level = partial(_simulated, "local-level")


def _mixing(size: int) -> list[list[float]]:
    """A dense matrix whose rows sum to 1."""
    entries = np.random.default_rng(size).random((size, size)) + size * np.eye(size)
    return list((entries / entries.sum(axis=1, keepdims=True)).tolist())


def _tracker(states: int = 4, steps: int = 200) -> Request:
    return _simulated(_TRACKER.format(states), steps, {"F": _mixing(states)})


def _epidemic(groups: int = 3, substeps: int = 4, steps: int = 15) -> Request:
    theta = {"beta": 1.4, "C": _mixing(groups)}
    return _simulated(_EPIDEMIC.format(groups, substeps), steps, theta) | {"N": 2000}


def _chain(values: int = 3, steps: int = 300) -> Request:
    return _simulated(_CHAIN.format(values - 1), steps, {"P": _mixing(values)})


def _crashes(steps: int) -> Request:
    request = _volatility(steps)
    request["series"]["y"][20::250] = [-15.0] * len(range(20, steps, 250))
    return request


def _outlier(steps: int) -> Request:
    """No guide steers counts, so one that is far out calls for more particles."""
    model = "k[0] = 20\nk[t] ~ poisson(10 + 0.5 * k[t-1])\ny[t] ~ poisson(k[t])"
    request = _simulated(model, steps)
    request["series"]["y"][3] = 62
    return request


def _drawn(model: str, count: int = 1000, steps: int = 200) -> Request:
    request, random = _simulated(model, steps), np.random.default_rng(1)
    draws = {n: (v * random.uniform(0.97, 1.03, count)).tolist() for n, v in _THETAS[model].items()}
    return request | {"theta": None, "draws": draws, "horizon": 10, "quantiles": [0.05, 0.95]}


def _resumed(steps: int) -> Request:
    past = smc.particle_filter(**_volatility(steps), checkpoint=True, seed=1)
    return {"resume": past.checkpoint, "series": [0.3], "checkpoint": True, "seed": None}


def _unfitted(request: Request, **fields: Any) -> Request:
    return {"model": request["model"], "series": request["series"], "method": "mle", **fields}


def _backtest(model: str, days: int) -> Request:
    return _unfitted(_simulated(model, 300 + days), window=300, refit_every=25)


def _batch(task: str, model: str, count: int) -> Request:
    each = {str(k): {"series": _simulated(model, 200, seed=k)["series"]} for k in range(count)}
    own = {"method": "mle"} if task == "fit" else {"theta": _THETAS[model]}
    return {"task": task, "request": {"model": model, **own}, "each": each}


def _groups(model: str, count: int) -> Request:
    values = [y for k in range(count) for y in _simulated(model, 60, seed=k)["series"]["y"]]
    series = {"y": values, "unit": [k // 60 for k in range(len(values))]}
    return {"model": model, "series": series, "group": "unit", "method": "mle"}


def _frame(steps: int) -> Request:
    request = _level(steps)
    dates = pd.date_range("1990-01-01", periods=steps, freq="h")
    return request | {"series": pd.DataFrame(request["series"], dates)}


def _dated(steps: int) -> Request:
    return _level(steps) | {"index": _frame(steps)["series"].index.astype(str).tolist()}


@dataclass(frozen=True)
class Case:
    name: str
    task: str
    axis: str
    sizes: tuple[int, int]  # small and usual
    request: Callable[[int], Request]
    needs: int = 10
    fresh: bool = False  # whether each call's model has a text that was never seen


def _cases() -> Iterator[Case]:
    def more(request: Callable[[int], Request], **fields: Any) -> Callable[[int], Request]:
        return lambda size: request(size) | fields

    def lags(lag: int) -> Request:
        return _simulated(_LAGS.format(lag), 300)

    for task in "filter", "smooth":
        yield Case(f"exact {task}", task, "T", (20, 500), _level)
        yield Case(f"exact {task}, arrays", task, "states", (2, 4), _tracker, 1000)
        yield Case(f"exact {task}, lags", task, "lag", (2, 7), lags, 1000)
        yield Case(f"chain {task}", task, "T", (20, 500), partial(_chain, 3))
        yield Case(f"chain {task}", task, "values", (2, 3), _chain, 100)
        yield Case(f"integrated {task}", task, "T", (20, 150), partial(_simulated, _TREND))
        yield Case(f"epidemic {task}", task, "groups", (1, 2), _epidemic, 100)
    yield Case("epidemic filter", "filter", "sub-steps", (1, 7), partial(_epidemic, 3))
    yield Case("simulate, arrays", "simulate", "T", (20, 500), lambda steps: {
        "model": _TRACKER.format(4), "theta": {"F": _mixing(4)}, "T": steps
    })  # fmt: skip
    yield Case("new model, exact", "filter", "states", (2, 4), _tracker, 100, fresh=True)
    yield Case(
        "new model, epidemic", "filter", "groups", (1, 2), partial(_epidemic, steps=1), 100, True
    )
    yield Case("guided likelihood", "filter", "T", (20, 300), more(_volatility, report=[]))
    yield Case("guided smooth", "smooth", "T", (20, 300), _volatility)
    yield Case(
        "guided filter",
        "filter",
        "states",
        (1, 2),
        lambda n: _simulated(_COUNTS.format(n), 40),
        100,
    )
    yield Case("going back", "filter", "T", (50, 500), _crashes)
    yield Case("choice of N", "filter", "T", (5, 20), _outlier)
    tails = {"predict": True, "quantiles": [0.01, 0.05]}
    yield Case("shortfall and pit", "filter", "T", (20, 200), more(_volatility, **tails))
    ahead = _volatility(100) | {"quantiles": [0.01], "cumulative": ["y"]}
    yield Case("forecast of sums", "filter", "horizon", (1, 20), lambda n: ahead | {"horizon": n})
    short = _volatility(100) | {"horizon": 20}
    yield Case("paths", "filter", "paths", (10, 1000), lambda n: short | {"paths": n})
    for model in "local-level", "stochastic-volatility":
        yield Case(f"draws, {model}", "filter", "draws", (10, 1000), partial(_drawn, model))
    yield Case("draws, exact smooth", "smooth", "T", (10, 100), lambda steps: (
        _drawn("local-level", steps=steps) | {"horizon": None}
    ))  # fmt: skip
    yield Case("resume", "filter", "past T", (20, 500), _resumed, 1)
    for model in "garch", "stochastic-volatility":
        yield Case(f"backtest, {model}", "backtest", "days", (5, 50), partial(_backtest, model))
    filters = partial(_batch, "filter", "stochastic-volatility")
    yield Case("batch of filters", "batch", "series", (2, 10), filters)
    yield Case("batch of fits", "batch", "series", (2, 5), partial(_batch, "fit", "local-level"))
    for model in "local-level", "stochastic-volatility":
        yield Case(f"group, {model}", "fit", "series", (2, 5), partial(_groups, model))
    yield Case("dates as text", "filter", "T", (20, 2000), _dated)
    yield Case("DataFrame", "frame", "T", (20, 2000), _frame)


def _seconds(action: Callable[[], object], clock: Callable[[], float]) -> float:
    """The first call builds the model's programs, and is left out."""
    times: list[float] = []
    while sum(times[1:]) < _TIMING_SECONDS:
        start = clock()
        action()
        times.append(clock() - start)
    return statistics.median(times[1:])


def _times(case: Case, size: int, client: Client | None) -> list[float]:
    """In the engine, and through HTTP."""
    fields: Request = {"seed": 1} | case.request(size)
    request = {name: value for name, value in fields.items() if value is not None}
    marks = itertools.count()

    def marked() -> Request:
        return request | {"model": f"{request['model']} # {next(marks)}"}

    def in_engine() -> object:
        if case.task == "frame":
            return smc.particle_filter(**request).to_frame()
        return _FUNCTIONS[case.task](**marked() if case.fresh else request)

    if not client:
        return [_seconds(in_engine, time.process_time)]
    times = [_seconds(in_engine, time.perf_counter)]
    if case.task != "frame":
        send, body = partial(client.send, f"/v1/{case.task}"), json.dumps(request).encode()
        over_http = (lambda: send(json.dumps(marked()).encode())) if case.fresh else None
        times.append(_seconds(over_http or partial(send, body), time.perf_counter))
    return times


def _row(case: Case, client: Client | None) -> str:
    sizes = *case.sizes, 10 * case.sizes[1]
    small, usual, large = (1e3 * np.array(_times(case, size, client)) for size in sizes)
    figures = [
        " / ".join(f"{x:,.{int(x < 100) + (x < 1)}f}" for x in column)
        for column in (small, usual, large, large / usual)
    ]
    shown = f"{case.axis} {', '.join(f'{size:,}' for size in sizes)}"
    return f"| {' | '.join([case.name, shown, *figures, f'{case.needs:,}'])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="in a case's name")
    parser.add_argument("--engine", action="store_true", help="no HTTP, and processor time")
    arguments = parser.parse_args()
    smc.load_kernels()
    cases = [case for case in _cases() if any(text in case.name for text in arguments.only)]
    if not cases:
        parser.error(f"the cases are: {'; '.join(dict.fromkeys(case.name for case in _cases()))}")
    with ExitStack() as stack:
        client = None if arguments.engine else Client(stack.enter_context(serving()))
        print(f"Milliseconds in the engine{' / through HTTP' * bool(client)}.\n")
        print("| Case | Sizes | Small | Usual | Ten times | Growth | Needs |")
        print("|---" * 7 + "|")
        for case in cases:
            print(_row(case, client), flush=True)


if __name__ == "__main__":
    main()
