"""Where the elements of a tensor lie in memory, for the models of kernels that read or write the wrong places."""

import math
from collections.abc import Sequence

import numpy as np

from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.memory_desc import MemoryDesc


def dense_strides(order: Sequence[int], dims: Sequence[int]) -> list[int]:
    """The strides of a tensor without gaps whose axes lie in this order, outermost first."""
    return [math.prod(dims[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(dims))]


def offsets(desc: MemoryDesc) -> Array:
    """For each element, how many elements from the start of its buffer it lies."""
    indices, step, offset = list(np.indices(desc.dims, sparse=True)), 1, np.array(desc.offset)
    for axis, block in reversed(desc.inner_blocks):
        indices[axis], within = np.divmod(indices[axis], block)
        offset, step = offset + within * step, step * block
    return np.asarray(offset + sum(index * stride for index, stride in zip(indices, desc.strides, strict=True)))


def read_at(wanted: Array, desc: MemoryDesc, values: Array) -> Array:
    """What a kernel finds at the `wanted` offsets of a buffer that holds `values`. It finds NaN outside the tensor."""
    size = desc.size // dtype_of(desc.data_type).itemsize
    buffer = np.full(size + 1, 0.0 if desc.inner_blocks else np.nan)
    buffer[offsets(desc)], buffer[size] = values, np.nan
    return np.asarray(buffer[np.where(wanted < 0, size, np.minimum(wanted, size))])


def read_with(strides: Sequence[int], desc: MemoryDesc, values: Array, dims: Sequence[int] = ()) -> Array:
    """What a kernel finds if it reads a tensor with other `strides` than its own, and perhaps other `dims`."""
    return read_at(np.tensordot(strides, np.indices(dims or desc.dims), 1), desc, values)
