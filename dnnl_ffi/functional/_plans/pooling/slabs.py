"""Cut a pooling into slabs: smaller poolings, each of a box of the array. This is what bounds a call's memory."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi.functional._operands import dense
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.pooling.geometry import Axis, Pooling
from dnnl_ffi.functional.plan import note_numpy

BLOCK = 16  # planes, which the widest kernels take at once


class Slab(NamedTuple):
    """The slices index arrays whose axes are in the order of memory."""

    problem: Pooling
    inputs: tuple[slice, ...]
    outputs: tuple[slice, ...]
    owned: tuple[slice, ...]  # the part of its own inputs for which it has the whole gradient, and no other slab has


class Stack(NamedTuple):
    """Slabs of one geometry, which are pooled together as a batch."""

    slabs: list[Slab]

    @property
    def problem(self) -> Pooling:
        each = self.slabs[0].problem
        return each._replace(batch=each.batch * len(self.slabs))

    def gather(self, array: Array, dtype: np.dtype[Any], *, outputs: bool = False) -> Array:
        """The slabs' inputs, or their outputs, as one dense array."""
        parts = [array[slab.outputs if outputs else slab.inputs] for slab in self.slabs]
        if len(parts) == 1:
            return dense(parts[0], dtype)
        note_numpy("copy", "stack strips of the planes")
        return np.concatenate(parts, out=self.room(parts[0], dtype), casting="unsafe")

    def room(self, first: Array, dtype: np.dtype[Any]) -> Array:
        """A new array for the whole stack, given the part of the first slab."""
        return new_array((len(first) * len(self.slabs), *first.shape[1:]), dtype)

    def split(self, array: Array) -> Iterable[tuple[Slab, Array]]:
        return zip(self.slabs, np.split(array, len(self.slabs)) if self.slabs[1:] else [array], strict=True)


def stacks_of(slabs: list[Slab], planes: int) -> list[Stack]:
    """Stacks of up to so many planes."""
    alike = collections.defaultdict(list)
    for slab in slabs:
        alike[slab.problem].append(slab)
    return [
        Stack(group[first : first + count])
        for problem, group in alike.items()
        for first, count in pieces(len(group), planes // problem.units, max(8 // problem.units, 1))
    ]


def slabs_of(problem: Pooling, size: int, *, backward: bool = False, contiguous: bool = False) -> list[Slab]:
    """Slabs of about `size` bytes of padded input, cut along the outermost axes.

    For `backward`, each has every window that reads the inputs that it owns. A `contiguous` slab may be larger.
    """
    batch, channels = (Axis(count, 1, 1, 1, 0, 0, count) for count in (problem.batch, problem.channels))
    axes = [batch, *problem.axes, channels] if problem.channels_last else [batch, channels, *problem.axes]
    multiples = {} if problem.channels_last else {0: BLOCK // math.gcd(BLOCK, problem.channels), 1: BLOCK}
    elements = size // (problem.item_bytes if contiguous else 4)
    extents, cuts, overlaps = [axis.extent for axis in axes], [], False
    for index, axis in enumerate(axes):
        count, total, multiple = axis.outputs, math.prod(extents), multiples.get(index, 1)
        if total > elements * (1.5 if overlaps else 1) and not (overlaps and contiguous):
            # What two slabs share is read twice, so a slab should be a few times as long as that.
            shortest = max(3 * (axis.span - axis.stride) // axis.stride, 1)
            count = max((elements * axis.extent // total - axis.span) // axis.stride + 1, shortest)
            extents[index] = min((count - 1) * axis.stride + max(axis.span, axis.stride), axis.extent)
            overlaps = overlaps or extents[index] > 1
        if multiple > count:  # narrower kernels take half a block
            multiple = max(multiple // 2, 1)
        parts = pieces(axis.outputs, count, multiple if multiple <= count < axis.outputs else 1)
        cuts.append([_part(axis, first, first + length, backward) for first, length in parts])
    return [_slab(problem, *zip(*parts, strict=True)) for parts in itertools.product(*cuts)]


def _part(axis: Axis, first: int, stop: int, backward: bool) -> tuple[Axis, slice, slice, slice]:
    """It owns the inputs from the start of the `first` window to the start of the one at `stop`."""

    def position(window: int, offset: int = 0) -> int:
        return min(max(window * axis.stride - axis.before + offset, 0), axis.size)

    start = max(first - (axis.span - 1) // axis.stride, 0) if backward else first
    end_of_owned = axis.size if stop == axis.outputs else position(stop)
    low, high = position(start), max(position(stop - 1, axis.span), end_of_owned)
    before, after = max(axis.before - start * axis.stride, 0), axis.after if high == axis.size else 0
    part = axis._replace(size=high - low, before=before, after=after, outputs=stop - start)
    return part, slice(low, high), slice(start, stop), slice(position(first) - low, end_of_owned - low)


def _slab(problem: Pooling, axes: tuple[Axis, ...], *slices: tuple[slice, ...]) -> Slab:
    channels, spatial = (axes[-1], axes[1:-1]) if problem.channels_last else (axes[1], axes[2:])
    return Slab(problem._replace(batch=axes[0].size, channels=channels.size, axes=spatial), *slices)
