"""What ACL's operators compute: the references of oneDNN's families, with ACL's arguments and quantization."""

import math
from collections.abc import Sequence

import numpy as np

from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.acl_operators.cases import Trial, quantization
from dnnl_ffi.conformance.families.convolution.reference import Correlation
from dnnl_ffi.conformance.families.family import EPSILON, EPSILON_16_BIT, INT8, Allowance, Arrays, Expected, Outputs
from dnnl_ffi.conformance.families.pooling.reference import Windows
from dnnl_ffi.conformance.families.shared import formulas
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, Contraction, as_float32, sum_of_products
from dnnl_ffi.conformance.families.shared.weighted import winograd_error
from dnnl_ffi.conformance.families.shared.windows import axis_taps
from dnnl_ffi.conformance.families.softmax.reference import softmax

_REASON = "each step of the formula may round in the tensor's type, and exp, tanh and erf may be 8 units off"
_ONE_STEP = "an 8-bit result may be either of the two nearest elements, since ACL rounds twice or truncates"
_INFINITY_TIMES_ZERO = "a function that multiplies x by a gate gives NaN for -inf, as its formula does"
_HUGE = 1e300  # Formulas give it the same result as infinity in float32, but a finite error bound.


def _scale_and_offset(case: Case, role: str) -> tuple[Array, int]:
    scales, offset = quantization(case, role) or (role == "dst" and quantization(case, "src")) or ([1], 0)
    return as_float32(np.array(scales)), offset


def _real(case: Case, inputs: Arrays) -> Bounded:
    scale, offset = _scale_and_offset(case, "src")
    return Bounded(inputs["src"] - offset) * scale if _type(case) in INT8 else Bounded(inputs["src"])


def _type(case: Case) -> str:
    return case.tensors["src"].data_type


def _expect(case: Case, result: Bounded, fixed: tuple[float, int] | None = None) -> Outputs:
    """`fixed` is the result's quantization as uint8, if ACL fixes it."""
    if _type(case) in INT8:
        scale, offset = (fixed[0], fixed[1] - 128 * (_type(case) == "s8")) if fixed else _scale_and_offset(case, "dst")
        result = (result / scale + offset).widened(0.5)
    error = np.nan_to_num(np.broadcast_to(result.error, result.value.shape), posinf=0)
    if _type(case) == "f16":  # ACL's F16 kernels compute in F16, where no rounding is finer than the least denormal
        error = error * EPSILON_16_BIT["f16"] / EPSILON + np.where(error, 2.0**-24, 0)
    return {"dst": Expected(result.value, error, _ONE_STEP if _type(case) in INT8 else _REASON)}


def _activated(x: Bounded, name: str, a: float = 0, b: float = 0) -> Bounded:
    if name == "tanh":
        return formulas.eltwise("tanh", x * as_float32(b), 0, 0) * as_float32(a)
    algorithm, alpha, beta = {
        "relu": ("clip", 0, np.inf),
        "lu_bounded_relu": ("clip", b, a),
        "identity": ("clip", -np.inf, np.inf),
        "leaky_relu": ("relu", a, 0),
        "soft_relu": ("soft_relu", 1, 0),
        "hard_swish": ("hardswish", 1 / 6, 0.5),
        "gelu": ("gelu_erf", 0, 0),
    }.get(name, (name, a, b))
    return formulas.eltwise(algorithm, x, alpha, beta)


def activation(trial: Trial, inputs: Arrays) -> Outputs:
    case, name = trial.case, trial.case.settings["algorithm"]
    x = _real(case, {"src": np.clip(inputs["src"], -_HUGE, _HUGE)})
    fixed = {"logistic": (1 / 256, 0), "tanh": (1 / 128, 128)}.get(name)
    expected = _expect(case, _activated(x, name, *case.settings.get("parameters", ())), fixed)["dst"]
    undefined = (inputs["src"] == -np.inf) & (name in ("gelu", "swish", "hard_swish"))
    return {"dst": expected._replace(allowances=[Allowance(_INFINITY_TIMES_ZERO, undefined, np.nan)])}


def _product(trial: Trial, inputs: Arrays, contract: Contraction, terms: int, beta: float = 1) -> Bounded:
    """The real value of `alpha * contract(src, weights) + beta * bias`. Its last axis is the weights' channel."""
    case = trial.case
    (src_scale, src_offset), (scales, offset) = (_scale_and_offset(case, role) for role in ("src", "weights"))
    src, weights, bias = inputs["src"] - src_offset, inputs["weights"] - offset, beta * inputs.get("bias", np.zeros(()))
    if _type(case) in INT8:  # the sums are exact in int32
        return Bounded(contract(src, weights) + bias) * src_scale * scales
    result = sum_of_products(contract, src, weights, terms, scaled=_type(case) == "f16")
    if trial.method in ("WINOGRAD", "FFT"):  # both transform the data, and so mix its roundings
        result = result.widened(winograd_error(src, weights, terms))
    if np.any(result.error):  # a kernel may start its sum from the bias, and round it with every term
        result = result.widened(terms * ULP / 2 * np.abs(bias))
    return result * float(case.settings.get("alpha", 1)) + Bounded(bias).rounded()


