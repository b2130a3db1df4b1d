"""See what an array function did."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from dnnl_ffi._common.checks import brief
from dnnl_ffi._common.tables import html_table, text_table
from dnnl_ffi.errors import ArgumentTypeError

# While `explain` runs, how often each (primitive, implementation, detail) has run.
trace: ContextVar[Counter[tuple[str, str, str]] | None] = ContextVar("trace", default=None)

_HEADER = ("primitive", "implementation", "calls", "detail")


@dataclass(frozen=True)
class Step:
    """One kernel of a plan, or one small job that NumPy did.

    >>> step = dnnl.explain(dnnl.max_pool, np.ones((1, 8, 8, 8), np.float32), 2, channels_last=True).steps[0]
    >>> step.primitive, step.calls
    ('pooling', 1)
    """

    primitive: str
    """oneDNN's name for the kind, such as `pooling` or `reorder`; for a recurrent primitive, its cell's."""
    implementation: str
    """The kernel, such as `jit:avx2`, or `numpy`."""
    calls: int
    """How often it ran: large problems go in pieces."""
    detail: str
    """Its tensors, or what NumPy did."""


@dataclass(frozen=True, repr=False)
class Plan:
    """The steps that an array function ran, in the order of their first calls. `explain` returns it.

    >>> plan = dnnl.explain(dnnl.avg_pool, np.ones((1, 8, 8, 8), np.float32), 2)
    >>> "pooling" in [step.primitive for step in plan.steps]
    True
    """

    function: str
    """The array function's name."""
    steps: tuple[Step, ...]
    """What ran."""

    def _rows(self) -> list[tuple[object, ...]]:
        return [(step.primitive, step.implementation, step.calls, step.detail) for step in self.steps]

    def __repr__(self) -> str:
        return f"Plan of {self.function}\n{text_table([_HEADER, *self._rows()])}"

    def _repr_html_(self) -> str:
        return html_table(f"Plan of {self.function}", self._rows(), _HEADER)


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Plan:
    """Run an array function on these arguments, and return the steps that it took. Any `out=` is left alone.

    Repairs for NaN and infinities show only if the data needed them.

    >>> print(dnnl.explain(dnnl.max_pool, np.ones((1, 64, 56, 56), np.float32), 3, 2, 1))  # doctest: +ELLIPSIS
    Plan of max_pool
    primitive  implementation ...
    """
    if not getattr(function, "__module__", "").startswith("dnnl_ffi.functional.") or isinstance(function, type):
        raise ArgumentTypeError(f"function must be an array function such as dnnl_ffi.max_pool, not {brief(function)}")
    keywords.pop("out", None)
    calls: Counter[tuple[str, str, str]] = Counter()
    context = copy_context()
    context.run(trace.set, calls)
    context.run(function, *arguments, **keywords)
    return Plan(
        getattr(function, "__name__", repr(function)),
        tuple(Step(kind, kernel, n, detail) for (kind, kernel, detail), n in calls.items()),
    )


def untraced(function: Callable[..., Any], *arguments: Any) -> None:
    """Do work that is no part of the result, and so does not belong in `explain`."""
    context = copy_context()
    context.run(trace.set, None)
    context.run(function, *arguments)


@contextlib.contextmanager
def traced_unless_it_fails() -> Iterator[None]:
    """A kernel whose result was thrown away does not belong in `explain` either."""
    calls = trace.get()
    before = Counter(calls)
    try:
        yield
    except Exception:
        if calls:
            calls &= before
        raise


def note_numpy(job: str, detail: str) -> None:
    """Tell `explain` of work that NumPy did: a `copy`, a `convert` or a `repair`."""
    if (calls := trace.get()) is not None:
        calls[job, "numpy", detail] += 1
