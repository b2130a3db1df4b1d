"""The threads that a build's kernels run on.

Python may run a signal handler, and so raise KeyboardInterrupt, after any call and on entering any Python function. A
context manager can therefore be left half done. Settings are instead changed inside a `try`, and each is restored by a
direct C call in a `finally` of its own.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dnnl_ffi._native.loader import FLAGS, file_at
from dnnl_ffi._native.spinning import OMP_PAUSE_HARD, Spinning
from dnnl_ffi.errors import LoadError

T = TypeVar("T")

_process = ctypes.CDLL(None)
_pthread_create, _pthread_join = _process.pthread_create, _process.pthread_join
_start = ctypes.CFUNCTYPE(None, ctypes.py_object)(lambda job: job())


class Threads:
    """A run time whose thread count cannot be changed."""

    count: Callable[[], int]
    """How many threads a parallel region of the calling thread can have."""
    requested: Callable[[], int]
    """How many the library believes that it will have, which is the number that kernels divide their work by."""
    is_dynamic: Callable[[], int]
    """Whether the run time may give a region fewer threads when the machine is busy."""
    request: Callable[[int], None] | None = None

    def __init__(self, count: int) -> None:
        self.count = self.requested = lambda: count
        self.is_dynamic = bool

    def call(self, count: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` with exactly `count` threads in every parallel region, where that can be arranged."""
        return function(*arguments)

    def on_each(self, function: Any, argument: int, count: int, flags: int) -> None:
        """Call a C function of one argument on `count` worker threads, where they can be reached."""

    def after_long_kernel(self, count: int) -> None:
        """A kernel on so many threads has taken long, perhaps because the machine is busy."""


class OpenMP(Threads):
    request: Callable[[int], None]

    def __init__(self, path: Path, build: ctypes.PyDLL) -> None:
        runtime = _runtime_of(path, build)
        self.count = self.requested = runtime.omp_get_max_threads
        self.request = runtime.omp_set_num_threads
        self.is_dynamic, self._set_dynamic = runtime.omp_get_dynamic, runtime.omp_set_dynamic
        self.on_each = runtime.GOMP_parallel  # type: ignore[method-assign]  # LLVM's and Intel's have it too
        limit = runtime.omp_get_thread_limit() if runtime.omp_get_max_active_levels() else 1
        if limit < 2**31 - 1:
            self.count = lambda: min(self.requested(), limit)
        # A forked child would wait for ever on the pool's threads, which it does not inherit.
        if pause := getattr(runtime, "omp_pause_resource_all", None):
            os.register_at_fork(before=lambda: pause(OMP_PAUSE_HARD))
            is_gnu = not hasattr(runtime, "kmp_set_blocktime")
            if is_gnu and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ):  # the user's choice stands
                self.after_long_kernel = Spinning(runtime).after_long_kernel  # type: ignore[method-assign]

    def call(self, count: int, function: Callable[..., T], *arguments: Any) -> T:
        requested, was_dynamic = self.requested(), self.is_dynamic()
        try:
            self.request(count)
            if was_dynamic:
                self._set_dynamic(0)
            return function(*arguments)
        finally:
            try:
                self.request(requested)
            finally:
                if was_dynamic:
                    self._set_dynamic(was_dynamic)


def _runtime_of(path: Path, build: ctypes.PyDLL) -> ctypes.PyDLL:
    """The run time that the build calls. The dynamic loader prefers a global one to the build's own dependency."""
    function = getattr(_process, "omp_get_max_threads", None) or getattr(build, "omp_get_max_threads", None)
    if function is None:
        raise LoadError(f"cannot use {path}: its OpenMP is linked in and hidden. Use a build with a shared OpenMP")
    return ctypes.PyDLL(str(file_at(ctypes.cast(function, ctypes.c_void_p).value or 0)), FLAGS)


def on_a_new_thread(function: Callable[[], T]) -> T:
    """Call `function`, which must not raise, on a thread that ends with it.

    It is a C thread, because waiting for one of Python's can be interrupted, and none can be started at exit.
    """
    results: list[T] = []
    job, thread, error = ctypes.py_object(lambda: results.append(function())), ctypes.c_ulong(), 0
    try:
        error = _pthread_create(ctypes.byref(thread), None, _start, job)
    finally:
        if thread.value and not error:
            _pthread_join(thread, None)
    return function() if error else results[0]
