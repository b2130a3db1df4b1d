"""What `reduce` is asked for: which part the kernels compute, and what NumPy does to their small result."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_choice, as_float, as_int, as_sequence, is_sequence
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32
from dnnl_ffi.functional.plan import note_numpy

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_OPS = ("max", "min", "sum", "mul", "prod", "mean", *_NORMS)


class Settings(NamedTuple):
    op: str
    keepdims: bool
    assume_finite: bool
    p: float
    eps: float

    @property
    def fold(self) -> str:
        """How the kernels combine the elements: `sum`, `max`, `min` or `mul`."""
        if self.op in _NORMS:
            return "max" if self.p == math.inf else "sum"
        return "sum" if self.op == "mean" else self.op

    @property
    def power(self) -> float:
        """The kernels combine |x| to this power, or x itself if it is 0."""
        return 0.0 if self.op not in _NORMS else 1.0 if self.p == math.inf else self.p

    def result_type(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if dtype.kind not in "iu" or self.op in ("max", "min"):
            return dtype
        return F32 if self.op in _NORMS else np.dtype("f8" if self.op == "mean" else f"{dtype.kind}8")

    def finish(self, total: Array, count: int) -> Array:
        """Turn a float total of so many elements into their mean or their norm, in place."""
        op, power = self.op, self.power
        with np.errstate(all="ignore"):
            if op == "mean":
                note_numpy("repair", "divide by the count")
                np.divide(total, total.dtype.type(count), out=total)
                return total
            if self.eps:
                note_numpy("repair", "apply eps")
                (np.maximum if op.endswith("max") else np.add)(total, np.float32(self.eps), out=total)
            if "power_p" not in op and power != 1:
                note_numpy("repair", "take the root")
                np.sqrt(total, out=total) if power == 2 else np.power(total, 1 / power, out=total, dtype=np.float64)
        return total


def as_settings(op: Any, keepdims: Any, assume_finite: Any, p: Any, eps: Any) -> Settings:
    op = as_choice("op", op.removeprefix("reduction_") if isinstance(op, str) else op, _OPS)
    op = "mul" if op == "prod" else op  # NumPy's name
    keepdims, assume_finite = as_bool("keepdims", keepdims), as_bool("assume_finite", assume_finite)
    p, eps = as_float("p", p), as_float("eps", eps)
    if op in _NORMS and (p <= 0 or (p == math.inf and "power_p" in op)):
        raise ArgumentError(f"p must be above 0, and finite for the power_p norms, not {p}")
    return Settings(op, keepdims, assume_finite, p, eps)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if ndim == 0 and not is_sequence(axis):  # NumPy lets axis 0 and -1 of a scalar pass
        as_int("axis", axis, -1, 0)
        return ()
    given = as_sequence("axis", axis, 64) if is_sequence(axis) else (axis,)
    axes = tuple(as_int("axis", item, -ndim, ndim - 1) % ndim for item in given)
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"axis names an axis twice: {axes}")
    return axes
