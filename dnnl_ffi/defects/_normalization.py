"""Defects of the normalizations, LRN and softmax."""

from __future__ import annotations

import math

from dnnl_ffi._core.operation import Problem
from dnnl_ffi.defects._conditions import (
    adds_a_row_to_columns,
    broadcast_axes,
    compares_in_memory,
    is_int8,
    is_padded,
    runs_on_avx512,
    runs_on_jit,
    takes_dst_for_row_major,
    vector_width,
)
from dnnl_ffi.defects._defect import Defect, runs_on


def _rows_differ(problem: Problem) -> bool:
    """Whether a tensor of src's size has gaps, repeats a row, or has its rows in another order than src."""
    src = problem.chosen["src"]
    tensors = [problem.chosen[role] for role in ("src", "dst", "diff_src", "diff_dst") if role in problem.chosen]
    steps = [(axis, stride) for axis, stride in enumerate(src.strides) if src.dims[axis] > 1]
    return not all(desc._is_dense and all(desc.strides[axis] == stride for axis, stride in steps) for desc in tensors)


def _loses_its_row(problem: Problem) -> bool:
    """Whether a post-op's tensor is a row, and dst's strides do not tell the kernel where in it an element lies."""
    dims, strides = problem.dst.dims, problem.chosen["dst"].strides
    if len(dims) < 3 or {len(dims) - 1} not in broadcast_axes(problem):
        return False
    return not (strides[0] >= strides[1] >= strides[2] or strides[1] == 1) or strides[-2] % dims[-1] > 0


def _pads_to_whole_turns(problem: Problem) -> bool:
    """Whether padding completes the last turn of a loop that takes four vectors at a time, and has others."""
    src, vector = problem.chosen.get("src") or problem.chosen["dst"], vector_width(problem)
    size, padded = src.dims[problem.axis], src.padded_dims[problem.axis]
    return bool(4 * vector < size < padded and padded % (4 * vector) == 0)


def _has_odd_unit_axis(problem: Problem) -> bool:
    return problem.dst.dims[problem.axis] == 1 and math.prod(problem.dst.dims) % max(softmax_run(problem), 1) > 0


def softmax_run(problem: Problem) -> int:
    """How many elements softmax's JIT kernel takes in a row: those of the axis, or of the axes inside it."""
    dst, axis = problem.chosen["dst"], problem.axis
    return int(dst.dims[axis] if dst.inner_blocks or dst.strides[axis] == 1 else dst.strides[axis])


def _steps_by_another_stride(problem: Problem) -> bool:
    """Whether softmax runs along several dense rows, and the stride of the axis before is not their length."""
    dst, axis = problem.chosen["dst"], problem.axis
    is_innermost = dst.strides[axis] == math.prod(dst.dims[axis + 1 :]) == 1 and not dst.inner_blocks
    return is_innermost and dst._is_dense and math.prod(dst.dims[:axis]) > 1 and dst.strides[axis - 1] != dst.dims[axis]


def _writes_diff_src_as_dst(problem: Problem) -> bool:
    """Its path for dense rows looks at the layouts of dst and diff_dst alone."""
    dst, diff_dst, diff_src = (problem.chosen[role] for role in ("dst", "diff_dst", "diff_src"))
    has_dense_rows = dst._is_dense and dst.strides[problem.axis] == math.prod(dst.dims[problem.axis + 1 :]) == 1
    return bool(has_dense_rows and dst == diff_dst and diff_src != dst._like(dst.layout, data_type=diff_src.data_type))


def _is_avx512_lrn_backward(problem: Problem) -> bool:
    is_across = problem.algorithm == "lrn_across_channels"
    return runs_on_jit(problem, "lrn_backward") and runs_on_avx512(problem) and is_across


