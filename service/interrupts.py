"""Stops Python code that has no callback to be stopped by, such as the planning of a request."""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class Interrupted(BaseException):
    """Not an Exception, so that the interrupted code's own handlers let it through."""


class Interrupter:
    """Lets one thread end another's call, as Ctrl-C ends the main thread's.

    The call stops between any two bytecodes, so it must change nothing that others use.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: int | None = None
        self._started = 0.0

    def call(self, work: Callable[[], Result]) -> Result:
        """Raises `Interrupted` if `interrupt` comes before the end, and never after returning."""
        try:
            with self._lock:
                self._thread, self._started = threading.get_ident(), time.monotonic()
            return work()
        finally:
            with self._lock:
                self._thread = None

    def interrupt(self, after_seconds: float = 0) -> None:
        """Does nothing unless a call is under way, and has been for that long."""
        with self._lock:
            if self._thread is not None and time.monotonic() - self._started >= after_seconds:
                thread, self._thread = ctypes.c_ulong(self._thread), None
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Interrupted))
