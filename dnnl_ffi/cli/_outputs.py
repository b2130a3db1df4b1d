"""The reports that commands write and print."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from dnnl_ffi._common import files, interrupts
from dnnl_ffi.cli._terminal import show
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.report import html, junit, summary, text
from dnnl_ffi.conformance.report.gate import Gate, Minimum
from dnnl_ffi.conformance.report.results import Results
from dnnl_ffi.conformance.report.waivers import Waivers
from dnnl_ffi.errors import ArgumentError, Error


def add_outputs(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Return the group of the options that name reports."""
    add = parser.add_argument_group("what fails the run").add_argument
    add("--strict", action="store_true", help="fail on known defects too")
    add("--waivers", metavar="FILE", help="accept the failures that it names, and point out those that are mended")
    add("--write-waivers", metavar="FILE", help="accept this run's failures: make the file, or bring it up to date")
    add(
        "--min-tested",
        metavar="[KIND=]N[%]",
        type=_minimum,
        action="append",
        default=[],
        help="fail if a build ran fewer cases, or fewer of one primitive; it may be repeated",
    )
    reports = parser.add_argument_group("results")
    add = reports.add_argument
    add("--json", metavar="FILE", help="write every result as JSON")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--html", metavar="FILE", help="write one self-contained page")
    return reports


def _minimum(text: str) -> Minimum:
    match = re.fullmatch(r"(?:(\w+)=)?(?:([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,9})?)%)", text)
    if not match or float(match[3] or 0) > 100:
        raise argparse.ArgumentTypeError(f"must be a number of cases such as 5000, 80% or matmul=300, not {text!r:.40}")
    if match[1] and match[1] not in FAMILIES:
        raise argparse.ArgumentTypeError(f"must name one of {', '.join(sorted(FAMILIES))}, not {match[1]!r:.40}")
    return Minimum(match[1], float(match[2] or match[3]), is_percentage=bool(match[3]))


class Judgement:
    """The options that decide whether a run passes. Their files are read first, so that a bad one costs no run."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.gate = Gate(options.strict, options.min_tested)
        self._accepted = None if options.waivers is None else Waivers.read(options.waivers)
        path = options.write_waivers
        is_stored = path and os.path.exists(path) and not files.is_stream(path)
        self._to_update = None if path is None else Waivers.read(path) if is_stored else Waivers()

    def waive(self, results: Results) -> str:
        """Mark the results, and return the text for --write-waivers. Without --waivers, it is that text that counts."""
        accepted, updated = self._accepted, ""
        if self._to_update:
            updated = self._to_update.updated(results.results, results.builds, self.gate.strict)
            accepted = accepted or Waivers(updated.splitlines())
        if accepted:
            results.mended = accepted.apply(results.results, results.builds)
        return updated


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def require_outputs(options: argparse.Namespace, inputs: Sequence[str]) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace another."""
    taken = {os.path.realpath(path) for path in inputs}
    for option in ("write_waivers", "json", "junit", "html"):
        if option != "write_waivers" and getattr(options, "waivers", None):  # only waivers may replace waivers
            taken.add(os.path.realpath(options.waivers))
        if (given := getattr(options, option, None)) is None:
            continue
        try:
            files.require_writable(given)
        except OSError as error:
            raise ArgumentError(
                f"{_flag(option)} {given} cannot be written ({error.strerror}): name a file in a writable folder"
            ) from None
        path = os.path.realpath(given)
        if path in taken:
            raise ArgumentError(
                f"{_flag(option)} {given} is named twice, and would be overwritten: choose another file"
            )
        taken.add(path)


class Outputs:
    """What a command has to write. Each text is given as a function that makes it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self.files: dict[str, Callable[[], str]] = {}
        """By the option that names the file."""
        self.printed: Callable[[], str] | None = None
        self.errors: list[str] = []

    def add_conformance(
        self, results: Results, judgement: Judgement, changes: Mapping[str, Sequence[summary.Change]] | None = None
    ) -> None:
        gate, waivers = judgement.gate, judgement.waive(results)
        self.files = {
            "write_waivers": lambda: waivers,
            "json": results._json,
            "junit": lambda: junit.report(results, gate),
            "html": lambda: html.report(results, gate, changes),
        }
        self.printed = lambda: text.report(results, gate, changes)

    def write(self, streams: bool) -> None:
        for option, make in self.files.items():
            if (path := getattr(self._options, option)) and files.is_stream(path) == streams:
                try:
                    files.write_text(path, make())
                except OSError as error:
                    self.errors.append(f"{_flag(option)} {path} was not written: {error.strerror}")


@contextlib.contextmanager
def delivering(options: argparse.Namespace) -> Iterator[Outputs]:
    """Run the block, then write the outputs that it added. No interrupt cuts a file short, and none stops another."""
    outputs = Outputs(options)
    with interrupts.held():
        yield outputs
        outputs.write(streams=False)
    outputs.write(streams=True)  # a pipe may block for ever, so Ctrl-C has to work again
    try:
        if outputs.printed:
            show(outputs.printed())
    finally:
        if outputs.errors:  # last, where a terminal shows them
            raise Error("; ".join(outputs.errors))
