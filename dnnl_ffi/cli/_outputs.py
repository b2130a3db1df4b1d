"""The reports that commands write and print."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from dnnl_ffi.conformance import _html, _junit, _summary, _text
from dnnl_ffi.conformance._results import Results
from dnnl_ffi.errors import ArgumentError

INTERRUPTED = 130  # the exit status


def add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add("--strict", action="store_true", help="fail on known defects too")
    add("--json", metavar="FILE", help="write every result as JSON")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--html", metavar="FILE", help="write one self-contained page")


def require_outputs(options: argparse.Namespace, inputs: Sequence[str]) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace another."""
    taken = {os.path.realpath(path) for path in inputs}
    for option in ("json", "junit", "html"):
        if (given := getattr(options, option, None)) is None:
            continue
        path = os.path.realpath(given)
        place = given if os.path.exists(given) else os.path.dirname(path)
        if os.path.isdir(path) or not os.access(place, os.W_OK):
            raise ArgumentError(f"--{option} {given} cannot be written: name a file in a folder that exists")
        if path in taken:
            raise ArgumentError(f"--{option} {given} is named twice, and would be overwritten: choose another file")
        taken.add(path)


def deliver(
    results: Results, options: argparse.Namespace, changes: Mapping[str, Sequence[_summary.Change]] | None = None
) -> int:
    """Write the files, print the report, and return the exit status."""
    try:
        if options.json:
            results.save(options.json)
        if options.junit:
            Path(options.junit).write_text(_junit.report(results, options.strict), "utf-8")
        if options.html:
            Path(options.html).write_text(_html.report(results, options.strict, changes), "utf-8")
    finally:
        show(_text.report(results, options.strict, changes))
    return int(bool(results._objection(options.strict)))


def show(text: str) -> None:
    """Print it, whatever the terminal's encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))
