"""Stop OpenMP's threads from spinning while they have to share their cores.

A thread of GNU OpenMP spins for milliseconds when it waits for another. If that other one needs the same core, every
kernel takes that long. The spin count cannot be set once the run time is loaded, and a low one would slow an idle
machine down. But the run time hardly spins while it manages more threads than there are CPUs. So whenever the process
has waited for cores, a sleeping team of spare threads takes it over that number for a moment.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
from pathlib import Path

OMP_PAUSE_HARD = 2
LONG_SECONDS = 0.001  # a kernel that has lost its core to another task takes longer than this
_CALM_SECONDS = 0.25  # how long the spare team stays
_BUSY_SHARE = 0.3  # of the time between two looks, that the threads have together waited for a core
_LOOK_SECONDS = 0.002  # between two looks, for each thread, since a look reads a file for each


class Spinning:
    def __init__(self, runtime: ctypes.PyDLL) -> None:
        self._runtime, self._looked, self._waited = runtime, 0.0, 0.0
        self._keeper: threading.Thread | None = None
        self._is_forking = threading.Event()
        os.register_at_fork(before=self._dismiss)

    def after_long_kernel(self, count: int) -> None:
        if count < 2 or time.monotonic() - self._looked < count * _LOOK_SECONDS or self._is_calm():
            return
        spare = max(self._runtime.omp_get_num_procs() - count, 0) + 2
        # A failure to start threads ends the process, so the team may be no larger than one that has worked.
        if self._has_waited() and spare <= count:
            self._keeper = threading.Thread(target=self._keep_team, args=[spare], name="dnnl-ffi-calm", daemon=True)
            with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
                self._keeper.start()

    def _is_calm(self) -> bool:
        return self._keeper is not None and self._keeper.is_alive()

    def _has_waited(self) -> bool:
        """Whether the process has been short of cores since the last look."""
        looked, waited = self._looked, self._waited
        self._looked, self._waited = time.monotonic(), _seconds_waited()
        return self._waited - waited > _BUSY_SHARE * (self._looked - looked)

    def _keep_team(self, size: int) -> None:
        runtime = self._runtime
        runtime.GOMP_parallel(runtime.omp_get_thread_num, None, size, 0)  # any short function will do
        self._is_forking.wait(_CALM_SECONDS)
        runtime.omp_pause_resource_all(OMP_PAUSE_HARD)  # this ends the team of the calling thread alone
        self._has_waited()

    def _dismiss(self) -> None:
        """A forked child would count the spare team for ever."""
        if self._keeper and self._is_calm():
            self._is_forking.set()
            self._keeper.join()
            self._is_forking.clear()


def _seconds_waited() -> float:
    """How long the threads of this process have been ready to run, but without a core."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has just ended
            nanoseconds += int(file.read_bytes().split()[1])
    return nanoseconds / 1e9
