"""A product of dense matrices: one kernel, or for a long inner axis one call for each stretch of it."""

from __future__ import annotations

import functools
import itertools
import math
import string
from typing import Any

from dnnl_ffi._core.arrays import Array, pointer
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._plans.checked import DensePlan
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pieces import Shape, pieces, stretch_of_sum
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Program, extra
from dnnl_ffi.ops.linear import Matmul

_MAX_BATCH_AXES = 10


@functools.cache
def computes_bf16(library: Library) -> bool:
    """Whether products run on bfloat16 instructions. Other kernels only emulate them, more slowly than float32."""
    matrix = MemoryDesc((128, 128), "bf16", library=library)
    kernel = Kernels(library).find(Matmul(src=matrix, weights=matrix, dst=matrix))
    return kernel is not None and kernel.name.implementation.startswith("brg")


def batch_pairs(a: Shape, b: Shape) -> list[tuple[int, int]]:
    """a's and b's size along each leading axis of the result."""
    return list(itertools.zip_longest(a[-3::-1], b[-3::-1], fillvalue=1))[::-1]


class MatmulPlan(DensePlan):
    """Runs on (a, result, b). An operand that is transposed is stored with its last two axes swapped.

    All three have `data_type`. Only f32 may have so long an inner axis that it is cut into stretches.
    """

    def __init__(
        self, kernels: Kernels, data_type: str, a: Shape, a_is_transposed: bool, b: Shape, b_is_transposed: bool
    ) -> None:
        rows, inner, columns = math.prod(a[-2:-1]), a[-1], math.prod(b[1:][-1:])
        # Neighbouring axes that broadcast in the same way are one axis.
        pairs = [pair for pair in batch_pairs(a, b) if pair != (1, 1)]
        runs = [zip(*run, strict=True) for _, run in itertools.groupby(pairs, lambda p: (p[0] == 1, p[1] == 1))]
        batch = [(math.prod(lefts), math.prod(rights)) for lefts, rights in runs]
        if batch and batch[-1][1] == 1 and not a_is_transposed:  # matrices that meet the same b are one tall matrix
            rows *= batch.pop()[0]
        if len(batch) > _MAX_BATCH_AXES:
            raise ArgumentError(f"a {a} and b {b} broadcast in over {_MAX_BATCH_AXES} ways: use np.broadcast_to on one")

        def describe(side: int, matrix: Shape, is_transposed: bool) -> MemoryDesc:
            tag = string.ascii_lowercase[: len(batch) + 2]
            tag = tag[:-2] + tag[:-3:-1] if is_transposed else tag
            return MemoryDesc((*(pair[side] for pair in batch), *matrix), data_type, tag, library=kernels.library)

        src, weights = describe(0, (rows, inner), a_is_transposed), describe(1, (inner, columns), b_is_transposed)
        program = Program(kernels, math.prod(a) * columns)
        stretches = pieces(inner, stretch_of_sum(inner))
        # Each stretch starts from zero. With a sum post-op, kernels would go on adding to the earlier total.
        dst = program.desc((*map(max, batch), rows, columns), None, data_type)
        count = math.prod(dst.dims)
        prefer = kernels.tuning.thin_product if data_type == "f32" and 1 in (rows, columns) else ""
        partial = program.temporary(4 * count) if len(stretches) > 1 else RESULT
        for start, length in stretches:
            op = Matmul(src=_stretch(src, -1, length), weights=_stretch(weights, -2, length), dst=dst)
            places = SOURCE.after(start * src.strides[-1]), extra(0).after(start * weights.strides[-2])
            self._kernel = program.add(op, *places, partial if start else RESULT, serial=False, prefer=prefer)
            if start:
                program.join("add", count, [RESULT, partial], RESULT)
        self.run, self.check = program.run if len(stretches) > 1 else self._run_one, program.check

    def _run_one(self, a: Array, result: Array, b: Array) -> Any:
        """This spares small products the microseconds that a program takes."""
        self._kernel(pointer(a), pointer(b), pointer(result))


def _stretch(desc: MemoryDesc, axis: int, length: int) -> MemoryDesc:
    dims = list(desc.dims)
    dims[axis] = length
    return desc if length == desc.dims[axis] else desc._like(desc.strides, dims=dims)
