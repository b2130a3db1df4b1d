"""The known defects of inner product and matmul."""

from dataclasses import replace
from functools import partial

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.problems import InnerProduct, Matmul, Weighted
from dnnl_ffi.conformance.families.family import Outputs
from dnnl_ffi.conformance.families.shared import models
from dnnl_ffi.conformance.families.shared.addresses import dense_strides, read_with
from dnnl_ffi.conformance.families.shared.draws import binary, eltwise
from dnnl_ffi.conformance.families.shared.models import Failure, allowing, before_post_op, unwritten
from dnnl_ffi.conformance.families.shared.quantization import scale_of, zero_point_of
from dnnl_ffi.conformance.families.shared.witness import Cpu, f32, s8, s32, u8, weighted_witness, witness
from dnnl_ffi.defects._linear import assumed_strides
from dnnl_ffi.post_ops import Prelu


def _src_assumed_row_major(failure: Failure[InnerProduct]) -> Outputs:
    role = "diff_src" if failure.problem.name.endswith("data") else "src"
    src = failure.problem.chosen[role]
    strides = dense_strides([0, *(axis for axis in src._order if axis)], src.dims)
    return models.assumed_layouts(failure, {role: src._like(strides)})


def _weights_read_a_row_apart(failure: Failure[InnerProduct]) -> Outputs:
    """This shows only with one row and one output. Otherwise GEMM refuses the mixed-up sizes, which is an error."""
    desc, weights = failure.problem.chosen["weights"], failure.inputs["weights"]
    return failure.expected(weights=read_with([stride * weights.size for stride in desc.strides], desc, weights))


def _features_assumed_channels_last(failure: Failure[InnerProduct]) -> Outputs:
    weights = failure.problem.chosen["weights"]
    strides = dense_strides([*range(2, len(weights.dims)), 1, 0], weights.dims)
    return models.assumed_layouts(failure, {"weights": weights._like(strides)})


def _column_written_densely(failure: Failure[Matmul]) -> Outputs:
    """Each thread starts its share of the rows in the right place, so the share's row i·stride lands on its row i."""
    dst, threads = failure.problem.chosen["dst"], failure.problem.library._get_threads()
    shares = [share for share in np.array_split(np.arange(failure.problem.dst.dims[0]), threads) if share.size]
    rows = np.concatenate([share[0] + (share - share[0]) * dst.strides[0] for share in shares])
    missed = rows > np.concatenate([np.full_like(share, share[-1]) for share in shares])
    by_row = {"src": failure.inputs["src"], **failure.post_op_inputs()}
    moved = {role: values.take(rows, 0, mode="clip") for role, values in by_row.items()}
    return unwritten(failure, missed[:, None], **moved)


def _operands_read_in_dst_layout(failure: Failure[Matmul]) -> Outputs:
    problem, read = failure.problem, {}
    for role, values in failure.post_op_inputs().items():
        read[role] = read_with(assumed_strides(problem, problem.chosen[role]), problem.chosen[role], values)
    return models.post_ops_read(failure, read)


def _src_summed_as_signed(failure: Failure[Matmul]) -> Outputs:
    """The zero point of the weights multiplies a sum of src, in which each element from 128 on counts 256 less."""
    problem, inputs = failure.problem, failure.inputs
    excess = 256 * (inputs["src"] >= 128).sum(-1, keepdims=True) * zero_point_of(problem, failure.inputs, "weights")
    scales = scale_of(problem, failure.inputs, "src") * scale_of(problem, failure.inputs, "weights")
    return failure.expected(bias=inputs.get("bias", 0) + excess * scales)


def _tail_masked_off(failure: Failure[Weighted]) -> Outputs:
    """In a row's last, partial vector the sums load as 0, and only 8-bit results are stored.

    The rows at the ends of a thread's share need no mask, so the right values are allowed too.
    """
    problem = failure.problem
    dtype, columns = dtype_of(problem.dst.data_type), problem.dst.dims[-1]
    if dtype.itemsize == 1:
        zeros = np.broadcast_to(zero_point_of(problem, failure.inputs, "src"), problem.src.dims)
        instead = failure.expected(src=zeros)["dst"].values
    else:  # dst still holds GEMM's raw sums
        instead = failure.expected_with(replace(before_post_op(problem, 0), scales={}))["dst"].values
        if problem.src.data_type != "f32":
            instead = instead.astype(np.int32).view(dtype)
    return allowing(failure.expected(), failure.indices(-1) >= columns - columns % 8, instead)


