"""A progress bar."""

from __future__ import annotations

import shutil
import sys
import time

from dnnl_ffi._progress import status_line

_BAR = 24


class Progress:
    """In a terminal or a notebook it redraws one line. In a log it adds a line to standard error every half minute."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._last = total, 0, time.monotonic()
        self._redraw = status_line() if sys.stderr.isatty() or "ipykernel" in sys.modules else None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._redraw:
            self._redraw("")

    def advance(self, doing: str) -> None:
        self._done += 1
        if time.monotonic() - self._last < (0.2 if self._redraw else 30):
            return
        self._last = time.monotonic()
        line = f"[{'#' * (_BAR * self._done // self._total):.<{_BAR}}] {self._done:,}/{self._total:,} {doing}"
        if self._redraw:
            self._redraw(line[: shutil.get_terminal_size().columns - 1])
        else:
            print(line, file=sys.stderr, flush=True)
