"""Write a report for each cause of failure, in the sections that oneDNN's tracker asks for."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dnnl_ffi import defects
from dnnl_ffi._cases.case import Case
from dnnl_ffi._common import files
from dnnl_ffi._common.progress import showing_progress
from dnnl_ffi.conformance.bug_reports import program
from dnnl_ffi.conformance.records import Build, Job, Result
from dnnl_ffi.conformance.report import summary, text
from dnnl_ffi.conformance.report.machine import cpu_name
from dnnl_ffi.conformance.report.results import Results
from dnnl_ffi.conformance.runner.judge import results_of
from dnnl_ffi.conformance.runner.pool import Pool
from dnnl_ffi.conformance.runner.run import open_pool
from dnnl_ffi.conformance.vendors import Target

_FEW_ELEMENTS = 200
_MAX_EARLIER_KERNELS = 8
_MAX_PASTED = 50_000  # characters; GitHub takes 65,536 in an issue


def write_bug_reports(results: Results, targets: Sequence[Target], folder: str, timeout: float) -> list[str]:
    """Write NAME.md for each cause, and NAME.c beside it. `targets` are those of `results.builds`. Return the names."""
    groups = summary.groups(results.results)
    names: list[str] = []
    with showing_progress(len(groups), "bug reports") as advance:
        for target, build in zip(targets, results.builds, strict=True):
            with contextlib.ExitStack() as stack:
                find = None
                for group in (each for each in groups if each.results[0]["target"] == build["target"]):
                    failure, name = group.results[0], _unused(group.defect or group.results[0]["case"], names)
                    source, lack = "", "programs are written only for oneDNN"
                    if target.vendor == "oneDNN":
                        find = find or stack.enter_context(programs(target, timeout))
                        failure, written = find(failure)
                        source, lack = written.get("script") or "", written.get("reason", "")
                    if source:
                        source = _heading(name, target, build, failure) + source
                        files.write_text(os.path.join(folder, f"{name}.c"), source)
                    steps = _steps(name, failure, source, lack)
                    page = _page(group, failure, build, results.machine, steps)
                    files.write_text(os.path.join(folder, f"{name}.md"), page)
                    names.append(name)
                    advance(name, 1)
    return names


@contextlib.contextmanager
def programs(target: Target, timeout: float) -> Iterator[Callable[[Result], tuple[Result, Result]]]:
    """A function from a failure to that failure as its program shows it, and the program or the reason for none."""

    def find(failure: Result) -> tuple[Result, Result]:
        job = _job(tester, failure)
        if len(job.get("earlier", ())) > _MAX_EARLIER_KERNELS:
            return failure, {"reason": f"it needs more than {_MAX_EARLIER_KERNELS} other kernels to run first"}
        [outcome] = writer.run([job | {"isolated": True}])
        lost: Result = {"reason": f"writing it ended with {outcome.cause}: {outcome.output[-300:]}"}
        return failure | {"faults": job["failure"]["faults"]}, outcome.messages[0] if outcome.messages else lost

    with open_pool(target, timeout) as tester, Pool(target, program.write, timeout=timeout) as writer:
        yield find


def _job(pool: Pool, failure: Result) -> Job:
    """What the program is to run. Large inputs give way to a few values that repeat, if it fails with those too."""
    if steps := failure.get("sequence"):
        named = ((step["definition"], kernel) for step in steps for kernel in step["kernels"] or [""])
        *earlier, last = (Job(case=case, only=[kernel or None]) for case, kernel in named)
        victim = Result(implementation=last["only"][0], faults=failure["faults"])
        return Job(case=last["case"], failure=victim, earlier=earlier)
    job = Job(case=failure["definition"], only=[failure["implementation"]], first_only=failure.get("dispatched", False))
    for period in [*program.PERIODS * (failure["elements"] > _FEW_ELEMENTS), None]:
        [outcome] = pool.run([job | {"period": period, "isolated": True}])
        for again in results_of(outcome):
            if _kind(again) == _kind(failure):
                return Job(case=job["case"], period=period, failure=again)
    return Job(case=job["case"], failure=failure)


def _kind(result: Result) -> tuple[object, ...]:
    return result["implementation"], result["status"], result["defect"]


def _unused(name: str, taken: Sequence[str]) -> str:
    name = re.sub(r"[^\w-]", "_", name)[:200]
    return next(each for each in (name, *(f"{name}-{n}" for n in range(2, len(taken) + 3))) if each not in taken)


def _heading(name: str, target: Target, build: Build, failure: Result) -> str:
    threads = Case.from_json(failure.get("sequence", [failure])[-1]["definition"]).threads or build["threads"]
    environment = f"OMP_NUM_THREADS={threads}" + (f" DNNL_MAX_CPU_ISA={target.isa.upper()}" if target.isa else "")
    return f"""\
