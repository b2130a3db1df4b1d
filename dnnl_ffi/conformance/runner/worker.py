"""A worker process: it opens one build, then answers jobs. Each line on its standard input and output is JSON.

It must not import NumPy before the build is open.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import Any, TextIO

from dnnl_ffi.conformance.records import Job, Result
from dnnl_ffi.conformance.report.summary import taints_worker
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.errors import Error

_SECONDS_TO_LOAD = 300
_NO_MORE_JOBS = 113  # an exit status that a library will not use


def main(open_name: str, function_name: str, target_fields: list[Any], timeout: float, long_run: bool) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the library prints must not get mixed with the answers
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # With no handler, the alarm ends the process even inside a kernel, and even if the parent is gone.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    _set_alarm(_SECONDS_TO_LOAD)
    target = Target(*target_fields)
    try:
        library, build, can_fork = resolve_name(open_name)(target)
    except Error as error:
        return _send(answers, "refused", str(error))
    function = resolve_name(function_name)
    if long_run:
        with contextlib.suppress(ImportError):
            import ml_dtypes  # noqa: F401  # it takes as long as a hundred cases
    _send(answers, "ready", build)
    # A forked child does the work, because forking again is a much cheaper way to a fresh worker than starting Python.
    while can_fork and (child := os.fork()):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == _NO_MORE_JOBS:
            return
        _send(answers, "ended", status)
    _answer_jobs(answers, lambda job: function(library, job), timeout)


def _answer_jobs(answers: TextIO, run: Callable[[Job], Iterator[Result]], timeout: float) -> None:
    for line in sys.stdin:
        if (job := json.loads(line)) is None:  # the pool wants a fresh worker
            os._exit(0)
        _set_alarm(timeout)
        for earlier in job.get("after", ()):
            for _ in run(earlier):
                _set_alarm(timeout)
        messages = run(job)  # the variable keeps it alive, so that a damaged worker frees nothing before it answers
        for message in messages:
            _send(answers, "message", message, timeout)
            if "status" in message and taints_worker(message):
                _send(answers, "done", "stopped")
                break
        else:
            _send(answers, "done", "done")
    os._exit(_NO_MORE_JOBS)


def _send(answers: TextIO, tag: str, value: object, seconds_to_next: float = 0) -> None:
    _set_alarm(seconds_to_next)
    print(json.dumps([tag, value]), file=answers, flush=True)


def _set_alarm(seconds: float) -> None:
    """Zero turns it off."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
