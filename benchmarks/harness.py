"""A real server in a process of its own, and timing, for the benchmarks and the tests."""

import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
_START_SECONDS = 180  # a first start compiles the kernels


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def status(self, field: str) -> int:
        """A figure from Linux's /proc/PID/status, such as VmHWM, the peak memory in kB."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(text.partition(f"{field}:")[2].split()[0])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_until_listening(server: Server) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
        except OSError:
            pass
        time.sleep(0.02)
    raise RuntimeError(f"The server did not start:\n{server.log.read_text()}")


@contextmanager
def serving(*arguments: str, **settings: object) -> Iterator[Server]:
    """`smc serve` on a free port, with an empty data folder. `threads=1` sets `SMC_THREADS`."""
    with tempfile.TemporaryDirectory() as folder:
        port, log = free_port(), Path(folder, "log")
        named = {f"SMC_{k.upper()}": str(v) for k, v in ({"data_dir": folder} | settings).items()}
        command = [sys.executable, "-m", "service", "serve", "--port", str(port), *arguments]
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=ROOT, env=os.environ | named, stdout=output, stderr=output
            )
        try:
            _wait_until_listening(server := Server(port, process, log))
            yield server
        finally:
            process.kill()
            process.wait()


class Client:
    """The standard library's client on one connection, so that timings hold little of its own."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self._last_used = 0.0

    def send(self, path: str, body: bytes) -> bytes:
        if time.monotonic() - self._last_used > 2:  # the server drops idle connections
            self._connection.close()
        self._connection.request("POST", path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        content, self._last_used = response.read(), time.monotonic()
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}: {content[:500]!r}")
        return content

    def post(self, task: str, body: Mapping[str, Any]) -> Any:
        return json.loads(self.send(f"/v1/{task}", json.dumps(body).encode()))

    def seconds(self, task: str, body: Mapping[str, Any], repeats: int = 5) -> float:
        """From sending the request to the answer's last byte."""
        encoded = json.dumps(body).encode()
        return median_seconds(lambda: self.send(f"/v1/{task}", encoded), repeats)


def median_seconds(action: Callable[[], object], repeats: int = 5) -> float:
    """After one call that is not timed."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
