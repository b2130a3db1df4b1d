"""What reorder, concat, shuffle and resampling compute."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Concat, Reorder, Resampling, Shuffle
from dnnl_ffi.conformance.families.family import Arrays, Expected, Outputs
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, expect_dst, expect_outputs


def reorder(problem: Reorder, inputs: Arrays) -> Outputs:
    return expect_dst(problem, inputs, dequantized(problem, inputs, "src"))


def concat(problem: Concat, inputs: Arrays) -> Outputs:
    parts = [dequantized(problem, inputs, f"src{index}") for index in range(len(problem.srcs))]
    values = np.concatenate([part.value for part in parts], problem.axis)
    error = np.concatenate([np.broadcast_to(part.error, part.value.shape) for part in parts], problem.axis)
    return expect_dst(problem, inputs, Bounded(values, error))


def shuffle(problem: Shuffle, inputs: Arrays) -> Outputs:
    if problem.prop_kind == "backward":  # swapping the size and the number of the groups undoes a shuffle
        groups = problem.src.dims[problem.axis] // problem.group_size
        return {"diff_src": Expected(shuffled(inputs["diff_dst"], problem.axis, groups))}
    return {"dst": Expected(shuffled(inputs["src"], problem.axis, problem.group_size))}


def shuffled(x: Array, axis: int, group_size: int) -> Array:
    return np.take(x, np.arange(x.shape[axis]).reshape(-1, group_size).T.ravel(), axis)


def resampling(problem: Resampling, inputs: Arrays) -> Outputs:
    linear = problem.algorithm == "resampling_linear"
    if problem.prop_kind == "backward":
        return expect_outputs(
            problem, diff_src=resample_gradient(Bounded(inputs["diff_dst"]), problem.src.dims, linear)
        )
    return expect_dst(problem, inputs, resample(Bounded(inputs["src"]), problem.dst.dims, linear))


def resample(x: Bounded, shape: Sequence[int], linear: bool) -> Bounded:
    for axis in range(2, len(shape)):
        parts = [
            _weighted(x.rearranged(partial(np.take, indices=sources, axis=axis)), weights, axis)
            for sources, weights in _taps(x.value.shape[axis], shape[axis], linear)
        ]
        x = sum(parts[1:], parts[0])
    return x


def resample_gradient(dy: Bounded, shape: Sequence[int], linear: bool) -> Bounded:
    # A kernel adds up the contributions along all the axes at once, so each sum counts as having that many terms.
    terms = math.prod(2 * -(-new // old) + 1 for old, new in zip(shape[2:], dy.value.shape[2:], strict=True))
    for axis in range(2, len(shape)):
        parts = [
            _weighted(dy, weights, axis).summed_by(partial(_scatter, sources, axis, shape[axis]), terms)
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
    fraction = Bounded(rest / (2 * new), ULP * (left + 2.0))  # a kernel rounds the whole position to f32
    return [(np.maximum(left, 0), 1 - fraction), (np.minimum(left + 1, old - 1), fraction)]


def _weighted(x: Bounded, weights: Bounded | None, axis: int) -> Bounded:
    later = x.value.ndim - axis - 1
    return x if weights is None else x * weights.rearranged(lambda w: w.reshape(-1, *[1] * later))


def _scatter(places: Array, axis: int, size: int, values: Array) -> Array:
    """Add each slice of `values` along `axis` to its place. The places are sorted."""
    total = np.zeros((*values.shape[:axis], size, *values.shape[axis + 1 :]))
    distinct, starts = np.unique(places, return_index=True)
    total[(slice(None),) * axis + (distinct,)] = np.add.reduceat(values, starts, axis)
    return total
