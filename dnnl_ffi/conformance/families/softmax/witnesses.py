"""The known defects of softmax."""

import math

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.problems import Softmax
from dnnl_ffi.conformance.families.family import EPSILON_16_BIT, Expected, Outputs
from dnnl_ffi.conformance.families.shared import models
from dnnl_ffi.conformance.families.shared.addresses import offsets
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded
from dnnl_ffi.conformance.families.shared.draws import Fields, binary, eltwise
from dnnl_ffi.conformance.families.shared.formulas import exp
from dnnl_ffi.conformance.families.shared.models import Failure, allowing, either, unwritten
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, expect, expect_dst
from dnnl_ffi.conformance.families.shared.witness import Cpu, Witness, bf16, f32, s8, u8, witness
from dnnl_ffi.conformance.families.softmax.reference import softmax
from dnnl_ffi.defects._conditions import is_int8, vector_width
from dnnl_ffi.defects._normalization import softmax_run


def _first_vector_repeated(failure: Failure[Softmax]) -> Outputs:
    lanes = failure.indices(failure.problem.axis) % vector_width(failure.problem)
    return models.post_ops_read_along(failure, -1, lanes)


def _lanes_taken_for_channels(failure: Failure[Softmax]) -> Outputs:
    """A vector along dst's innermost axis reads the post-op's values for its own channel and the following ones."""
    problem = failure.problem
    lanes = failure.indices(0 if problem.axis == 1 else problem.axis) % vector_width(problem)
    return models.post_ops_read_along(failure, 1, failure.indices(1) + lanes)


def _tail_unfinished(failure: Failure[Softmax]) -> Outputs:
    """The last, partial vector is unwritten, cleared, or left as the previous pass wrote it.

    In an 8-bit dst it comes from unwritten scratch memory, and so may be anything.
    """
    problem, src = failure.problem, failure.inputs["src"]
    dst, run = problem.chosen["dst"], softmax_run(problem)
    tail = (failure.indices(1) if dst.inner_blocks else offsets(dst) % run) >= run - run % 8
    shifted = Bounded(src) - src.max(problem.axis, keepdims=True)
    left = shifted if problem.algorithm == "softmax_log" else exp(shifted)
    outputs = either(failure.expected(), {"dst": Expected(left.value, left.error)}, tail)
    return allowing(outputs, tail, None if is_int8(dst) else 0 if dst.inner_blocks else failure.old_values("dst"))


def _rows_by_another_stride(failure: Failure[Softmax]) -> Outputs:
    """The kernel steps from row to row by the stride of the axis before. If rows then overlap, threads race."""
    dst, axis = failure.problem.chosen["dst"], failure.problem.axis
    length, stride = dst.dims[axis], dst.strides[axis - 1]
    reached = np.isin(offsets(dst), np.arange(math.prod(dst.dims) // length)[:, None] * stride + np.arange(length))
    return allowing(unwritten(failure, ~reached), reached & (stride < length))


def _runs_into_next_image(failure: Failure[Softmax]) -> Outputs:
    """The sum takes in the padding and the next image's first channels, which two threads then write.

    After the last image it reads memory outside the tensor, for which NaN stands.
    """
    problem, src = failure.problem, failure.inputs["src"]
    if problem.prop_kind == "backward":  # not modelled, since no suite has such a case
        return failure.expected()
    dst, step = problem.chosen["dst"], 4 * vector_width(problem)
    padding = dst.padded_dims[1] - dst.dims[1]
    following = np.concatenate([src[1:], np.full_like(src[:1], np.nan)])[:, : step - padding]
    longer = np.concatenate([src, np.zeros_like(src[:, :padding]), following], 1)
    result = softmax(Bounded(longer), 1, problem.algorithm == "softmax_log").rearranged(lambda x: x[:, : dst.dims[1]])
    return allowing({"dst": expect(result, dst)}, (failure.indices(0) > 0) & (failure.indices(1) < step))


def _only_whole_strides_written(failure: Failure[Softmax]) -> Outputs:
    dst = failure.problem.chosen["dst"]
    size = math.prod(dst.dims)
    return unwritten(failure, offsets(dst) >= size - size % dst.strides[failure.problem.axis])


def _diff_src_assumed_like_dst(failure: Failure[Softmax]) -> Outputs:
    descs = failure.problem.chosen
    return models.assumed_layouts(failure, {"diff_src": descs["diff_src"]._like(descs["dst"].layout)})


def _at_most_127(failure: Failure[Softmax]) -> Outputs:
    dst = failure.expected()["dst"]
    return {"dst": dst._replace(values=np.minimum(dst.values, 127))}


def _kept_in_dst(failure: Failure[Softmax]) -> Outputs:
    """Each value is rounded once more, as it waits in dst for the sum of its row."""
    problem, inputs = failure.problem, failure.inputs
    result = softmax(dequantized(problem, inputs, "src"), problem.axis, problem.algorithm == "softmax_log")
    return expect_dst(problem, inputs, result.rounded(EPSILON_16_BIT[problem.dst.data_type] / ULP))


def _softmax(src: Tensor, axis: int, *post_ops: Fields, **fields: object) -> Witness:
    return witness("SoftmaxForward", *post_ops, src=src, axis=axis, **fields)


def _backward(src: Tensor, diff_src: Tensor, **fields: object) -> Witness:
    return _softmax(src, 1, backward="SoftmaxBackward", backward_tensors={"diff_src": diff_src}, **fields)


WITNESSES = {
    "softmax-16-bit-post-op": _softmax(
        bf16((8, 67)), 1, eltwise("linear", 1, 6), algorithm="log", fill="real", model=_kept_in_dst, cpus=Cpu.AVX512
    ),
    "softmax-backward-layout": _backward(f32((3, 4)), f32((3, 4), "ba"), model=_diff_src_assumed_like_dst),
    "softmax-backward-padding": _backward(f32((1, 3, 8), "aBc16b"), f32((1, 3, 8))),
    "softmax-channel-post-op": _softmax(f32((2, 7, 3)), 2, binary("add", (1, 7, 1)), model=_lanes_taken_for_channels),
    "softmax-column-major-post-op": _softmax(
        f32((3, 16), "ba"), 1, binary("add", (1, 16), "f32", "ba"), model=_lanes_taken_for_channels
    ),
    "softmax-comparison-tail": _softmax(f32((2, 19)), 1, binary("ge", (1, 19)), model=_tail_unfinished, cpus=Cpu.AVX2),
    "softmax-int8-padding": _softmax(s8((1, 19, 2), "aBc16b"), 1, cpus=Cpu.AVX512),
    "softmax-one-row-post-op": _softmax(f32((1, 32), "ba"), 1, binary("add", (1, 32)), model=_first_vector_repeated),
    "softmax-padded-loop": _softmax(f32((3, 127, 1), "aBc8b"), 1, model=_runs_into_next_image),
    "softmax-row-stride": _softmax(f32((5, 1, 9), "acb"), 2, model=_rows_by_another_stride),
    "softmax-sse41-padding": _softmax(f32((2, 9, 3), "aBc4b"), 1),
    "softmax-unit-axis": _softmax(f32((1, 8), (9, 1)), 0, model=_only_whole_strides_written),
    "sve-softmax-padding": _softmax(
        f32((2, 3, 4), "aBc8b"), 1, dst=s8((2, 3, 4), "aBc8b"), cpus=Cpu.SVE_256 | Cpu.SVE_512
    ),
    "sve-softmax-u8": _softmax(
        f32((4, 3)), 1, dst=u8((4, 3)), scales={"dst": 1 / 256}, model=_at_most_127, cpus=Cpu.SVE
    ),
}
