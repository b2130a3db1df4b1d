"""Defects of convolution, deconvolution, inner product and matmul."""

from __future__ import annotations

import math

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._conditions import broadcast_axes, compares, is_int8, post_ops_of, without_avx512
from dnnl_ffi.defects._defect import Defect, has_post_ops, runs_on
from dnnl_ffi.memory_desc import MemoryDesc


def _skips_rows(problem: Problem, gap: int) -> bool:
    """Whether an int8 deconvolution has at least `gap` rows or planes together that no tap reaches."""
    if problem.name != "deconvolution_forward" or not (is_int8(problem.src) and runs_on(problem, "jit")):
        return False
    outer = range(2, len(problem.src.dims))
    gaps = (problem.strides[-axis] - problem.weights.dims[-axis] for axis in outer[:-1])
    return not runs_on(problem, "gemm") and any(each >= gap for each in gaps)


def _is_compensated(problem: Problem) -> bool:
    """Whether the kernel shifts src, and makes up for that with sums of the weights."""
    return bool(problem.src.data_type == "s8" or "src" in problem.attributes.zero_points)


def _is_column_major(problem: Problem, role: str) -> bool:
    desc = problem.chosen[role]
    return bool(desc.strides[:1] == (1,) and math.prod(desc.dims[1:]) > 1)


def _mixes_feature_orders(problem: Problem) -> bool:
    if problem.name != "inner_product_forward" or not str(problem.implementation).startswith(("gemm:", "brg_matmul")):
        return False
    weights = problem.chosen["weights"]
    letters = "bcde"[: len(weights.dims) - 1]
    return min(weights.dims[1], math.prod(weights.dims[2:])) > 1 and weights == weights._like(f"{letters}a")


def _misplaces_post_op(problem: Problem) -> bool:
    if problem.name != "convolution_forward" or not runs_on(problem, "gemm:") or problem.src.data_type != "f32":
        return False
    right = [set()] if len(problem.src.dims) == 5 else [set(), {1}]
    return problem.chosen["dst"].strides[1] == 1 and any(axes not in right for axes in broadcast_axes(problem))


def _has_stride_0(desc: MemoryDesc) -> bool:
    return 0 in desc.strides and 0 not in desc.dims


def _int8_gemm_misreads(problem: Problem) -> bool:
    if problem.name not in ("deconvolution_forward", "convolution_backward_data") or not runs_on(problem, "gemm"):
        return False
    # It shows in the weights, which it then lays out for row-major data, and reads as (*kernel, output, group, input).
    weights, first = problem.chosen["weights"], len(problem.weights.dims) - len(problem.src.dims)
    output, given = (first, first + 1) if problem.family == "deconvolution" else (first + 1, first)
    order = [*range(first + 2, len(weights.dims)), output, *range(first), given]
    strides = [weights.strides[axis] for axis in order if weights.dims[axis] > 1]
    return weights.data_type == "s8" and strides != sorted(strides, reverse=True)


