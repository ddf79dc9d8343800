"""How often importance sampling's error bars hold, among the runs that it marks reliable.

Fails unless reliable runs have Z and the mean within 2 se at least 90% of the time, no setting has
more than 10% of its runs both reliable and outside, and good proposals pass at least 95% of runs.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from smc_engine import SmcError, importance_sampling
from smc_engine.integration.densities import Description


@dataclass(frozen=True)
class Setting:
    name: str
    target: Description
    proposal: Description
    z: float
    mean: float  # of the first coordinate, or of the function if there is one
    good: bool = False  # from N = 1,000 on
    dimension: int = 1
    function: str = ""


def normal(mean: float, sd: float) -> Description:
    return {"family": "normal", "mean": mean, "sd": sd}


def settings() -> Iterator[Setting]:
    interval, good = {"log_density": "log(0 <= x <= 4)"}, [(2, 1), (2, 2), (0, 3)]
    poor = [(mean, 1) for mean in (-1, 0, 1, 3, 4, 5)]
    for pair in (*good, *poor, (2, 0.5), (2, 0.7), (-3, 2)):
        yield Setting(f"[0, 4] under N{pair}", interval, normal(*pair), 4, 2, pair in good)
    heavy = {"family": "student_t", "df": 3, "loc": 0, "scale": 1}
    for sd in 1, 2, 5:
        yield Setting(f"t(3) under N(0, {sd})", heavy, normal(0, sd), 1, 0)
    cauchy, standard = {"family": "cauchy", "loc": 0, "scale": 1}, normal(0, 1)
    yield Setting("Cauchy under N(0, 3)", cauchy, normal(0, 3), 1, 0)
    yield Setting("N(0, 1) under N(0, 0.6)", standard, normal(0, 0.6), 1, 0)
    yield Setting("N(0, 1) under t(3)", standard, heavy, 1, 0, good=True)
    yield Setting("D = 10, N(0, 1) under N(0, 1.2)", standard, normal(0, 1.2), 1, 0, True, 10)
    yield Setting("D = 10, N(0, 1) under N(0, 0.8)", standard, normal(0, 0.8), 1, 0, False, 10)
    cube = {"family": "uniform", "low": -0.5, "high": 0.5}
    yield Setting("D = 5, the cube under N(0, 1)", cube, standard, 1, 0, False, 5)
    tail = math.erfc(3 / math.sqrt(2)) / 2
    for text, mean in (
        ("exp(x^2 / 3)", math.sqrt(3)),
        ("exp(3 * x)", math.exp(4.5)),
        ("x > 3", tail),
    ):
        yield Setting(f"{text} under N(0, 1)", standard, standard, 1, mean, function=text)


def judge(setting: Setting, count: int, seed: int) -> tuple[bool, bool, bool]:
    """Whether the run is marked reliable, and whether Z and the mean are within 2 se."""
    try:
        result = importance_sampling(
            setting.target,
            setting.proposal,
            N=count,
            D=setting.dimension,
            expectations={"f": setting.function} if setting.function else None,
            seed=seed,
        )
    except SmcError as error:
        if error.code != "no_coverage":
            raise
        return False, False, False
    mean, se = result.mean.value[0], result.mean.se[0]
    if result.expectations:
        mean, se = result.expectations["f"].value, result.expectations["f"].se
    z_holds = result.Z is not None and abs(result.Z.value - setting.z) <= 2 * result.Z.se + 1e-12
    return result.diagnostics.reliable, z_holds, abs(mean - setting.mean) <= 2 * se


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="for each setting and N")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**k for k in range(2, 7)])
    options = parser.parse_args()
    pooled, worst, least_passed, seed = np.zeros(3), 0.0, 1.0, 0
    print("Share of runs: reliable / reliable with Z outside 2 se / with the mean outside 2 se")
    print(f"{'N':34}" + "".join(f"{count:>17,}" for count in options.sizes))
    for setting in settings():
        row = f"{setting.name:34}"
        for count in options.sizes:
            runs = np.array([judge(setting, count, seed + k) for k in range(options.runs)])
            seed += options.runs
            shares = np.append(runs[:, 0].mean(), (runs[:, :1] & ~runs[:, 1:]).mean(axis=0))
            pooled, worst = pooled + shares, max(worst, *shares[1:])
            if setting.good and count >= 1000:
                least_passed = min(least_passed, shares[0])
            row += "   " + " ".join(f"{share:4.2f}" for share in shares)
        print(row, flush=True)
    coverage = 1 - pooled[1:] / pooled[0]
    print(f"Reliable runs within 2 se: Z {coverage[0]:.1%}, the mean {coverage[1]:.1%}")
    print(f"Reliable and outside 2 se, in the worst setting: {worst:.1%}")
    print(f"Marked reliable, for the worst good proposal: {least_passed:.1%}")
    sys.exit(int(coverage.min() < 0.9 or worst > 0.1 or least_passed < 0.95))


if __name__ == "__main__":
    main()
