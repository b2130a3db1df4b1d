"""Known defects of the other primitives."""

from __future__ import annotations

import math

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._defect import Defect, has_post_ops, runs_on
from dnnl_ffi.memory_desc import MemoryDesc
from dnnl_ffi.post_ops import Eltwise


def _has_stride_0(desc: MemoryDesc) -> bool:
    return 0 in desc.strides and 0 not in desc.dims


def _prelu_layouts_differ(problem: Problem) -> bool:
    pairs = [(problem.weights, problem.diff_weights), (problem.src, problem.diff_src), (problem.src, problem.diff_dst)]
    return any(first.format_kind == second.format_kind == "blocked" and first != second for first, second in pairs)


def _repeats_an_eltwise(problem: Problem) -> bool:
    if not has_post_ops(problem):
        return False
    chain = {post_op for post_op in problem.attributes.post_ops if isinstance(post_op, Eltwise)}
    return len({post_op.algorithm for post_op in chain}) < len(chain) and problem.implementation != "ref:any"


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
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values()),
    ),
    Defect(
        "normalization-broadcast",
        "crash",
        "the kernels of normalizations count a tensor's elements as if no stride were 0",
        "pass dense copies",
        lambda p: str(p.family).endswith("normalization") and any(desc._is_broadcast for desc in p.tensors().values()),
    ),
    Defect(
        "batch-normalization-gaps",
        "crash",
        "the workspace of batch normalization's ReLU is addressed as src is, but has no room for its gaps",
        "give src a dense layout",
        lambda p: p.family == "batch_normalization" and p.chosen and "workspace" in p.chosen and not p.src._is_dense,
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
        "prelu-backward-empty",
        "crash",
        "PReLU's backward divides by zero when the weights are empty",
        "skip the call",
        lambda p: p.name == "prelu_backward" and 0 in p.weights.dims,
    ),
    Defect(
        "prelu-backward-layout",
        "crash",
        "PReLU's backward addresses each gradient by the layout of its tensor",
        "give weights and diff_weights one layout, and src, diff_src and diff_dst one",
        lambda p: p.name == "prelu_backward" and _prelu_layouts_differ(p),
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
        "lrn-backward-layout",
        "crash",
        "LRN's reference backward addresses src and its gradients by one layout",
        "give diff_src and diff_dst the layout of src",
        lambda p: p.name == "lrn_backward" and runs_on(p, "ref") and p.chosen["src"] != p.chosen["diff_src"],
    ),
    Defect(
        "softmax-backward-padding",
        "crash",
        "softmax's backward clears as many bytes of diff_src as a padded diff_dst has",
        "give diff_src the layout and data type of diff_dst",
        lambda p: (
            p.name == "softmax_backward"
            and p.diff_dst.padded_dims != p.diff_dst.dims
            and 0 < p.diff_src.size < p.diff_dst.size
        ),
    ),
    Defect(
        "eltwise-many-dims",
        "crash",
        "the reference eltwise kernel addresses only 5 dims, unless its tensors are dense and it has no post-ops",
        "reshape the tensors to 5 dims",
        lambda p: (
            p.family == "eltwise"
            and len(p.src.dims) > 5
            and runs_on(p, "ref")
            and (has_post_ops(p) or not all(desc._is_dense for desc in p.tensors().values() if desc.strides))
        ),
    ),
    Defect(
        "group-normalization-2d",
        "crash",
        "group normalization takes the channels of an (N, C) tensor for a spatial axis too",
        "give src the dims (N, C, 1)",
        lambda p: p.family == "group_normalization" and len(p.src.dims) == 2,
        _since=(3, 3),
    ),
    Defect(
        "next-impl-repeats",
        "wrong",
        "the walk over a descriptor's kernels gives one twice if its primitive is in the cache",
        "use PrimitiveDesc.implementations, which empties the cache",
        lambda p: p.walks_cached_kernels,  # only conformance does
    ),
    Defect(
        "repeated-eltwise-post-op",
        "wrong",
        "JIT kernels give every eltwise post-op the alpha and beta of the first with its algorithm",
        "use oneDNN 3.x",
        _repeats_an_eltwise,
        _before=(3,),
    ),
    Defect(
        "int8-gemm-backward-layout",
        "crash",
        "the int8 GEMM kernel of deconvolution, and of convolution's backward, takes row-major data for channels-last",
        "give src and dst the layout 'any'",
        _int8_gemm_misreads,
    ),
)
