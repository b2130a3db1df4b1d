"""Defects of reorders and resampling."""

from __future__ import annotations

import math

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.factors import layout_of, shape_of
from dnnl_ffi._core.memory_desc import CHANNELS_LAST, MemoryDesc
from dnnl_ffi._core.problems import Reorder, Resampling
from dnnl_ffi.defects._conditions import (
    broadcast_axes,
    is_int8,
    is_padded,
    operands,
    post_ops_of,
    runs_on,
    takes_dst_for_row_major,
    vector_width,
)
from dnnl_ffi.defects._defect import ANY_KERNEL, AVX_OR_LATER, FORWARD, SSE41, Cpus, Defect, When, wrong_values


def resampling_width(problem: Resampling) -> int:
    """Until 3.4 AVX2 ran the AVX kernel, which takes 4 elements at a time if either tensor is 8-bit."""
    halved = problem.library.version < (3, 4) and (is_int8(problem.src) or is_int8(problem.dst))
    return 4 if halved and vector_width(problem) == 8 else vector_width(problem)


def _misjudges_blocks(problem: Resampling) -> bool:
    """Whether a block is several vectors, but no wider than a whole register of dst's data type."""
    dst, vector = problem.chosen["dst"], resampling_width(problem)
    register = 4 * vector_width(problem) // dtype_of(dst.data_type).itemsize
    return any(vector < min(block, dst.dims[1]) and block <= register for _, block in dst.inner_blocks)


def _loads_tail_as_bytes(problem: Resampling) -> bool:
    """The AVX kernel loads the tail as bytes for an 8-bit tensor, and for any tensor if it uses half a register.

    For an 8-bit tail of one channel, that happens to be right.
    """
    tail, is_halved = problem.dst.dims[1] % 4, resampling_width(problem) == 4
    if vector_width(problem) != 8 or _steps(problem.chosen["src"]).get(1) != 1:
        return False
    per_channel = [src1 for src1 in operands(problem) if src1.dims[1] > 1]
    return any(tail > 1 if is_int8(src1) else tail > 0 and is_halved for src1 in per_channel)


def _dirties_padding(problem: Resampling) -> bool:
    if not is_padded(problem.chosen.get("dst") or problem.chosen["diff_src"]):
        return False
    if runs_on(problem, "jit"):  # it clears the padding after an eltwise post-op only
        return bool(post_ops_of(problem, post_ops.Binary)) and not post_ops_of(problem, post_ops.Eltwise)
    return runs_on(problem, "ref") or bool(problem.attributes.post_ops)


def _steps_by_unit_width(problem: Resampling) -> bool:
    """The kernel takes the stride of src's last axis for the distance between the pixels of dst too."""
    src, dst = (problem.chosen.get(role) or problem.chosen[f"diff_{role}"] for role in ("src", "dst"))
    if src.dims[-1] > 1 or src.inner_blocks:
        return False
    usual = [src._like(tag) for tag in (None, CHANNELS_LAST[len(src.dims)]) if dst == dst._like(tag)]
    if runs_on(problem, "jit"):  # it takes an image of one pixel, which has both layouts, for channels-last
        usual = usual[-1:]
    return src in usual and all(each.strides[-1] != src.strides[-1] for each in usual)


def _steps(desc: MemoryDesc) -> dict[int, int]:
    """For each axis that has a second element, how far that lies from the first."""
    steps = dict(enumerate(desc.strides))
    for level, (axis, _) in enumerate(desc.inner_blocks):
        steps[axis] = math.prod(block for _, block in desc.inner_blocks[level + 1 :])
    return {axis: step for axis, step in steps.items() if desc.dims[axis] > 1}


def _is_copy(problem: Reorder, *data_types: str) -> bool:
    """Whether a reorder is between these data types, and keeps the layout of all but the first axis."""
    src, dst = problem.src, problem.dst
    same = src.inner_blocks == dst.inner_blocks and _steps(src) | {0: 0} == _steps(dst) | {0: 0}
    return same and (src.data_type, dst.data_type) == data_types


