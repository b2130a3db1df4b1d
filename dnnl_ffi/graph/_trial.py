"""Try a call in another process before it is made in this one.

oneDNN's graph compiler checks little, and the C++ exceptions that it throws are not caught before they reach the C API.
So a graph that it dislikes ends the process, and which graphs those are depends on the build and the CPU.
"""

from __future__ import annotations

import re
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from dnnl_ffi import defects
from dnnl_ffi._core.trial import call_elsewhere
from dnnl_ffi.errors import ArgumentError, DefectError, LibraryFailure

T = TypeVar("T")

_MAX_REASONS = 3
_LOG_FIELDS = re.compile(r"^onednn_verbose,.*?(:check|error),|,src/\S+$")  # around the words of a line
_NOT_A_REASON = re.compile("^$|,info,|:dispatch,")


def attempt(doing: str, function: Callable[..., T], *arguments: Any, is_valid: bool = False) -> T:
    """What `function` returns in another process. Its error or its crash is raised here, with the library's reasons.

    `is_valid` says that the library has already accepted each operation alone, so that a crash is its own fault.
    """
    if not defects.guarded():
        return function(*arguments)
    log, result, error, status = call_elsewhere(function, *arguments)
    said = dict.fromkeys(_LOG_FIELDS.sub("", line).strip() for line in log if not _NOT_A_REASON.search(line))
    reasons = "".join(f"\n  {line:.400}" for line in list(said)[-_MAX_REASONS:])
    if error:
        raise type(error)(f"{error}{reasons}")
    if status is None:
        return result  # type: ignore[no-any-return]
    if status >= 0:
        raise LibraryFailure(f"cannot {doing}: {sys.executable} could not try it first{reasons}")
    crash = f"cannot {doing}: oneDNN crashed on a trial in another process ({signal.strsignal(-status)})"
    if is_valid:
        raise DefectError(f'{crash}. Try the policy "debug", which fuses nothing{reasons}')
    raise ArgumentError(f"{crash}. Check the dims, the data types and the attributes{reasons}")
