"""Each entry of the defect table: the bare ACL does go wrong where it says, and the public API does not."""

import ctypes
import itertools
import mmap
import random

import numpy as np
import pytest

import acl_ffi as acl
from acl_ffi import PoolingLayerInfo, QuantizationInfo
from acl_ffi._runtime.backend import library as load_library
from acl_ffi.operators.pooling import defects, native
from acl_ffi.operators.pooling.problem import describe
from tests.acl.cases import Sample, accepted, acl_tolerance, assert_close, reference
from tests.processes import ROOT

RNG = np.random.default_rng(0)
BYTES = RNG.integers(0, 256, (1, 8, 12, 40), np.uint8)
FLOATS = RNG.uniform(-2, -1, (1, 4, 5, 5)).astype(np.float32)


def image(rows, dtype=np.float32):
    return np.array([[rows]], dtype)


WRONG = {
    "max-not-finite": Sample(image([[np.nan, 1, 2, 3, 4], [-np.inf] * 5]), PoolingLayerInfo("max", (5, 1), "NCHW")),
    "indices-at-edges": Sample(FLOATS, PoolingLayerInfo("max", 2, "NCHW", pad=1), indices=True),
    "f16-kernels": Sample(np.ones((1, 1, 64, 64), np.float16), PoolingLayerInfo("avg", 64, "NCHW")),
    "quantized-wide-stride": Sample(BYTES, PoolingLayerInfo("max", 2, "NCHW", stride=3)),
    "quantized-average-padding": Sample(
        image([[100, 100]], np.uint8),
        PoolingLayerInfo("avg", (2, 1), "NCHW", pad=(1, 0, 0, 0)),
        QuantizationInfo(1, 100),
    ),
    "requantized-small-average": Sample(
        BYTES.view(np.int8),
        PoolingLayerInfo("avg", 3, "NCHW"),
        QuantizationInfo(0.3749, -124),
        QuantizationInfo(0.2399, -82),
    ),
    "extreme-quantization": Sample(
        BYTES % 2, PoolingLayerInfo("avg", 2, "NCHW"), QuantizationInfo(200), QuantizationInfo(1)
    ),
    "nhwc-huge-window": Sample(np.ones((1, 512, 512, 1), np.float32), PoolingLayerInfo("max", 512, "NHWC")),
    "long-sum": Sample(np.full((1, 256, 256, 1), 1 + 2**-12, np.float32), PoolingLayerInfo("avg", 256, "NHWC")),
    "ceil-overhang": Sample(
        image([[1, 2, 3], [4, 5, 6]]), PoolingLayerInfo("max", (2, 1), "NCHW", stride=(2, 1), rounding="ceil")
    ),
    "nhwc-split-image": Sample(FLOATS, PoolingLayerInfo("max", 2, "NHWC")),
}

REFUSED = {
    "empty-window": Sample(image([[3], [4]]), PoolingLayerInfo("max", 1, "NHWC", stride=2, rounding="ceil")),
    "endless-sum": Sample(
        np.full((1, 1, 1, 2**18 + 1), 0.1, np.float32), PoolingLayerInfo("avg", (2**18 + 1, 1), "NCHW")
    ),
}


def problem_of(case):
    return describe(case.infos()[0], case.info, case.dst_quantization, case.indices)


def run_bare(library, case, route, split=False, allocate=np.array):
    problem = problem_of(case)
    y = allocate(np.full(problem.dst_shape, 77, case.x.dtype))
    indices = allocate(np.full(problem.dst_shape, 77, np.uint32)) if case.indices else None
    for window in [problem.window.split_window(acl.Window.DimY, i, 2) for i in range(2)] if split else [None]:
        native.Pooling(library, problem, route).run(allocate(case.x), y, indices, window)
    return y, indices


def test_every_defect_has_a_case():
    assert sorted(defect.id for defect in defects.DEFECTS) == sorted([*WRONG, *REFUSED])


@pytest.mark.parametrize("name", WRONG)
def test_the_public_api_is_right(backend, name):
    case = WRONG[name]
    assert_close(case, case.pool2d(backend), reference(case), min(acl_tolerance(case), 1))
    for seed in range(4):
        assert_close(case, case.run_kernel(backend, random.Random(seed)), reference(case), min(acl_tolerance(case), 1))


@pytest.mark.parametrize("name", REFUSED)
def test_the_public_api_refuses(backend, name):
    with pytest.raises(acl.Error, match=name):
        REFUSED[name].pool2d(backend)


@pytest.mark.parametrize("name", sorted({*WRONG, "endless-sum"} - {"nhwc-huge-window"}))
def test_the_bare_library_is_wrong_on_exactly_the_listed_builds(library, name):
    case, split = (WRONG | REFUSED)[name], name == "nhwc-split-image"
    if split and library.kernel_class == "NEPoolingLayer":
        pytest.skip("this version's kernel class is out of reach")
    problem = problem_of(case)
    window = problem.window.split_window(acl.Window.DimY, 1, 2) if split else None
    situation = defects.Case(problem, "kernel", window, finite=bool(np.isfinite(case.x).all()))
    failed = False
    for route in "operator", "kernel":
        if not native.refusal(library, problem, route):
            try:
                assert_close(case, run_bare(library, case, route, split), reference(case), acl_tolerance(case))
            except AssertionError:
                failed = True
    assert failed == (name in [defect.id for defect in defects.known(library.version, situation)])


SMALL_STACK = """
import resource, threading
from tests.acl.test_defects import WRONG, acl, load_library, run_bare

def run():
    WRONG["nhwc-huge-window"].pool2d("acl")
    print("guarded", flush=True)
    run_bare(load_library("acl"), WRONG["nhwc-huge-window"], "operator")
    print("bare")

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
acl.set_num_threads(1)
threading.stack_size(2**19)
threading.Thread(target=run).start()
"""


def test_a_huge_window_overflows_only_the_bare_librarys_stack(library, python):
    known = defects.known(library.version, defects.Case(problem_of(WRONG["nhwc-huge-window"])))
    assert python("-c", SMALL_STACK).stdout.split() == (["guarded"] if known else ["guarded", "bare"])


def test_the_manual_lists_every_defect():
    manual = (ROOT / "docs/acl.md").read_text(encoding="utf-8")
    for defect in defects.DEFECTS:
        assert f"| `{defect.id}` | {', '.join(defect.builds)} | {defect.effect} | {defect.remedy.value} |" in manual


def test_an_untested_build_gets_every_guard():
    case = defects.Case(problem_of(WRONG["ceil-overhang"]))
    assert [len(defects.guards(build, case)) for build in ("20.08", "24.11", "99.01", None)] == [1, 0, 1, 0]
    assert not defects.known("99.01", case)


def fenced(array, at_end):
    """Copy an array right next to a page that cannot be touched."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in memory[:page], memory[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
    start = page + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_fenced(count):
    library = load_library("acl")
    cases = (case for case in accepted(itertools.count()) if case.x.dtype != np.float16)
    clean = (case for case in cases if not defects.guards(library.version, defects.Case(problem_of(case))))
    for case in itertools.islice(clean, count):
        for route, at_end in itertools.product(["operator", "kernel"], [False, True]):
            run_bare(library, case, route, allocate=lambda array, at_end=at_end: fenced(array, at_end))
    print(count)


def test_acl_stays_inside_the_callers_buffers(library, python):
    done = python("-c", "from tests.acl.test_defects import run_fenced; run_fenced(100)")
    assert done.stdout == "100\n", done.stderr
