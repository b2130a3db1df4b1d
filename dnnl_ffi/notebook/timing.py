"""Time every kernel that a build has for one operation, and check them against each other."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_float, brief
from dnnl_ffi._common.progress import showing_progress
from dnnl_ffi._common.tables import html_table, text_table
from dnnl_ffi._core.arrays import Array, dtype_of, integer_range, new_array
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.operation import Operation
from dnnl_ffi._core.primitive import Primitive
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, DefectError, UnimplementedError

# Kernels add in different orders, and round in different places. Integers and f32 get the default.
_TOLERANCES, _DEFAULT_TOLERANCE = {"f16": 4e-3, "tf32": 4e-3, "bf16": 3e-2, "any": 3e-2}, 1e-4
_MAX_SECONDS, _MAX_RUNS = 3600, 100_000
_HEADER = ("implementation", "layout", "time", "relative", "difference", "agrees")


class Timing(NamedTuple):
    """One row of `Timings`.

    >>> op = dnnl.ops.EltwiseForward(algorithm="relu", src=dnnl.MemoryDesc((4, 8)))
    >>> row = dnnl.time_implementations(op, seconds=0)[-1]
    >>> row.layout, row.difference, row.agrees
    ('ab', 0.0, True)
    """

    implementation: str
    """The kernel's name."""
    layout: str
    """The layout of its first output."""
    microseconds: float
    """The median time of a run, on buffers already in its layouts. NaN if it was not run."""
    relative: float
    """Its time divided by that of the fastest kernel."""
    difference: float
    """Its largest difference from the baseline's result, divided by that result's largest magnitude."""
    agrees: bool | None
    """Whether that is within the tolerance. None if it was not run."""
    note: str
    """`baseline`, or why it was not run, or nothing."""


class Timings(tuple[Timing, ...]):
    """What `time_implementations` returns: a tuple of `Timing`, which prints as a table and which pandas takes.

    >>> op = dnnl.ops.EltwiseForward(algorithm="relu", src=dnnl.MemoryDesc((4, 8)))
    >>> print(dnnl.time_implementations(op, seconds=0))  # doctest: +ELLIPSIS
    EltwiseForward on oneDNN ...
    implementation ...
    """

    _title = "Timings"

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (row.implementation, row.layout, "", "", "", row.note)
            if row.agrees is None
            else (
                row.implementation,
                row.layout,
                f"{row.microseconds:,.{0 if row.microseconds >= 100 else 1}f} µs",
                f"{row.relative:,.1f}×",
                f"{row.difference:.2g}",
                row.note or ("yes" if row.agrees else "NO"),
            )
            for row in self
        ]

    def __repr__(self) -> str:
        return f"{self._title}\n{text_table([_HEADER, *self._rows()])}"

    def _repr_html_(self) -> str:
        return html_table(self._title, self._rows(), _HEADER)


def time_implementations(
    op: Operation | PrimitiveDesc | Primitive,
    inputs: Mapping[str, Any] | None = None,
    *,
    seconds: float = 0.1,
    tolerance: float | None = None,
    progress: bool = True,
) -> Timings:
    """Time each kernel that accepts `op`, and compare its results with the last one's, usually oneDNN's reference.

    The rows are in the library's order of preference. For attributes, pass a `PrimitiveDesc` or a `Primitive`.
    `inputs` are arrays by argument name; the others are seeded random numbers, or come from a backward operation's
    forward one. Each kernel runs for about `seconds` (0 to 3600), and at least twice. With `progress`, work that
    takes more than a second is shown as it goes, in the notebook or the terminal. A log gets a line every half minute.

    `tolerance` is a fraction of a result's largest magnitude. By default it is 1e-4, or 4e-3 if any tensor is f16, or
    3e-2 if any is bf16, and integers may be one step further off. NaNs and infinities must match.

    >>> src = dnnl.MemoryDesc((1, 16, 8, 8), "f32", "nhwc")
    >>> op = dnnl.ops.PoolingForward(algorithm="max", src=src, kernel=2, strides=2)
    >>> timings = dnnl.time_implementations(op, seconds=0.01)
    >>> all(row.agrees for row in timings), min(row.relative for row in timings)
    (True, 1.0)
    """
    op = op.desc if isinstance(op, Primitive) else op
    desc = op if isinstance(op, PrimitiveDesc) else PrimitiveDesc(op)
    if not isinstance(inputs, Mapping | None):
        raise ArgumentTypeError(f"inputs must be a dict such as {{'src': x}}, not {brief(inputs)}")
    if not 0 <= as_float("seconds", seconds) <= _MAX_SECONDS:
        raise ArgumentError(f"seconds must be from 0 to {_MAX_SECONDS}, not {seconds}")
    if tolerance is not None and as_float("tolerance", tolerance) < 0:
        raise ArgumentError(f"tolerance must be 0 or more, not {tolerance}")
    if any(tensor._is_incomplete for tensor in desc.inputs.values()):
        raise ArgumentError("op leaves sizes or strides to run time: give it those that you want timed")

    kernels = desc.implementations()
    rows: list[Timing] = []
    baseline: dict[str, Array] | None = None
    with showing_progress(len(kernels), "kernels", as_bool("progress", progress)) as advance:
        advance("filling the inputs", 0)
        arguments = _arguments(desc, inputs or {})
        for kernel in reversed(kernels):
            advance(f"timing {kernel.implementation}", 1 if rows else 0)
            names = kernel.implementation, str(next(iter(kernel.outputs.values())).layout)
            try:
                results, microseconds = _measure(kernel, arguments, seconds)
            except (DefectError, UnimplementedError) as error:
                rows.append(Timing(*names, math.nan, math.nan, math.nan, None, f"not run: {error}"))
                continue
            baseline = baseline or results
            checks = [_compare(results[role], wanted, desc, tolerance) for role, wanted in baseline.items()]
            difference, agrees = max(check[0] for check in checks), all(check[1] for check in checks)
            rows.append(Timing(*names, microseconds, 1, difference, agrees, "baseline" if results is baseline else ""))

    fastest = min((row.microseconds for row in rows if row.agrees is not None), default=math.nan)
    timings = Timings(row._replace(relative=row.microseconds / fastest) for row in reversed(rows))
    threads = kernels[0]._threads
    timings._title = f"{desc._class.__name__} on oneDNN {desc.library.version}, {threads} thread{'s' * (threads > 1)}"
    return timings


