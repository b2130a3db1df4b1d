"""The known defects of the recurrent cells.

The model of a defect within one step is a subclass of `Cell`, so that several can act together.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.problems import Augru, Recurrent
from dnnl_ffi.conformance.families.family import Draw, Outputs
from dnnl_ffi.conformance.families.recurrent.autograd import Node
from dnnl_ffi.conformance.families.recurrent.cases import cell_case, laid_out, with_8_bits, with_attention
from dnnl_ffi.conformance.families.recurrent.reference import Cell, Network
from dnnl_ffi.conformance.families.shared.addresses import offsets, read_at
from dnnl_ffi.conformance.families.shared.models import Failure, allowing
from dnnl_ffi.conformance.families.shared.witness import Cpu, Witness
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
    """The value is right, but the gradient is a plain GRU's, with one more factor for the update gate.

    In builds with the old formula, attention gets the gradient of the last channel alone.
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
    """In the last layer, the gradient of weights_iter uses each step's new state instead of its old one."""

    def step(self, x: Node, h: Node, c: Node, attention: Node) -> tuple[Node, Node]:
        self.new = Node(np.empty(0))  # filled in after the step, which is early enough for the gradients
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
        scratchpad = np.full((rows, padded_row(self.problem.weights_iter.dims[2])), np.nan)  # as the runner fills it
        narrow = scratchpad.ravel()[: rows * padded_row(gates * hidden)].reshape(rows, -1)
        narrow[:, : gates * hidden] = gradient.reshape(rows, -1)
        return scratchpad[:, : gates * hidden].reshape(gradient.shape)

    def misplace(self, gates: list[Node]) -> list[Node]:
        def source(number: int) -> tuple[Node, Callable[[Array], Array]]:
            return gates[number], lambda g: self.misread(g)[:, number]

        joint = Node(np.stack([gate.value for gate in gates], 1), *map(source, range(4)))
        return [joint[:, number] for number in range(4)]

    def gates(self, x: Node, h: Node) -> list[Node]:
        if not self.peephole:
            return self.misplace(super().gates(x, h))
        # The loop that adds up the gradients of peepholes and bias reads the rows as they were stored.
        products = self.misplace([x @ self.w[number] + self.recur(number, h) for number in range(4)])
        return [product + bias for product, bias in zip(products, self.b, strict=True)]


def _with_cell(flawed: type[Cell], failure: Failure[Recurrent]) -> Outputs:
    """Another defect's model may have replaced the cell already. The new cell then inherits from both."""
    if isinstance(failure.reference, Network) and failure.reference.cell is not Cell:
        flawed = type("Flawed", (failure.reference.cell, flawed), {})
    return replace(failure, reference=Network(flawed)).expected()


def _attention_assumed_dense(failure: Failure[Augru]) -> Outputs:
    desc = failure.problem.attention
    return failure.expected(attention=read_at(offsets(desc._like("tnc")), desc, failure.inputs["attention"]))


def _attention_of_first_block(failure: Failure[Augru]) -> Outputs:
    """Every block of rows gets the attention of the first. The library chooses the size of a block, so try them all."""
    rows, attention = failure.problem.src_layer.dims[1], failure.inputs["attention"]
    blocks = [block for block in range(1, rows + 1) if rows % block == 0]
    models = (failure.expected(attention=attention[:, np.arange(rows) % block]) for block in blocks)
    return min(models, key=lambda model: np.abs(model["dst_layer"].values - failure.got["dst_layer"]).max())


def _shift_added_twice(failure: Failure[Recurrent]) -> Outputs:
    """The 8-bit values of the two directions are added as they are stored, and the sum saturates."""
    problem, expected = failure.problem, failure.expected()
    scale, shift = problem.attributes.rnn_data_qparams or (1, 0)
    values, limits = expected["dst_layer"].values, np.iinfo(dtype_of(problem.src_layer.data_type))
    if problem.dst_layer.data_type == "f32":
        values = (np.clip(values * scale + 2 * shift, limits.min, limits.max) - 2 * shift) / scale
    else:
        values = values + shift
    return expected | {"dst_layer": expected["dst_layer"]._replace(values=values)}


def _src_read_past_its_end(failure: Failure[Recurrent]) -> Outputs:
    """Each element of the first layer's diff_weights_layer is a sum over all rows, and those past the end hold NaN."""
    expected = failure.expected()
    expected["diff_weights_layer"].values[0] = np.nan
    return expected


def _stopped_early(failure: Failure[Recurrent]) -> Outputs:
    """A matrix product refuses the stride, and oneDNN 2.x stops there without reporting an error."""
    right = failure.expected()
    return {role: allowing(right, values=failure.old_values(role))[role] for role in right}


_AUGRU = cell_case("Augru", (1, 2, 3, 3), weights="ldigo")
_PROJECTED = cell_case("Lstm", (1, 1, 7, 32), projected=7, weights="ldigo")

WITNESSES = {
    "augru-attention-layout": Witness(
        with_attention(cell_case("Augru", (2, 2, 1, 1), weights="ldigo"), "ntc"), _attention_assumed_dense
    ),
    "augru-backward-gradient": Witness(
        cell_case("Augru", (1, 1, 1, 1), backward=True), partial(_with_cell, _FalseGradient)
    ),
    "augru-old-formula": Witness(cell_case("Augru", (1, 1, 1, 1), weights="ldigo"), partial(_with_cell, _OldFormula)),
    "augru-state-in-place": Witness(
        replace(_AUGRU, in_place={"dst_iter": "src_iter"}), partial(_with_cell, _OverwrittenState)
    ),
    "gru-backward-scratchpad": Witness(cell_case("Gru", (1, 19, 70, 1), backward=True)),
    "lbr-augru-brgemm-attention": Witness(cell_case("LbrAugru", (1, 32, 1, 1)), _attention_of_first_block),
    "lbr-augru-empty": Witness(cell_case("LbrAugru", (2, 0, 2, 2))),
    "lstm-16-bit-projection": Witness(cell_case("Lstm", (1, 1, 8, 8), projected=8, data_type="bf16"), cpus=Cpu.AVX512),
    "lstm-wide-projection": Witness(
        cell_case("Lstm", (1, 3, 1, 1), projected=17, backward=True), partial(_with_cell, _MisplacedGates)
    ),
    "rnn-backward-no-state": Witness(
        cell_case("Lstm", (2, 2, 2, 2), ("bias",), backward=True), partial(_with_cell, _LateState)
    ),
    "rnn-backward-src-layout": Witness(
        laid_out(cell_case("Gru", (3, 2, 4, 4), backward=True), src_layer="ntc"), _src_read_past_its_end
    ),
    "rnn-empty": Witness(cell_case("Lstm", (2, 0, 2, 2))),
    "rnn-fpmath-isa": Witness(replace(cell_case("Lstm", (2, 6, 16, 16)), attributes={"fpmath_mode": "bf16"})),
    "rnn-int8-sum-shift": Witness(
        with_8_bits(cell_case("Lstm", (1, 2, 2, 2), direction="bidirectional_sum", data_type="u8"), Draw("sum")),
        _shift_added_twice,
    ),
    "rnn-projection-transpose": Witness(
        replace(laid_out(_PROJECTED, weights_projection="any"), packed_from={"weights_projection": "ldoi"})
    ),
    "rnn-row-stride": Witness(
        laid_out(cell_case("Gru", (2, 2, 4, 4), weights="ldigo"), src_layer=(4, 0, 1)), _stopped_early
    ),
}
