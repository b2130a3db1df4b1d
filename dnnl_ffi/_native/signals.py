"""Keep signals away from a kernel that cannot survive a handler running on its thread."""

from __future__ import annotations

import ctypes
import signal
from collections.abc import Callable
from typing import Any, TypeVar

from dnnl_ffi._native.threads import Threads

T = TypeVar("T")

_SignalSet = ctypes.c_uint32 * 32  # sigset_t, in which signal n is bit n - 1
_FAULTS = signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP
_STANDARD = 2**31 - 1  # the signals that are not real-time ones
_HELD = _STANDARD - sum(1 << (fault - 1) for fault in _FAULTS)
_HELD_SET = _SignalSet(_HELD, 2**32 - 1)
_BLOCK, _SET = int(signal.SIG_BLOCK), int(signal.SIG_SETMASK)

_libc = ctypes.PyDLL(None)
_mask = _libc.pthread_sigmask
# Workers can only be given a function of one argument. These two are such, for the standard signals.
_block_standard, _set_standard = _libc.sigblock, _libc.sigsetmask


def holding_signals(threads: Threads, count: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` while this thread and its workers block signals. Those that come meanwhile arrive afterwards."""
    before = _SignalSet()
    _mask(_BLOCK, None, before)
    try:
        _mask(_BLOCK, _HELD_SET, None)
        if count > 1:
            threads.on_each(_block_standard, _HELD, count, 0)
        return function(*arguments)
    finally:
        try:
            if count > 1:
                threads.on_each(_set_standard, before[0] & _STANDARD, count, 0)
        finally:
            _mask(_SET, before, None)
