"""A sample of the result of a `Linear`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._check.formulas import eltwise_values
from dnnl_ffi.functional._check.samples import EPSILON, SMALLEST, Sample, sample_points, summed
from dnnl_ffi.post_ops import Eltwise

DATA_STEPS = 127  # the integer that the largest magnitude in a row of x becomes, in int8
_STEEPEST = 2  # no activation has a larger slope


def round_to_bf16(values: Array) -> Array:
    """float32 values that bfloat16 can hold: the nearest, with ties to even."""
    bits = values.view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return np.where(np.isnan(values), np.float32(np.nan), rounded)


def layer(x: Array, weights: Mapping[int, Array], bias: Array, data_type: str, fused: Sequence[Eltwise]) -> Sample:
    """`weights` has the rounded weights of the sampled outputs. The kernel reads x as `data_type`."""
    points = row, column = sample_points((len(x), len(bias)), x.shape[1])
    data, filters = x[row].astype(np.float32), np.array([weights[output] for output in column])
    data = (round_to_bf16(data) if data_type == "bf16" else data).astype(np.float64)
    errors = SMALLEST * (np.abs(data) + np.abs(filters))  # bf16 instructions take a smaller factor for zero
    if data_type == "u8":
        step = np.maximum(np.abs(data).max(1, keepdims=True), SMALLEST) / DATA_STEPS
        integers = np.rint(data / step)
        may_round_otherwise = np.abs(data / step - integers) > 0.499
        # The sum includes the zero point, which is only taken out after the conversion to f32.
        errors += np.abs(filters) * step * (may_round_otherwise + 4 * DATA_STEPS * EPSILON)
        data = integers * step
    _, values, tolerance = summed(points, np.column_stack([data * filters, bias[column]]))
    tolerance = tolerance + errors.sum(1)
    for each in fused:
        values, error = eltwise_values(each.algorithm, each.alpha, each.beta, values)
        tolerance = _STEEPEST * tolerance + np.where(values == 0, 0, error)
    return Sample(points, values, tolerance)
