"""Posteriors' speed, beside stochvol's: `python -m benchmarks.posteriors`.

With `--data`, they are also checked against known answers. Errors are in reported standard errors.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine
from benchmarks.harness import Client, serving
from benchmarks.rivals.running import available, require_agreement, run_rival
from benchmarks.series import add_data_option, find_case, returns, simulated_returns

_FAILING = {"frequency": "frequency", "small-noise": "small-noise-posterior"}
# A request, and the known log evidence and means, each with the error of its rounding.
Case = tuple[dict[str, Any], dict[str, tuple[float, float]]]


def _failing(folder: Path | None, name: str) -> Case:
    if not folder:
        sys.exit(f"{name} needs --data.")
    case = json.loads((folder / "failing" / f"{name}.json").read_text())
    known = {
        field.removesuffix("_mean"): (value, 1e-4)
        for field, value in case["expected"].items()
        if field == "log_evidence" or field.endswith("_mean")
    }
    return case["request"], known


def _thalamic(folder: Path | None) -> Case:
    request = find_case(folder, "thalamic").request
    del request["theta"]
    return request, {"alpha": (0.99802, 1e-5), "s2": (0.10175, 1e-5)} if folder else {}


def _german_credit(folder: Path | None) -> Case:
    case = find_case(folder, "german_credit")
    return case.request, {"log_evidence": (case.answer, case.error)} if folder else {}


def _volatility(folder: Path | None) -> Case:
    """With stochvol's own third parameter, mu, beside beta."""
    return {"series": returns(folder).tolist(), "prior": "mu = 2 * log(beta)"}, {}


CASES: dict[str, Callable[[Path | None], Case]] = {
    **{name: partial(_failing, name=file) for name, file in _FAILING.items()},
    "german-credit": _german_credit,
    "thalamic": _thalamic,
    "500-days": _volatility,
    "eur-sek": lambda _: ({"series": "eur-sek"}, {}),
    "5000-days": lambda _: ({"series": simulated_returns(5000).tolist()}, {}),
}


def _in_process(request: dict[str, Any]) -> tuple[dict[str, Any], float]:
    started = time.process_time()
    result = smc_engine.fit(**request)
    seconds = time.process_time() - started
    answer = {
        "parameters": {name: vars(marginal) for name, marginal in result.parameters.items()},
        "log_evidence": vars(result.log_evidence),
        "diagnostics": {
            "reliable": result.diagnostics.reliable,
            "problems": [vars(problem) for problem in result.diagnostics.problems],
        },
    }
    return {
        field: getattr(result, field) for field in ("theta", "likelihood", "ess")
    } | answer, seconds


def _report(case: Case, runs: list[tuple[dict[str, Any], float]]) -> Iterator[str]:
    answers = [answer for answer, _ in runs]
    codes = {problem["code"] for answer in answers for problem in answer["diagnostics"]["problems"]}
    reliable = sum(answer["diagnostics"]["reliable"] for answer in answers)
    methods = {answer["likelihood"] for answer in answers}
    yield f"{reliable} of {len(runs)} reliable; {', '.join(sorted(methods) + sorted(codes))}"
    yield f"{statistics.median(s for _, s in runs):.2f} s, at most {max(s for _, s in runs):.2f}"
    yield f"{_rate(runs):,.0f} effective draws a second, for the worst mean"
    yield f"{statistics.median(answer['ess'] / s for answer, s in runs):,.0f} by the weights alone"
    for name, (exact, rounding) in case[1].items():
        found = [answer["parameters"].get(name) or answer[name] for answer in answers]
        errors = [
            (f.get("mean", f.get("value")) - exact) / np.hypot(f["se"], rounding) for f in found
        ]
        yield f"{name}: mean error {np.mean(errors):+.1f} se, worst {np.abs(errors).max():.1f}"
    moves = [
        np.ptp([answer["theta"][name] for answer in answers]) / marginal["sd"]
        for name, marginal in answers[0]["parameters"].items()
        if name in answers[0]["theta"]
    ]
    yield f"theta moves by at most {max(moves):.2f} posterior sds between seeds"


def _rate(runs: list[tuple[dict[str, Any], float]], left_out: str = "") -> float:
    rates = [
        min(p["ess"] or 0 for name, p in answer["parameters"].items() if name != left_out) / seconds
        for answer, seconds in runs
    ]
    return float(statistics.median(rates))


def _beside_stochvol(
    series: list[float], runs: list[tuple[dict[str, Any], float]], cpu: bool
) -> str:
    peer = run_rival("stochvol", series=series, draws=20_000, repeats=3)
    for name, mean in peer["mean"].items():
        ours = runs[0][0]["parameters"][name]
        error = np.hypot(ours["se"], peer["sd"][name] / peer["ess"][name] ** 0.5)
        require_agreement(f"stochvol's mean of {name}", ours["mean"], mean, 4 * error)
    theirs = min(peer["ess"].values()) / peer["cpu_seconds" if cpu else "seconds"]
    return (
        f"  stochvol: {theirs:,.0f}; ratio {_rate(runs, 'beta') / theirs:.1f} on its "
        f"parameters, and {_rate(runs) / theirs:.1f} with beta"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", nargs="*", choices=CASES)
    parser.add_argument("--no-peer", action="store_true", help="leave out stochvol")
    parser.add_argument("--cpu", action="store_true", help="count core-seconds, with no server")
    arguments = parser.parse_args()
    smc_engine.load_kernels()
    with ExitStack() as stack:
        client = None if arguments.cpu else Client(stack.enter_context(serving()))

        def timed(request: dict[str, Any]) -> tuple[dict[str, Any], float]:
            if not client:
                return _in_process(request)
            started = time.perf_counter()
            return client.post("fit", request), time.perf_counter() - started

        usual = [name for name in CASES if arguments.data or name not in _FAILING]
        for name in arguments.only or usual:
            case = CASES[name](arguments.data)
            runs = [timed(case[0] | {"seed": seed}) for seed in range(arguments.seeds)]
            print(name, *_report(case, runs), sep="\n  ", flush=True)
            if name == "500-days" and not arguments.no_peer and available("stochvol"):
                print(_beside_stochvol(case[0]["series"], runs, arguments.cpu))


if __name__ == "__main__":
    main()
