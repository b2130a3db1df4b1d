"""From the bytes of a user's file to its lines."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

from dnnl_ffi.errors import ArgumentError

LONGEST_LINE = 2**20
DAMAGED_GZIP = (EOFError, zlib.error, gzip.BadGzipFile)
_LONGEST_SKIP = 64  # times LONGEST_LINE


def decoded(binary: Any) -> IO[str]:
    """The text of a buffered binary stream, which may be gzipped, and is UTF-8 unless a BOM says UTF-16."""
    if binary.peek(2).startswith(b"\x1f\x8b"):
        binary = gzip.GzipFile(fileobj=binary)
    try:
        wide = binary.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    except DAMAGED_GZIP:
        raise ArgumentError("the gzip data is cut off or damaged from its start: copy the file again") from None
    # Only \n ends a line, so that a progress bar's \r does not put our numbers out of step with grep's.
    return io.TextIOWrapper(binary, "utf-16" if wide else "utf-8-sig", errors="replace", newline="\n")


def numbered_lines(stream: IO[str]) -> Iterator[tuple[int, str | None]]:
    """Each line with its ending, or None for one that is too long to hold."""
    number = 0
    while line := stream.readline(LONGEST_LINE):
        number += 1
        if len(line) < LONGEST_LINE or line.endswith("\n"):
            yield number, line
            continue
        yield number, None
        if all((rest := stream.readline(LONGEST_LINE)) and rest[-1] != "\n" for _ in range(_LONGEST_SKIP)):
            raise ArgumentError(f"line {number} has over {_LONGEST_SKIP * LONGEST_LINE:,} characters: give a text file")
