"""`activation`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._common.checks import as_choice
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.functional._operands import compute, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.memory_order import MemoryOrder
from dnnl_ffi.functional._plans.pieces import pieces
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Program
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.post_ops import Eltwise


class Activation(NamedTuple):
    steps: list[Eltwise]
    at_minus_infinity: float
    at_infinity: float = math.inf

    def repair(self, x: Array, result: Array) -> None:
        """Some kernels drop NaN, and some give NaN for an infinity."""
        note_numpy("repair", "put NaN and infinities back")
        result[np.isnan(x)] = np.nan
        result[x == -np.inf], result[x == np.inf] = self.at_minus_infinity, self.at_infinity


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_NEGATE = Eltwise("linear", -1)
_SOFTPLUS = [Eltwise("soft_relu", 1), Eltwise("relu")]  # the kernel's result can be just below 0
ACTIVATIONS = {
    "celu": Activation([Eltwise("elu", 1)], -1),
    "elu": Activation([Eltwise("elu", 1)], -1),
    "gelu": Activation([Eltwise("gelu_erf")], math.nan),
    "gelu_tanh": Activation([Eltwise("gelu_tanh")], math.nan),
    "hardsigmoid": Activation([Eltwise("linear", 1 / 6, 0.5), Eltwise("clip", 0, 1)], 0, 1),
    "hardswish": Activation([Eltwise("hardswish", 1 / 6, 0.5)], math.nan),
    "hardtanh": Activation([Eltwise("clip", -1, 1)], -1, 1),
    "leaky_relu": Activation([Eltwise("relu", 0.01)], -math.inf),
    "logsigmoid": Activation([_NEGATE, *_SOFTPLUS, _NEGATE], -math.inf, 0),
    "mish": Activation([Eltwise("mish")], math.nan),
    "relu": Activation([Eltwise("relu")], 0),
    "relu6": Activation([Eltwise("clip", 0, 6)], 0, 6),
    "selu": Activation([Eltwise("elu", _SELU_ALPHA), Eltwise("linear", _SELU_SCALE)], -_SELU_ALPHA * _SELU_SCALE),
    "sigmoid": Activation([Eltwise("logistic")], 0, 1),
    "silu": Activation([Eltwise("swish", 1)], math.nan),
    "softplus": Activation(_SOFTPLUS, 0),
    "tanh": Activation([Eltwise("tanh")], -1, 1),
}


def activation(x: Any, function: str, *, out: Any = None, library: Library | None = None) -> Array:
    """Apply the function that has this name in `torch.nn.functional`, with its default parameters.

    The names are `celu`, `elu`, `gelu`, `hardsigmoid`, `hardswish`, `hardtanh`, `leaky_relu`, `logsigmoid`, `mish`,
    `relu`, `relu6`, `selu`, `sigmoid`, `silu`, `softplus` and `tanh`. `gelu_tanh` is `gelu` with `approximate="tanh"`.

    >>> dnnl.activation(np.array([-2, 3, 9, np.nan], np.float32), "relu6").tolist()
    [0.0, 3.0, 6.0, nan]
    """
    library, x, function = library_or_default(library), operand("x", x), as_choice("function", function, ACTIVATIONS)

    def fill(source: Array, result: Array) -> None:
        if not _plan(library, function, source.size).run(source, result):
            ACTIVATIONS[function].repair(source, result)

    return compute(fill, x, x.shape, out, MemoryOrder.of(x), separable=range(x.ndim))


@cached
def _plan(kernels: Kernels, function: str, size: int) -> Program:
    program = Program(kernels, size)
    for first, count in pieces(size, kernels.tuning.staged_bytes // 4, 1024):
        source, result = SOURCE.after(first), RESULT.after(first)
        program.probe(source, count)
        for step in ACTIVATIONS[function].steps:
            program.map(step.algorithm, count, source, result, alpha=step.alpha, beta=step.beta)
            source = result
    return program
