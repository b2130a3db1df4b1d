"""A status line for long work. A thread keeps it up, because one slow kernel may hold the caller for minutes."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

_INTERVAL_SECONDS = 1.0


@contextlib.contextmanager
def showing_progress(first_job: str, wanted: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function that names the current job. Quick work shows nothing, and the line is gone at the end."""
    jobs = [first_job]
    if not wanted:
        yield jobs.append
        return
    show, done, start = status_line(), threading.Event(), time.perf_counter()

    def report() -> None:
        while not done.wait(_INTERVAL_SECONDS):
            show(f"{jobs[-1]}, {time.perf_counter() - start:.0f} s")

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield jobs.append
    finally:
        done.set()
        thread.join()
        show("")  # not on the thread: Jupyter opens a socket for each one that shows anything


def status_line() -> Callable[[str], None]:
    """A function that replaces the text of one line, in the notebook or on stderr. An empty text clears it."""
    return _notebook_line() or _terminal_line()


def _notebook_line() -> Callable[[str], None] | None:
    """Jupyter paints stderr as an error and keeps its box, so use an output that can be replaced."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return None
    output = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
    return lambda text: output.update({"text/plain": text}, raw=True)


def _terminal_line() -> Callable[[str], None]:
    width = 0

    def show(text: str) -> None:
        nonlocal width
        if width := max(width, len(text)):
            print(f"\r{text:{width}}", end="" if text else "\r", file=sys.stderr, flush=True)

    return show
