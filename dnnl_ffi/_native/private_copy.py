"""Open a build that was linked against a newer libstdc++ than the one in this process.

A process has one libstdc++, and NumPy, PyTorch and Jupyter all bring in the system's. A second one beside it is not
safe, because the two would share locales, streams and exceptions. But conda-forge's builds need only one function that
older versions lack, and it has an equivalent in all of them. So a copy of the build, held in memory, calls the
equivalent instead.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator, Sequence

from dnnl_ffi._native.elf import Elf, Import
from dnnl_ffi.errors import LoadError

_LIBSTDCXX = "libstdc++.so.6"
# An equivalent's name is written over the one that it replaces, so it cannot be longer.
# GCC 14 and later call __cxa_call_terminate when an exception leaves a noexcept function. Earlier versions call
# std::terminate there, and either ends the process.
_EQUIVALENTS = {"__cxa_call_terminate": b"_ZSt9terminatev\0"}
_ANY_VERSION, _OPTIONAL = struct.pack("<H", 1), struct.pack("<H", 2)  # VER_NDX_GLOBAL and VER_FLG_WEAK


def lacking_imports(elf: Elf) -> list[Import]:
    """What the file needs of libstdc++ and this process's does not have."""
    if not (imports := list(elf.imports_from(_LIBSTDCXX))):
        return []
    try:
        libstdcxx = ctypes.CDLL(_LIBSTDCXX)
    except OSError:
        return []  # the caller reports a missing dependency
    find = ctypes.CDLL(None).dlvsym
    find.argtypes, find.restype = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p), ctypes.c_void_p
    return [each for each in imports if not find(libstdcxx._handle, os.fsencode(each.name), os.fsencode(each.version))]


@contextlib.contextmanager
def without(lacking: Sequence[Import], elf: Elf) -> Iterator[str]:
    """The name of a copy of the file in which those imports are replaced. It lasts, unless the block raises."""
    if beyond := [f"{each.name}@{each.version}" for each in lacking if each.name not in _EQUIVALENTS]:
        raise LoadError(
            f"cannot load {elf.path}: it needs a newer libstdc++ than this process has loaded, for "
            f"{', '.join(beyond):.300}. Call dnnl_ffi.load(path) before importing NumPy or opening another build, "
            "or run Python from the library's conda environment"
        )
    # The descriptor stays open, or its number would come to name another file that the loader takes for this one.
    descriptor = os.memfd_create(elf.path.name[:60])
    try:
        with open(descriptor, "wb", closefd=False) as copy:
            copy.write(elf.read(0, elf.size))
        for each in lacking:
            os.pwrite(descriptor, _EQUIVALENTS[each.name], each.name_at)
            os.pwrite(descriptor, _ANY_VERSION, each.version_index_at)
            os.pwrite(descriptor, _OPTIONAL, each.version_flags_at)
        yield f"/proc/self/fd/{descriptor}"
    except OSError:
        os.close(descriptor)
        raise
