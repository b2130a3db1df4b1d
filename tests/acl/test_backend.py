"""Finding, building and reporting the shim."""

import sys

import pytest

import acl_ffi as acl
from acl_ffi.__main__ import main
from acl_ffi._runtime import backend, build, shim


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("ACL_FFI_SHIM", raising=False)
    monkeypatch.setenv("DNNL_FFI_CACHE", str(tmp_path))
    monkeypatch.setattr(backend, "_find", backend._find.__wrapped__)
    return tmp_path


def test_importing_loads_nothing(python):
    code = "import sys, acl_ffi; print({'dnnl_ffi', '_cffi_backend'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


def test_without_a_shim_auto_is_numpy_and_acl_raises(empty_cache, capsys):
    active = acl.backend()
    assert active.name == "numpy"
    with pytest.raises(acl.BackendError) as caught:
        acl.CpuPoolingKernel(backend="acl")
    assert active.reason in str(caught.value)
    assert main(["info"]) == 0
    assert active.reason in capsys.readouterr().out


@pytest.mark.parametrize("damage", ["garbage", "empty", "dangling", "named but missing", "foreign"])
def test_a_broken_shim_is_reported(empty_cache, capsys, monkeypatch, damage):
    path = build.shim_path()
    if damage == "named but missing":
        monkeypatch.setenv("ACL_FFI_SHIM", str(path))
    elif damage in ("dangling", "foreign"):
        path.symlink_to(pytest.importorskip("_cffi_backend").__file__ if damage == "foreign" else "nowhere")
    else:
        path.write_bytes(b"not a library" * (damage == "garbage"))
    with pytest.raises(acl.BackendError, match="acl_ffi build"):
        acl.backend()
    assert acl.backend("numpy").name == "numpy"
    assert main(["info"]) == 1
    assert str(path) in capsys.readouterr().err


@pytest.mark.parametrize(("function", "words"), [("source_digest", "another release"), ("parse_version", "built for")])
def test_a_stale_shim_is_refused(library, monkeypatch, function, words):
    monkeypatch.setattr(shim, function, lambda *_: "99.99")
    with pytest.raises(OSError, match=words):
        shim.Library(library.path)


def test_info_names_the_version_and_the_kernel(library, python):
    done = python("-m", "acl_ffi", "info")
    assert f"acl {library.version}" in done.stdout
    assert library.kernel_class in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the shim is built only on Linux")
def test_a_failed_build_says_why_and_keeps_the_old_shim(empty_cache, capsys, monkeypatch):
    build.shim_path().write_text("old")
    tree = empty_cache / "a source, tree"

    def failure():
        assert main(["build", "--prefix", str(tree)]) == 1
        assert build.shim_path().read_text() == "old"
        return capsys.readouterr().err

    def touch(name):
        (tree / name).parent.mkdir(parents=True)
        (tree / name).write_text("nonsense")

    assert "found no libarm_compute.so" in failure()
    touch("build/libarm_compute.so")
    assert "headers" in failure()
    touch("arm_compute/core/Types.h")
    monkeypatch.setenv("CXX", str(empty_cache / "no-compiler"))
    assert "install g++" in failure()
    monkeypatch.setenv("CXX", "false")
    assert "the compiler failed" in failure()


def test_a_path_that_is_not_utf_8_is_reported(empty_cache, monkeypatch):
    monkeypatch.setenv("ACL_FFI_SHIM", str(empty_cache / "caf\udce9.so"))
    with pytest.raises(acl.BackendError, match="not UTF-8"):
        acl.backend()
