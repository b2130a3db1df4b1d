"""Known defects of convolution and deconvolution."""

from __future__ import annotations

import math

import numpy as np

from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Reference
from dnnl_ffi.conformance.families.shared.models import (
    SUM,
    WRONG_DST,
    Model,
    Outputs,
    allowing,
    along,
    before_post_op,
    binary_with,
    either,
    gaps_ignored,
    misread,
    operand_values,
    strides_in,
    weighted_witness,
    witness,
    wrong_values,
)
from dnnl_ffi.conformance.families.shared.post_ops import scale_of, zero_point_of
from dnnl_ffi.defects._convolution import convolved, depthwise_tail


def _channels_miscounted(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Columns clear of the padding read the last block of channels whole, and padded ones after them read only part
    of each block. The extra channels have weights of 0, so they matter only past the end of src, where they are NaN."""
    (role, axis), right = convolved(problem), reference(problem, inputs)
    (output,) = right
    src = inputs[role].copy()
    src.flat[-1] = np.nan
    at_fence = np.isnan(reference(before_post_op(problem, 0), inputs | {role: src})[output].values)
    kept = np.indices(problem.weights.dims, sparse=True)[axis] % 8 < problem.weights.dims[axis] % 8
    too_few = reference(problem, inputs | {"weights": inputs["weights"] * kept})
    one_of_two = either({"dst": right[output]}, {"dst": too_few[output]}, where=problem.padding_r[-1] > 0)["dst"]
    return allowing({output: one_of_two}, at_fence, None if problem.attributes.post_ops else np.nan)


def _operands_read_once_a_channel(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """All of channel c gets what belongs to dst's element c·H·W."""
    dims = problem.dst.dims
    elements = along(problem, 1) * math.prod(dims[2:][-2:])
    read = {role: np.broadcast_to(values, dims).ravel()[elements] for role, values in operand_values(inputs).items()}
    return reference(problem, inputs | read)


def _operands_end_early(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The last vector loads one channel, and has 0 for the others."""
    loaded = along(problem, 1) <= problem.dst.dims[1] - depthwise_tail(problem)
    return reference(problem, inputs | {role: values * loaded for role, values in operand_values(inputs).items()})


def _zero_point_overwritten(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The sums of the halved weights are multiplied, in s32, by the bits of 0.5 and not by the zero point."""
    sums = inputs["weights"].reshape(problem.dst.dims[1], -1).sum(1) / 2
    wrapped = sums.astype(np.int32) * np.float32(0.5).view(np.int32)
    excess = 2 * (sums * zero_point_of(problem, "src").ravel() - wrapped)
    scales = scale_of(problem, "src").ravel() * scale_of(problem, "weights").ravel()
    return reference(problem, inputs | {"bias": inputs.get("bias", 0) + excess * scales})


def _weights_halved(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem, inputs | {"weights": inputs["weights"] / 2})


def _pixels_mixed_in_a_race(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Threads write pixels of src over each other's copies and sums, so any of them may be in any product."""
    magnitudes = {role: np.abs(inputs[role]) for role in ("src", "diff_dst")}
    largest, (factors,) = magnitudes.pop(convolved(problem)[0]).max(), magnitudes.values()
    error = (largest + 1) * (2 * factors.sum((0, *range(2, factors.ndim))).max() + problem.library._get_threads())
    return {role: each._replace(error=error) for role, each in reference(problem, inputs).items()}


def _weights_overrun(gap: int) -> Model:
    """Rows and planes `gap` or more past the kernel's last get weights from whatever lies after it in memory."""

    def model(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
        rows = False
        for axis in range(-2, 1 - len(problem.dst.dims), -1):
            tap = (along(problem, axis) + problem.padding_l[axis]) % problem.strides[axis]
            rows = rows | (tap + 1 - problem.weights.dims[axis] >= gap)
        return allowing(reference(problem, inputs), rows)

    return model


def _read_channels_last(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Only the strides of the batch and of the groups are taken from the descriptors."""
    role = "src" if problem.family == "deconvolution" else "diff_dst"
    data, weights = problem.chosen[role], problem.chosen["weights"]
    grouped = weights.dims if len(weights.dims) > len(data.dims) else (1, *weights.dims)
    output, summed = (1, 2) if role == "src" else (2, 1)
    spatial = range(3, len(grouped))
    strides = [weights.strides[0], *strides_in([*spatial, output, 0, summed], grouped)[1:]]
    read = {"weights": misread(inputs["weights"], weights, strides, grouped).reshape(weights.dims)}
    dims = (data.dims[0], grouped[0], grouped[summed], *data.dims[2:])
    strides = [data.strides[0], data.strides[1] * grouped[summed], *strides_in([0, *spatial, 1, 2], dims)[2:]]
    read[role] = misread(inputs[role], data, strides, dims).reshape(data.dims)
    if "src" in problem.attributes.zero_points:  # its term is added afterwards, from the right weights
        lost = inputs | {"src": np.zeros(data.dims), "weights": inputs["weights"] - read["weights"]}
        read["bias"] = reference(before_post_op(problem, 0), lost)["dst"].values
    return reference(problem, inputs | read)


MODELS: dict[str, Model] = {
    "convolution-backward-halved": _weights_halved,
    "convolution-backward-strided-copy": _pixels_mixed_in_a_race,
    "convolution-batch-gaps": gaps_ignored("src", "dst"),
    "convolution-channel-tail": _channels_miscounted,
    "convolution-depthwise-post-op": _operands_end_early,
    "convolution-depthwise-zero-point": _zero_point_overwritten,
    "convolution-gemm-post-op": _operands_read_once_a_channel,
    "deconvolution-row-compensation": _weights_overrun(2),
    "deconvolution-unreached-rows": _weights_overrun(1),
    "int8-gemm-backward-layout": _read_channels_last,
}


SIGNALS = {
    "convolution-16-bit-weights": wrong_values("dst", "diff_src"),
    "convolution-backward-long-stride": (*wrong_values("diff_weights"), "SIGSEGV"),
    "convolution-backward-strided-copy": ("write out of bounds", "dirty padding"),
    "convolution-depthwise-padding": ("dirty padding",),
    "convolution-depthwise-scaled-sum": ("SIGILL",),
    "convolution-depthwise-sse41-sum": ("SIGSEGV",),
    "deconvolution-empty": ("SIGFPE",),
    "deconvolution-gaps": ("write out of bounds",),
    "deconvolution-row-compensation": ("SIGSEGV",),
    "deconvolution-strided-doubled": WRONG_DST,
    "deconvolution-uneven-width": WRONG_DST,
    "deconvolution-unreached-rows": ("SIGSEGV",),
    "int8-gemm-forward-layout": WRONG_DST,
    "int8-gemm-weight-sums": WRONG_DST,
}


_CONVOLUTION, _DECONVOLUTION = "ConvolutionForward", "DeconvolutionForward"


WITNESSES = {
    "convolution-16-bit-weights": witness(
        _CONVOLUTION,
        src=Tensor((2, 2, 5), "f32", "acb"),
        weights=Tensor((8, 2, 1), "bf16", "any"),
        dst=Tensor((2, 8, 5), "bf16", "acb"),
    ),
    "convolution-backward-halved": weighted_witness(
        _CONVOLUTION, Tensor((2, 3, 4), "s8", "any"), (5, 3, 1), backward="ConvolutionBackwardData"
    ),
    "convolution-backward-long-stride": witness(
        _CONVOLUTION,
        src=Tensor((2, 1, 2, 2), "bf16", "any"),
        weights=Tensor((16, 1, 1, 1), "bf16", "any"),
        strides=(1, 3),
        backward="ConvolutionBackwardWeights",
    ),
    "convolution-backward-strided-copy": weighted_witness(
        _CONVOLUTION,
        Tensor((1, 1, 8, 16), "f32", "acdb"),
        (512, 1, 1, 1),
        dst=Tensor((1, 512, 8, 8), "f32", "acdb"),
        strides=(1, 2),
        padding_r=0,
        backward="ConvolutionBackwardWeights",
    ),
    "convolution-batch-gaps": weighted_witness(
        _CONVOLUTION, Tensor((4, 2, 4), "f32", (10, 1, 2)), (3, 2, 1), dst=Tensor((4, 3, 4), "f32", "acb")
    ),
    "convolution-channel-tail": weighted_witness(
        _CONVOLUTION, Tensor((1, 9, 1, 5), "f32", "acdb"), (8, 9, 1, 5), dst=Tensor((1, 8, 1, 1), "f32", "acdb")
    ),
    "convolution-depthwise-padding": weighted_witness(
        _CONVOLUTION, Tensor((1, 3, 1, 4), "f32", "aBcd8b"), (3, 1, 1, 1, 3), binary_with("eq", (1, 3, 1, 1))
    ),
    "convolution-depthwise-post-op": weighted_witness(
        _CONVOLUTION, Tensor((1, 3, 8), "u8", "acb"), (3, 1, 1, 3), binary_with("add", (1, 3, 1))
    ),
    "convolution-depthwise-scaled-sum": weighted_witness(
        _CONVOLUTION, Tensor((2, 8, 1, 14), "f32", "acdb"), (8, 1, 1, 1, 1), SUM | {"scale": 0.5}
    ),
    "convolution-depthwise-sse41-sum": weighted_witness(
        _CONVOLUTION, Tensor((1, 6, 1, 2), "f32", "acdb"), (6, 1, 1, 1, 1), SUM, dst=Tensor((1, 6, 1, 2), "f32", "acdb")
    ),
    "convolution-depthwise-zero-point": weighted_witness(
        _CONVOLUTION,
        Tensor((1, 8, 9), "s8", "any"),
        (8, 1, 1, 1),
        dst=Tensor((1, 8, 9), "f32", "any"),
        zero_points={"src": 2},
    ),
    "convolution-gemm-post-op": weighted_witness(
        _CONVOLUTION,
        Tensor((1, 3, 7), "f32", "acb"),
        (4, 3, 3),
        binary_with("add", (1, 1, 5)),
        dst=Tensor((1, 4, 5), "f32", "acb"),
    ),
    "deconvolution-empty": weighted_witness(_DECONVOLUTION, Tensor((1, 0, 1), "u8"), (8, 0, 0, 2)),
    "deconvolution-gaps": weighted_witness(
        _DECONVOLUTION, Tensor((1, 2, 3)), (2, 2, 1), bias=Tensor((2,)), dst=Tensor((1, 2, 3), "f32", (600, 300, 1))
    ),
    "deconvolution-row-compensation": weighted_witness(
        _DECONVOLUTION, Tensor((1, 8, 4, 4), "s8", "any"), (8, 8, 1, 1), strides=(3, 1)
    ),
    "deconvolution-strided-doubled": weighted_witness(
        _DECONVOLUTION, Tensor((1, 8, 4), "s8", "any"), (8, 8, 2), dst=Tensor((1, 8, 8), "f32", "any"), strides=2
    ),
    "deconvolution-uneven-width": weighted_witness(
        _DECONVOLUTION,
        Tensor((1, 8, 4), "u8", "any"),
        (16, 8, 3),
        dst=Tensor((1, 16, 10), "f32", "any"),
        strides=3,
        padding_l=1,
        zero_points={"src": 2},
    ),
    "deconvolution-unreached-rows": weighted_witness(
        _DECONVOLUTION, Tensor((1, 8, 4, 4), "u8", "any"), (8, 8, 1, 1), strides=(2, 1)
    ),
    "int8-gemm-backward-layout": weighted_witness(
        _DECONVOLUTION, Tensor((2, 8, 4), "u8", "abc"), (1, 8, 1), dst=Tensor((2, 1, 4))
    ),
    "int8-gemm-forward-layout": weighted_witness(
        _CONVOLUTION, Tensor((2, 1, 5), "u8", "abc"), (3, 1, 2), dst=Tensor((2, 3, 4), "f32", "abc")
    ),
    "int8-gemm-weight-sums": weighted_witness(
        _CONVOLUTION,
        Tensor((1, 8, 9), "u8", "any"),
        (8, 8, 1),
        dst=Tensor((1, 8, 9), "f32", "any"),
        zero_points={"src": 2},
    ),
}
