"""A chain of kernels over places in a few buffers. It is worked out once, and then only replayed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._common.checks import FLOAT32_MAX
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core.arrays import ALIGNMENT, Array, ffi
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi._core.scratch import borrow, give_back
from dnnl_ffi.functional._check.samples import mark_scratch_unwritten
from dnnl_ffi.functional._check.steps import run_checked
from dnnl_ffi.functional._plans.checked import DensePlan
from dnnl_ffi.functional._plans.kernels import Kernel, Kernels
from dnnl_ffi.functional._plans.pieces import divisor
from dnnl_ffi.functional._plans.tuning import Tuning, fastest
from dnnl_ffi.functional.plan import untraced
from dnnl_ffi.ops.elementwise import Binary, EltwiseForward
from dnnl_ffi.ops.linear import Matmul

ITEM_BYTES = {"f32": 4, "s32": 4, "bf16": 2, "s8": 1, "u8": 1}
LONGEST_DOT = 1024

# Ones for sums, and fours for probes. The kernels take the lowest float for "no value yet", so a probe has to find it
# as it finds an infinity: multiplied by four, it becomes one.
_CONSTANTS = ffi.from_buffer(np.repeat(np.array([1, 4], np.float32), LONGEST_DOT))


class Place(NamedTuple):
    """An address in one of the buffers that `Program.run` has."""

    buffer: int
    offset: int = 0  # in bytes

    def after(self, elements: int, data_type: str = "f32") -> Place:
        return Place(self.buffer, self.offset + elements * ITEM_BYTES[data_type])


class Strided(NamedTuple):
    place: Place
    steps: Sequence[int]  # in elements
    data_type: str = "f32"


_SCRATCH, ONES, _FOURS = Place(0), Place(1), Place(1, 4 * LONGEST_DOT)
PROBES = Place(2)
SOURCE, RESULT = Place(3), Place(4)  # the first two arguments of `run`
_BOTH_ENDS = np.ndarray.argmin, np.ndarray.argmax

Step = tuple[Kernel, tuple[Place, ...]]
Call = Callable[[Kernel, tuple[Place, ...], list[Any]], None]


def extra(index: int) -> Place:
    """One of the further arguments of `run`."""
    return Place(RESULT.buffer + 1 + index)


@functools.cache
def _fastest_search(library: Library) -> str:
    """The kernel to prefer for probes. It is timed on one thread, which other work on the machine disturbs least."""
    rows, sums = np.ones((64, LONGEST_DOT), np.float32), np.empty(64, np.float32)
    op = Matmul(src=MemoryDesc(rows.shape, library=library), weights=MemoryDesc((LONGEST_DOT, 1), library=library))
    found = [Kernels(library).find(op, serial=True, prefer=name) for name in ("gemm:jit", "")]
    candidates = {kernel.name.implementation: kernel for kernel in found if kernel}
    if len(candidates) < 2:
        return ""
    pointers = ffi.from_buffer(rows), _CONSTANTS, ffi.from_buffer(sums)
    return fastest(candidates, lambda name: untraced(candidates[name], *pointers))


def _run_steps(steps: list[Step], buffers: list[Any], call: Call | None) -> None:
    for kernel, places in steps:
        pointers = [buffers[buffer] + offset if offset else buffers[buffer] for buffer, offset in places]
        call(kernel, places, pointers) if call else kernel(*pointers)


class Program(DensePlan):
    # Defects that do not rule a kernel out. Integer results that large are refused, whichever sign they get.
    harmless: tuple[str, ...] = ("reorder-s32-overflow",)

    def __init__(self, kernels: Kernels, work: int, searches: Sequence[Callable[[Array], Any]] = _BOTH_ENDS) -> None:
        """`work` counts the elements that are read. If they are few, NumPy's `searches` stand in for the probes."""
        self.kernels, self.library, self.tuning = kernels, kernels.library, kernels.tuning
        self._is_small, self._searches = work < Tuning.serial_elements, searches
        self._steps: list[Step] = []
        self._descs: dict[object, MemoryDesc] = {}
        self._kernels: dict[object, Kernel | None] = {}
        self._scratch_used = self._scratch_size = self._probes = 0
        self._probe_with_numpy = False

    def desc(
        self, dims: Sequence[int], layout: str | tuple[int, ...] | None = None, data_type: str = "f32"
    ) -> MemoryDesc:
        key = tuple(dims), data_type, layout
        if key not in self._descs:
            self._descs[key] = MemoryDesc(*key, library=self.library)
        return self._descs[key]

    def strided(self, dims: Sequence[int], strides: Sequence[int], data_type: str = "f32") -> MemoryDesc:
        """An axis of length 1 gets a stride that follows from the others, since oneDNN refuses most."""
        steps = list(strides)
        for axis in reversed(range(len(dims))):
            if dims[axis] == 1:
                inner = [size * step for size, step in zip(dims[axis + 1 :], steps[axis + 1 :], strict=True)]
                steps[axis] = max(inner, default=1)
                if any(step < steps[axis] < size * step for size, step in zip(dims[:axis], steps, strict=False)):
                    steps[axis] = max(size * step for size, step in zip(dims, strides, strict=True) if size > 1)
        return self.desc(dims, tuple(steps), data_type)

    def find(
        self, op: Operation, attributes: Attributes | None = None, serial: bool = True, prefer: str = ""
    ) -> Kernel | None:
        """The kernel for `op`, if the library has a sound one. Equal pieces share theirs.

        Unless `serial` is False, one with few elements runs on one thread.
        """
        key = op, attributes, prefer
        if key not in self._kernels:
            elements = max(math.prod(desc.dims) for desc in op._problem().tensors().values())
            operands = 1 + len(attributes.post_ops if attributes else ())
            serial = serial and elements * operands < Tuning.serial_elements
            self._kernels[key] = self.kernels.find(op, attributes, serial=serial, harmless=self.harmless, prefer=prefer)
        return self._kernels[key]

    def require(
        self, op: Operation, attributes: Attributes | None = None, serial: bool = True, prefer: str = ""
    ) -> Kernel:
        """As `find`, but where there is no kernel it raises an error that says why."""
        return self.find(op, attributes, serial, prefer) or self.kernels.require(op, attributes, harmless=self.harmless)

    def is_jit(self, op: Operation) -> bool:
        found = self.find(op)
        return found is not None and found.is_jit

    def add(
        self,
        op: Operation,
        *places: Place,
        attributes: Attributes | None = None,
        purpose: str = "",
        serial: bool = True,
        prefer: str = "",
    ) -> Kernel:
        """Append a call of `op`, with a place for each of its inputs and then each of its outputs."""
        chosen = self.require(op, attributes, serial, prefer)
        chosen.purpose = purpose
        chosen.warn_if_slow()
        self._steps.append((chosen, places))
        return chosen

    def map(
        self, algorithm: str, count: int, *places: Place, data_type: str = "f32", purpose: str = "", **parameters: Any
    ) -> None:
        """An eltwise function of so many elements."""
        op = EltwiseForward(algorithm=algorithm, src=self.desc((count,), None, data_type), **parameters)
        self.add(op, *places, purpose=purpose)

    def copy(self, dims: Sequence[int], source: Strided, target: Strided) -> None:
        """A reorder between two strided arrays."""
        axes: list[tuple[int, ...]] = []
        for size, *steps in zip(dims, source.steps, target.steps, strict=True):
            if axes and [*axes[-1][1:]] == [size * step for step in steps]:
                size *= axes.pop()[0]
            axes += [(size, *steps)] * (size > 1)
        (*outer, length), *strides = zip(*axes or [(1, 1, 1)], strict=True)
        # The fast kernel needs whole vectors along the last axis, so a second call copies the last 16 elements.
        odd = length % 16 if length % 8 and length > 32 and math.prod(dims) >= Tuning.serial_elements else 0
        ends = list(zip((source, target), strides, strict=True))
        for start, count in [(0, length - odd), (length - 16, 16)][: 1 + bool(odd)]:
            src, dst = (self.strided((*outer, count), steps, end.data_type) for end, steps in ends)
            places = (end.place.after(start * steps[-1], end.data_type) for end, steps in ends)
            self.add(Reorder(src=src, dst=dst), *places)

    def join(
        self,
        algorithm: str,
        count: int,
        sources: Sequence[Place],
        target: Place,
        data_type: str = "f32",
        then: Sequence[post_ops.Eltwise] = (),
    ) -> None:
        """A binary function of two or more runs of so many elements, in one pass: post-ops take in all but two."""
        if len(sources) > 2 and not self.joins_at_once():  # on Arm, the fast kernel takes no such post-ops
            self.join(algorithm, count, sources[:-1], target, data_type)
            sources = target, sources[-1]
        run = self.desc((1, count), None, data_type)
        others = Attributes(post_ops=[*[post_ops.Binary(algorithm, run)] * (len(sources) - 2), *then])
        self.add(Binary(algorithm=algorithm, src0=run, src1=run, dst=run), *sources, target, attributes=others)

    def joins_at_once(self) -> bool:
        """Whether the build has a fast kernel for `join`."""
        run = self.desc((1, 64))
        op, third = Binary(algorithm="max", src0=run, src1=run, dst=run), post_ops.Binary("max", run)
        found = self.find(op, Attributes(post_ops=[third]))
        return found is not None and found.is_jit

    def temporary(self, size: int) -> Place:
        """Scratch bytes, until the enclosing `reusing_scratch` ends."""
        place = _SCRATCH._replace(offset=self._scratch_used)
        self._scratch_used += (math.ceil(size / ALIGNMENT) + 1) * ALIGNMENT
        self._scratch_size = max(self._scratch_size, self._scratch_used)
        return place

    @contextlib.contextmanager
    def reusing_scratch(self) -> Iterator[None]:
        used = self._scratch_used
        yield
        self._scratch_used = used

    def probe(self, place: Place, count: int) -> None:
        """Look for NaN and infinities among `count` floats of the source: any sum of them shows it.

        It goes before the kernels that read the same piece, since it brings memory into the cache faster than they do.
        """
        self._probe_with_numpy = self._is_small
        length = divisor(count, LONGEST_DOT // 4, LONGEST_DOT) or LONGEST_DOT
        rows, rest = divmod(0 if self._probe_with_numpy else count, length)
        for dims, start in [((rows, length), 0), ((1, rest), count - rest)]:
            if 0 not in dims:
                op = Matmul(src=self.desc(dims), weights=self.desc((dims[1], 1)))
                places = place.after(start), _FOURS, PROBES.after(self._probes)
                self.add(op, *places, purpose="look for NaN:", prefer=_fastest_search(self.library))
                self._probes += dims[0]

    def check(self, source: Array, result: Array, *extras: Array) -> tuple[bool, bool]:
        """Check each kernel's first call and, if its data showed nothing, its last."""
        remaining = Counter(kernel for kernel, places in self._steps if self._is_checked_alone(places))
        proved: dict[Kernel, bool] = {}

        def call(kernel: Kernel, places: tuple[Place, ...], pointers: list[Any]) -> None:
            is_due = self._is_checked_alone(places)
            remaining[kernel] -= is_due
            if is_due and (kernel not in proved or not (proved[kernel] or remaining[kernel])):
                proved[kernel] = run_checked(kernel, pointers)
            else:
                kernel(*pointers)

        mark_scratch_unwritten(self._scratch_size)
        return self.run(source, result, *extras, call=call), all(proved.values())

    def _is_checked_alone(self, places: tuple[Place, ...]) -> bool:
        return True

    @cached_property
    def _runs(self) -> list[tuple[bool, list[Step]]]:
        """The steps in runs, and whether to set one thread for a whole run, which spares each kernel doing so."""
        runs = itertools.groupby(self._steps, lambda step: step[0].desc._threads < self.tuning.threads)
        return [(is_serial, list(steps)) for is_serial, steps in runs]

    def run(self, source: Array, result: Array, *extras: Array, call: Call | None = None) -> bool:
        """Run on dense arrays. Returns False if a probe met what may be NaN, an infinity or the lowest float."""
        scratch = borrow(self._scratch_size) if self._scratch_size else None
        probes = np.empty(self._probes, np.float32) if self._probes else None
        buffers: list[Any] = [
            scratch and scratch.pointer,
            _CONSTANTS,
            None if probes is None else ffi.from_buffer(probes),
            ffi.from_buffer(source),
            ffi.from_buffer(result),
            *map(ffi.from_buffer, extras),
        ]
        for is_serial, steps in self._runs:
            if is_serial:
                self.library._threads.call(1, _run_steps, steps, buffers, call)
            else:
                _run_steps(steps, buffers, call)
        if scratch:
            give_back(scratch)
        for search in self._searches if self._probe_with_numpy else ():
            if not abs(source.item(search(source))) < FLOAT32_MAX:  # argmax and argmin both stop at a NaN
                return False
        return probes is None or np.count_nonzero(np.isfinite(probes)) == self._probes
