"""The kernels of a `Linear` for one number of rows, and how any number is made up of a few such."""

from __future__ import annotations

import functools
from typing import Any

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi.functional._check import linear as sample_of
from dnnl_ffi.functional._check.samples import mark_unwritten
from dnnl_ffi.functional._plans.kernels import Kernel, Kernels
from dnnl_ffi.functional._plans.linear.weights import ZERO_POINT, Weights
from dnnl_ffi.functional._plans.program import PROBES, RESULT, SOURCE, Place, Program, extra
from dnnl_ffi.ops.elementwise import Binary
from dnnl_ffi.ops.reduction import Reduction
from dnnl_ffi.post_ops import Eltwise

_FEW_ROWS = 8
_TYPICAL_ROWS = 128  # the layout that a kernel chooses for so many rows serves any number
_PACKED, _OFFSETS, _SCALES, _BIAS = map(extra, range(4))


@functools.lru_cache(1024)
def row_pieces(rows: int, limit: int) -> list[tuple[int, int]]:
    """(start, count) of pieces that cover the rows. A count is up to 8, or a power of two up to `limit`.

    So a few plans serve every length. The last piece overlaps the one before if that wastes little.
    """
    found, start = [], 0
    while (rest := rows - start) > 0:
        below, above = 1 << rest.bit_length() - 1, 1 << (rest - 1).bit_length()
        if rest <= _FEW_ROWS:
            count = rest
        elif above <= min(rows, limit) and 4 * rest > 3 * above:
            start, count = rows - above, above
        else:
            count = min(below, 1 << limit.bit_length() - 1)
        found.append((start, count))
        start += count
    return found


def typical_kernel(kernels: Kernels, weights: Weights) -> Kernel:
    return kernels.require(*weights.product(_TYPICAL_ROWS), harmless=weights.harmless)


class LinearPlan(Program):
    """Runs on (x, y), whose type is `ends`. It returns False if x may hold NaN or an infinity and that matters."""

    def __init__(self, kernels: Kernels, weights: Weights, rows: int, ends: str, fused: tuple[Eltwise, ...]) -> None:
        super().__init__(kernels, rows * weights.inputs)
        self._weights, self._rows, self._ends, self._fused = weights, rows, ends, fused
        self.harmless = weights.harmless
        layout = typical_kernel(kernels, weights).desc.inputs["weights"]
        self._constants = weights.packed(layout).bytes, weights.offsets, weights.scales, weights.bias
        is_int8, count = weights.precision.data == "u8", rows * weights.inputs
        if fused or is_int8:
            self.probe(self._converted(count, ends, "f32"), count)
        source, factors = self._quantized() if is_int8 else (self._converted(count, ends, weights.precision.data), None)
        op, attributes = weights.product(rows, layout, ends, fused)
        places = source, _PACKED, _OFFSETS, *[_SCALES] * bool(weights.precision.steps), RESULT
        self.add(op, *places, attributes=attributes, serial=False)
        if factors:
            self._finish(factors)

    def _converted(self, count: int, given: str, wanted: str) -> Place:
        if given == wanted:
            return SOURCE
        target = self.temporary(4 * count)
        self.add(Reorder(src=self.desc((count,), None, given), dst=self.desc((count,), None, wanted)), SOURCE, target)
        return target

    def _quantized(self) -> tuple[Place, Place]:
        """x in 8 bits, and the largest magnitude in each row, which becomes the largest integer."""
        rows, inputs = self._rows, self._weights.inputs
        magnitudes, largest, quantized = map(self.temporary, (4 * rows * inputs, 4 * rows, rows * inputs))
        # With the leading 1, the binary kernels are the fast ones.
        x, column = self.desc((1, rows, inputs)), self.desc((1, rows, 1))
        self.map("abs", rows * inputs, SOURCE, magnitudes)
        if inputs > 1:
            self.add(Reduction(algorithm="max", src=x, dst=column), magnitudes, largest)
        else:
            largest = magnitudes
        divide = Binary(algorithm="div", src0=x, src1=column, dst=self.desc(x.dims, None, "u8"))
        to_integers = Attributes(post_ops=[Eltwise("linear", sample_of.DATA_STEPS, ZERO_POINT)])
        self.add(divide, SOURCE, largest, quantized, attributes=to_integers)
        return quantized, largest

    def _finish(self, factors: Place) -> None:
        """Scale each row back, and then add the bias. As post-ops of the product, these would need a slow kernel."""
        rows, outputs = self._rows, self._weights.outputs
        y = self.desc((1, rows, outputs))
        self.add(Binary(algorithm="mul", src0=y, src1=self.desc((1, rows, 1)), dst=y), RESULT, factors, RESULT)
        y = self.desc((rows, outputs))
        add = Binary(algorithm="add", src0=y, src1=self.desc((1, outputs)), dst=y)
        self.add(add, RESULT, _BIAS, RESULT, attributes=Attributes(post_ops=self._fused))

    def run(self, source: Array, result: Array, *extras: Array, call: Any = None) -> bool:
        return super().run(source, result, *self._constants, call=call)

    def check(self, source: Array, result: Array, *extras: Array) -> tuple[bool, bool]:
        weights = self._weights
        sample = sample_of.layer(source, weights.checked_rows, weights.bias, weights.precision.data, self._fused)
        mark_unwritten(result, sample.points)
        is_finite, probes_are_proved = super().check(source, result)
        return is_finite, sample.check(result) and probes_are_proved

    def _is_checked_alone(self, places: tuple[Place, ...]) -> bool:
        return places[-1].buffer == PROBES.buffer
