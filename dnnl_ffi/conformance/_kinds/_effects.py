"""What the known defects of the kinds in `families` do. A failure is known only if it looks like this.

A model takes the kind's reference, the problem and the inputs. Where a defect computes something definite, its model
computes the same. Where it reads stray memory, the model says only which elements may be spoiled.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._operation import Problem
from dnnl_ffi.attributes import values_and_axes
from dnnl_ffi.conformance._kind import Allowance, Arrays, Expected, Reference
from dnnl_ffi.conformance._kinds._post_ops import scale_of

_Outputs = dict[str, Expected]
_Model = Callable[[Reference, Problem, Arrays], _Outputs]


def _allowing(outputs: _Outputs, where: Any = True, values: Any = None, unwritten: bool = False) -> _Outputs:
    allowance = Allowance("a known defect", where, values, unwritten)
    return {role: each._replace(allowances=[*each.allowances, allowance]) for role, each in outputs.items()}


def _with_attributes(problem: Problem, **changes: Any) -> Problem:
    return problem.but(attributes=dataclasses.replace(problem.attributes, **changes))


def _spoiled(where: Callable[[Problem], Any] = lambda problem: True, unwritten: bool = False) -> _Model:
    return lambda reference, problem, inputs: _allowing(reference(problem, inputs), where(problem), None, unwritten)


def _replaced_by(value: float) -> _Model:
    return lambda reference, problem, inputs: _allowing(reference(problem, inputs), values=value)


def _tail(problem: Problem, axis: int, vector: int) -> Any:
    """The elements of dst after the last whole vector along `axis`."""
    dims = problem.dst.dims
    return np.indices(dims, sparse=True)[axis] >= dims[axis] - dims[axis] % vector


def _unreached_rows(problem: Problem) -> Any:
    dims, rows = problem.dst.dims, np.zeros((), bool)
    for axis in range(-2, 1 - len(dims), -1):
        phase = (np.indices(dims, sparse=True)[axis] + problem.padding_l[axis]) % problem.strides[axis]
        taps = np.arange(problem.weights.dims[axis]) * (problem.dilation[axis] + 1)
        rows = rows | ~np.isin(phase, taps % problem.strides[axis])
    return rows


def _unwritten(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    """Each element is right, or is what the buffer held."""
    held = inputs | {role: inputs[source] for role, source in problem.in_place.items()} | problem.before
    outputs = reference(problem, inputs)
    return {role: _allowing(outputs, values=held[role], unwritten=True)[role] for role in outputs}


def _first_parameters(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    first: dict[str, post_ops.Eltwise] = {}
    chain = [
        first.setdefault(post_op.algorithm, post_op) if isinstance(post_op, post_ops.Eltwise) else post_op
        for post_op in problem.attributes.post_ops
    ]
    return reference(_with_attributes(problem, post_ops=chain), inputs)


def _result_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    scales, chain = dict(problem.attributes.scales), problem.attributes.post_ops
    scaling = post_ops.Eltwise("linear", values_and_axes(scales.pop("src"))[0][0])
    later = {
        f"post_op_{index + 1}": inputs[role] for index in range(len(chain)) if (role := f"post_op_{index}") in inputs
    }
    return reference(_with_attributes(problem, scales=scales, post_ops=[scaling, *chain]), inputs | later)


def _centred_gradient(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    return reference(problem.but(flags=[flag for flag in problem.flags if flag != "rms_norm"]), inputs)


def _weights_read_channels_last(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    outputs, channels, *spatial = problem.weights.dims
    weights = np.moveaxis(inputs["weights"].reshape(outputs, *spatial, channels), -1, 1)
    return reference(problem, inputs | {"weights": weights})


def _without_zero_points(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    without = reference(_with_attributes(problem, zero_points={}), inputs)
    return _allowing(reference(problem, inputs), values=without["dst"].values)


def _sum_not_scaled(reference: Reference, problem: Problem, inputs: Arrays) -> _Outputs:
    return reference(problem, inputs | {"dst": inputs["dst"] * scale_of(problem, "dst")})


MODELS: dict[str, _Model] = {
    "binary-column-major-post-op": _unwritten,
    "binary-in-place-padding": _unwritten,
    "binary-last-axis-post-op": _spoiled(),
    "binary-mixed-layouts": _spoiled(),
    "binary-u8-comparison": _replaced_by(1),
    "binary-wide-block-padding": _spoiled(),
    "convolution-channel-tail": _spoiled(unwritten=True),
    "convolution-depthwise-post-op": _spoiled(lambda problem: _tail(problem, 1, 16)),
    "convolution-gemm-post-op": _spoiled(),
    "deconvolution-one-channel": _spoiled(),
    "deconvolution-row-compensation": _spoiled(_unreached_rows),
    "deconvolution-unreached-rows": _spoiled(_unreached_rows),
    "eltwise-vector-post-op": _unwritten,
    "gemm-comparison-tail": _spoiled(lambda problem: _tail(problem, -1, 8)),
    "inner-product-backward-column-major": _spoiled(unwritten=True),
    "inner-product-column-major": _spoiled(),
    "inner-product-feature-order": _weights_read_channels_last,
    "layer-normalization-post-op-offset": _spoiled(),
    "layer-normalization-row-post-op": _spoiled(unwritten=True),
    "matmul-column-gaps": _spoiled(unwritten=True),
    "matmul-post-op-layout": _spoiled(),
    "normalization-src-scale": _result_scaled,
    "post-op-second-prelu": _spoiled(),
    "prelu-backward-unwritten": _unwritten,
    "reorder-s32-overflow": _replaced_by(-(2**31)),
    "reorder-split-block-tail": _unwritten,
    "reorder-sum-dst-scale": _sum_not_scaled,
    "reorder-zero-point-tail": _without_zero_points,
    "repeated-eltwise-post-op": _first_parameters,
    "resampling-byte-post-op": _spoiled(lambda problem: _tail(problem, 1, 8)),
    "resampling-post-op-offset": _spoiled(),
    "resampling-sum-byte": _spoiled(),
    "rms-norm-backward": _centred_gradient,
    "softmax-channel-post-op": _spoiled(unwritten=True),
    "softmax-column-major-post-op": _spoiled(),
}

SIGNALS = {
    "binary-division-padding": ("dirty padding",),
    "binary-wide-block-padding": ("dirty padding", "write out of bounds"),
    "deconvolution-unreached-rows": ("SIGSEGV",),
    "inner-product-backward-column-major": ("error",),
    "layer-normalization-row-post-op": ("SIGSEGV",),
    "matmul-column-gaps": ("write between elements",),
    "reorder-sse41-sum": ("SIGSEGV",),
    "resampling-padding": ("dirty padding",),
    "softmax-sse41-padding": ("dirty padding",),
}
