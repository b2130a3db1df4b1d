"""Known defects of the normalizations, LRN and softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.attributes import values_and_axes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Expected, Reference
from dnnl_ffi.conformance.families.normalization.reference import softmax, standardize, statistics
from dnnl_ffi.conformance.families.shared.bounded import Bounded
from dnnl_ffi.conformance.families.shared.formulas import exp, sqrt
from dnnl_ffi.conformance.families.shared.models import (
    Model,
    Outputs,
    addressing,
    allowing,
    along,
    binary_with,
    dst_taken_for_row_major,
    either,
    held,
    misreading_along,
    places,
    strides_in,
    unwritten,
    with_attributes,
    witness,
    wrong_values,
)
from dnnl_ffi.conformance.families.shared.post_ops import expect
from dnnl_ffi.defects._conditions import is_int8, vector_width
from dnnl_ffi.defects._normalization import softmax_run


def _data(problem: Problem) -> dict[str, MemoryDesc]:
    """The tensors of src's size."""
    return {role: desc for role, desc in problem.chosen.items() if role.removeprefix("diff_") in ("src", "dst")}


def _laid_out_as_src(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    layout = problem.chosen["src"].layout
    return addressing(reference, problem, inputs, {role: desc._like(layout) for role, desc in _data(problem).items()})


def _rows_packed(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    src = problem.chosen["src"]
    order = [*(axis for axis in src._order if axis < len(src.dims) - 1), len(src.dims) - 1]
    strides = strides_in(order, src.dims)
    return addressing(reference, problem, inputs, {role: desc._like(strides) for role, desc in _data(problem).items()})


def _channels_twice(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    layout, dims = "abc" if "ncsp" in problem.implementation else "acb", (*problem.src.dims, problem.src.dims[1])
    assumed = {role: desc._like(layout, dims=dims) for role, desc in _data(problem).items()}
    return addressing(reference, problem, inputs, assumed)


def _sums_over_channels(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """They are those of batch normalization, and are divided by the size of a group."""
    images, channels, *spatial = problem.src.dims
    x, dy = (
        Bounded(inputs[role].reshape(images, problem.groups, -1, math.prod(spatial))) for role in ("src", "diff_dst")
    )
    mean, variance = statistics(x, (2, 3))
    standard = standardize(x, mean, variance, problem.epsilon)
    sums = dy.sum((0, 3)) + standard * (dy * standard).sum((0, 3))
    scale = inputs.get("scale", np.ones(channels)).reshape(problem.groups, -1, 1)
    gradient = (dy - sums / x.value[0, 0].size) * scale / sqrt(variance + problem.epsilon)
    return reference(problem, inputs) | {"diff_src": expect(gradient, problem.diff_src)}


def _result_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    scales, chain = dict(problem.attributes.scales), problem.attributes.post_ops
    scaling = post_ops.Eltwise("linear", values_and_axes(scales.pop("src"))[0][0])
    later = {
        f"post_op_{index + 1}": inputs[role] for index in range(len(chain)) if (role := f"post_op_{index}") in inputs
    }
    return reference(with_attributes(problem, scales=scales, post_ops=[scaling, *chain]), inputs | later)


def _centred_gradient(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem.but(flags=[flag for flag in problem.flags if flag != "rms_norm"]), inputs)


def _first_vector_again(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    positions = along(problem, -1 if problem.axis is None else problem.axis)
    return misreading_along(-1, positions % vector_width(problem), reference, problem, inputs)


def _lanes_as_channels(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """A vector along dst's innermost axis reads the values for its own channel and the following ones."""
    lanes = along(problem, 0 if problem.axis == 1 else problem.axis) % vector_width(problem)
    return misreading_along(1, along(problem, 1) + lanes, reference, problem, inputs)


def _tail_unfinished(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """It is unwritten, cleared, or what the pass before left. An 8-bit one comes from unwritten scratch memory."""
    dst, run, src = problem.chosen["dst"], softmax_run(problem), inputs["src"]
    positions = along(problem, 1) if dst.inner_blocks else places(dst) % run
    tail = positions >= run - run % 8
    shifted = Bounded(src) - src.max(problem.axis, keepdims=True)
    left = shifted if problem.algorithm == "softmax_log" else exp(shifted)
    outputs = either(reference(problem, inputs), {"dst": Expected(left.value, left.error)}, tail)
    return allowing(outputs, tail, None if is_int8(dst) else 0 if dst.inner_blocks else held(problem, inputs)["dst"])


def _rows_by_another_stride(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Rows that overlap are written over each other, by threads that race."""
    dst = problem.chosen["dst"]
    length, stride = dst.dims[problem.axis], dst.strides[problem.axis - 1]
    reached = np.isin(places(dst), np.arange(math.prod(dst.dims) // length)[:, None] * stride + np.arange(length))
    return allowing(unwritten(reference, problem, inputs, ~reached), reached & (stride < length))


def _into_next_image(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The sum takes in the padding and the next image's first channels, which two threads then write.
    What follows the last image is not the case's."""
    if problem.prop_kind == "backward":  # no suite has such a case
        return reference(problem, inputs)
    src, desc = inputs["src"], problem.chosen["dst"]
    padding = desc.padded_dims[1] - desc.dims[1]
    turn = 4 * vector_width(problem)
    following = np.concatenate([src[1:], np.full_like(src[:1], np.nan)])[:, : turn - padding]
    longer = np.concatenate([src, np.zeros_like(src[:, :padding]), following], 1)
    result = softmax(Bounded(longer), 1, problem.algorithm == "softmax_log").moved(lambda x: x[:, : desc.dims[1]])
    return allowing({"dst": expect(result, desc)}, (along(problem, 0) > 0) & (along(problem, 1) < turn))


def _whole_strides_only(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    dst = problem.chosen["dst"]
    size = math.prod(dst.dims)
    return unwritten(reference, problem, inputs, places(dst) >= size - size % dst.strides[problem.axis])


def _diff_src_laid_out_as_dst(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    assumed = problem.chosen["diff_src"]._like(problem.chosen["dst"].layout)
    return addressing(reference, problem, inputs, {"diff_src": assumed})


def _softmax(src: Tensor, axis: int, *post_ops: dict[str, Any], **fields: Any) -> Case:
    return witness("SoftmaxForward", *post_ops, src=src, axis=axis, **fields)


MODELS: dict[str, Model] = {
    "group-normalization-2d": _channels_twice,
    "group-normalization-backward": _sums_over_channels,
    "layer-normalization-post-op-offset": dst_taken_for_row_major,
    "layer-normalization-row-post-op": _first_vector_again,
    "layer-normalization-strides": _rows_packed,
    "lrn-backward-layout": _laid_out_as_src,
    "normalization-src-scale": _result_scaled,
    "rms-norm-backward": _centred_gradient,
    "softmax-backward-layout": _diff_src_laid_out_as_dst,
    "softmax-channel-post-op": _lanes_as_channels,
    "softmax-column-major-post-op": _lanes_as_channels,
    "softmax-comparison-tail": _tail_unfinished,
    "softmax-one-row-post-op": _first_vector_again,
    "softmax-padded-loop": _into_next_image,
    "softmax-row-stride": _rows_by_another_stride,
    "softmax-unit-axis": _whole_strides_only,
}

SIGNALS = {
    "batch-normalization-gaps": ("write out of bounds",),
    "group-normalization-2d": ("write out of bounds",),
    "layer-normalization-row-post-op": ("SIGSEGV",),
    "layer-normalization-strides": ("write out of bounds", "write between elements"),
    "lrn-backward-channel-tail": wrong_values("diff_src"),
    "lrn-backward-layout": ("write out of bounds", "write between elements"),
    "lrn-backward-small-window": ("SIGSEGV",),
    "softmax-backward-layout": ("write between elements",),
    "softmax-backward-padding": ("write out of bounds",),
    "softmax-int8-padding": ("error",),
    "softmax-padded-loop": ("write out of bounds", "dirty padding", "SIGSEGV", "SIGABRT"),
    "softmax-row-stride": ("write out of bounds",),
    "softmax-sse41-padding": ("dirty padding",),
}

WITNESSES = {
    "batch-normalization-gaps": witness(
        "BatchNormalizationForward",
        src=Tensor((2, 2), "f32", (8, 2)),
        flags=["fuse_norm_relu"],
        prop_kind="forward_training",
    ),
    "group-normalization-2d": witness("GroupNormalizationForward", src=Tensor((8, 4)), groups=2),
    "group-normalization-backward": witness(
        "GroupNormalizationForward", src=Tensor((2, 4, 3)), groups=2, backward="GroupNormalizationBackward"
    ),
    "layer-normalization-post-op-offset": witness(
        "LayerNormalizationForward", binary_with("add", (1, 9, 1)), src=Tensor((2, 9, 4), "f32", "bac")
    ),
    "layer-normalization-row-post-op": witness(
        "LayerNormalizationForward", binary_with("add", (1, 1, 32)), src=Tensor((2, 9, 32), "f32", "bac")
    ),
    "layer-normalization-strides": witness("LayerNormalizationForward", src=Tensor((2, 4, 8), "f32", (40, 8, 1))),
    "lrn-backward-channel-tail": witness(
        "LrnForward", src=Tensor((1, 19, 2, 1), "f32", "acdb"), local_size=7, alpha=0.5, backward="LrnBackward"
    ),
    "lrn-backward-layout": witness(
        "LrnForward",
        src=Tensor((2, 8, 3), "f32", "acb"),
        local_size=3,
        backward="LrnBackward",
        backward_tensors=dict.fromkeys(["diff_src", "diff_dst"], Tensor((2, 8, 3))),
    ),
    "lrn-backward-small-window": witness(
        "LrnForward", src=Tensor((1, 16, 2, 2), "f32", "acdb"), local_size=1, backward="LrnBackward"
    ),
    "normalization-src-scale": witness("LayerNormalizationForward", src=Tensor((2, 8), "s8"), scales={"src": 2.0}),
    "rms-norm-backward": witness(
        "LayerNormalizationForward", src=Tensor((2, 3)), flags=["rms_norm"], backward="LayerNormalizationBackward"
    ),
    "softmax-backward-layout": _softmax(
        Tensor((3, 4)), 1, backward="SoftmaxBackward", backward_tensors={"diff_src": Tensor((3, 4), "f32", "ba")}
    ),
    "softmax-backward-padding": _softmax(
        Tensor((1, 3, 8), "f32", "aBc16b"),
        1,
        backward="SoftmaxBackward",
        backward_tensors={"diff_src": Tensor((1, 3, 8))},
    ),
    "softmax-channel-post-op": _softmax(Tensor((2, 7, 3)), 2, binary_with("add", (1, 7, 1))),
    "softmax-column-major-post-op": _softmax(Tensor((3, 16), "f32", "ba"), 1, binary_with("add", (1, 16), "f32", "ba")),
    "softmax-comparison-tail": _softmax(Tensor((2, 19)), 1, binary_with("ge", (1, 19))),
    "softmax-int8-padding": _softmax(Tensor((1, 19, 2), "s8", "aBc16b"), 1),
    "softmax-one-row-post-op": _softmax(Tensor((1, 32), "f32", "ba"), 1, binary_with("add", (1, 32))),
    "softmax-padded-loop": _softmax(Tensor((3, 127, 1), "f32", "aBc8b"), 1),
    "softmax-row-stride": _softmax(Tensor((5, 1, 9), "f32", "acb"), 2),
    "softmax-sse41-padding": _softmax(Tensor((2, 9, 3), "f32", "aBc4b"), 1),
    "softmax-unit-axis": _softmax(Tensor((1, 8), "f32", (9, 1)), 0),
}
