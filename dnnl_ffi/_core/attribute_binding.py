"""Turn `Attributes` into the library's attribute handle and the execution arguments that it implies, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._abi.symbols import needs_newer
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import KINDS, Attributes, PerAxis, values_and_axes
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import argument_number
from dnnl_ffi._core.problems import Problem, WithDst
from dnnl_ffi.errors import ArgumentError, UnimplementedError


class Binding:
    """The library's form of one problem's attributes. Each attribute and each post-op adds itself to it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.abi = problem, problem.library._abi
        self.handle = self.abi.make("primitive_attr", self.abi.c.dnnl_primitive_attr_create)
        self.chain = self.abi.make("post_ops", self.abi.c.dnnl_post_ops_create)
        # What every execution passes, by argument number.
        self.constants: dict[int, Array] = {
            argument_number(problem, role): np.zeros(size, np.float32) for role, size in problem.unread.items()
        }

    @property
    def dst(self) -> MemoryDesc:
        """The tensor that post-ops apply to."""
        if not isinstance(self.problem, WithDst) or self.problem.forward is not None:
            raise UnimplementedError(f"{self.problem.name} takes no post_ops")
        return self.problem.dst

    def set(self, name: str, *values: object) -> None:
        self.abi.check(getattr(self.abi.c, f"dnnl_primitive_attr_set_{name}")(self.handle, *values), f"set {name}")

    def mask(self, name: str, axes: Sequence[int], desc: MemoryDesc) -> int:
        if not all(0 <= axis < len(desc.dims) and desc.dims[axis] is not None for axis in axes):
            raise ArgumentError(f"the axes of {name} are {axes}, which dims {desc.dims} do not all have")
        return sum(1 << axis for axis in set(axes))

    def factors(self, name: str, role: str, factor: float | PerAxis) -> tuple[int, int, tuple[float, ...]]:
        """The argument number, the mask and the values of one tensor's scales or zero points."""
        tensors = self.problem.tensors()
        if role not in tensors:
            raise ArgumentError(f"{name} is for {role!r}, but {self.problem.name} has only {', '.join(tensors)}")
        values, axes = values_and_axes(factor)
        mask = self.mask(f"the {name} of {role}", axes, tensors[role])
        count = math.prod(tensors[role].dims[axis] for axis in axes)
        if len(values) != count:
            raise ArgumentError(f"the {name} of {role} need {count} values along axes {axes}, not {len(values)}")
        return argument_number(self.problem, role), mask, values


def bind_attributes(attributes: Attributes, problem: Problem) -> Binding:
    binding, version = Binding(problem), problem.library.version
    # The library's own scratchpad belongs to the creating thread: any other that runs or frees the primitive crashes.
    binding.set("scratchpad_mode", binding.abi.c.dnnl_scratchpad_mode_user)
    for name, kind in KINDS.items():
        if value := getattr(attributes, name) or kind.default:
            if version < kind.since:
                raise needs_newer(f"the attribute {name}", kind.since, version)
            kind.bind(name, value, binding)
    binding.set("post_ops", binding.chain)  # last, because on 2.x the scales may have added one
    return binding


def attr_of(library: Library, primitive_desc: Any) -> Any:
    return library._abi.get("const_dnnl_primitive_attr_t", library.c.dnnl_primitive_desc_get_attr, primitive_desc)


def attr_without_post_ops(library: Library, primitive_desc: Any) -> Any:
    abi, c = library._abi, library.c
    attr = abi.make("primitive_attr", c.dnnl_primitive_attr_clone, attr_of(library, primitive_desc))
    abi.check(c.dnnl_primitive_attr_set_post_ops(attr, abi.make("post_ops", c.dnnl_post_ops_create)), "drop post-ops")
    return attr


def read_attributes(library: Library, primitive_desc: Any) -> Attributes:
    """Those of a descriptor that someone else created. The C API does not give quantization back."""
    attr = attr_of(library, primitive_desc)
    found: dict[str, Any] = {
        name: kind.read(name, library, attr) for name, kind in KINDS.items() if library.version >= kind.since
    }
    return Attributes(**{name: value for name, value in found.items() if value})
