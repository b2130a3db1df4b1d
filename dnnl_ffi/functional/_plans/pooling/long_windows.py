"""Averages over windows so long that the kernels, which add one element at a time, would lose their last digits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._plans.pieces import pieces, stretch_of_sum
from dnnl_ffi.functional._plans.pooling.geometry import Axis, Pooling
from dnnl_ffi.functional.plan import note_numpy


def average_in_stretches(x: Array, problem: Pooling, average: Callable[[Array, Sequence[Axis]], Array]) -> Array:
    """Cut the windows into stretches along their longest axis, and add up the `average` of each in float64.

    `x` and the result are in the order of memory, and the arrays of `average` are (N, C, *spatial).
    """
    note_numpy("repair", "add the stretches of long sums")
    axes = list(problem.axes)
    reaches = [(axis.outputs - 1) * axis.stride + axis.span for axis in axes]
    padding = [(axis.before, max(end - axis.before - axis.size, 0)) for axis, end in zip(axes, reaches, strict=True)]
    x = np.pad((np.moveaxis(x, -1, 1) if problem.channels_last else x).astype(np.float32), [(0, 0), (0, 0), *padding])
    index = int(np.argmax([axis.kernel for axis in axes]))
    longest, total = axes[index], np.zeros(())
    for start, count in pieces(longest.kernel, stretch_of_sum(problem.taps) * longest.kernel // problem.taps):
        first, unread = start * longest.dilation, (longest.kernel - start - count) * longest.dilation
        part = [slice(end) for end in (*x.shape[:2], *reaches)]
        part[2 + index] = slice(first, reaches[index] - unread)
        axes[index] = longest._replace(kernel=count)
        with np.errstate(invalid="ignore"):
            total = total + average(x[tuple(part)], axes).astype(np.float64) * (problem.taps // longest.kernel * count)
    counts = [axis.counted_taps(np.arange(axis.outputs), problem.algorithm) for axis in problem.axes]
    y = np.asarray(total / functools.reduce(np.multiply.outer, counts))
    return np.moveaxis(y, 1, -1) if problem.channels_last else y
