"""Which elements of a result are checked, and how they are compared."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.scratch import borrow, give_back

Points: TypeAlias = tuple[Array, ...]  # one array of indices for each axis

EPSILON = 2.0**-23  # twice the most that one rounding to f32 changes a value, relative to it
_BF16_ROUNDING = 2.0**-8  # the most that rounding a result to bf16 changes it, relative to it
SMALLEST = 2.0**-126  # kernels may flush anything below this to zero
LARGEST = 2.0**127  # a partial result may overflow above this


class Mismatch(Exception):
    """A result is wrong. `culprit` is the kernel's name if only one kernel ran."""

    culprit: Any = None


class Sample(NamedTuple):
    """What some elements of a result have to be.

    Where the tolerance is not finite, anything passes. Where only the value is not, any NaN or infinity does.
    """

    points: Points
    values: Array
    tolerance: Any = 0.0

    def check(self, result: Array) -> bool:
        """Raise `Mismatch` if the result differs. Else return whether a wrong kernel would have been noticed.

        That takes values that stand clear of their tolerance at both ends and in the middle of every axis, and that
        differ from each other, since equal ones would hide a kernel that reads the wrong place.
        """
        got, tolerance = result[self.points].astype(np.float64), self.tolerance
        if result.dtype.name == "bfloat16":
            tolerance = tolerance + _BF16_ROUNDING * (np.abs(self.values) + tolerance)
        is_finite = np.isfinite(self.values)
        is_right = np.where(is_finite, np.abs(got - self.values) <= tolerance, ~np.isfinite(got))
        wrong = np.isfinite(self.tolerance) & ~is_right
        if wrong.any():
            at = wrong.argmax()
            index = tuple(int(axis[at]) for axis in self.points)
            raise Mismatch(f"element {index} of {result.shape} is {got[at]:.8g}, not {self.values[at]:.8g}")
        clear = is_finite & (np.abs(self.values) > 2 * tolerance)
        covered = all(set(axis[clear].tolist()) == set(axis.tolist()) for axis in self.points)
        return covered and len(set(self.values[clear].tolist())) >= min(len(clear), 2)


def ends_and_middle(size: int) -> list[int]:
    return [0, size // 2, size - 1]


def sample_points(shape: Sequence[int], terms: int = 1) -> Points:
    """The first, middle and last index of every axis, in up to 27 combinations, or fewer if each has many terms."""
    return _points(tuple(shape), 3 if terms <= 1024 else 2 if terms <= 4096 else 1)


@functools.lru_cache(256)
def _points(shape: tuple[int, ...], digits: int) -> Points:
    """An orthogonal array: with 27 points, each pair of up to 9 axes has all 9 combinations of its three indices."""
    ranks = list(itertools.accumulate(size > 1 for size in shape))  # axes of size 1 need no combinations
    points = {
        tuple(
            ends_and_middle(size)[(first + second * rank + third * (rank // 3)) % 3]
            for size, rank in zip(shape, ranks, strict=True)
        )
        for first, second, third in itertools.product(*(range(3 if digit < digits else 1) for digit in range(3)))
    }
    return tuple(np.array(sorted(points)).T)


def mark_unwritten(result: Array, points: Points) -> None:
    """New memory often holds the right answer from an earlier call, which would hide a kernel that skips it."""
    result[points] = 113 if result.dtype.kind in "iu" else np.nan


def mark_scratch_unwritten(size: int) -> None:
    """The same for the scratch memory that the next run will borrow. Bytes of 255 are NaN."""
    scratch = borrow(size)
    scratch.bytes[:size] = 255
    give_back(scratch)


def summed(points: Points, terms: Array, scale: Any = 1.0) -> Sample:
    """The sum of each point's terms. The tolerance is the worst that any order of f32 additions can lose."""
    terms = terms.reshape(len(terms), -1)
    magnitude, roundings = np.abs(terms).sum(1), terms.shape[1] + 32  # some more for products, scaling and a bias
    relative = np.expm1(roundings * EPSILON / 2)
    tolerance = np.where(magnitude < LARGEST, relative * magnitude * scale + roundings * SMALLEST, np.inf)
    return Sample(points, terms.sum(1) * scale, np.where(np.isfinite(magnitude), tolerance, 0))


def extreme(points: Points, terms: Array, algorithm: str, inside: Any = True) -> Sample:
    """The max or min of each point's terms. Kernels mishandle NaN and the largest floats, which are repaired later."""
    axes, limit = tuple(range(1, terms.ndim)), 2.0**24 if terms.dtype.kind in "iu" else LARGEST
    terms = terms.astype(np.float64)
    low, high = terms.min(axes, where=inside, initial=np.inf), terms.max(axes, where=inside, initial=-np.inf)
    return Sample(points, high if algorithm == "max" else low, np.where((-limit < low) & (high < limit), 0, np.inf))


def gather(array: Array, positions: Sequence[Array]) -> tuple[Array, Array]:
    """A block of the array for each point, and a mask of its elements that lie inside the array.

    `positions` has, for each axis of the array, the indices of each point's block along it: (points, length).
    """
    indices, inside = [], np.True_
    for size, along in zip(array.shape, spread(positions), strict=True):
        indices.append(np.minimum(np.maximum(along, 0), size - 1))
        inside = inside & (indices[-1] == along)
    return array[tuple(indices)], np.asarray(inside)


def spread(rows: Sequence[Array]) -> list[Array]:
    """Arrays of (points, length), each with its length along an axis of its own, so that they broadcast to blocks."""
    ones = [1] * len(rows)
    return [row.reshape(len(row), *ones[:axis], -1, *ones[axis + 1 :]) for axis, row in enumerate(rows)]
