"""Shuffle and resampling, with their gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dnnl_ffi.conformance.families.shared.bounded import ULP, Array, Bounded


def shuffle(x: Array, axis: int, group_size: int) -> Array:
    """Its gradient is the shuffle whose group size is this one's number of groups."""
    return np.take(x, np.arange(x.shape[axis]).reshape(-1, group_size).T.ravel(), axis)


def resample(x: Bounded, shape: Sequence[int], linear: bool) -> Bounded:
    for axis in range(2, len(shape)):
        parts = [
            _weighted(x.moved(functools.partial(np.take, indices=sources, axis=axis)), weights, axis)
            for sources, weights in _taps(x.value.shape[axis], shape[axis], linear)
        ]
        x = sum(parts[1:], parts[0])
    return x


def resample_gradient(dy: Bounded, shape: Sequence[int], linear: bool) -> Bounded:
    # A kernel adds up the contributions along all the axes at once.
    terms = math.prod(2 * -(-new // old) + 1 for old, new in zip(shape[2:], dy.value.shape[2:], strict=True))
    for axis in range(2, len(shape)):
        parts = [
            _weighted(dy, weights, axis).added(functools.partial(_scatter, sources, axis, shape[axis]), terms)
            for sources, weights in _taps(shape[axis], dy.value.shape[axis], linear)
        ]
        dy = sum(parts[1:], parts[0])
    return dy


def _taps(old: int, new: int, linear: bool) -> list[tuple[Array, Bounded | None]]:
    """Where along one axis each output reads, and with what weight. Pixel centres line up, and the edges repeat."""
    centres = (2 * np.arange(new) + 1) * old  # in units of 1 / (2·new) of a source pixel
    if not linear:
        return [(centres // (2 * new), None)]
    left, rest = np.divmod(centres - new, 2 * new)
    fraction = Bounded(rest / (2 * new), ULP * (left + 2.0))  # what is left of a position that was rounded to f32
    return [(np.maximum(left, 0), 1 - fraction), (np.minimum(left + 1, old - 1), fraction)]


def _weighted(x: Bounded, weights: Bounded | None, axis: int) -> Bounded:
    later = x.value.ndim - axis - 1
    return x if weights is None else x * weights.moved(lambda w: w.reshape(-1, *[1] * later))


def _scatter(places: Array, axis: int, size: int, values: Array) -> Array:
    """Add each slice of `values` along `axis` to its place. The places are sorted."""
    total = np.zeros((*values.shape[:axis], size, *values.shape[axis + 1 :]))
    distinct, starts = np.unique(places, return_index=True)
    total[(slice(None),) * axis + (distinct,)] = np.add.reduceat(values, starts, axis)
    return total
