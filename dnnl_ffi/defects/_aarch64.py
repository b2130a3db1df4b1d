"""Defects of the kernels for Arm: those for SVE and NEON, and the portable code that only runs off x86."""

from __future__ import annotations

import ctypes
import math
import re

from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._conditions import broadcast_axes, is_int8, is_padded, runs_on_gemm
from dnnl_ffi.defects._convolution import _skips_rows
from dnnl_ffi.defects._defect import Defect, runs_on
from dnnl_ffi.post_ops import Sum

_PR_SVE_GET_VL, _PR_SVE_VL_LEN_MASK = 51, 0xFFFF


def _is_on_arm(problem: Problem) -> bool:
    return bool(problem.library.isa.startswith(("aarch64", "asimd", "sve")))


def _is_narrower_than_cpu(problem: Problem) -> bool:
    """The length is asked of Linux, because `Library.isa` says less than the CPU has under ONEDNN_MAX_CPU_ISA."""
    named = re.search(r":sve_(\d+)$", problem.implementation or "")
    return bool(named and int(named[1]) < 8 * (ctypes.CDLL(None).prctl(_PR_SVE_GET_VL) & _PR_SVE_VL_LEN_MASK))


def _moves_whole_vectors(problem: Problem) -> bool:
    """The other kernels mask every load and store to their own width."""
    if problem.family == "eltwise":
        return True
    if problem.name == "matmul":  # only its paths for bf16, and for a product with a vector
        has_vector = 1 in problem.dst.dims[-2:] and problem.library.version >= (3, 11)
        return bool(has_vector or problem.weights.data_type == "bf16")
    return any(runs_on(problem, kernel) for kernel in ("jit_1x1:", "jit_dw:", "brdgmm_dw:"))


def _is_portable_int8_convolution(problem: Problem) -> bool:
    """Whether it is the GEMM convolution, which off x86 applies post-ops in plain C++."""
    is_gemm = problem.name == "convolution_forward" and runs_on_gemm(problem)
    return is_gemm and is_int8(problem.src) and _is_on_arm(problem)


def _misplaces_post_op(problem: Problem) -> bool:
    """It finds a post-op's element from the channel and the size of one plane."""
    if not _is_portable_int8_convolution(problem):
        return False
    right = [set()] if math.prod(problem.dst.dims[2:-2]) > 1 else [set(), {1}]
    return any(axes not in right for axes in broadcast_axes(problem))


def _sums_too_early(problem: Problem) -> bool:
    later = problem.attributes.post_ops[1:] if _is_portable_int8_convolution(problem) else ()
    return any(isinstance(post_op, Sum) for post_op in later)


def _reads_unreached_rows(problem: Problem) -> bool:
    """This kernel shifts u8 where those for x86 shift s8, so the two types trade their defects."""
    if not runs_on(problem, "jit_deconvolution:sve"):
        return False
    is_shifted = problem.src.data_type == "u8" or "src" in problem.attributes.zero_points
    return _skips_rows(problem, 2 if is_shifted else 1)


def _misses_back_padding(problem: Problem) -> bool:
    """A step through the front padding does not look whether the window now reaches into the back padding."""
    if not problem.name.endswith("convolution_backward_weights") or not runs_on(problem, "jit:sve"):
        return False
    if len(problem.src.dims) != 5:
        return False
    depths = (problem.src.dims[2], problem.dst.dims[2])
    inputs, outputs = depths if problem.family == "convolution" else depths[::-1]
    front, stride = problem.padding_l[0], problem.strides[0]
    steps = min(math.ceil(front / stride), outputs - 1)
    return bool(steps > 0 and steps * stride - front + problem.weights.dims[-3] > inputs)


def _skips_padding_of_weights(problem: Problem) -> bool:
    """For a window of one row it steps from tap to tap by the number of channels, if that is a multiple of 8."""
    if not runs_on(problem, "brdgmm_dw:sve_512"):
        return False
    channels, _, _, *rows, columns = problem.weights.dims
    return bool(channels % 16 == 8 and math.prod(rows) == 1 and columns > 1)


