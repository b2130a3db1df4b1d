"""What the models and the witnesses of known defects are made of.

A witness is one small case, so that even `smoke` shows the defect. A model takes the kind's reference, the problem
and the inputs, and computes what the defect does. A failure is known only if it looks like that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnl_ffi._operation import Problem
from dnnl_ffi.conformance._case import Case, Tensor
from dnnl_ffi.conformance._kind import Allowance, Arrays, Expected, Reference
from dnnl_ffi.conformance._kinds._drawing import given

Outputs = dict[str, Expected]


Model = Callable[[Reference, Problem, Arrays], Outputs]


def allowing(outputs: Outputs, where: Any = True, values: Any = None, unwritten: bool = False) -> Outputs:
    allowance = Allowance("a known defect", where, values, unwritten)
    return {role: each._replace(allowances=[*each.allowances, allowance]) for role, each in outputs.items()}


def with_attributes(problem: Problem, **changes: Any) -> Problem:
    return problem.but(attributes=dataclasses.replace(problem.attributes, **changes))


def spoiled(where: Callable[[Problem], Any] = lambda problem: True, unwritten: bool = False) -> Model:
    return lambda reference, problem, inputs: allowing(reference(problem, inputs), where(problem), None, unwritten)


def replaced_by(value: float) -> Model:
    return lambda reference, problem, inputs: allowing(reference(problem, inputs), values=value)


def tail(problem: Problem, axis: int, vector: int) -> Any:
    """The elements of dst after the last whole vector along `axis`."""
    dims = problem.dst.dims
    return np.indices(dims, sparse=True)[axis] >= dims[axis] - dims[axis] % vector


def unwritten_or_right(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """Each element is right, or is what the buffer held."""
    held = inputs | {role: inputs[source] for role, source in problem.in_place.items()} | problem.before
    outputs = reference(problem, inputs)
    return {role: allowing(outputs, values=held[role], unwritten=True)[role] for role in outputs}


SUM = {"kind": "Sum"}


def witness(op: str, *post_ops: dict[str, Any], **fields: Any) -> Case:
    """Tensors, attributes and the other fields of `Case` go by their names. The rest are settings."""
    tensors = {role: fields.pop(role) for role in list(fields) if isinstance(fields[role], Tensor)}
    attributes = given(post_ops=post_ops, scales=fields.pop("scales", {}), zero_points=fields.pop("zero_points", {}))
    others = {name: fields.pop(name) for name in ("backward", "in_place", "fill") if name in fields}
    return Case(op, tensors, fields, attributes, **others)


def eltwise(algorithm: str, alpha: float, beta: float) -> dict[str, Any]:
    return {"kind": "Eltwise", "algorithm": algorithm, "alpha": alpha, "beta": beta}


def binary_with(algorithm: str, *src1: Any) -> dict[str, Any]:
    return {"kind": "Binary", "algorithm": algorithm, "src1": Tensor(*src1)}
