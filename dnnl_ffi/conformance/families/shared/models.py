"""The building blocks of models. A model computes what a kernel with a known defect gives for a case.

Most models ask for the right result of slightly different inputs, or loosen the right result in a few places. A model
should still hold most elements to a value, or a new fault under the same condition would get the old one's label.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Problem, WithDst
from dnnl_ffi.conformance.families.family import Allowance, Arrays, Expected, Mask, Outputs, Values
from dnnl_ffi.conformance.families.shared.addresses import dense_strides, offsets, read_at
from dnnl_ffi.defects._conditions import gapped, is_int8

P = TypeVar("P", bound=Problem)
D = TypeVar("D", bound=WithDst)


@dataclass(frozen=True)
class Failure(Generic[P]):
    """A wrong result of one kernel, with everything that a model may look at."""

    case: Case
    problem: P
    reference: Callable[[P, Arrays], Outputs]
    inputs: Arrays
    before: Arrays
    """What the runner wrote into the outputs beforehand, to notice elements that stay unwritten."""
    got: Arrays
    """The kernel's outputs."""
    defects: Sequence[str] = ()
    """The ids of the defects whose conditions hold."""
    models: Sequence[Model[P]] = ()
    """The defects that `expected` takes into account. Each model builds on those before it."""

    def expected(self, problem: P | None = None, /, **inputs: Array) -> Outputs:
        """The outputs to expect if the problem, or some of the inputs, were these."""
        changed = replace(self, problem=problem or self.problem, inputs=self.inputs | inputs, models=self.models[:-1])
        return self.models[-1](changed) if self.models else self.reference(changed.problem, changed.inputs)

    def expected_with(self, attributes: Attributes, /, **inputs: Array) -> Outputs:
        """The outputs to expect if the attributes were these."""
        return self.expected(self.problem.replace(attributes=attributes), **inputs)

    def old_values(self, role: str) -> Array:
        """What an output's buffer held before the kernel ran."""
        return self.before[role] if role in self.before else self.inputs[self.case.in_place.get(role, role)]

    def indices(self: Failure[D], axis: int) -> Array:
        """For each element of dst, its index along one axis."""
        return np.asarray(np.indices(self.problem.dst.dims, sparse=True)[axis])

    def post_op_inputs(self) -> Arrays:
        """The inputs of binary and PReLU post-ops."""
        return {role: values for role, values in self.inputs.items() if role.startswith("post_op_")}

    def operands(self) -> dict[str, MemoryDesc]:
        """The tensors of binary post-ops, by role."""
        chain = enumerate(self.problem.attributes.post_ops)
        roles = [f"post_op_{index}" for index, post_op in chain if isinstance(post_op, post_ops.Binary)]
        return {role: self.problem.chosen[role] for role in roles}


Model: TypeAlias = Callable[[Failure[P]], Outputs]


def allowing(outputs: Outputs, where: Mask = True, values: Values | None = None) -> Outputs:
    """Let the elements in `where` also be `values`, or anything at all if those are None."""
    allowance = Allowance("a known defect", where, values)
    return {role: each._replace(allowances=[*each.allowances, allowance]) for role, each in outputs.items()}


def either(first: Outputs, second: Outputs, where: Mask = True, role: str = "dst") -> Outputs:
    """Let the elements in `where` of one output be as in `second`, as well as in `first`."""
    one, other = first[role], second[role]
    allowances = [Allowance("a known defect", values=other.values), *other.allowances]
    allowances = [*one.allowances, *(each._replace(where=each.where & where) for each in allowances)]
    error = np.fmax(one.error, np.where(where, other.error, 0))
    return first | {role: one._replace(error=error, allowances=allowances)}


def before_post_op(problem: Problem, index: int) -> Attributes:
    """The attributes under which the problem's result is what the post-op with this index is given."""
    attributes = problem.attributes
    scales = {role: scale for role, scale in attributes.scales.items() if role != "dst"}
    points = {role: point for role, point in attributes.zero_points.items() if role != "dst"}
    return replace(attributes, post_ops=attributes.post_ops[:index], scales=scales, zero_points=points)


def unwritten(failure: Failure[P], where: Mask = True, **inputs: Array) -> Outputs:
    """The kernel does not write these elements of its outputs. The others are right, for any changed `inputs`."""
    return {
        role: each._replace(values=np.where(where, failure.old_values(role), each.values))
        for role, each in failure.expected(**inputs).items()
    }


