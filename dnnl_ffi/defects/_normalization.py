"""Defects of the normalizations, LRN and softmax."""

from __future__ import annotations

import math

from dnnl_ffi._core.problems import GroupNormalization, LayerNormalization, Lrn, Normalization, Softmax, WithSrc
from dnnl_ffi.defects._conditions import (
    adds_a_row_to_columns,
    broadcast_axes,
    compares_in_memory,
    is_int8,
    is_padded,
    runs_on,
    takes_dst_for_row_major,
    vector_width,
)
from dnnl_ffi.defects._defect import ANY_KERNEL, AVX512_KERNEL, BACKWARD, FORWARD, Defect, When, wrong_values


def _rows_differ(problem: LayerNormalization) -> bool:
    """Whether a tensor of src's size has gaps, repeats a row, or has its rows in another order than src."""
    src = problem.chosen["src"]
    tensors = [problem.chosen[role] for role in ("src", "dst", "diff_src", "diff_dst") if role in problem.chosen]
    steps = [(axis, stride) for axis, stride in enumerate(src.strides) if src.dims[axis] > 1]
    return not all(desc._is_dense and all(desc.strides[axis] == stride for axis, stride in steps) for desc in tensors)


def _loses_its_row(problem: LayerNormalization) -> bool:
    """Whether a post-op's tensor is a row, and dst's strides do not tell the kernel where in it an element lies."""
    dims, strides = problem.dst.dims, problem.chosen["dst"].strides
    if {len(dims) - 1} not in broadcast_axes(problem):
        return False
    if len(dims) < 3:
        return strides == (1, 1)
    return not (strides[0] >= strides[1] >= strides[2] or strides[1] == 1) or strides[-2] % dims[-1] > 0


def _pads_to_whole_turns(problem: Softmax) -> bool:
    """Whether padding completes the last turn of a loop that takes four vectors at a time, and has others."""
    src, vector = problem.chosen.get("src") or problem.chosen["dst"], vector_width(problem)
    size, padded = src.dims[problem.axis], src.padded_dims[problem.axis]
    return bool(4 * vector < size < padded and padded % (4 * vector) == 0)


def _has_odd_unit_axis(problem: Softmax) -> bool:
    return problem.dst.dims[problem.axis] == 1 and math.prod(problem.dst.dims) % max(softmax_run(problem), 1) > 0


def softmax_run(problem: Softmax) -> int:
    """How many elements softmax's JIT kernel takes in a row: those of the axis, or of the axes inside it."""
    dst, axis = problem.chosen["dst"], problem.axis
    return int(dst.dims[axis] if dst.inner_blocks or dst.strides[axis] == 1 else dst.strides[axis])


def _steps_by_another_stride(problem: Softmax) -> bool:
    """Whether softmax runs along several dense rows, and the stride of the axis before is not their length."""
    dst, axis = problem.chosen["dst"], problem.axis
    is_innermost = dst.strides[axis] == math.prod(dst.dims[axis + 1 :]) == 1 and not dst.inner_blocks
    return is_innermost and dst._is_dense and math.prod(dst.dims[:axis]) > 1 and dst.strides[axis - 1] != dst.dims[axis]


def _writes_diff_src_as_dst(problem: Softmax) -> bool:
    """The kernel chooses its path for dense rows by the layouts of dst and diff_dst alone."""
    dst, diff_dst, diff_src = (problem.chosen[role] for role in ("dst", "diff_dst", "diff_src"))
    has_dense_rows = dst._is_dense and dst.strides[problem.axis] == math.prod(dst.dims[problem.axis + 1 :]) == 1
    return bool(has_dense_rows and dst == diff_dst and diff_src != dst._like(dst.layout, data_type=diff_src.data_type))


def _has_long_window_and_tail(problem: Lrn) -> bool:
    channels, is_across = problem.src.dims[1], problem.algorithm == "lrn_across_channels"
    return bool(is_across and problem.local_size >= 7 and channels > 16 and channels % 16)