DEFECTS = (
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
        "group-normalization-backward",
        "wrong",
        "the backward of group normalization takes its sums over each channel of the batch, not over each group",
        "use oneDNN 3.10 or later",
        lambda p: p.name == "group_normalization_backward" and "use_global_stats" not in p.flags,
        _since=(3, 3),
        _before=(3, 10),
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
        lambda p: p.name == "layer_normalization_forward" and runs_on(p, "simple") and takes_dst_for_row_major(p),
        _since=(3, 5),
    ),
    Defect(
        "layer-normalization-row-post-op",
        "crash",
        "layer normalization's JIT kernel reads outside a post-op's row of values unless dst is row-major",
        "use row-major layouts",
        lambda p: runs_on_jit(p, "layer_normalization_forward") and _loses_its_row(p),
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
        lambda p: runs_on_jit(p, "softmax_forward") and {1} in broadcast_axes(p) and p.axis != 1,
        _since=(3,),
        _before=(3, 4),
    ),
    Defect(
        "softmax-column-major-post-op",
        "wrong",
        "softmax along the rows of a column-major matrix misreads a post-op's tensor that is one row",
        "use the layout ab",
        lambda p: runs_on_jit(p, "softmax_forward") and p.axis == 1 and adds_a_row_to_columns(p),
        _since=(3, 4),
    ),
    Defect(
        "softmax-one-row-post-op",
        "wrong",
        "softmax of one row in the layout ba reads the first vector of a post-op's row again and again",
        "use the layout ab",
        lambda p: runs_on_jit(p, "softmax_forward") and {1} in broadcast_axes(p) and p.chosen["dst"].strides == (1, 1),
        _since=(3,),
        _before=(3, 4),
    ),
    Defect(
        "softmax-comparison-tail",
        "wrong",
        "with AVX2, a comparison post-op makes softmax leave unfinished what follows the last whole vector",
        "run the comparison as a primitive of its own",
        lambda p: (
            runs_on_jit(p, "softmax_forward")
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
        lambda p: runs_on_jit(p, "softmax_forward") and _has_odd_unit_axis(p),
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
        "softmax-padded-loop",
        "crash",
        "softmax's unrolled loop takes a padded last block for a whole one, and then runs four blocks too far",
        "use a layout without padding",
        lambda p: p.family == "softmax" and runs_on(p, "jit") and _pads_to_whole_turns(p),
        _before=(2, 6),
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
        "softmax-backward-layout",
        "crash",
        "along the innermost axis, the reference softmax's backward writes diff_src in the layout of dst",
        "give diff_src the layout of dst",
        lambda p: p.name == "softmax_backward" and runs_on(p, "ref") and _writes_diff_src_as_dst(p),
        _since=(2, 6),
    ),
    Defect(
        "softmax-backward-padding",
        "crash",
        "softmax's backward clears as many bytes of diff_src as a padded diff_dst has",
        "give diff_src the layout and data type of diff_dst",
        lambda p: p.name == "softmax_backward" and is_padded(p.diff_dst) and 0 < p.diff_src.size < p.diff_dst.size,
    ),
    Defect(
        "lrn-backward-small-window",
        "crash",
        "the AVX-512 LRN's backward cannot be generated for a local_size of 1 or 2",
        "use a row-major layout",
        lambda p: _is_avx512_lrn_backward(p) and p.local_size < 3,
    ),
    Defect(
        "softmax-int8-padding",
        "crash",
        "the AVX-512 softmax cannot be generated for an 8-bit dst whose blocks pad the axis",
        "use a layout without padding",
        lambda p: p.name == "softmax_forward" and runs_on_avx512(p) and is_int8(p.dst) and is_padded(p.chosen["dst"]),
        _since=(2, 6),
    ),
    Defect(
        "lrn-backward-channel-tail",
        "wrong",
        "for a local_size of 7 or more, the AVX-512 LRN's backward spoils the channels around the last whole vector",
        "use a multiple of 16 channels, or a row-major layout",
        lambda p: _is_avx512_lrn_backward(p) and p.local_size >= 7 and p.src.dims[1] > 16 and p.src.dims[1] % 16,
    ),
)
