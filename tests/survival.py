"""Scenarios that would crash, hang or leak if the package let them. test_process.py runs each in a new process.

SOAK_CALLS and SOAK_SHAPES size the scenario that watches memory.
"""

import ctypes
import faulthandler
import functools
import gc
import multiprocessing
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops

SCENARIOS = {}
RNG = np.random.default_rng(0)
IMAGES = RNG.random((8, 1, 16, 64, 64), np.float32)
SEQUENCES = RNG.random((8, 6, 16, 32), np.float32)
WEIGHTS = RNG.random((1, 1, 32, 3, 32), np.float32) / 32


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def gru():
    """A recurrent primitive, because it leans on its scratchpad and on the thread count."""
    packed = dnnl.MemoryDesc(WEIGHTS.shape, "f32", "any")
    op = ops.GruForward(src_layer=SEQUENCES[0], weights_layer=packed, weights_iter=packed)
    return dnnl.Primitive(op).hold(weights_layer=WEIGHTS, weights_iter=WEIGHTS)


def work(index, cell=None):
    y = (cell or gru())(src_layer=SEQUENCES[index])["dst_layer"]
    return np.concatenate([y.ravel(), dnnl.max_pool(IMAGES[index], 3, 2).ravel()])


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5)  # another thread count may sum in another order


@scenario
def threads_share_a_primitive_and_a_plan():
    cell = gru()
    expected = [work(index, cell) for index in range(8)]
    bound = cell.bind(src_layer=SEQUENCES[0])
    sys.setswitchinterval(1e-5)

    def repeat(index):
        for _ in range(15):
            assert_same(work(index, cell), expected[index])
            bound()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(repeat, range(8)))
    assert_same(bound.outputs["dst_layer"].numpy(), cell(src_layer=SEQUENCES[0])["dst_layer"])