DEFECTS = (
    Defect(
        "convolution-channel-tail",
        "wrong",
        "the AVX2 convolution reads past the channels of a channels-last src if its kernel is 5 or more wide",
        "use a multiple of 8 input channels, or the layout any",
        lambda p: (
            p.name == "convolution_forward"
            and p.implementation == "jit:avx2"
            and p.chosen["src"].strides[1] == 1
            and p.weights.dims[-1] >= 5
            and p.src.dims[1] % 8
        ),
        _before=(2, 6),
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
        "convolution-depthwise-post-op",
        "wrong",
        "int8 depthwise convolution misreads a post-op's tensor for the channels after the last whole vector",
        "use a multiple of 16 channels",
        lambda p: (
            p.name == "convolution_forward"
            and runs_on(p, "int8")
            and runs_on(p, "jit")
            and len(p.weights.dims) > len(p.src.dims)
            and p.weights.dims[1:3] == (1, 1)
            and p.weights.dims[0] % (8 if without_avx512(p) else 16)
            and any(1 in axes for axes in broadcast_axes(p))
        ),
        _before=(3, 5),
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
        "deconvolution-row-compensation",
        "wrong",
        "deconvolution of s8, or with a zero point, is wrong in rows that no tap reaches if two of them are adjacent",
        "pad the kernel with zeros to the size of the stride",
        lambda p: _skips_rows(p, 2) and _is_compensated(p),
    ),
    Defect(
        "deconvolution-one-channel",
        "wrong",
        "int8 deconvolution to one channel takes a channels-first src for a channels-last one",
        "give src the layout any, or channels last",
        lambda p: (
            p.name == "deconvolution_forward"
            and runs_on(p, "gemm_s8")
            and p.dst.dims[1] == 1
            and p.src.dims[1] > 1
            and p.chosen["src"].strides[1] > 1
        ),
        _since=(3, 3),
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
        "inner-product-column-major",
        "wrong",
        "the GEMM inner product reads a column-major src as row-major",
        "give src the layout ab",
        lambda p: p.name == "inner_product_forward" and runs_on(p, "gemm") and _is_column_major(p, "src"),
        _before=(2, 5),
    ),
    Defect(
        "inner-product-backward-column-major",
        "wrong",
        "the gradients of the GEMM inner product are wrong, or fail to run, if src is column-major",
        "give src the layout ab",
        lambda p: (
            p.name.startswith("inner_product_backward")
            and runs_on(p, "gemm:")
            and _is_column_major(p, "diff_src" if p.name.endswith("data") else "src")
        ),
    ),
    Defect(
        "matmul-column-gaps",
        "wrong",
        "int8 GEMM matmul writes a dst of one column densely, whatever the stride of its rows",
        "give dst a dense layout",
        lambda p: (
            p.name == "matmul"
            and p.implementation == "gemm:jit"
            and p.dst.dims[-1] == 1
            and None not in p.dst.dims
            and not p.chosen["dst"]._is_dense
        ),
        _since=(3, 3),
    ),
    Defect(
        "matmul-post-op-layout",
        "wrong",
        "GEMM matmul reads a binary post-op's tensor in the layout that it chose for dst",
        "give dst a definite layout",
        lambda p: (
            p.name == "matmul"
            and runs_on(p, "gemm")
            and p.dst.format_kind == "any"
            and any(op.src1 != op.src1._like() for op in post_ops_of(p, "Binary"))
        ),
        _before=(2, 6),
    ),
    Defect(
        "gemm-comparison-tail",
        "wrong",
        "after a wide GEMM, a comparison post-op is wrong in the columns after the last whole vector",
        "use a multiple of 8 columns",
        lambda p: (
            p.name in ("matmul", "inner_product_forward")
            and runs_on(p, "gemm")
            and without_avx512(p)
            and any(map(compares, post_ops_of(p, "Binary")))
            and p.dst.dims[-1] > 64
            and p.dst.dims[-1] % 8
        ),
        _since=(3,),
    ),
    Defect(
        "inner-product-broadcast",
        "crash",
        "an inner product divides by its tensors' strides, which may be 0",
        "pass dense copies",
        lambda p: p.family == "inner_product" and any(_has_stride_0(desc) for desc in p.tensors().values()),
    ),
    Defect(
        "deconvolution-gaps",
        "crash",
        "the reference deconvolution sizes its copy of dst as if dst had no gaps",
        "give dst a dense layout",
        lambda p: p.name == "deconvolution_forward" and p.dst.format_kind == "blocked" and not p.dst._is_dense,
    ),
    Defect(
        "deconvolution-empty",
        "crash",
        "int8 deconvolution divides by zero when it has no channels",
        "skip the call",
        lambda p: p.family == "deconvolution" and p.src.data_type in ("s8", "u8") and 0 in p.weights.dims,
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
        "matmul-run-time-depth",
        "crash",
        "a batched GEMM matmul sizes its sums for one matrix, then adds up all, if only K is left to run time",
        "give K, or leave M to run time too",
        lambda p: (
            p.name == "matmul"
            and runs_on(p, "gemm")
            and None in p.src.dims
            and None not in p.dst.dims
            and math.prod(p.dst.dims[:-2]) > 1
            and (p.src.data_type != "f32" or has_post_ops(p))
        ),
        _before=(3, 2),
    ),
    Defect(
        "int8-gemm-backward-layout",
        "crash",
        "the int8 GEMM kernel of deconvolution, and of convolution's backward, takes row-major data for channels-last",
        "give src and dst the layout 'any'",
        _int8_gemm_misreads,
    ),
)
