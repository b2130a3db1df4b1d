"""What convolution, deconvolution, inner product and matmul share: types, quantization, data and the bias."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Skip
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, sum_of_products
from dnnl_ffi.conformance.families.shared.draws import FLOATS, INT8, draw_float_fill, draw_scale, given, numbers
from dnnl_ffi.conformance.families.shared.post_ops import (
    draw_post_ops,
    expect,
    fill_post_ops,
    finished,
    scale_of,
    summand,
    zero_point_of,
)

DOCUMENTED = ("int8-products-saturate", "int8-weights-halved")
_F16_ROUNDING = 2.0**-11


class Types(NamedTuple):
    src: str
    weights: str
    bias: str
    dst: str


def draw_types(draw: Draw, backward: bool) -> Types:
    if backward or draw.chance(0.55):
        data_type = draw.pick(*FLOATS)
        return Types(data_type, data_type, draw.pick(data_type, "f32"), draw.pick(data_type, data_type, "f32"))
    return Types(draw.pick(*INT8), "s8", draw.pick("f32", "f32", "s32", *INT8), draw.pick("f32", "s32", *INT8))


def draw_attributes(
    draw: Draw, types: Types, dst: Sequence[int], channel_axes: Sequence[int], channels: int, zero_points: Sequence[str]
) -> tuple[dict[str, Any], str]:
    """The attributes and the fill of a forward case. The weights have their output `channels` along `channel_axes`."""
    kinds = ("Eltwise", "Eltwise", "Sum", "Sum", "Binary", "Binary", "Prelu")
    chain = draw_post_ops(draw, dst, kinds) if draw.chance(0.5) else []
    if types.src not in INT8:
        fill = draw_float_fill(draw, types.src)
        mode = draw.pick("bf16", "tf32", "any") if fill == "plain" and draw.chance(0.1) else None
        return given(post_ops=chain, fpmath_mode=mode), fill
    scales: dict[str, Any] = {role: draw_scale(draw) for role in ("src", "weights", "dst") if draw.chance(0.4)}
    if "weights" in scales and draw.chance(0.6):
        scales["weights"] = {"values": [draw_scale(draw) for _ in range(channels)], "axes": channel_axes}
    points = {role: draw.pick(1, 2, 3, -2) for role in zero_points if draw.chance(0.2)}
    for post_op in chain:
        if post_op["kind"] == "Sum" and types.dst in INT8 and draw.chance(0.3):
            post_op |= draw.pick({"zero_point": 3}, {"data_type": "s8"}, {"data_type": "u8"})
    fill = "plain" if types.dst in INT8 else draw.pick("plain", "wide")
    return given(post_ops=chain, scales=scales, zero_points=points), fill


def fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    """`wide` is the whole range of an 8-bit src; `extreme` is the largest src and weights."""
    if problem.fill == "extreme":
        # For s8, an odd weight whose half rounds down: 2.4 also miscounts its compensation for those that round up.
        src_value, weight = (127.0, 125.0) if inputs["src"].data_type == "s8" else (255.0, 127.0)
        return {"src": np.array(src_value), "weights": np.array(weight)}
    arrays = {role: numbers(problem, desc, rng, 3) for role, desc in inputs.items()}
    src = inputs["src"]
    if problem.fill == "wide":
        arrays["src"] = rng.integers(0, 256, src.dims) - (128.0 if src.data_type == "s8" else 0.0)
    if src.data_type == "s8":  # without VNNI, oneDNN documents that it halves the weights
        arrays["weights"] = 2 * np.rint(arrays["weights"] / 2)
    if problem.fill == "real":  # keeps sums where activations bend
        arrays["weights"] /= math.sqrt(max(arrays["weights"].size / max(problem.dst.dims[1], 1), 1))
    return arrays | fill_post_ops(inputs, rng)


def forward(
    problem: Problem,
    inputs: Arrays,
    contract: Callable[[Array, Array], Array],
    terms: int,
    place: Callable[[str, Array], Array],
) -> dict[str, Expected]:
    """`place(role, values)` shapes a bias of one axis, or the scales of an input, to broadcast with dst."""
    src, weights = (inputs[role] - zero_point_of(problem, role) for role in ("src", "weights"))
    scaled = problem.src.data_type not in INT8 and bool(problem.attributes.scales)
    result = sum_of_products(contract, src, weights, terms, scaled)
    if "wino" in (problem.implementation or ""):
        # Its transforms mix a whole tile, with constants that magnify each rounding about a hundred times in 2-D.
        result = result.widened(100 * ULP * terms * np.abs(src).max() * np.abs(weights).max())
    bias = inputs.get("bias", np.zeros(()))
    if bias.ndim == 1:
        bias = place("bias", bias)
    if "acl" in (problem.implementation or "") and problem.src.data_type == "f16":
        # oneDNN documents that f16 instructions accumulate in f16, and the Arm Compute Library uses them.
        magnitude = contract(np.abs(src), np.abs(weights)) + np.abs(bias)
        result = result.widened((terms + 1) * _F16_ROUNDING * magnitude)
    if np.any(result.error):  # a kernel may start from the bias, or from dst, and so round them with every term
        sums = [
            summand(problem, inputs, op).value for op in problem.attributes.post_ops if isinstance(op, post_ops.Sum)
        ]
        result = result.widened(terms * ULP / 2 * sum(map(np.abs, sums), np.abs(bias)))
    for role in ("src", "weights"):
        if role in problem.attributes.scales:
            scales = scale_of(problem, role)
            result *= scales.reshape(()) if scales.size == 1 else place(role, scales)
    if "bias" in inputs:
        # A kernel may add the bias on the other side of the scales, which rounds it too.
        result += Bounded(bias).rounded(2 if problem.attributes.scales else 0)
    return {"dst": finished(problem, inputs, result)["dst"]}


def backward(
    problem: Problem,
    inputs: Arrays,
    for_src: Callable[[Array, Array], Array],
    for_weights: Callable[[Array, Array], Array],
) -> dict[str, Expected]:
    """The gradients are `for_src(diff_dst, weights)` and `for_weights(src, diff_dst)`."""
    diff_dst = inputs["diff_dst"]
    if problem.name.endswith("data"):
        terms = inputs["weights"].size // max(problem.src.dims[1], 1)
        return {"diff_src": expect(sum_of_products(for_src, diff_dst, inputs["weights"], terms), problem.diff_src)}
    terms = max(array.size // max(array.shape[1], 1) for array in (diff_dst, inputs["src"]))
    gradients = {"diff_weights": sum_of_products(for_weights, inputs["src"], diff_dst, terms)}
    if problem.bias:
        gradients["diff_bias"] = Bounded(diff_dst).sum((0, *range(2, diff_dst.ndim)))
    return {role: expect(gradient, getattr(problem, role)) for role, gradient in gradients.items()}


def per_channel(problem: Problem, role: str, values: Array) -> Array:
    """One value for each of dst's channels."""
    if role == "src" or values.size != problem.dst.dims[1]:
        raise Skip(f"there is no reference for scales of {role} that vary within a sum")
    return values.reshape(-1, *[1] * (len(problem.dst.dims) - 2))
