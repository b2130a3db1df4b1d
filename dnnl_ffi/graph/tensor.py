"""Logical tensors: the edges of a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import INT_MAX, as_instance, as_ints, as_sequence, brief
from dnnl_ffi._core.arrays import as_data_type
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._generated.enums import DataType
from dnnl_ffi.errors import ArgumentError


@dataclass(frozen=True, init=False, repr=False)
class LogicalTensor:
    """A named tensor of a graph, without its data. Immutable and hashable.

    `dims` are up to 12 sizes, none of them 0. An operation's output may leave them out, and `Graph.add_op` then returns
    it with the dims that oneDNN infers. `data_type` is oneDNN's name or NumPy's type. `strides` are in elements.
    They may put the axes in any order, but leave no gaps. None is row-major.

    >>> dnnl.graph.LogicalTensor("query", (2, 8, 128, 64), np.float32)
    LogicalTensor('query', (2, 8, 128, 64), 'f32')
    """

    name: str
    """What identifies it in its graph, and the keyword by which its array is passed."""
    dims: tuple[int, ...] | None
    """The size of each axis, or None if they are left to oneDNN."""
    data_type: DataType
    """The type of the elements."""
    strides: tuple[int, ...] | None
    """The step of each axis in elements, or None for row-major."""

    def __init__(
        self, name: str, dims: Sequence[int] | None = None, data_type: Any = "f32", strides: Sequence[int] | None = None
    ) -> None:
        if not as_instance("name", name, str).isprintable() or not name:
            raise ArgumentError(f"name must be printable and not empty, not {brief(name)}")
        sizes = None if dims is None else as_ints("dims", as_sequence("dims", dims), 1, INT_MAX)
        steps = None if strides is None else as_ints("strides", as_sequence("strides", strides), 1, 2**48)
        if steps is not None:
            steps = _as_dense(sizes, steps)
        is_boolean = data_type is bool or data_type is np.bool_ or isinstance(data_type, type(np.dtype(bool)))
        data_type = as_data_type("data_type", "boolean" if is_boolean else data_type)
        vars(self).update(name=name, dims=sizes, data_type=data_type, strides=steps)

    @property
    def _shape(self) -> tuple[int, ...]:
        """The dims of a tensor that is in a graph, where they are always known."""
        assert self.dims is not None
        return self.dims

    def _desc(self, library: Library) -> MemoryDesc:
        """Its buffer. Memory has no scalars and no booleans, so they are one element, and bytes."""
        data_type = "u8" if self.data_type == "boolean" else self.data_type
        return MemoryDesc(self._shape or (1,), data_type, self.strides or None, library=library)

    def _to_c(self, library: Library, number: int) -> Any:
        c, tensor = library.c, library.ffi.new("dnnl_graph_logical_tensor_t *")
        tensor.id, tensor.data_type = number, library._abi.number("dnnl_data_type_t", self.data_type)
        tensor.property, tensor.layout_type = c.dnnl_graph_tensor_property_variable, c.dnnl_graph_layout_type_strided
        if self.dims is None:
            tensor.ndims = c.DNNL_GRAPH_UNKNOWN_NDIMS
            tensor.dims = tensor.layout.strides = [c.DNNL_GRAPH_UNKNOWN_DIM] * c.DNNL_MAX_NDIMS
        else:
            tensor.ndims, tensor.dims = len(self.dims), self.dims
            tensor.layout.strides = self.strides or [math.prod(self.dims[axis + 1 :]) for axis in range(len(self.dims))]
        return tensor

    def __repr__(self) -> str:
        strides = "" if self.strides is None else f", {self.strides}"
        return f"LogicalTensor({self.name!r}, {self.dims}, {self.data_type!r}{strides})"


def _as_dense(dims: tuple[int, ...] | None, strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """The strides, or None if they are row-major. Gaps are refused, because some kernels then write past the end."""
    if dims is None or len(strides) != len(dims):
        raise ArgumentError(f"strides must have one item for each of dims {dims}, not {strides}")
    step = 1
    for stride, size in sorted(zip(strides, dims, strict=True)):
        if size > 1 and stride != step:
            raise ArgumentError(f"strides {strides} leave gaps or overlap in dims {dims}: leave them out")
        step *= size
    steps = [stride for stride, size in zip(strides, dims, strict=True) if size > 1]
    return None if steps == sorted(steps, reverse=True) else strides
