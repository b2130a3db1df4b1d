"""Try a call in another process before it is made in this one.

oneDNN's graph compiler checks little, and the C++ exceptions that it throws are not caught before they reach the C API.
So a graph that it dislikes ends the process, and which graphs those are depends on the build and the CPU. A process is
started rather than forked, because other threads may hold locks of the library. It is kept for the next trial.
"""

from __future__ import annotations

import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, TypeVar

from dnnl_ffi import defects
from dnnl_ffi.errors import ArgumentError, DefectError, Error, LibraryFailure

T = TypeVar("T")

_IDLE_SECONDS = 60
_MAX_REASONS = 3
_LOG_FIELDS = re.compile(r"^onednn_verbose,.*?(:check|error),|,src/\S+$")  # around the words of a line
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
# The library says in its log which of its checks failed. Waiting threads must not take the CPU from the caller's.
_VARIABLES = {"ONEDNN_VERBOSE": "error,check", "OMP_WAIT_POLICY": "passive"}

# By process id, because a forked child must not talk to its parent's. pop and append are atomic.
_idle: defaultdict[int, list[_Worker]] = defaultdict(list)


def attempt(doing: str, function: Callable[..., T], *arguments: Any, is_valid: bool = False) -> T:
    """What `function` returns in another process. Its error or its crash is raised here, with the library's reasons.

    `is_valid` says that the library has already accepted each operation alone, so that a crash is its own fault.
    """
    if not defects.guarded():
        return function(*arguments)
    idle = _idle[os.getpid()]
    try:
        worker = idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        worker.connection.send((function, arguments))
        result, error = worker.connection.recv()
    except (EOFError, ConnectionError):
        status, reasons = worker.process.wait(), worker.reasons()
        worker.close()
        if worker.is_used:  # it may have left because it was idle, or have been damaged by an earlier trial
            return attempt(doing, function, *arguments, is_valid=is_valid)
        if status >= 0:
            raise LibraryFailure(f"cannot {doing}: {sys.executable} could not try it first{reasons}") from None
        crash = f"cannot {doing}: oneDNN crashed on a trial in another process ({signal.strsignal(-status)})"
        if is_valid:
            raise DefectError(f'{crash}. Try the policy "debug", which fuses nothing{reasons}') from None
        raise ArgumentError(f"{crash}. Check the dims, the data types and the attributes{reasons}") from None
    except BaseException:  # an interrupt
        worker.close()
        raise
    reasons, worker.is_used = worker.reasons(), True
    idle.append(worker)
    if error:
        raise type(error)(f"{error}{reasons}")
    return result  # type: ignore[no-any-return]


class _Worker:
    def __init__(self) -> None:
        self.is_used = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # it lasts as long as the process
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-c", _PROGRAM, str(theirs.fileno()), *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | _VARIABLES,
                start_new_session=True,  # so that Ctrl-C reaches only the caller
            )
        self.close = weakref.finalize(self, _end, self.process, self.connection, self._log)

    def reasons(self) -> str:
        """The last lines that the process has written since this was last asked."""
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        self._log.seek(0)
        self._log.truncate()
        said = dict.fromkeys(_LOG_FIELDS.sub("", line).strip() for line in lines if line and ",info," not in line)
        return "".join(f"\n  {line:.400}" for line in list(said)[-_MAX_REASONS:])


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
