"""Defects of convolution, deconvolution, inner product and matmul."""

from __future__ import annotations

import itertools
import math

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._conditions import (
    broadcast_axes,
    compares_in_memory,
    is_int8,
    is_padded,
    post_ops_of,
    runs_on_gemm,
)
from dnnl_ffi.defects._defect import Defect, runs_on
from dnnl_ffi.memory_desc import MemoryDesc


def convolved(problem: Problem) -> tuple[str, int]:
    """The role that a convolution's kernel takes as its src, and the axis of the weights for that tensor's channels.

    The backward of a deconvolution runs on such kernels, with src and dst the other way round.
    """
    rank = len(problem.src.dims)
    return ("src", 1 - rank) if problem.family == "convolution" else ("diff_dst", -rank)


def _overreads_channels(problem: Problem) -> bool:
    if problem.name not in ("convolution_forward", "deconvolution_backward_data") or not runs_on(problem, "jit:avx2"):
        return False
    role, axis = convolved(problem)
    blocks, tail = divmod(problem.weights.dims[axis], 8)
    return bool(blocks and tail and problem.chosen[role].strides[1] == 1 and problem.weights.dims[-1] >= 5)


def _misplaces_post_op(problem: Problem) -> bool:
    if problem.name != "convolution_forward" or not runs_on_gemm(problem) or problem.src.data_type != "f32":
        return False
    right = [set()] if math.prod(problem.dst.dims[2:-2]) > 1 else [set(), {1}]
    return problem.dst.strides[1:2] == (1,) and any(axes not in right for axes in broadcast_axes(problem))


def _depthwise_vector(problem: Problem) -> int:
    """How many channels fill a vector, if this is an int8 depthwise convolution without AVX-512. Otherwise 0."""
    if problem.name != "convolution_forward" or len(problem.weights.dims) == len(problem.src.dims):
        return 0
    isa = str(problem.implementation).partition("uni_int8:")[2]
    return {"avx2": 8, "sse41": 4}.get(isa, 0) if problem.weights.dims[1:3] == (1, 1) else 0


def depthwise_tail(problem: Problem) -> int:
    """How many of its channels come after the last whole vector."""
    vector = _depthwise_vector(problem)
    return vector and int(problem.weights.dims[0] % vector)


