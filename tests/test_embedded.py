"""The oneDNN inside PyTorch, and other shared objects that embed oneDNN without exporting it."""

import ctypes
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._generated import functions
from dnnl_ffi._native import build as builds
from dnnl_ffi._native import locate
from tests.processes import compile_c, python, run
from tests.test_loading import refusal


@pytest.fixture(scope="module")
def embedded(build):
    return build("torch")


def hiding(path, *flags, minor=3, without=()):
    """A file that hides functions with oneDNN's names. Its version, 1.x, gets it refused once that has been read."""
    source = f"static int version[8] = {{1, {minor}}}; void *dnnl_version(void) {{ return version; }}"
    others = [name for name in builds._ESSENTIAL if name not in ("dnnl_version", *without)]
    source += "".join(f"int {name}(void) {{ return {minor}; }}" for name in others)
    return compile_c(source, path, "-shared", "-fPIC", "-fvisibility=hidden", *flags)


def test_it_is_the_build_that_pytorch_reports(embedded, torch):
    assert f"MKL-DNN v{embedded.version} " in torch.__config__.show()
    assert embedded.path.name == "libtorch_cpu.so"
    for name in ("torch", embedded.path, Path(torch.__file__).parent):
        assert dnnl.load(name) is embedded
    assert pickle.loads(pickle.dumps(embedded)) is embedded


def test_the_array_functions_agree_with_pytorch(embedded, torch):
    rng, functional = np.random.default_rng(0), torch.nn.functional
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((2, 8, 9, 9), (4, 8, 3, 3)))
    tx, tweight = torch.from_numpy(x).double(), torch.from_numpy(weight).double()
    for ours, theirs in (
        (dnnl.max_pool(x, 3, 2, 1, library=embedded), functional.max_pool2d(tx, 3, 2, 1)),
        (dnnl.avg_pool(x, 2, library=embedded), functional.avg_pool2d(tx, 2)),
        (dnnl.conv(x, weight, library=embedded), functional.conv2d(tx, tweight)),
        (dnnl.matmul(x, x, library=embedded), tx @ tx),
        (dnnl.reduce(x, "sum", 1, library=embedded), tx.sum(1)),
    ):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("first", ["import torch", "dnnl.load(); dnnl.load('torch')"])
def test_pytorch_works_beside_us_and_gets_its_settings_back(embedded, first):
    code = f"""
        import os, dnnl_ffi as dnnl
        {first}
        import numpy as np, torch
        library = dnnl.load("torch")
        torch.set_num_threads(3)
        x, weight = torch.randn(4, 16, 32, 32), torch.randn(16, 16, 3, 3)
        expected = torch.conv2d(x, weight)

        def settings():
            capacity = library._abi.get("int", library.c.dnnl_get_primitive_cache_capacity)
            return torch.get_num_threads(), dnnl.get_num_threads(library=library), capacity

        def agrees():
            return np.allclose(dnnl.conv(x.numpy(), weight.numpy(), library=library), expected.numpy(), atol=1e-3)

        before = settings()
        with dnnl.num_threads(2, library=library):
            assert torch.get_num_threads() == 2 and agrees()
            desc = dnnl.MemoryDesc((4, 8), library=library)
            assert dnnl.PrimitiveDesc(dnnl.ops.SoftmaxForward(src=desc, axis=1)).implementations()
        with dnnl.capture_verbose(library=library) as log:
            torch.conv2d(x, weight)
        assert "convolution" in [record.primitive for record in log]  # so it is the very oneDNN that PyTorch calls
        assert settings() == before and before[:2] == (3, 3)
        print("quiet from here", flush=True)
        if not (child := os.fork()):
            os._exit(0 if agrees() and torch.equal(torch.conv2d(x, weight), expected) else 1)
        assert os.waitpid(child, 0)[1] == 0 and torch.equal(torch.conv2d(x, weight), expected)
    """
    assert python(code, ONEDNN_VERBOSE=None).endswith("quiet from here\n")


def test_loading_imports_neither_pytorch_nor_numpy(embedded):
    code = "import sys, dnnl_ffi as dnnl; print(dnnl.load().path, {'torch', 'numpy'} & set(sys.modules))"
    assert python(code, DNNL_FFI_LIBRARY="torch") == f"{embedded.path} set()\n"


def test_a_function_that_was_not_linked_in_is_unimplemented(embedded):
    facts = embedded._abi.facts
    absent = [name for name in facts.PARAMETERS if name not in embedded._build.addresses]
    assert all(not hasattr(embedded.c, name) for name in absent)
    for name in (name for name in absent if name not in facts.SINCE and name not in functions.OPTIONS):
        with pytest.raises(dnnl.UnimplementedError, match=f"has no {name} in the file that embeds it"):
            getattr(embedded.c, name)


def test_the_generated_signatures_are_those_that_cffi_uses(library):
    signatures = getattr(functions, f"V{library.version.major}_SIGNATURES")
    present = {name: kind for name, kind in signatures.items() if hasattr(library.c, name)}
    assert len(present) > 100
    for name, signature in present.items():
        assert library.ffi.typeof(signature) is library.ffi.typeof(getattr(library.c, name))