/* With oneDNN {build["version"].partition(".")[0]}.x installed in $PREFIX:
     cc {name}.c -I$PREFIX/include -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -ldnnl
     {environment} ./a.out
   It exits with 0 if the library is right, and with 77 if the library does not offer the problem or the kernel. */
"""


def _steps(name: str, failure: Result, source: str, lack: str) -> Iterator[str]:
    if line := failure.get("benchdnn"):
        yield "The same problem for benchdnn, which uses data and a reference of its own, and so may pass:"
        yield _block("sh", line)
        if summary.is_passed_over(failure) and failure["implementation"]:
            option = shlex.quote(f"--impl={failure['implementation'].partition(' #')[0]}")
            yield f"To reach this kernel, put `{option}` after the driver. benchdnn has that option from 3.7 on."
    if len(source) > _MAX_PASTED:
        yield f"The attached program, `{name}.c`, needs only the library. Its first lines say how to run it."
    elif source:
        yield "This program needs only the library:"
        yield _block("c", source)
    else:
        yield f"There is no C program, because {lack}."
        if (script := failure.get("script")) and len(script) <= _MAX_PASTED:
            yield _block("python", script)
    yield "It was found with dnnl-ffi:"
    yield _block("sh", failure["command"])


def _page(group: summary.Group, failure: Result, build: Build, machine: Mapping[str, Any], steps: Iterator[str]) -> str:
    known = next((each for each in defects.DEFECTS if each.id == group.defect), None)
    details = text.details(failure | {"defect": None})
    facts = {
        "CPU": ", ".join(filter(None, [cpu_name(machine), machine.get("cpu_id")])),
        "CPU features": " ".join(machine.get("features", ())),
        "Instruction set": build["isa"],
        "System": f"{machine['system']} {machine['architecture']}",
        "Threading": build["threading"],
    }
    chosen = "offers but does not choose" if summary.is_passed_over(failure) else "chooses by itself"
    place = f"It happens in `{failure['implementation']}`" + f", which the library {chosen}" * ("dispatched" in failure)
    sections = [
        f"# {text.describe_group(group)[0].removeprefix(f'{group.defect}: ')}",
        "## Summary",
        f"{place}." if failure["implementation"] else "It happens while the library looks for a kernel.",
        *([f"The library accepts this use, although {known.basis}."] if known and known.basis else []),
        "## Version",
        f"{build['vendor']} {build['version']}, git hash {build.get('hash') or 'not reported'}",
        "## Environment",
        "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact),
        "## Steps to reproduce",
        *steps,
        "## Observed behavior",
        _block(
            "text",
            "\n".join(
                f"{label}: {line}"
                for label, line in details
                if label not in ("rerun", "benchdnn", "dispatch", "waiver")
            ),
        ),
        "## Expected behavior",
        "The outputs follow the documented formula, as computed in float64, and no other memory changes. "
        "Or else the library refuses the problem with a status.",
    ]
    return text.printable("\n\n".join(sections) + "\n")


def _block(language: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"
