"""What the models and the witnesses of known defects are made of.

A witness is one small case, so that even `smoke` shows the defect. A model takes the kind's reference, the problem
and the inputs, and computes what the defect does. A failure is known only if it looks like that.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Problem
from dnnl_ffi.conformance.families.family import Allowance, Arrays, Expected, Reference
from dnnl_ffi.conformance.families.shared.draws import given
from dnnl_ffi.defects._conditions import gapped

Outputs = dict[str, Expected]
Model = Callable[[Reference, Problem, Arrays], Outputs]


def allowing(outputs: Outputs, where: Any = True, values: Any = None) -> Outputs:
    """`where` it says, an element may also be `values`, or anything if they are None."""
    allowance = Allowance("a known defect", where, values)
    return {role: each._replace(allowances=[*each.allowances, allowance]) for role, each in outputs.items()}


def either(first: Outputs, second: Outputs, where: Any = True) -> Outputs:
    """Each element of dst is the first's or, `where` that is allowed, the second's."""
    one, other = first["dst"], second["dst"]
    allowances = [Allowance("a known defect", values=other.values), *other.allowances]
    allowances = [*one.allowances, *(each._replace(where=each.where & where) for each in allowances)]
    error = np.fmax(one.error, np.where(where, other.error, 0))
    return first | {"dst": one._replace(error=error, allowances=allowances)}


def along(problem: Problem, axis: int) -> Any:
    """Each element's position along one axis of dst."""
    return np.indices(problem.dst.dims, sparse=True)[axis]


