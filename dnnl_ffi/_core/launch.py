"""The one place that calls `dnnl_primitive_execute`. It checks nothing: its callers have."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from dnnl_ffi import defects
from dnnl_ffi._abi import creation_lock
from dnnl_ffi._core import scratch, sparse
from dnnl_ffi._core.arrays import ALIGNMENT, address
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._core.runtime import Stream
from dnnl_ffi._native.signals import holding_signals
from dnnl_ffi._native.spinning import LONG_SECONDS
from dnnl_ffi.defects._alignment import needs_aligned_dst
from dnnl_ffi.defects._sharing import is_unsafe_to_share
from dnnl_ffi.defects._signals import moves_its_stack


class Launch:
    """A primitive with an argument list whose buffers can be swapped. It serves one thread at a time."""

    def __init__(
        self, desc: PrimitiveDesc, primitive: Any, tensors: Sequence[tuple[int, MemoryDesc]], stream: Stream
    ) -> None:
        library = desc.library
        abi = self._abi = library._abi
        c = abi.c
        self._doing, self._threads = f"execute {desc._problem.name}", desc._threads
        if library.threading == "threadpool":  # its recurrent cells insist on one
            self._doing += " without a thread pool (use an OpenMP build)"
        threads = library._threads
        self._requested, self._is_dynamic, self._with_threads = threads.requested, threads.is_dynamic, threads.call
        self._after_long_kernel = threads.after_long_kernel
        self._execute, self._point = c.dnnl_primitive_execute, c.dnnl_memory_set_data_handle
        if defects.guarded() and moves_its_stack(desc._problem, desc.implementation):
            self._execute = functools.partial(holding_signals, threads, desc._threads, self._execute)
        if defects.guarded() and is_unsafe_to_share(desc._problem, desc.implementation):
            self._execute = functools.partial(_in_turn, self._execute)

        def unbound(desc: MemoryDesc) -> Any:
            if desc._is_sparse:
                return sparse.raw_memory(desc, [abi.ffi.NULL] * 3)
            return abi.make("memory", c.dnnl_memory_create, desc.handle, library._engine, abi.ffi.NULL)

        self._memories = [unbound(tensor) for _, tensor in tensors]
        arguments = [(number, memory) for (number, _), memory in zip(tensors, self._memories, strict=True)]
        if defects.guarded() and needs_aligned_dst(desc._problem, desc.implementation):
            self._execute = functools.partial(_with_aligned_dst, desc, dict(arguments)[c.DNNL_ARG_DST], self._execute)
        self._copies: list[tuple[int, Callable[[Any], object]]] = []  # how to renew the values that are copied
        by_number = {each.number: each for each in desc._attribute_arguments.values()}
        for index, (number, tensor) in enumerate(tensors):
            if tensor._is_sparse:  # it has two more buffers to point at
                self._copies.append((index, functools.partial(sparse.point, self._memories[index], tensor)))
            if number in by_number:
                memory, copy = by_number[number].memory(tensor)
                arguments[index] = number, memory
                if copy:
                    self._copies.append((index, copy))
                else:
                    self._memories[index] = memory
        constants = desc._bound.constants if desc._bound else {}
        arguments += [(number, memory.handle) for number, memory in constants.items()]
        self._alive = constants, arguments
        scratchpad = desc.scratchpad_desc
        self._scratchpad_size = scratchpad.size if scratchpad else 0
        if scratchpad:
            self._scratchpad = unbound(scratchpad)
            arguments.append((c.DNNL_ARG_SCRATCHPAD, self._scratchpad))
        self._stream = stream
        self._call = primitive, stream.handle, len(arguments), abi.ffi.new("dnnl_exec_arg_t[]", arguments)

    def point(self, pointers: Sequence[Any]) -> None:
        self._pointers = pointers
        for index, memory in enumerate(self._memories):
            self._point(memory, pointers[index])

    def keep_scratchpad(self) -> None:
        """Stop borrowing a scratchpad for each run."""
        if self._scratchpad_size:
            self._kept = scratch.Scratch(self._scratchpad_size)
            self._point(self._scratchpad, self._kept.pointer)
            self._scratchpad_size = 0

    def skip(self) -> None:
        """Make `run` do nothing. This is for outputs that are all empty, on which some kernels crash."""
        self._execute = lambda *_: 0

    def run(self) -> None:
        for index, copy in self._copies:
            copy(self._pointers[index])
        borrowed = None
        if self._scratchpad_size:
            borrowed = scratch.borrow(self._scratchpad_size)
            self._point(self._scratchpad, borrowed.pointer)
        start = monotonic()
        # Kernels divide their work and their scratchpad by the thread count at creation. With fewer threads they leave
        # work undone, and with more they overrun the scratchpad.
        if self._requested() == self._threads and not self._is_dynamic():
            status = self._execute(*self._call)
        else:
            status = self._with_threads(self._threads, self._execute, *self._call)
        if monotonic() - start > LONG_SECONDS:
            self._after_long_kernel(self._threads)
        if borrowed:
            scratch.give_back(borrowed)
        if status:
            self._abi.check(status, self._doing)


def _with_aligned_dst(desc: PrimitiveDesc, memory: Any, execute: Callable[..., int], *arguments: Any) -> int:
    abi, dst = desc.library._abi, desc.outputs["dst"]
    target = abi.get("void *", abi.c.dnnl_memory_get_data_handle, memory)
    if address(target) % ALIGNMENT == 0:
        return execute(*arguments)
    aligned = scratch.borrow(dst.size)
    if desc.attributes.post_ops or not dst._is_dense:  # a Sum reads dst, and gaps keep their bytes
        abi.ffi.memmove(aligned.pointer, target, dst.size)
    try:
        abi.c.dnnl_memory_set_data_handle(memory, aligned.pointer)
        status = execute(*arguments)
    finally:
        abi.c.dnnl_memory_set_data_handle(memory, target)
    abi.ffi.memmove(target, aligned.pointer, dst.size)
    scratch.give_back(aligned)
    return status


def _in_turn(execute: Callable[..., int], *arguments: Any) -> int:
    with creation_lock:  # a fork waits for this lock, so no child inherits a kernel in the middle of a run
        return execute(*arguments)
