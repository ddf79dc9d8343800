"""`smc serve` and `smc worker`: the processes that run until they are stopped."""

import gc
import os
import secrets
import signal
import socket
import sys
import time

import uvicorn
from pydantic import SecretStr

import smc_engine
from service import logs
from service.access import is_shared
from service.app import create_app
from service.capacity import MemoryBudget
from service.delivery import http_protocol
from service.jobs import Jobs
from service.settings import Settings

# How long a computing thread keeps the interpreter from the event loop, which needs several turns
# for each request. Python's own 5 ms would make that slow, and far less slows the computation.
_TURN_SECONDS = 0.001
_stop_signals: list[int] = []


def _note_stop_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: _stop_signals.append(number))


def with_key(settings: Settings) -> Settings:
    """Where other machines are let in there is always a key: if none is set, one is made and printed."""
    if settings.api_key is None and is_shared(settings):
        key = secrets.token_urlsafe(24)
        settings = settings.model_copy(update={"api_key": SecretStr(key)})
        print(
            "Other machines can reach this service, so /v1 needs a key. Set SMC_API_KEY to choose "
            f"one. Until the next start, send:\n\n    Authorization: Bearer {key}\n",
            flush=True,
        )
    return settings


def _serve(settings: Settings) -> None:
    app = create_app(with_key(settings))

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.gate.drain()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        host=settings.host,
        port=settings.port,
        http=http_protocol(settings.stall_seconds),
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=int(settings.drain_seconds) + 2,
    )
    sys.setswitchinterval(_TURN_SECONDS)
    gc.freeze()  # the routes and schemas too
    _note_stop_signals()  # uvicorn raises the signal again when it has drained
    Server(config).run()


def _work(settings: Settings) -> None:
    smc_engine.set_threads(settings.threads)
    smc_engine.load_kernels()
    memory = MemoryBudget(settings.max_total_memory_bytes, settings.max_memory_bytes)
    jobs = Jobs(settings, memory)
    if jobs.unsupported:
        sys.exit(jobs.unsupported)
    _note_stop_signals()
    jobs.start()
    while not _stop_signals:
        time.sleep(0.1)
    jobs.stop()


def run(command: str, settings: Settings) -> None:
    logs.configure(settings)
    (_serve if command == "serve" else _work)(settings)
    # An ordinary exit would wait for DBOS's threads, which retry a lost database without end.
    os._exit(0)
