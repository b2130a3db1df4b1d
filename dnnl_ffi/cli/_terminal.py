"""Standard output and error, either of which may be full or closed. Nothing here imports NumPy."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO


def show(text: str, end: str = "\n") -> None:
    """Print it, whatever the terminal's encoding, and even if it has a path that is not UTF-8."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), end=end, flush=True)
    except OSError as error:
        _discard(sys.stdout)
        raise OSError(error.errno, error.strerror, "standard output") from None


def complain(message: str) -> None:
    with contextlib.suppress(OSError):  # the exit status still tells
        print(f"dnnl-ffi: {message}", file=sys.stderr)


def flush_errors() -> None:
    try:
        print(end="", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Otherwise Python would fail to flush the stream as it exits, and would change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
