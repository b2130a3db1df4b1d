"""A progress bar on standard error."""

from __future__ import annotations

import shutil
import sys
import time

_BAR = 24


class Progress:
    """In a terminal or a notebook it redraws one line. In a log it adds a line every half minute."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._drawn = total, 0, 0
        self._redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._pause = 0.2 if self._redraws else 30.0
        self._last = time.monotonic()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn:
            print(f"\r{' ' * self._drawn}\r", end="", file=sys.stderr, flush=True)

    def advance(self, doing: str) -> None:
        self._done += 1
        if time.monotonic() - self._last < self._pause:
            return
        self._last = time.monotonic()
        line = f"[{'#' * (_BAR * self._done // self._total):.<{_BAR}}] {self._done:,}/{self._total:,} {doing}"
        if self._redraws:
            line = line.ljust(self._drawn)[: shutil.get_terminal_size().columns - 1]
            self._drawn = len(line)
        print(f"\r{line}" if self._redraws else f"{line}\n", end="", file=sys.stderr, flush=True)
