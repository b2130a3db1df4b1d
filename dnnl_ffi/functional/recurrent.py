"""Recurrent layers: AUGRU, GRU and LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.functional._operands import deliver, dense, is_dense, native, operand
from dnnl_ffi.functional._plans.pieces import SLAB_ELEMENTS, pieces
from dnnl_ffi.functional._rnn_import import shaped
from dnnl_ffi.functional._sequences import (
    DIRECTIONS,
    as_attention,
    as_direction,
    as_lengths,
    as_state,
    first_cell,
    oriented,
    with_a_channel,
)
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.functional.rnn_weights import RnnWeights

_FEWEST_ROWS = 32  # of a slab; with fewer, a kernel spends its time on reading the weights


def augru(
    x: Any,
    attention: Any,
    weights: RnnWeights,
    h0: Any = None,
    *,
    direction: str | None = None,
    lengths: Any = None,
    library: Library | None = None,
) -> tuple[Array, Array]:
    """A GRU whose update gate u becomes (1 − a)·u, for the `attention` a of each step and row. Returns `(y, h)`.

    `attention` is (T, N) or (T, N, 1), and every layer and direction sees it. All else is as in `gru`.
    With a = 0 it is `gru`; with a = 1 the candidate replaces the state. `augru_backward` gives the gradients.

    >>> zeros = np.zeros((1, 1, 1, 3, 1), np.float32)
    >>> x, attention = np.zeros((2, 1, 1), np.float32), np.array([[0.0], [0.5]], np.float32)
    >>> y, h = dnnl.augru(x, attention, dnnl.RnnWeights(zeros, zeros), np.ones((1, 1, 1, 1), np.float32))
    >>> y.ravel().tolist()
    [0.5, 0.125]
    """
    y, h = _run("augru", x, operand("attention", attention), weights, {"h0": h0}, direction, lengths, library)
    return y, h


def gru(
    x: Any,
    weights: RnnWeights,
    h0: Any = None,
    *,
    direction: str | None = None,
    lengths: Any = None,
    library: Library | None = None,
) -> tuple[Array, Array]:
    """Run a GRU over `x` (T, N, C). Returns the last layer's outputs `y` (T, N, H) and the last states `h`.

    `h0` and `h` are (L, D, N, H); `h0` is zeros by default. To go on with a sequence, pass `h` as the next `h0`.
    `direction` is `left2right`, `right2left`, `bidirectional_concat` (y is then 2H wide) or `bidirectional_sum`;
    by default the first for D = 1 and the third for D = 2.

    `lengths` gives each row's steps, from 0 to T, in any order. Past its length a row's `x` is ignored and its `y`
    is zero, and `h` is its last real state. The results have x's type, and the arithmetic is float32.

    >>> zeros = np.zeros((1, 1, 1, 3, 1), np.float32)
    >>> x, h0 = np.zeros((3, 2, 1), np.float32), np.ones((1, 1, 2, 1), np.float32)
    >>> y, h = dnnl.gru(x, dnnl.RnnWeights(zeros, zeros), h0, lengths=[3, 1])
    >>> y[..., 0].T.tolist(), h.ravel().tolist()
    ([[0.5, 0.25, 0.125], [0.5, 0.0, 0.0]], [0.125, 0.5])
    """
    y, h = _run("gru", x, None, weights, {"h0": h0}, direction, lengths, library)
    return y, h


def lstm(
    x: Any,
    weights: RnnWeights,
    h0: Any = None,
    c0: Any = None,
    *,
    direction: str | None = None,
    lengths: Any = None,
    library: Library | None = None,
) -> tuple[Array, tuple[Array, Array]]:
    """Run an LSTM over `x` (T, N, C). Returns `(y, (h, c))`, where the cell states `c0` and `c` are (L, D, N, H).

    All else is as in `gru`. With a projection from `RnnWeights.from_torch`, `y`, `h0` and `h` have its width.

    >>> weights = dnnl.RnnWeights(np.ones((1, 2, 5, 4, 8), np.float32), np.ones((1, 2, 8, 4, 8), np.float32))
    >>> y, (h, c) = dnnl.lstm(np.ones((10, 3, 5), np.float32), weights)
    >>> y.shape, h.shape, c.shape
    ((10, 3, 16), (1, 2, 3, 8), (1, 2, 3, 8))
    """
    y, h, c = _run("lstm", x, None, weights, {"h0": h0, "c0": c0}, direction, lengths, library)
    return y, (h, c)


def _run(
    kind: str,
    x: Any,
    attention: Array | None,
    weights: RnnWeights,
    initial: dict[str, Any],
    direction: str | None,
    lengths: Any,
    library: Library | None,
) -> list[Array]:
    """y, and then the last value of each `initial` state."""
    library = library_or_default(library)
    first = first_cell(kind, weights, gates=4 if kind == "lstm" else 3)
    layers = weights._layers
    direction = as_direction(direction, weights)
    x = shaped("x", x, "(T, N, C)", None, None, first.channels)
    steps, rows, _ = x.shape
    if attention is not None:
        attention = as_attention(attention, steps, rows)
    lengths = as_lengths(lengths, steps, rows)
    states = [
        as_state(name, value, (len(layers), len(layers[0]), rows, width))
        for (name, value), width in zip(initial.items(), (first.width, first.hidden), strict=False)
    ]
    kind, dtype = f"lbr_{kind}" if weights._linear_before_reset else kind, native(x.dtype)
    shape = steps, rows, first.width * (2 if direction == "bidirectional_concat" else 1)

    def run(part: slice) -> Array:
        own_attention = None if attention is None else attention[:, part]
        own_states, own_lengths = [state[:, :, part] for state in states], None if lengths is None else lengths[part]
        return _run_stack(
            library, kind, with_a_channel(x[:, part]), own_attention, weights, own_states, direction, own_lengths
        )

    # All but one cell going forwards on dense float32 needs copies of whole sequences. Rows never mix, so those are
    # made for a slab of rows at a time.
    slab = max(SLAB_ELEMENTS // max(steps * max(first.channels, shape[2]), 1), _FEWEST_ROWS)
    if 0 in shape:
        y = new_array(shape, dtype)
    elif rows <= slab or (len(layers) == 1 and direction == "left2right" and is_dense(x)):
        y = run(slice(None))
    else:
        y = new_array(shape, dtype)
        for start, count in pieces(rows, slab):
            deliver(run(slice(start, start + count)), y[:, start : start + count], dtype)
    return [deliver(result, None, dtype) for result in (y, *states)]


def _run_stack(
    library: Library,
    kind: str,
    x: Array,
    attention: Array | None,
    weights: RnnWeights,
    states: list[Array],
    direction: str,
    lengths: Array | None,
) -> Array:
    """Return y, and advance `states`. A cell that runs backwards gets its sequence mirrored, and keeps it so."""
    sides = DIRECTIONS[direction]

    def orient(sequence: Array, backwards: bool) -> Array:
        return oriented(sequence, backwards, lengths)

    def meet(outputs: list[Array], concat: bool) -> Array:
        forwards = [orient(output, backwards) for output, backwards in zip(outputs, sides, strict=True)]
        if len(forwards) == 1:
            return dense(forwards[0])
        note_numpy("copy" if concat else "repair", f"{'concatenate' if concat else 'add'} the two directions")
        with np.errstate(all="ignore"):
            return np.concatenate(forwards, axis=2) if concat else np.add(forwards[0], forwards[1], order="C")

    attentions = [None if attention is None else dense(orient(attention, backwards)) for backwards in sides]
    sequences: list[Array] = []
    for level, layer in enumerate(weights._layers):
        if not level or (weights._mixes and len(layer) == 2):
            source = meet(sequences, concat=True) if level else x
            sequences = [dense(orient(source, backwards)) for backwards in sides]
        sequences = [
            cell.run(library, kind, sequences[side], attentions[side], [s[level, side] for s in states], lengths)
            for side, cell in enumerate(layer)
        ]
    y = meet(sequences, concat=direction == "bidirectional_concat")
    if lengths is not None:
        y[np.arange(len(y))[:, None] >= lengths] = 0
        note_numpy("repair", "zero y past each row's length")
    return y
