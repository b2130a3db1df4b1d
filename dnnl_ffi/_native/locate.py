"""Where a oneDNN library may be, and why. Nothing here loads one.

Candidates are always files, never bare sonames: given a soname, the dynamic loader returns whichever build is
already open under it.
"""

from __future__ import annotations

import os
import platform
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from dnnl_ffi.errors import LoadError

VARIABLE = "DNNL_FFI_LIBRARY"
_FILE_NAME = re.compile(r"libdnnl(\.so(\.\d+)*|(\.\d+)*\.dylib)")
_MULTIARCH = f"{platform.machine()}-linux-gnu"


def library_at(path: str | os.PathLike[str], named_by: str = "path") -> Path:
    """The library that a file or an install prefix names."""
    place = Path(os.path.expanduser(path))
    if os.path.isfile(place):
        return place.resolve()
    if not os.path.isdir(place):
        raise LoadError(f"{named_by} is {str(place)!r:.300}, which does not exist: name a library file or a prefix")
    folders = [place, *_library_folders(place)]
    for folder in folders:
        if found := _library_in(folder):
            return found
    raise LoadError(f"{named_by} holds no libdnnl. Tried: {', '.join(map(str, folders))}")


def default_library() -> Path:
    if named := os.environ.get(VARIABLE):
        return library_at(named, VARIABLE)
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
    raise LoadError(
        f"oneDNN was not found. Tried:{tried}\nInstall it (`pip install onednn-cpu-gomp` on Linux x86-64, "
        f"`conda install -c conda-forge onednn`, or `apt install libdnnl-dev`), or set {VARIABLE} to its file."
    )


def _wheel_sites() -> list[Path]:
    return [Path(entry).absolute() for entry in sys.path if any(Path(entry).glob("onednn_cpu_*.dist-info"))]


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
    files = [file for file in folder.glob("libdnnl.*") if _FILE_NAME.fullmatch(file.name) and file.is_file()]
    files.sort(key=lambda file: [int(number) for number in re.findall(r"\d+", file.name)])
    return files[-1].resolve() if files else None
