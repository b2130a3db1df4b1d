"""Send cases to each build's workers, and turn what comes back into results."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dnnl_ffi._cases.benchdnn_writer import line_of_failure
from dnnl_ffi._cases.case import Case
from dnnl_ffi._common import interrupts
from dnnl_ffi._common.checks import as_bool, as_choice, as_float, as_instance, as_int
from dnnl_ffi._common.progress import showing_progress
from dnnl_ffi._core.library import Library
from dnnl_ffi._generated.v3 import ffi
from dnnl_ffi.conformance.records import Build, Result
from dnnl_ffi.conformance.report.machine import machine
from dnnl_ffi.conformance.report.results import Results, as_path
from dnnl_ffi.conformance.report.script import script
from dnnl_ffi.conformance.report.summary import has_failed
from dnnl_ffi.conformance.report.waivers import Waivers
from dnnl_ffi.conformance.runner.judge import Judge
from dnnl_ffi.conformance.runner.pool import MAX_JOBS_PER_WORKER, Pool
from dnnl_ffi.conformance.runner.rerun import cases_of
from dnnl_ffi.conformance.runner.suites import suite_cases
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.conformance.vendors.registry import VENDORS, vendor_of
from dnnl_ffi.defects import DEFECTS
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, LoadError

TIMEOUT = 120.0
# The default is the same on every machine, because some results depend on it. It is not 1, so that work is split.
_THREADS = 2
_MAX_WORKERS = 16
_UNDOCUMENTED = {defect.id for defect in DEFECTS if defect.kind == "undocumented"}
# Another worker does not pay for its start with fewer cases than this. It is more than MAX_JOBS_PER_WORKER, so that
# the command that reruns a failure after its earlier cases runs them all in one worker.
_CASES_PER_WORKER = 200


def run(
    libraries: Any = (),
    *,
    acl: bool = False,
    suite: str = "default",
    primitives: str | Sequence[str] = (),
    cases: str | Result | Sequence[str | Result] = (),
    isas: str | Sequence[str] = (),
    threads: int | Sequence[int] = (),
    timeout: float = TIMEOUT,
    dispatched_only: bool = False,
    waivers: str | os.PathLike[str] | None = None,
) -> Results:
    """Test builds in worker processes. The arguments are those of `dnnl-ffi conform`; each takes one or a list.

    `libraries` are paths or `Library` objects, by default the one that `load()` finds. `cases` replace the suite.
    They are ids, or failures from `Results.results`, which carry their whole case. `timeout` is in seconds for each
    kernel. `waivers` is a file of accepted failures. After Ctrl-C, or an error of the system's in the middle of the
    run, it returns the results so far.

    >>> from dnnl_ffi import conformance
    >>> results = conformance.run(suite="smoke", primitives="vanilla_rnn")
    >>> results.ok, results.results[0]["primitive"]
    (True, 'vanilla_rnn')
    """
    records = [each if isinstance(each, dict) else {"case": as_instance("cases", each, str)} for each in _listed(cases)]
    chosen = list({case.id: case for record in records for case in cases_of(record)}.values())
    names = [as_instance("primitives", name, str) for name in _listed(primitives)]
    every = targets(libraries, as_bool("acl", acl), isas, threads, chosen)
    work = assign(every, chosen or None, suite, names)
    accepted = Waivers() if waivers is None else Waivers.read(as_path("waivers", waivers))
    results = run_work(work, timeout, dispatched_only=as_bool("dispatched_only", dispatched_only))
    results.mended = accepted.apply(results.results, results.builds)
    return results


def targets(
    libraries: Any = (), acl: bool = False, isas: Any = (), threads: Any = (), cases: Sequence[Case] = ()
) -> list[Target]:
    """Every combination of the options. One of ACL's `cases` implies `acl`, and `acl` alone leaves oneDNN out."""
    acl = acl or any(vendor_of(case.id) == "ACL" for case in cases)
    paths: list[str | None] = [_path(library) for library in _listed(libraries)] or ([] if acl else [None])
    names = [as_choice("isa", str(name).lower(), _isa_numbers()) for name in _listed(isas)]
    counts = [as_int("threads", count, 1, 1024) for count in _listed(threads)] or [_THREADS]
    if names and not paths:
        raise ArgumentError("isa applies to oneDNN, not to ACL: leave it out, or name a library too")
    found = [Target(path, isa, count) for path in paths for isa in names or (None,) for count in counts]
    return list(dict.fromkeys(found + [Target(threads=count, vendor="ACL") for count in counts if acl]))


def assign(
    every: Sequence[Target], chosen: Sequence[Case] | None, suite: str, primitives: Sequence[str]
) -> dict[Target, list[Case]]:
    """The cases for each target: those of `chosen` that are its vendor's, or if that is None, the suite's."""
    by_vendor = {
        vendor: suite_cases(suite, primitives, vendor)
        if chosen is None
        else [case for case in chosen if vendor_of(case.id) == vendor]
        for vendor in {target.vendor for target in every}
    }
    return {target: by_vendor[target.vendor] for target in every}


