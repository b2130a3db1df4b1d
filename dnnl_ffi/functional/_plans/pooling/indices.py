"""PyTorch's indices of the maxima, from the taps that oneDNN leaves in its workspace."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._operands import deliver, destination
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.pooling.geometry import Axis
from dnnl_ffi.functional._plans.pooling.slabs import Slab
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.plan import note_numpy


def write_indices(out: Array, taps: Array, slab: Slab, axes: Sequence[Axis]) -> None:
    """Each of the slab's windows' first position in the whole plane of `axes`, plus its tap's distance."""
    note_numpy("repair", "turn taps into indices")
    result, units, width = destination(out, out.shape, out.dtype), slab.problem.units, slab.problem.width
    indices, taps = result.reshape(units, -1, width), taps.reshape(units, -1, width)
    dtype = np.int32 if math.prod(axis.before + axis.size + axis.span for axis in axes) < 2**30 else np.int64
    starts: Array = np.zeros((), dtype)
    for axis, outputs in zip(axes, slab.outputs[1 if slab.problem.channels_last else 2 :], strict=False):
        along = np.arange(outputs.start, outputs.stop) * axis.stride - axis.before
        starts = np.add.outer(starts * axis.size, along.astype(dtype))
    for row, height in pieces(starts.size, Tuning.index_elements // width):
        # NumPy broadcasts slowly along a short last axis.
        these = starts.reshape(-1, 1)[row : row + height].repeat(width, axis=1)
        for first, count in pieces(units, Tuning.index_elements // these.size):
            part = slice(first, first + count), slice(row, row + height)
            indices[part] = _distances(taps[part], axes, dtype) + these
    deliver(result, out, out.dtype)


def _distances(taps: Array, axes: Sequence[Axis], dtype: Any) -> Array:
    """The distance of each tap from the start of its window. Computing it is twice as fast as looking it up."""
    distances: Array = np.multiply(taps, axes[-1].dilation, dtype=dtype)
    step = 1
    for outer, inner in reversed(list(itertools.pairwise(axes))):
        taps = taps // taps.dtype.type(inner.kernel)  # how often the count has passed a whole kernel along `inner`
        carry = step * (inner.size * outer.dilation - inner.kernel * inner.dilation)
        distances += np.multiply(taps, carry, dtype=dtype)
        step *= inner.size
    return distances
