"""Defects of the kernels for Arm: those for SVE and NEON, and the portable code that only runs off x86."""

from __future__ import annotations

import ctypes
import math

from dnnl_ffi import post_ops
from dnnl_ffi._core.problems import Binary, Convolution, Matmul, Pooling, Problem, Shuffle, Softmax
from dnnl_ffi.defects._conditions import broadcast_axes, is_int8, is_padded, runs_on
from dnnl_ffi.defects._convolution import skips_rows, varies_beyond_channels
from dnnl_ffi.defects._defect import ARM, BACKWARD_WEIGHTS, FORWARD, GEMM_KERNEL, Defect, When, wrong_values

_PR_SVE_GET_VL, _PR_SVE_VL_LEN_MASK = 51, 0xFFFF
_WRONG_OR_NAN = ("wrong", "unwritten or NaN")


def _is_narrower_than_cpu(problem: Problem) -> bool:
    """Linux gives the CPU's vector length. `Library.isa` would give a shorter one under ONEDNN_MAX_CPU_ISA."""
    cpu_bytes: int = ctypes.CDLL(None).prctl(_PR_SVE_GET_VL) & _PR_SVE_VL_LEN_MASK
    return int(problem.implementation.rpartition("_")[2]) < 8 * cpu_bytes


def _moves_whole_vectors(problem: Problem) -> bool:
    """Whether the kernel is one of those that do not mask their loads and stores to their own width."""
    if problem.family == "eltwise":
        return True
    if isinstance(problem, Matmul):  # only its paths for bf16, and for a product with a vector
        has_vector = 1 in problem.dst.dims[-2:] and problem.library.version >= (3, 11)
        return bool(has_vector or problem.weights.data_type == "bf16")
    return runs_on(problem, "jit_1x1:|jit_dw:|brdgmm_dw:")


def _sums_too_early(problem: Convolution) -> bool:
    """Off x86, the int8 GEMM convolution applies its post-ops in plain C++."""
    return is_int8(problem.src) and any(isinstance(each, post_ops.Sum) for each in problem.attributes.post_ops[1:])


def _reads_unreached_rows(problem: Convolution) -> bool:
    """The SVE kernel shifts u8 data where those for x86 shift s8, so u8 has the defect that s8 has on x86."""
    is_shifted = problem.src.data_type == "u8" or "src" in problem.attributes.zero_points
    return skips_rows(problem, 2 if is_shifted else 1)


def _misses_back_padding(problem: Convolution) -> bool:
    """While the kernel steps through the front padding, it does not check for the back padding."""
    if len(problem.src.dims) != 5:
        return False
    depths = (problem.src.dims[2], problem.dst.dims[2])
    inputs, outputs = depths if problem.family == "convolution" else depths[::-1]
    front, stride = problem.padding_l[0], problem.strides[0]
    steps = min(math.ceil(front / stride), outputs - 1)
    return bool(steps > 0 and steps * stride - front + problem.weights.dims[-3] > inputs)


def _skips_padding_of_weights(problem: Convolution) -> bool:
    """In a window of one row, the kernel steps between taps by the channel count if that is a multiple of 8."""
    channels, _, _, *rows, columns = problem.weights.dims
    return bool(channels % 16 == 8 and math.prod(rows) == 1 and columns > 1)


def _pools_in_blocks_with_full_operand(problem: Pooling) -> bool:
    """The kernel pools a row-major tensor in a blocked copy, and addresses a post-op's tensor like that copy."""
    dst = problem.chosen["dst"]
    is_copied = not dst.inner_blocks and problem.chosen["src"].strides[1] > 1
    return is_copied and any(axes - {1} for axes in broadcast_axes(problem))


