"""The known defects of eltwise, binary and PReLU."""

import math
from functools import partial

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.problems import Binary, Eltwise, Prelu
from dnnl_ffi.conformance.families.family import Arrays, Outputs
from dnnl_ffi.conformance.families.shared import models
from dnnl_ffi.conformance.families.shared.addresses import offsets, read_at
from dnnl_ffi.conformance.families.shared.draws import Fields, binary, eltwise
from dnnl_ffi.conformance.families.shared.models import Failure, allowing, either, unwritten
from dnnl_ffi.conformance.families.shared.witness import Cpu, Witness, bf16, f32, s8, u8, witness
from dnnl_ffi.defects._conditions import is_int8, vector_width
from dnnl_ffi.defects._elementwise import innermost_run, row_copies, unrolled


def _only_five_axes(failure: Failure[Eltwise]) -> Outputs:
    """The kernel loops over the first two axes and the last three, but with the strides of the first five."""
    src = failure.problem.chosen["src"]
    counts = np.indices((*src.dims[:2], *src.dims[-3:]), sparse=True)
    reached = sum(count * stride for count, stride in zip(counts, src.strides, strict=False))
    return unwritten(failure, ~np.isin(offsets(src), reached))


def _at_least_one(failure: Failure[Binary]) -> Outputs:
    right = failure.expected()
    return allowing(right, right["dst"].values - right["dst"].error < 1, 1)


def _first_always_selected(failure: Failure[Binary]) -> Outputs:
    return failure.expected(src2=np.ones_like(failure.inputs["src2"]))


def _iteration_starts(positions: Array, run: int, vector: int) -> Array:
    """For each position in a run of `run` elements, where the loop iteration that handles it starts."""
    step = unrolled(vector)
    return np.asarray(positions - positions % np.where(positions < run - run % step, step, vector))


def _last_channels_spoiled(failure: Failure[Binary]) -> Outputs:
    """The kernel assumes that a block is one vector wide. In what it takes for an image's last block, it skips or
    clears elements, even before a Sum reads them, and loses its place in src1. It then runs on into the next image."""
    dst, vector, src1 = failure.problem.chosen["dst"], vector_width(failure.problem), failure.inputs["src1"]
    image, pixels = math.prod(dst.padded_dims[1:]), math.prod(dst.dims[2:])
    run, (images, within) = vector * pixels, np.divmod(offsets(dst), image)
    positions = within - (dst.padded_dims[1] - 1) // vector * run
    starts = _iteration_starts(positions, run, vector)
    astray = offsets(dst) - _iteration_starts(np.maximum(starts - 1, 0), run, vector)
    result, old = failure.expected(), failure.old_values("dst")
    for read in src1, read_at(astray, failure.problem.chosen["src1"], src1):
        for summed in old, np.zeros(dst.dims):
            result = either(result, failure.expected(src1=read, dst=summed), positions >= 0)
    result = allowing(allowing(result, positions >= 0, 0), positions >= 0, old)
    return allowing(result, (images > 0) & (positions + image < run + dst.padded_dims[1] - dst.dims[1]))  # a race


def _last_block(failure: Failure[Binary]) -> Array:
    dst = failure.problem.chosen["dst"]
    return np.asarray(failure.indices(1) >= dst.padded_dims[1] - dst.inner_blocks[0][1])


def _last_block_unwritten(failure: Failure[Binary]) -> Outputs:
    return unwritten(failure, _last_block(failure))


def _last_block_cleared(failure: Failure[Binary]) -> Outputs:
    return allowing(failure.expected(), _last_block(failure), 0)


def _first_vectors_stale(failure: Failure[Binary]) -> Outputs:
    """A thread's first vector is whatever a register held. Threads take rows in groups of a vector's width."""
    dst, vector = failure.problem.chosen["dst"], vector_width(failure.problem)
    return allowing(failure.expected(), offsets(dst) % dst.strides[0] % (vector * innermost_run(dst)) < vector)


