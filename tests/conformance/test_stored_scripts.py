"""Reproducer scripts that release 0.1.0 wrote still reach their verdict. They use private names, which must stay.

There is one of each shape. Each is as the release wrote it, except for the path of its library.
`tests/acl/test_stored_script.py` runs the one for ACL.
"""

import subprocess
import sys

import pytest

from tests.processes import ROOT

SCRIPTS = ROOT / "tests/stored/scripts-0.1.0"


def verdict(name, library):
    """Whether the script's last line, which is its assertion, holds. Any other error fails the test."""
    script = (SCRIPTS / f"{name}.txt").read_text().replace("'/opt/onednn/libdnnl.so'", repr(str(library)))
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=300)
    if done.returncode:
        assert f"line {len(script.splitlines())}, in <module>" in done.stderr, done.stderr
        assert done.stderr.splitlines()[-1].startswith("AssertionError"), done.stderr
    return not done.returncode


@pytest.mark.parametrize(
    ("name", "spoil"),
    [("plain", "element"), ("backward", "element"), ("fenced", "overrun"), ("scratchpad", "scratchpad")],
)
def test_a_script_fails_only_while_its_fault_is_there(spoiler, monkeypatch, name, spoil):
    monkeypatch.setenv("SPOIL", spoil)
    assert not verdict(name, spoiler)
    monkeypatch.setenv("SPOIL", "")
    assert verdict(name, spoiler)


def test_the_walk_over_kernels_still_shows_the_repeated_one(build):
    assert not verdict("kernel-walk", build("3.2").path)
