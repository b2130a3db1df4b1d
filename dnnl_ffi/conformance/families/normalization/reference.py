"""What batch, layer and group normalization compute."""

import math
from typing import NamedTuple

import numpy as np

from dnnl_ffi._core.problems import GroupNormalization, LayerNormalization, Normalization
from dnnl_ffi.conformance.families.family import Arrays, Outputs
from dnnl_ffi.conformance.families.shared.bounded import Bounded, as_float32, if_positive
from dnnl_ffi.conformance.families.shared.formulas import prelu, sqrt
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, expect, expect_dst


class View(NamedTuple):
    """A shape of src in which the three normalizations differ only in their axes."""

    shape: tuple[int, ...]
    pooled: tuple[int, ...]  # the axes that share a mean and a variance
    shared: tuple[int, ...]  # the axes that share a scale and a shift
    statistics: tuple[int, ...]  # the dims that oneDNN gives the mean and the variance

    def shape_of(self, role: str) -> tuple[int, ...]:
        ones = {"mean": self.pooled, "variance": self.pooled, "scale": self.shared, "shift": self.shared}.get(role, ())
        return tuple(1 if axis in ones else size for axis, size in enumerate(self.shape))


def view_of(problem: Normalization) -> View:
    dims = problem.src.dims
    if isinstance(problem, LayerNormalization):
        return View((math.prod(dims[:-1]), dims[-1]), (1,), (0,), dims[:-1])
    if isinstance(problem, GroupNormalization):
        groups = dims[0], problem.groups
        return View((*groups, dims[1] // problem.groups, math.prod(dims[2:])), (2, 3), (0, 3), groups)
    return View((*dims[:2], math.prod(dims[2:])), (0, 2), (0, 2), dims[1:2])


def statistics(x: Bounded, axes: tuple[int, ...], centred: bool = True) -> tuple[Bounded, Bounded]:
    """The mean and the biased variance. RMS normalization is not `centred`: it takes 0 for the mean."""
    mean = x.mean(axes) if centred else Bounded(np.zeros(()))
    deviation = x - mean
    return mean, (deviation * deviation).mean(axes)


def standardize(x: Bounded, mean: Bounded, variance: Bounded, epsilon: float) -> Bounded:
    # A kernel may divide x and the mean separately, and so round each before they cancel.
    return (x.rounded() - mean.rounded()) / sqrt(variance + epsilon)


def normalization(problem: Normalization, inputs: Arrays) -> Outputs:
    view, flags, epsilon = view_of(problem), problem.flags, float(as_float32(problem.epsilon))
    centred, fused = "rms_norm" not in flags, any(flag.startswith("fuse") for flag in flags)
    x = dequantized(problem, inputs, "src").rearranged(lambda values: values.reshape(view.shape))

    def take(role: str, default: float = 0.0) -> Bounded:
        return Bounded(inputs[role].reshape(view.shape_of(role)) if role in inputs else np.array(default))

    mean, variance = (take("mean"), take("variance")) if "variance" in inputs else statistics(x, view.pooled, centred)
    standard = standardize(x, mean, variance, epsilon)
    result = standard * take("scale", 1) + take("shift") + take("src1")

    if problem.prop_kind not in ("backward", "backward_data"):
        result = (prelu(result, 0) if fused else result).rearranged(lambda values: values.reshape(problem.src.dims))
        desc = problem.src._like(dims=view.statistics, data_type="f32")
        outputs = expect_dst(problem, inputs, result) | {"variance": expect(variance, desc)}
        return outputs | ({"mean": expect(mean, desc)} if centred else {})

    dy = if_positive(result, take("diff_dst"), 0) if fused else take("diff_dst")
    gradient = scaled = dy * take("scale", 1)
    if "use_global_stats" not in flags:  # then the variance and the mean depend on x too
        gradient -= standard * (scaled * standard).mean(view.pooled)
        if centred:
            gradient -= scaled.mean(view.pooled)
    data_type = problem.scale_shift_data_type if isinstance(problem, LayerNormalization) else None
    per_channel = problem.src._like(dims=(math.prod(view.shape_of("scale")),), data_type=data_type or "f32")
    return {
        "diff_src": expect(gradient / sqrt(variance + epsilon), problem.diff_src),
        "diff_src1": expect(dy, problem.diff_src),
        "diff_scale": expect((dy * standard).sum(view.shared), per_channel),
        "diff_shift": expect(dy.sum(view.shared), per_channel),
    }
