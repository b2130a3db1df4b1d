"""The primitives that plans are made of: free of known defects, compiled on first use, run on raw addresses."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dnnl_ffi import defects
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive import Primitive
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._core.queries import is_reference
from dnnl_ffi._core.runtime import num_threads
from dnnl_ffi.errors import DefectError, SlowKernelWarning, UnimplementedError
from dnnl_ffi.functional.plan import trace

MOST_PLANS = 128  # of each kind; the least recently used goes first
LARGE_ELEMENTS = 1 << 18

_warned: set[tuple[object, ...]] = set()


class Kernel:
    def __init__(self, desc: PrimitiveDesc) -> None:
        self.desc = desc
        self.purpose = ""  # for `explain`, where the kind does not tell it
        self.is_reference = is_reference(desc.kind, desc.implementation)
        self.is_jit = "jit" in desc.implementation or "brg" in desc.implementation

    def __call__(self, *pointers: Any) -> None:
        """Unchecked: a `char *` for each of `desc.inputs`, then for each of `desc.outputs`."""
        self._run(*pointers)
        if (calls := trace.get()) is not None:
            calls[self._step] += 1

    @cached_property
    def _run(self) -> Callable[..., None]:
        with defects.unguarded():  # whoever chose this kernel has dealt with its defects
            return Primitive(self.desc)._run

    @cached_property
    def _step(self) -> tuple[str, str, str]:
        desc = self.desc
        ends = [next(iter(tensors.values())) for tensors in (desc.inputs, desc.outputs)]
        detail = " -> ".join(f"{end.data_type} {'x'.join(map(str, end.dims))} {end.layout}" for end in ends)
        what = self.purpose or ("backward" if str(desc.prop_kind).startswith("backward") else desc.algorithm or "")
        return desc._problem.family, desc.implementation, f"{what.removeprefix(f'{desc.kind}_')} {detail}".strip()

    def warn_if_slow(self) -> None:
        """Warn, once for each kind and build, if a large problem has nothing better than this reference kernel."""
        if not self.is_reference:
            return
        desc = self.desc
        elements = max(math.prod(tensor.dims) for tensor in desc.inputs.values())
        if elements >= LARGE_ELEMENTS and (key := (desc.library, desc.kind)) not in _warned:
            _warned.add(key)
            message = f"oneDNN {desc.library.version} has only a slow reference kernel for this {desc.kind}: {desc!r}"
            warnings.warn(message, SlowKernelWarning, stacklevel=2)


def kernel(op: Operation, attributes: Attributes | None = None, *, harmless: Collection[str] = ()) -> Kernel:
    """The library's kernel for `op`. It avoids known defects or raises, unless the caller has made them `harmless`."""
    return _sound(PrimitiveDesc(op, attributes), harmless)


def kernel_or_none(
    op: Operation, attributes: Attributes | None = None, *, harmless: Collection[str] = ()
) -> Kernel | None:
    try:
        desc = PrimitiveDesc.create(op, attributes, allow_empty=True)
        return None if desc is None else _sound(desc, harmless)
    except (DefectError, UnimplementedError):
        return None


def one_thread_if(is_small: bool, library: Library) -> AbstractContextManager[None]:
    """Where to create the kernel for work that is over before other threads can help."""
    return num_threads(1, library=library) if is_small and library._threads.request else nullcontext()


def _sound(desc: PrimitiveDesc, harmless: Collection[str]) -> Kernel:
    """The first implementation with no defect that matters."""

    def faults(candidate: PrimitiveDesc) -> list[defects.Defect]:
        return [defect for defect in candidate.defects if defect.id not in harmless]

    for candidate in desc.implementations() if faults(desc) else [desc]:
        if not faults(candidate):
            return Kernel(candidate)
    raise DefectError(f"oneDNN {desc.library.version} cannot compute this: {faults(desc)[0]}")
