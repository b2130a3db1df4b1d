"""One small case for each known defect of the kinds in `families`, so that even `smoke` shows it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_ffi.conformance._case import Case, Tensor
from dnnl_ffi.conformance._kinds._drawing import given

_SUM = {"kind": "Sum"}


def _case(op: str, *post_ops: dict[str, Any], **fields: Any) -> Case:
    """Tensors, attributes and the other fields of `Case` go by their names. The rest are settings."""
    tensors = {role: fields.pop(role) for role in list(fields) if isinstance(fields[role], Tensor)}
    attributes = given(post_ops=post_ops, scales=fields.pop("scales", {}), zero_points=fields.pop("zero_points", {}))
    others = {name: fields.pop(name) for name in ("backward", "in_place", "fill") if name in fields}
    return Case(op, tensors, fields, attributes, **others)


def _eltwise(algorithm: str, alpha: float, beta: float) -> dict[str, Any]:
    return {"kind": "Eltwise", "algorithm": algorithm, "alpha": alpha, "beta": beta}


def _with(algorithm: str, *src1: Any) -> dict[str, Any]:
    return {"kind": "Binary", "algorithm": algorithm, "src1": Tensor(*src1)}


def _binary(algorithm: str, tensor: Tensor, *post_ops: dict[str, Any], **fields: Any) -> Case:
    return _case("Binary", *post_ops, algorithm=algorithm, **{"src0": tensor, "src1": tensor} | fields)


def _weighted(
    op: str, src: Tensor, weights: Sequence[int], *post_ops: dict[str, Any], layout: str | None = "any", **fields: Any
) -> Case:
    data_type = "f32" if src.data_type == "f32" else "s8"
    return _case(op, *post_ops, src=src, weights=Tensor(weights, data_type, layout), **fields)


def _resampling(src: Tensor, *post_ops: dict[str, Any]) -> Case:
    dst = src._replace(dims=(*src.dims[:2], 3))
    return _case("ResamplingForward", *post_ops, algorithm="nearest", src=src, dst=dst)


_CONVOLUTION, _DECONVOLUTION, _PRODUCT = "ConvolutionForward", "DeconvolutionForward", "InnerProductForward"
_COLUMNS = Tensor((5, 7), "f32", "ba")

WITNESSES = {
    "binary-column-major-post-op": _binary("add", _COLUMNS, _with("add", (1, 7))),
    "binary-division-padding": _binary("div", Tensor((1, 9, 3), "s8", "aBc8b"), dst=Tensor((1, 9, 3), "s8", "aBc8b")),
    "binary-in-place-padding": _binary("le", Tensor((2, 7, 3), "f32", "aBc8b"), in_place={"dst": "src0"}),
    "binary-last-axis-post-op": _binary("add", Tensor((2, 8, 3), "f32", "acb"), _with("add", (1, 1, 3))),
    "binary-mixed-layouts": _binary("mul", Tensor((2, 31, 18), "u8", "abc"), src1=Tensor((2, 31, 18), "f32", "acb")),
    "binary-u8-comparison": _binary("add", Tensor((2, 9, 4), "u8", "acb"), _with("eq", (1, 9, 1))),
    "binary-wide-block-padding": _binary("le", Tensor((2, 7, 3), "f32", "aBc16b")),
    "convolution-channel-tail": _weighted(
        _CONVOLUTION, Tensor((1, 9, 1, 5), "f32", "acdb"), (8, 9, 1, 5), dst=Tensor((1, 8, 1, 1), "f32", "acdb")
    ),
    "convolution-depthwise-post-op": _weighted(
        _CONVOLUTION, Tensor((1, 3, 8), "u8", "acb"), (3, 1, 1, 3), _with("add", (1, 3, 1))
    ),
    "convolution-gemm-post-op": _weighted(
        _CONVOLUTION,
        Tensor((1, 3, 7), "f32", "acb"),
        (4, 3, 3),
        _with("add", (1, 1, 5)),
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
    "eltwise-vector-post-op": _case("EltwiseForward", _with("add", (9,)), algorithm="abs", src=Tensor((9,))),
    "gemm-comparison-tail": _weighted(
        "Matmul", Tensor((64, 2), "s8"), (2, 135), _with("ge", (1, 135)), layout=None, scales={"dst": 0.5}
    ),
    "inner-product-backward-column-major": _weighted(
        _PRODUCT, _COLUMNS, (9, 7), layout="ba", backward="InnerProductBackwardData"
    ),
    "inner-product-column-major": _weighted(_PRODUCT, _COLUMNS, (9, 7), layout="ba"),
    "inner-product-feature-order": _weighted(_PRODUCT, Tensor((3, 7, 2), "s8", "any"), (5, 7, 2)),
    "layer-normalization-post-op-offset": _case(
        "LayerNormalizationForward", _with("add", (1, 9, 1)), src=Tensor((2, 9, 4), "f32", "bac")
    ),
    "layer-normalization-row-post-op": _case(
        "LayerNormalizationForward", _with("add", (1, 1, 32)), src=Tensor((2, 9, 32), "f32", "bac")
    ),
    "matmul-column-gaps": _weighted("Matmul", Tensor((5, 7), "u8"), (7, 1), dst=Tensor((5, 1), "f32", (4, 1))),
    "matmul-post-op-layout": _weighted(
        "Matmul",
        Tensor((3, 3, 9), "s8"),
        (3, 9, 3),
        _with("add", (3, 3, 3), "s8", "acb"),
        dst=Tensor((3, 3, 3), "s8", "any"),
    ),
    "normalization-src-scale": _case("LayerNormalizationForward", src=Tensor((2, 8), "s8"), scales={"src": 2.0}),
    "post-op-second-prelu": _weighted(
        "Matmul",
        Tensor((9, 4)),
        (4, 8),
        {"kind": "Prelu"},
        _eltwise("linear", 1, -9),
        {"kind": "Prelu", "axes": (0, 1)},
    ),
    "prelu-backward-unwritten": _case(
        "PreluForward", src=Tensor((2, 3, 4, 5)), weights=Tensor((1, 3, 4, 1)), backward="PreluBackward"
    ),
    "reorder-s32-overflow": _case("Reorder", src=Tensor((512,)), dst=Tensor((512,), "s32"), fill="rounding"),
    "reorder-split-block-tail": _case(
        "Reorder", src=Tensor((8, 31, 3, 3), "f32", "ABcd8b16a2b"), dst=Tensor((8, 31, 3, 3), "f32", "acdb")
    ),
    "reorder-sse41-sum": _case("Reorder", _SUM, src=Tensor((19, 7, 9), "s8"), dst=Tensor((19, 7, 9), "s32")),
    "reorder-sum-dst-scale": _case("Reorder", _SUM, src=Tensor((3,)), dst=Tensor((3,)), scales={"dst": 0.5}),
    "reorder-zero-point-tail": _case(
        "Reorder", src=Tensor((8, 3), "u8"), dst=Tensor((8, 3), "s32", (4, 1)), zero_points={"src": 3}
    ),
    "repeated-eltwise-post-op": _binary("add", Tensor((2, 8)), _eltwise("linear", 2, 0), _eltwise("linear", 1, 3)),
    "resampling-byte-post-op": _resampling(Tensor((5, 7, 8), "f32", "aBc8b"), _with("add", (1, 7, 1), "u8")),
    "resampling-padding": _resampling(Tensor((1, 7, 4), "f32", "aBc8b")),
    "resampling-post-op-offset": _resampling(Tensor((2, 8, 4), "f32", "acb"), _with("add", (1, 8, 1))),
    "resampling-sum-byte": _resampling(Tensor((1, 2, 4)), _SUM),
    "rms-norm-backward": _case(
        "LayerNormalizationForward", src=Tensor((2, 3)), flags=["rms_norm"], backward="LayerNormalizationBackward"
    ),
    "softmax-channel-post-op": _case("SoftmaxForward", _with("add", (1, 7, 1)), src=Tensor((2, 7, 3)), axis=2),
    "softmax-column-major-post-op": _case(
        "SoftmaxForward", _with("add", (1, 16), "f32", "ba"), src=Tensor((3, 16), "f32", "ba"), axis=1
    ),
    "softmax-sse41-padding": _case("SoftmaxForward", src=Tensor((2, 9, 3), "f32", "aBc4b"), axis=1),
}
