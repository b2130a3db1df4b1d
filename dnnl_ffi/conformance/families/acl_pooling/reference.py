"""What ACL's pooling should compute. A tap is one position within the window."""

import numpy as np

from acl_ffi.operators.pooling.problem import Axis, Problem
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.family import EPSILON, EPSILON_16_BIT, Allowance, Arrays, Expected, Outputs, Values

_STEPS = "ACL's 8-bit kernels round in their own ways: its own tests allow 1 step, and requantizing rounds again"


def _starts(axis: Axis) -> Array:
    """Where each window starts in src."""
    room = axis.before + axis.length + axis.after - axis.size
    return np.arange((-(-room // axis.stride) if axis.ceil else room // axis.stride) + 1) * axis.stride - axis.before


def _covered(axis: Axis, padding: bool) -> Array:
    """How many elements each window covers, with or without those of the padding."""
    low, high = (-axis.before, axis.length + axis.after) if padding else (0, axis.length)
    return np.asarray(np.maximum(np.minimum(_starts(axis) + axis.size, high) - np.maximum(_starts(axis), low), 0))


def area(problem: Problem, padding: bool) -> Array:
    return np.outer(_covered(problem.height, padding), _covered(problem.width, padding))


def positions(problem: Problem) -> tuple[Array, Array]:
    """The row and the column of src for each output and tap, in the shapes (rows, 1, taps) and (columns, taps)."""
    ys, xs = np.indices(problem.pool_size).reshape(2, -1)
    return _starts(problem.height)[:, None, None] + ys, _starts(problem.width)[:, None] + xs


def inside(problem: Problem) -> Array:
    """Whether a tap lies inside src, in the shape (rows, columns, taps)."""
    ys, xs = positions(problem)
    return (ys >= 0) & (ys < problem.height.length) & (xs >= 0) & (xs < problem.width.length)


def windows(problem: Problem, src: Array, outside: Values | None = None) -> Array:
    """Each tap's value, as (N, C, rows, columns, taps). Outside src it is `outside`, or else the nearest element."""
    ys, xs = positions(problem)
    nearest = src[:, :, ys.clip(0, src.shape[2] - 1), xs.clip(0, src.shape[3] - 1)]
    return nearest if outside is None else np.where(inside(problem), nearest, outside)


def neutral(problem: Problem) -> float:
    """The value of an element that changes no result."""
    return -np.inf if problem.pool_type == "max" else problem.src_quantization.offset


def pooling(problem: Problem, inputs: Arrays) -> Outputs:
    src = inputs["src"]
    dst = pooled(problem, windows(problem, src, neutral(problem)))
    return {"dst": dst} | ({"indices": _indices(problem, src, dst.allowances[0])} if problem.indices else {})


def pooled(problem: Problem, taps: Array) -> Expected:
    """dst, from the `windows` of src."""
    real = taps - problem.src_quantization.offset
    divisor, elements = area(problem, not problem.exclude_padding), area(problem, False)
    allowances = [Allowance("ACL: a window that holds no element has no defined result", elements == 0, unwritten=True)]
    error: Values = 0.0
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
        error = 8 * (EPSILON_16_BIT["f16"] if problem.data_type == "F16" else EPSILON) * np.abs(values)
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
    """For each window, the entry of `places` that belongs to its largest tap."""
    places = np.broadcast_to(places, taps.shape).astype(np.float64)
    first = np.take_along_axis(places, taps.argmax(-1)[..., None], -1)[..., 0]
    ties = [
        Allowance("ACL: of equal maxima, an index may name any", taps[..., tap] == taps.max(-1), places[..., tap])
        for tap in range(taps.shape[-1])
    ]
    return Expected(first, reason="an index is exact", allowances=ties)
