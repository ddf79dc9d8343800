"""Workers, a throwaway PostgreSQL and a jobs client, for the fault and load checks and the tests."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx

from benchmarks.harness import ROOT, Server, free_port

Result = TypeVar("Result")
AS_JOB = {"Prefer": "respond-async"}


def volatility(count: int, **fields: Any) -> dict[str, Any]:
    """A filter that takes about a second on one core for each 150,000 particles."""
    return {"theta": [0.95, 0.17, 0.39], "series": "eur-sek", "N": count, **fields}


def until(condition: Callable[[], Result | None], seconds: float = 60) -> Result:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {condition}.")
        time.sleep(0.03)
    return result


class Api(httpx.Client):
    def __init__(self, server: Server) -> None:
        super().__init__(base_url=server.url, timeout=120, trust_env=False)

    def offer(
        self, body: Mapping[str, Any], task: str = "filter", **headers: str
    ) -> httpx.Response:
        return self.post(f"/v1/{task}", json=body, headers=AS_JOB | headers)

    def submit(self, body: Mapping[str, Any], task: str = "filter") -> str:
        return str(self.offer(body, task).raise_for_status().json()["id"])

    def job(self, job_id: str) -> dict[str, Any]:
        return dict(self.get(f"/v1/jobs/{job_id}").raise_for_status().json())

    def under_way(self, job_id: str) -> None:
        until(lambda: self.job(job_id)["progress"] > 0)

    def ended(self, job_id: str, seconds: float = 60) -> dict[str, Any]:
        return until(lambda: job if (job := self.job(job_id))["finished_at"] else None, seconds)

    def metric(self, name: str) -> float:
        lines = self.get("/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def differs(self, job_id: str, body: Mapping[str, Any], task: str = "filter") -> bool:
        """Whether the job's result is anything but the direct answer for its seed, byte for byte."""
        seeded = {**body, "seed": self.ended(job_id, 600)["seed"]}
        direct = self.post(f"/v1/{task}", json=seeded).raise_for_status()
        return self.get(f"/v1/jobs/{job_id}/result").content != direct.content


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen[bytes]
    log: Path

    def count(self, message: str) -> int:
        return self.log.read_text().count(f'"message": "{message}"')


@contextmanager
def working(**settings: object) -> Iterator[Worker]:
    """`smc worker`, which may not be ready yet. `threads=1` sets `SMC_THREADS`."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        named = {f"SMC_{k.upper()}": str(v) for k, v in ({"data_dir": folder} | settings).items()}
        with log.open("wb") as output:
            command = [sys.executable, "-m", "service", "worker"]
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | named, stderr=output)
        try:
            yield Worker(process, log)
        finally:
            process.kill()
            process.wait()


def pgbouncer_program() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def postgres_programs() -> Path | None:
    """The folder of `initdb`, which Debian keeps off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).parent if found else None


class Postgres:
    def __init__(self, folder: Path, data: Path) -> None:
        programs = postgres_programs()
        if programs is None:
            raise RuntimeError("PostgreSQL is not installed.")
        self._programs, self._folder, self._data = programs, folder, data / "cluster"
        self._port, self._databases = free_port(), 0
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
            shutil.chown(data, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "-U", "smc", f"--waldir={folder}/wal")

    def new_database(self) -> str:
        """The URL of one that does not exist yet: the service creates it."""
        self._databases += 1
        return f"postgresql://smc@127.0.0.1:{self._port}/jobs{self._databases}"

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    @contextmanager
    def pooled(self) -> Iterator[str]:
        """The URL of a new database behind PgBouncer, which moves each transaction on."""
        port, settings = free_port(), self._folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=smc\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        command = [str(pgbouncer_program()), "--quiet", str(settings)]
        with subprocess.Popen(command, cwd=self._folder, user=self._user) as process:
            try:
                yield self.new_database().replace(f":{self._port}/", f":{port}/")
            finally:
                process.kill()

    def crash(self) -> None:
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._programs / program), "-D", str(self._data), *arguments]
        subprocess.run(
            command, check=True, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL
        )


@contextmanager
def postgres(disk: Path | None = None) -> Iterator[Postgres]:
    """A running server. Its tables go on `disk`, and its write-ahead log stays off it."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir=disk) as data:
        server = Postgres(Path(folder), Path(data))
        try:
            server.start()
            yield server
        finally:
            server.crash()
