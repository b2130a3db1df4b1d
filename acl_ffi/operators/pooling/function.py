"""Pooling in one call."""

from __future__ import annotations

import functools
from typing import Literal, overload

import numpy as np

from acl_ffi._arguments import Array, as_array, as_bool, as_output
from acl_ffi._errors import reporting_memory
from acl_ffi._runtime.backend import Choice, library
from acl_ffi._runtime.tensors import (
    DataLayout,
    DataType,
    QuantizationInfo,
    TensorInfo,
    as_data_type,
    as_layout,
    as_quantization,
    as_shape,
)
from acl_ffi.operators.pooling.attributes import Pool2dAttributes, PoolingLayerInfo, as_pooling
from acl_ffi.operators.pooling.plan import CACHED_PLANS, make_plan
from acl_ffi.operators.pooling.problem import Problem, describe


@overload
def pool2d(
    x: object,
    attrs: Pool2dAttributes | PoolingLayerInfo,
    *,
    layout: DataLayout | str | None = ...,
    backend: Choice = ...,
    src_quantization: QuantizationInfo | None = ...,
    dst_quantization: QuantizationInfo | None = ...,
    return_indices: Literal[False] = ...,
    out: Array | None = ...,
) -> Array: ...


@overload
def pool2d(
    x: object,
    attrs: Pool2dAttributes | PoolingLayerInfo,
    *,
    layout: DataLayout | str | None = ...,
    backend: Choice = ...,
    src_quantization: QuantizationInfo | None = ...,
    dst_quantization: QuantizationInfo | None = ...,
    return_indices: Literal[True],
    out: Array | None = ...,
) -> tuple[Array, Array]: ...


def pool2d(
    x: object,
    attrs: Pool2dAttributes | PoolingLayerInfo,
    *,
    layout: DataLayout | str | None = None,
    backend: Choice = "auto",
    src_quantization: QuantizationInfo | None = None,
    dst_quantization: QuantizationInfo | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Array | tuple[Array, Array]:
    """Pool a batch of images with ACL's `NEPoolingLayer`, or with NumPy where there is no ACL.

    Args:
        x: (N, C, H, W) or (N, H, W, C), of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED), under 2 GiB.
            A NumPy array in any memory order, or a CPU tensor with DLPack.
        attrs: The pooling.
        layout: What the axes of `x` mean: "NCHW" or "NHWC". By default the `data_layout` of `attrs`, else "NCHW".
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        src_quantization: For 8-bit types; by default scale 1 and offset 0.
        dst_quantization: By default the source's.
        return_indices: Also return each maximum's offset in its own image, so that `x[n].ravel()[indices[n]]` is
            `y[n]`, as uint32. Only for 2x2 max pooling of floats.
        out: Where to write the result. It may be strided, or overlap `x`.

    Returns:
        `y`, or `(y, indices)`, in the layout and type of `x`. Its height and width are
        (input + padding - pool_size) / stride + 1, rounded as `attrs` says.

    >>> x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    >>> pool2d(x, Pool2dAttributes("max", 2, stride=2))[0, 0]
    array([[ 5.,  7.],
           [13., 15.]], dtype=float32)
    """
    src, attrs = as_array("x", x), as_pooling("attrs", attrs)
    if layout is None:
        layout = getattr(attrs, "data_layout", None) or DataLayout.NCHW
    problem = _describe(
        src.shape,
        as_data_type("x", src.dtype),
        as_layout("layout", layout),
        attrs,
        as_quantization("src_quantization", src_quantization),
        as_quantization("dst_quantization", dst_quantization),
        as_bool("return_indices", return_indices),
    )
    plan = make_plan(problem, library(backend), "operator")
    shape, dtype = problem.dst_shape, problem.data_type.dtype
    with reporting_memory():
        dst = np.empty(shape, dtype) if out is None else as_output("out", out, shape, dtype)
        indices = np.empty(shape, np.uint32) if return_indices else None
    plan.execute(src, dst, indices)
    result = dst if out is None else out
    return result if indices is None else (result, indices)


@functools.lru_cache(CACHED_PLANS)
def _describe(
    shape: tuple[int, ...],
    data_type: DataType,
    layout: DataLayout,
    attrs: Pool2dAttributes | PoolingLayerInfo,
    src_quantization: QuantizationInfo | None,
    dst_quantization: QuantizationInfo | None,
    indices: bool,
) -> Problem:
    src = TensorInfo(as_shape("x", shape), data_type, layout, src_quantization)
    return describe(src, attrs, dst_quantization, indices)
