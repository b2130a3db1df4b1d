"""Defects of post-ops, and of the primitives that map, normalize or move elements."""

from __future__ import annotations

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._conditions import broadcast_axes, compares, is_int8, is_padded, post_ops_of, without_avx512
from dnnl_ffi.defects._defect import Defect, runs_on


def _is_jit(problem: Problem, name: str) -> bool:
    return problem.name == name and runs_on(problem, "jit")


def _spoils_padding(problem: Problem) -> bool:
    """Whether a binary operation has padding, and may make something other than 0 of it."""
    makes_numbers = compares(problem) or problem.algorithm == "binary_div" or problem.attributes.post_ops
    return bool(makes_numbers) and is_padded(problem.chosen["dst"])


def _gathers_floats_for_bytes(problem: Problem) -> bool:
    src0, src1, dst = (problem.chosen[role] for role in ("src0", "src1", "dst"))
    transposed = src0.dims == src1.dims and src0.strides != src1.strides
    return transposed and is_int8(src0) and is_int8(dst) and not is_int8(src1)


def _takes_dst_for_row_major(problem: Problem) -> bool:
    return runs_on(problem, "simple") and any(broadcast_axes(problem)) and problem.chosen["dst"] != problem.dst._like()


def _adds_a_row_to_columns(problem: Problem) -> bool:
    """Whether dst is a column-major matrix, and a post-op's tensor is one row."""
    return len(problem.dst.dims) == 2 and problem.chosen["dst"].strides[1] > 1 and {1} in broadcast_axes(problem)


def _misplaces_last_axis(problem: Problem) -> bool:
    """Whether a post-op's tensor varies only along the last of several axes, and dst is not row-major."""
    last = len(problem.dst.dims) - 1
    is_row_major = problem.chosen["dst"].strides == problem.dst._like().strides
    return last > 1 and {last} in broadcast_axes(problem) and not is_row_major


def _has_blocks_of_two_vectors(problem: Problem) -> bool:
    vector = 4 if problem.library.isa in ("sse41", "avx") else 8
    return without_avx512(problem) and any(block > vector for _, block in problem.chosen["dst"].inner_blocks)


def _is_plain_copy(problem: Problem) -> bool:
    return bool(problem.src.strides == problem.dst.strides and problem.src.inner_blocks == problem.dst.inner_blocks)


