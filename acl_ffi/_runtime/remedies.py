"""The NumPy fallback of any problem, and the remedies that suit any operator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from acl_ffi._arguments import Array
from acl_ffi._runtime.problem import Constants, Operand, Prepare, Problem, Remedy, Run

_PART = 2**17  # How many elements the fallback takes at a time, so that its float64 copies stay small.


def on_numpy(problem: Problem, constants: Constants) -> Run:
    operands = problem.operands()
    # A bias of the result's shape is cut into parts with it.
    whole = {role: operands[role].real(array) for role, array in constants.items() if role != "bias" or array.ndim == 1}

    def run(src: Array, dst: Array) -> None:
        step = max(1, _PART // max(src[0].size, dst[0].size))
        for start in range(0, len(src), step):
            part = slice(start, start + step)
            given = whole | {role: operands[role].real(constants[role][part]) for role in constants.keys() - whole}
            dst[part] = problem.dst.stored(problem.compute(problem.src.real(src[part]), given))

    return run


def _in_float32(problem: Problem, constants: Constants, prepare: Prepare) -> Run:
    def widened(tensor: Operand) -> Operand:
        holds_indices = tensor.data_type == "S32" and not tensor.scales
        return tensor if holds_indices else Operand(tensor.shape, "F32")

    def converted(role: str, array: Array) -> Array:
        return (operands[role].real(array) if operands[role].scales else array).astype(np.float32)

    operands = problem.operands()
    changes: dict[str, Any] = {role: widened(tensor) for role, tensor in operands.items()}
    wide = replace(problem, **changes)
    wide.check_limits()
    inner = prepare(wide, {role: converted(role, array) for role, array in constants.items()})

    def run(src: Array, dst: Array) -> None:
        dst[...] = problem.dst.stored(result_of(inner, converted("src", src), wide.dst))

    return run


IN_FLOAT32 = Remedy("run in F32", _in_float32)


def repairing(outputs: Callable[[Any, Array], Any]) -> Remedy:
    """The remedy for a defect that only some values meet. `outputs` finds, from the source, the results they spoil."""

    def apply(problem: Problem, constants: Constants, prepare: Prepare) -> Run:
        inner, fallback = prepare(problem, constants), on_numpy(problem, constants)

        def run(src: Array, dst: Array) -> None:
            inner(src, dst)
            if np.any(spoilt := outputs(problem, src)):
                np.copyto(dst, result_of(fallback, src, problem.dst), where=spoilt)

        return run

    return Remedy("NumPy computes the results concerned", apply, outputs)


def result_of(run: Run, src: Array, dst: Operand) -> Array:
    """Run into a new array."""
    result = np.empty(dst.shape, dst.dtype)
    run(src, result)
    return result
