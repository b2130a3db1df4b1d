"""pool2d: worked answers, refusals, and arrays as people have them."""

import tracemalloc

import numpy as np
import pytest

import acl_ffi as acl
from acl_ffi import Pool2dAttributes, PoolingLayerInfo, QuantizationInfo
from acl_ffi.operators.pooling import plan
from tests.forms import FORMS, WRITABLE_FORMS

X = np.random.default_rng(0).standard_normal((2, 3, 6, 8), np.float32)
HALVE = Pool2dAttributes("max", 2, stride=2)
HALVED = X.reshape(2, 3, 3, 2, 4, 2).max((3, 5))


def row(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (PoolingLayerInfo("max", (2, 1), stride=2), [4, 8]),
        (PoolingLayerInfo("max", (2, 1), stride=2, rounding="ceil"), [4, 8, 12]),
        (PoolingLayerInfo("avg", (2, 1), stride=2, rounding="ceil"), [3.5, 7, 12]),
        (PoolingLayerInfo("avg", (3, 1), stride=3, pad=(1, 0, 0, 0)), [7 / 3, 26 / 3]),
        (Pool2dAttributes("avg", (3, 1), stride=3, pad=(1, 0, 0, 0)), [3.5, 26 / 3]),
        (PoolingLayerInfo("avg", (4, 1), stride=4, pad=(0, 1, 0, 0), rounding="ceil"), [5.25, 6]),
        (PoolingLayerInfo("l2", (2, 1), stride=2), [12.5**0.5, 50**0.5]),
        (PoolingLayerInfo("avg", is_global_pooling=True), [6.6]),
    ],
)
def test_sizes_and_divisors(backend, info, expected):
    np.testing.assert_allclose(acl.pool2d(row(3, 4, 6, 8, 12), info, backend=backend), row(*expected), rtol=3e-7)


def test_requantizing_saturates(backend):
    quantization = {"src_quantization": QuantizationInfo(1, 100), "dst_quantization": QuantizationInfo(0.5, 10)}
    y = acl.pool2d(row(0, 110, 255, dtype=np.uint8), Pool2dAttributes("max", 1), backend=backend, **quantization)
    assert y.ravel().tolist() == [0, 30, 255]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_indices_are_offsets_within_an_image(backend, layout):
    y, indices = acl.pool2d(X, HALVE, layout=layout, backend=backend, return_indices=True)
    assert indices.dtype == np.uint32
    for n in range(2):
        np.testing.assert_array_equal(X[n].ravel()[indices[n]], y[n])


