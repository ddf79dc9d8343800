"""Every computation at three sizes, beside plain NumPy: `python -m benchmarks.features [WORD ...]`.

Words pick the cases whose name holds one of them; "formats" is the output formats, file reading
and the listings. A ratio above 1 means that the product is faster.
"""

import functools
import json
import sys
import time
import tracemalloc
import urllib.request
from collections.abc import Callable
from typing import Any

import numpy as np

import smc_engine
from benchmarks.baselines import VOLATILITY_THETA
from benchmarks.cases import Case, all_cases
from benchmarks.harness import Client, Server, median_seconds, serving
from benchmarks.series_files import price_file


def _milliseconds(action: Callable[[], object]) -> float:
    """The median of as many calls as fit in a quarter of a second."""
    started = time.perf_counter()
    action()
    once = time.perf_counter() - started
    return 1000 * (once if once > 0.5 else median_seconds(action, min(21, 1 + int(0.25 / once))))


def _peak_bytes(action: Callable[[], object]) -> int:
    tracemalloc.start()
    action()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def _time_case(case: Case, client: Client) -> None:
    name = "particle_filter" if case.task == "filter" else case.task.replace("-", "_")
    engine, http, peak = [], [], 0
    for size in case.usual // 10, case.usual, case.usual * 10:
        request: dict[str, Any] = case.request(size) | {"seed": 1}
        call = functools.partial(getattr(smc_engine, name), **request)
        body = json.dumps(request, default=np.ndarray.tolist).encode()
        engine.append(_milliseconds(call))
        http.append(_milliseconds(functools.partial(client.send, f"/v1/{case.task}", body)))
        peak = _peak_bytes(call) if size > case.usual else 0
    baseline = _milliseconds(lambda: case.baseline(case.usual))
    times = " | ".join(" / ".join(f"{value:,.1f}" for value in row) for row in (engine, http))
    ratios = f"{baseline / engine[1]:.1f}× | {baseline / http[1]:.1f}×"
    print(
        f"| {case.name} | {case.usual:,} | {times} | {baseline:,.1f} | {ratios} | {peak / 1e6:.0f} |",
        flush=True,
    )


def _time_formats(server: Server, client: Client) -> None:
    def report(name: str, path: str, bodies: list[bytes]) -> None:
        times = [_milliseconds(functools.partial(client.send, path, body)) for body in bodies]
        print(f"| {name} | {' / '.join(f'{value:,.0f}' for value in times)} |", flush=True)

    print("| Request | ms |\n|---|---|")
    returns = smc_engine.simulate(theta=VOLATILITY_THETA, T=100_000, seed=1).series["y"].tolist()
    request = {"theta": VOLATILITY_THETA, "N": 8}
    bodies = [
        json.dumps(request | {"series": returns[:steps]}).encode()
        for steps in (1000, 10_000, 100_000)
    ]
    for kind in "json", "csv", "png", "svg":
        report(
            f"filter as {kind}, 1,000 / 10,000 / 100,000 steps", f"/v1/filter?format={kind}", bodies
        )
    for layout in "plain", "broker", "nordic":
        files = [price_file(rows, layout) for rows in (10_000, 100_000, 1_000_000)]
        report(
            f"series, {layout} CSV, 10,000 / 100,000 / 1,000,000 rows",
            "/v1/series?transform=log_returns",
            files,
        )
    for path in (
        "/health",
        "/v1/models",
        "/v1/distributions",
        "/v1/datasets",
        "/v1/jobs",
        "/metrics",
    ):
        elapsed = _milliseconds(lambda url=server.url + path: urllib.request.urlopen(url).read())  # type: ignore[misc]
        print(f"| GET {path} | {elapsed:.1f} |")


def main() -> None:
    words = sys.argv[1:]
    smc_engine.load_kernels()
    with serving() as server, np.errstate(all="ignore"):
        client = Client(server)
        print(
            "| Case | Usual size | Engine ms | HTTP ms | Baseline ms | Engine | HTTP | MB at 10× |"
        )
        print("|---" * 8 + "|")
        for case in all_cases():
            if not words or any(word in case.name for word in words):
                _time_case(case, client)
        if not words or "formats" in words:
            _time_formats(server, client)


if __name__ == "__main__":
    main()
