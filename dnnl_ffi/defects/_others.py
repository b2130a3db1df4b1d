"""Defects of submemories, biases, post-ops and the walk over kernels, whatever the primitive."""

from __future__ import annotations

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._conditions import broadcast_axes, gapped, is_int8, post_ops_of, runs_on_gemm
from dnnl_ffi.defects._defect import Defect, runs_on


def _applies_reference_post_ops(problem: Problem) -> bool:
    """Off x86, GEMM kernels do so too."""
    is_x86 = problem.library.isa.startswith(("sse", "avx"))
    return runs_on(problem, "ref") or runs_on(problem, "conv:any") or (runs_on_gemm(problem) and not is_x86)


def _takes_channels_for_pixels(problem: Problem) -> bool:
    """Whether the kernel's vectors hold channels, and dst's strides tell its post-ops that they hold pixels."""
    since = {"binary": (2,), "resampling_forward": (2,), "softmax_forward": (3, 4)}.get(problem.name)
    if not since or problem.library.version < since or {1} not in broadcast_axes(problem):
        return False
    src, dst = problem.chosen.get("src0") or problem.chosen["src"], problem.chosen["dst"]
    is_broadcast = dst.dims[0] > 1 or (problem.name == "binary" and problem.library.version < (2, 6))
    return bool(is_broadcast and src.strides[1] == 1 and dst.strides[1:3] == (1, 1))


def _repeats_an_eltwise(problem: Problem) -> bool:
    chain = set(post_ops_of(problem, "Eltwise"))
    if len({post_op.algorithm for post_op in chain}) == len(chain):
        return False
    if problem.family == "deconvolution" or (problem.family == "convolution" and runs_on_gemm(problem)):
        return is_int8(problem.src)  # for floats they apply post-ops as the reference kernels do
    return not (runs_on(problem, "ref") or runs_on(problem, "simple"))


def _ignores_stride_of_bias(problem: Problem) -> bool:
    if problem.family not in ("convolution", "deconvolution", "inner_product", "matmul"):
        return False
    is_reference = problem.family != "deconvolution" and runs_on(problem, "ref") and not runs_on_gemm(problem)
    is_blocked = problem.name == "matmul" and problem.implementation and problem.bias and problem.bias.inner_blocks
    return bool(gapped(problem, "bias") or is_blocked) and not is_reference


def _ignores_strides_of_operands(problem: Problem) -> bool:
    """Matmul has a defect of its own for this."""
    if problem.name == "matmul" or not gapped(problem, "post_op") or _applies_reference_post_ops(problem):
        return False
    return problem.family == "inner_product" or not (runs_on_gemm(problem) or runs_on(problem, "simple"))


DEFECTS = (
    Defect(
        "bias-gaps",
        "crash",
        "fast kernels, and all of deconvolution's, take a bias or its gradient for dense, whatever its stride",
        "give it a dense layout, as np.ascontiguousarray does",
        _ignores_stride_of_bias,
    ),
    Defect(
        "post-op-gaps",
        "crash",
        "JIT kernels take a binary post-op's tensor for dense, whatever its strides",
        "give it a dense layout, as np.ascontiguousarray does",
        _ignores_strides_of_operands,
        _before=(3, 12),
    ),
    Defect(
        "post-op-second-prelu",
        "wrong",
        "reference kernels read a second PReLU post-op's weights along the axes of the first",
        "give both the same axes",
        lambda p: len(set(post_ops_of(p, "Prelu"))) > 1 and _applies_reference_post_ops(p),
        _since=(3, 4),
    ),
    Defect(
        "post-op-one-pixel",
        "wrong",
        "for row-major images of one pixel, kernels read one value a vector of a post-op's values for the channels",
        "leave out the spatial axes, or use a channels-last layout",
        lambda p: runs_on(p, "jit") and _takes_channels_for_pixels(p),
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
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values()),
    ),
    Defect(
        "next-impl-repeats",
        "wrong",
        "the walk over a descriptor's kernels gives one twice if its primitive is in the cache",
        "use PrimitiveDesc.implementations, which empties the cache",
        lambda p: p.walks_cached_kernels,  # only conformance does
    ),
)
