"""Known defects of convolution, deconvolution, inner product and matmul."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._arrays import Array, dtype_of
from dnnl_ffi._operation import Problem
from dnnl_ffi.conformance._case import Case, Tensor
from dnnl_ffi.conformance._kind import Arrays, Reference
from dnnl_ffi.conformance._kinds._known.parts import (
    SUM,
    Model,
    Outputs,
    addressing,
    allowing,
    along,
    binary_with,
    either,
    eltwise,
    found_at,
    misreading,
    strides_in,
    unwritten,
    with_attributes,
    witness,
)
from dnnl_ffi.conformance._kinds._post_ops import scale_of, zero_point_of
from dnnl_ffi.defects._dense import assumed_strides, convolved, depthwise_tail
from dnnl_ffi.memory_desc import MemoryDesc


def _misread(values: Array, desc: MemoryDesc, strides: Sequence[int], dims: Sequence[int] = ()) -> Array:
    """What a kernel finds if it takes `desc` for these `dims` and `strides`."""
    return found_at(np.tensordot(strides, np.indices(dims or desc.dims), 1), desc, values)


def _operand_values(inputs: Arrays) -> Arrays:
    """The inputs of binary and PReLU post-ops."""
    return {role: values for role, values in inputs.items() if role.startswith("post_op_")}


def _before_post_op(problem: Problem, index: int) -> Problem:
    """The problem whose result is what that post-op gets."""
    attributes = problem.attributes
    scales = {role: scale for role, scale in attributes.scales.items() if role != "dst"}
    points = {role: point for role, point in attributes.zero_points.items() if role != "dst"}
    return with_attributes(problem, post_ops=attributes.post_ops[:index], scales=scales, zero_points=points)


def _channels_miscounted(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Columns clear of the padding read the last block of channels whole, and padded ones after them read only part
    of each block. The extra channels have weights of 0, so they matter only past the end of src, where they are NaN."""
    (role, axis), right = convolved(problem), reference(problem, inputs)
    (output,) = right
    src = inputs[role].copy()
    src.flat[-1] = np.nan
    at_fence = np.isnan(reference(_before_post_op(problem, 0), inputs | {role: src})[output].values)
    kept = np.indices(problem.weights.dims, sparse=True)[axis] % 8 < problem.weights.dims[axis] % 8
    too_few = reference(problem, inputs | {"weights": inputs["weights"] * kept})
    one_of_two = either({"dst": right[output]}, {"dst": too_few[output]}, where=problem.padding_r[-1] > 0)["dst"]
    return allowing({output: one_of_two}, at_fence, None if problem.attributes.post_ops else np.nan)


