"""A reduction as one fold for each run of reduced axes, cut into pieces that stay in cache between their kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Place, Program, Strided
from dnnl_ffi.functional._plans.reduction.folds import Fold, Max, Min, Product, Sum, SumOfSquares
from dnnl_ffi.functional._plans.tuning import Tuning

_FOLDS = {"sum": Sum, "max": Max, "min": Min, "mul": Product}
_EXACT_COUNT = 2**16  # so many 8-bit values add up exactly in f32
_MAX_PARTIAL_BYTES = 16 << 20


class ReductionPlan(Program):
    """`fold` (sum, max, min or mul) of x, or of |x| to a `power` above 0, along the `reduced` ones of `sizes`.

    Its result has `shape` and `data_type`. Where an exact sum had to stop short, `shape` still has reduced axes.
    """

    def __init__(
        self,
        kernels: Kernels,
        sizes: Sequence[int],
        reduced: Sequence[bool],
        source_type: str,
        fold: str,
        power: float,
        probe: bool,
    ) -> None:
        super().__init__(
            kernels, math.prod(sizes), searches=[np.ndarray.argmax if fold == "min" else np.ndarray.argmin]
        )
        self.shape = list(sizes)
        self.data_type = source_type if fold in ("max", "min") and source_type != "s32" and not power else "f32"
        self._fold = _FOLDS[fold](self, self.data_type)
        self._source_type, self._power, self._probe = source_type, power, probe
        budget = _EXACT_COUNT if fold == "sum" and source_type != "f32" and not power else math.prod(sizes)
        axes = sorted((axis for axis in range(len(sizes)) if reduced[axis]), key=lambda axis: -sizes[axis])
        source = SOURCE
        for axis in axes:
            outer, length, inner = math.prod(self.shape[:axis]), sizes[axis], math.prod(self.shape[axis + 1 :])
            run, budget = min(length, budget), budget // length
            self.shape[axis] = math.ceil(length / run)
            is_last = axis == axes[-1] or budget < 2
            result = RESULT if is_last else self._fold.room(math.prod(self.shape))
            self._in_runs(outer, length, inner, run, source, result)
            if is_last:
                break
            source = result

    def _type_at(self, place: Place) -> str:
        return self._source_type if place.buffer == SOURCE.buffer else self.data_type

    def _in_runs(self, outer: int, length: int, inner: int, run: int, source: Place, result: Place) -> None:
        """Each `run` of rows leaves a row of results. A slice's last may be shorter."""
        whole, rest = divmod(length, run)
        if not rest:
            self._in_pieces(outer * whole, run, inner, source, result)
        for index in range(outer if rest else 0):
            for first, count, size in [(0, whole, run), (whole, 1, rest)]:
                values = source.after((index * length + first * run) * inner, self._type_at(source))
                self._in_pieces(count, size, inner, values, result.after((index * (whole + 1) + first) * inner))

    def _in_pieces(self, outer: int, length: int, inner: int, source: Place, result: Place) -> None:
        is_input, data_type = source.buffer == SOURCE.buffer, self._type_at(source)
        probe = is_input and self._probe
        staged = (is_input and self._power) or data_type != self.data_type or self._fold.copies(length, inner)
        limit = (
            self.tuning.staged_bytes if staged else self.tuning.probed_bytes if probe else Tuning.direct_bytes
        ) // self._fold.item
        # Each piece of a slice leaves a row of partial results.
        fewest = max(16, outer * length * inner * self._fold.item // _MAX_PARTIAL_BYTES)
        rows = (
            pieces(length, max(limit // inner, fewest), 16 if inner >= 64 else 1024) if length * inner > limit else []
        )
        rows = rows or [(0, length)]
        columns = pieces(inner, limit // rows[0][1], 64) if staged and rows[0][1] * inner > 8 * limit else [(0, inner)]
        slices = pieces(outer, limit // (length * inner) if len(rows) == len(columns) == 1 else 1)
        partial = result if len(rows) == 1 else self._fold.room(outer * len(rows) * inner)
        for (first, count), (index, (row, height)) in itertools.product(slices, enumerate(rows)):
            piece = source.after((first * length + row) * inner, data_type)
            target = partial.after((first * len(rows) + index) * inner, self.data_type)
            if probe:
                self.probe(piece, count * height * inner)
            for column, width in columns:
                with self.reusing_scratch():
                    values, sums = piece.after(column, data_type), target.after(column, self.data_type)
                    self._piece(count, height, width, inner, values, sums)
        if len(rows) > 1:
            self._in_pieces(outer, len(rows), inner, partial, result)

    def _piece(self, outer: int, length: int, inner: int, pitch: int, source: Place, result: Place) -> None:
        """Fold rows that lie `pitch` elements apart."""
        fold: Fold = self._fold
        size, data_type = outer * length * inner, self._type_at(source)
        power = self._power if source.buffer == SOURCE.buffer else 0
        if data_type != self.data_type or inner != pitch:
            dense = fold.room(size)
            ends = Strided(source, (pitch, 1), data_type), Strided(dense, (inner, 1), self.data_type)
            self.copy((outer * length, inner), *ends)
            source = dense
        if power == 2:
            fold = SumOfSquares(self, self.data_type)
        elif power:
            powers = fold.room(size) if source.buffer == SOURCE.buffer else source
            self.map("abs", size, source, powers)
            if power != 1:
                self.map("pow", size, powers, powers, alpha=1.0, beta=power)
            source = powers
        fold.add(outer, length, inner, source, result)
