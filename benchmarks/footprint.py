"""Start-up, memory and latency, through HTTP: `python -m benchmarks.footprint`. Linux only."""

import itertools
import tempfile
import time
from typing import Any

from benchmarks.harness import Client, median_seconds, serving
from benchmarks.peers import MODELS
from benchmarks.shell import compile_sources
from smc_engine import simulate

_THETA = {"phi": 0.98, "sigma": 0.16, "beta": 0.7}


def _starts() -> None:
    compile_sources()
    with tempfile.TemporaryDirectory() as cache:
        for name in "first start", "start with cached kernels", "again":
            started = time.perf_counter()
            with serving(cache_dir=cache) as server:
                said = "Compiling" in server.log.read_text()
                print(
                    f"{name}: {time.perf_counter() - started:.1f} s; says that it compiles: {said}"
                )


def _added_memory(name: str, task: str, body: dict[str, Any]) -> None:
    with serving() as server:
        client = Client(server)
        client.post(task, body | {"N": 1000})
        before, started = server.status("VmRSS"), time.perf_counter()
        client.post(task, body)
        added = (server.status("VmHWM") - before) / 1000
        print(f"{name}: adds {added:.0f} MB at its peak, in {time.perf_counter() - started:.1f} s")


def _latencies(returns: list[float]) -> None:
    with serving() as server:
        client, counter = Client(server), itertools.count()

        def send(mark: int) -> None:
            model = [*MODELS["growth"][:2], f"y[t] ~ normal(0.05 * x[t]^2, 1.{mark:06})"]
            client.post("filter", {"model": model, "series": [1.0], "N": 500})

        added = median_seconds(lambda: send(next(counter)), 101) - median_seconds(
            lambda: send(0), 101
        )
        print(f"a model never seen before: adds {1000 * added:.1f} ms")
        body = {"theta": _THETA, "series": returns[:500], "N": 10_000}
        checkpoint = client.post("filter", body | {"checkpoint": True})["checkpoint"]
        onward = {"resume": checkpoint, "series": [0.3], "checkpoint": True}
        print(
            f"one more observation at N = 10,000: {1000 * client.seconds('filter', onward, 101):.1f} ms"
        )
        ratio = client.seconds("smooth", body, 11) / client.seconds("filter", body, 11)
        print(f"smoothing at N = 10,000: {ratio:.1f}× the filter")


def main() -> None:
    returns = simulate(theta=_THETA, T=5000, seed=1).series["y"].tolist()
    _starts()
    _latencies(returns)
    _added_memory(
        "filter, N = 1e6, T = 5,000", "filter", {"theta": _THETA, "series": returns, "N": 10**6}
    )
    box = {"family": "uniform", "low": 0, "high": 4}
    body = {"target": box, "proposal": {"family": "normal", "mean": 2, "sd": 2}, "N": 10**9}
    _added_memory("importance sampling, N = 1e9", "importance-sampling", body)


if __name__ == "__main__":
    main()
