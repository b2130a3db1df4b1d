"""Reduction of dense arrays: run a plan, and make up for its kernels, which drop NaN and round integers."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core.arrays import Array, data_type_of, dtype_of, new_array
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import UnimplementedError
from dnnl_ffi.functional._operands import require_exact
from dnnl_ffi.functional._plans.checked import CheckedPlan
from dnnl_ffi.functional._plans.pieces import Shape, pieces
from dnnl_ffi.functional._plans.reduction.plan import ReductionPlan
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.plan import note_numpy


class DenseReduction:
    """`fold` and `power` are those of `Settings`. `probe` looks for values that need repair."""

    def __init__(
        self, library: Library, shape: Shape, axes: Shape, dtype: np.dtype[Any], fold: str, power: float, probe: bool
    ) -> None:
        self._library, self._axes, self._dtype = library, axes, dtype
        self._fold, self._power, self._probe = fold, power, probe
        self.result_shape = tuple(1 if index in axes else size for index, size in enumerate(shape))
        self.count = math.prod(shape[index] for index in axes)
        # Neighbouring axes that are both reduced, or both kept, are one axis to the plan.
        long_axes = [(index in axes, size) for index, size in enumerate(shape) if size > 1]
        runs = itertools.groupby(long_axes, lambda axis: axis[0])
        merged = [(is_reduced, math.prod(size for _, size in run)) for is_reduced, run in runs]
        self._is_reduced, self._sizes = zip(*(merged if self.count > 1 else [(True, 1), *merged]), strict=True)
        self._helpers: dict[object, DenseReduction] = {}

    @cached_property
    def _plan(self) -> CheckedPlan:
        settings = data_type_of("x", self._dtype), self._fold, self._power, self._probe
        return CheckedPlan(ReductionPlan, self._library, self._sizes, self._is_reduced, *settings)

    def run(self, x: Array, result: Array) -> None:
        """Write a float32 result."""
        if not self._plan.run(x, result):
            self._repair(*np.atleast_1d(x, result.reshape(self.result_shape)))

    def exact(self, x: Array) -> Array:
        """The result for integers, or a refusal if it may have been rounded."""
        if x.itemsize == 4 and self._fold == "sum":
            return self._sum_by_bytes(x).reshape(self.result_shape)
        plan = self._plan.plan
        result = new_array(tuple(plan.shape), dtype_of(plan.data_type))
        self._plan.run(x, result)
        if self._fold == "sum" and result.size > math.prod(self.result_shape):
            note_numpy("repair", "add partial sums as 64-bit integers")
            result = np.asarray(np.add.reduce(result, tuple(np.flatnonzero(self._is_reduced)), np.int64))
        if self._fold == "mul":
            result[np.isnan(result)] = 0  # an overflow met a zero
        if self._fold == "mul" or x.itemsize == 4:
            require_exact(self._fold, result)
        return result.reshape(self.result_shape)

    def _sum_by_bytes(self, x: Array) -> Array:
        """An int32 is four digits of base 256, of which the highest has the sign. Their sums are exact in f32."""
        if self.count >= 2**32:
            raise UnimplementedError("x has 2**32 elements in one sum, which could overflow int64: sum it in parts")
        digits = x[..., None].view(np.uint8)
        unsigned, signed = (self._reduce_bytes(view, "sum").astype(np.int64) for view in (digits, digits.view(np.int8)))
        note_numpy("repair", "join the sums of the four bytes")
        order = slice(None, None, 1 if np.little_endian else -1)
        sums = np.concatenate([unsigned[..., order][..., :3], signed[..., order][..., 3:]], axis=-1)
        return np.asarray(sums @ (256 ** np.arange(4, dtype=np.int64)))

    def _repair(self, x: Array, result: Array) -> None:
        """The kernels drop NaN, and where all values are the infinity `end` they give the nearest finite float.

        So rank each value as 0 for `end`, 1 for any other number and 2 for NaN, and reduce the ranks.
        """
        note_numpy("repair", "put NaN and infinities back")
        end = np.nan if self._power else -np.inf if self._fold == "max" else np.inf
        highest, longest = np.zeros(result.shape, np.uint8), int(np.argmax(x.shape))
        for first, count in pieces(x.shape[longest], Tuning(self._library).probed_bytes * x.shape[longest] // x.size):
            part = (*[slice(None)] * longest, slice(first, first + count))
            ranks = np.not_equal(x[part], end, order="C").view(np.uint8)
            ranks += np.isnan(x[part])
            so_far = highest if longest in self._axes else highest[part]
            np.maximum(so_far, self._reduce_bytes(ranks, "max"), out=so_far)
        result[highest == 0] = end
        result[highest == 2] = np.nan

    def _reduce_bytes(self, array: Array, fold: str) -> Array:
        """Reduce an array of 8-bit integers along the same axes."""
        if (key := (array.shape, array.dtype, fold)) not in self._helpers:
            self._helpers[key] = DenseReduction(self._library, array.shape, self._axes, array.dtype, fold, 0, False)
        return self._helpers[key].exact(array)
