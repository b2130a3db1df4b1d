"""Defects of eltwise, binary operations and PReLU."""

from __future__ import annotations

import math

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Binary, Eltwise, Prelu
from dnnl_ffi.defects._conditions import (
    COMPARISONS,
    adds_a_row_to_columns,
    compares_in_memory,
    is_int8,
    is_padded,
    odd_unit_axes,
    vector_width,
)
from dnnl_ffi.defects._defect import AVX2, AVX512, BACKWARD, FORWARD, WITHOUT_AVX512, Defect, When, wrong_values


def _takes_elements_one_by_one(problem: Eltwise) -> bool:
    """Whether the reference eltwise kernel takes its general path."""
    descs = list(problem.chosen.values())
    is_mixed = problem.name == "eltwise_backward" and any(desc != descs[0] for desc in descs)
    is_dense = all(desc._is_dense and 0 not in desc.strides for desc in descs)  # even on an axis of size 1
    return bool(problem.attributes.post_ops) or is_mixed or not is_dense


def _block(problem: Binary) -> int:
    """The size of src0's blocks of channels, or 0."""
    return next((block for axis, block in problem.src0.inner_blocks[:1] if axis == 1), 0)


def _spoils_padding(problem: Binary) -> bool:
    """Whether a binary operation on blocked channels may make something other than 0 of what follows the last."""
    if not _block(problem):
        return False
    repeats_src1 = problem.src1.dims[1] != problem.src0.dims[1]
    return bool(problem.algorithm in COMPARISONS or problem.attributes.post_ops or repeats_src1)


def _needs_tail_kernel(problem: Binary) -> bool:
    """Whether such channels end in part of a vector. Only from 2.7 on are vectors as wide as the blocks."""
    if not _spoils_padding(problem):
        return False
    return bool(problem.src0.dims[1] % (vector_width(problem) if problem.library.version < (2, 7) else _block(problem)))


def innermost_run(dst: MemoryDesc) -> int:
    """How many elements a binary operation takes in a row if src1 has another layout."""
    if dst.strides[1:2] == (1,):
        return int(dst.dims[1])
    return int(math.prod(dst.dims[2:]) if dst.strides[-1] == 1 else dst.dims[-1])


def _is_transposed(problem: Binary) -> bool:
    """Whether src1 has the size of src0, and another layout."""
    src0, src1 = problem.chosen["src0"], problem.chosen["src1"]
    return bool(src0.dims == src1.dims and src0.strides != src1.strides)


def _gathers_floats_for_bytes(problem: Binary) -> bool:
    src0, src1, dst = (problem.chosen[role] for role in ("src0", "src1", "dst"))
    fills_a_vector = 4 < vector_width(problem) <= innermost_run(dst)  # SSE4.1 has no instruction that gathers
    return _is_transposed(problem) and fills_a_vector and is_int8(src0) and is_int8(dst) and not is_int8(src1)


def row_copies(problem: Binary) -> dict[int, int]:
    """For each binary post-op whose tensor is a row along the last of 3 or more axes, by its position in the chain,
    the length of the copy in which a binary operation repeats that row."""
    lengths = {}
    for index, post_op in enumerate(problem.attributes.post_ops):
        if (row := getattr(post_op, "src1", None)) and len(row.dims) > 2 and math.prod(row.dims) == row.dims[-1] > 1:
            vector = 4 * max(vector_width(problem), 8) // dtype_of(row.data_type).itemsize
            lengths[index] = row.dims[-1] + -row.dims[-1] % vector + vector
    return lengths


def unrolled(vector: int) -> int:
    """How many elements the main loop of a binary operation takes at a time, with vectors of this width."""
    return vector * (8 if vector == 16 else 4)


def _strays_from_its_row(problem: Binary) -> bool:
    """Whether vectors do not lie along the row, or the loop for an 8-bit dst loses its place in it."""
    dst, turn = problem.chosen["dst"], unrolled(vector_width(problem))
    if not row_copies(problem):
        return False
    if dst.strides[-2:] != (dst.dims[-1], 1):
        return True
    return is_int8(dst) and math.prod(dst.dims[2:]) >= 2 * turn and turn % dst.dims[-1] > 0


def _overlays_rows(problem: Binary) -> bool:
    """The kernel looks up a copy's length by the position among binary post-ops, not among all."""
    lengths, chain = row_copies(problem), problem.attributes.post_ops
    ranks = {
        index: sum(isinstance(post_op, post_ops.Binary) for post_op in chain[:index]) for index in list(lengths)[:-1]
    }
    return any(lengths.get(rank) != lengths[index] for index, rank in ranks.items())


def _pads_with_numbers(problem: Eltwise) -> bool:
    clips_zero = problem.algorithm == "eltwise_clip" and not problem.alpha <= 0 <= problem.beta
    return is_padded(problem.src) and (clips_zero or (problem.algorithm == "eltwise_linear" and problem.beta != 0))


def _pads_to_part_of_a_vector(problem: Prelu) -> bool:
    src = problem.chosen["src"]
    return problem.weights.dims == src.dims and is_padded(src) and src._padded_elements % vector_width(problem) > 0