DEFECTS = (
    Defect(
        "normalization-src-scale",
        "wrong",
        "softmax, layer and group normalization apply the scale of src to their result, not to src",
        "reorder src to f32 with its scale first",
        When(
            WithSrc,
            lambda p: p.attributes.scales.get("src", 1) != 1,
            ops="(softmax|layer_normalization|group_normalization)_.*",
            since=(3,),
        ),
        kind="intended",
        basis="benchdnn's references for softmax and layer normalization scale the result too",
    ),
    Defect(
        "batch-normalization-gaps",
        "crash",
        "the workspace of batch normalization's ReLU is addressed as src is, but has no room for its gaps",
        "give src a dense layout",
        When(Normalization, lambda p: "workspace" in p.chosen and not p.src._is_dense, ops="batch_.*"),
        _faults=("write out of bounds", *wrong_values("diff_src", "diff_scale", "diff_shift")),
    ),
    Defect(
        "group-normalization-2d",
        "crash",
        "group normalization's fast kernels take the channels of an (N, C) tensor for a spatial axis too",
        "give src the dims (N, C, 1)",
        When(
            GroupNormalization,
            lambda p: len(p.src.dims) == 2 and not runs_on(p, "ref"),
            kernels=ANY_KERNEL,
            since=(3, 3),
        ),
        _faults=("write out of bounds",),
    ),
    Defect(
        "group-normalization-backward",
        "wrong",
        "the backward of group normalization takes its sums over each channel of the batch, not over each group",
        "use oneDNN 3.10 or later",
        When(
            GroupNormalization, lambda p: "use_global_stats" not in p.flags, ops=BACKWARD, since=(3, 3), before=(3, 10)
        ),
    ),
    Defect(
        "layer-normalization-strides",
        "crash",
        "layer normalization's fast kernels take every tensor for dense, with its rows in the order of src's",
        "give the tensors one dense layout",
        When(LayerNormalization, _rows_differ, kernels="jit|simple"),
        _faults=("write out of bounds", "write between elements"),
    ),
    Defect(
        "layer-normalization-post-op-offset",
        "wrong",
        "layer normalization's simple kernel finds a post-op's element as if dst were row-major",
        "use row-major layouts",
        When(LayerNormalization, takes_dst_for_row_major, ops=FORWARD, kernels="simple", since=(3, 5)),
    ),
    Defect(
        "layer-normalization-row-post-op",
        "crash",
        "layer normalization's JIT kernel reads outside a post-op's row of values unless dst is row-major",
        "use row-major layouts",
        When(LayerNormalization, _loses_its_row, ops=FORWARD, kernels="jit", since=(3, 5)),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "rms-norm-backward",
        "wrong",
        "the backward of RMS normalization subtracts the mean gradient, as if the forward had subtracted a mean",
        "do not train with it",
        When(
            LayerNormalization,
            lambda p: "rms_norm" in p.flags and "use_global_stats" not in p.flags,
            ops=BACKWARD,
            since=(3, 3),
        ),
    ),
    Defect(
        "lrn-backward-layout",
        "crash",
        "LRN's reference backward addresses src and its gradients by one layout",
        "give diff_src and diff_dst the layout of src",
        When(Lrn, lambda p: p.chosen["src"] != p.chosen["diff_src"], ops=BACKWARD, kernels="ref"),
        _faults=("write out of bounds", "write between elements"),
    ),
    Defect(
        "softmax-channel-post-op",
        "wrong",
        "softmax along the innermost axis reads a post-op's tensor along that axis, even if it is one value a channel",
        "run the binary operation as a primitive of its own",
        When(
            Softmax,
            lambda p: {1} in broadcast_axes(p) and p.axis != 1,
            ops=FORWARD,
            kernels="jit",
            since=(3,),
            before=(3, 4),
        ),
    ),
    Defect(
        "softmax-column-major-post-op",
        "wrong",
        "softmax along the rows of a column-major matrix misreads a post-op's tensor that is one row",
        "use the layout ab",
        When(Softmax, lambda p: p.axis == 1 and adds_a_row_to_columns(p), ops=FORWARD, kernels="jit", since=(3, 4)),
    ),
    Defect(
        "softmax-one-row-post-op",
        "wrong",
        "softmax of one row in the layout ba reads the first vector of a post-op's row again and again",
        "use the layout ab",
        When(
            Softmax,
            lambda p: {1} in broadcast_axes(p) and p.chosen["dst"].strides == (1, 1),
            ops=FORWARD,
            kernels="jit",
            since=(3,),
            before=(3, 4),
        ),
    ),
    Defect(
        "softmax-comparison-tail",
        "wrong",
        "with AVX2, a comparison post-op makes softmax leave unfinished what follows the last whole vector",
        "run the comparison as a primitive of its own",
        When(
            Softmax,
            lambda p: compares_in_memory(p) and vector_width(p) == 8 < softmax_run(p) and softmax_run(p) % 8,
            ops=FORWARD,
            kernels="jit",
            since=(3,),
        ),
    ),
    Defect(
        "softmax-unit-axis",
        "wrong",
        "softmax along an axis of size 1 leaves out the elements after the last multiple of that axis's stride",
        "describe the tensor by a format tag",
        When(Softmax, _has_odd_unit_axis, ops=FORWARD, kernels="jit", since=(3, 4)),
    ),
    Defect(
        "softmax-row-stride",
        "crash",
        "the reference softmax steps from row to row by the stride of the axis before, wherever that lies",
        "use a row-major layout",
        When(Softmax, _steps_by_another_stride, kernels="ref", before=(3, 5)),
        _faults=("write out of bounds", "SIGSEGV"),
    ),
    Defect(
        "softmax-padded-loop",
        "crash",
        "softmax's unrolled loop takes a padded last block for a whole one, and then runs four blocks too far",
        "use a layout without padding",
        When(Softmax, _pads_to_whole_turns, kernels="jit", before=(2, 6)),
        _faults=("write out of bounds", "dirty padding", "SIGSEGV", "SIGABRT"),
    ),
    Defect(
        "softmax-sse41-padding",
        "wrong",
        "the SSE4.1 softmax does not clear the padding of a blocked dst",
        "clear dst first",
        When(Softmax, lambda p: is_padded(p.chosen["dst"]), ops=FORWARD, kernels="sse41", before=(3, 2)),
        _faults=("dirty padding",),
    ),
    Defect(
        "softmax-backward-layout",
        "crash",
        "along the innermost axis, the reference softmax's backward writes diff_src in the layout of dst",
        "give diff_src the layout of dst",
        When(Softmax, _writes_diff_src_as_dst, ops=BACKWARD, kernels="ref", since=(2, 6)),
        _faults=("write between elements",),
    ),
    Defect(
        "softmax-backward-padding",
        "crash",
        "softmax's backward clears as many bytes of diff_src as a padded diff_dst has",
        "give diff_src the layout and data type of diff_dst",
        When(Softmax, lambda p: is_padded(p.diff_dst) and 0 < p.diff_src.size < p.diff_dst.size, ops=BACKWARD),
        _faults=("write out of bounds",),
    ),
    Defect(
        "lrn-backward-small-window",
        "crash",
        "the AVX-512 LRN's backward cannot be generated for a local_size of 1 or 2",
        "use a row-major layout",
        When(
            Lrn,
            lambda p: p.algorithm == "lrn_across_channels" and p.local_size < 3,
            ops=BACKWARD,
            kernels=f"jit.*({AVX512_KERNEL})",
        ),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "softmax-int8-padding",
        "crash",
        "the AVX-512 softmax cannot be generated for an 8-bit dst whose blocks pad the axis; 2.6 spoils the padding",
        "use a layout without padding",
        When(
            Softmax,
            lambda p: is_int8(p.dst) and is_padded(p.chosen["dst"]),
            ops=FORWARD,
            kernels=AVX512_KERNEL,
            since=(2, 6),
        ),
        _faults=("error", "dirty padding"),
    ),
    Defect(
        "lrn-backward-channel-tail",
        "wrong",
        "for a local_size of 7 or more, the AVX-512 LRN's backward spoils the channels around the last whole vector",
        "use a multiple of 16 channels, or a row-major layout",
        When(Lrn, _has_long_window_and_tail, ops=BACKWARD, kernels=f"jit.*({AVX512_KERNEL})"),
        _faults=wrong_values("diff_src"),
    ),
    Defect(
        "softmax-16-bit-post-op",
        "wrong",
        "softmax keeps its intermediate values in a 16-bit dst, and post-ops can magnify that rounding",
        "give dst the data type f32",
        When(
            Softmax,
            lambda p: p.attributes.post_ops and p.dst.data_type in ("bf16", "f16"),
            ops=FORWARD,
            kernels=ANY_KERNEL,
            since=(3,),
            before=(3, 5),
        ),
    ),
)
