"""What convolution, deconvolution, inner product and matmul share: types, quantization, data and the bias."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.factors import PerCall
from dnnl_ffi._core.problems import Weighted
from dnnl_ffi.conformance.families.family import EPSILON_16_BIT, INT8, Arrays, DataGenerator, Draw, Outputs, Skip
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, Contraction, sum_of_products
from dnnl_ffi.conformance.families.shared.draws import FLOATS, Fields, draw_fill, draw_post_ops, draw_scale, nonempty
from dnnl_ffi.conformance.families.shared.post_ops import expect_dst, expect_outputs, summand
from dnnl_ffi.conformance.families.shared.quantization import grouped, scale_of, zero_point_of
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
    if reductions := problem.attributes.precomputed_reductions.get("src"):
        if not isinstance(reductions, PerCall):
            raise Skip("precomputed reductions have to be those of the case's own src")
        arrays["src_precomputed_reductions"] = grouped(arrays["src"], reductions, src).sum(-1)
    return arrays


def forward(problem: Weighted, inputs: Arrays, contract: Contraction, terms: int) -> Outputs:
    """`contract(src, weights)` adds up `terms` products for each element of dst."""
    attributes, kernel = problem.attributes, problem.implementation
    operands = {role: inputs[role] - zero_point_of(problem, inputs, role) for role in ("src", "weights")}
    scales = {role: scale_of(problem, inputs, role) for role in operands if role in attributes.scales}
    # Scales that vary within a sum apply to its terms, and the others to its result.
    outside = {role: _aligned_with_dst(problem, role, values) for role, values in scales.items()}
    inside = [role for role in scales if outside[role] is None]
    src, weights = (values * scales[role] if role in inside else values for role, values in operands.items())
    scaled = bool(inside) or (problem.src.data_type not in INT8 and bool(attributes.scales))
    result = sum_of_products(contract, src, weights, terms + 2 * len(inside), scaled)
    if epsilon := _decompression_epsilon(problem):
        real = operands["weights"] * scales.get("weights", 1)
        is_rounded = np.ldexp(np.frexp(real)[0], round(-math.log2(epsilon))) % 1 != 0
        if is_rounded.any():  # the scale may be rounded too
            result = result.widened(2 * epsilon * contract(np.abs(src), np.abs(weights) * is_rounded))
    if "wino" in kernel:
        result = result.widened(winograd_error(src, weights, terms))
    bias = inputs.get("bias", np.zeros(()))
    if bias.ndim == 1:
        bias = bias.reshape(-1, *[1] * (len(problem.dst.dims) - 2))
    if epsilon := _accumulator_epsilon(problem):
        magnitude = contract(np.abs(src), np.abs(weights)) + np.abs(bias)
        result = result.widened((terms + 1) * epsilon * magnitude)
    if np.any(result.error):  # a kernel may start its sum from the bias or from dst, and round them with every term
        sums = [summand(problem, inputs, op).value for op in attributes.post_ops if isinstance(op, Sum)]
        result = result.widened(terms * ULP / 2 * sum(map(np.abs, sums), np.abs(bias)))
    for values in outside.values():
        if values is not None:
            result *= values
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


def _aligned_with_dst(problem: Weighted, role: str, scales: Array) -> Array | None:
    """The scales of an input in a shape that broadcasts with dst, or None if they vary within a sum."""
    if scales.size == 1:
        return scales.reshape(())
    if problem.family == "matmul":
        return scales if scales.shape[-1 if role == "src" else -2] <= 1 else None
    channel_axes = 1 + len(problem.weights.dims) - len(problem.src.dims)
    if role == "weights" and scales.size == math.prod(scales.shape[:channel_axes]) == problem.dst.dims[1]:
        return scales.reshape(-1, *[1] * (len(problem.dst.dims) - 2))
    return None


def _decompression_epsilon(problem: Weighted) -> float:
    """How much the conversion of integer weights to a 16-bit type may round them, or 0 if there is none."""
    attributes = problem.attributes
    if not attributes.apply_to_int or problem.src.data_type in INT8:
        return 0
    allowed = {"any": "bf16", "tf32": "f16"}.get(attributes.fpmath_mode or "", attributes.fpmath_mode)
    return max(EPSILON_16_BIT.get(name or "", 0) for name in (problem.src.data_type, allowed))


def _accumulator_epsilon(problem: Weighted) -> float:
    """How much each partial sum may be rounded if it is kept in a 16-bit type, or 0 if it is not."""
    mode = problem.attributes.accumulation_mode
    types: list[str] = [problem.src.data_type, problem.dst.data_type] if mode in ("relaxed", "any") else [mode or ""]
    if "acl" in problem.implementation and problem.src.data_type == "f16":
        types.append("f16")  # oneDNN documents that f16 instructions accumulate in f16, and ACL uses them
    return max(EPSILON_16_BIT.get(name, 0) for name in types)
