"""Run one case on every kernel that a build offers for it. This is what a worker does."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._cases import build
from dnnl_ffi._cases.case import CACHED_WALK, Case
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Operation, Problem
from dnnl_ffi._core.primitive import Primitive
from dnnl_ffi._core.primitive_desc import PrimitiveDesc, _handles
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families import known as _known
from dnnl_ffi.conformance.families.family import Arrays, Expected, Skip, Source, small_integers
from dnnl_ffi.conformance.records import Build, Job
from dnnl_ffi.conformance.report.script import onednn_program
from dnnl_ffi.conformance.runner.buffers import Fenced, fenced_scratchpad, given_dtype
from dnnl_ffi.conformance.runner.compare import compare, listing, prefill, stored
from dnnl_ffi.conformance.vendors import onednn_loading
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, Error, UnimplementedError
from dnnl_ffi.ops import Reorder
from dnnl_ffi.post_ops import Sum

Message = dict[str, Any]
open_build = onednn_loading.open_build
program = onednn_program


def sources(primitives: Sequence[str]) -> list[Source]:
    return [FAMILIES[name] for name in primitives]


def options(build: Build) -> list[str]:
    return ["--library", build["path"]]


def defect_summaries() -> dict[str, str]:
    return {defect.id: defect.summary for defect in defects.DEFECTS}


def check(library: Library, job: Job) -> Iterator[Message]:
    case = Case.from_json(job["case"])
    with defects.unguarded(), np.errstate(all="ignore"):
        try:
            if case.primitive not in FAMILIES:
                raise Skip(f"there is no reference for {case.primitive}")
            yield from _Trial(case, library, job).run(set(job.get("done", ())))
        except UnimplementedError as error:
            yield {"status": "unimplemented", "reason": str(error).replace(str(library.path), "the build")}
        except (Skip, ArgumentError, ArgumentTypeError, MemoryError) as error:
            yield {"status": "skipped", "reason": str(error), "error": isinstance(error, MemoryError)}


def _kernels_walked(desc: PrimitiveDesc) -> list[str]:
    """The names that the C API's iterator gives, without `implementations`' care to empty the cache first."""
    handles = itertools.islice(_handles(desc._problem, desc._bound.handle), 100)
    return [desc._with_handle(handle).implementation for handle in handles]


class _Trial:
    def __init__(self, case: Case, library: Library, job: Job) -> None:
        self.case, self.library, self.kind, self.job = case, library, FAMILIES[case.primitive], job
        self.attributes = build.attributes(case, library)
        self.inputs: Arrays | None = None
        self.expected: dict[str, Expected] | None = None

    def run(self, done: set[str | None]) -> Iterator[Message]:
        op = build.forward_op(self.case, self.library)
        yield {"signals": self._signals(op._problem())}
        pairs: dict[str, tuple[str, PrimitiveDesc, PrimitiveDesc]] = {}
        forwards = list(self._kernels(op).items())
        if self.case.backward:  # a forward's known defect must not be blamed on the backward
            forwards.sort(key=lambda each: bool(each[1].defects))
        for forward_name, forward in forwards:
            kernels = {forward_name: forward}
            if self.case.backward:  # a kernel is offered only for the forward ones whose workspace it can read
                backward = build.backward_op(self.case, forward)
                yield {"forward": forward_name, "signals": self._signals(backward._problem())}
                kernels = self._kernels(backward)
            for name, desc in kernels.items():
                pairs.setdefault(name, (forward_name, forward, desc))
        if not pairs:
            raise UnimplementedError("the build has no kernel for it on this CPU")
        done |= pairs.keys() - self.job.get("only", pairs)
        for name, (forward_name, forward, desc) in pairs.items():
            if any(part in name for part in self.case.skipped_kernels):
                if name not in done:
                    yield {"implementation": name, "status": "skipped", "reason": "the case leaves this kernel out"}
            elif name not in done:
                signals = self._signals(self._problem(desc))
                for packing in self._packings(desc).values():
                    signals |= self._signals(packing._problem())
                kernel = {"implementation": name, "forward": forward_name}
                yield kernel | {"signals": signals}
                if faults := self._faults_of_descriptor(desc):
                    yield kernel | {"status": "failed", "faults": faults, "defect": signals.get(faults[0]["fault"])}
                else:
                    yield kernel | self._judge(forward, desc)

    def _kernels(self, op: Operation) -> dict[str, PrimitiveDesc]:
        first = PrimitiveDesc.create(op, self.attributes, allow_empty=True)
        kernels: dict[str, PrimitiveDesc] = {}
        for desc in [] if first is None else [first] if self.job.get("first_only") else first.implementations():
            namesakes = sum(other.implementation == desc.implementation for other in kernels.values())
            kernels[desc.implementation + (f" #{namesakes + 1}" if namesakes else "")] = desc
        return kernels

    def _signals(self, problem: Problem) -> dict[str, str]:
        """The known defect behind each effect that may be seen."""
        known: dict[str, str] = {}
        for defect in defects.find(problem):
            known = dict.fromkeys(_known.SIGNALS.get(defect.id, ()), defect.id) | known
        return known

    def _problem(self, desc: PrimitiveDesc) -> Problem:
        sized = {role: self._sized(role, tensor) for role, tensor in desc._problem.tensors().items()}
        extras = {"attributes": self.attributes, "fill": self.case.fill, "in_place": self.case.in_place}
        extras |= {"walks_cached_kernels": self.case.fill == CACHED_WALK, "threads": desc._threads}
        return desc._problem.but(
            implementation=desc.implementation, chosen=desc.inputs | desc.outputs, **extras, **sized
        )

    def _packings(self, desc: PrimitiveDesc) -> dict[str, Reorder]:
        layouts = self.case.packed_from.items()
        return {role: Reorder(src=desc.inputs[role]._like(layout), dst=desc.inputs[role]) for role, layout in layouts}

    def _sized(self, role: str, desc: MemoryDesc) -> MemoryDesc:
        if None not in desc.dims:
            return desc
        return build.memory_desc(self.case.tensors[role]._replace(run_time=()), self.library)

    def _faults_of_descriptor(self, desc: PrimitiveDesc) -> list[Message]:
        if self.case.fill == CACHED_WALK:
            names = [each.implementation for each in desc.implementations()]
            Primitive(desc)
            walked = _kernels_walked(desc)
            if walked != names:
                repeats = [name for name, _ in itertools.groupby(walked)] == names
                fault = "repeated kernel" if repeats else "other kernels"
                return [{"fault": fault, "reason": f"the walk gave {walked}, not {names}"}]
        overlapping = [role for role, tensor in desc.outputs.items() if tensor._is_broadcast]
        return [{"fault": "overlapping elements", "tensor": role} for role in overlapping]

    def _fill(self, problem: Problem, forward: PrimitiveDesc, desc: PrimitiveDesc) -> Arrays:
        wanted = forward.inputs | {role: tensor for role, tensor in desc.inputs.items() if role not in forward.outputs}
        if any(isinstance(post_op, Sum) for post_op in self.attributes.post_ops):
            wanted["dst"] = desc.outputs["dst"]
        wanted = {role: self._sized(role, tensor) for role, tensor in wanted.items()}
        try:
            for tensor in (*wanted.values(), *desc.outputs.values()):
                dtype_of(tensor.data_type)
        except UnimplementedError as error:
            raise Skip(str(error)) from None
        rng = np.random.default_rng(zlib.crc32(self.case.id.encode()))
        given = self.kind.fill(problem, wanted, rng)
        given |= {role: small_integers(tensor, rng) for role, tensor in wanted.items() if role not in given}
        inputs = {}
        for role, tensor in (desc.outputs | wanted).items():
            if (values := given.get(role)) is not None:
                if tensor._is_broadcast:
                    values = values[tuple(slice(None if stride else 1) for stride in tensor.strides)]
                inputs[role] = np.broadcast_to(stored(values, given_dtype(role, tensor, self.attributes)), tensor.dims)
        return inputs

    def _judge(self, forward: PrimitiveDesc, desc: PrimitiveDesc) -> Message:
        problem = self._problem(desc)
        if self.inputs is None:
            self.inputs = self._fill(problem, forward, desc)
        inputs, workspace = dict(self.inputs), None
        outputs = {role: tensor for role, tensor in desc.outputs.items() if role != "workspace"}
        try:
            if handed := (desc.inputs.keys() & forward.outputs.keys()):
                buffers = self._execute(forward, inputs, {}, None, {})
                workspace = buffers.get("workspace")
                inputs |= {role: buffers[role].memory.numpy().astype(np.float64) for role in handed - {"workspace"}}
            if self.expected is None or handed - {"workspace"}:
                self.expected = self.kind.reference(problem, inputs)
            before = {
                role: prefill(self.expected[role], dtype_of(tensor.data_type))
                for role, tensor in outputs.items()
                if role not in inputs and role not in self.case.in_place
            }
            buffers = self._execute(desc, inputs, before, workspace, self.case.in_place)
        except UnimplementedError as error:
            return {"status": "unimplemented", "reason": str(error), "error": True}
        except MemoryError:
            raise
        except Error as error:
            if isinstance(error, ArgumentError) and any(0 in tensor.dims for tensor in desc.inputs.values()):
                return {
                    "status": "unimplemented",
                    "reason": "the build refuses to run on an empty tensor",
                    "error": True,
                }
            fault = {"fault": "error", "reason": str(error)}
            return {"status": "failed", "faults": [fault], "defect": self._signals(problem).get("error")}

        damage = [(role, buffer.fault()) for role, buffer in buffers.items()]
        damage += [(role, buffers[role].layout_fault()) for role in outputs]
        faults = [{"fault": fault, "tensor": role} for role, fault in damage if fault]
        got = {role: buffers[role].memory.numpy() for role in outputs}
        verdicts = [compare(role, got[role], self.expected[role], before.get(role)) for role in got]
        wrong = [fault for verdict in verdicts for fault in verdict.faults]
        differences = sorted({difference for verdict in verdicts for difference in verdict.differences})
        if not faults and not wrong:
            return {"status": "passed", "differences": differences}
        defect = self._explanation(problem.but(got=got, before=before), inputs, faults, wrong)
        if defect and defect.id in self.kind.documented:
            return {"status": "passed", "differences": [*differences, f"{defect.summary} ({defect.id})"]}
        descs = forward.inputs | desc.inputs | desc.outputs
        typed = {
            role: (values, given_dtype(role, descs[role], self.attributes)) for role, values in self.inputs.items()
        }
        listed = listing(typed, self.job.get("detailed", False), known=bool(defect))
        return {"status": "failed", "faults": faults + wrong, "defect": defect and defect.id, "inputs": listed}

    def _execute(
        self, desc: PrimitiveDesc, inputs: Arrays, before: Arrays, workspace: Fenced | None, in_place: Mapping[str, str]
    ) -> dict[str, Any]:
        buffers, packings = {}, self._packings(desc)
        for role, tensor in desc.inputs.items():
            buffers[role] = Fenced(self._sized(role, tensor))
            if role == "workspace" and workspace:  # not sealed: a backward primitive may use it as scratch
                size = min(tensor.size, workspace.bytes.size)
                buffers[role].bytes[:size] = workspace.bytes[:size]
                continue
            if role in packings:
                buffers[role].write_through(packings[role], inputs[role])
            else:
                buffers[role].write_input(role, inputs[role], self.attributes)
            if role not in in_place.values():
                buffers[role].seal()
        for role, tensor in desc.outputs.items():
            buffers[role] = buffers[in_place[role]] if role in in_place else Fenced(self._sized(role, tensor))
            if role in before:
                buffers[role].write_output(before[role])
            elif role in inputs and role not in in_place:
                buffers[role].write_input(role, inputs[role], self.attributes)
        with fenced_scratchpad(desc.scratchpad_desc) as scratchpad:
            Primitive(desc).execute(**{role: buffer.memory for role, buffer in buffers.items()})
        return buffers | {"scratchpad": scratchpad}

    def _explanation(
        self, problem: Problem, inputs: Arrays, damage: list[Message], wrong: list[Message]
    ) -> defects.Defect | None:
        """A known defect, if known ones whose conditions hold account for all the damage and for these very results."""
        found, signals = {defect.id: defect for defect in defects.find(problem)}, self._signals(problem)
        problem = problem.but(defects=list(found))
        causes = [signals.get(fault["fault"]) for fault in damage]
        if wrong and (modelled := _known.explanation(self.kind.reference, problem, inputs)):
            causes.append(modelled)
        else:  # a defect without a model names the kind of fault and the tensor, as "wrong elements in dst"
            causes += [signals.get(f"{fault['fault']} in {fault['tensor']}") for fault in wrong]
        return found[str(causes[0])] if all(causes) else None