def _adds_to_scaled_copy(problem: Reorder) -> bool:
    scaled = "dst" in problem.attributes.scales and not problem.attributes.zero_points
    return scaled and bool(post_ops_of(problem, post_ops.Sum)) and _is_copy(problem, "f32", "f32")


def _write_step(problem: Reorder) -> int:
    """How far apart a reorder writes the elements that are neighbours in src. It is 0 if none are."""
    writes = _steps(problem.dst)
    return next((writes[axis] for axis, step in _steps(problem.src).items() if step == 1), 0)


def _scatters_vectors(problem: Reorder) -> bool:
    """A reorder scatters if dst has gaps, or if reading in dst's order would miss the cache."""
    reads, writes, step = _steps(problem.src), _steps(problem.dst), _write_step(problem)
    scales = problem.attributes.scales.values()
    per_axis = any(set(shape_of(layout_of(scale), problem.src.dims)) != {1} for scale in scales)
    if problem.attributes.post_ops or per_axis or not step:
        return False
    misses = step > 4096 or (step > 16 and any(reads[axis] % 16 == 0 for axis in reads if writes[axis] < step))
    is_odd = step % 4 > 0 or problem.dst.strides.count(1) > 1  # an innermost axis of size 1 upsets the loops' order
    return not problem.dst._is_dense or (misses and is_odd)


def _transposes_tiles(problem: Reorder) -> bool:
    """Whether dst has runs of 8, and the split between threads may leave runs of 8 in src."""
    if problem.attributes.post_ops or problem.attributes.scales:
        return False
    return _write_step(problem) == 8 and math.prod(problem.dst.dims) % 64 == 0 and not is_padded(problem.dst)


def _converts_without_saturating(problem: Reorder) -> bool:
    """The JIT kernel saturates only f32 values, and converts a 16-bit src to f32 only if there is an attribute."""
    attributes = problem.attributes
    if attributes.scales or attributes.zero_points or attributes.post_ops:
        return False
    return problem.src.data_type in ("bf16", "f16") and is_int8(problem.dst)


def _ends_in_last_inner_block(problem: Reorder) -> bool:
    blocks, dst = problem.src.inner_blocks, problem.dst
    if len(blocks) < 3 or blocks[0][0] != blocks[-1][0]:
        return False
    (axis, outer), inner = blocks[0], blocks[-1][1]
    size = dst.dims[axis]
    return bool(dst.strides[axis] == 1 and size > outer * inner and 0 < -size % (outer * inner) < inner)


