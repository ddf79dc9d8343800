"""Simulation-based calibration of posteriors: `python -m benchmarks.calibration`.

Each series is simulated at a θ drawn from the model's own priors. If the fits are right, the share of
posterior draws below the true value is uniform (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).
"""

import argparse
import time
from collections import Counter

import numpy as np
from scipy import stats

import smc_engine
from smc_engine.fitting.parameters import Space

MODELS = ("local-level", "garch", "stochastic-volatility")


def calibrate(name: str, series: int, steps: int, ess: int, first: int) -> None:
    space = Space(smc_engine.parse_model(smc_engine.built_in_models()[name]), {})
    ranks, outcomes, started = [], Counter[str](), time.process_time()
    for seed in range(first, first + series):
        point = space.draw(1, np.random.default_rng(seed))
        values = space.rows(space.values(point)[0], space.free)[:, 0].tolist()
        truth = dict(zip(space.free, values, strict=True))
        try:
            simulated = smc_engine.simulate(name, truth, steps, seed=seed).series
            result = smc_engine.fit(name, simulated, ess=ess, seed=seed)
        except smc_engine.SmcError as error:
            print(f"  seed {seed}, {truth}: {error.detail}", flush=True)
            outcomes[f"refused ({error.code})"] += 1
            continue
        spoiling = [problem.code for problem in result.diagnostics.problems if problem.spoils]
        outcomes[f"unreliable ({', '.join(sorted({*spoiling}))})" if spoiling else "reliable"] += 1
        if spoiling:
            print(f"  seed {seed}, {truth}: {spoiling}", flush=True)
        assert result.draws
        ranks.append([np.mean(result.draws[own] < value) for own, value in truth.items()])
    seconds = (time.process_time() - started) / series
    print(f"{name}: {dict(outcomes)}; {seconds:.2f} core-seconds each")
    for parameter, own in zip(space.free, np.transpose(ranks), strict=True):
        tenths, p = np.histogram(own, 10, (0, 1))[0], stats.kstest(own, "uniform").pvalue
        print(
            f"  {parameter}: ranks by tenths {tenths}, Kolmogorov-Smirnov p = {p:.3f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--series", type=int, default=200)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--ess", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    smc_engine.load_kernels()
    for name in given.models:
        calibrate(name, given.series, given.steps, given.ess, given.first_seed)


if __name__ == "__main__":
    main()
