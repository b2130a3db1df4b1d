"""conv against a float64 loop over the kernel's taps, and against PyTorch."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from tests.forms import FORMS, THREAD_COUNTS, WRITABLE_FORMS, assert_threads_agree, normal

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-4)
X, WEIGHT, BIAS = normal(0, 2, 6, 7, 5), normal(1, 6, 6, 3, 3), normal(2, 6)


def reference(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    stride, padding, dilation = (np.broadcast_to(value, x.ndim - 2) for value in (stride, padding, dilation))
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
    sizes = (x.shape[2:] - np.subtract(weight.shape[2:], 1) * dilation - 1) // stride + 1
    y = np.zeros((len(x), len(weight), *sizes))
    for tap in np.ndindex(weight.shape[2:]):
        seen = x[(..., *map(slice, tap * dilation, tap * dilation + (sizes - 1) * stride + 1, stride))]
        for inputs, taps, outputs in zip(
            np.split(seen, groups, 1), np.split(weight[(..., *tap)], groups), np.split(y, groups, 1), strict=True
        ):
            outputs += np.einsum("nc...,oc->no...", inputs, taps)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(sizes))


@st.composite
def problems(draw):
    axes, groups = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 9]))
    inputs, outputs = (draw(st.sampled_from([1, 3, 8, 17])) for _ in range(2))
    kernel, stride, dilation, padding, extra = (
        np.array(draw(st.lists(st.integers(low, high), min_size=axes, max_size=axes)))
        for low, high in [(1, 3), (1, 3), (1, 2), (0, 3), (0, 6)]
    )
    sizes = np.maximum((kernel - 1) * dilation + 1 - 2 * padding, 1) + extra
    x = normal(0, draw(st.integers(1, 3)), groups * inputs, *sizes)
    if draw(st.booleans()):
        x.flat[draw(st.integers(0, x.size - 1))] = draw(st.sampled_from([np.nan, np.inf]))
    x = FORMS["channels-last"](x) if draw(st.booleans()) else x
    bias = normal(2, groups * outputs) if draw(st.booleans()) else None
    return x, normal(1, groups * outputs, inputs, *kernel), bias, stride, padding, dilation, groups


@settings(max_examples=50)
@given(threads=THREAD_COUNTS, problem=problems())
def test_matches_the_loop(library, problem, use_threads, threads):
    use_threads(threads)
    assert_close(dnnl.conv(*problem, library=library), reference(*problem))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=25)
@given(problem=problems(), named=st.sampled_from([None, "same", "valid"]), batched=st.booleans())
def test_matches_torch(torch, library, problem, named, batched):
    x, weight, bias, stride, padding, dilation, groups = problem
    x = np.nan_to_num(x if batched else x[0], posinf=0)
    geometry = 1 if named == "same" else stride.tolist(), named or padding.tolist(), dilation.tolist(), groups
    tensors = [None if array is None else torch.from_numpy(array).double() for array in (x, weight, bias)]
    try:
        expected = getattr(torch.nn.functional, f"conv{weight.ndim - 2}d")(*tensors, *geometry).numpy()
    except RuntimeError:
        with pytest.raises(dnnl.ArgumentError, match="the kernel spans"):
            dnnl.conv(x, weight, bias, *geometry, library=library)
    else:
        y = dnnl.conv(x, weight, bias, *geometry, library=library)
        assert y.shape == expected.shape
        assert_close(y, expected)


@pytest.mark.parametrize("layout", [np.asarray, FORMS["channels-last"]])
def test_a_large_batch_goes_in_pieces_on_a_fast_kernel(library, layout):
    x, weight = layout(normal(0, 7, 16, 96, 96)), normal(1, 16, 16, 1, 2)
    with dnnl.num_threads(2, library=library):
        y = dnnl.conv(x, weight, library=library)
    assert_close(y, reference(x, weight))
    assert y.strides == layout(y.copy()).strides
    steps = dnnl.explain(dnnl.conv, x, weight, library=library).steps
    assert [step.calls for step in steps if step.primitive == "convolution"] == [3]
    assert "numpy" not in [step.implementation for step in steps]


def test_strides_and_dilations_far_beyond_the_input(library):
    x, weight = normal(0, 1, 16, 5, 5), normal(1, 16, 16, 3, 1)
    y = dnnl.conv(x, weight, stride=2**31 - 1, dilation=(1, 2**31 - 1), library=library)
    assert_close(y, reference(x, weight, stride=5))


@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_form(form):
    arrays = [FORMS[form](array.copy()) for array in (X, WEIGHT, BIAS)]
    for _ in range(2):  # the second run would differ if the first had changed an input
        assert_close(dnnl.conv(*arrays), reference(X, WEIGHT, BIAS))


@pytest.mark.parametrize("form", WRITABLE_FORMS)
@pytest.mark.parametrize("layout", [np.array, FORMS["channels-last"]])
def test_out_in_any_form(layout, form):
    out = WRITABLE_FORMS[form](np.zeros_like(X))
    assert dnnl.conv(layout(X), WEIGHT, padding=1, out=out) is out
    assert_close(out, reference(X, WEIGHT, padding=1))


@pytest.mark.parametrize("layout", [np.array, FORMS["channels-last"]])
def test_out_may_be_the_input(library, layout):
    x = layout(X)
    dnnl.conv(x, WEIGHT, padding=1, out=x, library=library)
    assert_close(x, reference(X, WEIGHT, padding=1))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_are_rounded_once(library, dtype):
    halves = [array.astype(dtype) for array in (X, WEIGHT, BIAS)]
    y, exact = dnnl.conv(*halves, library=library), dnnl.conv(*(half.astype("f4") for half in halves), library=library)
    assert y.dtype == dtype and y.tobytes() == exact.astype(dtype).tobytes()


def test_empty_sizes():
    assert dnnl.conv(X[:0], WEIGHT, BIAS).shape == (0, 6, 5, 3)
    assert dnnl.conv(X, WEIGHT[:0], BIAS[:0]).shape == (2, 0, 5, 3)
    assert_close(dnnl.conv(X[:, :0], WEIGHT[:, :0], BIAS), np.broadcast_to(BIAS[:, None, None], (2, 6, 5, 3)))
    assert dnnl.conv(X[0, :, :0], WEIGHT, padding=2).tolist() == np.zeros((6, 2, 7)).tolist()


def test_threads_share_a_plan(library):
    assert_threads_agree(
        lambda seed: dnnl.conv(normal(seed, 2, 16, 20, 20), normal(seed, 16, 16, 3, 3), library=library), [0, 1, 2, 3]
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": X.astype(np.float64)}, TypeError, r"x.astype\(np.float32\)"),
        ({"weight": WEIGHT.astype(np.int8)}, TypeError, r"weight.astype\(np.float32\)"),
        ({"x": X[0, 0]}, ValueError, "then 2 spatial sizes"),
        ({"weight": WEIGHT[0, 0]}, ValueError, "1 to 3 kernel sizes"),
        ({"weight": WEIGHT[..., :0]}, ValueError, "1 to 3 kernel sizes"),
        ({"bias": BIAS[:2]}, ValueError, r"bias has shape \(2,\)"),
        ({"groups": 4}, ValueError, "must divide"),
        ({"groups": 2}, ValueError, "x has 6 channels"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": (1, 1, 1)}, ValueError, "each of the 2 spatial axes"),
        ({"padding": -1}, ValueError, "padding must be from 0"),
        ({"padding": "full"}, ValueError, "try valid, same"),
        ({"padding": "same", "stride": 2}, ValueError, "needs a stride of 1"),
        ({"padding": 2**16}, MemoryError, "cannot allocate"),
        ({"dilation": 3}, ValueError, "spatial axis 1, x has size 5 .* spans 7"),
        ({"out": X}, ValueError, "out has shape"),
    ],
)
def test_bad_calls_are_refused(change, error, message):
    with pytest.raises(error, match=message) as caught:
        dnnl.conv(**{"x": X, "weight": WEIGHT} | change)
    assert isinstance(caught.value, dnnl.Error)


@pytest.mark.parametrize(
    ("x", "weight", "groups"), [((2, 400000, 3), (4, 200000, 2), 2), ((1, 1, 800010), (2, 1, 400000), 1)]
)
def test_long_sums_keep_their_digits(library, x, weight, groups):
    y = dnnl.conv(
        np.ones(x, "f4"), np.full(weight, 1 / 400000, "f4"), BIAS[: weight[0]], 1, 0, 2, groups, library=library
    )
    np.testing.assert_allclose(y - BIAS[: weight[0], None], 1, rtol=5e-5)


@pytest.mark.parametrize("shape", [(4, 9, 3, 2), (4, 2, 3, 7)])
@pytest.mark.parametrize("layout", [np.asarray, FORMS["channels-last"]])
def test_stretches_of_a_sum_match_the_loop(monkeypatch, shape, layout):
    monkeypatch.setattr("dnnl_ffi.functional.convolution._LONGEST_SUM", 30)
    monkeypatch.setattr("dnnl_ffi.functional.convolution.stretch_of_sum", lambda terms: 20)
    problem = layout(normal(0, 2, 2 * shape[1], 9, 20)), normal(1, *shape), BIAS[:4], (1, 2), (2, 1), 2, 2
    assert_close(dnnl.conv(*problem), reference(*problem))


@pytest.mark.parametrize("x", [X, X[0]])
def test_channels_may_be_the_last_axis(x):
    expected, last = np.moveaxis(dnnl.conv(x, WEIGHT, BIAS), -3, -1), np.moveaxis(x, -3, -1).copy()
    out = np.empty_like(expected, order="C")
    assert dnnl.conv(last, WEIGHT, BIAS, channels_last=True, out=out) is out
    for y in (out, dnnl.conv(last, WEIGHT, BIAS, channels_last=True)):
        assert y.flags.c_contiguous
        assert_close(y, expected)
