"""What each operator's module declares: a `Problem` on `Operand`s, and the `Defect`s that ACL has for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from acl_ffi._arguments import Array, as_instance
from acl_ffi._errors import ArgumentError, ArgumentTypeError
from acl_ffi._runtime.tensors import MAX_BYTES, DataType, QuantizationInfo

PER_CHANNEL = "QSYMM8_PER_CHANNEL"
_TYPES = {each.dtype.name: each.value for each in DataType if each is not DataType.U32}
_DTYPES = {data_type: name for name, data_type in _TYPES.items()} | {"S32": "int32", PER_CHANNEL: "int8"}

Settings = dict[str, str | float]  # As functions.cpp reads them.
Constants = Mapping[str, Array]  # The weights and the bias, where a problem has them.
Run = Callable[[Array, Array], None]  # From src into dst. Both are dense, and they do not overlap.
Prepare = Callable[["Problem", Constants], Run]
P = TypeVar("P", bound="Problem")


@dataclass(frozen=True)
class Operand:
    """The description of a dense tensor. If it has `scales`, an element stands for scale * (element - offset)."""

    shape: tuple[int, ...]
    data_type: str  # ACL's name for it.
    scales: tuple[float, ...] = ()
    offset: int = 0
    channel_axis: int = 0  # What the scales run along, if there are several.
    largest: int = 0  # For an int32 bias, the greatest magnitude of its elements.

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self.data_type])

    def reshaped(self, *shape: int) -> Operand:
        return replace(self, shape=shape)

    def real(self, elements: Array) -> Array:
        """Return the numbers that the elements stand for, in float64."""
        values = elements.astype(np.float64)
        if self.scales:
            values -= self.offset
            values *= np.reshape(self.scales, (-1, *[1] * (len(self.shape) - 1 - self.channel_axis)))
        return values

    def stored(self, values: Array) -> Array:
        """Return the elements that are nearest to these numbers."""
        if self.scales:
            limits = np.iinfo(self.dtype)
            steps = np.rint(values.astype(np.float64) / self.scales[0]) + self.offset
            values = np.clip(np.nan_to_num(steps, nan=self.offset), limits.min, limits.max)
        return values.astype(self.dtype)


def operand(name: str, array: Array, keyword: str, quantization: object) -> Operand:
    """Describe the argument `name`, whose quantization was passed as `keyword`."""
    if array.dtype.name not in _TYPES:
        raise ArgumentTypeError(
            f"{name} must be float32, float16, uint8 or int8, not {array.dtype}; convert with .astype(numpy.float32)"
        )
    if array.size == 0:
        raise ArgumentError(f"{name} must have no empty axis, not shape {array.shape}")
    scales = (1.0,) if array.itemsize == 1 else ()
    return requantized(Operand(array.shape, _TYPES[array.dtype.name], scales), keyword, quantization)


def requantized(tensor: Operand, keyword: str, quantization: object) -> Operand:
    """Give the tensor the quantization that was passed as `keyword`, unless that is None."""
    if quantization is None:
        return tensor
    info = as_instance(keyword, quantization, QuantizationInfo)
    if not tensor.scales:
        raise ArgumentError(f"{keyword} is for uint8 and int8; leave it out for {tensor.dtype}")
    limits = np.iinfo(tensor.dtype)
    if not limits.min <= info.offset <= limits.max:
        raise ArgumentError(
            f"{keyword}.offset must be from {limits.min} to {limits.max} for {tensor.dtype}, not {info.offset}"
        )
    if not 1e-12 <= info.scale <= 1e12:  # So that products of scales stay within float32.
        raise ArgumentError(f"{keyword}.scale must be from 1e-12 to 1e12, not {info.scale}")
    return replace(tensor, scales=(float(np.float32(info.scale)),), offset=info.offset)


def require_addressable(what: str, shape: Sequence[int], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_BYTES:
        raise ArgumentError(
            f"{what}, of shape {tuple(shape)} at {itemsize} bytes an element, is past ACL's limit of 2 GiB; "
            "split the batch"
        )


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Everything that decides an operator's result, except the arrays. Each operator adds its own fields."""

    src: Operand
    dst: Operand
    weights: Operand | None = None
    bias: Operand | None = None
    layout: str = "NCHW"

    @property
    def function(self) -> str:
        """ACL's class for it, which has a row in functions.cpp."""
        raise NotImplementedError

    def settings(self) -> Settings:
        raise NotImplementedError

    def compute(self, src: Array, constants: Constants) -> Array:
        """The NumPy fallback, on real numbers in float64. `src` may be any part of the source's first axis."""
        raise NotImplementedError

    def defects(self) -> Sequence[Defect[Any]]:
        """The operator's table of defects, in the order in which their remedies apply."""
        return ()

    def unsupported(self) -> str:
        """What ACL lacks for this problem, if anything. The fallback refuses it too, and no remedy is tried."""
        return ""

    def check_limits(self) -> None:
        for role, tensor in self.operands().items():
            require_addressable(_IN_MESSAGES[role], tensor.shape, tensor.dtype.itemsize)

    @property
    def quantized(self) -> bool:
        return bool(self.src.scales)

    @property
    def requantizes(self) -> bool:
        return bool(self.dst.scales) and (self.src.scales, self.src.offset) != (self.dst.scales, self.dst.offset)

    def operands(self) -> dict[str, Operand]:
        return {role: tensor for role in _IN_MESSAGES if (tensor := getattr(self, role))}


_IN_MESSAGES = {"src": "the source", "weights": "the tensor of weights", "bias": "the bias", "dst": "the result"}


class Remedy(NamedTuple):
    """A way around a defect. `apply` builds it from other problems, which it gives to its last argument."""

    description: str
    apply: Callable[[Any, Constants, Prepare], Run]
    outputs: Callable[[Any, Array], Array | bool] = lambda problem, src: True  # Which results of a run need it.


@dataclass(frozen=True)
class Defect(Generic[P]):
    """Input that passes ACL's `validate`, and then crashes it or gives a wrong result."""

    id: str  # Stable: reports refer to it.
    builds: tuple[str, ...]  # Where it has been seen.
    condition: Callable[[P], object]
    effect: str
    remedy: Remedy
