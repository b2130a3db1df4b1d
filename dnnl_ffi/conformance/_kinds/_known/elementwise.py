"""Known defects of the kinds without weights."""

from __future__ import annotations

from typing import Any

from dnnl_ffi import post_ops
from dnnl_ffi._operation import Problem
from dnnl_ffi.attributes import values_and_axes
from dnnl_ffi.conformance._case import Case, Tensor
from dnnl_ffi.conformance._kind import Arrays, Reference
from dnnl_ffi.conformance._kinds._known.parts import (
    SUM,
    Model,
    Outputs,
    allowing,
    binary_with,
    eltwise,
    replaced_by,
    spoiled,
    tail,
    unwritten_or_right,
    with_attributes,
    witness,
)
from dnnl_ffi.conformance._kinds._post_ops import scale_of


def _first_parameters(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    first: dict[str, post_ops.Eltwise] = {}
    chain = [
        first.setdefault(post_op.algorithm, post_op) if isinstance(post_op, post_ops.Eltwise) else post_op
        for post_op in problem.attributes.post_ops
    ]
    return reference(with_attributes(problem, post_ops=chain), inputs)


def _result_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    scales, chain = dict(problem.attributes.scales), problem.attributes.post_ops
    scaling = post_ops.Eltwise("linear", values_and_axes(scales.pop("src"))[0][0])
    later = {
        f"post_op_{index + 1}": inputs[role] for index in range(len(chain)) if (role := f"post_op_{index}") in inputs
    }
    return reference(with_attributes(problem, scales=scales, post_ops=[scaling, *chain]), inputs | later)


def _centred_gradient(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem.but(flags=[flag for flag in problem.flags if flag != "rms_norm"]), inputs)


def _without_zero_points(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    without = reference(with_attributes(problem, zero_points={}), inputs)
    return allowing(reference(problem, inputs), values=without["dst"].values)


def _sum_not_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"dst": inputs["dst"] * scale_of(problem, "dst")})


def _binary(algorithm: str, tensor: Tensor, *post_ops: dict[str, Any], **fields: Any) -> Case:
    return witness("Binary", *post_ops, algorithm=algorithm, **{"src0": tensor, "src1": tensor} | fields)


def _resampling(src: Tensor, *post_ops: dict[str, Any]) -> Case:
    dst = src._replace(dims=(*src.dims[:2], 3))
    return witness("ResamplingForward", *post_ops, algorithm="nearest", src=src, dst=dst)


_COLUMNS = Tensor((5, 7), "f32", "ba")


MODELS: dict[str, Model] = {
    "binary-column-major-post-op": unwritten_or_right,
    "binary-in-place-padding": unwritten_or_right,
    "binary-last-axis-post-op": spoiled(),
    "binary-mixed-layouts": spoiled(),
    "binary-u8-comparison": replaced_by(1),
    "binary-wide-block-padding": spoiled(),
    "eltwise-vector-post-op": unwritten_or_right,
    "layer-normalization-post-op-offset": spoiled(),
    "layer-normalization-row-post-op": spoiled(unwritten=True),
    "normalization-src-scale": _result_scaled,
    "prelu-backward-unwritten": unwritten_or_right,
    "reorder-s32-overflow": replaced_by(-(2**31)),
    "reorder-split-block-tail": unwritten_or_right,
    "reorder-sum-dst-scale": _sum_not_scaled,
    "reorder-zero-point-tail": _without_zero_points,
    "repeated-eltwise-post-op": _first_parameters,
    "resampling-byte-post-op": spoiled(lambda problem: tail(problem, 1, 8)),
    "resampling-post-op-offset": spoiled(),
    "resampling-sum-byte": spoiled(),
    "rms-norm-backward": _centred_gradient,
    "softmax-channel-post-op": spoiled(unwritten=True),
    "softmax-column-major-post-op": spoiled(),
}


SIGNALS = {
    "binary-division-padding": ("dirty padding",),
    "binary-wide-block-padding": ("dirty padding", "write out of bounds"),
    "layer-normalization-row-post-op": ("SIGSEGV",),
    "reorder-sse41-sum": ("SIGSEGV",),
    "resampling-padding": ("dirty padding",),
    "softmax-sse41-padding": ("dirty padding",),
}


