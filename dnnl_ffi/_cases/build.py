"""From a case to the objects of one build.

A case first becomes the calls that make its objects. A run evaluates them and a reproducer script prints them, so the
two cannot differ.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from dnnl_ffi import post_ops
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.operations import BY_CLASS_NAME
from dnnl_ffi._core import problems
from dnnl_ffi._core.attributes import Attributes, Dropout
from dnnl_ffi._core.factors import PerAxis, PerCall
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc


class Call(NamedTuple):
    maker: type  # a public class
    arguments: Mapping[str, object]  # calls, tensors, submemories, lists and dicts of these, and plain values


class Submemory(NamedTuple):
    whole: Tensor
    dims: tuple[int, ...]
    offsets: tuple[int, ...]


class ChosenWeights(NamedTuple):
    """The weights' descriptor of the kernel that the build chooses for this operation."""

    op: Call
    attributes: Call


def forward_call(case: Case) -> Call:
    fields: dict[str, object] = dict(case.tensors)
    for role, offset in case.offsets.items():
        first, *rest = dims = tuple(case.tensors[role].dims)
        whole = case.tensors[role]._replace(dims=(offset + first, *rest))
        fields[role] = Submemory(whole, dims, (offset, *[0] * len(rest)))
    fields |= {role: ChosenWeights(forward_call(each), attributes_call(each)) for role, each in case.packed_for.items()}
    if issubclass(BY_CLASS_NAME[case.op]._record, problems.WithSrcs):
        fields["srcs"] = [fields.pop(f"src{index}") for index in range(len(fields.keys() - {"dst"}))]
    training = {"prop_kind": "forward_training"} if case.backward else {}
    return Call(BY_CLASS_NAME[case.op], {**fields, **case.settings, **training})


def backward_call(case: Case, forward: object) -> Call:
    fields = {"forward": forward, **case.backward_tensors, **case.backward_settings}
    return Call(BY_CLASS_NAME[str(case.backward)], fields)


def attributes_call(case: Case) -> Call:
    """The attributes go to the backward primitive too, which takes only the modes."""
    return Call(Attributes, {name: _attribute(value) for name, value in case.attributes.items()})


def _attribute(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_attribute(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    if "kind" in value:
        post_op = getattr(post_ops, value["kind"])
        tensors = post_op._tensor_fields()
        fields = {name: Tensor(*each) if name in tensors else each for name, each in value.items() if name != "kind"}
        return Call(post_op, fields)
    if "values" in value:
        return Call(PerAxis, {**value, "values": tuple(value["values"])})  # a tuple's items are not evaluated
    if "axes" in value or "mask" in value:
        return Call(PerCall if "axes" in value else Dropout, dict(value))
    return {role: _attribute(each) for role, each in value.items()}


def memory_desc(tensor: Tensor, library: Library) -> MemoryDesc:
    return MemoryDesc(tensor.declared_dims, tensor.data_type, tensor.layout, library=library)


def sized(case: Case, desc: PrimitiveDesc, tensors: dict[str, MemoryDesc]) -> dict[str, MemoryDesc]:
    """The same tensors of `desc`, with the sizes that the case leaves to run time filled in."""
    late = {role: tensor._replace(run_time=()) for role, tensor in case.tensors.items() if tensor.run_time}
    known = {role: memory_desc(tensor, desc.library) for role, tensor in late.items()}
    known |= {role: each.sized(known) for role, each in desc._attribute_arguments.items()}
    return {role: known[role] if None in tensor.dims else tensor for role, tensor in tensors.items()}


def forward_op(case: Case, library: Library) -> Operation:
    op: Operation = _evaluate(forward_call(case), library)
    return op


def backward_op(case: Case, forward: PrimitiveDesc) -> Operation:
    op: Operation = _evaluate(backward_call(case, forward), forward.library)
    return op


def attributes(case: Case, library: Library) -> Attributes:
    made: Attributes = _evaluate(attributes_call(case), library)
    return made


def _evaluate(value: object, library: Library) -> Any:
    match value:
        case Call(maker, arguments):
            return maker(**_evaluate(arguments, library))
        case Submemory(whole, dims, offsets):
            return memory_desc(whole, library).submemory(dims, offsets)
        case ChosenWeights(op, given):
            return PrimitiveDesc(_evaluate(op, library), _evaluate(given, library)).inputs["weights"]
        case Tensor():
            return memory_desc(value, library)
        case list():
            return [_evaluate(each, library) for each in value]
        case dict():
            return {key: _evaluate(each, library) for key, each in value.items()}
    return value
