"""The primitives that plans are made of: free of known defects, compiled on first use, run on raw addresses."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core.arrays import dtype_of, ffi
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive import Primitive
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._core.queries import is_reference
from dnnl_ffi.errors import DefectError, SlowKernelWarning, UnimplementedError
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.plan import trace
from dnnl_ffi.ops.pooling import PoolingForward

T = TypeVar("T")

MAX_PLANS = 128  # of each kind; the least recently used goes first
LARGE_ELEMENTS = 1 << 18

_warned: set[tuple[object, ...]] = set()


class KernelName(NamedTuple):
    family: str
    implementation: str

    @classmethod
    def of(cls, desc: PrimitiveDesc) -> KernelName:
        return cls(desc._problem.family, desc.implementation)

    def __str__(self) -> str:
        return f"the {self.family} kernel {self.implementation}"


class Kernel:
    def __init__(self, desc: PrimitiveDesc, used: dict[KernelName, None]) -> None:
        self.desc, self.name, self._used = desc, KernelName.of(desc), used
        self.purpose = ""  # for `explain`, where the kind does not tell it
        self.is_reference = is_reference(desc.kind, self.name.implementation)
        self.is_jit = "jit" in self.name.implementation or "brg" in self.name.implementation

    def __call__(self, *pointers: Any) -> None:
        """Unchecked: a `char *` for each of `desc.inputs`, then for each of `desc.outputs`."""
        self._run(*pointers)
        if (calls := trace.get()) is not None:
            calls[self._step] += 1

    def memories(self, pointers: Sequence[Any]) -> list[Memory]:
        """The tensors at these addresses."""
        pairs = zip((self.desc.inputs | self.desc.outputs).values(), pointers, strict=True)
        return [Memory._over(desc, np.frombuffer(ffi.buffer(at, desc.size), np.uint8)) for desc, at in pairs]

    @cached_property
    def _run(self) -> Callable[..., None]:
        self._used[self.name] = None
        return defects.call_unguarded(Primitive, self.desc)._run  # whoever chose it has dealt with its defects

    @cached_property
    def _step(self) -> tuple[str, str, str]:
        desc = self.desc
        ends = [next(iter(tensors.values())) for tensors in (desc.inputs, desc.outputs)]
        detail = " -> ".join(f"{end.data_type} {'x'.join(map(str, end.dims))} {end.layout}" for end in ends)
        what = self.purpose or ("backward" if str(desc.prop_kind).startswith("backward") else desc.algorithm or "")
        return *self.name, f"{what.removeprefix(f'{desc.kind}_')} {detail}".strip()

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


class _NumpyCopy(Kernel):
    """oneDNN offers only one kernel for a reorder. If that one is wrong, NumPy moves the elements."""

    def __init__(self, desc: PrimitiveDesc) -> None:
        super().__init__(desc, {})
        self.name, self.is_reference, self.is_jit = KernelName("copy", "numpy"), False, False

    def _run(self, *pointers: Any) -> None:
        src, dst = self.memories(pointers)
        values, dtype = src.numpy(), dtype_of(dst.desc.data_type)
        with np.errstate(all="ignore"):
            if self.desc.attributes._accumulates:
                values = values + dst.numpy()
            if dtype.kind in "iu" and values.dtype != dtype:
                values = np.rint(values, dtype=np.float64).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            dst.write(values.astype(dtype, copy=False))


class Kernels:
    """Chooses a plan's kernels: for each operation the first that has no known defect and is not `avoided`."""

    def __init__(self, library: Library, avoided: frozenset[KernelName] = frozenset()) -> None:
        self.library, self.avoided, self.tuning = library, avoided, Tuning(library)
        self.used: dict[KernelName, None] = {}  # the vendor's kernels that have run or tried to, in order

    def require(
        self,
        op: Operation,
        attributes: Attributes | None = None,
        *,
        serial: bool = False,
        harmless: Collection[str] = (),
        prefer: str = "",
    ) -> Kernel:
        """`serial` work ends before other threads could help. `harmless` names defects that the caller avoids.

        A kernel whose name starts with `prefer` goes before the library's own choice.
        """
        return self._on_threads(serial, lambda: self._choose(PrimitiveDesc(op, attributes), harmless, prefer))

    def find(
        self,
        op: Operation,
        attributes: Attributes | None = None,
        *,
        serial: bool = False,
        harmless: Collection[str] = (),
        prefer: str = "",
    ) -> Kernel | None:
        """As `require`, but None where that would raise for lack of a kernel."""
        with contextlib.suppress(DefectError, UnimplementedError):
            if desc := self._on_threads(serial, lambda: PrimitiveDesc.create(op, attributes, allow_empty=True)):
                return self._on_threads(serial, lambda: self._choose(desc, harmless, prefer))
        return None

    @cached_property
    def pools_bytes(self) -> bool:
        """Whether the build has a fast kernel for maxima of 8-bit integers."""
        src = MemoryDesc((1, 64, 2, 2), "u8", "nhwc", library=self.library)
        found = self.find(PoolingForward(algorithm="max", src=src, kernel=2, strides=2))
        return found is not None and not found.is_reference

    def _on_threads(self, serial: bool, function: Callable[[], T]) -> T:
        return self.library._threads.call(1, function) if serial else function()

    def _choose(self, desc: PrimitiveDesc, harmless: Collection[str], prefer: str) -> Kernel:
        def objections(candidate: PrimitiveDesc) -> list[object]:
            known: list[object] = [defect for defect in candidate.defects if defect.id not in harmless]
            return known + [f"{name} is wrong" for name in self.avoided if name == KernelName.of(candidate)]

        if not desc.implementation.startswith(prefer):
            desc = desc._first(lambda each: each.implementation.startswith(prefer) and not objections(each)) or desc
        found = objections(desc)
        sound = next((each for each in desc.implementations() if not objections(each)), None) if found else desc
        if sound is None and desc.kind == "reorder":
            return _NumpyCopy(desc)
        if sound is None:
            raise DefectError(f"oneDNN {desc.library.version} cannot compute this: {found[0]}")
        return Kernel(sound, self.used)
