"""Known defects of pooling and reduction."""

from __future__ import annotations

import math

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._conditions import is_int8, post_ops_of, runs_on_avx512
from dnnl_ffi.defects._defect import Defect, has_post_ops, runs_on


def _reduced(problem: Problem) -> int:
    """How many elements go into each result of a reduction."""
    return int(math.prod(problem.src.dims) // max(math.prod(problem.dst.dims), 1))


def _integer_reduction_can_wrap(problem: Problem) -> bool:
    if problem.name != "reduction" or problem.src.data_type not in ("s8", "u8") or not runs_on(problem, "ref"):
        return False
    if problem.algorithm == "reduction_mul":
        return _reduced(problem) > 3
    return problem.algorithm in ("reduction_sum", "reduction_mean") and _reduced(problem) * 255 >= 2**31


def _works_on_blocked_copy(problem: Problem) -> bool:
    """Whether this is the AVX-512 kernel on row-major images. It copies them into blocks of 16 channels."""
    if problem.family != "pooling" or not runs_on(problem, "jit:") or not runs_on_avx512(problem):
        return False
    src = problem.chosen.get("src") or problem.chosen["diff_src"]
    return bool(src.dims[1] > 1 and src._is_row_major)


def _misreads_operand_of_copy(problem: Problem) -> bool:
    if problem.name != "pooling_forward" or not _works_on_blocked_copy(problem):
        return False
    dst = problem.chosen["dst"]
    if math.prod(dst.dims[2:]) == 1 and (dst.dims[0] == 1 or dst.dims[1] % 16 == 0):  # then all layouts agree
        return False
    return _post_op_layout_differs(problem, dst._like(f"aB{'cde'[: len(dst.dims) - 2]}16b"))


def _narrows_indices(problem: Problem) -> bool:
    """A window of more than 255 elements has s32 indices, which the JIT kernel moves as it does 16-bit data."""
    if problem.algorithm != "pooling_max" or problem.prop_kind == "forward_inference":
        return False
    if not runs_on(problem, "jit:avx") or problem.src.data_type not in ("bf16", "f16"):
        return False
    return math.prod(problem.kernel) > 255 and not _works_on_blocked_copy(problem)


def _post_op_layout_differs(problem: Problem, dst: MemoryDesc) -> bool:
    return any(
        role.startswith("post_op_")
        and desc.dims == dst.dims
        and desc != dst._like(dst.layout, data_type=desc.data_type)
        for role, desc in problem.chosen.items()
    )


def _loads_tail_of_bytes(problem: Problem) -> bool:
    """Whether a post-op's 8-bit tensor has 2 or 3 channels after its last 4."""
    operands = [post_op.src1 for post_op in post_ops_of(problem, "Binary")]
    return any(is_int8(desc) and desc.dims[1] % 4 > 1 for desc in operands)


def _unrolled(problem: Problem) -> int:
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


def wrong_steps(problem: Problem) -> list[tuple[int, int, int]] | None:
    """The steps that the JIT kernel of 2.6 takes along a row, if they are wrong: outputs, left and right padding.

    It counts the steps that touch the left padding and those that touch the right one as if none touched both.
    """
    if problem.family != "pooling" or not runs_on(problem, "jit:") or 0 in problem.dst.dims:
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


def _outruns_row(problem: Problem) -> bool:
    steps = wrong_steps(problem)
    return steps is not None and sum(outputs for outputs, _, _ in steps) > problem.dst.dims[-1]


DEFECTS = (
    Defect(
        "pooling-wide-padding",
        "crash",
        "pooling's JIT kernel runs past the end of a short row whose left padding is several strides wide",
        "use another implementation, or oneDNN 2.6.3 or later",
        _outruns_row,
        _since=(2, 5),
        _before=(2, 6, 3),
    ),
    Defect(
        "pooling-empty-output",
        "crash",
        "pooling divides by zero when a spatial size of its output is 0",
        "use a smaller kernel or more padding",
        lambda p: p.family == "pooling" and 0 in p.dst.dims[2:] and 0 not in p.src.dims,
    ),
    Defect(
        "pooling-offset-overflow",
        "crash",
        "pooling's JIT kernel overflows 32-bit offsets in a row of 2 GiB",
        "pool the row in pieces",
        lambda p: p.family == "pooling" and runs_on(p, "jit") and p.src.dims[1] * p.src.dims[-1] * 4 >= 2**31,
        _before=(3, 13),
    ),
    Defect(
        "pooling-s32-sum-wraps",
        "wrong",
        "the JIT kernel of s32 average pooling wraps when a window's sum passes 2**31",
        "keep window sums below that",
        lambda p: (
            p.family == "pooling" and p.src.data_type == "s32" and p.algorithm != "pooling_max" and runs_on(p, "jit")
        ),
    ),
    Defect(
        "pooling-s32-through-f32",
        "wrong",
        "s32 max pooling rounds values past 2**24 to f32",
        "keep values below that",
        lambda p: p.family == "pooling" and p.src.data_type == "s32" and p.algorithm == "pooling_max",
    ),
    Defect(
        "reduction-integer-wraps",
        "wrong",
        "the reference kernel accumulates 8-bit sums and products in 32 bits, which wrap",
        "reorder src to f32 first",
        _integer_reduction_can_wrap,
    ),
    Defect(
        "reduction-broadcast-dst",
        "crash",
        "a reduction whose src has a stride of 0 chooses a dst that is too small",
        "give dst a definite layout",
        lambda p: p.name == "reduction" and p.src._is_broadcast and p.dst.format_kind == "any",
    ),
    Defect(
        "pooling-wide-window",
        "wrong",
        "pooling's JIT kernel skips outputs, or clips their windows wrongly, in a short row with wide padding",
        "pad src itself, or use oneDNN 2.6.3 or later",
        lambda p: wrong_steps(p) is not None and not _outruns_row(p),
        _since=(2, 5),
        _before=(2, 6, 3),
    ),
    Defect(
        "pooling-sse41-post-ops",
        "crash",
        "pooling's SSE4.1 kernel cannot be generated with post-ops for a channels-last tail of 1 to 4 channels",
        "run the post-ops as primitives of their own",
        lambda p: (
            p.family == "pooling"
            and runs_on(p, "jit:sse41")
            and has_post_ops(p)
            and not p.src.inner_blocks
            and 1 <= p.src.dims[1] % 8 <= 4
        ),
        _before=(3, 2),
    ),
    Defect(
        "pooling-post-op-layout",
        "wrong",
        "pooling's JIT kernels read a binary post-op's full-size tensor as if it had dst's layout",
        "give that tensor dst's layout",
        lambda p: (
            p.name == "pooling_forward"
            and runs_on(p, "jit")
            and not _works_on_blocked_copy(p)
            and _post_op_layout_differs(p, p.chosen["dst"])
        ),
        _since=(2, 5),
        _before=(3, 13),
    ),
    Defect(
        "pooling-byte-post-op",
        "wrong",
        "pooling's AVX kernel loads the last channels of a post-op's 8-bit tensor as bytes that lie 4 apart",
        "make that tensor f32",
        lambda p: p.family == "pooling" and p.implementation == "jit:avx" and _loads_tail_of_bytes(p),
        _before=(2, 6),
    ),
    Defect(
        "pooling-max-starts-at-dst",
        "wrong",
        "the reference max pooling starts from dst's lowest value, so post-ops see 0 for a negative maximum in u8",
        "pool to s8 or f32",
        lambda p: (
            p.algorithm == "pooling_max"
            and runs_on(p, "ref")
            and has_post_ops(p)
            and p.dst.data_type == "u8" != p.src.data_type
        ),
        _since=(3, 3),
    ),
    Defect(
        "pooling-row-major-post-op",
        "crash",
        "AVX-512 pooling of row-major images reads a post-op's full-size tensor as if it had blocks of 16 channels",
        "give that tensor the layout any, or make all tensors channels-last",
        _misreads_operand_of_copy,
    ),
    Defect(
        "pooling-16-bit-indices",
        "wrong",
        "bf16 and f16 max pooling spoil the indices of a window of over 255 elements, and so misplace gradients",
        "use f32, or a row-major layout",
        _narrows_indices,
        _before=(3, 8),
    ),
)
