"""Run a kernel, and judge what it did against the reference."""

from __future__ import annotations

from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.conformance.families.family import Arrays, Expected, Family
from dnnl_ffi.conformance.families.shared.models import Failure
from dnnl_ffi.conformance.records import Result
from dnnl_ffi.conformance.runner.buffers import given_dtype
from dnnl_ffi.conformance.runner.compare import Verdict, compare_outputs, listing, prefill
from dnnl_ffi.conformance.vendors.onednn import execution, labels
from dnnl_ffi.conformance.vendors.onednn.kernels import Kernel
from dnnl_ffi.errors import ArgumentError, Error, UnimplementedError


class Trial:
    """Judges the kernels of one case, which share its inputs and, where they can, its reference's results."""

    def __init__(self, family: Family[Problem], detailed: bool, period: int | None = None) -> None:
        self._family, self._detailed, self._period = family, detailed, period
        self._inputs: Arrays = {}
        self._expected: dict[str, Expected] = {}
        self._before: Arrays = {}
        # The last outputs that were compared, and the verdict. Most kernels of a case give the very same bytes.
        self._compared: tuple[dict[str, bytes], Verdict] | None = None

    def judge(self, kernel: Kernel) -> Result:
        self._inputs = self._inputs or execution.fill(self._family, kernel, self._period)
        try:
            inputs, before, run = self._run(kernel)
        except MemoryError:
            raise
        except Error as error:
            return _result_of_error(kernel, error)
        return self._compare(kernel, inputs, before, run)

    def _run(self, kernel: Kernel) -> tuple[Arrays, Arrays, execution.Run]:
        """All that the kernel read, what its outputs held beforehand, and the memory that it ran on."""
        from_forward, workspace = execution.run_forward(kernel, self._inputs)
        inputs, in_place = self._inputs | from_forward, kernel.case.in_place
        if from_forward or not self._expected:  # each forward kernel may give slightly different values
            self._expected, self._compared = self._family.reference(kernel.problem, inputs), None
            self._before = {
                role: prefill(self._expected[role], dtype_of(tensor.data_type))
                for role, tensor in kernel.outputs.items()
                if role not in inputs and role not in in_place
            }
        return inputs, self._before, execution.execute(kernel, inputs, self._before, workspace, in_place)

    def _compare(self, kernel: Kernel, inputs: Arrays, before: Arrays, run: execution.Run) -> Result:
        damage = run.damage(kernel.outputs)
        got = {role: run.buffers[role].memory.numpy() for role in kernel.outputs}
        content = {role: values.tobytes() for role, values in got.items()}
        if not self._compared or self._compared[0] != content:
            self._compared = content, compare_outputs(got, self._expected, before)
        wrong, differences = self._compared[1]
        if not damage and not wrong:
            return {"status": "passed", "differences": differences}
        failure = Failure(kernel.case, kernel.problem, self._family.reference, inputs, before, got)
        defect = labels.explanation(failure, damage, wrong)
        if defect and defect.kind == "intended":
            return {"status": "passed", "differences": [*differences, f"{defect.summary} ({defect.id})"]}
        listed = self._listed_inputs(kernel, known=bool(defect))
        known = Result(defect=defect.id, overruns=defect.effect == "crash") if defect else Result(defect=None)
        return known | {"status": "failed", "faults": damage + wrong, "inputs": listed}

    def _listed_inputs(self, kernel: Kernel, known: bool) -> dict[str, str] | None:
        desc = kernel.desc
        tensors = kernel.forward.inputs | desc.inputs | desc.outputs
        typed = {role: (each, given_dtype(role, tensors[role], desc.attributes)) for role, each in self._inputs.items()}
        return listing(typed, self._detailed, known)


def _result_of_error(kernel: Kernel, error: Error) -> Result:
    if isinstance(error, UnimplementedError):
        return {"status": "unimplemented", "reason": str(error), "error": True}
    if isinstance(error, ArgumentError) and any(0 in tensor.dims for tensor in kernel.desc.inputs.values()):
        return {"status": "unimplemented", "reason": "the build refuses to run on an empty tensor", "error": True}
    defect = labels.signals(kernel.problem).get("error")
    return {"status": "failed", "faults": [{"fault": "error", "reason": str(error)}], "defect": defect}
