"""Get a result for each kernel of each case, and find out what each unknown failure really depends on.

A library keeps state: its primitive cache, its compiler's last error, and a heap that a kernel may have damaged. So a
failure may be caused by something that ran earlier in the same worker. The functions here that return a `Task` are
generators, which yield a job and are sent its outcome. That lets many cases share the pool's workers.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dnnl_ffi._cases.case import Case
from dnnl_ffi.conformance import records
from dnnl_ffi.conformance.records import Fault, Job, Result
from dnnl_ffi.conformance.report.summary import is_unknown_failure
from dnnl_ffi.conformance.runner.pool import Outcome, Pool

T = TypeVar("T")
Task: TypeAlias = Generator[Job, Outcome, T]

# These limit the searches for one build. Past either, a failure that does not recur alone is reported together with
# everything that ran before it.
MAX_SEARCHES = 20
MAX_SEARCH_SECONDS = 300.0
_MAX_CAUSES = 3  # how many earlier kernels a search singles out
_REPEATS = 2  # how often a deciding run is repeated, so that a race is not blamed on an earlier case


class _Step(NamedTuple):
    """One kernel of one case. Without a kernel, it stands for the creation of the case's descriptors."""

    case: dict[str, Any]
    kernel: str | None


class Judge:
    """Runs cases in a pool. The options go into each `Job`."""

    def __init__(self, pool: Pool, *, first_only: bool = False, detailed: bool = False, checked: bool = False) -> None:
        self.pool, self._options = pool, Job(first_only=first_only, detailed=detailed, checked=checked)
        self._searches, self._search_seconds = 0, 0.0

    def run(self, cases: Iterable[Case]) -> Iterator[tuple[Case, list[Result]]]:
        """Each case with its results, as they finish.

        An unknown failure says how it `reproduces`. If that takes other kernels, it has their `sequence` too.
        """
        under_way: dict[int, tuple[Case, Task[list[Result]]]] = {}

        def first_jobs() -> Iterator[Job]:
            for number, case in enumerate(cases):
                task = self._judge(case.to_json())
                under_way[number] = case, task
                yield next(task) | {"number": number}

        for outcome in self.pool.run(first_jobs()):
            number = outcome.job["number"]
            case, task = under_way[number]
            try:
                self.pool.add(task.send(outcome) | {"number": number})
            except StopIteration as finished:
                del under_way[number]
                yield case, finished.value

    def _judge(self, case: dict[str, Any]) -> Task[list[Result]]:
        results: list[Result] = []
        done: list[str | None] = []
        while True:
            outcome = yield self._options | {"case": case, "done": done, "isolated": None in done}
            found = results_of(outcome)
            if outcome.ending == "done":
                return results + found
            *earlier, last = found  # the worker has been replaced, and the last result says why
            step = _Step(case, last["implementation"])
            history = [each for job, messages in outcome.history for each in _steps(job["case"], messages)]
            history += [_Step(case, result["implementation"]) for result in earlier]
            settled = yield from self._settle(last, step, history)
            results += earlier + settled
            if step.kernel is None:  # no kernel was reached, so try once more if a fresh worker got further
                if None in done or settled[-1].get("reproduces", "alone") == "alone":
                    return results
            elif self._options["first_only"]:
                return results
            done = [*done, *(result["implementation"] for result in found)]

    def _settle(self, result: Result, step: _Step, history: list[_Step]) -> Task[list[Result]]:
        """What to report in place of a result that ended its worker. `history` is what that worker ran before."""
        if result.get("error") and history and step.kernel:  # an earlier kernel may have caused the refusal
            result, history = (yield from self._try([step])) or result, []
        return (yield from self._confirm(result, step, history)) if is_unknown_failure(result) else [result]

    def _confirm(self, failure: Result, step: _Step, history: list[_Step]) -> Task[list[Result]]:
        """Find out how the failure `reproduces`. If earlier kernels are to blame, the step's own result comes first."""
        alone = yield from self._try([step])
        if alone and is_unknown_failure(alone):
            return [alone | {"reproduces": "alone", "varies": alone["faults"] != failure["faults"]}]
        if self._searches >= MAX_SEARCHES or self._search_seconds >= MAX_SEARCH_SECONDS:
            more: Result = {"reproduces": "not searched", "sequence": _sequence([*history, step])}
            return [failure | (more if history else {"reproduces": "never"})]
        self._searches += 1
        if any((yield from self._repeat([step]))):
            return [failure | {"reproduces": "sometimes"}]
        if not history or not (yield from self._fails([*history, step])):
            return [failure | {"reproduces": "never"}]
        steps = [*(yield from self._narrow(history, step)), step]
        if not all((yield from self._repeat(steps))) or any((yield from self._repeat([step]))):
            return [failure | {"reproduces": "sometimes"}]
        return [*filter(None, [alone]), failure | {"reproduces": "after others", "sequence": _sequence(steps)}]

    def _narrow(self, history: list[_Step], step: _Step) -> Task[list[_Step]]:
        """A short part of `history` after which `step` still fails. Each bisection finds one step that is needed."""
        needed: list[_Step] = []
        while history and len(needed) < _MAX_CAUSES:
            failing, passing = 0, len(history)  # where the part that is run starts
            while passing - failing > 1:
                if self._search_seconds >= MAX_SEARCH_SECONDS:
                    return needed + history[failing:]
                middle = (failing + passing) // 2
                if (yield from self._fails([*needed, *history[middle:], step])):
                    failing = middle
                else:
                    passing = middle
            needed, history = [*needed, history[failing]], history[failing + 1 :]
            if history and (yield from self._fails([*needed, step])):
                return needed
        return needed + history

    def _repeat(self, steps: Sequence[_Step]) -> Task[list[bool]]:
        failed = []
        for _ in range(_REPEATS):
            failed.append((yield from self._fails(steps)))
        return failed

    def _fails(self, steps: Sequence[_Step]) -> Task[bool]:
        start = time.monotonic()
        result = yield from self._try(steps)
        self._search_seconds += time.monotonic() - start
        return result is not None and is_unknown_failure(result)

    def _try(self, steps: Sequence[_Step]) -> Task[Result | None]:
        """Run only these steps, in a fresh worker, and return the last one's result."""
        # Kernels of one case stay in one job, because listing a case's kernels empties the primitive cache.
        *earlier, last = (
            self._options | {"case": case, "only": [step.kernel for step in alike]}
            for case, alike in itertools.groupby(steps, key=lambda step: step.case)
        )
        outcome = yield last | {"after": earlier, "isolated": True}
        return next((result for result in results_of(outcome) if result["implementation"] == steps[-1].kernel), None)


def results_of(outcome: Outcome) -> list[Result]:
    messages = outcome.messages
    results = [message for message in messages if "status" in message]
    if outcome.ending in ("crashed", "timeout"):
        notice: Result = messages[-1] if messages and "status" not in messages[-1] else {}
        defect = notice.get("signals", {}).get(outcome.cause)
        fault = "no answer in time" if outcome.ending == "timeout" else outcome.cause
        faults: list[Fault] = [{"fault": fault, "reason": outcome.output}]
        results.append(notice | {"status": outcome.ending, "defect": defect, "faults": faults})
    return [Result(implementation=None, defect=None) | result for result in results]


def _steps(case: dict[str, Any], messages: Sequence[Result]) -> list[_Step]:
    kernels = [message.get("implementation") for message in messages if "status" in message]
    return [_Step(case, kernel) for kernel in kernels or [None]]


def _sequence(steps: Sequence[_Step]) -> list[records.Step]:
    """The steps as a report holds them, with one record for each case."""
    return [
        {"case": Case.from_json(case).id, "kernels": [step.kernel for step in alike if step.kernel], "definition": case}
        for case, alike in itertools.groupby(steps, key=lambda step: step.case)
    ]
