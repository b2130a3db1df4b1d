"""Defects of submemories, biases, post-ops and the walk over kernels, whatever the primitive."""

from __future__ import annotations

import math

from dnnl_ffi import post_ops
from dnnl_ffi._core.problems import Convolution, LayerNormalization, Problem, Softmax, Weighted, WithDst, WithSrc
from dnnl_ffi.defects._conditions import (
    broadcast_axes,
    compared_floats,
    gapped,
    is_int8,
    post_ops_of,
    runs_on,
    runs_on_gemm,
)
from dnnl_ffi.defects._defect import ANY_KERNEL, AVX512, AVX512_KERNEL, X86, Defect, When, wrong_values


def _applies_reference_post_ops(problem: WithDst) -> bool:
    """Whether the kernel applies post-ops with the reference code. Off x86, GEMM kernels use that code too."""
    return runs_on(problem, "ref|conv:any") or (runs_on_gemm(problem) and not X86.include(problem.library.isa))


def _takes_channels_for_pixels(problem: WithDst) -> bool:
    """Whether the kernel's vectors hold channels, and dst's strides tell its post-ops that they hold pixels."""
    if (problem.family == "softmax" and problem.library.version < (3, 4)) or {1} not in broadcast_axes(problem):
        return False
    src, dst = problem.chosen.get("src0") or problem.chosen["src"], problem.chosen["dst"]
    is_broadcast = dst.dims[0] > 1 or (problem.name == "binary" and problem.library.version < (2, 6))
    return bool(is_broadcast and src.strides[1] == 1 and dst.strides[1:3] == (1, 1))


def _repeats_an_eltwise(problem: WithDst) -> bool:
    chain = set(post_ops_of(problem, post_ops.Eltwise))
    if len({post_op.algorithm for post_op in chain}) == len(chain):
        return False
    if isinstance(problem, Convolution) and (problem.family == "deconvolution" or runs_on_gemm(problem)):
        return is_int8(problem.src)  # for floats they apply post-ops as the reference kernels do
    return not runs_on(problem, "ref|simple")


def _ignores_stride_of_bias(problem: Weighted) -> bool:
    is_reference = problem.family != "deconvolution" and runs_on(problem, "ref") and not runs_on_gemm(problem)
    is_blocked = problem.name == "matmul" and problem.bias and problem.bias.inner_blocks
    return bool(gapped(problem, "bias") or is_blocked) and not is_reference


def _ignores_strides_of_operands(problem: WithDst) -> bool:
    """Matmul is left out, because matmul-post-op-layout covers it."""
    if problem.name == "matmul" or not gapped(problem, "post_op") or _applies_reference_post_ops(problem):
        return False
    return problem.family == "inner_product" or not (runs_on_gemm(problem) or runs_on(problem, "simple"))


def _ends_in_part_of_a_vector(problem: WithDst, width: int) -> bool:
    """Whether the runs of dst that a kernel takes in vectors of this width may leave a tail."""
    dst = problem.chosen["dst"]
    if problem.family in ("matmul", "layer_normalization"):
        run = dst.dims[-1]
    elif problem.family == "reduction":
        run = 1
    elif isinstance(problem, Softmax):
        run = math.gcd(dst.dims[problem.axis], dst.strides[problem.axis] if dst.strides[problem.axis] > 1 else 0)
    elif isinstance(problem, Convolution):
        is_depthwise = problem.weights.dims[1:3] == (1, 1) and runs_on(problem, "dw|jit_int8")
        run = dst.dims[1] if is_depthwise else problem.weights.dims[-len(dst.dims)]  # the channels of one group
    elif problem.family == "pooling" or dst.inner_blocks or dst.strides[1:2] == (1,):
        run = dst.dims[1]
    else:
        run = dst.dims[-1] if {len(dst.dims) - 1} in broadcast_axes(problem) else math.prod(dst.dims[2:] or dst.dims)
    return run is None or run % width > 0


def _compares_tail_in_memory(problem: WithDst) -> bool:
    if not compared_floats(problem):
        return False
    masks_scalars = runs_on(problem, "jit.*1x1") or isinstance(problem, Softmax | LayerNormalization)
    if not masks_scalars and not any(broadcast_axes(problem)):
        return False
    has_avx512 = AVX512.include(problem.library.isa)
    if runs_on_gemm(problem):  # these have a tail whatever the sizes, but convolutions of floats use no JIT for it
        return has_avx512 and (not isinstance(problem, Convolution) or is_int8(problem.src))
    is_wide = runs_on(problem, AVX512_KERNEL) or (runs_on(problem, "jit:uni") and has_avx512)
    return is_wide and _ends_in_part_of_a_vector(problem, 16)


