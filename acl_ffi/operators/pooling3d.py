"""3-D pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from acl_ffi._arguments import Array, as_array, as_bool, as_choice, as_member
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.backend import Choice
from acl_ffi._runtime.operator import Call, array_function
from acl_ffi._runtime.problem import (
    Constants,
    Defect,
    Operand,
    Prepare,
    Problem,
    Remedy,
    Run,
    Settings,
    operand,
    requantized,
)
from acl_ffi._runtime.remedies import IN_FLOAT32, repairing, result_of
from acl_ffi._runtime.tensors import QuantizationInfo
from acl_ffi.operators._axes import MAX_SUMMED, as_sizes, sliding, taps, window_settings
from acl_ffi.operators.pooling.attributes import DimensionRoundingType, PoolingType
from acl_ffi.operators.pooling.problem import Axis


@dataclass(frozen=True, kw_only=True)
class Pooling3d(Problem):
    pool_type: str
    axes: tuple[Axis, ...]  # Depth, height and width.
    exclude_padding: bool
    layout: str = "NDHWC"

    function = "NEPooling3dLayer"

    def settings(self) -> Settings:
        kind: Settings = {"pool_type": self.pool_type, "exclude_padding": self.exclude_padding}
        return kind | window_settings(self.axes) | {"ceil": self.axes[0].ceil}

    def compute(self, src: Array, constants: Constants) -> Array:
        """Pool one axis after the other."""
        fold, start = (np.maximum, -np.inf) if self.pool_type == "max" else (np.add, 0.0)
        values, divisor = src * src if self.pool_type == "l2" else src, np.ones(())
        for number, axis in enumerate(self.axes, 1):
            values = np.moveaxis(values, number, -1)
            pooled = np.full((*values.shape[:-1], axis.outputs), start)
            for _, outputs, elements in taps(axis):
                fold(pooled[..., outputs], values[..., elements], out=pooled[..., outputs])
            values = np.moveaxis(pooled, -1, number)
            low, high = (axis.before, axis.before + axis.length) if self.exclude_padding else (0, axis.padded)
            starts = np.arange(axis.outputs) * axis.stride
            divisor = np.multiply.outer(divisor, np.minimum(starts + axis.size, high) - np.maximum(starts, low))
        if self.pool_type != "max":
            values /= divisor[..., None]
        return np.sqrt(values) if self.pool_type == "l2" else values

    def unsupported(self) -> str:
        if self.quantized and self.pool_type == "l2":
            return "8-bit L2 pooling"
        if self.quantized and self.pool_type == "avg" and not self.exclude_padding:
            return "8-bit average without exclude_padding=True"
        return ""

    def defects(self) -> Sequence[Defect[Pooling3d]]:
        return DEFECTS


@array_function
def pool3d(
    x: object,
    pool_type: PoolingType | str,
    pool_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    pad: int | Sequence[int] = 0,
    exclude_padding: bool = True,
    rounding: DimensionRoundingType | str = "floor",
    layout: str = "NDHWC",
    src_quantization: QuantizationInfo | None = None,
    dst_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Pool a batch of volumes, by ACL's `NEPooling3dLayer`. ACL 20.08 does not have it.

    Args:
        x: Five axes, of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED).
        pool_type: "max", "avg" or "l2".
        pool_size: One integer, or (width, height, depth).
        stride: Likewise.
        pad: One integer, or (left, right, top, bottom, front, back).
        exclude_padding: Divide by the real elements of a window only.
        rounding: Of the output size: "floor" or "ceil".
        layout: "NDHWC", which is ACL's only one, or "NCDHW", which costs a copy of `x` and one of the result.
        src_quantization: For 8-bit types; by default scale 1 and offset 0.
        dst_quantization: By default the source's.
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        out: Where to write the result. It may be strided, or overlap `x`.

    >>> pool3d(np.ones((1, 4, 6, 8, 3), np.float32), "max", 2, stride=2, backend="numpy").shape
    (1, 2, 3, 4, 3)
    """
    x, layout = as_array("x", x), as_choice("layout", layout, ("NDHWC", "NCDHW"))
    src = operand("x", x, "src_quantization", src_quantization)
    if x.ndim != 5:
        raise ArgumentError(f"x must have the 5 axes {layout}, not shape {x.shape}")
    order = tuple(map(layout.index, "NDHWC"))
    batch, *lengths, channels = (x.shape[axis] for axis in order)
    ceil = as_member("rounding", rounding, DimensionRoundingType) is DimensionRoundingType.CEIL
    axes = sliding(lengths, as_sizes("pool_size", pool_size, 3), stride, pad, ceil)
    if any(axis.has_empty_window or axis.after >= axis.size for axis in axes):
        raise ArgumentError(
            "every window must hold a real element; keep pad smaller than pool_size, "
            "and use floor rounding if the last window would start past the input"
        )
    if (volume := math.prod(axis.size for axis in axes)) > MAX_SUMMED:
        raise ArgumentError(f"a window may have at most {MAX_SUMMED} elements, not {volume}; pool in two steps")
    dst = src.reshaped(batch, *(axis.outputs for axis in axes), channels)
    problem = Pooling3d(
        src=src.reshaped(batch, *lengths, channels),
        dst=requantized(dst, "dst_quantization", dst_quantization),
        pool_type=as_member("pool_type", pool_type, PoolingType).value,
        axes=axes,
        exclude_padding=as_bool("exclude_padding", exclude_padding),
    )
    shape = tuple(dst.shape["NDHWC".index(letter)] for letter in layout)
    return Call(problem, x, shape, backend, out, axes=order)


def _averaging_squares(problem: Pooling3d, constants: Constants, prepare: Prepare) -> Run:
    squares, means = Operand(problem.src.shape, "F32"), Operand(problem.dst.shape, "F32")
    average = prepare(replace(problem, src=squares, dst=means, pool_type="avg"), constants)

    def run(src: Array, dst: Array) -> None:
        dst[...] = np.sqrt(result_of(average, np.square(src, dtype=np.float32), means))

    return run


def _holding_nan(problem: Pooling3d, src: Array) -> Array | bool:
    return bool(np.isnan(src).any()) and np.isnan(problem.compute(src, {}))


DEFECTS: tuple[Defect[Pooling3d], ...] = (
    Defect(
        "pool3d-drops-nan",
        ("24.11",),
        lambda p: p.pool_type == "max" and not p.quantized,
        "3-D max pooling may drop a NaN",
        repairing(_holding_nan),
    ),
    Defect(
        "pool3d-l2-of-zeros",
        ("24.11",),
        lambda p: p.pool_type == "l2",
        "3-D L2 pooling gives NaN in place of 0 and of infinity",
        Remedy("ACL averages the squares", _averaging_squares, lambda p, x: np.isin(p.compute(x, {}), (0, np.inf))),
    ),
    Defect(
        "requantized-pool3d",
        ("24.11",),
        lambda p: p.requantizes,
        "3-D pooling truncates the offset with which it requantizes, and ends more than one step off",
        IN_FLOAT32,
    ),
)
