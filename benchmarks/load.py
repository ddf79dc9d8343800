"""Throughput, responsiveness under load, cancellation, and two workers against one.

Run as `python -m benchmarks.load [--seconds 60]`, on Linux with at least two idle cores. The
clients run on the same machine, so they take some of the processor from the service.
"""

import argparse
import asyncio
import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine
from benchmarks.deployment import Api, postgres, postgres_programs, until, volatility, working
from benchmarks.harness import Server, serving


def _request(path: str, body: Any = None) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    head = f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


async def _client(
    server: Server, request: bytes, seconds: float, pause: float = 0
) -> list[tuple[int, float]]:
    """Each answer's status and seconds. Bare streams leave the processor to the service."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    answers, end = [], time.perf_counter() + seconds
    while (sent := time.perf_counter()) < end:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        answers.append((int(head.split()[1]), time.perf_counter() - sent))
        if pause or answers[-1][0] == 503:
            await asyncio.sleep(pause or 1)
    writer.close()
    return answers


def _milliseconds(answers: Sequence[tuple[int, float]]) -> str:
    median, tail = 1000 * np.quantile([seconds for _, seconds in answers], [0.5, 0.99])
    return f"median {median:.1f} ms, 99th percentile {tail:.1f} ms"


async def _crowd(title: str, server: Server, small: int, large: int, seconds: float) -> None:
    series = smc_engine.load_dataset("eur-sek").series[:500].tolist()
    request = _request("/v1/filter", volatility(500, series=series))
    memory = []

    async def weigh() -> None:
        for _ in range(4):
            await asyncio.sleep(seconds / 4)
            memory.append(round(server.status("VmRSS") / 1000))

    started = time.perf_counter()
    scale = asyncio.create_task(weigh())
    big = _request("/v1/filter", volatility(100_000))
    others = asyncio.gather(*(_client(server, big, seconds) for _ in range(large)))
    health, *clients = await asyncio.gather(
        _client(server, _request("/health"), seconds, pause=0.02),
        *(_client(server, request, seconds) for _ in range(small)),
    )
    elapsed = time.perf_counter() - started
    await scale
    answers = [answer for client in clients for answer in client]
    rate = sum(status == 200 for status, _ in answers) / elapsed
    statuses = Counter(status for client in (*clients, *await others) for status, _ in client)
    print(f"{title}\n  small filters: {rate:.0f} a second, {_milliseconds(answers)}")
    print(f"  /health: {_milliseconds(health)}")
    print(f"  statuses: {dict(statuses)}; MB resident after each quarter: {memory}", flush=True)


def _cancel_seconds(server: Server, api: Api) -> float:
    """From sending the cancellation until a 50 ms window in which the process is nearly idle."""

    def ticks() -> int:  # hundredths of a second
        figures = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(figures[11]) + int(figures[12])

    api.under_way(job := api.submit(volatility(2_000_000)))
    started = time.perf_counter()
    api.post(f"/v1/jobs/{job}/cancel").raise_for_status()
    while (elapsed := time.perf_counter() - started) < 30:
        before = ticks()
        time.sleep(0.05)
        if ticks() - before <= 1:
            break
    return elapsed


def _batch_seconds(url: str, workers: int, jobs: int, body: dict[str, Any], task: str) -> float:
    with ExitStack() as stack:
        for _ in range(workers):
            stack.enter_context(working(database_url=url, threads=1))
        server = stack.enter_context(serving(database_url=url, run_jobs=False))
        api = stack.enter_context(Api(server))
        until(lambda: api.metric("smc_workers") == workers)
        api.ended(api.submit(volatility(1000)))
        time.sleep(1)
        started = time.perf_counter()
        for job in [api.submit(body, task) for _ in range(jobs)]:
            api.get(f"/v1/jobs/{job}/events")  # answers until the job ends
            api.get(f"/v1/jobs/{job}/result").raise_for_status()
        return time.perf_counter() - started


def _compare_workers(jobs: int) -> None:
    """The same work twice over: workers on one machine compete for its cache only at the large N."""
    study = {"task": "filter", "request": volatility(10_000), "replicates": 30}
    batches = {
        "30 runs of N = 10,000": (study, "study"),
        "N = 300,000": (volatility(300_000), "filter"),
    }
    with postgres() as database:
        for name, job in batches.items():
            one, two = (_batch_seconds(database.new_database(), n, jobs, *job) for n in (1, 2))
            print(
                f"{jobs} jobs of {name}: one worker {one:.1f} s, two {two:.1f} s, "
                f"{one / two:.2f} times as fast"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each 64-client run")
    seconds = parser.parse_args().seconds
    with serving() as server, Api(server) as api:
        asyncio.run(_crowd("4 clients (N = 500, T = 500)", server, 4, 0, seconds / 4))
        asyncio.run(_crowd("64 clients", server, 64, 0, seconds))
        long_jobs = [api.submit(volatility(3_000_000)) for _ in range(2 + int(seconds / 4))]
        api.under_way(long_jobs[0])
        asyncio.run(_crowd("64 clients, and long jobs", server, 64, 0, seconds))
        asyncio.run(_crowd("4 clients, 8 at N = 100,000, and long jobs", server, 4, 8, seconds / 4))
        for job in reversed(long_jobs):
            api.delete(f"/v1/jobs/{job}").raise_for_status()
        slowest = max(_cancel_seconds(server, api) for _ in range(5))
        print(f"Cancelling frees the processor within {slowest:.2f} s (the slowest of 5)")
    if postgres_programs() is None:
        print("Two workers against one was skipped: PostgreSQL is not installed.")
        return
    _compare_workers(2 * max(1, round(seconds / 10)))


if __name__ == "__main__":
    main()
