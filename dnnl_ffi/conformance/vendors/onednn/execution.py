"""Make a case's inputs, and run a kernel on them in fenced buffers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dnnl_ffi._cases.case import SECOND_RUN
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive import Primitive
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.families.family import Arrays, DataGenerator, Family, Skip
from dnnl_ffi.conformance.records import Fault
from dnnl_ffi.conformance.runner.buffers import Fence, Fenced, damage, fenced_scratchpad, given_dtype
from dnnl_ffi.conformance.runner.compare import generator_for, stored
from dnnl_ffi.conformance.vendors.onednn.kernels import Kernel
from dnnl_ffi.errors import UnimplementedError
from dnnl_ffi.post_ops import Sum


class Run(NamedTuple):
    """The memory that a kernel has run on."""

    buffers: dict[str, Fenced]
    scratchpad: Fence

    def damage(self, outputs: Iterable[str]) -> list[Fault]:
        """What the kernel did to memory that holds no element of its outputs."""
        faults = damage({**self.buffers, "scratchpad": self.scratchpad})
        return faults + [
            Fault(fault=fault, tensor=role) for role in outputs if (fault := self.buffers[role].layout_fault())
        ]


def fill(family: Family[Problem], kernel: Kernel, period: int | None = None) -> Arrays:
    """Values for the case's inputs, and for the outputs that the kernel adds to. Their types hold them exactly.

    With a `period`, they repeat after so many elements, which lets a short program hold them.
    """
    desc, forward = kernel.desc, kernel.forward
    wanted = forward.inputs | {role: tensor for role, tensor in desc.inputs.items() if role not in forward.outputs}
    if any(isinstance(post_op, Sum) for post_op in desc.attributes.post_ops):
        wanted["dst"] = desc.outputs["dst"]
    wanted = kernel.sized(wanted)
    try:
        for tensor in (*wanted.values(), *desc.outputs.values()):
            dtype_of(tensor.data_type)
    except UnimplementedError as error:  # it is NumPy that lacks the type, not the build
        raise Skip(str(error)) from None
    given = family.inputs(kernel.problem, DataGenerator(kernel.case.fill, wanted, generator_for(kernel.case)))
    inputs = {}
    for role, tensor in (desc.outputs | wanted).items():
        if (values := given.get(role)) is not None:
            if period and values.size:
                values = np.resize(values.ravel()[:period], values.shape)
            if tensor._is_broadcast:
                values = values[tuple(slice(None if stride else 1) for stride in tensor.strides)]
            inputs[role] = np.broadcast_to(stored(values, given_dtype(role, tensor, desc.attributes)), tensor.dims)
    return inputs


def run_forward(kernel: Kernel, inputs: Arrays) -> tuple[Arrays, Fenced | None]:
    """What a backward kernel reads of its forward one's outputs: arrays, and a workspace."""
    if not (roles := kernel.desc.inputs.keys() & kernel.forward.outputs.keys()):
        return {}, None
    forward = Kernel(kernel.case, kernel.forward, kernel.forward)
    buffers = execute(forward, inputs, before={}, workspace=None, in_place={}).buffers
    arrays = {role: buffers[role].memory.numpy().astype(np.float64) for role in roles - {"workspace"}}
    return arrays, buffers.get("workspace")


def run_unjudged(family: Family[Problem], kernel: Kernel) -> None:
    inputs = fill(family, kernel)
    from_forward, workspace = run_forward(kernel, inputs)
    execute(kernel, inputs | from_forward, before={}, workspace=workspace, in_place={})


def execute(
    kernel: Kernel, inputs: Arrays, before: Arrays, workspace: Fenced | None, in_place: Mapping[str, str]
) -> Run:
    """`before` is what the outputs hold at first. `in_place` names, for an output, the input whose buffer it takes."""
    desc, packings, buffers = kernel.desc, kernel.packings, {}

    def fenced(role: str, tensor: MemoryDesc) -> Fenced:
        """A kernel may address its workspace as it does its data. That overrun must not reach the heap."""
        reach = sum(each.size for each in desc.inputs.values()) if role == "workspace" else 0
        return Fenced(tensor, reach)

    for role, tensor in kernel.sized(desc.inputs).items():
        buffers[role] = buffer = fenced(role, tensor)
        if role == "workspace" and workspace:  # it is not sealed, because a backward primitive may use it as scratch
            size = min(tensor.size, workspace.bytes.size)
            buffer.bytes[:size] = workspace.bytes[:size]
            continue
        if role in packings:
            buffer.write_through(packings[role], inputs[role])
        else:
            buffer.write_input(role, inputs[role], desc.attributes)
        if role not in in_place.values():
            buffer.seal()
    for role, tensor in kernel.sized(desc.outputs).items():
        buffers[role] = buffer = buffers[in_place[role]] if role in in_place else fenced(role, tensor)
        if role in before:
            buffer.write_output(before[role])
        elif role in inputs and role not in in_place:
            buffer.write_input(role, inputs[role], desc.attributes)
    with fenced_scratchpad(desc.scratchpad_desc) as scratchpad:
        primitive = Primitive(desc)
        if kernel.case.fill == SECOND_RUN:
            primitive.execute(**{role: Memory(tensor) for role, tensor in desc.inputs.items()})
        primitive.execute(**{role: buffer.memory for role, buffer in buffers.items()})
    return Run(buffers, scratchpad)
