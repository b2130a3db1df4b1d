"""oneDNN as a `Vendor`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.runtime import num_threads
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import Family, Skip
from dnnl_ffi.conformance.records import Build, Job, Result
from dnnl_ffi.conformance.report.script import onednn_program
from dnnl_ffi.conformance.vendors.onednn import execution, labels, loading
from dnnl_ffi.conformance.vendors.onednn.kernels import list_kernels
from dnnl_ffi.conformance.vendors.onednn.trial import Trial
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, Error, UnimplementedError

open_build = loading.open_build
program = onednn_program


def families(primitives: Sequence[str]) -> list[Family[Any]]:
    return [FAMILIES[name] for name in primitives]


def options(build: Build) -> list[str]:
    return ["--library", build["path"]]


def defect_summaries() -> dict[str, str]:
    return {defect.id: defect.summary for defect in defects.DEFECTS}


def check(library: Library, job: Job) -> Iterator[Result]:
    with defects.unguarded(), np.errstate(all="ignore"):
        try:
            case = Case.from_json(job["case"])
            yield from _run_earlier_cases(case, library)
            with _own_threads(case, library):
                yield from _check_kernels(case, library, job)
        except UnimplementedError as error:
            yield {"status": "unimplemented", "reason": str(error).replace(str(library.path), "the build")}
        except (Skip, ArgumentError, ArgumentTypeError, MemoryError) as error:
            yield {"status": "skipped", "reason": str(error), "error": isinstance(error, MemoryError)}


def _own_threads(case: Case, library: Library) -> contextlib.AbstractContextManager[None]:
    """A build whose number of threads cannot be set runs every case with the number that it has."""
    if case.threads and library._threads.request:
        return num_threads(case.threads, library=library)
    return contextlib.nullcontext()


def _run_earlier_cases(case: Case, library: Library) -> Iterator[Result]:
    """Leave in the primitive cache only the cases that this one comes `after`. They are not judged."""
    if case.after:
        library._abi.without_cache(lambda: None)
    for earlier in case.after:
        with contextlib.suppress(Error, Skip), _own_threads(earlier, library):
            [kernel] = (yield from list_kernels(earlier, library, first_only=True)).values()
            if not kernel.has_known_crash:  # the crash would be blamed on the later case
                execution.run_unjudged(FAMILIES[earlier.primitive], kernel)


def _check_kernels(case: Case, library: Library, job: Job) -> Iterator[Result]:
    if case.primitive not in FAMILIES:
        raise Skip(f"there is no reference for {case.primitive}")
    kernels = yield from list_kernels(case, library, job.get("first_only", False) or bool(case.after))
    trial = Trial(FAMILIES[case.primitive], job.get("detailed", False), job.get("period"))
    for name, kernel in kernels.items():
        if name in job.get("done", ()) or name not in job.get("only", kernels):
            continue
        names = Result(implementation=name, forward=kernel.forward_name, dispatched=kernel.dispatched)
        if any(part in name for part in case.skipped_kernels):
            yield names | {"status": "skipped", "reason": "the case leaves this kernel out"}
            continue
        signals = labels.signals(kernel.problem)
        for reorder in kernel.packings.values():
            signals |= labels.signals(reorder._problem())
        yield names | {"signals": signals}
        if faults := kernel.descriptor_faults():
            yield names | {"status": "failed", "faults": faults, "defect": signals.get(faults[0]["fault"])}
        else:
            yield names | trial.judge(kernel)
