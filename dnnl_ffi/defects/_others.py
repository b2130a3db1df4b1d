"""Defects of every primitive, and of normalizations, softmax, resampling and reorders."""

from __future__ import annotations

import math

from dnnl_ffi._arrays import dtype_of
from dnnl_ffi._operation import Problem
from dnnl_ffi.attributes import values_and_axes
from dnnl_ffi.defects._conditions import broadcast_axes, is_int8, is_padded, post_ops_of
from dnnl_ffi.defects._defect import Defect, runs_on
from dnnl_ffi.defects._elementwise import adds_a_row_to_columns, compares_in_memory, vector_width
from dnnl_ffi.memory_desc import MemoryDesc


def _is_jit(problem: Problem, name: str) -> bool:
    return problem.name == name and runs_on(problem, "jit")


def _rows_differ(problem: Problem) -> bool:
    """Whether a tensor of src's size has gaps, repeats a row, or has its rows in another order than src."""
    src = problem.chosen["src"]
    tensors = [problem.chosen[role] for role in ("src", "dst", "diff_src", "diff_dst") if role in problem.chosen]
    steps = [(axis, stride) for axis, stride in enumerate(src.strides) if src.dims[axis] > 1]
    return not all(desc._is_dense and all(desc.strides[axis] == stride for axis, stride in steps) for desc in tensors)


def _takes_dst_for_row_major(problem: Problem) -> bool:
    """Whether a post-op's tensor varies along an axis that is elsewhere in dst than in a row-major tensor."""
    if not runs_on(problem, "simple"):
        return False
    dst, row_major = problem.chosen["dst"], problem.dst._like()
    varying = set().union(*broadcast_axes(problem))
    return any(dst.strides[axis] != row_major.strides[axis] or axis in dict(dst.inner_blocks) for axis in varying)


def _loses_its_row(problem: Problem) -> bool:
    """Whether a post-op's tensor is a row, and dst's strides do not tell the kernel where in it an element lies."""
    dims, strides = problem.dst.dims, problem.chosen["dst"].strides
    if len(dims) < 3 or {len(dims) - 1} not in broadcast_axes(problem):
        return False
    return not (strides[0] >= strides[1] >= strides[2] or strides[1] == 1) or strides[-2] % dims[-1] > 0


def _has_odd_unit_axis(problem: Problem) -> bool:
    src = problem.chosen["src"]
    return src.dims[problem.axis] == 1 and not src.inner_blocks and math.prod(src.dims) % src.strides[problem.axis] > 0


def _has_channel_post_op(problem: Problem, name: str) -> bool:
    return _is_jit(problem, name) and {1} in broadcast_axes(problem)


def softmax_run(problem: Problem) -> int:
    """How many elements softmax's JIT kernel takes in a row: those of the axis, or of the axes inside it."""
    dst = problem.chosen["dst"]
    return int(
        dst.dims[problem.axis] if dst.inner_blocks or dst.strides[problem.axis] == 1 else dst.strides[problem.axis]
    )


def _steps_by_another_stride(problem: Problem) -> bool:
    """Whether softmax runs along dense rows, and the stride of the axis before is not their length."""
    dst = problem.chosen["dst"]
    is_dense = dst._is_dense and dst.strides[problem.axis] == 1 and not dst.inner_blocks
    rows = math.prod(dst.dims[: problem.axis])
    return (
        is_dense
        and rows > 1
        and math.prod(dst.dims[problem.axis + 1 :]) == 1
        and (dst.strides[problem.axis - 1] != dst.dims[problem.axis])
    )


def resampling_width(problem: Problem) -> int:
    """Until 3.4 AVX2 ran the AVX kernel, which takes 4 elements at a time if either tensor is 8-bit."""
    halved = problem.library.version < (3, 4) and (is_int8(problem.src) or is_int8(problem.dst))
    return 4 if halved and vector_width(problem) == 8 else vector_width(problem)


def _misjudges_blocks(problem: Problem) -> bool:
    """Whether a block is several vectors, but no wider than a whole register of dst's data type."""
    dst = problem.chosen["dst"]
    register = 4 * vector_width(problem) // dtype_of(dst.data_type).itemsize
    return any(
        resampling_width(problem) < min(block, dst.dims[1]) and block <= register for _, block in dst.inner_blocks
    )


