"""From the bytes of a user's file to its lines."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

from dnnl_ffi.errors import ArgumentError

MAX_LINE_LENGTH = 2**20
DAMAGED_GZIP = (EOFError, zlib.error, gzip.BadGzipFile)
_MAX_CHUNKS = 64  # a line that is too long is skipped in chunks of MAX_LINE_LENGTH


def decoded(binary: Any) -> IO[str]:
    """The text of a buffered binary stream, which may be gzipped, and is UTF-8 unless a BOM says UTF-16."""
    if binary.peek(2).startswith(b"\x1f\x8b"):
        binary = gzip.GzipFile(fileobj=binary)
    try:
        wide = binary.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    except DAMAGED_GZIP:
        raise ArgumentError("the gzip data is cut off or damaged from its start: copy the file again") from None
    # Only \n ends a line, so that the line numbers agree with grep's even if a progress bar has printed \r.
    return io.TextIOWrapper(binary, "utf-16" if wide else "utf-8-sig", errors="replace", newline="\n")


def numbered_lines(stream: IO[str]) -> Iterator[tuple[int, str | None]]:
    """Each line with its ending, or None for one that is too long to hold."""
    number = 0
    while line := stream.readline(MAX_LINE_LENGTH):
        number += 1
        if len(line) < MAX_LINE_LENGTH or line.endswith("\n"):
            yield number, line
            continue
        yield number, None
        if all((rest := stream.readline(MAX_LINE_LENGTH)) and rest[-1] != "\n" for _ in range(_MAX_CHUNKS)):
            raise ArgumentError(
                f"line {number} has over {_MAX_CHUNKS * MAX_LINE_LENGTH:,} characters: give a text file"
            )
