"""Samples of recurrent cells. Each is one step from the kernel's own earlier state, so rounding does not build up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._check.samples import EPSILON, Points, Sample, sample_points

ACTIVATION_ERROR = 2.0**-15  # of the kernels' sigmoid and tanh, which are polynomials
_BLOCK = 1 << 14  # weights that are converted to float64 at a time: they stay in cache, and BLAS starts no threads


class _Bounded(NamedTuple):
    """Values, and how far a right kernel's may be from them."""

    value: Any
    error: Any = 0.0

    def plus(self, other: _Bounded) -> _Bounded:
        value = self.value + other.value
        return _Bounded(value, self.error + other.error + EPSILON * (abs(self.value) + abs(other.value)))

    def times(self, other: _Bounded) -> _Bounded:
        value = self.value * other.value
        spread = self.error * (abs(other.value) + other.error) + other.error * abs(self.value)
        return _Bounded(value, spread + EPSILON * abs(value))

    def tanh(self) -> _Bounded:
        return _Bounded(np.tanh(self.value), self.error + ACTIVATION_ERROR)

    def sigmoid(self) -> _Bounded:
        return _Bounded(0.5 + 0.5 * np.tanh(self.value / 2), self.error / 4 + ACTIVATION_ERROR)


class Sequences(NamedTuple):
    """What one run of a cell read and wrote. `before` and `after` hold h and, for an LSTM, c."""

    x: Array
    attention: Array | None
    y: Array
    before: Sequence[Array]
    after: Sequence[Array]

    def h(self, step: Array, row: Array) -> Array:
        """The state that each of these steps starts from."""
        first = self.before[0][row, : self.y.shape[2]]
        return np.where(step[:, None] > 0, self.y[step - 1, row], first).astype(np.float64)


def check(weights: Mapping[str, Array], run: Sequences) -> bool:
    """Return what `Sample.check` does."""
    points = sample_points(run.y.shape)
    last = run.y[-1]
    ends = sample_points(last.shape)
    Sample(ends, last[ends].astype(np.float64)).check(run.after[0])
    if weights["weights_layer"].shape[1] == 3:
        return _gru(weights, run, points).check(run.y)
    if "weights_peephole" in weights or "weights_projection" in weights:
        return _first_lstm_step(weights, run).check(run.y[0])
    c, h = _lstm(weights, run, points)
    step, row, unit = points
    is_last = step == len(run.y) - 1
    Sample((row[is_last], unit[is_last]), c.value[is_last], c.error[is_last]).check(run.after[1])
    return Sample(points, *h).check(run.y)


def _dot(vectors: _Bounded, columns: Array) -> _Bounded:
    """Each point's vector times its own column: (points, K) and (K, points)."""
    terms = vectors.value * columns.T
    spread = (vectors.error * np.abs(columns.T)).sum(1)
    return _Bounded(terms.sum(1), spread + (len(columns) + 4) * EPSILON * np.abs(terms).sum(1))


def _product(vectors: Array, matrix: Array) -> _Bounded:
    """Each vector times the whole matrix. Their lengths bound the sum of the terms' magnitudes."""
    value, squares = np.zeros((len(vectors), matrix.shape[1])), np.zeros(matrix.shape[1])
    rows = math.ceil(_BLOCK / matrix.shape[1])
    for start in range(0, len(matrix), rows):
        block = matrix[start : start + rows].astype(np.float64)
        value += vectors[:, start : start + rows] @ block
        squares += np.einsum("kh,kh->h", block, block)
    magnitude = np.sqrt(np.square(vectors).sum(1, keepdims=True) * squares)
    return _Bounded(value, (len(matrix) + 4) * EPSILON * magnitude)


def _from_input(weights: Mapping[str, Array], x: Array, gate: int, unit: Array) -> _Bounded:
    """What x and the bias add to one gate of each point's unit."""
    matrix = weights["weights_layer"]
    return _dot(_Bounded(x[:, : len(matrix)]), matrix[:, gate, unit]).plus(_Bounded(weights["bias"][gate, unit]))


