"""Defects of the convolutions that run on GEMM, in how they take their weights, layouts and post-ops."""

from __future__ import annotations

import math

from dnnl_ffi._core.problems import Convolution
from dnnl_ffi.defects._conditions import broadcast_axes, is_int8, odd_unit_axes
from dnnl_ffi.defects._convolution import is_compensated
from dnnl_ffi.defects._defect import GEMM_KERNEL, Defect, When, wrong_values


def _scatters_weights(problem: Convolution) -> bool:
    """Whether the reorder from row-major weights reads whole vectors of input channels, and scatters them."""
    rank = len(problem.src.dims)
    outputs, inputs, *kernel = problem.weights.dims[-rank:]
    is_scattered = math.prod(kernel) == 1 and inputs % 64 == 0 and outputs > 16 and problem.dst.dims[1] % 4
    return bool(is_int8(problem.src) and is_compensated(problem) and is_scattered)


def _has_ambiguous_src(problem: Convolution) -> bool:
    """With one channel or one pixel, a row-major src passes for a channels-last one."""
    src = problem.chosen["src"]
    return is_int8(src) and src._is_row_major and src.strides[-1] == 1 and 1 in (src.dims[1], math.prod(src.dims[2:]))


def _checks_post_ops_before_layout(problem: Convolution) -> bool:
    has_chosen_row_major = problem.dst.format_kind == "any" and problem.chosen["dst"]._is_row_major
    return (
        has_chosen_row_major
        and problem.src.data_type == "bf16"
        and any(len(axes) > 1 for axes in broadcast_axes(problem))
    )


def _finds_groups_by_stride_of_batch(problem: Convolution) -> bool:
    """The kernel takes the distance between groups to be the batch's stride, divided by their number."""
    has_groups = len(problem.weights.dims) > len(problem.src.dims) and problem.weights.dims[0] > 1
    data = [desc for role, desc in problem.chosen.items() if role.removeprefix("diff_") in ("src", "dst")]
    return has_groups and any(desc._is_row_major and 0 in odd_unit_axes(desc) for desc in data)


DEFECTS = (
    Defect(
        "convolution-gemm-any-post-op",
        "wrong",
        "bf16 GEMM convolution accepts a post-op's channels-last tensor, and then chooses a row-major dst",
        "give dst a layout",
        When(
            Convolution, _checks_post_ops_before_layout, ops="convolution_forward", kernels=GEMM_KERNEL, before=(3, 6)
        ),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "convolution-single-image-groups",
        "crash",
        "GEMM deconvolution, and convolution's backward for data, find each group by the stride of a batch of one",
        "describe the tensors by format tags",
        When(
            Convolution,
            _finds_groups_by_stride_of_batch,
            ops="convolution_backward_data|deconvolution_forward",
            kernels=GEMM_KERNEL,
            since=(3, 7),
        ),
        _faults=("SIGSEGV", "write out of bounds", *wrong_values("dst", "diff_src")),
    ),
    Defect(
        "int8-gemm-one-channel",
        "wrong",
        "int8 GEMM convolution accepts a row-major src of one channel or one pixel, and misreads the other tensors",
        "use a channels-last layout",
        When(Convolution, _has_ambiguous_src, ops="convolution_forward", kernels=GEMM_KERNEL, since=(3, 7)),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "int8-gemm-scattered-weight-sums",
        "wrong",
        "the reorder into a 1x1 int8 GEMM convolution's weights leaves out their sums for a multiple of 64 inputs",
        "use a multiple of 4 output channels, or another implementation",
        When(Convolution, _scatters_weights, ops="convolution_forward", kernels=GEMM_KERNEL, before=(3, 10)),
        _faults=wrong_values("dst"),
    ),
)
