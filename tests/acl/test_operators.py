"""The operators other than 2-D pooling, on each backend. The references are those of `dnnl-ffi conform --acl`."""

import functools
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acl_ffi as acl
from acl_ffi import QuantizationInfo
from acl_ffi._runtime.operator import bare
from acl_ffi.operators.known import DEFECTS
from dnnl_ffi.conformance.families.acl_operators import FAMILIES
from dnnl_ffi.conformance.families.acl_operators.witnesses import DIRECT, WITNESSES
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.conformance.runner.compare import compare
from dnnl_ffi.conformance.vendors.acl.operators import arrays_of, expected_of, keywords_of
from tests.processes import ROOT

# What ACL 20.08 says of the things that it lacks, and that 24.11 has.
ONLY_NEWER = "this version of ACL has no", "For QASYMM8 only", "cannot reinterpret"


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


# A plain call of each function.
CALLS = {
    "gemm": (noise(2, 3, 20), noise(20, 6), noise(6)),
    "conv2d": (noise(2, 16, 6, 7), noise(4, 16, 3, 3), noise(4)),
    "depthwise_conv2d": (noise(2, 3, 6, 7), noise(3, 1, 3, 3), noise(3)),
    "pool3d": (noise(2, 3, 4, 5, 6), "max", 2),
    "softmax": (noise(3, 4, 5), 1),
    "reduce": (noise(3, 4, 5), "sum", 1),
    "activation": (noise(3, 4, 5), "elu"),
}


def is_old(backend):
    return acl.backend(backend).version == "20.08"


@pytest.fixture(params=CALLS)
def call(request, backend):
    """A function, its first argument, and the others."""
    if request.param == "pool3d" and is_old(backend):
        pytest.skip("ACL 20.08 has no 3-D pooling")
    x, *others = CALLS[request.param]
    return getattr(acl, request.param), x, others


def refusal_or_check(case, backend):
    """Check the case's result against the reference. If it is refused, return the message."""
    arrays, function = arrays_of(case), getattr(acl, case.settings["call"])
    try:
        operator = acl.configure(function, *arrays.values(), **keywords_of(case), backend=backend)
    except ValueError as error:
        return str(error)
    expected = expected_of(case, arrays, operator.method)
    with np.errstate(all="ignore"):
        assert not compare("dst", operator(arrays["src"]).reshape(expected.values.shape), expected).faults, case
    return None


@pytest.mark.parametrize("name", FAMILIES)
def test_results_are_the_references_and_both_backends_refuse_alike(backend, name):
    cases = [FAMILIES[name].draw(Draw(f"acl {name} {number}")) for number in range(100 if backend == "acl" else 40)]
    refusals = [refusal_or_check(case, backend) for case in cases]
    for case, refusal in zip(cases, refusals, strict=True):
        if not (refusal and is_old(backend) and any(words in refusal for words in ONLY_NEWER)):
            problem, _ = bare(getattr(acl, name), *arrays_of(case).values(), **keywords_of(case))
            assert bool(refusal) == bool(problem.unsupported()), (refusal, case)
    assert refusals.count(None) > 0.7 * len(cases) or (name == "pool3d" and is_old(backend))


@pytest.mark.parametrize("name", DEFECTS)
def test_each_defect_is_gone_around(backend, name):
    case = WITNESSES[name]
    function, arguments = getattr(acl, case.settings["call"]), arrays_of(case).values()
    assert DEFECTS[name].condition(bare(function, *arguments, **keywords_of(case))[0])
    if not (function is acl.pool3d and is_old(backend)):
        assert refusal_or_check(case, backend) is None
        used = acl.configure(function, *arguments, **keywords_of(case), backend=backend).workarounds
        assert (name in used) == (acl.backend(backend).version in DEFECTS[name].builds)


@pytest.mark.parametrize(
    ("terms", "bias", "scale"),
    [(2**15, 0, 1), (4, 2**30, 1), (4, 2**29, 0.3), (4, 2**31 - 1, 2), (4, -(2**30) - 2**20, 1)],
)
def test_an_8_bit_sum_saturates_however_large_it_is(backend, terms, bias, scale):
    x, c = np.full((1, 1, 1, terms), 255, np.uint8), np.int32([bias])
    options = {"dst_quantization": QuantizationInfo(scale, 100), "backend": backend}
    column = x.reshape(1, 1, terms, 1)
    results = [acl.gemm(x, column[0, 0], c, **options), acl.conv2d(column, column, c, **options)]
    results.append(acl.depthwise_conv2d(column, column, c, **options))
    assert [each.item() for each in results] == [0 if bias < 0 else 255] * 3


