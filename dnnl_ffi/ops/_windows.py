"""The geometry of sliding windows, which pooling, convolution and deconvolution share."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_ffi._common.checks import INT_MAX, per_axis
from dnnl_ffi._core.problems import Windowed
from dnnl_ffi.errors import ArgumentError

MAX_PADDING = 2**16


def slide(problem: Windowed, kernel: Sequence[int], transposed: bool = False) -> list[int]:
    """Give the strides, dilation and padding one value per axis, and return dst's spatial dims."""
    sizes = problem.src.dims[2:]
    problem.strides = per_axis("strides", problem.strides, len(sizes), 1)
    problem.dilation = per_axis("dilation", problem.dilation, len(sizes), 0)
    problem.padding_l = per_axis("padding_l", problem.padding_l, len(sizes), 0, MAX_PADDING)
    right = vars(problem).get("padding_r", problem.padding_l)
    problem.padding_r = per_axis("padding_r", right, len(sizes), high=MAX_PADDING)
    outputs = []
    for axis, size in enumerate(sizes):
        stride, padding = problem.strides[axis], problem.padding_l[axis] + problem.padding_r[axis]
        span = (kernel[axis] - 1) * (problem.dilation[axis] + 1) + 1
        if problem.padding_r[axis] <= -stride:
            raise ArgumentError(f"padding_r {problem.padding_r} may cut off less than one stride: use a smaller src")
        if size + padding + stride + span > INT_MAX:
            raise ArgumentError(f"strides {problem.strides} and dilation {problem.dilation} reach past 2**31 elements")
        output = (size - 1) * stride + span - padding if transposed else (size + padding - span) // stride + 1
        if output < 0 or min(kernel) < 1:
            raise ArgumentError(
                f"along spatial axis {axis}, src has size {size} and padding {padding}, which a kernel that spans "
                f"{span} does not fit"
            )
        outputs.append(output)
    return outputs
