"""Run code where it cannot take the tests down with it, and compile the small C programs that some need."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, cwd=ROOT, **variables):
    """What the command prints. It must succeed. A variable that is None is unset."""
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def python(code, *arguments, **variables):
    return run(sys.executable, "-c", textwrap.dedent(code), *map(str, arguments), **variables)


def compile_c(source, output, *flags):
    if not shutil.which("cc") and os.environ.get("CI") != "true":
        pytest.skip("there is no C compiler")
    output.parent.mkdir(parents=True, exist_ok=True)
    file = output.with_name("source.c")
    file.write_text(source)
    run("cc", file, "-o", output, *flags)
    return output
