"""Turn `Attributes` into the library's attribute handle and the execution arguments that it implies, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnl_ffi._abi.symbols import needs_newer
from dnnl_ffi._common.checks import as_ints
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attribute_arguments import AttributeArgument, require_whole_groups
from dnnl_ffi._core.attributes import KINDS, Attributes
from dnnl_ffi._core.factors import Factor, PerAxis, PerCall, layout_of, shape_of, stored, values_of
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory import Memory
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
        self.constants: dict[int, Memory] = {}  # what every execution passes, by argument number
        self.arguments: dict[str, AttributeArgument] = {}  # what each call has to pass, by name
        self.tensors: dict[str, tuple[int, MemoryDesc]] = {}  # those of post-ops that can be quantized, by role
        for role, size in problem.unread.items():
            self._add_constant(argument_number(problem, role), np.zeros(size, np.float32), "f32")

    @property
    def dst(self) -> MemoryDesc:
        """The tensor that post-ops apply to."""
        if not isinstance(self.problem, WithDst) or self.problem.forward is not None:
            raise UnimplementedError(f"{self.problem.name} takes no post_ops")
        return self.problem.dst

    def set(self, name: str, *values: object) -> None:
        self.abi.check(getattr(self.abi.c, f"dnnl_primitive_attr_set_{name}")(self.handle, *values), f"set {name}")

    def mask(self, name: str, axes: Sequence[int], desc: MemoryDesc, at_run_time: bool = False) -> int:
        """`at_run_time` is whether the sizes of these axes may be left to run time."""
        if not all(0 <= axis < len(desc.dims) and (at_run_time or desc.dims[axis] is not None) for axis in axes):
            raise ArgumentError(f"the axes of {name} are {axes}, which dims {desc.dims} do not all have")
        return sum(1 << axis for axis in set(axes))

    def require(self, what: str, since: tuple[int, int]) -> None:
        if self.abi.version < since:
            raise needs_newer(what, since, self.abi.version)

    def tensor(self, name: str, role: str) -> tuple[int, MemoryDesc]:
        """The argument number and the descriptor of a tensor that the attribute `name` applies to."""
        tensors = self.problem.tensors()
        if role in tensors:
            return argument_number(self.problem, role), tensors[role]
        if role in self.tensors:
            return self.tensors[role]
        roles = ", ".join([*tensors, *self.tensors])
        raise ArgumentError(f"{name} is for {role!r}, but {self.problem.name} has only {roles}")

    def add_number(self, name: str, data_type: str, host_scalar: bool = False) -> None:
        """Require one number of each call. `name` is that of its `DNNL_ARG_ATTR_` constant."""
        desc = MemoryDesc((1,), data_type, library=self.problem.library)
        number = getattr(self.abi.c, f"DNNL_ARG_ATTR_{name.upper()}")
        self.arguments[name] = AttributeArgument(name, number, desc, PerCall(host_scalar=host_scalar))

    def add_factor(self, name: str, role: str, factor: Factor, usual_type: str) -> None:
        """Declare one tensor's scales, zero points or reductions, and see to it that execution passes their values."""
        (argument, tensor), layout, what = self.tensor(name, role), layout_of(factor), f"the {name} of {role}"
        mask, shape = self._checked_layout(what, factor, tensor)
        data_type = layout.data_type or usual_type
        settings = [len(layout.groups), self.abi.dims(layout.groups), self.abi.number("dnnl_data_type_t", data_type)]
        if layout.quantization_mode:
            self.require(f"quantization_mode={layout.quantization_mode!r}", (3, 11))
            if role != "dst":
                raise ArgumentError(f"{what} cannot have a quantization_mode: only dst's scales can")
            mode = self.abi.number("dnnl_quantization_mode_t", layout.quantization_mode)
            self.set(f"{name}_v3", argument, mask, *settings, layout.host_scalar, mode)
        elif layout.host_scalar:
            self.require(f"a host_scalar for {what}", (3, 10))
            self.set(f"{name}_v2", argument, mask, *settings, True)
        elif layout.groups or data_type != usual_type or name == "precomputed_reductions":
            self.require(f"giving groups or a data_type to {what}", (3, 4))
            self.set(name, argument, mask, *settings)
        elif name == "zero_points":
            self.abi.set_zero_point(self.handle, argument, mask)
        else:
            self.set("scales_mask", argument, mask)
        number = getattr(self.abi.c, f"DNNL_ARG_ATTR_{name.upper()}") | argument
        if isinstance(factor, PerCall):
            desc = tensor._like(dims=shape, data_type=data_type)
            self.arguments[f"{role}_{name}"] = AttributeArgument(f"{role}_{name}", number, desc, factor, role)
        else:
            self._add_constant(number, stored(values_of(factor), data_type), data_type)

    def plain_values(self, name: str, role: str, factor: Factor) -> tuple[int, int, tuple[float, ...]]:
        """The argument number, the mask and the values, for a C function that takes the f32 values themselves."""
        (argument, tensor), layout, what = self.tensor(name, role), layout_of(factor), f"the {name} of {role}"
        if layout.groups or layout.data_type not in (None, "f32"):
            raise needs_newer(f"giving groups or a data_type to {what}", (3, 4), self.abi.version)
        if isinstance(factor, PerCall) or role in self.tensors:
            how = "with each call" if isinstance(factor, PerCall) else "at all"
            raise needs_newer(f"giving {what} {how}", (3, 0), self.abi.version)
        return argument, self._checked_layout(what, factor, tensor)[0], tuple(values_of(factor).tolist())

    def _checked_layout(self, what: str, factor: Factor, tensor: MemoryDesc) -> tuple[int, tuple[Any, ...]]:
        """The mask and the shape of the values."""
        layout = layout_of(factor)
        axes = as_ints("axes", layout.axes)
        mask = self.mask(what, axes, tensor, at_run_time=isinstance(factor, PerCall))
        require_whole_groups(what, layout, tensor)
        shape = shape_of(layout, tensor.dims)
        if isinstance(factor, PerAxis) and len(factor.values) != math.prod(shape):
            raise ArgumentError(f"{what} need {math.prod(shape)} values along axes {axes}, not {len(factor.values)}")
        return mask, shape

    def _add_constant(self, number: int, values: Array, data_type: str) -> None:
        # A new Memory has slack after its end, which kernels that load whole vectors need.
        self.constants[number] = Memory(MemoryDesc(values.shape, data_type, library=self.problem.library))
        self.constants[number].write(values)


