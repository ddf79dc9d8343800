"""The published models beside their answers and their scalar twins: `python -m benchmarks.published DATA`.

DATA is the folder with their data files. Each model runs with default settings. A verdict is given
only for answers that are marked reliable, and the exit status is 1 if one of those is wrong. Since
an unreliable filter can settle nothing, each twin is also compared where no sampling is left: on a
simulated path, with every random variable observed.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import smc_engine as smc
from benchmarks.published.cases import NAMES, Case, load_case
from benchmarks.published.scalar import RENAMED, TWINS

MOST_LINES = 20
_MOST_ERRORS = 4  # standard errors


def count_lines(model: str) -> int:
    """Without comments and priors."""
    checked = smc.parse_model(model)
    priors = {line.number for line in checked.constants.values() if line.distribution}
    return sum(statement.number not in priors for statement in checked.statements)


def _run(case: Case, request: dict[str, Any]) -> tuple[float, float, bool]:
    if case.task == "fit":
        fitted = smc.fit(**request, seed=1)
        assert fitted.log_evidence
        return fitted.log_evidence.value, fitted.log_evidence.se, fitted.diagnostics.reliable
    result = smc.particle_filter(**request, seed=1)
    return result.log_likelihood.value, result.log_likelihood.se, result.diagnostics.reliable


def _judge(case: Case, label: str, request: dict[str, Any]) -> bool:
    """Prints the outcome, and says whether it is wrong."""
    try:
        value, se, reliable = _run(case, request)
    except smc.SmcError as error:
        print(f"  {label}: refused. {error.detail[:200]}")
        return False
    wrong = reliable and abs(value - case.answer) > _MOST_ERRORS * math.hypot(se, case.error)
    verdict = "WRONG" if wrong else "right" if reliable else "marked unreliable"
    print(f"  {label}: {value:.5f} ± {se:.2g}, {verdict}", flush=True)
    return wrong


def _twin_gap(case: Case, twin: dict[str, Any], names: dict[str, str]) -> float:
    """The largest difference in a step's joint log-density, along one path."""
    covariates = {n: case.series[n] for n in smc.parse_model(case.model).named_covariates}
    steps = len(next(iter(case.series.values())))
    drawn = smc.simulate(case.model, case.theta, steps, series=covariates, seed=1)
    path = {name: (drawn.series | drawn.states)[name] for name in names}
    renamed = {names[name]: values for name, values in path.items()}
    ours, theirs = (
        smc.particle_filter(
            request["model"], request["theta"], series | covariates, N=1
        ).log_likelihood_steps
        for request, series in ((case.request, path), (twin, renamed))
    )
    return float(abs(ours - theirs)[1:].max())  # the first step reads starts, which are drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=NAMES, default=NAMES)
    arguments, failed = parser.parse_args(), False
    for name in arguments.only:
        case = load_case(arguments.data, name)
        lines = count_lines(case.model)
        print(f"{name}: {lines} lines; published {case.answer} ± {case.error:g}")
        failed |= _judge(case, "as written", case.request) or lines > MOST_LINES
        if name not in TWINS:
            continue
        twin = case.request | TWINS[name](case)
        failed |= _judge(case, "in scalar lines", twin)
        if name in RENAMED:
            gap = _twin_gap(case, twin, RENAMED[name])
            print(f"  on one path, the two differ by at most {gap:.1e} a step")
            failed |= not gap < 1e-6
    sys.exit(failed)


if __name__ == "__main__":
    main()
