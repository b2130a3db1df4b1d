"""`conv_transpose`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_int, per_axis
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.fields import Ints
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import operand
from dnnl_ffi.functional._plans.convolution_geometry import Geometry
from dnnl_ffi.functional.convolution import as_batch, convolve
from dnnl_ffi.ops._windows import MAX_PADDING


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    channels_last: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """PyTorch's `conv_transpose1d`, `2d` or `3d`, by the shape of `weight`, which is (C, O / groups, *kernel).

    Each spatial size n becomes (n − 1)·stride + (kernel − 1)·dilation + 1 − 2·padding + output_padding. Everything
    else is as in `conv`.

    >>> dnnl.conv_transpose(np.array([[[1, 2]]], np.float32), np.ones((1, 1, 3), np.float32), stride=2).tolist()
    [[[1.0, 1.0, 3.0, 2.0, 2.0]]]
    """
    library, x, weight = library_or_default(library), operand("x", x), operand("weight", weight)
    batch, axes, groups = as_batch(x, weight, channels_last), weight.ndim - 2, as_int("groups", groups, 1)
    if batch.shape[1] != len(weight) or len(weight) % groups:
        raise ArgumentError(
            f"x has {batch.shape[1]} channels and groups is {groups}, but weight {weight.shape} must be "
            "(C, O / groups, *kernel), and groups must divide C"
        )
    if 0 in batch.shape[2:]:
        raise ArgumentError(f"x has shape {x.shape}, but needs at least one element on each spatial axis")
    strides, dilation = per_axis("stride", stride, axes, 1), per_axis("dilation", dilation, axes, 1)
    before = per_axis("padding", padding, axes, 0, MAX_PADDING)
    added = per_axis("output_padding", output_padding, axes, 0, MAX_PADDING)
    sizes, after, zeros = [], [], []
    for size, taps, step, gap, cut, more in zip(
        batch.shape[2:], weight.shape[2:], strides, dilation, before, added, strict=True
    ):
        if more >= max(step, gap):
            raise ArgumentError(f"output_padding is {added}, but each must be less than its stride or its dilation")
        sizes.append((size - 1) * step + (taps - 1) * gap + 1 - 2 * cut + more)
        # oneDNN can add less than one stride to the end. For more, x gets zeros at its own end.
        zeros.append(max(more - cut, 0) // step)
        after.append(cut - more + zeros[-1] * step)
    if min(sizes) < 1:
        raise ArgumentError(f"padding is {before}, which leaves the result no element: use less")
    if any(zeros):
        batch = np.pad(batch, [(0, 0), (0, 0), *((0, count) for count in zeros)])
    dst = (len(batch), weight.shape[1] * groups, *sizes)
    geometry = Geometry(
        batch.shape, weight.shape, dst, strides, dilation, before, tuple(after), groups, transposed=True
    )
    return convolve(batch, weight, bias, geometry, x.ndim == weight.ndim, channels_last, out, library)