def _operands_read_once_a_channel(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """All of channel c gets what belongs to dst's element c·H·W."""
    dims = problem.dst.dims
    elements = along(problem, 1) * math.prod(dims[2:][-2:])
    read = {role: np.broadcast_to(values, dims).ravel()[elements] for role, values in _operand_values(inputs).items()}
    return reference(problem, inputs | read)


def _operands_end_early(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The last vector loads one channel, and has 0 for the others."""
    loaded = along(problem, 1) <= problem.dst.dims[1] - depthwise_tail(problem)
    return reference(problem, inputs | {role: values * loaded for role, values in _operand_values(inputs).items()})


def _zero_point_overwritten(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The sums of the halved weights are multiplied, in s32, by the bits of 0.5 and not by the zero point."""
    sums = inputs["weights"].reshape(problem.dst.dims[1], -1).sum(1) / 2
    wrapped = sums.astype(np.int32) * np.float32(0.5).view(np.int32)
    excess = 2 * (sums * zero_point_of(problem, "src").ravel() - wrapped)
    scales = scale_of(problem, "src").ravel() * scale_of(problem, "weights").ravel()
    return reference(problem, inputs | {"bias": inputs.get("bias", 0) + excess * scales})


def _weights_halved(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"weights": inputs["weights"] / 2})


def _pixels_mixed_in_a_race(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Threads write pixels of src over each other's copies and sums, so any of them may be in any product."""
    magnitudes = {role: np.abs(inputs[role]) for role in ("src", "diff_dst")}
    largest, (factors,) = magnitudes.pop(convolved(problem)[0]).max(), magnitudes.values()
    error = (largest + 1) * (2 * factors.sum((0, *range(2, factors.ndim))).max() + problem.library._get_threads())
    return {role: each._replace(error=error) for role, each in reference(problem, inputs).items()}


def _weights_overrun(gap: int) -> Model:
    """Rows and planes `gap` or more past the kernel's last get weights from whatever lies after it in memory."""

    def model(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
        rows = False
        for axis in range(-2, 1 - len(problem.dst.dims), -1):
            tap = (along(problem, axis) + problem.padding_l[axis]) % problem.strides[axis]
            rows = rows | (tap + 1 - problem.weights.dims[axis] >= gap)
        return allowing(reference(problem, inputs), rows)

    return model


def _read_channels_last(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Only the strides of the batch and of the groups are taken from the descriptors."""
    role = "src" if problem.family == "deconvolution" else "diff_dst"
    data, weights = problem.chosen[role], problem.chosen["weights"]
    grouped = weights.dims if len(weights.dims) > len(data.dims) else (1, *weights.dims)
    output, summed = (1, 2) if role == "src" else (2, 1)
    spatial = range(3, len(grouped))
    strides = [weights.strides[0], *strides_in([*spatial, output, 0, summed], grouped)[1:]]
    read = {"weights": _misread(inputs["weights"], weights, strides, grouped).reshape(weights.dims)}
    dims = (data.dims[0], grouped[0], grouped[summed], *data.dims[2:])
    strides = [data.strides[0], data.strides[1] * grouped[summed], *strides_in([0, *spatial, 1, 2], dims)[2:]]
    read[role] = _misread(inputs[role], data, strides, dims).reshape(data.dims)
    if "src" in problem.attributes.zero_points:  # its term is added afterwards, from the right weights
        lost = inputs | {"src": np.zeros(data.dims), "weights": inputs["weights"] - read["weights"]}
        read["bias"] = reference(_before_post_op(problem, 0), lost)["dst"].values
    return reference(problem, inputs | read)


def _src_taken_for_row_major(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    role = "diff_src" if problem.name.endswith("data") else "src"
    src = problem.chosen[role]
    strides = strides_in([0, *(axis for axis in src._order if axis)], src.dims)
    return addressing(reference, problem, inputs, {role: src._like(strides)})


def _weights_read_a_row_apart(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """GEMM refuses the mixed-up sizes, unless there is one row and one output."""
    weights = problem.chosen["weights"]
    strides = [stride * inputs["weights"].size for stride in weights.strides]
    return reference(problem, inputs | {"weights": _misread(inputs["weights"], weights, strides)})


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
    by_row = {"src": inputs["src"], **_operand_values(inputs)}
    moved = {role: values.take(rows, 0, mode="clip") for role, values in by_row.items()}
    return unwritten(reference, problem, inputs | moved, missed[:, None])


def _operands_read_as_dst(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    descs = {role: problem.chosen[role] for role in _operand_values(inputs)}
    read = {role: _misread(inputs[role], desc, assumed_strides(problem, desc)) for role, desc in descs.items()}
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
        instead = reference(with_attributes(_before_post_op(problem, 0), scales={}), inputs)["dst"].values
        if problem.src.data_type != "f32":
            instead = instead.astype(np.int32).view(dtype)
    return allowing(reference(problem, inputs), along(problem, -1) >= columns - columns % 8, instead)


def _prelu_strides_lag(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """An element moves on to the next PReLU's strides only where a PReLU finds it negative."""
    chain, inputs = problem.attributes.post_ops, dict(inputs)
    descs = {index: problem.chosen[f"post_op_{index}"] for index, op in enumerate(chain) if type(op) is post_ops.Prelu}
    negatives = np.zeros(problem.dst.dims, int)
    for index, desc in descs.items():
        choices = [_misread(inputs[f"post_op_{index}"], desc, other.strides) for other in descs.values()]
        inputs[f"post_op_{index}"] = np.choose(negatives, choices)
        negatives += reference(_before_post_op(problem, index), inputs)["dst"].values < 0
    return reference(problem, inputs)


MODELS: dict[str, Model] = {
    "convolution-backward-halved": _weights_halved,
    "convolution-backward-strided-copy": _pixels_mixed_in_a_race,
    "convolution-channel-tail": _channels_miscounted,
    "convolution-depthwise-post-op": _operands_end_early,
    "convolution-depthwise-zero-point": _zero_point_overwritten,
    "convolution-gemm-post-op": _operands_read_once_a_channel,
    "deconvolution-row-compensation": _weights_overrun(2),
    "deconvolution-unreached-rows": _weights_overrun(1),
    "gemm-post-op-tail": _tail_masked_off,
    "inner-product-backward-column-major": _weights_read_a_row_apart,
    "inner-product-column-major": _src_taken_for_row_major,
    "inner-product-feature-order": _features_read_channels_last,
    "int8-gemm-backward-layout": _read_channels_last,
    "matmul-column-gaps": _column_written_densely,
    "matmul-empty-sum": unwritten,
    "matmul-post-op-layout": _operands_read_as_dst,
    "matmul-zero-point-range": _src_summed_as_signed,
    "post-op-second-prelu": _prelu_strides_lag,
}

SIGNALS = {
    "convolution-backward-strided-copy": ("write out of bounds", "dirty padding"),
    "convolution-depthwise-padding": ("dirty padding",),
    "convolution-depthwise-scaled-sum": ("SIGILL",),
    "convolution-depthwise-sse41-sum": ("SIGSEGV",),
    "deconvolution-empty": ("SIGFPE",),
    "deconvolution-gaps": ("write out of bounds",),
    "deconvolution-unreached-rows": ("SIGSEGV",),
    "inner-product-backward-column-major": ("error",),
    "inner-product-broadcast": ("SIGFPE",),
    "matmul-column-gaps": ("write between elements",),
    "matmul-empty-batch": ("SIGFPE",),
    "matmul-run-time-depth": ("write out of bounds",),
}


def _weighted(
    op: str, src: Tensor, weights: Sequence[int], *chain: dict[str, Any], layout: str | None = "any", **fields: Any
) -> Case:
    data_type = "f32" if src.data_type == "f32" else "s8"
    return witness(op, *chain, src=src, weights=Tensor(weights, data_type, layout), **fields)


_CONVOLUTION, _DECONVOLUTION, _PRODUCT = "ConvolutionForward", "DeconvolutionForward", "InnerProductForward"
_COLUMNS = Tensor((5, 7), "f32", "ba")

WITNESSES = {
    "convolution-backward-halved": _weighted(
        _CONVOLUTION, Tensor((2, 3, 4), "s8", "any"), (5, 3, 1), backward="ConvolutionBackwardData"
    ),
    "convolution-backward-strided-copy": _weighted(
        _CONVOLUTION,
        Tensor((1, 1, 8, 16), "f32", "acdb"),
        (512, 1, 1, 1),
        dst=Tensor((1, 512, 8, 8), "f32", "acdb"),
        strides=(1, 2),
        padding_r=0,
        backward="ConvolutionBackwardWeights",
    ),
    "convolution-channel-tail": _weighted(
        _CONVOLUTION, Tensor((1, 9, 1, 5), "f32", "acdb"), (8, 9, 1, 5), dst=Tensor((1, 8, 1, 1), "f32", "acdb")
    ),
    "convolution-depthwise-padding": _weighted(
        _CONVOLUTION, Tensor((1, 3, 1, 4), "f32", "aBcd8b"), (3, 1, 1, 1, 3), binary_with("eq", (1, 3, 1, 1))
    ),
    "convolution-depthwise-post-op": _weighted(
        _CONVOLUTION, Tensor((1, 3, 8), "u8", "acb"), (3, 1, 1, 3), binary_with("add", (1, 3, 1))
    ),
    "convolution-depthwise-scaled-sum": _weighted(
        _CONVOLUTION, Tensor((2, 8, 1, 14), "f32", "acdb"), (8, 1, 1, 1, 1), SUM | {"scale": 0.5}
    ),
    "convolution-depthwise-sse41-sum": _weighted(
        _CONVOLUTION, Tensor((1, 6, 1, 2), "f32", "acdb"), (6, 1, 1, 1, 1), SUM, dst=Tensor((1, 6, 1, 2), "f32", "acdb")
    ),
    "convolution-depthwise-zero-point": _weighted(
        _CONVOLUTION,
        Tensor((1, 8, 9), "s8", "any"),
        (8, 1, 1, 1),
        dst=Tensor((1, 8, 9), "f32", "any"),
        zero_points={"src": 2},
    ),
    "convolution-gemm-post-op": _weighted(
        _CONVOLUTION,
        Tensor((1, 3, 7), "f32", "acb"),
        (4, 3, 3),
        binary_with("add", (1, 1, 5)),
        dst=Tensor((1, 4, 5), "f32", "acb"),
    ),
    "deconvolution-empty": _weighted(_DECONVOLUTION, Tensor((1, 0, 1), "u8"), (8, 0, 0, 2)),
    "deconvolution-gaps": _weighted(
        _DECONVOLUTION, Tensor((1, 2, 3)), (2, 2, 1), bias=Tensor((2,)), dst=Tensor((1, 2, 3), "f32", (600, 300, 1))
    ),
    "deconvolution-row-compensation": _weighted(
        _DECONVOLUTION, Tensor((1, 8, 4, 4), "s8", "any"), (8, 8, 1, 1), strides=(3, 1)
    ),
    "deconvolution-unreached-rows": _weighted(
        _DECONVOLUTION, Tensor((1, 8, 4, 4), "u8", "any"), (8, 8, 1, 1), strides=(2, 1)
    ),
    "gemm-post-op-tail": _weighted(
        "Matmul",
        Tensor((64, 2), "s8"),
        (2, 100),
        binary_with("ge", (1, 100)),
        layout=None,
        dst=Tensor((64, 100), "s32"),
        scales={"src": 2.0, "dst": 0.5},
    ),
    "inner-product-backward-column-major": _weighted(
        _PRODUCT, _COLUMNS, (9, 7), layout="ba", backward="InnerProductBackwardData"
    ),
    "inner-product-broadcast": _weighted(_PRODUCT, Tensor((8, 17), "f32", (1, 0)), (5, 17), layout=None),
    "inner-product-column-major": _weighted(_PRODUCT, _COLUMNS, (9, 7), layout="ba"),
    "inner-product-feature-order": _weighted(_PRODUCT, Tensor((3, 7, 2), "s8", "any"), (5, 7, 2)),
    "int8-gemm-backward-layout": _weighted(
        _DECONVOLUTION, Tensor((2, 8, 4), "u8", "abc"), (1, 8, 1), dst=Tensor((2, 1, 4))
    ),
    "matmul-column-gaps": _weighted("Matmul", Tensor((5, 7), "u8"), (7, 1), dst=Tensor((5, 1), "f32", (4, 1))),
    "matmul-empty-batch": _weighted("Matmul", Tensor((2, 0, 32), "s8"), (1, 32, 4), layout=None),
    "matmul-empty-sum": _weighted(
        "Matmul", Tensor((2, 0), "f32", None, (0,)), (0, 3), layout=None, dst=Tensor((2, 3), "f32", None, (0,))
    ),
    "matmul-post-op-layout": _weighted(
        "Matmul", Tensor((2, 2, 3, 4), "u8"), (2, 2, 4, 5), binary_with("add", (2, 1, 3, 5), "f32", "abdc"), layout=None
    ),
    "matmul-run-time-depth": witness(
        "Matmul",
        src=Tensor((3, 7, 5), "u8", None, (2,)),
        weights=Tensor((1, 5, 16), "s8", None, (1,)),
        dst=Tensor((3, 7, 16), "u8"),
    ),
    "matmul-zero-point-range": _weighted(
        "Matmul", Tensor((3, 5), "u8"), (5, 4), layout=None, zero_points={"src": -2, "weights": 2}, fill="wide"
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
