"""Make a call in another process, where a crash does no harm and the library's log can be read.

The lines in which oneDNN gives its reasons can be turned on only by a variable, which it reads once. A process is
started rather than forked, because other threads may hold locks of the library. It is kept for the next call.
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NamedTuple

from dnnl_ffi import defects
from dnnl_ffi.errors import Error

_IDLE_SECONDS = 60
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
# Waiting threads must not take the CPU from the caller's.
_VARIABLES = {"ONEDNN_VERBOSE": "error,check,dispatch", "OMP_WAIT_POLICY": "passive"}

# By process id, because a forked child must not talk to its parent's. pop and append are atomic.
_idle: defaultdict[int, list[_Worker]] = defaultdict(list)


class Outcome(NamedTuple):
    log: list[str]  # the lines that the process wrote meanwhile
    result: Any = None
    error: Error | None = None
    exit_status: int | None = None  # set if the process ended; it is negative for a signal


def call_elsewhere(function: Callable[..., Any], *arguments: Any, seconds: float | None = None) -> Outcome:
    """The function runs with the guards off. After `seconds`, this raises `TimeoutError`."""
    idle = _idle[os.getpid()]
    try:
        worker = idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        worker.connection.send((function, arguments))
        if not worker.connection.poll(seconds):
            raise TimeoutError
        result, error = worker.connection.recv()
    except (EOFError, ConnectionError):
        status, log = worker.process.wait(), worker.take_log()
        worker.close()
        if worker.is_used:  # it may have left because it was idle, or have been damaged by an earlier call
            return call_elsewhere(function, *arguments, seconds=seconds)
        return Outcome(log, exit_status=status)
    except BaseException:  # such as an interrupt
        worker.close()
        raise
    log, worker.is_used = worker.take_log(), True
    idle.append(worker)
    return Outcome(log, result, error)


class _Worker:
    def __init__(self) -> None:
        self.is_used = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # it lasts as long as the process
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                # -u also stops C from buffering the log, which older builds never flush.
                [sys.executable, "-I", "-u", "-c", _PROGRAM, str(theirs.fileno()), *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | _VARIABLES,
                start_new_session=True,  # so that Ctrl-C reaches only the caller
            )
        self.close = weakref.finalize(self, _end, self.process, self.connection, self._log)

    def take_log(self) -> list[str]:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        self._log.seek(0)
        self._log.truncate()
        return lines


def _end(process: subprocess.Popen[bytes], connection: Connection, log: IO[bytes]) -> None:
    process.kill()  # in a forked child, whose process it is not, this does nothing
    process.wait()
    connection.close()
    log.close()


def serve(descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with Connection(descriptor) as connection:
        while connection.poll(_IDLE_SECONDS):
            function, arguments = connection.recv()
            try:
                connection.send((defects.call_unguarded(function, *arguments), None))
            except Error as error:
                connection.send((None, error))
