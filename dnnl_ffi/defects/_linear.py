"""Defects of inner product and matmul."""

from __future__ import annotations

import itertools
import math

from dnnl_ffi import post_ops
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import InnerProduct, Matmul, Weighted
from dnnl_ffi.defects._conditions import broadcast_axes, compares_in_memory, is_int8, post_ops_of, runs_on, runs_on_gemm
from dnnl_ffi.defects._defect import (
    AVX2,
    AVX512_KERNEL,
    BACKWARD,
    FORWARD,
    GEMM_KERNEL,
    X86,
    Defect,
    When,
    wrong_values,
)


def _has_column_major_src(problem: InnerProduct) -> bool:
    """Whether src, or its gradient, has the batch innermost."""
    src = problem.chosen["diff_src" if problem.name.endswith("data") else "src"]
    return bool(src.strides[:1] == (1,) and math.prod(src.dims[1:]) > 1)


def _transposes_gradient_wrongly(problem: InnerProduct) -> bool:
    if not _has_column_major_src(problem):
        return False
    if runs_on(problem, "f32"):  # that name is of the kernel built on matmul
        return False
    if problem.name.endswith("weights"):
        return bool(problem.chosen["diff_weights"].strides[0] != 1)
    rows, outputs = problem.dst.dims
    return bool(problem.chosen["weights"].strides[0] != 1 or rows != outputs)


def _mixes_feature_orders(problem: InnerProduct) -> bool:
    weights = problem.chosen["weights"]
    letters = "bcde"[: len(weights.dims) - 1]
    return min(weights.dims[1], math.prod(weights.dims[2:])) > 1 and weights == weights._like(f"{letters}a")


