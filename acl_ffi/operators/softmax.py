"""Softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from acl_ffi._arguments import Array, as_array, as_float
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.backend import TESTED_BUILDS, Choice
from acl_ffi._runtime.operator import Call, array_function
from acl_ffi._runtime.problem import Constants, Defect, Problem, Settings, operand
from acl_ffi._runtime.remedies import IN_FLOAT32
from acl_ffi._runtime.tensors import QuantizationInfo
from acl_ffi.operators._axes import around_axis


@dataclass(frozen=True, kw_only=True)
class Softmax(Problem):
    """Along each row of a matrix."""

    beta: float

    function = "NESoftmaxLayer"

    def settings(self) -> Settings:
        return {"beta": self.beta, "axis": 0}

    def compute(self, src: Array, constants: Constants) -> Array:
        powers = np.exp(self.beta * (src - src.max(1, keepdims=True)))
        return np.asarray(powers / powers.sum(1, keepdims=True))

    def defects(self) -> Sequence[Defect[Softmax]]:
        return DEFECTS


@array_function
def softmax(
    x: object,
    axis: int = -1,
    *,
    beta: float = 1.0,
    src_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Return `exp(beta * x)` divided by its sum along an axis, by ACL's `NESoftmaxLayer`.

    Args:
        x: Of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED). An 8-bit result has scale 1/256, and the
            type's lowest element stands for 0.
        axis: Counted as in NumPy. Any axis but the last costs a copy of `x` and one of the result.
        beta: A positive factor.
        src_quantization: For 8-bit types; by default scale 1 and offset 0.
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        out: Where to write the result. It may be strided, or overlap `x`.

    >>> softmax(np.float32([[0, 0, -np.inf]])).round(3)
    array([[0.5, 0.5, 0. ]], dtype=float32)
    """
    x = as_array("x", x)
    src = operand("x", x, "src_quantization", src_quantization)
    axis, (_, length, *_) = around_axis(x.shape, axis)
    if not as_float("beta", beta) > 0:
        raise ArgumentError(f"beta must be positive, not {beta}")
    src = src.reshaped(x.size // length, length)
    dst = replace(src, scales=(1 / 256,), offset=np.iinfo(src.dtype).min) if src.scales else src
    axis_last = (*(other for other in range(x.ndim) if other != axis), axis)  # ACL 20.08 takes no other axis.
    return Call(Softmax(src=src, dst=dst, beta=as_float("beta", beta)), x, x.shape, backend, out, axes=axis_last)


DEFECTS: tuple[Defect[Softmax], ...] = (
    Defect(
        "softmax-int8-range",
        TESTED_BUILDS,
        lambda p: p.src.data_type == "QASYMM8_SIGNED",
        "an int8 element that is more than 127 below its row's maximum counts as 127 below it",
        IN_FLOAT32._replace(outputs=lambda p, x: np.ptp(x.astype(np.int16), axis=1, keepdims=True) > 127),
    ),
)
