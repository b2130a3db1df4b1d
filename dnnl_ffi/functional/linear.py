"""`Linear`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dnnl_ffi._abi.symbols import needs_newer
from dnnl_ffi._common.checks import as_choice, as_int
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._native.locate import HOW_TO_GET_A_NEWER_BUILD
from dnnl_ffi.errors import ArgumentError, UnimplementedError
from dnnl_ffi.functional._operands import F32, compute, is_bf16, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.linear.plan import LinearPlan, row_pieces, typical_kernel
from dnnl_ffi.functional._plans.linear.weights import PRECISIONS, Weights
from dnnl_ffi.functional._plans.matmul import computes_bf16
from dnnl_ffi.functional._plans.pieces import SLAB_ELEMENTS
from dnnl_ffi.functional.activation import ACTIVATIONS
from dnnl_ffi.functional.activation import activation as activate
from dnnl_ffi.functional.plan import note_numpy

_GROUP_SIZE = 32
_MAX_INT8_INPUTS = 65536  # a sum of more products may overflow 32 bits


class Linear:
    """`activation(x @ weight.T + bias)`, with `weight` packed once for its kernel. Call it on x, (..., inputs).

    As in `torch.nn.Linear`, `weight` is (outputs, inputs) and `bias` (outputs,). The layer keeps copies. `activation`
    is one of the names that `dnnl_ffi.activation` takes. `precision` is one of these:

    - `f32`.
    - `bf16`: x and the weights are rounded to bfloat16, and their products are added in float32.
    - `int8`: the weights get a scale for each output, and x gets one for each row, anew in each call.
    - `w8` and `w4`: only the weights have 8 or 4 bits, with a scale for each `group_size` inputs, by default 32.

    A precision that the build or the CPU has no fast kernel for raises `UnimplementedError`.

    >>> layer = dnnl.Linear(np.array([[1, 2], [-1, -2]], np.float32), activation="relu")
    >>> layer(np.array([[10, 1]], np.float32)).tolist()
    [[12.0, 0.0]]
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        activation: str | None = None,
        precision: str = "f32",
        group_size: int | None = None,
        library: Library | None = None,
    ) -> None:
        library, weight = library_or_default(library), operand("weight", weight)
        if weight.ndim != 2 or not 0 < weight.size < 2**31:
            raise ArgumentError(
                f"weight has shape {weight.shape}, but must be (outputs, inputs), of 1 to 2**31 elements"
            )
        bias = np.zeros(len(weight), F32) if bias is None else operand("bias", bias)
        if bias.shape != weight.shape[:1]:
            raise ArgumentError(f"bias has shape {bias.shape}, but weight {weight.shape} needs {weight.shape[:1]}")
        self._activation = None if activation is None else as_choice("activation", activation, ACTIVATIONS)
        self._precision = as_choice("precision", precision, PRECISIONS)
        weights = self._weights = _rounded(library, weight, bias, precision, group_size)
        kernel = typical_kernel(Kernels(library), weights)
        if kernel.is_reference and precision != "f32":
            groups = f" in groups of {weights.group}, which are best a multiple of 32" * bool(group_size)
            raise UnimplementedError(
                f"oneDNN {library.version} on {library.isa} has no fast kernel for precision={precision!r}{groups}: "
                f"use precision='f32', or a current build on x86-64. {HOW_TO_GET_A_NEWER_BUILD}"
            )
        weights.packed(kernel.desc.inputs["weights"])
        self._plans = cached(functools.partial(_plan, weights))
        self._most_rows = max(SLAB_ELEMENTS // sum(weight.shape), 256)
        # An activation's kernel may turn NaN into a number, so it is fused only while everything is finite.
        self._fused = tuple(ACTIVATIONS[activation].steps) if activation and weights.is_finite else ()

    def __call__(self, x: Any, *, out: Any = None) -> Array:
        """The result is (..., outputs), and has x's type. Any number of threads may call one layer."""
        x, weights = operand("x", x), self._weights
        if x.shape[-1:] != (weights.inputs,):
            raise ArgumentError(f"x has shape {x.shape}, but its last axis must have the {weights.inputs} inputs")
        dtype = x.dtype if self._precision == "bf16" and is_bf16(x) else F32
        shape = (*x.shape[:-1], weights.outputs)
        return compute(self._fill, x, shape, out, dtype=dtype, separable=range(x.ndim - 1))

    def _fill(self, source: Array, result: Array) -> None:
        library, ends = self._weights.library, "f32" if source.dtype == F32 else "bf16"
        source, result = source.reshape(-1, source.shape[-1]), result.reshape(-1, result.shape[-1])
        for start, count in row_pieces(len(source), self._most_rows):
            x, y = source[start : start + count], result[start : start + count]
            if self._plans(library, count, ends, self._fused).run(x, y) and (self._fused or not self._activation):
                continue
            if self._fused:
                self._plans(library, count, ends, ()).run(x, y)
            if self._precision == "int8":
                note_numpy("repair", "make the rows with NaN or an infinity NaN")
                y[~np.isfinite(x).all(1)] = np.nan
            if self._activation:
                activate(y, self._activation, out=y, library=library)

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Linear cannot be pickled or copied, since it is packed for one CPU: store its weight instead"
        )

    def __repr__(self) -> str:
        weights, activation = self._weights, f", then {self._activation}" if self._activation else ""
        return f"<Linear from {weights.inputs} to {weights.outputs} in {self._precision}{activation}>"


def _plan(weights: Weights, kernels: Kernels, *settings: Any) -> LinearPlan:
    return LinearPlan(kernels, weights, *settings)


def _rounded(library: Library, weight: Array, bias: Array, name: str, group_size: int | None) -> Weights:
    """Refuse what this precision cannot do, and round the weights to it."""
    precision, group = PRECISIONS[name], weight.shape[1]
    if precision.is_weight_only:
        group = _GROUP_SIZE if group_size is None else as_int("group_size", group_size, 1)
        if weight.shape[1] % group:
            raise ArgumentError(f"group_size is {group}, but must divide the {weight.shape[1]} inputs of weight")
        if library.version < (3, 5):
            raise needs_newer(f"precision={name!r}", (3, 5), library.version)
    elif group_size is not None:
        raise ArgumentError(f"group_size is only for the precisions 'w8' and 'w4', not {name!r}: leave it out")
    if name == "bf16" and not computes_bf16(library):
        raise UnimplementedError(
            f"oneDNN {library.version} has no fast kernel for precision='bf16' on {library.isa}: use 'f32' or 'int8', "
            "or oneDNN 3.x on a CPU with bfloat16 instructions, such as Zen 4 or Sapphire Rapids"
        )
    if name == "int8" and group > _MAX_INT8_INPUTS:
        raise ArgumentError(f"weight has {group} inputs, but precision='int8' takes up to {_MAX_INT8_INPUTS}: use 'w8'")
    weight = np.ascontiguousarray(weight, F32)
    if precision.steps and not np.isfinite(weight).all():
        raise ArgumentError(f"weight has NaN or an infinity, which precision={name!r} cannot hold: use 'f32'")
    return Weights(library, weight, np.array(bias, F32), precision, group)