DEFECTS = (
    Defect(
        "sve-narrow-kernel",
        "crash",
        "a kernel for shorter SVE vectors than the CPU has loads and stores whole vectors, past its own elements",
        "take another of PrimitiveDesc.implementations()",
        When(Problem, lambda p: _is_narrower_than_cpu(p) and _moves_whole_vectors(p), kernels=r":sve_\d+$"),
        _faults=(
            "write out of bounds",
            "dirty padding",
            "SIGSEGV",
            *wrong_values("dst", "diff_src", "diff_weights", "diff_bias", kinds=_WRONG_OR_NAN),
        ),
    ),
    Defect(
        "sve-binary-select",
        "wrong",
        "the SVE binary kernel accepts select, and then copies src0",
        "use the next of PrimitiveDesc.implementations(), or oneDNN 3.10 or later",
        When(Binary, lambda p: p.algorithm == "binary_select", kernels="jit", cpus=ARM, since=(3, 7), before=(3, 10)),
    ),
    Defect(
        "sve-convolution-back-padding",
        "crash",
        "the 3-D backward for weights reads planes past src if a window leaves the front padding for the back one",
        "pad the depth of src yourself",
        When(Convolution, _misses_back_padding, ops=BACKWARD_WEIGHTS, kernels="jit:sve"),
        _faults=("dirty padding", "SIGSEGV", *wrong_values("diff_weights", kinds=_WRONG_OR_NAN)),
    ),
    Defect(
        "sve-deconvolution-unreached-rows",
        "crash",
        "int8 deconvolution for SVE computes rows that no tap reaches from memory outside its tensors",
        "pad the kernel with zeros to the size of the stride",
        When(Convolution, _reads_unreached_rows, ops="deconvolution_forward", kernels="jit_deconvolution:sve"),
        _faults=("SIGSEGV", "wrong elements in dst"),
    ),
    Defect(
        "sve-depthwise-row",
        "wrong",
        "with 512-bit SVE, a depthwise window of one row overlooks that its weights are padded to 16 channels",
        "use a multiple of 16 channels",
        When(Convolution, _skips_padding_of_weights, kernels="brdgmm_dw:sve_512", since=(3, 6)),
        _faults=("wrong elements in dst",),
    ),
    Defect(
        "sve-pooling-row-major-post-op",
        "wrong",
        "SVE pooling of a row-major tensor reads a post-op's full-size tensor as if it were blocked",
        "use a channels-last layout",
        When(Pooling, _pools_in_blocks_with_full_operand, ops=FORWARD, kernels="jit:sve"),
        _faults=wrong_values("dst", kinds=_WRONG_OR_NAN),
    ),
    Defect(
        "sve-softmax-u8",
        "wrong",
        "SVE softmax stores at most 127 in a u8 dst",
        "make dst s8 or f32",
        When(
            Softmax,
            lambda p: p.dst.data_type == "u8" and p.algorithm != "softmax_log" and p.attributes.scales,
            ops=FORWARD,
            kernels="jit:sve",
            since=(3, 5),
        ),
    ),
    Defect(
        "sve-softmax-padding",
        "wrong",
        "SVE softmax does not clear the padding of a blocked 8-bit dst",
        "use a layout without padding",
        When(
            Softmax,
            lambda p: is_int8(p.dst) and is_padded(p.chosen["dst"]),
            ops=FORWARD,
            kernels="jit:sve",
            since=(3, 5),
        ),
        _faults=("dirty padding",),
    ),
    Defect(
        "neon-shuffle-bf16",
        "crash",
        "the NEON shuffle moves four bytes for each bf16 element",
        "use a layout without blocks",
        When(Shuffle, lambda p: p.src.data_type == "bf16", kernels="jit:asimd"),
        _faults=(
            "write out of bounds",
            "dirty padding",
            "SIGSEGV",
            *wrong_values("dst", "diff_src", kinds=_WRONG_OR_NAN),
        ),
    ),
    Defect(
        "arm-int8-convolution-post-op",
        "wrong",
        "on Arm, the int8 GEMM convolution reads a post-op's tensor as if it varied only by the channel of a 2-D image",
        "run the post-op as a primitive of its own",
        When(
            Convolution,
            lambda p: is_int8(p.src) and varies_beyond_channels(p),
            ops="convolution_forward",
            kernels=GEMM_KERNEL,
            cpus=ARM,
            before=(3, 10),
        ),
    ),
    Defect(
        "arm-int8-convolution-sum-order",
        "wrong",
        "on Arm, the int8 GEMM convolution adds a sum before the other post-ops, wherever it stands among them",
        "put the sum first",
        When(Convolution, _sums_too_early, ops="convolution_forward", kernels=GEMM_KERNEL, cpus=ARM, before=(3, 10)),
        _faults=("wrong elements in dst",),
    ),
)
