"""Compiling the shim, and where it is kept."""

from __future__ import annotations

import hashlib
import mmap
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from acl_ffi._errors import BackendError

_HEADERS = [Path(__file__).with_name(name) for name in ("shim.h", "support.h")]
_SOURCES = [Path(__file__).with_name(name) for name in ("shim.cpp", "functions.cpp")]
_LIBRARY = "libarm_compute.so"
_TRIPLET = "aarch64-linux-gnu"


def shim_path() -> Path:
    """Where the shim is built and looked for: ACL_FFI_SHIM, else the user's cache."""
    if named := os.environ.get("ACL_FFI_SHIM"):
        return Path(os.path.abspath(named))
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.environ.get("DNNL_FFI_CACHE") or os.path.join(caches, "dnnl-ffi")
    return Path(os.path.abspath(cache), f"acl-shim-{platform.machine()}.so")


def source_digest() -> str:
    """Identify the shim's source, so that a shim left by another release is never called."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in _HEADERS + _SOURCES)).hexdigest()[:16]


def parse_version(text: bytes | mmap.mmap) -> str:
    """Find the version, such as "24.11", in ACL's build information or its library file."""
    match = re.search(rb"arm_compute_version=v?(\d[\w.-]*)", text)
    return match[1].decode() if match else "unknown"


def build(prefix: Path | None = None, library_dir: Path | None = None) -> Path:
    """Compile the shim against the system's ACL, or an install prefix or built source tree, and return its path."""
    if sys.platform != "linux":
        raise BackendError("the shim can be built only on Linux; elsewhere acl_ffi runs on NumPy")
    library = _find_library(prefix, library_dir)
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        version = parse_version(contents)

    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f'-DACL_FFI_STAMP="{source_digest()} {version}"']
    if version == "24.11":
        flags.append("-DACL_FFI_24_11")
    if prefix:
        flags += _include_flags(prefix)
    # Old versions keep their kernels in a second library. With full paths, the linker takes nothing else from there.
    core = library.with_name("libarm_compute_core.so")
    libraries = [str(library), *([str(core)] if core.exists() else [])]
    # An RPATH, unlike a RUNPATH, is also searched for the libraries that ACL itself needs.
    search = ["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]

    target = shim_path()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:  # So that no process loads half a file.
        built = Path(scratch, target.name)
        _compile(*flags, *map(str, _SOURCES), *libraries, *search, "-Wl,-z,now", "-o", str(built))
        _try_loading(built)
        built.replace(target)
    return target


def _find_library(prefix: Path | None, library_dir: Path | None) -> Path:
    if library_dir:
        candidates = [library_dir / _LIBRARY]
    elif prefix:
        candidates = [prefix / folder / _LIBRARY for folder in ("lib", f"lib/{_TRIPLET}", "lib64", "build", ".")]
    else:
        candidates = [path for path in [Path(_compile(f"-print-file-name={_LIBRARY}").strip())] if path.is_absolute()]
    for candidate in candidates:
        if candidate.is_file() and candidate.stat().st_size:
            return Path(os.path.abspath(candidate))
    raise BackendError(
        f"found no {_LIBRARY} in {', '.join(str(path.parent) for path in candidates) or 'the system'}; install ACL "
        "(on Debian for arm64, libarm-compute-dev), or say where it is with --prefix and --library-dir"
    )


def _include_flags(prefix: Path) -> list[str]:
    prefix = prefix.absolute()
    for folder in prefix, prefix / "include", prefix / "include" / _TRIPLET:
        if (folder / "arm_compute/core/Types.h").is_file():
            # A source tree keeps its third-party headers in include/.
            return ["-I", str(folder), "-idirafter", str(prefix / "include")]
    raise BackendError(f"found no arm_compute/core/Types.h under {prefix}; --prefix must hold ACL's headers")


def _compile(*arguments: str) -> str:
    try:
        compiler, flags = (shlex.split(os.environ.get(name, "")) for name in ("CXX", "CXXFLAGS"))
    except ValueError as error:
        raise BackendError(f"cannot read CXX or CXXFLAGS: {error}") from None
    command = [*(compiler or ["c++"]), *flags, *arguments]
    if not shutil.which(command[0]):
        raise BackendError(f"found no C++ compiler {command[0]!r}; install g++, or name one in CXX")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise BackendError(f"the compiler failed: {shlex.join(command)}\n{done.stderr[-4000:]}")
    return done.stdout


def _try_loading(shim: Path) -> None:
    """Load the new shim in another process, so that a broken shim never replaces a working one."""
    command = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", str(shim)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise BackendError(f"the shim compiled but does not load ({reason}); use an ACL built for this CPU, with NEON")