def _has_no_register_for_weights(problem: Prelu) -> bool:
    """The kernel counts 3 registers per vector but uses 4. It runs out when it takes 5 vectors and masks no tail."""
    src, weights, dst = (problem.chosen[role] for role in ("src", "weights", "dst"))
    if not src.data_type == dst.data_type == "f32" != weights.data_type:
        return False
    in_step_with_src = weights.dims == src.dims or src.strides[1:2] == (1,)
    return bool(in_step_with_src and math.prod(weights.dims) >= 40 and math.prod(weights.dims) % 8 == 0)


def _has_a_weight_for_each_row(problem: Prelu) -> bool:
    dims = problem.src.dims
    return len(dims) == 4 and dims[2] > 1 and problem.weights.dims == (1, *dims[1:3], 1) != dims


def _prelu_layouts_differ(problem: Prelu) -> bool:
    pairs = [(problem.weights, problem.diff_weights), (problem.src, problem.diff_src), (problem.src, problem.diff_dst)]
    return any(first.format_kind == second.format_kind == "blocked" and first != second for first, second in pairs)


def _odd_unit_axes(problem: Binary) -> set[int]:
    """The kernel's own descriptors count, since one from the cache may have been made for other strides."""
    return set().union(*(odd_unit_axes(problem.chosen[role]) for role in ("src0", "src1", "dst")))


