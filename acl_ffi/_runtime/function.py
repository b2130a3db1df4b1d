"""One of ACL's function classes, with no guard or workaround. A known defect can crash the process here."""

from __future__ import annotations

import functools
from typing import Any

from acl_ffi._arguments import Array
from acl_ffi._errors import ArgumentError
from acl_ffi._runtime.problem import Constants, Problem
from acl_ffi._runtime.shim import Library
from acl_ffi._runtime.threads import get_num_threads, lock


def refusal(library: Library, problem: Problem) -> str:
    """Return why this version lacks the function or its `validate` refuses the problem, or "" if all is well."""
    request = _Request(library, problem)
    with lock:
        return library.text(library.c.acl_ffi_function_validate(request.struct))


def validate(library: Library, problem: Problem) -> None:
    if reason := refusal(library, problem):
        raise ArgumentError(f"ACL {library.version} refuses {problem.function}: {reason}")


@functools.cache
def has_f16(library: Library) -> bool:
    """Whether both the build and the CPU have F16 kernels. 2-D pooling's `validate` checks that in every version."""
    image, step = {"shape": [1] * 4}, {"size": 1, "stride": 1}
    probe = {"data_type": library.c.ACL_FFI_F16, "src": image, "dst": image, "x": step, "y": step}
    with lock:
        return not library.c.acl_ffi_validate(library.ffi.new("acl_ffi_problem *", probe))


class Function:
    """The problem's class, validated, configured and prepared. It keeps the constants, which must be dense."""

    def __init__(self, library: Library, problem: Problem, constants: Constants) -> None:
        ffi = library.ffi
        self._library, self._request = library, _Request(library, problem)
        self._constants = [ffi.from_buffer(constants[role]) if role in constants else ffi.NULL for role in _CONSTANTS]
        with lock:
            self._configure()

    def _configure(self) -> None:
        library, ffi, c = self._library, self._library.ffi, self._library.c
        handle, method = ffi.new("acl_ffi_function **"), ffi.new("const char **")
        library.check(c.acl_ffi_set_num_threads(get_num_threads()))
        failure = c.acl_ffi_function_create(self._request.struct, *self._constants, library.zero_copy, handle, method)
        library.check(failure, ArgumentError)
        self._handle = ffi.gc(handle[0], c.acl_ffi_function_destroy)
        self._num_threads = get_num_threads()
        self.method = library.text(method[0]) or None

    def run(self, src: Array, dst: Array) -> None:
        """Run on dense arrays of the problem's shapes and types."""
        library, ffi = self._library, self._library.ffi
        buffers = ffi.from_buffer(src), ffi.from_buffer(dst, require_writable=True)
        with lock:
            if self._num_threads != get_num_threads():  # The workspace is sized by the thread count.
                self._configure()
            library.check(library.c.acl_ffi_set_num_threads(get_num_threads()))
            library.check(library.c.acl_ffi_function_run(self._handle, *buffers, library.zero_copy))


_CONSTANTS = "weights", "bias"


class _Request:
    """A problem as the shim's `struct`, together with the memory that it points to."""

    def __init__(self, library: Library, problem: Problem) -> None:
        self._ffi = library.ffi
        self._memory: list[Any] = []
        settings = [
            {"name": self._text(name), **({"word": self._text(value)} if isinstance(value, str) else {"number": value})}
            for name, value in problem.settings().items()
        ]
        fields = {
            "function": self._text(problem.function),
            "layout": self._text(problem.layout),
            "setting_count": len(settings),
            "settings": self._new("acl_ffi_setting[]", settings),
        }
        for role, tensor in problem.operands().items():
            fields[role] = {
                "data_type": self._text(tensor.data_type),
                "rank": len(tensor.shape),
                "shape": tensor.shape[::-1],
                "scale_count": len(tensor.scales),
                "scales": self._new("float[]", tensor.scales),
                "offset": tensor.offset,
            }
        self.struct = self._new("acl_ffi_request *", fields)

    def _text(self, text: str) -> Any:
        return self._new("char[]", text.encode())

    def _new(self, c_type: str, value: object) -> Any:
        self._memory.append(self._ffi.new(c_type, value))
        return self._memory[-1]
