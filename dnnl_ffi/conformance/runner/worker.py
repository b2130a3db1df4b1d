"""A worker process: open one build, then answer jobs. Each line on standard input and output is JSON.

The build is opened before NumPy is imported, because conda's builds need a newer libstdc++ than NumPy would load.
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import signal
import sys
from typing import Any

from dnnl_ffi._core.library import load
from dnnl_ffi.conformance.report.summary import taints_worker
from dnnl_ffi.errors import Error

_SECONDS_TO_LOAD = 300
_NO_MORE_JOBS = 113  # an exit status that a library will not use


def _open_onednn(path: str | None) -> tuple[Any, dict[str, Any]]:
    library = load(path)
    facts = {"version": str(library.version), "path": str(library.path), "threading": library.threading}
    return library, {"vendor": "oneDNN", **facts, "isa": library.isa, "threads": library._get_threads()}


def main(function_name: str, timeout: float, acl: bool, path: str | None, threads: int | None) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the library prints must not get among the answers
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Unhandled, the alarm ends the process even inside a kernel, and even if the parent is gone.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def send(tag: str, value: Any, seconds_to_next: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds_to_next)
        print(json.dumps([tag, value]), file=answers, flush=True)

    signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_LOAD)
    module, name = function_name.split(":")
    try:
        library, build = importlib.import_module(module).open_acl(threads) if acl else _open_onednn(path)
    except Error as error:
        send("refused", str(error), 0)
        return
    except UnicodeError:  # cffi opens no library at such a path
        send("refused", f"cannot load {path or 'the library'}, because its path is not UTF-8: rename it", 0)
        return
    function = getattr(importlib.import_module(module), name)
    send("ready", build, 0)
    # A copy of this process does the work, so that a fresh worker costs a fork and not a start. An OpenMP build of
    # ACL would have one thread in the copy.
    while not (acl and build["threading"] == "OpenMP") and (copy := os.fork()):
        status = os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])
        if status == _NO_MORE_JOBS:
            return
        send("ended", status, 0)
    for line in sys.stdin:
        if (job := json.loads(line)) is None:  # the pool wants a fresh worker
            os._exit(0)
        signal.setitimer(signal.ITIMER_REAL, timeout)
        for earlier in job.get("after", ()):
            for _ in function(library, earlier):
                signal.setitimer(signal.ITIMER_REAL, timeout)
        messages = function(library, job)  # it is kept, so that a damaged worker frees nothing before it answers
        for message in messages:
            send("message", message, timeout)
            if "status" in message and taints_worker(message):
                send("done", "stopped", 0)
                break
        else:
            send("done", "done", 0)
    os._exit(_NO_MORE_JOBS)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
