"""The known defects of convolution and deconvolution."""

import math
from functools import partial

import numpy as np

from dnnl_ffi._cases.case import SECOND_RUN
from dnnl_ffi._core.problems import Convolution
from dnnl_ffi.conformance.families.family import Mask, Outputs
from dnnl_ffi.conformance.families.shared.addresses import dense_strides, read_with
from dnnl_ffi.conformance.families.shared.draws import binary, eltwise
from dnnl_ffi.conformance.families.shared.models import Failure, allowing, before_post_op, either, gaps_ignored
from dnnl_ffi.conformance.families.shared.quantization import scale_of, zero_point_of
from dnnl_ffi.conformance.families.shared.witness import SUM, Cpu, bf16, f32, s8, u8, weighted_witness, witness
from dnnl_ffi.defects._convolution import convolved, depthwise_tail


def _channels_miscounted(failure: Failure[Convolution]) -> Outputs:
    """Columns that touch no padding read all of the last block of channels. Padded columns after them read only part
    of every block. The extra channels have weights of 0, so only the NaN past the end of src has an effect."""
    problem, right = failure.problem, failure.expected()
    (role, axis), (output,) = convolved(problem), right
    src = failure.inputs[role].copy()
    src.flat[-1] = np.nan
    reads_the_end = np.isnan(failure.expected_with(before_post_op(problem, 0), **{role: src})[output].values)
    kept = np.indices(problem.weights.dims, sparse=True)[axis] % 8 < problem.weights.dims[axis] % 8
    too_few = failure.expected(weights=failure.inputs["weights"] * kept)
    outputs = either(right, too_few, problem.padding_r[-1] > 0, output)
    return allowing(outputs, reads_the_end, None if problem.attributes.post_ops else np.nan)


def _one_operand_per_channel(failure: Failure[Convolution]) -> Outputs:
    """Post-ops use the operand of dst's element c·H·W for all of channel c."""
    dims = failure.problem.dst.dims
    elements = failure.indices(1) * math.prod(dims[2:][-2:])
    whole = {role: np.broadcast_to(values, dims) for role, values in failure.post_op_inputs().items()}
    return failure.expected(**{role: values.ravel()[elements] for role, values in whole.items()})


def _operands_end_early(failure: Failure[Convolution]) -> Outputs:
    """In the last vector, post-ops load the operand of one channel, and use 0 for the others."""
    loaded = failure.indices(1) <= failure.problem.dst.dims[1] - depthwise_tail(failure.problem)
    return failure.expected(**{role: values * loaded for role, values in failure.post_op_inputs().items()})


def _zero_point_overwritten(failure: Failure[Convolution]) -> Outputs:
    """The sums of the halved weights are multiplied, in s32, by the bits of 0.5 instead of the zero point."""
    problem, inputs = failure.problem, failure.inputs
    sums = inputs["weights"].reshape(problem.dst.dims[1], -1).sum(1) / 2
    wrapped = sums.astype(np.int32) * np.float32(0.5).view(np.int32)
    excess = 2 * (sums * zero_point_of(problem, failure.inputs, "src").ravel() - wrapped)
    scales = scale_of(problem, failure.inputs, "src").ravel() * scale_of(problem, failure.inputs, "weights").ravel()
    return failure.expected(bias=inputs.get("bias", 0) + excess * scales)


def _weights_halved(failure: Failure[Convolution]) -> Outputs:
    return failure.expected(weights=failure.inputs["weights"] / 2)


def _weights_rounded_to_even(failure: Failure[Convolution]) -> Outputs:
    return failure.expected(weights=2 * np.rint(failure.inputs["weights"] / 2))


def _pixels_mixed_in_a_race(failure: Failure[Convolution]) -> Outputs:
    """Threads write pixels of src over each other's copies and sums, so any pixel may be in any product."""
    magnitudes = {role: np.abs(failure.inputs[role]) for role in ("src", "diff_dst")}
    largest, (factors,) = magnitudes.pop(convolved(failure.problem)[0]).max(), magnitudes.values()
    threads = failure.problem.library._get_threads()
    error = (largest + 1) * (2 * factors.sum((0, *range(2, factors.ndim))).max() + threads)
    return {role: each._replace(error=error) for role, each in failure.expected().items()}


def _weights_overrun(gap: int, failure: Failure[Convolution]) -> Outputs:
    """Rows and planes that lie `gap` or more past the kernel's last one take whatever follows it for their weights."""
    problem = failure.problem
    rows: Mask = False
    for axis in range(-2, 1 - len(problem.dst.dims), -1):
        tap = (failure.indices(axis) + problem.padding_l[axis]) % problem.strides[axis]
        rows = rows | (tap + 1 - problem.weights.dims[axis] >= gap)
    return allowing(failure.expected(), rows)


