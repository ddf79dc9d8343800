"""A small request's time, pauses under large ones, throughput, and two workers against one.

Run as `python -m benchmarks.load [small] [pauses] [crowds] [workers]`, on Linux with at least two idle
cores. The clients run on the same machine, so they take some of the processor from the service.
"""

import argparse
import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

import smc_engine
from benchmarks.deployment import (
    AS_JOB,
    Api,
    postgres,
    postgres_programs,
    until,
    volatility,
    working,
)
from benchmarks.harness import Client, Server, median_seconds, serving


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


def _small(server: Server, api: Api) -> None:
    """The ways take turns, so that a change in the machine's speed reaches all of them."""
    series: Any = smc_engine.load_dataset("eur-sek").series[:500]
    bodies = {
        "filter": volatility(500, series=series.tolist(), ess_threshold=1),
        "fit": {"model": "local-level", "series": "nile", "method": "mle", "seed": 1},
    }
    calls: dict[str, Callable[[], object]] = {
        "filter": partial(smc_engine.particle_filter, **dict(bodies["filter"], series=series)),
        "fit": partial(smc_engine.fit, **bodies["fit"]),
    }
    for task, title in ("filter", "A filter, N = 500, T = 500"), ("fit", "The Nile's MLE"):
        path, content = f"/v1/{task}", json.dumps(bodies[task]).encode()
        ways: dict[str, Callable[[], object]] = {
            "the engine": calls[task],
            "http.client": partial(Client(server).send, path, content),
            "httpx": partial(api.post, path, content=content),
            "httpx for /health alone": partial(api.get, "/health"),
        }
        api.post(path, content=content).raise_for_status()
        rounds = [[median_seconds(way, 21) for way in ways.values()] for _ in range(7)]
        times = zip(ways, 1000 * np.median(rounds, axis=0), strict=True)
        print(f"{title}: {', '.join(f'{way} {ms:.2f} ms' for way, ms in times)}", flush=True)


def _large_requests(scale: float) -> Iterator[tuple[str, str, bytes]]:
    """A title, a path and a body. At scale 1, the last bodies are near SMC_MAX_BODY_BYTES."""
    random = np.random.default_rng(1)
    steps, many = int(200_000 * scale), int(6_000_000 * scale)
    theta, dumps = [0.95, 0.17, 0.39], partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)
    returns = smc_engine.simulate(theta=theta, T=steps, seed=1).series["y"]
    minutes = (np.datetime64("2010-01-01T00:00") + np.arange(many // 3)).astype(str).tolist()
    long = volatility(100, series=returns, index=minutes[:steps], quantiles=[0.05, 0.5, 0.95])
    for format in "json", "csv", "png":
        title = f"a filter of {steps:,} dated steps with quantiles"
        yield title, f"/v1/filter?format={format}", dumps(long | {"method": "bootstrap"})
    yield f"{many // 2:,} simulated steps", "/v1/simulate", dumps({"theta": theta, "T": many // 2})
    paths = volatility(10_000, horizon=steps // 1000, paths=10_000)
    for format in "json", "csv":
        yield "10,000 paths", f"/v1/filter?format={format}", dumps(paths)
    normal = {"family": "normal", "mean": 0, "sd": 1}
    samples = {"target": normal, "proposal": normal, "D": 2, "N": many // 6, "samples": True}
    for format in "json", "csv":
        yield f"{many // 6:,} samples", f"/v1/importance-sampling?format={format}", dumps(samples)
    yield f"{many:,} weights", "/v1/resample", dumps({"weights": random.random(many)})
    level = {"model": "local-level", "theta": [1, 1, 0], "report": []}
    dated = level | {"series": (values := random.random(many // 3)), "index": minutes}
    yield f"{many // 3:,} dated steps", "/v1/filter", dumps(dated)
    pairs = ["k in 1..2", "x[0] = 0", "x[t] ~ normal(x[t-1], 1)", "y[t, k] ~ normal(x[t], 1)"]
    rows = {"model": pairs, "series": random.random((many // 6, 2)), "report": []}
    yield f"{many // 6:,} rows of two", "/v1/filter", dumps(rows)
    each = {str(k): {"series": random.random(2000)} for k in range(many // 6000)}
    batch = {"task": "filter", "request": level, "each": each}
    yield f"a batch of {len(each):,} series", "/v1/batch", dumps(batch)
    lines = map("{},{:.6f}".format, minutes, values.tolist())
    yield f"a file of {many // 3:,} rows", "/v1/series", "\n".join(["time,y", *lines]).encode()


def _pauses(server: Server, api: Api, scale: float, only: str) -> None:
    """Beside the longest wait is the most that the service computed in one, which ignores other load."""
    own_clock = ~server.process.pid << 3 | 2  # clock_getcpuclockid(3), which Python lacks

    def now() -> Any:
        return np.array([time.perf_counter(), time.clock_gettime(own_clock)])

    def size(method: str, path: str, content: bytes | None = None) -> int:
        with api.stream(method, path, content=content and _in_pieces(content)) as answer:
            return sum(map(len, answer.raise_for_status().iter_raw()))

    def as_job(path: str, content: bytes) -> int:
        task, _, query = path.partition("?")
        headers = AS_JOB | {"Idempotency-Key": str(time.time())}
        job = api.post(task, content=_in_pieces(content), headers=headers).raise_for_status()
        api.get(f"{(place := job.headers['location'])}/events")  # answers until the job ends
        return size("GET", f"{place}/result?{query}")

    with ThreadPoolExecutor(1) as thread, Api(server) as prober:
        for title, path, content in _large_requests(scale):
            ways = {path: partial(size, "POST")}
            if title.startswith("a filter") or title.endswith("weights"):
                ways[f"{path} as a job"] = as_job  # type: ignore[assignment]
            for name, way in ways.items():
                if only not in f"{title}, {name}":
                    continue
                waits: list[Any] = []
                started, answered = now(), thread.submit(way, path, content)
                while not (waits and answered.done()):
                    sent = now()
                    prober.get("/health").raise_for_status()
                    waits.append(now() - sent)
                    time.sleep(0.005)
                (seconds, computed), longest = now() - started, 1000 * np.max(waits, axis=0)
                print(
                    f"{title}, {name}: {len(content) / 1e6:.0f} MB in, {answered.result() / 1e6:.0f} "
                    f"out, {seconds:.2f} s ({computed:.2f}); /health within {longest[0]:.0f} ms "
                    f"({longest[1]:.0f})",
                    flush=True,
                )


def _in_pieces(content: bytes) -> Iterator[bytes]:
    """httpx copies what is left of a body after each write, and would itself hold up the probe."""
    return (content[start : start + 2**18] for start in range(0, len(content), 2**18))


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


def _crowds(server: Server, api: Api, seconds: float) -> None:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["small", "pauses", "crowds", "workers"])
    parser.add_argument("--seconds", type=float, default=60, help="of each 64-client run")
    parser.add_argument("--scale", type=float, default=1, help="of the large requests")
    parser.add_argument("--only", default="", help="the large requests whose line has this text")
    given = parser.parse_args()
    with serving() as server, Api(server) as api:
        if "small" in given.parts:
            _small(server, api)
        if "crowds" in given.parts:
            _crowds(server, api, given.seconds)
        if "pauses" in given.parts:
            _pauses(server, api, given.scale, given.only)
    if "workers" in given.parts and postgres_programs() is None:
        print("Two workers against one was skipped: PostgreSQL is not installed.")
    elif "workers" in given.parts:
        _compare_workers(2 * max(1, round(given.seconds / 10)))


if __name__ == "__main__":
    main()