@pytest.mark.parametrize(
    ("x", "attrs", "options", "error", "words"),
    [
        (X.astype(np.float64), HALVE, {}, TypeError, "astype"),
        (X.view(np.uint32), HALVE, {}, TypeError, "only for indices"),
        (np.ma.masked_less(X, 0), HALVE, {}, TypeError, "masked"),
        (X.tolist(), HALVE, {}, TypeError, "NumPy array"),
        (X[0], HALVE, {}, ValueError, "4 axes"),
        (X[:0], HALVE, {}, ValueError, "empty"),
        (X, 2, {}, TypeError, "attrs"),
        (X, Pool2dAttributes(), {}, ValueError, "pool_size"),
        (X, HALVE.with_stride(0), {}, ValueError, "stride"),
        (X, HALVE.with_pool_size((1, 7)), {}, ValueError, "height is 7.* only 6"),
        (X, HALVE.with_pad(2), {}, ValueError, "no real element"),
        (X, Pool2dAttributes("max", 5000, pad=4097), {}, ValueError, "at most 4096"),
        (X, HALVE, {"layout": "CHWN"}, ValueError, "layout"),
        (X, PoolingLayerInfo("max", 2, "NHWC"), {"layout": "NCHW"}, ValueError, "data_layout"),
        (X, HALVE, {"src_quantization": QuantizationInfo()}, ValueError, "uint8 and int8"),
        (X, HALVE.with_pool_size(3), {"return_indices": True}, ValueError, "2x2"),
        (X.astype(np.int8), HALVE, {"return_indices": True}, ValueError, "float32"),
        (X.astype(np.int8), HALVE.with_pool_type("l2"), {}, ValueError, "L2"),
        (X.astype(np.int8), PoolingLayerInfo("avg", 2, "NHWC", pad=1), {}, ValueError, "exclude_padding"),
        (X, HALVE, {"out": X.copy()}, ValueError, "shape"),
        (X, HALVE, {"out": HALVED.astype(np.float16)}, TypeError, "dtype"),
        (X, HALVE, {"out": np.frombuffer(HALVED.tobytes(), "f").reshape(HALVED.shape)}, ValueError, "read-only"),
        (X, HALVE, {"out": np.lib.stride_tricks.as_strided(X, HALVED.shape, [0] * 4)}, ValueError, "broadcast"),
        (np.broadcast_to(np.float32(0), [2**15] * 4), HALVE, {}, ValueError, "2 GiB"),
        (np.zeros((64, 1, 1, 1), "f"), Pool2dAttributes("max", 4096, pad=4095), {}, ValueError, "result.*2 GiB"),
        (np.broadcast_to(np.int8(0), (1, 1, 1, 2**24 + 1)), HALVE, {}, ValueError, "16777216"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(backend, x, attrs, options, error, words):
    with pytest.raises(error, match=words) as caught:
        acl.pool2d(x, attrs, backend=backend, **options)
    assert isinstance(caught.value, acl.Error)


@pytest.mark.parametrize("form", FORMS)
def test_any_input_gives_what_a_clean_copy_gives(backend, form):
    for dtype in np.float32, np.float16:
        for attrs in HALVE, Pool2dAttributes("l2", 3, pad=1), PoolingLayerInfo("avg", is_global_pooling=True):
            x = np.round(X * 4).astype(dtype)
            y = acl.pool2d(FORMS[form](x), attrs, backend=backend)
            assert y.dtype == dtype
            np.testing.assert_array_equal(y, acl.pool2d(x, attrs, backend=backend))
            np.testing.assert_array_equal(x, np.round(X * 4))


def test_a_broadcast_input(backend):
    y = acl.pool2d(np.broadcast_to(X[:1], X.shape), HALVE, backend=backend)
    np.testing.assert_array_equal(y, HALVED[[0, 0]])


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_any_out(backend, form):
    out = WRITABLE_FORMS[form](np.zeros_like(HALVED))
    assert acl.pool2d(X, HALVE, backend=backend, out=out) is out
    np.testing.assert_array_equal(out, HALVED)


def test_out_may_be_the_input(backend):
    x, attrs = np.random.default_rng(0).random((1, 1, 100, 100), np.float32), Pool2dAttributes("avg", 3, pad=1)
    expected = acl.pool2d(x, attrs, backend=backend)
    np.testing.assert_array_equal(acl.pool2d(x, attrs, backend=backend, out=x), expected)


def test_plans_are_reused_and_bounded(backend):
    acl.pool2d(X, HALVE, backend=backend)
    misses = plan.make_plan.cache_info().misses
    acl.pool2d(X + 1, Pool2dAttributes("MAX", (2, 2), stride=2), backend=backend)
    assert plan.make_plan.cache_info().misses == misses
    for width in range(2, plan.CACHED_PLANS + 10):
        acl.pool2d(np.ones((1, 1, 2, width), np.float32), HALVE, backend=backend)
    assert plan.make_plan.cache_info().currsize == plan.CACHED_PLANS


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "dtype", "attrs"),
    [
        ((2, 8, 128, 128), "float32", Pool2dAttributes("max", 7, pad=3)),
        ((1, 1, 512, 512), "uint8", Pool2dAttributes("avg", 3, pad=1, stride=2)),
        ((1, 1, 512, 512), "uint8", PoolingLayerInfo("avg", is_global_pooling=True)),
        ((1, 1, 512, 512), "float16", PoolingLayerInfo("l2", is_global_pooling=True)),
        ((1, 1, 1, 2**18), "int8", Pool2dAttributes("avg", (512, 1), stride=512, pad=(1, 0, 0, 0))),
        ((1, 512, 1, 512), "int8", PoolingLayerInfo("avg", 1, "NHWC")),
    ],
)
def test_fallback_memory_is_within_three_times_input_plus_output(shape, dtype, attrs):
    x = np.ones(shape, dtype)
    y, peak = peak_bytes(lambda: acl.pool2d(x, attrs, backend="numpy"))
    assert (y == 1).all()
    assert peak <= 3 * (x.nbytes + y.nbytes)


def test_dense_arrays_reach_acl_without_a_copy(library):
    x, out = np.ones((1, 4, 128, 128), np.float32), np.zeros((1, 4, 64, 64), np.float32)
    _, peak = peak_bytes(lambda: acl.pool2d(x, HALVE.with_pool_type("avg"), out=out))
    assert (out == 1).all()
    assert peak < out.nbytes
    assert library.zero_copy == (library.version != "20.08")
