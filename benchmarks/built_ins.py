"""Fits each built-in to simulated data and then filters with the fitted θ, for many seeds.

`python -m benchmarks.built_ins [--seeds 200] [--steps 60] [NAME ...]`. Each seed simulates a series
at the model's example θ. Even seeds fit the posterior and odd ones the MLE, with default settings.
"""

import argparse
import sys
from collections import Counter

import smc_engine as smc


def example_steps(name: str) -> int:
    series = smc.built_in_example(name)["series"]
    return len(smc.load_dataset(series).series if isinstance(series, str) else series)


def fit_and_filter(name: str, steps: int, seed: int) -> str:
    series = smc.simulate(name, smc.built_in_example(name)["theta"], steps, seed=seed).series
    try:
        fitted = smc.fit(name, series, method="mle" if seed % 2 else "posterior", seed=seed)
        filtered = smc.particle_filter(name, fitted.theta, series, seed=seed)
    except smc.SmcError as error:
        print(f"{name}, seed {seed}: {error.detail}", flush=True)
        return "failed"
    return (
        "reliable" if fitted.diagnostics.reliable and filtered.diagnostics.reliable else "flagged"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(smc.built_in_models()))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--steps", type=int, default=60, help="at most; the example may be shorter")
    options, failures = parser.parse_args(), 0
    for name in options.names:
        steps = min(options.steps, example_steps(name))
        outcomes = Counter(fit_and_filter(name, steps, seed) for seed in range(options.seeds))
        print(f"{name}, {steps} steps: {dict(outcomes)}", flush=True)
        failures += outcomes["failed"]
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
