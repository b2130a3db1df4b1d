"""`layer_norm`."""

from __future__ import annotations

import math
from typing import Any

from dnnl_ffi._common.checks import as_float, as_ints
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.fields import Ints
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import compute, dense, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Program, extra
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.ops.normalization import LayerNormalizationForward

_FLAGS = {"weight": "use_scale", "bias": "use_shift"}


def layer_norm(
    x: Any,
    normalized_shape: Ints,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes of `x`, as in PyTorch.

    Those axes have `normalized_shape`, and so do `weight` and `bias`.

    >>> dnnl.layer_norm(np.array([[1, 3], [10, 50]], np.float32), 2).round(3).tolist()
    [[-1.0, 1.0], [-1.0, 1.0]]
    """
    library, x, eps = library_or_default(library), operand("x", x), as_float("eps", eps)
    shape = as_ints("normalized_shape", normalized_shape, 0)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ArgumentError(f"normalized_shape is {shape}, but must be the sizes of the last axes of x, {x.shape}")
    if eps < 0:
        raise ArgumentError(f"eps must be 0 or more, not {eps}")
    given = {name: operand(name, value) for name, value in [("weight", weight), ("bias", bias)] if value is not None}
    for name, array in given.items():
        if array.shape != shape:
            raise ArgumentError(f"{name} has shape {array.shape}, but must have normalized_shape, {shape}")

    def fill(source: Array, result: Array) -> None:
        length = math.prod(shape)
        _plan(library, source.size // length, length, eps, *given).run(source, result, *map(dense, given.values()))

    return compute(fill, x, x.shape, out, others=given.values(), separable=range(x.ndim - len(shape)))


@cached
def _plan(kernels: Kernels, rows: int, length: int, eps: float, *given: str) -> Program:
    program, flags = Program(kernels, rows * length), [_FLAGS[name] for name in given]
    for first, count in pieces(rows, Tuning.direct_bytes // (4 * length)):
        op = LayerNormalizationForward(src=program.desc((count, length)), epsilon=eps, flags=flags)
        program.add(op, SOURCE.after(first * length), *map(extra, range(len(given))), RESULT.after(first * length))
    return program
