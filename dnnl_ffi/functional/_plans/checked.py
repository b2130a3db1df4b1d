"""The one way in which array functions keep and run a plan: checked until it has proved right, and then unchecked."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import DefectError, DefectWarning, LibraryFailure, UnimplementedError
from dnnl_ffi.functional._check.samples import Mismatch
from dnnl_ffi.functional._plans.kernels import MAX_PLANS, KernelName, Kernels
from dnnl_ffi.functional.plan import traced_unless_it_fails, untraced

VARIABLE = "DNNL_FFI_CHECK"
_MAX_ATTEMPTS = 32
_MAX_MADE_UP_BYTES = 48 << 20  # larger calls are checked until their own data is proof, which costs them little
_HOW_TO_REPORT = (
    "This defect is not a known one: please report it to dnnl-ffi, with this message, the call's shapes and arguments, "
    "and the output of `dnnl-ffi info`"
)


class DensePlan:
    """Kernels for one problem on dense arrays. A run leaves its inputs alone, so it can be repeated."""

    run: Callable[..., Any]
    check: Callable[..., tuple[Any, bool]]
    """Run on the same arguments, and raise `Mismatch` if a sample of the result is wrong. Return what `run` does, and
    whether these data would have shown a wrong kernel."""

    def made_up(self, arguments: tuple[Any, ...]) -> list[Any]:
        """Arguments of the same shapes, with data that shows a wrong kernel."""
        return [varied(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]


def varied(like: Array, scale: float = 1.0, mean: float = 0.5) -> Array:
    pattern = np.sin(np.arange(1.0, 1010) ** 2)  # its length is prime, so that it lines up with no axis
    pattern = 60 + 59 * pattern if like.dtype.kind in "iu" else mean + scale * pattern
    return np.resize(pattern.astype(like.dtype), like.shape)


class CheckedPlan:
    """A plan of `kind(kernels, *settings)`. It is made again with other kernels if its result is wrong."""

    def __init__(self, kind: Callable[..., DensePlan], library: Library, *settings: Any) -> None:
        self._kind, self._settings = kind, settings
        kernels = Kernels(library)
        self._current = kernels, kind(kernels, *settings)
        if os.environ.get(VARIABLE) == "0":
            self._trust()

    @property
    def plan(self) -> Any:
        return self._current[1]

    def _trust(self) -> None:
        vars(self)["run"] = self.plan.run  # later calls go straight to the plan

    def run(self, *arguments: Any) -> Any:
        result, is_proof = self._checked(arguments)
        if not is_proof:  # as with data that is zero wherever the sample looks, but may not be elsewhere
            if sum(getattr(argument, "nbytes", 0) for argument in arguments) > _MAX_MADE_UP_BYTES:
                return result
            plan = self.plan
            untraced(self._checked, plan.made_up(arguments))
            if self.plan is not plan:
                result, _ = self._checked(arguments)
        self._trust()
        return result

    def _checked(self, arguments: Any) -> tuple[Any, bool]:
        """Search breadth first for the fewest kernels to do without."""
        first = kernels, plan = self._current
        queue, fault = [kernels.avoided], None
        for number, avoided in enumerate(queue):
            try:
                if number:
                    kernels = Kernels(kernels.library, avoided)
                    plan = self._kind(kernels, *self._settings)
                with np.errstate(all="ignore"), traced_unless_it_fails():
                    outcome = plan.check(*arguments)
            except (Mismatch, LibraryFailure) as error:
                fault = fault or error
                suspects = [culprit] if (culprit := getattr(error, "culprit", None)) else list(kernels.used)
                queue += [more for name in suspects if (more := avoided | {name}) not in queue]
                del queue[_MAX_ATTEMPTS:]
            except (DefectError, UnimplementedError):  # there is no further kernel
                if not number:
                    raise
            else:
                if fault:
                    self._current = kernels, plan
                    self._warn(avoided - first[0].avoided, fault)
                return outcome
        raise DefectError(f"{self._build} has no kernel that computes this rightly: {fault}. {_HOW_TO_REPORT}")

    def _warn(self, wrong: frozenset[KernelName], fault: Exception) -> None:
        names = " and ".join(sorted(map(str, wrong)))
        message = f"{self._build} computes this wrongly with {names}: {fault}. The result comes from other kernels."
        warnings.warn(f"{message} {_HOW_TO_REPORT}", DefectWarning, stacklevel=2)

    @property
    def _build(self) -> str:
        library = self._current[0].library
        return f"oneDNN {library.version} on {library.isa} with {library._get_threads()} thread(s)"


def cached(make: Callable[..., DensePlan]) -> Callable[..., CheckedPlan]:
    """Turn `make(kernels, *settings)` into a function from `(library, *settings)` to their `CheckedPlan`.

    It keeps the recently used plans, apart for each thread count.
    """
    plans = functools.lru_cache(MAX_PLANS)(lambda library, threads, *settings: CheckedPlan(make, library, *settings))
    return lambda library, *settings: plans(library, library._get_threads(), *settings)
