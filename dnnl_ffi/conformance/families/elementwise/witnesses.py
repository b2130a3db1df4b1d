"""Known defects of eltwise, binary operations and PReLU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import (
    WRONG_DST,
    Model,
    Outputs,
    addressing,
    allowing,
    along,
    binary_with,
    either,
    eltwise,
    found_at,
    held,
    misreading,
    operands,
    places,
    unwritten,
    witness,
)
from dnnl_ffi.defects._conditions import is_int8, vector_width
from dnnl_ffi.defects._elementwise import innermost_run, row_copies, unrolled


def _five_axes(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The kernel counts through the first two axes and the last three, and steps as along the first five."""
    src = problem.chosen["src"]
    counts = np.indices((*src.dims[:2], *src.dims[-3:]), sparse=True)
    reached = sum(count * stride for count, stride in zip(counts, src.strides, strict=False))
    return unwritten(reference, problem, inputs, ~np.isin(places(src), reached))


def _at_least_one(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    right = reference(problem, inputs)
    return allowing(right, right["dst"].values - right["dst"].error < 1, 1)


def _loop_starts(positions: Array, run: int, vector: int) -> Array:
    """For each position in a `run` of elements, where the turn of the kernel's loop starts that takes it."""
    turn = unrolled(vector)
    return np.asarray(positions - positions % np.where(positions < run - run % turn, turn, vector))


def _last_channels(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The kernel takes blocks for one vector wide. In the run that it takes for an image's last block it skips or
    clears elements, also before a Sum reads them, and loses its place in src1. It goes on into the next image."""
    dst, vector = problem.chosen["dst"], vector_width(problem)
    image, pixels = math.prod(dst.padded_dims[1:]), math.prod(dst.dims[2:])
    run, (images, within) = vector * pixels, np.divmod(places(dst), image)
    positions = within - (dst.padded_dims[1] - 1) // vector * run
    starts = _loop_starts(positions, run, vector)
    astray = places(dst) - _loop_starts(np.maximum(starts - 1, 0), run, vector)
    result, before = reference(problem, inputs), held(problem, inputs)["dst"]
    for src1 in inputs["src1"], found_at(astray, problem.chosen["src1"], inputs["src1"]):
        for summed in before, np.zeros(dst.dims):
            result = either(result, reference(problem, inputs | {"src1": src1, "dst": summed}), positions >= 0)
    result = allowing(allowing(result, positions >= 0, 0), positions >= 0, before)
    return allowing(result, (images > 0) & (positions + image < run + dst.padded_dims[1] - dst.dims[1]))  # a race


def _last_block(problem: Problem) -> Array:
    dst = problem.chosen["dst"]
    return np.asarray(along(problem, 1) >= dst.padded_dims[1] - dst.inner_blocks[0][1])


def _last_block_unwritten(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return unwritten(reference, problem, inputs, _last_block(problem))


def _last_block_cleared(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return allowing(reference(problem, inputs), _last_block(problem), 0)


def _first_vectors_stale(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """They are what a register held. Threads share out an image's rows, a vector's width of them at a time."""
    dst, vector = problem.chosen["dst"], vector_width(problem)
    return allowing(reference(problem, inputs), places(dst) % dst.strides[0] % (vector * innermost_run(dst)) < vector)


def _copied_rows(problem: Problem, inputs: Arrays) -> Arrays:
    """The copies of post-ops' rows, as they are once all have been written to the scratchpad."""
    lengths, descs = row_copies(problem), operands(problem)
    scratch, start, copies = np.zeros(8 * sum(lengths.values()), np.uint8), 0, {}
    for rank, (role, desc) in enumerate(descs.items()):
        if length := lengths.get(int(role.removeprefix("post_op_"))):
            copies[role] = np.ndarray(length, dtype_of(desc.data_type), scratch.data, start)
            copies[role][:] = np.resize(inputs[role], length)
            start += lengths.get(rank, 0) * copies[role].itemsize
    return copies


def _rows_misread(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """A vector reads neighbours in the row even if it holds channels, and in a blocked layout steps by blocks."""
    dst, src1 = problem.chosen["dst"], problem.src1.dims
    block = dst.inner_blocks[0][1] if dst.inner_blocks else 1
    vector = block if block > 1 else vector_width(problem)
    by_pixel = src1[1] < dst.dims[1] and max(src1[2:]) > 1  # then src1 sets the length of the kernel's runs
    run = dst.dims[1] if dst.strides[1] == 1 else block * math.prod((src1 if by_pixel else dst.dims)[2:])
    positions = places(dst) % run
    lanes, starts = positions % vector, _loop_starts(positions, run, vector)
    firsts, later = places(dst) - lanes, (positions - starts) // vector
    if is_int8(dst):  # each vector's division leaves its remainder in the register that held the loop's start
        remainders = (starts + vector * later * (later - 1) // 2) % dst.strides[-1]
        firsts = firsts + np.where(later > 0, remainders - starts, 0)
    wanted = firsts % dst.strides[-2] // dst.strides[-1] * block + lanes
    copies = _copied_rows(problem, inputs)
    read = {role: np.append(copy, np.nan).take(wanted, mode="clip") for role, copy in copies.items()}
    return misreading(reference, problem, inputs, read)


def _tail_of_unpadded(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The last vector is as long as if there were no padding, and as much is cleared after each thread's first."""
    src, vector = problem.chosen["src"], vector_width(problem)
    tail, padded = math.prod(src.dims) % vector, src._padded_elements
    outputs = unwritten(reference, problem, inputs, places(src) >= padded - padded % vector + tail)
    return allowing(outputs, (places(src) - tail) % vector < src.padded_dims[1] - src.dims[1], 0)


def _one_layout(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    weights = problem.chosen["weights" if "ref" in problem.implementation else "diff_weights"]
    assumed = dict.fromkeys(["diff_src", "diff_dst"], problem.src) | dict.fromkeys(["weights", "diff_weights"], weights)
    return addressing(reference, problem, inputs, assumed)


def _binary(algorithm: str, tensor: Tensor, *post_ops: dict[str, Any], **fields: Any) -> Case:
    return witness("Binary", *post_ops, algorithm=algorithm, **{"src0": tensor, "src1": tensor} | fields)


def _prelu_backward(src: Tensor, weights: Tensor, **gradients: Tensor) -> Case:
    return witness("PreluForward", src=src, weights=weights, backward="PreluBackward", backward_tensors=gradients)


_COLUMNS = Tensor((5, 7), "f32", "ba")

MODELS: dict[str, Model] = {
    "binary-column-major-post-op": unwritten,
    "binary-in-place-padding": _last_block_unwritten,
    "binary-last-axis-post-op": _rows_misread,
    "binary-mixed-layouts": _first_vectors_stale,
    "binary-narrow-block": _last_channels,
    "binary-sse41-tail": _last_block_cleared,
    "binary-two-row-post-ops": _rows_misread,
    "binary-u8-comparison": _at_least_one,
    "binary-wide-block-padding": _last_channels,
    "eltwise-many-dims": _five_axes,
    "eltwise-vector-post-op": unwritten,
    "prelu-backward-layout": _one_layout,
    "prelu-backward-unwritten": unwritten,
    "prelu-narrow-block": _tail_of_unpadded,
}

SIGNALS = {
    "binary-16-bit-blocks-of-4": (*WRONG_DST, "write out of bounds", "dirty padding"),
    "binary-division-padding": ("dirty padding",),
    "binary-int8-tail": ("SIGSEGV",),
    "binary-mixed-layouts-post-op": ("SIGSEGV",),
    "binary-narrow-block": ("dirty padding", "write out of bounds"),
    "binary-sse41-tail": ("dirty padding",),
    "binary-wide-block-padding": ("dirty padding", "write out of bounds"),
    "eltwise-integer-padding": ("dirty padding",),
    "eltwise-many-dims": ("write out of bounds", "write between elements"),
    "prelu-backward-empty": ("SIGFPE",),
    "prelu-backward-layout": ("write out of bounds", "write between elements"),
    "prelu-narrow-block": ("dirty padding", "write out of bounds"),
    "prelu-weights-register": ("SIGILL",),
}

WITNESSES = {
    "binary-16-bit-blocks-of-4": witness(
        "Binary", algorithm="add", src0=Tensor((1, 8, 3), "bf16", "aBc4b"), src1=Tensor((1, 8, 3), "bf16", "aBc4b")
    ),
    "binary-column-major-post-op": _binary("add", _COLUMNS, binary_with("add", (1, 7))),
    "binary-division-padding": _binary("div", Tensor((1, 9, 3), "s8", "aBc8b"), dst=Tensor((1, 9, 3), "s8", "aBc8b")),
    "binary-in-place-padding": _binary("le", Tensor((2, 7, 3), "f32", "aBc8b"), in_place={"dst": "src0"}),
    "binary-int8-tail": _binary(
        "add", Tensor((1, 9, 3), "f32", "aBc8b"), eltwise("relu", 0, 0), dst=Tensor((1, 9, 3), "s8", "aBc8b")
    ),
    "binary-last-axis-post-op": _binary("add", Tensor((2, 8, 3), "f32", "acb"), binary_with("add", (1, 1, 3))),
    "binary-mixed-layouts": _binary("mul", Tensor((2, 31, 18), "u8", "abc"), src1=Tensor((2, 31, 18), "f32", "acb")),
    "binary-mixed-layouts-post-op": _binary(
        "add", Tensor((2, 3, 8)), binary_with("add", (1, 1, 8)), src1=Tensor((2, 3, 8), "f32", "acb")
    ),
    "binary-narrow-block": _binary("le", Tensor((1, 11, 3), "f32", "aBc4b")),
    "binary-sse41-tail": _binary("le", Tensor((1, 11, 3), "f32", "aBc4b")),
    "binary-two-row-post-ops": _binary(
        "add", Tensor((2, 3, 8)), eltwise("abs", 0, 0), binary_with("add", (1, 1, 8)), binary_with("mul", (1, 1, 8))
    ),
    "binary-u8-comparison": _binary("add", Tensor((2, 9, 4), "u8", "acb"), binary_with("eq", (1, 9, 1))),
    "binary-wide-block-padding": _binary("le", Tensor((2, 7, 3), "f32", "aBc16b")),
    "eltwise-integer-padding": witness(
        "EltwiseForward", algorithm="linear", alpha=1, beta=2, src=Tensor((1, 7, 3), "s8", "aBc8b")
    ),
    "eltwise-many-dims": witness("EltwiseForward", algorithm="abs", src=Tensor((2,) * 6, "f32", (64, 32, 16, 8, 4, 2))),
    "eltwise-vector-post-op": witness("EltwiseForward", binary_with("add", (9,)), algorithm="abs", src=Tensor((9,))),
    "prelu-backward-empty": _prelu_backward(Tensor((0, 2)), Tensor((0, 1))),
    "prelu-backward-layout": _prelu_backward(Tensor((5, 7)), _COLUMNS, diff_weights=Tensor((5, 7))),
    "prelu-backward-unwritten": _prelu_backward(Tensor((2, 3, 4, 5)), Tensor((1, 3, 4, 1))),
    "prelu-narrow-block": witness(
        "PreluForward", src=Tensor((1, 3, 3), "f32", "aBc4b"), weights=Tensor((1, 3, 3), "f32", "aBc4b")
    ),
    "prelu-weights-register": witness(
        "PreluForward", src=Tensor((1, 40, 2), "f32", "acb"), weights=Tensor((1, 40, 1), "s8", "acb")
    ),
}