def _loads_tail_as_bytes(problem: Problem) -> bool:
    """It does so for an 8-bit tensor, which is right for one channel, and with half a register for any."""
    tail, is_halved = problem.dst.dims[1] % 4, resampling_width(problem) < vector_width(problem)
    if vector_width(problem) != 8 or (problem.chosen["src"].strides[1] > 1 and not problem.chosen["src"].inner_blocks):
        return False
    operands = [post_op.src1 for post_op in post_ops_of(problem, "Binary") if post_op.src1.dims[1] > 1]
    return any(tail > 1 if is_int8(src1) else tail > 0 and is_halved for src1 in operands)


def _dirties_padding(problem: Problem) -> bool:
    if not is_padded(problem.chosen.get("dst") or problem.chosen["diff_src"]):
        return False
    if runs_on(problem, "jit"):  # it clears the padding after an eltwise post-op only
        return bool(post_ops_of(problem, "Binary")) and not post_ops_of(problem, "Eltwise")
    return runs_on(problem, "ref") or bool(problem.attributes.post_ops)


def _steps(desc: MemoryDesc) -> dict[int, int]:
    """For each axis that has a second element, how far that lies from the first."""
    steps = dict(enumerate(desc.strides))
    for level, (axis, _) in enumerate(desc.inner_blocks):
        steps[axis] = math.prod(block for _, block in desc.inner_blocks[level + 1 :])
    return {axis: step for axis, step in steps.items() if desc.dims[axis] > 1}


def _is_copy(problem: Problem, *data_types: str) -> bool:
    """Whether a reorder is between these data types, and keeps the layout of all but the first axis."""
    src, dst = problem.src, problem.dst
    same = src.inner_blocks == dst.inner_blocks and _steps(src) | {0: 0} == _steps(dst) | {0: 0}
    return same and (src.data_type, dst.data_type) == data_types


def _adds_to_scaled_copy(problem: Problem) -> bool:
    scaled = "dst" in problem.attributes.scales and not problem.attributes.zero_points
    return scaled and bool(post_ops_of(problem, "Sum")) and _is_copy(problem, "f32", "f32")


def _scatters_vectors(problem: Problem) -> bool:
    """It does so between dst's gaps, in tiles of 8 by 8, and where reading in dst's order would miss the cache."""
    reads, writes = _steps(problem.src), _steps(problem.dst)
    step = next((writes[axis] for axis in reads if reads[axis] == 1), 0)
    per_axis = any(len(values_and_axes(scale)[0]) > 1 for scale in problem.attributes.scales.values())
    if problem.attributes.post_ops or per_axis or not step:
        return False
    misses = step > 4096 or (step > 16 and any(reads[axis] % 16 == 0 for axis in reads if writes[axis] < step))
    return not problem.dst._is_dense or step == 8 or (misses and step % 4 > 0)


def _ends_in_last_inner_block(problem: Problem) -> bool:
    blocks, dst = problem.src.inner_blocks, problem.dst
    if len(blocks) < 3 or blocks[0][0] != blocks[-1][0]:
        return False
    (axis, outer), inner = blocks[0], blocks[-1][1]
    return dst.strides[axis] == 1 and dst.dims[axis] > outer * inner and 0 < -dst.dims[axis] % (outer * inner) < inner