def test_the_commands_take_it_and_reports_name_it(embedded, tmp_path):
    def command(*arguments):
        return run(sys.executable, "-m", "dnnl_ffi", *map(str, arguments), "--library", "torch")

    assert f"{embedded.path}\nversion    {embedded.version}" in command("info")
    pool = "import numpy as np, dnnl_ffi as dnnl; dnnl.max_pool(np.ones((1, 8, 4, 4), np.float32), 2)"
    (tmp_path / "log").write_text(python(pool, DNNL_FFI_LIBRARY="torch", ONEDNN_VERBOSE=1))
    assert f"oneDNN {embedded.version}" in command("replay", tmp_path / "log", "--check", "--json", tmp_path / "replay")
    assert str(embedded.path) in (tmp_path / "replay").read_text()
    assert f"oneDNN {embedded.version}" in command("conform", "--suite", "smoke", "--primitive", "sum")


def test_a_product_that_its_kernel_misplaces_is_refused_or_right(embedded):
    a, b = np.ones((2, 2, 9, 16), np.float32), np.ones((2, 2, 16, 35), np.float32)
    out = np.zeros((2, 4, 9, 35), np.float32)[:, :2]  # the ratio of the batch's strides is 4, which is its size too
    src, weights, dst = (dnnl.MemoryDesc.from_array(each, library=embedded) for each in (a, b, out))
    try:
        dnnl.Primitive(dnnl.ops.Matmul(src=src, weights=weights, dst=dst)).execute(src=a, weights=b, dst=out)
    except dnnl.DefectError as error:
        assert "matmul-batch-stride-ratio" in str(error)
        dnnl.matmul(a, b, out=out, library=embedded)
    assert (out == 16).all()


def test_a_path_named_torch_wins(build, tmp_path, monkeypatch):
    library = build("default")
    monkeypatch.chdir(tmp_path)
    assert "does not exist" in refusal("./torch") and "does not exist" in refusal(Path("torch"))
    (tmp_path / "torch").mkdir()
    assert f"{tmp_path}/torch exists, so 'torch' means that folder" in refusal("torch")
    (tmp_path / "torch/libdnnl.so").symlink_to(library.path)
    assert dnnl.load("torch") is library


def test_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # Python's way to say that a module cannot be imported
    assert "PyTorch is not installed" in refusal("torch")


def test_pytorch_is_offered_where_no_other_build_is_found(embedded, monkeypatch):
    monkeypatch.setattr(locate, "_places", list)
    with pytest.raises(dnnl.LoadError, match=r'PyTorch is installed.*load\("torch"\), --library torch'):
        locate.default_library()


@pytest.mark.parametrize("linker", ["-Wl,--build-id", "-Wl,--build-id=none", "-Wl,-Ttext-segment=0x200000"])
def test_hidden_functions_are_called_at_their_addresses(linker, tmp_path):
    assert "is oneDNN 1.3.0, which is not supported" in refusal(hiding(tmp_path / "libhost.so", linker))


@pytest.mark.parametrize("linker", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_a_file_replaced_after_it_was_mapped(linker, tmp_path):
    path = hiding(tmp_path / "libhost.so", linker)
    ctypes.CDLL(str(path))
    hiding(tmp_path / "upgrade.so", linker, minor=4).replace(path)
    assert "the file has changed since this process opened it" in refusal(path)


def test_files_that_are_refused_are_not_opened(tmp_path):
    soname = "-Wl,-soname,libhost-twice.so"
    ctypes.CDLL(str(hiding(tmp_path / "first.so", soname)))
    for path, message in {
        hiding(tmp_path / "stripped.so", "-s"): "its symbol table has been stripped",
        hiding(tmp_path / "part.so", without=["dnnl_stream_create"]): "its symbol table has no dnnl_stream_create",
        hiding(tmp_path / "second.so", soname): "already has another libhost-twice.so",
        compile_c("int other;", tmp_path / "other.so", "-shared"): "its symbol table names none",
    }.items():
        assert message in refusal(path)
        assert str(path) not in Path("/proc/self/maps").read_text()


def test_a_truncated_file(tmp_path):
    whole = hiding(tmp_path / "whole.so").read_bytes()
    for size in (*range(64, len(whole), 997), len(whole) - 1):
        (tmp_path / "cut.so").write_bytes(whole[:size])
        assert "cut short" in refusal(tmp_path / "cut.so")


def test_damaged_section_headers_give_only_load_errors(tmp_path):
    whole, rng = hiding(tmp_path / "whole.so").read_bytes(), random.Random(0)
    sections_at = int.from_bytes(whole[40:48], "little")
    for attempt in range(200):
        damaged = bytearray(whole)
        for _ in range(20):
            damaged[rng.randrange(sections_at, len(whole))] = rng.randrange(256)
        (tmp_path / f"{attempt}.so").write_bytes(damaged)
        refusal(tmp_path / f"{attempt}.so")
