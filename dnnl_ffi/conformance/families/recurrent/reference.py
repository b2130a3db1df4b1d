"""What recurrent networks compute, from the formulas in oneDNN's guide. Gradients come from differentiating these."""

from dataclasses import dataclass

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.problems import Lstm, Recurrent, VanillaRnn
from dnnl_ffi.conformance.families.family import INT8, Allowance, Arrays, Expected, Outputs, Skip
from dnnl_ffi.conformance.families.recurrent.autograd import Index, Node, gradients
from dnnl_ffi.conformance.families.shared.quantization import broadcastable

WEIGHTS = ("weights_layer", "weights_iter", "weights_projection")  # those that can be quantized
_INPUTS = ("src_layer", "src_iter", "src_iter_c", "attention", *WEIGHTS, "weights_peephole", "bias")
_TOLERANCES = {"f32": 2.0**-16, "f16": 2.0**-7, "bf16": 2.0**-4}  # relative to a tensor's largest element, or to 1
_ROUNDING = (
    "the weights are small enough that errors do not grow from step to step, which leaves a few hundred roundings "
    "in f32 with its approximate activations, or a few dozen in a 16-bit type, of the tensor's largest element"
)
_QUANTIZED = "each state is rounded to 8 bits, where a near tie may go either way, and moves later states by a step"


class Cell:
    """One layer in one direction. Each gate has weights `w` for the input and `u` for the state, and a bias `b`."""

    def __init__(self, problem: Recurrent, leaves: dict[str, Node], place: tuple[int, int]) -> None:
        self.problem, self.layer = problem, place[0]
        gates, everything = range(problem.weights_layer.dims[3]), slice(None)
        self.w = [leaves["weights_layer"][(*place, everything, gate)] for gate in gates]
        self.u = [leaves["weights_iter"][(*place, everything, gate)] for gate in gates]
        self.b = [leaves["bias"][(*place, row)] for row in range(problem.bias.dims[2])]
        self.peephole = leaves["weights_peephole"][place] if "weights_peephole" in leaves else None
        self.projection = leaves["weights_projection"][place] if "weights_projection" in leaves else None

    def recur(self, number: int, h: Node) -> Node:
        return h @ self.u[number]

    def gate(self, number: int, x: Node, h: Node) -> Node:
        return x @ self.w[number] + self.recur(number, h) + self.b[number]

    def gates(self, x: Node, h: Node) -> list[Node]:
        return [self.gate(number, x, h) for number in range(len(self.w))]

    def step(self, x: Node, h: Node, c: Node, attention: Node) -> tuple[Node, Node]:
        """The new hidden state, and the new cell state, which only an LSTM uses."""
        if isinstance(self.problem, VanillaRnn):
            return _activate(self.problem, self.gate(0, x, h)), c
        if isinstance(self.problem, Lstm):
            return self.lstm(self.gates(x, h), c)
        reset = self.gate(1, x, h).logistic()
        if self.problem.family.startswith("lbr"):
            candidate = x @ self.w[2] + reset * (self.recur(2, h) + self.b[3]) + self.b[2]
        else:
            candidate = self.gate(2, x, _quantized(self.problem, reset * h))
        return self.blend(self.gate(0, x, h), attention, h, candidate.tanh()), c

    def blend(self, update: Node, attention: Node, h: Node, candidate: Node) -> Node:
        """A GRU's new state. `update` is the gate before its logistic."""
        kept = (1 - attention) * update.logistic()
        return kept * h + (1 - kept) * candidate

    def lstm(self, gates: list[Node], c: Node) -> tuple[Node, Node]:
        def opening(number: int, row: int, c: Node) -> Node:
            return (gates[number] + self.peephole[row] * c if self.peephole else gates[number]).logistic()

        c = opening(1, 1, c) * c + opening(0, 0, c) * gates[2].tanh()
        h = opening(3, 2, c) * c.tanh()
        return _quantized(self.problem, h) @ self.projection if self.projection else h, c


