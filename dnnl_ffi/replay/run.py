"""Replay a log on some builds. The result is the JSON report, from which the text and the page are made."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Sequence
from typing import IO, Any, TypeAlias

from dnnl_ffi._queries import is_reference
from dnnl_ffi.conformance import _run as conformance
from dnnl_ffi.conformance._case import Case
from dnnl_ffi.conformance._pool import Pool, Target
from dnnl_ffi.conformance._progress import Progress
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.verbose import VerboseRecord, scan
from dnnl_ffi.replay import benchdnn
from dnnl_ffi.replay._room import require_room_to_judge
from dnnl_ffi.replay._tensors import UnsupportedError
from dnnl_ffi.replay._workload import Group, Workload

Json: TypeAlias = dict[str, Any]

_FORMAT = 1
_MEASURE = "dnnl_ffi.replay._measure:measure"


def replay(log: IO[str], libraries: Sequence[str], *, check: bool, top: int | None, timeout: float) -> Json:
    """After Ctrl-C it returns what it has, and `complete` is false."""
    with contextlib.ExitStack() as stack:
        # All are opened first, so that a wrong path costs no time. Timing uses the threads that a program would get.
        pools = {
            target: stack.enter_context(Pool(target._replace(threads=None), _MEASURE, timeout=timeout, spin=True))
            for target in conformance.targets(libraries)
        }
        builds = [
            _Build(target, facts, pools[target])
            for target, facts in zip(pools, conformance.named_builds(pools), strict=True)
        ]
        for build in builds if check else ():
            build.judge = stack.enter_context(conformance.open_pool(build.target, timeout))
        workload = Workload(scan(log))
        if not workload.groups and not workload.unreadable:
            raise ArgumentError("the log has no executed primitive: record standard output with ONEDNN_VERBOSE=1")
        problems = [_problem(group) for group in workload.groups]
        for group, problem in zip(workload.groups[top:], problems[top:], strict=True) if top else ():
            problem["reason"] = group.reason or f"it is not among the top {top}"
        complete = False
        with contextlib.suppress(KeyboardInterrupt), Progress(len(problems[:top])) as progress:
            for group, problem in zip(workload.groups[:top], problems, strict=False):
                if group.case:  # on one build after the other, so that they meet the machine in the same state
                    _settle(problem, [build.replay(group.case, group.first) for build in builds])
                progress.advance(group.first.primitive)
            complete = True
    unreadable = [{"reason": reason, **alike} for reason, alike in workload.unreadable.items()]
    return {
        "format": _FORMAT,
        "complete": complete,
        "checked": check,
        "machine": conformance.machine(),
        "builds": [build.facts for build in builds],
        "log": {**workload.header, "other_lines": dict(workload.remarks), "unreadable": unreadable},
        "problems": problems,
    }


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
        "benchdnn": group.case and benchdnn.command(group.case),
        "status": "skipped",
        "reason": group.reason or "the run was interrupted",
        "runs": [],
    }


def _settle(problem: Json, runs: list[Json]) -> None:
    problem["runs"] = runs
    if any(run["status"] == "replayed" for run in runs):
        problem["status"] = "replayed"
        del problem["reason"]
    else:
        problem["reason"] = "; ".join(dict.fromkeys(run["reason"] for run in runs))


class _Build:
    def __init__(self, target: Target, facts: Json, timer: Pool) -> None:
        self.target, self.facts, self._timer = target._replace(threads=facts["threads"]), facts, timer
        self.judge: Pool | None = None

    def replay(self, case: Case, record: VerboseRecord) -> Json:
        (outcome,) = self._timer.run([{"case": case.to_json()}])
        run: Json = {"target": self.facts["target"]}
        for message in outcome.messages:
            run |= message
        if outcome.ending != "done":
            cause = "gave no answer in time" if outcome.ending == "timeout" else f"crashed with {outcome.cause}"
            run |= {"status": outcome.ending, "reason": f"{self.facts['target']} {cause}", "output": outcome.output}
        if "implementation" in run:
            run["reference"] = is_reference(record.primitive, run["implementation"])
        if self.judge and run["status"] == "replayed":
            run["check"] = self._check(self.judge, case, record)
        return run

    def _check(self, pool: Pool, case: Case, record: VerboseRecord) -> Json:
        try:
            require_room_to_judge(case)
        except UnsupportedError as error:
            return {"status": "skipped", "defect": None, "reason": str(error)}
        ((_, (result, *_)),) = conformance.judge(pool, [case], first_only=True)
        entry = conformance.entry(self.target, self.facts, case, result)
        if "command" in entry:  # no suite has this case, so the line itself reruns it
            line = shlex.quote(",".join(["onednn_verbose,exec", *record[1:-2], "0.0"]))
            entry["command"] = f"echo {line} | dnnl-ffi replay - --check --library {shlex.quote(self.facts['path'])}"
            entry["benchdnn"] = benchdnn.command(case)
        return entry
