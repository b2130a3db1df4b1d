"""What stands between `reduce`'s arrays and a plan: memory order, NaN, exact integers and the last touches."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_choice, as_float, as_int, as_sequence, is_sequence
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core.arrays import Array, data_type_of, dtype_of, new_array
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import ArgumentError, UnimplementedError
from dnnl_ffi.functional._check.plans import CheckedPlan
from dnnl_ffi.functional._kernel import MOST_PLANS
from dnnl_ffi.functional._operands import F32, check_out, deliver, dense, destination, native, require_exact
from dnnl_ffi.functional._pieces import pieces
from dnnl_ffi.functional._program import PROBED_BYTES
from dnnl_ffi.functional._reduction_plan import ReductionPlan
from dnnl_ffi.functional.plan import note_numpy

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_OPS = ("max", "min", "sum", "mul", "mean", *_NORMS)
_SCALARS = frozenset({str, int, float, bool, type(None)})  # these are cache keys as they are
_INT = frozenset({int})


def reducer_for(
    x: Array,
    library: Library,
    op: Any,
    axis: Any,
    keepdims: Any = True,
    assume_finite: Any = False,
    p: Any = 2.0,
    eps: Any = 0.0,
) -> Reducer:
    settings: tuple[Any, ...] = op, keepdims, assume_finite, p, eps
    if not _SCALARS.issuperset(map(type, settings)):
        settings = _checked(*settings)
    if type(axis) not in _SCALARS and not (type(axis) is tuple and _INT.issuperset(map(type, axis))):
        axis = _axes(axis, x.ndim)
    return _cached_reducer(library, library._get_threads(), x.shape, x.strides, x.dtype, axis, *settings)


class Reducer:
    """One reduction of arrays of one shape, type and memory order. Inside, axes are in the order of memory."""

    def __init__(
        self,
        library: Library,
        threads: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype[Any],
        axis: Any,
        *settings: Any,
    ) -> None:
        op, keepdims, assume_finite, p, self._eps = _checked(*settings)
        axes = _axes(axis, len(shape))
        if op in _NORMS and (p <= 0 or (p == math.inf and "power_p" in op)):
            raise ArgumentError(f"p must be above 0, and finite for the power_p norms, not {p}")
        self._count = math.prod(shape[index] for index in axes)
        if self._count == 0 and op in ("max", "min"):
            raise ArgumentError(f"x has shape {shape}, and an empty axis has no {op}: reduce along other axes")
        kept = [1 if index in axes else size for index, size in enumerate(shape)]
        self._result_shape = tuple(size for index, size in enumerate(kept) if keepdims or index not in axes)
        self._result_type = _result_type(native(dtype), op)

        order = sorted(range(len(shape)), key=lambda index: -abs(strides[index]))
        long_axes = [index for index in order if shape[index] > 1]
        self._order = None if long_axes == sorted(long_axes) else order
        order = self._order or sorted(order)
        self._shape, self._kept = (tuple(sizes[index] for index in order) for sizes in (shape, kept))
        self._axes = tuple(order.index(index) for index in axes)

        self._library, self._op, self._is_integer = library, op, dtype.kind in "iu"
        self._work = native(dtype) if self._is_integer else F32
        self._fold = "max" if op in _NORMS and p == math.inf else "sum" if op in ("mean", *_NORMS) else op
        self._power = 0.0 if op not in _NORMS else 1.0 if p == math.inf else p
        self._probe = self._fold in ("max", "min") and not (assume_finite or self._is_integer)

    def __call__(self, x: Array, out: Any = None) -> Array:
        out = check_out(out, self._result_shape, self._result_type)
        if x.size == 0:
            result = new_array(self._result_shape, F32)
            result[...] = self._op == "mul"
        elif self._order:
            result = self._total(x.transpose(self._order), None).transpose(np.argsort(self._order))
        else:
            result = self._total(x, out)
        if result.shape != self._result_shape:
            result = result.reshape(self._result_shape)
        if self._power or self._op == "mean":
            result = self._finish(result)
        return deliver(result, out, self._result_type)

    @cached_property
    def _runs(self) -> list[tuple[bool, int]]:
        """Whether each run of like axes is reduced, and its size."""
        axes = [(index in self._axes, size) for index, size in enumerate(self._shape) if size > 1]
        runs = [(flag, math.prod(n for _, n in run)) for flag, run in itertools.groupby(axes, lambda axis: axis[0])]
        return runs if self._count > 1 else [(True, 1), *runs]

    @cached_property
    def _plan(self) -> CheckedPlan:
        reduced, sizes = zip(*self._runs, strict=True)
        data_type = data_type_of("x", self._work)
        return CheckedPlan(
            ReductionPlan, self._library, sizes, reduced, data_type, self._fold, self._power, self._probe
        )

    def _total(self, x: Array, out: Array | None) -> Array:
        """The result before `_finish`. Without `out`, the reduced axes are kept."""
        x = dense(x, self._work)
        if self._is_integer and not self._power:  # it may yet be refused, and then `out` has to be as it was
            return self._exact_total(x).reshape(self._kept)
        result = destination(out, self._kept, F32, x)
        if not self._plan.run(x, result):
            self._repair(x, result.reshape(self._kept))
        return result

    def _exact_total(self, x: Array) -> Array:
        if x.itemsize == 4 and self._fold == "sum":
            return self._sum_by_bytes(x)
        plan = self._plan.plan
        result = new_array(tuple(plan.shape), dtype_of(plan.data_type))
        self._plan.run(x, result)
        if self._fold == "sum" and result.size > math.prod(self._kept):
            note_numpy("repair", "add partial sums as 64-bit integers")
            unfinished = tuple(index for index, (reduced, _) in enumerate(self._runs) if reduced)
            return np.asarray(np.add.reduce(result, unfinished, np.int64))
        if self._fold == "mul":
            result[np.isnan(result)] = 0  # an overflow met a zero
        if self._fold == "mul" or x.itemsize == 4:
            require_exact(self._op, result)
        return result

    def _sum_by_bytes(self, x: Array) -> Array:
        """An int32 is four digits, of which the highest has the sign. Their sums are exact in f32."""
        if self._count >= 2**32:
            raise UnimplementedError("x has 2**32 elements in one sum, which could overflow int64: sum it in parts")
        digits = x[..., None].view(np.uint8)
        unsigned, signed = (self._also(view, "sum").astype(np.int64) for view in (digits, digits.view(np.int8)))
        note_numpy("repair", "join the sums of the four bytes")
        order = slice(None, None, 1 if np.little_endian else -1)
        sums = np.concatenate([unsigned[..., order][..., :3], signed[..., order][..., 3:]], axis=-1)
        return np.asarray(sums @ (256 ** np.arange(4, dtype=np.int64)))

    def _repair(self, x: Array, result: Array) -> None:
        """The kernels drop NaN, and may stop at the largest finite float on their way to the infinity `end`."""
        note_numpy("repair", "put NaN and infinities back")
        x, result = np.atleast_1d(x, result)
        end = {"max": -np.inf, "min": np.inf}.get(self._op, np.nan)
        worst, longest = np.zeros(result.shape, np.uint8), int(np.argmax(x.shape))
        for first, count in pieces(x.shape[longest], PROBED_BYTES * x.shape[longest] // x.size):
            part = (*[slice(None)] * longest, slice(first, first + count))
            kinds = (x[part] != end).view(np.uint8)
            kinds += np.isnan(x[part])
            so_far = worst if longest in self._axes else worst[part]
            np.maximum(so_far, self._also(kinds, "max"), out=so_far)
        result[worst == 0] = end
        result[worst == 2] = np.nan

    def _also(self, other: Array, op: str) -> Array:
        """Another reduction along the same axes."""
        return reducer_for(other, self._library, op, self._axes)(other)

    def _finish(self, total: Array) -> Array:
        total = total.astype(np.float64 if self._result_type == np.float64 else F32, copy=False)
        op, power = self._op, self._power
        with np.errstate(all="ignore"):
            if op == "mean":
                note_numpy("repair", "divide by the count")
                return np.divide(total, total.dtype.type(self._count), out=total)  # type: ignore[no-any-return]
            if self._eps:
                note_numpy("repair", "apply eps")
                (np.maximum if op.endswith("max") else np.add)(total, np.float32(self._eps), out=total)
            if "power_p" not in op and power != 1:
                note_numpy("repair", "take the root")
                np.sqrt(total, out=total) if power == 2 else np.power(total, 1 / power, out=total, dtype=np.float64)
        return total


def _checked(op: Any, keepdims: Any, assume_finite: Any, p: Any, eps: Any) -> tuple[str, bool, bool, float, float]:
    op = as_choice("op", op.removeprefix("reduction_") if isinstance(op, str) else op, _OPS)
    flags = as_bool("keepdims", keepdims), as_bool("assume_finite", assume_finite)
    return op, *flags, as_float("p", p), as_float("eps", eps)


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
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


def _result_type(dtype: np.dtype[Any], op: str) -> np.dtype[Any]:
    if dtype.kind not in "iu" or op in ("max", "min"):
        return dtype
    return F32 if op in _NORMS else np.dtype("f8" if op == "mean" else f"{dtype.kind}8")


_cached_reducer = functools.lru_cache(MOST_PLANS, typed=True)(Reducer)