def test_the_manual_lists_every_defect():
    manual = (ROOT / "docs/acl-operators.md").read_text(encoding="utf-8")
    assert WITNESSES.keys() == DEFECTS.keys()
    for name, defect in DEFECTS.items():
        assert f"| `{name}` | {', '.join(defect.builds)} | {defect.effect} | {defect.remedy.description} |" in manual


def test_any_strides_and_byte_order(backend, call):
    function, x, others = call
    expected = function(x, *others, backend=backend)

    def unaligned(array):
        return np.frombuffer(b"0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)

    for form in np.asfortranarray, unaligned, lambda a: a.astype(">f4"), lambda a: a[::-1].repeat(2, 0)[::-2]:
        arguments = [form(each) if isinstance(each, np.ndarray) else each for each in (x, *others)]
        out = np.zeros((*expected.shape, 2), ">f4")
        assert function(*arguments, backend=backend, out=(part := out[..., 0])) is part
        np.testing.assert_array_equal(out, np.stack([expected, 0 * expected], -1))


def test_out_may_overlap_any_argument(backend):
    for overlapped in range(3):
        arguments = [noise(40, 40), noise(40, 40).T.copy(), noise(40, 40)]
        expected = acl.gemm(*arguments, backend=backend)
        np.testing.assert_array_equal(acl.gemm(*arguments, backend=backend, out=arguments[overlapped]), expected)


def test_axes_are_counted_as_in_numpy(backend):
    close, x = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5), noise(2, 3, 1, 4, 5, 6)
    for axis in range(-1, 6):
        close(acl.softmax(x, axis, backend=backend), np.exp(x) / np.exp(x).sum(axis, keepdims=True))
        close(acl.reduce(x, "mean_sum", axis, keepdims=True, backend=backend), x.mean(axis, keepdims=True))
        np.testing.assert_array_equal(acl.reduce(x, "argmin", axis, backend=backend), x.argmin(axis))
    c = noise(2, 3, 1, 4, 5, 7)
    close(acl.gemm(x, noise(6, 7), c, beta=3, backend=backend), x @ noise(6, 7) + 3 * c)
    close(acl.gemm(x[0, 0, 0, 0, 0], noise(6, 7), backend=backend), x[0, 0, 0, 0, 0] @ noise(6, 7))
    close(acl.gemm(x, noise(6, 7), c * np.nan, beta=0, backend=backend), x @ noise(6, 7))
    assert acl.activation(np.array(-2, np.float32), "abs", backend=backend).tolist() == 2
    if not is_old(backend):
        pooled = acl.pool3d(x[:, :, 0], "max", (3, 1, 2), stride=(3, 1, 2), layout="NCDHW", backend=backend)
        np.testing.assert_array_equal(pooled, x.reshape(2, 3, 2, 2, 5, 2, 3).max((3, 6)))


def test_an_operator_runs_again_from_any_thread_and_keeps_its_own_weights(backend, call, set_threads):
    function, x, others = call
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in others]
    operator = acl.configure(function, np.empty_like(x), *copies, backend=backend)
    for each in copies:
        if isinstance(each, np.ndarray):
            each.fill(np.nan)

    def work(number):
        set_threads(1 + number % 4)
        expected = function(x * number, *others, backend="numpy")
        np.testing.assert_allclose(operator(x * number), expected, atol=2e-4 * number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 9)))
    assert operator.backend == acl.backend(backend)
    assert ("NumPy fallback" in repr(operator)) == (backend == "numpy")
    with pytest.raises(acl.Error, match="must have shape"):
        operator(x[1:])


def test_convolution_says_which_method_acl_chose(library):
    def method(channels, kernel, **options):
        x, weights = noise(1, 12, 12, channels), noise(8, kernel, kernel, channels)
        return acl.configure(acl.conv2d, x, weights, layout="NHWC", **options).method

    assert (method(3, 3), method(16, 3)) == ("GEMM", "WINOGRAD")
    assert (method(16, 5), method(16, 5, fast_math=True)) == ("GEMM" if is_old("acl") else "WINOGRAD", "WINOGRAD")
    case = DIRECT["NCHW"]
    large = [np.zeros(tensor.dims, np.float32) for tensor in case.tensors.values()]
    assert acl.configure(acl.conv2d, *large, **keywords_of(case)).method == ("GEMM" if is_old("acl") else "DIRECT")
    assert acl.configure(acl.conv2d, *CALLS["conv2d"], backend="numpy").method is None


