"""What happens to a result on its way to dst: post-ops, then dst's scale and zero point, then its data type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.attributes import values_and_axes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Allowance, Arrays, Draw, Expected
from dnnl_ffi.conformance.families.shared import formulas as elementwise
from dnnl_ffi.conformance.families.shared.bounded import ULP, Bounded, as_float32
from dnnl_ffi.conformance.families.shared.draws import draw_broadcast, nonzero, plain_layouts

_REASON = "each step of the formula may round to f32, exp, tanh, erf and pow may be 8 units off, and log 2**-17"
_NOT_FINITE = "NaN, infinities, overflow and arguments outside a function's domain do not give NumPy's results"
_S32_LIMIT = "results in s32 saturate at 2**31 - 128, the largest f32 below 2**31"
# oneDNN promises only one of the two nearest values of a narrow type, and a rounding is half their distance.
_NARROW_ROUNDING = {"bf16": 2.0**-8, "f16": 2.0**-11, "f8_e4m3": 2.0**-4, "f8_e5m2": 2.0**-3}
_ELTWISE = (
    *[("relu", 0.0, 0.0)] * 3,
    ("relu", 0.25, 0.0),
    ("linear", 0.5, -1.5),
    ("clip", -2.0, 6.0),
    ("abs", 0.0, 0.0),
    ("tanh", 0.0, 0.0),
    ("elu", 1.5, 0.0),
    ("logistic", 0.0, 0.0),
    ("swish", 0.5, 0.0),
    ("gelu_erf", 0.0, 0.0),
    ("gelu_tanh", 0.0, 0.0),
    ("hardswish", 1 / 6, 0.5),
    ("soft_relu", 1.0, 0.0),
)


def draw_post_ops(
    draw: Draw, dst_dims: Sequence[int], kinds: Sequence[str] = ("Eltwise", "Binary")
) -> list[dict[str, Any]]:
    """One to three post-ops of these kinds, with at most one Sum."""
    chain: list[dict[str, Any]] = []
    for _ in range(draw.pick(1, 1, 2, 3)):
        kind = draw.pick(*kinds)
        if kind == "Eltwise":
            algorithm, alpha, beta = draw.pick(*_ELTWISE)
            chain.append({"kind": kind, "algorithm": algorithm, "alpha": alpha, "beta": beta})
        elif kind == "Binary":
            algorithm = draw.pick("add", "add", "add", "mul", "mul", *elementwise.BINARY)
            layout = draw.pick(*plain_layouts(len(dst_dims)))
            src1 = Tensor(draw_broadcast(draw, dst_dims), draw.pick("f32", "f32", "f32", "s8", "u8"), layout)
            chain.append({"kind": kind, "algorithm": algorithm, "src1": src1})
        elif kind == "Prelu":
            chain.append({"kind": kind, "axes": draw.pick((), (1,), (1,), tuple(range(len(dst_dims))))})
        elif all(post_op["kind"] != kind for post_op in chain):
            chain.append({"kind": kind, "scale": draw.pick(1.0, 1.0, 0.5, -2.0)})
    return chain


def fill_post_ops(inputs: dict[str, MemoryDesc], rng: np.random.Generator) -> Arrays:
    return {role: nonzero(desc, rng) for role, desc in inputs.items() if role.startswith("post_op_")}


def scale_of(problem: Problem, role: str) -> Array:
    """Shaped to broadcast with its tensor."""
    return as_float32(_factor(problem, role, problem.attributes.scales.get(role, 1)))


def zero_point_of(problem: Problem, role: str) -> Array:
    return _factor(problem, role, problem.attributes.zero_points.get(role, 0))


def dequantized(problem: Problem, inputs: Arrays, role: str) -> Bounded:
    """The numbers that an input stands for."""
    values = Bounded(inputs[role])
    if problem.tensors()[role].data_type == "s32":  # it passes through f32
        values = Bounded(values.value, np.abs(as_float32(values.value) - values.value))
    if role in problem.attributes.zero_points:
        values = values.rounded() - Bounded(zero_point_of(problem, role)).rounded()
    return values * scale_of(problem, role) if role in problem.attributes.scales else values


def finish(problem: Problem, inputs: Arrays, expected: Expected) -> Expected:
    """`finished`, for a kind that states its own error."""
    attributes = problem.attributes
    if not (attributes.post_ops or "dst" in attributes.scales or "dst" in attributes.zero_points):
        return expected
    result = finished(problem, inputs, Bounded(expected.values, expected.error))["dst"]
    allowances = [*(each._replace(values=None) for each in expected.allowances), *result.allowances]
    return result._replace(reason=f"{expected.reason}; after that, {_REASON}", allowances=allowances)


def finished(problem: Problem, inputs: Arrays, result: Bounded, undefined: Any = False) -> dict[str, Expected]:
    """What dst holds, given the operation's own result, which the vendor leaves open where it is `undefined`."""
    attributes = problem.attributes
    for index, post_op in enumerate(attributes.post_ops):
        undefined = undefined | _beyond_f32(result)
        if isinstance(post_op, post_ops.Eltwise):
            result = elementwise.eltwise(post_op.algorithm, result, post_op.alpha, post_op.beta)
        elif isinstance(post_op, post_ops.Sum):
            result += summand(problem, inputs, post_op)
        elif isinstance(post_op, post_ops.Prelu):
            result = elementwise.prelu(result, inputs[f"post_op_{index}"])
        else:
            result = elementwise.binary(post_op.algorithm, result, Bounded(inputs[f"post_op_{index}"]))
    if "dst" in attributes.scales:
        result /= scale_of(problem, "dst")
    if "dst" in attributes.zero_points:
        result += zero_point_of(problem, "dst")
    return {"dst": expect(result, problem.dst, undefined)}


def summand(problem: Problem, inputs: Arrays, post_op: post_ops.Sum) -> Bounded:
    """What a Sum post-op adds."""
    held = inputs["dst"]
    if post_op.data_type:
        held = held.astype(dtype_of(problem.dst.data_type)).view(dtype_of(post_op.data_type)).astype(np.float64)
    return (Bounded(held) - post_op.zero_point) * as_float32(post_op.scale)


def expect(result: Bounded, desc: MemoryDesc, undefined: Any = False) -> Expected:
    """`result`, reshaped, as the output `desc`. The vendor leaves it open where it is `undefined` or not finite."""
    undefined = undefined | _beyond_f32(result)
    if desc.data_type in _NARROW_ROUNDING and np.any(result.error):
        result = result.rounded(_NARROW_ROUNDING[desc.data_type] / ULP)
    values, error, undefined = np.broadcast_arrays(result.value, np.where(undefined, 0, result.error), undefined)
    values, error, undefined = (array.reshape(desc.dims) for array in (values, error, undefined))
    allowances = [Allowance(_NOT_FINITE, undefined)]
    if desc.data_type == "s32":
        allowances.append(Allowance(_S32_LIMIT, values > 2**31 - 128, 2.0**31 - 128))
    return Expected(values, error, _REASON if error.any() else "nothing is rounded but the result", allowances)


def _beyond_f32(result: Bounded) -> Array:
    return ~(np.abs(result.value) + result.error <= np.finfo(np.float32).max)


def _factor(problem: Problem, role: str, factor: Any) -> Array:
    values, axes = values_and_axes(factor)
    dims = problem.tensors()[role].dims
    return np.array(values, np.float64).reshape([size if axis in axes else 1 for axis, size in enumerate(dims)])