def bind_attributes(attributes: Attributes, problem: Problem) -> Binding:
    binding = Binding(problem.replace(attributes=attributes))
    # The library's own scratchpad belongs to the creating thread: any other that runs or frees the primitive crashes.
    binding.set("scratchpad_mode", binding.abi.c.dnnl_scratchpad_mode_user)
    for name, kind in KINDS.items():
        value = getattr(attributes, name) or kind.default
        if value and (value != kind.default or binding.abi.version >= kind.since):  # an older build has no other
            binding.require(f"the attribute {name}", kind.since)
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


def has_dropout(library: Library, primitive_desc: Any) -> bool:
    """Whether a descriptor that someone else created has it."""
    if library.version < (3, 6):
        return False
    abi, attr = library._abi, attr_of(library, primitive_desc)
    if library.version < (3, 11):
        return bool(abi.layout(abi.get("const_dnnl_memory_desc_t", abi.c.dnnl_primitive_attr_get_dropout, attr)).dims)
    getter = abi.c.dnnl_primitive_attr_get_dropout_v2
    mask, seed_type, *flags = (abi.ffi.new(ctype) for ctype in abi.ffi.typeof(getter).args[1:])
    abi.check(getter(attr, mask, seed_type, *flags), "read the dropout")
    return bool(seed_type[0])


def read_attributes(library: Library, primitive_desc: Any) -> Attributes:
    """Those of a descriptor that someone else created. The C API does not give quantization back."""
    attr = attr_of(library, primitive_desc)
    found: dict[str, Any] = {
        name: kind.read(name, library, attr) for name, kind in KINDS.items() if library.version >= kind.since
    }
    return Attributes(**{name: value for name, value in found.items() if value})
