"""The known defects of the normalizations."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from dnnl_ffi._core.problems import GroupNormalization, LayerNormalization, Normalization
from dnnl_ffi.conformance.families.family import Outputs
from dnnl_ffi.conformance.families.normalization.reference import standardize, statistics
from dnnl_ffi.conformance.families.shared import models
from dnnl_ffi.conformance.families.shared.addresses import dense_strides
from dnnl_ffi.conformance.families.shared.bounded import Bounded
from dnnl_ffi.conformance.families.shared.draws import binary
from dnnl_ffi.conformance.families.shared.formulas import sqrt
from dnnl_ffi.conformance.families.shared.models import Failure
from dnnl_ffi.conformance.families.shared.post_ops import expect_outputs
from dnnl_ffi.conformance.families.shared.quantization import scale_of
from dnnl_ffi.conformance.families.shared.witness import Cpu, f32, s8, witness
from dnnl_ffi.defects._conditions import broadcast_axes, gapped, vector_width
from dnnl_ffi.post_ops import Eltwise


def _rows_assumed_packed(failure: Failure[LayerNormalization]) -> Outputs:
    src = failure.problem.chosen["src"]
    order = [*(axis for axis in src._order if axis < len(src.dims) - 1), len(src.dims) - 1]
    outputs = models.data_assumed_in(failure, dense_strides(order, src.dims))
    # Post-ops still go by dst's real strides, and so read the wrong elements of their tensors, or none of them.
    return models.allowing(outputs, bool(gapped(failure.problem, "dst")) and any(broadcast_axes(failure.problem)))


def _first_vector_repeated(failure: Failure[LayerNormalization]) -> Outputs:
    return models.post_ops_read_along(failure, -1, failure.indices(-1) % vector_width(failure.problem))


def _gradient_assumed_centred(failure: Failure[LayerNormalization]) -> Outputs:
    problem = failure.problem
    return failure.expected(problem.replace(flags=tuple(flag for flag in problem.flags if flag != "rms_norm")))


def _variance_from_squares(failure: Failure[LayerNormalization]) -> Outputs:
    x = Bounded(failure.inputs["src"])
    last = (x.value.ndim - 1,)
    mean = x.mean(last)
    variance = (x * x).mean(last) - mean * mean
    return expect_outputs(failure.problem, dst=standardize(x, mean, variance, failure.problem.epsilon))


def _channels_counted_twice(failure: Failure[GroupNormalization]) -> Outputs:
    """The kernel takes an (N, C) tensor for one of (N, C, C)."""
    dims, layout = failure.problem.src.dims, "abc" if "ncsp" in failure.problem.implementation else "acb"
    return models.data_assumed_in(failure, layout, (*dims, dims[1]))


def _sums_of_batch_normalization(failure: Failure[GroupNormalization]) -> Outputs:
    """The gradient's sums are taken per channel, as in batch normalization, but divided by the size of a group."""
    problem, inputs = failure.problem, failure.inputs
    images, channels, *spatial = problem.src.dims
    shape = images, problem.groups, -1, math.prod(spatial)
    x, dy = Bounded(inputs["src"].reshape(shape)), Bounded(inputs["diff_dst"].reshape(shape))
    mean, variance = statistics(x, (2, 3))
    standard = standardize(x, mean, variance, problem.epsilon)
    sums = dy.sum((0, 3)) + standard * (dy * standard).sum((0, 3))
    scale = inputs.get("scale", np.ones(channels)).reshape(problem.groups, -1, 1)
    gradient = (dy - sums / x.value[0, 0].size) * scale / sqrt(variance + problem.epsilon)
    return failure.expected() | expect_outputs(problem, diff_src=gradient)


def _result_scaled(failure: Failure[Normalization]) -> Outputs:
    """The kernel applies src's scale to the result. That is one more post-op in front, which renumbers the others."""
    attributes = failure.problem.attributes
    scales = dict(attributes.scales)
    scaling = Eltwise("linear", scale_of(failure.problem, failure.inputs, "src").item())
    del scales["src"]
    operands = failure.post_op_inputs().items()
    later = {re.sub("[0-9]+", lambda index: str(int(index[0]) + 1), role, count=1): x for role, x in operands}
    return failure.expected_with(replace(attributes, scales=scales, post_ops=[scaling, *attributes.post_ops]), **later)


_group = partial(witness, "GroupNormalizationForward", groups=2)
_layer = partial(witness, "LayerNormalizationForward")

WITNESSES = {
    "acl-layer-normalization-variance": _layer(
        src=f32((16, 1100)), prop_kind="forward_inference", fill="offset", model=_variance_from_squares, cpus=Cpu.ACL
    ),
    "batch-normalization-gaps": witness(
        "BatchNormalizationForward", src=f32((2, 2), (8, 2)), flags=["fuse_norm_relu"], prop_kind="forward_training"
    ),
    "group-normalization-2d": _group(src=f32((8, 4)), model=_channels_counted_twice),
    "group-normalization-backward": _group(
        src=f32((2, 4, 3)), backward="GroupNormalizationBackward", model=_sums_of_batch_normalization, cpus=Cpu.NEON
    ),
    "layer-normalization-post-op-offset": _layer(
        binary("add", (1, 9, 1)), src=f32((2, 9, 4), "bac"), model=models.post_ops_assume_row_major_dst
    ),
    "layer-normalization-row-post-op": _layer(
        binary("add", (1, 1, 32)), src=f32((2, 9, 32), "bac"), model=_first_vector_repeated
    ),
    "layer-normalization-strides": _layer(src=f32((2, 4, 8), (40, 8, 1)), model=_rows_assumed_packed),
    "normalization-src-scale": _layer(src=s8((2, 8)), scales={"src": 2.0}, model=_result_scaled),
    "rms-norm-backward": _layer(
        src=f32((2, 3)), flags=["rms_norm"], backward="LayerNormalizationBackward", model=_gradient_assumed_centred
    ),
}
