"""Let Ctrl-C end a command's run, but not the cleaning up and the writing of reports that follow it."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

INTERRUPTED = 130  # the exit status

_allowed = False
_pending = False


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Inside it, Ctrl-C and SIGTERM (as when CI cancels a job) raise `KeyboardInterrupt` only where it is `allowed`."""
    global _pending
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    previous, previous_hook = {number: signal.signal(number, _on_signal) for number in numbers}, sys.unraisablehook

    def on_unraisable(unraisable: Any) -> None:
        """Python drops an interrupt that lands in a finalizer, so the next one has to be let through."""
        global _allowed
        if unraisable.exc_type is KeyboardInterrupt:
            _allowed = True
        else:
            previous_hook(unraisable)

    sys.unraisablehook = on_unraisable
    try:
        yield
    finally:
        _pending, sys.unraisablehook = False, previous_hook
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """Let one interrupt through, even one that came earlier. Outside `held`, this changes nothing."""
    global _allowed
    try:
        _allowed = True
        if _pending:
            raise KeyboardInterrupt
        yield
    finally:
        _allowed = False


def _on_signal(*_: object) -> None:
    global _allowed, _pending
    _pending = True
    if _allowed:
        _allowed = False
        raise KeyboardInterrupt
