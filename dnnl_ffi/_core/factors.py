"""Factors: the scales or the zero points of one tensor. Their values are fixed, or come with each call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_choice, as_ints, brief
from dnnl_ffi._core.arrays import Array, as_data_type, dtype_of
from dnnl_ffi._core.fields import Ints
from dnnl_ffi._generated.enums import DataType, QuantizationMode
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError

_MAX_VALUES = 2**24
_MAX_PRINTED = 16
SCALE_TYPES = ("f32", "bf16", "f16", "e8m0", "f8_e4m3", "f8_e5m2")
INTEGER_RANGES = {"s32": (1 - 2**31, 2**31 - 1), "s8": (-128, 127), "u8": (0, 255), "s4": (-8, 7), "u4": (0, 15)}


class Numbers(Sequence[Any]):
    """An immutable sequence that is stored as one array. It equals the tuple of the same numbers."""

    def __init__(self, name: str, values: Any) -> None:
        try:
            array = np.asarray(values)
        except (MemoryError, RuntimeError, TypeError, ValueError):
            array = np.asarray(None)
        is_narrow = array.dtype.type.__module__.startswith("ml_dtypes")
        if not (array.dtype.kind in "iuf" or is_narrow) or not 0 < array.size <= _MAX_VALUES:
            raise ArgumentTypeError(f"{name} must be from 1 to 2**24 numbers, not {brief(values)}")
        widened = np.int8 if "int" in array.dtype.name else np.float32
        self._array: Array = np.array(array, widened if is_narrow else None, order="C").reshape(-1)
        self._array.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __len__(self) -> int:
        return self._array.size

    def __getitem__(self, index: Any) -> Any:
        return tuple(self._array[index].tolist()) if isinstance(index, slice) else self._array[index].item()

    def __iter__(self) -> Iterator[Any]:
        return (value.item() for value in self._array)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Numbers):
            return np.array_equal(self._array, other._array)
        return isinstance(other, tuple) and len(other) == len(self) and tuple(self) == other

    def __hash__(self) -> int:
        return hash(self[:: len(self) // 1024 + 1])

    def __repr__(self) -> str:
        if len(self) <= _MAX_PRINTED:
            return repr(self[:])
        return f"({', '.join(map(repr, self[:3]))}, ... {len(self):,} values)"


class _Varying:
    """What `PerAxis` and `PerCall` share."""

    __dataclass_fields__: dict[str, Any]
    axes: Any
    groups: Any
    data_type: Any

    def __post_init__(self) -> None:
        groups = as_ints("groups", self.groups, 1)
        if len(groups) not in (0, 2):
            raise ArgumentError(f"groups must be one size for each of the last two axes, such as (32, 1), not {groups}")
        object.__setattr__(self, "axes", tuple(sorted(set(as_ints("axes", self.axes, -12, 11)))))
        object.__setattr__(self, "groups", groups)
        if self.data_type is not None:
            object.__setattr__(self, "data_type", as_data_type("data_type", self.data_type))

    def __repr__(self) -> str:
        shown = [name for name in self.__dataclass_fields__ if name == "axes" or getattr(self, name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclass(frozen=True, repr=False)
class PerAxis(_Varying):
    """Scales or zero points that vary along `axes` of their tensor: one value for each index, in row-major order.

    >>> dnnl.PerAxis([0.5, 0.25], axes=0)
    PerAxis(values=(0.5, 0.25), axes=(0,))
    """

    values: Any
    """Up to 2**24 numbers. They are copied into one array, which `np.asarray(per_axis.values)` shows."""
    axes: Ints
    """The axes of the tensor along which the values vary."""
    groups: Sequence[int] = ()
    """How many neighbours share a value, along each of the tensor's last two axes. It needs oneDNN 3.4 or later."""
    data_type: DataType | str | None = None
    """The type that the values are stored in. Any but f32 for scales and s32 for zero points needs 3.4 or later."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", Numbers("values", self.values))
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class PerCall(_Varying):
    """Scales or zero points whose values are an argument of each call, such as `src_scales` or `dst_zero_points`.

    The argument has the tensor's sizes along `axes`, divided by `groups`. Without axes, it is one number.

    >>> x, y = np.array([2, 4], np.int8), dnnl.MemoryDesc((2,), "f32")
    >>> shift = dnnl.Primitive(dnnl.ops.Reorder(src=x, dst=y), dnnl.Attributes(zero_points={"src": dnnl.PerCall()}))
    >>> shift(src=x, src_zero_points=3)["dst"].tolist()
    [-1.0, 1.0]
    """

    axes: Ints = ()
    """The axes of the tensor along which the values vary."""
    groups: Sequence[int] = ()
    """As in `PerAxis`."""
    data_type: DataType | str | None = None
    """The argument's type: by default f32 for scales and s32 for zero points."""
    host_scalar: bool = field(default=False, kw_only=True)
    """Whether the library gets the one value as a host scalar, and not in a buffer. It needs oneDNN 3.10 or later."""
    quantization_mode: QuantizationMode | str | None = field(default=None, kw_only=True)
    """With `dynamic_mx` or `dynamic_fp`, the primitive works out dst's scales, and `dst_scales` is an output. It needs
    oneDNN 3.11 or later."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "host_scalar", as_bool("host_scalar", self.host_scalar))
        if self.host_scalar and self.axes:
            raise ArgumentError(f"a host_scalar is one value for the whole tensor, so it cannot have axes {self.axes}")
        if self.quantization_mode is not None:
            mode = as_choice("quantization_mode", self.quantization_mode, QuantizationMode.__members__)
            object.__setattr__(self, "quantization_mode", None if mode == "static_sazp" else QuantizationMode[mode])


Factor: TypeAlias = float | PerAxis | PerCall


def layout_of(factor: Factor) -> PerCall:
    """How the values are laid out and passed, without the values themselves."""
    if isinstance(factor, PerAxis):
        return PerCall(factor.axes, factor.groups, factor.data_type)
    return factor if isinstance(factor, PerCall) else PerCall()


def values_of(factor: float | PerAxis) -> Array:
    """The values as they were given, in a flat array."""
    return np.asarray(factor.values if isinstance(factor, PerAxis) else [factor])


def stored(values: Array, data_type: str) -> Array:
    """The values as the library gets them. One that is too large becomes an infinity or NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype_of(data_type))


