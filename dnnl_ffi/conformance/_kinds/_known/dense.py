"""Known defects of convolution, deconvolution, inner product and matmul."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._operation import Problem
from dnnl_ffi.conformance._case import Case, Tensor
from dnnl_ffi.conformance._kind import Arrays, Reference
from dnnl_ffi.conformance._kinds._known.parts import (
    Model,
    Outputs,
    binary_with,
    eltwise,
    spoiled,
    tail,
    witness,
)


def _unreached_rows(problem: Problem) -> Any:
    dims, rows = problem.dst.dims, np.zeros((), bool)
    for axis in range(-2, 1 - len(dims), -1):
        phase = (np.indices(dims, sparse=True)[axis] + problem.padding_l[axis]) % problem.strides[axis]
        taps = np.arange(problem.weights.dims[axis]) * (problem.dilation[axis] + 1)
        rows = rows | ~np.isin(phase, taps % problem.strides[axis])
    return rows


def _weights_read_channels_last(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    outputs, channels, *spatial = problem.weights.dims
    weights = np.moveaxis(inputs["weights"].reshape(outputs, *spatial, channels), -1, 1)
    return reference(problem, inputs | {"weights": weights})


def _weighted(
    op: str, src: Tensor, weights: Sequence[int], *post_ops: dict[str, Any], layout: str | None = "any", **fields: Any
) -> Case:
    data_type = "f32" if src.data_type == "f32" else "s8"
    return witness(op, *post_ops, src=src, weights=Tensor(weights, data_type, layout), **fields)


_CONVOLUTION, _DECONVOLUTION, _PRODUCT = "ConvolutionForward", "DeconvolutionForward", "InnerProductForward"


_COLUMNS = Tensor((5, 7), "f32", "ba")


MODELS: dict[str, Model] = {
    "convolution-channel-tail": spoiled(unwritten=True),
    "convolution-depthwise-post-op": spoiled(lambda problem: tail(problem, 1, 16)),
    "convolution-gemm-post-op": spoiled(),
    "deconvolution-one-channel": spoiled(),
    "deconvolution-row-compensation": spoiled(_unreached_rows),
    "deconvolution-unreached-rows": spoiled(_unreached_rows),
    "gemm-comparison-tail": spoiled(lambda problem: tail(problem, -1, 8)),
    "inner-product-backward-column-major": spoiled(unwritten=True),
    "inner-product-column-major": spoiled(),
    "inner-product-feature-order": _weights_read_channels_last,
    "matmul-column-gaps": spoiled(unwritten=True),
    "matmul-post-op-layout": spoiled(),
    "post-op-second-prelu": spoiled(),
}


SIGNALS = {
    "deconvolution-unreached-rows": ("SIGSEGV",),
    "inner-product-backward-column-major": ("error",),
    "matmul-column-gaps": ("write between elements",),
}


WITNESSES = {
    "convolution-channel-tail": _weighted(
        _CONVOLUTION, Tensor((1, 9, 1, 5), "f32", "acdb"), (8, 9, 1, 5), dst=Tensor((1, 8, 1, 1), "f32", "acdb")
    ),
    "convolution-depthwise-post-op": _weighted(
        _CONVOLUTION, Tensor((1, 3, 8), "u8", "acb"), (3, 1, 1, 3), binary_with("add", (1, 3, 1))
    ),
    "convolution-gemm-post-op": _weighted(
        _CONVOLUTION,
        Tensor((1, 3, 7), "f32", "acb"),
        (4, 3, 3),
        binary_with("add", (1, 1, 5)),
        dst=Tensor((1, 4, 5), "f32", "acb"),
    ),
    "deconvolution-one-channel": _weighted(
        _DECONVOLUTION, Tensor((2, 8, 4), "u8", "abc"), (1, 8, 1), dst=Tensor((2, 1, 4))
    ),
    "deconvolution-row-compensation": _weighted(
        _DECONVOLUTION, Tensor((1, 8, 4, 4), "s8", "any"), (8, 8, 1, 1), strides=(3, 1)
    ),
    "deconvolution-unreached-rows": _weighted(
        _DECONVOLUTION, Tensor((1, 8, 4, 4), "u8", "any"), (8, 8, 1, 1), strides=(2, 1)
    ),
    "gemm-comparison-tail": _weighted(
        "Matmul", Tensor((64, 2), "s8"), (2, 135), binary_with("ge", (1, 135)), layout=None, scales={"dst": 0.5}
    ),
    "inner-product-backward-column-major": _weighted(
        _PRODUCT, _COLUMNS, (9, 7), layout="ba", backward="InnerProductBackwardData"
    ),
    "inner-product-column-major": _weighted(_PRODUCT, _COLUMNS, (9, 7), layout="ba"),
    "inner-product-feature-order": _weighted(_PRODUCT, Tensor((3, 7, 2), "s8", "any"), (5, 7, 2)),
    "matmul-column-gaps": _weighted("Matmul", Tensor((5, 7), "u8"), (7, 1), dst=Tensor((5, 1), "f32", (4, 1))),
    "matmul-post-op-layout": _weighted(
        "Matmul",
        Tensor((3, 3, 9), "s8"),
        (3, 9, 3),
        binary_with("add", (3, 3, 3), "s8", "acb"),
        dst=Tensor((3, 3, 3), "s8", "any"),
    ),
    "post-op-second-prelu": _weighted(
        "Matmul",
        Tensor((9, 4)),
        (4, 8),
        {"kind": "Prelu"},
        eltwise("linear", 1, -9),
        {"kind": "Prelu", "axes": (0, 1)},
    ),
}