def _gate(weights: Mapping[str, Array], x: Array, h: _Bounded, gate: int, unit: Array) -> _Bounded:
    """One gate of each point's unit, before its activation."""
    return _from_input(weights, x, gate, unit).plus(_dot(h, weights["weights_iter"][:, gate, unit]))


def _whole_gate(weights: Mapping[str, Array], x: Array, h: Array, gate: int) -> _Bounded:
    of_x, of_h = _product(x, weights["weights_layer"][:, gate]), _product(h, weights["weights_iter"][:, gate])
    return of_x.plus(of_h).plus(_Bounded(weights["bias"][gate]))


def _gru(weights: Mapping[str, Array], run: Sequences, points: Points) -> Sample:
    step, row, unit = points
    x, h = run.x[step, row].astype(np.float64), _Bounded(run.h(step, row))
    update = _gate(weights, x, h, 0, unit).sigmoid()
    if run.attention is not None:
        update = update.times(_Bounded(1 - run.attention[step, row, 0].astype(np.float64), EPSILON))
    if len(weights["bias"]) == 4:  # linear before reset
        of_h = _dot(h, weights["weights_iter"][:, 2, unit]).plus(_Bounded(weights["bias"][3, unit]))
        candidate = _from_input(weights, x, 2, unit).plus(_gate(weights, x, h, 1, unit).sigmoid().times(of_h))
    else:  # the candidate needs every unit's reset gate, which points of one step and row share
        _, firsts, shared = np.unique(step * run.y.shape[1] + row, return_index=True, return_inverse=True)
        reset = _whole_gate(weights, x[firsts], h.value[firsts], 1).sigmoid()
        candidate = _gate(weights, x, _Bounded(reset.value[shared], reset.error[shared]).times(h), 2, unit)
    kept = update.times(_Bounded(h.value[np.arange(len(unit)), unit]))
    return Sample(points, *kept.plus(_Bounded(1 - update.value, update.error + EPSILON).times(candidate.tanh())))


def _lstm(weights: Mapping[str, Array], run: Sequences, points: Points) -> tuple[_Bounded, _Bounded]:
    """c and h. The kernel does not show c between steps, but h = o · tanh(c) tells it unless tanh has saturated."""
    step, row, unit = points
    earlier = np.maximum(step - 1, 0)
    opening = _gate(weights, run.x[earlier, row].astype(np.float64), _Bounded(run.h(earlier, row)), 3, unit).sigmoid()
    squashed = run.y[earlier, row, unit] / opening.value
    slack = 2 * opening.error / opening.value + 2 * ACTIVATION_ERROR
    low, high = np.arctanh(squashed - slack), np.arctanh(squashed + slack)
    c = _Bounded(np.where(step, (low + high) / 2, run.before[1][row, unit]), np.where(step, (high - low) / 2, 0))
    x, h = run.x[step, row].astype(np.float64), _Bounded(run.h(step, row))
    return _advance([_gate(weights, x, h, gate, unit) for gate in range(4)], c, np.zeros(3))


def _first_lstm_step(weights: Mapping[str, Array], run: Sequences) -> Sample:
    """Peepholes and projections hide c, so only the step that starts from a known one can be checked."""
    points = row, unit = sample_points(run.y.shape[1:])
    hidden = weights["bias"].shape[1]
    x, h = run.x[0, row].astype(np.float64), run.h(0 * row, row)
    gates = [_whole_gate(weights, x, h, gate) for gate in range(4)]
    c = _Bounded(run.before[1][row, :hidden].astype(np.float64))
    _, output = _advance(gates, c, weights.get("weights_peephole", np.zeros(3)))
    if "weights_projection" in weights:
        return Sample(points, *_dot(output, weights["weights_projection"][:, unit]))
    return Sample(points, *(part[np.arange(len(unit)), unit] for part in output))


def _advance(gates: Sequence[_Bounded], c: _Bounded, peepholes: Array) -> tuple[_Bounded, _Bounded]:
    input_gate, forget = (gates[index].plus(c.times(_Bounded(peepholes[index]))).sigmoid() for index in (0, 1))
    c = forget.times(c).plus(input_gate.times(gates[2].tanh()))
    return c, gates[3].plus(c.times(_Bounded(peepholes[2]))).sigmoid().times(c.tanh())
