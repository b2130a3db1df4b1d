"""One AUGRU cell over a whole sequence from left to right, in blocks of steps that stay in cache."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library
from dnnl_ffi.functional._operands import F32, dense
from dnnl_ffi.functional._plans.cell import Cell, powers_of_two
from dnnl_ffi.functional._plans.checked import CheckedPlan, cached
from dnnl_ffi.functional._plans.training.steps import BackwardSteps, ForwardSteps, Gradients, Tape, Weights
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.plan import note_numpy

_forward_plan, _backward_plan = cached(ForwardSteps), cached(BackwardSteps)


class TrainingCell:
    """No size may be 0, except the cell's C, for which x has one channel of zeros.

    Rows that have ended run on with zeros for x and attention. No gradient reaches those steps, so they add nothing.
    """

    def __init__(self, library: Library, cell: Cell, lengths: Array | None) -> None:
        self._library, self._lengths = library, lengths
        layer, recurrent, bias = (cell.arrays[role] for role in ("weights_layer", "weights_iter", "bias"))
        layer = layer if cell.channels else np.zeros((1, *layer.shape[1:]), F32)
        parts = [matrix[:, gates] for matrix in (layer, recurrent) for gates in (slice(2), 2)]
        self._weights = Weights._make([*(np.ascontiguousarray(part).reshape(len(part), -1) for part in parts), bias])

    def forward(self, x: Array, attention: Array, h0: Array) -> tuple[Tape, Array]:
        """The tape and each row's last state. y is the tape's states after the first, and is zero past the lengths."""
        (steps, rows, _), hidden, lengths = x.shape, h0.shape[1], self._lengths
        states = new_array((steps + 1, rows, hidden), F32)
        filled = (new_array((steps, rows, width * hidden), F32) for width in (2, 1, 1, 1))
        tape = Tape(dense(x) if lengths is None else x.astype(F32, "C"), 1 - dense(attention), states, *filled)
        states[0] = h0
        if lengths is not None:
            ended = np.arange(steps)[:, None] >= lengths
            tape.x[ended] = tape.unattended[ended] = states[0, lengths == 0] = 0
        for start, stop in self._blocks(tape):
            self._plan(_forward_plan, tape, stop - start).run(*self._weights, *tape.block(start, stop))
        note_numpy("elementwise", "each step's new state")
        if lengths is None:
            return tape, states[-1]
        states[1:][ended] = 0
        return tape, np.where(lengths[:, None] > 0, states[lengths, np.arange(rows)], h0)

    def backward(self, tape: Tape, grad_y: Array, grad_h: Array) -> tuple[Array, ...]:
        """The gradients of x, attention, the cell's three arrays and h0. It leaves its arguments as they are."""
        lengths, later = self._lengths, grad_h
        if lengths is not None:  # h is y at each row's last step
            grad_y, later = grad_y.astype(F32, "C"), np.zeros_like(grad_h)
            ended, (begun,) = np.arange(len(grad_y))[:, None] >= lengths, lengths.nonzero()
            grad_y[ended] = 0
            grad_y[lengths[begun] - 1, begun] += grad_h[begun]
        grad_x, grad_unattended = new_array(tape.x.shape, F32), np.zeros_like(tape.unattended)
        transposed = [matrix.T.copy() for matrix in self._weights]
        totals = Weights(*(np.zeros(array.shape, F32) for array in self._weights))
        shares = Weights(*map(np.empty_like, totals))
        for start, stop in reversed(self._blocks(tape)):
            block = slice(start, stop)
            grad = Gradients(dense(grad_y[block]), later, np.empty_like(later), grad_x[block], grad_unattended[block])
            self._plan(_backward_plan, tape, stop - start).run(*transposed, *tape.block(start, stop), *grad, *shares)
            for total, share in zip(totals, shares, strict=True):
                total += share
            later = grad.first_state
        note_numpy("elementwise", "the derivatives of the gates, and their products with each step's gradient")
        grad_attention = np.subtract(0, grad_unattended)
        if lengths is not None:
            grad_x[ended] = grad_attention[ended] = 0
            later[lengths == 0] = grad_h[lengths == 0]
        layer, recurrent = (np.hstack(pair).reshape(len(pair[0]), 3, -1) for pair in (totals[:2], totals[2:4]))
        return grad_x, grad_attention, layer, recurrent, totals.bias, later

    def _blocks(self, tape: Tape) -> list[tuple[int, int]]:
        """The start and stop of each block, up to the longest row's end."""
        steps, limit = len(tape.x), Tuning.training_elements // tape.states[0].size
        if self._lengths is None and steps <= min(limit, Tuning.short_steps):
            return [(0, steps)]
        counts = powers_of_two(steps if self._lengths is None else int(self._lengths.max()), limit)
        return list(itertools.pairwise(itertools.accumulate(counts, initial=0)))

    def _plan(self, plans: Callable[..., CheckedPlan], tape: Tape, steps: int) -> CheckedPlan:
        (_, rows, channels), (bias_rows, hidden) = tape.x.shape, self._weights.bias.shape
        return plans(self._library, steps, rows, channels, hidden, bias_rows == 4)
