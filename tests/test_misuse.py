"""Whatever is thrown at a public entry, the answer is a result or one of our errors. The cases are in misuse/.

MISUSE_CALLS is the number of cases for each build. Those of the graph API are slow, so test_graph.py runs fewer.
"""

import inspect
import os
import re
import subprocess
import sys

import pytest

import dnnl_ffi as dnnl
from tests.cpus import is_surveyed
from tests.misuse.functions import CASES
from tests.processes import ROOT

CALLS = int(os.environ.get("MISUSE_CALLS", "1500"))
# Records that only the package makes, and enums, which answer as Python's do.
NOT_CALLED = {
    "Defect",
    "Plan",
    "Step",
    "Timing",
    "Timings",
    "UnreadableLine",
    "VerboseLog",
    "VerboseRecord",
    "Version",
    "enums",
}


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def entries(owner, prefix=""):
    for name in set(owner.__all__) - NOT_CALLED:
        member = getattr(owner, name)
        if inspect.ismodule(member):
            yield from entries(member, f"{name}.")
        elif not (inspect.isclass(member) and issubclass(member, Exception)):
            yield prefix + name
            methods = inspect.getmembers(member, is_method) if inspect.isclass(member) else []
            yield from (f"{prefix}{name}.{method}" for method, _ in methods if not method.startswith("_"))


def test_every_public_entry_has_a_case():
    assert set(entries(dnnl)) == set(CASES)


def test_misuse_gives_a_result_or_our_error(library):
    first = library.version.minor * 10**6 + library.version.patch * 10**5  # so that each build gets other cases
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.misuse", library.path, str(first), str(CALLS), "^(?!graph)"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    faults = re.findall(r"^FAULT case .*: (.*)$", done.stdout, re.MULTILINE)
    if not is_surveyed(library) and 0 < len(faults) <= CALLS / 200 and all(each.startswith("SIG") for each in faults):
        pytest.xfail(f"kernels for {library.isa} have crashes that are not listed:\n{done.stdout}")
    tally = re.fullmatch(r"(?:onednn_verbose,.*\n)*(\d+) results, (\d+) refusals\n", done.stdout)
    assert tally, done.stdout + done.stderr
    results, refusals = map(int, tally.groups())
    assert results + refusals == CALLS
    assert results > CALLS / 10, "too few cases get as far as a kernel"
