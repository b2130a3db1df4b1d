"""What ACL's pooling should compute. Arrays are (N, C, H, W)."""

from __future__ import annotations

from typing import Any

import numpy as np

from acl_ffi.operators.pooling.problem import Axis, Problem
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.family import EPSILON, Allowance, Expected

_STEPS = "ACL's 8-bit kernels round in their own ways: its own tests allow 1 step, and requantizing rounds again"
_CONSTANT_FILLS = {"ones": 1.0, "tenths": float(np.float32(0.1))}


def fill(problem: Problem, name: str, rng: np.random.Generator) -> Array:
    shape = problem.batch, problem.channels, problem.height.length, problem.width.length
    if name in _CONSTANT_FILLS:
        return np.full(shape, _CONSTANT_FILLS[name])
    if name == "rising":
        return np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    if problem.quantized:
        limits = np.iinfo(problem.data_type.dtype)
        highest = {"bits": limits.min + 1, "negative": limits.min + 60}.get(name, limits.max)
        return rng.integers(limits.min, highest + 1, shape).astype(np.float64)
    values = rng.integers(-20, 0 if name == "negative" else 21, shape).astype(np.float64)
    if name == "special":
        return np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf, -np.inf], shape), values)
    return values


def _starts(axis: Axis) -> Array:
    room = axis.before + axis.length + axis.after - axis.size
    return np.arange((-(-room // axis.stride) if axis.ceil else room // axis.stride) + 1) * axis.stride - axis.before


def _covered(axis: Axis, padding: bool) -> Array:
    """How many elements each window has, of the input alone or with its padding."""
    low, high = (-axis.before, axis.length + axis.after) if padding else (0, axis.length)
    return np.asarray(np.maximum(np.minimum(_starts(axis) + axis.size, high) - np.maximum(_starts(axis), low), 0))


def area(problem: Problem, padding: bool) -> Array:
    return np.outer(_covered(problem.height, padding), _covered(problem.width, padding))


def positions(problem: Problem) -> tuple[Array, Array]:
    """The row and the column of src for each output and tap: (rows, 1, taps) and (columns, taps)."""
    ys, xs = np.indices(problem.pool_size).reshape(2, -1)
    return _starts(problem.height)[:, None, None] + ys, _starts(problem.width)[:, None] + xs


def inside(problem: Problem) -> Array:
    """(rows, columns, taps)."""
    ys, xs = positions(problem)
    return (ys >= 0) & (ys < problem.height.length) & (xs >= 0) & (xs < problem.width.length)


def windows(problem: Problem, src: Array, outside: Any = None) -> Array:
    """(N, C, rows, columns, taps). Taps `outside` src have this value, or by default the nearest element's."""
    ys, xs = positions(problem)
    nearest = src[:, :, ys.clip(0, src.shape[2] - 1), xs.clip(0, src.shape[3] - 1)]
    return nearest if outside is None else np.where(inside(problem), nearest, outside)


def neutral(problem: Problem) -> float:
    """An element that changes no result."""
    return -np.inf if problem.pool_type == "max" else problem.src_quantization.offset


def reference(problem: Problem, src: Array) -> dict[str, Expected]:
    dst = pooled(problem, windows(problem, src, neutral(problem)))
    return {"dst": dst} | ({"indices": _indices(problem, src, dst.allowances[0])} if problem.indices else {})


def pooled(problem: Problem, taps: Array) -> Expected:
    """dst, from the `windows` of src."""
    real = taps - problem.src_quantization.offset
    divisor, elements = area(problem, not problem.exclude_padding), area(problem, False)
    allowances = [Allowance("ACL: a window that holds no element has no defined result", elements == 0, unwritten=True)]
    error: Any = 0.0
    reason = "a maximum is one of its inputs"
    if problem.pool_type == "max":
        values = real.max(-1)
        if not problem.quantized:
            lowest = np.finfo(problem.data_type.dtype).min
            allowances.append(Allowance("ACL: max pooling may drop NaN (max-not-finite)", np.isnan(values)))
            difference = "ACL: max pooling of a window of -inf may give the lowest finite number (max-not-finite)"
            allowances.append(Allowance(difference, values == -np.inf, lowest))
    else:
        power = 2 if problem.pool_type == "l2" else 1
        values = ((real**power).sum(-1) / divisor) ** (1 / power)
        error = 8 * (2.0**-11 if problem.data_type == "F16" else EPSILON) * np.abs(values)
        reason = "sums are exact; the reciprocal of the divisor, and the root, take a few roundings"
    if problem.quantized:
        ratio = float(np.float32(problem.src_quantization.scale) / np.float32(problem.dst_quantization.scale))
        values, reason = values * ratio + problem.dst_quantization.offset, _STEPS
        error = (problem.pool_type != "max") + (problem.src_quantization != problem.dst_quantization)
    return Expected(values, error, reason, allowances)


def _indices(problem: Problem, src: Array, empty: Allowance) -> Expected:
    """The offset of a maximum within its image, in the image's own layout."""
    _, channels, height, width = src.shape
    offsets: Array = np.arange(channels * height * width, dtype=np.float64)
    if problem.layout == "NHWC":
        offsets = offsets.reshape(height, width, channels).transpose(2, 0, 1)
    places = windows(problem, np.broadcast_to(offsets.reshape(src.shape[1:]), src.shape), 0.0)
    indices = index_of_maximum(places, windows(problem, src, -np.inf))
    return indices._replace(allowances=[empty, *indices.allowances])


def index_of_maximum(places: Array, taps: Array) -> Expected:
    places = np.broadcast_to(places, taps.shape).astype(np.float64)
    first = np.take_along_axis(places, taps.argmax(-1)[..., None], -1)[..., 0]
    ties = [
        Allowance("ACL: of equal maxima, an index may name any", taps[..., tap] == taps.max(-1), places[..., tap])
        for tap in range(taps.shape[-1])
    ]
    return Expected(first, reason="an index is exact", allowances=ties)
