"""However pip installs the package, it finds the wheel's oneDNN with no compiler and no variable."""

import platform
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.processes import ROOT, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's wheel is for x86-64 only")

MAIN_JOB = """
import numpy as np, dnnl_ffi as dnnl
assert dnnl.max_pool(np.arange(4, dtype=np.float32).reshape(1, 1, 4), 2).tolist() == [[[1, 3]]]
print(dnnl.__file__, dnnl.load().path, sep="\\n")
"""
TRY_TO_LOAD = """
import dnnl_ffi as dnnl
try:
    dnnl.load()
except dnnl.LoadError as error:
    print(error)
"""
BASE_PYTHON = Path(sys.base_prefix, "bin", f"python{sysconfig.get_python_version()}")


def pip(python, *arguments, **variables):
    return run(sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments, **variables)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the package, because building leaves files behind."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("dnnl_ffi", "acl_ffi"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m Copy"):
        run("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheels(source, tmp_path_factory):
    """Our wheel, with all that it and its build need, fetched once."""
    folder = tmp_path_factory.mktemp("wheels")
    pip(sys.executable, "wheel", f"--wheel-dir={folder}", source, "setuptools")
    return folder


@pytest.mark.parametrize("way", ["wheel", "git", "editable", "user", "target"])
def test_install(way, source, wheels, tmp_path):
    wheel, place = next(wheels.glob("dnnl_ffi-*.whl")), tmp_path / "place"
    clean = dict.fromkeys(["PYTHONPATH", "PYTHONNOUSERSITE", "CONDA_PREFIX", "DNNL_FFI_LIBRARY"]) | {"CC": "false"}
    venv = tmp_path / "venv" if way in ("user", "target") else place
    run(BASE_PYTHON, "-m", "venv", "--without-pip", *["--system-site-packages"] * (way == "user"), venv)
    python = venv / "bin/python"
    arguments, variables = {
        "wheel": ([wheel], {}),
        "git": ([f"git+{source.as_uri()}"], {}),
        "editable": (["--editable", source], {}),
        "user": (["--user", "--ignore-installed", wheel], {"PYTHONUSERBASE": place}),
        "target": ([f"--target={place}", wheel], {"PYTHONPATH": place}),
    }[way]
    install = "install", "--no-compile", "--no-index", f"--find-links={wheels}"
    pip(python, *install, *arguments, **clean | variables)
    if way == "target" and not (place / "lib").exists():  # pip throws away a wheel's lib folder here; uv keeps it
        cure = ["--ignore-installed", "--prefix", str(place), "onednn-cpu-gomp"]
        if refusal := run(python, "-c", TRY_TO_LOAD, cwd=tmp_path, **clean | variables):  # else the system has one
            assert f"pip install {shlex.join(cure)}" in refusal
        pip(python, *install, *cure, **clean)

    package, library = run(python, "-c", MAIN_JOB, cwd=tmp_path, **clean | variables).splitlines()
    assert Path(package).is_relative_to(source if way == "editable" else place)
    assert Path(package).with_name("py.typed").exists()
    assert Path(library).is_relative_to(place)
    assert library in run(place / "bin/dnnl-ffi", "info", cwd=tmp_path, **clean | variables)
    shutil.rmtree(place)  # 150 MB