DEFECTS = (
    Defect(
        "post-op-second-prelu",
        "wrong",
        "reference kernels read a second PReLU post-op's weights along the axes of the first",
        "give both the same axes",
        lambda p: len(set(post_ops_of(p, "Prelu"))) > 1 and (runs_on(p, "ref") or runs_on(p, "conv:any")),
        _since=(3, 4),
    ),
    Defect(
        "eltwise-vector-post-op",
        "wrong",
        "the reference eltwise kernel writes nothing for a tensor of one axis with post-ops",
        "give the tensor a second axis",
        lambda p: p.name == "eltwise_forward" and runs_on(p, "ref") and len(p.src.dims) == 1 and p.attributes.post_ops,
        _before=(3, 2),
    ),
    Defect(
        "binary-u8-comparison",
        "wrong",
        "a comparison post-op raises the lower bound of a binary operation's u8 dst from 0 to 1",
        "make dst s8",
        lambda p: (
            _is_jit(p, "binary")
            and p.dst.data_type == "u8"
            and without_avx512(p)
            and any(map(compares, post_ops_of(p, "Binary")))
        ),
    ),
    Defect(
        "binary-division-padding",
        "wrong",
        "binary division leaves 0 / 0 in the padding of a blocked 8-bit dst",
        "use a layout without padding",
        lambda p: _is_jit(p, "binary") and p.algorithm == "binary_div" and is_int8(p.dst) and _spoils_padding(p),
    ),
    Defect(
        "binary-wide-block-padding",
        "crash",
        "without AVX-512, a binary operation clears the wrong bytes for the padding of blocks wider than a vector",
        "use a layout without padding",
        lambda p: _is_jit(p, "binary") and _has_blocks_of_two_vectors(p) and _spoils_padding(p),
        _before=(3, 2),
    ),
    Defect(
        "binary-narrow-block",
        "crash",
        "a comparison steps through blocks of 4 by whole vectors, past the end of its tensors",
        "use blocks of 8, or a layout without blocks",
        lambda p: (
            _is_jit(p, "binary")
            and p.algorithm[-3:] in ("_ge", "_gt", "_le", "_lt", "_eq", "_ne")
            and p.src0.inner_blocks == ((1, 4),)
        ),
        _before=(3,),
    ),
    Defect(
        "binary-in-place-padding",
        "wrong",
        "in place, a binary operation that has to clear its padding does not store the last block",
        "give dst a buffer of its own",
        lambda p: _is_jit(p, "binary") and p.in_place and _spoils_padding(p),
        _before=(3, 1),
    ),
    Defect(
        "binary-mixed-layouts",
        "wrong",
        "an 8-bit binary operation spoils the start of each row if src1 is wider and has another layout",
        "give src1 the layout of src0",
        lambda p: _is_jit(p, "binary") and _gathers_floats_for_bytes(p),
    ),
    Defect(
        "binary-column-major-post-op",
        "wrong",
        "a binary operation writes nothing to a column-major matrix if a post-op's tensor is one row",
        "use the layout ab",
        lambda p: _is_jit(p, "binary") and _adds_a_row_to_columns(p),
    ),
    Defect(
        "binary-last-axis-post-op",
        "wrong",
        "a binary operation misreads a post-op's tensor that varies only along the last axis, unless dst is row-major",
        "use row-major layouts",
        lambda p: _is_jit(p, "binary") and _misplaces_last_axis(p),
        _since=(3, 11),
    ),
    Defect(
        "prelu-backward-unwritten",
        "wrong",
        "PReLU's backward writes nothing for weights of dims (1, C, H, 1)",
        "repeat the weights along the last axis",
        lambda p: (
            p.name == "prelu_backward"
            and runs_on(p, "ref")
            and p.weights.dims == (1, *p.src.dims[1:3], 1) != p.src.dims
            and len(p.src.dims) == 4
            and p.src.dims[2] > 1
        ),
        _since=(3, 7),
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
        "layer-normalization-post-op-offset",
        "wrong",
        "layer normalization's simple kernel finds a post-op's element as if dst were row-major",
        "use row-major layouts",
        lambda p: p.name == "layer_normalization_forward" and _takes_dst_for_row_major(p),
        _since=(3, 3),
    ),
    Defect(
        "layer-normalization-row-post-op",
        "crash",
        "layer normalization's JIT kernel reads outside a post-op's row of values unless dst is row-major",
        "use row-major layouts",
        lambda p: _is_jit(p, "layer_normalization_forward") and _misplaces_last_axis(p),
        _since=(3, 3),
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
        "softmax-channel-post-op",
        "wrong",
        "softmax along the innermost axis reads a post-op's tensor along that axis, even if it is one value a channel",
        "run the binary operation as a primitive of its own",
        lambda p: _is_jit(p, "softmax_forward") and p.axis != 1 and {1} in broadcast_axes(p),
        _since=(3,),
        _before=(3, 13),
    ),
    Defect(
        "softmax-column-major-post-op",
        "wrong",
        "softmax along the rows of a column-major matrix misreads a post-op's tensor that is one row",
        "use the layout ab",
        lambda p: _is_jit(p, "softmax_forward") and p.axis == 1 and _adds_a_row_to_columns(p),
        _since=(3, 3),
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
        "resampling-padding",
        "wrong",
        "resampling's reference kernel, and with post-ops its simple one, leave a blocked output's padding dirty",
        "use a layout without padding",
        lambda p: (
            p.family == "resampling"
            and (runs_on(p, "ref") or (runs_on(p, "simple") and p.attributes.post_ops))
            and is_padded(p.chosen.get("dst") or p.chosen["diff_src"])
        ),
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
        _before=(3, 11),
    ),
    Defect(
        "resampling-byte-post-op",
        "wrong",
        "resampling's JIT kernel misreads a post-op's 8-bit tensor for the channels after the last whole vector",
        "make the post-op's tensor f32",
        lambda p: (
            _is_jit(p, "resampling_forward")
            and p.dst.dims[1] % 8
            and any(is_int8(post_op.src1) and post_op.src1.dims[1] > 1 for post_op in post_ops_of(p, "Binary"))
        ),
        _before=(2, 6),
    ),
    Defect(
        "reorder-s32-overflow",
        "wrong",
        "a reorder from f32 to s32 that keeps the layout turns values from 2**31 up into -2**31",
        "clip them first",
        lambda p: _is_jit(p, "reorder") and (p.src.data_type, p.dst.data_type) == ("f32", "s32") and _is_plain_copy(p),
        _before=(3, 2),
    ),
    Defect(
        "reorder-zero-point-tail",
        "wrong",
        "a reorder that copies rows drops the zero points after the last whole vector of each",
        "use dense layouts",
        lambda p: _is_jit(p, "reorder") and p.attributes.zero_points and not (p.src._is_dense and p.dst._is_dense),
        _before=(3, 3),
    ),
    Defect(
        "reorder-sum-dst-scale",
        "wrong",
        "the simple reorder kernel does not divide what a Sum post-op adds by the scale of dst",
        "divide the Sum's scale yourself, and scale src instead of dst",
        lambda p: (
            p.name == "reorder" and runs_on(p, "simple") and post_ops_of(p, "Sum") and "dst" in p.attributes.scales
        ),
        _since=(3,),
        _before=(3, 13),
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
        "a reorder leaves elements out if it reads an axis that has two levels of blocks and does not fill them",
        "reorder to a row-major layout first",
        lambda p: (
            _is_jit(p, "reorder") and len(p.src.inner_blocks) > len(dict(p.src.inner_blocks)) and is_padded(p.src)
        ),
        _before=(2, 5),
    ),
)