def strides_in(order: Sequence[int], dims: Sequence[int]) -> list[int]:
    """Those of a dense tensor whose axes lie in this order, outermost first."""
    return [math.prod(dims[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(dims))]


def places(desc: MemoryDesc) -> Array:
    """How many elements into its buffer each element lies."""
    indices, step, place = list(np.indices(desc.dims, sparse=True)), 1, np.array(desc.offset)
    for axis, block in reversed(desc.inner_blocks):
        indices[axis], within = np.divmod(indices[axis], block)
        place, step = place + within * step, step * block
    return np.asarray(place + sum(index * stride for index, stride in zip(indices, desc.strides, strict=True)))


def found_at(wanted: Array, desc: MemoryDesc, values: Array) -> Array:
    """What a kernel reads at these places of a buffer that holds `values`. NaN stands for memory that is not theirs."""
    size = desc.size // dtype_of(desc.data_type).itemsize
    buffer = np.full(size + 1, 0.0 if desc.inner_blocks else np.nan)
    buffer[places(desc)], buffer[size] = values, np.nan
    return np.asarray(buffer[np.where(wanted < 0, size, np.minimum(wanted, size))])


def misreading(reference: Reference, problem: Problem, inputs: Arrays, read: Arrays) -> Outputs:
    """The result if post-ops `read` these values, by role, for each element of dst. After a NaN it may be anything."""
    foreign = functools.reduce(np.logical_or, map(np.isnan, read.values()), np.zeros(problem.dst.dims, bool))
    outputs = reference(problem, inputs | read)
    return outputs | allowing({"dst": outputs["dst"]}, foreign)


def misreading_along(axis: int, wanted: Array, reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """The post-ops whose tensors vary only along `axis` read these elements of them."""
    vectors = {role: desc for role, desc in operands(problem).items() if math.prod(desc.dims) == desc.dims[axis] > 1}
    read = {role: found_at(wanted, desc, inputs[role]) for role, desc in vectors.items()}
    return misreading(reference, problem, inputs, read)


def dst_taken_for_row_major(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
    """A post-op's element is that for the element of a row-major dst which lies in the same place."""
    dst = problem.chosen["dst"]
    read = {role: np.broadcast_to(inputs[role], dst.dims).take(places(dst), mode="wrap") for role in operands(problem)}
    return reference(problem, inputs | read)


def addressing(reference: Reference, problem: Problem, inputs: Arrays, assumed: dict[str, MemoryDesc]) -> Outputs:
    """The outputs of a kernel that takes some tensors, by role, for these others. What it misses stays as it was."""
    true = problem.chosen
    read = {role: found_at(places(assumed[role]), true[role], inputs[role]) for role in assumed.keys() & inputs.keys()}
    outputs = reference(problem.but(**assumed), inputs | read)
    for role in assumed.keys() & outputs.keys():
        values, error, _, allowances = outputs[role]
        sources = found_at(places(true[role]), assumed[role], np.arange(values.size).reshape(values.shape))
        moved = functools.partial(_take, sources, values.shape)
        allowances = [each._replace(where=moved(each.where, False)) for each in allowances if each.values is None]
        outputs[role] = Expected(moved(values, held(problem, inputs)[role]), moved(error, 0), allowances=allowances)
    return outputs


def gaps_ignored(*names: str) -> Model:
    """The model of a kernel that takes the tensors with these names for dense ones with the same order of axes."""

    def model(reference: Reference, problem: Problem, inputs: Arrays) -> Outputs:
        descs = {role: problem.chosen[role] for role in gapped(problem, *names)}
        dense = {role: desc._like(strides_in(desc._order, desc.dims)) for role, desc in descs.items()}
        return addressing(reference, problem, inputs, dense)

    return model


def _take(sources: Array, shape: tuple[int, ...], values: Any, default: Any) -> Array:
    taken = np.broadcast_to(values, shape).take(np.nan_to_num(sources).astype(int))
    return np.where(np.isnan(sources), default, taken)


def held(problem: Problem, inputs: Arrays) -> Arrays:
    """By role, what each output's buffer held before the kernel ran."""
    return inputs | {role: inputs[source] for role, source in problem.in_place.items()} | dict(problem.before)


def unwritten(reference: Reference, problem: Problem, inputs: Arrays, where: Any = True) -> Outputs:
    """These elements of every output are what its buffer held, and the others are right."""
    before, outputs = held(problem, inputs), reference(problem, inputs)
    return {role: each._replace(values=np.where(where, before[role], each.values)) for role, each in outputs.items()}


def operands(problem: Problem) -> dict[str, MemoryDesc]:
    """The tensors of binary post-ops, by role."""
    chain = enumerate(problem.attributes.post_ops)
    return {f"post_op_{index}": post_op.src1 for index, post_op in chain if hasattr(post_op, "src1")}


def with_attributes(problem: Problem, **changes: Any) -> Problem:
    return problem.but(attributes=dataclasses.replace(problem.attributes, **changes))


def misread(values: Array, desc: MemoryDesc, strides: Sequence[int], dims: Sequence[int] = ()) -> Array:
    """What a kernel finds if it takes `desc` for these `dims` and `strides`."""
    return found_at(np.tensordot(strides, np.indices(dims or desc.dims), 1), desc, values)


def operand_values(inputs: Arrays) -> Arrays:
    """The inputs of binary and PReLU post-ops."""
    return {role: values for role, values in inputs.items() if role.startswith("post_op_")}


def before_post_op(problem: Problem, index: int) -> Problem:
    """The problem whose result is what that post-op gets."""
    attributes = problem.attributes
    scales = {role: scale for role, scale in attributes.scales.items() if role != "dst"}
    points = {role: point for role, point in attributes.zero_points.items() if role != "dst"}
    return with_attributes(problem, post_ops=attributes.post_ops[:index], scales=scales, zero_points=points)


def wrong_values(*roles: str) -> tuple[str, ...]:
    """The signals of a defect that has no model, and may leave anything in these outputs."""
    return tuple(f"{kind} elements in {role}" for role in roles for kind in ("wrong", "unwritten", "unwritten or NaN"))


WRONG_DST = wrong_values("dst")
SUM = {"kind": "Sum"}


def witness(op: str, *post_ops: dict[str, Any], **fields: Any) -> Case:
    """Tensors, attributes and the other fields of `Case` go by their names. The rest are settings."""
    tensors = {role: fields.pop(role) for role in list(fields) if isinstance(fields[role], Tensor)}
    attributes = given(post_ops=post_ops, scales=fields.pop("scales", {}), zero_points=fields.pop("zero_points", {}))
    others = {name: fields.pop(name) for name in list(fields) if name in Case.__dataclass_fields__}
    return Case(op, tensors, fields, attributes, **others)


def weighted_witness(
    op: str, src: Tensor, weights: Sequence[int], *chain: dict[str, Any], layout: str | None = "any", **fields: Any
) -> Case:
    data_type = "f32" if src.data_type == "f32" else "s8"
    return witness(op, *chain, src=src, weights=Tensor(weights, data_type, layout), **fields)


def eltwise(algorithm: str, alpha: float, beta: float) -> dict[str, Any]:
    return {"kind": "Eltwise", "algorithm": algorithm, "alpha": alpha, "beta": beta}


def binary_with(algorithm: str, *src1: Any) -> dict[str, Any]:
    return {"kind": "Binary", "algorithm": algorithm, "src1": Tensor(*src1)}
