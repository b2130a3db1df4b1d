"""`dnnl-ffi builds`."""

from __future__ import annotations

import argparse
import contextlib

from dnnl_ffi._core.library import Library, load
from dnnl_ffi._native import locate
from dnnl_ffi.cli._terminal import show
from dnnl_ffi.errors import LoadError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    """Every build is opened, so that the list says what loads and not merely what exists."""
    files, default, refusals = locate.all_libraries(), None, []
    if torch_file := locate.torch_library():
        files[torch_file] = "PyTorch"
    try:
        default = load()
        files.setdefault(default.path, locate.VARIABLE)
    except LoadError as error:
        refusals.append(f"There is no default build: {error}")

    rows = [("--library", "version", "threading", "found in", "path")]
    for file, source in files.items():
        try:
            library = load(file)
        except LoadError as error:
            refusals.append(str(error))
        else:
            source += " (the default)" if library is default else ""
            rows.append((_shortest_name(library), str(library.version), library.threading, source, str(file)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    for refusal in dict.fromkeys(refusals):
        show(f"\n{refusal}")
    show("\n`dnnl-ffi fetch VERSION` adds a build.")
    return 0


def _shortest_name(library: Library) -> str:
    name = locate.TORCH if library.path == locate.torch_library() else str(library.version)
    with contextlib.suppress(LoadError):
        if load(name) is library:
            return name
    return "(its path)"
