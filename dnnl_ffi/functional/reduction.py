"""`reduce`: NumPy's answers from oneDNN's kernels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._arrays import Array, data_type_of, dtype_of, new_array
from dnnl_ffi._checks import as_bool, as_choice, as_float, as_int, as_sequence, is_sequence
from dnnl_ffi.errors import ArgumentError, UnimplementedError
from dnnl_ffi.functional._kernel import MOST_PLANS
from dnnl_ffi.functional._operands import (
    F32,
    FLOATS,
    INTEGERS,
    check_out,
    deliver,
    dense,
    destination,
    native,
    operand,
    require_exact,
)
from dnnl_ffi.functional._program import PROBED_BYTES, pieces
from dnnl_ffi.functional._reduction_plan import Eltwise, ReductionPlan
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.library import Library, library_or_default

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
_OPS = ("max", "min", "sum", "mul", "mean", *_NORMS)


def reduce(
    x: Any,
    op: str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    p: float = 2.0,
    eps: float = 0.0,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """Reduce `x` along `axis`: one axis, several, or with None all. `axis` and `keepdims` are NumPy's.

    `op` is `max`, `min`, `sum`, `mul`, `mean` or a norm. With S = Σ|x|ᵖ for any p > 0, `norm_lp_power_p_max` is
    max(S, eps) and `norm_lp_power_p_sum` is S + eps; `norm_lp_max` and `norm_lp_sum` are their p-th roots, and
    also take p = inf, for which S is max|x| and there is no root.

    Floats keep their type. Integers get NumPy's: 64 bits for sums, products and means. Their results are exact or
    refused, except norms, which are float32. `assume_finite` skips the search for NaN and infinities in `max` and
    `min`, and leaves their results to oneDNN.

    >>> x = np.array([[3, 4], [6, 8]], np.float32)
    >>> dnnl.reduce(x, "sum", axis=0).tolist(), dnnl.reduce(x, "norm_lp_sum", axis=1).tolist()
    ([9.0, 12.0], [5.0, 10.0])
    """
    x, library = operand("x", x, FLOATS + INTEGERS), library_or_default(library)
    op = as_choice("op", op.removeprefix("reduction_") if isinstance(op, str) else op, _OPS)
    axes, probe = _axes(axis, x.ndim), not as_bool("assume_finite", assume_finite)
    p, eps = as_float("p", p), as_float("eps", eps)
    if op in _NORMS and (p <= 0 or (p == math.inf and "power_p" in op)):
        raise ArgumentError(f"p must be above 0, and finite for the power_p norms, not {p}")
    kept = tuple(1 if index in axes else size for index, size in enumerate(x.shape))
    shape = kept if as_bool("keepdims", keepdims) else tuple(n for index, n in enumerate(kept) if index not in axes)
    dtype = _result_type(native(x.dtype), op)
    out = check_out(out, shape, dtype)
    count = math.prod([x.shape[index] for index in axes])
    if count == 0 and op in ("max", "min"):
        raise ArgumentError(f"x has shape {x.shape}, and an empty axis has no {op}: reduce along other axes")

    if x.size == 0:
        result = new_array(shape, F32)
        result[...] = op == "mul"
    else:
        result = _in_memory_order(x, axes, op, p, probe, out, library).reshape(shape)
    if op == "mean" or op in _NORMS:
        result = _finish(result, op, count, p, eps, dtype)
    return deliver(result, out, dtype)


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if ndim == 0 and not is_sequence(axis):  # NumPy lets axis 0 and -1 of a scalar pass
        as_int("axis", axis, -1, 0)
        return ()
    given = as_sequence("axis", axis, 64) if type(axis) is not int and is_sequence(axis) else (axis,)
    axes = tuple(as_int("axis", item, -ndim, ndim - 1) % ndim for item in given)
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"axis names an axis twice: {axes}")
    return axes


def _result_type(dtype: np.dtype[Any], op: str) -> np.dtype[Any]:
    if dtype.kind not in "iu" or op in ("max", "min"):
        return dtype
    return F32 if op in _NORMS else np.dtype("f8" if op == "mean" else f"{dtype.kind}8")


def _in_memory_order(
    x: Array, axes: tuple[int, ...], op: str, p: float, probe: bool, out: Array | None, library: Library
) -> Array:
    """The result before `_finish`, with the reduced axes kept. The kernels see the axes as they lie in memory."""
    if x.flags.c_contiguous:
        return _reduce_dense(x, axes, op, p, probe, out, library)
    order = sorted(range(x.ndim), key=lambda index: -abs(x.strides[index]))
    axes = tuple(order.index(index) for index in axes)
    return _reduce_dense(x.transpose(order), axes, op, p, probe, None, library).transpose(np.argsort(order))


def _reduce_dense(
    x: Array, axes: tuple[int, ...], op: str, p: float, probe: bool, out: Array | None, library: Library
) -> Array:
    is_integer = x.dtype.kind in "iu"
    x = dense(x, native(x.dtype) if is_integer else F32)
    fold = "sum" if op == "mean" else ("max" if p == math.inf else "sum") if op in _NORMS else op
    if x.dtype == np.int32 and op in ("sum", "mean"):
        return _sum_by_bytes(x, axes, library)
    before = _power(p) if op in _NORMS else ()
    probe = probe and fold in ("max", "min") and not is_integer
    plan, left, kept = _plan(library, library._get_threads(), x.shape, axes, x.dtype, fold, before, probe)
    if out is None or is_integer:  # an integer result may yet be refused, and then `out` has to be as it was
        result = new_array(tuple(plan.shape), dtype_of(plan.data_type))
    else:
        result = destination(out, out.shape, F32, x)
    if not plan.run(x, result):
        _repair(x, axes, {"max": -np.inf, "min": np.inf}.get(op, np.nan), result.reshape(kept), library)
    if is_integer and not before:
        if fold == "sum" and left:
            note_numpy("repair", "add partial sums as 64-bit integers")
            return np.add.reduce(result, left, np.int64).reshape(kept)  # type: ignore[no-any-return]
        if fold == "mul":
            result[np.isnan(result)] = 0  # an overflow met a zero
        if fold == "mul" or x.dtype == np.int32:
            require_exact(op, result)
    return result.reshape(kept)


@functools.lru_cache(MOST_PLANS)
def _plan(
    library: Library,
    threads: int,
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    dtype: np.dtype[Any],
    fold: str,
    before: tuple[Eltwise, ...],
    probe: bool,
) -> tuple[ReductionPlan, tuple[int, ...], tuple[int, ...]]:
    """The plan, the axes of its result that are still to be summed, and the shape of the final result."""
    long_axes = [(index in axes, size) for index, size in enumerate(shape) if size > 1]
    runs = [(flag, math.prod(n for _, n in run)) for flag, run in itertools.groupby(long_axes, lambda axis: axis[0])]
    if not any(flag for flag, _ in runs):
        runs.insert(0, (True, 1))
    reduced, sizes = zip(*runs, strict=True)
    plan = ReductionPlan(library, sizes, reduced, data_type_of("x", dtype), fold, before, probe)
    left = tuple(index for index, size in enumerate(plan.shape) if reduced[index] and size > 1)
    return plan, left, tuple(1 if index in axes else size for index, size in enumerate(shape))


def _power(p: float) -> tuple[Eltwise, ...]:
    """|x|ᵖ as eltwise functions."""
    if p == 2:
        return (("square", 0.0, 0.0),)
    return (("abs", 0.0, 0.0),) if p in (1, math.inf) else (("abs", 0.0, 0.0), ("pow", 1.0, p))


def _sum_by_bytes(x: Array, axes: tuple[int, ...], library: Library) -> Array:
    """An int32 is four digits, of which the highest has the sign. Their sums are exact in f32."""
    if math.prod([x.shape[index] for index in axes]) >= 2**32:
        raise UnimplementedError("x has 2**32 elements in one sum, which could overflow int64: sum it in parts")
    digits = x[..., None].view(np.uint8)
    unsigned, signed = (_reduce_dense(v, axes, "sum", 1, False, None, library) for v in (digits, digits.view(np.int8)))
    note_numpy("repair", "join the sums of the four bytes")
    order = slice(None, None, 1 if np.little_endian else -1)
    sums = np.concatenate([unsigned[..., order][..., :3], signed[..., order][..., 3:]], axis=-1)
    return np.asarray(sums.astype(np.int64) @ (256 ** np.arange(4, dtype=np.int64)))


def _repair(x: Array, axes: tuple[int, ...], end: float, result: Array, library: Library) -> None:
    """The kernels drop NaN, and stop at the largest finite float on their way to the infinity `end`."""
    note_numpy("repair", "put NaN and infinities back")
    x, result = np.atleast_1d(x, result)
    worst, longest = np.zeros(result.shape, np.uint8), int(np.argmax(x.shape))
    for first, count in pieces(x.shape[longest], PROBED_BYTES * x.shape[longest] // x.size):
        part = (*[slice(None)] * longest, slice(first, first + count))
        kinds = (x[part] != end).view(np.uint8)
        kinds += np.isnan(x[part])
        so_far = worst if longest in axes else worst[part]
        np.maximum(so_far, _reduce_dense(kinds, axes, "max", 1, False, None, library), out=so_far)
    result[worst == 0] = end
    result[worst == 2] = np.nan


def _finish(total: Array, op: str, count: int, p: float, eps: float, dtype: np.dtype[Any]) -> Array:
    total = total.astype(dtype if dtype == np.float64 else F32, copy=False)
    with np.errstate(all="ignore"):
        if op == "mean":
            note_numpy("repair", "divide by the count")
            return np.divide(total, total.dtype.type(count), out=total)  # type: ignore[no-any-return]
        if eps:
            note_numpy("repair", "apply eps")
            (np.maximum if op.endswith("max") else np.add)(total, np.float32(eps), out=total)
        if "power_p" not in op and p not in (1, math.inf):
            note_numpy("repair", "take the root")
            np.sqrt(total, out=total) if p == 2 else np.power(total, 1 / p, out=total, dtype=np.float64)
    return total
