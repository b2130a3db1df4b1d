"""Defects of the attributes that oneDNN 3.x added."""

from __future__ import annotations

from dnnl_ffi._common.checks import as_ints
from dnnl_ffi._core.factors import PerCall, layout_of
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.problems import Convolution, Matmul, Softmax, WithDst
from dnnl_ffi.defects._conditions import is_int8, operands, runs_on
from dnnl_ffi.defects._defect import AVX2, GEMM_KERNEL, Defect, When, wrong_values


def computed_dst(problem: WithDst) -> MemoryDesc:
    """dst as post-ops see it. One kernel computes with the channels last, and then reorders its result."""
    dst = problem.chosen["dst"]
    return dst._like(CHANNELS_LAST[len(dst.dims)]) if runs_on(problem, "ncsp:conv") else dst


def misplaced_conditions(problem: WithDst) -> list[str]:
    """The conditions of select post-ops whose elements do not lie as the kernel's results do."""
    conditions = {role: desc for role, desc in problem.chosen.items() if role.endswith("_src2")}
    if not conditions:
        return []
    dst = computed_dst(problem)
    return [role for role, desc in conditions.items() if desc._like(desc.layout, data_type=dst.data_type) != dst]


def _layout(problem: Matmul, attribute: str, role: str) -> PerCall:
    return layout_of(getattr(problem.attributes, attribute).get(role, 1))


def _has_many_dst_scales(problem: Matmul) -> bool:
    scales = _layout(problem, "scales", "dst")
    return bool(scales.axes) and not scales.quantization_mode


def _scales_within_sums(problem: Matmul) -> bool:
    scales, depth = _layout(problem, "scales", "weights"), len(problem.weights.dims) - 2
    return is_int8(problem.src) and depth in as_ints("axes", scales.axes)


def _has_reductions_and_src_zero_point(problem: Matmul) -> bool:
    return bool(problem.attributes.precomputed_reductions) and "src" in problem.attributes.zero_points


def _overflows_dst(problem: Matmul) -> bool:
    mode = _layout(problem, "scales", "dst").quantization_mode
    return mode == "dynamic_mx" and problem.dst.data_type.startswith("f8")


def _loads_s32_zero_points(problem: Matmul) -> bool:
    """The kernel for transposed weights loads them one at a time, and is right."""
    points, weights = _layout(problem, "zero_points", "weights"), problem.chosen["weights"]
    by_column = len(weights.dims) - 1 in as_ints("axes", points.axes)
    is_transposed = not weights.inner_blocks and weights.strides[-1] != 1
    return by_column and points.data_type in (None, "s32") and problem.src.data_type == "f32" and not is_transposed


def _selects_by_channel(problem: Convolution) -> bool:
    is_channels_last = problem.src.data_type == "f32" and problem.dst.strides[1:2] == (1,)
    return is_channels_last and bool(operands(problem, ("binary_select",)))


def _selects_from_whole_tensor(problem: Softmax) -> bool:
    return any(operand.dims == problem.dst.dims for operand in operands(problem, ("binary_select",)))


DEFECTS = (
    Defect(
        "dropout-four-at-a-time",
        "wrong",
        "without an offset, dropout draws one random number for every four neighbours, so they are dropped together",
        "use Dropout(use_offset=True), and pass a dropout_offset other than 0",
        When(WithDst, lambda p: p.attributes.dropout and not p.attributes.dropout.use_offset, since=(3, 11)),
    ),
    Defect(
        "matmul-dst-scales-first",
        "wrong",
        "matmul accepts dst scales that vary along an axis, and uses only the first; GEMM kernels multiply by it",
        "give dst one scale, and divide by the others in a Binary post-op",
        When(Matmul, _has_many_dst_scales, kernels=f"ref|{GEMM_KERNEL}", since=(3, 3)),
    ),
    Defect(
        "matmul-int8-grouped-scales",
        "wrong",
        "the fast matmul of 8-bit data accepts weights' scales in groups along K, and gives wrong values",
        "use oneDNN 3.13 or later, or one scale for each column",
        When(Matmul, _scales_within_sums, kernels="brg", since=(3, 12), before=(3, 13)),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "matmul-mx-overflow",
        "wrong",
        "with dynamic_mx scales, the largest results of a group become NaN or infinite where they should saturate",
        "compute in f32, and quantize the result yourself",
        When(Matmul, _overflows_dst, kernels="ref", since=(3, 11)),
    ),
    Defect(
        "matmul-reductions-zero-point",
        "wrong",
        "with precomputed reductions, the reference matmul is wrong if src has a zero point too",
        "leave out precomputed_reductions, or use oneDNN 3.13 or later",
        When(Matmul, _has_reductions_and_src_zero_point, kernels="ref", since=(3, 10), before=(3, 13)),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "matmul-zero-point-column-groups",
        "crash",
        "the fast matmul overlooks that columns share the weights' zero points, and reads far past their end",
        "repeat each zero point for its columns, so that the groups are (size, 1)",
        When(
            Matmul,
            lambda p: max(_layout(p, "zero_points", "weights").groups[1:], default=1) > 1,
            kernels="brg",
            since=(3, 4),
        ),
        _faults=("SIGSEGV", *wrong_values("dst")),
    ),
    Defect(
        "matmul-zero-point-s32",
        "crash",
        "the AVX2 matmul of f32 data loads the s32 zero points of the weights' columns with an AVX-512 instruction",
        "give the zero points the data_type s8 or u8",
        When(Matmul, _loads_s32_zero_points, kernels="brg.*avx2", cpus=AVX2, since=(3, 10)),
        _faults=("SIGILL",),
    ),
    Defect(
        "select-condition-layout",
        "wrong",
        "fast kernels read the condition of a select post-op as if it had the layout of dst, gaps included",
        "give dst and src2 the same dense layout, which for a convolution has the channels last",
        # Matmul is left out, because matmul-post-op-layout covers it.
        When(WithDst, misplaced_conditions, ops="(?!matmul).*", kernels="jit|brg|brdg|gemm", since=(3, 9)),
    ),
    Defect(
        "select-condition-per-channel",
        "wrong",
        "the channels-last GEMM convolution reads one element of a select post-op's condition for each channel",
        "run the select as a primitive of its own",
        When(Convolution, _selects_by_channel, ops="convolution_forward", kernels=GEMM_KERNEL, since=(3, 9)),
    ),
    Defect(
        "softmax-select-operand",
        "wrong",
        "after its first vector, softmax reads the wrong elements of a select post-op's src1 that has dst's dims",
        "run the select as a primitive of its own",
        When(Softmax, _selects_from_whole_tensor, kernels="jit", since=(3, 9)),
        _faults=wrong_values("dst"),
    ),
)
