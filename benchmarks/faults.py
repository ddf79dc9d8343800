"""Kills the service, its workers and its database, and checks that no accepted job is lost.

Run as `python -m benchmarks.faults [--kills 20] [--small-disk FOLDER]`. FOLDER must be on a file
system of its own, of 100 to 500 MB, which is filled to the brim. The tests run short versions.
"""

import argparse
import random
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from benchmarks.deployment import Api, Postgres, Worker, postgres, until, volatility, working
from benchmarks.harness import serving

_QUICK: dict[str, Any] = {"threads": 1, "worker_timeout_seconds": 2}
_LARGEST_DISK = 500_000_000


@dataclass(frozen=True)
class Survival:
    kills: int
    accepted: int
    interrupted: int  # runs that a kill cut short
    lost_or_different: int


@dataclass(frozen=True)
class Outage:
    refusal: str  # the status, code and Retry-After of a submission
    direct_status: int
    seconds_to_accept_again: float
    lost_or_different: int


def _cut_short(log: Path) -> int:
    text = log.read_text()
    return text.count('"job started"') - text.count('"job succeeded"')


def _bad(api: Api, accepted: dict[str, dict[str, Any]]) -> int:
    known = [job for job in accepted if api.get(f"/v1/jobs/{job}").is_success]
    return len(accepted) - len(known) + sum(api.differs(job, accepted[job]) for job in known)


def kill_the_service(kills: int, longest_life: float = 1.5, seed: int = 0) -> Survival:
    """`kill -9` on SQLite, while a client submits jobs of mixed sizes."""
    chance, accepted, interrupted = random.Random(seed), {}, 0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(kills):
            with serving(data_dir=folder, **_QUICK) as server, Api(server) as api:
                until(lambda: api.metric("smc_database_up"))
                life = chance.uniform(0.1, 1) * longest_life
                threading.Timer(life, server.process.kill).start()
                with suppress(httpx.TransportError):
                    while True:
                        body = volatility(chance.choice([500, 5_000, 40_000]))
                        accepted[api.submit(body)] = body
                        time.sleep(chance.uniform(0, 0.2))
                server.process.wait()
                interrupted += _cut_short(server.log)
        with serving(data_dir=folder, **_QUICK) as server, Api(server) as api:
            return Survival(kills, len(accepted), interrupted, _bad(api, accepted))


def kill_workers(database: Postgres, kills: int, seed: int = 0) -> Survival:
    """Of two workers, one is killed for good in the middle of a job. A new one joins each time."""
    chance, accepted, interrupted = random.Random(seed), {}, 0
    shared = _QUICK | {"database_url": database.new_database()}
    with ExitStack() as stack:
        workers = [stack.enter_context(working(**shared))]
        api = stack.enter_context(Api(stack.enter_context(serving(run_jobs=False, **shared))))
        for _ in range(kills):
            workers.append(stack.enter_context(working(**shared)))
            until(lambda: all(worker.count("jobs are ready") for worker in workers))
            until(lambda: api.metric("smc_database_up"))
            victim = workers.pop(chance.randrange(2))

            def keep_busy(worker: Worker = victim) -> bool:
                if api.metric('smc_jobs{status="queued"}') < 1:
                    body = volatility(chance.choice([80_000, 120_000]))
                    accepted[api.submit(body)] = body
                return _cut_short(worker.log) > 0

            until(keep_busy)
            time.sleep(chance.uniform(0, 0.2))
            victim.process.kill()
            victim.process.wait()
            interrupted += _cut_short(victim.log)
        return Survival(kills, len(accepted), interrupted, _bad(api, accepted))


def endure(api: Api, fault: Callable[[], AbstractContextManager[object]], seconds: float) -> Outage:
    """Bring `fault` about while a job runs, and lift it `seconds` after the first refusal."""
    until(lambda: api.metric("smc_database_up"))
    body = volatility(150_000)
    accepted = {(running := api.submit(body)): body}
    api.under_way(running)
    # Random numbers do not compress, so this needs new space on any disk.
    bulky = volatility(8, series=[random.Random(n).gauss(0, 0.4) for n in range(5_000)])

    def offer() -> httpx.Response:
        if (response := api.offer(bulky)).status_code == 202:
            accepted[response.json()["id"]] = bulky
        return response

    with fault():
        refusal = until(lambda: None if (response := offer()).is_success else response)
        direct = api.post("/v1/filter", json=volatility(1000))
        time.sleep(seconds)
    lifted = time.monotonic()
    until(lambda: offer().is_success)
    recovery = round(time.monotonic() - lifted, 2)
    said = f"{refusal.status_code} {refusal.json()['code']} {refusal.headers.get('retry-after')}"
    return Outage(said, direct.status_code, recovery, _bad(api, accepted))


@contextmanager
def crashed(database: Postgres) -> Iterator[None]:
    database.crash()
    yield
    database.start()


@contextmanager
def _filled(disk: Path) -> Iterator[None]:
    with tempfile.TemporaryFile(dir=disk, buffering=0) as filler:
        for size in (1 << 20, 1 << 9):
            with suppress(OSError):
                while True:
                    filler.write(bytes(size))
        yield


def _report(name: str, fault: Callable[[], AbstractContextManager[object]], **where: Any) -> bool:
    with serving(**_QUICK, **where) as server, Api(server) as api:
        outage = endure(api, fault, seconds=10)
    print(f"{name}: {outage}", flush=True)
    clear = outage.refusal.startswith("503") and outage.direct_status == 200
    return clear and not outage.lost_or_different


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--small-disk", type=Path)
    arguments = parser.parse_args()
    disk, kills = arguments.small_disk, arguments.kills
    if disk and shutil.disk_usage(disk).total > _LARGEST_DISK:
        parser.error(f"{disk} is on a file system of over {_LARGEST_DISK:,} bytes.")

    print(f"The service killed, on SQLite: {(alone := kill_the_service(kills))}", flush=True)
    with postgres(disk) as database:
        print(
            f"Workers killed, on PostgreSQL: {(pair := kill_workers(database, kills))}", flush=True
        )
        passed = [not alone.lost_or_different, not pair.lost_or_different]
        url = database.new_database()
        passed.append(_report("PostgreSQL down", lambda: crashed(database), database_url=url))
        if disk:
            url = database.new_database()
            passed.append(
                _report("PostgreSQL's disk full", lambda: _filled(disk), database_url=url)
            )
    if disk:
        with tempfile.TemporaryDirectory(dir=disk) as folder:
            passed.append(_report("SQLite's disk full", lambda: _filled(disk), data_dir=folder))
    else:
        print("The full disks were skipped: they need --small-disk.")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