def assumed_strides(problem: Matmul, operand: MemoryDesc) -> list[int]:
    """The strides that matmul assumes for a post-op's tensor: those of dst, without the axes that broadcast.

    From 2.6 on they include dst's gaps, if the tensor has more than one column.
    """
    dst = problem.chosen["dst"]
    keeps_gaps = operand.dims[-1] > 1 and problem.library.version >= (2, 6)
    strides = []
    for axis, stride in enumerate(dst.strides):
        inner = dst._order[dst._order.index(axis) + 1 :]
        own, whole = (math.prod(desc.dims[each] for each in inner) for desc in (operand, dst))
        strides.append(stride * own // whole if keeps_gaps else own)
    return strides


def _misreads_operand(problem: Matmul) -> bool:
    if not all(problem.chosen["dst"].dims):  # empty, or sized at run time
        return False
    tensors = (desc for role, desc in problem.chosen.items() if role.startswith("post_op_"))
    axes = (zip(desc.dims, desc.strides, assumed_strides(problem, desc), strict=True) for desc in tensors)
    return any(size > 1 and true != assumed for size, true, assumed in itertools.chain(*axes))


def _divides_by_stride_0(problem: InnerProduct) -> bool:
    sources = [desc for role, desc in problem.tensors().items() if role in ("src", "diff_src")]
    return any(0 in desc.strides[1:] and 0 not in desc.dims for desc in sources)


def _has_gaps_in_one_column(problem: Matmul) -> bool:
    dims = problem.dst.dims
    return is_int8(problem.src) and dims[1:] == (1,) and None not in dims and not problem.chosen["dst"]._is_dense


def _divides_by_empty_result(problem: Matmul) -> bool:
    has_extras = problem.src.data_type != "f32" or problem.bias or problem.attributes._given()
    return 0 in problem.dst.dims and bool(len(problem.dst.dims) > 2 or has_extras)


def _outgrows_buffer_of_sums(problem: Matmul) -> bool:
    """The kernel keeps its sums in a buffer if dst has a narrow type, or if a Sum post-op reads dst."""
    if None not in problem.chosen["src"].dims or None in problem.chosen["dst"].dims:
        return False
    shares_weights = math.prod(problem.dst.dims[:-2]) > 1 and math.prod(problem.weights.dims[:-2]) == 1
    return shares_weights and bool(problem.dst.data_type not in ("f32", "s32") or post_ops_of(problem, post_ops.Sum))


def _finds_operand_by_late_size(problem: Matmul) -> bool:
    """Only the first size has no part in the offsets."""
    return None in problem.chosen["dst"].dims[1:] and any(broadcast_axes(problem))


def _sums_src_as_signed(problem: Matmul) -> bool:
    """For the weights' zero point, the kernel sums src itself only if a zero point does not fit its tensor's type."""
    if problem.src.data_type != "u8":
        return False
    src, weights = (problem.attributes.zero_points.get(role, 0) for role in ("src", "weights"))
    return weights != 0 and not (src in range(256) and weights in range(-128, 128))


def _loses_tail_mask(problem: Weighted) -> bool:
    """Register 0 holds the tail's mask. Binary post-ops overwrite it once a row's vectors fill all other registers."""
    if problem.bias or post_ops_of(problem, post_ops.Sum):
        return False
    dst, scales, old = problem.dst, problem.attributes.scales, problem.library.version < (3,)
    constants = [
        "src" in scales or "weights" in scales,
        "dst" in scales and not old,
        "dst" in problem.attributes.zero_points,
        dst.data_type != "f32",
        dst.data_type == "u8",
    ]
    free, columns = 15 - sum(constants), dst.dims[-1] or 0
    if free > 13 or columns % 8 == 0 or set(dst.dims[:-1]) == {1}:  # at most 13 vectors are taken at once
        return False
    if old:  # only a row that just fits takes so many, and bytes are stored without the mask
        return bool(post_ops_of(problem, post_ops.Binary)) and math.ceil(columns / 8) == free and not is_int8(dst)
    return columns > 8 * free and compares_in_memory(problem)


def _has_threads_to_spare(problem: Matmul) -> bool:
    """Whether an AVX-512 matmul has a batch, and more threads than blocks of 64 columns in all its matrices.

    The kernel may then give each thread a part of K, and it adds up the parts as if there were only one matrix.
    """
    if runs_on(problem, "amx") or None in (*problem.src.dims, *problem.dst.dims):
        return False
    *batch, _, columns = problem.dst.dims
    return bool(math.prod(batch) > 1 and problem.threads > math.prod(batch) * math.ceil(columns / 64))


def _splits_transposed_sum(problem: Matmul) -> bool:
    if not _has_threads_to_spare(problem):
        return False
    src = problem.chosen["src"]
    depth = src.dims[-1]
    is_split = depth >= 2048 and (src.data_type != "bf16" or depth.bit_count() == 1)
    return bool(is_split and (src.strides[-1] != 1 or src.strides[-2] == 1))


def _splits_long_sum(problem: Matmul) -> bool:
    if not _has_threads_to_spare(problem) or problem.src.data_type != "f32":
        return False
    shares_weights = math.prod(problem.weights.dims[:-2]) == 1 and not post_ops_of(problem, post_ops.Binary)
    if shares_weights and problem.chosen["src"]._is_row_major and problem.chosen["dst"]._is_row_major:
        return False  # it stacks the batch into one matrix
    return bool(problem.src.dims[-1] >= 20000 and max(problem.dst.dims[-2:]) <= 512)


def _has_short_row_stride(problem: Matmul) -> bool:
    dst = problem.chosen["dst"]
    return None not in dst.dims and dst.dims[-2] == 1 and bool(dst.strides[-2] < dst.dims[-1])


def _cannot_place_operand(problem: Matmul) -> bool:
    """Post-ops find their element only if dst is row-major, channels-last, or has its batch innermost."""
    dims, strides = problem.chosen["dst"].dims, problem.chosen["dst"].strides
    if len(dims) < 3 or None in dims or strides[0] >= strides[1] >= strides[2] or 1 in strides[:2]:
        return False
    return any(0 < len(axes) < len(dims) for axes in broadcast_axes(problem))


def _steps_by_unit_batch(problem: Matmul) -> bool:
    """Whether the heads of 4-D weights lie inside their rows, and a batch of one has a stride shorter than a row."""
    dims, strides = problem.chosen["weights"].dims, problem.chosen["weights"].strides
    if len(dims) != 4 or None in dims:
        return False
    return bool(dims[0] == 1 < dims[1] and max(strides[:2]) < max(strides[2:]))


def _takes_batch_for_evenly_spaced(problem: Matmul) -> bool:
    """The kernel's test for evenly spaced matrices is whether the batch's strides have its size for their ratio."""
    if len(problem.dst.dims) < 4 or None in (*problem.src.dims, *problem.dst.dims):
        return False
    for desc in (problem.chosen[role] for role in ("src", "weights", "dst")):
        dims, strides = desc.dims[:-2], desc.strides[:-2]
        has_heads_in_rows = len(dims) == 2 and strides[1] < max(desc.strides[2:])  # such layouts have code of their own
        if has_heads_in_rows or not all(strides) or max(strides) // min(strides) != math.prod(problem.dst.dims[:-2]):
            continue
        if any(
            size > 1 and strides[axis] != strides[-1] * math.prod(dims[axis + 1 :]) for axis, size in enumerate(dims)
        ):
            return True
    return False


DEFECTS = (
    Defect(
        "gemm-post-op-tail",
        "wrong",
        "after a wide GEMM, a binary post-op may lose the columns after the last whole vector",
        "use a multiple of 8 columns",
        When(Weighted, _loses_tail_mask, ops="matmul|inner_product_forward", kernels=GEMM_KERNEL, cpus=AVX2),
    ),
    Defect(
        "inner-product-backward-column-major",
        "crash",
        "the backward GEMM inner product mixes up its sizes if src is column-major, and fails or reads out of bounds",
        "give src the layout ab",
        When(InnerProduct, _transposes_gradient_wrongly, ops=BACKWARD, kernels=GEMM_KERNEL, since=(2, 5)),
        _faults=("error",),
    ),
    Defect(
        "inner-product-broadcast",
        "crash",
        "an inner product divides by the strides of src's features, which may be 0",
        "pass a dense copy",
        When(InnerProduct, _divides_by_stride_0),
        _faults=("SIGFPE",),
        kind="undocumented",
        basis="the guide describes no layout in which elements share an address",
    ),
    Defect(
        "inner-product-column-major",
        "wrong",
        "the GEMM inner product takes a column-major src, or its gradient, for a row-major one",
        "give src the layout ab",
        When(
            InnerProduct, lambda p: _has_column_major_src(p) and p.src.dims[0] > 1, kernels=GEMM_KERNEL, before=(2, 5)
        ),
    ),
    Defect(
        "inner-product-feature-order",
        "wrong",
        "an inner product on matmul pairs a channels-last src with channels-first weights",
        "give the weights the channels-last layout of src",
        When(InnerProduct, _mixes_feature_orders, ops=FORWARD, kernels="^gemm:|^brg_matmul", since=(3, 12)),
    ),
    Defect(
        "matmul-column-gaps",
        "wrong",
        "int8 GEMM matmul writes a dst of one column densely, whatever the stride of its rows",
        "give dst a dense layout",
        When(Matmul, _has_gaps_in_one_column, kernels="^gemm:jit$", since=(3, 7)),
        _faults=("write between elements",),
    ),
    Defect(
        "matmul-empty-batch",
        "crash",
        "a matmul with a batch, int8, a bias or attributes divides by zero when its result is empty",
        "skip the call",
        When(Matmul, _divides_by_empty_result, before=(3,)),
        _faults=("SIGFPE",),
    ),
    Defect(
        "matmul-empty-sum",
        "wrong",
        "matmul leaves dst as it was when K is 0",
        "skip the call, and fill dst with the bias or with 0",
        When(
            Matmul,
            lambda p: p.src.dims[-1] == 0 and 0 not in p.dst.dims and (runs_on_gemm(p) or p.library.version >= (3,)),
        ),
        kind="undocumented",
        basis="the API reference defines no result for weights with a dimension of 0",
    ),
    Defect(
        "matmul-post-op-layout",
        "wrong",
        "matmul's fast kernels may read a post-op's tensor as if it had the layout of dst, gaps included",
        "give dst and the tensor dense layouts with one order of axes",
        When(Matmul, _misreads_operand, kernels=f"{GEMM_KERNEL}|brg"),
    ),
    Defect(
        "matmul-run-time-depth",
        "crash",
        "a batched GEMM matmul sizes its sums for one matrix, then adds up all, if only K is left to run time",
        "give K, or leave M to run time too",
        When(Matmul, _outgrows_buffer_of_sums, kernels=GEMM_KERNEL, before=(2, 7, 3)),
        _faults=("write out of bounds",),
    ),
    Defect(
        "matmul-run-time-post-op",
        "crash",
        "GEMM matmul finds its place in a post-op's tensor by sizes of dst that were left to run time",
        "leave only the first size of dst to run time, or run the post-op as a primitive of its own",
        When(Matmul, _finds_operand_by_late_size, kernels=GEMM_KERNEL, since=(3, 12)),
        _faults=("SIGSEGV", *wrong_values("dst")),
    ),
    Defect(
        "matmul-zero-point-range",
        "wrong",
        "GEMM matmul takes a u8 src for s8 where the weights' zero point meets it, if a zero point is out of range",
        "keep each zero point within its tensor's data type",
        When(Matmul, _sums_src_as_signed, kernels=GEMM_KERNEL, since=(2, 5), before=(3, 2)),
    ),
    Defect(
        "matmul-batch-long-sum",
        "wrong",
        "AVX-512 matmul mixes up the matrices of a batch when its spare threads share a K of 20,000 or more",
        "multiply one matrix at a time, or use no more threads than there are matrices",
        When(Matmul, _splits_long_sum, kernels=f"brg.*({AVX512_KERNEL})", since=(3, 4)),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "matmul-batch-stride-ratio",
        "crash",
        "matmul takes its matrices for evenly spaced if the ratio of two batch strides equals the batch's size",
        "use row-major layouts, or oneDNN 3.13",
        When(Matmul, _takes_batch_for_evenly_spaced, kernels="brg", cpus=X86, since=(3, 6), before=(3, 13)),
        _faults=("SIGSEGV", "write between elements", "write out of bounds", *wrong_values("dst")),
    ),
    Defect(
        "matmul-batch-transposed-sum",
        "wrong",
        "AVX-512 matmul mixes up the matrices of a batch when its spare threads share a transposed src's long K",
        "make src row-major, or use no more threads than there are matrices",
        When(Matmul, _splits_transposed_sum, kernels=f"brg.*({AVX512_KERNEL})", since=(2, 5), before=(3, 2, 1)),
        _faults=wrong_values("dst"),
    ),
    Defect(
        "matmul-one-row-stride",
        "crash",
        "GEMM matmul fails if dst has one row, whose stride is shorter than the row",
        "give dst a row-major layout",
        When(Matmul, _has_short_row_stride, kernels=GEMM_KERNEL, before=(3, 13)),
        _faults=("error", *wrong_values("dst", kinds=("unwritten", "unwritten or NaN"))),  # 2.x reports no error
    ),
    Defect(
        "matmul-permuted-post-op",
        "crash",
        "matmul's fast kernels read outside a post-op's broadcast tensor if dst has an order such as acbd",
        "give dst a row-major layout",
        When(Matmul, _cannot_place_operand, kernels=f"{GEMM_KERNEL}|brg"),
        _faults=("SIGSEGV", *wrong_values("dst")),
    ),
    Defect(
        "matmul-unit-batch-weights",
        "wrong",
        "matmul misreads weights in the order acbd if their first axis has size 1 and a short stride",
        "describe the weights by a format tag",
        When(Matmul, _steps_by_unit_batch, kernels="brg", since=(3, 3)),
        _faults=wrong_values("dst"),
    ),
)
