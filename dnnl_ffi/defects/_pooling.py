"""Defects of pooling and reduction."""

from __future__ import annotations

import math

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Pooling, Reduction
from dnnl_ffi.defects._conditions import gapped, is_int8, operands, runs_on
from dnnl_ffi.defects._defect import AVX512_KERNEL, BACKWARD, FORWARD, Defect, When, wrong_values

_AVX512_JIT = f"jit:.*({AVX512_KERNEL})"


def _reduced(problem: Reduction) -> int:
    """How many elements go into each result of a reduction."""
    return int(math.prod(problem.src.dims) // max(math.prod(problem.dst.dims), 1))


def _integer_reduction_can_wrap(problem: Reduction) -> bool:
    if not is_int8(problem.src):
        return False
    if problem.algorithm == "reduction_mul":
        return _reduced(problem) > 3
    return problem.algorithm in ("reduction_sum", "reduction_mean") and _reduced(problem) * 255 >= 2**31


def _works_on_blocked_copy(problem: Pooling) -> bool:
    """Whether this is the AVX-512 kernel on row-major images. It copies them into blocks of 16 channels."""
    if not runs_on(problem, _AVX512_JIT):
        return False
    src = problem.chosen.get("src") or problem.chosen["diff_src"]
    return bool(src.dims[1] > 1 and src._is_row_major)


def _misreads_operand_of_copy(problem: Pooling) -> bool:
    if not _works_on_blocked_copy(problem):
        return False
    dst = problem.chosen["dst"]
    if math.prod(dst.dims[2:]) == 1 and (dst.dims[0] == 1 or dst.dims[1] % 16 == 0):  # then all layouts agree
        return False
    return _post_op_layout_differs(problem, dst._like(f"aB{'cde'[: len(dst.dims) - 2]}16b"))


def _narrows_indices(problem: Pooling) -> bool:
    """A window of more than 255 elements has s32 indices, which the JIT kernel moves as it does 16-bit data."""
    if problem.algorithm != "pooling_max" or problem.prop_kind == "forward_inference":
        return False
    if problem.src.data_type not in ("bf16", "f16"):
        return False
    return math.prod(problem.kernel) > 255 and not _works_on_blocked_copy(problem)


def _post_op_layout_differs(problem: Pooling, dst: MemoryDesc) -> bool:
    return any(
        role.startswith("post_op_")
        and desc.dims == dst.dims
        and desc != dst._like(dst.layout, data_type=desc.data_type)
        for role, desc in problem.chosen.items()
    )


def _loads_tail_of_bytes(problem: Pooling) -> bool:
    """Whether a post-op's 8-bit tensor has 2 or 3 channels after its last 4."""
    return any(is_int8(desc) and desc.dims[1] % 4 > 1 for desc in operands(problem))


def _unrolled(problem: Pooling) -> int:
    """How many outputs of a row the JIT kernel of 2.6 has registers for."""
    wide, backward = runs_on(problem, "avx512"), problem.prop_kind == "backward"
    outputs: int
    if problem.algorithm != "pooling_max":
        outputs = (24 if wide else 12) // (1 + backward)
    elif problem.prop_kind == "forward_inference":
        outputs = 16 if wide else 4 - (runs_on(problem, "avx") and problem.src.dims[1] % 8 > 0)
    else:
        outputs = (6 if backward else 9) if wide else 3
    if problem.src.data_type == "bf16":
        outputs -= 1 if runs_on(problem, "bf16") else 4
    return outputs


def wrong_steps(problem: Pooling) -> list[tuple[int, int, int]] | None:
    """The steps that the JIT kernel of 2.6 takes along a row, if they are wrong: outputs, left and right padding.

    It counts the steps that touch the left padding and those that touch the right one as if none touched both.
    """
    if 0 in problem.dst.dims:
        return None
    width, stride, left = problem.dst.dims[-1], problem.strides[-1], problem.padding_l[-1]

    def right(outputs: int) -> int:
        return int(max(0, (outputs - 1) * stride + problem.kernel[-1] - left - problem.src.dims[-1]))

    each = min(width, _unrolled(problem))
    (whole, tail), span = divmod(width, each), each * stride
    on_left, on_right = -(-left // span), -(-right(whole * each) // span)
    if on_left + on_right <= whole:
        return None
    steps = [
        (each, left - number * span, right(whole * each) if number >= whole - on_right else 0)
        for number in range(on_left if on_right else whole)
    ]
    steps += [(tail, left % span if whole < on_left else 0, right(width))] * bool(tail)
    needed = [
        (min(each, width - first), max(0, left - first * stride), right(min(width, first + each)))
        for first in range(0, width, each)
    ]
    return None if steps == needed else steps


def _outruns_row(problem: Pooling) -> bool:
    steps = wrong_steps(problem)
    return steps is not None and sum(outputs for outputs, _, _ in steps) > problem.dst.dims[-1]


def _adds_in_16_bits(problem: Pooling) -> bool:
    overlaps = any(stride < kernel for stride, kernel in zip(problem.strides, problem.kernel, strict=True))
    return overlaps and problem.algorithm == "pooling_max" and problem.diff_src.data_type in ("bf16", "f16")


DEFECTS = (
    Defect(
        "pooling-wide-padding",
        "crash",
        "pooling's JIT kernel runs past the end of a short row whose left padding is several strides wide",
        "use another implementation, or oneDNN 2.6.3 or later",
        When(Pooling, _outruns_row, kernels="jit:", since=(2, 5), before=(2, 6, 3)),
        _faults=("write out of bounds", "dirty padding"),
    ),
    Defect(
        "pooling-empty-output",
        "crash",
        "pooling divides by zero when a spatial size of its output is 0",
        "use a smaller kernel or more padding",
        When(Pooling, lambda p: 0 in p.dst.dims[2:] and 0 not in p.src.dims),
        _faults=("SIGFPE",),
    ),
    Defect(
        "pooling-offset-overflow",
        "crash",
        "pooling's JIT kernel overflows 32-bit offsets in a row of 2 GiB",
        "pool the row in pieces",
        When(Pooling, lambda p: p.src.dims[1] * p.src.dims[-1] * 4 >= 2**31, kernels="jit", before=(3, 13)),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "pooling-s32-sum-wraps",
        "wrong",
        "the JIT kernel of s32 average pooling wraps when a window's sum passes 2**31",
        "keep window sums below that",
        When(Pooling, lambda p: p.src.data_type == "s32" and p.algorithm != "pooling_max", kernels="jit"),
        kind="intended",
        basis="the guide to data types says that integers accumulate in s32",
    ),
    Defect(
        "pooling-s32-through-f32",
        "wrong",
        "s32 max pooling rounds values past 2**24 to f32",
        "keep values below that",
        When(Pooling, lambda p: p.src.data_type == "s32" and p.algorithm == "pooling_max"),
        kind="intended",
        basis="the guide to data types says that every result passes through f32",
    ),
    Defect(
        "reduction-integer-wraps",
        "wrong",
        "the reference kernel accumulates 8-bit sums and products in 32 bits, which wrap",
        "reorder src to f32 first",
        When(Reduction, _integer_reduction_can_wrap, kernels="ref"),
        kind="intended",
        basis="the guide to data types says that integers accumulate in s32",
    ),
    Defect(
        "reduction-broadcast-dst",
        "crash",
        "a reduction whose src has a stride of 0 chooses a dst that is too small",
        "give dst a definite layout",
        When(Reduction, lambda p: p.src._is_broadcast and p.dst.format_kind == "any"),
        _faults=("overlapping elements",),
        kind="undocumented",
        basis="the guide describes no layout in which elements share an address",
    ),
    Defect(
        "pooling-wide-window",
        "wrong",
        "pooling's JIT kernel skips outputs, or clips their windows wrongly, in a short row with wide padding",
        "pad src itself, or use oneDNN 2.6.3 or later",
        When(
            Pooling,
            lambda p: wrong_steps(p) is not None and not _outruns_row(p),
            kernels="jit:",
            since=(2, 5),
            before=(2, 6, 3),
        ),
        _faults=("dirty padding",),
    ),
    Defect(
        "pooling-sse41-post-ops",
        "crash",
        "pooling's SSE4.1 kernel cannot be generated with post-ops for a channels-last tail of 1 to 4 channels",
        "run the post-ops as primitives of their own",
        When(
            Pooling,
            lambda p: p.attributes.post_ops and not p.src.inner_blocks and 1 <= p.src.dims[1] % 8 <= 4,
            kernels="jit:sse41",
            before=(3, 2),
        ),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "pooling-post-op-layout",
        "wrong",
        "pooling's JIT kernels read a binary post-op's full-size tensor as if it had dst's layout",
        "give that tensor dst's layout",
        When(
            Pooling,
            lambda p: not _works_on_blocked_copy(p) and _post_op_layout_differs(p, p.chosen["dst"]),
            ops=FORWARD,
            kernels="jit",
            since=(2, 5),
            before=(3, 13),
        ),
    ),
    Defect(
        "pooling-byte-post-op",
        "wrong",
        "pooling's AVX kernel loads the last channels of a post-op's 8-bit tensor as bytes that lie 4 apart",
        "make that tensor f32",
        When(Pooling, _loads_tail_of_bytes, kernels="^jit:avx$", before=(2, 6)),
    ),
    Defect(
        "pooling-max-starts-at-dst",
        "wrong",
        "the reference max pooling starts from dst's lowest value, so post-ops see 0 for a negative maximum in u8",
        "pool to s8 or f32",
        When(
            Pooling,
            lambda p: (
                p.algorithm == "pooling_max" and p.attributes.post_ops and p.dst.data_type == "u8" != p.src.data_type
            ),
            kernels="ref",
            since=(3, 3),
        ),
    ),
    Defect(
        "pooling-row-major-post-op",
        "crash",
        "AVX-512 pooling of row-major images reads a post-op's full-size tensor as if it had blocks of 16 channels",
        "give that tensor the layout any, or make all tensors channels-last",
        When(Pooling, _misreads_operand_of_copy, ops=FORWARD, kernels=_AVX512_JIT),
        _faults=("SIGSEGV", *wrong_values("dst")),
    ),
    Defect(
        "pooling-16-bit-indices",
        "wrong",
        "bf16 and f16 max pooling spoil the indices of a window of over 255 elements, and so misplace gradients",
        "use f32, or a row-major layout",
        When(Pooling, _narrows_indices, kernels="jit:avx", before=(3, 8)),
        _faults=wrong_values("diff_src"),
    ),
    Defect(
        "pooling-backward-16-bit-sums",
        "wrong",
        "the backward of bf16 and f16 max pooling rounds to 16 bits each time it adds an overlapping window's gradient",
        "use f32, or a row-major layout",
        When(Pooling, _adds_in_16_bits, ops=BACKWARD, kernels="jit:avx", before=(3, 8)),
    ),
    Defect(
        "pooling-backward-gaps",
        "crash",
        "the reference pooling's backward clears and converts diff_src as if it had no gaps",
        "give diff_src a dense layout",
        When(Pooling, lambda p: gapped(p, "diff_src"), ops=BACKWARD, kernels="ref", since=(3, 2)),
        _faults=("write between elements", "write out of bounds", *wrong_values("diff_src")),
    ),
)
