"""`interpolate`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import as_choice, per_axis
from dnnl_ffi._core.arrays import Array, aligned_bytes
from dnnl_ffi._core.fields import Ints
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._core.memory_desc import CHANNELS_LAST
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32, compute, images
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import Shape, pieces
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Program
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.ops.movement import ResamplingForward

_MODES = {"nearest": None, "linear": None, "bilinear": 2, "trilinear": 3}  # with the spatial axes that each implies
_MAX_SIZE = 2**22  # kernels compute positions in float32


def interpolate(x: Any, size: Ints, *, mode: str = "nearest", out: Any = None, library: Library | None = None) -> Array:
    """Resize the 1 to 3 spatial axes of `x`, which is (N, C, *spatial), to `size`, as PyTorch does.

    `mode` is `nearest` or `linear`, which is PyTorch's `linear`, `bilinear` or `trilinear` with `align_corners=False`.
    Those names work too. The result keeps the channels where `x` has them in memory.

    >>> dnnl.interpolate(np.array([[[0, 4]]], np.float32), 4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    library, x = library_or_default(library), images("x", x)
    sizes, order = per_axis("size", size, x.ndim - 2, 1, _MAX_SIZE), MemoryOrder.of_images(x)
    if _MODES[as_choice("mode", mode, _MODES)] not in (None, len(sizes)):
        raise ArgumentError(f"mode is {mode!r}, but x has {len(sizes)} spatial axes: use mode='linear'")
    if max(x.shape[2:]) > _MAX_SIZE:
        raise ArgumentError(f"x has shape {x.shape}, but a spatial axis may have at most {_MAX_SIZE} elements")

    def fill(source: Array, result: Array) -> None:
        resized = [(order.axes.index(axis), new) for axis, new in enumerate(sizes, 2) if new != x.shape[axis]]
        algorithm = "nearest" if mode == "nearest" or not resized else "linear"
        if algorithm == "nearest" and not all(map(_repeats_evenly, x.shape[2:], sizes)):
            note_numpy("copy", "pick the elements: oneDNN's nearest ones are not PyTorch's at this ratio")
            for axis, new in resized:
                source = source.take(_nearest(source.shape[axis], new), axis)
            result[...] = source
        elif not _plan(library, algorithm, order.for_caller(source).shape, sizes, not order.is_row_major).run(
            source, result
        ):
            _repair(source, result, resized)

    shape = x.shape[:2] + sizes
    if out is None and x.dtype == F32 and x.size:  # the x86 kernel would write any other result through a copy
        out = order.for_caller(aligned_bytes(4 * math.prod(shape)).view(F32).reshape(order.arrange(shape)))
    return compute(fill, x, shape, out, order, separable=(0, 1))


@cached
def _plan(kernels: Kernels, algorithm: str, shape: Shape, sizes: Shape, channels_last: bool) -> Program:
    program = Program(kernels, math.prod(shape))
    # Planes that lie one after another are all channels of one image to the kernel.
    units, width = (shape[0], shape[1]) if channels_last else (shape[0] * shape[1], 1)
    inputs, outputs = width * math.prod(shape[2:]), width * math.prod(sizes)
    for first, count in pieces(units, kernels.tuning.probed_bytes // (4 * max(inputs, outputs))):
        leading, layout = ((count, width), CHANNELS_LAST[len(shape)]) if channels_last else ((1, count), None)
        src, dst = program.desc(leading + shape[2:], layout), program.desc(leading + sizes, layout)
        if algorithm == "linear":
            program.probe(SOURCE.after(first * inputs), count * inputs)
        op = ResamplingForward(algorithm=algorithm, src=src, dst=dst)
        program.add(op, SOURCE.after(first * inputs), RESULT.after(first * outputs))
    return program


def _nearest(old: int, new: int) -> Array:
    """PyTorch rounds each position down, in float32. oneDNN takes the element whose centre is nearest."""
    return np.minimum((np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))).astype(np.intp), old - 1)


@functools.lru_cache
def _repeats_evenly(old: int, new: int) -> bool:
    """Whether PyTorch repeats each element equally often, which is when oneDNN agrees with it."""
    return new % old == 0 and new < 2**20 and np.array_equal(_nearest(old, new), np.arange(new) // (new // old))


def _repair(source: Array, result: Array, resized: list[tuple[int, int]]) -> None:
    """Where one of two neighbours has the weight 0, PyTorch and the kernels pass NaN and infinities on differently."""
    note_numpy("repair", "interpolate around NaN and infinities")
    with np.errstate(all="ignore"):
        for axis, new in resized:
            old = source.shape[axis]
            scale = np.float32(old) / np.float32(new)
            position = np.maximum(scale * (np.arange(new) + 0.5) - 0.5, 0).astype(np.float32)  # rounded once, as there
            low = position.astype(np.intp)
            weight = (position % 1).reshape(-1, *[1] * (source.ndim - 1 - axis))
            source = source.take(low, axis) * (1 - weight) + source.take(np.minimum(low + 1, old - 1), axis) * weight
    np.copyto(result, source, where=~(np.isfinite(source) & np.isfinite(result)))
