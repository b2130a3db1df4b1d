"""The cases of the recurrent cells, and their data. `cell` is the start of a class's name, such as "LbrGru"."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.problems import Recurrent
from dnnl_ffi.conformance.families.family import INT8, Arrays, DataGenerator, Draw
from dnnl_ffi.conformance.families.recurrent.reference import WEIGHTS, weights_factor
from dnnl_ffi.conformance.families.shared.draws import Fields
from dnnl_ffi.conformance.families.shared.networks import draw_size

_DIRECTIONS = ("left2right", "right2left", "bidirectional_concat", "bidirectional_sum")
_STATES = ("src_iter", "dst_iter")
# The channels in DIEN, RNNoise, Tacotron, a transducer's predictor, a Penn Treebank model and CRNN.
_WIDTHS = ((36, 36), (114, 96), (128, 256), (320, 320), (200, 200), (512, 256))


def cell_case(
    cell: str,
    sizes: tuple[int, int, int, int],
    parts: tuple[str, ...] = ("bias", *_STATES),
    *,
    layers: int = 1,
    direction: str = "left2right",
    projected: int = 0,
    data_type: str = "f32",
    layout: str = "tnc",
    weights: str = "any",
    backward: bool = False,
    **settings: object,
) -> Case:
    """`sizes` are the steps, the batch, the input's channels and the hidden ones. `parts` are the optional tensors."""
    steps, rows, channels, hidden = sizes
    stack, state = (layers, 1 + direction.startswith("bi")), projected or hidden
    gates = {"VanillaRnn": 1, "Lstm": 4}.get(cell, 3)
    tensors = {
        "src_layer": Tensor((steps, rows, channels), data_type, layout),
        "weights_layer": Tensor((*stack, channels, gates, hidden), data_type, weights),
        "weights_iter": Tensor((*stack, state, gates, hidden), data_type, weights),
        "dst_layer": Tensor((steps, rows, state * (1 + direction.endswith("concat"))), data_type, layout),
    }
    if "bias" in parts:
        tensors["bias"] = Tensor((*stack, gates + cell.startswith("Lbr"), hidden))
    for role in _STATES:
        if role in parts:
            tensors[role] = Tensor((*stack, rows, state), data_type)
            if cell == "Lstm":
                tensors[f"{role}_c"] = Tensor((*stack, rows, hidden))
    if "peephole" in parts:
        tensors["weights_peephole"] = Tensor((*stack, 3, hidden))
    if projected:
        tensors["weights_projection"] = Tensor((*stack, hidden, state), data_type, "any" if weights == "any" else None)
    settings["direction"] = direction
    return Case(f"{cell}Forward", tensors, settings, backward=f"{cell}Backward" if backward else None)


def draw_layer(cell: str, draw: Draw) -> Case:
    """The longer its sequences, the fewer there are."""
    return draw_case(cell, draw, draw.pick(*_WIDTHS), draw.pick((2, 64), (3, 100), (8, 16), (25, 1)))


def draw_shape(cell: str, draw: Draw) -> Case:
    widths = draw_size(draw, 256), draw_size(draw, 256)
    return draw_case(cell, draw, widths, (draw.integer(1, 3), draw_size(draw, 128)))


def draw_case(cell: str, draw: Draw, widths: tuple[int, ...] = (), sequences: tuple[int, ...] = ()) -> Case:
    """`widths` are the numbers of channels to choose from, and `sequences` are the steps and the batch."""
    attends, backward = "Augru" in cell, draw.chance(0.3)
    quantized = cell in ("Lstm", "Gru") and not backward and draw.chance(0.25)
    widths = widths or (1, 2, 3, 7, 8, 9, 16, 17, 33, draw.pick(5, 64, 70))
    layers, hidden = 1 if attends else draw.pick(1, 1, 2, 3), draw.pick(*widths)
    projected = draw.pick(*widths) if cell == "Lstm" and draw.chance(0.3) else 0
    channels = (projected or hidden) if layers > 1 or draw.chance(0.4) else draw.pick(*widths)
    parts = [part for part in ("bias", *_STATES) if draw.chance(0.75)]
    parts += ["peephole"] * (cell == "Lstm" and not quantized and draw.chance(0.3))
    settings: Fields = {}
    if cell == "VanillaRnn":
        settings["activation"] = draw.pick("relu", "tanh", "logistic")
        settings["alpha"] = draw.pick(0.0, 0.25) if settings["activation"] == "relu" else 0.0
    if not backward and not quantized and draw.chance(0.25):
        settings["prop_kind"] = "forward_training"
    steps, rows = sequences or (draw.pick(1, 1, 2, 3, 5), draw.pick(1, 2, 3, 5, 16, 19))
    case = cell_case(
        cell,
        (steps, rows, channels, hidden),
        tuple(parts),
        layers=layers,
        direction="left2right" if attends else draw.pick(*_DIRECTIONS),
        projected=projected,
        data_type="u8" if quantized else draw.pick(*["f32"] * 14, "bf16", "f16"),
        layout=draw.pick("tnc", "tnc", "ntc"),
        weights="any" if quantized else draw.pick("any", "ldigo"),
        backward=backward,
    )
    case = replace(case, settings={**settings, **case.settings})
    return with_8_bits(case, draw) if quantized else case


