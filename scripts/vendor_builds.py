#!/usr/bin/env python3
"""Fetch oneDNN builds and headers from their packages into the user's cache.

    python scripts/vendor_builds.py [NAME...]     fetch the named builds, or all that this machine can have

Each build becomes an install prefix that `dnnl_ffi.load` takes. Nothing is installed on the host.
"""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from dnnl_ffi._native.cache import fill_once
from dnnl_ffi._native.locate import cache_folder, fetched_builds_folder, version_in_name

# Every minor version whose headers are packaged, oldest first: a wheel's name, or a version on conda-forge.
HEADERS = {
    (2, 4): "onednn-devel-cpu-gomp==2021.4.0",
    (2, 5): "onednn-devel-cpu-gomp==2022.0.2",
    (2, 6): "onednn-devel-cpu-gomp==2022.2.1",
    (3, 0): "onednn-devel-cpu-gomp==2023.0.0",
    (3, 1): "onednn-devel-cpu-gomp==2023.1.0",
    (3, 2): "onednn-devel-cpu-gomp==2023.2.0",
    (3, 5): "onednn-devel==2024.2.1",
    (3, 6): "onednn-devel==2025.0.1",
    (3, 7): "onednn-devel==2025.1.1",
    (3, 8): "onednn-devel==2025.2.0",
    (3, 9): "onednn-devel==2025.3.0",
    (3, 11): "onednn-devel==2026.0.2",
    (3, 12): "3.12.1",
    (3, 13): "onednn-devel==2026.1.0",
}
WHEELS = {"2.4": "2021.4.0", "2.6.0": "2022.2.1", "3.2": "2023.2.0"}
FROM_CONDA = "3.13"
BUILDS = ("2.4", "2.6.0", "2.6.3", "3.2", FROM_CONDA)


def prefix(name: str) -> Path:
    """Where the build is, or will be. `dnnl-ffi fetch` names a folder by the whole version and the architecture."""
    fetched = fetched_builds_folder().glob(f"{name}.*-{platform.machine()}") if name == FROM_CONDA else ()
    return max(fetched, key=version_in_name, default=fetched_builds_folder() / name)


def why_unavailable(name: str) -> str | None:
    """Why this machine cannot have the build, or None if it can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") and name != "2.6.3":
        return f"oneDNN {name} is fetched for Linux x86-64 only"
    if name == "2.6.3" and "bookworm" not in _os_release():
        return "oneDNN 2.6.3 comes from Debian 12, and this is another system"
    return None


def fetch_headers(version: tuple[int, int]) -> Path:
    """The include folder of that minor version."""
    folder = cache_folder() / "onednn-headers" / "{}.{}".format(*version)
    unpack = _unpack_wheels if "==" in HEADERS[version] else _unpack_conda_headers
    return fill_once(folder, lambda work: unpack(work, HEADERS[version])) / "include"


def fetch_build(name: str) -> Path:
    if name in WHEELS:
        packages = [f"{package}=={WHEELS[name]}" for package in ("onednn-cpu-gomp", "onednn-devel-cpu-gomp")]
        return fill_once(prefix(name), lambda work: _unpack_wheels(work, *packages))
    if name != FROM_CONDA:
        return fill_once(prefix(name), _unpack_debian)
    from dnnl_ffi._native.fetch import fetch  # only this build needs py-rattler

    return prefix(name) if prefix(name).exists() else fetch(name)


def _unpack_wheels(work: Path, *requirements: str) -> Path:
    platforms = ["--platform=manylinux1_x86_64", "--platform=manylinux_2_28_x86_64"]
    _run(
        sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", *platforms, *requirements, cwd=work
    )
    for wheel in work.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work)
    for data in work.glob("*.data/data"):
        shutil.copytree(data, work / "prefix", dirs_exist_ok=True)
    return work / "prefix"


def _unpack_conda_headers(work: Path, version: str) -> Path:
    """The build goes to a cache of its own, so that it does not become one of those that `dnnl_ffi.load` finds."""
    _run("env", f"DNNL_FFI_CACHE={work}", sys.executable, "-m", "dnnl_ffi", "fetch", version, cwd=Path.cwd())
    shutil.copytree(next(work.glob("*/*/include/oneapi")), work / "prefix/include/oneapi")
    return work / "prefix"


def _unpack_debian(work: Path) -> Path:
    (work / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", f"-oDir::State::Lists={work / 'lists'}", f"-oDir::Cache={work}"]
    subprocess.run([*apt, "update"], capture_output=True, check=False)  # an unrelated source may be down
    _run(*apt, "download", "libdnnl2", "libdnnl-dev", "ocl-icd-libopencl1", cwd=work)
    for package in work.glob("*.deb"):
        _run("dpkg", "-x", str(package), "root", cwd=work)
    return work / "root" / "usr"


def _os_release() -> str:
    path = Path("/etc/os-release")
    return path.read_text() if path.exists() else ""


def _run(*command: str, cwd: Path) -> None:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    for build in sys.argv[1:] or BUILDS:
        if build not in BUILDS:
            sys.exit(f"unknown build {build!r}: choose from {', '.join(BUILDS)}")
        print(f"{build}: {why_unavailable(build) or fetch_build(build)}")
