"""The description of a tensor, and the sizes and padding of an image."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from acl_ffi._arguments import Symbol, as_instance, as_int, as_member, brief
from acl_ffi._errors import ArgumentError, ArgumentTypeError

MAX_BYTES = 2**31 - 1  # ACL's kernels address a tensor with 32-bit offsets.


class DataLayout(Symbol):
    """The order of an array's four axes: batch, channels, height and width.

    >>> DataLayout("nhwc")
    DataLayout.NHWC
    """

    NCHW = "NCHW"
    NHWC = "NHWC"


class DataType(Symbol):
    """An element type. U32 is only for indices.

    >>> DataType.QASYMM8_SIGNED.dtype
    dtype('int8')
    """

    F32 = "F32"
    F16 = "F16"
    QASYMM8 = "QASYMM8"
    QASYMM8_SIGNED = "QASYMM8_SIGNED"
    U32 = "U32"

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type that holds it."""
        return _DTYPES[self]


_DTYPES: dict[DataType, np.dtype[Any]] = {
    DataType.F32: np.dtype("float32"),
    DataType.F16: np.dtype("float16"),
    DataType.QASYMM8: np.dtype("uint8"),
    DataType.QASYMM8_SIGNED: np.dtype("int8"),
    DataType.U32: np.dtype("uint32"),
}
_DATA_TYPES = {dtype.char: member for member, dtype in _DTYPES.items()}


def as_data_type(name: str, value: object) -> DataType:
    """Accept ACL's name for a type, or NumPy's."""
    if isinstance(value, str):
        by_numpy_name = {dtype.name: member for member, dtype in _DTYPES.items()}
        return as_member(name, by_numpy_name.get(value, value), DataType)
    if isinstance(value, type) and value in {dtype.type for dtype in _DTYPES.values()}:
        value = np.dtype(value)
    if isinstance(value, np.dtype) and value.char in _DATA_TYPES:
        return _DATA_TYPES[value.char]
    raise ArgumentTypeError(
        f"{name} must be float32, float16, uint8 or int8, not {brief(value)}; convert with .astype(numpy.float32)"
    )


@dataclass(frozen=True)
class Size2D:
    """A width and a height, in elements. Width comes first, as in ACL.

    >>> Size2D(3, 2)
    Size2D(width=3, height=2)
    """

    width: int = 0
    height: int = 0

    def __post_init__(self) -> None:
        vars(self).update({name: as_int(name, value) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Padding2D:
    """Elements added on each side of an image.

    >>> Padding2D(left=1, right=1)
    Padding2D(left=1, right=1, top=0, bottom=0)
    """

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def __post_init__(self) -> None:
        vars(self).update({name: as_int(name, value) for name, value in vars(self).items()})


@dataclass(frozen=True)
class QuantizationInfo:
    """What 8-bit elements mean: real value = scale * (element - offset). ACL keeps the scale as a float32.

    >>> QuantizationInfo(0.5, 128)
    QuantizationInfo(scale=0.5, offset=128)
    """

    scale: float = 1.0
    offset: int = 0

    def __post_init__(self) -> None:
        scale: Any = self.scale
        if isinstance(scale, bool) or not isinstance(scale, numbers.Real):
            raise ArgumentTypeError(f"scale must be a number, not {brief(scale)}")
        number: Any = scale.item() if isinstance(scale, np.generic) else scale
        if not 1e-30 <= number <= 1e30:
            raise ArgumentError(f"scale must be from 1e-30 to 1e30, not {brief(scale)}")
        vars(self).update(scale=float(number), offset=as_int("offset", self.offset, -(2**15), 2**15))


@dataclass(init=False)
class TensorInfo:
    """A tensor without its data. `TensorInfo()` is empty, for `CpuPoolingKernel.configure` to fill in.

    `shape` is the NumPy array's, outermost axis first: (N, C, H, W) or (N, H, W, C), as `data_layout` says.
    `data_type` is ACL's name or a NumPy dtype. An 8-bit type without `quantization_info` has scale 1 and offset 0.

    >>> TensorInfo((1, 8, 8, 3), np.uint8, "NHWC", QuantizationInfo(0.5, 128))
    TensorInfo((1, 8, 8, 3), 'QASYMM8', 'NHWC', QuantizationInfo(scale=0.5, offset=128))
    """

    shape: tuple[int, ...]
    data_type: DataType
    data_layout: DataLayout
    quantization_info: QuantizationInfo | None

    def __init__(
        self,
        shape: Sequence[int] = (),
        data_type: DataType | DTypeLike = DataType.F32,
        data_layout: DataLayout | str = DataLayout.NCHW,
        quantization_info: QuantizationInfo | None = None,
    ) -> None:
        for name, value in zip(_CHECKS, (shape, data_type, data_layout, quantization_info), strict=True):
            setattr(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _CHECKS:
            raise AttributeError(f"TensorInfo has no field {name!r}")
        vars(self)[name] = _CHECKS[name](name, value)

    def __repr__(self) -> str:
        quantization = f", {self.quantization_info}" if self.quantization_info else ""
        return f"TensorInfo({self.shape}, '{self.data_type}', '{self.data_layout}'{quantization})"


def as_shape(name: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, tuple | list):
        raise ArgumentTypeError(f"{name} must be a tuple of 4 integers, not {brief(value)}")
    if len(value) not in (0, 4):
        raise ArgumentError(f"{name} must have 4 axes, not {len(value)}; add or merge batch and channel axes")
    return tuple(as_int(f"each axis of {name}", length) for length in value)


def as_quantization(name: str, value: object) -> QuantizationInfo | None:
    return None if value is None else as_instance(name, value, QuantizationInfo)


def as_layout(name: str, value: object) -> DataLayout:
    return as_member(name, value, DataLayout)


_CHECKS = {"shape": as_shape, "data_type": as_data_type, "data_layout": as_layout, "quantization_info": as_quantization}
