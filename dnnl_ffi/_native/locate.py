"""Where a oneDNN library may be, and why. Nothing here loads one.

Candidates are always files, never bare sonames: given a soname, the dynamic loader returns whichever build is
already open under it.
"""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from dnnl_ffi.errors import LoadError

VARIABLE = "DNNL_FFI_LIBRARY"
TORCH = "torch"
CHANNEL = "conda-forge"
NAMES = 'a library file, an install prefix, a version such as "3.13", or "torch"'
HOW_TO_GET_A_NEWER_BUILD = (
    'For a current oneDNN, run `dnnl-ffi fetch 3.13` and use dnnl_ffi.load("3.13"), '
    'or use the one inside PyTorch with dnnl_ffi.load("torch")'
)
_FILE_NAME = re.compile(r"libdnnl(\.so(\.\d+)*|(\.\d+)*\.dylib)")
_MULTIARCH = f"{os.uname().machine}-linux-gnu"
_TORCH_FILE = "lib/libtorch_cpu.so"


def parse_version(text: str) -> tuple[int, ...] | None:
    """The numbers of a whole or partial version, such as "3.13", or None for any other text."""
    return tuple(map(int, text.split("."))) if re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", text) else None


def is_supported(version: tuple[int, ...]) -> bool:
    return (2, 4) <= version < (4,)


def cache_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("DNNL_FFI_CACHE") or f"{user_cache}/dnnl-ffi")))


def fetched_builds_folder() -> Path:
    """It has one install prefix per build. Names that start with a dot belong to fetches that have not finished."""
    return cache_folder() / "onednn"


def library_at(path: str | os.PathLike[str], named_by: str = "path") -> Path:
    """The library that a file or an install prefix names."""
    place = Path(os.path.expanduser(path))
    if os.path.isfile(place):
        return place.resolve()
    if not os.path.isdir(place):
        raise LoadError(f"{named_by} is {str(place)!r:.300}, which does not exist: name {NAMES}")
    folders = [place, *_library_folders(place)]
    for folder in folders:
        if found := _library_in(folder):
            return found
    if os.path.isfile(place / _TORCH_FILE):
        return (place / _TORCH_FILE).resolve()
    message = f"{named_by} holds no libdnnl. Tried: {', '.join(map(str, folders))}"
    if path == TORCH or parse_version(os.fspath(path)):
        message += f". {place.absolute()} exists, so {os.fspath(path)!r} means that folder: run from another one"
    raise LoadError(message)


def torch_library() -> Path | None:
    """The file in which the installed PyTorch keeps oneDNN. PyTorch is not imported."""
    try:
        spec = importlib.util.find_spec(TORCH)
    except ValueError:  # something without a spec stands in for it in sys.modules
        return None
    files = (Path(folder, _TORCH_FILE) for folder in (spec and spec.submodule_search_locations) or ())
    return next((file.resolve() for file in files if os.path.isfile(file)), None)


def default_library() -> Path:
    """The first library of the search order."""
    places = dict(_places())
    for folder in places:
        if found := _library_in(folder):
            return found
    for target in _wheel_sites():
        if target.name not in ("site-packages", "dist-packages"):
            raise LoadError(
                f"oneDNN was not found: `pip install --target` discards the library that its wheel holds. Add it "
                f"with `pip install --ignore-installed --prefix {shlex.quote(str(target))} onednn-cpu-gomp`"
            )
    tried = "".join(f"\n  {folder} ({reason})" for folder, reason in places.items())
    message = (
        f"oneDNN was not found. Tried:{tried}\nInstall it (`pip install onednn-cpu-gomp` on Linux x86-64, "
        f"`conda install -c conda-forge onednn`, or `apt install libdnnl-dev`), or set {VARIABLE} to its file."
    )
    state = "is installed" if torch_library() else "can be installed with pip"
    raise LoadError(
        f"{message}\nA build from `dnnl-ffi fetch VERSION` is not the default until you set {VARIABLE}=VERSION.\n"
        f'PyTorch {state}, and has a oneDNN inside it: use dnnl_ffi.load("torch"), --library torch, '
        f"or {VARIABLE}=torch."
    )


def all_libraries() -> dict[Path, str]:
    """Every installed libdnnl in the search order and then every fetched one, each with the reason to look there."""
    cache = fetched_builds_folder()
    fetched = [cache / name for name in sorted(_names_in(cache)) if not name.startswith(".")]
    places = [*_places(), *((folder, "fetched") for prefix in fetched for folder in _library_folders(prefix))]
    found: dict[Path, str] = {}
    for folder, reason in places:
        for file in _libraries_in(folder):
            found.setdefault(file, reason)
    return found


def version_in_name(file: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", file.name)))


def _wheel_sites() -> list[Path]:
    def is_wheel(name: str) -> bool:
        return name.startswith("onednn_cpu_") and name.endswith(".dist-info")

    return [Path(entry).absolute() for entry in sys.path if any(map(is_wheel, _names_in(Path(entry))))]


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _places() -> Iterator[tuple[Path, str]]:
    for site in _wheel_sites():
        # The wheel's library is "data": it lands in the prefix's lib, or with --target in the target's.
        yield site / "lib", "the wheel, installed with --target"
        yield Path(os.path.normpath(site / "../../../lib")), "the wheel"
    yield Path(sys.prefix, "lib"), "this Python's prefix"
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "lib"), "CONDA_PREFIX"
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        yield Path(folder), "LD_LIBRARY_PATH"
    for prefix in ("/usr/local", sys.base_prefix, "/usr", *(["/opt/homebrew"] if sys.platform == "darwin" else [])):
        for system in _library_folders(Path(prefix)):
            yield system, "the system"


def _library_folders(prefix: Path) -> list[Path]:
    return [prefix / "lib", prefix / "lib64", prefix / "lib" / _MULTIARCH]


def _library_in(folder: Path) -> Path | None:
    """The newest version in the folder."""
    return next(_libraries_in(folder), None)


def _libraries_in(folder: Path) -> Iterator[Path]:
    """Each version in the folder, newest first."""
    files = filter(os.path.isfile, (folder / name for name in _names_in(folder) if _FILE_NAME.fullmatch(name)))
    previous = None
    for file in sorted(files, key=version_in_name, reverse=True):
        version = version_in_name(file)
        # A wheel cannot hold links, so its libdnnl.so and libdnnl.so.3 are copies of libdnnl.so.3.2.
        if previous is None or previous[: len(version)] != version:
            yield file.resolve()
        previous = version
