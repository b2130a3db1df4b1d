"""What convolution, deconvolution, inner product and matmul share: types, quantization, data and the bias."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Weighted
from dnnl_ffi.conformance.families.family import EPSILON_16_BIT, INT8, Arrays, DataGenerator, Draw, Outputs, Skip
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, Contraction, sum_of_products
from dnnl_ffi.conformance.families.shared.draws import FLOATS, Fields, draw_fill, draw_post_ops, draw_scale, nonempty
from dnnl_ffi.conformance.families.shared.post_ops import expect_dst, expect_outputs, scale_of, summand, zero_point_of
from dnnl_ffi.post_ops import Sum

_SUM_OPTIONS: list[Fields] = [{"zero_point": 3}, {"data_type": "s8"}, {"data_type": "u8"}]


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
) -> tuple[Fields, str]:
    """The attributes and the fill of a forward case. The weights have their output `channels` along `channel_axes`."""
    kinds = ("Eltwise", "Eltwise", "Sum", "Sum", "Binary", "Binary", "Prelu")
    chain = draw_post_ops(draw, dst, kinds) if draw.chance(0.5) else []
    if types.src not in INT8:
        fill = draw_fill(draw, types.src)
        mode = draw.pick("bf16", "tf32", "any") if fill == "plain" and draw.chance(0.1) else None
        return nonempty(post_ops=chain, fpmath_mode=mode), fill
    scales: Fields = {role: draw_scale(draw) for role in ("src", "weights", "dst") if draw.chance(0.4)}
    if "weights" in scales and draw.chance(0.6):
        scales["weights"] = {"values": [draw_scale(draw) for _ in range(channels)], "axes": channel_axes}
    points = {role: draw.pick(1, 2, 3, -2) for role in zero_points if draw.chance(0.2)}
    for post_op in chain:
        if post_op["kind"] == "Sum" and types.dst in INT8 and draw.chance(0.3):
            post_op |= draw.pick(*_SUM_OPTIONS)
    fill = "plain" if types.dst in INT8 else draw.pick("plain", "wide")
    return nonempty(post_ops=chain, scales=scales, zero_points=points), fill


def fill(problem: Weighted, data: DataGenerator) -> Arrays:
    """The style "wide" covers the whole range of an 8-bit src, and "extreme" has the largest src and weights."""
    src = data.tensors["src"]
    if data.style == "extreme":
        # For s8, an odd weight whose half rounds down. If it rounded up, oneDNN 2.4 would also miscount the
        # compensation for signed data, which is another fault.
        src_value, weight = (127.0, 125.0) if src.data_type == "s8" else (255.0, 127.0)
        return {"src": np.array(src_value), "weights": np.array(weight)}
    arrays = data.numbers(3)
    if data.style == "wide":
        arrays["src"] = data.rng.integers(0, 256, src.dims) - (128.0 if src.data_type == "s8" else 0.0)
    if src.data_type == "s8":  # even weights, since oneDNN documents that it halves them on CPUs without VNNI
        arrays["weights"] = 2 * np.rint(arrays["weights"] / 2)
    if data.style == "real":  # small sums, which lie where activation functions bend
        arrays["weights"] /= math.sqrt(max(arrays["weights"].size / max(problem.dst.dims[1], 1), 1))
    return arrays


def forward(problem: Weighted, inputs: Arrays, contract: Contraction, terms: int) -> Outputs:
    """`contract(src, weights)` adds up `terms` products for each element of dst."""
    attributes, kernel = problem.attributes, problem.implementation
    src, weights = (inputs[role] - zero_point_of(problem, role) for role in ("src", "weights"))
    scaled = problem.src.data_type not in INT8 and bool(attributes.scales)
    result = sum_of_products(contract, src, weights, terms, scaled)
    if "wino" in kernel:
        result = result.widened(winograd_error(src, weights, terms))
    bias = inputs.get("bias", np.zeros(()))
    if bias.ndim == 1:
        bias = _aligned_with_dst(problem, "bias", bias)
    if "acl" in kernel and problem.src.data_type == "f16":
        # oneDNN documents that f16 instructions accumulate in f16, and the Arm Compute Library uses them.
        magnitude = contract(np.abs(src), np.abs(weights)) + np.abs(bias)
        result = result.widened((terms + 1) * EPSILON_16_BIT["f16"] * magnitude)
    if np.any(result.error):  # a kernel may start its sum from the bias or from dst, and round them with every term
        sums = [summand(problem, inputs, op).value for op in attributes.post_ops if isinstance(op, Sum)]
        result = result.widened(terms * ULP / 2 * sum(map(np.abs, sums), np.abs(bias)))
    for role in ("src", "weights"):
        if role in attributes.scales:
            scales = scale_of(problem, role)
            result *= scales.reshape(()) if scales.size == 1 else _aligned_with_dst(problem, role, scales)
    if "bias" in inputs:
        # A kernel may divide the bias by the scales and add it first, which rounds it twice more.
        result += Bounded(bias).rounded(2 if attributes.scales else 0)
    return expect_dst(problem, inputs, result)


def winograd_error(src: Array, weights: Array, terms: int) -> float:
    """Winograd's transforms mix a whole tile, with constants that magnify each rounding about 100 times in 2-D."""
    return float(100 * ULP * terms * np.abs(src).max() * np.abs(weights).max())


def backward(problem: Weighted, inputs: Arrays, for_src: Contraction, for_weights: Contraction) -> Outputs:
    """The gradients are `for_src(diff_dst, weights)` and `for_weights(src, diff_dst)`."""
    diff_dst = inputs["diff_dst"]
    if problem.name.endswith("data"):
        terms = inputs["weights"].size // max(problem.src.dims[1], 1)
        gradients = {"diff_src": sum_of_products(for_src, diff_dst, inputs["weights"], terms)}
    else:
        terms = max(array.size // max(array.shape[1], 1) for array in (diff_dst, inputs["src"]))
        gradients = {"diff_weights": sum_of_products(for_weights, inputs["src"], diff_dst, terms)}
        if problem.bias:
            gradients["diff_bias"] = Bounded(diff_dst).sum((0, *range(2, diff_dst.ndim)))
    return expect_outputs(problem, **gradients)


def _aligned_with_dst(problem: Weighted, role: str, values: Array) -> Array:
    """A bias of one axis, or the scales of an input, in a shape that broadcasts with dst."""
    if problem.family == "matmul":
        if values.shape[-1 if role == "src" else -2] <= 1:
            return values
    elif role != "src" and values.size == problem.dst.dims[1]:
        return values.reshape(-1, *[1] * (len(problem.dst.dims) - 2))
    raise Skip(f"there is no reference for scales of {role} that vary within a sum")
