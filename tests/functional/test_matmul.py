"""matmul against NumPy's, in float64."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import dnnl_ffi as dnnl
from tests.forms import FORMS, THREAD_COUNTS, WRITABLE_FORMS, assert_threads_agree, normal

A, B = normal(0, 2, 5, 5), normal(1, 2, 5, 5)


def assert_product(result, a, b):
    with np.errstate(invalid="ignore"):
        expected = np.matmul(a.astype(np.float64), b.astype(np.float64))
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, 1e-5, 1e-4)


@settings(max_examples=80)
@given(threads=THREAD_COUNTS, data=st.data())
def test_matches_numpy(library, data, use_threads, threads):
    use_threads(threads)
    batches = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=3)).input_shapes
    rows, inner, columns = (data.draw(st.sampled_from([3, 1, 2, 16, 37, 70])) for _ in range(3))
    arrays = []
    for seed, matrix in enumerate([(rows, inner), (inner, columns)]):
        array = normal(seed, *data.draw(st.sampled_from([batches[seed] + matrix] * 4 + [(inner,)])))
        array.flat[-1] = data.draw(st.sampled_from([1, 1, 1, np.nan, -np.inf]))
        arrays.append(FORMS["transposed"](array) if data.draw(st.booleans()) else array)
    assert_product(dnnl.matmul(*arrays, library=library), *arrays)


@pytest.mark.parametrize(
    "shapes",
    [
        ((0, 3), (3, 2)),
        ((2, 0), (0, 3)),
        ((0,), (0,)),
        ((0, 2, 3), (1, 3, 2)),
        ((3,), (3,)),
        ((2,) * 14, (2,) * 14),
        ((2, 1) * 5 + (2, 3), (1, 2) * 5 + (3, 2)),
    ],
    ids=str,
)
def test_empty_and_extreme_shapes(library, shapes):
    a, b = normal(0, *shapes[0]), normal(1, *shapes[1])
    assert_product(dnnl.matmul(a, b, library=library), a, b)


def test_a_linear_layer_is_one_kernel_with_no_copy(library):
    x, weight = normal(0, 4, 50, 300), normal(1, 200, 300)
    with dnnl.num_threads(2, library=library):
        assert_product(dnnl.matmul(x, weight.T, library=library), x, weight.T)
    (step,) = dnnl.explain(dnnl.matmul, x, weight.T, library=library).steps
    assert step.primitive == "matmul" and "200x300" in step.detail


@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_form(form):
    a, b = FORMS[form](A.copy()), FORMS[form](B.copy())
    for _ in range(2):  # the second run would differ if the first had changed an input
        assert_product(dnnl.matmul(a, b), A, B)


def test_broadcast_views():
    a, b = np.broadcast_to(A[0], A.shape), np.broadcast_to(B[0, 0], B.shape)
    assert_product(dnnl.matmul(a, b), a, b)


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_out_in_any_form(form):
    out = WRITABLE_FORMS[form](np.zeros_like(A))
    assert dnnl.matmul(A, B, out=out) is out
    assert_product(out, A, B)


def test_out_may_be_an_input(library):
    a = A.copy()
    assert_product(dnnl.matmul(a, a, out=a, library=library), A, A)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_accumulate_in_f32(library, dtype):
    ones = np.ones(4096, dtype)
    same, mixed = dnnl.matmul(ones, ones, library=library), dnnl.matmul(ones, ones.astype("f4"), library=library)
    assert (same.dtype, float(same), mixed.dtype, float(mixed)) == (dtype, 4096, np.float32, 4096)


def test_threads_share_a_plan(library):
    assert_threads_agree(lambda seed: dnnl.matmul(normal(seed, 90, 70), normal(0, 70, 80), library=library), [1, 2, 3])


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (A, np.float32(2), ValueError, "b is a scalar"),
        (A, B[:, :4], ValueError, "has 5 columns, but b .* has 4 rows"),
        (A, normal(0, 3, 5, 5), ValueError, "do not broadcast"),
        (normal(0, *(2, 1) * 6, 1, 1), normal(0, *(1, 2) * 6, 1, 1), ValueError, "np.broadcast_to"),
        (A.astype(np.int32), B, TypeError, r"a.astype\(np.float32\)"),
        (A, B.astype(np.float64), TypeError, r"b.astype\(np.float32\)"),
        (np.broadcast_to(A[0, 0], (10**13, 5)), B, MemoryError, "cannot allocate"),
    ],
)
def test_bad_calls_are_refused(a, b, error, message):
    with pytest.raises(error, match=message) as caught:
        dnnl.matmul(a, b)
    assert isinstance(caught.value, dnnl.Error)


@pytest.mark.parametrize("threads", [1, 4, 7])
@pytest.mark.parametrize(("batch", "rows", "inner", "columns"), [(2, 4, 2048, 4), (2, 5, 40000, 16), (3, 1, 17001, 33)])
def test_long_inner_axes_with_more_threads_than_batches(library, use_threads, threads, batch, rows, inner, columns):
    use_threads(threads)
    a, b = (2 * normal(0, batch, inner, rows)).round().swapaxes(1, 2), (2 * normal(1, batch, inner, columns)).round()
    for left in (a, a.copy()):  # sums of small whole numbers are exact in any order
        np.testing.assert_array_equal(dnnl.matmul(left, b, library=library), np.einsum("bmk,bkn->bmn", a, b))


@pytest.mark.parametrize("columns", [1, 4, 64])
def test_a_million_equal_terms_add_up(library, columns):
    terms = 10**6 if columns < 64 else 10**5
    product = dnnl.matmul(np.full(terms, 1 / terms, "f4"), np.ones((terms, columns), "f4"), library=library)
    np.testing.assert_allclose(product, 1, rtol=5e-5)
