"""Normalization by mean and variance, local response normalization and softmax, with their gradients."""

from __future__ import annotations

import numpy as np

from dnnl_ffi.conformance.families.shared.bounded import Array, Bounded
from dnnl_ffi.conformance.families.shared.formulas import exp, log, power, sqrt

Axes = tuple[int, ...]


def statistics(x: Bounded, axes: Axes, centred: bool = True) -> tuple[Bounded, Bounded]:
    """The mean and the biased variance. RMS normalization is not `centred`: its mean is 0."""
    mean = x.mean(axes) if centred else Bounded(np.zeros(()))
    deviation = x - mean
    return mean, (deviation * deviation).mean(axes)


def standardize(x: Bounded, mean: Bounded, variance: Bounded, epsilon: float) -> Bounded:
    # A kernel may divide x and the mean separately, and so round each before they cancel.
    return (x.rounded() - mean.rounded()) / sqrt(variance + epsilon)


def standardize_gradient(standard: Bounded, dy: Bounded, axes: Axes, centred: bool = True) -> Bounded:
    """What is left of `dy` once the statistics follow x. Over √(variance + ε), it is the gradient for x."""
    gradient = dy - standard * (dy * standard).mean(axes)
    return gradient - dy.mean(axes) if centred else gradient


def lrn(x: Bounded, axes: Axes, size: int, alpha: float, beta: float, k: float) -> Bounded:
    return x * power(_lrn_base(x, axes, size, alpha, k), -beta)


def lrn_gradient(
    x: Bounded, dy: Bounded, axes: Axes, size: int, alpha: float, beta: float, k: float, saved_ulps: float = 0
) -> Bounded:
    """A kernel may read its two factors from the workspace, where they were rounded by `saved_ulps`."""
    base = _lrn_base(x, axes, size, alpha, k)
    factor = power(base, -beta)
    spread = dy * (x * factor / base).rounded(saved_ulps)
    return dy * factor.rounded(saved_ulps) - 2 * alpha * beta * x * _window_mean(spread, axes, size)


def _lrn_base(x: Bounded, axes: Axes, size: int, alpha: float, k: float) -> Bounded:
    return k + alpha * _window_mean(x * x, axes, size)


def _window_mean(x: Bounded, axes: Axes, size: int) -> Bounded:
    """The window reaches (size − 1) // 2 each way, so an even one is an element short. The divisor is whole."""
    reach, count = (size - 1) // 2, int(size ** len(axes))

    def add(values: Array) -> Array:
        for axis in axes:
            padded = np.pad(values, [(reach, reach) if each == axis else (0, 0) for each in range(values.ndim)])
            values = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis).sum(-1)
        return values

    return x.added(add, count) / count


def softmax(x: Bounded, axis: int, logarithm: bool) -> Bounded:
    shifted = x - Bounded(x.value.max(axis, keepdims=True, initial=-np.inf))
    powers = exp(shifted)
    total = powers.sum((axis,))
    return shifted - log(total) if logarithm else powers / total


def softmax_gradient(y: Bounded, dy: Bounded, axis: int, logarithm: bool) -> Bounded:
    return dy - exp(y) * dy.sum((axis,)) if logarithm else y * (dy - (dy * y).sum((axis,)))
