"""The kernels that a build offers for a case."""

from __future__ import annotations

import itertools
from collections.abc import Generator
from dataclasses import dataclass, replace

from dnnl_ffi._cases import build
from dnnl_ffi._cases.case import CACHED_WALK, Case
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive import Primitive
from dnnl_ffi._core.primitive_desc import PrimitiveDesc, _handles
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.records import Fault, Result
from dnnl_ffi.conformance.vendors.onednn import labels
from dnnl_ffi.errors import UnimplementedError
from dnnl_ffi.ops import Reorder

_MAX_WALK = 100  # a faulty iterator may never end


@dataclass(frozen=True)
class Kernel:
    """One implementation of one case."""

    case: Case
    desc: PrimitiveDesc
    forward: PrimitiveDesc
    """The forward kernel that a backward one follows. In a forward case, it is `desc` itself."""
    forward_name: str = ""
    name: str = ""
    dispatched: bool = False
    """Whether the library chooses it. A backward kernel must be its choice after the forward one that it chooses."""

    @cached_property
    def problem(self) -> Problem:
        """What the references and the defects' conditions are given."""
        desc, case = self.desc, self.case
        unsized = {role: tensor for role, tensor in desc._problem.tensors().items() if None in tensor.dims}
        return desc._problem_with_kernel().replace(
            in_place=case.in_place, walks_cached_kernels=case.fill == CACHED_WALK, **self.sized(unsized)
        )

    @property
    def has_known_crash(self) -> bool:
        return any(defect.effect == "crash" for defect in (*self.forward.defects, *self.desc.defects))

    @property
    def outputs(self) -> dict[str, MemoryDesc]:
        """The outputs that are judged. A workspace has no documented content."""
        return {role: tensor for role, tensor in self.desc.outputs.items() if role != "workspace"}

    @property
    def packings(self) -> dict[str, Reorder]:
        """The reorders that bring weights into the layouts that the library chose."""
        inputs, layouts = self.desc.inputs, self.case.packed_from
        return {role: Reorder(src=inputs[role]._like(layout), dst=inputs[role]) for role, layout in layouts.items()}

    def sized(self, tensors: dict[str, MemoryDesc]) -> dict[str, MemoryDesc]:
        """The same tensors, with the sizes that the case leaves to run time filled in."""
        return build.sized(self.case, self.desc, tensors)

    def descriptor_faults(self) -> list[Fault]:
        """What can be seen to be wrong without running it."""
        if self.case.fill == CACHED_WALK and (faults := _walk_faults(self.desc)):
            return faults
        overlapping = [role for role, tensor in self.desc.outputs.items() if tensor._is_broadcast]
        return [{"fault": "overlapping elements", "tensor": role} for role in overlapping]


def list_kernels(case: Case, library: Library, first_only: bool) -> Generator[Result, None, dict[str, Kernel]]:
    """Return the kernels by name. Creating a descriptor may crash, so this yields a notice before each creation."""
    attributes, op = build.attributes(case, library), build.forward_op(case, library)
    forwards = yield from _named_implementations(op, attributes, first_only, {"dispatched": True})
    chosen = first_forward = next(iter(forwards), None)
    kernels = {} if case.backward else {name: Kernel(case, desc, desc, name) for name, desc in forwards.items()}
    if case.backward:
        chosen = None
        # A backward kernel is offered only after the forward ones whose workspace it can read. Forward kernels with
        # known defects are tried last, so that their faults are not blamed on the backward one.
        for forward_name, forward in sorted(forwards.items(), key=lambda each: bool(each[1].defects)):
            backward = build.backward_op(case, forward)
            notice = Result(forward=forward_name, dispatched=forward_name == first_forward)
            backwards = yield from _named_implementations(backward, attributes, first_only, notice)
            chosen = next(iter(backwards), None) if notice["dispatched"] else chosen
            for name, desc in backwards.items():
                kernels.setdefault(name, Kernel(case, desc, forward, forward_name))
    if not kernels:
        raise UnimplementedError("the build has no kernel for it on this CPU")
    return {name: replace(kernel, name=name, dispatched=name == chosen) for name, kernel in kernels.items()}


def _named_implementations(
    op: Operation, attributes: Attributes, first_only: bool, notice: Result
) -> Generator[Result, None, dict[str, PrimitiveDesc]]:
    """The second kernel of one name is called `name #2`."""
    found: dict[str, PrimitiveDesc] = {}
    notice = notice | {"signals": labels.signals(op._problem())}
    yield notice
    if (first := PrimitiveDesc.create(op, attributes, allow_empty=True)) is not None:
        yield notice | {"dispatched": False}  # a crash from here on is in a kernel that the library passes over
        for desc in [first] if first_only else first.implementations():
            namesakes = sum(other.implementation == desc.implementation for other in found.values())
            found[desc.implementation + (f" #{namesakes + 1}" if namesakes else "")] = desc
    return found


def _walk_faults(desc: PrimitiveDesc) -> list[Fault]:
    """The C API's iterator must list the same kernels when one of them is in the primitive cache."""
    names = [each.implementation for each in desc.implementations()]  # this empties the cache first
    Primitive(desc)
    handles = itertools.islice(_handles(desc._problem, desc._bound.handle), _MAX_WALK)
    walked = [desc._with_handle(handle).implementation for handle in handles]
    if walked == names:
        return []
    fault = "repeated kernel" if [name for name, _ in itertools.groupby(walked)] == names else "other kernels"
    return [{"fault": fault, "reason": f"the walk gave {walked}, not {names}"}]
