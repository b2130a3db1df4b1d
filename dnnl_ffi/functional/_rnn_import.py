"""PyTorch's and ONNX's recurrent weights, as the arrays of oneDNN's cells."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_instance, brief
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError
from dnnl_ffi.functional._operands import F32, operand

Arrays = dict[str, Array]  # one cell's, by oneDNN's argument names

# By the number of gates, where each of oneDNN's lies in the source. Its own are (u, r, o) and (i, f, c, o).
_TORCH_GATES = {3: [1, 0, 2], 4: [0, 1, 2, 3]}  # (r, z, n) and (i, f, g, o)
_ONNX_GATES = {3: [0, 1, 2], 4: [0, 2, 3, 1]}  # (z, r, h) and (i, o, f, c)
_ONNX_PEEPHOLES = [0, 2, 1]  # (i, o, f), and oneDNN's are (i, f, o)


def shaped(name: str, value: Any, meaning: str, *shape: int | None) -> Array:
    """The argument as a floating-point array of this shape, in which None stands for any size."""
    array = operand(name, value)
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        here = f", here ({sizes})" if any(size is not None for size in shape) else ""
        raise ArgumentError(f"{name} has shape {array.shape}, but must be {meaning}{here}")
    return array


def torch_layers(state_dict: Any, prefix: Any) -> list[list[Arrays]]:
    if not isinstance(state_dict, Mapping):
        raise ArgumentTypeError(f"state_dict must be a dict, not {brief(state_dict)}: pass module.state_dict()")
    as_instance("prefix", prefix, str)
    keys = [as_instance("a key of state_dict", key, str) for key in state_dict]
    unread = {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}

    def take(name: str, meaning: str, *shape: int | None) -> Array:
        if prefix + name not in state_dict:
            raise ArgumentError(f"state_dict has no {brief(prefix + name)}: pass all of the module's parameters")
        unread.discard(name)
        return shaped(prefix + name, state_dict[prefix + name], meaning, *shape)

    first = "" if "weight_ih" in unread else "_l0"  # a GRUCell's and an LSTMCell's names have no layer
    if f"weight_ih{first}" not in unread:
        found = [match[1] for key in keys if (match := re.fullmatch("(.*)weight_ih(_l0)?", key))]
        nearest = f"pass prefix={found[0]!r}" if found else "pass that of a torch.nn.GRU or LSTM"
        raise ArgumentError(f"state_dict has no {brief(prefix + 'weight_ih_l0')}: {nearest}")
    sides = ["", "_reverse"] if "weight_ih_l0_reverse" in unread else [""]
    biased, projected = (any(name.startswith(start) for name in unread) for start in ("bias_", "weight_hr"))
    rows, width = take(f"weight_hh{first}", "(G·H, H)", None, None).shape
    hidden = take(f"weight_hr{first}", "(P, H)", width, None).shape[1] if projected else width
    gates = _gates(f"{prefix}weight_hh{first}", rows, hidden)
    if projected and (gates != 4 or not width):
        raise ArgumentError(f"{prefix}weight_hr{first} is a projection: it needs an LSTM, and at least one row")

    def cell(suffix: str, channels: int) -> Arrays:
        layer = take(f"weight_ih{suffix}", "(G·H, C)", rows, channels)
        iter = take(f"weight_hh{suffix}", "(G·H, H)", rows, width)
        biases = [take(f"bias_{part}{suffix}", "(G·H,)", rows) if biased else np.zeros(rows) for part in ("ih", "hh")]
        arrays = _cell(layer, iter, biases, _TORCH_GATES[gates], linear_before_reset=gates == 3)
        if projected:
            arrays["weights_projection"] = take(f"weight_hr{suffix}", "(P, H)", width, hidden).T
        return arrays

    channels = take(f"weight_ih{first}", "(G·H, C)", rows, None).shape[1]
    layers = [[cell(first + side, channels) for side in sides]]
    while f"weight_ih_l{len(layers)}" in unread:
        layers.append([cell(f"_l{len(layers)}{side}", len(sides) * width) for side in sides])
    if unread:
        raise ArgumentError(f"state_dict has {brief(prefix + min(unread))}, which fits no layer: leave it out")
    return layers


def onnx_layer(W: Any, R: Any, B: Any, P: Any, linear_before_reset: bool) -> list[Arrays]:
    R = shaped("R", R, "(D, G·H, H)", None, None, None)
    directions, rows, hidden = R.shape
    if directions not in (1, 2):
        raise ArgumentError(f"R has shape {R.shape}, but its first axis must hold 1 or 2 directions")
    gates = _gates("R", rows, hidden)
    W = shaped("W", W, "(D, G·H, C)", directions, rows, None)
    B = np.zeros((directions, 2 * rows)) if B is None else shaped("B", B, "(D, 2·G·H)", directions, 2 * rows)
    if linear_before_reset and gates == 4:
        raise ArgumentError("linear_before_reset is for a GRU, but R has the 4 gates of an LSTM")
    cells = [_cell(W[d], R[d], np.split(B[d], 2), _ONNX_GATES[gates], linear_before_reset) for d in range(directions)]
    if P is not None:
        if gates == 3:
            raise ArgumentError("P holds an LSTM's peepholes, but R has the 3 gates of a GRU")
        for arrays, peepholes in zip(cells, shaped("P", P, "(D, 3·H)", directions, 3 * hidden), strict=True):
            arrays["weights_peephole"] = peepholes.reshape(3, hidden)[_ONNX_PEEPHOLES]
    return cells


def _gates(name: str, rows: int, hidden: int) -> int:
    if not hidden or rows not in (3 * hidden, 4 * hidden):
        raise ArgumentError(f"{name} has {rows} rows for {hidden} hidden units: pass a GRU's 3 gates or an LSTM's 4")
    return rows // hidden


def _cell(layer: Array, iter: Array, biases: list[Array], order: list[int], linear_before_reset: bool) -> Arrays:
    """Both sources stack the gates along the first axis, and have one bias for x and one for h."""

    def by_gate(array: Array) -> Array:
        return array.reshape(len(order), len(array) // len(order), *array.shape[1:])[order].astype(F32)

    of_x, of_h = map(by_gate, biases)
    with np.errstate(over="ignore", invalid="ignore"):
        bias = of_x + of_h
    return {
        "weights_layer": by_gate(layer).transpose(2, 0, 1),
        "weights_iter": by_gate(iter).transpose(2, 0, 1),
        # The reset gate scales the candidate's bias for h, so that one cannot be merged.
        "bias": np.stack([*bias[:2], of_x[2], of_h[2]]) if linear_before_reset else bias,
    }
