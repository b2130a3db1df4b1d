"""Questions about a problem that the conditions of several defects ask."""

from __future__ import annotations

import re
from typing import Any

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._defect import runs_on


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


def runs_on_gemm(problem: Problem) -> bool:
    """Whether the kernel calls GEMM. Those named brgemm are another family."""
    return bool(re.search(r"\bi?gemm", problem.implementation or ""))


def is_padded(desc: MemoryDesc) -> bool:
    return desc.padded_dims != desc.dims


def gapped(problem: Problem, *names: str) -> list[str]:
    """The kernel's tensors, among those with one of these names in their role, that have gaps or a stride of 0."""
    named = [(role, desc) for role, desc in (problem.chosen or {}).items() if any(name in role for name in names)]
    return [role for role, desc in named if None not in desc.dims and not desc._is_dense]


def without_avx512(problem: Problem) -> bool:
    """Whether kernels run on x86 with 16 vector registers."""
    isa: str = problem.library.isa
    return isa.startswith(("sse", "avx2")) or isa == "avx"


def has_avx512(problem: Problem) -> bool:
    """Whether the library may use AVX-512 on this CPU. Newer builds call some of its levels AVX10."""
    isa: str = problem.library.isa
    return isa.startswith(("avx512", "avx10"))


def runs_on_avx512(problem: Problem) -> bool:
    """Whether the kernel is named for AVX-512."""
    return runs_on(problem, "avx512") or runs_on(problem, "avx10")


def runs_on_jit(problem: Problem, name: str) -> bool:
    """Whether this is the operation `name`, on one of its JIT kernels."""
    return problem.name == name and runs_on(problem, "jit")


def vector_width(problem: Problem) -> int:
    """How many f32 values a JIT kernel takes at a time. One that is not named for an instruction set uses the best."""
    isa = problem.implementation.partition(":")[2].removeprefix("uni") or problem.library.isa
    return 4 if isa == "sse41" else 16 if isa.startswith(("avx512", "avx10")) else 8


def adds_a_row_to_columns(problem: Problem) -> bool:
    """Whether dst is a column-major matrix, and a post-op's tensor is one row."""
    return len(problem.dst.dims) == 2 and problem.chosen["dst"].strides[1] > 1 and {1} in broadcast_axes(problem)


def compares_in_memory(problem: Problem) -> bool:
    """Whether a post-op compares with f32 vectors. For other operands it saves the register that it then reuses."""
    operands = [post_op.src1 for post_op in post_ops_of(problem, "Binary") if compares(post_op)]
    return any(src1.data_type == "f32" and max(src1.dims) > 1 for src1 in operands)


def takes_dst_for_row_major(problem: Problem) -> bool:
    """Whether a post-op's tensor varies along an axis that lies elsewhere in dst than in a row-major tensor."""
    dst, row_major = problem.chosen["dst"], problem.dst._like()
    varying = set().union(*broadcast_axes(problem))
    return any(dst.strides[axis] != row_major.strides[axis] or axis in dict(dst.inner_blocks) for axis in varying)