def _read_as_channels_last(failure: Failure[Convolution]) -> Outputs:
    """The kernel takes only the strides of the batch and of the groups from the descriptors."""
    problem, inputs = failure.problem, failure.inputs
    role = "src" if problem.family == "deconvolution" else "diff_dst"
    data, weights = problem.chosen[role], problem.chosen["weights"]
    grouped = weights.dims if len(weights.dims) > len(data.dims) else (1, *weights.dims)
    output, summed = (1, 2) if role == "src" else (2, 1)
    spatial = range(3, len(grouped))
    strides = [weights.strides[0], *dense_strides([*spatial, output, 0, summed], grouped)[1:]]
    read = {"weights": read_with(strides, weights, inputs["weights"], grouped).reshape(weights.dims)}
    dims = (data.dims[0], grouped[0], grouped[summed], *data.dims[2:])
    strides = [data.strides[0], data.strides[1] * grouped[summed], *dense_strides([0, *spatial, 1, 2], dims)[2:]]
    read[role] = read_with(strides, data, inputs[role], dims).reshape(data.dims)
    if "src" in problem.attributes.zero_points:  # its term is added afterwards, from the right weights
        lost = {"src": np.zeros(data.dims), "weights": inputs["weights"] - read["weights"]}
        read["bias"] = failure.expected_with(before_post_op(problem, 0), **lost)["dst"].values
    return failure.expected(**read)


_convolution = partial(weighted_witness, "ConvolutionForward")
_deconvolution = partial(weighted_witness, "DeconvolutionForward")

