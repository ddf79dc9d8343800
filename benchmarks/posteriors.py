"""Posteriors with known answers, and their speed: `python -m benchmarks.posteriors FOLDER`.

FOLDER holds `failing/`, `published/`, `data/` and `peers/`. Errors are in reported standard errors.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine
from benchmarks.harness import Client, run_peer, serving
from benchmarks.published.cases import load_case

_RETURNS = "data/seOMXlogreturns2012to2014.csv"
# A request, and the known log evidence and means, each with the error of its rounding.
Case = tuple[dict[str, Any], dict[str, tuple[float, float]]]


def _failing(folder: Path, name: str) -> Case:
    case = json.loads((folder / "failing" / f"{name}.json").read_text())
    known = {
        field.removesuffix("_mean"): (value, 1e-4)
        for field, value in case["expected"].items()
        if field == "log_evidence" or field.endswith("_mean")
    }
    return case["request"], known


def _thalamic(folder: Path) -> Case:
    request = load_case(folder / "published", "thalamic").request
    del request["theta"]
    return request, {"alpha": (0.99802, 1e-5), "s2": (0.10175, 1e-5)}


def _german_credit(folder: Path) -> Case:
    case = load_case(folder / "published", "german_credit")
    return case.request, {"log_evidence": (case.answer, case.error)}


def _omx(folder: Path) -> Case:
    """With stochvol's own third parameter, mu, beside beta."""
    return {"series": np.loadtxt(folder / _RETURNS).tolist(), "prior": "mu = 2 * log(beta)"}, {}


def _simulated_days(_: Path) -> Case:
    returns = smc_engine.simulate(theta=[0.98, 0.16, 0.7], T=5000, seed=1).series["y"]
    return {"series": returns.tolist()}, {}


CASES: dict[str, Callable[[Path], Case]] = {
    "frequency": lambda folder: _failing(folder, "frequency"),
    "small-noise": lambda folder: _failing(folder, "small-noise-posterior"),
    "german-credit": _german_credit,
    "thalamic": _thalamic,
    "omx": _omx,
    "eur-sek": lambda _: ({"series": "eur-sek"}, {}),
    "5000-days": _simulated_days,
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", nargs="*", choices=CASES, default=CASES)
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

        for name in arguments.only:
            case = CASES[name](arguments.folder)
            runs = [timed(case[0] | {"seed": seed}) for seed in range(arguments.seeds)]
            print(name, *_report(case, runs), sep="\n  ", flush=True)
            if name == "omx" and not arguments.no_peer:
                file = (arguments.folder / _RETURNS).resolve()
                peer = run_peer(arguments.folder / "peers", "stochvol", "pmmh", 20_000, 3, file)
                theirs = min(peer["ess_per_cpu_s" if arguments.cpu else "ess_per_s"].values())
                print(
                    f"  stochvol: {theirs:,.0f}; ratio {_rate(runs, 'beta') / theirs:.1f} on its "
                    f"parameters, and {_rate(runs) / theirs:.1f} with beta"
                )


if __name__ == "__main__":
    main()
