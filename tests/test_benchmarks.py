"""The benchmark runs, and notices a wrong result. Nothing here judges a time."""

import sys

import numpy as np
import pytest

from benchmarks.harness import Case, measure
from tests.processes import run


def test_the_command_times_each_contender(torch, tmp_path):
    pytest.importorskip("onnxruntime", reason="the peers are optional: pip install '.[peers]'")
    chart = tmp_path / "chart.svg"
    command = [sys.executable, "-m", "benchmarks", "core", "--only=A small call", "--rounds=1", f"--chart={chart}"]
    printed = run(*command)
    assert all(name in printed for name in ("dnnl-ffi", "PyTorch", "ONNX Runtime", "read once", "target"))
    assert "A small call" in chart.read_text()


def test_contenders_that_disagree_are_not_timed():
    case = Case("sum", {"ours": lambda: np.ones(3), "theirs": lambda: np.array([1, 1, 1.01])})
    with pytest.raises(AssertionError, match="ours against theirs"):
        measure(case, rounds=1)
    assert not case.seconds
