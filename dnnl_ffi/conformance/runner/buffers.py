"""Memory with a fence of known bytes on each side, which shows where a kernel wrote outside its outputs."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from dnnl_ffi._core import scratch
from dnnl_ffi._core.arrays import Array, aligned_bytes, dtype_of, pointer
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive import Primitive, in_layout
from dnnl_ffi.conformance.records import Fault
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.ops import Reorder

_PAGE = _FENCE = 4096
_LONG_FENCE = 65536  # kernels that overrun a scratchpad do so by whole rows, which must not reach the heap
_POISON = 0xFF  # NaN in every float type, so that a read out of bounds shows too


class Fence:
    """Bytes between two fences. All of them start as the poison value."""

    def __init__(self, size: int, after: int = _FENCE) -> None:
        # oneDNN aligns the parts of a scratchpad to as much as a page. Starting just after a page boundary uses up
        # the most alignment slack, which could hide an overrun, and does so equally in every run.
        whole = aligned_bytes(_FENCE + size + after + _PAGE)
        whole = whole[(64 - whole.ctypes.data) % _PAGE :][: _FENCE + size + after]
        whole[:] = _POISON
        self.bytes, self._fences = whole[_FENCE:-after], (whole[:_FENCE], whole[-after:])
        self._checksum: int | None = None

    def seal(self) -> None:
        """Make any later change of the bytes a fault."""
        self._checksum = zlib.crc32(self.bytes.data)

    def fault(self) -> str | None:
        if any(fence.min() != _POISON for fence in self._fences):
            return "write out of bounds"
        if self._checksum is not None and self._checksum != zlib.crc32(self.bytes.data):
            return "changed input"
        return None


class Fenced(Fence):
    """A tensor between two fences. Any gaps between its elements keep the poison value."""

    def __init__(self, desc: MemoryDesc, reach: int = 0) -> None:
        """Larger tensors are overrun by more, so they get a longer fence. It has at least `reach` bytes."""
        super().__init__(desc.size, max(min(desc.size, _LONG_FENCE), _FENCE, reach))
        self.memory = Memory(desc, self.bytes)

    def write_input(self, role: str, values: Array, attributes: Attributes) -> None:
        desc = self.memory.desc
        dtype = given_dtype(role, desc, attributes)
        if not desc._holds_only_elements or _may_be_scaled(role, desc):
            self.bytes[:] = in_layout(role, values.astype(dtype), desc, attributes, always_copy=False).bytes
            self.memory._packed = True
        elif desc.inner_blocks or desc._bits == 4:
            self.memory.write(values.astype(dtype))
        else:
            self.memory.numpy()[...] = values

    def write_through(self, reorder: Reorder, values: Array) -> None:
        primitive = Primitive(reorder)
        src = Memory(primitive.desc.inputs["src"])
        src.write(values.astype(dtype_of(src.desc.data_type)))
        primitive.execute(src=src, dst=self.memory)

    def write_output(self, values: Array) -> None:
        """Set the elements, and fill the padding with ones, since a primitive has to zero it."""
        desc = self.memory.desc
        padded = np.ones(desc.padded_dims, dtype_of(desc.data_type))
        padded[tuple(map(slice, desc.dims))] = values
        self.memory._store(padded)

    def layout_fault(self) -> str | None:
        """What is wrong with the bytes of an output that hold no element."""
        desc = self.memory.desc
        if desc.size == math.ceil(math.prod(desc.dims) * desc._bits / 8) or not desc._holds_only_elements:
            return None
        if desc.padded_dims != desc.dims:
            padded = self.memory._blocks().reshape(desc.padded_dims).astype(np.float32)
            padded[tuple(map(slice, desc.dims))] = 0
            return "dirty padding" if padded.any() else None
        clean = Fenced(desc)
        clean.memory.write(self.memory.numpy())
        return None if np.array_equal(clean.bytes, self.bytes) else "write between elements"


def _may_be_scaled(role: str, desc: MemoryDesc) -> bool:
    """A kernel may ask for halved weights by a flag that no query shows, and that only the library's reorder obeys."""
    if role != "weights" or desc.data_type != "s8" or not desc.inner_blocks:
        return False
    try:
        return desc != desc._like(desc.layout)
    except ArgumentError:  # the layout has no tag
        return True


def damage(fences: Mapping[str, Fence]) -> list[Fault]:
    return [{"fault": fault, "tensor": role} for role, fence in fences.items() if (fault := fence.fault())]


@contextlib.contextmanager
def fenced_scratchpad(desc: MemoryDesc | None) -> Iterator[Fence]:
    """Make the next execution use a scratchpad that has fences."""
    fence = Fence(desc.size if desc else 0, _LONG_FENCE)
    lent: Any = SimpleNamespace(size=fence.bytes.size, pointer=pointer(fence.bytes))
    scratch._idle[:] = [lent]
    try:
        yield fence
    finally:
        scratch._idle.clear()


def given_dtype(role: str, desc: MemoryDesc, attributes: Attributes) -> np.dtype[np.generic]:
    """The type of an input's values. The library quantizes recurrent weights itself, from f32."""
    quantized = attributes.rnn_weights_qparams and role.startswith("weights_")
    return dtype_of("f32" if quantized else desc.data_type)
