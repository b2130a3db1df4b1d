"""Whether a problem fits in memory. A log or a batch file may come from a far larger machine."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._core.arrays import MAX_BYTES

# The reference holds each tensor in float64, several times over.
_BYTES_TO_CHECK_AN_ELEMENT = 64


def require_memory(needed: int, purpose: str) -> None:
    if needed > (limit := _memory() // 2):
        raise UnsupportedError(
            f"it is too large to {purpose}: that needs about {needed / 2**30:,.1f} GiB, "
            f"and the limit is half of this machine's memory, {limit / 2**30:,.1f} GiB"
        )


def require_memory_to_check(case: Case) -> None:
    tensors = [*case.tensors.values(), *case.backward_tensors.values()]
    require_memory(_BYTES_TO_CHECK_AN_ELEMENT * sum(map(_extent, tensors)), "check")


def _extent(tensor: Tensor) -> int:
    strides = () if isinstance(tensor.layout, str | None) else tensor.layout
    return max([math.prod(tensor.dims), *(size * stride for size, stride in zip(tensor.dims, strides, strict=False))])


@functools.cache
def _memory() -> int:
    """The machine's memory in bytes, or the container's limit if that is less."""
    limits = [MAX_BYTES]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", name)
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)
