"""NumPy arrays as the library needs them: their data types, their addresses, and new ones."""

from __future__ import annotations

import math
import os
import sys
from typing import Any, TypeAlias

import _cffi_backend
import numpy as np
from numpy.typing import NDArray

from dnnl_ffi._common.checks import brief
from dnnl_ffi._common.symbol import as_symbol
from dnnl_ffi._generated.enums import DataType
from dnnl_ffi.errors import ArgumentTypeError, OutOfMemoryError, UnimplementedError

Array: TypeAlias = NDArray[Any]

ALIGNMENT = 64
# The machine's memory. Linux may grant a larger allocation, and then kill the process when it is used.
MAX_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

_NUMPY_NAMES = {"f32": "float32", "f16": "float16", "s32": "int32", "s8": "int8", "u8": "uint8", "f64": "float64"}
_ML_DTYPES_NAMES = {
    "bf16": "bfloat16",
    "f8_e5m2": "float8_e5m2",
    "f8_e4m3": "float8_e4m3fn",
    "e8m0": "float8_e8m0fnu",
    "f4_e2m1": "float4_e2m1fn",
    "s4": "int4",
    "u4": "uint4",
}
_DATA_TYPES = {name: DataType[ours] for ours, name in (_NUMPY_NAMES | _ML_DTYPES_NAMES).items()}

# oneDNN packs two of these into a byte, the first in its low half. ml_dtypes gives each a byte of its own.
FOUR_BIT = ("s4", "u4", "f4_e2m1", "f4_e3m0")

ffi: Any = _cffi_backend.FFI()  # `char *` is the same type in every FFI


def data_type_of(name: str, dtype: np.dtype[Any]) -> DataType:
    found = _DATA_TYPES.get(dtype.type.__name__) or _DATA_TYPES.get(dtype.name)
    if found is None:
        hint = "int32" if dtype.kind in "iu" else "uint8" if dtype.kind == "b" else "float32"
        raise ArgumentTypeError(f"{name} is {dtype}, which oneDNN lacks: convert it with {name}.astype(np.{hint})")
    return found