def _comparison_overwrites_register(problem: WithSrc) -> bool:
    """The comparison puts 1 in a register without saving it. Int8 pooling and GEMM convolution use that register."""
    compared = compared_floats(problem)
    if not compared:
        return False
    if problem.family == "pooling":
        return runs_on(problem, f"jit_int.*({AVX512_KERNEL})") and problem.dst.dims[1] > 16
    is_int8_gemm = runs_on_gemm(problem) and is_int8(problem.src)
    return is_int8_gemm and any(math.prod(operand.dims) == 1 for operand in compared)


def _masks_tail_by_unset_register(problem: WithDst) -> bool:
    """Post-ops have no code for AVX-VNNI, so they use AVX-512 code, which needs a mask that this kernel never sets."""
    return any(broadcast_axes(problem)) and _ends_in_part_of_a_vector(problem, 8)


DEFECTS = (
    Defect(
        "bias-gaps",
        "crash",
        "fast kernels, and all of deconvolution's, take a bias or its gradient for dense, whatever its stride",
        "give it a dense layout, as np.ascontiguousarray does",
        When(Weighted, _ignores_stride_of_bias, kernels=ANY_KERNEL),
    ),
    Defect(
        "post-op-gaps",
        "crash",
        "JIT kernels take a binary post-op's tensor for dense, whatever its strides",
        "give it a dense layout, as np.ascontiguousarray does",
        When(WithDst, _ignores_strides_of_operands, kernels=ANY_KERNEL, before=(3, 12)),
    ),
    Defect(
        "post-op-second-prelu",
        "wrong",
        "reference kernels read a second PReLU post-op's weights along the axes of the first",
        "give both the same axes",
        When(
            WithDst,
            lambda p: len(set(post_ops_of(p, post_ops.Prelu))) > 1 and _applies_reference_post_ops(p),
            since=(3, 4),
        ),
    ),
    Defect(
        "post-op-one-pixel",
        "wrong",
        "for row-major images of one pixel, kernels read one value a vector of a post-op's values for the channels",
        "leave out the spatial axes, or use a channels-last layout",
        When(WithDst, _takes_channels_for_pixels, ops="binary|resampling_forward|softmax_forward", kernels="jit"),
    ),
    Defect(
        "repeated-eltwise-post-op",
        "wrong",
        "JIT kernels give every eltwise post-op the alpha and beta of the first with its algorithm",
        "use oneDNN 3.x",
        When(WithDst, _repeats_an_eltwise, before=(3,)),
    ),
    Defect(
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        When(Problem, lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values())),
        _faults=("write between elements",),
    ),
    Defect(
        "next-impl-repeats",
        "wrong",
        "the walk over a descriptor's kernels gives one twice if its primitive is in the cache",
        "use PrimitiveDesc.implementations, which empties the cache",
        When(Problem, lambda p: p.walks_cached_kernels),
        _faults=("repeated kernel",),
    ),
    Defect(
        "post-op-comparison-tail",
        "crash",
        "AVX-512 kernels cannot be generated, or read too far, if a post-op compares f32 after the last whole vector",
        "give the post-op's tensor another data type, or run the comparison as a primitive of its own",
        When(WithDst, _compares_tail_in_memory, kernels=ANY_KERNEL, before=(3, 13)),
        _faults=("error", "SIGSEGV"),
    ),
    Defect(
        "post-op-avx-vnni-tail",
        "wrong",
        "on a CPU with AVX-512, AVX-VNNI brgemm kernels misread a post-op's tensor after the last whole vector",
        "use the AVX-512 implementation, which comes first",
        When(WithDst, _masks_tail_by_unset_register, kernels="brg.*avx2_vnni$", cpus=AVX512, since=(3, 5)),
        _faults=("SIGSEGV", *wrong_values("dst")),
    ),
    Defect(
        "post-op-comparison-register",
        "wrong",
        "in 8-bit AVX-512 pooling and GEMM convolution, a post-op that compares f32 overwrites a register in use",
        "give the post-op's tensor another data type, or run the comparison as a primitive of its own",
        When(WithSrc, _comparison_overwrites_register, ops="pooling_forward|convolution_forward", cpus=AVX512),
        _faults=wrong_values("dst"),
    ),
)
