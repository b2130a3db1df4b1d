"""The cases of ACL's pooling, and their data."""

import numpy as np

from acl_ffi.operators.pooling.problem import Problem
from dnnl_ffi._cases.case import ACL_POOLING, Case, Plain, Tensor
from dnnl_ffi.conformance.families.family import INT8, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.shared.draws import Fields, nonempty

_CONSTANT_FILLS = {"ones": 1.0, "tenths": float(np.float32(0.1))}
Pair = tuple[int, int]


def case(algorithm: str, src: Tensor, kernel: Pair, strides: Pair = (1, 1), fill: str = "plain", **more: Plain) -> Case:
    """`more` may have `route`, `padding_l`, `padding_r`, `ceil`, `exclude_padding`, `indices`, the `quantization` of
    src and dst as (scale, offset) pairs, and a `split` of the kernel's window as (dimension, parts)."""
    settings: Fields = {"algorithm": algorithm, "kernel": kernel, "strides": strides, "route": "operator"}
    return Case(ACL_POOLING, {"src": src}, settings | nonempty(**more), fill=fill)


def draw_case(draw: Draw) -> Case:
    data_type = draw.pick(*["f32"] * 5, "f16", "u8", "u8", "s8", "s8")
    quantized = data_type in INT8
    algorithm = draw.pick("max", "avg") if quantized else draw.pick("max", "max", "avg", "avg", "l2")
    indices = algorithm == "max" and not quantized and draw.chance(0.3)
    any_size = draw.integer(1, 5), draw.integer(1, 5)
    kernel = (2, 2) if indices else draw.pick((2, 2), (3, 3), draw.pick((7, 7), any_size), any_size)
    left, right = ([draw.integer(0, size - 1) for size in kernel] for _ in range(2))
    # Channels and widths lie on both sides of the kernels' vector lengths.
    sizes = kernel[0] + draw.integer(0, 6), kernel[1] + draw.integer(0, draw.pick(6, 36))
    dims = draw.pick(1, 1, 2), draw.pick(1, 3, 4, 5, 9, 16, 19, 35), *sizes
    more: Fields = {"padding_l": left, "padding_r": right} if draw.chance(0.5) else {}
    more |= {"route": draw.pick("operator", "kernel"), "ceil": draw.chance(0.25), "exclude_padding": draw.chance(0.6)}
    if more["route"] == "kernel" and draw.chance(0.5):
        more["split"] = draw.integer(0, 3), draw.pick(2, 3)
    if quantized:
        src, dst = ((draw.pick(0.25, 0.375), draw.integer(100, 140) - 128 * (data_type == "s8")) for _ in range(2))
        more["quantization"] = src, draw.pick(src, src, dst)
    strides = draw.pick((1, 1), (2, 2), (draw.integer(1, 3), draw.integer(1, 4)))
    fill = draw.pick(*["plain"] * 4, "negative", "plain" if quantized or indices else "special")
    src_tensor = Tensor(dims, data_type, draw.pick("nchw", "nhwc"))
    return case(algorithm, src_tensor, kernel, strides, fill, indices=indices, **more)


def fill(problem: Problem, data: DataGenerator) -> Arrays:
    shape = problem.batch, problem.channels, problem.height.length, problem.width.length
    if data.style in _CONSTANT_FILLS:
        return {"src": np.full(shape, _CONSTANT_FILLS[data.style])}
    if data.style == "rising":
        return {"src": np.arange(1.0, np.prod(shape) + 1).reshape(shape)}
    if problem.quantized:
        limits = np.iinfo(problem.data_type.dtype)
        highest = {"bits": limits.min + 1, "negative": limits.min + 60}.get(data.style, limits.max)
        return {"src": data.rng.integers(limits.min, highest + 1, shape).astype(np.float64)}
    values = data.rng.integers(-20, 0 if data.style == "negative" else 21, shape).astype(np.float64)
    if data.style == "special":
        values = data.sprinkle(values, 0.1, [np.nan, np.inf, -np.inf, -np.inf])
    return {"src": values}
