"""One pooling of one tensor, fully worked out, and ACL's rules on which of them are allowed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acl_ffi._arguments import MAX_EXTENT, Array
from acl_ffi._errors import ArgumentError, ArgumentTypeError
from acl_ffi._runtime.tensors import MAX_BYTES, DataLayout, DataType, QuantizationInfo, TensorInfo
from acl_ffi._runtime.window import Window
from acl_ffi.operators.pooling.attributes import DimensionRoundingType, Pool2dAttributes, PoolingLayerInfo, PoolingType

MAX_PAD = 4096


class Axis(NamedTuple):
    """The geometry along the height or the width, in elements."""

    length: int
    size: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def outputs(self) -> int:
        return (self.padded - self.size + (self.stride - 1 if self.ceil else 0)) // self.stride + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding, which only ceil rounding allows."""
        return max(0, (self.outputs - 1) * self.stride + self.size - self.padded)

    @property
    def has_empty_window(self) -> bool:
        return self.before >= self.size or (self.outputs - 1) * self.stride >= self.before + self.length


@dataclass(frozen=True)
class Problem:
    """Everything that decides a pooling's result, except the data. It is hashable. Only `describe` checks it."""

    data_type: DataType
    layout: DataLayout
    pool_type: PoolingType
    batch: int
    channels: int
    height: Axis
    width: Axis
    exclude_padding: bool = True
    indices: bool = False
    src_quantization: QuantizationInfo = QuantizationInfo()  # noqa: RUF009
    dst_quantization: QuantizationInfo = QuantizationInfo()  # noqa: RUF009

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        if self.layout is DataLayout.NCHW:
            return self.batch, self.channels, height, width
        return self.batch, height, width, self.channels

    @property
    def src_shape(self) -> tuple[int, ...]:
        return self.shape(self.height.length, self.width.length)

    @property
    def dst_shape(self) -> tuple[int, ...]:
        return self.shape(self.height.outputs, self.width.outputs)

    @property
    def window(self) -> Window:
        return Window(*map(range, reversed(self.dst_shape)))

    @property
    def quantized(self) -> bool:
        return self.data_type in (DataType.QASYMM8, DataType.QASYMM8_SIGNED)

    @property
    def scale_ratio(self) -> float:
        """Destination steps in one source step, from the float32 scales that ACL sees."""
        return float(np.float32(self.src_quantization.scale)) / float(np.float32(self.dst_quantization.scale))

    @property
    def pool_size(self) -> tuple[int, int]:
        return self.height.size, self.width.size

    @property
    def has_padding(self) -> bool:
        return any(axis.before or axis.after for axis in (self.height, self.width))

    @property
    def has_overhang(self) -> bool:
        return bool(self.height.overhang or self.width.overhang)

    @property
    def averages_padding(self) -> bool:
        return self.pool_type is PoolingType.AVG and self.has_padding and not self.exclude_padding

    def as_nchw(self, array: Array) -> Array:
        """View an array in this problem's layout as (N, C, H, W)."""
        return array if self.layout is DataLayout.NCHW else array.transpose(0, 3, 1, 2)

    def quantize(self, steps: Array) -> Array:
        """Turn float64 results, counted in source steps from the source's zero, into destination elements. In place."""
        limits = np.iinfo(self.data_type.dtype)
        steps *= self.scale_ratio
        steps += self.dst_quantization.offset
        clipped: Array = np.clip(np.rint(steps, out=steps), limits.min, limits.max, out=steps)
        return clipped


def describe(
    src: TensorInfo,
    pooling: Pool2dAttributes | PoolingLayerInfo,
    dst_quantization: QuantizationInfo | None = None,
    indices: bool = False,
) -> Problem:
    """Return the problem, or raise if ACL's rules or our size limits refuse it. Known defects are not looked at."""
    info = pooling.to_pooling_layer_info() if isinstance(pooling, Pool2dAttributes) else pooling
    if not src.shape or 0 in src.shape:
        raise ArgumentError(f"the source must have 4 axes, none of them empty, not shape {src.shape}")
    if src.data_type is DataType.U32:
        raise ArgumentTypeError("the source must be float32, float16, uint8 or int8; uint32 is only for indices")
    if info.data_layout not in (None, src.data_layout):
        raise ArgumentError(f"the pooling's data_layout is {info.data_layout}, but the source's {src.data_layout}")

    batch, channels, height, width = (src.shape[src.data_layout.index(letter)] for letter in "NCHW")
    size = (height, width) if info.is_global_pooling else (info.pool_size.height, info.pool_size.width)
    ceil = info.rounding is DimensionRoundingType.CEIL
    src_quantization = src.quantization_info or QuantizationInfo()
    problem = Problem(
        src.data_type,
        src.data_layout,
        info.pool_type,
        batch,
        channels,
        Axis(height, size[0], info.stride.height, info.pad.top, info.pad.bottom, ceil),
        Axis(width, size[1], info.stride.width, info.pad.left, info.pad.right, ceil),
        info.exclude_padding,
        indices,
        src_quantization,
        dst_quantization or src_quantization,
    )
    if not problem.quantized and (src.quantization_info or dst_quantization):
        raise ArgumentError(f"quantization is for uint8 and int8; leave it out for {src.data_type.dtype}")
    _check_axis("height", problem.height)
    _check_axis("width", problem.width)
    _check_support(problem)
    check_bytes(problem)
    return problem


def _check_axis(name: str, axis: Axis) -> None:
    if axis.size < 1 or axis.stride < 1:
        raise ArgumentError(f"{'pool_size' if axis.size < 1 else 'stride'}.{name} must be at least 1, not 0")
    if max(axis.before, axis.after) > MAX_PAD:
        raise ArgumentError(f"pad must be at most {MAX_PAD} a side, not {max(axis.before, axis.after)}")
    if axis.padded + axis.overhang > MAX_EXTENT:
        raise ArgumentError(f"the padded {name} must be at most {MAX_EXTENT}, not {axis.padded + axis.overhang}")
    if axis.outputs < 1 or axis.size > axis.padded + MAX_PAD:  # ACL visits every position, real or not.
        raise ArgumentError(
            f"pool_size.{name} is {axis.size}, but the source's {name} is only {axis.padded} with its padding; "
            "use a smaller window, or check the layout"
        )


def _check_support(problem: Problem) -> None:
    if problem.quantized and problem.pool_type is PoolingType.L2:
        raise ArgumentError("ACL has no L2 pooling of quantized types; convert to float32")
    if problem.quantized and problem.layout is DataLayout.NHWC and problem.averages_padding:
        raise ArgumentError(
            "ACL has no quantized NHWC average that counts padding; set exclude_padding=True, or use NCHW"
        )
    if problem.indices and (
        problem.quantized or problem.pool_type is not PoolingType.MAX or problem.pool_size != (2, 2)
    ):
        raise ArgumentError("ACL gives indices only for 2x2 max pooling of float32 or float16")


def check_bytes(problem: Problem) -> None:
    itemsize = problem.data_type.dtype.itemsize
    for name, shape, size in [
        ("source", problem.src_shape, itemsize),
        ("result", problem.dst_shape, 4 if problem.indices else itemsize),
    ]:
        if math.prod(shape) * size > MAX_BYTES:
            raise ArgumentError(
                f"the {name}, of shape {shape} at {size} bytes an element, is past ACL's limit of 2 GiB; "
                "split the batch"
            )