@scenario
def objects_move_between_threads():
    def on_a_new_thread(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    expected, cells = work(0), [on_a_new_thread(gru), gru()]
    assert_same(work(0, cells[0]), expected)
    assert_same(on_a_new_thread(lambda: work(0, cells[1])), expected)
    gc.disable()
    cells.append(cells)  # so that only the collector frees them
    cells = None
    on_a_new_thread(gc.collect)
    assert_same(work(0), expected)


@scenario
def multiprocessing_after_use():
    expected = [work(0), work(1)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_same(pool.map(work, range(2)), expected)
    with multiprocessing.get_context("spawn").Pool(1, dnnl.load) as pool:
        assert_same(pool.map(work, range(2)), expected)
    assert_same(work(0), expected[0])
    assert dnnl.get_num_threads() == 2 or dnnl.load().threading != "openmp"


@scenario
def fork_while_other_threads_run():
    expected, bound, stop = work(0), gru().bind(src_layer=SEQUENCES[0]), threading.Event()
    width = [1]

    def compile_a_kernel():
        x = dnnl.MemoryDesc((1, 8, width[0]), "f32", "nwc")
        desc = dnnl.PrimitiveDesc(ops.PoolingForward(algorithm="max", src=x, kernel=1, strides=1))
        dnnl.Primitive(desc.implementations()[0] if width[0] % 9 == 0 else desc).execute(src=dnnl.Memory(x))

    def compile_another():
        width[0] += 1
        compile_a_kernel()

    def keep_busy(job):
        while not stop.is_set():
            job()

    compile_a_kernel()  # imports are done before the threads start: Python's own locks are not safe to fork
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
    with ThreadPoolExecutor(3) as pool:
        busy = [pool.submit(keep_busy, job) for job in (bound, compile_another, functools.partial(work, 1))]
        try:
            for _ in range(8):
                time.sleep(0.002)
                child = multiprocessing.get_context("fork").Process(
                    target=lambda: (bound(), compile_a_kernel(), assert_same(work(0), expected)), daemon=True
                )
                child.start()
                child.join(120)
                assert child.exitcode == 0
        finally:
            stop.set()
    assert not any(job.exception() for job in busy)


@scenario
def exit_with_objects_alive():
    cell = gru()
    bound = cell.bind(dnnl.Stream(), src_layer=SEQUENCES[0])
    sys.alive = [cell, bound, bound()["dst_layer"].handle, cell.desc.implementations(), work(0)]
    sys.alive.append(sys.alive)

    def run_for_ever():
        while True:
            bound()

    threading.Thread(target=run_for_ever, daemon=True).start()
    time.sleep(0.05)


@scenario
def thread_count_changes():
    import threadpoolctl

    with dnnl.num_threads(1):
        cell, expected = gru(), work(0)
    for count in (5, 1, 3):
        with dnnl.num_threads(count):
            assert count in [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            assert_same([work(0, cell), work(0)], [expected] * 2)
            assert dnnl.get_num_threads() == count
        with threadpoolctl.threadpool_limits(count, "openmp"):
            assert dnnl.get_num_threads() == count
            assert_same([work(0, cell), work(0)], [expected] * 2)
    assert dnnl.get_num_threads() == 2


@scenario
def sizes_that_cannot_be():
    huge, one = np.broadcast_to(np.float32(0), (2**15,) * 3), np.zeros((1, 1, 1), np.float32)
    sparse = dnnl.MemoryDesc((2,), "f32", (2**46,))
    for error, attempt in [
        (ValueError, lambda: dnnl.MemoryDesc((2**32, 2**32))),
        (ValueError, lambda: dnnl.PrimitiveDesc(ops.EltwiseForward(algorithm="abs", src=dnnl.MemoryDesc((2**31,))))),
        (ValueError, lambda: ops.PoolingForward(algorithm="max", src=one, kernel=1, strides=2**32)),
        (MemoryError, lambda: dnnl.Memory(dnnl.MemoryDesc((2**46,)))),
        (dnnl.Error, lambda: dnnl.Primitive(ops.Reorder(src=one.repeat(2), dst=sparse))(src=one.repeat(2))),
        (dnnl.Error, lambda: dnnl.max_pool(huge, 1)),
    ]:
        with pytest.raises(error) as caught:
            attempt()
        assert isinstance(caught.value, dnnl.Error)


class MallocInfo(ctypes.Structure):
    _fields_ = (("_", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("_", ctypes.c_size_t * 2))
    _fields_ += (("on_heap", ctypes.c_size_t), ("_", ctypes.c_size_t * 2))


def bytes_in_use():
    """What malloc has handed out, and 32 bytes for each small Python object. Resident size drifts by megabytes."""
    gc.collect()
    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = MallocInfo
    info = ask()
    return info.mapped + info.on_heap + 32 * sys.getallocatedblocks()


def growth(job, count):
    """By how many bytes the process grows in `count` jobs, after others have filled every cache."""
    warm = max(count // 4, 300)
    for index in range(warm):
        job(index)
    before = bytes_in_use()
    for index in range(warm, warm + count):
        job(index)
    return bytes_in_use() - before


@scenario
def memory_stays_flat():
    calls, shapes = int(os.environ.get("SOAK_CALLS", "10000")), int(os.environ.get("SOAK_SHAPES", "150"))
    if shapes < 4096:  # too few to fill oneDNN's cache of 1024 primitives
        dnnl.load().c.dnnl_set_primitive_cache_capacity(16)
    dnnl.set_num_threads(1)
    x, weights = IMAGES[0, :, :8, :4, :4].copy(), dnnl.RnnWeights(WEIGHTS, WEIGHTS)
    relu = dnnl.Primitive(ops.EltwiseForward(algorithm="relu", src=x))
    jobs = [
        lambda: dnnl.max_pool(x, 2),
        lambda: dnnl.reduce(x, "sum", 1),
        lambda: dnnl.gru(SEQUENCES[0, :1, :1], weights),
        lambda: relu(src=x),
        lambda: relu.bind(src=x)(),
    ]

    def new_shape(index):
        x = np.zeros((1, 1 + index * 37 % 199, 2 + index * 29 % 101), np.float32)
        dnnl.max_pool(x, 2)
        dnnl.reduce(x, "sum", 2)
        dnnl.Primitive(ops.EltwiseForward(algorithm="relu", src=x))(src=x)

    grown = growth(lambda index: jobs[index % len(jobs)](), calls), growth(new_shape, shapes)
    print(f"{calls:,} calls: {grown[0]:+,} bytes; {shapes:,} shapes: {grown[1]:+,} bytes")
    # The smallest handle, or a page of JIT code, lost in each would be several times this.
    assert grown[0] < 2**19
    assert grown[1] < 2**19 + shapes * 512


def main():
    faulthandler.enable()
    SCENARIOS[sys.argv[1]]()
    print("survived")
