"""From a call of an array function to something that runs it: NumPy, or ACL with remedies around its defects."""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ParamSpec

import numpy as np

from acl_ffi._arguments import Array, as_operand, as_output, brief
from acl_ffi._errors import ArgumentError, ArgumentTypeError, reporting_memory
from acl_ffi._runtime.backend import TESTED_BUILDS, Backend, Choice, backend, library
from acl_ffi._runtime.function import Function, has_f16, validate
from acl_ffi._runtime.problem import Constants, Problem, Run
from acl_ffi._runtime.remedies import IN_FLOAT32, on_numpy, result_of
from acl_ffi._runtime.shim import Library

_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Call:
    """The checked arguments of an array function. `x` and the result are reshaped to the problem's src and dst."""

    problem: Problem
    x: Array
    result_shape: tuple[int, ...]
    backend: Choice
    out: Array | None
    constants: Constants = field(default_factory=dict)
    axes: tuple[int, ...] | None = None  # If ACL needs another order of axes, the transposition of both into it.


_DESCRIBERS: dict[object, Callable[..., Call]] = {}


def array_function(describe: Callable[_Arguments, Call]) -> Callable[_Arguments, Array]:
    """Turn a function that checks its arguments into one that also runs them, and that `configure` accepts."""

    @functools.wraps(describe)
    def function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Array:
        call = describe(*args, **kwargs)
        return Operator(_call=call, _copy=False)(call.x, out=call.out)

    vars(function)["__signature__"] = inspect.signature(describe).replace(return_annotation="Array")
    _DESCRIBERS[function] = describe
    return function


def configure(
    function: Callable[_Arguments, Array], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Operator:
    """Validate and configure `function(*args, **kwargs)` once, to run it many times on other first arguments.

    `function` is `gemm`, `conv2d`, `depthwise_conv2d`, `pool3d`, `softmax`, `reduce` or `activation`. Of its first
    argument only the shape and the type matter. The other arrays are copied, and ACL prepares them now.

    >>> import acl_ffi as acl
    >>> x, weights = np.ones((1, 2, 4, 4), np.float32), np.ones((8, 2, 3, 3), np.float32)
    >>> layer = acl.configure(acl.conv2d, x, weights, pad=1, activation="relu")
    >>> layer(2 * x).shape
    (1, 8, 4, 4)
    """
    describe = next((each for public, each in _DESCRIBERS.items() if public is function), None)
    if describe is None:
        names = ", ".join(sorted(each.__name__ for each in _DESCRIBERS.values()))
        raise ArgumentTypeError(
            f"function must be one of acl_ffi's {names}, not {brief(function)}; for pool2d, use CpuPoolingKernel"
        )
    call = describe(*args, **kwargs)
    if call.out is not None:
        raise ArgumentError("configure writes no result; pass out= when you call the operator that it returns")
    return Operator(_call=call, _copy=True)


def bare(function: Callable[..., Array], /, *args: object, **kwargs: object) -> tuple[Problem, Constants]:
    """Return what a call would give ACL if there were no workarounds. Conformance and its reproducers use this."""
    call = _DESCRIBERS[function](*args, **kwargs)
    return call.problem, {role: _dense(array) for role, array in call.constants.items()}


class Operator:
    """A configured operator, which `configure` returns. Call it on arrays of the shape and type that it was made for.

    >>> import acl_ffi as acl
    >>> relu = acl.configure(acl.activation, np.zeros(3, np.float32), "relu", backend="numpy")
    >>> relu(np.array([-1, 0, 2], np.float32))
    array([0., 0., 2.], dtype=float32)
    >>> relu
    <Operator NEActivationLayer on the NumPy fallback: float32 (3,) -> float32 (3,)>
    """

    name: str
    """ACL's class for this operator, such as "NEConvolutionLayer"."""
    backend: Backend
    """What computes it: ACL, or the NumPy fallback."""
    method: str | None
    """How ACL chose to compute `conv2d`: "GEMM", "GEMM_CONV2D", "WINOGRAD", "DIRECT" or "FFT". Otherwise None."""
    workarounds: tuple[str, ...]
    """The ids of the defects of ACL's that this operator goes around."""

    def __init__(self, *, _call: Call, _copy: bool) -> None:
        self._problem, self._axes = _call.problem, _call.axes
        self._x_shape, self._result_shape = _call.x.shape, _call.result_shape
        self.name, self.backend = self._problem.function, backend(_call.backend)
        self.method, self.workarounds = None, ()
        self._problem.check_limits()
        with reporting_memory(), np.errstate(all="ignore"):
            self._constants = {role: _dense(array, _copy) for role, array in _call.constants.items()}
            if loaded := library(_call.backend):
                self._run = self._on_acl(loaded, (), self._problem, self._constants)
            elif reason := self._problem.unsupported():
                raise ArgumentError(f"ACL has no {reason}, so the NumPy fallback refuses it too")
            else:
                self._run = on_numpy(self._problem, self._constants)
        logging.getLogger("acl_ffi").debug("%r", self)

    def _on_acl(self, loaded: Library, remedied: tuple[str, ...], problem: Problem, constants: Constants) -> Run:
        """Apply the first remedy that is due, which comes back here with its own problems, or else configure ACL."""
        problem.check_limits()
        # A build that we do not test is assumed to have every defect.
        due = [
            (defect.id, defect.remedy)
            for defect in problem.defects()
            if (loaded.version in defect.builds or loaded.version not in TESTED_BUILDS)
            and defect.id not in remedied
            and defect.condition(problem)
        ]
        if problem.src.data_type == "F16" and not has_f16(loaded):
            due = [("built-without-f16", IN_FLOAT32)]
        if not due or problem.unsupported():
            validate(loaded, problem)
        if due:
            name, remedy = due[0]
            self.workarounds = tuple(dict.fromkeys((*self.workarounds, name)))
            return remedy.apply(problem, constants, functools.partial(self._on_acl, loaded, (*remedied, name)))
        function = Function(loaded, problem, constants)
        self.method = self.method or function.method
        return function.run

    def __call__(self, x: object, *, out: Array | None = None) -> Array:
        """Run on `x`, which may have any strides. `out` may be strided too, or overlap `x`."""
        problem = self._problem
        source = as_operand("x", x, self._x_shape, problem.src.dtype)
        with reporting_memory(), np.errstate(all="ignore"):
            shape, dtype = self._result_shape, problem.dst.dtype
            result = target = np.empty(shape, dtype) if out is None else as_output("out", out, shape, dtype)
            if self._axes:
                source, target = source.transpose(self._axes), target.transpose(self._axes)
            source = _dense(source).reshape(problem.src.shape)
            inputs = source, *self._constants.values()
            if _is_dense(target) and not any(np.may_share_memory(target, each) for each in inputs):
                self._run(source, target.reshape(problem.dst.shape))
            else:
                target[...] = result_of(self._run, source, problem.dst).reshape(target.shape)
        return result if out is None else out

    def __repr__(self) -> str:
        where = f"ACL {self.backend.version}" if self.backend.name == "acl" else "the NumPy fallback"
        method = f" by {self.method}" if self.method else ""
        around = f", around {', '.join(self.workarounds)}" if self.workarounds else ""
        src, dst = self._problem.src.dtype, self._problem.dst.dtype
        return f"<Operator {self.name}{method} on {where}{around}: {src} {self._x_shape} -> {dst} {self._result_shape}>"


def _is_dense(array: Array) -> bool:
    return bool(array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)


def _dense(array: Array, copy: bool = False) -> Array:
    return array if _is_dense(array) and not copy else array.astype(array.dtype.type, order="C")
