"""What recurrent networks compute, from the formulas in oneDNN's guide. Gradients come by differentiating these."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import values_and_axes
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Allowance, Arrays, Expected, Skip
from dnnl_ffi.conformance.families.recurrent.autograd import Node, gradients

# Relative to the largest element of a tensor, or to 1.
_TOLERANCES = {"f32": 2.0**-16, "f16": 2.0**-7, "bf16": 2.0**-4}
_ROUNDING = (
    "the weights are small enough that errors do not grow from step to step, which leaves a few hundred roundings "
    "in f32 with its approximate activations, or a few dozen in a 16-bit type, of the tensor's largest element"
)
_QUANTIZED = "each state is rounded to 8 bits, where a near tie may go either way, and moves later states by a step"


class Cell:
    """One layer in one direction."""

    def __init__(self, problem: Problem, leaves: dict[str, Node], place: tuple[int, int]) -> None:
        self.problem, self.layer = problem, place[0]
        gates, everything = range(problem.weights_layer.dims[3]), slice(None)
        self.w = [leaves["weights_layer"][(*place, everything, gate)] for gate in gates]
        self.u = [leaves["weights_iter"][(*place, everything, gate)] for gate in gates]
        self.b = [leaves["bias"][(*place, row)] for row in range(problem.bias.dims[2])]
        self.peephole = leaves["weights_peephole"][place] if problem.weights_peephole else None
        self.projection = leaves["weights_projection"][place] if problem.weights_projection else None

    def recur(self, number: int, h: Node) -> Node:
        return h @ self.u[number]

    def gate(self, number: int, x: Node, h: Node) -> Node:
        return x @ self.w[number] + self.recur(number, h) + self.b[number]

    def gates(self, x: Node, h: Node) -> list[Node]:
        return [self.gate(number, x, h) for number in range(len(self.w))]

    def step(self, x: Node, h: Node, c: Node, attention: Node) -> tuple[Node, Node]:
        family = self.problem.family
        if family == "vanilla_rnn":
            return self.activate(self.gate(0, x, h)), c
        if family == "lstm":
            return self.lstm(self.gates(x, h), c)
        reset = self.gate(1, x, h).logistic()
        if family.startswith("lbr"):
            candidate = x @ self.w[2] + reset * (self.recur(2, h) + self.b[3]) + self.b[2]
        else:
            candidate = self.gate(2, x, _snap(self.problem, reset * h))
        return self.blend(self.gate(0, x, h), attention, h, candidate.tanh()), c

    def blend(self, update: Node, attention: Node, h: Node, candidate: Node) -> Node:
        """A GRU's new state. `update` is the gate before its logistic."""
        kept = (1 - attention) * update.logistic()
        return kept * h + (1 - kept) * candidate

    def activate(self, total: Node) -> Node:
        if self.problem.activation != "eltwise_relu":
            return total.tanh() if self.problem.activation == "eltwise_tanh" else total.logistic()
        if self.problem.prop_kind == "backward" and (np.abs(total.value) < _tolerance(self.problem) / 16).any():
            raise Skip("an input of relu is within rounding of 0, where it has no derivative")
        return total * Node(np.where(total.value > 0, 1.0, self.problem.alpha))

    def lstm(self, gates: list[Node], c: Node) -> tuple[Node, Node]:
        def opening(number: int, row: int, c: Node) -> Node:
            return (gates[number] + self.peephole[row] * c if self.peephole else gates[number]).logistic()

        c = opening(1, 1, c) * c + opening(0, 0, c) * gates[2].tanh()
        h = opening(3, 2, c) * c.tanh()
        return _snap(self.problem, h) @ self.projection if self.projection else h, c


