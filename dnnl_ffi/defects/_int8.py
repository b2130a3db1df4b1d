"""Defects of 8-bit products without VNNI, which convolution, inner product and matmul share."""

from __future__ import annotations

import math
import re

from dnnl_ffi._core.problems import Convolution, Weighted
from dnnl_ffi.defects._conditions import is_int8, post_ops_of, runs_on_gemm
from dnnl_ffi.defects._defect import FORWARD, Defect, When
from dnnl_ffi.post_ops import Depthwise

WITHOUT_VNNI = ("sse41", "avx", "avx2", "avx512_mic", "avx512_mic_4ops", "avx512_core")


def _multiplies_bytes_without_vnni(problem: Weighted) -> bool:
    """A kernel that is not named for an instruction set uses the library's best."""
    data = problem.diff_dst if problem.name == "convolution_backward_data" else problem.src
    if not is_int8(data) or not is_int8(problem.weights):
        return False
    named = re.search(r"(sse41|avx\w*)$", problem.implementation)
    return (named[0] if named else problem.library.isa) in WITHOUT_VNNI


def _halves_weights(problem: Weighted) -> bool:
    """Direct convolutions halve their weights, to keep the products of an s8 src from saturating."""
    if problem.name not in ("convolution_forward", "deconvolution_forward") or runs_on_gemm(problem):
        return False
    sources = [problem.src, problem.dst] if post_ops_of(problem, Depthwise) else [problem.src]  # that reads dst
    return _multiplies_bytes_without_vnni(problem) and any(source.data_type == "s8" for source in sources)


def _saturates(problem: Weighted) -> bool:
    """One product always fits in 16 bits, so a sum can only saturate if it has at least two terms."""
    if not _multiplies_bytes_without_vnni(problem) or _halves_weights(problem):
        return False
    if problem.name == "matmul":
        return problem.src.dims[-1] not in (0, 1)
    if problem.family == "inner_product":
        return math.prod(problem.src.dims[1:]) > 1
    rank = len(problem.src.dims)
    outputs, inputs, *window = problem.weights.dims[-rank:]
    if problem.name == "convolution_forward" and runs_on_gemm(problem):  # it pairs the taps of a window too
        return bool(inputs * math.prod(window) > 1)
    return bool((outputs if problem.name == "convolution_backward_data" else inputs) > 1)


DEFECTS = (
    Defect(
        "int8-products-saturate",
        "wrong",
        "without VNNI, 8-bit products are added in pairs that saturate at 16 bits",
        "keep the weights from -64 to 63, or a u8 src below 128, and ignore this warning",
        When(Weighted, _saturates, ops=f"matmul|{FORWARD}|convolution_backward_data", kernels="jit|brg"),
        kind="intended",
        basis="the guide to int8 computations describes it, and leaves the range to the user",
    ),
    Defect(
        "int8-weights-halved",
        "wrong",
        "without VNNI, a convolution of s8 halves its weights, which rounds those that are odd",
        "make src u8, or keep the weights even and then ignore this warning",
        When(Convolution, _halves_weights, ops=FORWARD, kernels="jit|brg"),
        kind="intended",
        basis="the guide to int8 computations describes it",
    ),
)
