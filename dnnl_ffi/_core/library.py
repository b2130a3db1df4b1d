"""Open oneDNN builds. Nothing here imports NumPy."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from dnnl_ffi._abi import creation_lock, open_abi
from dnnl_ffi._common.checks import as_instance, brief
from dnnl_ffi._common.tables import html_table
from dnnl_ffi._native import loader, locate
from dnnl_ffi._native.build import Build, open_build
from dnnl_ffi._native.threads import OpenMP, Threads
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, LoadError

_THREADING = {"OMP": "openmp", "TBB": "tbb", "THREADPOOL": "threadpool", "SEQ": "sequential"}

_opened: dict[Path, Library] = {}
_defaults: dict[bytes | None, Library] = {}  # by the variable's value

# Every array function asks for the variable, and `os.environ` would take a tenth of a small call to answer.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p
_VARIABLE = locate.VARIABLE.encode()


class Version(NamedTuple):
    """A oneDNN version. It compares as a tuple.

    >>> dnnl.load().version >= (2, 4)
    True
    """

    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


class Library:
    """One oneDNN build, open for the life of the process. Get one from `load`.

    >>> library = dnnl.load()
    >>> library.c.dnnl_version().major == library.version.major
    True
    """

    path: Path
    """The file that was opened, with links resolved."""
    version: Version
    """The version that the library reports."""
    threading: str
    """The threading run time: `openmp`, `tbb`, `threadpool` or `sequential`."""
    ffi: Any
    """The raw level: cffi's `FFI` for this generation of the C API."""
    c: Any
    """The raw level: the C functions and constants, complete and unchecked."""

    def __init__(self, _path: Path) -> None:
        self.path = path = as_instance("path", _path, Path)
        self._build = build = open_build(path)
        self.version, self.threading = _identify(path, build)
        self._abi = open_abi(build, self.version)
        self.ffi, self.c = self._abi.ffi, self._abi.c
        # Never destroyed, so that no other handle can outlive it, in whatever order they are collected.
        engine = self.ffi.new("dnnl_engine_t *")
        self._abi.check(self.c.dnnl_engine_create(engine, self.c.dnnl_cpu, 0), "create the CPU engine")
        self._engine = engine[0]
        fixed_count = (os.cpu_count() or 1) if self.threading == "tbb" else 1
        self._threads = OpenMP(path, build.shared_object.handle) if self.threading == "openmp" else Threads(fixed_count)
        self._get_threads = self._threads.count

    @property
    def isa(self) -> str:
        """The best instruction set that the kernels use, such as `avx2`, `sve_256` or, for NEON, `asimd`.

        On a machine that is neither x86 nor Arm, it is the machine's architecture.
        """
        number, machine = self.c.dnnl_get_effective_cpu_isa(), os.uname().machine
        if machine == "aarch64":  # the public header has no names for these
            arm = {0x1: "asimd", 0x3: "sve_128", 0x7: "sve_256", 0xF: "sve_384", 0x1F: "sve_512", 0x27: "sve_512"}
            return arm.get(number, "aarch64")
        names = [name for name, value in self.ffi.typeof("dnnl_cpu_isa_t").relements.items() if value == number]
        if machine != "x86_64" or not names:
            return machine
        return str(max(names, key=lambda name: "avx512" in name)).removeprefix("dnnl_cpu_isa_")

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.path,)

    def __repr__(self) -> str:
        return f"<oneDNN {self.version} ({self.threading}) at {self.path}>"

    def _repr_html_(self) -> str:
        facts = {"path": self.path, "threading": self.threading, "threads": self._get_threads(), "isa": self.isa}
        return html_table(f"oneDNN {self.version}", facts.items())


