"""Activation functions, alone or fused into a convolution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from acl_ffi._arguments import Array, as_array, as_choice, as_float
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.backend import TESTED_BUILDS, Choice
from acl_ffi._runtime.operator import Call, array_function
from acl_ffi._runtime.problem import Constants, Defect, Operand, Problem, Settings, operand, requantized
from acl_ffi._runtime.remedies import IN_FLOAT32, repairing
from acl_ffi._runtime.tensors import QuantizationInfo


class _Formula(NamedTuple):
    compute: Callable[[Array, float, float], Array]  # Of x, a and b.
    a: float | None = None  # The defaults. None if the function has no such parameter.
    b: float | None = None


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _normal_cdf(x: Array) -> Array:
    return np.fromiter(map(math.erfc, (-x / math.sqrt(2)).flat), np.float64, x.size).reshape(x.shape) / 2


_FORMULAS = {
    "relu": _Formula(lambda x, a, b: np.maximum(x, 0)),
    "bounded_relu": _Formula(lambda x, a, b: np.clip(x, 0, a), 6),
    "lu_bounded_relu": _Formula(lambda x, a, b: np.clip(x, b, a), 6, 0),
    "leaky_relu": _Formula(lambda x, a, b: np.where(x > 0, x, a * x), 0.01),
    "soft_relu": _Formula(lambda x, a, b: np.logaddexp(x, 0)),
    "elu": _Formula(lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)), 1),
    "logistic": _Formula(lambda x, a, b: _logistic(x)),
    "tanh": _Formula(lambda x, a, b: a * np.tanh(b * x), 1, 1),
    "hard_swish": _Formula(lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6),
    "swish": _Formula(lambda x, a, b: x * _logistic(a * x), 1),
    "gelu": _Formula(lambda x, a, b: x * _normal_cdf(x)),
    "abs": _Formula(lambda x, a, b: np.abs(x)),
    "square": _Formula(lambda x, a, b: x * x),
    "sqrt": _Formula(lambda x, a, b: np.sqrt(x)),
    "linear": _Formula(lambda x, a, b: a * x + b, 1, 0),
    "identity": _Formula(lambda x, a, b: x),
}
CLAMPS = "relu", "bounded_relu", "lu_bounded_relu"
_QUANTIZED = *CLAMPS, "leaky_relu", "logistic", "tanh", "hard_swish", "gelu"


@dataclass(frozen=True, init=False)
class ActivationLayerInfo:
    """An activation function with its parameters, in ACL's words. Where the defaults will do, its name is enough.

    Functions without parameters are "relu", "logistic", "soft_relu", "hard_swish", "gelu", "abs", "square", "sqrt"
    and "identity". The others, with their defaults, are:

    - "bounded_relu": min(a, max(0, x)), with a=6
    - "lu_bounded_relu": min(a, max(b, x)), with a=6 and b=0
    - "leaky_relu": a * x below 0, with a=0.01
    - "elu": a * (exp(x) - 1) below 0, with a=1
    - "tanh": a * tanh(b * x), with a=1 and b=1
    - "swish": x * logistic(a * x), with a=1
    - "linear": a * x + b, with a=1 and b=0

    >>> ActivationLayerInfo("lu_bounded_relu", a=1, b=-1)
    ActivationLayerInfo(function='lu_bounded_relu', a=1.0, b=-1.0)
    """

    function: str
    a: float | None
    b: float | None

    def __init__(self, function: str, a: float | None = None, b: float | None = None) -> None:
        vars(self)["function"] = function = as_choice("function", function, _FORMULAS)
        for name, given, default in ("a", a, _FORMULAS[function].a), ("b", b, _FORMULAS[function].b):
            if default is None and given is not None:
                raise ArgumentError(f"{function} has no parameter {name}; leave it out")
            vars(self)[name] = None if default is None else as_float(name, default if given is None else given)
        if function in CLAMPS and (self.a or 0) < (self.b or 0):
            raise ArgumentError(f"a is the upper bound of {function}, so it must be at least {self.b or 0}, not {a}")


def as_activation(name: str, value: object) -> ActivationLayerInfo:
    return value if isinstance(value, ActivationLayerInfo) else ActivationLayerInfo(as_choice(name, value, _FORMULAS))


def activation_settings(info: ActivationLayerInfo | None) -> Settings:
    return {"activation": info.function, "a": info.a or 0, "b": info.b or 0} if info else {"activation": ""}


def activated(info: ActivationLayerInfo | None, x: Array) -> Array:
    return _FORMULAS[info.function].compute(x, info.a or 0, info.b or 0) if info else x


@dataclass(frozen=True, kw_only=True)
class Activation(Problem):
    activation: ActivationLayerInfo

    function = "NEActivationLayer"

    def settings(self) -> Settings:
        return activation_settings(self.activation)

    def compute(self, src: Array, constants: Constants) -> Array:
        return activated(self.activation, src)

    def unsupported(self) -> str:
        name = self.activation.function
        if self.quantized and name not in _QUANTIZED:
            return f"8-bit {name}"
        if (fixed := _fixed_quantization(name, self.src)) and requantized(self.dst, "", fixed) != self.dst:
            return f"8-bit {name} with another dst_quantization than {fixed}"
        return ""

    def defects(self) -> Sequence[Defect[Activation]]:
        return DEFECTS


def _fixed_quantization(function: str, src: Operand) -> QuantizationInfo | None:
    """The one that ACL demands of the result, if any."""
    if not src.scales or function not in ("logistic", "tanh"):
        return None
    lowest = np.iinfo(src.dtype).min
    return QuantizationInfo(1 / 256, lowest) if function == "logistic" else QuantizationInfo(1 / 128, lowest + 128)


@array_function
def activation(
    x: object,
    function: ActivationLayerInfo | str,
    *,
    src_quantization: QuantizationInfo | None = None,
    dst_quantization: QuantizationInfo | None = None,
    backend: Choice = "auto",
    out: Array | None = None,
) -> Call:
    """Apply a function to each element, by ACL's `NEActivationLayer`.

    Args:
        x: Any shape, of float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED).
        function: One of the names that `ActivationLayerInfo` lists, or such an object.
        src_quantization: For 8-bit types; by default scale 1 and offset 0.
        dst_quantization: By default the source's. For "logistic" and "tanh", ACL fixes it so that the type's whole
            range stands for 0 to 1 and for -1 to 1.
        backend: "acl" or "numpy" insists on one. `acl_ffi.backend()` says what "auto" is.
        out: Where to write the result. It may be strided, or overlap `x`.

    >>> activation(np.float32([-1, 3, 9]), "bounded_relu")
    array([0., 3., 6.], dtype=float32)
    """
    x, info = as_array("x", x), as_activation("function", function)
    src = operand("x", x, "src_quantization", src_quantization)
    src = src.reshaped(math.prod(x.shape[:-1]), math.prod(x.shape[-1:]))
    if dst_quantization is None:
        dst_quantization = _fixed_quantization(info.function, src)
    dst = requantized(src, "dst_quantization", dst_quantization)
    return Call(Activation(src=src, dst=dst, activation=info), x, x.shape, backend, out)


def _is_float(problem: Activation, *functions: str) -> bool:
    return not problem.quantized and problem.activation.function in functions


F16_EXPONENTIALS: Defect[Any] = Defect(  # A convolution has it too.
    "f16-exponentials",
    ("25.02",),
    lambda p: p.src.data_type == "F16" and p.activation and p.activation.function in ("logistic", "soft_relu", "swish"),
    "in F16, the exponential in `logistic`, `soft_relu` and `swish` overflows above 11",
    IN_FLOAT32,
)
DEFECTS: tuple[Defect[Activation], ...] = (
    F16_EXPONENTIALS,
    Defect(
        "soft-relu-overflow",
        ("20.08",),
        lambda p: _is_float(p, "soft_relu"),
        "`soft_relu` overflows above 88",
        repairing(lambda p, x: x > 88),
    ),
    Defect(
        "activation-drops-nan",
        TESTED_BUILDS,
        lambda p: _is_float(p, *CLAMPS, "soft_relu"),
        "`soft_relu` turns NaN into a number, and so do the clamping functions after the last whole vector",
        repairing(lambda p, x: np.isnan(x)),
    ),
    Defect(
        "sqrt-at-extremes",
        ("20.08",),
        lambda p: _is_float(p, "sqrt"),
        "`sqrt` adds 1e-24 to its argument, and gives NaN for infinity",
        repairing(lambda p, x: (np.abs(x) < 1e-16) | (x == np.inf)),
    ),
    Defect(
        "tanh-near-zero",
        ("20.08",),
        lambda p: _is_float(p, "tanh"),
        "`tanh` loses its digits near 0, and gives 0 below 1e-8",
        repairing(lambda p, x: np.abs(x * (p.activation.b or 0)) < 2**-7),
    ),
    Defect(
        "requantized-bounds",
        ("20.08",),
        lambda p: p.requantizes and p.activation.function in ("bounded_relu", "lu_bounded_relu"),
        "the bounds of an 8-bit clamp are rounded to the source's steps, even if the result's are finer",
        IN_FLOAT32,
    ),
    Defect(
        "activation-extreme-scales",
        TESTED_BUILDS,
        lambda p: p.quantized and p.src.scales[0] > 4096 * p.dst.scales[0],
        "if the source's scale is many thousand times the result's, 8-bit results wrap around or end steps off",
        IN_FLOAT32,
    ),
)
