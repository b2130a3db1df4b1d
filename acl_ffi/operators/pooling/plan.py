"""From a problem to something that runs it: NumPy, ACL as it is, or ACL with the defect table's remedies around it."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from acl_ffi._arguments import Array
from acl_ffi._errors import ArgumentError, reporting_memory
from acl_ffi._runtime.function import has_f16
from acl_ffi._runtime.shim import Library
from acl_ffi._runtime.tensors import DataLayout, DataType, QuantizationInfo
from acl_ffi._runtime.window import Window
from acl_ffi.operators.pooling import fallback
from acl_ffi.operators.pooling.attributes import PoolingType
from acl_ffi.operators.pooling.defects import Case, Remedy, guards
from acl_ffi.operators.pooling.native import Pooling, Route
from acl_ffi.operators.pooling.problem import Axis, Problem, check_bytes

# (src, dst, indices, window). It fills at least the window; what it leaves in the rest of the outputs is undefined.
_Run = Callable[[Array, Array, Array | None, Window | None], None]
_Prepare = Callable[[Problem], _Run]
CACHED_PLANS = 256  # They are small, since a plan holds no tensor memory.


@dataclass(frozen=True)
class Plan:
    run: _Run
    native: Pooling | None = None  # The last ACL object that it configured.
    workarounds: tuple[str, ...] = ()

    def execute(self, src: Array, dst: Array, indices: Array | None = None, window: Window | None = None) -> None:
        """Write the outputs, or exactly the window's part of them. They may overlap `src`."""
        outputs = [dst] if indices is None else [dst, indices]
        with reporting_memory(), np.errstate(all="ignore"):
            if any(np.may_share_memory(src, output) for output in outputs):
                src = src.copy()
            if window is None or self.native is None:
                self.run(src, dst, indices, window)
                return
            scratch = [np.zeros(output.shape, output.dtype.type) for output in outputs]
            self.run(src, scratch[0], None if indices is None else scratch[1], window)
            for output, computed in zip(outputs, scratch, strict=True):
                output[window.slices] = computed[window.slices]


@functools.lru_cache(CACHED_PLANS)
def make_plan(problem: Problem, library: Library | None, route: Route) -> Plan:
    """Return the plan for a problem that `describe` has passed, or raise if a defect rules it out."""
    for defect in guards(None, Case(problem, route)):
        raise ArgumentError(f"{defect.effect} ({defect.id}); {defect.advice}")
    if library is None:
        return Plan(functools.partial(fallback.run, problem))

    natives: list[Pooling] = []
    workarounds: list[str] = []

    def prepare(step: Problem, finite: bool = True) -> _Run:
        check_bytes(step)
        for defect in guards(library.version, Case(step, route, finite=finite)):
            workarounds.append(defect.id)
            return _REMEDIES[defect.remedy](step, prepare)
        if step.data_type is DataType.F16 and not has_f16(library):
            workarounds.append("built-without-f16")
            return _in_float32(step, prepare)
        natives.append(Pooling(library, step, route))
        return _directly(natives[-1])

    plan = Plan(prepare(problem, finite=False), natives[-1], tuple(dict.fromkeys(workarounds)))
    logging.getLogger("acl_ffi").debug("%s, workarounds %s, for %s", natives[-1].name, plan.workarounds, problem)
    return plan


def _directly(native: Pooling) -> _Run:
    """Hand ACL the arrays themselves where they are dense, and dense copies where not."""

    def dense(array: Array) -> bool:
        return bool(array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)

    def run(src: Array, dst: Array, indices: Array | None, window: Window | None) -> None:
        if window is not None:
            defects = guards(native.library.version, Case(native.problem, native.route, window))
            if any(defect.remedy is Remedy.WHOLE_IMAGES for defect in defects):
                window = replace(native.problem.window, x=window.x, w=window.w)
        outputs = [dst] if indices is None else [dst, indices]
        targets = [output if dense(output) else np.empty(output.shape, output.dtype.type) for output in outputs]
        source = src if dense(src) else src.astype(src.dtype.type, order="C")
        native.run(source, targets[0], None if indices is None else targets[1], window)
        for output, target in zip(outputs, targets, strict=True):
            if target is not output:
                output[...] = target

    return run


