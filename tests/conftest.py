"""The oneDNN builds that tests run over. `scripts/vendor_builds.py` fetches them."""

import importlib.util
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import dnnl_ffi as dnnl
from scripts import vendor_builds

IN_CI = os.environ.get("CI") == "true"
# Such as "3.2,3.13". "default" is whatever dnnl.load() finds, and "torch" is the build inside PyTorch.
CHOSEN = os.environ.get("DNNL_FFI_TEST_BUILDS")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "arm: quick enough to run on an emulated aarch64 too")
    config.addinivalue_line("markers", "extended: left out by scripts/test unless it is given `-m extended`")


def open_build(name):
    if name == "default":
        return dnnl.load()
    if name == "torch":
        if not (IN_CI or importlib.util.find_spec("torch")):
            pytest.skip("PyTorch is optional: pip install '.[peers]'")
        return dnnl.load("torch")
    reason = vendor_builds.why_unavailable(name)
    # Under emulation, the cache holds the host's builds.
    if not vendor_builds.prefix(name).exists() or (reason and platform.machine() != "x86_64"):
        if IN_CI and not reason:
            pytest.fail(f"oneDNN {name} can be had here, but was not fetched")
        pytest.skip(reason or f"oneDNN {name} is not fetched: run scripts/vendor_builds.py")
    return dnnl.load(vendor_builds.prefix(name))


def build_names():
    if CHOSEN:
        return CHOSEN.split(",")
    fetched = any(vendor_builds.prefix(name).exists() for name in vendor_builds.BUILDS)
    return [*vendor_builds.BUILDS, *([] if fetched else ["default"])]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Where there is a newer build, repeating a test on oneDNN 2.x is left to the extended run."""
    if not CHOSEN and not vendor_builds.why_unavailable("3.2"):
        for item in items:
            if hasattr(item, "callspec") and str(item.callspec.params.get("library")).startswith("2."):
                item.add_marker(pytest.mark.extended)


@pytest.fixture(scope="session", params=build_names())
def library(request):
    """Each build in turn."""
    return open_build(request.param)


@pytest.fixture(scope="session")
def build():
    """A function from a name in `vendor_builds.BUILDS`, or "torch", to that build."""
    return open_build


@pytest.fixture(scope="session")
def spoiler(build, tmp_path_factory):
    """The path of a library that forwards to oneDNN 3.2, and spoils what the variable SPOIL names."""
    folder = tmp_path_factory.mktemp("spoiler")
    real, path = folder / "libreal.so.3", folder / "libspoiler.so"
    # Under its usual name, the loader would take whichever 3.x this process opened first.
    real.write_bytes(build("3.2").path.read_bytes().replace(b"libdnnl.so.3\0", b"libreal.so.3\0"))
    if not shutil.which("cc") and not IN_CI:
        pytest.skip("needs a C compiler")
    source = Path(__file__).with_name("spoiler.c")
    flags = ["-shared", "-fPIC", f'-DREAL_PATH="{real}"', f"-Wl,-rpath,{real.parent}"]
    subprocess.run(["cc", *flags, source, real, "-ldl", "-o", path], check=True)
    return str(path)


@pytest.fixture(scope="session")
def torch():
    if IN_CI and not CHOSEN:
        import torch

        return torch
    return pytest.importorskip("torch", reason="PyTorch is optional: pip install '.[peers]'")
