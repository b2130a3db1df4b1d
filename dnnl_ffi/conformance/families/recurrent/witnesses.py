"""Known defects of the recurrent cells.

A defect within a step is a subclass of `Cell`, so that several can act together.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Arrays, Draw, Reference
from dnnl_ffi.conformance.families.recurrent.autograd import Node
from dnnl_ffi.conformance.families.recurrent.cases import cell_case, laid_out, with_8_bits, with_attention
from dnnl_ffi.conformance.families.recurrent.reference import Cell
from dnnl_ffi.conformance.families.shared.models import Model, Outputs, allowing, found_at, held, places, wrong_values
from dnnl_ffi.defects._recurrent import padded_row


class _OverwrittenState(Cell):
    """The state times the reset gate is stored in dst_iter, and then read back as the old state."""

    def step(self, x: Node, h: Node, c: Node, attention: Node) -> tuple[Node, Node]:
        self.stored = self.gate(1, x, h).logistic() * h
        return super().step(x, h, c, attention)

    def blend(self, update: Node, attention: Node, h: Node, candidate: Node) -> Node:
        return super().blend(update, attention, self.stored, candidate)


class _OldFormula(Cell):
    def blend(self, update: Node, attention: Node, h: Node, candidate: Node) -> Node:
        kept = 1 - attention * update.logistic()
        return kept * h + (1 - kept) * candidate


class _FalseGradient(_OldFormula):
    """The right value, with a plain GRU's gradient but for one factor on the update gate's.

    With the old formula, attention gets the gradient of the last channel alone.
    """

    def blend(self, update: Node, attention: Node, h: Node, candidate: Node) -> Node:
        old, u, a = self.problem.library.version < (2, 6, 1), update.logistic().value, attention.value
        slope = (h.value - candidate.value) * u * (1 - u)
        return Node(
            (_OldFormula if old else Cell).blend(self, update, attention, h, candidate).value,
            (update, lambda g: g * slope * (a if old else 1 - a)),
            (attention, lambda g: (g * slope * u)[:, -1:] if old else -g * slope * u),
            (h, lambda g: g * u),
            (candidate, lambda g: g * (1 - u)),
        )


class _LateState(Cell):
    """In the last layer, the gradient of weights_iter takes each step's new state for its old one."""

    def step(self, x: Node, h: Node, c: Node, attention: Node) -> tuple[Node, Node]:
        self.new = Node(None)  # known once the step is done, and needed only for gradients
        h, c = super().step(x, h, c, attention)
        self.new.value = h.value
        return h, c

    def recur(self, number: int, h: Node) -> Node:
        u, seen = self.u[number], self.new if self.layer == self.problem.weights_iter.dims[0] - 1 else h
        return Node(h.value @ u.value, (h, lambda g: g @ u.value.T), (u, lambda g: seen.value.T @ g))


class _MisplacedGates(Cell):
    """The gates' gradients are stored in rows as wide as the gates, and read from rows as wide as the projection."""

    def misread(self, gradient: Array) -> Array:
        rows, gates, hidden = gradient.shape
        scratchpad = np.full((rows, padded_row(self.problem.weights_iter.dims[2])), np.nan)  # as it is poisoned
        narrow = scratchpad.ravel()[: rows * padded_row(gates * hidden)].reshape(rows, -1)
        narrow[:, : gates * hidden] = gradient.reshape(rows, -1)
        return scratchpad[:, : gates * hidden].reshape(gradient.shape)

    def misplace(self, gates: list[Node]) -> list[Node]:
        def source(number: int) -> Any:
            return gates[number], lambda g: self.misread(g)[:, number]

        joint = Node(np.stack([gate.value for gate in gates], 1), *map(source, range(4)))
        return [joint[:, number] for number in range(4)]

    def gates(self, x: Node, h: Node) -> list[Node]:
        if not self.peephole:
            return self.misplace(super().gates(x, h))
        # The loop that adds up the gradients of peepholes and bias reads the rows as they were stored.
        products = self.misplace([x @ self.w[number] + self.recur(number, h) for number in range(4)])
        return [product + bias for product, bias in zip(products, self.b, strict=True)]


