"""Catch oneDNN's verbose log, which it writes with C's `printf`.

glibc's `stdout` is a variable, which a capture points at a stream in memory. File descriptor 1 is left alone, so
Python's output, child processes and a notebook's own redirection are not affected.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import threading
from collections.abc import Iterator

from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive import Primitive, Reorder
from dnnl_ffi.errors import OutOfMemoryError, UnimplementedError
from dnnl_ffi.formats.verbose import VerboseLog, parse_verbose

_LOG_LINE = re.compile(rb"(?:onednn|dnnl)_verbose,(?:[\w.]+,){0,3}(?:exec|info|debuginfo|create_nested:\w+),.*\n")
_PROBE_DIMS = (1, 1, 1, 1, 1, 7)
_PROBE_LINE = re.compile(rb"(?:onednn|dnnl)_verbose,.*,1x1x1x1x1x7,.*\n")

_libc = ctypes.CDLL(None)
_lock = threading.RLock()
_replaced: list[int | None] = []  # what `stdout` was before each open capture, outermost first
_idle: list[_MemoryStream] = []


@contextlib.contextmanager
def capture_verbose(*, library: Library | None = None) -> Iterator[VerboseLog]:
    """Record every primitive that `library` executes in a `with` block, on any thread.

    The log is a list of records, as from `parse_verbose`, and is filled when the block ends. Anything else that C
    code prints is held back until then. If the library was already logging, it goes on doing so; if not, its level is
    set back to 0. Captures may nest, but only one thread at a time may open them. This needs glibc.

    >>> x = np.ones((2, 3), np.float32)
    >>> relu = dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="relu", src=x))
    >>> with dnnl.capture_verbose() as log:
    ...     y = relu(src=x)
    >>> [(record.primitive, record.problem) for record in log]
    [('eltwise', '2x3')]
    """
    library = library_or_default(library)
    if platform.libc_ver()[0] != "glibc":
        raise UnimplementedError("capture_verbose needs glibc: set ONEDNN_VERBOSE=1 and use parse_verbose instead")
    log, was_on = VerboseLog(), True  # leave the level alone unless the probe says otherwise
    with _c_stdout() as stream:
        try:
            _run_probe(library)
            before = stream.take()
            was_on = bool(_PROBE_LINE.search(before))
            _print(_PROBE_LINE.sub(b"", before), _replaced[-1])
            if not was_on:
                library.c.dnnl_set_verbose(1)
            yield log
        finally:
            if not was_on:
                library.c.dnnl_set_verbose(0)
            text = stream.take()
            _print(text if was_on or len(_replaced) > 1 else _LOG_LINE.sub(b"", text), _replaced[-1])
            parsed = parse_verbose(text.decode(errors="replace") + "\n")
            log[:], log.unreadable = parsed, parsed.unreadable


def _run_probe(library: Library) -> None:
    """oneDNN cannot be asked whether it is logging, so run something and look."""
    desc = MemoryDesc(_PROBE_DIMS, library=library)
    Primitive(Reorder(src=desc, dst=desc)).execute(src=Memory(desc))


class _MemoryStream:
    """A C `FILE` in memory. It is reused and never closed, since another thread may be about to print to it."""

    def __init__(self) -> None:
        self._buffer, self._size = ctypes.c_void_p(), ctypes.c_size_t()
        _libc.open_memstream.restype = ctypes.c_void_p
        self.file = ctypes.c_void_p(_libc.open_memstream(ctypes.byref(self._buffer), ctypes.byref(self._size)))
        if not self.file:
            raise OutOfMemoryError("cannot allocate a stream for the verbose log")

    def take(self) -> bytes:
        """What was printed since the last call."""
        _libc.flockfile(self.file)
        try:
            _libc.fflush(self.file)
            return ctypes.string_at(self._buffer, self._size.value)
        finally:
            _libc.rewind(self.file)
            _libc.funlockfile(self.file)


def _stdout() -> ctypes.c_void_p:
    return ctypes.c_void_p.in_dll(_libc, "stdout")


def _print(text: bytes, file: int | None) -> None:
    _libc.fwrite(text, ctypes.c_size_t(1), ctypes.c_size_t(len(text)), ctypes.c_void_p(file))
    _libc.fflush(ctypes.c_void_p(file))


@contextlib.contextmanager
def _c_stdout() -> Iterator[_MemoryStream]:
    lock = _lock
    if not lock.acquire(blocking=False):
        raise UnimplementedError("another thread is in capture_verbose: open one capture around both threads")
    try:
        stream = _idle.pop() if _idle else _MemoryStream()
        _replaced.append(_stdout().value)
        try:
            _stdout().value = stream.file.value
            yield stream
        finally:
            _stdout().value = _replaced.pop()
            _print(stream.take(), _stdout().value)
            _idle.append(stream)
    finally:
        lock.release()


def _after_fork() -> None:
    """A child may never leave the block that it was forked in, so restore its real `stdout`."""
    global _lock
    _lock = threading.RLock()
    if _replaced:
        _stdout().value = _replaced[0]


os.register_at_fork(after_in_child=_after_fork)