DEFECTS = (
    Defect(
        "eltwise-vector-post-op",
        "wrong",
        "the reference eltwise kernel writes nothing for a tensor of one axis with post-ops or gaps",
        "give the tensor a second axis",
        When(
            Eltwise,
            lambda p: _takes_elements_one_by_one(p) and len(p.src.dims) == 1,
            ops=FORWARD,
            kernels="ref",
            before=(3, 2),
        ),
    ),
    Defect(
        "eltwise-many-dims",
        "crash",
        "the reference eltwise kernel addresses only 5 dims, unless it has one dense layout and no post-ops",
        "reshape the tensors to 5 dims",
        When(Eltwise, lambda p: len(p.src.dims) > 5 and _takes_elements_one_by_one(p), kernels="ref"),
        _faults=("write out of bounds", "write between elements"),
    ),
    Defect(
        "eltwise-integer-padding",
        "wrong",
        "the integer eltwise kernel applies linear and clip to the padding of a blocked tensor too",
        "use a layout without padding",
        When(Eltwise, _pads_with_numbers, ops=FORWARD, kernels="jit_int"),
        _faults=("dirty padding",),
    ),
    Defect(
        "binary-u8-comparison",
        "wrong",
        "a comparison post-op raises the lower bound of a binary operation's u8 dst from 0 to 1",
        "make dst s8",
        When(Binary, lambda p: p.dst.data_type == "u8" and compares_in_memory(p), kernels="jit", cpus=WITHOUT_AVX512),
    ),
    Defect(
        "binary-division-padding",
        "wrong",
        "binary division leaves 0 / 0 in the padding of a blocked 8-bit dst",
        "use a layout without padding",
        When(
            Binary,
            lambda p: p.algorithm == "binary_div" and is_int8(p.dst) and is_padded(p.chosen["dst"]),
            kernels="jit",
        ),
        _faults=("dirty padding",),
    ),
    Defect(
        "binary-int8-tail",
        "crash",
        "a binary operation with a blocked 8-bit dst calls a kernel for its last channels that it never made",
        "use a layout without blocks",
        When(Binary, lambda p: _needs_tail_kernel(p) and is_int8(p.dst), kernels="jit"),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "binary-wide-block-padding",
        "crash",
        "a binary operation clears the wrong bytes for the padding of blocks wider than a vector",
        "use a layout without padding",
        When(
            Binary,
            lambda p: _spoils_padding(p) and _block(p) > vector_width(p) and is_padded(p.src0),
            kernels="jit",
            before=(2, 7),
        ),
        _faults=("dirty padding", "write out of bounds"),
    ),
    Defect(
        "binary-narrow-block",
        "crash",
        "a comparison, or a binary operation with post-ops, steps by whole vectors through blocks that are narrower",
        "use a layout without blocks",
        When(
            Binary,
            lambda p: _needs_tail_kernel(p) and _block(p) < vector_width(p) and not is_int8(p.dst),
            kernels="jit",
            before=(2, 7),
        ),
        _faults=("dirty padding", "write out of bounds"),
    ),
    Defect(
        "binary-in-place-padding",
        "wrong",
        "in place, a binary operation that has to clear its padding does not store the last block",
        "give dst a buffer of its own",
        When(
            Binary,
            lambda p: p.in_place and _needs_tail_kernel(p) and is_padded(p.src0) and not is_int8(p.dst),
            kernels="jit",
            before=(3, 1),
        ),
    ),
    Defect(
        "binary-sse41-tail",
        "wrong",
        "with SSE4.1 alone, a binary operation picks the channels of its last block by a mask that it never set",
        "use a layout without padding",
        When(
            Binary,
            lambda p: _needs_tail_kernel(p) and vector_width(p) == _block(p) == 4 and not is_int8(p.dst),
            kernels="jit",
            before=(2, 7),
        ),
        _faults=("dirty padding",),
    ),
    Defect(
        "binary-mixed-layouts",
        "wrong",
        "in an 8-bit binary operation, each thread misses its first vector of an f32 src1 that has another layout",
        "give src1 the layout of src0",
        When(Binary, _gathers_floats_for_bytes, kernels="jit"),
    ),
    Defect(
        "binary-column-major-post-op",
        "wrong",
        "a binary operation writes nothing to a column-major matrix if a post-op's tensor is one row",
        "use the layout ab",
        When(Binary, adds_a_row_to_columns, kernels="jit"),
    ),
    Defect(
        "binary-last-axis-post-op",
        "wrong",
        "a binary operation misreads a post-op's row along the last axis, unless dst is row-major and not 8-bit",
        "run the post-op as a primitive of its own",
        When(Binary, _strays_from_its_row, kernels="jit", since=(3, 11)),
    ),
    Defect(
        "binary-mixed-layouts-post-op",
        "crash",
        "a binary operation gathers src1 of another layout by no indices, if a post-op's tensor is a row",
        "give src1 the layout of src0",
        When(Binary, lambda p: _is_transposed(p) and row_copies(p), kernels="jit", since=(3, 11)),
        _faults=("SIGSEGV",),
    ),
    Defect(
        "binary-two-row-post-ops",
        "wrong",
        "a binary operation copies two post-ops' rows over each other, if a post-op of another kind comes first",
        "run the later post-op as a primitive of its own",
        When(Binary, _overlays_rows, kernels="jit", since=(3, 11)),
    ),
    Defect(
        "prelu-narrow-block",
        "crash",
        "with a weight for each element, PReLU clears the wrong bytes if padded blocks end in part of a vector",
        "use a layout without padding",
        When(Prelu, _pads_to_part_of_a_vector, kernels="jit"),
        _faults=("dirty padding", "write out of bounds"),
    ),
    Defect(
        "prelu-weights-register",
        "crash",
        "for an f32 src and other weights, the AVX2 PReLU runs out of registers, and takes one of AVX-512",
        "make the weights f32",
        When(Prelu, _has_no_register_for_weights, ops=FORWARD, kernels="jit", cpus=AVX2),
        _faults=("SIGILL",),
    ),
    Defect(
        "prelu-backward-unwritten",
        "wrong",
        "PReLU's backward writes nothing for weights of dims (1, C, H, 1)",
        "repeat the weights along the last axis",
        When(Prelu, _has_a_weight_for_each_row, ops=BACKWARD, kernels="ref", since=(3, 7)),
    ),
    Defect(
        "prelu-backward-empty",
        "crash",
        "PReLU's backward divides by zero when the weights are empty",
        "skip the call",
        When(Prelu, lambda p: 0 in p.weights.dims, ops=BACKWARD),
        _faults=("SIGFPE",),
    ),
    Defect(
        "prelu-one-element-stride",
        "wrong",
        "PReLU's backward takes a 1x1 matrix whose strides are not 1 for an image, and computes no gradient",
        "describe src by a format tag",
        When(Prelu, lambda p: p.src.dims == (1, 1) and p.chosen["src"].strides[1] > 1, ops=BACKWARD, kernels="jit"),
        _faults=wrong_values("diff_src", "diff_weights"),
    ),
    Defect(
        "prelu-backward-layout",
        "crash",
        "PReLU's backward addresses a tensor and its gradient by one layout",
        "give weights and diff_weights one layout, and src, diff_src and diff_dst one",
        When(Prelu, _prelu_layouts_differ, ops=BACKWARD),
        _faults=("write out of bounds", "write between elements"),
    ),
    Defect(
        "binary-16-bit-blocks-of-4",
        "crash",
        "a binary operation on blocks of 4 channels stores 8 elements of a bf16 or f16 dst where it computed 4",
        "use another layout",
        When(
            Binary,
            lambda p: _block(p) == 4 and p.dst.data_type in ("bf16", "f16"),
            kernels="jit",
            cpus=AVX512,
            since=(2, 7),
            before=(3, 8),
        ),
        _faults=("write out of bounds", "dirty padding", *wrong_values("dst")),
    ),
    Defect(
        "binary-single-image-stride",
        "wrong",
        "a binary operation takes the stride of a batch of one for another layout, as do later ones through the cache",
        "describe the tensors by format tags",
        When(Binary, lambda p: _odd_unit_axes(p) == {0}, kernels="jit", before=(3, 9)),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "binary-unit-strides",
        "wrong",
        "a binary operation tells layouts apart by the strides of axes of size 1, which address nothing",
        "describe the tensors by format tags",
        When(Binary, lambda p: _odd_unit_axes(p) - {0}, kernels="jit"),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "binary-vector-stride",
        "crash",
        "a binary operation reads past the dims of a vector if a source of one element has a stride other than 1",
        "describe the tensors by format tags",
        When(
            Binary, lambda p: any(odd_unit_axes(each) for each in (p.src0, p.src1) if each.dims == (1,)), before=(3, 12)
        ),
        _faults=("SIGSEGV",),
    ),
)
