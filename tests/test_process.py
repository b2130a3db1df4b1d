"""The process survives threads, forks, exit and long use. Each scenario of survival.py gets a process of its own."""

import os
import sys
from pathlib import Path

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


def test_threads_that_share_a_core_get_a_spare_team_that_leaves_again_and_is_not_forked(build):
    if not Path("/proc/self/schedstat").exists() or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores, and a kernel that tells how long threads wait for them")
    code = """
        import os, threading, time
        os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[:2])
        import numpy as np, dnnl_ffi as dnnl

        x = np.random.default_rng(0).random((512, 512), np.float32)
        expected = dnnl.matmul(x, x)
        for task in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(task), cores[:1])

        def spare_team():
            deadline = time.monotonic() + 60
            while threading.active_count() == 1:
                assert time.monotonic() < deadline
                assert np.array_equal(dnnl.matmul(x, x), expected)
            return threading.enumerate()[-1]

        spare_team().join()
        assert dnnl.get_num_threads() == 2
        keeper = spare_team()
        if not os.fork():
            os._exit(not np.array_equal(dnnl.matmul(x, x), expected))
        assert os.wait()[1] == 0
        assert keeper not in threading.enumerate()
        spare_team()  # it does not hold up the exit
    """
    python(code, DNNL_FFI_LIBRARY=build("3.2").path, OMP_NUM_THREADS=2, OMP_WAIT_POLICY=None)
