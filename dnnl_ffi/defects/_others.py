"""Defects of submemories, biases, post-ops and the walk over kernels, whatever the primitive."""

from __future__ import annotations

import math

from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._conditions import (
    broadcast_axes,
    compares,
    gapped,
    has_avx512,
    is_int8,
    post_ops_of,
    runs_on_avx512,
    runs_on_gemm,
)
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


def _ends_in_part_of_a_vector(problem: Problem, width: int) -> bool:
    """Whether the runs of dst that a kernel takes in vectors of this width may leave a tail."""
    dst = problem.chosen["dst"]
    if problem.family in ("matmul", "layer_normalization"):
        run = dst.dims[-1]
    elif problem.family == "reduction":
        run = 1
    elif problem.family == "softmax":
        run = math.gcd(dst.dims[problem.axis], dst.strides[problem.axis] if dst.strides[problem.axis] > 1 else 0)
    elif problem.family.endswith("convolution"):
        is_depthwise = problem.weights.dims[1:3] == (1, 1) and (runs_on(problem, "dw") or runs_on(problem, "jit_int8"))
        run = dst.dims[1] if is_depthwise else problem.weights.dims[-len(dst.dims)]  # the channels of one group
    elif problem.family == "pooling" or dst.inner_blocks or dst.strides[1:2] == (1,):
        run = dst.dims[1]
    else:
        run = dst.dims[-1] if {len(dst.dims) - 1} in broadcast_axes(problem) else math.prod(dst.dims[2:] or dst.dims)
    return run is None or run % width > 0


def _compared_floats(problem: Problem) -> list[MemoryDesc]:
    """The tensors that AVX-512 post-ops compare straight from memory. Other data types go through a register."""
    return [each.src1 for each in post_ops_of(problem, "Binary") if compares(each) and each.src1.data_type == "f32"]


def _compares_tail_in_memory(problem: Problem) -> bool:
    if not _compared_floats(problem):
        return False
    masks_scalars = (runs_on(problem, "jit") and runs_on(problem, "1x1")) or problem.family in (
        "softmax",
        "layer_normalization",
    )
    if not masks_scalars and not any(broadcast_axes(problem)):
        return False
    if runs_on_gemm(problem):  # these have a tail whatever the sizes, but convolutions of floats use no JIT for it
        return has_avx512(problem) and (is_int8(problem.src) or not problem.family.endswith("convolution"))
    is_wide = runs_on_avx512(problem) or (runs_on(problem, "jit:uni") and has_avx512(problem))
    return is_wide and _ends_in_part_of_a_vector(problem, 16)


def _comparison_overwrites_register(problem: Problem) -> bool:
    """The comparison puts 1 in a register that these two kernels use, without saving it."""
    operands = _compared_floats(problem)
    if not operands or not has_avx512(problem):
        return False
    if problem.family == "pooling":
        return runs_on(problem, "jit_int") and runs_on_avx512(problem) and problem.dst.dims[1] > 16
    is_int8_gemm = problem.name == "convolution_forward" and runs_on_gemm(problem) and is_int8(problem.src)
    return is_int8_gemm and any(math.prod(operand.dims) == 1 for operand in operands)


def _masks_tail_by_unset_register(problem: Problem) -> bool:
    """Post-ops have no code for AVX-VNNI, so they take the CPU's best, which expects a mask that is never set."""
    if not runs_on(problem, "brg") or not problem.implementation.endswith("avx2_vnni") or not has_avx512(problem):
        return False
    return any(broadcast_axes(problem)) and _ends_in_part_of_a_vector(problem, 8)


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
    Defect(
        "post-op-comparison-tail",
        "crash",
        "AVX-512 kernels cannot be generated, or read too far, if a post-op compares f32 after the last whole vector",
        "give the post-op's tensor another data type, or run the comparison as a primitive of its own",
        _compares_tail_in_memory,
        _before=(3, 13),
    ),
    Defect(
        "post-op-avx-vnni-tail",
        "wrong",
        "on a CPU with AVX-512, AVX-VNNI brgemm kernels misread a post-op's tensor after the last whole vector",
        "use the AVX-512 implementation, which comes first",
        _masks_tail_by_unset_register,
        _since=(3, 5),
    ),
    Defect(
        "post-op-comparison-register",
        "wrong",
        "in 8-bit AVX-512 pooling and GEMM convolution, a post-op that compares f32 overwrites a register in use",
        "give the post-op's tensor another data type, or run the comparison as a primitive of its own",
        _comparison_overwrites_register,
    ),
)
