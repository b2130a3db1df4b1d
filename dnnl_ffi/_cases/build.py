"""From a case to the objects of one build."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dnnl_ffi import ops, post_ops
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.attributes import Attributes, PerAxis
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc


def memory_desc(tensor: Tensor, library: Library) -> MemoryDesc:
    dims = [None if axis in tensor.run_time else size for axis, size in enumerate(tensor.dims)]
    return MemoryDesc(dims, tensor.data_type, tensor.layout, library=library)


def forward_op(case: Case, library: Library) -> Operation:
    fields: dict[str, Any] = {role: memory_desc(tensor, library) for role, tensor in case.tensors.items()}
    for role in case.offsets:
        whole, start = case.whole(role)
        fields[role] = memory_desc(whole, library).submemory(case.tensors[role].dims, start)
    if case.op in ("Concat", "Sum"):
        fields["srcs"] = [fields.pop(f"src{index}") for index in range(len(fields.keys() - {"dst"}))]
    fields |= case.settings
    if case.backward:
        fields["prop_kind"] = "forward_training"
    op: Operation = getattr(ops, case.op)(**fields)
    return op


def backward_op(case: Case, forward: PrimitiveDesc) -> Operation:
    fields = {role: memory_desc(tensor, forward.library) for role, tensor in case.backward_tensors.items()}
    op: Operation = getattr(ops, str(case.backward))(forward=forward, **fields, **case.backward_settings)
    return op


def attributes(case: Case, library: Library) -> Attributes:
    """They go to the backward primitive too, which takes only `fpmath_mode`."""
    fields: dict[str, Any] = {}
    for name, value in case.attributes.items():
        if name == "post_ops":
            fields[name] = [_post_op(library, **post_op) for post_op in value]
        elif name in ("scales", "zero_points"):
            fields[name] = {role: _factor(factor) for role, factor in value.items()}
        else:
            fields[name] = _factor(value)
    return Attributes(**fields)


def _post_op(library: Library, kind: str, **fields: Any) -> Any:
    if "src1" in fields:
        fields["src1"] = memory_desc(Tensor(*fields["src1"]), library)
    return getattr(post_ops, kind)(**fields)


def _factor(value: Any) -> Any:
    return PerAxis(**value) if isinstance(value, Mapping) else value
