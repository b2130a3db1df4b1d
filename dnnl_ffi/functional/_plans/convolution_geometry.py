"""The sizes of a convolution, and how a large one is cut into smaller ones."""

from __future__ import annotations

import math
from typing import NamedTuple

from dnnl_ffi.functional._plans.pieces import SLAB_ELEMENTS, Shape, pieces
from dnnl_ffi.functional._plans.pooling.geometry import Axis

_CHANNEL_BLOCK = 16  # the kernels' layouts pad the channels to a multiple of at most this
_MAX_STAGED = 3 * SLAB_ELEMENTS  # elements of one image and its result


class Geometry(NamedTuple):
    src: Shape
    weight: Shape
    dst: Shape
    strides: Shape
    dilation: Shape
    before: Shape
    after: Shape
    groups: int
    transposed: bool = False  # then the weights are (C, O / groups, *kernel)

    @property
    def axes(self) -> list[Axis]:
        """Those of the convolution, or of the one that this is the transpose of."""
        inputs, outputs = (self.dst, self.src) if self.transposed else (self.src, self.dst)
        spatial = inputs[2:], self.weight[2:], self.strides, self.dilation, self.before, self.after, outputs[2:]
        return list(map(Axis, *spatial))

    @property
    def staged_elements(self) -> int:
        """The most that one image and its result take in the layouts of a kernel."""
        blocks = (-(-channels // _CHANNEL_BLOCK) * math.prod(sizes) for _, channels, *sizes in (self.src, self.dst))
        return _CHANNEL_BLOCK * sum(blocks)

    def for_images(self, count: int) -> Geometry:
        return self._replace(src=(count, *self.src[1:]), dst=(count, *self.dst[1:]))

    def bands(self) -> list[tuple[tuple[slice, ...], tuple[slice, ...], Geometry]]:
        """If an image is too large, the indices into x and into the result and the geometry of each band of it."""
        if (elements := self.staged_elements) <= _MAX_STAGED:
            return []
        for number, axis in enumerate(self.axes):
            span, size, step = (axis.kernel - 1) * axis.dilation + 1, self.dst[2 + number], axis.stride
            # Neighbouring bands share the inputs of one window, so each is several windows long.
            shortest = 4 * (max(span, step) if self.transposed else math.ceil(span / step))
            if size > 2 * shortest:
                cuts = pieces(size, max(size * _MAX_STAGED // elements, shortest), step if self.transposed else 1)
                return [self._band(number, span, start, start + count) for start, count in cuts]
        return []

    def _band(
        self, number: int, span: int, start: int, end: int
    ) -> tuple[tuple[slice, ...], tuple[slice, ...], Geometry]:
        """The outputs from `start` to `end` along one spatial axis."""
        size, step, padding = self.src[2 + number], self.strides[number], self.before[number]
        if self.transposed:
            low, high = start + padding, end + padding
            first = max(min(-(-(low - span + 1) // step), low // step, size - 1), 0)
            last = min((high - 1) // step + 1, size)
            before, after = low - first * step, (last - 1) * step + span - high
        else:
            low, high = start * step - padding, (end - 1) * step - padding + span
            first, last = (min(max(each, 0), size) for each in (low, high))
            before, after = max(-low, 0), max(high - size, 0)

        def changed(sizes: Shape, value: int, leading: int = 0) -> Shape:
            return *sizes[: leading + number], value, *sizes[leading + number + 1 :]

        band = self._replace(
            src=changed(self.src, last - first, 2),
            dst=changed(self.dst, end - start, 2),
            before=changed(self.before, before),
            after=changed(self.after, after),
        )
        others = (slice(None),) * (2 + number)
        return (*others, slice(first, last)), (*others, slice(start, end)), band