WITNESSES = {
    "acl-first-weights": _deconvolution(
        f32((1, 4, 3, 3), "acdb"),
        (4, 4, 2, 2),
        fill=SECOND_RUN,
        cpus=Cpu.ACL,
        model=lambda failure: failure.expected(weights=np.zeros(failure.problem.weights.dims)),
    ),
    "arm-int8-convolution-post-op": _convolution(
        u8((1, 4, 5), "acb"),
        (3, 4, 1),
        binary("add", (1, 3, 5), "f32", "acb"),
        dst=s8((1, 3, 5), "acb"),
        model=_one_operand_per_channel,
        cpus=Cpu.SVE,
    ),
    "arm-int8-convolution-sum-order": _convolution(
        u8((1, 4, 5), "acb"), (3, 4, 1), eltwise("relu", 0.0, 0.0), SUM, dst=s8((1, 3, 5), "acb"), cpus=Cpu.SVE
    ),
    "convolution-16-bit-weights": witness(
        "ConvolutionForward",
        src=f32((2, 2, 5), "acb"),
        weights=bf16((8, 2, 1), "any"),
        dst=bf16((2, 8, 5), "acb"),
        cpus=Cpu.AVX512,
    ),
    "convolution-backward-halved": _convolution(
        s8((2, 3, 4), "any"), (5, 3, 1), backward="ConvolutionBackwardData", model=_weights_halved, cpus=Cpu.AVX2
    ),
    "convolution-backward-long-stride": witness(
        "ConvolutionForward",
        src=bf16((2, 1, 2, 2), "any"),
        weights=bf16((16, 1, 1, 1), "any"),
        strides=(1, 3),
        backward="ConvolutionBackwardWeights",
        cpus=Cpu.AVX512,
    ),
    "convolution-backward-strided-copy": _convolution(
        f32((1, 1, 8, 16), "acdb"),
        (512, 1, 1, 1),
        dst=f32((1, 512, 8, 8), "acdb"),
        strides=(1, 2),
        padding_r=0,
        backward="ConvolutionBackwardWeights",
        model=_pixels_mixed_in_a_race,
    ),
    "convolution-batch-gaps": _convolution(
        f32((4, 2, 4), (10, 1, 2)),
        (3, 2, 1),
        dst=f32((4, 3, 4), "acb"),
        model=lambda failure: gaps_ignored(failure, "src", "dst"),
    ),
    "convolution-channel-tail": _convolution(
        f32((1, 9, 1, 5), "acdb"), (8, 9, 1, 5), dst=f32((1, 8, 1, 1), "acdb"), model=_channels_miscounted
    ),
    "convolution-depthwise-padding": _convolution(
        f32((1, 3, 1, 4), "aBcd8b"), (3, 1, 1, 1, 3), binary("eq", (1, 3, 1, 1)), cpus=Cpu.AVX2
    ),
    "convolution-depthwise-post-op": _convolution(
        u8((1, 3, 8), "acb"), (3, 1, 1, 3), binary("add", (1, 3, 1)), model=_operands_end_early
    ),
    "convolution-depthwise-scaled-sum": _convolution(
        f32((2, 8, 1, 14), "acdb"), (8, 1, 1, 1, 1), SUM | {"scale": 0.5}, cpus=Cpu.AVX2
    ),
    "convolution-depthwise-sse41-sum": _convolution(
        f32((1, 6, 1, 2), "acdb"), (6, 1, 1, 1, 1), SUM, dst=f32((1, 6, 1, 2), "acdb")
    ),
    "convolution-depthwise-zero-point": _convolution(
        s8((1, 8, 9), "any"),
        (8, 1, 1, 1),
        dst=f32((1, 8, 9), "any"),
        zero_points={"src": 2},
        model=_zero_point_overwritten,
        cpus=Cpu.AVX2,
    ),
    "convolution-gemm-any-post-op": witness(
        "ConvolutionForward",
        binary("add", (2, 6, 3, 5), "f32", "acdb"),
        src=bf16((2, 4, 3, 5), "any"),
        weights=bf16((6, 4, 1, 1), "any"),
        dst=f32((2, 6, 3, 5), "any"),
        cpus=Cpu.AVX512,
    ),
    "convolution-single-image-groups": _convolution(
        f32((1, 2, 4), (1, 4, 1)), (2, 1, 1, 1), dst=f32((1, 2, 4), "abc"), backward="ConvolutionBackwardData"
    ),
    "convolution-gemm-post-op": _convolution(
        f32((1, 3, 7), "acb"),
        (4, 3, 3),
        binary("add", (1, 1, 5)),
        dst=f32((1, 4, 5), "acb"),
        model=_one_operand_per_channel,
    ),
    "deconvolution-empty": _deconvolution(u8((1, 0, 1)), (8, 0, 0, 2)),
    "deconvolution-gaps": _deconvolution(f32((1, 2, 3)), (2, 2, 1), bias=f32((2,)), dst=f32((1, 2, 3), (600, 300, 1))),
    "deconvolution-row-compensation": _deconvolution(
        s8((1, 8, 4, 4), "any"), (8, 8, 1, 1), strides=(3, 1), model=partial(_weights_overrun, 2)
    ),
    # The whole window overflows an L2 cache of up to 2 MiB, and one row of it fits in any.
    "deconvolution-split-window": _deconvolution(
        f32((1, 384, 2, 8), "any"), (24, 384, 16, 4), bias=f32((24,)), strides=2, padding_l=1, skipped_kernels=("ref",)
    ),
    "deconvolution-uneven-width": _deconvolution(
        u8((1, 8, 4), "any"),
        (16, 8, 3),
        dst=f32((1, 16, 10), "any"),
        strides=3,
        padding_l=1,
        zero_points={"src": 2},
        cpus=Cpu.AVX512,
    ),
    "deconvolution-unreached-rows": _deconvolution(
        u8((1, 8, 4, 4), "any"), (8, 8, 1, 1), strides=(2, 1), model=partial(_weights_overrun, 1)
    ),
    "int8-gemm-backward-layout": _deconvolution(
        u8((2, 8, 4), "abc"), (1, 8, 1), dst=f32((2, 1, 4)), model=_read_as_channels_last
    ),
    "int8-gemm-one-channel": _convolution(u8((1, 1, 8), "abc"), (4, 1, 3), dst=f32((1, 4, 6), "abc"), cpus=Cpu.AVX512),
    "int8-gemm-scattered-weight-sums": _convolution(
        u8((1, 64, 2), "acb"), (17, 64, 1), dst=f32((1, 17, 2), "acb"), zero_points={"src": 2}, cpus=Cpu.AVX512
    ),
    "int8-gemm-weight-sums": _convolution(
        u8((1, 8, 9), "any"),
        (8, 8, 1),
        dst=f32((1, 8, 9), "any"),
        zero_points={"src": 2},
        cpus=Cpu.AVX512 | Cpu.SVE_256 | Cpu.SVE_512,
    ),
    "int8-weights-halved": _convolution(
        s8((1, 4, 1), "any"),
        (1, 4, 1),
        dst=f32((1, 1, 1)),
        fill="extreme",
        model=_weights_rounded_to_even,
    ),
    "sve-convolution-back-padding": _convolution(
        f32((2, 16, 3, 2, 2), "any"),
        (16, 16, 3, 1, 1),
        strides=(2, 1, 1),
        padding_l=(1, 0, 0),
        backward="ConvolutionBackwardWeights",
        cpus=Cpu.SVE_256 | Cpu.SVE_512,
    ),
    "sve-deconvolution-unreached-rows": _deconvolution(
        s8((1, 8, 4, 4), "any"), (8, 8, 1, 1), strides=(2, 1), cpus=Cpu.SVE_512
    ),
    "sve-depthwise-row": _convolution(f32((1, 8, 1, 6), "acdb"), (8, 1, 1, 1, 3), cpus=Cpu.SVE_512),
}
