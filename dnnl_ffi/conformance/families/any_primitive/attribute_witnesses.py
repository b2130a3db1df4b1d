"""The known defects of the attributes that oneDNN 3.x added."""

from dataclasses import replace

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.problems import Matmul, WithDst
from dnnl_ffi.conformance.families.family import LARGEST_NARROW, Outputs
from dnnl_ffi.conformance.families.shared import dropout
from dnnl_ffi.conformance.families.shared.addresses import offsets, read_at
from dnnl_ffi.conformance.families.shared.draws import binary
from dnnl_ffi.conformance.families.shared.models import Failure, allowing
from dnnl_ffi.conformance.families.shared.quantization import scale_of
from dnnl_ffi.conformance.families.shared.witness import Cpu, f32, s8, u8, weighted_witness, witness
from dnnl_ffi.defects._attributes import computed_dst, misplaced_conditions
from dnnl_ffi.defects._conditions import runs_on_gemm


def _third_word_for_all_four(failure: Failure[WithDst]) -> Outputs:
    """The third word of the counter loses its low bits, which then choose the word of the result."""
    probability, seed = (failure.inputs[f"dropout_{name}"].item() for name in ("probability", "seed"))
    first = (offsets(failure.problem.chosen["dst"]) // 4 * 4).astype(np.uint64)
    numbers = dropout.philox([first + np.uint64(step) for step in (0, 1, 0, 3)], (int(seed), int(seed)))
    return failure.expected(dropout_mask=dropout.is_kept(numbers[2], probability))


def _conditions_read_as_dst(failure: Failure[WithDst]) -> Outputs:
    chosen, roles = failure.problem.chosen, misplaced_conditions(failure.problem)
    read = {role: read_at(offsets(computed_dst(failure.problem)), chosen[role], failure.inputs[role]) for role in roles}
    return allowing(failure.expected(**read), np.isnan(sum(read.values())))


def _first_condition_of_each_channel(failure: Failure[WithDst]) -> Outputs:
    conditions = {role: values for role, values in failure.inputs.items() if role.endswith("_src2")}
    first_pixel = (slice(1), slice(None), *[slice(1)] * (len(failure.problem.dst.dims) - 2))
    return failure.expected(**{role: values[first_pixel] for role, values in conditions.items()})


def _first_dst_scale_for_all(failure: Failure[Matmul]) -> Outputs:
    attributes, first = failure.problem.attributes, scale_of(failure.problem, failure.inputs, "dst").flat[0]
    divisor = 1 / first if runs_on_gemm(failure.problem) else first
    return failure.expected_with(replace(attributes, scales={**attributes.scales, "dst": divisor}))


def _not_saturated(failure: Failure[Matmul]) -> Outputs:
    right = failure.expected()
    saturated = np.abs(right["dst"].values) == LARGEST_NARROW[failure.problem.dst.data_type]
    return right | allowing({"dst": right["dst"]}, saturated & ~np.isfinite(failure.got["dst"].astype(np.float32)))


WITNESSES = {
    "dropout-four-at-a-time": weighted_witness(
        "Matmul", f32((4, 2)), (2, 8), attributes={"dropout": {"mask": True}}, model=_third_word_for_all_four
    ),
    "matmul-dst-scales-first": weighted_witness(
        "Matmul", u8((2, 4)), (4, 8), dst=f32((2, 8)), scales={"dst": {"axes": [1]}}, model=_first_dst_scale_for_all
    ),
    "matmul-int8-grouped-scales": weighted_witness(
        "Matmul",
        u8((2, 64)),
        (64, 16),
        dst=f32((2, 16)),
        scales={"weights": {"axes": [0, 1], "groups": [32, 1]}},
        cpus=Cpu.AVX512,
    ),
    "matmul-mx-overflow": weighted_witness(
        "Matmul",
        f32((32, 16)),
        (16, 32),
        dst=Tensor((32, 32), "f8_e4m3"),
        scales={"dst": {"axes": [0, 1], "groups": [1, 32], "data_type": "e8m0", "quantization_mode": "dynamic_mx"}},
        model=_not_saturated,
    ),
    "matmul-reductions-zero-point": weighted_witness(
        "Matmul",
        u8((2, 64)),
        (64, 16),
        dst=f32((2, 16)),
        zero_points={"src": 2, "weights": 3},
        attributes={"precomputed_reductions": {"src": {"axes": [0, 1], "groups": [1, 32]}}},
    ),
    "matmul-zero-point-column-groups": witness(
        "Matmul",
        src=f32((2, 64)),
        weights=s8((64, 32)),
        zero_points={"weights": {"axes": [0, 1], "groups": [32, 16], "data_type": "s8"}},
        attributes={"apply_to_int": True},
    ),
    "matmul-zero-point-s32": witness(
        "Matmul",
        src=f32((2, 64)),
        weights=s8((64, 32)),
        zero_points={"weights": {"axes": [1]}},
        attributes={"apply_to_int": True},
        cpus=Cpu.AVX2,
    ),
    "select-condition-layout": witness(
        "Binary",
        binary("select", (1, 1)) | {"src2": s8((5, 8))},
        algorithm="add",
        src0=f32((5, 8), "ba"),
        src1=f32((5, 8), "ba"),
        model=_conditions_read_as_dst,
    ),
    "select-condition-per-channel": weighted_witness(
        "ConvolutionForward",
        f32((2, 4, 5), "acb"),
        (8, 4, 2),
        binary("select", (1, 1, 1)) | {"src2": s8((2, 8, 4), "acb")},
        dst=f32((2, 8, 4), "acb"),
        model=_first_condition_of_each_channel,
    ),
    "softmax-select-operand": witness(
        "SoftmaxForward", binary("select", (3, 80)) | {"src2": s8((3, 80))}, src=f32((3, 80)), axis=1
    ),
}
