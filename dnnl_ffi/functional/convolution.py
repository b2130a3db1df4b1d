"""Convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_choice, as_int, per_axis
from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, is_dense, native, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.convolution import ConvolutionPlan, Geometry, Shape
from dnnl_ffi.functional._plans.pieces import pieces, stretch_of_sum
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.ops._windows import MAX_PADDING

_plan = cached(ConvolutionPlan)
_LONGEST_SUM = 1 << 16  # cutting a convolution costs copies, so it waits longer than a matrix product does


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """PyTorch's `conv1d`, `conv2d` or `conv3d`, by the shape of `weight`, which is (O, C / groups, *kernel).

    `x` is (N, C, *spatial) or (C, *spatial), and `bias` (O,). `stride`, `padding` and `dilation` are one integer, or
    one for each spatial axis; `padding` may also be `"valid"` or `"same"`. A channels-last view gives a
    channels-last result. The arithmetic is float32, and the result has x's type.

    >>> x, weight = np.arange(5, dtype=np.float32).reshape(1, 1, 5), np.ones((1, 1, 3), np.float32)
    >>> dnnl.conv(x, weight, padding="same").tolist()
    [[[1.0, 3.0, 6.0, 9.0, 7.0]]]
    """
    library = library_or_default(library)
    x, weight = operand("x", x), operand("weight", weight)
    geometry = _geometry(x.shape, weight.shape, stride, padding, dilation, groups)
    if bias is not None:
        bias = operand("bias", bias)
        if bias.shape != weight.shape[:1]:
            raise ArgumentError(f"bias has shape {bias.shape}, but weight needs {weight.shape[:1]}")
    operands = [weight] if bias is None else [weight, bias]
    batched, dtype = x.ndim == weight.ndim, native(x.dtype)
    shape = geometry.dst if batched else geometry.dst[1:]
    out = check_out(out, shape, dtype)
    channels_last = batched and not x.flags.c_contiguous and _to_last(x).flags.c_contiguous
    x = x if batched else x[None]
    if channels_last:
        x, stored_out = _to_last(x), None if out is None else _to_last(out)
        stored = destination(stored_out, (shape[0], *shape[2:], shape[1]), F32, x, *operands)
        result = out if out is not None and stored is stored_out else stored.transpose(0, -1, *range(1, x.ndim - 1))
    else:
        result = stored = destination(out, shape, F32, x, *operands)
    if x.size and result.size and math.prod(weight.shape[1:]) > _LONGEST_SUM:
        images = np.moveaxis(x, -1, 1) if channels_last else x
        result[...] = _in_stretches(images, weight, bias, geometry, library).reshape(shape)
    elif x.size and result.size:
        weight_last = not weight.flags.c_contiguous and geometry.groups == 1 and is_dense(_to_last(weight))
        plan = _plan(library, library._get_threads(), geometry, channels_last, weight_last, bias is not None)
        plan.run(stored, dense(x), dense(_to_last(weight) if weight_last else weight), *map(dense, operands[1:]))
    else:  # a sum of nothing, or of padding alone
        result[...] = 0 if bias is None else bias.reshape(-1, *[1] * (weight.ndim - 2))
    return deliver(result, out, dtype)


def _in_stretches(x: Array, weight: Array, bias: Array | None, geometry: Geometry, library: Library) -> Array:
    """Cut the longest axis of each filter into stretches, and add their convolutions in float64."""
    note_numpy("repair", "add the stretches of long sums")
    x = np.pad(dense(x), [(0, 0), (0, 0), *zip(geometry.before, geometry.after, strict=True)])
    axis, terms = 1 + int(np.argmax(weight.shape[1:])), math.prod(weight.shape[1:])
    size, leading = weight.shape[axis], (slice(None),) * axis
    total = new_array(geometry.dst, np.float64, zeroed=True)
    for start, count in pieces(size, stretch_of_sum(terms) * size // terms):
        if axis == 1:
            grouped = x.reshape(len(x), geometry.groups, size, *x.shape[2:])
            part = grouped[:, :, start : start + count].reshape(len(x), -1, *x.shape[2:])
        else:
            step = geometry.dilation[axis - 2]
            part = x[(*leading, slice(start * step, x.shape[axis] - (size - start - count) * step))]
        filters = weight[(*leading, slice(start, start + count))]
        settings = geometry.strides, 0, geometry.dilation, geometry.groups
        with np.errstate(invalid="ignore"):
            total += conv(part, filters, None if start else bias, *settings, library=library)
    return total


def _geometry(x: Shape, weight: Shape, stride: Any, padding: Any, dilation: Any, groups: Any) -> Geometry:
    axes = len(weight) - 2
    if not 1 <= axes <= 3 or 0 in weight[2:]:
        raise ArgumentError(f"weight has shape {weight}, but must be (O, C / groups, *kernel) with 1 to 3 kernel sizes")
    if len(x) - axes not in (1, 2):
        raise ArgumentError(f"x has shape {x}, but weight {weight} needs (N, C) or (C,), then {axes} spatial sizes")
    src = x if len(x) == len(weight) else (1, *x)
    groups = as_int("groups", groups, 1)
    if weight[0] % groups:
        raise ArgumentError(f"groups is {groups}, but must divide weight's {weight[0]} outputs")
    if src[1] != groups * weight[1]:
        raise ArgumentError(f"x has {src[1]} channels, but weight {weight} takes {groups} group(s) of {weight[1]}")
    strides, dilation = per_axis("stride", stride, axes, 1), per_axis("dilation", dilation, axes, 1)
    spans = [(taps - 1) * step + 1 for taps, step in zip(weight[2:], dilation, strict=True)]
    if not isinstance(padding, str):
        before = after = per_axis("padding", padding, axes, 0, MAX_PADDING)
    elif as_choice("padding", padding, ("valid", "same")) == "valid":
        before = after = (0,) * axes
    elif max(strides) > 1:
        raise ArgumentError(f"padding='same' needs a stride of 1, not {strides}: give the padding in numbers")
    else:
        before, after = tuple((span - 1) // 2 for span in spans), tuple(span // 2 for span in spans)
    places = []  # where a window fits, along each axis
    for axis, size in enumerate(src[2:]):
        padded = before[axis] + size + after[axis]
        if padded < spans[axis]:
            raise ArgumentError(
                f"along spatial axis {axis}, x has size {size} ({padded} with padding), but the kernel spans "
                f"{spans[axis]}: use a smaller kernel or more padding"
            )
        places.append(padded - spans[axis] + 1)
    # A stride or a dilation that is never taken may be as large as it likes, which kernels' offsets may not.
    strides = tuple(map(min, strides, places))
    dilation = tuple(map(min, dilation, spans))
    sizes = [-(-count // step) for count, step in zip(places, strides, strict=True)]
    return Geometry(src, weight, (src[0], weight[0], *sizes), strides, dilation, before, after, groups)


def _to_last(array: Array) -> Array:
    return array.transpose(0, *range(2, array.ndim), 1)
