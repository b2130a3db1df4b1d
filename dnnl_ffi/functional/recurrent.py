"""Recurrent layers: AUGRU, GRU and LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_choice, as_instance, as_int
from dnnl_ffi._core.arrays import Array, as_array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError
from dnnl_ffi.functional._operands import F32, deliver, dense, native, operand
from dnnl_ffi.functional._rnn_import import shaped
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.functional.rnn_weights import RnnWeights

# Whether each of a layer's cells runs backwards.
_DIRECTIONS = {
    "left2right": (False,),
    "right2left": (True,),
    "bidirectional_concat": (False, True),
    "bidirectional_sum": (False, True),
}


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
    With a = 0 it is `gru`; with a = 1 the candidate replaces the state.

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
    layers = as_instance("weights", weights, RnnWeights)._layers
    first = layers[0][0]
    if (first.gates == 4) != (kind == "lstm"):
        raise ArgumentError(f"weights is {weights!r}, which {kind} cannot run")
    direction = _direction(direction, weights)
    x = shaped("x", x, "(T, N, C)", None, None, first.channels)
    steps, rows, _ = x.shape
    if attention is not None:
        if attention.shape not in ((steps, rows), (steps, rows, 1)):
            raise ArgumentError(f"attention has shape {attention.shape}, but must be (T, N), here {steps, rows}")
        attention = attention.reshape(steps, rows, 1)
    lengths = _lengths(lengths, steps, rows)
    states = [
        _state(name, value, (len(layers), len(layers[0]), rows, width))
        for (name, value), width in zip(initial.items(), (first.width, first.hidden), strict=False)
    ]
    if steps and rows and first.width:
        kind = f"lbr_{kind}" if weights._linear_before_reset else kind
        source = x if x.size else new_array((steps, rows, 1), F32, zeroed=True)  # see `Cell` on C = 0
        y = _run_stack(library, kind, source, attention, weights, states, direction, lengths)
    else:
        y = new_array((steps, rows, first.width * (2 if direction == "bidirectional_concat" else 1)), F32)
    return [deliver(result, None, native(x.dtype)) for result in (y, *states)]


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
    sides = _DIRECTIONS[direction]

    def orient(sequence: Array, backwards: bool) -> Array:
        return _mirror(sequence, lengths) if backwards else sequence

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


def _mirror(sequence: Array, lengths: Array | None) -> Array:
    """Each row's real steps from last to first. The padding stays at the end."""
    if lengths is None:
        return sequence[::-1]
    steps, rows, channels = sequence.shape
    vectors, step = dense(sequence).reshape(-1, channels), np.arange(steps)[:, None]
    note_numpy("copy", "mirror each row within its length")
    sources: Array = np.where(step < lengths, lengths - 1 - step, step) * rows + np.arange(rows)
    return vectors.take(sources, axis=0)


def _direction(direction: object, weights: RnnWeights) -> str:
    count = len(weights._layers[0])
    if direction is None:
        return "bidirectional_concat" if count == 2 else "right2left" if weights._backwards else "left2right"
    name = as_choice("direction", direction, _DIRECTIONS)
    if len(_DIRECTIONS[name]) != count:
        raise ArgumentError(f"direction is {name!r}, which needs weights with D = {3 - count}, not {count}")
    return name


def _lengths(lengths: Any, steps: int, rows: int) -> Array | None:
    """The lengths as integers, or None if every row is whole."""
    if lengths is None:
        return None
    if isinstance(lengths, list | tuple | range):
        lengths = np.array([as_int("lengths", length, 0, steps) for length in lengths[: rows + 1]], np.intp)
    array = as_array("lengths", lengths)
    if array.dtype.kind not in "iu":
        raise ArgumentTypeError(f"lengths is {array.dtype}, but must be integers: pass lengths.astype(int)")
    if array.shape != (rows,):
        raise ArgumentError(f"lengths must be one integer for each of x's {rows} rows")
    if rows and not 0 <= array.min() <= array.max() <= steps:
        raise ArgumentError(f"lengths must be from 0 to x's {steps} steps, not {array.min()} to {array.max()}")
    return None if (array == steps).all() else array.astype(np.intp)


def _state(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A float32 copy of an initial state, for the cells to advance."""
    state = new_array(shape, F32, zeroed=True)
    if value is not None:
        state[...] = shaped(name, value, "(L, D, N, H)", *shape)
    return state
