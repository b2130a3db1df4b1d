"""Reductions as chains of fast kernels.

oneDNN's own reduction is slow except along long trailing axes, and adds naively. So each run of reduced axes is seen
as the middle of a dense (outer, length, inner) array, and folded: sums by products with ones, in runs short enough to
stay accurate; maxima by pooling; products by multiplying halves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_ffi.functional._program import (
    DIRECT_BYTES,
    ITEM_BYTES,
    LONGEST_DOT,
    ONES,
    PROBED_BYTES,
    RESULT,
    SOURCE,
    STAGED_BYTES,
    Place,
    Program,
    pieces,
)
from dnnl_ffi.library import Library
from dnnl_ffi.ops.elementwise import Binary, EltwiseForward
from dnnl_ffi.ops.linear import Matmul
from dnnl_ffi.ops.pooling import PoolingForward
from dnnl_ffi.ops.reduction import Reduction
from dnnl_ffi.primitive import Reorder

Eltwise = tuple[str, float, float]

_LONGEST_CHAIN = 128  # additions in a row, which lose at most 4e-6 of their sum
_EXACT_COUNT = 2**16  # so many 8-bit values add up exactly in f32
_THIN = 256  # a slice with fewer elements costs a kernel more to reach than to fold
_LONG = 1 << 17  # a slice with so many elements is worth calls of its own
_ROUND = 1024
_MOST_PARTIAL_BYTES = 16 << 20


class ReductionPlan(Program):
    """`fold` (sum, max, min or mul) of `before`(x), along the `reduced` ones of `sizes`.

    Its result has `shape` and `data_type`. Where an exact sum had to stop short, `shape` still has reduced axes.
    """

    def __init__(
        self,
        library: Library,
        sizes: Sequence[int],
        reduced: Sequence[bool],
        source_type: str,
        fold: str,
        before: Sequence[Eltwise],
        probe: bool,
    ) -> None:
        super().__init__(library, math.prod(sizes), mirrored=fold == "min")
        self.shape = list(sizes)
        self.data_type = source_type if fold in ("max", "min") and source_type != "s32" and not before else "f32"
        self._fold_kind, self._item = fold, ITEM_BYTES[self.data_type]
        # There is no min pooling, so mirror the values, and mirror the result back.
        mirror = [("linear", -1.0, {"u8": 255.0, "s8": -1.0}.get(self.data_type, -0.0))] if fold == "min" else []
        budget = _EXACT_COUNT if fold == "sum" and source_type != "f32" and not before else math.prod(sizes)
        axes = sorted((axis for axis in range(len(sizes)) if reduced[axis]), key=lambda axis: -sizes[axis])
        source, before = SOURCE, [*before, *mirror]
        for axis in axes:
            outer, length, inner = math.prod(self.shape[:axis]), sizes[axis], math.prod(self.shape[axis + 1 :])
            whole, rest = divmod(length, budget) if length > budget else (1, 0)
            run, budget = min(length, budget), budget // length
            self.shape[axis] = whole + bool(rest)
            is_last = axis == axes[-1] or budget < 2
            result = RESULT if is_last else self._room(math.prod(self.shape))
            if not rest:
                self._in_pieces(outer * whole, run, inner, source, result, source_type, before, probe)
            for row in range(outer if rest else 0):
                for first, count, size in [(0, whole, run), (whole, 1, rest)]:
                    values = source.after((row * length + first * run) * inner, source_type)
                    sums = result.after((row * (whole + 1) + first) * inner)
                    self._in_pieces(count, size, inner, values, sums, source_type, (), False)
            if is_last:
                break
            source, source_type, before, probe = result, self.data_type, (), False
        self._map(mirror, math.prod(self.shape), RESULT, RESULT)

    def _in_pieces(
        self,
        outer: int,
        length: int,
        inner: int,
        source: Place,
        result: Place,
        source_type: str,
        before: Sequence[Eltwise],
        probe: bool,
    ) -> None:
        staged = before or source_type != self.data_type or self._fold_kind == "mul" or self._is_thin(length, inner)
        most = (STAGED_BYTES if staged else PROBED_BYTES if probe else DIRECT_BYTES) // self._item
        rows = self._rows(outer, length, inner, most)
        columns = pieces(inner, most // rows[0][1], 64) if staged and rows[0][1] * inner > 8 * most else [(0, inner)]
        slices = pieces(outer, most // (length * inner)) if len(rows) == len(columns) == 1 else pieces(outer, 1)
        partial = result if len(rows) == 1 else self._room(outer * len(rows) * inner)
        for first, count in slices:
            for index, (row, height) in enumerate(rows):
                start = (first * length + row) * inner
                if probe:
                    self.probe(source.after(start), count * height * inner)
                for column, width in columns:
                    with self.reusing_scratch():
                        piece, size = source.after(start + column, source_type), count * height * width
                        if source_type != self.data_type or width != inner:
                            piece, whole = self._room(size), piece
                            dims = (size // width, width) if width != inner else (1, size)
                            src = self.strided(dims, (inner, 1), source_type)
                            self.add(Reorder(src=src, dst=self.desc(dims, None, self.data_type)), whole, piece)
                        if before:
                            piece, plain = self._room(size) if piece.buffer == source.buffer else piece, piece
                            self._map(before, size, plain, piece)
                        target = partial.after((first * len(rows) + index) * inner + column, self.data_type)
                        self._fold(count, height, width, piece, target)
        if len(rows) > 1:
            self._in_pieces(outer, len(rows), inner, partial, result, self.data_type, (), False)

    def _rows(self, outer: int, length: int, inner: int, most: int) -> list[tuple[int, int]]:
        """(start, count) of the pieces of one slice. Each leaves a row of partial results."""
        fewest = max(16, outer * length * inner * self._item // _MOST_PARTIAL_BYTES)
        if inner >= 64:
            return pieces(length, max(most // inner, fewest), 16) if length * inner > most else [(0, length)]
        if length * inner < min(most, _LONG):
            return [(0, length)]
        # Short rows fold fast only in round numbers, so the odd ones at the end make a piece of their own.
        rest = length % _ROUND if length > _ROUND else 0
        return pieces(length - rest, most // inner, _ROUND) + [(length - rest, rest)] * bool(rest)

    def _room(self, count: int) -> Place:
        """Scratch for so many elements."""
        return self.temporary(count * self._item)

    def _map(self, functions: Sequence[Eltwise], count: int, source: Place, result: Place) -> None:
        for algorithm, alpha, beta in functions:
            src = self.desc((count,), None, self.data_type)
            self.add(EltwiseForward(algorithm=algorithm, src=src, alpha=alpha, beta=beta), source, result)
            source = result

    def _is_thin(self, length: int, inner: int) -> bool:
        return length * inner < _THIN and not (inner == 1 and self._fold_kind == "sum")

    def _fold(self, outer: int, length: int, inner: int, source: Place, result: Place) -> None:
        """Dense (outer, length, inner) to dense (outer, inner)."""
        if length == 1:
            flat = self.desc((outer * inner,), None, self.data_type)
            self.add(Reorder(src=flat, dst=flat), source, result)
        elif (
            self._fold_kind == "mul"
            and inner == 1
            and length >= _THIN
            and self._reduce_rows(outer, length, source, result)
        ):
            return
        elif outer > 1 and (self._fold_kind == "mul" or self._is_thin(length, inner)):
            dims, turned = (outer, length, inner), self._room(outer * length * inner)
            src, dst = (self.desc(dims, layout, self.data_type) for layout in ("abc", "bac"))
            self.add(Reorder(src=src, dst=dst), source, turned)
            self._fold(1, length, outer * inner, turned, result)
        elif self._fold_kind == "mul":
            self._multiply_halves(length, inner, source, result)
        elif (group := self._rows_to_join(length, inner)) > 1:
            partial = self._room(outer * group * inner)
            self._fold(outer, length // group, group * inner, source, partial)
            self._fold(outer, group, inner, partial, result)
        elif self._fold_kind == "sum":
            self._sum(outer, length, inner, source, result)
        else:
            self._max(outer, length, inner, source, result)

    def _rows_to_join(self, length: int, inner: int) -> int:
        """How many short rows to read as one long one."""
        width = inner * self._item
        if width >= 64 or length * inner < _THIN or (inner == 1 and self._fold_kind == "sum"):
            return 1
        wide = 256 if self._fold_kind == "sum" else 128 if length * width >= 1 << 14 else 64  # bytes
        groups = [n for n in range(2, min(wide // width, length // 4) + 1) if length % n == 0 and n * width >= 28]
        return max(groups, key=lambda n: (n * width % 32 == 0, n), default=1)

    def _sum(self, outer: int, length: int, inner: int, source: Place, result: Place) -> None:
        # Many dot products at once are each spread over vector lanes. A lone one is not.
        chain = LONGEST_DOT if inner == 1 and outer * length >= 64 * LONGEST_DOT else _LONGEST_CHAIN
        if length > chain:  # an even split keeps the tensors dense
            chain = next((n for n in range(chain, chain // 4, -1) if length % n == 0), chain)
        whole, rest = divmod(length, chain)
        count = whole + bool(rest)
        partial = result if count == 1 else self._room(outer * count * inner)
        for chains, size, first in [(whole, chain, 0), (1, rest, whole)]:
            if chains == 0 or size == 0:
                continue
            values, sums = source.after(first * chain * inner), partial.after(first * inner)
            if chains in (1, count):  # evenly spaced
                batch: tuple[int, ...] = (outer * chains,)
                steps, sum_steps = [length // chains * inner, inner], [count // chains * inner]
            else:
                batch, steps, sum_steps = (outer, chains), [length * inner, size * inner, inner], [count * inner, inner]
            if inner == 1:
                ones = self.desc((1,) * (len(batch) - 1) + (size, 1))
                src, dst = self.strided((*batch, size), steps), self.strided((*batch, 1), (*sum_steps, 1))
                self.add(Matmul(src=src, weights=ones, dst=dst), values, ONES, sums)
            else:
                ones = self.desc((1,) * len(batch) + (1, size))
                weights = self.strided((*batch, size, inner), (*steps, 1))
                dst = self.strided((*batch, 1, inner), (*sum_steps, inner, 1))
                self.add(Matmul(src=ones, weights=weights, dst=dst), ONES, values, sums)
        if count > 1:
            self._fold(outer, count, inner, partial, result)

    def _max(self, outer: int, length: int, inner: int, source: Place, result: Place) -> None:
        if inner == 1 and self._reduce_rows(outer, length, source, result):
            return
        # The kernel walks down a narrow strip of all its rows, so few wide rows are as many as the caches follow.
        rows = pieces(length, 16 if inner * self._item > 1024 else 128)
        window = rows[0][1], 1
        partial = result if len(rows) == 1 else self._room(outer * len(rows) * inner)
        src = self.desc((outer, inner, length, 1), "nhwc", self.data_type)
        padding = window[0] - rows[-1][1], 0
        self.add(
            PoolingForward(algorithm="max", src=src, kernel=window, strides=window, padding_r=padding), source, partial
        )
        if len(rows) > 1:
            self._fold(outer, len(rows), inner, partial, result)

    def _reduce_rows(self, outer: int, length: int, source: Place, result: Place) -> bool:
        """Use oneDNN's own reduction, if it has a fast kernel."""
        src, dst = (self.desc((outer, size), None, self.data_type) for size in (length, 1))
        op = Reduction(algorithm="mul" if self._fold_kind == "mul" else "max", src=src, dst=dst)
        if is_fast := bool((found := self.find(op)) and found.is_jit):
            self.add(op, source, result)
        return is_fast

    def _multiply_halves(self, length: int, inner: int, source: Place, result: Place) -> None:
        def multiply(count: int, first: Place, second: Place, product: Place) -> None:
            flat = self.desc((1, count))
            self.add(Binary(algorithm="mul", src0=flat, src1=flat, dst=flat), first, second, product)

        products = self._room(length // 2 * inner)
        while length > 1:
            half = length // 2
            target = result if half == 1 else products
            multiply(half * inner, source, source.after(half * inner), target)
            if length % 2:
                multiply(inner, target, source.after((length - 1) * inner), target)
            source, length = target, half
