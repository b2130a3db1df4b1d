"""Softmax and log-softmax, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family
from dnnl_ffi.conformance.families.normalization.reference import softmax, softmax_gradient
from dnnl_ffi.conformance.families.shared.bounded import Bounded
from dnnl_ffi.conformance.families.shared.draws import (
    FLOATS,
    INT8,
    draw_dims,
    draw_float_fill,
    draw_layout,
    given,
    numbers,
)
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, draw_post_ops, expect, fill_post_ops, finished


def _draw(draw: Draw) -> Case:
    dims, backward = draw_dims(draw), draw.chance(0.35)
    layout, data_type = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *(() if backward else INT8))
    axis = draw.pick(min(1, len(dims) - 1), len(dims) - 1, draw.integer(0, len(dims) - 1))
    tensors, settings = (
        {"src": Tensor(dims, data_type, layout)},
        {"algorithm": draw.pick("accurate", "log"), "axis": axis},
    )
    fill = draw_float_fill(draw, data_type)
    if backward:
        in_place = {"diff_src": "diff_dst"} if draw.chance(0.2) else {}
        return Case("SoftmaxForward", tensors, settings, backward="SoftmaxBackward", in_place=in_place, fill=fill)
    scales = {"src": 0.5} if data_type in INT8 and draw.chance(0.3) else {}
    if data_type in INT8 or draw.chance(0.2):
        tensors["dst"] = Tensor(
            dims, draw.pick("f32", "s8", "u8" if settings["algorithm"] == "accurate" else "s8"), layout
        )
        if tensors["dst"].data_type in INT8:
            scales["dst"] = 1 / 127 if settings["algorithm"] == "accurate" else 0.25
    attributes = given(post_ops=draw.chance(0.2) and draw_post_ops(draw, dims), scales=scales)
    in_place = {"dst": "src"} if "dst" not in tensors and draw.chance(0.2) else {}
    return Case("SoftmaxForward", tensors, settings, attributes, in_place=in_place, fill=fill)


def _corners(suite: str) -> Iterator[Case]:
    for src in (Tensor((3, 1000)), Tensor((2, 19, 5)), Tensor((2, 19, 5), "f32", "aBc8b")):
        yield Case("SoftmaxForward", {"src": src}, {"algorithm": "accurate", "axis": 1}, fill="masked")
        for algorithm in ("accurate", "log"):
            yield Case("SoftmaxForward", {"src": src}, {"algorithm": algorithm, "axis": 1}, fill="offset")


def _fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    """`offset` overflows or underflows a kernel that does not subtract the maximum. `masked` has -inf, as attention."""
    arrays = {role: numbers(problem, desc, rng, 4) for role, desc in inputs.items()}
    dims = problem.src.dims
    if problem.fill == "offset":
        arrays["src"] += rng.choice([-1000, 1000], [1 if axis == problem.axis else n for axis, n in enumerate(dims)])
    if problem.fill == "masked":
        below_the_largest = arrays["src"] < arrays["src"].max(problem.axis, keepdims=True)
        arrays["src"][below_the_largest & (rng.random(dims) < 0.5)] = -np.inf
    return arrays | fill_post_ops(inputs, rng)


def _reference(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    how = problem.axis, problem.algorithm == "softmax_log"
    if problem.prop_kind == "backward":
        gradient = softmax_gradient(Bounded(inputs["dst"]), Bounded(inputs["diff_dst"]), *how)
        return {"diff_src": expect(gradient, problem.diff_src)}
    finite = {"src": np.maximum(inputs["src"], -1e30)}  # it has the same exp as -inf, and a finite error
    return finished(problem, inputs, softmax(dequantized(problem, finite, "src"), *how))


FAMILIES = (
    Family(name="softmax", draw=_draw, counts=(20, 500, 4000), corners=_corners, fill=_fill, reference=_reference),
)