DEFECTS = (
    Defect(
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values()),
    ),
    Defect(
        "next-impl-repeats",
        "wrong",
        "the walk over a descriptor's kernels gives one twice if its primitive is in the cache",
        "use PrimitiveDesc.implementations, which empties the cache",
        lambda p: p.walks_cached_kernels,  # only conformance does
    ),
    Defect(
        "normalization-src-scale",
        "wrong",
        "softmax, layer and group normalization apply the scale of src to their result, not to src",
        "reorder src to f32 with its scale first",
        lambda p: (
            p.family in ("softmax", "layer_normalization", "group_normalization")
            and p.attributes
            and p.attributes.scales.get("src", 1) != 1
        ),
        _since=(3,),
    ),
    Defect(
        "batch-normalization-gaps",
        "crash",
        "the workspace of batch normalization's ReLU is addressed as src is, but has no room for its gaps",
        "give src a dense layout",
        lambda p: p.family == "batch_normalization" and p.chosen and "workspace" in p.chosen and not p.src._is_dense,
    ),
    Defect(
        "group-normalization-2d",
        "crash",
        "group normalization's fast kernels take the channels of an (N, C) tensor for a spatial axis too",
        "give src the dims (N, C, 1)",
        lambda p: p.family == "group_normalization" and len(p.src.dims) == 2 and p.chosen and not runs_on(p, "ref"),
        _since=(3, 3),
    ),
    Defect(
        "layer-normalization-strides",
        "crash",
        "layer normalization's fast kernels take every tensor for dense, with its rows in the order of src's",
        "give the tensors one dense layout",
        lambda p: p.family == "layer_normalization" and (runs_on(p, "jit") or runs_on(p, "simple")) and _rows_differ(p),
    ),
    Defect(
        "layer-normalization-post-op-offset",
        "wrong",
        "layer normalization's simple kernel finds a post-op's element as if dst were row-major",
        "use row-major layouts",
        lambda p: p.name == "layer_normalization_forward" and _takes_dst_for_row_major(p),
        _since=(3, 5),
    ),
    Defect(
        "layer-normalization-row-post-op",
        "crash",
        "layer normalization's JIT kernel reads outside a post-op's row of values unless dst is row-major",
        "use row-major layouts",
        lambda p: _is_jit(p, "layer_normalization_forward") and _loses_its_row(p),
        _since=(3, 5),
    ),
    Defect(
        "rms-norm-backward",
        "wrong",
        "the backward of RMS normalization subtracts the mean gradient, as if the forward had subtracted a mean",
        "do not train with it",
        lambda p: (
            p.name == "layer_normalization_backward" and "rms_norm" in p.flags and "use_global_stats" not in p.flags
        ),
        _since=(3, 3),
    ),
    Defect(
        "lrn-backward-layout",
        "crash",
        "LRN's reference backward addresses src and its gradients by one layout",
        "give diff_src and diff_dst the layout of src",
        lambda p: p.name == "lrn_backward" and runs_on(p, "ref") and p.chosen["src"] != p.chosen["diff_src"],
    ),
    Defect(
        "softmax-channel-post-op",
        "wrong",
        "softmax along the innermost axis reads a post-op's tensor along that axis, even if it is one value a channel",
        "run the binary operation as a primitive of its own",
        lambda p: _has_channel_post_op(p, "softmax_forward") and p.axis != 1,
        _since=(3,),
        _before=(3, 4),
    ),
    Defect(
        "softmax-column-major-post-op",
        "wrong",
        "softmax along the rows of a column-major matrix misreads a post-op's tensor that is one row",
        "use the layout ab",
        lambda p: _is_jit(p, "softmax_forward") and p.axis == 1 and adds_a_row_to_columns(p),
        _since=(3, 4),
    ),
    Defect(
        "softmax-one-row-post-op",
        "wrong",
        "softmax of one row in the layout ba reads the first vector of a post-op's row again and again",
        "use the layout ab",
        lambda p: _has_channel_post_op(p, "softmax_forward") and p.chosen["dst"].strides == (1, 1),
        _since=(3,),
        _before=(3, 4),
    ),
    Defect(
        "softmax-one-pixel-post-op",
        "wrong",
        "softmax along the channels of one row-major pixel reads one value a vector of a post-op's tensor",
        "leave out the spatial axes, or use a channels-last layout",
        lambda p: _has_channel_post_op(p, "softmax_forward") and p.chosen["dst"].strides[1:3] == (1, 1),
        _since=(3, 4),
    ),
    Defect(
        "softmax-comparison-tail",
        "wrong",
        "with AVX2, a comparison post-op makes softmax leave unfinished what follows the last whole vector",
        "run the comparison as a primitive of its own",
        lambda p: (
            _is_jit(p, "softmax_forward")
            and compares_in_memory(p)
            and vector_width(p) == 8 < softmax_run(p)
            and softmax_run(p) % 8
        ),
        _since=(3,),
    ),
    Defect(
        "softmax-unit-axis",
        "wrong",
        "softmax along an axis of size 1 leaves out the elements after the last multiple of that axis's stride",
        "describe the tensor by a format tag",
        lambda p: _is_jit(p, "softmax_forward") and _has_odd_unit_axis(p),
        _since=(3, 4),
    ),
    Defect(
        "softmax-row-stride",
        "crash",
        "the reference softmax steps from row to row by the stride of the axis before, wherever that lies",
        "use a row-major layout",
        lambda p: p.family == "softmax" and runs_on(p, "ref") and _steps_by_another_stride(p),
        _before=(3, 5),
    ),
    Defect(
        "softmax-sse41-padding",
        "wrong",
        "the SSE4.1 softmax does not clear the padding of a blocked dst",
        "clear dst first",
        lambda p: p.name == "softmax_forward" and runs_on(p, "sse41") and is_padded(p.chosen["dst"]),
        _before=(3, 2),
    ),
    Defect(
        "softmax-backward-padding",
        "crash",
        "softmax's backward clears as many bytes of diff_src as a padded diff_dst has",
        "give diff_src the layout and data type of diff_dst",
        lambda p: p.name == "softmax_backward" and is_padded(p.diff_dst) and 0 < p.diff_src.size < p.diff_dst.size,
    ),
    Defect(
        "resampling-padding",
        "wrong",
        "resampling's reference kernel, and with post-ops the others, leave a blocked output's padding dirty",
        "use a layout without padding",
        lambda p: p.family == "resampling" and p.chosen and _dirties_padding(p),
        _before=(3, 2),
    ),
    Defect(
        "resampling-sum-byte",
        "wrong",
        "in resampling's reference kernel, a Sum post-op adds a byte of dst rather than an element",
        "add with a binary post-op",
        lambda p: (
            p.name == "resampling_forward" and runs_on(p, "ref") and post_ops_of(p, "Sum") and p.dst.data_type != "u8"
        ),
        _before=(3, 3),
    ),
    Defect(
        "resampling-post-op-offset",
        "wrong",
        "resampling's simple kernel finds a post-op's element by its place in dst's memory, as if dst were row-major",
        "use row-major layouts",
        lambda p: p.name == "resampling_forward" and _takes_dst_for_row_major(p),
        _before=(3, 3),
    ),
    Defect(
        "resampling-byte-post-op",
        "wrong",
        "resampling's AVX kernel loads the last channels of a post-op's tensor as bytes that lie 4 apart",
        "make all tensors f32",
        lambda p: _has_channel_post_op(p, "resampling_forward") and _loads_tail_as_bytes(p),
        _before=(2, 6),
    ),
    Defect(
        "resampling-block-post-op",
        "wrong",
        "8-bit resampling reads a post-op's values for the first vector of a block of channels in all its vectors",
        "use a channels-last layout",
        lambda p: _has_channel_post_op(p, "resampling_forward") and _misjudges_blocks(p),
        _since=(2, 5),
    ),
    Defect(
        "resampling-one-pixel-post-op",
        "wrong",
        "resampling to a single pixel reads the start of a post-op's tensor again and again",
        "run the post-op as a primitive of its own",
        lambda p: _has_channel_post_op(p, "resampling_forward") and math.prod(p.dst.dims) == p.dst.dims[1],
    ),
    Defect(
        "reorder-s32-overflow",
        "wrong",
        "a reorder from f32 to s32 that keeps the layout turns values from 2**31 up into -2**31",
        "clip them first",
        lambda p: (
            _is_jit(p, "reorder") and _is_copy(p, "f32", "s32") and not (p.attributes.scales or p.attributes.post_ops)
        ),
        _before=(3, 2),
    ),
    Defect(
        "reorder-zero-points",
        "wrong",
        "a reorder drops the zero points where it reads whole vectors and scatters them, as in some transpositions",
        "change the layout and apply the zero points in two reorders",
        lambda p: _is_jit(p, "reorder") and p.attributes.zero_points and _scatters_vectors(p),
        _before=(3, 3),
    ),
    Defect(
        "reorder-sum-dst-scale",
        "wrong",
        "a reorder that keeps an f32 tensor's layout does not divide what a Sum post-op adds by the scale of dst",
        "divide the Sum's scale yourself, and scale src instead of dst",
        lambda p: p.name == "reorder" and runs_on(p, "simple") and _adds_to_scaled_copy(p),
        _since=(3,),
    ),
    Defect(
        "reorder-sse41-sum",
        "crash",
        "with SSE4.1 alone, a reorder that adds to an s32 dst loads it with an instruction that needs alignment",
        "make dst f32",
        lambda p: (
            _is_jit(p, "reorder") and p.library.isa == "sse41" and p.dst.data_type == "s32" and post_ops_of(p, "Sum")
        ),
    ),
    Defect(
        "reorder-split-block-tail",
        "wrong",
        "a reorder to a channels-last layout skips channels if src's two levels of blocks end in part of an inner one",
        "reorder to a row-major layout first",
        lambda p: _is_jit(p, "reorder") and _ends_in_last_inner_block(p),
        _before=(2, 5),
    ),
)
