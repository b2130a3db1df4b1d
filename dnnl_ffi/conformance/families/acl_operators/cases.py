"""The cases of ACL's operators, and their data.

A case's tensors are the function's arrays, in its order and with its shapes. Its settings are the function's name as
`call`, and its other arguments: a quantization is (scale, offset), and an activation is (name, a, b).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnnl_ffi._cases.case import ACL_OPS, Case, Plain, Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.family import INT8, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.shared.draws import Fields

_CLAMPS = ("relu",), ("bounded_relu", 6), ("lu_bounded_relu", 2.5, -1)
_QUANTIZED = *_CLAMPS, ("leaky_relu", 0.25), ("logistic",), ("tanh", 1, 1), ("hard_swish",), ("gelu",)
_ACTIVATIONS = (
    *_QUANTIZED,
    *(("tanh", 2, 0.5), ("elu", 1.5), ("swish", 1), ("swish", 0.5), ("linear", -2, 0.5)),
    *((name,) for name in ("soft_relu", "abs", "square", "sqrt", "identity")),
)
_LENGTHS = 1, 2, 3, 4, 5, 8, 13, 16, 17, 35  # on both sides of the kernels' vector lengths


class Trial(NamedTuple):
    """What a reference is given."""

    case: Case
    method: str | None = None
    """How ACL computes a convolution."""


def case(call: str, data_type: str, *shapes: Sequence[int], fill: str = "plain", **settings: Plain) -> Case:
    """`shapes` are those of src, and then of any weights and bias."""
    per_channel = np.ndim(np.asarray(settings.get("weights_quantization"))) == 2
    types = data_type, "s8" if per_channel else data_type, "s32" if data_type in INT8 else data_type
    tensors = dict(zip(("src", "weights", "bias"), map(Tensor, shapes, types), strict=False))
    return Case(ACL_OPS[call], tensors, {"call": call, **settings}, fill=fill)


def _draw_type(draw: Draw) -> str:
    return draw.pick(*["f32"] * 6, "f16", "u8", "u8", "s8", "s8")


def _draw_quantization(draw: Draw, data_type: str, *scales: float) -> tuple[float, int]:
    offset = draw.pick(0, 128, 255, *(draw.integer(100, 150) for _ in range(4)))
    return draw.pick(*scales), offset - 128 * (data_type == "s8")


def _draw_src_and_dst(draw: Draw, data_type: str) -> Fields:
    if data_type not in INT8:
        return {}
    src = _draw_quantization(draw, data_type, *[0.03, 0.0625, 0.3] * 3, 1e-7, 1e7)
    dst = _draw_quantization(draw, data_type, *[0.05, 1.5] * 4, 1e-7, 1e7)
    return {"src_quantization": src, "dst_quantization": draw.pick(src, dst)}


def _draw_product_quantization(draw: Draw, data_type: str, terms: int) -> tuple[list[tuple[float, int]], str]:
    """Those of src, weights and dst, and a fill. Most results neither saturate nor round to 0."""
    src, weights = _draw_quantization(draw, data_type, 0.03, 0.5), _draw_quantization(draw, data_type, 0.004, 0.25)
    if draw.chance(0.2):  # a result with finer steps than its sums
        return [src, weights, _draw_quantization(draw, data_type, src[0] * weights[0] * draw.pick(0.3, 1))], "near"
    step = draw.pick(1e-7, 0.002, 1e11) if draw.chance(0.1) else 150 * terms**0.5
    return [src, weights, _draw_quantization(draw, data_type, src[0] * weights[0] * step)], "plain"


def draw_gemm(draw: Draw) -> Case:
    data_type = _draw_type(draw)
    rows, terms, columns = (draw.pick(*_LENGTHS, 70) for _ in range(3))
    shapes = [(rows, terms), (terms, columns)]
    c: Sequence[Sequence[int]]
    if data_type not in INT8:
        c = draw.pick([], [(columns,)], [(rows, columns)])
        factors: Fields = {"alpha": draw.pick(1, 1, -0.5), "beta": draw.pick(1, 1, 2)}
        return case("gemm", data_type, *shapes, *c, fill=draw.pick("plain", "real"), **factors)
    (a, b, dst), fill = _draw_product_quantization(draw, data_type, terms)
    if draw.chance(0.4):
        return case("gemm", data_type, *shapes, a_quantization=a, b_quantization=b)
    c = draw.pick([], [(columns,)])
    return case("gemm", data_type, *shapes, *c, fill=fill, a_quantization=a, b_quantization=b, dst_quantization=dst)


def draw_conv2d(draw: Draw) -> Case:
    return _draw_convolution(draw, "conv2d", draw.pick(*_LENGTHS, 16, 17, 20))  # below 16, the method is always GEMM


def draw_depthwise_conv2d(draw: Draw) -> Case:
    return _draw_convolution(draw, "depthwise_conv2d", draw.pick(*_LENGTHS))


def _draw_convolution(draw: Draw, call: str, channels: int) -> Case:
    data_type, layout = _draw_type(draw), draw.pick("NCHW", "NHWC")
    filters, depth = (draw.pick(*_LENGTHS), channels) if call == "conv2d" else (channels * draw.pick(1, 1, 2, 3), 1)
    any_size = draw.integer(1, 5), draw.integer(1, 5)
    rare = draw.pick((1, 3), (3, 1), (1, 5), (5, 1), (1, 7), (7, 1), (7, 7), (9, 9))  # Winograd and FFT take these
    kernel = draw.pick((1, 1), (3, 3), (3, 3), (3, 3), (5, 5), rare, any_size)
    dilation = (draw.integer(1, 3), draw.integer(1, 3)) if draw.chance(0.2) else (1, 1)
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    same, any_pad = (
        [span // 2 for span in spans for _ in "ab"],
        [draw.integer(0, span + 2) for span in spans for _ in "ab"],
    )
    pad = draw.pick([0] * 4, same, same, any_pad)
    width, height = (
        max(1, span - sum(pad[2 * axis : 2 * axis + 2])) + draw.pick(0, 1, 2, 3, 5, 9, 18)
        for axis, span in enumerate(spans)
    )

    def shape(outer: int, inner: int, width: int, height: int) -> tuple[int, ...]:
        return (outer, inner, height, width) if layout == "NCHW" else (outer, height, width, inner)

    shapes = [shape(draw.pick(1, 1, 2), channels, width, height), shape(filters, depth, *kernel)]
    shapes += draw.pick([], [(filters,)], [(filters,)])
    stride = draw.pick((1, 1), (1, 1), (2, 2), (draw.integer(1, 4), draw.integer(1, 4)))
    settings: Fields = {"layout": layout, "stride": stride, "pad": pad, "dilation": dilation}
    if draw.chance(0.4):
        settings["activation"] = draw.pick(*_CLAMPS, *(() if data_type in INT8 else [draw.pick(*_ACTIVATIONS)] * 2))
    if call == "conv2d":
        settings["fast_math"] = data_type not in INT8 and draw.chance(0.3)
    if data_type not in INT8:
        return case(call, data_type, *shapes, fill=draw.pick("plain", "real"), **settings)
    (src, weights, dst), fill = _draw_product_quantization(draw, data_type, depth * kernel[0] * kernel[1])
    each_channel = [(weights[0] * draw.pick(0.5, 1, 1.3), 0) for _ in range(filters)]
    settings |= {"src_quantization": src, "dst_quantization": dst}
    settings["weights_quantization"] = each_channel if draw.chance(0.3) else weights
    return case(call, data_type, *shapes, fill=fill, **settings)


def draw_pool3d(draw: Draw) -> Case:
    data_type, size = _draw_type(draw), [draw.integer(1, 3) for _ in range(3)]
    algorithm = draw.pick("max", "avg", "avg" if data_type in INT8 else "l2")
    stride = [draw.integer(1, 3) for _ in range(3)]
    pad = draw.pick([0] * 6, [draw.integer(0, each - 1) for each in size for _ in "ab"])
    # Only then does every window that ceil rounding adds hold an element.
    may_ceil = all(step + after <= each for step, after, each in zip(stride, pad[1::2], size, strict=True))
    shape = draw.pick(1, 1, 2), *(each + draw.integer(0, 4) for each in reversed(size)), draw.pick(*_LENGTHS)
    settings: Fields = {"pool_size": size, "stride": stride, "pad": pad, **_draw_src_and_dst(draw, data_type)}
    settings |= {"exclude_padding": draw.chance(0.6), "rounding": draw.pick("floor", "ceil") if may_ceil else "floor"}
    return case("pool3d", data_type, shape, fill=_draw_fill(draw, data_type), algorithm=algorithm, **settings)


def _draw_fill(draw: Draw, data_type: str, *more: str) -> str:
    return "plain" if data_type in INT8 else draw.pick("plain", "real", "special", *more)


def draw_softmax(draw: Draw) -> Case:
    data_type, shape = _draw_type(draw), (draw.pick(1, 2, 7), draw.pick(*_LENGTHS, 100, 1000))
    settings: Fields = {"beta": draw.pick(1, 1, 0.25, 3)}
    if data_type in INT8:
        settings["src_quantization"] = _draw_quantization(draw, data_type, 1e-7, 0.01, 0.01, 0.1, 0.1, 1, 1e7)
    return case("softmax", data_type, shape, fill=_draw_fill(draw, data_type, "wide", "masked"), **settings)


def draw_reduce(draw: Draw) -> Case:
    data_type = _draw_type(draw)
    algorithm = draw.pick("sum", "mean", "sum_square", "prod", "min", "max", "argmin", "argmax")
    length = draw.pick(1, 2, 3, 5, 9) if algorithm == "prod" else draw.pick(*_LENGTHS, 70, 300)
    shape = draw.pick(1, 2, 5), length, *(draw.pick([], [draw.pick(*_LENGTHS[1:])]) if length > 1 else [])
    settings = _draw_src_and_dst(draw, data_type)
    if algorithm.startswith("arg"):
        settings.pop("dst_quantization", None)
    fill = "near" if data_type in INT8 and draw.chance(0.5) else _draw_fill(draw, data_type)
    return case("reduce", data_type, shape, fill=fill, algorithm=algorithm, axis=1, **settings)


def draw_activation(draw: Draw) -> Case:
    data_type, shape = _draw_type(draw), (draw.pick(1, 3, 8), draw.pick(*_LENGTHS, 100))
    name, *parameters = draw.pick(*(_QUANTIZED if data_type in INT8 else _ACTIVATIONS))
    settings = _draw_src_and_dst(draw, data_type)
    if name in ("logistic", "tanh"):
        settings.pop("dst_quantization", None)
    fill = _draw_fill(draw, data_type, "wide")
    return case("activation", data_type, shape, fill=fill, algorithm=name, parameters=parameters, **settings)


def quantization(case: Case, role: str) -> tuple[Sequence[float], int] | None:
    """The scales and the offset that the case gives a tensor, if it gives any."""
    name = {"src": "a", "weights": "b"}.get(role, role) if case.settings["call"] == "gemm" else role
    if (given := case.settings.get(f"{name}_quantization")) is None:
        return None
    pairs = np.reshape(given, (-1, 2))
    return pairs[:, 0].tolist(), int(pairs[0, 1])


def fill(trial: Trial, data: DataGenerator) -> Arrays:
    """8-bit elements cover their type, or lie "near" their offset. Floats are small integers, or as the style says:
    "real" fractions, "wide" magnitudes, "masked" by -inf, or "special" with NaN and infinities."""
    arrays, rng = {}, data.rng
    values: Array
    for role, (shape, data_type, *_) in trial.case.tensors.items():
        if data_type in INT8:
            lowest, (_, offset) = -128 * (data_type == "s8"), quantization(trial.case, role) or ((), 0)
            near = np.clip(offset + rng.integers(-2, 3, shape), lowest, lowest + 255)
            values = near if data.style == "near" else rng.integers(lowest, lowest + 256, shape)
        elif data_type == "s32":
            values = rng.integers(-9, 10, shape) * (1 if data.style == "near" else 500)
        elif data.style == "plain":
            values = rng.integers(-4, 5, shape)
        elif data.style == "wide":
            exponents = np.where(rng.random(shape) < 0.7, rng.uniform(-6, 3, shape), rng.uniform(-30, 30, shape))
            values = rng.choice([-1, 1], shape) * 10 ** np.minimum(exponents, 4 if data_type == "f16" else 30)
        else:
            values = rng.uniform(-4, 4, shape) / (1 if role == "src" else 8)
        if data.style in ("masked", "special"):
            values = data.sprinkle(values, 0.1, [-np.inf] if data.style == "masked" else [np.nan, np.inf, -np.inf])
        arrays[role] = values.astype(np.float64)
    return arrays
