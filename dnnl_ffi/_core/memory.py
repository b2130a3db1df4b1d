"""Memory: a descriptor with the bytes that it describes."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core import sparse
from dnnl_ffi._core.arrays import (
    Array,
    Viewable,
    address,
    aligned_bytes,
    as_array,
    dtype_of,
    is_sparse,
    new_array,
    pack_nibbles,
    pointer,
    unpack_nibbles,
)
from dnnl_ffi._core.dlpack import export
from dnnl_ffi._core.library import Library, library_or_default, require_same
from dnnl_ffi._core.memory_desc import MemoryDesc, describe, describe_array
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError


class Memory(Viewable):
    """A tensor in any layout. It keeps whatever owns its bytes alive.

    - `Memory(array)` shares a NumPy array, a PyTorch or DLPack tensor or a buffer, without a copy.
    - `Memory(matrix)` checks the indices of one of SciPy's CSR or COO arrays, and keeps a read-only copy.
    - `Memory(desc)` allocates zeros.
    - `Memory(desc, buffer)` reads the bytes of a contiguous array, a buffer or another Memory as `desc` says.

    A 4-bit type has two elements in each byte, the first in the low half. An array of ml_dtypes has one, so
    `Memory(array)` packs it into a read-only copy.

    `np.asarray(memory)` and `torch.from_dlpack(memory)` give its elements as `numpy` does.

    >>> memory = dnnl.Memory(dnnl.MemoryDesc((1, 3, 1, 2), "f32", "nChw8c"))
    >>> memory.write(np.arange(6, dtype=np.float32).reshape(1, 3, 1, 2))
    >>> memory.numpy().ravel().tolist()
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]
    >>> memory.bytes.view(np.float32)[:10].tolist()
    [0.0, 2.0, 4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 3.0]
    """

    _packed = False  # whether a primitive has had it as an output

    def __init__(self, source: Any, buffer: Any = None, *, library: Library | None = None) -> None:
        if isinstance(source, MemoryDesc):
            if library is not None:
                require_same("source", source.library, library_or_default(library))
            if source.format_kind == "sparse":
                raise ArgumentError(f"source is {source!r}, whose indices need checking: pass SciPy's array itself")
            if source.format_kind == "any" or source._is_incomplete:
                raise ArgumentError(f"source is {source!r}, which has no size: take it from the PrimitiveDesc")
            self._adopt(source, aligned_bytes(source.size, zeroed=True) if buffer is None else _bytes(buffer, source))
        elif buffer is None and is_sparse(source):
            self._adopt_sparse("source", source, describe("source", source, library))
        elif buffer is None:
            array = as_array("source", source)
            desc = describe_array("source", array, library)
            self._adopt(desc, self._packing(array, desc)._owner if desc._bits == 4 else array)
        else:
            raise ArgumentTypeError("source must be a MemoryDesc when there is a buffer")

    def _adopt(self, desc: MemoryDesc, owner: Array) -> None:
        # A view of our own: its shape cannot be changed under us, and it stops the owner from being resized.
        self._desc, self._owner = desc, owner.view()
        self._pointer = pointer(self._owner)
        self._address = address(self._pointer)

    def _adopt_sparse(self, name: str, matrix: Any, desc: MemoryDesc) -> Memory:
        self._adopt(desc, sparse.checked_copy(name, matrix, desc))
        self._owner.flags.writeable = False
        return self

    @classmethod
    def _over(cls, desc: MemoryDesc, array: Array) -> Memory:
        """Unchecked: `array` is known to lie as `desc` says."""
        memory = cls.__new__(cls)
        memory._adopt(desc, array)
        return memory

    @classmethod
    def _packing(cls, array: Array, desc: MemoryDesc) -> Memory:
        """A copy of a 4-bit array. It is read-only, because what a primitive wrote to it would not reach the array."""
        memory = cls(desc)
        memory.write(array)
        memory._owner.flags.writeable = False
        return memory

    @property
    def desc(self) -> MemoryDesc:
        """Its dimensions, data type and layout."""
        return self._desc

    @property
    def writable(self) -> bool:
        """Whether it can be an output."""
        return bool(self._owner.flags.writeable)

    @property
    def bytes(self) -> Array:
        """Its `desc.size` bytes as they lie, padding and gaps included: a `uint8` view."""
        first = self._owner[(slice(1),) * self._owner.ndim].reshape(-1).view(np.uint8)
        return np.lib.stride_tricks.as_strided(first, (self._desc.size,), (1,))

    @cached_property
    def handle(self) -> Any:
        """The raw `dnnl_memory_t`, valid while this object lives."""
        library = self._desc.library
        if self._desc._is_sparse:
            return sparse.raw_memory(self._desc, sparse.buffers(self._desc, self._pointer))
        create = library.c.dnnl_memory_create
        return library._abi.make("memory", create, self._desc.handle, library._engine, self._pointer)

    def numpy(self) -> Array:
        """The elements, with shape `desc.dims`: a view for a strided layout, a copy for a blocked or 4-bit one.

        >>> x = np.zeros((2, 3), np.float32)
        >>> np.shares_memory(dnnl.Memory(x).numpy(), x)
        True
        """
        return self._without_padding(self._blocks())

    def _without_padding(self, blocks: Array) -> Array:
        desc = self._desc
        return blocks.reshape(desc.padded_dims)[tuple(map(slice, desc.dims))].copy() if desc.inner_blocks else blocks

    def _repacked(self, desc: MemoryDesc) -> Memory:
        """Its elements in another layout. NumPy moves their bits, because oneDNN has few reorders for 4-bit types."""
        result, bits = Memory(desc), np.dtype(f"u{max(desc._bits // 8, 1)}")
        result._store(self._without_padding(self._split(self._unpacked(), bits)))
        return result

    def write(self, array: Any) -> None:
        """Copy in an array of shape `desc.dims` and the same data type, whatever the two layouts.

        This uses NumPy alone. `ops.Reorder` is faster, converts types, and fills packed layouts too.

        >>> memory = dnnl.Memory(dnnl.MemoryDesc((2,), "u8"))
        >>> memory.write(np.array([1, 2], np.uint8))
        """
        desc, values, dtype = self._desc, as_array("array", array), dtype_of(self._desc.data_type)
        if values.shape != desc.dims:
            raise ArgumentError(f"array has shape {values.shape}, but the memory has dims {desc.dims}")
        if values.dtype.newbyteorder("=") != dtype:
            raise ArgumentTypeError(f"array is {values.dtype}: pass array.astype('{dtype}')")
        if not self.writable:
            raise ArgumentError("the memory is read-only: make it from a writable array")
        self._store(values)

    def _store(self, values: Array) -> None:
        """Unchecked: `values` has the shape `desc.dims`, or `desc.padded_dims` to set the padding too."""
        desc, unpacked = self._desc, self._unpacked()
        blocks = self._split(unpacked, values.dtype.newbyteorder("="))
        if values.shape != desc.padded_dims:
            padded = new_array(desc.padded_dims, blocks.dtype, zeroed=True)
            padded[tuple(map(slice, desc.dims))] = values
            values = padded
        blocks[...] = values.reshape(blocks.shape)
        if self._desc._bits == 4:
            self.bytes[:] = pack_nibbles(unpacked)

    def _unpacked(self) -> Array:
        """Its bytes, or for a 4-bit type a copy with one byte for each element."""
        return unpack_nibbles(self.bytes) if self._desc._bits == 4 else self.bytes

    def _blocks(self) -> Array:
        """The elements, with each blocked axis split into its blocks. It is a view unless they have 4 bits."""
        return self._split(self._unpacked(), dtype_of(self._desc.data_type))

    def _split(self, unpacked: Array, dtype: np.dtype[Any]) -> Array:
        desc = self._desc
        if desc.format_kind != "blocked":
            raise UnimplementedError(f"NumPy cannot show {desc!r}, which is packed: keep the array it came from")
        axes = [[outer] for outer in zip(desc._outer_dims, desc.strides, strict=True)]
        step = 1
        for axis, block in reversed(desc.inner_blocks):
            axes[axis].insert(1, (block, step))
            step *= block
        shape, strides = zip(*(part for parts in axes for part in parts), strict=True)
        if 0 in shape:
            return np.empty(shape, dtype)
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype, unpacked.data, desc.offset * dtype.itemsize, steps)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and (self._desc.inner_blocks or self._desc._bits == 4):
            raise ArgumentError(f"{self._desc!r} is blocked or 4-bit, so it cannot become an array without a copy")
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if self._desc._bits == 4:
            raise BufferError(f"{self._desc!r} has two elements in each byte: share its `bytes` instead")
        if options.get("copy") is False and self._desc.inner_blocks:
            raise BufferError(f"{self._desc!r} is blocked, so it cannot become a tensor without a copy")
        return export(self.numpy(), options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._owner.__dlpack_device__()

    def _view(self, name: str) -> Array:
        if self._desc.inner_blocks or self._desc._bits == 4:
            raise ArgumentTypeError(f"{name} is a Memory in a blocked layout or of 4 bits: use its numpy() copy")
        return self._blocks()

    def __repr__(self) -> str:
        return f"<Memory of {self._desc!r}, {self._desc.size:,} bytes{'' if self.writable else ', read-only'}>"

    def _repr_html_(self) -> str:
        return self._desc._repr_html_("Memory" if self.writable else "Memory, read-only")


def _bytes(buffer: Any, desc: MemoryDesc) -> Array:
    array = buffer.bytes if isinstance(buffer, Memory) else as_array("buffer", buffer)
    if array.dtype.hasobject:
        raise ArgumentTypeError("buffer holds Python objects: pass an array of numbers")
    if array.dtype.name in ("int4", "uint4", "float4_e2m1fn"):
        raise ArgumentTypeError("buffer has a byte for each 4-bit element: pass packed bytes, or use Memory.write")
    flat = array.transpose(np.argsort(array.strides)[::-1])
    if not flat.flags.c_contiguous:
        raise ArgumentError("buffer has gaps or is reversed: pass np.ascontiguousarray(buffer)")
    if flat.nbytes < desc.size:
        raise ArgumentError(f"buffer has {flat.nbytes:,} bytes, but {desc!r} needs {desc.size:,}")
    itemsize = desc.library.c.dnnl_data_type_size(desc._data_type_number)
    if desc.size and address(pointer(flat)) % itemsize:
        raise ArgumentError(f"buffer does not start on a multiple of {itemsize} bytes: pass a copy")
    return flat.reshape(-1).view(np.uint8)
