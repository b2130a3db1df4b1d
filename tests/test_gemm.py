"""The three GEMM functions, against NumPy in float64."""

import itertools

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi.defects._int8 import WITHOUT_VNNI
from tests.processes import python

VIEWS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "block": lambda x: np.pad(x, 3)[3:-3, 3:-3],
    "transposed block": lambda x: np.pad(x.T, 3).copy()[3:-3, 3:-3].T,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "gaps": lambda x: x.repeat(2, 1)[:, ::2],
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
ONES = np.ones((3, 3), np.float32)


@pytest.mark.parametrize("shape", [(5, 7, 3), (1, 40, 100), (33, 1, 17), (20, 20, 1), (64, 48, 300)], ids=str)
def test_sgemm_takes_every_layout(library, shape):
    m, n, k = shape
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, dims).astype(np.float32) for dims in ((m, k), (k, n), (m, n)))
    for view_a, view_b in itertools.product(VIEWS.values(), repeat=2):
        whole = np.pad(c, 2, constant_values=77)
        block = whole[2:-2, 2:-2]
        assert np.shares_memory(dnnl.sgemm(view_a(a), view_b(b), block, alpha=0.5, beta=2, library=library), block)
        np.testing.assert_array_equal(whole, np.pad(0.5 * a.astype(float) @ b + 2 * c, 2, constant_values=77))


@pytest.mark.parametrize("beta", [0, 1, 0.25])
@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product((False, True), repeat=2)))
def test_sgemm_is_a_matmul_with_a_scale_and_a_sum(library, transpose_a, transpose_b, beta):
    rng = np.random.default_rng(1)
    a, b, c = (rng.uniform(-1, 1, dims).astype(np.float32) for dims in ((20, 30), (30, 10), (20, 10)))
    a, b = (np.asfortranarray(x) if flip else x for x, flip in ((a, transpose_a), (b, transpose_b)))
    steps = [dnnl.post_ops.Eltwise("linear", alpha=1.5, beta=0), dnnl.post_ops.Sum(beta)]
    src, weights = (dnnl.MemoryDesc.from_array(x, library=library) for x in (a, b))
    matmul = dnnl.Primitive(dnnl.ops.Matmul(src=src, weights=weights), dnnl.Attributes(post_ops=steps))
    expected = 1.5 * a.astype(float) @ b + beta * c
    np.testing.assert_allclose(matmul(src=a, weights=b, dst=c)["dst"], expected, atol=1e-5)
    np.testing.assert_allclose(dnnl.sgemm(a, b, c, alpha=1.5, beta=beta, library=library), expected, atol=1e-5)


@pytest.mark.parametrize(("function", "dtype"), [(dnnl.gemm_u8s8s32, np.uint8), (dnnl.gemm_s8s8s32, np.int8)])
@pytest.mark.parametrize("shape", [(6, 6, 9), (1, 40, 100), (33, 1, 17), (64, 48, 130)], ids=str)
def test_integer_products_are_exact_with_every_offset(library, function, dtype, shape):
    m, n, k = shape
    rng = np.random.default_rng(2)
    a, b = rng.integers(0, 256, (m, k)).astype(dtype), rng.integers(-64, 64, (k, n), np.int8)
    c, row, column = (rng.integers(-99, 99, dims, np.int32) for dims in ((m, n), (n,), (m, 1)))
    for co, view, (ao, bo) in itertools.product((7, row, row[None], column), VIEWS.values(), ((0, 0), (100, -3))):
        got = function(view(a), view(b), c.copy(), beta=1, ao=ao, bo=bo, co=co, library=library)
        np.testing.assert_array_equal(got, (a.astype(int) - ao) @ (b.astype(int) - bo) + c + co)


def test_sums_that_saturate_come_with_a_warning(library):
    a, b = np.full((8, 2), 255, np.uint8), np.full((2, 8), 127, np.int8)
    if library.isa in WITHOUT_VNNI:
        with pytest.warns(dnnl.DefectWarning, match="Keep b from -64 to 63"):
            dnnl.gemm_u8s8s32(a, b, library=library)
    else:
        assert (dnnl.gemm_u8s8s32(a, b, library=library) == 2 * 255 * 127).all()


def test_c_may_be_an_input_or_hold_nan_or_be_empty(library):
    a = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 5
    expected = a @ a
    np.testing.assert_array_equal(dnnl.sgemm(a, a, np.full_like(a, np.nan), library=library), expected)
    assert dnnl.sgemm(a[:0], a, library=library).shape == (0, 64)
    np.testing.assert_array_equal(dnnl.sgemm(a, a, a, library=library), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dnnl.sgemm(ONES.astype(float), ONES), r"a is float64: convert it with a.astype\(np.float32\)"),
        (lambda: dnnl.sgemm(ONES, ONES[:2]), r"\(M, K\) and \(K, N\), not \(3, 3\) and \(2, 3\)"),
        (lambda: dnnl.sgemm(ONES[0], ONES), "must have shapes"),
        (lambda: dnnl.sgemm(ONES[:, :0], ONES[:0]), "K from 1"),
        (lambda: dnnl.sgemm(ONES, ONES, ONES[:2].copy()), "c has shape"),
        (lambda: dnnl.sgemm(ONES, ONES, ONES.copy().T), "contiguous rows"),
        (lambda: dnnl.sgemm(ONES, ONES, np.broadcast_to(ONES, (3, 3))), "c must be writable"),
        (lambda: dnnl.sgemm(ONES, ONES, beta=1), "c, which is missing"),
        (lambda: dnnl.gemm_u8s8s32(ONES.astype("i1"), ONES.astype("i1")), "a is int8"),
        (lambda: dnnl.gemm_u8s8s32(ONES.astype("u1"), ONES.astype("i1"), ao=-1), "ao must be from 0 to 255"),
        (lambda: dnnl.gemm_s8s8s32(ONES.astype("i1"), ONES.astype("i1"), co=np.int32([1, 2])), "co has shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(dnnl.Error, match=message):
        call()


@pytest.mark.parametrize(
    "variables",
    [{}, {"OMP_THREAD_LIMIT": 3, "OMP_NUM_THREADS": 8}, {"OMP_DYNAMIC": "true", "OMP_NUM_THREADS": 16}],
    ids=str,
)
def test_it_is_right_under_signals_and_openmp_limits(library, variables):
    code = """
        import signal
        import numpy as np
        import dnnl_ffi as dnnl

        a, received = np.ones((64, 2048), np.float32), []
        signal.signal(signal.SIGALRM, lambda *_: received.append(1))
        signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
        while len(received) < 40:
            assert (dnnl.sgemm(a, a.T) == 2048).all()
            assert (dnnl.gemm_u8s8s32(a.astype("u1"), a.T.astype("i1")) == 2048).all()
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    python(code, DNNL_FFI_LIBRARY=library.path, OMP_WAIT_POLICY="passive", **variables)
