"""Run jobs on one build in worker processes, so that a crash or a hang costs one job."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dnnl_ffi.conformance.records import Build, Job, Result
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.conformance.vendors.registry import VENDORS
from dnnl_ffi.errors import LoadError

MAX_JOBS_PER_WORKER = 128  # this bounds the search for an earlier job that made a later one fail
_MAX_OUTPUT = 2000  # bytes


class Outcome(NamedTuple):
    job: Job
    messages: list[Result]
    """What the function yielded before it ended."""
    history: list[tuple[Job, list[Result]]]
    """The jobs that the same worker did before, with their messages."""
    ending: Literal["done", "stopped", "crashed", "timeout"]
    """A job is stopped after a message that tells of an error, or of a failure that may have damaged the worker."""
    cause: str = ""
    """For a crash, the signal's name or the exit status."""
    output: str = ""
    """The end of what the worker printed, such as a traceback."""


class Pool:
    """Workers that call `function(library, job)`, a generator at the top level of its module.

    A worker is replaced after any job that does not end as `done`. A job that is `isolated` gets a fresh worker, which
    first runs the jobs in its `after` without reporting them, and is then replaced too.

    `timeout` limits the seconds between two messages. Entering raises `LoadError` if the build cannot be opened.
    With `spin`, idle OpenMP threads spin as usual, which is right for timing but slow on a busy machine.
    For a `long_run`, slow imports are done once, rather than in each worker that turns out to need them.
    """

    build: Build

    def __init__(
        self,
        target: Target,
        function: Callable[[Any, Job], Iterator[Result]],
        *,
        timeout: float,
        workers: int = 1,
        spin: bool = False,
        long_run: bool = False,
    ) -> None:
        names = [f"{each.__module__}:{each.__name__}" for each in (VENDORS[target.vendor].open_build, function)]
        arguments = json.dumps([*names, target, timeout, long_run])
        # The worker must import the same modules as this process. `python -m` would look in the current folder first.
        start = f"import sys; sys.path[:] = {[str(Path(__file__).parents[3]), *map(str, sys.path)]!r}; import runpy; "
        start += "runpy.run_module('dnnl_ffi.conformance.runner.worker', run_name='__main__')"
        self._command = [sys.executable, "-c", start, arguments]
        self._environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        if not spin:
            self._environment["OMP_WAIT_POLICY"] = "passive"
        if target.threads:
            self._environment["OMP_NUM_THREADS"] = str(target.threads)
        if target.isa:
            self._environment |= dict.fromkeys(("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"), target.isa.upper())
        self._name, self._max_workers = target.path or target.vendor, workers
        self._workers: list[_Worker] = []
        self._waiting: deque[Job] = deque()

    def __enter__(self) -> Pool:
        try:
            worker = self._start()
            while not (lines := worker.read()):
                if lines is None:
                    status, output = self._workers.pop().stop()
                    raise LoadError(f"cannot load {self._name}: it ended with {_cause(status)}\n{output}".strip())
            tag, self.build = lines[0]
            if tag == "refused":
                raise LoadError(self.build)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers. A later `run` starts new ones."""
        self._waiting.clear()
        while self._workers:
            self._workers.pop().stop()

    def add(self, job: Job) -> None:
        """Add a job to the `run` that is under way."""
        self._waiting.appendleft(job)

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        """An outcome for each job, as they finish."""
        jobs = iter(jobs)
        while True:
            self._hand_out(jobs)
            busy = [worker for worker in self._workers if worker.job is not None]
            if not busy:
                return
            with selectors.PollSelector() as selector:
                for worker in busy:
                    selector.register(worker.answers, selectors.EVENT_READ, worker)
                ready = selector.select()
            for key, _ in ready:
                yield from self._collect(key.data)

    def _start(self) -> _Worker:
        self._workers.append(_Worker(self._command, self._environment))
        return self._workers[-1]

    def _hand_out(self, jobs: Iterator[Job]) -> None:
        while (idle := [worker for worker in self._workers if worker.job is None]) or len(
            self._workers
        ) < self._max_workers:
            job = self._waiting.popleft() if self._waiting else next(jobs, None)
            if job is None:
                return
            worker = idle[0] if idle else self._start()
            if (worker.spent or (job.get("isolated") and worker.history)) and not worker.renew():
                self._workers.remove(worker)
                worker.stop()
                worker = self._start()
            worker.give(job)

    def _collect(self, worker: _Worker) -> Iterator[Outcome]:
        lines = worker.read()
        if lines is None:
            self._workers.remove(worker)
            yield worker.lose(*worker.stop())
        for tag, value in lines or ():
            if tag == "refused":
                raise LoadError(value)
            if tag == "message":
                worker.messages.append(value)
            elif tag == "done":
                yield worker.finish(value)
            elif tag == "ended":
                yield worker.lose(value, worker.output())


def _cause(status: int) -> str:
    names = {-number: number.name for number in signal.Signals}
    return names.get(status, f"exit status {status}")


class _Worker:
    """Our end of a worker process. It is `spent` when it has to be renewed before its next job."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # A session of its own keeps Ctrl-C from reaching the worker, where it would look like a crash.
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, env=environment, start_new_session=True
        )
        self.answers: int = self._process.stdout.fileno()  # type: ignore[union-attr]
        self.job: Any = None
        self.messages: list[Result] = []
        self.history: list[tuple[Job, list[Result]]] = []
        self.spent = False
        self._partial, self._ended, self._log_start = b"", False, 0

    def give(self, job: Job | None) -> None:
        self.job, self.messages, self._log_start = job, [], os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(BrokenPipeError):  # `read` will find that it is gone
            self._process.stdin.write(json.dumps(job).encode() + b"\n")
            self._process.stdin.flush()

    def finish(self, ending: Literal["done", "stopped"]) -> Outcome:
        outcome = Outcome(self.job, self.messages, self.history, ending)
        self.history = [*self.history, (self.job, self.messages)]
        self.spent = ending == "stopped" or self.job.get("isolated", False) or len(self.history) >= MAX_JOBS_PER_WORKER
        self.job = None
        return outcome

    def lose(self, status: int, output: str) -> Outcome:
        """The outcome of a job whose process has died."""
        job, history, self.job, self.history = self.job, self.history, None, []
        ending: Literal["crashed", "timeout"] = "timeout" if status == -signal.SIGALRM else "crashed"
        return Outcome(job, self.messages, history, ending, _cause(status), output)

    def renew(self) -> bool:
        """Ask for a freshly forked child. False if the worker cannot fork, and so has ended instead."""
        self.give(None)
        self.history, self.spent = [], False
        while (lines := self.read()) == []:
            pass
        return lines is not None

    def read(self) -> list[Any] | None:
        """The whole lines that have arrived, or None if the process has ended."""
        data = os.read(self.answers, 1 << 16)
        self._ended = not data
        *lines, self._partial = (self._partial + data).split(b"\n")
        return None if self._ended else [json.loads(line) for line in lines]

    def output(self) -> str:
        """The end of what it printed during its job."""
        start = max(self._log_start, os.fstat(self._log.fileno()).st_size - _MAX_OUTPUT)
        return os.pread(self._log.fileno(), _MAX_OUTPUT, start).decode(errors="replace").strip()

    def stop(self) -> tuple[int, str]:
        """Its exit status, and its `output`."""
        if self._ended:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError), self._process.stdout:
            self._process.stdin.close()
        with self._log:
            return self._process.wait(), self.output()
