"""Known defects of inner product and matmul."""

from __future__ import annotations

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import (
    WRONG_DST,
    Model,
    Outputs,
    addressing,
    allowing,
    along,
    before_post_op,
    binary_with,
    eltwise,
    misread,
    misreading,
    operand_values,
    strides_in,
    unwritten,
    weighted_witness,
    with_attributes,
    witness,
)
from dnnl_ffi.conformance.families.shared.post_ops import scale_of, zero_point_of
from dnnl_ffi.defects._linear import assumed_strides


def _src_taken_for_row_major(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    role = "diff_src" if problem.name.endswith("data") else "src"
    src = problem.chosen[role]
    strides = strides_in([0, *(axis for axis in src._order if axis)], src.dims)
    return addressing(reference, problem, inputs, {role: src._like(strides)})


def _weights_read_a_row_apart(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """GEMM refuses the mixed-up sizes, unless there is one row and one output."""
    weights = problem.chosen["weights"]
    strides = [stride * inputs["weights"].size for stride in weights.strides]
    return reference(problem, inputs | {"weights": misread(inputs["weights"], weights, strides)})


def _features_read_channels_last(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    weights = problem.chosen["weights"]
    strides = strides_in([*range(2, len(weights.dims)), 1, 0], weights.dims)
    return addressing(reference, problem, inputs, {"weights": weights._like(strides)})


def _column_written_densely(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Each thread starts its share of the rows in the right place, so its row i·stride lands on its row i."""
    stride, threads = problem.chosen["dst"].strides[0], problem.library._get_threads()
    shares = [share for share in np.array_split(np.arange(problem.dst.dims[0]), threads) if share.size]
    rows = np.concatenate([share[0] + (share - share[0]) * stride for share in shares])
    missed = rows > np.concatenate([np.full_like(share, share[-1]) for share in shares])
    by_row = {"src": inputs["src"], **operand_values(inputs)}
    moved = {role: values.take(rows, 0, mode="clip") for role, values in by_row.items()}
    return unwritten(reference, problem, inputs | moved, missed[:, None])


def _operands_read_as_dst(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    descs = {role: problem.chosen[role] for role in operand_values(inputs)}
    read = {role: misread(inputs[role], desc, assumed_strides(problem, desc)) for role, desc in descs.items()}
    return misreading(reference, problem, inputs, read)


def _src_summed_as_signed(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Each element from 128 on counts 256 less in the sum that the zero point of the weights multiplies."""
    excess = 256 * (inputs["src"] >= 128).sum(-1, keepdims=True) * zero_point_of(problem, "weights")
    scales = scale_of(problem, "src") * scale_of(problem, "weights")
    return reference(problem, inputs | {"bias": inputs.get("bias", 0) + excess * scales})


def _tail_masked_off(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The tail's sums load as 0, and only bytes are stored. Rows at the ends of a thread's share need no mask."""
    dtype, columns = dtype_of(problem.dst.data_type), problem.dst.dims[-1]
    if dtype.itemsize == 1:
        zeros = np.broadcast_to(zero_point_of(problem, "src"), problem.src.dims)
        instead = reference(problem, inputs | {"src": zeros})["dst"].values
    else:  # GEMM left its sums there
        instead = reference(with_attributes(before_post_op(problem, 0), scales={}), inputs)["dst"].values
        if problem.src.data_type != "f32":
            instead = instead.astype(np.int32).view(dtype)
    return allowing(reference(problem, inputs), along(problem, -1) >= columns - columns % 8, instead)


def _prelu_strides_lag(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """An element moves on to the next PReLU's strides only where a PReLU finds it negative."""
    chain, inputs = problem.attributes.post_ops, dict(inputs)
    descs = {index: problem.chosen[f"post_op_{index}"] for index, op in enumerate(chain) if type(op) is post_ops.Prelu}
    negatives = np.zeros(problem.dst.dims, int)
    for index, desc in descs.items():
        choices = [misread(inputs[f"post_op_{index}"], desc, other.strides) for other in descs.values()]
        inputs[f"post_op_{index}"] = np.choose(negatives, choices)
        negatives += reference(before_post_op(problem, index), inputs)["dst"].values < 0
    return reference(problem, inputs)


MODELS: dict[str, Model] = {
    "gemm-post-op-tail": _tail_masked_off,
    "inner-product-backward-column-major": _weights_read_a_row_apart,
    "inner-product-column-major": _src_taken_for_row_major,
    "inner-product-feature-order": _features_read_channels_last,
    "matmul-column-gaps": _column_written_densely,
    "matmul-empty-sum": unwritten,
    "matmul-post-op-layout": _operands_read_as_dst,
    "matmul-zero-point-range": _src_summed_as_signed,
    "post-op-second-prelu": _prelu_strides_lag,
}


SIGNALS = {
    "inner-product-backward-column-major": ("error",),
    "inner-product-broadcast": ("SIGFPE",),
    "matmul-batch-long-sum": WRONG_DST,
    "matmul-batch-transposed-sum": WRONG_DST,
    "matmul-column-gaps": ("write between elements",),
    "matmul-empty-batch": ("SIGFPE",),
    "matmul-run-time-depth": ("write out of bounds",),
}


_PRODUCT = "InnerProductForward"


_COLUMNS = Tensor((5, 7), "f32", "ba")


WITNESSES = {
    "gemm-post-op-tail": weighted_witness(
        "Matmul",
        Tensor((64, 2), "s8"),
        (2, 100),
        binary_with("ge", (1, 100)),
        layout=None,
        dst=Tensor((64, 100), "s32"),
        scales={"src": 2.0, "dst": 0.5},
    ),
    "inner-product-backward-column-major": weighted_witness(
        _PRODUCT, _COLUMNS, (9, 7), layout="ba", backward="InnerProductBackwardData"
    ),
    "inner-product-broadcast": weighted_witness(_PRODUCT, Tensor((8, 17), "f32", (1, 0)), (5, 17), layout=None),
    "inner-product-column-major": weighted_witness(_PRODUCT, _COLUMNS, (9, 7), layout="ba"),
    "inner-product-feature-order": weighted_witness(_PRODUCT, Tensor((3, 7, 2), "s8", "any"), (5, 7, 2)),
    "matmul-batch-long-sum": witness("Matmul", src=Tensor((2, 2, 20000)), weights=Tensor((2, 20000, 2))),
    "matmul-batch-transposed-sum": witness(
        "Matmul", src=Tensor((2, 4, 2048), "f32", "acb"), weights=Tensor((2, 2048, 4))
    ),
    "matmul-column-gaps": weighted_witness("Matmul", Tensor((5, 7), "u8"), (7, 1), dst=Tensor((5, 1), "f32", (4, 1))),
    "matmul-empty-batch": weighted_witness("Matmul", Tensor((2, 0, 32), "s8"), (1, 32, 4), layout=None),
    "matmul-empty-sum": weighted_witness(
        "Matmul", Tensor((2, 0), "f32", None, (0,)), (0, 3), layout=None, dst=Tensor((2, 3), "f32", None, (0,))
    ),
    "matmul-post-op-layout": weighted_witness(
        "Matmul", Tensor((2, 2, 3, 4), "u8"), (2, 2, 4, 5), binary_with("add", (2, 1, 3, 5), "f32", "abdc"), layout=None
    ),
    "matmul-run-time-depth": witness(
        "Matmul",
        src=Tensor((3, 7, 5), "u8", None, (2,)),
        weights=Tensor((1, 5, 16), "s8", None, (1,)),
        dst=Tensor((3, 7, 16), "u8"),
    ),
    "matmul-zero-point-range": weighted_witness(
        "Matmul", Tensor((3, 5), "u8"), (5, 4), layout=None, zero_points={"src": -2, "weights": 2}, fill="wide"
    ),
    "post-op-second-prelu": weighted_witness(
        "Matmul",
        Tensor((9, 4)),
        (4, 8),
        {"kind": "Prelu"},
        eltwise("linear", 1, -9),
        {"kind": "Prelu", "axes": (0, 1)},
    ),
}
