"""The eltwise and binary algorithms, from the tables in oneDNN's developer guide. Post-ops use them too."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.shared.bounded import (
    FUNCTION_ULPS,
    ULP,
    Bounded,
    Operand,
    as_float32,
    bounded,
    if_positive,
)

_Formula = Callable[[Bounded, float, float], Operand]
USE_DST = "_use_dst_for_bwd"
_CUBIC = 0.044715
# The one bound that is measured, not derived. oneDNN's vector log is up to 5e-6 off near 1; its own tests allow 4e-5.
_LOG_ERROR = 2.0**-17
_TANH_SERIES_RANGE = 2.0**-8  # kernels switch to a series at 0.005 or 0.05, and so all use one below this


class _Activation(NamedTuple):
    """Functions of (x, alpha, beta). Where there is no derivative, the slope is the one that oneDNN documents."""

    forward: _Formula
    slope: _Formula | None = None
    slope_from_dst: _Formula | None = None


def exp(x: Bounded) -> Bounded:
    return x.approximate(np.exp)


def log(x: Bounded) -> Bounded:
    return x.approximate(np.log).widened(_LOG_ERROR)


def sqrt(x: Bounded) -> Bounded:
    return x.apply(np.sqrt).rounded()


def power(x: Bounded, exponent: float) -> Bounded:
    return x.approximate(lambda value: value**exponent)


def _tanh(x: Bounded) -> Bounded:
    """Kernels for Arm compute 1 - 2 / (1 + e²ˣ), which cancels for small x. They use a series only very near 0.

    Where it cancels, the quotient is near 1, with half the relative error of exp plus that of a sum and a division.
    For larger x this extra error fades, and the units that every function is allowed cover it.
    """
    result = x.approximate(np.tanh)
    cancelled = (FUNCTION_ULPS / 2 + 2) * ULP * (1 - np.abs(result.value))
    return result.widened(np.where(np.abs(x.value) >= _TANH_SERIES_RANGE, cancelled, 0))


def _logistic(x: Bounded) -> Bounded:
    return x.approximate(lambda value: np.exp(-np.logaddexp(0, -value)))


def _softplus(x: Bounded) -> Bounded:
    """log(1 + eˣ). To avoid overflow, kernels add a multiple of x to a logarithm, and so round at the size of x.

    Those of the Arm Compute Library follow the formula as it stands, and so have the error of a vector log.
    """
    rounding = 2 * ULP * (1 + np.abs(x.value))
    return x.approximate(lambda value: np.logaddexp(0, value)).widened(np.maximum(rounding, _LOG_ERROR))


def _erf(x: Array) -> Array:
    distinct, places = np.unique(x, return_inverse=True)  # NumPy has no erf, and test data repeats itself
    return np.fromiter(map(math.erf, distinct), float, len(distinct))[places].reshape(x.shape)


def _normal_cdf(x: Bounded) -> Bounded:
    # Kernels compute erf as 1 - erfc, so its absolute error stays the same however small erf is.
    return 0.5 * (1 + (x / math.sqrt(2)).approximate(_erf).widened(FUNCTION_ULPS * ULP))


def _gelu_tanh(x: Bounded) -> Bounded:
    return _tanh(math.sqrt(2 / math.pi) * (x + _CUBIC * x * x * x))


def _gelu_tanh_slope(x: Bounded, alpha: float, beta: float) -> Bounded:
    t = _gelu_tanh(x)
    return 0.5 * (1 + t) * (1 + x * (1 - t) * math.sqrt(2 / math.pi) * (1 + 3 * _CUBIC * x * x))


def _mish_slope(x: Bounded, alpha: float, beta: float) -> Bounded:
    t = _tanh(_softplus(x))
    return t + x * (1 - t * t) * _logistic(x)


def _clip(x: Bounded, low: float, high: float) -> Bounded:
    return x.apply(lambda value: np.clip(value, low, high))


def _clip_slope(x: Bounded, low: float, high: float) -> Bounded:
    return if_positive(x - high, 0, if_positive(x - low, 1, 0))


def _between(x: Bounded, low: float, high: float, inside: Operand = 1, above: float = 0) -> Bounded:
    return if_positive(x - low, if_positive(high - x, inside, above), 0)


def _relu_slope(x: Bounded, alpha: float, beta: float) -> Bounded:
    return if_positive(x, 1, alpha)


ACTIVATIONS = {
    "abs": _Activation(lambda x, a, b: x.apply(np.abs), lambda x, a, b: x.apply(np.sign)),
    "bounded_relu": _Activation(lambda x, a, b: _clip(x, 0, a), lambda x, a, b: _clip_slope(x, 0, a)),
    "clip": _Activation(_clip, _clip_slope),
    "clip_v2": _Activation(_clip, _between, _between),
    "elu": _Activation(
        lambda x, a, b: if_positive(x, x, a * (exp(x) - 1)),
        lambda x, a, b: if_positive(x, 1, a * exp(x)),
        lambda y, a, b: if_positive(y, 1, y + a),
    ),
    "exp": _Activation(lambda x, a, b: exp(x), lambda x, a, b: exp(x), lambda y, a, b: y),
    "gelu_erf": _Activation(
        lambda x, a, b: x * _normal_cdf(x),
        lambda x, a, b: _normal_cdf(x) + x * exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    ),
    "gelu_tanh": _Activation(lambda x, a, b: 0.5 * x * (1 + _gelu_tanh(x)), _gelu_tanh_slope),
    "hardsigmoid": _Activation(lambda x, a, b: _clip(a * x + b, 0, 1), lambda x, a, b: _between(a * x + b, 0, 1, a)),
    "hardswish": _Activation(
        lambda x, a, b: x * _clip(a * x + b, 0, 1), lambda x, a, b: _between(a * x + b, 0, 1, 2 * a * x + b, above=1)
    ),
    "linear": _Activation(lambda x, a, b: a * x + b, lambda x, a, b: a),
    "log": _Activation(lambda x, a, b: log(x), lambda x, a, b: 1 / x),
    "logistic": _Activation(
        lambda x, a, b: _logistic(x), lambda x, a, b: _logistic(x) * (1 - _logistic(x)), lambda y, a, b: y * (1 - y)
    ),
    "logsigmoid": _Activation(lambda x, a, b: -_softplus(-x), lambda x, a, b: _logistic(-x)),
    "mish": _Activation(lambda x, a, b: x * _tanh(_softplus(x)), _mish_slope),
    "pow": _Activation(lambda x, a, b: a * power(x, b), lambda x, a, b: a * power(x, b - 1) * b if b else 0),
    "relu": _Activation(lambda x, a, b: if_positive(x, x, a * x), _relu_slope, _relu_slope),
    "round": _Activation(lambda x, a, b: x.apply(np.rint)),
    "soft_relu": _Activation(lambda x, a, b: _softplus(a * x) / a, lambda x, a, b: _logistic(a * x)),
    "sqrt": _Activation(lambda x, a, b: sqrt(x), lambda x, a, b: 0.5 / sqrt(x), lambda y, a, b: 0.5 / y),
    "square": _Activation(lambda x, a, b: x * x, lambda x, a, b: 2 * x),
    "swish": _Activation(
        lambda x, a, b: x * _logistic(a * x), lambda x, a, b: _logistic(a * x) * (1 + a * x * (1 - _logistic(a * x)))
    ),
    "tanh": _Activation(lambda x, a, b: _tanh(x), lambda x, a, b: 1 - _tanh(x) * _tanh(x), lambda y, a, b: 1 - y * y),
}

BINARY: dict[str, Callable[[Bounded, Bounded], Bounded]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "max": lambda x, y: if_positive(x - y, x, y),
    "min": lambda x, y: if_positive(x - y, y, x),
    "gt": lambda x, y: if_positive(x - y, 1, 0),
    "lt": lambda x, y: if_positive(y - x, 1, 0),
    "ge": lambda x, y: if_positive(y - x, 0, 1),
    "le": lambda x, y: if_positive(x - y, 0, 1),
    "eq": lambda x, y: if_positive(x - y, 0, if_positive(y - x, 0, 1)),
    "ne": lambda x, y: if_positive(x - y, 1, if_positive(y - x, 1, 0)),
}


def eltwise(algorithm: str, x: Bounded, alpha: float, beta: float) -> Bounded:
    return bounded(_activation(algorithm).forward(x, *as_float32(np.array([alpha, beta])).tolist()))


def eltwise_slope(algorithm: str, data: Bounded, alpha: float, beta: float) -> Bounded:
    """The derivative, given src, or dst if the algorithm says so."""
    activation = _activation(algorithm)
    slope = activation.slope_from_dst if algorithm.endswith(USE_DST) else activation.slope
    if slope is None:
        raise ValueError(f"{algorithm} has no derivative")
    return bounded(slope(data, *as_float32(np.array([alpha, beta])).tolist()))


def binary(algorithm: str, x: Bounded, y: Bounded) -> Bounded:
    return BINARY[algorithm.removeprefix("binary_")](x, y)


def prelu(x: Bounded, weights: Operand) -> Bounded:
    return if_positive(x, x, x * weights)


def _activation(algorithm: str) -> _Activation:
    return ACTIVATIONS[algorithm.removeprefix("eltwise_").removesuffix(USE_DST)]
