"""Scales, zero points and post-ops: the steps from stored inputs to an operation, and from its result to dst."""

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.attributes import PerAxis, values_and_axes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Problem, WithDst
from dnnl_ffi.conformance.families.family import EPSILON_16_BIT, LARGEST, Allowance, Arrays, Expected, Mask, Outputs
from dnnl_ffi.conformance.families.shared import formulas
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, as_float32

_REASON = "each step of the formula may round to f32, exp, tanh, erf and pow may be 8 units off, and log 2**-17"
_NOT_FINITE = "NaN, infinities, overflow and arguments outside a function's domain do not give NumPy's results"
_S32_LIMIT = "results in s32 saturate at 2**31 - 128, the largest f32 below 2**31"
# For these types oneDNN promises only one of the two nearest values, so they are allowed one more rounding.
_NARROW_EPSILON = EPSILON_16_BIT | {"f8_e4m3": 2.0**-4, "f8_e5m2": 2.0**-3, "f4_e2m1": 2.0**-2}


def broadcastable(factor: float | PerAxis, desc: MemoryDesc) -> Array:
    """A scale or a zero point, in a shape that broadcasts with its tensor."""
    values, axes = values_and_axes(factor)
    return np.array(values, np.float64).reshape([size if axis in axes else 1 for axis, size in enumerate(desc.dims)])


def scale_of(problem: Problem, role: str) -> Array:
    return as_float32(broadcastable(problem.attributes.scales.get(role, 1), problem.tensors()[role]))


def zero_point_of(problem: Problem, role: str) -> Array:
    return broadcastable(problem.attributes.zero_points.get(role, 0), problem.tensors()[role])


def dequantized(problem: Problem, inputs: Arrays, role: str) -> Bounded:
    """The real numbers that an input stands for."""
    values = Bounded(inputs[role])
    if problem.tensors()[role].data_type == "s32":  # kernels convert it to f32
        values = values.widened(np.abs(as_float32(values.value) - values.value))
    if role in problem.attributes.zero_points:
        values = values.rounded() - Bounded(zero_point_of(problem, role)).rounded()
    return values * scale_of(problem, role) if role in problem.attributes.scales else values


def expect(result: Bounded, desc: MemoryDesc, undefined: Mask = False) -> Expected:
    """Expect `result`, reshaped, in the output `desc`. Anything goes where it is `undefined` or not finite in f32."""
    undefined = undefined | _beyond_f32(result)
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
    return {role: expect(result, problem.tensors()[role]) for role, result in results.items()}


def expect_dst(problem: WithDst, inputs: Arrays, result: Bounded, undefined: Mask = False) -> Outputs:
    """Like `expect`, after the post-ops and then dst's scale and zero point have been applied to `result`."""
    attributes = problem.attributes
    for index, post_op in enumerate(attributes.post_ops):
        undefined = undefined | _beyond_f32(result)
        if isinstance(post_op, post_ops.Eltwise):
            result = formulas.eltwise(post_op.algorithm, result, post_op.alpha, post_op.beta)
        elif isinstance(post_op, post_ops.Sum):
            result += summand(problem, inputs, post_op)
        elif isinstance(post_op, post_ops.Prelu):
            result = formulas.prelu(result, inputs[f"post_op_{index}"])
        else:
            result = formulas.binary(post_op.algorithm, result, Bounded(inputs[f"post_op_{index}"]))
    if "dst" in attributes.scales:
        result /= scale_of(problem, "dst")
    if "dst" in attributes.zero_points:
        result += zero_point_of(problem, "dst")
    return {"dst": expect(result, problem.dst, undefined)}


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