DEFECTS = (
    Defect(
        "resampling-padding",
        "wrong",
        "resampling's reference kernel, and with post-ops the others, leave a blocked output's padding dirty",
        "use a layout without padding",
        When(Resampling, _dirties_padding, kernels=ANY_KERNEL, before=(3, 2)),
        _faults=("dirty padding",),
    ),
    Defect(
        "resampling-sum-byte",
        "wrong",
        "in resampling's reference kernel, a Sum post-op adds a byte of dst rather than an element",
        "add with a binary post-op",
        When(
            Resampling,
            lambda p: post_ops_of(p, post_ops.Sum) and p.dst.data_type != "u8",
            ops=FORWARD,
            kernels="ref",
            before=(3, 3),
        ),
    ),
    Defect(
        "resampling-post-op-offset",
        "wrong",
        "resampling's simple kernel finds a post-op's element by its place in dst's memory, as if dst were row-major",
        "use row-major layouts",
        When(Resampling, takes_dst_for_row_major, ops=FORWARD, kernels="simple", before=(3, 3)),
    ),
    Defect(
        "resampling-byte-post-op",
        "wrong",
        "resampling's AVX kernel loads the last channels of a post-op's tensor as bytes that lie 4 apart",
        "make all tensors f32",
        When(
            Resampling,
            lambda p: {1} in broadcast_axes(p) and _loads_tail_as_bytes(p),
            ops=FORWARD,
            kernels="jit",
            before=(2, 6),
        ),
    ),
    Defect(
        "resampling-block-post-op",
        "wrong",
        "8-bit resampling reads a post-op's values for the first vector of a block of channels in all its vectors",
        "use a channels-last layout",
        When(
            Resampling,
            lambda p: {1} in broadcast_axes(p) and _misjudges_blocks(p),
            ops=FORWARD,
            kernels="jit",
            since=(2, 5),
        ),
    ),
    Defect(
        "resampling-one-pixel-post-op",
        "wrong",
        "resampling to a single pixel reads the start of a post-op's tensor again and again",
        "run the post-op as a primitive of its own",
        When(
            Resampling,
            lambda p: {1} in broadcast_axes(p) and math.prod(p.dst.dims) == p.dst.dims[1],
            ops=FORWARD,
            kernels="jit",
        ),
    ),
    Defect(
        "resampling-unit-width",
        "crash",
        "resampling steps from pixel to pixel by the stride of src's last axis, even if that axis has size 1",
        "describe src and dst by one format tag",
        When(Resampling, _steps_by_unit_width, kernels="jit|simple", since=(3, 3)),
        _faults=("SIGSEGV", "write out of bounds", *wrong_values("dst", "diff_src")),
    ),
    Defect(
        "reorder-s32-overflow",
        "wrong",
        "a reorder from f32 to s32 that keeps the layout turns values from 2**31 up into -2**31",
        "clip them first",
        When(
            Reorder,
            lambda p: _is_copy(p, "f32", "s32") and not (p.attributes.scales or p.attributes.post_ops),
            kernels="jit",
            before=(3, 2),
        ),
    ),
    Defect(
        "reorder-zero-points",
        "wrong",
        "a reorder drops the zero points where it reads whole vectors and scatters them, as in some transpositions",
        "change the layout and apply the zero points in two reorders",
        When(Reorder, lambda p: p.attributes.zero_points and _scatters_vectors(p), kernels="jit", before=(3, 3)),
    ),
    Defect(
        "reorder-tile-zero-points",
        "wrong",
        "a reorder drops the zero points if it transposes in tiles of 8 by 8",
        "change the layout and apply the zero points in two reorders",
        When(
            Reorder,
            lambda p: p.attributes.zero_points and _transposes_tiles(p),
            kernels="jit",
            cpus=Cpus("all but SSE4.1 and AVX", lambda isa: isa not in ("sse41", "avx")),
        ),
    ),
    Defect(
        "reorder-sum-dst-scale",
        "wrong",
        "a reorder that keeps an f32 tensor's layout does not divide what a Sum post-op adds by the scale of dst",
        "divide the Sum's scale yourself, and scale src instead of dst",
        When(Reorder, _adds_to_scaled_copy, kernels="simple", since=(3,)),
    ),
    Defect(
        "reorder-sse41-sum",
        "crash",
        "with SSE4.1 alone, a reorder that adds to an s32 dst loads it with an instruction that needs alignment",
        "make dst f32",
        When(Reorder, lambda p: p.dst.data_type == "s32" and post_ops_of(p, post_ops.Sum), kernels="jit", cpus=SSE41),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "reorder-split-block-tail",
        "wrong",
        "a reorder to a channels-last layout skips channels if src's two levels of blocks end in part of an inner one",
        "reorder to a row-major layout first",
        When(Reorder, _ends_in_last_inner_block, kernels="jit", before=(2, 5)),
    ),
    Defect(
        "reorder-16-bit-overflow",
        "wrong",
        "a reorder from bf16 or f16 to an 8-bit type turns infinity, and values from 2**31 up, into the lowest value",
        "clip them first, or give src a scale of 1",
        When(Reorder, _converts_without_saturating, kernels="jit:uni", cpus=AVX_OR_LATER),
    ),
    Defect(
        "reorder-transpose-gaps",
        "wrong",
        "the AVX-512 reorder that transposes large f32 tensors ignores the innermost stride of dst",
        "give dst a dense layout",
        When(Reorder, lambda p: not p.dst.inner_blocks and not p.dst._is_dense, kernels="brgemm", since=(3, 7)),
        _faults=("write between elements", *wrong_values("dst")),
    ),
)
