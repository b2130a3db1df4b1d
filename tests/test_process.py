"""The process survives threads, forks, exit and long use. Each scenario of survival.py gets a process of its own."""

import sys

import pytest

from tests import survival
from tests.processes import python, run


def survive(library, *arguments):
    # Two threads whatever the machine, and no spinning while other tests need the cores.
    variables = {"DNNL_FFI_LIBRARY": library.path, "OMP_NUM_THREADS": 2, "OMP_WAIT_POLICY": "passive"}
    opening = "from tests.survival import main; main()"
    assert run(sys.executable, "-c", opening, *arguments, **variables).endswith("survived\n")


@pytest.mark.parametrize("scenario", survival.SCENARIOS)
def test_survives(library, scenario):
    if scenario == "thread_count_changes":
        pytest.importorskip("threadpoolctl")
    survive(library, scenario)


@pytest.mark.parametrize("order", ["torch, ours", "ours, torch"])
def test_either_import_order_with_pytorch(torch, order):
    code = f"""
        def ours():
            import numpy as np, dnnl_ffi as dnnl
            x = np.arange(8 * 64 * 64, dtype=np.float32).reshape(1, 8, 64, 64)
            return dnnl.max_pool(x, 2).tolist()

        def torch():
            import torch
            return torch.max_pool2d(torch.arange(8 * 64 * 64.0).reshape(1, 8, 64, 64), 2).tolist()

        first, second, third, fourth = (pool() for pool in [{order}] * 2)
        assert first == second == third == fourth
    """
    python(code, OMP_NUM_THREADS=2, OMP_WAIT_POLICY="passive")
