"""Samples of the kernels for activations, softmax, layer normalization and resampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dnnl_ffi._core import problems
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._check.samples import EPSILON, LARGEST, SMALLEST, Sample, gather, sample_points, spread

_POLYNOMIAL_ERROR = 2.0**-14  # kernels approximate exp, log, tanh and erf by polynomials
_POW_ERROR = 2.0**-13  # pow is exp(p · log x), which magnifies the error of its f32 logarithm by up to 88

# Functions of (x, alpha, beta).
_ROUNDED: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": np.clip,
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "linear": lambda x, a, b: a * x + b,
    "pow": lambda x, a, b: a * x**b,
    "relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "square": lambda x, a, b: x * x,
}
_APPROXIMATED: dict[str, Callable[[Array, float, float], Array]] = {
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "gelu_erf": lambda x, a, b: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x, a, b: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "tanh": lambda x, a, b: np.tanh(x),
}


def eltwise_values(algorithm: str, alpha: float, beta: float, x: Array) -> tuple[Array, Array]:
    """The function's values, and how far a right kernel's may be from them."""
    name = algorithm.removeprefix("eltwise_")
    values = (_ROUNDED | _APPROXIMATED)[name](x, alpha, beta)
    if name in _APPROXIMATED:
        error = _POLYNOMIAL_ERROR * (1 + np.abs(values)) + 8 * EPSILON * np.abs(x)
    else:  # linear and hardswish add beta, which may cancel
        terms = np.abs(values) + np.abs(beta if name == "linear" else x if name == "hardswish" else 0)
        error = (_POW_ERROR if name == "pow" else 2 * EPSILON) * terms + SMALLEST
    is_ordinary = (np.abs(values) < LARGEST) & (np.abs(x) < LARGEST) & ((x == 0) | (np.abs(x) > SMALLEST))
    return values, np.where(is_ordinary, error, np.inf)


def eltwise(problem: problems.Eltwise, result: Array, src: Array) -> Sample:
    points = sample_points(result.shape)
    x = src[points].astype(np.float64)
    return Sample(points, *eltwise_values(problem.algorithm, problem.alpha, problem.beta, x))


def softmax(problem: problems.Softmax, result: Array, src: Array) -> Sample:
    """Along axis 1. Rows without a finite maximum are repaired later."""
    points = sample_points(result.shape, src.shape[1])
    rows = np.moveaxis(src, 1, -1)[(points[0], *points[2:])].astype(np.float64)
    top = rows.max(1)
    below = src[points] - top
    values = below - np.log(np.exp(rows - top[:, None]).sum(1))
    error = _POLYNOMIAL_ERROR + EPSILON * (src.shape[1] / 2 + 4 * np.abs(below))  # of the logarithm
    if problem.algorithm != "softmax_log":
        values, error = np.exp(values), np.exp(values) * np.expm1(np.minimum(error, 1)) + 16 * SMALLEST
    else:
        error = error + EPSILON * np.abs(top)
    return Sample(points, values, np.where(np.isfinite(top) & (np.abs(values) < LARGEST), error, np.inf))


def layer_normalization(problem: problems.LayerNormalization, result: Array, src: Array, *factors: Array) -> Sample:
    points = row, column = sample_points(result.shape, src.shape[1])
    scale = factors[0][column] if "use_scale" in problem.flags else 1
    shift = factors[-1][column] if "use_shift" in problem.flags else 0
    rows = src[row].astype(np.float64)
    deviation, magnitude = np.sqrt(rows.var(1) + problem.epsilon), np.abs(rows).mean(1)
    normal = (src[points] - rows.mean(1)) / deviation
    relative = (src.shape[1] + 32) * EPSILON / 2  # of any sum over a row
    drift = relative * magnitude / deviation  # the most that rounding moves the mean, in deviations
    error = np.abs(scale) * (drift + np.abs(normal) * (relative + drift**2)) + EPSILON * np.abs(shift) + SMALLEST
    has_squares = (magnitude * src.shape[1] < math.sqrt(LARGEST)) & (deviation > math.sqrt(SMALLEST / EPSILON))
    return Sample(points, normal * scale + shift, np.where(has_squares, error, np.inf))


def resampling(problem: problems.Resampling, result: Array, src: Array) -> Sample:
    points = image, channel, *outputs = sample_points(result.shape)
    axes = list(zip(src.shape[2:], result.shape[2:], outputs, strict=True))
    centres = [(output + 0.5) * old / new for old, new, output in axes]
    if problem.algorithm == "resampling_nearest":
        values = src[(image, channel, *(centre.astype(np.intp) for centre in centres))].astype(np.float64)
        return Sample(points, values, SMALLEST)
    # A kernel's position is rounded, and may so fall between the next two elements on either side.
    positions = [np.clip(centre - 0.5, 0, old - 1)[:, None] for centre, (old, _, _) in zip(centres, axes, strict=True)]
    around = [position.astype(np.intp) + np.arange(-1, 3) for position in positions]
    shares = [np.maximum(1 - np.abs(near - position), 0) for near, position in zip(around, positions, strict=True)]
    block = gather(src, [image, channel, *around])[0].reshape(len(image), -1).astype(np.float64)
    weights = functools.reduce(np.multiply, spread(shares)).reshape(block.shape)
    largest = np.abs(block).max(1)
    error = 4 * EPSILON * (sum(src.shape[2:]) + 8) * largest + SMALLEST
    return Sample(points, (block * weights).sum(1), np.where(largest < LARGEST, error, np.inf))