WITNESSES = {
    "binary-column-major-post-op": _binary("add", _COLUMNS, binary_with("add", (1, 7))),
    "binary-division-padding": _binary("div", Tensor((1, 9, 3), "s8", "aBc8b"), dst=Tensor((1, 9, 3), "s8", "aBc8b")),
    "binary-in-place-padding": _binary("le", Tensor((2, 7, 3), "f32", "aBc8b"), in_place={"dst": "src0"}),
    "binary-last-axis-post-op": _binary("add", Tensor((2, 8, 3), "f32", "acb"), binary_with("add", (1, 1, 3))),
    "binary-mixed-layouts": _binary("mul", Tensor((2, 31, 18), "u8", "abc"), src1=Tensor((2, 31, 18), "f32", "acb")),
    "binary-u8-comparison": _binary("add", Tensor((2, 9, 4), "u8", "acb"), binary_with("eq", (1, 9, 1))),
    "binary-wide-block-padding": _binary("le", Tensor((2, 7, 3), "f32", "aBc16b")),
    "eltwise-vector-post-op": witness("EltwiseForward", binary_with("add", (9,)), algorithm="abs", src=Tensor((9,))),
    "layer-normalization-post-op-offset": witness(
        "LayerNormalizationForward", binary_with("add", (1, 9, 1)), src=Tensor((2, 9, 4), "f32", "bac")
    ),
    "layer-normalization-row-post-op": witness(
        "LayerNormalizationForward", binary_with("add", (1, 1, 32)), src=Tensor((2, 9, 32), "f32", "bac")
    ),
    "normalization-src-scale": witness("LayerNormalizationForward", src=Tensor((2, 8), "s8"), scales={"src": 2.0}),
    "prelu-backward-unwritten": witness(
        "PreluForward", src=Tensor((2, 3, 4, 5)), weights=Tensor((1, 3, 4, 1)), backward="PreluBackward"
    ),
    "reorder-s32-overflow": witness("Reorder", src=Tensor((512,)), dst=Tensor((512,), "s32"), fill="rounding"),
    "reorder-split-block-tail": witness(
        "Reorder", src=Tensor((8, 31, 3, 3), "f32", "ABcd8b16a2b"), dst=Tensor((8, 31, 3, 3), "f32", "acdb")
    ),
    "reorder-sse41-sum": witness("Reorder", SUM, src=Tensor((19, 7, 9), "s8"), dst=Tensor((19, 7, 9), "s32")),
    "reorder-sum-dst-scale": witness("Reorder", SUM, src=Tensor((3,)), dst=Tensor((3,)), scales={"dst": 0.5}),
    "reorder-zero-point-tail": witness(
        "Reorder", src=Tensor((8, 3), "u8"), dst=Tensor((8, 3), "s32", (4, 1)), zero_points={"src": 3}
    ),
    "repeated-eltwise-post-op": _binary("add", Tensor((2, 8)), eltwise("linear", 2, 0), eltwise("linear", 1, 3)),
    "resampling-byte-post-op": _resampling(Tensor((5, 7, 8), "f32", "aBc8b"), binary_with("add", (1, 7, 1), "u8")),
    "resampling-padding": _resampling(Tensor((1, 7, 4), "f32", "aBc8b")),
    "resampling-post-op-offset": _resampling(Tensor((2, 8, 4), "f32", "acb"), binary_with("add", (1, 8, 1))),
    "resampling-sum-byte": _resampling(Tensor((1, 2, 4)), SUM),
    "rms-norm-backward": witness(
        "LayerNormalizationForward", src=Tensor((2, 3)), flags=["rms_norm"], backward="LayerNormalizationBackward"
    ),
    "softmax-channel-post-op": witness("SoftmaxForward", binary_with("add", (1, 7, 1)), src=Tensor((2, 7, 3)), axis=2),
    "softmax-column-major-post-op": witness(
        "SoftmaxForward", binary_with("add", (1, 16), "f32", "ba"), src=Tensor((3, 16), "f32", "ba"), axis=1
    ),
    "softmax-sse41-padding": witness("SoftmaxForward", src=Tensor((2, 9, 3), "f32", "aBc4b"), axis=1),
}