def _repairing(problem: Problem, prepare: _Prepare) -> _Run:
    """Put back NaN and -inf, by pooling a second tensor that ranks each element: -inf 0, a number 1, NaN 2."""
    pool = prepare(problem)

    def run(src: Array, dst: Array, indices: Array | None, window: Window | None) -> None:
        pool(src, dst, indices, window)
        if src.min() > -np.inf:  # No -inf, and no NaN either.
            return
        ranks = np.add(src != -np.inf, np.isnan(src), dtype=problem.data_type.dtype)
        top, positions = np.ones(dst.shape, ranks.dtype), None if indices is None else np.zeros(dst.shape, np.uint32)
        pool(ranks, top, positions, window)
        dst[top == 0], dst[top == 2] = -np.inf, np.nan
        if indices is not None and positions is not None:
            np.copyto(indices, positions, where=top != 1)

    return run


def _in_float32(problem: Problem, prepare: _Prepare) -> _Run:
    plain = QuantizationInfo()
    pool = prepare(replace(problem, data_type=DataType.F32, src_quantization=plain, dst_quantization=plain))

    def run(src: Array, dst: Array, indices: Array | None, window: Window | None) -> None:
        result = np.zeros(dst.shape, np.float32)
        pool(np.subtract(src, problem.src_quantization.offset, dtype=np.float32, order="C"), result, indices, window)
        dst[...] = problem.quantize(result.astype(np.float64)) if problem.quantized else result

    return run


def _in_nchw(problem: Problem, prepare: _Prepare) -> _Run:
    pool = prepare(replace(problem, layout=DataLayout.NCHW))
    return lambda src, dst, _indices, _window: pool(problem.as_nchw(src), problem.as_nchw(dst), None, None)


def _rounded_down(problem: Problem, prepare: _Prepare) -> _Run:
    """Replace ceil rounding by extra padding, which is left out of the divisor."""
    if problem.has_padding and problem.pool_type is not PoolingType.MAX and not problem.exclude_padding:
        return _padded_beforehand(problem, prepare)
    height, width = (a._replace(after=a.after + a.overhang, ceil=False) for a in (problem.height, problem.width))
    return prepare(replace(problem, height=height, width=width, exclude_padding=True))


def _in_two_passes(problem: Problem, prepare: _Prepare) -> _Run:
    """Pool rows, then columns. The mean of a box is the mean of its rows' means, and the same holds for L2."""
    if problem.data_type is not DataType.F32:  # Otherwise the first pass's result would be rounded.
        return _in_float32(problem, prepare)
    across = replace(problem, height=Axis(problem.height.length))
    first, second = prepare(across), prepare(replace(problem, width=Axis(problem.width.outputs)))

    def run(src: Array, dst: Array, _indices: Array | None, _window: Window | None) -> None:
        halfway = np.empty(across.dst_shape, np.float32)
        first(src, halfway, None, None)
        second(halfway, dst, None, None)

    return run


def _padded_beforehand(problem: Problem, prepare: _Prepare) -> _Run:
    """Pad the input ourselves, with zeros for a sum or -inf for a maximum. Indices are then shifted back."""
    if problem.quantized:
        return _in_float32(problem, prepare)
    height, width, maximum = problem.height, problem.width, problem.pool_type is PoolingType.MAX
    tall, wide = (Axis(a.padded + a.overhang * maximum, a.size, a.stride, ceil=a.ceil) for a in (height, width))
    larger = replace(problem, height=tall, width=wide)
    pool = prepare(larger)
    origin = [{"C": 0, "H": height.before, "W": width.before}[letter] for letter in problem.layout[1:]]

    def run(src: Array, dst: Array, indices: Array | None, window: Window | None) -> None:
        padded = np.full(larger.src_shape, -np.inf if maximum else 0, problem.data_type.dtype)
        inside = problem.as_nchw(padded)[:, :, height.before :, width.before :]
        inside[:, :, : height.length, : width.length] = problem.as_nchw(src)
        pool(padded, dst, indices, window)
        if indices is not None:
            # Outside the window the indices are undefined, and in a window of only -inf they may point at padding.
            coordinates = np.unravel_index(np.minimum(indices, padded[0].size - 1), larger.src_shape[1:])
            shifted = tuple(coordinate - start for coordinate, start in zip(coordinates, origin, strict=True))
            indices[...] = np.ravel_multi_index(shifted, problem.src_shape[1:], mode="clip")

    return run


_REMEDIES: dict[Remedy, Callable[[Problem, _Prepare], _Run]] = {
    Remedy.REPAIR: _repairing,
    Remedy.PAD: _padded_beforehand,
    Remedy.FLOAT32: _in_float32,
    Remedy.TWO_PASSES: _in_two_passes,
    Remedy.NCHW: _in_nchw,
    Remedy.FLOOR: _rounded_down,
}