def shape_of(layout: PerCall, dims: Sequence[int | None]) -> tuple[Any, ...]:
    """The sizes of the values of a tensor with these dims. They are None where the tensor's are."""
    groups = group_sizes(layout, len(dims))
    return tuple((size := dims[axis]) and size // groups[axis] for axis in as_ints("axes", layout.axes)) or (1,)


def group_sizes(layout: PerCall, rank: int) -> tuple[int, ...]:
    """One for each axis of the tensor."""
    return (*[1] * rank, *layout.groups)[-rank:]


def as_scale(name: str, scale: Any) -> Factor:
    checked = _as_factor(name, scale)
    data_type = as_choice(f"the data_type of {name}", layout_of(checked).data_type or "f32", SCALE_TYPES)
    if not isinstance(checked, PerCall):
        magnitudes = np.abs(stored(values_of(checked), data_type).astype(np.float32, copy=False))
        if not (magnitudes.min() >= 2.0**-128 and np.isfinite(magnitudes.max())):  # kernels take the reciprocal
            raise ArgumentError(f"{name} must be finite in {dtype_of(data_type)} and not zero, not {brief(scale)}")
    return checked


def as_zero_point(name: str, zero_point: Any) -> Factor:
    checked = _as_factor(name, zero_point)
    data_type = as_choice(f"the data_type of {name}", layout_of(checked).data_type or "s32", INTEGER_RANGES)
    if data_type in ("s4", "u4") and not layout_of(checked).axes:
        raise ArgumentError(f"{name} of type {data_type} must vary along an axis: give a single one 8 or 32 bits")
    if isinstance(checked, PerCall):
        if checked.quantization_mode:
            raise ArgumentError(f"{name} cannot have a quantization_mode: only dst's scales can")
        return checked
    values, (low, high) = values_of(checked), INTEGER_RANGES[data_type]
    if values.dtype.kind == "f" or int(values.min()) < low or int(values.max()) > high:
        wanted = "32-bit integers" if data_type == "s32" else f"integers from {low} to {high}, to fit {data_type}"
        raise ArgumentError(f"{name} must be {wanted}, not {brief(zero_point)}")
    return checked


def _as_factor(name: str, factor: Any) -> Factor:
    if isinstance(factor, PerAxis | PerCall):
        return factor
    values: Sequence[float] = Numbers(name, factor)
    if len(values) > 1:
        raise ArgumentTypeError(f"{name} has several values for one tensor: say where with PerAxis(values, axes)")
    return values[0]
