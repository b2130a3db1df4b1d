"""The reports that commands write and print."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from dnnl_ffi._common import files, interrupts
from dnnl_ffi.cli._terminal import show
from dnnl_ffi.conformance.report import html, junit, summary, text
from dnnl_ffi.conformance.report.results import Results
from dnnl_ffi.errors import ArgumentError, Error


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
        try:
            files.require_writable(given)
        except OSError as error:
            raise ArgumentError(
                f"--{option} {given} cannot be written ({error.strerror}): name a file in a writable folder"
            ) from None
        path = os.path.realpath(given)
        if path in taken:
            raise ArgumentError(f"--{option} {given} is named twice, and would be overwritten: choose another file")
        taken.add(path)


class Outputs:
    """What a command has to write. Each text is given as a function that makes it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self.files: dict[str, Callable[[], str]] = {}
        """By the option that names the file."""
        self.printed: Callable[[], str] | None = None
        self.errors: list[str] = []

    def add_conformance(self, results: Results, changes: Mapping[str, Sequence[summary.Change]] | None = None) -> None:
        strict = self._options.strict
        self.files = {
            "json": results._json,
            "junit": lambda: junit.report(results, strict),
            "html": lambda: html.report(results, strict, changes),
        }
        self.printed = lambda: text.report(results, strict, changes)

    def write(self, streams: bool) -> None:
        for option, make in self.files.items():
            if (path := getattr(self._options, option)) and files.is_stream(path) == streams:
                try:
                    files.write_text(path, make())
                except OSError as error:
                    self.errors.append(f"--{option} {path} was not written: {error.strerror}")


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
