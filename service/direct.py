"""Runs a computation while its client waits: off the event loop, and only while it still waits."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from service.settings import Settings
from smc_engine import Control

Result = TypeVar("Result")


async def run_direct(
    request: Request, settings: Settings, work: Callable[[Control], Result]
) -> Result:
    """Call `work` in a thread. The request's body must have been read."""
    gone = threading.Event()

    def stop_if_gone(_: float) -> None:
        if gone.is_set():
            raise ClientDisconnect

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        gone.set()

    control = Control(settings.max_direct_seconds, settings.max_memory_bytes, stop_if_gone)
    watcher = asyncio.create_task(watch())
    try:
        return await run_in_threadpool(work, control)
    finally:
        watcher.cancel()
        gone.set()
