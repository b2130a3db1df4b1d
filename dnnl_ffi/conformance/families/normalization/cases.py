"""Batch, layer and group normalization, forward and backward."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family
from dnnl_ffi.conformance.families.normalization import reference as formulas
from dnnl_ffi.conformance.families.shared.bounded import Bounded, as_float32, if_positive
from dnnl_ffi.conformance.families.shared.draws import (
    CHANNELS,
    FLOATS,
    INT8,
    draw_dims,
    draw_float_fill,
    draw_layout,
    draw_scale,
    given,
    nonzero,
    numbers,
    plain_layouts,
)
from dnnl_ffi.conformance.families.shared.formulas import prelu, sqrt
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, draw_post_ops, expect, fill_post_ops, finished


class _View(NamedTuple):
    """A shape of src in which the three normalizations differ only in their axes."""

    shape: tuple[int, ...]
    pooled: tuple[int, ...]  # the axes that share a mean and a variance
    shared: tuple[int, ...]  # the axes that share a scale and a shift
    statistics: tuple[int, ...]  # the dims that oneDNN gives the mean and the variance

    def shape_of(self, role: str) -> tuple[int, ...]:
        ones = {"mean": self.pooled, "variance": self.pooled, "scale": self.shared, "shift": self.shared}.get(role, ())
        return tuple(1 if axis in ones else size for axis, size in enumerate(self.shape))


def _view(problem: Problem) -> _View:
    dims = problem.src.dims
    if problem.family == "layer_normalization":
        return _View((math.prod(dims[:-1]), dims[-1]), (1,), (0,), dims[:-1])
    if problem.family == "batch_normalization":
        return _View((*dims[:2], math.prod(dims[2:])), (0, 2), (0, 2), dims[1:2])
    groups = dims[0], problem.groups
    return _View((*groups, dims[1] // problem.groups, math.prod(dims[2:])), (2, 3), (0, 3), groups)


def _draw(family: str, draw: Draw) -> Case:
    dims, backward = draw_dims(draw, 3 if family == "Group" else 2), draw.chance(0.35)
    data_type = draw.pick(*FLOATS, *(() if backward else ("s8", "s8") if family == "Batch" else INT8 * 2))
    flags = [flag for flag in ("use_scale", "use_shift", "use_global_stats") if draw.chance(0.45)]
    settings: dict[str, Any] = {"epsilon": draw.pick(1e-5, 1e-3, 0.25)}
    layout: str | None = draw_layout(draw, len(dims))
    attributes: dict[str, Any] = {}
    if family == "Batch":
        flags += draw.pick([], [], [], ["fuse_norm_relu"], ["fuse_norm_relu"], ["fuse_norm_add_relu"])
        if data_type == "s8":
            flags.append("use_global_stats")
    elif family == "Layer":
        dims = (*(min(size, 9) for size in dims[:-1]), draw.pick(*CHANNELS, 130, 768))
        layout = draw.pick(None, None, None, plain_layouts(len(dims))[1], "bac" if len(dims) == 3 else None)
        flags += ["rms_norm"] if draw.chance(0.15) else []
    else:
        settings["groups"] = draw.pick(*(groups for groups in range(1, dims[1] + 1) if dims[1] % groups == 0))
    settings["flags"] = sorted(set(flags))
    tensors, op = {"src": Tensor(dims, data_type, layout)}, f"{family}NormalizationForward"
    fill = draw_float_fill(draw, data_type)
    if backward:
        in_place = {"diff_src": "diff_dst"} if draw.chance(0.2) else {}
        # oneDNN documents backward_data only without a scale and a shift.
        only_data = not {"use_scale", "use_shift"} & set(flags) and draw.chance(0.5)
        case = Case(op, tensors, settings, backward=op.replace("Forward", "Backward"), in_place=in_place, fill=fill)
        return dataclasses.replace(case, backward_settings=given(prop_kind=only_data and "backward_data"))
    if data_type in FLOATS and draw.chance(0.5):
        settings["prop_kind"] = "forward_training"
    elif family == "Batch" and not any(flag.startswith("fuse") for flag in flags) and draw.chance(0.5):
        attributes = {"post_ops": [{"kind": "Eltwise", "algorithm": "relu", "alpha": draw.pick(0.0, 0.25)}]}
    elif family != "Batch":
        tensors["dst"] = Tensor(dims, draw.pick(data_type, data_type, "f32", *INT8), layout)
        quantized = [role for role, tensor in tensors.items() if tensor.data_type in INT8]
        attributes = given(
            post_ops=draw.chance(0.3) and draw_post_ops(draw, dims),
            scales={role: draw_scale(draw) / (16 if role == "dst" else 1) for role in quantized if draw.chance(0.7)},
        )
    in_place = {"dst": "src"} if "dst" not in tensors and draw.chance(0.2) else {}
    return Case(op, tensors, settings, attributes, in_place=in_place, fill=fill)


def _corners(family: str, suite: str) -> Iterator[Case]:
    """A mean far larger than the deviation, and tensors large enough to be split between threads."""
    op, groups = f"{family}NormalizationForward", {"groups": 4} if family == "Group" else {}
    settings = {"flags": ["use_scale", "use_shift"], "prop_kind": "forward_training", **groups}
    for layout in ("abc", "acb", "aBc16b"):
        yield Case(op, {"src": Tensor((2, 16, 24), "f32", layout)}, settings, fill="offset")
        for backward in () if suite == "smoke" else (None, op.replace("Forward", "Backward")):
            yield Case(op, {"src": Tensor((4, 48, 400), "f32", layout)}, settings, backward=backward)


def _fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    view = _view(problem)
    arrays = {role: numbers(problem, desc, rng) for role, desc in inputs.items()}
    # Each pool has a mean and a spread of its own, so that taking another's statistics shows.
    spread, centre = (rng.integers(1, 5, view.shape_of("mean")) for _ in range(2))
    src = arrays["src"].reshape(view.shape) * spread + centre + (1000 if problem.fill == "offset" else 0)
    arrays["src"] = src.reshape(problem.src.dims)
    if "variance" in inputs:
        arrays["variance"] = rng.uniform(0.5, 9, inputs["variance"].dims)
    if "scale" in inputs:
        arrays["scale"] = nonzero(inputs["scale"], rng)
    if "shift" in inputs:
        arrays["shift"] = rng.uniform(-3, 3, inputs["shift"].dims)
    return arrays | fill_post_ops(inputs, rng)


def _reference(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    view, flags, epsilon = _view(problem), problem.flags, float(as_float32(problem.epsilon))
    centred, fused = "rms_norm" not in flags, any(flag.startswith("fuse") for flag in flags)
    x = dequantized(problem, inputs, "src").moved(lambda values: values.reshape(view.shape))

    def take(role: str, default: float = 0.0) -> Bounded:
        return Bounded(inputs[role].reshape(view.shape_of(role)) if role in inputs else np.array(default))

    if "variance" in inputs:
        mean, variance = take("mean"), take("variance")
    else:
        mean, variance = formulas.statistics(x, view.pooled, centred)
    standard = formulas.standardize(x, mean, variance, epsilon)
    result = standard * take("scale", 1) + take("shift") + take("src1")

    if problem.prop_kind.startswith("forward"):
        result = (prelu(result, 0) if fused else result).moved(lambda values: values.reshape(problem.src.dims))
        expected = finished(problem, inputs, result)
        desc = problem.src._like(dims=view.statistics, data_type="f32")
        return expected | {"variance": expect(variance, desc)} | ({"mean": expect(mean, desc)} if centred else {})

    dy = if_positive(result, take("diff_dst"), 0) if fused else take("diff_dst")
    gradient = dy * take("scale", 1)
    if "use_global_stats" not in flags:
        gradient = formulas.standardize_gradient(standard, gradient, view.pooled, centred)
    channels = math.prod(view.shape_of("scale"))
    per_channel = problem.src._like(dims=(channels,), data_type=problem.scale_shift_data_type or "f32")
    return {
        "diff_src": expect(gradient / sqrt(variance + epsilon), problem.diff_src),
        "diff_src1": expect(dy, problem.diff_src),
        "diff_scale": expect((dy * standard).sum(view.shared), per_channel),
        "diff_shift": expect(dy.sum(view.shared), per_channel),
    }


FAMILIES = tuple(
    Family(
        name=f"{family.lower()}_normalization",
        draw=functools.partial(_draw, family),
        counts=counts,
        corners=functools.partial(_corners, family),
        fill=_fill,
        reference=_reference,
    )
    for family, counts in [("Batch", (20, 450, 4000)), ("Layer", (15, 350, 3000)), ("Group", (12, 250, 2000))]
)
