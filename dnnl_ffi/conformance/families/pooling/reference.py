"""What oneDNN's pooling computes, from the formulas in its guide."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import EPSILON, LARGEST, Allowance, Arrays, Expected
from dnnl_ffi.conformance.families.shared.post_ops import finish

_DIVISION = "sums are exact; dividing, or multiplying by a rounded reciprocal, rounds at most 3 times"


class Tap(NamedTuple):
    """One position in the window, along one axis."""

    number: int
    outputs: slice
    """Those for which it lies inside src."""
    elements: slice
    """What it reads for them."""


class Windows(NamedTuple):
    """Which elements of src go into which output."""

    sizes: Sequence[int]
    """How many outputs there are along each spatial axis."""
    axes: Sequence[Sequence[Tap]]
    counts: Sequence[Array]
    """For each axis, how many taps an average that excludes padding counts for each output."""

    def taps(self) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
        """In row-major order: each tap's numbers, and its indices into dst and into src."""
        for taps in itertools.product(*self.axes):
            numbers, outputs, elements = zip(*taps, strict=True)
            yield numbers, (..., *outputs), (..., *elements)

    def fold(self, src: Array, combine: Any, start: float) -> Array:
        result = np.full((*src.shape[:2], *self.sizes), start)
        for _, outputs, elements in self.taps():
            result[outputs] = combine(result[outputs], src[elements])
        return result

    def area(self) -> Any:
        return math.prod(np.ix_(*self.counts))

    def divisor(self, problem: Problem) -> Any:
        return math.prod(problem.kernel) if problem.algorithm == "pooling_avg_include_padding" else self.area()


def windows_of(problem: Problem) -> Windows:
    sizes, axes, counts = problem.dst.dims[2:], [], []
    for axis, (size, outputs) in enumerate(zip(problem.src.dims[2:], sizes, strict=True)):
        stride, taps, count = problem.strides[axis], [], np.zeros(outputs)
        for number in range(problem.kernel[axis]):
            offset = number * (problem.dilation[axis] + 1) - problem.padding_l[axis]
            first, end = max(0, -(offset // stride)), min(outputs, (size - 1 - offset) // stride + 1)
            if first < end:
                elements = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
                taps.append(Tap(number, slice(first, end), elements))
                count[first:end] += 1
        axes.append(taps)
        counts.append(count)
    return Windows(sizes, axes, counts)


def forward(problem: Problem, src: Array, windows: Windows) -> Expected:
    """Before any post-op."""
    if problem.algorithm != "pooling_max":
        mean = windows.fold(src, np.add, 0.0) / windows.divisor(problem)
        return Expected(mean, 3 * EPSILON * np.abs(mean), _DIVISION)
    largest = windows.fold(src, np.maximum, -np.inf)
    allowances = [Allowance("max pooling drops NaN", np.isnan(largest))]
    if problem.src.data_type in LARGEST:
        difference = "max pooling of a window of -inf gives the lowest finite number"
        allowances.append(Allowance(difference, largest == -np.inf, -LARGEST[problem.src.data_type]))
    return Expected(largest, reason="a maximum is one of its inputs", allowances=allowances)


def winners(problem: Problem, src: Array) -> Array:
    """For each output, which tap of its window is the first to hold the maximum, counted in row-major order."""
    windows = windows_of(problem)
    largest = windows.fold(src, np.maximum, -np.inf)
    found = np.full(largest.shape, -1)
    for numbers, outputs, elements in windows.taps():
        first = (found[outputs] < 0) & (src[elements] == largest[outputs])
        found[outputs][first] = np.ravel_multi_index(numbers, problem.kernel)
    return found


def backward(problem: Problem, diff_dst: Array, windows: Windows, winners: Array | None) -> Expected:
    """An average has no `winners`."""
    diff_src, magnitude = np.zeros((2, *problem.src.dims))
    if winners is not None:
        for numbers, outputs, elements in windows.taps():
            wins = winners[outputs] == np.ravel_multi_index(numbers, problem.kernel)
            diff_src[elements] += np.where(wins, diff_dst[outputs], 0)
        return Expected(diff_src)
    share = diff_dst / windows.divisor(problem)
    for _, outputs, elements in windows.taps():
        diff_src[elements] += share[outputs]
        magnitude[elements] += np.abs(share[outputs])
    shares = math.prod(
        -(-k // s) if d == 0 else k for k, s, d in zip(problem.kernel, problem.strides, problem.dilation, strict=True)
    )
    rounding = {"bf16": 2.0**-8, "f16": 2.0**-11}.get(problem.diff_src.data_type, EPSILON)
    reason = "each window's share is rounded twice, and once more as it is added in the type of diff_src"
    return Expected(diff_src, (shares + 2) * rounding * magnitude, reason)


def pooled(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    """The output of a forward problem, or the gradient of a backward one."""
    src, windows = inputs["src"], windows_of(problem)
    if problem.prop_kind == "backward":
        found = winners(problem, src) if problem.algorithm == "pooling_max" else None
        return {"diff_src": backward(problem, inputs["diff_dst"], windows, found)}
    dst = forward(problem, src, windows)
    empty = Allowance("pooling: a window that holds only padding has no defined result", windows.area() == 0)
    return {"dst": finish(problem, inputs, dst._replace(allowances=[empty, *dst.allowances]))}
