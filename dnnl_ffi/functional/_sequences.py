"""The arguments that recurrent layers and their gradients share."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_choice, as_instance, as_int
from dnnl_ffi._core.arrays import Array, as_array, new_array
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError
from dnnl_ffi.functional._operands import F32, dense
from dnnl_ffi.functional._plans.cell import Cell
from dnnl_ffi.functional._rnn_import import shaped
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.functional.rnn_weights import RnnWeights

# Whether each of a layer's cells runs backwards.
DIRECTIONS = {
    "left2right": (False,),
    "right2left": (True,),
    "bidirectional_concat": (False, True),
    "bidirectional_sum": (False, True),
}


def first_cell(function: str, weights: RnnWeights, gates: int) -> Cell:
    first = as_instance("weights", weights, RnnWeights)._layers[0][0]
    if first.gates != gates:
        raise ArgumentError(f"weights is {weights!r}, which {function} cannot run")
    return first


def as_attention(attention: Array, steps: int, rows: int) -> Array:
    if attention.shape not in ((steps, rows), (steps, rows, 1)):
        raise ArgumentError(f"attention has shape {attention.shape}, but must be (T, N), here {steps, rows}")
    return attention.reshape(steps, rows, 1)


def with_a_channel(x: Array) -> Array:
    """Kernels skip an empty problem, so where C = 0 the cells have one channel of zeros."""
    return x if x.shape[2] else new_array((*x.shape[:2], 1), F32, zeroed=True)


def oriented(sequence: Array, backwards: bool, lengths: Array | None) -> Array:
    """If `backwards`, each row's real steps from last to first. The padding stays at the end, so twice is no change."""
    if not backwards:
        return sequence
    if lengths is None:
        return sequence[::-1]
    steps, rows, channels = sequence.shape
    vectors, step = dense(sequence).reshape(-1, channels), np.arange(steps)[:, None]
    note_numpy("copy", "mirror each row within its length")
    sources: Array = np.where(step < lengths, lengths - 1 - step, step) * rows + np.arange(rows)
    return vectors.take(sources, axis=0)


def as_direction(direction: object, weights: RnnWeights) -> str:
    count = len(weights._layers[0])
    if direction is None:
        return "bidirectional_concat" if count == 2 else "right2left" if weights._backwards else "left2right"
    name = as_choice("direction", direction, DIRECTIONS)
    if len(DIRECTIONS[name]) != count:
        raise ArgumentError(f"direction is {name!r}, which needs weights with D = {3 - count}, not {count}")
    return name


def as_lengths(lengths: Any, steps: int, rows: int) -> Array | None:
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


def as_state(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A float32 copy of a state, which the cells may change. None means zeros."""
    state = new_array(shape, F32, zeroed=True)
    if value is not None:
        state[...] = shaped(name, value, "(L, D, N, H)", *shape)
    return state
