"""`softmax` and `log_softmax`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_int
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.functional._operands import compute, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Program, Strided
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.ops.normalization import SoftmaxForward


def softmax(x: Any, axis: int = -1, *, out: Any = None, library: Library | None = None) -> Array:
    """`exp(x)` divided by its sum along `axis`. As in PyTorch, a row with NaN, +inf or only -inf becomes NaN.

    >>> dnnl.softmax(np.array([[0, 0, -np.inf]], np.float32)).tolist()
    [[0.5, 0.5, 0.0]]
    """
    return _softmax("accurate", x, axis, out, library)


def log_softmax(x: Any, axis: int = -1, *, out: Any = None, library: Library | None = None) -> Array:
    """The logarithm of `softmax`, computed so that very small probabilities keep their digits.

    >>> dnnl.log_softmax(np.array([0, -200], np.float32)).round().tolist()[1]
    -200.0
    """
    return _softmax("log", x, axis, out, library)


def _softmax(algorithm: str, x: Any, axis: int, out: Any, library: Library | None) -> Array:
    library, x = library_or_default(library), operand("x", x)
    order, rank = MemoryOrder.of(x), max(x.ndim, 1)
    axis = as_int("axis", axis, -rank, rank - 1) % rank
    position = order.axes.index(axis) if x.ndim else 0

    def fill(source: Array, result: Array) -> None:
        sizes = source.shape or (1,)
        dims = math.prod(sizes[:position]), sizes[position], math.prod(sizes[position + 1 :])
        if not _plan(library, algorithm, *dims).run(source, result):
            note_numpy("repair", "make rows with NaN or without a finite maximum NaN")
            np.copyto(result.reshape(dims), np.nan, where=~np.isfinite(source.reshape(dims).max(1, keepdims=True)))

    return compute(fill, x, x.shape, out, order, separable=_other_axes(x.ndim, axis))


@functools.cache
def _other_axes(rank: int, axis: int) -> set[int]:
    return {*range(rank)} - {axis}


@cached
def _plan(kernels: Kernels, algorithm: str, outer: int, length: int, inner: int) -> Program:
    """Along the middle axis of a dense (outer, length, inner) array."""
    program, size = Program(kernels, outer * length * inner), length * inner

    def op(*dims: int) -> SoftmaxForward:
        return SoftmaxForward(algorithm=algorithm, src=program.desc(dims[:2] if dims[2] == 1 else dims), axis=1)

    # Older builds are fast only along the last axis, so they get transposed tiles.
    is_direct, elements = inner == 1 or program.is_jit(op(outer, length, inner)), kernels.tuning.staged_bytes // 4
    for first, count in pieces(outer, elements // size):
        source, result = SOURCE.after(first * size), RESULT.after(first * size)
        program.probe(source, count * size)
        if is_direct:
            program.add(op(count, length, inner), source, result)
            continue
        for column, width in pieces(inner, elements // length, 16):
            with program.reusing_scratch():
                dims, steps = (count, length, width), (size, inner, 1)
                tile = Strided(program.temporary(4 * math.prod(dims)), (width * length, 1, length))
                program.copy(dims, Strided(source.after(column), steps), tile)
                program.add(op(count * width, length, 1), tile.place, tile.place)
                program.copy(dims, tile, Strided(result.after(column), steps))
    return program
