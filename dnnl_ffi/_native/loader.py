"""Open a shared object for good, or explain the dynamic loader's complaint."""

from __future__ import annotations

import ctypes
import os
import re
import struct
from pathlib import Path

from dnnl_ffi.errors import LoadError

# Local, so that several builds can be open at once. Never unloaded, because JIT code and threads outlive any handle.
FLAGS = os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE

SYCL = "SYCL builds are not supported: use a CPU build, such as the wheel onednn-cpu-gomp or conda-forge's onednn"
_INTEL_RUNTIME = "install Intel's compiler run time (`pip install intel-cmplr-lib-rt`), or use onednn-cpu-gomp"
_CURES = {
    "libgomp": "install GCC's OpenMP run time (`apt install libgomp1`, `dnf install libgomp`)",
    "libOpenCL": "install an OpenCL loader (`apt install ocl-icd-libopencl1`)",
    "libimf": _INTEL_RUNTIME,
    "libsvml": _INTEL_RUNTIME,
    "libsycl": SYCL,
}


def open_shared_object(path: Path, wanted_by: tuple[Path, ...] = ()) -> ctypes.PyDLL:
    _refuse_truncated(path)
    opened: set[str] = set()
    while True:
        try:
            return ctypes.PyDLL(str(path), FLAGS)
        except OSError as error:
            missing = re.match(r"([^/:]+): cannot open shared object file", str(error))
            if missing is None:
                raise LoadError(f"cannot load {path}: {_explain(str(error))}") from None
        # A prefix often holds the dependency beside the library, with no run path that says so.
        name, beside = missing[1], path.with_name(missing[1])
        if name in opened or beside in (path, *wanted_by) or not beside.is_file() or name.startswith("libsycl"):
            cure = _CURES.get(name.partition(".")[0], "install it, or add its folder to LD_LIBRARY_PATH")
            raise LoadError(f"cannot load {path}: its dependency {name} is missing; {cure}")
        open_shared_object(beside, (*wanted_by, path))
        opened.add(name)


def file_at(address: int) -> Path | None:
    """The shared object that is mapped at an address."""
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first field is the file's name
    found = ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return Path(os.fsdecode(info[0])).resolve() if found and info[0] else None


def _explain(complaint: str) -> str:
    if re.search(r"(CXXABI|GLIBCXX)_[\d.]+' not found", complaint):
        return (
            f"it needs a newer libstdc++ than this process has loaded ({complaint}). Call dnnl_ffi.load(path) "
            "before importing NumPy or opening another build, or run Python from the library's conda environment"
        )
    return f"it is not a oneDNN library for this machine ({complaint})"


def _refuse_truncated(path: Path) -> None:
    """The dynamic loader maps a half-copied file without a word, and dies of SIGBUS."""
    try:
        with path.open("rb") as file:
            header = file.read(64)
    except OSError as error:
        raise LoadError(f"cannot load {path}: {error.strerror}") from None
    if len(header) == 64 and header.startswith(b"\x7fELF\x02\x01"):
        (sections_at,) = struct.unpack_from("<Q", header, 40)
        if sections_at > path.stat().st_size:
            raise LoadError(f"cannot load {path}: the file is cut short; install it again")
