"""Finding and opening builds, and what is said when that fails."""

import pickle
import shutil
import sys

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._native import locate
from tests.processes import compile_c, python

# Libraries that are refused on sight need nothing but their version.
VERSION_ONLY = """
static struct { int major, minor, patch; const char *hash; unsigned cpu, gpu; } version = {%d, %d, 0, "", %d, %d};
void *dnnl_version(void) { return &version; }
"""
NONE, OPENMP, SYCL = 0, 2, 512


def shared(source, path, *flags):
    return compile_c(source, path, "-shared", "-fPIC", *flags)


def refusal(path):
    with pytest.raises(dnnl.LoadError) as caught:
        dnnl.load(path)
    return str(caught.value)


@pytest.mark.arm
def test_one_file_is_one_library(library, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libdnnl.so").symlink_to(library.path)
    for path in (library.path, str(library.path), tmp_path, tmp_path / "lib"):
        assert dnnl.load(path) is library
    assert pickle.loads(pickle.dumps(library)) is library
    reported = library.c.dnnl_version()
    assert library.version == (reported.major, reported.minor, reported.patch)


def test_each_build_is_the_version_that_was_asked_for(build):
    for name in ("2.4", "2.6.0", "2.6.3", "3.2", "3.13"):
        assert f"{build(name).version}.".startswith(f"{name}.")


def test_the_variable_chooses_the_default(library, monkeypatch, tmp_path):
    monkeypatch.setenv("DNNL_FFI_LIBRARY", str(library.path))
    assert dnnl.load() is library
    monkeypatch.setenv("DNNL_FFI_LIBRARY", str(tmp_path))
    assert "DNNL_FFI_LIBRARY holds no libdnnl" in refusal(None)


def test_search_order(tmp_path, monkeypatch):
    site = tmp_path / "wheel/lib/python3/site-packages"
    (site / "onednn_cpu_gomp-1.dist-info").mkdir(parents=True)
    files = [site / "lib/libdnnl.so.3", *(tmp_path / name / "lib/libdnnl.so.3" for name in ("wheel", "py", "conda"))]
    files += [tmp_path / "ld/libdnnl.so.3.13", tmp_path / "ld/libdnnl.so.3.2"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    monkeypatch.delenv("DNNL_FFI_LIBRARY", raising=False)
    monkeypatch.setattr(sys, "path", [str(site)])
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "py"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "ld"))
    for file in files:
        assert locate.default_library() == file
        file.unlink()

    monkeypatch.setattr(locate, "_library_in", lambda folder: None)  # this machine may have one installed
    with pytest.raises(dnnl.LoadError, match=r"(?s)not found.*\(the wheel\).*conda/lib.*/usr/lib.*pip install"):
        locate.default_library()


def test_paths_that_hold_no_library(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent")
    assert f"Tried: {tmp_path}, {tmp_path}/lib" in refusal(tmp_path)
    (tmp_path / "libdnnl.so").write_text("text")
    assert "not a oneDNN library for this machine" in refusal(tmp_path)
    with pytest.raises(dnnl.ArgumentError, match="path is empty"):
        dnnl.load("")
    with pytest.raises(dnnl.ArgumentTypeError, match="path must be"):
        dnnl.load(b"/usr")


def test_a_half_copied_library(library, tmp_path):
    with library.path.open("rb") as whole:
        (tmp_path / "libdnnl.so").write_bytes(whole.read(100_000))
    assert "cut short" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int other;", "is not oneDNN"),
        (VERSION_ONLY % (2, 3, OPENMP, NONE), "oneDNN 2.3.0, which is not supported"),
        (VERSION_ONLY % (4, 0, OPENMP, NONE), "oneDNN 4.0.0, which is not supported"),
        (VERSION_ONLY % (3, 2, SYCL, SYCL), "SYCL builds are not supported"),
        (VERSION_ONLY % (3, 2, OPENMP, SYCL), "SYCL builds are not supported"),
        (VERSION_ONLY % (3, 2, NONE, NONE), "without a CPU run time"),
        (VERSION_ONLY % (3, 2, OPENMP, NONE), "is not a whole oneDNN"),
    ],
    ids=["other", "old", "new", "sycl", "sycl-gpu", "no-cpu", "partial"],
)
def test_libraries_that_are_not_supported(source, message, tmp_path):
    assert message in refusal(shared(source, tmp_path / "libdnnl.so"))


