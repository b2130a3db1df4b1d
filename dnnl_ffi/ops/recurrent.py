"""Recurrent cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from dnnl_ffi._core import problems
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Backward, Describe, Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._generated.enums import Algorithm, PropKind, RnnDirection
from dnnl_ffi.errors import ArgumentError, UnimplementedError


def _complete_cell(problem: problems.Recurrent, gates: int) -> None:
    problem.rank("src_layer", 3, 3, "(T, N, C)")
    problem.rank("weights_layer", 5, 5, "(L, D, C, G, H)")
    problem.rank("weights_iter", 5, 5, "(L, D, H, G, H)")
    steps, rows, channels = problem.src_layer.dims
    layers, hidden = problem.weights_layer.dims[0], problem.weights_layer.dims[4]
    stack = layers, 2 if problem.direction.startswith("bidirectional") else 1
    projection = problem.weights_projection if isinstance(problem, problems.Lstm) else None
    state = projection.dims[-1] if projection else hidden
    problem.expect("weights_layer", *stack, channels, gates, hidden)
    problem.expect("weights_iter", *stack, state, gates, hidden)
    problem.expect("weights_peephole", *stack, 3, hidden)
    problem.expect("weights_projection", *stack, hidden, state)
    for role, width in [("src_iter", state), ("dst_iter", state), ("src_iter_c", hidden), ("dst_iter_c", hidden)]:
        problem.expect(role, *stack, rows, width)
    if layers != 1 and channels != state:
        raise ArgumentError(f"weights_layer stacks {layers} layers, which needs C = H, not {channels} and {state}")
    width = 2 * state if problem.direction == "bidirectional_concat" else state
    problem.derive("dst_layer", problem.src_layer, (steps, rows, width), "tnc")
    if "bias" not in problem.tensors():  # documented as optional, but required
        problem.zeros = ("bias",)
    bias_rows = gates + problem.family.startswith("lbr")
    problem.derive("bias", problem.src_layer._like(data_type="f32"), (*stack, bias_rows, hidden), "ldgo")
    problem.prefer("weights_projection", "ldio")


@dataclass(frozen=True, kw_only=True)
class _Cell(Operation):
    _record, _driver = problems.Recurrent, "rnn"
    _inputs, _outputs = "src_layer src_iter weights_layer weights_iter bias", "dst_layer dst_iter"
    _gates: ClassVar[int] = 3

    src_layer: Tensor
    src_iter: Tensor | None = None
    weights_layer: Tensor
    weights_iter: Tensor
    bias: Tensor | None = None
    dst_layer: Tensor | None = None
    dst_iter: Tensor | None = None
    direction: RnnDirection | str = "left2right"
    prop_kind: PropKind | str = "forward_inference"

    @classmethod
    def _complete(cls, problem: Any) -> None:
        _complete_cell(problem, cls._gates)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        cell = weights((1, 1, 64, cls._gates, 64))
        return {"src_layer": data((8, 32, 64)), "weights_layer": cell, "weights_iter": cell}


@dataclass(frozen=True, kw_only=True)
class _CellBackward(Backward):
    _chooses_layouts = True

    forward: PrimitiveDesc
    weights_layer: Tensor | None = None
    weights_iter: Tensor | None = None
    diff_src_layer: Tensor | None = None
    diff_src_iter: Tensor | None = None
    diff_weights_layer: Tensor | None = None
    diff_weights_iter: Tensor | None = None
    diff_bias: Tensor | None = None
    diff_dst_layer: Tensor | None = None
    diff_dst_iter: Tensor | None = None
    diff_weights_overwrite: bool = False

    @classmethod
    def _arguments(cls, problem: problems.Recurrent) -> tuple[list[str], list[str]]:
        inputs, outputs = cls._of._arguments(problem)
        return [*inputs, *outputs, *(f"diff_{role}" for role in outputs)], [f"diff_{role}" for role in inputs]

    def _fields(self) -> dict[str, Any]:
        fields, given = super()._fields(), self._given()
        for role, desc in fields.items():
            if role in given or not isinstance(desc, MemoryDesc):
                continue
            if role in ("weights_layer", "weights_iter", "weights_projection"):  # backward reads them transposed
                fields[role] = desc._like("any")
            elif role.startswith("diff_") and desc.data_type != "f32":
                fields[role] = desc._like("any", data_type="f32")
        return fields

    @classmethod
    def _complete(cls, problem: problems.Recurrent) -> None:
        # With one row or column, ldio equals ldoi. oneDNN 3.13 then accepts either, and steps by the wrong stride.
        problem.prefer("weights_projection", "ldoi")
        problem.prefer("diff_weights_projection", "ldio")


@dataclass(frozen=True, kw_only=True)
class VanillaRnnForward(_Cell):
    """h′ = activation(Wx + Uh + b), with `relu` (negative slope `alpha`), `tanh` or `logistic`. G = 1.

    The tensors are those of `GruForward`.

    >>> x, w = np.ones((2, 1, 1), np.float32), np.ones((1, 1, 1, 1, 1), np.float32)
    >>> op = dnnl.ops.VanillaRnnForward(activation="relu", src_layer=x, weights_layer=w, weights_iter=w)
    >>> dnnl.Primitive(op)(src_layer=x, weights_layer=w, weights_iter=w)["dst_layer"].ravel().tolist()
    [1.0, 2.0]
    """

    _record = problems.VanillaRnn
    _algorithms, _gates = "eltwise_", 1

    activation: Algorithm | str = "tanh"
    alpha: float = 0.0
    beta: float = 0.0

    @classmethod
    def _complete(cls, problem: problems.VanillaRnn) -> None:
        if problem.activation not in ("eltwise_relu", "eltwise_tanh", "eltwise_logistic"):
            raise ArgumentError(f"activation must be relu, tanh or logistic, not {problem.activation}")
        super()._complete(problem)


@dataclass(frozen=True, kw_only=True)
class LstmForward(_Cell):
    """An LSTM with gates (i, f, c̃, o), G = 4. The cell states `src_iter_c` and `dst_iter_c` are (L, D, N, H).

    `weights_peephole` (L, D, 3, H) lets i, f and o see the cell state. `weights_projection` (L, D, H, P) makes the
    hidden state P wide. `src_iter` goes with `src_iter_c`, and `dst_iter` with `dst_iter_c`. The other tensors are
    those of `GruForward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 4, 8), "f32", "any")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LstmForward(src_layer=x, weights_layer=w, weights_iter=w)).cell_kind
    'vanilla_lstm'
    """

    _record = problems.Lstm
    _inputs = "src_layer src_iter src_iter_c weights_layer weights_iter weights_peephole weights_projection bias"
    _outputs, _gates = "dst_layer dst_iter dst_iter_c", 4

    src_iter_c: Tensor | None = None
    weights_peephole: Tensor | None = None
    weights_projection: Tensor | None = None
    dst_iter_c: Tensor | None = None

    @classmethod
    def _complete(cls, problem: problems.Lstm) -> None:
        for role in ("src_iter", "dst_iter"):
            if (getattr(problem, role) is None) != (getattr(problem, f"{role}_c") is None):
                raise ArgumentError(f"{role} and {role}_c go together: give both or neither")
        super()._complete(problem)


@dataclass(frozen=True, kw_only=True)
class GruForward(_Cell):
    """u, r = σ(Wx + Uh + b); o = tanh(Wx + U(r·h) + b); h′ = u·h + (1 − u)·o. The gates are (u, r, o), G = 3.

    With T steps, N rows, C input and H hidden channels, L layers, D directions and G gates: `src_layer` is (T, N, C),
    `weights_layer` (L, D, C, G, H), `weights_iter` (L, D, H, G, H), `bias` (L, D, G, H), `src_iter` and `dst_iter`
    (L, D, N, H), and `dst_layer` (T, N, H), or (T, N, 2H) for `bidirectional_concat`. `src_iter` and `bias` default
    to zeros; `dst_iter` is written if given. Training also writes a `workspace`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> dnnl.PrimitiveDesc(dnnl.ops.GruForward(src_layer=x, weights_layer=w, weights_iter=w)).dst_layer_desc.dims
    (5, 2, 8)
    """


@dataclass(frozen=True, kw_only=True)
class LbrGruForward(_Cell):
    """A GRU with o = tanh(Wx + r·(Uh + b₄) + b), as in PyTorch. `bias` is (L, D, 4, H), with b₄ last.

    The other tensors are those of `GruForward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LbrGruForward(src_layer=x, weights_layer=w, weights_iter=w)).bias_desc.dims
    (1, 1, 4, 8)
    """


@dataclass(frozen=True, kw_only=True)
class _AttentionCell(_Cell):
    _record = problems.Augru
    _inputs = "src_layer src_iter attention weights_layer weights_iter bias"

    attention: Tensor | None = None

    @classmethod
    def _complete(cls, problem: problems.Augru) -> None:
        super()._complete(problem)
        problem.derive("attention", problem.src_layer, (*problem.src_layer.dims[:2], 1), "tnc")
        if problem.weights_layer.dims[0] != 1 or problem.direction != "left2right":
            raise UnimplementedError("oneDNN's AUGRU has one layer, with direction left2right: use dnnl_ffi.augru")


@dataclass(frozen=True, kw_only=True)
class AugruForward(_AttentionCell):
    """A GRU whose update gate is (1 − a)·u, for `attention` a of dims (T, N, 1). One layer, left to right.

    The other tensors are those of `GruForward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> dnnl.PrimitiveDesc(dnnl.ops.AugruForward(src_layer=x, weights_layer=w, weights_iter=w)).attention_desc.dims
    (5, 2, 1)
    """


@dataclass(frozen=True, kw_only=True)
class LbrAugruForward(_AttentionCell):
    """`AugruForward` with the candidate and the bias (L, D, 4, H) of `LbrGruForward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8))
    >>> dnnl.PrimitiveDesc(dnnl.ops.LbrAugruForward(src_layer=x, weights_layer=w, weights_iter=w)).cell_kind
    'lbr_augru'
    """


@dataclass(frozen=True, kw_only=True)
class VanillaRnnBackward(_CellBackward):
    """The gradients of `VanillaRnnForward`, with arguments as in `GruBackward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 1, 8), "f32", "any")
    >>> op = dnnl.ops.VanillaRnnForward(src_layer=x, weights_layer=w, weights_iter=w, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.VanillaRnnBackward(forward=dnnl.PrimitiveDesc(op))).outputs["diff_src_layer"].dims
    (5, 2, 8)
    """

    _of = VanillaRnnForward


@dataclass(frozen=True, kw_only=True)
class LstmBackward(_CellBackward):
    """The gradients of `LstmForward`, with arguments as in `GruBackward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 4, 8), "f32", "any")
    >>> op = dnnl.ops.LstmForward(src_layer=x, weights_layer=w, weights_iter=w, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LstmBackward(forward=dnnl.PrimitiveDesc(op))).outputs["diff_src_layer"].dims
    (5, 2, 8)
    """

    _of = LstmForward

    weights_projection: Tensor | None = None
    diff_src_iter_c: Tensor | None = None
    diff_weights_peephole: Tensor | None = None
    diff_weights_projection: Tensor | None = None
    diff_dst_iter_c: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class GruBackward(_CellBackward):
    """A `diff_` of each input of `GruForward`, from all its tensors and a `diff_` of each output.

    Every cell's backward adds to `diff_weights_*` and `diff_bias`, so those that you pass must be initialised, unless
    `diff_weights_overwrite` is set (oneDNN 3.1 on).

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> op = dnnl.ops.GruForward(src_layer=x, weights_layer=w, weights_iter=w, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.GruBackward(forward=dnnl.PrimitiveDesc(op))).outputs["diff_src_layer"].dims
    (5, 2, 8)
    """

    _of = GruForward


@dataclass(frozen=True, kw_only=True)
class LbrGruBackward(_CellBackward):
    """The gradients of `LbrGruForward`, with arguments as in `GruBackward`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> op = dnnl.ops.LbrGruForward(src_layer=x, weights_layer=w, weights_iter=w, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LbrGruBackward(forward=dnnl.PrimitiveDesc(op))).outputs["diff_src_layer"].dims
    (5, 2, 8)
    """

    _of = LbrGruForward


@dataclass(frozen=True, kw_only=True)
class AugruBackward(_CellBackward):
    """The gradients of `AugruForward`, with arguments as in `GruBackward`.

    oneDNN's result is not the true gradient, so making the primitive gives a `DefectWarning`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> op = dnnl.ops.AugruForward(src_layer=x, weights_layer=w, weights_iter=w, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.AugruBackward(forward=dnnl.PrimitiveDesc(op))).outputs["diff_src_layer"].dims
    (5, 2, 8)
    """

    _of = AugruForward

    diff_attention: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class LbrAugruBackward(_CellBackward):
    """The gradients of `LbrAugruForward`, with arguments as in `GruBackward`.

    oneDNN's result is not the true gradient, so making the primitive gives a `DefectWarning`.

    >>> x, w = dnnl.MemoryDesc((5, 2, 8)), dnnl.MemoryDesc((1, 1, 8, 3, 8), "f32", "any")
    >>> op = dnnl.ops.LbrAugruForward(src_layer=x, weights_layer=w, weights_iter=w, prop_kind="forward_training")
    >>> dnnl.PrimitiveDesc(dnnl.ops.LbrAugruBackward(forward=dnnl.PrimitiveDesc(op))).outputs["diff_src_layer"].dims
    (5, 2, 8)
    """

    _of = LbrAugruForward

    diff_attention: Tensor | None = None
