"""The example notebooks, and what only a real Jupyter kernel can show."""

import os
import sys
import textwrap

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

import dnnl_ffi as dnnl
from tests.processes import ROOT

NOTEBOOKS = ["augru", "layouts", "two_builds"]


@pytest.fixture
def execute(tmp_path):
    """A function that runs cells in a new kernel of this interpreter, and returns each one's outputs."""

    def run(sources, **variables):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(s)) for s in sources])
        manager = AsyncKernelManager(transport="ipc", ip=str(tmp_path / "socket"))
        manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)} | variables
        del environment["PYTEST_CURRENT_TEST"]  # or the kernel would not redirect C's output, as it does for users
        environment.pop("MPLBACKEND", None)
        NotebookClient(notebook, manager, timeout=300).execute(env=environment, cwd=str(tmp_path), cleanup_kc=True)
        return [cell.outputs for cell in notebook.cells]

    return run


def read(name):
    return nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)


def code(name):
    return [cell.source for cell in read(name).cells if cell.cell_type == "code"]


def printed(cells, stream="stdout"):
    return "".join(output.text for outputs in cells for output in outputs if output.get("name") == stream)


def pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


def test_notebooks_are_valid_and_stored_without_outputs():
    assert sorted(path.stem for path in (ROOT / "examples").glob("*.ipynb")) == NOTEBOOKS
    for notebook in map(read, NOTEBOOKS):
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_without_warnings_and_shows_each_picture_once(name, execute):
    if name == "augru" and dnnl.load().version < (2, 6, 3):
        pytest.skip("the default build has no AUGRU with today's formula")
    sources = code(name)
    cells = execute(sources)
    assert printed(cells, "stderr") == ""
    assert list(map(pictures, cells)) == [source.count("plt.show()") + source.count("dnnl.plot.") for source in sources]


def test_two_builds_says_when_there_is_one(execute, tmp_path):
    without_torch = "import sys; sys.modules['torch'] = None"
    assert "only one build" in printed(execute([without_torch, *code("two_builds")], DNNL_FFI_CACHE=str(tmp_path)))


def test_two_builds_finds_a_current_build_and_takes_the_users_paths(execute, build):
    path, current = str(build("2.6.0").path), build("3.13")
    cells = execute([f"OTHER_BUILDS = [{path!r}, 'missing']", *code("two_builds")[1:]])
    assert f"oneDNN {max(current.version, dnnl.load('3').version)}: 0% wrong" in printed(cells)
    assert f"oneDNN 2.6.0 in {path}: 0.75" in printed(cells)
    assert "Left out" in printed(cells)
    assert "only one build" not in printed(cells)


def test_cells_keep_their_output_and_leak_nothing(execute):
    setup = """
        import ctypes, gc, os, sys, threading, time
        import numpy as np
        import dnnl_ffi as dnnl

        libc = ctypes.CDLL(None)
        x = np.ones((1, 8, 4, 4), np.float32)
        op = dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=2)

        def cell():
            with dnnl.capture_verbose() as log:
                dnnl.time_implementations(op, seconds=0)
            return log, dnnl.plot.layout(dnnl.MemoryDesc((2,)))

        def census():
            gc.collect()
            kinds = [type(value).__name__ for value in gc.get_objects()]
            held = [kinds.count(kind) for kind in ("Figure", "Memory", "Primitive", "PrimitiveDesc", "_MemoryStream")]
            return held, len(os.listdir("/proc/self/fd")), threading.active_count()

        dnnl.plot.pooling_window(op)
    """
    capture = r"""
        with dnnl.capture_verbose() as log:
            print("from Python")
            libc.printf(b"from C\n")
            os.system("echo from a child")
            dnnl.Primitive(op)(src=x)
        dnnl.Primitive(op)(src=x)
        assert [record.primitive for record in log] == ["pooling"]
        time.sleep(1)  # the kernel reads descriptor 1 on another thread
    """
    progress = """
        from dnnl_ffi._common import progress

        shown, publish = [], get_ipython().display_pub.publish
        get_ipython().display_pub.publish = lambda data, **rest: (shown.append(data), publish(data, **rest))
        progress._INTERVAL_SECONDS = 0.01
        dnnl.time_implementations(op, seconds=0.1)
        assert any(data["text/plain"].startswith("timing ") for data in shown)
    """
    reruns = """
        cell()
        before = census()
        for _ in range(10):
            cell()
        assert census() == before, (census(), before)
    """
    cells = execute([setup, capture, reruns, progress])
    assert pictures(cells[0]) == 1  # although pyplot was never imported
    assert sorted(printed(cells).splitlines()) == ["from C", "from Python", "from a child"]
    assert [output.data for output in cells[3]] == [{"text/plain": ""}]
    assert printed(cells, "stderr") == ""
