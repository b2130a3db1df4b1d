"""Known defects of every primitive, and of normalizations, softmax, resampling and reorders."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._arrays import dtype_of
from dnnl_ffi._operation import Problem
from dnnl_ffi.attributes import values_and_axes
from dnnl_ffi.conformance._case import Case, Tensor
from dnnl_ffi.conformance._formulas.bounded import Bounded
from dnnl_ffi.conformance._formulas.elementwise import exp
from dnnl_ffi.conformance._kind import Arrays, Expected, Reference
from dnnl_ffi.conformance._kinds._known.parts import (
    SUM,
    Model,
    Outputs,
    addressing,
    allowing,
    binary_with,
    either,
    found_at,
    held,
    misreading,
    operands,
    places,
    unwritten,
    with_attributes,
    witness,
)
from dnnl_ffi.conformance._kinds._post_ops import scale_of
from dnnl_ffi.defects._conditions import is_int8
from dnnl_ffi.defects._elementwise import vector_width
from dnnl_ffi.defects._others import resampling_width, softmax_run
from dnnl_ffi.memory_desc import MemoryDesc


def _data(problem: Problem) -> dict[str, MemoryDesc]:
    """The tensors of src's size."""
    return {role: desc for role, desc in problem.chosen.items() if role.removeprefix("diff_") in ("src", "dst")}


