"""The time from `smc run` to a chart: `python -m benchmarks.shell PRICES.csv [REPEATS]`."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ROOT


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


def main(prices: Path, repeats: int) -> None:
    compile_sources()
    seconds(prices, 0)  # fills the caches of kernels and fonts
    for method in ("posterior", "mle"):
        times = [seconds(prices, seed, f"--method={method}") for seed in range(1, repeats + 1)]
        print(
            f"{method}: median {statistics.median(times):.2f} s, {min(times):.2f} to {max(times):.2f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 5)
