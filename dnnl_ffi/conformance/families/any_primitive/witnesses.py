"""The known defects of code that several primitives share: post-ops, descriptors and 8-bit products."""

from dataclasses import replace

import numpy as np

from dnnl_ffi._cases.case import CACHED_WALK, Tensor
from dnnl_ffi._core.problems import P, Problem, Weighted, WithDst
from dnnl_ffi.conformance.families.family import Outputs
from dnnl_ffi.conformance.families.shared.draws import Fields, binary, eltwise
from dnnl_ffi.conformance.families.shared.models import (
    Failure,
    Model,
    assumed_layouts,
    gaps_ignored,
    post_ops_read_along,
)
from dnnl_ffi.conformance.families.shared.witness import Cpu, Witness, f32, s32, u8, weighted_witness, witness
from dnnl_ffi.defects._conditions import vector_width
from dnnl_ffi.post_ops import Eltwise


def _offsets_dropped(failure: Failure[Problem]) -> Outputs:
    descs = failure.problem.chosen
    return assumed_layouts(failure, {role: desc._like(desc.layout) for role, desc in descs.items() if desc.offset})


def _first_operand_of_each_vector(failure: Failure[WithDst]) -> Outputs:
    channels = failure.indices(1)
    return post_ops_read_along(failure, 1, channels - channels % vector_width(failure.problem))


def _first_parameters_reused(failure: Failure[Problem]) -> Outputs:
    """Every eltwise post-op gets the alpha and the beta of the first one with the same algorithm."""
    first: dict[str, Eltwise] = {}
    chain = [
        first.setdefault(post_op.algorithm, post_op) if isinstance(post_op, Eltwise) else post_op
        for post_op in failure.problem.attributes.post_ops
    ]
    return failure.expected_with(replace(failure.problem.attributes, post_ops=chain))


def _pairs_saturated(failure: Failure[Weighted]) -> Outputs:
    """Pairs of products are added in s16. Kernels pair them differently, so only equal products are modelled."""
    if failure.case.fill != "extreme":
        return failure.expected()
    largest_weight = np.iinfo(np.int16).max / 2 / failure.inputs["src"].max()
    return failure.expected(weights=np.minimum(failure.inputs["weights"], largest_weight))


def _add(dims: tuple[int, ...], *post_ops: Fields, model: Model[P]) -> Witness:
    return witness("Binary", *post_ops, algorithm="add", src0=Tensor(dims), src1=Tensor(dims), model=model)


WITNESSES = {
    "bias-gaps": weighted_witness(
        "InnerProductForward",
        f32((2, 3)),
        (8, 3),
        bias=f32((8,), (2,)),
        model=lambda failure: gaps_ignored(failure, "bias"),
    ),
    "int8-products-saturate": weighted_witness(
        "Matmul", u8((1, 2)), (2, 1), dst=s32((1, 1)), fill="extreme", model=_pairs_saturated
    ),
    "next-impl-repeats": witness(
        "PoolingForward", algorithm="max", src=f32((1, 8, 4), "nwc"), kernel=2, strides=1, fill=CACHED_WALK
    ),
    "post-op-avx-vnni-tail": weighted_witness(
        "Matmul", u8((24, 16)), (16, 7), binary("add", (1, 7), "s8"), dst=f32((24, 7)), cpus=Cpu.AVX512
    ),
    "post-op-comparison-register": weighted_witness(
        "ConvolutionForward",
        u8((2, 8, 4), "acb"),
        (16, 8, 1),
        binary("ge", (1, 1, 1)),
        dst=f32((2, 16, 4), "acb"),
        cpus=Cpu.AVX512,
    ),
    "post-op-comparison-tail": weighted_witness(
        "Matmul", f32((6, 9)), (9, 5), binary("ge", (1, 5)), layout=None, cpus=Cpu.AVX512
    ),
    "post-op-gaps": _add(
        (2, 8), binary("add", (1, 8), "f32", (16, 2)), model=lambda failure: gaps_ignored(failure, "post_op")
    ),
    "post-op-one-pixel": _add((2, 7, 1), binary("add", (1, 7, 1)), model=_first_operand_of_each_vector),
    "repeated-eltwise-post-op": _add(
        (2, 8), eltwise("linear", 2, 0), eltwise("linear", 1, 3), model=_first_parameters_reused
    ),
    "submemory-offset": witness(
        "ResamplingForward",
        algorithm="nearest",
        src=f32((4, 2, 3)),
        dst=f32((4, 2, 3)),
        offsets={"src": 1},
        model=_offsets_dropped,
    ),
    "sve-narrow-kernel": witness(
        "EltwiseForward", algorithm="gelu_tanh", src=f32((24,)), cpus=Cpu.SVE_256 | Cpu.SVE_512
    ),
}
