"""The sliding windows of pooling and convolution. A tap is one position within the window."""

import itertools
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple

Index = tuple[EllipsisType | int | slice, ...]


class Tap(NamedTuple):
    """One position in the window, along one axis."""

    number: int
    outputs: slice
    """The outputs for which it lies inside the input, not in the padding."""
    elements: slice
    """The elements of the input that it reads for them."""


def axis_taps(size: int, outputs: int, kernel: int, stride: int, dilation: int, padding: int) -> list[Tap]:
    """The taps along one axis that read the input at all. As in oneDNN, a dilation of 0 means no gaps."""
    taps = []
    for number in range(kernel):
        offset = number * (dilation + 1) - padding
        first, end = max(0, -(offset // stride)), min(outputs, (size - 1 - offset) // stride + 1)
        if first < end:
            elements = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            taps.append(Tap(number, slice(first, end), elements))
    return taps


def window_taps(axes: Sequence[Sequence[Tap]]) -> Iterator[tuple[tuple[int, ...], Index, Index]]:
    """For each tap of the whole window, in row-major order: its position, and its indices into output and input."""
    for taps in itertools.product(*axes):
        numbers, outputs, elements = zip(*taps, strict=True)
        yield numbers, (..., *outputs), (..., *elements)
