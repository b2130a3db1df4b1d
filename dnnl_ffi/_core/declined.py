"""Ask the library why its kernels declined a problem, by creating the descriptor again where its log can be read."""

from __future__ import annotations

import functools
import io
import os
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from dnnl_ffi._core.attribute_binding import bind_attributes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Problem
from dnnl_ffi.errors import ArgumentError, Error

Walk: TypeAlias = Callable[[Problem, Any], Iterator[Any]]  # from a problem and its attributes, to each kernel's handle

_SECONDS = 30
_START = "The lines of one descriptor follow."
# A kernel that can name itself adds the nine fields of an execution's line, in which its name is the third.
_LINE = re.compile(
    r",create:(?:dispatch|check),\w+,(?:cpu,\w+,(?P<kernel>[^,]*),(?:[^,]*,){5})?(?P<reason>.+),(?P<file>src/\S+):\d+$"
)


class Request(NamedTuple):
    problem: Problem
    threads: int
    implementation: str | None  # the kernel at which the walk stops, or None if every kernel declines
    forward: Request | None


def vendors_reasons(request: Request, walk: Walk) -> list[str]:
    """One line for each kernel and reason. There are none if the other process cannot reproduce the outcome."""
    from dnnl_ffi._core.trial import call_elsewhere  # its imports are slow, and few programs need them

    if request.problem.library.version < (3, 1):
        return []
    try:
        _Pickler(stream := io.BytesIO()).dump(request)
        outcome = call_elsewhere(_reproduces, stream.getvalue(), walk, seconds=_SECONDS)
    except (Error, OSError):
        return []
    if not outcome.result:
        return []
    lines = (_LINE.search(line) for line in "\n".join(outcome.log).rpartition(_START)[2].splitlines())
    return list(dict.fromkeys(_reworded(line) for line in lines if line))


def _reworded(line: re.Match[str]) -> str:
    place = line[0].rpartition(",")[2]
    return f"{line['kernel'] or PurePath(line['file']).stem}: {line['reason'].strip()} ({place})"


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, MappingProxyType):
            return dict, (dict(value),)
        if not isinstance(value, MemoryDesc):
            return NotImplemented
        if value._like(value.layout) != value:
            raise ArgumentError(f"{value!r} has more to it than its layout")
        make = functools.partial(MemoryDesc, nnz=value.nnz, library=value.library)
        return make, (value.dims, value.data_type, value.layout)


def _reproduces(pickled: bytes, walk: Walk) -> bool:
    request: Request = pickle.loads(pickled)
    handle = request.problem.library._abi.without_cache(_create, request, walk)  # a cached kernel is not asked again
    return (handle is None) == (request.implementation is None)


def _create(request: Request, walk: Walk) -> Any:
    """The handle of the requested kernel, or None if there is no such."""
    problem, library = request.problem, request.problem.library
    if request.forward:
        problem = problem.replace(forward=SimpleNamespace(handle=_create(request.forward, walk)))
    binding = bind_attributes(problem.attributes, problem)
    os.write(1, f"{_START}\n".encode())
    handles = walk(problem, binding.handle)
    wanted = (each for each in handles if request.implementation in (None, library._abi.implementation(each)))
    try:
        return library._threads.call(request.threads, next, wanted, None)
    except Error:
        return None
