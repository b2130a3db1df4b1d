"""A grouped, strided and dilated convolution, and its two transposes.

Images are (N, G·C, *spatial) and weights (G, O, C, *kernel). Each kernel tap is one matrix product, so a real layer
takes a fraction of a second.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnl_ffi.conformance.families.shared.bounded import Array


@dataclass(frozen=True)
class Correlation:
    """y[n, o, i] = Σ w[o, c, k] · x[n, c, i·stride + k·(dilation + 1) − padding], where x is 0 outside its sizes."""

    x_shape: Sequence[int]
    w_shape: Sequence[int]
    y_shape: Sequence[int]
    strides: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[int]

    def forward(self, x: Array, w: Array) -> Array:
        y = np.zeros(self.y_shape)
        for tap, in_x, in_y in self._taps():
            y[in_y] += (w[tap].copy() @ self._matrices(x[in_x])).reshape(y[in_y].shape)
        return y

    def x_gradient(self, dy: Array, w: Array) -> Array:
        dx = np.zeros(self.x_shape)
        for tap, in_x, in_y in self._taps():
            dx[in_x] += (w[tap].swapaxes(1, 2).copy() @ self._matrices(dy[in_y])).reshape(dx[in_x].shape)
        return dx

    def w_gradient(self, x: Array, dy: Array) -> Array:
        dw = np.zeros(self.w_shape)
        for tap, in_x, in_y in self._taps():
            for image, gradient in zip(self._matrices(x[in_x]), self._matrices(dy[in_y]), strict=True):
                dw[tap] += gradient @ image.swapaxes(1, 2)
        return dw

    def _matrices(self, images: Array) -> Array:
        """(N, G, channels of a group, positions), dense so that BLAS takes them."""
        groups = self.w_shape[0]
        return np.ascontiguousarray(images).reshape(len(images), groups, images.shape[1] // groups, -1)

    def _taps(self) -> Iterator[tuple[Any, Any, Any]]:
        """For each tap that meets x: its index in w, the elements of x that it meets, and their places in y."""
        if 0 in (*self.x_shape, *self.y_shape):
            return
        for tap in np.ndindex(*self.w_shape[3:]):
            in_x, in_y = [], []
            for axis, (k, stride) in enumerate(zip(tap, self.strides, strict=True)):
                offset = k * (self.dilation[axis] + 1) - self.padding[axis]
                first = max(0, -(offset // stride))
                end = min(self.y_shape[2 + axis], -((offset - self.x_shape[2 + axis]) // stride))
                in_x.append(slice(first * stride + offset, end * stride + offset, stride))
                in_y.append(slice(first, end))
            if all(part.start < part.stop for part in in_y):
                yield (..., *tap), (..., *in_x), (..., *in_y)