def _offsets_dropped(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    assumed = {role: desc._like(desc.layout) for role, desc in problem.chosen.items() if desc.offset}
    return addressing(reference, problem, inputs, assumed)


def _laid_out_as_src(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    layout = problem.chosen["src"].layout
    return addressing(reference, problem, inputs, {role: desc._like(layout) for role, desc in _data(problem).items()})


def _rows_packed(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    src = problem.chosen["src"]
    order = [*(axis for axis in src._order if axis < len(src.dims) - 1), len(src.dims) - 1]
    strides = [math.prod(src.dims[inner] for inner in order[order.index(axis) + 1 :]) for axis in sorted(order)]
    return addressing(reference, problem, inputs, {role: desc._like(strides) for role, desc in _data(problem).items()})


def _channels_twice(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    layout, dims = "abc" if "ncsp" in problem.implementation else "acb", (*problem.src.dims, problem.src.dims[1])
    assumed = {role: desc._like(layout, dims=dims) for role, desc in _data(problem).items()}
    return addressing(reference, problem, inputs, assumed)


def _result_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    scales, chain = dict(problem.attributes.scales), problem.attributes.post_ops
    scaling = post_ops.Eltwise("linear", values_and_axes(scales.pop("src"))[0][0])
    later = {
        f"post_op_{index + 1}": inputs[role] for index in range(len(chain)) if (role := f"post_op_{index}") in inputs
    }
    return reference(with_attributes(problem, scales=scales, post_ops=[scaling, *chain]), inputs | later)


def _centred_gradient(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem.but(flags=[flag for flag in problem.flags if flag != "rms_norm"]), inputs)


def _dst_taken_for_row_major(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    dst = problem.chosen["dst"]
    read = {role: np.broadcast_to(inputs[role], dst.dims).take(places(dst), mode="wrap") for role in operands(problem)}
    return reference(problem, inputs | read)


def _reading_at(wanted: Any, axis: int, reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The post-ops whose tensors vary only along `axis` read these elements of them."""
    vectors = {role: desc for role, desc in operands(problem).items() if math.prod(desc.dims) == desc.dims[axis] > 1}
    read = {role: found_at(wanted, desc, inputs[role]) for role, desc in vectors.items()}
    return misreading(reference, problem, inputs, read)


def _first_vector_again(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    along = np.indices(problem.dst.dims, sparse=True)[-1 if problem.axis is None else problem.axis]
    return _reading_at(along % vector_width(problem), -1, reference, problem, inputs)


def _lanes_as_channels(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """A vector along dst's innermost axis reads the values for its own channel and the following ones."""
    indices = np.indices(problem.dst.dims, sparse=True)
    lanes = indices[0 if problem.axis == 1 else problem.axis] % vector_width(problem)
    return _reading_at(indices[1] + lanes, 1, reference, problem, inputs)


def _first_of_each_vector(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    channels = np.indices(problem.dst.dims, sparse=True)[1]
    return _reading_at(channels - channels % vector_width(problem), 1, reference, problem, inputs)


def _tail_unfinished(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """It is unwritten, cleared, or what the pass before left. An 8-bit one comes from unwritten scratch memory."""
    dst, run, src = problem.chosen["dst"], softmax_run(problem), inputs["src"]
    positions = np.indices(dst.dims, sparse=True)[1] if dst.inner_blocks else places(dst) % run
    tail = positions >= run - run % 8
    shifted = Bounded(src) - src.max(problem.axis, keepdims=True)
    left = shifted if problem.algorithm == "softmax_log" else exp(shifted)
    outputs = either(reference(problem, inputs), {"dst": Expected(left.value, left.error)}, tail)
    return allowing(outputs, tail, None if is_int8(dst) else 0 if dst.inner_blocks else held(problem, inputs)["dst"])


def _rows_by_another_stride(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Rows that overlap are written over each other, by threads that race."""
    dst = problem.chosen["dst"]
    length, stride = dst.dims[problem.axis], dst.strides[problem.axis - 1]
    reached = np.isin(places(dst), np.arange(math.prod(dst.dims) // length)[:, None] * stride + np.arange(length))
    return allowing(unwritten(reference, problem, inputs, ~reached), reached & (stride < length))


def _first_vector_of_each_block(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    channels, block = np.indices(problem.dst.dims, sparse=True)[1], problem.chosen["dst"].inner_blocks[0][1]
    return _reading_at(
        channels - channels % block + channels % resampling_width(problem), 1, reference, problem, inputs
    )


def _whole_strides_only(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    dst = problem.chosen["dst"]
    size = math.prod(dst.dims)
    return unwritten(reference, problem, inputs, places(dst) >= size - size % dst.strides[problem.axis])


def _first_channels_again(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    src, channels = problem.chosen["src"], np.indices(problem.dst.dims, sparse=True)[1]
    lanes = resampling_width(problem) if src.inner_blocks or src.strides[1] == 1 else 1
    return _reading_at(channels % lanes, 1, reference, problem, inputs)


def _every_fourth_byte(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Those of the f32 values that cases use are 0."""
    channels, count = np.indices(problem.dst.dims, sparse=True)[1], problem.dst.dims[1]
    tail, read = channels >= count - count % 4, {}
    for role, desc in operands(problem).items():
        if desc.dims[1] > 1 and is_int8(desc):
            read[role] = found_at(channels + tail * (channels % 4 * 3), desc, inputs[role])
        elif desc.dims[1] > 1 and resampling_width(problem) == 4:
            read[role] = np.where(tail, 0, inputs[role])
    return misreading(reference, problem, inputs, read)


def _byte_summed(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The byte is part of an element that may have been replaced by then."""
    dst = problem.chosen["dst"]

    def adding(values: Any) -> Outputs:
        buffer = np.zeros(dst.size, np.uint8)
        buffer.view(dtype_of(dst.data_type))[places(dst)] = values
        return reference(problem, inputs | {"dst": buffer[places(dst)].astype(np.float64)})

    return either(adding(inputs["dst"]), adding(problem.got["dst"]))


def _overflow_wraps(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    right = reference(problem, inputs)
    return allowing(right, right["dst"].values + right["dst"].error >= 2**31, -(2**31))


def _without_zero_points(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return either(reference(problem, inputs), reference(with_attributes(problem, zero_points={}), inputs))


def _sum_not_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"dst": inputs["dst"] * scale_of(problem, "dst")})


def _inner_blocks_cut_short(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Others than the last may end where that does."""
    axis, block = problem.src.inner_blocks[-1]
    skipped = np.indices(problem.src.dims, sparse=True)[axis] % block >= problem.src.dims[axis] % block
    return allowing(reference(problem, inputs), skipped, held(problem, inputs)["dst"])


def _softmax(src: Tensor, axis: int, *post_ops: dict[str, Any], **fields: Any) -> Case:
    return witness("SoftmaxForward", *post_ops, src=src, axis=axis, **fields)


def _resampling(src: Tensor, *post_ops: dict[str, Any]) -> Case:
    dst = src._replace(dims=(*src.dims[:2], 3))
    return witness("ResamplingForward", *post_ops, algorithm="nearest", src=src, dst=dst)


MODELS: dict[str, Model] = {
    "group-normalization-2d": _channels_twice,
    "layer-normalization-post-op-offset": _dst_taken_for_row_major,
    "layer-normalization-row-post-op": _first_vector_again,
    "layer-normalization-strides": _rows_packed,
    "lrn-backward-layout": _laid_out_as_src,
    "normalization-src-scale": _result_scaled,
    "reorder-s32-overflow": _overflow_wraps,
    "reorder-split-block-tail": _inner_blocks_cut_short,
    "reorder-sum-dst-scale": _sum_not_scaled,
    "reorder-zero-points": _without_zero_points,
    "resampling-block-post-op": _first_vector_of_each_block,
    "resampling-byte-post-op": _every_fourth_byte,
    "resampling-one-pixel-post-op": _first_channels_again,
    "resampling-post-op-offset": _dst_taken_for_row_major,
    "resampling-sum-byte": _byte_summed,
    "rms-norm-backward": _centred_gradient,
    "softmax-channel-post-op": _lanes_as_channels,
    "softmax-column-major-post-op": _lanes_as_channels,
    "softmax-comparison-tail": _tail_unfinished,
    "softmax-one-pixel-post-op": _first_of_each_vector,
    "softmax-one-row-post-op": _first_vector_again,
    "softmax-row-stride": _rows_by_another_stride,
    "softmax-unit-axis": _whole_strides_only,
    "submemory-offset": _offsets_dropped,
}

SIGNALS = {
    "batch-normalization-gaps": ("write out of bounds",),
    "group-normalization-2d": ("write out of bounds",),
    "layer-normalization-row-post-op": ("SIGSEGV",),
    "layer-normalization-strides": ("write out of bounds", "write between elements"),
    "lrn-backward-layout": ("write out of bounds", "write between elements"),
    "reorder-sse41-sum": ("SIGSEGV",),
    "resampling-padding": ("dirty padding",),
    "softmax-backward-padding": ("write out of bounds",),
    "softmax-row-stride": ("write out of bounds",),
    "softmax-sse41-padding": ("dirty padding",),
    "submemory-offset": ("write between elements",),
}

WITNESSES = {
    "batch-normalization-gaps": witness(
        "BatchNormalizationForward",
        src=Tensor((2, 2), "f32", (8, 2)),
        flags=["fuse_norm_relu"],
        prop_kind="forward_training",
    ),
    "group-normalization-2d": witness("GroupNormalizationForward", src=Tensor((8, 4)), groups=2),
    "layer-normalization-post-op-offset": witness(
        "LayerNormalizationForward", binary_with("add", (1, 9, 1)), src=Tensor((2, 9, 4), "f32", "bac")
    ),
    "layer-normalization-row-post-op": witness(
        "LayerNormalizationForward", binary_with("add", (1, 1, 32)), src=Tensor((2, 9, 32), "f32", "bac")
    ),
    "layer-normalization-strides": witness("LayerNormalizationForward", src=Tensor((2, 4, 8), "f32", (40, 8, 1))),
    "lrn-backward-layout": witness(
        "LrnForward",
        src=Tensor((2, 8, 3), "f32", "acb"),
        local_size=3,
        backward="LrnBackward",
        backward_tensors=dict.fromkeys(["diff_src", "diff_dst"], Tensor((2, 8, 3))),
    ),
    "normalization-src-scale": witness("LayerNormalizationForward", src=Tensor((2, 8), "s8"), scales={"src": 2.0}),
    "reorder-s32-overflow": witness("Reorder", src=Tensor((512,)), dst=Tensor((512,), "s32"), fill="rounding"),
    "reorder-split-block-tail": witness(
        "Reorder", src=Tensor((8, 31, 3, 3), "f32", "ABcd8b16a2b"), dst=Tensor((8, 31, 3, 3), "f32", "acdb")
    ),
    "reorder-sse41-sum": witness("Reorder", SUM, src=Tensor((19, 7, 9), "s8"), dst=Tensor((19, 7, 9), "s32")),
    "reorder-sum-dst-scale": witness(
        "Reorder", SUM | {"scale": 0.5}, src=Tensor((3,)), dst=Tensor((3,)), scales={"dst": 0.5}
    ),
    "reorder-zero-points": witness(
        "Reorder", src=Tensor((8, 3), "u8"), dst=Tensor((8, 3), "s32", (4, 1)), zero_points={"src": 3}
    ),
    "resampling-block-post-op": _resampling(Tensor((1, 16, 4), "s8", "aBc16b"), binary_with("add", (1, 16, 1))),
    "resampling-byte-post-op": _resampling(Tensor((5, 7, 8), "f32", "aBc8b"), binary_with("add", (1, 7, 1), "u8")),
    "resampling-one-pixel-post-op": witness(
        "ResamplingForward",
        binary_with("add", (1, 11, 1)),
        algorithm="nearest",
        src=Tensor((1, 11, 3)),
        dst=Tensor((1, 11, 1)),
    ),
    "resampling-padding": _resampling(Tensor((1, 7, 4), "f32", "aBc8b")),
    "resampling-post-op-offset": _resampling(Tensor((2, 8, 4), "f32", "acb"), binary_with("add", (1, 8, 1))),
    "resampling-sum-byte": _resampling(Tensor((1, 2, 4)), SUM),
    "rms-norm-backward": witness(
        "LayerNormalizationForward", src=Tensor((2, 3)), flags=["rms_norm"], backward="LayerNormalizationBackward"
    ),
    "softmax-backward-padding": _softmax(
        Tensor((1, 3, 8), "f32", "aBc16b"),
        1,
        backward="SoftmaxBackward",
        backward_tensors={"diff_src": Tensor((1, 3, 8))},
    ),
    "softmax-channel-post-op": _softmax(Tensor((2, 7, 3)), 2, binary_with("add", (1, 7, 1))),
    "softmax-column-major-post-op": _softmax(Tensor((3, 16), "f32", "ba"), 1, binary_with("add", (1, 16), "f32", "ba")),
    "softmax-comparison-tail": _softmax(Tensor((2, 19)), 1, binary_with("ge", (1, 19))),
    "softmax-one-pixel-post-op": _softmax(Tensor((2, 7, 1)), 1, binary_with("add", (1, 7, 1))),
    "softmax-one-row-post-op": _softmax(Tensor((1, 32), "f32", "ba"), 1, binary_with("add", (1, 32))),
    "softmax-row-stride": _softmax(Tensor((5, 1, 9), "f32", "acb"), 2),
    "softmax-sse41-padding": _softmax(Tensor((2, 9, 3), "f32", "aBc4b"), 1),
    "softmax-unit-axis": _softmax(Tensor((1, 8), "f32", (9, 1)), 0),
    "submemory-offset": witness(
        "ResamplingForward", algorithm="nearest", src=Tensor((4, 2, 3)), dst=Tensor((4, 2, 3)), offsets={"src": 1}
    ),
}
