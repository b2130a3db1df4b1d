"""Running error analysis: arithmetic on float64 values that carries a bound on the error of the same steps in f32.

oneDNN documents that it computes in f32, or exactly in s32, whatever the types of the tensors. So a formula written
with `Bounded` gives both the expected result and its tolerance, element by element: wide where the formula cancels
or jumps, and zero where nothing is rounded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from dnnl_ffi._core.arrays import Array

Operand: TypeAlias = "Bounded | Array | float"
Contraction: TypeAlias = Callable[[Array, Array], Array]  # a sum of products, such as np.matmul

# One unit in f32's last place. That covers two roundings, so a kernel may compute x / y as x * (1 / y).
ULP = 2.0**-23
# oneDNN promises no accuracy for exp, log, tanh, erf and pow. Eight units are twice what vector libraries allow.
FUNCTION_ULPS = 8
# Kernels compute exp as a factor near 1 times a power of 2, and give 0 once that would be denormal.
_UNDERFLOW = 2.0**-125


@dataclass(frozen=True)
class Bounded:
    """An exact `value`. A correct kernel's own value differs from it by at most `error`."""

    value: Array
    error: Array | float = 0.0

    __array_ufunc__ = None  # so that `array * bounded` calls `__rmul__`

    def rounded(self, ulps: float = 1) -> Bounded:
        return self.widened(ulps * ULP * np.abs(self.value))

    def widened(self, error: Array | float) -> Bounded:
        return Bounded(self.value, self.error + error)

    def __neg__(self) -> Bounded:
        return Bounded(-self.value, self.error)

    def __add__(self, other: Operand) -> Bounded:
        other = bounded(other)
        return Bounded(self.value + other.value, self.error + other.error).rounded()

    def __sub__(self, other: Operand) -> Bounded:
        return self + -bounded(other)

    def __rsub__(self, other: Operand) -> Bounded:
        return -self + other

    def __mul__(self, other: Operand) -> Bounded:
        other = bounded(other)
        error = self.error * (np.abs(other.value) + other.error) + other.error * np.abs(self.value)
        return Bounded(self.value * other.value, error).rounded()

    def __truediv__(self, other: Operand) -> Bounded:
        return self * bounded(other).apply(np.reciprocal)

    def __rtruediv__(self, other: Operand) -> Bounded:
        return bounded(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def apply(self, function: Callable[[Array], Array]) -> Bounded:
        """Apply an exact function. The new error is how much it varies within the old one, jumps included."""
        value = function(self.value)
        if not np.any(self.error):
            return Bounded(value)
        below, above = (np.abs(function(self.value + side * self.error) - value) for side in (-1, 1))
        return Bounded(value, np.fmax(below, above))

    def approximate(self, function: Callable[[Array], Array]) -> Bounded:
        """Apply a function that kernels only approximate. They also round its argument as they reduce its range."""
        result = self.rounded().apply(function)
        return result.rounded(FUNCTION_ULPS).widened(_UNDERFLOW)

    def rearranged(self, move: Callable[[Array], Array]) -> Bounded:
        """Move the elements, as a reshape does. Their errors move with them."""
        error = move(np.broadcast_to(self.error, self.value.shape)) if np.ndim(self.error) else self.error
        return Bounded(move(self.value), error)

    def summed_by(self, add: Callable[[Array], Array], terms: int) -> Bounded:
        """`add` sums the elements in groups of at most `terms`. A kernel may take them in any order."""
        total = self.rearranged(add) if np.ndim(self.error) else Bounded(add(self.value), terms * self.error)
        magnitude = add(np.abs(self.value))
        if not np.any(self.error) and _sums_exactly(magnitude, self.value):
            return total
        return total.widened(terms * ULP / 2 * magnitude)

    def sum(self, axes: tuple[int, ...]) -> Bounded:
        return self.summed_by(lambda x: x.sum(axes, keepdims=True), math.prod(self.value.shape[axis] for axis in axes))

    def mean(self, axes: tuple[int, ...]) -> Bounded:
        return self.sum(axes) / math.prod(self.value.shape[axis] for axis in axes)


def bounded(operand: Operand) -> Bounded:
    return operand if isinstance(operand, Bounded) else Bounded(np.asarray(operand, np.float64))


def as_float32(values: Array | float) -> Array:
    """A setting as the library receives it."""
    return np.asarray(values, np.float32).astype(np.float64)


def if_positive(test: Operand, then: Operand, otherwise: Operand) -> Bounded:
    """`then` where `test` > 0. Where rounding could decide that, either branch is right."""
    test, then, otherwise = bounded(test), bounded(then), bounded(otherwise)
    positive = test.value > 0
    error = np.where(positive, then.error, otherwise.error)
    if np.any(unsure := np.abs(test.value) < test.error):
        error = np.where(unsure, np.abs(then.value - otherwise.value) + then.error + otherwise.error, error)
    return Bounded(np.where(positive, then.value, otherwise.value), error)


def sum_of_products(contract: Contraction, a: Array, b: Array, terms: int, scaled: bool = False) -> Bounded:
    """`contract` adds `terms` products of `a` and `b`. It is exact for small integers that are not `scaled`."""
    value = contract(a, b)
    if not scaled and _sums_exactly(terms * np.abs(a).max(initial=0) * np.abs(b).max(initial=0), a, b):
        return Bounded(value)
    return Bounded(value, (terms + 1) * ULP / 2 * contract(np.abs(a), np.abs(b)))


def _sums_exactly(magnitude: Array, *operands: Array) -> bool:
    """f32 holds every integer up to 2**24, so partial sums of integers that stay below it are never rounded."""
    return bool(np.all(magnitude <= 2**24)) and all(np.array_equal(x, np.rint(x)) for x in operands)
