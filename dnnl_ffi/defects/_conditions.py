"""Questions about a problem that the conditions of several defects ask."""

from __future__ import annotations

import re
from typing import TypeVar

from dnnl_ffi import post_ops
from dnnl_ffi._common.checks import as_ints
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.problems import Problem, WithDst
from dnnl_ffi.defects._defect import AVX512, GEMM_KERNEL

T = TypeVar("T")

COMPARISONS = ("binary_eq", "binary_ne", "binary_lt", "binary_le", "binary_gt", "binary_ge")


def runs_on(problem: Problem, kernels: str) -> bool:
    """Whether a part of the kernel's name matches this regular expression."""
    return bool(re.search(kernels, problem.implementation))


def runs_on_gemm(problem: Problem) -> bool:
    return runs_on(problem, GEMM_KERNEL)


def vector_width(problem: Problem) -> int:
    """How many f32 values a JIT kernel takes at a time. One that is not named for an instruction set uses the best."""
    isa = problem.implementation.partition(":")[2].removeprefix("uni") or problem.library.isa
    return 4 if isa == "sse41" else 16 if AVX512.include(isa) else 8


def is_int8(desc: MemoryDesc) -> bool:
    return desc.data_type in ("s8", "u8")


def is_padded(desc: MemoryDesc) -> bool:
    return desc.padded_dims != desc.dims


def gapped(problem: Problem, *names: str) -> list[str]:
    """The kernel's tensors, among those with one of these names in their role, that have gaps or a stride of 0."""
    named = [(role, desc) for role, desc in problem.chosen.items() if any(name in role for name in names)]
    return [role for role, desc in named if None not in desc.dims and not desc._is_dense]


def odd_unit_axes(desc: MemoryDesc) -> set[int]:
    """In a row-major or channels-last tensor, the axes of size 1 that do not have the layout's usual strides."""
    if 1 not in desc.dims:
        return set()
    usual = [each for tag in (None, CHANNELS_LAST.get(len(desc.dims))) if (each := desc._like(tag)) == desc]
    odd = ({axis for axis, stride in enumerate(each.strides) if stride != desc.strides[axis]} for each in usual)
    return min(odd, key=len, default=set())


def post_ops_of(problem: Problem, kind: type[T]) -> list[T]:
    return [post_op for post_op in problem.attributes.post_ops if isinstance(post_op, kind)]


def operands(problem: Problem, algorithms: tuple[str, ...] = ()) -> list[MemoryDesc]:
    """The tensors of the binary post-ops, or of those with one of these algorithms."""
    chain = [each for each in post_ops_of(problem, post_ops.Binary) if not algorithms or each.algorithm in algorithms]
    return [each.src1 for each in chain if isinstance(each.src1, MemoryDesc)]


def compared_floats(problem: Problem) -> list[MemoryDesc]:
    """The tensors that post-ops compare straight from memory. Other data types go through a register."""
    return [operand for operand in operands(problem, COMPARISONS) if operand.data_type == "f32"]


def compares_in_memory(problem: Problem) -> bool:
    """Whether a post-op compares with f32 vectors. For other operands it saves the register that it then reuses."""
    return any(max(operand.dims) > 1 for operand in compared_floats(problem))


def broadcast_axes(problem: WithDst) -> list[set[int]]:
    """For each tensor that a post-op reads, the axes along which it varies."""
    shapes = [operand.dims for operand in operands(problem)]
    shapes += [problem.dst.dims for each in post_ops_of(problem, post_ops.Binary) if each.src2 is not None]
    for prelu in post_ops_of(problem, post_ops.Prelu):
        axes = as_ints("axes", prelu.axes)
        shapes.append(tuple(size if axis in axes else 1 for axis, size in enumerate(problem.dst.dims)))
    return [{axis for axis, size in enumerate(shape) if size > 1} for shape in shapes]


def adds_a_row_to_columns(problem: WithDst) -> bool:
    """Whether dst is a column-major matrix, and a post-op's tensor is one row."""
    return len(problem.dst.dims) == 2 and problem.chosen["dst"].strides[1] > 1 and {1} in broadcast_axes(problem)


def takes_dst_for_row_major(problem: WithDst) -> bool:
    """Whether a post-op's tensor varies along an axis that lies elsewhere in dst than in a row-major tensor."""
    dst, row_major = problem.chosen["dst"], problem.dst._like()
    varying = set().union(*broadcast_axes(problem))
    return any(dst.strides[axis] != row_major.strides[axis] or axis in dict(dst.inner_blocks) for axis in varying)
