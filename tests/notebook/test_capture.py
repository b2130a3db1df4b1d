import ctypes
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_ffi as dnnl
from tests.processes import python

libc = ctypes.CDLL(None)


def relu(size, library=None):
    src = dnnl.MemoryDesc((size,), library=library)
    return dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="relu", src=src)).bind(src=np.ones(size, np.float32))


def problems(log):
    return [record.problem for record in log]


def printed(capfd):
    libc.fflush(None)
    return capfd.readouterr().out


def test_the_librarys_debugging_lines_are_not_let_through(build):
    code = """
        import numpy as np, dnnl_ffi as dnnl
        x = np.ones((2, 16, 8, 8), np.float32)
        with dnnl.capture_verbose() as log:
            dnnl.matmul(x, x)
        assert log
    """
    assert python(code, DNNL_FFI_LIBRARY=build("3.13").path) == ""  # it prints them once in a process


def test_records_the_block_alone_and_prints_nothing(library, capfd):
    run = relu(5, library)
    run()
    with dnnl.capture_verbose(library=library) as log:
        run()
        relu(6, library)()
    run()
    assert [(record.primitive, record.problem) for record in log] == [("eltwise", "5"), ("eltwise", "6")]
    assert log.unreadable == ()
    assert printed(capfd) == ""


def test_other_output_survives_and_only_that_of_c_waits(capfd):
    with dnnl.capture_verbose() as log:
        os.write(1, b"descriptor\n")
        libc.printf(b"no line end ")
        relu(5)()
        libc.printf(b"and the rest\n")
        assert capfd.readouterr().out == "descriptor\n"
    assert printed(capfd) == "no line end and the rest\n"
    assert problems(log) == ["5"]


def test_an_exception_keeps_the_log_and_restores_the_state(capfd):
    with pytest.raises(KeyboardInterrupt), dnnl.capture_verbose() as log:
        relu(5)()
        raise KeyboardInterrupt
    relu(6)()
    libc.printf(b"after\n")
    assert problems(log) == ["5"]
    assert printed(capfd) == "after\n"


@pytest.mark.parametrize("level", [1, 2])
def test_a_library_that_was_logging_goes_on(library, level, capfd):
    library.c.dnnl_set_verbose(level)
    try:
        with dnnl.capture_verbose(library=library) as log:
            relu(5, library)()
        relu(6, library)()
    finally:
        library.c.dnnl_set_verbose(0)
    out = printed(capfd)
    assert problems(log) == ["5"]
    assert problems(dnnl.parse_verbose(out)) == ["5", "6"]
    assert out.count("create:cache") == (2 if level == 2 else 0)


def test_the_environment_variable_is_respected():
    script = """
        import numpy as np, dnnl_ffi as dnnl
        def relu(size):
            x = np.ones(size, np.float32)
            dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="relu", src=x))(src=x)
        with dnnl.capture_verbose() as log:
            relu(5)
        relu(6)
        assert len(log) == 1
    """
    environment = os.environ | {"ONEDNN_VERBOSE": "1", "DNNL_VERBOSE": "1"}
    out = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], env=environment, text=True)
    assert "oneDNN v" in out
    assert problems(dnnl.parse_verbose(out)) == ["5", "6"]


def test_captures_nest_even_over_two_builds(library, capfd):
    with dnnl.capture_verbose() as outer:
        relu(4)()
        with dnnl.capture_verbose(library=library) as inner:
            relu(5, library)()
        relu(6)()
    assert (problems(outer), problems(inner)) == (["4", "5", "6"], ["5"])
    assert printed(capfd) == ""


def test_other_threads_are_recorded_but_cannot_capture():
    def capture():
        with dnnl.capture_verbose():
            pass

    with ThreadPoolExecutor(4) as pool:
        with dnnl.capture_verbose() as log:
            list(pool.map(lambda size: relu(size)(), range(1, 41)))
            with pytest.raises(dnnl.Error, match="another thread"):
                pool.submit(capture).result()
        pool.submit(capture).result()
    assert sorted(map(int, problems(log))) == list(range(1, 41))


def test_captures_start_and_end_while_another_thread_runs(capfd):
    run, done = relu(5), threading.Event()
    worker = threading.Thread(target=lambda: [run() for _ in iter(done.is_set, True)])
    worker.start()
    try:
        for _ in range(100):
            with dnnl.capture_verbose() as log:
                relu(6)()
            assert problems(log).count("6") == 1
    finally:
        done.set()
        worker.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_keeps_its_output(capfd):
    with dnnl.capture_verbose():
        if (child := os.fork()) == 0:
            libc.printf(b"child\n")
            libc.fflush(None)
            os._exit(0)
        os.waitpid(child, 0)
    assert printed(capfd) == "child\n"


def test_bad_library():
    with pytest.raises(dnnl.ArgumentTypeError, match="library"), dnnl.capture_verbose(library="3.2"):
        pass
