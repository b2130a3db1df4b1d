"""Pooling against PyTorch, and against a float64 loop for what PyTorch does not take."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans.pooling import long_windows, pooler
from dnnl_ffi.functional._plans.tuning import Tuning
from tests.forms import THREAD_COUNTS, normal

NAN, INF, LOWEST = np.nan, np.inf, np.finfo(np.float32).min


def row(values, dtype=np.float32):
    return np.array([[values]], dtype)


def loop_pool(x, kind, kernel, stride, padding, dilation, ceil_mode, grad=None):
    """PyTorch's rules, window by window: the values, a maximum's indices, and the gradient."""
    windows = []
    for size, k, s, (before, after), d in zip(x.shape[2:], kernel, stride, padding, dilation, strict=True):
        count = (size + before + after - (k - 1) * d - 1 + (s - 1) * ceil_mode) // s + 1
        count -= ceil_mode and (count - 1) * s >= size + before
        taps = [[o * s - before + j * d for j in range(k)] for o in range(count)]
        windows.append([([t for t in w if 0 <= t < size], sum(t < size + after for t in w)) for w in taps])
    if not all(axis and all(real for real, _ in axis) for axis in windows):
        return None
    shape = (*x.shape[:2], *map(len, windows))
    y, indices, dx = np.zeros(shape), np.zeros(shape, np.int64), np.zeros((*x.shape[:2], x[0, 0].size))
    flat, (n, c) = x.reshape(dx.shape).astype(np.float64), np.indices(x.shape[:2])
    for position in np.ndindex(shape[2:]):
        real, counted = zip(*(axis[o] for axis, o in zip(windows, position, strict=True)), strict=True)
        places = np.array([np.ravel_multi_index(tap, x.shape[2:]) for tap in itertools.product(*real)])
        values, here = flat[:, :, places], (..., *position)
        g = 0 if grad is None else grad(shape)[here]
        if kind == "max":
            last_nan = len(places) - 1 - np.isnan(values)[..., ::-1].argmax(-1)
            indices[here] = places[np.where(np.isnan(values).any(-1), last_nan, values.argmax(-1))]
            y[here] = values.max(-1)
            dx[n, c, indices[here]] += g
        else:
            divisor = np.prod(counted) if kind == "include" else len(places)
            y[here] = values.sum(-1) / divisor
            dx[:, :, places] += np.asarray(g)[..., None] / divisor
    return y, indices, dx.reshape(x.shape)


def gradient(shape):
    return (np.arange(np.prod(shape), dtype=np.float32) % 7 - 3).reshape(shape)


def to_channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@st.composite
def problems(draw, like_torch=False):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank = int(rng.integers(1, 4))
    kernel, stride = rng.integers(1, 5, (2, rank)).tolist()
    dilation = rng.choice([1, 1, 2, 3], rank).tolist() if draw(st.booleans()) else [1] * rank
    if like_torch:
        padding = [(p, p) for p in (int(rng.integers(0, k // 2 + 1)) for k in kernel)]
    else:
        padding = [tuple(rng.integers(0, (k - 1) * d + 1, 2).tolist()) for k, d in zip(kernel, dilation, strict=True)]
    sizes = rng.integers(1, [None, 200, 14, 7][rank], rank)
    sizes[0] *= rng.choice([1, 1, 7]) if rank > 1 else 1
    x = rng.integers(-9, 10, (rng.integers(1, 3), rng.choice([1, 2, 3, 8, 19]), *sizes)).astype(np.float32)
    if draw(st.booleans()):
        x = to_channels_last(x)
    return x, {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}, draw(st.booleans()), rng


def spoil(x, rng):
    for value in rng.permutation([NAN, INF, -INF, LOWEST])[: rng.integers(0, 4)]:
        x[rng.random(x.shape) < rng.choice([0.01, 0.3, 0.9])] = value


@pytest.fixture(params=["whole", "tiled", "shifted"])
def tiling(request, monkeypatch):
    """Small arrays cut as large ones are, so that every seam is crossed."""
    if request.param == "shifted":
        monkeypatch.setattr(Tuning, "shifted_taps", 0)
    if request.param != "whole":
        monkeypatch.setattr(Tuning, "index_elements", 50)
        monkeypatch.setattr(Tuning, "staged_bytes", 16384)
        monkeypatch.setattr(Tuning, "smallest_strip_bytes", 256)
        monkeypatch.setattr(Tuning, "direct_bytes", 2048)
        monkeypatch.setattr(Tuning, "probed_bytes", 1024)
        monkeypatch.setattr(Tuning, "unstaged_taps", 0)
        monkeypatch.setattr(Tuning, "serial_elements", 0)
    pooler._cached_pooler.cache_clear()
    yield
    pooler._cached_pooler.cache_clear()


@settings(max_examples=40)
@given(
    threads=THREAD_COUNTS,
    problem=problems(),
    dtype=st.sampled_from([np.float32, np.float32, np.int8, np.uint8, np.int32, np.float16]),
)
def test_max_pool_matches_the_loop(library, tiling, problem, dtype, use_threads, threads):
    use_threads(threads)
    x, window, ceil_mode, rng = problem
    x = (x * 13).astype(np.int32).astype(dtype)
    if dtype is np.float32:
        spoil(x, rng)
    expected = loop_pool(x, "max", **window, ceil_mode=ceil_mode, grad=gradient)
    options = {"ceil_mode": ceil_mode, "library": library}
    if expected is None:
        with pytest.raises(dnnl.ArgumentError, match="spatial axis"):
            dnnl.max_pool(x, *window.values(), **options)
        return
    y, indices = dnnl.max_pool(x, *window.values(), return_indices=True, **options)
    assert (y.dtype, indices.dtype) == (dtype, np.int64)
    np.testing.assert_array_equal(y, expected[0])
    np.testing.assert_array_equal(indices, expected[1])
    np.testing.assert_array_equal(dnnl.max_pool(x, *window.values(), **options), expected[0])
    if x.dtype.kind == "f":
        dx = dnnl.max_pool_backward(gradient(y.shape), x, *window.values(), **options)
        np.testing.assert_array_equal(dx, expected[2])


@settings(max_examples=40)
@given(
    problem=problems(),
    include=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float32, np.int8, np.uint8, np.int32]),
)
def test_avg_pool_matches_the_loop(library, tiling, problem, include, dtype):
    x, window, ceil_mode, _ = problem
    x = (x * 13).astype(np.int32).astype(dtype)
    expected = loop_pool(x, "include" if include else "exclude", **window, ceil_mode=ceil_mode, grad=gradient)
    assume(expected is not None)
    options = {"ceil_mode": ceil_mode, "count_include_pad": include, "library": library}
    y = dnnl.avg_pool(x, *window.values(), **options)
    assert y.dtype == dtype
    if dtype is not np.float32:
        np.testing.assert_array_equal(y, np.rint(expected[0]))
        return
    np.testing.assert_allclose(y, expected[0], rtol=2e-7)  # the sums are exact, so only the division rounds
    dx = dnnl.avg_pool_backward(gradient(y.shape), x, *window.values(), **options)
    np.testing.assert_allclose(dx, expected[2], atol=5e-6)  # up to 64 rounded shares of at most 3


@settings(max_examples=40)
@given(threads=THREAD_COUNTS, problem=problems(like_torch=True), kind=st.sampled_from(["max", "include", "exclude"]))
def test_matches_pytorch(library, torch, problem, kind, use_threads, threads):
    use_threads(threads)
    x, window, ceil_mode, rng = problem
    kernel, stride, padding, dilation = window.values()
    arguments, options = [kernel, stride, [before for before, _ in padding]], {"ceil_mode": ceil_mode}
    assume(
        loop_pool(x[:1, :1], kind, kernel, stride, padding, dilation if kind == "max" else [1] * len(kernel), ceil_mode)
    )
    if kind == "max":
        spoil(x, rng)
        arguments.append(dilation)
    else:
        assume(x.ndim < 5 or all(np.greater_equal(x.shape[2:], kernel)))  # avg_pool3d refuses the others
        x[rng.random(x.shape) < 0.01] = rng.choice([NAN, INF, -INF])
        options["count_include_pad"] = kind == "include"
    name = "max_pool" if kind == "max" else "avg_pool"
    tensor = torch.tensor(np.ascontiguousarray(x), requires_grad=True)
    indexed = {"return_indices": True} if kind == "max" else {}
    theirs = getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")(tensor, *arguments, **options, **indexed)
    ours = getattr(dnnl, name)(x, *arguments, **options, **indexed, library=library)
    if indexed:
        np.testing.assert_array_equal(ours[1], theirs[1])
        ours, theirs = ours[0], theirs[0]
    np.testing.assert_allclose(ours, theirs.detach(), rtol=2e-7)
    theirs.backward(torch.tensor(gradient(ours.shape)))
    dx = getattr(dnnl, f"{name}_backward")(gradient(ours.shape), x, *arguments, **options, library=library)
    np.testing.assert_allclose(dx, tensor.grad, atol=5e-6)


def test_known_edges(library):
    def pool(function, *arguments, **options):
        return function(*arguments, **options, library=library).ravel()

    square = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    assert pool(dnnl.avg_pool, square, 3, 2, ceil_mode=True).tolist() == [6, 7.5, 12, 13.5]
    np.testing.assert_array_equal(pool(dnnl.max_pool, row([NAN, 1, 2, NAN, 3, 4]), 2), [NAN, NAN, 4])
    assert pool(dnnl.max_pool, row([-INF] * 4), 2).tolist() == [-INF, -INF]
    assert pool(dnnl.avg_pool, row([0, 1, 1, 2, 2, 3, -1, -2], np.int8), 2).tolist() == [0, 2, 2, -2]
    with pytest.raises(dnnl.ArgumentError, match="some windows hold only padding"):
        pool(dnnl.max_pool, square[:, :, :2, :2], 2, 1, 2)
    with pytest.raises(dnnl.ArgumentError, match=r"spatial axis 0 of x has size 1 .* spans 64"):
        pool(dnnl.max_pool, np.zeros((1, 64, 1, 64), np.float32), (64, 1))


def test_integers_that_f32_would_round_are_refused(library):
    out = np.full((1, 1, 2), 7, np.int32)
    with pytest.raises(dnnl.UnimplementedError, match=r"2\*\*24"):
        dnnl.max_pool(row([2**24 + 1, 0, 0, 0], np.int32), 2, out=out, library=library)
    with pytest.raises(dnnl.UnimplementedError, match=r"2\*\*23"):
        dnnl.avg_pool(row([2**30] * 4, np.int32), 2, out=out, library=library)
    assert out.tolist() == [[[7, 7]]]
    assert dnnl.avg_pool(row([2**30] * 2, np.int32), 2, library=library).item() == 2**30  # one window: a reduction
    assert dnnl.avg_pool(np.full((1, 1, 300, 300), 255, np.uint8), 300, library=library).item() == 255


@pytest.mark.parametrize("channels_last", [False, True])
def test_windows_of_more_than_255_taps_have_indices(library, channels_last):
    x = np.random.default_rng(0).random((1, 3, 33, 33), np.float32)
    x = to_channels_last(x) if channels_last else x
    for kernel in [(15, 17), (16, 16), (17, 17)]:
        expected = loop_pool(x, "max", kernel, (16, 16), [(0, 0)] * 2, (1, 1), False)[1]
        np.testing.assert_array_equal(dnnl.max_pool(x, kernel, 16, return_indices=True, library=library)[1], expected)


def test_the_result_keeps_the_memory_order():
    image = np.random.default_rng(0).random((2, 6, 6, 3), np.float32)
    view, last = dnnl.max_pool(image.transpose(0, 3, 1, 2), 2), dnnl.max_pool(image, 2, channels_last=True)
    assert view.transpose(0, 2, 3, 1).flags.c_contiguous
    assert last.flags.c_contiguous
    np.testing.assert_array_equal(view.transpose(0, 2, 3, 1), last)
    np.testing.assert_array_equal(last, image.reshape(2, 3, 2, 3, 2, 3).max((2, 4)))


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4)])
@pytest.mark.parametrize("kernel", [2, 4])
def test_no_images_or_no_channels_give_an_empty_result(shape, kernel):
    x, pooled = np.zeros(shape, np.float32), (*shape[:2], 4 // kernel)
    assert [part.shape for part in dnnl.max_pool(x, kernel, return_indices=True)] == [pooled] * 2
    assert dnnl.avg_pool(x, kernel).shape == pooled
    assert dnnl.max_pool_backward(np.zeros(pooled, np.float32), x, kernel).shape == shape


@pytest.mark.parametrize("dilation", [1, 2])
def test_large_plain_arrays_get_the_best_kernel_that_the_build_has(library, dilation):
    x = np.random.default_rng(0).random((2, 32, 60, 60), np.float32)
    src = dnnl.MemoryDesc(x.shape, "f32", "nhwc", library=library)
    best = dnnl.PrimitiveDesc(dnnl.ops.PoolingForward(algorithm="max", src=src, kernel=3, strides=2)).implementation
    plan = dnnl.explain(dnnl.max_pool, x, 3, 2, 1, dilation, library=library)
    kernels = [step.implementation for step in plan.steps if step.primitive == "pooling"]
    assert kernels
    assert all(("jit" in name) == ("jit" in best) and "ref" not in name for name in kernels)
    assert "numpy" not in [step.implementation for step in plan.steps]


@pytest.mark.parametrize(
    ("shape", "window", "arrange"),
    [
        ((3, 320, 41, 37), (3, 2, 1), to_channels_last),  # strips of channels, as one more axis
        ((3, 264, 1001), (3, 1, 1), to_channels_last),
        ((5, 2064, 7, 7), (7, 7, 0), to_channels_last),
        ((2, 37, 61, 59), (3, 2, 1), np.asarray),  # a last block of planes that overlaps the one before
        ((1, 2, 1201, 1103), (3, 2, 1, 3), np.asarray),  # shifted copies, in bands
        ((1, 3, 701, 503), (3, 1, 1), to_channels_last),
        ((1, 2, 1_200_007), (5, 1, 2), np.asarray),
    ],
)
def test_plans_for_large_arrays_match_pytorch(library, torch, shape, window, arrange):
    x = arrange(np.random.default_rng(0).integers(-999, 999, shape).astype(np.float32))
    x.flat[::100_003] = NAN
    tensor, pools = torch.from_numpy(x), torch.nn.functional
    y, indices = getattr(pools, f"max_pool{x.ndim - 2}d")(tensor, *window, return_indices=True)
    np.testing.assert_array_equal(dnnl.max_pool(x, *window, library=library), y)
    np.testing.assert_array_equal(dnnl.max_pool(x, *window, return_indices=True, library=library)[1], indices)
    means = getattr(pools, f"avg_pool{x.ndim - 2}d")(tensor, *window[:3])
    np.testing.assert_allclose(dnnl.avg_pool(x, *window[:3], library=library), means, rtol=3e-7)


def test_a_window_of_a_million_keeps_its_digits(library):
    y = dnnl.avg_pool(np.full((1, 2, 2 * 10**6), 0.1, np.float32), 10**6, library=library)
    np.testing.assert_allclose(y, np.full((1, 2, 2), 0.1), rtol=5e-5)


@settings(max_examples=25)
@given(problem=problems(), include=st.booleans(), channels_last=st.booleans())
def test_stretches_of_a_window_give_the_same_average(problem, include, channels_last):
    x, window, ceil_mode, _ = problem
    options = {"ceil_mode": ceil_mode, "count_include_pad": include, "channels_last": channels_last}
    assume(loop_pool(x, "max", **window, ceil_mode=ceil_mode, grad=gradient))
    x = np.moveaxis(x, 1, -1) if channels_last else x
    expected = dnnl.avg_pool(x, *window.values(), **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pooler, "_cached_pooler", pooler.Pooler)
        for module in (pooler, long_windows):
            patch.setattr(module, "stretch_of_sum", lambda terms: min(terms, 3))
        np.testing.assert_allclose(dnnl.avg_pool(x, *window.values(), **options), expected, atol=1e-5, strict=True)


def test_indices_of_long_dilated_rows(library):
    x = normal(0, 8, 64, 4096)
    y, indices = dnnl.max_pool(x, 3, 1, 2, 2, return_indices=True, library=library)
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2)], constant_values=-np.inf)
    np.testing.assert_array_equal(y, np.max([padded[..., start : start + 4096] for start in (0, 2, 4)], axis=0))
    np.testing.assert_array_equal(np.take_along_axis(x, indices, 2), y)


def test_named_padding():
    x = normal(0, 1, 2, 7, 8)
    np.testing.assert_array_equal(dnnl.max_pool(x, 3, 2, "same"), dnnl.max_pool(x, 3, 2, [(1, 1), (0, 1)]))
    np.testing.assert_array_equal(dnnl.avg_pool(x, 2, 1, "same", 3), dnnl.avg_pool(x, 2, 1, [(1, 2)], 3))
    np.testing.assert_array_equal(dnnl.max_pool(x, 3, 2, "valid"), dnnl.max_pool(x, 3, 2))
    with pytest.raises(dnnl.ArgumentError, match="try valid, same"):
        dnnl.max_pool(x, 3, padding="full")
