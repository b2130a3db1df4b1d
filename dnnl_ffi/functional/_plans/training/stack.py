"""One call of AUGRU that is to be differentiated: its layers and directions, forward and then backward."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import UnimplementedError
from dnnl_ffi.functional import _sequences as sequences
from dnnl_ffi.functional._operands import F32, dense, operand
from dnnl_ffi.functional._plans.training.cell import TrainingCell
from dnnl_ffi.functional._plans.training.steps import Tape
from dnnl_ffi.functional._rnn_import import shaped
from dnnl_ffi.functional.rnn_weights import RnnWeights


class TrainingStack:
    """The constructor checks the arguments of `augru`, and keeps none of the arrays but the weights.

    The tapes are the caller's to keep, so that autograd can free them. All results are float32.
    """

    def __init__(
        self, x: Any, attention: Any, weights: RnnWeights, direction: str | None, lengths: Any, library: Library | None
    ) -> None:
        library, first = library_or_default(library), sequences.first_cell("augru", weights, gates=3)
        depth, count = len(weights._layers), len(weights._layers[0])
        if weights._mixes and depth > 1 and (count == 2 or first.channels != first.hidden):
            raise UnimplementedError(
                "weights is a stack from PyTorch whose layers differ in shape or read both directions, so no one array "
                "holds its gradient: give each layer an RnnWeights of its own, and pass its grads.x to the layer before"
            )
        direction = sequences.as_direction(direction, weights)
        self._x_shape = steps, rows, _ = shaped("x", x, "(T, N, C)", None, None, first.channels).shape
        attention = operand("attention", attention)
        sequences.as_attention(attention, steps, rows)
        self._attention_shape, self._lengths = attention.shape, sequences.as_lengths(lengths, steps, rows)
        self._sides, self._is_summed = sequences.DIRECTIONS[direction], direction == "bidirectional_sum"
        self._weight_shapes = [(depth, count, *array.shape) for array in first.arrays.values()]
        self._y_shape = steps, rows, first.hidden * (1 if self._is_summed else count)
        self._h_shape = depth, count, rows, first.hidden
        self._is_empty = 0 in self._y_shape
        self._cells = {
            (level, side): TrainingCell(library, weights._layers[level][side], self._lengths)
            for side, level in ([] if self._is_empty else np.ndindex(count, depth))
        }

    def forward(self, x: Any, attention: Any, h0: Any) -> tuple[Array, Array, list[Tape]]:
        """y, h, and a tape for each cell. y may share memory with the last tape."""
        h, tapes, outputs = sequences.as_state("h0", h0, self._h_shape), [], []
        if self._is_empty:
            return new_array(self._y_shape, F32), h, []
        x = sequences.with_a_channel(operand("x", x))
        attention = sequences.as_attention(operand("attention", attention), *self._x_shape[:2])
        with np.errstate(all="ignore"):
            for side in range(len(self._sides)):
                sequence, scores = self._oriented(x, side), self._oriented(attention, side)
                for level in range(len(h)):
                    tape, h[level, side] = self._cells[level, side].forward(sequence, scores, h[level, side])
                    tapes.append(tape)
                    sequence = tape.states[1:]
                outputs.append(self._oriented(sequence, side))
            return _sum(outputs) if self._is_summed or len(outputs) == 1 else np.concatenate(outputs, axis=2), h, tapes

    def as_gradients(self, grad: Any, grad_h: Any) -> tuple[Array, Array]:
        """The checked gradients of y and h, for `backward`. None means zeros."""
        grad = np.broadcast_to(np.float32(0), self._y_shape) if grad is None else grad
        return shaped("grad", grad, "y's shape", *self._y_shape), sequences.as_state("grad_h", grad_h, self._h_shape)

    def backward(self, tapes: Sequence[Tape], grad: Array, grad_h: Array) -> list[Array]:
        """The gradients of x, attention, layer, iter, bias and h0. The last of these replaces `grad_h`."""
        of_weights = [new_array(shape, F32, zeroed=self._is_empty) for shape in self._weight_shapes]
        if self._is_empty:
            of_inputs = (new_array(shape, F32, zeroed=True) for shape in (self._x_shape, self._attention_shape))
            return [*of_inputs, *of_weights, grad_h]
        by_cell, of_x, of_attention = dict(zip(self._cells, tapes, strict=True)), [], []
        parts = [grad, grad] if self._is_summed else np.split(grad, len(self._sides), axis=2)
        with np.errstate(all="ignore"):
            for side, part in enumerate(parts):
                passed = self._oriented(part, side)
                for at in [(level, side) for level in reversed(range(len(grad_h)))]:
                    passed, of_scores, *of_cell, grad_h[at] = self._cells[at].backward(by_cell[at], passed, grad_h[at])
                    of_attention.append(self._oriented(of_scores, side))
                    for stacked, array in zip(of_weights, of_cell, strict=True):
                        stacked[at] = array[: stacked.shape[2]]  # without the channel that stands in where C = 0
                of_x.append(self._oriented(passed, side)[..., : self._x_shape[2]])
            return [_sum(of_x), _sum(of_attention).reshape(self._attention_shape), *of_weights, grad_h]

    def _oriented(self, sequence: Array, side: int) -> Array:
        return sequences.oriented(sequence, self._sides[side], self._lengths)


def _sum(arrays: Sequence[Array]) -> Array:
    return dense(functools.reduce(np.add, arrays))
