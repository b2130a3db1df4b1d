"""`dnnl-ffi replay`."""

from __future__ import annotations

import argparse
import contextlib
import json

from dnnl_ffi._common.checks import as_int
from dnnl_ffi._common.interrupts import INTERRUPTED
from dnnl_ffi._native.locate import NAMES
from dnnl_ffi.cli._outputs import delivering, require_outputs
from dnnl_ffi.conformance.runner.run import TIMEOUT
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.lines import decoded
from dnnl_ffi.replay import report
from dnnl_ffi.replay.run import replay

_LISTED = 20
_MIN_SHARE = 80
_MIN_SHARE_HELP = "fail if less of the log's time is replayed; %(default)g by default"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 1 if a build crashed, too little was replayed, or --check found an unknown failure or could "
        "check nothing; 2 for errors."
    )
    add = parser.add_argument
    add("log", metavar="LOG", help="the output of a program run with ONEDNN_VERBOSE=1, or - for standard input")
    add("--library", metavar="BUILD", action="append", default=[], help=f"{NAMES}; may be repeated")
    add("--check", action="store_true", help="also judge each result against an independent reference")
    add("--top", metavar="N", type=int, help="replay and list only the N problems that took the most time")
    add("--min-share", metavar="PERCENT", type=float, default=_MIN_SHARE, help=_MIN_SHARE_HELP)
    add("--timeout", metavar="S", type=float, default=TIMEOUT, help="seconds for one problem; %(default)g by default")
    add("--json", metavar="FILE", help="write every problem as JSON")
    add("--html", metavar="FILE", help="write one self-contained page")


def run(options: argparse.Namespace) -> int:
    from_stdin = options.log == "-"
    require_outputs(options, [] if from_stdin else [options.log])
    top = None if options.top is None else as_int("--top", options.top, 1)
    if not 0.001 <= options.timeout <= 10**6:
        raise ArgumentError(f"--timeout must be from 0.001 to 1000000 seconds, not {options.timeout}")
    if not 0 <= options.min_share <= 100:
        raise ArgumentError(f"--min-share must be a percentage from 0 to 100, not {options.min_share}")
    with open(0 if from_stdin else options.log, "rb", closefd=not from_stdin) as file, contextlib.ExitStack() as stack:
        log = decoded(file)  # before interrupts are held, because it may wait for a pipe
        outputs = stack.enter_context(delivering(options))
        result = replay(
            log, options.library, check=options.check, top=top, timeout=options.timeout, min_share=options.min_share
        )
        outputs.files = {"json": lambda: json.dumps(result, indent=1) + "\n", "html": lambda: report.as_html(result)}
        outputs.printed = lambda: report.as_text(result, top or _LISTED)
    if not result["problems"]:
        raise ArgumentError("no line of the log could be read: see the reasons above")
    return int(report.has_failure(result)) if result["complete"] else INTERRUPTED
