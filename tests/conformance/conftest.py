import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import ROOT


def labels(result):
    """The defects behind a result, be it a failure or a difference."""
    return {result["defect"], *re.findall(r"\(([a-z0-9-]+)\)", " ".join(result.get("differences", ())))}


@pytest.fixture(scope="session")
def spoiler(build, tmp_path_factory):
    """The path of a library that forwards to oneDNN 3.2, and spoils what the variable SPOIL names."""
    real, path = build("3.2").path, tmp_path_factory.mktemp("spoiler") / "libspoiler.so"
    if not shutil.which("cc") and os.environ.get("CI") != "true":
        pytest.skip("needs a C compiler")
    source = Path(__file__).with_name("spoiler.c")
    flags = ["-shared", "-fPIC", f'-DREAL_PATH="{real}"', f"-Wl,-rpath,{real.parent}"]
    subprocess.run(["cc", *flags, source, real, "-ldl", "-o", path], check=True)
    return str(path)


@pytest.fixture
def python(tmp_path):
    """Run an interpreter in a scratch folder."""

    def run(*arguments):
        command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)

    return run


@pytest.fixture
def command(capsys):
    """Run `dnnl-ffi` in this process. Gives the exit status and all that it printed."""
    from dnnl_ffi.cli import main

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return run
