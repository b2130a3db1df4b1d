"""`reduce` against NumPy in float64 and int64."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans.reduction import plan, reducer
from dnnl_ffi.functional._plans.tuning import Tuning
from tests.forms import THREAD_COUNTS

NAN, INF = np.nan, np.inf
NUMPY = {"max": np.max, "min": np.min, "sum": np.sum, "mul": np.prod, "mean": np.mean}
NORMS = ["norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum"]


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = []
    for _ in range(rng.integers(0, 6)):
        size = int(rng.choice([1, 2, 3, 7, 16, 33, 64, 131, 300, 1031, 2048, 4099]))
        shape.append(size if size * np.prod(shape) < 150_000 else 1)
    axes = tuple(
        int(axis) - len(shape) * int(rng.integers(2)) for axis in rng.permutation(len(shape)) if rng.random() < 0.6
    )
    order = rng.permutation(len(shape)) if draw(st.booleans()) else np.arange(len(shape))

    def arrange(values):
        return np.asarray(values).transpose(order).copy().transpose(np.argsort(order))

    return rng, tuple(shape), draw(st.sampled_from([axes, axes, axes, None])), arrange


@pytest.fixture(params=["whole", "pieces"])
def piecing(request, monkeypatch):
    """Small arrays cut as large ones are, so that every seam is crossed."""
    if request.param == "pieces":
        monkeypatch.setattr(Tuning, "staged_bytes", 1 << 14)
        monkeypatch.setattr(Tuning, "direct_bytes", 1 << 16)
        monkeypatch.setattr(Tuning, "probed_bytes", 1 << 13)
        monkeypatch.setattr(Tuning, "large_slice", 1 << 11)
        monkeypatch.setattr(plan, "_EXACT_COUNT", 1000)
    reducer._cached_reducer.cache_clear()
    yield
    reducer._cached_reducer.cache_clear()


@settings(max_examples=80)
@given(
    threads=THREAD_COUNTS,
    problem=problems(),
    op=st.sampled_from(list(NUMPY)),
    keepdims=st.booleans(),
    special=st.booleans(),
)
def test_floats_match_numpy(library, piecing, problem, op, keepdims, special, use_threads, threads):
    use_threads(threads)
    rng, shape, axes, arrange = problem
    # Sums and products of these are exact in any order.
    values = (
        rng.choice([-1, 1, 2, 0.5], shape, p=[0.499, 0.499, 0.001, 0.001])
        if op == "mul"
        else rng.integers(-99, 99, shape)
    )
    x = arrange(np.asarray(values, np.float32))
    for value in rng.permutation([NAN, INF, -INF])[: special * rng.integers(1, 3)]:
        x[np.asarray(rng.random(shape) < rng.choice([0.001, 0.9]))] = value
    with np.errstate(invalid="ignore"):
        expected = NUMPY[op](x.astype(np.float64), axes, keepdims=keepdims)
    got = dnnl.reduce(x, op, axes, keepdims=keepdims, library=library)
    np.testing.assert_array_equal(got, np.asarray(expected, np.float32), strict=True)


@settings(max_examples=40)
@given(
    problem=problems(),
    op=st.sampled_from(NORMS),
    p=st.sampled_from([0.5, 1, 2, 2, 3, INF]),
    eps=st.sampled_from([0, 9]),
)
def test_norms_match_their_formulas(library, piecing, problem, op, p, eps):
    rng, shape, axes, arrange = problem
    x = arrange(np.asarray(rng.standard_normal(shape), np.float32))
    x[np.asarray(rng.random(shape) < 0.001)] = rng.choice([NAN, INF, -INF, 0])
    if p == INF and "power_p" in op:
        with pytest.raises(dnnl.ArgumentError, match="p must be"):
            dnnl.reduce(x, op, axes, p=p, library=library)
        return
    size = np.abs(x.astype(np.float64))
    total = size.max(axes) if p == INF else (size**p).sum(axes)
    total = np.maximum(total, eps) if op.endswith("max") else total + eps
    expected = total if "power_p" in op or p == INF else total ** (1 / p)
    np.testing.assert_allclose(dnnl.reduce(x, op, axes, p=p, eps=eps, library=library), expected, rtol=1e-5)


@settings(max_examples=60)
@given(problem=problems(), op=st.sampled_from(list(NUMPY)), dtype=st.sampled_from([np.int8, np.uint8, np.int32]))
def test_integers_are_exact_or_refused(library, piecing, problem, op, dtype):
    rng, shape, axes, arrange = problem
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if rng.random() < 0.7 else (0, 3)
    x = arrange(np.asarray(rng.integers(low, high, shape, endpoint=True), dtype))
    expected = np.asarray(NUMPY[op](x, axes))
    with np.errstate(all="ignore"):
        largest = np.abs(np.nan_to_num(NUMPY[op](x.astype(np.float64), axes))).max()
    if op in ("max", "min", "mul") and largest >= 2**24:
        with pytest.raises(dnnl.UnimplementedError, match=r"2\*\*24"):
            dnnl.reduce(x, op, axes, library=library)
    else:
        np.testing.assert_array_equal(dnnl.reduce(x, op, axes, library=library), expected, strict=True)


def test_known_edges(library):
    def reduce(values, *arguments, dtype=np.float32):
        return dnnl.reduce(np.asarray(values, dtype), *arguments, library=library)

    np.testing.assert_array_equal(reduce([[NAN, 1, 2], [-INF] * 3], "max", 1), [NAN, -INF])
    column = np.array([[-3], [4]], np.float32)
    assert reduce(column, "sum", 1).tolist() == [-3, 4]
    assert not np.shares_memory(reduce(column, "sum", 1), column)
    assert reduce(column, "norm_lp_sum", 1).tolist() == [3, 4]
    assert reduce(np.ones((20_000_000, 2), np.float32), "mean", 0).tolist() == [1, 1]
    assert reduce(np.ones(65_520), "mean", dtype=np.float16) == 1
    assert reduce(np.full((8_421_505, 2), 255, np.uint8), "mean", 0, dtype=np.uint8).tolist() == [255, 255]
    assert reduce([1e-45, 0, 1e-45], "sum") == np.float32(1e-45) * 2


@pytest.fixture(scope="module")
def tenths():
    """Equal values, whose rounding errors all point one way."""
    return np.full(100_000_000, 0.1, np.float32)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((10**8,), 0), ((33_333_331, 3), 0), ((97, 1_030_927), 1), ((390_001, 256), 0), ((9973, 10, 997), (0, 2))],
)
def test_sums_of_a_hundred_million_stay_accurate(library, tenths, shape, axis):
    x = tenths[: np.prod(shape)].reshape(shape)
    total = dnnl.reduce(x, "sum", axis, library=library)
    np.testing.assert_allclose(total, float(tenths[0]) * x.size / total.size, rtol=1e-5)
    squares = dnnl.reduce(x, "norm_lp_power_p_sum", axis, library=library)
    np.testing.assert_allclose(squares, float(tenths[0]) ** 2 * x.size / total.size, rtol=1e-5)


@pytest.mark.parametrize("op", [*NUMPY, "norm_lp_sum"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_empty_arrays(op, dtype):
    x = np.zeros((0, 3), dtype)
    assert dnnl.reduce(x, op, 1).shape == (0,)
    if op in ("max", "min"):
        with pytest.raises(dnnl.ArgumentError, match="empty axis"):
            dnnl.reduce(x, op, 0)
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = NUMPY.get(op, np.linalg.norm)(x, axis=0)
    np.testing.assert_array_equal(dnnl.reduce(x, op, 0), expected)


@pytest.mark.parametrize("op", [*NUMPY, "norm_lp_sum"])
@pytest.mark.parametrize("axis", [0, 1, (0, 2)])
def test_no_reference_reduction_is_used(library, op, axis):
    plan = dnnl.explain(dnnl.reduce, np.ones((64, 300, 49), np.float32), op, axis, library=library)
    assert not [step for step in plan.steps if step.primitive == "reduction" and "ref" in step.implementation]
    assert [step for step in plan.steps if step.implementation != "numpy"]


def test_prod_is_mul():
    assert dnnl.reduce(np.float32([2, 3, 4]), "prod") == 24
