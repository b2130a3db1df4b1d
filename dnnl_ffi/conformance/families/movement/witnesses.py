"""Known defects of reorders and resampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import (
    SUM,
    WRONG_DST,
    Model,
    Outputs,
    allowing,
    along,
    binary_with,
    dst_taken_for_row_major,
    either,
    found_at,
    held,
    misreading,
    misreading_along,
    operands,
    places,
    with_attributes,
    witness,
)
from dnnl_ffi.conformance.families.shared.post_ops import scale_of
from dnnl_ffi.defects._conditions import is_int8
from dnnl_ffi.defects._movement import resampling_width


def _first_vector_of_each_block(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    channels, block = along(problem, 1), problem.chosen["dst"].inner_blocks[0][1]
    wanted = channels - channels % block + channels % resampling_width(problem)
    return misreading_along(1, wanted, reference, problem, inputs)


def _first_channels_again(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """It is one value for all, unless both layouts have the channels innermost."""
    is_vector = all(problem.chosen[role].strides[-1] > 1 for role in ("src", "dst"))
    lanes = resampling_width(problem) if is_vector else 1
    return misreading_along(1, along(problem, 1) % lanes, reference, problem, inputs)


def _every_fourth_byte(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Of an f32 tensor that is the lowest byte, which is 0 in the values that cases use."""
    channels, count = along(problem, 1), problem.dst.dims[1]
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
    """Any of them may end where the last does."""
    axis, block = problem.src.inner_blocks[-1]
    skipped = along(problem, axis) % block >= problem.src.dims[axis] % block
    return allowing(reference(problem, inputs), skipped, held(problem, inputs)["dst"])


def _resampling(src: Tensor, *post_ops: dict[str, Any]) -> Case:
    dst = src._replace(dims=(*src.dims[:2], 3))
    return witness("ResamplingForward", *post_ops, algorithm="nearest", src=src, dst=dst)


def _overflow_becomes_lowest(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return allowing(reference(problem, inputs), inputs["src"] >= 2**31, -(2.0**31))


MODELS: dict[str, Model] = {
    "reorder-16-bit-overflow": _overflow_becomes_lowest,
    "reorder-s32-overflow": _overflow_wraps,
    "reorder-split-block-tail": _inner_blocks_cut_short,
    "reorder-sum-dst-scale": _sum_not_scaled,
    "reorder-tile-zero-points": _without_zero_points,
    "reorder-zero-points": _without_zero_points,
    "resampling-block-post-op": _first_vector_of_each_block,
    "resampling-byte-post-op": _every_fourth_byte,
    "resampling-one-pixel-post-op": _first_channels_again,
    "resampling-post-op-offset": dst_taken_for_row_major,
    "resampling-sum-byte": _byte_summed,
}

SIGNALS = {
    "reorder-sse41-sum": ("SIGSEGV",),
    "reorder-transpose-gaps": (*WRONG_DST, "write between elements"),
    "resampling-padding": ("dirty padding",),
}

WITNESSES = {
    "reorder-16-bit-overflow": witness(
        "Reorder", src=Tensor((29, 17), "bf16"), dst=Tensor((29, 17), "s8", "ba"), fill="rounding"
    ),
    "reorder-s32-overflow": witness("Reorder", src=Tensor((512,)), dst=Tensor((512,), "s32"), fill="rounding"),
    "reorder-split-block-tail": witness(
        "Reorder", src=Tensor((8, 31, 3, 3), "f32", "ABcd8b16a2b"), dst=Tensor((8, 31, 3, 3), "f32", "acdb")
    ),
    "reorder-sse41-sum": witness("Reorder", SUM, src=Tensor((19, 7, 9), "s8"), dst=Tensor((19, 7, 9), "s32")),
    "reorder-sum-dst-scale": witness(
        "Reorder", SUM | {"scale": 0.5}, src=Tensor((3,)), dst=Tensor((3,)), scales={"dst": 0.5}
    ),
    "reorder-tile-zero-points": witness(
        "Reorder", src=Tensor((8, 8), "u8"), dst=Tensor((8, 8), "f32", "ba"), zero_points={"src": 3}
    ),
    "reorder-transpose-gaps": witness("Reorder", src=Tensor((192, 256)), dst=Tensor((192, 256), "f32", (2, 384))),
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
}