def _prelu_strides_lag(failure: Failure[Weighted]) -> Outputs:
    """For each element, the kernel moves on to the next PReLU's strides only if this PReLU finds it negative."""
    problem = failure.problem
    roles = {index: f"post_op_{index}" for index, op in enumerate(problem.attributes.post_ops) if isinstance(op, Prelu)}
    strides = [problem.chosen[role].strides for role in roles.values()]
    negatives, read = np.zeros(problem.dst.dims, int), {}
    for index, role in roles.items():
        read[role] = np.choose(
            negatives, [read_with(each, problem.chosen[role], failure.inputs[role]) for each in strides]
        )
        negatives += failure.expected_with(before_post_op(problem, index), **read)["dst"].values < 0
    return failure.expected(**read)


_inner_product = partial(weighted_witness, "InnerProductForward")
_matmul = partial(weighted_witness, "Matmul")
_COLUMN_MAJOR = f32((5, 7), "ba")

WITNESSES = {
    "gemm-post-op-tail": _matmul(
        s8((64, 2)),
        (2, 100),
        binary("ge", (1, 100)),
        layout=None,
        dst=s32((64, 100)),
        scales={"src": 2.0, "dst": 0.5},
        model=_tail_masked_off,
        cpus=Cpu.AVX2,
    ),
    "inner-product-backward-column-major": _inner_product(
        _COLUMN_MAJOR, (9, 7), layout="ba", backward="InnerProductBackwardData", model=_weights_read_a_row_apart
    ),
    "inner-product-broadcast": _inner_product(f32((8, 17), (1, 0)), (5, 17), layout=None),
    "inner-product-column-major": _inner_product(_COLUMN_MAJOR, (9, 7), layout="ba", model=_src_assumed_row_major),
    "inner-product-feature-order": _inner_product(
        s8((3, 7, 2), "any"), (5, 7, 2), model=_features_assumed_channels_last, cpus=Cpu.AVX2
    ),
    "matmul-batch-long-sum": _matmul(f32((2, 2, 20000)), (2, 20000, 2), layout=None, cpus=Cpu.AVX512, threads=4),
    "matmul-batch-stride-ratio": _matmul(
        f32((2, 2, 9, 16)), (2, 2, 16, 35), layout=None, dst=f32((2, 2, 9, 35), (1260, 315, 35, 1)), cpus=Cpu.AVX2
    ),
    "matmul-batch-transposed-sum": _matmul(
        f32((2, 4, 2048), "acb"), (2, 2048, 4), layout=None, cpus=Cpu.AVX512, threads=4
    ),
    "matmul-column-gaps": _matmul(u8((5, 7)), (7, 1), dst=f32((5, 1), (4, 1)), model=_column_written_densely),
    "matmul-empty-batch": _matmul(s8((2, 0, 32)), (1, 32, 4), layout=None),
    "matmul-empty-sum": _matmul(
        Tensor((2, 0), run_time=(0,)), (0, 3), layout=None, dst=Tensor((2, 3), run_time=(0,)), model=unwritten
    ),
    "matmul-one-row-stride": _matmul(u8((1, 4)), (4, 20), layout=None, dst=f32((1, 20), "ba")),
    "matmul-permuted-post-op": _matmul(
        f32((2, 2, 11, 4)), (2, 2, 4, 16), binary("add", (1, 1, 1, 16)), dst=f32((2, 2, 11, 16), "acbd")
    ),
    "matmul-post-op-layout": _matmul(
        u8((2, 2, 3, 4)),
        (2, 2, 4, 5),
        binary("add", (2, 1, 3, 5), "f32", "abdc"),
        layout=None,
        model=_operands_read_in_dst_layout,
    ),
    "matmul-run-time-depth": witness(
        "Matmul",
        src=Tensor((3, 7, 5), "u8", run_time=(2,)),
        weights=Tensor((1, 5, 16), "s8", run_time=(1,)),
        dst=u8((3, 7, 16)),
    ),
    "matmul-run-time-post-op": _matmul(
        Tensor((3, 5, 4), run_time=(1,)),
        (3, 4, 19),
        binary("add", (1, 1, 19)),
        layout=None,
        dst=Tensor((3, 5, 19), run_time=(1,)),
    ),
    "matmul-unit-batch-weights": witness("Matmul", src=f32((1, 2, 3, 4)), weights=f32((1, 2, 4, 16), (16, 16, 32, 1))),
    "matmul-zero-point-range": _matmul(
        u8((3, 5)), (5, 4), layout=None, zero_points={"src": -2, "weights": 2}, fill="wide", model=_src_summed_as_signed
    ),
    "post-op-second-prelu": _matmul(
        f32((9, 4)),
        (4, 8),
        {"kind": "Prelu"},
        eltwise("linear", 1, -9),
        {"kind": "Prelu", "axes": (0, 1)},
        model=_prelu_strides_lag,
    ),
}