@dataclass(frozen=True)
class Network:
    """The reference of all the cells. The model of a defect may give it another kind of `cell`."""

    cell: type[Cell] = Cell

    def __call__(self, problem: Recurrent, inputs: Arrays) -> Outputs:
        if problem.src_layer.data_type == "s8" and "amx" not in problem.library.isa:
            # On other CPUs the JIT code clamps each new state to u8's range, so that negative ones become 0.
            raise Skip("oneDNN's guide supports s8 data in recurrent cells only on CPUs with AMX")
        leaves = {role: Node(_dequantized(problem, role, inputs[role])) for role in _INPUTS if role in inputs}
        tensors = problem.tensors()
        pieces = [(role, index, node) for role, index, node in self._unroll(problem, leaves) if role in tensors]
        if problem.prop_kind == "backward":
            seeds = [(node, inputs[f"diff_{role}"][index]) for role, index, node in pieces]
            found = zip(leaves, gradients(seeds, list(leaves.values())), strict=True)
            # oneDNN adds some gradients to what their outputs already hold.
            results = {f"diff_{role}": gradient + inputs.get(f"diff_{role}", 0) for role, gradient in found}
        else:
            results = {role: np.zeros(desc.dims) for role, desc in tensors.items() if role.startswith("dst")}
            for role, index, node in pieces:
                results[role][index] += node.value
        return {role: _expected(problem, role, values) for role, values in results.items()}

    def _unroll(self, problem: Recurrent, leaves: dict[str, Node]) -> list[tuple[str, Index, Node]]:
        """Run the network. Each output is the sum of its pieces, which are (role, index, value)."""
        layers, directions, width, _, hidden = problem.weights_iter.dims
        steps, rows, _ = problem.src_layer.dims
        pieces: list[tuple[str, Index, Node]] = []
        for direction in range(directions):  # the directions meet only after the last layer
            times = range(steps)[:: -1 if direction or problem.direction == "right2left" else 1]
            sequence = [leaves["src_layer"][time] for time in range(steps)]
            for layer in range(layers):
                place = layer, direction
                cell = self.cell(problem, leaves, place)
                h = (
                    _quantized(problem, leaves["src_iter"][place])
                    if "src_iter" in leaves
                    else Node(np.zeros((rows, width)))
                )
                c = leaves["src_iter_c"][place] if "src_iter_c" in leaves else Node(np.zeros((rows, hidden)))
                for time in times:
                    attention = leaves["attention"][time] if "attention" in leaves else Node(np.zeros(()))
                    h, c = cell.step(sequence[time], h, c, attention)
                    sequence[time] = h = _quantized(problem, h)
                pieces += [("dst_iter", place, h), ("dst_iter_c", place, c)]
            start = direction * width if problem.direction == "bidirectional_concat" else 0
            pieces += [("dst_layer", np.s_[time, :, start : start + width], sequence[time]) for time in times]
        return pieces


def _activate(problem: VanillaRnn, total: Node) -> Node:
    if problem.activation != "eltwise_relu":
        return total.tanh() if problem.activation == "eltwise_tanh" else total.logistic()
    if problem.prop_kind == "backward" and (np.abs(total.value) < _tolerance(problem) / 16).any():
        raise Skip("an input of relu is within rounding of 0, where it has no derivative")
    return total * Node(np.where(total.value > 0, 1.0, problem.alpha))


def _tolerance(problem: Recurrent) -> float:
    relaxed = {"bf16": "bf16", "any": "bf16", "f16": "f16", "tf32": "f16"}.get(problem.attributes.fpmath_mode or "")
    return _TOLERANCES.get(relaxed or problem.src_layer.data_type, _TOLERANCES["f32"])


def _expected(problem: Recurrent, role: str, values: Array) -> Expected:
    if problem.src_layer.dims[0] == 0:
        nothing = Allowance("a recurrent primitive does nothing for a sequence of no steps", unwritten=True)
        return Expected(values, allowances=[nothing])
    if not problem.attributes.rnn_data_qparams:
        largest = np.abs(values).max(initial=1, where=np.isfinite(values))
        return Expected(values, _tolerance(problem) * largest, _ROUNDING)
    scale, shift = problem.attributes.rnn_data_qparams
    steps = 4 if problem.direction == "bidirectional_sum" and role == "dst_layer" else 2
    if problem.tensors()[role].data_type in INT8:
        return Expected(values * scale + shift, steps, _QUANTIZED)
    return Expected(values, steps / scale + _TOLERANCES["f32"], _QUANTIZED)


def weights_factor(problem: Recurrent, role: str) -> Array:
    """What the library multiplies these weights by to make them 8-bit."""
    attributes = problem.attributes
    factor = attributes.rnn_weights_projection_qparams if "projection" in role else attributes.rnn_weights_qparams
    return broadcastable(factor or 1.0, problem.tensors()[role])


def _dequantized(problem: Recurrent, role: str, values: Array) -> Array:
    """The real numbers that an input stands for. The library gets weights in f32, and rounds them to 8 bits itself."""
    if not problem.attributes.rnn_data_qparams:
        return values
    if role in WEIGHTS:
        factor = weights_factor(problem, role)
        return np.asarray(np.clip(np.rint(values * factor), -128, 127) / factor)
    scale, shift = problem.attributes.rnn_data_qparams
    return (values - shift) / scale if problem.tensors()[role].data_type in INT8 else values


def _quantized(problem: Recurrent, state: Node) -> Node:
    """A state, rounded to the nearest value that an 8-bit network can store. Other networks keep it as it is."""
    if not problem.attributes.rnn_data_qparams:
        return state
    scale, shift = problem.attributes.rnn_data_qparams
    lowest = 0 if problem.src_layer.data_type == "u8" else -128
    return Node((np.clip(np.rint(state.value * scale + shift), lowest, lowest + 255) - shift) / scale)
