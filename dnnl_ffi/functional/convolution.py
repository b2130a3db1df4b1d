"""Convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_choice, as_int, per_axis
from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import (
    F32,
    apart,
    check_out,
    compute,
    deliver,
    dense,
    is_bf16,
    is_dense,
    native,
    operand,
)
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.convolution import ConvolutionPlan
from dnnl_ffi.functional._plans.convolution_geometry import Geometry
from dnnl_ffi.functional._plans.matmul import computes_bf16
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import Shape, pieces, stretch_of_sum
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
    channels_last: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """PyTorch's `conv1d`, `conv2d` or `conv3d`, by the shape of `weight`, which is (O, C / groups, *kernel).

    `x` is (N, C, *spatial) or (C, *spatial), and `bias` (O,). `stride`, `padding` and `dilation` are one integer, or
    one for each spatial axis; `padding` may also be `"valid"` or `"same"`. With `channels_last`, x and the result have
    their channels as the last axis. The result keeps the channels where x has them in memory, and has x's type.

    >>> x, weight = np.arange(5, dtype=np.float32).reshape(1, 1, 5), np.ones((1, 1, 3), np.float32)
    >>> dnnl.conv(x, weight, padding="same").tolist()
    [[[1.0, 3.0, 6.0, 9.0, 7.0]]]
    """
    library, x, weight = library_or_default(library), operand("x", x), operand("weight", weight)
    batch = as_batch(x, weight, channels_last)
    geometry = _geometry(batch.shape, weight.shape, stride, padding, dilation, groups)
    return convolve(batch, weight, bias, geometry, x.ndim == weight.ndim, channels_last, out, library)


def as_batch(x: Array, weight: Array, channels_last: bool) -> Array:
    """A view of x as (N, C, *spatial)."""
    axes = weight.ndim - 2
    if not 1 <= axes <= 3 or 0 in weight.shape[2:]:
        raise ArgumentError(f"weight has shape {weight.shape}, but must be two channel axes and 1 to 3 kernel sizes")
    if x.ndim - axes not in (1, 2):
        raise ArgumentError(
            f"x has shape {x.shape}, but weight {weight.shape} needs (N, C) or (C,), then {axes} spatial sizes"
        )
    batch = x if x.ndim == weight.ndim else x[None]
    return _from_last(batch) if as_bool("channels_last", channels_last) else batch


def convolve(
    x: Array,
    weight: Array,
    bias: Any,
    geometry: Geometry,
    is_batched: bool,
    channels_last: bool,
    out: Any,
    library: Library,
) -> Array:
    """`x` comes from `as_batch`. `out` and the result have the caller's axes, which the two flags tell."""
    biases = [] if bias is None else [operand("bias", bias)]
    if biases and biases[0].shape != geometry.dst[1:2]:
        raise ArgumentError(f"bias has shape {biases[0].shape}, but weight needs {geometry.dst[1:2]}")
    images, channels, *sizes = geometry.dst
    shape = (images, *sizes, channels) if channels_last else geometry.dst
    target = out = check_out(out, shape if is_batched else shape[1:], native(x.dtype))
    if out is not None:
        target = _from_last(out.reshape(shape)) if channels_last else out.reshape(shape)
    order = MemoryOrder((0, *range(2, x.ndim), 1)) if channels_last else MemoryOrder.of_images(x)
    y = _in_bands(x, weight, biases, geometry, order, target, library)
    y = _to_last(y) if channels_last else y
    return out if out is not None else y if is_batched else y[0]


def _in_bands(
    x: Array,
    weight: Array,
    biases: list[Array],
    geometry: Geometry,
    order: MemoryOrder,
    out: Array | None,
    library: Library,
) -> Array:
    """A large image goes a band at a time, since the copies in the kernel's layouts can be many times its size."""
    if bands := geometry.bands():
        y = apart(out, order.arrange(geometry.dst), native(x.dtype), x, weight, *biases)
        y = y if y is out else order.for_caller(y)
        for inputs, outputs, band in bands:
            _in_bands(x[inputs], weight, biases, band, order, y[outputs], library)
        return deliver(y, out, y.dtype)
    is_long = math.prod(weight.shape[1:]) > _LONGEST_SUM and not geometry.transposed
    is_native = is_bf16(x) and is_bf16(weight) and not is_long and computes_bf16(library)
    dtype, data_type = (x.dtype, "bf16") if is_native else (F32, "f32")

    def fill(source: Array, result: Array) -> None:
        slab = geometry if len(source) == len(x) else geometry.for_images(len(source))
        if not source.size:  # a sum of nothing, or of padding alone
            order.for_caller(result)[...] = biases[0].reshape(-1, *[1] * (x.ndim - 2)) if biases else 0
        elif is_long:
            order.for_caller(result)[...] = _in_stretches(order.for_caller(source), weight, biases, slab, library)
        else:
            is_plain = weight.flags.c_contiguous or geometry.groups > 1 or geometry.transposed
            weight_last = not is_plain and is_dense(_to_last(weight), dtype)
            plan = _plan(library, slab, data_type, not order.is_row_major, weight_last, bool(biases))
            plan.run(source, result, dense(_to_last(weight) if weight_last else weight, dtype), *map(dense, biases))

    needs_copies = not all(is_dense(order.for_plan(each), dtype) for each in (x, out) if each is not None)
    return compute(fill, x, geometry.dst, out, order, [weight, *biases], dtype=dtype, separable=[0] * needs_copies)


def _in_stretches(x: Array, weight: Array, biases: list[Array], geometry: Geometry, library: Library) -> Array:
    """Cut the longest axis of each filter into stretches, and add their convolutions in float64."""
    note_numpy("repair", "add the stretches of long sums")
    x = np.pad(x, [(0, 0), (0, 0), *zip(geometry.before, geometry.after, strict=True)])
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
            total += conv(part, filters, biases[0] if biases and not start else None, *settings, library=library)
    return total


def _geometry(src: Shape, weight: Shape, stride: Any, padding: Any, dilation: Any, groups: Any) -> Geometry:
    axes = len(weight) - 2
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


def _from_last(array: Array) -> Array:
    return array.transpose(0, -1, *range(1, array.ndim - 1))
