"""Known defects that belong to no one primitive."""

from __future__ import annotations

from dnnl_ffi import post_ops
from dnnl_ffi._cases.case import CACHED_WALK, Tensor
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import (
    WRONG_DST,
    Model,
    Outputs,
    addressing,
    along,
    binary_with,
    eltwise,
    gaps_ignored,
    misreading_along,
    weighted_witness,
    with_attributes,
    witness,
)
from dnnl_ffi.defects._conditions import vector_width


def _offsets_dropped(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    assumed = {role: desc._like(desc.layout) for role, desc in problem.chosen.items() if desc.offset}
    return addressing(reference, problem, inputs, assumed)


def _first_of_each_vector(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    channels = along(problem, 1)
    return misreading_along(1, channels - channels % vector_width(problem), reference, problem, inputs)


def _first_parameters(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    first: dict[str, post_ops.Eltwise] = {}
    chain = [
        first.setdefault(post_op.algorithm, post_op) if isinstance(post_op, post_ops.Eltwise) else post_op
        for post_op in problem.attributes.post_ops
    ]
    return reference(with_attributes(problem, post_ops=chain), inputs)


MODELS: dict[str, Model] = {
    "bias-gaps": gaps_ignored("bias"),
    "post-op-gaps": gaps_ignored("post_op"),
    "post-op-one-pixel": _first_of_each_vector,
    "repeated-eltwise-post-op": _first_parameters,
    "submemory-offset": _offsets_dropped,
}

SIGNALS = {
    "next-impl-repeats": ("repeated kernel",),
    "post-op-avx-vnni-tail": (*WRONG_DST, "SIGSEGV"),
    "post-op-comparison-register": WRONG_DST,
    "post-op-comparison-tail": ("error", "SIGSEGV"),
    "submemory-offset": ("write between elements",),
}

WITNESSES = {
    "bias-gaps": weighted_witness("InnerProductForward", Tensor((2, 3)), (8, 3), bias=Tensor((8,), "f32", (2,))),
    "next-impl-repeats": witness(
        "PoolingForward", algorithm="max", src=Tensor((1, 8, 4), "f32", "nwc"), kernel=2, strides=1, fill=CACHED_WALK
    ),
    "post-op-avx-vnni-tail": weighted_witness(
        "Matmul", Tensor((24, 16), "u8"), (16, 7), binary_with("add", (1, 7), "s8"), dst=Tensor((24, 7))
    ),
    "post-op-comparison-register": weighted_witness(
        "ConvolutionForward",
        Tensor((2, 8, 4), "u8", "acb"),
        (16, 8, 1),
        binary_with("ge", (1, 1, 1)),
        dst=Tensor((2, 16, 4), "f32", "acb"),
    ),
    "post-op-comparison-tail": weighted_witness(
        "Matmul", Tensor((6, 9)), (9, 5), binary_with("ge", (1, 5)), layout=None
    ),
    "post-op-gaps": witness(
        "Binary", binary_with("add", (1, 8), "f32", (16, 2)), algorithm="add", src0=Tensor((2, 8)), src1=Tensor((2, 8))
    ),
    "post-op-one-pixel": witness(
        "Binary", binary_with("add", (1, 7, 1)), algorithm="add", src0=Tensor((2, 7, 1)), src1=Tensor((2, 7, 1))
    ),
    "repeated-eltwise-post-op": witness(
        "Binary",
        eltwise("linear", 2, 0),
        eltwise("linear", 1, 3),
        algorithm="add",
        src0=Tensor((2, 8)),
        src1=Tensor((2, 8)),
    ),
    "submemory-offset": witness(
        "ResamplingForward", algorithm="nearest", src=Tensor((4, 2, 3)), dst=Tensor((4, 2, 3)), offsets={"src": 1}
    ),
}