def gemm(trial: Trial, inputs: Arrays) -> Outputs:
    case = trial.case
    if _type(case) in INT8 and not quantization(case, "dst"):
        a, b = (inputs[role] - _scale_and_offset(case, role)[1] for role in ("src", "weights"))
        return {"dst": Expected(a @ b)}
    return _expect(case, _product(trial, inputs, np.matmul, len(inputs["weights"]), case.settings.get("beta", 1)))


def _geometry(case: Case, rank: int) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """The strides, and the padding before and after, with the width last."""
    pad = case.settings.get("pad", [0] * 2 * rank)
    return case.settings.get("stride", [1] * rank)[::-1], pad[::2][::-1], pad[1::2][::-1]


def convolution(trial: Trial, inputs: Arrays) -> Outputs:
    case = trial.case
    channels_first = case.settings.get("layout", "NCHW") == "NCHW"
    if not channels_first:
        inputs = inputs | {role: np.moveaxis(inputs[role], -1, 1) for role in ("src", "weights")}
    (batch, channels, *sizes), (filters, depth, *kernel) = inputs["src"].shape, inputs["weights"].shape
    grouped = channels // depth, filters * depth // channels, depth, *kernel
    (strides, before, after), gaps = _geometry(case, 2), np.array(case.settings.get("dilation", (1, 1))[::-1])
    outputs = (np.add(sizes, before) + after - (np.array(kernel) - 1) * gaps - 1) // strides + 1
    correlation = Correlation(inputs["src"].shape, grouped, (batch, filters, *outputs), strides, [*gaps - 1], before)

    def contract(x: Array, w: Array) -> Array:
        return np.moveaxis(correlation.forward(x, w.reshape(grouped)), 1, -1)

    result = _product(trial, inputs, contract, depth * math.prod(kernel))
    result = _activated(result, *case.settings.get("activation", ["identity"]))
    return _expect(case, result.rearranged(lambda y: np.moveaxis(y, -1, 1)) if channels_first else result)


def pool3d(trial: Trial, inputs: Arrays) -> Outputs:
    case, settings = trial.case, trial.case.settings
    x, axes, counts = _real(case, {"src": np.moveaxis(inputs["src"], -1, 1)}), [], []
    geometry = zip(x.value.shape[2:], settings["pool_size"][::-1], *_geometry(case, 3), strict=True)
    for size, kernel, stride, before, after in geometry:
        rounded = math.ceil if settings.get("rounding") == "ceil" else math.floor
        outputs = rounded((before + size + after - kernel) / stride) + 1
        axes.append(axis_taps(size, outputs, kernel, stride, 0, before))
        with_padding = axis_taps(before + size + after, outputs, kernel, stride, 0, 0)
        counts.append(np.zeros(outputs))
        for tap in axes[-1] if settings.get("exclude_padding", True) else with_padding:
            counts[-1][tap.outputs] += 1
    windows = Windows(axes, counts)
    if settings["algorithm"] == "max":
        result = Bounded(windows.fold(x.value, np.maximum, -np.inf))
    else:
        terms = x * x if settings["algorithm"] == "l2" else x
        total = terms.summed_by(lambda each: windows.fold(each, np.add, 0.0), math.prod(settings["pool_size"]))
        result = formulas.sqrt(total / windows.area()) if settings["algorithm"] == "l2" else total / windows.area()
    return _expect(case, result.rearranged(lambda y: np.moveaxis(y, 1, -1)))


def softmax_rows(trial: Trial, inputs: Arrays) -> Outputs:
    x = _real(trial.case, inputs)
    below_maximum = np.maximum(x.value - x.value.max(1, keepdims=True), -_HUGE)
    scaled = Bounded(below_maximum, 2 * np.max(x.error)).rounded() * as_float32(trial.case.settings.get("beta", 1))
    return _expect(trial.case, softmax(scaled, 1, logarithm=False), fixed=(1 / 256, 0))


def reduce(trial: Trial, inputs: Arrays) -> Outputs:
    x, name = _real(trial.case, inputs), trial.case.settings["algorithm"]
    if name in ("sum", "mean", "sum_square"):
        return _expect(trial.case, x.mean((1,)) if name == "mean" else (x if name == "sum" else x * x).sum((1,)))
    result = Bounded(getattr(np, name)(x.value, axis=1, keepdims=True).astype(np.float64))
    if name.startswith("arg"):
        return {"dst": Expected(result.value, reason="it is the index of the first extreme, or of the first NaN")}
    return _expect(trial.case, result.rounded(2 * x.value.shape[1]) if name == "prod" else result)
