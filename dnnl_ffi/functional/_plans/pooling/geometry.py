"""The geometry of a pooling, by PyTorch's rules."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_choice, as_int, as_ints, as_sequence, is_sequence, per_axis
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.ops._windows import MAX_PADDING

Job: TypeAlias = Literal["forward", "taps", "backward"]  # `taps` is forward, and also tells where each maximum was
# The pooling kernel on the array as it is, the same in strips of channels, the same on copied tiles, or shifted copies.
Method: TypeAlias = Literal["direct", "strips", "tiles", "shifts"]


class Axis(NamedTuple):
    """One spatial axis. `before` and `after` are its padding. A tap is one of the positions that a window reads."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def extent(self) -> int:
        """Its size with the padding that windows read."""
        return max((self.outputs - 1) * self.stride + self.span, self.before + self.size)

    @property
    def overhangs(self) -> bool:
        """Whether ceil mode's last window passes the end of the padding."""
        return (self.outputs - 1) * self.stride + self.span > self.before + self.size + self.after

    def counted_taps(self, outputs: Array, algorithm: str) -> Array:
        """How many taps along this axis count in the average of each of these outputs."""
        edges = (-self.before, self.size + self.after) if algorithm == "avg_include_padding" else (0, self.size)
        start = outputs * self.stride - self.before
        low, high = (np.minimum(np.maximum(-((start - edge) // self.dilation), 0), self.kernel) for edge in edges)
        return np.asarray(high - low)


class Pooling(NamedTuple):
    """A problem on dense arrays."""

    batch: int
    channels: int
    axes: tuple[Axis, ...]
    channels_last: bool
    data_type: str
    algorithm: str

    @property
    def plane(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def padded_plane(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def elements(self) -> int:
        return self.batch * self.channels * self.plane

    @property
    def item_bytes(self) -> int:
        return dtype_of(self.data_type).itemsize

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def tap_type(self) -> str:
        """The data type that holds a tap. Most kernels use it for their workspace, which then needs no copy."""
        return "u8" if self.taps < 256 else "s32"

    @property
    def work(self) -> int:
        """The taps of all windows."""
        return self.batch * self.channels * math.prod(axis.outputs * axis.kernel for axis in self.axes)

    @property
    def width(self) -> int:
        """The channels of one unit."""
        return self.channels if self.channels_last else 1

    @property
    def units(self) -> int:
        """How many parts lie one after another in memory: images if the channels are last, and otherwise planes."""
        return self.batch if self.channels_last else self.batch * self.channels


def as_cache_key(name: str, value: Any) -> Any:
    """A geometry argument as plain integers and tuples."""
    if type(value) is int or value is None:
        return value
    if name in ("ceil_mode", "channels_last"):
        return as_bool(name, value)
    if name == "padding" and isinstance(value, str):
        return as_choice(name, value, ("valid", "same"))
    if name == "padding" and is_sequence(value):
        return tuple(as_ints(name, item) for item in as_sequence(name, value))
    return as_ints(name, value) if is_sequence(value) else as_int(name, value)


def geometry(
    sizes: tuple[int, ...], ceil_mode: bool, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Axis, ...]:
    rank = len(sizes)
    kernels = per_axis("kernel_size", kernel_size, rank, 1)
    strides = kernels if stride in (None, ()) else per_axis("stride", stride, rank, 1)
    dilations = per_axis("dilation", dilation, rank, 1)
    pairs = list(map(_same, sizes, kernels, strides, dilations)) if padding == "same" else _pairs(padding, rank)
    axes = []
    for index, (size, kernel, step, gap, (before, after)) in enumerate(
        zip(sizes, kernels, strides, dilations, pairs, strict=True)
    ):
        axis = Axis(size, kernel, step, gap if kernel > 1 else 1, before, after, 0)
        room = before + size + after - axis.span
        outputs = (room + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (outputs - 1) * step >= before + size:  # the last window has to start inside the input
            outputs -= 1
        if outputs < 1 or size == 0:
            raise ArgumentError(
                f"spatial axis {index} of x has size {size} and padding {before + after}, but the kernel spans "
                f"{axis.span}: use a smaller kernel_size, or see that x is (N, C, *spatial) unless channels_last=True"
            )
        early = range(-before, min(0, outputs * step - before), step)
        if (
            axis.span <= before
            or (outputs - 1) * step >= before + size
            or any(a % axis.dilation >= size for a in early)
        ):
            raise ArgumentError(
                f"along spatial axis {index}, some windows hold only padding: make padding {(before, after)} smaller "
                f"than the kernel's span, {axis.span}, and the dilation no larger than the axis, {size}"
            )
        axes.append(axis._replace(outputs=outputs))
    return tuple(axes)


def _same(size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    """The padding that gives ceil(size / stride) outputs. As in TensorFlow and ONNX, an odd element goes at the end."""
    total = max((size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, as_int("padding", total - total // 2, 0, MAX_PADDING)


def _pairs(padding: Any, rank: int) -> list[tuple[int, int]]:
    items = padding if isinstance(padding, tuple) else (0 if padding == "valid" else padding,)
    pairs = [as_ints("padding", item, 0, MAX_PADDING) for item in (items * rank if len(items) == 1 else items)]
    if len(pairs) != rank or any(len(pair) not in (1, 2) for pair in pairs):
        raise ArgumentError(
            f"padding must be one integer, or an integer or a (before, after) pair for each of the {rank} spatial "
            f"axes, such as {[(0, 1)] * rank}"
        )
    return [(pair[0], pair[-1]) for pair in pairs]