def test_acls_own_message_reaches_the_user(library):
    with pytest.raises(ValueError, match=r"ACL \S+ refuses NEActivationLayer: in validate.*For QASYMM8"):
        acl.activation(np.ones(3, np.uint8), "sqrt")


def test_what_an_old_version_lacks_is_refused_by_name(library):
    if not is_old("acl"):
        pytest.skip("this version has every operator")
    with pytest.raises(ValueError, match="this version of ACL has no NEPooling3dLayer"):
        acl.pool3d(*CALLS["pool3d"])
    with pytest.raises(ValueError, match="this version of ACL has no gelu"):
        acl.conv2d(*CALLS["conv2d"], activation="gelu")


def huge(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


@pytest.mark.parametrize(
    ("words", "function", "arguments", "keywords"),
    [
        ("the source, of shape .* 2 GiB", acl.activation, (huge(2**15, 2**14), "relu"), {}),
        ("the result, of shape .* 2 GiB", acl.gemm, (huge(2**15, 1), huge(1, 2**15)), {}),
        ("every window .* 2 GiB", acl.conv2d, (huge(1, 1, 4096, 4096), huge(1, 1, 7, 7)), {}),
        ("at most 32768 products", acl.gemm, (huge(1, 2**15 + 1, dtype="B"), huge(2**15 + 1, 1, dtype="B")), {}),
        ("at most 8388608 elements", acl.reduce, (huge(2**23 + 1), "sum", 0), {}),
        ("at most 8388608 elements", acl.pool3d, (huge(1, 256, 256, 256, 1), "avg", 256), {}),
        ("pad must be from 0 to 4096", acl.conv2d, CALLS["conv2d"], {"pad": 4097}),
        ("dilation must be at most 65536", acl.conv2d, CALLS["conv2d"], {"dilation": 257}),
        ("no empty axis", acl.softmax, (huge(0, 3),), {}),
        ("not float64; convert", acl.softmax, (np.ones(3),), {}),
        ("weights must be OHWI with I = 7", acl.conv2d, CALLS["conv2d"], {"layout": "NHWC"}),
        ("O a multiple of 3", acl.depthwise_conv2d, (huge(1, 3, 4, 4), huge(4, 1, 3, 3)), {}),
        ("bias must have dtype int32", acl.conv2d, (*[huge(1, 1, 1, 1, dtype="b")] * 2, huge(1)), {}),
        ("is for uint8 and int8", acl.softmax, (huge(3),), {"src_quantization": QuantizationInfo()}),
        ("every window must hold a real element", acl.pool3d, CALLS["pool3d"], {"pad": 2}),
        ("for pool2d, use CpuPoolingKernel", acl.configure, (acl.pool2d,), {}),
    ],
)
def test_bad_arguments_and_limits_are_named(backend, words, function, arguments, keywords):
    with pytest.raises(acl.Error, match=words):
        function(*arguments, **keywords, backend=backend)


@pytest.mark.skipif(acl.backend().name == "acl", reason="it is slow under emulation; the host's run covers this")
def test_the_fallback_works_in_parts():
    a, b, c = noise(8192, 64), noise(64, 256), noise(8192, 256)
    operator = acl.configure(acl.gemm, a, b, c, backend="numpy")
    tracemalloc.start()
    y = operator(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * y.nbytes
    np.testing.assert_allclose(y, a @ b + c, atol=1e-4)


def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("function", "x", "weights", "keywords"),
    [
        (acl.gemm, (2, 512), (512, 512), {}),
        (acl.conv2d, (1, 512, 1, 1), (512, 512, 1, 1), {}),
        (acl.depthwise_conv2d, (1, 1, 512, 512), (1, 1, 1, 1), {"stride": 64}),
    ],
)
def test_acl_frees_what_an_operator_held(library, function, x, weights, keywords):
    x, weights = np.zeros(x, np.float32), np.zeros(weights, np.float32)
    sizes = [(function(x, weights, **keywords), resident())[1] for _ in range(25)]  # ACL copies 1 MiB in each call
    assert sizes[-1] - sizes[4] < 8 * 2**20
