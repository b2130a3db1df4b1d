"""Scales, zero points and post-ops: the steps from stored inputs to an operation, and from its result to dst."""

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.factors import PerCall
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Problem, WithDst
from dnnl_ffi.conformance.families.family import (
    EPSILON_16_BIT,
    LARGEST,
    LARGEST_NARROW,
    Allowance,
    Arrays,
    Expected,
    Mask,
    Outputs,
)
from dnnl_ffi.conformance.families.shared import dropout, formulas
from dnnl_ffi.conformance.families.shared.addresses import offsets
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, as_float32, if_positive
from dnnl_ffi.conformance.families.shared.quantization import dynamic_scales, scale_of, zero_point_of

_REASON = "each step of the formula may round to f32, exp, tanh, erf and pow may be 8 units off, and log 2**-17"
_NOT_FINITE = "NaN, infinities, overflow and arguments outside a function's domain do not give NumPy's results"
_S32_LIMIT = "results in s32 saturate at 2**31 - 128, the largest f32 below 2**31"
_E4M3_OVERFLOW = 464  # halfway from its largest value to the next step
# For these types oneDNN promises only one of the two nearest values, so they are allowed one more rounding.
_NARROW_EPSILON = EPSILON_16_BIT | {"f8_e4m3": 2.0**-4, "f8_e5m2": 2.0**-3, "f4_e2m1": 2.0**-2}
_SMALLEST_NORMAL = {"bf16": 2.0**-126, "f16": 2.0**-14, "f8_e4m3": 2.0**-6, "f8_e5m2": 2.0**-14, "f4_e2m1": 1}


def dequantized(problem: Problem, inputs: Arrays, role: str) -> Bounded:
    """The real numbers that an input stands for."""
    values = Bounded(inputs[role])
    if problem.tensors()[role].data_type == "s32":  # kernels convert it to f32
        values = values.widened(np.abs(as_float32(values.value) - values.value))
    if role in problem.attributes.zero_points:
        values = values.rounded() - Bounded(zero_point_of(problem, inputs, role)).rounded()
    return values * scale_of(problem, inputs, role) if role in problem.attributes.scales else values


def expect(result: Bounded, desc: MemoryDesc, undefined: Mask = False) -> Expected:
    """Expect `result`, reshaped, in the output `desc`. Anything goes where it is `undefined` or not finite in f32."""
    undefined = undefined | _beyond_f32(result)
    if desc.data_type == "f8_e4m3":  # it has no infinity, so overflow gives NaN
        undefined = undefined | (np.abs(result.value) + result.error > _E4M3_OVERFLOW)
    if desc.data_type in _NARROW_EPSILON and np.any(result.error):
        result = result.rounded(_NARROW_EPSILON[desc.data_type] / ULP)
    arrays = np.broadcast_arrays(result.value, np.where(undefined, 0, result.error), undefined)
    values, error, undefined = (array.reshape(desc.dims) for array in arrays)
    allowances = [Allowance(_NOT_FINITE, undefined)]
    if desc.data_type == "s32":
        allowances.append(Allowance(_S32_LIMIT, values > 2**31 - 128, 2.0**31 - 128))
    return Expected(values, error, _REASON if error.any() else "nothing is rounded but the result", allowances)


def expect_outputs(problem: Problem, **results: Bounded) -> Outputs:
    """Like `expect`, for the problem's tensors with these roles."""
    tensors = problem.tensors()
    return {
        role: expect(_as_rounded(problem, role, result, tensors[role]), tensors[role])
        for role, result in results.items()
    }


def expect_dst(problem: WithDst, inputs: Arrays, result: Bounded, undefined: Mask = False) -> Outputs:
    """Like `expect`, after dropout, the post-ops and then dst's scale and zero point have been applied to `result`."""
    attributes = problem.attributes
    outputs: Outputs = {}
    dst, last = problem.dst, "dst"  # `last` is the role under which the final result is quantized
    if attributes.dropout:
        result, outputs = _dropped_out(problem, inputs, result)
    for index, post_op in enumerate(attributes.post_ops):
        undefined, role = undefined | _beyond_f32(result), f"post_op_{index}"
        if isinstance(post_op, post_ops.Eltwise):
            result = formulas.eltwise(post_op.algorithm, result, post_op.alpha, post_op.beta)
        elif isinstance(post_op, post_ops.Sum):
            result += summand(problem, inputs, post_op)
        elif isinstance(post_op, post_ops.Prelu):
            result = formulas.prelu(result, inputs[role])
        elif isinstance(post_op, post_ops.Depthwise):
            result = _depthwise(problem, inputs, post_op, result)
            dst, last, undefined = problem.chosen["dst"], "depthwise_dst", np.any(undefined)
        elif post_op.src2 is not None:
            result = if_positive(inputs[f"{role}_src2"], result, inputs[role])
        else:
            result = formulas.binary(post_op.algorithm, result, Bounded(inputs[role]))
    if isinstance(scale := attributes.scales.get(last), PerCall) and scale.quantization_mode:
        scales = dynamic_scales(result.value, scale, dst)
        inputs, outputs["dst_scales"] = inputs | {"dst_scales": scales}, Expected(scales)
        largest = LARGEST_NARROW[dst.data_type]  # OCP's microscaling formats saturate
        result = (result / scale_of(problem, inputs, last)).apply(lambda x: np.clip(x, -largest, largest))
    elif last in attributes.scales:
        result /= scale_of(problem, inputs, last)
    if last in attributes.zero_points:
        result += zero_point_of(problem, inputs, last)
    return {"dst": expect(_as_rounded(problem, "dst", result, dst), dst, undefined), **outputs}


