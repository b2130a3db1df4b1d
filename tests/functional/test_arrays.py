"""The array functions on arrays as people have them."""

import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans import kernels
from tests.forms import FORMS, WRITABLE_FORMS, assert_threads_agree, normal

SHAPE = (2, 5, 30, 31)
GRAD = normal(1, 2, 5, 15, 16).round()
# On small whole numbers each of these is exact in any order.
FUNCTIONS = {
    "max_pool": lambda x, **options: dnnl.max_pool(x, 3, 2, 1, **options),
    "avg_pool": lambda x, **options: dnnl.avg_pool(x, 2, 1, 0, 2, **options),
    "global": lambda x, **options: dnnl.max_pool(x, SHAPE[2:], **options),
    "max_pool_backward": lambda x, **options: dnnl.max_pool_backward(GRAD, x, 3, 2, 1, **options),
    "avg_pool_backward": lambda x, **options: dnnl.avg_pool_backward(GRAD, x, 2, ceil_mode=True, **options),
    "sum": lambda x, **options: dnnl.reduce(x, "sum", (0, 2), **options),
    "min": lambda x, **options: dnnl.reduce(x, "min", 1, keepdims=True, **options),
    "norm": lambda x, **options: dnnl.reduce(x, "norm_lp_sum", -1, **options),
    "activation": lambda x, **options: dnnl.activation(x, "relu6", **options),
    "interpolate": lambda x, **options: dnnl.interpolate(x, (60, 62), mode="linear", **options),
    "adaptive_avg_pool": lambda x, **options: dnnl.adaptive_avg_pool(x, (15, 30), **options),
    "conv_transpose": lambda x, **options: dnnl.conv_transpose(x, GRAD[0, :, :6, :4].reshape(5, 6, 2, 2), **options),
    # These see the same rows in every memory order.
    "layer_norm": lambda x, **options: dnnl.layer_norm(x, 31, **options),
    "attention": lambda x, **options: dnnl.scaled_dot_product_attention(x, x, x, **options),
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@pytest.fixture
def x():
    return (normal(0, *SHAPE) * 3).round()


@every_function
@pytest.mark.parametrize("form", FORMS)
def test_any_input_gives_what_a_clean_copy_does(function, form, x):
    given = FORMS[form](x.copy())
    np.testing.assert_array_equal(function(given), function(x), strict=True)
    np.testing.assert_array_equal(np.from_dlpack(given) if form == "dlpack" else given, x)


@every_function
def test_a_broadcast_input(function, x):
    repeated = np.broadcast_to(x[:1, :, :1], SHAPE)
    np.testing.assert_array_equal(function(repeated), function(repeated.copy()))


@every_function
@pytest.mark.parametrize("form", [*WRITABLE_FORMS, "plain"])
def test_any_out_receives_the_result(function, form, x):
    expected = function(x)
    out = WRITABLE_FORMS.get(form, np.asarray)(np.full_like(expected, np.nan))
    assert function(x, out=out) is out
    np.testing.assert_array_equal(out, expected)


@every_function
def test_out_may_overlap_the_input(function, x):
    expected = function(x)
    memory = np.resize(x, max(x.size, expected.size))
    x, out = memory[: x.size].reshape(SHAPE), memory[-expected.size :].reshape(expected.shape)
    np.testing.assert_array_equal(function(x, out=out), expected)


@every_function
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_narrow_floats_round_once(function, name, x):
    dtype = np.float16 if name == "float16" else pytest.importorskip("ml_dtypes").bfloat16
    result = function(x.astype(dtype))
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(np.float32), function(x).astype(dtype).astype(np.float32))


@every_function
def test_refusals_name_the_cure(function, x):
    with pytest.raises(TypeError, match=r"(x|query) is float64.*\1\.astype\(np\.float32\)"):
        function(x.astype(np.float64))
    with pytest.raises(dnnl.ArgumentTypeError, match="masked"):
        function(np.ma.masked_less(x, 0))
    with pytest.raises(dnnl.ArgumentError, match="out has shape"):
        function(x, out=np.empty(7, np.float32))


@every_function
def test_threads_share_a_plan(function):
    assert_threads_agree(function, [normal(seed, *SHAPE) for seed in range(4)])


def test_tensors_and_numpy_integers(torch, x):
    expected = dnnl.max_pool(x, (3, 2), (2, 1))
    np.testing.assert_array_equal(dnnl.max_pool(torch.from_numpy(x), [np.int8(3), 2], np.array([2, 1])), expected)
    np.testing.assert_array_equal(dnnl.reduce(torch.from_numpy(x), "max", [np.int64(0), 3]), x.max((0, 3)))


def test_more_than_2_to_the_31_elements():
    x = np.zeros((3, 2**15, 2**15 - 1), np.uint8)  # untouched pages take no memory
    x[-1, -1, -1] = 9
    assert dnnl.reduce(x, "max", (1, 2)).tolist() == [0, 0, 9]
    assert dnnl.reduce(x, "max").item() == 9
    pooled = dnnl.max_pool(x.reshape(3, -1, 128, 256), (1, 128), channels_last=True)
    assert (pooled[-1, -1, -1, -1], np.count_nonzero(pooled)) == (9, 1)


def test_what_cannot_be_allocated_raises_at_once():
    huge = np.broadcast_to(np.float32(0), (2**14, 2**14, 2**14))
    for call in (lambda: dnnl.max_pool(huge, 1), lambda: dnnl.reduce(huge, "sum")):
        with pytest.raises(dnnl.OutOfMemoryError):
            call()


def test_a_large_problem_on_a_reference_kernel_warns_once(monkeypatch):
    monkeypatch.setattr(kernels, "_warned", set())
    op = dnnl.ops.Reduction(algorithm="norm_lp_sum", src=dnnl.MemoryDesc((1024, 1024)), dst=dnnl.MemoryDesc((1, 1024)))
    slow = kernels.Kernel(dnnl.PrimitiveDesc(op).implementations()[-1], {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        slow.warn_if_slow()
        slow.warn_if_slow()
    assert [warning.category for warning in caught] == [dnnl.SlowKernelWarning]
