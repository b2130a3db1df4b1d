"""The execution arguments that hold an attribute's values, such as `src_scales` and `dropout_seed`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._common.checks import as_float, as_int
from dnnl_ffi._core.arrays import aligned_bytes, as_array, dtype_of, ffi, pointer
from dnnl_ffi._core.factors import INTEGER_RANGES, PerCall, group_sizes, shape_of, stored
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError

_RANGES = INTEGER_RANGES | {"s64": (-(2**63), 2**63 - 1)}


class AttributeArgument(NamedTuple):
    name: str
    number: int
    desc: MemoryDesc
    layout: PerCall
    tensor: str = ""  # the role of the tensor whose sizes its own follow

    @property
    def is_output(self) -> bool:
        return bool(self.layout.quantization_mode)

    def sized(self, tensors: Mapping[str, MemoryDesc]) -> MemoryDesc:
        """Its descriptor, once the sizes that were left to run time are known."""
        if None not in self.desc.dims:
            return self.desc
        require_whole_groups(self.name, self.layout, tensors[self.tensor])
        return self.desc._like(dims=shape_of(self.layout, tensors[self.tensor].dims))

    def accept(self, value: Any) -> object:
        """Turn a number into an array, and drop the axes of size 1 that `keepdims` leaves. An array stays shared."""
        if isinstance(value, Memory):
            return value
        dims, data_type = self.desc.dims, self.desc.data_type
        if isinstance(value, int | float | np.number):
            is_integer = data_type in _RANGES
            number = as_int(self.name, value, *_RANGES[data_type]) if is_integer else as_float(self.name, value)
            if self.name == "dropout_probability" and not 0 <= number <= 1:
                raise ArgumentError(f"{self.name} must be from 0 to 1, not {number}")
            value = stored(np.array([number]), data_type)
        array = as_array(self.name, value)
        if array.ndim != len(dims):
            squeezed = np.squeeze(array)
            array = squeezed.reshape(squeezed.shape or (1,))
            if squeezed.shape == tuple(size for size in dims if size != 1):
                array = squeezed.reshape(dims)
        if data_type == "s64" and (array.dtype, array.shape) == (dtype_of("s64"), dims) and array.flags.aligned:
            return Memory._over(self.desc, array)  # no tensor may be int64, so it is not taken anywhere else
        return array

    def memory(self, desc: MemoryDesc) -> tuple[Any, Callable[[Any], object] | None]:
        """A raw memory for it. If that has a copy of the values, also the function that renews it from a pointer."""
        library, abi = desc.library, desc.library._abi
        flat = desc._like(dims=(math.prod(desc.dims),))  # older builds refuse any other shape
        if self.is_output or self.layout.groups:
            return abi.make("memory", abi.c.dnnl_memory_create, flat.handle, library._engine, abi.ffi.NULL), None
        # Kernels load whole vectors of per-channel values, and so read past the end of an array that has no slack.
        padded = aligned_bytes(size := flat.size, zeroed=True)
        if self.layout.host_scalar:
            scalar = abi.make("memory_desc", abi.c.dnnl_memory_desc_create_host_scalar, desc._data_type_number)
            handle = abi.make("memory", abi.c.dnnl_memory_create_host_scalar, scalar, pointer(padded))
            return handle, lambda source: abi.c.dnnl_memory_set_host_scalar_value(handle, source)
        target = pointer(padded)  # this keeps the array alive
        handle = abi.make("memory", abi.c.dnnl_memory_create, flat.handle, library._engine, target)
        return handle, lambda source: ffi.memmove(target, source, size)


def require_whole_groups(name: str, layout: PerCall, tensor: MemoryDesc) -> None:
    dims = tensor.dims
    if len(layout.groups) > len(dims):
        raise ArgumentError(f"{name} are in groups, which need a tensor of at least 2 dims, not {dims}")
    for axis, group in enumerate(group_sizes(layout, len(dims))):
        if group > 1 and axis not in np.atleast_1d(layout.axes):
            raise ArgumentError(f"{name} are in groups of {group} along axis {axis}: add it to axes {layout.axes}")
        if (dims[axis] or 0) % group:
            raise ArgumentError(f"{name} are in groups of {group}, which do not divide axis {axis} of dims {dims}")