def as_data_type(name: str, value: Any) -> DataType:
    """oneDNN's name for a data type, from that name or from NumPy's type."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        try:
            return data_type_of(name, np.dtype(value))
        except TypeError:
            raise ArgumentTypeError(f"{name} is {brief(value)}, which oneDNN lacks: try 'f32' or 's32'") from None
    return as_symbol(name, _DATA_TYPES.get(value, value) if isinstance(value, str) else value, DataType)


def dtype_of(data_type: str) -> np.dtype[Any]:
    if data_type == "s64":  # only dropout's seed and offset have it, so an int64 tensor is still refused
        return np.dtype(np.int64)
    if data_type in _NUMPY_NAMES:
        return np.dtype(_NUMPY_NAMES[data_type])
    if data_type not in _ML_DTYPES_NAMES:
        raise UnimplementedError(f"NumPy has no type for {data_type}: reorder it to f32 or s32")
    try:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_DTYPES_NAMES[data_type]))
    except (ImportError, AttributeError):
        raise UnimplementedError(f"NumPy has no type for {data_type} until you `pip install -U ml_dtypes`") from None
    return dtype


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The lowest and the highest value of an integer type, or None for a float. NumPy knows nothing of 4-bit ones."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return {"int4": (-8, 7), "uint4": (0, 15)}.get(dtype.name)


def unpack_nibbles(packed: Array) -> Array:
    """One `uint8` for each half of each byte, the low half first."""
    nibbles = new_array((2 * packed.size,), np.uint8)
    nibbles[0::2], nibbles[1::2] = packed & 15, packed >> 4
    return nibbles


def pack_nibbles(nibbles: Array) -> Array:
    """The inverse of `unpack_nibbles`. The high half of each given byte is ignored."""
    return np.asarray(nibbles[0::2] & 15 | nibbles[1::2] << 4)


class Viewable:
    """An object of this package that can stand where an array does."""

    def _view(self, name: str) -> Array:
        raise NotImplementedError


def is_sparse(value: object) -> bool:
    """Whether it is one of SciPy's sparse arrays or matrices. Whoever has one has imported SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def as_array(name: str, value: Any) -> Array:
    """A view of an array, a PyTorch or DLPack tensor, a `Memory` or a buffer. It never copies."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and hasattr(value, "mask"):
            raise ArgumentTypeError(f"{name} is a masked array, and oneDNN has no masks: pass {name}.filled(value)")
        return np.asarray(value)
    if isinstance(value, Viewable):
        return value._view(name)
    torch = sys.modules.get("torch")  # whoever has one of its tensors has imported it
    if isinstance(value, getattr(torch, "Tensor", ())):
        return _view_of_tensor(name, value, torch)
    if is_sparse(value):
        raise ArgumentTypeError(f"{name} is sparse, and a dense array is needed here: pass {name}.toarray()")
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            hint = "pass a CPU tensor of a type that NumPy has"
            raise ArgumentTypeError(f"{name} cannot be shared by DLPack ({error}): {hint}") from None
    try:
        return np.asarray(value if isinstance(value, np.generic) else memoryview(value))
    except (TypeError, ValueError):
        hint = f"convert it with np.asarray({name}, np.float32)"
        raise ArgumentTypeError(f"{name} must be an array, not {brief(value)}: {hint}") from None


def _view_of_tensor(name: str, tensor: Any, torch: Any) -> Array:
    """Unlike DLPack, `Tensor.numpy` stops the storage from being resized, and so freed, while a kernel may use it."""
    if tensor.requires_grad:
        if torch.is_grad_enabled():
            raise ArgumentTypeError(
                f"{name} requires a gradient, which this call would not record: detach() it, or call under "
                "torch.no_grad(). To train an AUGRU, use dnnl_ffi.torch"
            )
        tensor = tensor.detach()
    type_name = str(tensor.dtype).removeprefix("torch.")
    data_type = _DATA_TYPES.get(type_name)
    if data_type in FOUR_BIT:  # PyTorch only names these types, and leaves their packing to each user
        raise ArgumentTypeError(f"{name} is {tensor.dtype}: pass Memory(desc, tensor) with its packed bytes as uint8")
    dtype = dtype_of(data_type) if data_type in _ML_DTYPES_NAMES else None
    try:
        if dtype is None:
            return np.asarray(tensor.numpy())
        bits = tensor.view(torch.int16 if dtype.itemsize == 2 else torch.int8)
        return np.asarray(bits.numpy()).view(dtype)
    except (RuntimeError, TypeError, ValueError) as error:
        hint = "pass a dense tensor on the CPU, of a type that oneDNN has"
        raise ArgumentTypeError(f"{name} is a tensor whose memory cannot be shared ({error}): {hint}") from None


def pointer(array: Array) -> Any:
    """The address of the first element, as a `char *`. The caller keeps the array alive."""
    if array.flags.c_contiguous:
        return ffi.from_buffer(array)
    return ffi.cast("char *", array.__array_interface__["data"][0])


def address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def new_array(shape: tuple[int, ...], dtype: Any, *, zeroed: bool = False) -> Array:
    """`np.empty` or `np.zeros` that fails at once, with our error, for what the machine cannot hold."""
    try:
        array: Array = (np.zeros if zeroed else np.empty)(shape, dtype)  # no page is touched yet
        if array.nbytes <= MAX_BYTES:
            return array
    except (MemoryError, ValueError):
        pass
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raise OutOfMemoryError(f"cannot allocate {size:,} bytes for shape {shape}: work on smaller pieces")


def aligned_bytes(size: int, *, zeroed: bool = False) -> Array:
    """Bytes that start on a cache line, with one more line after them for kernels that load whole vectors."""
    whole = new_array((size + 2 * ALIGNMENT,), np.uint8, zeroed=zeroed)
    start = -address(pointer(whole)) % ALIGNMENT
    return whole[start : start + size]
