"""Open a shared object for the life of the process, or explain the dynamic loader's complaint."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from pathlib import Path
from typing import NamedTuple

from dnnl_ffi._native import private_copy
from dnnl_ffi._native.elf import Elf
from dnnl_ffi.errors import LoadError

# Local, so that several builds can be open at once. Never unloaded, because JIT code and threads outlive any handle.
FLAGS = os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE

SYCL = "SYCL builds are not supported: use a CPU build, such as the wheel onednn-cpu-gomp or conda-forge's onednn"
_INTEL_RUNTIME = "install Intel's compiler run time (`pip install intel-cmplr-lib-rt`), or use onednn-cpu-gomp"
_HINTS = {
    "libgomp": "install GCC's OpenMP run time (`apt install libgomp1`, `dnf install libgomp`)",
    "libOpenCL": "install an OpenCL loader (`apt install ocl-icd-libopencl1`)",
    "libimf": _INTEL_RUNTIME,
    "libsvml": _INTEL_RUNTIME,
    "libsycl": SYCL,
}


class SharedObject(NamedTuple):
    handle: ctypes.PyDLL
    name: str
    """The name that the dynamic loader knows it by."""
    replaced: tuple[str, ...] = ()
    """If this is a private copy, the symbols that were replaced in it."""


def open_shared_object(elf: Elf, wanted_by: tuple[Path, ...] = ()) -> SharedObject:
    path = elf.path
    with contextlib.suppress(OSError):
        return SharedObject(ctypes.PyDLL(str(path), FLAGS), str(path))
    _open_dependencies_beside(elf, (*wanted_by, path))
    lacking = private_copy.lacking_imports(elf)
    try:
        if not lacking:
            return SharedObject(ctypes.PyDLL(str(path), FLAGS), str(path))
        with private_copy.without(lacking, elf) as name:
            return SharedObject(ctypes.PyDLL(name, FLAGS), name, tuple(symbol.name for symbol in lacking))
    except LoadError:
        raise
    except OSError as error:
        raise LoadError(f"cannot load {path}: {_explain(str(error))}") from None


def already_open(name: str) -> ctypes.PyDLL | None:
    """The shared object that the process has open under a path or a soname."""
    try:
        return ctypes.PyDLL(name, os.RTLD_NOW | os.RTLD_NOLOAD)
    except OSError:
        return None


class _AddressInfo(ctypes.Structure):  # Dl_info
    _fields_ = (("file", ctypes.c_char_p), ("start", ctypes.c_size_t), ("symbol", ctypes.c_void_p * 2))


def _address_info(address: int) -> _AddressInfo:
    info = _AddressInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    return info


def file_at(address: int) -> Path | None:
    """The shared object that is mapped at an address."""
    file = _address_info(address).file
    return Path(os.fsdecode(file)).resolve() if file else None


def placement(handle: ctypes.PyDLL) -> tuple[int, int]:
    """What is added to the addresses in a shared object's file, and the address of the file's first byte."""
    link_map = ctypes.POINTER(ctypes.c_size_t)()
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(handle._handle), 2, ctypes.byref(link_map))  # RTLD_DI_LINKMAP
    bias, _, dynamic_section = link_map[:3]
    return bias, _address_info(dynamic_section).start


def _open_dependencies_beside(elf: Elf, wanted_by: tuple[Path, ...]) -> None:
    """A prefix often holds a dependency beside the library, with no run path that says so."""
    for name in elf.dependencies():
        beside = elf.path.parent / name
        if beside.is_file() and beside not in wanted_by and not name.startswith("libsycl") and not already_open(name):
            with contextlib.closing(Elf.open(beside)) as dependency:
                open_shared_object(dependency, wanted_by)


def _explain(complaint: str) -> str:
    """The dynamic loader has no error codes, so only its text says which dependency it missed."""
    if missing := re.match(r"([^/:]+): cannot open shared object file", complaint):
        hint = _HINTS.get(missing[1].partition(".")[0], "install it, or add its folder to LD_LIBRARY_PATH")
        return f"its dependency {missing[1]} is missing; {hint}"
    return f"it is not a oneDNN library for this machine ({complaint})"
