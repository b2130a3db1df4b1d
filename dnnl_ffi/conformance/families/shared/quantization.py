"""Scales and zero points as arrays that broadcast with their tensors, wherever their values come from."""

import numpy as np

from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.factors import PerAxis, PerCall
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.families.family import LARGEST_NARROW, Arrays, Skip


def broadcastable(factor: float | PerAxis, desc: MemoryDesc) -> Array:
    """A fixed scale or zero point, in a shape that broadcasts with its tensor."""
    if not isinstance(factor, PerAxis):
        return np.full([1] * len(desc.dims), factor, np.float64)
    values = np.asarray(factor.values)
    return spread(values.astype(dtype_of(factor.data_type)) if factor.data_type else values, factor, desc)


def spread(values: Array, factor: PerAxis | PerCall, desc: MemoryDesc) -> Array:
    """Give the values the tensor's rank, and repeat each for all the members of its group."""
    groups, axes = _groups(factor, desc), np.atleast_1d(factor.axes)
    shape = [size // groups[axis] if axis in axes else 1 for axis, size in enumerate(desc.dims)]
    values = values.astype(np.float64).reshape(shape)
    for axis, group in enumerate(groups):
        values = values.repeat(group, axis) if values.shape[axis] > 1 and group > 1 else values
    return values


def scale_of(problem: Problem, inputs: Arrays, role: str) -> Array:
    scales = _values(problem, role, problem.attributes.scales.get(role, 1), inputs.get(f"{role}_scales"))
    return scales.astype(np.float32).astype(np.float64)


def zero_point_of(problem: Problem, inputs: Arrays, role: str) -> Array:
    return _values(problem, role, problem.attributes.zero_points.get(role, 0), inputs.get(f"{role}_zero_points"))


def grouped(values: Array, factor: PerAxis | PerCall, desc: MemoryDesc) -> Array:
    """The tensor's values with the members of each group along one more axis, the last."""
    *batch, rows, columns = desc.dims
    height, width = _groups(factor, desc)[-2:]
    blocks = values.reshape(*batch, rows // height, height, columns // width, width).swapaxes(-2, -3)
    return blocks.reshape(*blocks.shape[:-2], -1)


def dynamic_scales(values: Array, factor: PerCall, dst: MemoryDesc) -> Array:
    """The scales that bring the largest value of each group to the top of dst's range."""
    if dst.data_type not in LARGEST_NARROW:
        raise Skip(f"there is no reference for dynamic scales of {dst.data_type}")
    peaks, largest = np.abs(grouped(values, factor, dst)).max(-1), LARGEST_NARROW[dst.data_type]
    if factor.quantization_mode == "dynamic_mx":  # OCP's microscaling formats compare the exponents alone
        return np.asarray(np.maximum(2.0 ** (np.floor(np.log2(peaks)) - np.floor(np.log2(largest))), 2.0**-127))
    scales = (peaks / largest).astype(dtype_of(factor.data_type or "f32")).astype(np.float64)
    return np.where(peaks == 0, 1, scales)


def _groups(factor: PerAxis | PerCall, desc: MemoryDesc) -> list[int]:
    return [1] * (len(desc.dims) - len(factor.groups)) + list(factor.groups)


def _values(problem: Problem, role: str, factor: float | PerAxis | PerCall, given: Array | None) -> Array:
    # A depthwise post-op has weights of its own, and its result is the kernel's dst.
    desc = problem.tensors().get(role) or problem.chosen.get(role) or problem.chosen["dst"]
    return spread(np.asarray(given), factor, desc) if isinstance(factor, PerCall) else broadcastable(factor, desc)
