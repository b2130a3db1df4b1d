"""Builds that were linked against a newer libstdc++ than the one that the process has loaded."""

import signal
import subprocess
import sys

import pytest

from tests.processes import ROOT, compile_c, python
from tests.test_loading import refusal


@pytest.mark.parametrize("first", ["numpy", "torch"])
def test_condas_build_opens_after_other_packages(first, build, request):
    path = build("3.13").path
    if first == "torch":
        request.getfixturevalue("torch")
    code = f"""
        import ctypes, os, sys, {first}, numpy as np, dnnl_ffi as dnnl
        from dnnl_ffi.cli import main
        library = dnnl.load(sys.argv[1])
        x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 7
        assert (dnnl.matmul(x, x, library=library) == x @ x).all()
        op = dnnl.ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 3), library=library), axis=1)
        desc = dnnl.PrimitiveDesc(op)
        assert dnnl.PrimitiveDesc.from_handle(desc.handle, type(op), library=library).implementation
        main(["info", "--library", sys.argv[1]])
        print("new enough" * hasattr(ctypes.CDLL("libstdc++.so.6"), "__cxa_call_terminate"))
    """
    before = path.stat()
    printed = python(code, path)
    assert f"path       {path}\n" in printed
    assert ("a private copy in memory is in use" in printed) != ("new enough" in printed)
    assert (path.stat().st_mtime_ns, path.stat().st_ino) == (before.st_mtime_ns, before.st_ino)


def linked_against_the_future(function, folder):
    """A library whose `call` calls a function of a libstdc++ that is newer than any."""
    (folder / "versions").write_text(f"CXXABI_99 {{ {function}; }};")
    flags = "-shared", "-fPIC", "-Wl,-soname,libstdc++.so.6", f"-Wl,--version-script={folder / 'versions'}"
    future = compile_c(f"void {function}(void) {{}}", folder / "elsewhere/libstdc++.so.6", *flags)
    source = f"void {function}(void); void call(void) {{ {function}(); }}"
    return compile_c(source, folder / "libdnnl.so", "-shared", "-fPIC", future)


def test_the_replaced_function_still_terminates(tmp_path):
    path = linked_against_the_future("__cxa_call_terminate", tmp_path)
    original = path.read_bytes()
    code = f"""if True:
        import pathlib, resource
        from dnnl_ffi._native.build import open_build
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        open_build(pathlib.Path({str(path)!r})).shared_object.handle.call()
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGABRT and "terminate called" in done.stderr
    assert path.read_bytes() == original


def test_a_build_that_needs_anything_else_is_refused(tmp_path):
    message = refusal(linked_against_the_future("something_new", tmp_path))
    assert "needs a newer libstdc++" in message and "something_new@CXXABI_99" in message
    assert "before importing NumPy" in message
