"""Answers on their way out: counted until they are read, and dropped if they never are."""

import asyncio
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from service.bodies import PIECE_BYTES
from service.capacity import MemoryBudget

_CHECKS = 4  # in each SMC_STALL_SECONDS; with more, a stall is noticed closer to its time


class Delivery:
    """Sends a long answer in pieces. The server would take it whole, and hold it out of sight."""

    def __init__(self, app: ASGIApp, memory: MemoryBudget) -> None:
        self._app, self._memory = app, memory

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_counted(message: Message) -> None:
            body = message.get("body", b"")
            if len(body) <= PIECE_BYTES:
                await send(message)
                return
            with self._memory.occupied(len(body)):
                for start in range(0, len(body), PIECE_BYTES):
                    piece = body[start : start + PIECE_BYTES]
                    await send({"type": message["type"], "body": piece, "more_body": True})
                await send({**message, "body": b""})

        await self._app(scope, receive, send_counted)


def http_protocol(stall_seconds: float) -> type[asyncio.Protocol]:
    """h11, because httptools loses the body of a request that offers `Upgrade: h2c`."""

    class Connection(H11Protocol):
        """Hangs up on a client that neither reads its answer nor completes a request's head."""

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._pieces_read = 0
            self._check(None, 0)

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def resume_writing(self) -> None:
            self._pieces_read += 1
            super().resume_writing()

        def _unsupported_upgrade_warning(self) -> None:
            """Ignoring an upgrade is in order, and some clients offer one with every request."""

        def _check(self, before: object, unchanged: int) -> None:
            its_turn = self.cycle is None or self.cycle.response_complete or self.flow.write_paused
            state = (self.cycle, self._pieces_read) if its_turn else None
            unchanged = unchanged + 1 if its_turn and state == before else 0
            if unchanged == _CHECKS:
                self.transport.abort()  # `close` would wait for the answer to be read
            else:
                self._timer = self.loop.call_later(
                    stall_seconds / _CHECKS, self._check, state, unchanged
                )

    return Connection
