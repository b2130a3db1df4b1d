"""Show how far long work has come: in a terminal, a notebook or a log. Quick work shows nothing."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace

_INTERVAL_SECONDS = 1.0
_LOG_INTERVAL_SECONDS = 30.0


@contextlib.contextmanager
def showing_progress(total: int, unit: str, wanted: bool = True) -> Iterator[Callable[[str, int], None]]:
    """Yield a function that takes what is being done, and how many more of `total` are finished.

    In a terminal or a notebook, one line is redrawn, and is gone at the end. A log gets a line every half minute.
    """
    if not wanted:
        yield lambda doing, finished: None
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's own thread would outlive the work

    Bar.set_lock(threading.RLock())  # the default lock is a semaphore, which may start a tracker process
    show, interval = _line_writer()
    file = sys.stderr if show is None else SimpleNamespace(write=show, flush=lambda: None)
    bar = Bar(
        total=total, unit=f" {unit}", file=file, leave=False, delay=interval, mininterval=0, miniters=0, smoothing=0
    )
    done, state = threading.Event(), SimpleNamespace(doing="", finished=0)

    def advance(doing: str, finished: int) -> None:
        state.doing, state.finished = doing, state.finished + finished

    def draw() -> None:
        """This runs on a thread, because one slow kernel may block the caller for minutes."""
        while not done.wait(interval):
            bar.set_description_str(state.doing, refresh=False)
            bar.update(state.finished - bar.n)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        done.set()
        thread.join()
        bar.close()


def _line_writer() -> tuple[Callable[[str], object] | None, float]:
    """A function that shows tqdm's text, or None in a terminal, and the seconds between two updates."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        # Jupyter shows stderr as an error, and tqdm's widget needs ipywidgets, so we update a display of our own.
        output = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
        return lambda text: text and output.update({"text/plain": text.strip()}, raw=True), _INTERVAL_SECONDS
    if sys.stderr and sys.stderr.isatty():
        return None, _INTERVAL_SECONDS
    return _log, _LOG_INTERVAL_SECONDS


def _log(text: str) -> None:
    # A full disk or a closed pipe must not stop the work. tqdm would also keep its lock, and then hang as it closes.
    with contextlib.suppress(OSError):
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
