"""Replay a log on some builds. The result is the JSON report, from which the text and the page are made."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Sequence
from typing import IO, Any, TypeAlias

from dnnl_ffi._cases.benchdnn_writer import benchdnn_line
from dnnl_ffi._cases.case import GEMM_FUNCTION, Case
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._common import interrupts
from dnnl_ffi._common.progress import showing_progress
from dnnl_ffi._core.queries import is_reference
from dnnl_ffi.conformance.records import Build, Result
from dnnl_ffi.conformance.report.machine import machine
from dnnl_ffi.conformance.report.summary import has_failed, severity
from dnnl_ffi.conformance.runner import run as conformance
from dnnl_ffi.conformance.runner.judge import Judge
from dnnl_ffi.conformance.runner.pool import Pool
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.verbose import VerboseRecord, scan
from dnnl_ffi.replay.measure import measure
from dnnl_ffi.replay.memory_limit import require_memory_to_check
from dnnl_ffi.replay.workload import Group, Workload

Json: TypeAlias = dict[str, Any]

_FORMAT = 1
_PASSED: Result = {"status": "passed", "defect": None}
_RUN_FIELDS = ("implementation", "defects", "status", "reason", "first_ms", "warm_ms", "runs")


def replay(
    log: IO[str], libraries: Sequence[str], *, check: bool, top: int | None, timeout: float, min_share: float
) -> Json:
    """The JSON report. After Ctrl-C it holds the results so far, and its `complete` is false."""
    with contextlib.ExitStack() as stack:
        with interrupts.allowed():  # there is no report to lose yet
            builds = _open_builds(stack, libraries, check, timeout)
            workload = Workload(scan(log))
        if not workload.groups and not workload.unreadable:
            raise ArgumentError("the log has no executed primitive: record standard output with ONEDNN_VERBOSE=1")
        problems = [_problem(group) for group in workload.groups]
        for group, problem in zip(workload.groups[top:], problems[top:], strict=True) if top else ():
            problem["reason"] = group.reason or f"it is not among the top {top}"
        complete = False
        with (
            contextlib.suppress(KeyboardInterrupt),
            showing_progress(len(problems[:top]), "problems") as advance,
            interrupts.allowed(),
        ):
            for group, problem in zip(workload.groups[:top], problems, strict=False):
                if group.case:  # each build in turn, so that all are timed under the same load
                    _record_runs(problem, [build.replay(group.case, group.first) for build in builds])
                advance(group.first.primitive, 1)
            complete = True
    unreadable = [{"reason": reason, **alike} for reason, alike in workload.unreadable.items()]
    return {
        "format": _FORMAT,
        "complete": complete,
        "checked": check,
        "top": top,
        "min_share": min_share,
        "machine": machine(),
        "builds": [build.facts for build in builds],
        "log": {**workload.header, "other_lines": dict(workload.remarks), "unreadable": unreadable},
        "problems": problems,
    }


def _open_builds(stack: contextlib.ExitStack, libraries: Sequence[str], check: bool, timeout: float) -> list[_Build]:
    """Open them all first, so that a wrong path fails at once. Timing uses the default number of threads."""
    pools = {
        target: stack.enter_context(Pool(target._replace(threads=None), measure, timeout=timeout, spin=True))
        for target in conformance.targets(libraries)
    }
    builds = [
        _Build(target, facts, Judge(pools[target], first_only=True, checked=check))
        for target, facts in zip(pools, conformance.named_builds(pools), strict=True)
    ]
    for build in builds if check else ():
        build.judge = Judge(stack.enter_context(conformance.open_pool(build.target, timeout)), first_only=True)
    return builds


def _problem(group: Group) -> Json:
    first = group.first
    described = ("primitive", "problem", "engine", "prop_kind", "tensors", "attributes", "auxiliary", "line")
    return {name: getattr(first, name) for name in described} | {
        "count": group.count,
        "implementation": ", ".join(group.implementations),
        "total_ms": group.total_ms,
        "first_ms": first.time_ms,
        "warm_ms": group.warm_ms / (group.count - 1) if group.count > 1 else None,
        "reference_ms": group.reference_ms,
        "declined": group.declined,
        "benchdnn": group.case and benchdnn_line(group.case),
        "status": "skipped",
        "reason": group.reason or "the run was interrupted",
        "runs": [],
    }


def _record_runs(problem: Json, runs: list[Json]) -> None:
    problem["runs"] = runs
    if any(run["status"] == "replayed" for run in runs):
        problem["status"] = "replayed"
        del problem["reason"]
    else:
        problem["reason"] = "; ".join(dict.fromkeys(run["reason"] for run in runs))


class _Build:
    def __init__(self, target: Target, facts: Build, timer: Judge) -> None:
        self.target, self.facts, self._timer = target._replace(threads=facts["threads"]), facts, timer
        self.judge: Judge | None = None
        self._records: dict[str, VerboseRecord] = {}  # by the id of their case

    def replay(self, case: Case, record: VerboseRecord) -> Json:
        self._records[case.id] = record
        ((_, results),) = self._timer.run([case])
        result = next(filter(has_failed, results), results[0])
        run: Json = {"target": self.facts["target"]}
        run |= {name: result.get(name) for name in _RUN_FIELDS if result.get(name) is not None}
        if has_failed(result):
            fault, reason = result["faults"][0]["fault"], result["faults"][0].get("reason", "")
            causes = {
                "timeout": "gave no answer in time",
                "crashed": f"crashed with {fault}",
                "failed": "gave an error" if fault == "error" else "gave a wrong result",
            }
            run |= {"reason": f"{self.facts['target']} {causes[result['status']]}", "output": reason}
            run["failure"] = self._entry(case, result)
        if "implementation" in run:
            run["reference"] = is_reference(record.primitive, run["implementation"])
        if self.judge and run["status"] in ("replayed", "failed"):  # an error may be a known defect
            run["check"] = self._check(self.judge, case, run)
        return run

    def _check(self, judge: Judge, case: Case, run: Json) -> Result:
        if case.fill == GEMM_FUNCTION:  # it was checked before it was timed
            return run.get("failure") or self._entry(case, Result(implementation=run["implementation"]) | _PASSED)
        try:
            require_memory_to_check(case)
        except UnsupportedError as error:
            return {"status": "skipped", "defect": None, "reason": str(error)}
        ((_, results),) = judge.run([case])
        return self._entry(case, min(results, key=severity))

    def _entry(self, case: Case, result: Result) -> Result:
        entry = conformance.entry(self.target, self.facts, case, result)
        if case.fill == GEMM_FUNCTION and "script" in entry:  # it would call the matmul primitive
            entry["script"] = None
        if "command" in entry:  # no suite has these cases, so the log's own lines rerun them
            records = [self._records[step["case"]] for step in entry.get("sequence", [entry])]
            # The costliest problem is replayed first, so decreasing times keep the order.
            lines = [
                shlex.quote(",".join(["onednn_verbose,exec", *record[1:-2], f"{len(records) - number}.0"]))
                for number, record in enumerate(records, 1)
            ]
            source = f"echo {lines[0]}" if len(lines) == 1 else f"printf '%s\\n' {' '.join(lines)}"
            check = " --check" if self.judge else ""
            entry["command"] = f"{source} | dnnl-ffi replay -{check} --library {shlex.quote(self.facts['path'])}"
            if entry.get("reproduces") == "after others":
                entry["line"] = records[0].line
        return entry
