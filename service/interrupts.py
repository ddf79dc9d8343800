"""Stops Python code that has no callback to be stopped by, such as the planning of a request."""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc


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
        self._interrupted = False

    def call(self, work: Callable[[], Result]) -> Result:
        """Raises `Interrupted` if `interrupt` comes before the end, and never after returning."""
        self._started, self._interrupted = time.monotonic(), False
        try:
            self._thread = threading.get_ident()
            return work()
        finally:
            self._thread = None  # first, and a plain store, before which no exception is delivered
            with self._lock:  # waits for an `interrupt` that has already read it
                pass
            self._void_if_interrupted()

    def _void_if_interrupted(self) -> None:
        """Entering a function delivers a pending exception. After a swallowed one, nothing holds."""
        if self._interrupted:
            raise Interrupted

    def interrupt(self, after_seconds: float = 0) -> None:
        """Does nothing unless a call is under way, and has been for that long.

        Repeat it until the call ends, because compiled libraries swallow some exceptions.
        """
        with self._lock:
            thread = self._thread
            if thread is not None and time.monotonic() - self._started >= after_seconds:
                self._interrupted = True
                _raise_in(ctypes.c_ulong(thread), ctypes.py_object(Interrupted))