def _copied_rows(failure: Failure[Binary]) -> Arrays:
    """The kernel's copies of the rows that post-ops read, after all have been written to the scratchpad."""
    lengths = row_copies(failure.problem)
    scratch, start, copies = np.zeros(8 * sum(lengths.values()), np.uint8), 0, {}
    for rank, (role, desc) in enumerate(failure.operands().items()):
        if length := lengths.get(int(role.removeprefix("post_op_"))):
            copies[role] = np.ndarray(length, dtype_of(desc.data_type), scratch.data, start)
            copies[role][:] = np.resize(failure.inputs[role], length)
            start += lengths.get(rank, 0) * copies[role].itemsize
    return copies


def _rows_misread(failure: Failure[Binary]) -> Outputs:
    """A vector reads along the post-op's row even if it holds channels. In a blocked layout it steps by blocks."""
    dst, src1 = failure.problem.chosen["dst"], failure.problem.src1.dims
    block = dst.inner_blocks[0][1] if dst.inner_blocks else 1
    vector = block if block > 1 else vector_width(failure.problem)
    by_pixel = src1[1] < dst.dims[1] and max(src1[2:]) > 1  # then src1 sets the length of the kernel's runs
    run = dst.dims[1] if dst.strides[1] == 1 else block * math.prod((src1 if by_pixel else dst.dims)[2:])
    positions = offsets(dst) % run
    lanes, starts = positions % vector, _iteration_starts(positions, run, vector)
    firsts, later = offsets(dst) - lanes, (positions - starts) // vector
    if is_int8(dst):  # each vector's division leaves its remainder in the register that held the iteration's start
        remainders = (starts + vector * later * (later - 1) // 2) % dst.strides[-1]
        firsts = firsts + np.where(later > 0, remainders - starts, 0)
    wanted = firsts % dst.strides[-2] // dst.strides[-1] * block + lanes
    read = {role: np.append(copy, np.nan).take(wanted, mode="clip") for role, copy in _copied_rows(failure).items()}
    return models.post_ops_read(failure, read)


def _tail_ignores_padding(failure: Failure[Prelu]) -> Outputs:
    """The last vector is only as long as it would be without padding. Each thread clears padding after its first."""
    src, vector = failure.problem.chosen["src"], vector_width(failure.problem)
    tail, padded = math.prod(src.dims) % vector, src._padded_elements
    outputs = unwritten(failure, offsets(src) >= padded - padded % vector + tail)
    return allowing(outputs, (offsets(src) - tail) % vector < src.padded_dims[1] - src.dims[1], 0)


def _gradients_assumed_like_data(failure: Failure[Prelu]) -> Outputs:
    """The kernel uses src's layout for its gradient and dst's, and one layout for the weights and their gradient."""
    problem = failure.problem
    src, weights = problem.src, problem.chosen["weights" if "ref" in problem.implementation else "diff_weights"]
    return models.assumed_layouts(
        failure, {"diff_src": src, "diff_dst": src, "weights": weights, "diff_weights": weights}
    )


def _binary(algorithm: str, tensor: Tensor, *post_ops: Fields, **fields: object) -> Witness:
    return witness("Binary", *post_ops, algorithm=algorithm, **{"src0": tensor, "src1": tensor} | fields)


_eltwise = partial(witness, "EltwiseForward")
_prelu = partial(witness, "PreluForward")
_prelu_backward = partial(_prelu, backward="PreluBackward")
_COLUMN_MAJOR = f32((5, 7), "ba")

WITNESSES = {
    "binary-16-bit-blocks-of-4": _binary("add", bf16((1, 8, 3), "aBc4b"), cpus=Cpu.AVX512),
    "binary-column-major-post-op": _binary("add", _COLUMN_MAJOR, binary("add", (1, 7)), model=unwritten),
    "binary-division-padding": _binary("div", s8((1, 9, 3), "aBc8b"), dst=s8((1, 9, 3), "aBc8b")),
    "binary-in-place-padding": _binary(
        "le", f32((2, 7, 3), "aBc8b"), in_place={"dst": "src0"}, model=_last_block_unwritten, cpus=Cpu.AVX2
    ),
    "binary-int8-tail": _binary("add", f32((1, 9, 3), "aBc8b"), eltwise("relu", 0, 0), dst=s8((1, 9, 3), "aBc8b")),
    "binary-last-axis-post-op": _binary("add", f32((2, 8, 3), "acb"), binary("add", (1, 1, 3)), model=_rows_misread),
    "binary-mixed-layouts": _binary(
        "mul", u8((2, 31, 18), "abc"), src1=f32((2, 31, 18), "acb"), model=_first_vectors_stale
    ),
    "binary-mixed-layouts-post-op": _binary(
        "add", f32((2, 3, 8)), binary("add", (1, 1, 8)), src1=f32((2, 3, 8), "acb")
    ),
    "binary-narrow-block": _binary("le", f32((1, 11, 3), "aBc4b"), model=_last_channels_spoiled),
    "binary-single-image-stride": _binary("add", f32((1, 8, 8, 8)), src1=f32((1, 8, 8, 8), (2048, 64, 8, 1))),
    "binary-sse41-tail": _binary("le", f32((1, 11, 3), "aBc4b"), model=_last_block_cleared, isa="sse41"),
    "binary-two-row-post-ops": _binary(
        "add",
        f32((2, 3, 8)),
        eltwise("abs", 0, 0),
        binary("add", (1, 1, 8)),
        binary("mul", (1, 1, 8)),
        model=_rows_misread,
    ),
    "binary-u8-comparison": _binary(
        "add", u8((2, 9, 4), "acb"), binary("eq", (1, 9, 1)), model=_at_least_one, cpus=Cpu.AVX2
    ),
    "binary-unit-strides": _binary("add", f32((2, 8, 1, 8), "acdb"), src0=f32((2, 8, 1, 8), (64, 1, 512, 8))),
    "binary-vector-stride": _binary("add", f32((1,)), src1=f32((1,), (4,))),
    "binary-wide-block-padding": _binary("le", f32((2, 7, 3), "aBc16b"), model=_last_channels_spoiled, cpus=Cpu.AVX2),
    "eltwise-integer-padding": _eltwise(algorithm="linear", alpha=1, beta=2, src=s8((1, 7, 3), "aBc8b")),
    "eltwise-many-dims": _eltwise(algorithm="abs", src=f32((2,) * 6, (64, 32, 16, 8, 4, 2)), model=_only_five_axes),
    "eltwise-vector-post-op": _eltwise(binary("add", (9,)), algorithm="abs", src=f32((9,)), model=unwritten),
    "prelu-backward-empty": _prelu_backward(src=f32((0, 2)), weights=f32((0, 1))),
    "prelu-backward-layout": _prelu_backward(
        src=f32((5, 7)),
        weights=_COLUMN_MAJOR,
        backward_tensors={"diff_weights": f32((5, 7))},
        model=_gradients_assumed_like_data,
    ),
    "prelu-backward-unwritten": _prelu_backward(src=f32((2, 3, 4, 5)), weights=f32((1, 3, 4, 1)), model=unwritten),
    "prelu-narrow-block": _prelu(
        src=f32((1, 3, 3), "aBc4b"), weights=f32((1, 3, 3), "aBc4b"), model=_tail_ignores_padding
    ),
    "prelu-one-element-stride": _prelu_backward(src=f32((1, 1), (4, 4)), weights=f32((1, 1))),
    "prelu-weights-register": _prelu(src=f32((1, 40, 2), "acb"), weights=s8((1, 40, 1), "acb"), cpus=Cpu.AVX2),
    "sve-binary-select": _binary("select", f32((20,)), src2=s8((20,)), model=_first_always_selected, cpus=Cpu.SVE),
}