def _arguments(desc: PrimitiveDesc, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, and a value for each input that it lacks."""
    wanted = desc.inputs | ({"dst": desc.outputs["dst"]} if desc.attributes._accumulates else {})
    forward = desc._problem.forward
    for role in given:
        if role not in wanted:
            raise ArgumentError(f"inputs cannot have {brief(role)}: op reads {', '.join(wanted)}")
    for role, tensor in wanted.items():
        if tensor._is_sparse and role not in given:
            raise ArgumentError(f"inputs must have {role}, because a sparse matrix is not made up")
    known = dict(given)
    if forward is not None:  # a workspace, a mean or a dst must really come from the forward primitive
        before = _arguments(forward, {role: value for role, value in given.items() if role in forward.inputs})
        known = before | Primitive(forward)(**before) | known
    elif "workspace" in wanted and "workspace" not in given:
        raise ArgumentError("inputs must have the workspace that op's forward primitive wrote")
    return {
        role: known[role] if role in known else _random(role, tensor.dims, _given_as(desc, role))
        for role, tensor in wanted.items()
    }


def _given_as(desc: PrimitiveDesc, role: str) -> np.dtype[Any]:
    quantized_by_packing = desc.attributes.rnn_weights_qparams and role.startswith("weights_")
    return dtype_of("f32" if quantized_by_packing else desc._arguments[role].desc.data_type)


def _random(role: str, dims: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    # Each role has its own seed: if diff_dst equalled src, a normalization's gradient would cancel to rounding noise.
    values = np.random.default_rng(list(role.encode())).random(dtype=np.float32, out=new_array(dims, np.float32))
    if not dtype.name.startswith(("uint", "float8_e8m0")) and role not in ("variance", "attention"):
        values = 2 * values - 1
    if integer_range(dtype):
        # Small, since some int8 kernels saturate their partial sums; never 0, since a division by it is undefined.
        values = np.copysign(1 + 7 * np.abs(values), values)
    elif role.startswith("weights_"):
        values /= math.sqrt(dims[2] or 1)  # larger recurrent weights amplify rounding at every step
    return values.astype(dtype)


def _measure(kernel: PrimitiveDesc, arguments: dict[str, Any], seconds: float) -> tuple[dict[str, Array], float]:
    """The kernel's results, and its median time in microseconds. The run that gives the results warms it up."""
    primitive = Primitive(kernel).hold(**{role: arguments[role] for role in kernel.inputs})
    accumulated = {"dst": arguments["dst"]} if kernel.attributes._accumulates else {}
    results = primitive(**accumulated)
    results.pop("workspace", None)  # each kernel has its own format
    run = primitive.bind(**{role: Memory(output) for role, output in kernel.outputs.items()})
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or (time.perf_counter() < deadline and len(times) < _MAX_RUNS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return results, statistics.median(times) * 1e6


def _compare(result: Array, baseline: Array, desc: PrimitiveDesc, tolerance: float | None) -> tuple[float, bool]:
    """The relative difference, and whether it is small enough."""
    step = 0
    if tolerance is None:
        types = [desc.attributes.fpmath_mode, *(argument.desc.data_type for argument in desc._arguments.values())]
        tolerance = max(_TOLERANCES.get(str(name), _DEFAULT_TOLERANCE) for name in types)
        step = int(bool(integer_range(baseline.dtype)))
    got, wanted = result.astype(np.float64), baseline.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return math.inf, False
    distance = float(np.abs(got[finite] - wanted[finite]).max(initial=0))
    scale = float(np.abs(wanted[finite]).max(initial=0)) or 1.0
    return distance / scale, distance <= tolerance * scale + step