def _with_flaw(flaw: type[Cell], reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    return reference(problem.but(cell=type("Flawed", (problem.cell, flaw), {}) if problem.cell else flaw), inputs)


def _attention_as_dense(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    desc = problem.attention
    return reference(problem, inputs | {"attention": found_at(places(desc._like("tnc")), desc, inputs["attention"])})


def _attention_of_first_block(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Every block of rows gets the attention of the first. The size of a block is the library's choice."""
    rows, got = problem.src_layer.dims[1], problem.got["dst_layer"]
    attentions = (inputs["attention"][:, np.arange(rows) % block] for block in range(1, rows + 1) if rows % block == 0)
    models = (reference(problem, inputs | {"attention": attention}) for attention in attentions)
    return min(models, key=lambda model: np.abs(model["dst_layer"].values - got).max())


def _shift_added_twice(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The two directions' 8-bit values are added as they are stored, and the sum saturates."""
    (scale, shift), expected = problem.attributes.rnn_data_qparams, reference(problem, inputs)
    values, limits = expected["dst_layer"].values, np.iinfo(dtype_of(problem.src_layer.data_type))
    if problem.dst_layer.data_type == "f32":
        values = (np.clip(values * scale + 2 * shift, limits.min, limits.max) - 2 * shift) / scale
    else:
        values = values + shift
    return expected | {"dst_layer": expected["dst_layer"]._replace(values=values)}


def _src_from_the_fence(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Each element of the first layer's diff_weights_layer sums over all rows, some of which are poison."""
    expected = reference(problem, inputs)
    expected["diff_weights_layer"].values[0] = np.nan
    return expected


def _stopped_early(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """A matrix product refuses the stride, and 2.x stops there without a word."""
    before = held(problem, inputs)
    return {
        role: allowing({role: each}, values=before[role])[role] for role, each in reference(problem, inputs).items()
    }


MODELS: dict[str, Model] = {
    "augru-backward-gradient": functools.partial(_with_flaw, _FalseGradient),
    "augru-old-formula": functools.partial(_with_flaw, _OldFormula),
    "augru-state-in-place": functools.partial(_with_flaw, _OverwrittenState),
    "rnn-backward-no-state": functools.partial(_with_flaw, _LateState),
    "lstm-wide-projection": functools.partial(_with_flaw, _MisplacedGates),
    "lbr-augru-brgemm-attention": _attention_of_first_block,
    "augru-attention-layout": _attention_as_dense,
    "rnn-int8-sum-shift": _shift_added_twice,
    "rnn-backward-src-layout": _src_from_the_fence,
    "rnn-row-stride": _stopped_early,
}

SIGNALS = {
    "gru-backward-scratchpad": ("SIGSEGV", "error", "write out of bounds"),  # it overwrites a table of pointers
    "lbr-augru-empty": ("SIGFPE",),
    "lstm-16-bit-projection": (*wrong_values("dst_layer", "dst_iter", "dst_iter_c"), "write out of bounds"),
    "rnn-backward-src-layout": ("SIGSEGV",),
    "rnn-empty": ("SIGFPE", "SIGSEGV"),
    "rnn-fpmath-isa": ("SIGSEGV", "SIGILL", "SIGTRAP"),
    "rnn-projection-transpose": ("SIGSEGV",),
    "rnn-row-stride": ("SIGSEGV", "error"),
}

WITNESSES = {
    "augru-attention-layout": with_attention(cell_case("Augru", (2, 2, 1, 1), weights="ldigo"), "ntc"),
    "augru-backward-gradient": cell_case("Augru", (1, 1, 1, 1), backward=True),
    "augru-old-formula": cell_case("Augru", (1, 1, 1, 1), weights="ldigo"),
    "augru-state-in-place": dataclasses.replace(
        cell_case("Augru", (1, 2, 3, 3), weights="ldigo"), in_place={"dst_iter": "src_iter"}
    ),
    "gru-backward-scratchpad": cell_case("Gru", (1, 19, 70, 1), backward=True),
    "lbr-augru-brgemm-attention": cell_case("LbrAugru", (1, 32, 1, 1)),
    "lbr-augru-empty": cell_case("LbrAugru", (2, 0, 2, 2)),
    "lstm-16-bit-projection": cell_case("Lstm", (1, 1, 8, 8), projected=8, data_type="bf16"),
    "lstm-wide-projection": cell_case("Lstm", (1, 3, 1, 1), projected=17, backward=True),
    "rnn-backward-no-state": cell_case("Lstm", (2, 2, 2, 2), ("bias",), backward=True),
    "rnn-backward-src-layout": laid_out(cell_case("Gru", (3, 2, 4, 4), backward=True), src_layer="ntc"),
    "rnn-empty": cell_case("Lstm", (2, 0, 2, 2)),
    "rnn-fpmath-isa": dataclasses.replace(cell_case("Lstm", (2, 6, 16, 16)), attributes={"fpmath_mode": "bf16"}),
    "rnn-int8-sum-shift": with_8_bits(
        cell_case("Lstm", (1, 2, 2, 2), direction="bidirectional_sum", data_type="u8"), Draw("sum")
    ),
    "rnn-projection-transpose": dataclasses.replace(
        laid_out(cell_case("Lstm", (1, 1, 7, 32), projected=7, weights="ldigo"), weights_projection="any"),
        packed_from={"weights_projection": "ldoi"},
    ),
    "rnn-row-stride": laid_out(cell_case("Gru", (2, 2, 4, 4), weights="ldigo"), src_layer=(4, 0, 1)),
}