def network(problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    """The outputs of a forward problem, or the gradients of a backward one. A defect's model may name the `cell`."""
    if problem.src_layer.data_type == "s8" and "amx" not in problem.library.isa:
        # Elsewhere the JIT code clamps each new state to u8's range, so that negative ones become 0.
        raise Skip("oneDNN's guide supports s8 data in recurrent cells only on CPUs with AMX")
    names = (
        "src_layer src_iter src_iter_c attention weights_layer weights_iter weights_peephole weights_projection bias"
    )
    leaves = {role: Node(_real(problem, role, inputs[role])) for role in names.split() if role in inputs}
    pieces = _unroll(problem, leaves)
    if problem.prop_kind == "backward":
        seeds = [(node, inputs[f"diff_{role}"][index]) for role, index, node in pieces if getattr(problem, role)]
        found = gradients(seeds, list(leaves.values()))
        results = {f"diff_{role}": gradient for role, gradient in zip(leaves, found, strict=True)}
        results = {role: gradient + inputs.get(role, 0) for role, gradient in results.items()}  # what it adds to
    else:
        roles = ("dst_layer", "dst_iter", "dst_iter_c")
        results = {role: np.zeros(desc.dims) for role in roles if (desc := getattr(problem, role))}
        for role, index, node in pieces:
            if role in results:
                results[role][index] += node.value
    return {role: _expected(problem, role, values) for role, values in results.items()}


def _unroll(problem: Problem, leaves: dict[str, Node]) -> list[tuple[str, Any, Node]]:
    """Each output is the sum of its pieces: (output, index, value)."""
    layers, directions, width, _, hidden = problem.weights_iter.dims
    steps, rows, _ = problem.src_layer.dims
    pieces: list[tuple[str, Any, Node]] = []
    for direction in range(directions):  # the directions meet only after the last layer
        times = range(steps)[:: -1 if direction or problem.direction == "right2left" else 1]
        sequence = [leaves["src_layer"][time] for time in range(steps)]
        for layer in range(layers):
            place = layer, direction
            cell = (problem.cell or Cell)(problem, leaves, place)
            h = _snap(problem, leaves["src_iter"][place]) if problem.src_iter else Node(np.zeros((rows, width)))
            c = leaves["src_iter_c"][place] if problem.src_iter_c else Node(np.zeros((rows, hidden)))
            for time in times:
                h, c = cell.step(sequence[time], h, c, leaves["attention"][time] if problem.attention else Node(0.0))
                sequence[time] = h = _snap(problem, h)
            pieces += [("dst_iter", place, h), ("dst_iter_c", place, c)]
        start = direction * width if problem.direction == "bidirectional_concat" else 0
        pieces += [("dst_layer", np.s_[time, :, start : start + width], sequence[time]) for time in times]
    return pieces


def _tolerance(problem: Problem) -> float:
    relaxed = {"bf16": "bf16", "any": "bf16", "f16": "f16", "tf32": "f16"}.get(problem.attributes.fpmath_mode)
    return _TOLERANCES.get(relaxed or problem.src_layer.data_type, _TOLERANCES["f32"])


def _expected(problem: Problem, role: str, values: Array) -> Expected:
    if problem.src_layer.dims[0] == 0:
        nothing = Allowance("a recurrent primitive does nothing for a sequence of no steps", unwritten=True)
        return Expected(values, allowances=[nothing])
    if not problem.attributes.rnn_data_qparams:
        return Expected(
            values, _tolerance(problem) * np.abs(values).max(initial=1, where=np.isfinite(values)), _ROUNDING
        )
    scale, shift = problem.attributes.rnn_data_qparams
    steps = 4 if problem.direction == "bidirectional_sum" and role == "dst_layer" else 2
    if getattr(problem, role).data_type in ("u8", "s8"):
        return Expected(values * scale + shift, steps, _QUANTIZED)
    return Expected(values, steps / scale + _TOLERANCES["f32"], _QUANTIZED)


def _real(problem: Problem, role: str, values: Array) -> Any:
    """The numbers that an input stands for, once the library has quantized it."""
    attributes = problem.attributes
    if not attributes.rnn_data_qparams:
        return values
    if role in ("weights_layer", "weights_iter", "weights_projection"):
        factor = weights_factor(problem, role)
        return np.clip(np.rint(values * factor), -128, 127) / factor
    scale, shift = attributes.rnn_data_qparams
    return (values - shift) / scale if getattr(problem, role).data_type in ("u8", "s8") else values


def weights_factor(problem: Problem, role: str) -> Array:
    name = "rnn_weights_projection_qparams" if role == "weights_projection" else "rnn_weights_qparams"
    values, axes = values_and_axes(getattr(problem.attributes, name) or 1.0)
    return np.reshape(values, [size if axis in axes else 1 for axis, size in enumerate(getattr(problem, role).dims)])


def _snap(problem: Problem, state: Node) -> Node:
    """A state as an 8-bit network keeps it."""
    if not problem.attributes.rnn_data_qparams:
        return state
    scale, shift = problem.attributes.rnn_data_qparams
    lowest = 0 if problem.src_layer.data_type == "u8" else -128
    return Node((np.clip(np.rint(state.value * scale + shift), lowest, lowest + 255) - shift) / scale)
