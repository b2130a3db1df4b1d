"""Samples of pooling, its gradient and convolution. Arrays are (N, C, *spatial), in any memory order."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._check.samples import LARGEST, Points, Sample, extreme, gather, sample_points, spread, summed
from dnnl_ffi.functional._plans.pooling.geometry import Axis


def pooling(x: Array, axes: Sequence[Axis], algorithm: str, with_taps: bool = False) -> list[Sample]:
    """A sample of the result and, `with_taps`, one of the row-major position of each window's first maximum."""
    points = _window_points(x.shape[:2], axes)
    image, channel, *outputs = points
    windows, inside = gather(x, [image, channel, *map(_taps, axes, outputs)])
    if algorithm == "max":
        maxima = extreme(points, windows, "max", inside)
        if not with_taps:
            return [maxima]
        taps = np.where(inside, windows, -np.inf).reshape(len(windows), -1).argmax(1)
        return [maxima, maxima._replace(values=taps)]
    counts = math.prod(axis.counted_taps(along, algorithm) for axis, along in zip(axes, outputs, strict=True))
    means = summed(points, np.where(inside, windows, 0).astype(np.float64), 1 / counts)
    return [means._replace(tolerance=means.tolerance + 0.5 * (x.dtype.kind in "iu"))]


def pooling_gradient(x: Array, grad: Array, axes: Sequence[Axis], algorithm: str) -> Sample:
    """Each point gets a share from the windows of which it is a tap: at most one window for each tap."""
    points = sample_points(x.shape, math.prod(2 * axis.kernel - 1 for axis in axes))
    image, channel, *inputs = points
    outputs = list(map(_windows_with, axes, inputs))
    shares, exists = gather(grad, [image, channel, *outputs])
    shares = np.where(exists, shares, 0).astype(np.float64)[:, 0, 0]
    if algorithm == "max":
        wins, is_ordinary = _first_maxima(x, points, axes)
        sample = summed(points, np.where(wins, shares, 0))
        return sample._replace(tolerance=np.where(is_ordinary, sample.tolerance, np.inf))
    counts = [axis.counted_taps(along, algorithm) for axis, along in zip(axes, outputs, strict=True)]
    return summed(points, shares / np.maximum(functools.reduce(np.multiply, spread(counts)), 1))


def convolution(x: Array, weight: Array, bias: Array | None, axes: Sequence[Axis]) -> Sample:
    features, channels = weight.shape[:2]
    points = _window_points((len(x), features), axes, channels)
    image, feature, *outputs = points
    group = feature // (features * channels // x.shape[1])
    patches, inside = gather(x, [image, group[:, None] * channels + np.arange(channels), *map(_taps, axes, outputs)])
    return _weighted_sum(points, patches, inside, weight[feature], bias)


def transposed_convolution(x: Array, weight: Array, bias: Array | None, axes: Sequence[Axis], groups: int) -> Sample:
    """`axes` are those of the convolution from the result to `x`. The weights are (C, O / groups, *kernel)."""
    channels, features = len(weight) // groups, weight.shape[1]
    points = sample_points((len(x), groups * features, *(axis.size for axis in axes)), channels * weight[0, 0].size)
    image, feature, *positions = points
    sources = (feature // features)[:, None] * channels + np.arange(channels)
    patches, inside = gather(x, [image, sources, *map(_windows_with, axes, positions)])
    return _weighted_sum(points, patches, inside, weight[sources, (feature % features)[:, None]], bias)


def _weighted_sum(points: Points, patches: Array, inside: Array, filters: Array, bias: Array | None) -> Sample:
    terms = np.multiply(np.where(inside, patches, 0)[:, 0], filters, dtype=np.float64).reshape(len(filters), -1)
    sample = summed(points, terms if bias is None else np.column_stack([terms, bias[points[1]]]))
    # Some kernels multiply the padding by a weight that is not finite, and others skip it.
    return sample._replace(
        tolerance=np.where(np.isfinite(filters.reshape(terms.shape)).all(1), sample.tolerance, np.inf)
    )


def _window_points(leading: Sequence[int], axes: Sequence[Axis], channels: int = 1) -> Points:
    terms = channels * math.prod(axis.kernel for axis in axes)
    return sample_points((*leading, *(axis.outputs for axis in axes)), terms)


def _taps(axis: Axis, outputs: Array) -> Array:
    """The input positions that each output reads, padding included."""
    return np.asarray(outputs[:, None] * axis.stride - axis.before + np.arange(axis.kernel) * axis.dilation)


def _windows_with(axis: Axis, inputs: Array) -> Array:
    """For each input position and tap, the output whose window has it as that tap, or -1."""
    output, rest = np.divmod(inputs[:, None] + axis.before - np.arange(axis.kernel) * axis.dilation, axis.stride)
    return np.where(rest == 0, output, -1)


def _first_maxima(x: Array, points: Points, axes: Sequence[Axis]) -> tuple[Array, Array]:
    """For each point and tap, whether the point wins the window in which it is that tap.

    Also, for each point, whether those windows are free of the values that need repair.
    """
    image, channel, *inputs = points
    around = [at[:, None] + np.arange(1 - a.kernel, a.kernel) * a.dilation for a, at in zip(axes, inputs, strict=True)]
    block, inside = gather(x, [image, channel, *around])
    others = np.where(inside, block, -np.inf).reshape(len(image), -1)
    centre = others.shape[1] // 2
    own = others[:, centre, None]
    rivals = np.where(np.arange(others.shape[1]) < centre, others >= own, others > own).reshape(block[:, 0, 0].shape)
    for number, axis in enumerate(axes, 1):  # count the rivals in each window, by differences of running totals
        totals = np.cumsum(rivals, number).swapaxes(0, number)
        totals[axis.kernel :] -= totals[: axis.kernel - 1].copy()
        rivals = totals[axis.kernel - 1 :][::-1].swapaxes(0, number)
    is_ordinary = (np.where(inside, np.abs(block), 0) < LARGEST).reshape(len(image), -1).all(1)
    return rivals == 0, np.asarray(is_ordinary)
