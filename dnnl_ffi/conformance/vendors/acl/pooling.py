"""Run a case of 2-D pooling on ACL's operator or kernel, with no workaround."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import acl_ffi as acl
from acl_ffi._runtime.shim import Library
from acl_ffi.operators.pooling import defects, native
from acl_ffi.operators.pooling.problem import Axis, Problem
from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi.conformance.families.acl_pooling import FAMILY, witnesses
from dnnl_ffi.conformance.families.family import Arrays, DataGenerator
from dnnl_ffi.conformance.records import Fault, Job, Result
from dnnl_ffi.conformance.runner.buffers import Fence, damage
from dnnl_ffi.conformance.runner.compare import compare_outputs, generator_for, listing, prefill

_DATA_TYPES = {"f32": "F32", "f16": "F16", "u8": "QASYMM8", "s8": "QASYMM8_SIGNED"}


def check(library: Library, case: Case, job: Job) -> Iterator[Result]:
    problem, route = _problem(case), case.settings["route"]
    name = library.kernel_class if route == "kernel" else "NEPoolingLayer"
    if name in job.get("done", ()):
        return
    if "split" in case.settings and name == "NEPoolingLayer":
        yield {"status": "skipped", "reason": "this version's kernel class is private, so it cannot be given a window"}
        return
    windows = _windows(problem, case)
    situation = defects.Case(problem, route, windows[-1], finite=case.fill != "special")
    known = [defect.id for defect in defects.known(library.version, situation)]
    kernel = Result(implementation=name, problem=repr(problem))
    yield kernel | {"signals": witnesses.signals(known)}
    if refusal := native.refusal(library, problem, route):
        yield {"status": "unimplemented", "reason": refusal.rpartition(": ")[2]}
        return
    with np.errstate(all="ignore"):
        yield kernel | _judge(native.Pooling(library, problem, route), case, windows, known, job.get("detailed", False))


def _problem(case: Case) -> Problem:
    (batch, channels, *sizes), data_type, layout, _ = case.tensors["src"]
    settings = case.settings
    pairs = [settings.get(name, (0, 0)) for name in ("kernel", "strides", "padding_l", "padding_r")]
    height, width = (Axis(*each, ceil=settings.get("ceil", False)) for each in zip(sizes, *pairs, strict=True))  # type: ignore[misc]
    kinds = acl.DataType(_DATA_TYPES[data_type]), acl.DataLayout(layout), acl.PoolingType(settings["algorithm"])
    flags = settings.get("exclude_padding", False), settings.get("indices", False)
    quantization = (acl.QuantizationInfo(*each) for each in settings.get("quantization", ()))
    return Problem(*kinds, batch, channels, height, width, *flags, *quantization)


def _windows(problem: Problem, case: Case) -> list[acl.Window]:
    dimension, count = case.settings.get("split", (0, 1))
    parts = [problem.window.split_window(dimension, part, count) for part in range(count)]
    return [window for window in parts if all(window.dimensions)] or [problem.window]


def _judge(
    pooling: native.Pooling, case: Case, windows: Sequence[acl.Window], known: Sequence[str], detailed: bool
) -> Result:
    problem, dtype = pooling.problem, dtype_of(case.tensors["src"].data_type)
    src = FAMILY.inputs(problem, DataGenerator(case.fill, {}, generator_for(case)))["src"]
    expected = FAMILY.reference(problem, {"src": src})
    dtypes = {"src": dtype, "dst": dtype, "indices": np.dtype(np.uint32)}
    before = {role: prefill(each, dtypes[role]) for role, each in expected.items()}
    arrays, harm = _run_fenced(pooling, {"src": src, **before}, dtypes, windows)
    got = {role: problem.as_nchw(arrays[role]) for role in expected}
    wrong, differences = compare_outputs(got, expected, before)
    if not harm and not wrong:
        return {"status": "passed", "differences": differences}
    for fault in wrong:  # say where it is in the array that ACL was given
        if "index" in fault and problem.layout == "NHWC":
            fault["index"] = [fault["index"][axis] for axis in (0, 2, 3, 1)]
    failure = witnesses.Failure(problem, src, before, _origins(problem, windows), not pooling.library.zero_copy)
    defect = None if harm else witnesses.explanation(failure, got, expected, known)
    inputs = listing({"src": (arrays["src"].astype(np.float64), dtype)}, detailed, known=bool(defect))
    return {"status": "failed", "faults": harm + wrong, "defect": defect, "inputs": inputs}


def _run_fenced(
    pooling: native.Pooling, contents: Arrays, dtypes: dict[str, np.dtype[Any]], windows: Sequence[acl.Window]
) -> tuple[Arrays, list[Fault]]:
    """The arrays after the run, in the problem's layout, and the damage around them. `contents` are in NCHW."""
    problem, fences, arrays = pooling.problem, {}, {}
    for role, values in contents.items():
        shape = problem.src_shape if role == "src" else problem.dst_shape
        fences[role] = Fence(math.prod(shape) * dtypes[role].itemsize)
        arrays[role] = fences[role].bytes.view(dtypes[role]).reshape(shape)
        problem.as_nchw(arrays[role])[...] = values
    fences["src"].seal()
    for window in windows:
        pooling.run(arrays["src"], arrays["dst"], arrays.get("indices"), window if len(windows) > 1 else None)
    return arrays, damage(fences)


def _origins(problem: Problem, windows: Sequence[acl.Window]) -> tuple[Array, Array]:
    """For each output row and column, where the window that holds it starts."""
    rows, columns = np.zeros(problem.height.outputs, int), np.zeros(problem.width.outputs, int)
    for window in windows:
        for origins, letter in ((rows, "H"), (columns, "W")):
            part = window.slices[problem.layout.index(letter)]
            origins[part] = part.start
    return rows, columns
