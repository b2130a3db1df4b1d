"""Samples of single kernels.

One element of a reduction or of a long product depends on so much of the input that computing it again would take
longer than the call. So such plans are checked a kernel at a time, each on what it was really given.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnnl_ffi._core import problems
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._check import formulas, windows
from dnnl_ffi.functional._check.samples import (
    EPSILON,
    LARGEST,
    SMALLEST,
    Mismatch,
    Points,
    Sample,
    extreme,
    mark_unwritten,
    sample_points,
    summed,
)
from dnnl_ffi.functional._plans.kernels import Kernel
from dnnl_ffi.functional._plans.pooling.geometry import Axis


def run_checked(kernel: Kernel, pointers: Sequence[Any]) -> bool:
    """Run the kernel, and return what `Sample.check` does."""
    problem = kernel.desc._problem
    *inputs, result = (memory._blocks() for memory in kernel.memories(pointers))
    sample = _SAMPLES[problem.family](problem, result, *inputs)
    if pointers[-1] not in pointers[:-1]:
        mark_unwritten(result, sample.points)
    kernel(*pointers)
    try:
        return sample.check(result)
    except Mismatch as mismatch:
        mismatch.culprit = kernel.name
        raise


def _folded(points: Points, terms: Array, algorithm: str) -> Sample:
    if algorithm in ("max", "min"):
        return extreme(points, terms, algorithm)
    terms = terms.astype(np.float64)
    if algorithm in ("sum", "add"):
        return summed(points, terms)
    # Whether a product overflows or vanishes on the way depends on its order, which is the kernel's choice.
    sizes, product = np.abs(terms), terms.prod(1)
    is_safe = (np.maximum(sizes, 1).prod(1) < LARGEST) & (np.minimum(sizes, 1).prod(1) > SMALLEST)
    return Sample(points, product, np.where(is_safe, terms.shape[1] * EPSILON * np.abs(product), np.inf))


def _matmul(problem: problems.Matmul, result: Array, src: Array, weights: Array) -> Sample:
    points = sample_points(result.shape, src.shape[-1])
    *batch, row, column = points

    def vectors(matrices: Array, index: Array) -> Array:
        broadcast = (along % size for along, size in zip(batch, matrices.shape, strict=False))
        return np.asarray(matrices[(*broadcast, index)])

    terms = np.multiply(vectors(src, row), vectors(weights.swapaxes(-1, -2), column), dtype=np.float64)
    return summed(points, terms)


def _reduction(problem: problems.Reduction, result: Array, src: Array) -> Sample:
    points = sample_points(result.shape, src.shape[-1])
    return _folded(points, src[points[0]], problem.algorithm.removeprefix("reduction_"))


def _binary(problem: problems.Binary, result: Array, *operands: Array) -> Sample:
    points = sample_points(result.shape)
    terms = np.array([np.broadcast_to(operand, result.shape)[points] for operand in operands]).T
    return _folded(points, terms, problem.algorithm.removeprefix("binary_"))


def _squares(problem: problems.Convolution, result: Array, src: Array, weights: Array) -> Sample:
    """The one convolution in a reduction is a depthwise one of its source with itself, in blocks of channels."""
    points = sample_points(result.shape)
    return summed(points, np.square(src[points[:3]], dtype=np.float64))


def _pooling(problem: problems.Pooling, result: Array, src: Array) -> Sample:
    geometry = zip(src.shape[2:], problem.kernel, problem.padding_r, result.shape[2:], strict=True)
    axes = [Axis(size, kernel, kernel, 1, 0, after, outputs) for size, kernel, after, outputs in geometry]
    return windows.pooling(src, axes, "max")[0]


def _reorder(problem: problems.Reorder, result: Array, src: Array) -> Sample:
    points = sample_points(result.shape)
    values = src[points].astype(np.float64)
    return Sample(points, values, EPSILON * np.abs(values) + SMALLEST)


_SAMPLES: dict[str, Callable[..., Sample]] = {
    "binary": _binary,
    "convolution": _squares,
    "eltwise": formulas.eltwise,
    "layer_normalization": formulas.layer_normalization,
    "matmul": _matmul,
    "pooling": _pooling,
    "reduction": _reduction,
    "reorder": _reorder,
    "resampling": formulas.resampling,
    "softmax": formulas.softmax,
}
