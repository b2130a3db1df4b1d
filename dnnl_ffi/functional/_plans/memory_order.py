"""Plans see an array with its axes in the order of memory, so that a transposed array needs no copy."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from dnnl_ffi._core.arrays import Array


class MemoryOrder:
    """The caller's axes, from the outermost in memory to the innermost."""

    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(axes)
        self.is_row_major = list(axes) == sorted(axes)
        self._back = tuple(self.axes.index(axis) for axis in range(len(axes)))

    @staticmethod
    def of(array: Array) -> MemoryOrder:
        return by_strides(array.shape, array.strides)

    @staticmethod
    def of_images(array: Array) -> MemoryOrder:
        """The order of (N, C, *spatial) that needs the least copying: as it is, or with the channels last."""
        steps = [abs(stride) for size, stride in zip(array.shape[2:], array.strides[2:], strict=True) if size > 1]
        is_last = array.shape[1] > 1 and steps and abs(array.strides[1]) < min(steps)
        return MemoryOrder((0, *range(2, array.ndim), 1) if is_last else range(array.ndim))

    def arrange(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self.axes)

    def for_plan(self, array: Array) -> Array:
        return array if self.is_row_major else array.transpose(self.axes)

    def for_caller(self, array: Array) -> Array:
        return array if self.is_row_major else array.transpose(self._back)


@functools.lru_cache
def by_strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> MemoryOrder:
    order = sorted(range(len(shape)), key=lambda index: -abs(strides[index]))
    long_axes = [index for index in order if shape[index] > 1]  # the stride of any other axis means nothing
    return MemoryOrder(sorted(order) if long_axes == sorted(long_axes) else order)
