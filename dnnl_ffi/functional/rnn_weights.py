"""The weights of a recurrent stack, from oneDNN's shapes, PyTorch's or ONNX's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_choice, as_int, as_sequence, brief
from dnnl_ffi.errors import ArgumentError, UnimplementedError
from dnnl_ffi.functional._plans.cell import Cell
from dnnl_ffi.functional._rnn_import import Arrays, onnx_layer, shaped, torch_layers

_PICKLE_FORMAT = 1
_MAX_LAYERS = 1000
_ONNX_ACTIVATIONS = {3: ["sigmoid", "tanh"], 4: ["sigmoid", "tanh", "tanh"]}


class RnnWeights:
    """The weights for `augru`, `gru` or `lstm`, with L layers, D directions, C inputs, G gates and H hidden units.

    `layer` is (L, D, C, G, H), `iter` (L, D, H, G, H) and `bias` (L, D, G, H), zeros by default. The gates are
    (u, r, o) for `augru` and `gru`, and (i, f, c, o) for `lstm`. With `linear_before_reset` the reset gate scales
    Uh + b₄, as in PyTorch, and b₄ is a fourth row of `bias`.

    As in oneDNN, several layers need C = H, and each direction feeds only itself: the two meet after the last layer.

    It owns a float32 copy, which it packs for a kernel on first use. It can be pickled, and threads may share it.

    >>> dnnl.RnnWeights(np.ones((1, 1, 5, 3, 8), np.float32), np.ones((1, 1, 8, 3, 8), np.float32))
    <RnnWeights for gru or augru: L=1, D=1, C=5, H=8>
    """

    def __init__(self, layer: Any, iter: Any, bias: Any = None, *, linear_before_reset: bool = False) -> None:
        linear_before_reset = as_bool("linear_before_reset", linear_before_reset)
        layer = shaped("layer", layer, "(L, D, C, G, H)", *[None] * 5)
        depth, directions, channels, gates, hidden = layer.shape
        if not 1 <= depth <= _MAX_LAYERS or directions not in (1, 2) or gates not in (3, 4):
            raise ArgumentError(
                f"layer has shape {layer.shape}, but must be (L, D, C, G, H) with 1 to {_MAX_LAYERS} layers, "
                "1 or 2 directions, and 3 gates for a GRU or 4 for an LSTM"
            )
        if linear_before_reset and gates == 4:
            raise ArgumentError("linear_before_reset is for a GRU, but layer has the 4 gates of an LSTM")
        if depth > 1 and channels != hidden:
            raise ArgumentError(
                f"layer stacks {depth} layers, which needs C = H, not {channels} and {hidden}: "
                "give the first layer an RnnWeights of its own, or use from_torch"
            )
        iter = shaped("iter", iter, "(L, D, H, G, H)", depth, directions, hidden, gates, hidden)
        shape = depth, directions, gates + linear_before_reset, hidden
        meaning = "(L, D, G, H), with one row more for linear_before_reset"
        bias = np.broadcast_to(np.float32(0), shape) if bias is None else shaped("bias", bias, meaning, *shape)
        arrays = {"weights_layer": layer, "weights_iter": iter, "bias": bias}
        self._adopt(
            [
                [{role: array[level, side] for role, array in arrays.items()} for side in range(directions)]
                for level in range(depth)
            ]
        )

    @classmethod
    def from_torch(cls, state_dict: Mapping[str, Any], *, prefix: str = "") -> RnnWeights:
        """The weights of a `torch.nn.GRU`, `LSTM`, `GRUCell` or `LSTMCell`. The values may be tensors or arrays.

        The stack computes what the module does in `eval` mode, `proj_size` included. For a module inside a larger
        model, `prefix` is the start of its keys, such as `"encoder.rnn."`. PyTorch's states are (L·D, N, H), so
        reshape them to (L, D, N, H).

        >>> state = {"weight_ih_l0": np.ones((24, 5), np.float32), "weight_hh_l0": np.ones((24, 8), np.float32)}
        >>> dnnl.RnnWeights.from_torch(state)
        <RnnWeights for gru or augru: L=1, D=1, C=5, H=8, linear before reset>
        """
        weights = cls.__new__(cls)
        weights._adopt(torch_layers(state_dict, prefix), mixes=True)
        return weights

    @classmethod
    def from_onnx(
        cls,
        W: Any,
        R: Any,
        B: Any = None,
        P: Any = None,
        *,
        direction: str | bytes | None = None,
        linear_before_reset: int = 0,
        hidden_size: int | None = None,
        activations: Sequence[str | bytes] | None = None,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        input_forget: int = 0,
        layout: int = 0,
    ) -> RnnWeights:
        """The weights of an ONNX `GRU` or `LSTM` node: its inputs of these names, and its attributes as keywords.

        `W` is (D, G·H, C), `R` (D, G·H, H), `B` (D, 2·G·H) and the peepholes `P` (D, 3·H). `direction` is `forward`,
        `reverse` or `bidirectional`, and becomes the default of each call. What oneDNN lacks is refused: other
        `activations` than the default, their parameters, `clip`, `input_forget` and `layout=1`.

        >>> W, R = np.ones((1, 32, 5), np.float32), np.ones((1, 32, 8), np.float32)
        >>> dnnl.RnnWeights.from_onnx(W, R, direction="reverse", hidden_size=8)
        <RnnWeights for lstm: L=1, D=1, C=5, H=8, right to left>
        """
        cells = onnx_layer(W, R, B, P, bool(as_int("linear_before_reset", _plain(linear_before_reset))))
        _, gates, hidden = cells[0]["weights_layer"].shape
        if direction is not None:
            direction = as_choice("direction", _plain(direction), ("forward", "reverse", "bidirectional"))
            if (direction == "bidirectional") != (len(cells) == 2):
                raise ArgumentError(f"direction is {direction!r}, but W and R hold {len(cells)} direction(s)")
        if hidden_size is not None and as_int("hidden_size", hidden_size) != hidden:
            raise ArgumentError(f"hidden_size is {hidden_size}, but R has {hidden} hidden units")
        if activations is not None:
            usual = _ONNX_ACTIVATIONS[gates] * len(cells)
            if [str(_plain(name)).lower() for name in as_sequence("activations", activations)] != usual:
                raise UnimplementedError(f"activations are {brief(activations)}, but oneDNN's cell has only {usual}")
        if as_sequence("activation_alpha", activation_alpha) or as_sequence("activation_beta", activation_beta):
            raise UnimplementedError("activation_alpha or activation_beta is set, but oneDNN's cells take neither")
        if clip is not None:
            raise UnimplementedError("clip is set, but oneDNN's cells cannot clip their gates")
        if as_bool("input_forget", _plain(input_forget)):
            raise UnimplementedError("input_forget is set, but oneDNN's LSTM cannot couple its gates")
        if as_bool("layout", _plain(layout)):
            raise UnimplementedError("layout is 1, but x must be (T, N, C): leave it out, and pass X.swapaxes(0, 1)")
        weights = cls.__new__(cls)
        weights._adopt([cells], backwards=direction == "reverse")
        return weights

    def _adopt(self, layers: list[list[Arrays]], mixes: bool = False, backwards: bool = False) -> None:
        self._layers = [[Cell(arrays) for arrays in layer] for layer in layers]
        self._mixes = mixes  # whether a layer reads both directions of the one before
        self._backwards = backwards  # whether a single direction is by default right to left
        first = self._layers[0][0]
        self._linear_before_reset = len(first.arrays["bias"]) > first.gates

    def __getstate__(self) -> dict[str, Any]:
        layers = [[cell.arrays for cell in layer] for layer in self._layers]
        return {"format": _PICKLE_FORMAT, "layers": layers, "mixes": self._mixes, "backwards": self._backwards}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != _PICKLE_FORMAT:
            raise ArgumentError(f"these RnnWeights were pickled in format {state['format']}: upgrade dnnl-ffi")
        self._adopt(state["layers"], state["mixes"], state["backwards"])

    def __repr__(self) -> str:
        first = self._layers[0][0]
        facts = {
            f"L={len(self._layers)}, D={len(self._layers[0])}, C={first.channels}, H={first.hidden}": True,
            f"projected to {first.width}": "weights_projection" in first.arrays,
            "peepholes": "weights_peephole" in first.arrays,
            "linear before reset": self._linear_before_reset,
            "right to left": self._backwards,
        }
        functions = "lstm" if first.gates == 4 else "gru or augru"
        return f"<RnnWeights for {functions}: {', '.join(fact for fact, holds in facts.items() if holds)}>"


def _plain(attribute: Any) -> Any:
    """An attribute as a string or an integer. ONNX stores names as bytes, and people write flags as booleans."""
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    return int(attribute) if isinstance(attribute, bool | np.bool_ | np.integer) else attribute
