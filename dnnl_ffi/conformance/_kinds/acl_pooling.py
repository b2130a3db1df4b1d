"""What ACL's pooling should compute, and what each of its known defects does instead. Arrays are (N, C, H, W)."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from acl_ffi._problem import Axis, Problem
from dnnl_ffi._arrays import Array
from dnnl_ffi.conformance._kind import EPSILON, Allowance, Expected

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


def _area(problem: Problem, padding: bool) -> Array:
    return np.outer(_covered(problem.height, padding), _covered(problem.width, padding))


def _windows(problem: Problem, src: Array, outside: float) -> Array:
    """(N, C, rows, columns, taps)."""
    (rows, tall), (columns, wide) = ((_starts(axis), axis.size) for axis in (problem.height, problem.width))
    ys, xs = (rows[:, None] + np.arange(tall))[:, None, :, None], (columns[:, None] + np.arange(wide))[:, None, :]
    inside = (ys >= 0) & (ys < src.shape[2]) & (xs >= 0) & (xs < src.shape[3])
    taken = np.where(inside, src[:, :, ys.clip(0, src.shape[2] - 1), xs.clip(0, src.shape[3] - 1)], outside)
    return taken.reshape(*taken.shape[:4], -1)


def reference(problem: Problem, src: Array, padding_value: float = 0.0) -> dict[str, Expected]:
    """`padding_value` is the real number that an average counts for each element of padding."""
    real = src - problem.src_quantization.offset
    divisor, elements = _area(problem, not problem.exclude_padding), _area(problem, False)
    allowances = [Allowance("ACL: a window that holds no element has no defined result", elements == 0, unwritten=True)]
    error: Any = 0.0
    reason = "a maximum is one of its inputs"
    if problem.pool_type == "max":
        values = _windows(problem, real, -np.inf).max(-1)
        if not problem.quantized:
            lowest = np.finfo(problem.data_type.dtype).min
            allowances.append(Allowance("ACL: max pooling may drop NaN (max-not-finite)", np.isnan(values)))
            difference = "ACL: max pooling of a window of -inf may give the lowest finite number (max-not-finite)"
            allowances.append(Allowance(difference, values == -np.inf, lowest))
    else:
        power = 2 if problem.pool_type == "l2" else 1
        total = _windows(problem, real**power, 0.0).sum(-1) + padding_value * (divisor - elements)
        values = (total / divisor) ** (1 / power)
        error = 8 * (2.0**-11 if problem.data_type == "F16" else EPSILON) * np.abs(values)
        reason = "sums are exact; the reciprocal of the divisor, and the root, take a few roundings"
    if problem.quantized:
        ratio = float(np.float32(problem.src_quantization.scale) / np.float32(problem.dst_quantization.scale))
        values, reason = values * ratio + problem.dst_quantization.offset, _STEPS
        error = (problem.pool_type != "max") + (problem.src_quantization != problem.dst_quantization)
    expected = {"dst": Expected(values, error, reason, allowances)}
    return expected | ({"indices": _indices(problem, src, allowances[0])} if problem.indices else {})


def _indices(problem: Problem, src: Array, empty: Allowance) -> Expected:
    """The offset of a maximum within its image, in the image's own layout."""
    _, channels, height, width = src.shape
    offsets: Array = np.arange(channels * height * width, dtype=np.float64)
    if problem.layout == "NHWC":
        offsets = offsets.reshape(height, width, channels).transpose(2, 0, 1)
    places = _windows(problem, np.broadcast_to(offsets.reshape(src.shape[1:]), src.shape), 0.0)
    taps = _windows(problem, src, -np.inf)
    first = np.take_along_axis(places, taps.argmax(-1)[..., None], -1)[..., 0]
    ties = [
        Allowance("ACL: of equal maxima, an index may name any", taps[..., tap] == taps.max(-1), places[..., tap])
        for tap in range(taps.shape[-1])
    ]
    return Expected(first, reason="an index is exact", allowances=[empty, *ties])


def _anything(expected: Expected, where: Any) -> Expected:
    return expected._replace(allowances=[*expected.allowances, Allowance("", where, unwritten=True)])


def _reaches_outside(axis: Axis, padding: bool) -> Array:
    return np.asarray(_covered(axis, padding) < axis.size)


def _edges(problem: Problem, padding: bool) -> Array:
    return np.asarray(_reaches_outside(problem.height, padding)[:, None] | _reaches_outside(problem.width, padding))


@dataclasses.dataclass(frozen=True)
class Failure:
    """What a model of a defect may look at."""

    problem: Problem
    src: Array
    got: dict[str, Array]
    before: dict[str, Array]
    first_part: Any
    """A mask of the outputs in the first part of a split window."""


def _padding_as_element_zero(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    return reference(failure.problem, failure.src, -failure.problem.src_quantization.offset)


def _wide_stride(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    unwritten = Allowance("", values=failure.before["dst"])
    return {"dst": expected["dst"]._replace(allowances=[*expected["dst"].allowances, unwritten])}


def _indices_at_edges(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    return {
        "dst": _anything(expected["dst"], _edges(failure.problem, False)),
        "indices": _anything(expected["indices"], True),
    }


def _overhang(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    return {role: _anything(each, _edges(failure.problem, True)) for role, each in expected.items()}


def _split_image(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    return {role: _anything(each, ~failure.first_part) for role, each in expected.items()}


def _rounded_early(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    """The average is first rounded to a whole step of the source."""
    return {"dst": expected["dst"]._replace(error=expected["dst"].error + failure.problem.scale_ratio)}


def _drift(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    """Each term of the sum rounds once."""
    taps = failure.problem.height.size * failure.problem.width.size
    return {"dst": expected["dst"]._replace(error=taps * EPSILON * np.abs(expected["dst"].values))}


def _half_precision(failure: Failure, expected: dict[str, Expected]) -> dict[str, Expected]:
    problem, dst = failure.problem, expected["dst"]
    stalls = np.abs(dst.values) ** (2 if problem.pool_type == "l2" else 1) * _area(problem, False) > 2048
    where = _edges(problem, False) & (dst.values < 0) if problem.pool_type == "max" else stalls | (dst.values == 0)
    return expected | {"dst": _anything(dst, where)}


# By defect id, from what is expected to what a build that has the defect may give.
MODELS: dict[str, Callable[[Failure, dict[str, Expected]], dict[str, Expected]]] = {
    "quantized-average-padding": _padding_as_element_zero,
    "quantized-wide-stride": _wide_stride,
    "indices-at-edges": _indices_at_edges,
    "ceil-overhang": _overhang,
    "nhwc-split-image": _split_image,
    "extreme-quantization": _rounded_early,
    "requantized-small-average": _rounded_early,
    "endless-sum": _drift,
    "long-sum": _drift,
    "f16-kernels": _half_precision,
}
SIGNALS = {"empty-window": "SIGSEGV", "nhwc-huge-window": "SIGSEGV"}
