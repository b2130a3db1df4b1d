"""What a grouped, strided and dilated convolution computes, and its two gradients.

Images are (N, G·C, *spatial) and weights (G, O, C, *kernel). Each position in the kernel takes one matrix product, so
a real layer takes a fraction of a second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Convolution
from dnnl_ffi.conformance.families.family import Arrays, Outputs
from dnnl_ffi.conformance.families.shared import weighted
from dnnl_ffi.conformance.families.shared.windows import Index, axis_taps, window_taps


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
        for tap, in_y, in_x in self._taps():
            y[in_y] += (w[tap].copy() @ self._matrices(x[in_x])).reshape(y[in_y].shape)
        return y

    def x_gradient(self, dy: Array, w: Array) -> Array:
        dx = np.zeros(self.x_shape)
        for tap, in_y, in_x in self._taps():
            dx[in_x] += (w[tap].swapaxes(1, 2).copy() @ self._matrices(dy[in_y])).reshape(dx[in_x].shape)
        return dx

    def w_gradient(self, x: Array, dy: Array) -> Array:
        dw = np.zeros(self.w_shape)
        for tap, in_y, in_x in self._taps():
            for image, gradient in zip(self._matrices(x[in_x]), self._matrices(dy[in_y]), strict=True):
                dw[tap] += gradient @ image.swapaxes(1, 2)
        return dw

    def _matrices(self, images: Array) -> Array:
        """(N, G, channels of a group, positions), contiguous so that NumPy can give them to BLAS."""
        groups = self.w_shape[0]
        return np.ascontiguousarray(images).reshape(len(images), groups, images.shape[1] // groups, -1)

    def _taps(self) -> list[tuple[Index, Index, Index]]:
        """For each position in the kernel that meets x, its indices into w, y and x."""
        if 0 in (*self.x_shape, *self.y_shape):
            return []
        sizes = self.x_shape[2:], self.y_shape[2:], self.w_shape[3:]
        axes = list(map(axis_taps, *sizes, self.strides, self.dilation, self.padding))
        return [((..., *position), in_y, in_x) for position, in_y, in_x in window_taps(axes)]


def convolution(problem: Convolution, inputs: Arrays) -> Outputs:
    """A deconvolution is the gradient for the input of a convolution whose channels are the other way round."""
    src, dst, dims = problem.src.dims, problem.dst.dims, problem.weights.dims
    grouped = dims if len(dims) > len(src) else (1, *dims)
    geometry = problem.strides, problem.dilation, problem.padding_l
    transposed = problem.family == "deconvolution"
    if transposed:
        correlation = Correlation(dst, (grouped[0], grouped[2], grouped[1], *grouped[3:]), src, *geometry)
    else:
        correlation = Correlation(src, grouped, dst, *geometry)

    def forward(x: Array, w: Array) -> Array:
        w = w.reshape(grouped)
        return correlation.x_gradient(x, w.swapaxes(1, 2)) if transposed else correlation.forward(x, w)

    def for_src(dy: Array, w: Array) -> Array:
        w = w.reshape(grouped)
        return correlation.forward(dy, w.swapaxes(1, 2)) if transposed else correlation.x_gradient(dy, w)

    def for_weights(x: Array, dy: Array) -> Array:
        return correlation.w_gradient(dy, x).swapaxes(1, 2) if transposed else correlation.w_gradient(x, dy)

    if problem.prop_kind == "backward":
        return weighted.backward(problem, inputs, for_src, for_weights)
    return weighted.forward(problem, inputs, forward, math.prod(grouped[2:]))
