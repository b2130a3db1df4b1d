"""Reductions along one axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from acl_ffi._arguments import Array, as_array, as_bool, as_choice
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.backend import TESTED_BUILDS, Choice
from acl_ffi._runtime.operator import Call, array_function
from acl_ffi._runtime.problem import Constants, Defect, Operand, Problem, Settings, operand, requantized
from acl_ffi._runtime.remedies import IN_FLOAT32, repairing
from acl_ffi._runtime.tensors import QuantizationInfo
from acl_ffi.operators._axes import around_axis

_OPS: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "mean": np.mean,
    "sum_square": lambda x, **where: np.sum(x * x, **where),
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "argmin": np.argmin,
    "argmax": np.argmax,
}
_ACL_NAMES = {"mean_sum": "mean", "arg_idx_min": "argmin", "arg_idx_max": "argmax"}


@dataclass(frozen=True, kw_only=True)
class Reduction(Problem):
    """Along axis 1 of two or three."""

    op: str

    function = "NEReductionOperation"

    def settings(self) -> Settings:
        return {"op": self.op, "axis": len(self.src.shape) - 2}  # ACL counts from the innermost axis.

    def compute(self, src: Array, constants: Constants) -> Array:
        return _OPS[self.op](src, axis=1, keepdims=True)

    def defects(self) -> Sequence[Defect[Reduction]]:
        return DEFECTS


@array_function
def reduce(
    x: object,
    op: str,
    axis: int,
    *,
    keepdims: bool = False,
    src_quantization: QuantizationInfo | None = None,
    dst_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Reduce along one axis, by ACL's `NEReductionOperation`.

    Args:
        x: Of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED). The result has the same type.
        op: "sum", "mean", "sum_square", "prod", "min" or "max"; or "argmin" or "argmax", which give the first such
            index as int32. ACL's "mean_sum", "arg_idx_min" and "arg_idx_max" mean the same as the short names.
        axis: One axis, counted as in NumPy.
        keepdims: Keep that axis, with length 1.
        src_quantization: For 8-bit types; by default scale 1 and offset 0.
        dst_quantization: By default the source's. A result outside its range saturates.
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        out: Where to write the result. It may be strided, or overlap `x`.

    >>> reduce(np.float32([[1, 2, 3], [6, 5, 4]]), "argmax", axis=1)
    array([2, 0], dtype=int32)
    """
    x, op = as_array("x", x), as_choice("op", op, [*_OPS, *_ACL_NAMES])
    op = _ACL_NAMES.get(op, op)
    src = operand("x", x, "src_quantization", src_quantization)
    axis, (outer, length, *inner) = around_axis(x.shape, axis)
    dst = requantized(src.reshaped(outer, 1, *inner), "dst_quantization", dst_quantization)
    if op.startswith("arg"):
        if dst_quantization is not None:
            raise ArgumentError(f"{op} gives indices; leave dst_quantization out")
        dst = Operand(dst.shape, "S32")
    shape = (*x.shape[:axis], *[1] * as_bool("keepdims", keepdims), *x.shape[axis + 1 :])
    return Call(Reduction(src=src.reshaped(outer, length, *inner), dst=dst, op=op), x, shape, backend, out)


DEFECTS: tuple[Defect[Reduction], ...] = (
    Defect(
        "reduce-drops-nan",
        TESTED_BUILDS,
        lambda p: not p.quantized and p.op in ("min", "max", "argmin", "argmax"),
        "a minimum, a maximum and their indices may pass over a NaN",
        repairing(lambda p, x: np.isnan(x).any(1, keepdims=True)),
    ),
    Defect(
        "quantized-sum-square",
        TESTED_BUILDS,
        lambda p: p.quantized and p.op == "sum_square",
        "an 8-bit `sum_square` throws an exception, crashes or gives garbage",
        IN_FLOAT32,
    ),
    Defect(
        "requantized-reduction",
        TESTED_BUILDS,
        lambda p: p.requantizes,
        "24.11 ignores the result's quantization, except for a mean, and 20.08 refuses one that is not the source's",
        IN_FLOAT32,
    ),
    Defect(
        "quantized-product-wraps",
        TESTED_BUILDS,
        lambda p: p.quantized and p.op == "prod",
        "a large 8-bit product wraps around, and does not saturate",
        IN_FLOAT32,
    ),
)