@pytest.mark.parametrize(
    ("name", "hint", "beside"),
    [
        ("libgomp.so.99", "apt install libgomp1", "is not oneDNN"),
        ("libimf.so.99", "Intel's compiler run time", "is not oneDNN"),
        ("libsycl.so.99", "SYCL builds", "SYCL builds"),
        ("libother.so.1", "LD_LIBRARY_PATH", "is not oneDNN"),
    ],
)
def test_a_missing_dependency_is_named_or_found_beside(name, hint, beside, tmp_path):
    dependency = shared("int needed;", tmp_path / "elsewhere" / name, f"-Wl,-soname,{name}")
    path = shared("extern int needed; int *used = &needed;", tmp_path / "libdnnl.so", dependency)
    assert f"its dependency {name} is missing" in refusal(path)
    assert hint in refusal(path)
    shutil.copy(dependency, tmp_path)
    assert beside in refusal(path)


def test_an_error_that_asks_for_a_newer_build_says_how_to_get_one(build):
    def softmax(name, **attributes):
        op = dnnl.ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 3), library=build(name)), axis=1)
        return dnnl.PrimitiveDesc(op, dnnl.Attributes(**attributes))

    for needs_newer in (
        lambda: dnnl.MemoryDesc((2, 3), "f8_e5m2", library=build("3.2")),
        lambda: dnnl.PrimitiveDesc(
            dnnl.ops.GroupNormalizationForward(src=dnnl.MemoryDesc((2, 4, 3), library=build("3.2")), groups=2)
        ),
        lambda: softmax("3.2", deterministic=True),
        lambda: softmax("2.6.0", post_ops=[dnnl.post_ops.Prelu(0)]),
    ):
        with pytest.raises(dnnl.UnimplementedError, match=r'oneDNN 3\..*`dnnl-ffi fetch 3\.13`.*load\("torch"\)'):
            needs_newer()


def test_a_defect_that_an_upgrade_fixes_says_how_to_upgrade():
    messages = {defect.id: str(defect) for defect in dnnl.defects.DEFECTS}
    assert "dnnl-ffi fetch" in messages["deconvolution-split-window"]
    assert "dnnl-ffi fetch" not in messages["gru-backward-scratchpad"]  # it came with a newer version


def test_importing_loads_nothing_and_loading_no_numpy(library):
    code = """
        import sys, dnnl_ffi as dnnl, dnnl_ffi.ops
        print("libdnnl" in open("/proc/self/maps").read(), "_cffi_backend" in sys.modules)
        dnnl.load(sys.argv[1])._repr_html_()
        print("libdnnl" in open("/proc/self/maps").read(), "numpy" in sys.modules)
    """
    assert python(code, library.path).split() == ["False", "False", "True", "False"]


def test_objects_of_two_builds_do_not_mix(build):
    ours, theirs = build("3.2"), build("2.6.0")
    desc, foreign = (dnnl.MemoryDesc((2, 3), library=library) for library in (ours, theirs))
    op, x = dnnl.ops.Binary(algorithm="add", src0=desc, src1=desc), np.ones((2, 3), np.float32)
    primitive = dnnl.Primitive(op)
    assert desc != foreign
    assert dnnl.Engine(ours) != dnnl.Engine(theirs)
    for mix in (
        lambda: dnnl.ops.Reorder(src=desc, dst=foreign),
        lambda: dnnl.ops.Sum(srcs=[desc, foreign]),
        lambda: dnnl.Memory(foreign, library=ours),
        lambda: dnnl.PrimitiveDesc(op, engine=dnnl.Engine(theirs)),
        lambda: dnnl.PrimitiveDesc(op, dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("add", foreign)])),
        lambda: primitive(src0=x, src1=dnnl.Memory(foreign)),
        lambda: primitive.execute(src0=x, src1=x, dst=dnnl.Memory(foreign)),
        lambda: primitive.execute(dnnl.Stream(dnnl.Engine(theirs)), src0=x, src1=x),
    ):
        with pytest.raises(dnnl.ArgumentError, match=r"belongs to <oneDNN 2\.6\.0.*not to <oneDNN 3\.2\.0"):
            mix()
    forward = dnnl.PrimitiveDesc(dnnl.ops.SoftmaxForward(src=desc, axis=1, prop_kind="forward_training"))
    with pytest.raises(dnnl.ArgumentError, match="diff_dst belongs to"):
        dnnl.ops.SoftmaxBackward(forward=forward, diff_dst=foreign)


@pytest.mark.parametrize(("owner", "other"), [("3.2", "2.6.0"), ("3.2", "3.13"), ("2.4", "2.6.3")])
def test_a_handle_of_another_build_is_refused(build, owner, other):
    desc = dnnl.PrimitiveDesc(dnnl.ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 3), library=build(owner)), axis=1))
    with pytest.raises(dnnl.Error, match=r"handle (must be|belongs to)"):
        dnnl.PrimitiveDesc.from_handle(desc.handle, dnnl.ops.SoftmaxForward, library=build(other))
