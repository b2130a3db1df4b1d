"""The known defects of reorder, shuffle and resampling."""

from dataclasses import replace
from functools import partial

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.problems import Reorder, Resampling
from dnnl_ffi.conformance.families.family import Outputs
from dnnl_ffi.conformance.families.shared import models
from dnnl_ffi.conformance.families.shared.addresses import offsets
from dnnl_ffi.conformance.families.shared.draws import Fields, binary
from dnnl_ffi.conformance.families.shared.models import Failure, allowing, either
from dnnl_ffi.conformance.families.shared.quantization import scale_of
from dnnl_ffi.conformance.families.shared.witness import SUM, Cpu, Witness, bf16, f32, s8, s32, u8, witness
from dnnl_ffi.defects._conditions import is_int8
from dnnl_ffi.defects._movement import resampling_width


def _first_vector_of_each_block(failure: Failure[Resampling]) -> Outputs:
    channels, block = failure.indices(1), failure.problem.chosen["dst"].inner_blocks[0][1]
    wanted = channels - channels % block + channels % resampling_width(failure.problem)
    return models.post_ops_read_along(failure, 1, wanted)


def _first_channels_repeated(failure: Failure[Resampling]) -> Outputs:
    """Post-ops read one value for all channels, or one vector of them if both layouts have the channels innermost."""
    is_vector = all(failure.problem.chosen[role].strides[-1] > 1 for role in ("src", "dst"))
    lanes = resampling_width(failure.problem) if is_vector else 1
    return models.post_ops_read_along(failure, 1, failure.indices(1) % lanes)


def _tail_loaded_as_bytes(failure: Failure[Resampling]) -> Outputs:
    """From an f32 operand, that loads each element's lowest byte, which is 0 in the values that cases use."""
    read, count = models.every_fourth_byte(failure), failure.problem.dst.dims[1]
    for role, desc in failure.operands().items():
        if desc.dims[1] > 1 and not is_int8(desc) and resampling_width(failure.problem) == 4:
            read[role] = np.where(failure.indices(1) >= count - count % 4, 0, failure.inputs[role])
    return models.post_ops_read(failure, read)


def _byte_summed(failure: Failure[Resampling]) -> Outputs:
    """A Sum post-op adds dst's byte i to its element i. That byte may be from before or after the kernel wrote it."""
    dst = failure.problem.chosen["dst"]

    def adding_bytes_of(values: Array) -> Outputs:
        buffer = np.zeros(dst.size, np.uint8)
        buffer.view(dtype_of(dst.data_type))[offsets(dst)] = values
        return failure.expected(dst=buffer[offsets(dst)].astype(np.float64))

    return either(adding_bytes_of(failure.inputs["dst"]), adding_bytes_of(failure.got["dst"]))


def _large_result_becomes_lowest(failure: Failure[Reorder]) -> Outputs:
    right = failure.expected()
    return allowing(right, right["dst"].values + right["dst"].error >= 2**31, -(2**31))


def _large_src_becomes_lowest(failure: Failure[Reorder]) -> Outputs:
    return allowing(failure.expected(), failure.inputs["src"] >= 2**31, -(2**31))


def _zero_points_dropped(failure: Failure[Reorder]) -> Outputs:
    return either(failure.expected(), failure.expected_with(replace(failure.problem.attributes, zero_points={})))


def _sum_not_scaled(failure: Failure[Reorder]) -> Outputs:
    return failure.expected(dst=failure.inputs["dst"] * scale_of(failure.problem, failure.inputs, "dst"))


def _inner_blocks_cut_short(failure: Failure[Reorder]) -> Outputs:
    """Only the last inner block is partial, but the kernel may stop at the same point in any of them."""
    src = failure.problem.src
    axis, block = src.inner_blocks[-1]
    skipped = failure.indices(axis) % block >= src.dims[axis] % block
    return allowing(failure.expected(), skipped, failure.old_values("dst"))


def _resampling(src: Tensor, *post_ops: Fields, pixels: int = 3, **fields: object) -> Witness:
    dst = src._replace(dims=(*src.dims[:2], pixels))
    return witness("ResamplingForward", *post_ops, algorithm="nearest", src=src, dst=dst, **fields)


_reorder = partial(witness, "Reorder")

WITNESSES = {
    "neon-shuffle-bf16": witness(
        "ShuffleForward", src=bf16((1, 16, 3), "aBc8b"), axis=1, group_size=4, cpus=Cpu.SVE_128 | Cpu.SVE_256
    ),
    "reorder-16-bit-overflow": _reorder(
        src=bf16((29, 17)), dst=s8((29, 17), "ba"), fill="rounding", model=_large_src_becomes_lowest, cpus=Cpu.AVX512
    ),
    "reorder-s32-overflow": _reorder(
        src=f32((512,)), dst=s32((512,)), fill="rounding", model=_large_result_becomes_lowest
    ),
    "reorder-split-block-tail": _reorder(
        src=f32((8, 31, 3, 3), "ABcd8b16a2b"), dst=f32((8, 31, 3, 3), "acdb"), model=_inner_blocks_cut_short
    ),
    "reorder-sse41-sum": _reorder(SUM, src=s8((19, 7, 9)), dst=s32((19, 7, 9)), isa="sse41"),
    "reorder-sum-dst-scale": _reorder(
        SUM | {"scale": 0.5}, src=f32((3,)), dst=f32((3,)), scales={"dst": 0.5}, model=_sum_not_scaled
    ),
    "reorder-tile-zero-points": _reorder(
        src=u8((8, 8)), dst=f32((8, 8), "ba"), zero_points={"src": 3}, model=_zero_points_dropped
    ),
    "reorder-transpose-gaps": _reorder(src=f32((192, 256)), dst=f32((192, 256), (2, 384)), cpus=Cpu.AVX512),
    "reorder-zero-points": _reorder(
        src=u8((8, 3)), dst=s32((8, 3), (4, 1)), zero_points={"src": 3}, model=_zero_points_dropped
    ),
    "resampling-block-post-op": _resampling(
        s8((1, 16, 4), "aBc16b"), binary("add", (1, 16, 1)), model=_first_vector_of_each_block, cpus=Cpu.AVX2
    ),
    "resampling-byte-post-op": _resampling(
        f32((5, 7, 8), "aBc8b"), binary("add", (1, 7, 1), "u8"), model=_tail_loaded_as_bytes, cpus=Cpu.AVX2
    ),
    "resampling-one-pixel-post-op": _resampling(
        f32((1, 11, 3)), binary("add", (1, 11, 1)), pixels=1, model=_first_channels_repeated
    ),
    "resampling-padding": _resampling(f32((1, 7, 4), "aBc8b")),
    "resampling-post-op-offset": _resampling(
        f32((2, 8, 4), "acb"), binary("add", (1, 8, 1)), model=models.post_ops_assume_row_major_dst
    ),
    "resampling-sum-byte": _resampling(f32((1, 2, 4)), SUM, model=_byte_summed),
    "resampling-unit-width": witness(
        "ResamplingForward", algorithm="nearest", src=f32((2, 8, 4, 1), (32, 1, 8, 1)), dst=f32((2, 8, 8, 1), "acdb")
    ),
}
