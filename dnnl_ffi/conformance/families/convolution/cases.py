"""Convolution and deconvolution, forward and backward."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.convolution.reference import Correlation
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family
from dnnl_ffi.conformance.families.shared import weighted as _weighted
from dnnl_ffi.conformance.families.shared.draws import draw_float_fill, plain_layouts

_CHANNELS = (1, 3, 4, 8, 8, 9, 16, 16, 17, 32, 35)


def _draw(family: str, draw: Draw) -> Case:
    rank, backward = draw.pick(1, 2, 2, 2, 3), draw.pick(None, None, None, None, "Data", "Weights")
    types = _weighted.draw_types(draw, bool(backward))
    shape = draw.pick("dense", "dense", "dense", "pointwise", "grouped", "depthwise")
    if shape == "depthwise":
        groups, outputs, inputs = draw.pick(3, 8, 16, 19, 32), 1, 1
    elif shape == "grouped":
        groups, outputs, inputs = draw.pick(1, 2, 3), draw.pick(*_CHANNELS[:-2]), draw.pick(*_CHANNELS[:-2])
    else:
        groups, outputs, inputs = 0, draw.pick(*_CHANNELS), draw.pick(*_CHANNELS)
    dilated = draw.chance(0.25)
    axes = [_axis(draw, rank, shape == "pointwise", dilated, family == "Deconvolution") for _ in range(rank)]
    sizes, results, kernel, strides, dilation, left, right = zip(*axes, strict=True)
    batch, channels = draw.pick(1, 1, 2, 3), max(groups, 1) * outputs
    plain, channels_last = plain_layouts(rank + 2)
    layout = draw.pick("any", "any", "any", channels_last, channels_last, plain)
    weights = (*([groups] if groups else []), outputs, inputs, *kernel)
    tensors = {
        "src": Tensor((batch, max(groups, 1) * inputs, *sizes), types.src, layout),
        "weights": Tensor(weights, types.weights, "any" if draw.chance(0.9) else None),
        "dst": Tensor((batch, channels, *results), types.dst, layout),
    }
    if draw.chance(0.5):
        tensors["bias"] = Tensor((channels,), types.bias)
    settings = {"strides": strides, "dilation": dilation, "padding_l": left, "padding_r": right}
    if backward:
        fill = draw_float_fill(draw, types.src)
        return Case(f"{family}Forward", tensors, settings, backward=f"{family}Backward{backward}", fill=fill)
    channel_axes = (0, 1) if groups else (0,)
    attributes, fill = _weighted.draw_attributes(
        draw, types, tensors["dst"].dims, channel_axes, channels, ("src", "dst")
    )
    return Case(f"{family}Forward", tensors, settings, attributes, fill=fill)


def _axis(draw: Draw, rank: int, pointwise: bool, dilated: bool, transposed: bool) -> tuple[int, ...]:
    """The sizes of src and dst, then kernel, stride, dilation and both paddings."""
    while True:
        size = draw.integer(1, (36, 11, 5)[rank - 1])
        kernel = 1 if pointwise else draw.pick(1, 2, 3, 3, 3, 5 if rank < 3 else 2)
        stride, dilation = draw.pick(1, 1, 1, 2, 2, 3), draw.integer(0, 2) if dilated else 0
        span = (kernel - 1) * (dilation + 1) + 1
        left, right = draw.pick((0, 0), (span // 2,) * 2, (draw.integer(0, span - 1), draw.integer(0, span - 1)))
        spare = left + right - span
        result = (size - 1) * stride - spare if transposed else (size + spare) // stride + 1
        if result > 0:
            return size, result, kernel, stride, dilation, left, right


def _corners(suite: str) -> Iterator[Case]:
    def case(src: tuple[int, ...], weights: tuple[int, ...], backward: str | None = None, **settings: object) -> Case:
        tensors = {"src": Tensor(src, "f32", "any"), "weights": Tensor(weights, "f32", "any")}
        return Case("ConvolutionForward", tensors, settings, backward=backward and f"ConvolutionBackward{backward}")

    largest = {
        "src": Tensor((1, 4, 1, 1), "u8", "any"),
        "weights": Tensor((1, 4, 1, 1), "s8", "any"),
        "dst": Tensor((1, 1, 1, 1), "s32", "any"),
    }
    yield Case("ConvolutionForward", largest, fill="extreme")
    yield case((0, 8, 5, 5), (8, 8, 3, 3))
    for algorithm in ("auto", "winograd"):
        yield case((2, 32, 10, 10), (32, 32, 3, 3), padding_l=1, algorithm=algorithm)
    for backward in () if suite == "smoke" else (None, "Data", "Weights"):  # layers of real networks
        yield case((1, 3, 64, 64), (64, 3, 7, 7), backward, strides=2, padding_l=3)
        yield case((1, 64, 14, 14), (64, 64, 3, 3), backward, padding_l=1)
        yield case((2, 256, 14, 14), (128, 256, 1, 1), backward, strides=2)
        yield case((2, 96, 28, 28), (96, 1, 1, 3, 3), backward, strides=2, padding_l=1)


def _reference(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    src, dst, dims = problem.src.dims, problem.dst.dims, problem.weights.dims
    grouped = dims if len(dims) > len(src) else (1, *dims)
    geometry = problem.strides, problem.dilation, problem.padding_l
    transposed = problem.family == "deconvolution"
    # A deconvolution is the gradient for the input of a convolution whose channels are the other way round.
    if transposed:
        correlation = Correlation(dst, (grouped[0], grouped[2], grouped[1], *grouped[3:]), src, *geometry)
    else:
        correlation = Correlation(src, grouped, dst, *geometry)

    def forward(x: Array, w: Array) -> Array:
        w = w.reshape(grouped)
        return correlation.x_gradient(x, w.swapaxes(1, 2)) if transposed else correlation.forward(x, w)

    def for_src(dy: Array, w: Array) -> Array:
        w = w.reshape(grouped)
        return correlation.forward(dy, w.swapaxes(1, 2)) if transposed else correlation.x_gradient(dy, w)

    def for_weights(x: Array, dy: Array) -> Array:
        return correlation.w_gradient(dy, x).swapaxes(1, 2) if transposed else correlation.w_gradient(x, dy)

    if problem.prop_kind == "backward":
        return _weighted.backward(problem, inputs, for_src, for_weights)
    place = functools.partial(_weighted.per_channel, problem)
    return _weighted.forward(problem, inputs, forward, math.prod(grouped[2:]), place)


FAMILIES = (
    Family(
        name="convolution",
        draw=functools.partial(_draw, "Convolution"),
        counts=(50, 1000, 8000),
        corners=_corners,
        fill=_weighted.fill,
        documented=_weighted.DOCUMENTED,
        reference=_reference,
    ),
    Family(
        name="deconvolution",
        draw=functools.partial(_draw, "Deconvolution"),
        counts=(20, 400, 3000),
        fill=_weighted.fill,
        documented=_weighted.DOCUMENTED,
        reference=_reference,
    ),
)