def open_pool(target: Target, timeout: float, cases: int = 1) -> Pool:
    if not 0.001 <= as_float("timeout", timeout) <= 10**6:
        raise ArgumentError(f"timeout must be from 0.001 to 1000000 seconds, not {timeout}")
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cpus, _MAX_WORKERS, 1 + cases // _CASES_PER_WORKER)
    long_run = cases > MAX_JOBS_PER_WORKER
    return Pool(target, VENDORS[target.vendor].check, timeout=timeout, workers=workers, long_run=long_run)


def by_id(case: Case) -> list[str]:
    return ["--case", case.id]


def run_work(
    work: Mapping[Target, Sequence[Case]],
    timeout: float,
    selection: Callable[[Case], list[str]] = by_id,
    dispatched_only: bool = False,
) -> Results:
    """`selection` gives the options that choose a case, for the command that reruns a failure."""
    builds: list[Build] = []
    found: list[Result] = []
    complete, ending = False, ""
    try:
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack, interrupts.allowed():
            # Every build is opened before any is tested, so that a wrong path is reported at once.
            pools = {target: stack.enter_context(open_pool(target, timeout, len(work[target]))) for target in work}
            builds += [each | {"dispatched_only": True} if dispatched_only else each for each in named_builds(pools)]
            advance = stack.enter_context(showing_progress(sum(map(len, work.values())), "cases"))
            for (target, pool), build in zip(pools.items(), builds, strict=True):
                judge = Judge(pool, first_only=dispatched_only, detailed=len(work[target]) == 1)
                for case, results in judge.run(work[target]):
                    found += [entry(target, build, case, result, selection) for result in results]
                    advance(f"{build['target']}: {case.primitive}", 1)
                pool.close()
            complete = True
    except (OSError, LoadError) as error:  # such as a worker that cannot be started, or a build that was removed
        if not found:
            raise
        ending = str(error)
    order = {build["target"]: number for number, build in enumerate(builds)}
    found.sort(key=lambda result: (order[result["target"]], result["case"]))
    return Results(found, builds, machine(), complete=complete, error=ending)


def entry(
    target: Target, build: Build, case: Case, result: Result, selection: Callable[[Case], list[str]] = by_id
) -> Result:
    """A worker's result as a report holds it. A failure also gets the means to reproduce it."""
    sequence = [Case.from_json(step["definition"]) for step in result.get("sequence", ())]
    kernel = result["implementation"]
    if result.get("reproduces") == "after others":  # it is filed under the kernel that caused it
        case, kernel = sequence[0], next(iter(result["sequence"][0]["kernels"]), None)
    kept = Result(target=build["target"], primitive=case.primitive, case=case.id, implementation=kernel)
    kept |= {"status": result["status"], "defect": result["defect"]}
    if "dispatched" in result and result.get("reproduces") != "after others":
        kept["dispatched"] = result["dispatched"]
    for name in ("reason", "differences", "faults", "reproduces", "varies"):
        if result.get(name):
            kept[name] = result[name]
    if not has_failed(result):
        return kept
    if result["defect"] in _UNDOCUMENTED:
        kept["undocumented"] = True
    kept["elements"] = sum(math.prod(tensor.dims) for tensor in case.tensors.values())
    kept["command"] = _command(target, build, [word for each in sequence or [case] for word in selection(each)])
    kept["definition"] = case.to_json()
    if sequence:  # neither benchdnn's line nor a script of one kernel would show it
        kept["sequence"] = result["sequence"]
        return kept
    if line := line_of_failure(case):
        kept["benchdnn"] = line
    kept["script"] = script(build, result, VENDORS[target.vendor].program(target, build, case, result))
    return kept


def _command(target: Target, build: Build, case_options: list[str]) -> str:
    words = ["dnnl-ffi", "conform", *VENDORS[target.vendor].options(build)]
    words += ["--isa", target.isa] if target.isa else []
    words += ["--threads", str(target.threads)] if target.threads != _THREADS else []
    return shlex.join(words + case_options)


def named_builds(pools: Mapping[Target, Pool]) -> list[Build]:
    """Each pool's build, with a `target` name that tells it from the others."""
    builds, numbers = [], _isa_numbers()
    for target, pool in pools.items():
        build = pool.build
        if target.isa and numbers[target.isa] not in (0, numbers.get(build["isa"])):
            raise LoadError(f"oneDNN {build['version']} cannot use {target.isa} on this CPU: it runs on {build['isa']}")
        namesakes = {other.build["path"] for other in pools.values() if other.build["version"] == build["version"]}
        words = [
            f"{build['vendor']} {build['version']}",
            target.isa,
            f"threads={target.threads}" if target.threads != _THREADS else None,
            f"at {build['path']}" if len(namesakes) > 1 else None,
        ]
        builds.append(Build(target=" ".join(filter(None, words))) | build)
    names = [build["target"] for build in builds]
    if len(set(names)) < len(names):
        raise ArgumentError(f"{max(names, key=names.count)} is named twice: leave one library out")
    return builds


def _isa_numbers() -> dict[str, int]:
    numbers = ffi.typeof("dnnl_cpu_isa_t").relements
    return {name.removeprefix("dnnl_cpu_isa_"): number for name, number in numbers.items()} | {"all": 0}


def _path(library: object) -> str:
    path = library.path if isinstance(library, Library) else library
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"libraries must be paths or Library objects, not {type(library).__name__}")
    return os.fsdecode(path)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
