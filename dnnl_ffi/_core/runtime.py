"""Where and how primitives run: the engine, streams and the thread count."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from dnnl_ffi._common.checks import as_instance, as_int
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import UnimplementedError

MAX_THREADS = 1024


class Engine:
    """A library's CPU engine. Each library has one, so two of the same library are equal.

    >>> dnnl.Engine().kind
    'cpu'
    """

    kind = "cpu"
    """The kind of device. Only CPUs are supported."""
    library: Library
    """The build that it belongs to."""
    handle: Any
    """The raw `dnnl_engine_t`."""

    def __init__(self, library: Library | None = None) -> None:
        self.library = library_or_default(library)
        self.handle = self.library._engine

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and other.library is self.library

    def __hash__(self) -> int:
        return hash(self.library)

    def __repr__(self) -> str:
        return f"<Engine cpu of oneDNN {self.library.version}>"


class Stream:
    """An in-order stream. On a CPU, execution has finished when it returns, so a stream is never required.

    >>> dnnl.Stream().wait()
    """

    engine: Engine
    """The engine that it runs on."""
    handle: Any
    """The raw `dnnl_stream_t`, valid while this object lives."""

    def __init__(self, engine: Engine | None = None) -> None:
        self.engine = Engine() if engine is None else as_instance("engine", engine, Engine)
        abi = self.engine.library._abi
        self.handle = abi.make("stream", abi.c.dnnl_stream_create, self.engine.handle, abi.c.dnnl_stream_in_order)

    def wait(self) -> None:
        """Return when everything on the stream has finished."""
        abi = self.engine.library._abi
        abi.check(abi.c.dnnl_stream_wait(self.handle), "wait for the stream")

    def __repr__(self) -> str:
        return f"<Stream of oneDNN {self.engine.library.version}>"


def get_num_threads(*, library: Library | None = None) -> int:
    """How many threads a call from this thread uses. It is never more than `OMP_THREAD_LIMIT` allows.

    >>> dnnl.get_num_threads() >= 1
    True
    """
    return int(library_or_default(library)._get_threads())


def set_num_threads(count: int, *, library: Library | None = None) -> None:
    """Use `count` threads (1 to 1024) for calls from this thread.

    This is OpenMP's own setting: `threadpoolctl` sees it, and PyTorch shares it when both use one OpenMP. Array
    functions follow it at once. A `PrimitiveDesc` keeps the count that it was created with.

    >>> dnnl.set_num_threads(dnnl.get_num_threads())
    """
    library = library_or_default(library)
    count = as_int("count", count, 1, MAX_THREADS)
    if library._threads.request:
        library._threads.request(count)
    elif count != library._get_threads():
        raise UnimplementedError(f"the thread count of a {library.threading} build cannot be set: use an OpenMP build")


@contextlib.contextmanager
def num_threads(count: int, *, library: Library | None = None) -> Iterator[None]:
    """`set_num_threads` for the length of a `with` block.

    >>> with dnnl.num_threads(1):
    ...     dnnl.get_num_threads()
    1
    """
    threads = library_or_default(library)._threads
    before = threads.requested()
    try:
        set_num_threads(count, library=library)
        yield
    finally:
        if threads.request:
            threads.request(before)
