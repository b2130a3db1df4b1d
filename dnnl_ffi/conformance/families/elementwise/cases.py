"""The cases of eltwise, binary, PReLU and the weighted sum, and their data."""

from collections.abc import Iterator

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.problems import Binary, Eltwise, Problem
from dnnl_ffi.conformance.families.family import INT8, INTEGERS, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.shared import draws
from dnnl_ffi.conformance.families.shared.draws import FLOATS, draw_dims, draw_fill, draw_layout, draw_post_ops
from dnnl_ffi.conformance.families.shared.formulas import ACTIVATIONS, BINARY, USE_DST

_ALGORITHMS = (*ACTIVATIONS, *(name + USE_DST for name, each in ACTIVATIONS.items() if each.slope_from_dst))
# (alpha, beta) for the algorithms that have them. For hardswish and soft_relu, oneDNN 2.x has only the first pair.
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


def _eltwise_settings(algorithm: str) -> list[draws.Fields]:
    pairs = _PARAMETERS.get(algorithm.removesuffix(USE_DST), [(0.0, 0.0)])
    return [{"algorithm": algorithm, "alpha": alpha, "beta": beta} for alpha, beta in pairs]


def draw_eltwise(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    dims, data_type = dims or draw_dims(draw), draw.pick(*FLOATS, *INTEGERS)
    algorithm = draw.pick(*(("relu", "linear", "clip") if data_type in INTEGERS else _ALGORITHMS))
    settings = draw.pick(*_eltwise_settings(algorithm))
    tensors = {"src": Tensor(dims, data_type, draw_layout(draw, len(dims)))}
    if data_type in FLOATS and algorithm != "round" and draw.chance(0.4):
        in_place = {"diff_src": "diff_dst"} if draw.chance(0.2) else {}
        return Case("EltwiseForward", tensors, settings, backward="EltwiseBackward", in_place=in_place)
    attributes = {"post_ops": draw_post_ops(draw, dims, ["Binary"])} if draw.chance(0.15) else {}
    return Case("EltwiseForward", tensors, settings, attributes, in_place={"dst": "src"} if draw.chance(0.2) else {})


def eltwise_corners(suite: str) -> Iterator[Case]:
    tensors = {"src": Tensor((1031,))}
    for algorithm in _ALGORITHMS:
        for settings in _eltwise_settings(algorithm)[: 1 if suite == "smoke" else None]:
            yield Case("EltwiseForward", tensors, settings, fill="wide")
            if algorithm != "round":
                yield Case("EltwiseForward", tensors, settings, backward="EltwiseBackward", fill="wide")
            if suite != "smoke":
                yield Case("EltwiseForward", tensors, settings, fill="special")


def fill_eltwise(problem: Eltwise, data: DataGenerator) -> Arrays:
    """The style "wide" goes from tiny arguments to those at which exp nearly overflows. "special" has NaN and ±inf."""
    src = data.tensors["src"]
    if src.data_type in INTEGERS:
        return {"src": data.integers("src", 127)}
    values = data.rng.uniform(-8, 8, src.dims)
    if data.style == "special":
        return {"src": data.sprinkle(values, 0.15, [np.nan, np.inf, -np.inf, 1e4, -1e4])}
    if data.style == "wide":
        values = np.sign(values) * np.exp(data.rng.uniform(np.log(1e-6), np.log(87), src.dims))
    values = data.sprinkle(values, 0.15, [0, 1, -1, 0.5, 1.5, -2.5, problem.alpha, problem.beta])  # kinks and ties
    if problem.algorithm.split("_")[1] in ("log", "pow", "sqrt"):  # stay in the function's domain
        values = np.where(values == 0, 4, values if problem.beta in (-1, 1, 2, 3) else np.abs(values))
    return {"src": values}


def draw_binary(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    dims, algorithm = dims or draw_dims(draw), draw.pick("add", "add", "mul", "select", *BINARY)
    layout, floats = draw_layout(draw, len(dims)), draw.pick(*FLOATS)
    types = [draw.pick(*INT8, "f32") for _ in range(3)] if draw.chance(0.4) else [floats] * 3
    first, second = (draws.draw_broadcast(draw, dims) if draw.chance(chance) else dims for chance in (0.1, 0.7))
    dims = tuple(map(max, first, second))
    tensors = {
        "src0": Tensor(first, types[0], layout),
        "src1": Tensor(second, types[1], draw.pick(layout, layout, draw_layout(draw, len(dims)))),
        "dst": Tensor(dims, types[2], draw.pick(layout, layout, "any" if first == dims else layout)),
    }
    if algorithm == "select":
        tensors["src2"] = Tensor(dims, "s8", layout)
    attributes = draws.nonempty(
        post_ops=draw.chance(0.3) and draw_post_ops(draw, dims, ("Eltwise", "Binary", "Sum")),
        scales={role: draws.draw_scale(draw) for role in ("src0", "src1") if draw.chance(0.2)},
    )
    in_place = {"dst": "src0"} if tensors["dst"] == tensors["src0"] and not attributes and draw.chance(0.4) else {}
    fill = draw_fill(draw, types[0])
    return Case("Binary", tensors, {"algorithm": algorithm}, attributes, in_place=in_place, fill=fill)


def draw_residual(draw: Draw) -> Case:
    """Two tensors of one image with the same dims and layout, as in a skip connection."""
    dims = (1, *draw_dims(draw, 2)[1:])
    tensor = Tensor(dims, draw.pick(*FLOATS, *INT8), draw.pick(*draws.plain_layouts(len(dims))))
    return Case("Binary", dict.fromkeys(("src0", "src1", "dst"), tensor), {"algorithm": draw.pick("add", "mul")})


def fill_binary(problem: Binary, data: DataGenerator) -> Arrays:
    arrays = data.numbers()
    if problem.algorithm == "binary_div":
        arrays["src1"] = data.nonzero("src1")
    if problem.algorithm == "binary_select":
        arrays["src2"] = data.rng.integers(0, 2, data.tensors["src2"].dims)
    return arrays


def draw_prelu(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    dims, backward = dims or draw_dims(draw), draw.chance(0.45)
    layout, data_type = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *(() if backward else INTEGERS))
    weights = Tensor(draws.draw_broadcast(draw, dims), draw.pick(data_type, "f32"), draw.pick(layout, "any", None))
    tensors, fill = {"src": Tensor(dims, data_type, layout), "weights": weights}, draw_fill(draw, data_type)
    return Case("PreluForward", tensors, backward="PreluBackward" if backward else None, fill=fill)


def draw_sum(draw: Draw, dims: tuple[int, ...] = ()) -> Case:
    dims, count = dims or draw_dims(draw), draw.pick(1, 2, 2, 3, 4, 9, 17)
    layout, data_type, mixed = draw_layout(draw, len(dims)), draw.pick(*FLOATS, *INTEGERS), draw.chance(0.3)
    layouts = [draw_layout(draw, len(dims)) if mixed else layout for _ in range(count)]
    tensors = {f"src{index}": Tensor(dims, data_type, each) for index, each in enumerate(layouts)}
    tensors["dst"] = Tensor(dims, draw.pick(data_type, data_type, "f32"), draw.pick(layout, "any"))
    scales = [draw.pick(1.0, -1.0, draws.draw_scale(draw)) for _ in range(count)]
    in_place = {"dst": "src0"} if tensors["dst"] == tensors["src0"] and draw.chance(0.4) else {}
    return Case("Sum", tensors, {"scales": scales}, in_place=in_place, fill=draw_fill(draw, data_type))


def fill(problem: Problem, data: DataGenerator) -> Arrays:
    return data.numbers()
