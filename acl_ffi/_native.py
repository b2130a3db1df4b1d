"""The real ACL, through the shim. Nothing here knows of ACL's defects.

This is also the way to judge ACL itself, with every guard and workaround off::

    library = _backend.library("acl")
    problem = _problem.describe(src_info, pool_info)  # Or Problem(...), which skips our copy of ACL's rules too.
    library.refusal(problem, "kernel")                # ACL's own verdict: "" or its reason.
    pooling = _native.Pooling(library, problem, "kernel")  # Or "operator", for NEPoolingLayer.
    pooling.run(src, dst, indices, window)
    _defects.known(library.version, Case(problem, "kernel", window))  # What the table expects to go wrong.

`run` uses the caller's own buffers, which may be prefilled, and be views into larger, fenced ones: what ACL does
not write stays as it was. Where `library.zero_copy` is false ACL works on padded copies, so fences see nothing.
A known defect can crash the process here, so use a worker.
"""

from __future__ import annotations

import importlib
import os
import threading
from pathlib import Path
from typing import Any, Literal

from ._arguments import Array, as_int
from ._build import parse_version, source_digest
from ._errors import ArgumentError, BackendError, OutOfMemoryError
from ._problem import Axis, Problem
from ._types import DataLayout, DataType, Padding2D, PoolingType
from ._window import Window

Route = Literal["operator", "kernel"]

# Held for every call into ACL, whose scheduler is one for the process, and across a fork.
lock = threading.RLock()
_libraries: list[Library] = []
_num_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_num_threads() -> int:
    """Return how many threads `pool2d` gives ACL: at first, the CPUs that this process may use.

    >>> get_num_threads() >= 1
    True
    """
    return _num_threads


def set_num_threads(count: int) -> None:
    """Set how many threads `pool2d` gives ACL, from 1 to 1024, for the whole process. The NumPy backend uses one.

    >>> before = get_num_threads()
    >>> set_num_threads(2)
    >>> get_num_threads()
    2
    >>> set_num_threads(before)
    """
    global _num_threads
    count = as_int("count", count, 1, 1024)
    with lock:
        _num_threads = count


def _before_fork() -> None:
    """Join ACL's threads, which a child would wait for in vain. The next run starts them again."""
    lock.acquire()
    for library in _libraries:
        library.c.acl_ffi_set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=lock.release)


class Library:
    """A loaded shim and the ACL under it. Raises OSError if it cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ffi: Any = importlib.import_module("._generated.shim", __package__).ffi  # Late: it loads cffi.
        self.c: Any = self.ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
        try:
            digest, built_for = self.text(self.c.acl_ffi_stamp()).split()
        except (self.ffi.error, AttributeError):  # Which one depends on cffi's version.
            raise OSError("it is some other library") from None
        if digest != source_digest():
            raise OSError("it was built by another release of acl_ffi")
        self.version = parse_version(self.ffi.string(self.c.acl_ffi_build_information()))
        if self.version != built_for:
            raise OSError(f"it was built for ACL {built_for}, but {self.version} is loaded")
        self.kernel_class = self.text(self.c.acl_ffi_kernel_class())
        # Older kernels touch memory around a tensor even when they ask for no padding.
        self.zero_copy = self.version[0].isdigit() and self.version >= "24.11"
        probe = Problem(DataType.F16, DataLayout.NCHW, PoolingType.MAX, 1, 1, Axis(2, 2), Axis(2, 2))
        self.has_f16 = not self.refusal(probe, "operator")
        _libraries.append(self)

    def text(self, pointer: Any) -> str:
        return str(self.ffi.string(pointer).decode(errors="replace")) if pointer else ""

    def check(self, failure: Any) -> None:
        if failure:
            message = self.text(failure)
            if "bad_alloc" in message:
                raise OutOfMemoryError("ACL ran out of memory; split the batch")
            raise BackendError(f"ACL {self.version} failed: {message}")

    def refusal(self, problem: Problem, route: Route) -> str:
        """Return why ACL's own `validate` refuses the problem, or "" if it accepts it."""
        with lock:
            return self.text(self.c.acl_ffi_validate(self.marshal(problem, route)))

    def marshal(self, problem: Problem, route: Route) -> Any:
        symbols = route, problem.data_type, problem.layout, problem.pool_type
        src, dst = problem.src_quantization, problem.dst_quantization
        fields = [
            *(getattr(self.c, f"ACL_FFI_{symbol.upper()}") for symbol in symbols),
            (problem.src_shape[::-1], src.scale, src.offset),
            (problem.dst_shape[::-1], dst.scale, dst.offset),
            *((axis.size, axis.stride, axis.before, axis.after) for axis in (problem.width, problem.height)),
            problem.width.ceil or problem.height.ceil,
            problem.exclude_padding,
            problem.indices,
        ]
        return self.ffi.new("acl_ffi_problem *", fields)


class Pooling:
    """ACL's operator or kernel, validated by ACL and configured for one problem."""

    def __init__(self, library: Library, problem: Problem, route: Route) -> None:
        self.library, self.problem, self.route = library, problem, route
        self._operands = [
            (problem.src_shape, problem.data_type.dtype),
            (problem.dst_shape, problem.data_type.dtype),
            *([(problem.dst_shape, DataType.U32.dtype)] if problem.indices else []),
        ]
        with lock:
            self._configure()

    def _configure(self) -> None:
        library, ffi = self.library, self.library.ffi
        handle, about = ffi.new("acl_ffi_pooling **"), ffi.new("acl_ffi_description *")
        library.check(library.c.acl_ffi_set_num_threads(_num_threads))
        if refusal := library.c.acl_ffi_create(library.marshal(self.problem, self.route), handle, about):
            raise ArgumentError(f"ACL {library.version} refuses this pooling: {library.text(refusal)}")
        self._handle = ffi.gc(handle[0], library.c.acl_ffi_destroy)
        self._num_threads = _num_threads
        self.name = library.text(about.name)
        self.steps: tuple[int, ...] = tuple(span.step for span in about.window)
        self.border_size = Padding2D(*about.border)
        self.is_parallelisable = bool(about.is_parallelisable)

    def run(self, src: Array, dst: Array, indices: Array | None = None, window: Window | None = None) -> None:
        """Run on C-contiguous, aligned arrays of the problem's shapes and types.

        `window` is rounded outwards to the kernel's `steps`. NEPoolingLayer ignores it, and writes everything.
        """
        library, ffi = self.library, self.library.ffi
        arrays = [src, dst] if indices is None else [src, dst, indices]
        if [(array.shape, array.dtype) for array in arrays] != self._operands:
            raise ArgumentError(f"the arrays must have the shapes and types {self._operands}")
        buffers = [ffi.from_buffer(array, require_writable=i > 0) for i, array in enumerate(arrays)] + [ffi.NULL]
        part = ffi.NULL
        if window is not None:
            spans = zip(window.dimensions, self.steps, strict=True)
            part = [(span.start - span.start % step, span.stop + -span.stop % step, step) for span, step in spans]
        with lock:
            if self._num_threads != _num_threads:  # The operator's workspace is sized by the thread count.
                self._configure()
            library.check(library.c.acl_ffi_set_num_threads(_num_threads))
            library.check(library.c.acl_ffi_run(self._handle, *buffers[:3], part, library.zero_copy))
