"""Plans see an array with its axes in the order of memory, so that a transposed array needs no copy."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_ffi._core.arrays import Array


class MemoryOrder:
    """The caller's axes, from the outermost in memory to the innermost."""

    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(axes)
        self.is_row_major = list(axes) == sorted(axes)
        self._back = tuple(self.axes.index(axis) for axis in range(len(axes)))

    def arrange(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self.axes)

    def for_plan(self, array: Array) -> Array:
        return array if self.is_row_major else array.transpose(self.axes)

    def for_caller(self, array: Array) -> Array:
        return array if self.is_row_major else array.transpose(self._back)
