"""Eltwise, binary, PReLU and the weighted sum."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Expected, Family
from dnnl_ffi.conformance.families.shared import formulas
from dnnl_ffi.conformance.families.shared.bounded import Bounded, as_float32, if_positive
from dnnl_ffi.conformance.families.shared.draws import (
    FLOATS,
    INT8,
    INTEGERS,
    draw_broadcast,
    draw_dims,
    draw_float_fill,
    draw_layout,
    draw_scale,
    given,
    nonzero,
    numbers,
)
from dnnl_ffi.conformance.families.shared.post_ops import dequantized, draw_post_ops, expect, fill_post_ops, finished

_ALGORITHMS = (
    *formulas.ACTIVATIONS,
    *(name + formulas.USE_DST for name, activation in formulas.ACTIVATIONS.items() if activation.slope_from_dst),
)
# (alpha, beta) for the algorithms that have them. oneDNN 2.x fixes those of hardswish and soft_relu at the first.
_PARAMETERS = {
    "bounded_relu": [(6.0, 0.0)],
    "clip": [(-1.0, 2.0), (0.0, 6.0)],
    "clip_v2": [(-1.0, 2.0), (0.0, 6.0)],
    "elu": [(1.0, 0.0), (0.3, 0.0)],
    "hardsigmoid": [(1 / 6, 0.5), (0.25, -0.5)],
    "hardswish": [(1 / 6, 0.5), (0.25, -0.5)],
    "linear": [(0.3, -2.0), (-2.0, 0.0)],
    "pow": [(1.5, exponent) for exponent in (2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 3.0, -0.3)],
    "relu": [(0.0, 0.0), (0.3, 0.0)],
    "soft_relu": [(1.0, 0.0), (-1.0, 0.0), (2.5, 0.0)],
    "swish": [(1.0, 0.0), (-0.5, 0.0), (1.702, 0.0)],
}


def _parameters(algorithm: str) -> list[tuple[float, float]]:
    return _PARAMETERS.get(algorithm.removesuffix(formulas.USE_DST), [(0.0, 0.0)])


def _draw_eltwise(draw: Draw) -> Case:
    dims, data_type = draw_dims(draw), draw.pick(*FLOATS, *INTEGERS)
    algorithm = draw.pick(*(("relu", "linear", "clip") if data_type in INTEGERS else _ALGORITHMS))
    alpha, beta = draw.pick(*_parameters(algorithm))
    tensors = {"src": Tensor(dims, data_type, draw_layout(draw, len(dims)))}
    settings = {"algorithm": algorithm, "alpha": alpha, "beta": beta}
    if data_type in FLOATS and algorithm != "round" and draw.chance(0.4):
        in_place = {"diff_src": "diff_dst"} if draw.chance(0.2) else {}
        return Case("EltwiseForward", tensors, settings, backward="EltwiseBackward", in_place=in_place)
    attributes = {"post_ops": draw_post_ops(draw, dims, ["Binary"])} if draw.chance(0.15) else {}
    return Case("EltwiseForward", tensors, settings, attributes, in_place={"dst": "src"} if draw.chance(0.2) else {})


def _eltwise_corners(suite: str) -> Iterator[Case]:
    """Every algorithm, from tiny arguments to those at which exp nearly overflows."""
    tensors = {"src": Tensor((1031,))}
    for algorithm in _ALGORITHMS:
        for alpha, beta in _parameters(algorithm)[: 1 if suite == "smoke" else None]:
            settings = {"algorithm": algorithm, "alpha": alpha, "beta": beta}
            yield Case("EltwiseForward", tensors, settings, fill="wide")
            if algorithm != "round":
                yield Case("EltwiseForward", tensors, settings, backward="EltwiseBackward", fill="wide")
            if suite != "smoke":
                yield Case("EltwiseForward", tensors, settings, fill="special")


def _fill_eltwise(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    src = inputs["src"]
    if src.data_type in INTEGERS:
        return {"src": numbers(problem, src, rng, 127)} | fill_post_ops(inputs, rng)
    values = rng.uniform(-8, 8, src.dims)
    if problem.fill == "wide":
        values = np.sign(values) * np.exp(rng.uniform(np.log(1e-6), np.log(87), src.dims))
    corners = [0, 1, -1, 0.5, 1.5, -2.5, problem.alpha, problem.beta]
    if problem.fill == "special":
        corners = [np.nan, np.inf, -np.inf, 1e4, -1e4]
    values = np.where(rng.random(src.dims) < 0.15, rng.choice(corners, src.dims), values)
    if problem.fill != "special" and problem.algorithm.split("_")[1] in ("log", "pow", "sqrt"):  # stay in the domain
        values = np.where(values == 0, 4, values if problem.beta in (-1, 1, 2, 3) else np.abs(values))
    return {"src": values} | fill_post_ops(inputs, rng)


def _eltwise(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    algorithm, parameters = problem.algorithm, (problem.alpha, problem.beta)
    if problem.prop_kind == "backward":
        data = Bounded(inputs["dst" if algorithm.endswith(formulas.USE_DST) else "src"])
        gradient = formulas.eltwise_slope(algorithm, data, *parameters) * inputs["diff_dst"]
        return {"diff_src": expect(gradient, problem.diff_src)}
    result = formulas.eltwise(algorithm, dequantized(problem, inputs, "src"), *parameters)
    return finished(problem, inputs, result, undefined=~np.isfinite(inputs["src"]))


def _draw_binary(draw: Draw) -> Case:
    dims, algorithm = draw_dims(draw), draw.pick("add", "add", "mul", "select", *formulas.BINARY)
    layout, floats = draw_layout(draw, len(dims)), draw.pick(*FLOATS)
    types = [draw.pick(*INT8, "f32") for _ in range(3)] if draw.chance(0.4) else [floats] * 3
    first, second = (draw_broadcast(draw, dims) if draw.chance(chance) else dims for chance in (0.1, 0.7))
    dims = tuple(map(max, first, second))
    tensors = {
        "src0": Tensor(first, types[0], layout),
        "src1": Tensor(second, types[1], draw.pick(layout, layout, draw_layout(draw, len(dims)))),
        "dst": Tensor(dims, types[2], draw.pick(layout, layout, "any" if first == dims else layout)),
    }
    if algorithm == "select":
        tensors["src2"] = Tensor(dims, "s8", layout)
    attributes = given(
        post_ops=draw.chance(0.3) and draw_post_ops(draw, dims, ("Eltwise", "Binary", "Sum")),
        scales={role: draw_scale(draw) for role in ("src0", "src1") if draw.chance(0.2)},
    )
    in_place = {"dst": "src0"} if tensors["dst"] == tensors["src0"] and not attributes and draw.chance(0.4) else {}
    fill = draw_float_fill(draw, types[0])
    return Case("Binary", tensors, {"algorithm": algorithm}, attributes, in_place=in_place, fill=fill)


def _fill(problem: Problem, inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    arrays = {role: numbers(problem, desc, rng) for role, desc in inputs.items()}
    if problem.algorithm == "binary_div":
        arrays["src1"] = nonzero(inputs["src1"], rng)
    if problem.algorithm == "binary_select":
        arrays["src2"] = rng.integers(0, 2, inputs["src2"].dims)
    return arrays | fill_post_ops(inputs, rng)


def _binary(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    first, second = (dequantized(problem, inputs, role) for role in ("src0", "src1"))
    if problem.algorithm == "binary_select":
        return finished(problem, inputs, if_positive(np.abs(inputs["src2"]), first, second))
    return finished(problem, inputs, formulas.binary(problem.algorithm, first, second))


def _draw_prelu(draw: Draw) -> Case:
    dims, backward = draw_dims(draw), draw.chance(0.45)
    layout, data_type = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *(() if backward else INTEGERS))
    tensors = {
        "src": Tensor(dims, data_type, layout),
        "weights": Tensor(draw_broadcast(draw, dims), draw.pick(data_type, "f32"), draw.pick(layout, "any", None)),
    }
    fill = draw_float_fill(draw, data_type)
    return Case("PreluForward", tensors, backward="PreluBackward" if backward else None, fill=fill)


def _prelu(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    src, weights = Bounded(inputs["src"]), Bounded(inputs["weights"])
    if problem.prop_kind != "backward":
        return finished(problem, inputs, formulas.prelu(src, weights))
    diff_src, diff_weights = formulas.prelu_gradients(src, weights, Bounded(inputs["diff_dst"]))
    return {"diff_src": expect(diff_src, problem.diff_src), "diff_weights": expect(diff_weights, problem.diff_weights)}


def _draw_sum(draw: Draw) -> Case:
    dims, count = draw_dims(draw), draw.pick(1, 2, 2, 3, 4, 9, 17)
    layout, data_type, mixed = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *INTEGERS), draw.chance(0.3)
    tensors = {
        f"src{index}": Tensor(dims, data_type, draw_layout(draw, len(dims)) if mixed else layout)
        for index in range(count)
    }
    tensors["dst"] = Tensor(dims, draw.pick(data_type, data_type, "f32"), draw.pick(layout, "any"))
    scales = [draw.pick(1.0, -1.0, draw_scale(draw)) for _ in range(count)]
    in_place = {"dst": "src0"} if tensors["dst"] == tensors["src0"] and draw.chance(0.4) else {}
    return Case("Sum", tensors, {"scales": scales}, in_place=in_place, fill=draw_float_fill(draw, data_type))


def _sum(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    terms = np.stack([as_float32(scale) * inputs[f"src{index}"] for index, scale in enumerate(problem.scales)])
    return finished(problem, inputs, Bounded(terms).rounded().sum((0,)))


FAMILIES = (
    Family(
        name="eltwise",
        draw=_draw_eltwise,
        counts=(20, 700, 6000),
        corners=_eltwise_corners,
        fill=_fill_eltwise,
        reference=_eltwise,
    ),
    Family(name="binary", draw=_draw_binary, counts=(30, 700, 6000), fill=_fill, reference=_binary),
    Family(name="prelu", draw=_draw_prelu, counts=(12, 300, 2000), fill=_fill, reference=_prelu),
    Family(name="sum", draw=_draw_sum, counts=(10, 150, 1000), fill=_fill, reference=_sum),
)
