import os
import re
import subprocess
import sys

import pytest

from tests.processes import ROOT


def labels(result):
    """The defects behind a result, be it a failure or a difference."""
    return {result["defect"], *re.findall(r"\(([a-z0-9-]+)\)", " ".join(result.get("differences", ())))}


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