def post_ops_read(failure: Failure[D], read: Arrays) -> Outputs:
    """Post-ops read these values for the elements of dst. Where one is NaN, the result may be anything."""
    outside = functools.reduce(np.logical_or, map(np.isnan, read.values()), np.zeros(failure.problem.dst.dims, bool))
    outputs = failure.expected(**read)
    return outputs | allowing({"dst": outputs["dst"]}, outside)


def post_ops_read_along(failure: Failure[D], axis: int, wanted: Array) -> Outputs:
    """The post-ops whose tensors vary only along `axis` read them at the `wanted` offsets."""
    vectors = {role: desc for role, desc in failure.operands().items() if math.prod(desc.dims) == desc.dims[axis] > 1}
    return post_ops_read(failure, {role: read_at(wanted, desc, failure.inputs[role]) for role, desc in vectors.items()})


def every_fourth_byte(failure: Failure[D]) -> Arrays:
    """What post-ops find in their 8-bit tensors if, in the last group of four channels, they step by four bytes."""
    channels, count = failure.indices(1), failure.problem.dst.dims[1]
    wanted = channels + (channels >= count - count % 4) * (channels % 4 * 3)
    vectors = {role: desc for role, desc in failure.operands().items() if is_int8(desc) and desc.dims[1] > 1}
    return {role: read_at(wanted, desc, failure.inputs[role]) for role, desc in vectors.items()}


def post_ops_assume_row_major_dst(failure: Failure[P]) -> Outputs:
    """Post-ops work out an element's indices from its offset in dst, as if dst were row-major."""
    dst = failure.problem.chosen["dst"]
    whole = {role: np.broadcast_to(failure.inputs[role], dst.dims) for role in failure.operands()}
    return failure.expected(**{role: values.take(offsets(dst), mode="wrap") for role, values in whole.items()})


def assumed_layouts(failure: Failure[P], assumed: Mapping[str, MemoryDesc]) -> Outputs:
    """The kernel addresses some tensors by the `assumed` descriptors. The elements that it misses stay as they were."""
    true, inputs = failure.problem.chosen, failure.inputs
    read = {role: read_at(offsets(assumed[role]), true[role], inputs[role]) for role in assumed.keys() & inputs.keys()}
    own = {role: assumed[role] for role in assumed.keys() & failure.problem.tensors()}  # without the post-ops' tensors
    outputs = failure.expected(failure.problem.replace(**own), **read)
    for role in assumed.keys() & outputs.keys():
        values, error, _, allowances = outputs[role]
        sources = read_at(offsets(true[role]), assumed[role], np.arange(values.size).reshape(values.shape))
        moved = functools.partial(_take, sources, values.shape)
        allowances = [each._replace(where=moved(each.where, False)) for each in allowances if each.values is None]
        outputs[role] = Expected(moved(values, failure.old_values(role)), moved(error, 0), allowances=allowances)
    return outputs


def data_assumed_in(failure: Failure[P], layout: str | Sequence[int], dims: Sequence[int] | None = None) -> Outputs:
    """The kernel addresses src, dst and their gradients as if they had this layout, and perhaps these dims."""
    data = {role: desc for role, desc in failure.problem.chosen.items() if role.removeprefix("diff_") in ("src", "dst")}
    return assumed_layouts(failure, {role: desc._like(layout, dims=dims or desc.dims) for role, desc in data.items()})


def gaps_ignored(failure: Failure[P], *names: str) -> Outputs:
    """The kernel addresses the tensors with one of these names in their role as if they had no gaps."""
    descs = {role: failure.problem.chosen[role] for role in gapped(failure.problem, *names)}
    dense = {role: desc._like(dense_strides(desc._order, desc.dims)) for role, desc in descs.items()}
    return assumed_layouts(failure, dense)


def _take(sources: Array, shape: tuple[int, ...], values: Values | Mask, default: Values) -> Array:
    """The elements of `values` with the flat indices `sources`, and `default` where the index is NaN."""
    taken = np.broadcast_to(values, shape).take(np.nan_to_num(sources).astype(int))
    return np.where(np.isnan(sources), default, taken)