def with_8_bits(case: Case, draw: Draw) -> Case:
    types = dict.fromkeys(_STATES, draw.pick("u8", "f32")) | {"dst_layer": draw.pick("u8", "f32")}
    types |= dict.fromkeys(WEIGHTS, "s8")
    tensors = {role: each._replace(data_type=types.get(role, each.data_type)) for role, each in case.tensors.items()}
    attributes: Fields = {"rnn_data_qparams": draw.pick((64.0, 128.0), (32.0, 64.0))}
    for role, name, axes in [("weights_layer", "weights", (3, 4)), ("weights_projection", "weights_projection", (3,))]:
        if role in tensors:
            values = [draw.pick(32.0, 64.0, 128.0) for _ in range(math.prod(tensors[role].dims[3:]))]
            attributes[f"rnn_{name}_qparams"] = draw.pick(64.0, {"values": values, "axes": axes})
    return replace(case, tensors=tensors, attributes=attributes)


def laid_out(case: Case, **layouts: str | tuple[int, ...]) -> Case:
    changed = {role: case.tensors[role]._replace(layout=layout) for role, layout in layouts.items()}
    return replace(case, tensors={**case.tensors, **changed})


def with_attention(case: Case, layout: str | tuple[int, ...]) -> Case:
    attention = Tensor((*case.tensors["src_layer"].dims[:2], 1), "f32", layout)
    return replace(case, tensors={**case.tensors, "attention": attention})


def corners(cell: str, suite: str) -> Iterator[Case]:
    """Whatever triggers a defect in one cell is tried on all of them."""
    yield cell_case(cell, (1, 1, 1, 1), weights="ldigo")
    yield cell_case(cell, (1, 1, 1, 1), backward=True)
    yield cell_case(cell, (1, 32, 1, 1))
    yield cell_case(cell, (2, 0, 2, 2))
    yield replace(cell_case(cell, (2, 6, 16, 16)), attributes={"fpmath_mode": "bf16"})
    yield cell_case(cell, (2, 2, 2, 2), ("bias",), backward=True)
    yield cell_case(cell, (1, 19, 70, 1), backward=True)
    yield laid_out(cell_case(cell, (3, 2, 4, 4), backward=True), src_layer="ntc")
    yield laid_out(cell_case(cell, (3, 2, 4, 4), backward=True), dst_layer="ntc")
    yield laid_out(cell_case(cell, (3, 2, 4, 4)), src_layer=(0, 4, 1), src_iter=(4, 4, 0, 1))
    if cell == "Lstm":
        yield cell_case(cell, (1, 2, 1, 8), ("bias", *_STATES, "peephole"), projected=33, backward=True)
    if cell in ("Lstm", "Gru"):
        yield with_8_bits(cell_case(cell, (1, 2, 2, 2), direction="bidirectional_sum", data_type="u8"), Draw("sum"))
    if "Augru" in cell:
        yield cell_case(cell, (0, 2, 2, 2))
        for layout in ("ntc", (4, 2, 1)):
            yield with_attention(cell_case(cell, (2, 2, 1, 1), weights="ldigo"), layout)
        yield replace(cell_case(cell, (1, 2, 3, 3), weights="ldigo"), in_place={"dst_iter": "src_iter"})
    if suite != "smoke":  # long and wide enough for the kernels to work in blocks
        yield cell_case(cell, (20, 48, 130, 130))
        yield cell_case(cell, (4, 48, 130, 130), backward=True)


def fill(problem: Recurrent, data: DataGenerator) -> Arrays:
    values = {role: data.rng.uniform(-1, 1, desc.dims) for role, desc in data.tensors.items()}
    for role, desc in data.tensors.items():
        if role in WEIGHTS:
            values[role] /= math.sqrt(max(desc.dims[2], 1))
            if problem.attributes.rnn_weights_qparams:  # without VNNI, pairs of larger products saturate
                factor = weights_factor(problem, role)
                values[role] = np.clip(np.rint(values[role] * factor), -63, 63) / factor
        elif role == "attention":  # some values are exactly 0 or 1
            values[role] = np.clip(0.5 + 0.6 * values[role], 0, 1)
        elif desc.data_type in INT8 and problem.attributes.rnn_data_qparams:
            scale, shift = problem.attributes.rnn_data_qparams
            values[role] = values[role] * scale + shift
    for role, desc in problem.tensors().items():  # oneDNN adds to the gradients of weights, so they start nonzero
        if role.startswith(("diff_weights", "diff_bias")) and not problem.diff_weights_overwrite:
            values[role] = data.rng.integers(-1, 2, desc.dims).astype(np.float64)
    return values