def _pools_in_blocks_with_full_operand(problem: Problem) -> bool:
    """It pools a row-major tensor in a blocked copy, and addresses a post-op's tensor as it does that copy."""
    if problem.name != "pooling_forward" or not runs_on(problem, "jit:sve"):
        return False
    dst = problem.chosen["dst"]
    is_copied = not dst.inner_blocks and problem.chosen["src"].strides[1] > 1
    return is_copied and any(axes - {1} for axes in broadcast_axes(problem))


DEFECTS = (
    Defect(
        "sve-narrow-kernel",
        "crash",
        "a kernel for shorter SVE vectors than the CPU has loads and stores whole vectors, past its own elements",
        "take another of PrimitiveDesc.implementations()",
        lambda p: _is_narrower_than_cpu(p) and _moves_whole_vectors(p),
    ),
    Defect(
        "sve-binary-select",
        "wrong",
        "the SVE binary kernel accepts select, and then copies src0",
        "use the next of PrimitiveDesc.implementations(), or oneDNN 3.10 or later",
        lambda p: p.algorithm == "binary_select" and runs_on(p, "jit") and _is_on_arm(p),
        _since=(3, 7),
        _before=(3, 10),
    ),
    Defect(
        "sve-convolution-back-padding",
        "crash",
        "the 3-D backward for weights reads planes past src if a window leaves the front padding for the back one",
        "pad the depth of src yourself",
        _misses_back_padding,
    ),
    Defect(
        "sve-deconvolution-unreached-rows",
        "crash",
        "int8 deconvolution for SVE computes rows that no tap reaches from memory outside its tensors",
        "pad the kernel with zeros to the size of the stride",
        _reads_unreached_rows,
    ),
    Defect(
        "sve-depthwise-row",
        "wrong",
        "with 512-bit SVE, a depthwise window of one row overlooks that its weights are padded to 16 channels",
        "use a multiple of 16 channels",
        _skips_padding_of_weights,
        _since=(3, 6),
    ),
    Defect(
        "sve-pooling-row-major-post-op",
        "wrong",
        "SVE pooling of a row-major tensor reads a post-op's full-size tensor as if it were blocked",
        "use a channels-last layout",
        _pools_in_blocks_with_full_operand,
    ),
    Defect(
        "sve-softmax-u8",
        "wrong",
        "SVE softmax stores at most 127 in a u8 dst",
        "make dst s8 or f32",
        lambda p: (
            p.name == "softmax_forward"
            and runs_on(p, "jit:sve")
            and p.dst.data_type == "u8"
            and p.algorithm != "softmax_log"
            and p.attributes.scales
        ),
        _since=(3, 5),
    ),
    Defect(
        "sve-softmax-padding",
        "wrong",
        "SVE softmax does not clear the padding of a blocked 8-bit dst",
        "use a layout without padding",
        lambda p: (
            p.name == "softmax_forward" and runs_on(p, "jit:sve") and is_int8(p.dst) and is_padded(p.chosen["dst"])
        ),
        _since=(3, 5),
    ),
    Defect(
        "neon-shuffle-bf16",
        "crash",
        "the NEON shuffle moves four bytes for each bf16 element",
        "use a layout without blocks",
        lambda p: p.family == "shuffle" and runs_on(p, "jit:asimd") and p.src.data_type == "bf16",
    ),
    Defect(
        "arm-int8-convolution-post-op",
        "wrong",
        "on Arm, the int8 GEMM convolution reads a post-op's tensor as if it varied only by the channel of a 2-D image",
        "run the post-op as a primitive of its own",
        _misplaces_post_op,
        _before=(3, 10),
    ),
    Defect(
        "arm-int8-convolution-sum-order",
        "wrong",
        "on Arm, the int8 GEMM convolution adds a sum before the other post-ops, wherever it stands among them",
        "put the sum first",
        _sums_too_early,
        _before=(3, 10),
    ),
)
