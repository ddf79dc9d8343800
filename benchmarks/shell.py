"""The time from `smc run` to a chart: `python -m benchmarks.shell [PRICES.csv] [--repeats 5]`."""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT
from benchmarks.series import simulated_returns


def compile_sources() -> None:
    """As pip does on installing. Under PYTHONDONTWRITEBYTECODE each start would do it anew."""
    for package in "service", "smc_engine":
        compileall.compile_dir(ROOT / package, quiet=1)


def seconds(prices: Path, seed: int, *options: str) -> float:
    """Of a whole process, its imports included."""
    with tempfile.TemporaryDirectory() as folder:
        chart = Path(folder, "chart.png")
        command = [sys.executable, "-m", "service", "run", str(prices), "-o", str(chart)]
        started = time.perf_counter()
        subprocess.run(
            [*command, f"--seed={seed}", *options], cwd=ROOT, check=True, capture_output=True
        )
        elapsed = time.perf_counter() - started
        if not chart.read_bytes().startswith(b"\x89PNG"):
            raise RuntimeError("No chart was written.")
    return elapsed


def _report(prices: Path, repeats: int) -> None:
    compile_sources()
    seconds(prices, 0)  # fills the caches of kernels and fonts
    for method in ("posterior", "mle"):
        times = [seconds(prices, seed, f"--method={method}") for seed in range(1, repeats + 1)]
        print(
            f"{method}: median {statistics.median(times):.2f} s, {min(times):.2f} to {max(times):.2f}"
        )


def _simulated_prices(folder: Path) -> Path:
    closes = 1000 * np.exp(np.cumsum([0, *simulated_returns(500)]) / 100)
    days = np.datetime64("2020-01-01") + np.arange(len(closes))
    lines = (f"{day},{close:.3f}\n" for day, close in zip(days, closes, strict=True))
    (path := folder / "prices.csv").write_text("Date,Close\n" + "".join(lines))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prices", type=Path, nargs="?", help="by default, 500 simulated days")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _report((arguments.prices or _simulated_prices(Path(folder))).resolve(), arguments.repeats)


if __name__ == "__main__":
    main()
