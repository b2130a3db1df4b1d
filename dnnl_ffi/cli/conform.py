"""`dnnl-ffi conform`."""

from __future__ import annotations

import argparse
import functools
import os
import re
from collections import Counter

from dnnl_ffi._cases.benchdnn_writer import line_of_failure
from dnnl_ffi._cases.case import Case
from dnnl_ffi._common.files import require_writable
from dnnl_ffi._common.interrupts import INTERRUPTED
from dnnl_ffi._native.locate import NAMES
from dnnl_ffi.cli._outputs import Judgement, add_outputs, delivering, require_outputs
from dnnl_ffi.cli._terminal import complain, show
from dnnl_ffi.conformance.bug_reports.report import write_bug_reports
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import SUITES
from dnnl_ffi.conformance.records import Result
from dnnl_ffi.conformance.report.results import load
from dnnl_ffi.conformance.report.summary import has_failed
from dnnl_ffi.conformance.report.text import printable
from dnnl_ffi.conformance.runner.rerun import cases_of, steps_of
from dnnl_ffi.conformance.runner.run import TIMEOUT, assign, by_id, run_work, targets
from dnnl_ffi.conformance.runner.suites import find_case, primitive_names
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.replay import benchdnn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 with no new failure, 1 with one or if too little was tested, 2 for errors."
    add = parser.add_argument_group("builds (each option may be repeated)").add_argument
    many = functools.partial(add, action="append", default=[])
    many("--library", metavar="BUILD", help=f"{NAMES}; by default the installed oneDNN")
    add("--acl", action="store_true", help="test the Arm Compute Library")
    many("--isa", metavar="NAME", help="hold oneDNN to an instruction set, such as sse41")
    many("--threads", metavar="N", type=int, help="threads for each kernel; 2 by default")

    add = parser.add_argument_group("cases").add_argument
    many = functools.partial(add, action="append", default=[])
    add("--suite", choices=SUITES, default="default", help="seconds, minutes, or everything with 3 GB of memory")
    many("--primitive", metavar="KIND", help=f"only these: {', '.join(sorted(FAMILIES))}")
    many("--case", metavar="ID", help="only this case, from any suite; a failure prints its script")
    add("--from-report", metavar="FILE", help="the cases that failed in a JSON report; with --case, only those")
    many("--batch", metavar="FILE", help="the cases of a benchdnn batch file")
    many("--benchdnn", metavar="ARGS", help="the cases of a benchdnn command line, in quotes")
    add("--driver", choices=benchdnn.DRIVERS, help="the benchdnn driver that they are for")
    add("--dispatched-only", action="store_true", help="for each case, only the kernel that the library chooses")
    add("--shard", metavar="K/N", type=_shard, help="every Nth case, from the Kth (1 to N)")
    add("--list", action="store_true", help="print the ids and what is left out, and run nothing")
    add("--timeout", metavar="S", type=float, default=TIMEOUT, help="seconds for one kernel; %(default)g by default")
    add = add_outputs(parser).add_argument
    add("--bug-reports", metavar="FOLDER", help="for each cause of failure, write a report and a C program")


def run(options: argparse.Namespace) -> int:
    require_outputs(options, [*options.batch, *filter(None, [options.from_report])])
    chosen, skipped = _chosen(options)
    every = targets(options.library, options.acl, options.isa, options.threads, chosen or ())
    number, shards = options.shard or (1, 1)
    whole = assign(every, chosen, options.suite, options.primitive)
    work = {target: cases[number - 1 :: shards] for target, cases in whole.items()}
    if options.list:
        show("".join(dict.fromkeys(f"{case.id}\n" for cases in work.values() for case in cases)), end="")
        for reason, count in Counter(reason for *_, reason in skipped[number - 1 :: shards]).most_common():
            example = next(text for text, _, why in skipped if why == reason)
            complain(printable(f"left out {count:,} problem(s), such as {example}: {reason}"))
        return 0

    selection, judgement = functools.partial(_selection, options), Judgement(options)
    if options.bug_reports is not None:
        _require_folder(options.bug_reports)
    with delivering(options) as outputs:
        results = run_work(work, options.timeout, selection, options.dispatched_only)
        if results.results or results.complete:  # an empty report must not replace an earlier one
            outputs.add_conformance(results, judgement)
        if results.error:
            outputs.errors.append(f"the run ended early: {results.error}")
        results.shards = [f"{number}/{shards}"] if options.shard else []
        results.results += [
            Result(target=build["target"], primitive=primitive, case=text, implementation=None)
            | {"status": "skipped", "defect": None, "reason": reason}
            for build in results.builds
            if build["vendor"] == "oneDNN"
            for text, primitive, reason in skipped[number - 1 :: shards]
        ]
    if options.bug_reports and results.complete:
        names = write_bug_reports(results, list(work), options.bug_reports, options.timeout)
        show(f"{len(names):,} bug report(s) written to {options.bug_reports}")
    return int(bool(judgement.gate.objection(results))) if results.complete else INTERRUPTED


def _require_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
        require_writable(os.path.join(path, "report.md"))
    except OSError as error:
        raise ArgumentError(
            f"--bug-reports {path} cannot be written ({error.strerror}): name a writable folder"
        ) from None


def _chosen(options: argparse.Namespace) -> tuple[list[Case] | None, list[tuple[str, str, str]]]:
    """The cases that were asked for in place of a suite, and the benchdnn problems that we cannot run."""
    pasted = options.batch or options.benchdnn
    if options.driver and not pasted:
        raise ArgumentError("--driver goes with --batch or --benchdnn")
    named = options.case or options.from_report is not None
    if pasted and named:
        raise ArgumentError("--case and --from-report name the cases: leave out --batch and --benchdnn")
    if not pasted and not named:
        return None, []
    read = [benchdnn.from_batch(path, options.driver) for path in options.batch]
    read += [benchdnn.from_command(line, options.driver) for line in options.benchdnn]
    cases = [*_named(options), *(case for some, _ in read for case in some)]
    wanted = primitive_names(options.primitive)
    distinct = {case.id: case for case in cases if not options.primitive or case.primitive in wanted}
    return list(distinct.values()), [each for _, some in read for each in some]


def _named(options: argparse.Namespace) -> list[Case]:
    if options.from_report is None:
        return [*map(find_case, options.case)]
    failures = [result for result in load(options.from_report).results if has_failed(result)]
    if options.case:
        steps = {step["case"]: step for result in failures for step in steps_of(result)}
        return [case for name in options.case for case in cases_of(steps.get(name, {"case": name}))]
    if not failures:
        raise ArgumentError(f"--from-report {options.from_report} has no failure to rerun: name cases with --case")
    # A case runs only once, so those whose order matters come first.
    return [case for result in sorted(failures, key=lambda each: "sequence" not in each) for case in cases_of(result)]


def _selection(options: argparse.Namespace, case: Case) -> list[str]:
    """The options that choose this case again."""
    if (options.batch or options.benchdnn) and (line := line_of_failure(case)):
        return ["--benchdnn", line]
    return ([] if options.from_report is None else ["--from-report", options.from_report]) + by_id(case)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"must be K/N with K from 1 to N, such as 1/4, not {text!r:.40}")
    return int(match[1]), int(match[2])
