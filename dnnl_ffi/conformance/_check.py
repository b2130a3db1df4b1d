"""Run one case on every kernel that a build offers for it. This is what a worker does."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._arrays import dtype_of
from dnnl_ffi._operation import Operation, Problem
from dnnl_ffi.conformance import _build
from dnnl_ffi.conformance._buffers import Fenced, given_dtype
from dnnl_ffi.conformance._case import Case
from dnnl_ffi.conformance._compare import compare, prefill, stored
from dnnl_ffi.conformance._kind import Arrays, Expected, Skip, small_integers
from dnnl_ffi.conformance._kinds import KINDS
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, Error, UnimplementedError
from dnnl_ffi.library import Library
from dnnl_ffi.memory_desc import MemoryDesc
from dnnl_ffi.post_ops import Sum
from dnnl_ffi.primitive import Primitive
from dnnl_ffi.primitive_desc import PrimitiveDesc

Message = dict[str, Any]


def check(library: Library, job: dict[str, Any]) -> Iterator[Message]:
    """Yields results, which have a `status`. Before each risky step it yields what is known should the step crash.

    `job` has the `case`, and may have the kernels that are `done`, and `first_only` to try no other than the first.
    """
    case = Case.from_json(job["case"])
    with defects.unguarded(), np.errstate(all="ignore"):
        try:
            if case.primitive not in KINDS:
                raise Skip(f"there is no reference for {case.primitive}")
            yield from _Trial(case, library, job.get("first_only", False)).run(set(job.get("done", ())))
        except UnimplementedError as error:
            yield {"status": "unimplemented", "reason": str(error)}
        except (Skip, ArgumentError, ArgumentTypeError, MemoryError) as error:
            yield {"status": "skipped", "reason": str(error)}


class _Trial:
    def __init__(self, case: Case, library: Library, first_only: bool) -> None:
        self.case, self.library, self.kind, self.first_only = case, library, KINDS[case.primitive], first_only
        self.attributes = _build.attributes(case, library)
        self.inputs: Arrays | None = None
        self.expected: dict[str, Expected] | None = None

    def run(self, done: set[str]) -> Iterator[Message]:
        op = _build.forward_op(self.case, self.library)
        yield self._warning(op._problem())
        offered = False
        for forward in self._kernels(op):
            descs = self._kernels(_build.backward_op(self.case, forward)) if self.case.backward else [forward]
            names: list[str] = []
            for desc in descs:
                offered = True
                # Several kernels may go by one name.
                names.append(desc.implementation)
                repeat = names.count(desc.implementation) if self.case.backward else self._repeat(desc)
                name = desc.implementation + (f" #{repeat}" if repeat > 1 else "")
                if name not in done:
                    done.add(name)
                    yield self._warning(self._problem(desc)) | {"implementation": name}
                    yield self._judge(forward, desc) | {"implementation": name}
        if not offered:
            raise UnimplementedError("the build has no kernel for it on this CPU")

    def _repeat(self, desc: PrimitiveDesc) -> int:
        seen = vars(self).setdefault("_seen", [])
        seen.append(desc.implementation)
        return int(seen.count(desc.implementation))

    def _kernels(self, op: Operation) -> list[PrimitiveDesc]:
        try:
            first = PrimitiveDesc.create(op, self.attributes, allow_empty=True)
        except ArgumentError as error:
            if str(error).startswith("cannot create it"):  # the library's refusal, not the object level's
                raise UnimplementedError("the build refuses its arguments") from None
            raise
        return [] if first is None else [first] if self.first_only else first.implementations()

    def _warning(self, problem: Problem) -> Message:
        signals = self.kind.signals
        found = defects.find(problem.but(in_place=self.case.in_place))
        return {"signals": {signals[defect.id]: defect.id for defect in found if defect.id in signals}}

    def _problem(self, desc: PrimitiveDesc) -> Problem:
        sized = {role: self._sized(role, tensor) for role, tensor in desc._problem.tensors().items()}
        extras = {"attributes": self.attributes, "fill": self.case.fill, "in_place": self.case.in_place}
        return desc._problem.but(implementation=desc.implementation, **extras, **sized)

    def _sized(self, role: str, desc: MemoryDesc) -> MemoryDesc:
        if None not in desc.dims:
            return desc
        return _build.memory_desc(self.case.tensors[role]._replace(run_time=()), self.library)

    def _fill(self, problem: Problem, forward: PrimitiveDesc, desc: PrimitiveDesc) -> Arrays:
        wanted = forward.inputs | {role: tensor for role, tensor in desc.inputs.items() if role not in forward.outputs}
        if any(isinstance(post_op, Sum) for post_op in self.attributes.post_ops):
            wanted["dst"] = desc.outputs["dst"]
        wanted = {role: self._sized(role, tensor) for role, tensor in wanted.items()}
        rng = np.random.default_rng(zlib.crc32(self.case.id.encode()))
        given = self.kind.fill(problem, wanted, rng)
        given |= {role: small_integers(tensor, rng) for role, tensor in wanted.items() if role not in given}
        inputs = {}
        for role, values in given.items():
            tensor = wanted.get(role) or desc.outputs[role]
            if tensor._is_broadcast:
                values = values[tuple(slice(None if stride else 1) for stride in tensor.strides)]
            inputs[role] = np.broadcast_to(stored(values, given_dtype(role, tensor, self.attributes)), tensor.dims)
        return inputs

    def _judge(self, forward: PrimitiveDesc, desc: PrimitiveDesc) -> Message:
        problem = self._problem(desc)
        try:
            for tensor in (*desc.inputs.values(), *desc.outputs.values()):
                dtype_of(tensor.data_type)
        except UnimplementedError as error:
            raise Skip(str(error)) from None
        if self.inputs is None:
            self.inputs = self._fill(problem, forward, desc)
        inputs, workspace = self.inputs, None
        try:
            if handed := (desc.inputs.keys() & forward.outputs.keys()):
                buffers = self._execute(forward, inputs, {}, None, {})
                workspace = buffers.get("workspace")
                inputs = inputs | {r: buffers[r].memory.numpy().astype(np.float64) for r in handed - {"workspace"}}
            if self.expected is None or handed - {"workspace"}:
                self.expected = self.kind.reference(problem, inputs)
            outputs = {role: tensor for role, tensor in desc.outputs.items() if role != "workspace"}
            before = {
                role: prefill(self.expected[role], dtype_of(tensor.data_type))
                for role, tensor in outputs.items()
                if role not in inputs and role not in self.case.in_place
            }
            buffers = self._execute(desc, inputs, before, workspace, self.case.in_place)
        except UnimplementedError as error:
            return {"status": "unimplemented", "reason": str(error)}
        except Error as error:
            if isinstance(error, MemoryError):
                raise
            return {"status": "failed", "faults": [{"fault": f"error: {error}"}]}

        damage = [(role, buffer.fault()) for role, buffer in buffers.items()]
        damage += [(role, buffers[role].layout_fault()) for role in outputs]
        faults = [{"fault": fault, "tensor": role} for role, fault in damage if fault]
        got = {role: buffers[role].memory.numpy() for role in outputs}
        verdicts = [compare(role, got[role], self.expected[role], before.get(role)) for role in got]
        wrong = [fault for verdict in verdicts for fault in verdict.faults]
        result: Message = {"status": "failed" if faults or wrong else "passed"}
        if differences := sorted({difference for verdict in verdicts for difference in verdict.differences}):
            result["differences"] = differences
        if faults or wrong:
            result |= {"faults": faults + wrong, "defect": None if faults else self._explanation(problem, inputs, got)}
        return result

    def _execute(
        self, desc: PrimitiveDesc, inputs: Arrays, before: Arrays, workspace: Fenced | None, in_place: Any
    ) -> dict[str, Fenced]:
        buffers = {}
        for role, tensor in desc.inputs.items():
            if role == "workspace" and workspace:  # a backward primitive may use it as scratch
                buffers[role] = Fenced(tensor)
                size = min(tensor.size, workspace.bytes.size)
                buffers[role].bytes[:size] = workspace.bytes[:size]
                continue
            buffers[role] = Fenced(self._sized(role, tensor))
            buffers[role].write_input(role, inputs[role], self.attributes)
            if role not in in_place.values():
                buffers[role].seal()
        for role, tensor in desc.outputs.items():
            buffers[role] = buffers[in_place[role]] if role in in_place else Fenced(self._sized(role, tensor))
            if role in before:
                buffers[role].write_output(before[role])
            elif role in inputs and role not in in_place:
                buffers[role].write_input(role, inputs[role], self.attributes)
        Primitive(desc).execute(**{role: buffer.memory for role, buffer in buffers.items()})
        return buffers

    def _explanation(self, problem: Problem, inputs: Arrays, got: Arrays) -> str | None:
        """The known defect whose condition holds, and whose model gives these very results."""
        for defect in defects.find(problem):
            if model := self.kind.models.get(defect.id):
                modelled = model(problem, inputs)
                if not any(compare(role, got[role], modelled[role]).faults for role in got):
                    return defect.id
        return None
