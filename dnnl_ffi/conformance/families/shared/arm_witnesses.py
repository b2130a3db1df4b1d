"""Known defects of the kernels for Arm."""

from __future__ import annotations

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.convolution.witnesses import MODELS as _CONVOLUTION_MODELS
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import (
    SUM,
    Model,
    Outputs,
    binary_with,
    eltwise,
    weighted_witness,
    witness,
)


def _first_always_selected(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"src2": np.ones_like(inputs["src2"])})


def _at_most_127(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    dst = reference(problem, inputs)["dst"]
    return {"dst": dst._replace(values=np.minimum(dst.values, 127))}


MODELS: dict[str, Model] = {
    "arm-int8-convolution-post-op": _CONVOLUTION_MODELS["convolution-gemm-post-op"],
    "sve-binary-select": _first_always_selected,
    "sve-softmax-u8": _at_most_127,
}


def _spoiled(*roles: str) -> tuple[str, ...]:
    """What reading the wrong memory does to these outputs. The fences around each input hold NaN."""
    return tuple(f"{fault} in {role}" for fault in ("wrong elements", "unwritten or NaN elements") for role in roles)


_OVERRUN = ("write out of bounds", "dirty padding", "SIGSEGV")

SIGNALS = {
    "arm-int8-convolution-sum-order": ("wrong elements in dst",),
    "neon-shuffle-bf16": (*_OVERRUN, *_spoiled("dst", "diff_src")),
    "sve-convolution-back-padding": ("dirty padding", "SIGSEGV", *_spoiled("diff_weights")),
    "sve-deconvolution-unreached-rows": ("SIGSEGV", "wrong elements in dst"),
    "sve-depthwise-row": ("wrong elements in dst",),
    "sve-narrow-kernel": (*_OVERRUN, *_spoiled("dst", "diff_src", "diff_weights", "diff_bias")),
    "sve-pooling-row-major-post-op": _spoiled("dst"),
    "sve-softmax-padding": ("dirty padding",),
}


_BYTES = Tensor((1, 4, 5), "u8", "acb")
_SUMS = Tensor((1, 3, 5), "s8", "acb")

WITNESSES = {
    "arm-int8-convolution-post-op": weighted_witness(
        "ConvolutionForward", _BYTES, (3, 4, 1), binary_with("add", (1, 3, 5), "f32", "acb"), dst=_SUMS
    ),
    "arm-int8-convolution-sum-order": weighted_witness(
        "ConvolutionForward", _BYTES, (3, 4, 1), eltwise("relu", 0.0, 0.0), SUM, dst=_SUMS
    ),
    "neon-shuffle-bf16": witness("ShuffleForward", src=Tensor((1, 16, 3), "bf16", "aBc8b"), axis=1, group_size=4),
    "sve-binary-select": witness(
        "Binary", algorithm="select", src0=Tensor((20,)), src1=Tensor((20,)), src2=Tensor((20,), "s8")
    ),
    "sve-convolution-back-padding": weighted_witness(
        "ConvolutionForward",
        Tensor((2, 16, 3, 2, 2), "f32", "any"),
        (16, 16, 3, 1, 1),
        strides=(2, 1, 1),
        padding_l=(1, 0, 0),
        backward="ConvolutionBackwardWeights",
    ),
    "sve-deconvolution-unreached-rows": weighted_witness(
        "DeconvolutionForward", Tensor((1, 8, 4, 4), "s8", "any"), (8, 8, 1, 1), strides=(2, 1)
    ),
    "sve-depthwise-row": weighted_witness("ConvolutionForward", Tensor((1, 8, 1, 6), "f32", "acdb"), (8, 1, 1, 1, 3)),
    "sve-narrow-kernel": witness("EltwiseForward", algorithm="gelu_tanh", src=Tensor((24,))),
    "sve-pooling-row-major-post-op": witness(
        "PoolingForward",
        binary_with("add", (1, 16, 2, 2)),
        algorithm="max",
        src=Tensor((1, 16, 4, 4)),
        kernel=2,
        strides=2,
    ),
    "sve-softmax-padding": witness(
        "SoftmaxForward", src=Tensor((2, 3, 4), "f32", "aBc8b"), dst=Tensor((2, 3, 4), "s8", "aBc8b"), axis=1
    ),
    "sve-softmax-u8": witness(
        "SoftmaxForward", src=Tensor((4, 3)), dst=Tensor((4, 3), "u8"), axis=1, scales={"dst": 1 / 256}
    ),
}
