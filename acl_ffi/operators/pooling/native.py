"""Pooling on the real ACL, with no guard or workaround. The conformance tests judge ACL through this module.

`Pooling.run` uses the caller's own buffers, and what ACL does not write stays as it was. So a test may prefill them,
and put fences around them. Where `Library.zero_copy` is false, ACL works on padded copies, and fences see nothing.
A known defect can crash the process here, so run it in a worker.
"""

from __future__ import annotations

from typing import Any, Literal

from acl_ffi._arguments import Array
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.shim import Library
from acl_ffi._runtime.tensors import DataType, Padding2D
from acl_ffi._runtime.threads import get_num_threads, lock
from acl_ffi._runtime.window import Window
from acl_ffi.operators.pooling.problem import Problem

Route = Literal["operator", "kernel"]  # NEPoolingLayer, or the kernel class under it.


def refusal(library: Library, problem: Problem, route: Route) -> str:
    """Return why ACL's own `validate` refuses the problem, or "" if it accepts it."""
    with lock:
        return library.text(library.c.acl_ffi_validate(_as_struct(library, problem, route)))


def _as_struct(library: Library, problem: Problem, route: Route) -> Any:
    symbols = route, problem.data_type, problem.layout, problem.pool_type
    src, dst = problem.src_quantization, problem.dst_quantization
    fields = [
        *(getattr(library.c, f"ACL_FFI_{symbol.upper()}") for symbol in symbols),
        (problem.src_shape[::-1], src.scale, src.offset),
        (problem.dst_shape[::-1], dst.scale, dst.offset),
        *((axis.size, axis.stride, axis.before, axis.after) for axis in (problem.width, problem.height)),
        problem.width.ceil or problem.height.ceil,
        problem.exclude_padding,
        problem.indices,
    ]
    return library.ffi.new("acl_ffi_problem *", fields)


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
        library.check(library.c.acl_ffi_set_num_threads(get_num_threads()))
        if reason := library.c.acl_ffi_create(_as_struct(library, self.problem, self.route), handle, about):
            raise ArgumentError(f"ACL {library.version} refuses this pooling: {library.text(reason)}")
        self._handle = ffi.gc(handle[0], library.c.acl_ffi_destroy)
        self._num_threads = get_num_threads()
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
            if self._num_threads != get_num_threads():  # The operator's workspace is sized by the thread count.
                self._configure()
            library.check(library.c.acl_ffi_set_num_threads(get_num_threads()))
            library.check(library.c.acl_ffi_run(self._handle, *buffers[:3], part, library.zero_copy))
