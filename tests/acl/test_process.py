"""Threads, forks, exit and exhausted memory."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acl_ffi as acl

ATTRS = acl.Pool2dAttributes("max", 2, stride=2)


def test_one_operator_from_eight_threads_while_the_thread_count_changes(backend, set_threads):
    def work(seed):
        x = np.random.default_rng(seed).random((1, 16, 16, 8), np.float32)
        set_threads(1 + seed % 4)
        y = acl.pool2d(x, ATTRS, layout="NHWC", backend=backend)
        np.testing.assert_array_equal(y, x.reshape(1, 8, 2, 8, 2, 8).max((2, 4)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(64)))


def test_one_kernel_from_eight_threads(backend):
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 8, 80), np.uint8)
    y, kernel = np.zeros((1, 2, 4, 40), np.uint8), acl.CpuPoolingKernel(backend=backend)
    kernel.configure(acl.TensorInfo(x.shape, x.dtype), acl.TensorInfo(), ATTRS)
    parts = [kernel.window.split_window(acl.Window.DimX, part, 8) for part in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda part: kernel.run_op({"src": x, "dst": y}, part), parts))
    np.testing.assert_array_equal(y, x.reshape(1, 2, 4, 2, 40, 2).max((3, 5)))


def test_acl_gets_the_threads_that_were_set(library, set_threads):
    counts = []
    for threads in 1, 6:
        set_threads(threads)
        acl.pool2d(np.ones((1, 1, 64, 64), np.float32), ATTRS)
        counts.append(len(os.listdir("/proc/self/task")))
    assert counts[1] > counts[0]


FORKS = """
import os, signal, sys, threading, warnings
import numpy as np, acl_ffi as acl

warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads running is the point.

x = np.ones((1, 16, 8, 8), np.float32)
convolve = acl.configure(acl.conv2d, x, np.ones((4, 16, 3, 3), np.float32))

def pool():
    assert np.allclose(convolve(x), 144)
    assert (acl.pool2d(np.ones((1, 8, 32, 32), np.float32), acl.Pool2dAttributes("avg", 2)) == 1).all()

def keep_busy():
    while not done.is_set():
        pool()

acl.set_num_threads(2)
pool()
done = threading.Event()
busy = threading.Thread(target=keep_busy)
busy.start()
statuses = []
for _ in range(3):
    if not os.fork():
        signal.alarm(60)
        pool()
        sys.exit()  # A whole exit, which runs ACL's destructors.
    statuses.append(os.wait()[1])
done.set()
busy.join()
pool()
print(statuses)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_computes_and_exits(python):
    done = python("-c", FORKS)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[0, 0, 0]\n", "")


NO_MEMORY = """
import resource
import numpy as np, acl_ffi as acl

acl.backend()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
try:
    acl.pool2d(np.broadcast_to(np.float32(1), (1, 1, 2**14, 2**14)), acl.Pool2dAttributes("max", 1))
except acl.Error as error:
    print(isinstance(error, MemoryError))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif(acl.backend().name == "acl", reason="qemu ignores memory limits; the host's run covers this")
def test_a_result_that_cannot_be_allocated_raises(python):
    assert python("-c", NO_MEMORY).stdout == "True\n"
