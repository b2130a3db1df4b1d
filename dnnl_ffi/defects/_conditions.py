"""Questions about a problem that the conditions of several defects ask."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from dnnl_ffi._operation import Problem
from dnnl_ffi.memory_desc import MemoryDesc


def post_ops_of(problem: Problem, kind: str) -> list[Any]:
    """Those of one class in `dnnl_ffi.post_ops`."""
    chain = problem.attributes.post_ops if problem.attributes else ()
    return [post_op for post_op in chain if type(post_op).__name__ == kind]


def broadcast_axes(problem: Problem) -> list[set[int]]:
    """For each post-op that reads a tensor, the axes along which that tensor varies."""
    shapes = [post_op.src1.dims for post_op in post_ops_of(problem, "Binary")]
    for post_op in post_ops_of(problem, "Prelu"):
        shapes.append([size if axis in post_op.axes else 1 for axis, size in enumerate(problem.dst.dims)])
    return [{axis for axis, size in enumerate(shape) if size > 1} for shape in shapes]


def compares(operation: Any) -> bool:
    """Whether a binary operation or post-op is a comparison."""
    return operation.algorithm.removeprefix("binary_") in ("eq", "ne", "lt", "le", "gt", "ge")


def is_int8(desc: MemoryDesc) -> bool:
    return desc.data_type in ("s8", "u8")


def lies_in_order(desc: MemoryDesc, axes: Sequence[int]) -> bool:
    """Whether these axes go from outer to inner. Those of size 1 may be anywhere."""
    strides = [desc.strides[axis] for axis in axes if desc.dims[axis] > 1]
    return strides == sorted(strides, reverse=True)


def runs_on_gemm(problem: Problem) -> bool:
    """Whether the kernel calls GEMM. Those named brgemm are another family."""
    return bool(re.search(r"\bi?gemm", problem.implementation or ""))


def is_padded(desc: MemoryDesc) -> bool:
    return desc.padded_dims != desc.dims


def without_avx512(problem: Problem) -> bool:
    """Whether kernels run on x86 with 16 vector registers."""
    isa: str = problem.library.isa
    return isa.startswith(("sse", "avx2")) or isa == "avx"
