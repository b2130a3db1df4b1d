"""Defects of 8-bit products without VNNI, and of the strided brgemm convolution."""

from __future__ import annotations

import math
import re

from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._conditions import is_int8, runs_on_gemm
from dnnl_ffi.defects._defect import Defect, has_post_ops, runs_on

_WITHOUT_VNNI = ("sse41", "avx", "avx2", "avx512_mic", "avx512_mic_4ops", "avx512_core")
_MIN_L2_BYTES = 256 * 1024  # for one core, on any CPU with AVX2
_MAX_UNROLLED_PIXELS = 32


def _summed_tensor(problem: Problem) -> str | None:
    """The role whose elements are multiplied by the weights and added up, if there is one."""
    if problem.name in ("matmul", "inner_product_forward", "convolution_forward", "deconvolution_forward"):
        return "src"
    return "diff_dst" if problem.name == "convolution_backward_data" else None


def _multiplies_bytes_without_vnni(problem: Problem) -> bool:
    """A kernel that is not named for an instruction set uses the library's best."""
    role = _summed_tensor(problem)
    if not role or not is_int8(getattr(problem, role)) or not is_int8(problem.weights):
        return False
    if not (runs_on(problem, "jit") or runs_on(problem, "brg")):
        return False
    named = re.search(r"(sse41|avx\w*)$", problem.implementation)
    return (named[0] if named else problem.library.isa) in _WITHOUT_VNNI


def _halves_weights(problem: Problem) -> bool:
    """Direct convolutions do so, to keep the products of an s8 src from saturating."""
    if problem.name not in ("convolution_forward", "deconvolution_forward") or runs_on_gemm(problem):
        return False
    return _multiplies_bytes_without_vnni(problem) and problem.src.data_type == "s8"


def _saturates(problem: Problem) -> bool:
    """One product always fits in 16 bits, so it takes two that the kernel pairs."""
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
    return bool((outputs if problem.prop_kind == "backward" else inputs) > 1)


def _may_split_window_by_rows(problem: Problem) -> bool:
    """It takes one row or plane of the window at a time. One that the stride skips then derails the last step.

    It does so only if a whole window's weights and pixels, for one block of channels, overflow the L2 cache.
    """
    role = _summed_tensor(problem)
    if not role or not runs_on(problem, "brgconv_strided"):
        return False
    data, weights = problem.chosen[role], problem.chosen["weights"]
    # The kernel named conv:any applies a bias and post-ops itself, afterwards.
    has_extras = (problem.bias and role == "src") or has_post_ops(problem)
    if weights.data_type == "f32" and (not has_extras or runs_on(problem, "conv:any")):
        return False
    rank = len(data.dims)
    *rows, columns = weights.dims[2 - rank :]
    if not any(size > 1 and stride > 1 for size, stride in zip(rows, problem.strides[:-1], strict=True)):
        return False
    first = len(weights.dims) - rank
    produced, summed = (first, first + 1) if role == "src" else (first + 1, first)
    block = math.prod(size for axis, size in weights.inner_blocks if axis == produced)
    pixels = min(data.dims[-1], _MAX_UNROLLED_PIXELS * problem.strides[-1] + columns * (problem.dilation[-1] + 1))
    elements = math.prod(rows) * weights.padded_dims[summed] * (columns * block + pixels)
    sums = 2 * 4 * _MAX_UNROLLED_PIXELS * block  # in f32, and perhaps in a buffer too
    return bool(elements * dtype_of(weights.data_type).itemsize + sums >= _MIN_L2_BYTES)


DEFECTS = (
    Defect(
        "deconvolution-split-window",
        "wrong",
        "with large weights, a strided deconvolution may lose its sums as it applies a bias, post-ops or a conversion",
        "give src and dst a row-major layout, or use oneDNN 3.3 or later",
        _may_split_window_by_rows,
        _since=(3,),
        _before=(3, 3),
    ),
    Defect(
        "int8-products-saturate",
        "wrong",
        "without VNNI, 8-bit products are added in pairs that saturate at 16 bits",
        "keep the weights from -64 to 63, or a u8 src below 128, and ignore this warning",
        _saturates,
    ),
    Defect(
        "int8-weights-halved",
        "wrong",
        "without VNNI, a convolution of s8 halves its weights, which rounds those that are odd",
        "make src u8, or keep the weights even and then ignore this warning",
        _halves_weights,
    ),
)
