"""Time one case on the kernel that a build chooses for it. This runs in a worker process."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from dnnl_ffi._cases import build
from dnnl_ffi._cases.case import GEMM_FUNCTION, Case
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive import Primitive, in_layout
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi.conformance.records import Job, Result
from dnnl_ffi.errors import (
    ArgumentError,
    ArgumentTypeError,
    DefectError,
    DefectWarning,
    Error,
    SlowKernelWarning,
    UnimplementedError,
)
from dnnl_ffi.replay.gemm import GemmCall, function_name
from dnnl_ffi.replay.memory_limit import require_memory

_SECONDS, _MAX_RUNS = 0.05, 200
_MIN_RUNS, _SECONDS_FOR_ONE_RUN = 3, 1.0
_REFUSALS = (UnimplementedError, UnsupportedError, ArgumentError, ArgumentTypeError, DefectError)


def measure(library: Library, job: Job) -> Iterator[Result]:
    """Yields the kernel's name before it runs, in case it crashes, and then the result.

    An error of the library's skips the problem, or fails it if the job is `checked`.
    """
    library.c.dnnl_set_verbose(0)  # the user's shell may still have it on, and printing takes time
    kernel: Result = {}
    try:
        if (case := Case.from_json(job["case"])).fill == GEMM_FUNCTION:
            yield (kernel := Result(implementation=function_name(case)))
            yield kernel | _gemm(GemmCall(case, library), job.get("checked", False))
            return
        desc = describe(case, library)
        kernel = {"implementation": desc.implementation, "defects": [defect.id for defect in desc.defects]}
        kernel |= {} if case.backward else {"forward": desc.implementation}  # for a failure's script
        yield kernel
        yield kernel | {"status": "replayed"} | _time(bind(case, desc))
    except (Error, UnsupportedError, MemoryError) as error:
        reason = str(error).partition("\n")[0] or "it ran out of memory"
        if job.get("checked") and not isinstance(error, (*_REFUSALS, MemoryError)):
            yield kernel | {"status": "failed", "faults": [{"fault": "error", "reason": reason}]}
        else:
            is_error = bool(kernel) or not isinstance(error, _REFUSALS)
            yield kernel | {"status": "skipped", "reason": reason, "error": is_error}


def _gemm(call: GemmCall, checked: bool) -> Result:
    """Conformance judges only primitives, so a gemm function's result is checked here."""
    if checked and (faults := call.faults()):
        return {"status": "failed", "faults": faults}
    return {"status": "replayed"} | _time(call.run)


def describe(case: Case, library: Library) -> PrimitiveDesc:
    attributes = build.attributes(case, library)
    desc = PrimitiveDesc(build.forward_op(case, library), attributes)
    return PrimitiveDesc(build.backward_op(case, desc), attributes) if case.backward else desc


def bind(case: Case, desc: PrimitiveDesc) -> Callable[[], object]:
    tensors = build.sized(case, desc, desc.inputs | desc.outputs)
    require_memory(sum(tensor.size for tensor in [*tensors.values(), desc.scratchpad_desc] if tensor), "replay")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DefectWarning)  # the result names them
        warnings.simplefilter("ignore", SlowKernelWarning)  # the report marks reference kernels
        primitive = Primitive(desc)
    return primitive.bind(**{role: _filled(role, tensor, desc) for role, tensor in tensors.items()})


def _filled(role: str, tensor: MemoryDesc, desc: PrimitiveDesc) -> Memory:
    """Memory full of ordinary values. They are written straight into its bytes, so no layout needs a reorder."""
    if tensor.format_kind != "blocked" and role != "workspace":  # only the library can pack
        quantized = desc.attributes.rnn_weights_qparams or tensor.data_type != "s8"
        values = np.resize(_pattern(role, "f32" if quantized else "s8"), tensor.dims)
        return in_layout(role, values, tensor, desc.attributes, always_copy=False)
    memory = Memory(tensor)
    if role != "workspace":  # zeros are valid in every workspace
        pattern, target = _pattern(role, tensor.data_type).view(np.uint8), memory.bytes
        whole = target.size - target.size % pattern.size
        target[:whole].reshape(-1, pattern.size)[:] = pattern
        target[whole:] = pattern[: target.size - whole]
    return memory


def _pattern(role: str, data_type: str) -> Array:
    """Positive values, which logarithms and variances need. Recurrent weights are small, or states would grow."""
    values = np.random.default_rng(0).uniform(0.25, 1, 4093).astype(np.float32)
    if role.startswith("weights_") and not role.endswith("_scales"):
        values = (values - 0.625) / 16
    if data_type in ("f16", "f32", "f64"):
        return values.astype(dtype_of(data_type))
    if data_type == "bf16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return np.abs(values * 64).astype(np.int32 if data_type == "s32" else np.uint8)


def _time(run: Callable[[], object]) -> Result:
    def once() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    first = once()
    times = [once() for _ in range(_MIN_RUNS if first < _SECONDS_FOR_ONE_RUN else 1)]
    while sum(times) < _SECONDS and len(times) < _MAX_RUNS:
        times.append(once())
    return {"first_ms": first * 1e3, "warm_ms": statistics.median(times) * 1e3, "runs": len(times)}
