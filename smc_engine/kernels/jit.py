"""How kernels are compiled, cached and called.

A kernel is a C function. Python calls it through ctypes, which releases the interpreter lock, and
kernels call each other by address, so none is linked into another and each compiles once.
"""

import ctypes
import functools
import hashlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
import platformdirs
from llvmlite import ir
from numba.core.caching import UserProvidedCacheLocator
from numba.extending import intrinsic

from smc_engine.kernels.structs import Struct, numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they go without Numba's runtime and its reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_compiling = threading.Lock()
KERNELS: list["Kernel"] = []


def inline(function: Function) -> Function:
    """Compile `function` into each kernel that calls it."""
    return cast(Function, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


def primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: a function written as LLVM instructions."""
    return cast(Callable[..., Any], intrinsic(define))


@functools.cache
def cache_folder() -> Path:
    """Named by all the kernels' source, since Numba notices changes in a caller's file only."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    root = os.environ.get("SMC_CACHE_DIR") or platformdirs.user_cache_dir("smc")
    return Path(root, digest.hexdigest()[:16])


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("smc_engine").warning(
        "Compiling the kernels for this processor. This happens once and takes under a minute."
    )


class CacheLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Numba's own passes over a folder that it cannot write to, however warm the cache in it."""

    @classmethod
    def from_function(cls, function: Callable[..., None], file: str) -> "CacheLocator":
        return cls(function, file)


@contextmanager
def _own_cache() -> Iterator[None]:
    config = numba.config
    usual = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR = str(cache_folder())
    config.CACHE_LOCATOR_CLASSES = f"{__name__}.{CacheLocator.__name__}"
    try:
        yield
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = usual


class Kernel:
    """A function of structs and integers that is compiled, or read from the cache, on first use."""

    _cache_works = True  # a failed save loses the compiled kernel, so it is risked only once

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: Any = None
        KERNELS.append(self)

    @functools.cached_property
    def address(self) -> int:
        hints = get_type_hints(self._function, include_extras=True)
        arguments = [numba_type(hint) for name, hint in hints.items() if name != "return"]
        with _compiling:
            if self._compiled is None:
                self._compiled = self._load(numba.void(*arguments))
        return int(self._compiled.address)

    def _load(self, signature: Any) -> Any:
        if Kernel._cache_works:
            try:
                with _own_cache():
                    compiled = numba.cfunc(signature, cache=True, **_OPTIONS)(self._function)
                if not compiled.cache_hits:
                    _announce_compilation()
                return compiled
            except OSError as error:
                Kernel._cache_works = False
                logging.getLogger("smc_engine").warning(
                    "The kernels cannot be cached (%s), so every start compiles them. "
                    "Set SMC_CACHE_DIR to a folder that can be written to.",
                    error,
                )
        return numba.cfunc(signature, **_OPTIONS)(self._function)

    @functools.cached_property
    def _callable(self) -> Callable[..., None]:
        words = [ctypes.c_int64] * self._function.__code__.co_argcount
        return ctypes.CFUNCTYPE(None, *words)(self.address)

    def __call__(self, *arguments: Struct | int) -> None:
        self._callable(*(a.address if isinstance(a, Struct) else a for a in arguments))


@primitive
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at `address` with a tuple of arguments."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        shape = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), passed)
        return context.get_dummy_value()

    return numba.void(address, arguments), emit
