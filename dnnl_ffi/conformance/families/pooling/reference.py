"""What pooling computes, from the formulas in oneDNN's guide."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Pooling
from dnnl_ffi.conformance.families.family import (
    EPSILON,
    EPSILON_16_BIT,
    LARGEST,
    Allowance,
    Arrays,
    Expected,
    Outputs,
    Values,
)
from dnnl_ffi.conformance.families.shared.post_ops import after_post_ops
from dnnl_ffi.conformance.families.shared.windows import Tap, axis_taps, window_taps

_DIVISION = "sums are exact; dividing, or multiplying by a rounded reciprocal, rounds at most 3 times"


class Windows(NamedTuple):
    """Which elements of src go into which output. Both fields have one entry for each spatial axis."""

    axes: Sequence[Sequence[Tap]]
    counts: Sequence[Array]
    """For each output, how many taps lie inside src."""

    def fold(self, src: Array, combine: np.ufunc, start: float) -> Array:
        result = np.full((*src.shape[:2], *map(len, self.counts)), start)
        for _, outputs, elements in window_taps(self.axes):
            result[outputs] = combine(result[outputs], src[elements])
        return result

    def area(self) -> Array:
        return np.asarray(math.prod(np.ix_(*self.counts)))

    def divisor(self, problem: Pooling) -> Values:
        return math.prod(problem.kernel) if problem.algorithm == "pooling_avg_include_padding" else self.area()


def windows_of(problem: Pooling) -> Windows:
    sizes = problem.src.dims[2:], problem.dst.dims[2:], problem.kernel
    axes = list(map(axis_taps, *sizes, problem.strides, problem.dilation, problem.padding_l))
    counts = [np.zeros(outputs) for outputs in problem.dst.dims[2:]]
    for taps, count in zip(axes, counts, strict=True):
        for tap in taps:
            count[tap.outputs] += 1
    return Windows(axes, counts)


def pooling(problem: Pooling, inputs: Arrays) -> Outputs:
    src, windows = inputs["src"], windows_of(problem)
    if problem.prop_kind == "backward":
        found = winners(problem, src) if problem.algorithm == "pooling_max" else None
        return {"diff_src": backward(problem, inputs["diff_dst"], windows, found)}
    dst = forward(problem, src, windows)
    empty = Allowance("pooling: a window that holds only padding has no defined result", windows.area() == 0)
    return after_post_ops(problem, inputs, dst._replace(allowances=[empty, *dst.allowances]))


def forward(problem: Pooling, src: Array, windows: Windows) -> Expected:
    """The result before any post-op."""
    if problem.algorithm != "pooling_max":
        mean = windows.fold(src, np.add, 0.0) / windows.divisor(problem)
        return Expected(mean, 3 * EPSILON * np.abs(mean), _DIVISION)
    largest = windows.fold(src, np.maximum, -np.inf)
    allowances = [Allowance("max pooling drops NaN", np.isnan(largest))]
    if problem.src.data_type in LARGEST:
        difference = "max pooling of a window of -inf gives the lowest finite number"
        allowances.append(Allowance(difference, largest == -np.inf, -LARGEST[problem.src.data_type]))
    return Expected(largest, reason="a maximum is one of its inputs", allowances=allowances)


def winners(problem: Pooling, src: Array) -> Array:
    """For each output, which tap of its window is the first to hold the maximum, counted in row-major order."""
    windows = windows_of(problem)
    largest = windows.fold(src, np.maximum, -np.inf)
    found = np.full(largest.shape, -1)
    for position, outputs, elements in window_taps(windows.axes):
        first = (found[outputs] < 0) & (src[elements] == largest[outputs])
        found[outputs][first] = np.ravel_multi_index(position, problem.kernel)
    return found


def backward(problem: Pooling, diff_dst: Array, windows: Windows, winners: Array | None) -> Expected:
    """For a maximum, the gradient goes to the `winners`. An average has none, and shares it out."""
    diff_src, magnitude = np.zeros((2, *problem.src.dims))
    if winners is not None:
        for position, outputs, elements in window_taps(windows.axes):
            wins = winners[outputs] == np.ravel_multi_index(position, problem.kernel)
            diff_src[elements] += np.where(wins, diff_dst[outputs], 0)
        return Expected(diff_src)
    share = diff_dst / windows.divisor(problem)
    for _, outputs, elements in window_taps(windows.axes):
        diff_src[elements] += share[outputs]
        magnitude[elements] += np.abs(share[outputs])
    geometry = zip(problem.kernel, problem.strides, problem.dilation, strict=True)
    shares = math.prod(kernel if dilation else math.ceil(kernel / stride) for kernel, stride, dilation in geometry)
    rounding = EPSILON_16_BIT.get(problem.diff_src.data_type, EPSILON)
    reason = "each window's share is rounded twice, and once more as it is added in the type of diff_src"
    return Expected(diff_src, (shares + 2) * rounding * magnitude, reason)
