"""Judge an output against what was expected."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._cases.case import Case
from dnnl_ffi._core.arrays import Array, integer_range
from dnnl_ffi.conformance.families.family import Expected
from dnnl_ffi.conformance.records import Fault

_FLOAT_MARK = -24576.0  # exact in every 16-bit type, and not a value that cases compute


class Verdict(NamedTuple):
    faults: list[Fault]
    differences: list[str]
    """Where the result differs from NumPy's in a way that the vendor allows."""


def generator_for(case: Case) -> np.random.Generator:
    """The source of a case's data, which is the same in every run."""
    return np.random.default_rng(zlib.crc32(case.id.encode()))


def stored(values: Any, dtype: np.dtype[Any]) -> Array:
    """`values` as a tensor of `dtype` holds them, in float64: rounded to even, and saturated if it is an integer."""
    values = np.asarray(values, np.float64)
    if limits := integer_range(dtype):
        return np.asarray(np.clip(np.rint(values), *limits))
    if dtype.itemsize == 8:
        return np.asarray(values)
    return np.asarray(values.astype(np.float32).astype(dtype, copy=False).astype(np.float64))


def prefill(expected: Expected, dtype: np.dtype[Any]) -> Array:
    """Values that are wrong for every element, so that one left unwritten cannot pass."""
    if limits := integer_range(dtype):
        right, half = np.nan_to_num(stored(expected.values, dtype)), (limits[1] - limits[0] + 1) // 2
        return np.asarray(np.where(right + half > limits[1], right - half, right + half))
    if dtype.name == "float4_e2m1fn":  # it has no NaN, and 6 is its largest value
        return np.where(expected.values > 0, -6.0, 6.0)
    may_be_nan = np.isnan(expected.values)
    for allowance in expected.allowances:
        may_be_nan = may_be_nan | allowance.where
    return np.where(may_be_nan, _FLOAT_MARK, np.nan)


def compare(role: str, got: Array, expected: Expected, before: Array | None = None) -> Verdict:
    """`got` has the output's own type. `before` is its `prefill`."""
    dtype, got = got.dtype, got.astype(np.float64)
    if got.shape != np.shape(expected.values):
        return Verdict([{"fault": f"shape {got.shape}, not {np.shape(expected.values)}", "tensor": role}], [])
    wrong, differences = ~_within(got, expected.values, expected.error, dtype), []
    if not wrong.any():
        return Verdict([], [])
    unwritten = wrong & (False if before is None else _same(got, before))
    for difference, where, values, may_be_unwritten in expected.allowances:
        allowed = wrong & where & (~unwritten | may_be_unwritten)
        if values is not None:
            allowed &= _within(got, values, expected.error, dtype)
        if allowed.any():
            differences.append(difference)
            wrong &= ~allowed
    if not wrong.any():
        return Verdict([], differences)
    right = stored(expected.values, dtype)
    distance = np.where(wrong, np.nan_to_num(np.abs(got - right), nan=np.inf), -1)
    worst = np.unravel_index(np.argmax(distance), got.shape)
    value, error = expected.values[worst], np.broadcast_to(expected.error, got.shape)[worst]
    # A NaN that the kernel computed cannot be told from the NaN of the prefill.
    left = "unwritten" if integer_range(dtype) else "unwritten or NaN"
    fault: Fault = {
        "fault": f"{left} elements" if unwritten[worst] else "wrong elements",
        "tensor": role,
        "count": int(wrong.sum()),
        "of": got.size,
        "index": [int(position) for position in worst],
        "expected": _number(right[worst]),
        "got": _number(got[worst]),
        "tolerance": _number(error),
        "accepted": [_number(bound) for bound in _bounds(value, error, dtype)],
        "reason": expected.reason,
    }
    return Verdict([fault], differences)


def compare_outputs(got: Mapping[str, Array], expected: Mapping[str, Expected], before: Mapping[str, Array]) -> Verdict:
    verdicts = [compare(role, got[role], expected[role], before.get(role)) for role in got]
    differences = {difference for verdict in verdicts for difference in verdict.differences}
    return Verdict([fault for verdict in verdicts for fault in verdict.faults], sorted(differences))


def agrees(got: dict[str, Array], model: dict[str, Expected]) -> bool:
    return not any(compare(role, got[role], model[role]).faults for role in got)


def _bounds(values: Any, error: Any, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    error = np.where(np.isfinite(values), error, 0)
    low, high = stored(values - error, dtype), stored(values + error, dtype)
    if dtype.name == "float8_e4m3fn":  # a bound beyond its range has become NaN
        low, high = np.where(np.isnan(low), values - error, low), np.where(np.isnan(high), values + error, high)
    return low, high


def _within(got: Array, values: Any, error: Any, dtype: np.dtype[Any]) -> Array:
    low, high = _bounds(values, error, dtype)
    return np.asarray(((low <= got) & (got <= high)) | (np.isnan(values) & np.isnan(got)))


def _same(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))


def _number(value: Any) -> float | str:
    """JSON has no NaN or infinity."""
    return float(value) if np.isfinite(value) else str(float(value))


def listing(inputs: dict[str, tuple[Array, np.dtype[Any]]], detailed: bool, known: bool) -> dict[str, str] | None:
    """Each input, with its type, as a NumPy expression for a script. None if they are too large for a report."""
    max_elements = 10**6 if detailed else 500 if known else 5000
    if sum(values.size for values, _ in inputs.values()) > max_elements:
        return None
    expressions = {}
    for role, (values, dtype) in inputs.items():
        numbers = ", ".join(f"{number:.{17 if dtype.itemsize == 8 else 10}g}" for number in values.ravel().tolist())
        expressions[role] = f"np.array([{numbers}], {dtype.name!r}).reshape({values.shape})"
    return expressions
