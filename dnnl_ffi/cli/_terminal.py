"""Standard output. Nothing here imports NumPy."""

from __future__ import annotations

import os
import sys


def show(text: str, end: str = "\n") -> None:
    """Print it, whatever the terminal's encoding, and even if it has a path that is not UTF-8."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), end=end, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again as it exits
        raise OSError(error.errno, error.strerror, "standard output") from None
