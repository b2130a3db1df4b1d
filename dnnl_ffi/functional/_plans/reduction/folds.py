"""Fold the middle axis of a dense (outer, length, inner) array with kernels that run at the speed of memory.

oneDNN's own reduction is slow except along long trailing axes, and adds naively. So each kind of fold has steps of its
own, each of which leaves fewer rows, and repeats them until one is left.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi.functional._plans.pieces import divisor, pieces
from dnnl_ffi.functional._plans.program import ITEM_BYTES, LONGEST_DOT, ONES, Place, Program, Strided
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.ops.convolution import ConvolutionForward
from dnnl_ffi.ops.linear import Matmul
from dnnl_ffi.ops.pooling import PoolingForward
from dnnl_ffi.ops.reduction import Reduction

_LONGEST_CHAIN = 128  # additions in a row, which lose at most 4e-6 of their sum


class Step(NamedTuple):
    rows: int
    """What is left of the length."""
    add: Callable[[Place, Place], object]
    """Adds the kernels that take the source to the dense (outer, rows, inner) array."""


class Fold:
    algorithm: ClassVar[str]
    _longest_last_row: ClassVar[int] = 1 << 15  # that one call of oneDNN's reduction finishes

    def __init__(self, program: Program, data_type: str) -> None:
        self.program, self.data_type, self.item = program, data_type, ITEM_BYTES[data_type]

    def add(self, outer: int, length: int, inner: int, source: Place, result: Place) -> None:
        """Dense (outer, length, inner) to dense (outer, inner)."""
        if length == 1:
            self._keep(1, outer * inner, source, 0, result, 0)
            return
        is_last = inner == 1 and outer <= Tuning.few_rows and length <= self._longest_last_row
        step = (is_last and self._by_reduction(outer, length)) or self._step(outer, length, inner)
        partial = result if step.rows == 1 else self.room(outer * step.rows * inner)
        step.add(source, partial)
        if step.rows > 1:
            self._of_partials().add(outer, step.rows, inner, partial, result)

    def copies(self, length: int, inner: int) -> bool:
        """Whether it may need scratch as large as its source."""
        return length * inner < Tuning.thin_slice

    def room(self, count: int) -> Place:
        return self.program.temporary(count * self.item)

    def _step(self, outer: int, length: int, inner: int) -> Step:
        raise NotImplementedError

    def _of_partials(self) -> Fold:
        return self

    def _keep(self, rows: int, count: int, source: Place, pitch: int, target: Place, target_pitch: int) -> None:
        """Let `count` elements of each row serve as partial results."""
        ends = Strided(source, (pitch, 1), self.data_type), Strided(target, (target_pitch, 1), self.data_type)
        self.program.copy((rows, count), *ends)

    def _by_reduction(self, outer: int, length: int) -> Step | None:
        """oneDNN's own reduction along the last axis, if it has a fast kernel."""
        src, dst = (self.program.desc((outer, size), None, self.data_type) for size in (length, 1))
        op = Reduction(algorithm=self.algorithm, src=src, dst=dst)
        return Step(1, functools.partial(self.program.add, op)) if self.program.is_jit(op) else None

    def _by_slices(self, outer: int, length: int, inner: int, odd: int, step: Step) -> Step:
        """`step` on each slice but for its last `odd` rows, which join the partial results as they are."""
        pitch, target_pitch = length * inner, (step.rows + odd) * inner

        def add(source: Place, target: Place) -> None:
            for index in range(outer):
                step.add(
                    source.after(index * pitch, self.data_type), target.after(index * target_pitch, self.data_type)
                )
            if odd:
                rest = source.after((length - odd) * inner, self.data_type)
                beside = target.after(step.rows * inner, self.data_type)
                self._keep(outer, odd * inner, rest, pitch, beside, target_pitch)

        return Step(step.rows + odd, add)

    def _joined(self, outer: int, length: int, inner: int, wide: int) -> Step | None:
        """Read several short rows as one of at most `wide` bytes, so that they fill vectors."""
        width = inner * self.item
        if width >= 64 or length * inner < Tuning.thin_slice:
            return None
        groups = [n for n in range(2, min(wide // width, length // 4) + 1) if n * width >= 28]
        # Odd rows need calls for each slice. oneDNN's reduction is nearly as fast on long rows of floats.
        if outer > 1 and (length * inner < Tuning.large_slice or (inner == 1 and self.data_type == "f32")):
            groups = [n for n in groups if length % n == 0]
        group = max(
            groups, key=lambda n: (n * width % self.program.tuning.vector_bytes == 0, length % n == 0, n), default=0
        )
        if not group or (
            group * width % self.program.tuning.vector_bytes and inner == 1 and length >= 4 * Tuning.thin_slice
        ):
            return None
        even = length % group == 0
        step = self._step(outer if even else 1, length // group, group * inner)
        step = step._replace(rows=step.rows * group)
        return step if even else self._by_slices(outer, length, inner, length % group, step)

    def _turned(self, outer: int, length: int, inner: int, band: int) -> Step:
        """Transpose thin slices, so that each `band` of them makes one wide slice."""

        def add(source: Place, target: Place) -> None:
            dims, turned = (outer // band, band, length, inner), self.room(outer * length * inner)
            src, dst = (self.program.desc(dims, layout, self.data_type) for layout in ("abcd", "acbd"))
            self.program.add(Reorder(src=src, dst=dst), source, turned)
            self.add(outer // band, length, band * inner, turned, target)

        return Step(1, add)

    def _turned_if_thin(self, outer: int, length: int, inner: int) -> Step | None:
        if outer == 1 or length * inner >= Tuning.thin_slice:
            return None
        return self._turned(
            outer, length, inner, divisor(outer, Tuning.thin_slice // 2, 2 * Tuning.thin_slice) or outer
        )


class Sum(Fold):
    """Products with ones, in runs short enough to stay accurate."""

    algorithm, _longest_last_row = "sum", 16 * _LONGEST_CHAIN

    def copies(self, length: int, inner: int) -> bool:
        return inner > 1 and super().copies(length, inner)

    def _step(self, outer: int, length: int, inner: int) -> Step:
        step = inner > 1 and (self._turned_if_thin(outer, length, inner) or self._joined(outer, length, inner, 256))
        if step:
            return step
        # Many dot products at once are each spread over vector lanes. A lone one is not.
        chain = LONGEST_DOT if inner == 1 and outer * length >= 64 * LONGEST_DOT else _LONGEST_CHAIN
        if length > chain:  # an even split keeps the tensors dense
            chain = divisor(length, chain // 4, chain) or chain
        whole, rest = divmod(length, chain)
        rows = whole + bool(rest)

        def add(source: Place, target: Place) -> None:
            for chains, size, first in [(whole, chain, 0), (1, rest, whole)]:
                if chains and size:
                    values, sums = source.after(first * chain * inner), target.after(first * inner)
                    self._multiply((outer, chains, size, inner), values, length, sums, rows)

        return Step(rows, add)

    def _multiply(self, dims: tuple[int, int, int, int], values: Place, length: int, sums: Place, rows: int) -> None:
        """Sum the third of `dims`. The slices of `values` have `length` rows, and those of `sums` have `rows`."""
        program, (outer, chains, size, inner) = self.program, dims
        if chains in (1, rows):  # evenly spaced
            batch: tuple[int, ...] = (outer * chains,)
            steps, sum_steps = [length // chains * inner, inner], [rows // chains * inner]
        else:
            batch, steps, sum_steps = (outer, chains), [length * inner, size * inner, inner], [rows * inner, inner]
        # That kernel starts afresh for each slice of narrow rows, and is then slower than the library's choice.
        prefer = program.tuning.thin_product if inner == 1 or inner >= Tuning.thin_slice else ""
        if inner == 1:
            ones = program.desc((1,) * (len(batch) - 1) + (size, 1))
            src, dst = program.strided((*batch, size), steps), program.strided((*batch, 1), (*sum_steps, 1))
            program.add(Matmul(src=src, weights=ones, dst=dst), values, ONES, sums, prefer=prefer)
        else:
            ones = program.desc((1,) * len(batch) + (1, size))
            weights = program.strided((*batch, size, inner), (*steps, 1))
            dst = program.strided((*batch, 1, inner), (*sum_steps, inner, 1))
            program.add(Matmul(src=ones, weights=weights, dst=dst), ONES, values, sums, prefer=prefer)


class SumOfSquares(Fold):
    """Along the last axis, a depthwise convolution of the source with itself. Else squares, and then their sum."""

    def copies(self, length: int, inner: int) -> bool:
        return True

    def _of_partials(self) -> Fold:
        return Sum(self.program, self.data_type)

    def _by_reduction(self, outer: int, length: int) -> Step | None:
        return None

    def _keep(self, rows: int, count: int, source: Place, pitch: int, target: Place, target_pitch: int) -> None:
        for row in range(rows):
            self.program.map("square", count, source.after(row * pitch), target.after(row * target_pitch))

    def _step(self, outer: int, length: int, inner: int) -> Step:
        for lanes in (16, 8) if inner == 1 and length >= 2 * Tuning.thin_slice else ():
            chain = divisor(length // lanes, _LONGEST_CHAIN // 4, _LONGEST_CHAIN) if length % lanes == 0 else 0
            if chain and (step := self._convolved(outer, length, lanes, chain)):
                return step
            odd = length % (lanes * _LONGEST_CHAIN)
            if length >= Tuning.large_slice and (step := self._convolved(1, length - odd, lanes, _LONGEST_CHAIN)):
                return self._by_slices(outer, length, 1, odd, step)
        return Step(length, lambda source, target: self._keep(1, outer * length * inner, source, 0, target, 0))

    def _convolved(self, outer: int, length: int, lanes: int, chain: int) -> Step | None:
        """Each lane of `chain` vectors is a channel, which is its own kernel."""
        describe, channels = self.program.desc, outer * length // chain
        op = ConvolutionForward(
            src=describe((1, channels, chain, 1), f"nChw{lanes}c"),
            weights=describe((channels, 1, 1, chain, 1), f"Goihw{lanes}g"),
            dst=describe((1, channels, 1, 1), f"nChw{lanes}c"),
        )
        if not self.program.is_jit(op):
            return None
        return Step(
            length // chain, lambda source, target: self.program.add(op, source, source, target, purpose="squares:")
        )


class Max(Fold):
    """Channels-last pooling."""

    algorithm = "max"

    def _step(self, outer: int, length: int, inner: int) -> Step:
        is_bytes = self.item == 1
        if (
            is_bytes
            and inner == 1
            and self.program.tuning.vector_bytes <= length < Tuning.thin_slice
            and (step := self._by_reduction(outer, length))
        ):
            return step  # bytes are slow to transpose
        wide = 128 if length * inner * self.item >= 1 << 14 else 64
        wide = (
            min(wide, math.lcm(inner, self.program.tuning.vector_bytes)) if is_bytes else wide
        )  # their kernel takes one vector at a time
        step = self._turned_if_thin(outer, length, inner) or self._joined(outer, length, inner, wide)
        if step := step or (self._by_reduction(outer, length) if inner == 1 else None):
            return step
        # The kernel walks down a narrow strip of all its rows, so wide rows are streams of their own.
        is_wide = inner * self.item > 1024
        rows = pieces(length, Tuning.streams if is_wide else 512)
        # The last axis is the kernel's tightest loop. For floats it is unrolled, so a long window goes before it.
        more = () if is_bytes and not is_wide else (1,)
        window, padding = (rows[0][1], *more), (rows[0][1] - rows[-1][1], *[0] * len(more))
        src = self.program.desc((outer, inner, length, *more), "nhwc" if more else "nwc", self.data_type)
        op = PoolingForward(algorithm="max", src=src, kernel=window, strides=window, padding_r=padding)
        return Step(len(rows), functools.partial(self.program.add, op))


class _Pairwise(Fold):
    """oneDNN's reduction along a long last axis. Else a binary kernel, which joins several parts of a slice at once."""

    def copies(self, length: int, inner: int) -> bool:
        return True

    def _step(self, outer: int, length: int, inner: int) -> Step:
        if inner == 1 and length >= Tuning.thin_slice:
            parts = Tuning.few_rows if outer == 1 else 1  # threads share out only whole rows
            if step := self._by_reduction(outer * parts, length // parts):
                return step if outer > 1 else self._by_slices(1, length, 1, length % parts, Step(parts, step.add))
        if outer > 1 and length * inner < Tuning.large_slice:
            return self._many_slices(outer, length, inner)
        parts = length if length <= Tuning.streams else divisor(length, 6, Tuning.streams) or Tuning.streams
        rows, odd = divmod(length, parts)

        def add(source: Place, target: Place) -> None:
            places = [source.after(index * rows * inner, self.data_type) for index in range(parts)]
            self.program.join(self.algorithm, rows * inner, places, target, self.data_type)

        return self._by_slices(outer, length, inner, odd, Step(rows, add))

    def _many_slices(self, outer: int, length: int, inner: int) -> Step:
        return self._turned(outer, length, inner, outer)


class Product(_Pairwise):
    algorithm = "mul"


class Min(_Pairwise):
    algorithm = "min"

    def _many_slices(self, outer: int, length: int, inner: int) -> Step:
        """There is no min pooling, so mirror the values, and mirror their maxima back."""
        beta = {"u8": 255.0, "s8": -1.0}.get(self.data_type, -0.0)
        mirror = functools.partial(self.program.map, "linear", alpha=-1.0, beta=beta, data_type=self.data_type)

        def add(source: Place, target: Place) -> None:
            mirrored = self.room(outer * length * inner)
            mirror(outer * length * inner, source, mirrored)
            Max(self.program, self.data_type).add(outer, length, inner, mirrored, target)
            mirror(outer * inner, target, target)

        return Step(1, add)