def _dropped_out(problem: WithDst, inputs: Arrays, values: Bounded) -> tuple[Bounded, Outputs]:
    """Values with dst's dims after dropout, and the mask to expect. The model of a defect may give the mask."""
    probability, seed = inputs["dropout_probability"].item(), int(inputs["dropout_seed"].item())
    offset = int(inputs["dropout_offset"].item()) if "dropout_offset" in inputs else 0
    mask = dropout.kept(offsets(problem.chosen.get("dst", problem.dst)), probability, seed, offset)
    mask = inputs.get("dropout_mask", mask)
    factor = Bounded(mask / (1 - probability)).rounded(2)
    return values * factor, {"dropout_mask": Expected(mask.astype(np.float64))}


def _depthwise(problem: WithDst, inputs: Arrays, post_op: post_ops.Depthwise, src: Bounded) -> Bounded:
    """Its input is stored as the operation's dst would be: scaled, and rounded to that type."""
    scale, dtype = scale_of(problem, inputs, "dst"), dtype_of(problem.dst.data_type)
    if "dst" in problem.attributes.scales:
        src /= scale
    if dtype.kind in "iu":
        src = src.apply(lambda x: np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max))
    elif dtype.itemsize < 4:
        src = src.apply(lambda x: x.astype(np.float32).astype(dtype).astype(np.float64))
    weights = inputs["depthwise_weights"] * scale_of(problem, inputs, "depthwise_weights")
    kernel, stride, left = post_op.kernel, post_op.stride, post_op.padding_l

    def windows(image: Array) -> Array:
        padded = np.pad(image, [(0, 0), (0, 0), *[(left, kernel - 1 - left)] * 2])
        return np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]

    products = (src * scale).rearranged(windows) * weights
    result = products.summed_by(lambda x: x.sum((-2, -1)), kernel**2 + 1)
    if "depthwise_bias" in inputs:  # a kernel may start its sum from the bias
        result += Bounded(inputs["depthwise_bias"].reshape(-1, 1, 1)).rounded(kernel**2)
    return result


def _as_rounded(problem: Problem, role: str, result: Bounded, desc: MemoryDesc) -> Bounded:
    """Stochastic rounding gives either of the two nearest values, and zero for a denormal."""
    if role not in problem.attributes.rounding_mode or desc.data_type not in _NARROW_EPSILON:
        return result
    smallest, size = _SMALLEST_NORMAL[desc.data_type], np.abs(result.value)
    return result.widened(np.where(size < smallest, smallest, 0)).rounded(_NARROW_EPSILON[desc.data_type] / ULP)


def after_post_ops(problem: WithDst, inputs: Arrays, expected: Expected) -> Outputs:
    """Like `expect_dst`, for a reference that works out its own tolerance without `Bounded`."""
    attributes = problem.attributes
    if not (attributes.post_ops or "dst" in attributes.scales or "dst" in attributes.zero_points):
        return {"dst": expected}
    dst = expect_dst(problem, inputs, Bounded(expected.values, expected.error))["dst"]
    allowances = [*(each._replace(values=None) for each in expected.allowances), *dst.allowances]
    return {"dst": dst._replace(reason=f"{expected.reason}; after that, {_REASON}", allowances=allowances)}


def summand(problem: WithDst, inputs: Arrays, post_op: post_ops.Sum) -> Bounded:
    """What a Sum post-op adds."""
    old = inputs["dst"]
    if post_op.data_type:
        old = old.astype(dtype_of(problem.dst.data_type)).view(dtype_of(post_op.data_type)).astype(np.float64)
    return (Bounded(old) - post_op.zero_point) * as_float32(post_op.scale)


def _beyond_f32(result: Bounded) -> Array:
    return ~(np.abs(result.value) + result.error <= LARGEST["f32"])
