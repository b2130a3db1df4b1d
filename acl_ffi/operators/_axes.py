"""What several operators share: windows that slide along axes, and the choice of one axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np

from acl_ffi._arguments import MAX_EXTENT, as_int, brief
from acl_ffi._errors import ArgumentError, ArgumentTypeError
from acl_ffi._runtime.problem import Settings
from acl_ffi._runtime.tensors import Padding2D, Size2D
from acl_ffi.operators.pooling.problem import MAX_PAD, Axis

MAX_SUMMED = 2**23  # With more elements, a sum of bytes can overflow int32.
_SIZES = "width", "height", "depth"
_SIDES = "left", "right", "top", "bottom", "front", "back"


def as_sizes(name: str, value: object, rank: int) -> list[int]:
    """Accept ACL's order, which starts with the width, and return NumPy's, which ends with it."""
    return _as_ints(name, astuple(value) if isinstance(value, Size2D) else value, _SIZES[:rank], 1, MAX_EXTENT)[::-1]


def _as_ints(name: str, value: object, parts: Sequence[str], low: int, high: int) -> list[int]:
    if isinstance(value, int | np.integer):
        value = [value] * len(parts)
    if isinstance(value, tuple | list) and len(value) == len(parts):
        return [as_int(name, each, low, high) for each in value]
    error = ArgumentError if isinstance(value, tuple | list) else ArgumentTypeError
    raise error(f"{name} must be an integer or ({', '.join(parts)}), not {brief(value)}")


def sliding(
    lengths: Sequence[int], sizes: Sequence[int], stride: object, pad: object, ceil: bool = False
) -> tuple[Axis, ...]:
    """Check the geometry of a window of these `sizes`, and return its axes in NumPy's order."""
    rank = len(lengths)
    sides = _as_ints("pad", astuple(pad) if isinstance(pad, Padding2D) else pad, _SIDES[: 2 * rank], 0, MAX_PAD)
    geometry = zip(lengths, sizes, as_sizes("stride", stride, rank), sides[-2::-2], sides[::-2], strict=True)
    axes = tuple(Axis(*each, ceil) for each in geometry)
    for name, axis in zip(_SIZES, reversed(axes), strict=False):
        if axis.padded > MAX_EXTENT:
            raise ArgumentError(f"the padded {name} must be at most {MAX_EXTENT}, not {axis.padded}")
        if axis.size > axis.padded:
            raise ArgumentError(
                f"the window's {name} is {axis.size}, but the source's is only {axis.padded} with its padding; "
                "use a smaller window, or check the layout"
            )
    return axes


def window_settings(axes: Sequence[Axis]) -> Settings:
    """`size_x`, `stride_x`, `before_x` and `after_x`, and the same for y and z."""
    return {
        f"{name}_{letter}": getattr(axis, name)
        for letter, axis in zip("xyz", reversed(axes), strict=False)
        for name in ("size", "stride", "before", "after")
    }


def taps(axis: Axis, dilation: int = 1) -> Iterator[tuple[int, slice, slice]]:
    """For each position in the window: its number, the outputs for which it is not padding, and what it reads there."""
    for number, position in enumerate(range(-axis.before, axis.size - axis.before, dilation)):
        first = max(0, -(position // axis.stride))
        last = min(axis.outputs - 1, (axis.length - 1 - position) // axis.stride)
        if first <= last:
            start, stop = first * axis.stride + position, last * axis.stride + position + 1
            yield number, slice(first, last + 1), slice(start, stop, axis.stride)


def around_axis(shape: Sequence[int], axis: object) -> tuple[int, tuple[int, ...]]:
    """Check `axis`, and merge the axes on each side of it, since ACL takes few.

    Returns its number, and the shape (outer, length, inner), without `inner` if ACL may work along rows instead.
    """
    if not shape:
        raise ArgumentError("x must have at least one axis")
    number = as_int("axis", axis, -len(shape), len(shape) - 1) % len(shape)
    outer, length, inner = math.prod(shape[:number]), shape[number], math.prod(shape[number + 1 :])
    if length > MAX_SUMMED:
        raise ArgumentError(f"the axis must have at most {MAX_SUMMED} elements, not {length}; work in two steps")
    return number, (outer * inner, length) if 1 in (length, inner) else (outer, length, inner)