def load(path: str | os.PathLike[str] | None = None) -> Library:
    """Open a oneDNN build, or raise `LoadError`. The same file always gives the same `Library`.

    `path` is a library file or an install prefix. Where no such path exists, `"torch"` is the oneDNN inside the
    installed PyTorch, and a version such as `"3.13"` is the newest fetched or installed build of that version. Nothing
    is downloaded. Without `path`, the first of these is taken: the variable `DNNL_FFI_LIBRARY`, the installed wheel,
    the conda prefix, the system.

    >>> dnnl.load(dnnl.load().path) is dnnl.load()
    True
    """
    if path is None:
        return library_or_default(None)
    if not isinstance(path, str | os.PathLike) or not isinstance(os.fspath(path), str):
        raise ArgumentTypeError(f"path must be a string or a Path, not {brief(path)}: name {locate.NAMES}")
    if not os.fspath(path):
        raise ArgumentError(f"path is empty: name {locate.NAMES}, or pass None for the default")
    return _load_named(path, "path")


def library_or_default(library: object) -> Library:
    if library is None:
        named = _getenv(_VARIABLE)
        return _defaults.get(named) or _defaults.setdefault(named, _load_default(named))
    if not isinstance(library, Library):
        raise ArgumentTypeError(f"library must be a Library, not {brief(library)}: get one from dnnl_ffi.load(path)")
    return library


def require_same(name: str, theirs: Library, ours: Library) -> None:
    if theirs is not ours:
        raise ArgumentError(f"{name} belongs to {theirs!r}, not to {ours!r}: make every object with the same library=")


def _load_default(named: bytes | None) -> Library:
    return _load_named(os.fsdecode(named), locate.VARIABLE) if named else _load_file(locate.default_library())


def _load_named(name: str | os.PathLike[str], named_by: str) -> Library:
    if isinstance(name, str) and not os.path.exists(name):
        if name == locate.TORCH:
            if file := locate.torch_library():
                return _load_file(file)
            raise LoadError(f"PyTorch is not installed for {sys.executable}: `pip install torch`, or name a libdnnl")
        if wanted := locate.parse_version(name):
            return _load_version(name, wanted)
    return _load_file(locate.library_at(name, named_by))


def _load_version(name: str, wanted: tuple[int, ...]) -> Library:
    """A file's name gives at most two numbers of its version, so any file that could be the newest is opened."""
    best, refusals = None, []
    for file in sorted(locate.all_libraries(), key=lambda file: locate.version_in_name(file)[:2], reverse=True):
        named = locate.version_in_name(file)[:2]
        if named[: len(wanted)] != wanted[: len(named)] or (best and named < best.version[: len(named)]):
            continue
        try:
            library = _load_file(file)
        except LoadError as error:
            refusals.append(f"\n  {error}")
            continue
        if library.version[: len(wanted)] == wanted and (best is None or library.version > best.version):
            best = library
    if best:
        return best
    raise LoadError(
        f"oneDNN {name} is neither fetched nor installed: run `dnnl-ffi fetch {name}`, or `dnnl-ffi builds` to see "
        f"what can be loaded{''.join(refusals)}"
    )


def _load_file(file: Path) -> Library:
    with creation_lock:
        if file not in _opened:
            _opened[file] = Library(file)
        return _opened[file]


def _identify(path: Path, build: Build) -> tuple[Version, str]:
    from dnnl_ffi._generated.v3 import ffi  # dnnl_version is the same in every generation

    if not (address := build.address("dnnl_version")):
        raise LoadError(f"{path} is not oneDNN: it has no dnnl_version. Name a libdnnl file, or its install prefix")
    found = ffi.cast("const dnnl_version_t *(*)(void)", address)()
    version = Version(found.major, found.minor, found.patch)
    if not locate.is_supported(version):
        raise LoadError(f"{path} is oneDNN {version}, which is not supported: use a version from 2.4 to 3.x")
    if ffi.integer_const("DNNL_RUNTIME_SYCL") in (found.cpu_runtime, found.gpu_runtime):
        raise LoadError(f"cannot use {path}: {loader.SYCL}")
    threading = {ffi.integer_const(f"DNNL_RUNTIME_{runtime}"): name for runtime, name in _THREADING.items()}
    if found.cpu_runtime not in threading:
        raise LoadError(f"{path} was built without a CPU run time: use a CPU build")
    if not build.address("dnnl_primitive_execute"):
        raise LoadError(f"{path} is not a whole oneDNN: it has no dnnl_primitive_execute. Use a build with primitives")
    return version, threading[found.cpu_runtime]
