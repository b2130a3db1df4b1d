"""These tests run on the host and, through scripts/arm-python, on each real ACL. They need only Debian's packages."""

import os
import subprocess
import sys

import pytest

import acl_ffi as acl
from acl_ffi._runtime.backend import library as load_library
from tests.processes import ROOT

# scripts/arm-python names a shim, and a named shim that does not load raises: there, nothing can be left out.
HAS_ACL = acl.backend().name == "acl"


@pytest.fixture(params=["acl", "numpy"] if HAS_ACL else ["numpy"])
def backend(request):
    return request.param


@pytest.fixture
def library():
    if not HAS_ACL:
        pytest.skip("needs the real ACL: scripts/arm-python -m pytest tests/acl")
    return load_library("acl")


@pytest.fixture
def set_threads():
    before = acl.get_num_threads()
    yield acl.set_num_threads
    acl.set_num_threads(before)


@pytest.fixture
def python():
    """Run a new interpreter in the checkout, with some environment variables changed."""

    def run(*arguments, timeout=300, **environment):
        command = [sys.executable, *map(str, arguments)]
        env = os.environ | {name: str(value) for name, value in environment.items()}
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=timeout)

    return run
