"""Load the compiled shim, which gives ACL's C++ classes a C interface."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

from acl_ffi._errors import BackendError, Error, OutOfMemoryError
from acl_ffi._runtime import threads
from acl_ffi._runtime.build import parse_version, source_digest


class Library:
    """A loaded shim and the ACL under it. Raises OSError if it cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ffi: Any = importlib.import_module("acl_ffi._generated.shim").ffi  # Only now, as it loads cffi.
        try:
            self.c: Any = self.ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
        except UnicodeError:
            raise OSError("cffi cannot open a path that is not UTF-8, so choose another with ACL_FFI_SHIM") from None
        try:
            digest, built_for = self.text(self.c.acl_ffi_stamp()).split()
        except (self.ffi.error, AttributeError):  # Which one depends on cffi's version.
            raise OSError("it is some other library") from None
        if digest != source_digest():
            raise OSError("it was built by another release of acl_ffi")
        self.version = parse_version(self.ffi.string(self.c.acl_ffi_build_information()))
        if self.version != built_for:
            raise OSError(f"it was built for ACL {built_for}, but {self.version} is loaded")
        self.kernel_class = self.text(self.c.acl_ffi_kernel_class())
        # Older kernels touch memory around a tensor even when they ask for no padding.
        self.zero_copy = self.version[0].isdigit() and self.version >= "24.11"
        threads.shims.append(self.c)

    def text(self, pointer: Any) -> str:
        return str(self.ffi.string(pointer).decode(errors="replace")) if pointer else ""

    def check(self, failure: Any, error: type[Error] = BackendError) -> None:
        """Raise if a function of the shim returned a message. That is all it passes on of a C++ exception."""
        if failure:
            message = self.text(failure)
            if "bad_alloc" in message:
                raise OutOfMemoryError("ACL ran out of memory; split the batch")
            raise error(f"ACL {self.version} failed: {message}")