def _overwrites_zero_point(problem: Problem) -> bool:
    """The factor for the bias goes in the register after the sums, and the zero point is in the tenth."""
    vector = _depthwise_vector(problem)
    if not vector or problem.src.data_type != "s8" or "src" not in problem.attributes.zero_points:
        return False
    keeps_src_in_registers = problem.strides[-1] < problem.weights.dims[-1] < 4 and not problem.dilation[-1]
    vectors = math.ceil(problem.weights.dims[0] / vector)
    at_once = next(count for count in (4, 3, 2, 1) if vectors % count == 0)
    sums = at_once * min(9 // at_once, problem.dst.dims[-1])
    return sums == 9 and not keeps_src_in_registers and not problem.library.isa.startswith("avx2_vnni")


def _has_no_register_for_scale(problem: Problem) -> bool:
    """14 sums leave none. That takes 1 or 2 vectors of channels, which threads make of more if they share a row."""
    if not runs_on(problem, "brdgmm_dw:avx2") or all(op.scale == 1 for op in post_ops_of(problem, "Sum")):
        return False
    batch, channels, *rows, width = problem.dst.dims
    narrow = channels <= 16 or batch * math.prod(rows) % problem.library._get_threads()
    return bool(narrow and width >= (7 if channels > 8 else 14))


def _outgrows_copy_of_src(problem: Problem) -> bool:
    """It gathers the pixels that a stride picks, and steps through its copy as if each filled a vector."""
    if not problem.name.endswith("convolution_backward_weights") or not runs_on(problem, "jit_1x1:avx"):
        return False
    role, axis = convolved(problem)
    src, narrow = problem.chosen[role], problem.weights.dims[axis] < (16 if runs_on(problem, "avx512") else 8)
    return bool(narrow and len(src.dims) < 5 and not src.inner_blocks and max(problem.strides) > 1)


def _skips_rows(problem: Problem, gap: int) -> bool:
    """Whether an int8 deconvolution has a row or plane that lies `gap` or more past the last one that a tap reaches."""
    if problem.name != "deconvolution_forward" or not is_int8(problem.src):
        return False
    if not runs_on(problem, "jit") or runs_on_gemm(problem):
        return False
    for axis in range(-2, 1 - len(problem.src.dims), -1):
        stride, first = problem.strides[axis], problem.padding_l[axis]
        farthest = min(first % stride + problem.dst.dims[axis], stride)
        if farthest - problem.weights.dims[axis] >= gap:
            return True
    return False


def _is_compensated(problem: Problem) -> bool:
    """Whether the kernel shifts src, and makes up for that with sums of the weights."""
    return bool(problem.src.data_type == "s8" or "src" in problem.attributes.zero_points)


def _outgrows_copy_of_dst(problem: Problem) -> bool:
    """The kernel that is built on a convolution needs the copy for a bias and for attributes."""
    if problem.name != "deconvolution_forward" or not runs_on(problem, "any"):
        return False
    attributes = problem.attributes
    copies = problem.bias or attributes.post_ops or attributes.scales or attributes.zero_points
    return bool(copies) and not problem.chosen["dst"]._is_dense


def _int8_gemm_misreads(problem: Problem) -> bool:
    if problem.name not in ("deconvolution_forward", "convolution_backward_data") or not runs_on_gemm(problem):
        return False
    given = problem.chosen["src" if problem.family == "deconvolution" else "diff_dst"]
    # It shows in the weights, which it then lays out for row-major data, and reads as (*kernel, output, group, input).
    weights, first = problem.chosen["weights"], len(problem.weights.dims) - len(problem.src.dims)
    output, summed = (first, first + 1) if problem.family == "deconvolution" else (first + 1, first)
    order = [*range(first + 2, len(weights.dims)), output, *range(first), summed]
    channels_last = [*range(2, len(given.dims)), 1]
    return is_int8(given) and not (_lies_in_order(weights, order) and _lies_in_order(given, channels_last))


def _lies_in_order(desc: MemoryDesc, axes: list[int]) -> bool:
    """Whether these axes go from outer to inner. Those of size 1 may be anywhere."""
    strides = [desc.strides[axis] for axis in axes if desc.dims[axis] > 1]
    return strides == sorted(strides, reverse=True)


def _has_column_major_src(problem: Problem) -> bool:
    """Whether a GEMM inner product has src, or its gradient, with the batch innermost."""
    if problem.family != "inner_product" or not runs_on_gemm(problem):
        return False
    src = problem.chosen["diff_src" if problem.name.endswith("data") else "src"]
    return bool(src.strides[:1] == (1,) and math.prod(src.dims[1:]) > 1)


def _transposes_gradient_wrongly(problem: Problem) -> bool:
    if problem.prop_kind != "backward" or not _has_column_major_src(problem):
        return False
    if runs_on(problem, "f32"):  # that name is of the kernel built on matmul
        return False
    if problem.name.endswith("weights"):
        return bool(problem.chosen["diff_weights"].strides[0] != 1)
    rows, outputs = problem.dst.dims
    return bool(problem.chosen["weights"].strides[0] != 1 or rows != outputs)


def _mixes_feature_orders(problem: Problem) -> bool:
    if problem.name != "inner_product_forward" or not str(problem.implementation).startswith(("gemm:", "brg_matmul")):
        return False
    weights = problem.chosen["weights"]
    letters = "bcde"[: len(weights.dims) - 1]
    return min(weights.dims[1], math.prod(weights.dims[2:])) > 1 and weights == weights._like(f"{letters}a")


def assumed_strides(problem: Problem, operand: MemoryDesc) -> list[int]:
    """Matmul's strides for a post-op's tensor: dst's, less its broadcast axes. If it has rows, they get dst's gaps."""
    dst = problem.chosen["dst"]
    keeps_gaps = operand.dims[-1] > 1 and problem.library.version >= (2, 6)
    strides = []
    for axis, stride in enumerate(dst.strides):
        inner = dst._order[dst._order.index(axis) + 1 :]
        own, whole = (math.prod(desc.dims[each] for each in inner) for desc in (operand, dst))
        strides.append(stride * own // whole if keeps_gaps else own)
    return strides


def _misreads_operand(problem: Problem) -> bool:
    if problem.name != "matmul" or not (runs_on_gemm(problem) or runs_on(problem, "brg")):
        return False
    if not all(problem.chosen["dst"].dims):  # empty, or sized at run time
        return False
    operands = (desc for role, desc in problem.chosen.items() if role.startswith("post_op_"))
    axes = (zip(desc.dims, desc.strides, assumed_strides(problem, desc), strict=True) for desc in operands)
    return any(size > 1 and true != assumed for size, true, assumed in itertools.chain(*axes))


def _divides_by_stride_0(problem: Problem) -> bool:
    if problem.family != "inner_product":
        return False
    return any(desc and 0 in desc.strides[1:] and 0 not in desc.dims for desc in (problem.src, problem.diff_src))


def _sums_src_as_signed(problem: Problem) -> bool:
    """It sums src itself, for the zero point of the weights, only if a zero point does not fit its tensor's type."""
    if problem.name != "matmul" or not runs_on_gemm(problem) or problem.src.data_type != "u8":
        return False
    src, weights = (problem.attributes.zero_points.get(role, 0) for role in ("src", "weights"))
    return weights != 0 and not (src in range(256) and weights in range(-128, 128))


def _loses_tail_mask(problem: Problem) -> bool:
    """Register 0 holds the mask. Binary post-ops take it for their own once a row's vectors fill all the others."""
    if problem.name not in ("matmul", "inner_product_forward") or not runs_on_gemm(problem):
        return False
    if not problem.library.isa.startswith("avx2") or problem.bias or post_ops_of(problem, "Sum"):
        return False
    dst, scales, old = problem.dst, problem.attributes.scales, problem.library.version < (3,)
    constants = [
        "src" in scales or "weights" in scales,
        "dst" in scales and not old,
        "dst" in problem.attributes.zero_points,
        dst.data_type != "f32",
        dst.data_type == "u8",
    ]
    free, columns = 15 - sum(constants), dst.dims[-1] or 0
    if free > 13 or columns % 8 == 0 or set(dst.dims[:-1]) == {1}:  # at most 13 vectors are taken at once
        return False
    if old:  # only a row that just fits takes so many, and bytes are stored without the mask
        return bool(post_ops_of(problem, "Binary")) and math.ceil(columns / 8) == free and not is_int8(dst)
    return columns > 8 * free and compares_in_memory(problem)


DEFECTS = (
    Defect(
        "convolution-backward-halved",
        "wrong",
        "without VNNI, the GEMM kernel for an s8 diff_src halves the weights, and does not double the result",
        "give diff_src another data type",
        lambda p: (
            p.name == "convolution_backward_data"
            and runs_on(p, "x64:gemm")
            and p.diff_src.data_type == "s8"
            and not p.library.isa.startswith(("avx512_core_", "avx10"))
        ),
        _since=(2, 6),
    ),
    Defect(
        "convolution-backward-strided-copy",
        "crash",
        "a strided 1x1 backward for weights overruns its copy of a channels-last src that is narrower than a vector",
        "give src and dst the layout any",
        _outgrows_copy_of_src,
    ),
    Defect(
        "convolution-channel-tail",
        "wrong",
        "for a channels-last src and a kernel 5 or more wide, AVX2 convolution reads too many channels, then too few",
        "use a multiple of 8 input channels, or the layout any",
        _overreads_channels,
        _before=(2, 6),
    ),
    Defect(
        "convolution-depthwise-padding",
        "wrong",
        "depthwise convolution leaves a binary post-op's result for 0 and 0 in the padding of a blocked dst",
        "use a layout without padding",
        lambda p: (
            p.name == "convolution_forward"
            and runs_on(p, "jit_dw:avx")
            and is_padded(p.chosen["dst"])
            and any(
                op.algorithm.removeprefix("binary_") in ("eq", "ge", "le", "div") for op in post_ops_of(p, "Binary")
            )
        ),
    ),
    Defect(
        "convolution-depthwise-post-op",
        "wrong",
        "int8 depthwise convolution reads a post-op's tensor for only one channel after the last whole vector",
        "use a multiple of 8 channels",
        lambda p: depthwise_tail(p) > 1 and broadcast_axes(p),
        _before=(3, 5),
    ),
    Defect(
        "convolution-depthwise-scaled-sum",
        "crash",
        "the AVX2 depthwise convolution runs out of registers for a sum's scale, and takes one of AVX-512",
        "give the sum the scale 1",
        _has_no_register_for_scale,
        _since=(3,),
        _before=(3, 3),
    ),
    Defect(
        "convolution-depthwise-sse41-sum",
        "crash",
        "the SSE4.1 depthwise convolution adds a channels-last dst with an instruction that needs alignment",
        "use a multiple of 4 channels, or the layout any",
        lambda p: (
            p.name == "convolution_forward"
            and runs_on(p, "jit_dw:sse41")
            and post_ops_of(p, "Sum")
            and not p.chosen["dst"].inner_blocks
            and p.dst.dims[1] > 4
            and p.dst.dims[1] % 4
        ),
    ),
    Defect(
        "convolution-depthwise-zero-point",
        "wrong",
        "depthwise convolution of s8 overwrites the register that holds the zero point of src",
        "make src u8",
        _overwrites_zero_point,
        _before=(3,),
    ),
    Defect(
        "convolution-gemm-post-op",
        "wrong",
        "the channels-last GEMM convolution reads a binary post-op's tensor as if it varied only by channel",
        "run the binary operation as a primitive of its own",
        _misplaces_post_op,
        _before=(3, 2),
    ),
    Defect(
        "deconvolution-empty",
        "crash",
        "int8 deconvolution divides by zero, or reads out of bounds, when it has no channels",
        "skip the call",
        lambda p: p.family == "deconvolution" and p.src.data_type in ("s8", "u8") and 0 in p.weights.dims,
    ),
    Defect(
        "deconvolution-gaps",
        "crash",
        "the reference deconvolution sizes its copy of dst as if dst had no gaps",
        "give dst a dense layout",
        _outgrows_copy_of_dst,
    ),
    Defect(
        "deconvolution-row-compensation",
        "wrong",
        "deconvolution of s8, or with a zero point, is wrong in rows that no tap reaches if two of them are adjacent",
        "pad the kernel with zeros to the size of the stride",
        lambda p: _skips_rows(p, 2) and _is_compensated(p),
    ),
    Defect(
        "deconvolution-unreached-rows",
        "crash",
        "int8 deconvolution computes rows that no tap reaches from memory outside its tensors",
        "pad the kernel with zeros to the size of the stride",
        lambda p: _skips_rows(p, 1) and not _is_compensated(p),
        _before=(3, 1),
    ),
    Defect(
        "gemm-post-op-tail",
        "wrong",
        "after a wide GEMM, a binary post-op may lose the columns after the last whole vector",
        "use a multiple of 8 columns",
        _loses_tail_mask,
    ),
    Defect(
        "inner-product-backward-column-major",
        "crash",
        "the backward GEMM inner product mixes up its sizes if src is column-major, and fails or reads out of bounds",
        "give src the layout ab",
        _transposes_gradient_wrongly,
        _since=(2, 5),
    ),
    Defect(
        "inner-product-broadcast",
        "crash",
        "an inner product divides by the strides of src's features, which may be 0",
        "pass a dense copy",
        _divides_by_stride_0,
    ),
    Defect(
        "inner-product-column-major",
        "wrong",
        "the GEMM inner product takes a column-major src, or its gradient, for a row-major one",
        "give src the layout ab",
        lambda p: _has_column_major_src(p) and p.src.dims[0] > 1,
        _before=(2, 5),
    ),
    Defect(
        "inner-product-feature-order",
        "wrong",
        "an inner product on matmul pairs a channels-last src with channels-first weights",
        "give the weights the channels-last layout of src",
        _mixes_feature_orders,
        _since=(3, 12),
    ),
    Defect(
        "int8-gemm-backward-layout",
        "crash",
        "the int8 GEMM kernel of deconvolution, and of convolution's backward, takes row-major data for channels-last",
        "give src and dst the layout 'any'",
        _int8_gemm_misreads,
        _since=(3, 7),
    ),
    Defect(
        "matmul-column-gaps",
        "wrong",
        "int8 GEMM matmul writes a dst of one column densely, whatever the stride of its rows",
        "give dst a dense layout",
        lambda p: (
            p.name == "matmul"
            and p.implementation == "gemm:jit"
            and is_int8(p.src)
            and p.dst.dims[1:] == (1,)
            and None not in p.dst.dims
            and not p.chosen["dst"]._is_dense
        ),
        _since=(3, 7),
    ),
    Defect(
        "matmul-empty-batch",
        "crash",
        "a batched or int8 matmul divides by zero when its result is empty",
        "skip the call",
        lambda p: p.name == "matmul" and 0 in p.dst.dims and (len(p.dst.dims) > 2 or p.src.data_type in ("s8", "u8")),
        _before=(3,),
    ),
    Defect(
        "matmul-empty-sum",
        "wrong",
        "matmul leaves dst as it was when K is 0",
        "skip the call, and fill dst with the bias or with 0",
        lambda p: (
            p.name == "matmul"
            and p.src.dims[-1] == 0
            and 0 not in p.dst.dims
            and (runs_on_gemm(p) or p.library.version >= (3,))
        ),
    ),
    Defect(
        "matmul-post-op-layout",
        "wrong",
        "matmul's fast kernels may read a post-op's tensor as if it had the layout of dst, gaps included",
        "give dst and the tensor dense layouts with one order of axes",
        _misreads_operand,
    ),
    Defect(
        "matmul-run-time-depth",
        "crash",
        "a batched GEMM matmul sizes its sums for one matrix, then adds up all, if only K is left to run time",
        "give K, or leave M to run time too",
        lambda p: (
            p.name == "matmul"
            and runs_on_gemm(p)
            and None in p.chosen["src"].dims
            and None not in p.chosen["dst"].dims
            and math.prod(p.dst.dims[:-2]) > 1
            and math.prod(p.weights.dims[:-2]) == 1
            and (p.dst.data_type not in ("f32", "s32") or post_ops_of(p, "Sum"))
        ),
        _before=(2, 7, 3),
    ),
    Defect(
        "matmul-zero-point-range",
        "wrong",
        "GEMM matmul takes a u8 src for s8 where the weights' zero point meets it, if a zero point is out of range",
        "keep each zero point within its tensor's data type",
        _sums_src_as_signed,
        _since=(2, 5),
        _before=(3, 2),
    ),
)
