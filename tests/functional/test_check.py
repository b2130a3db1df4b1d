"""The first-call check, against a build whose kernels are spoiled on purpose."""

import functools
import shutil
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi.functional._check.samples import Sample
from tests.forms import normal

X, ROWS, STEPS = normal(0, 3, 16, 20, 24), normal(1, 300, 512), normal(2, 6, 5, 16)
FILTERS, MATRIX = normal(3, 16, 16, 1, 2), normal(4, 24, 40)
GRU, LSTM = (dnnl.RnnWeights(*normal(5, 2, 1, 1, 16, gates, 16) / 4) for gates in (3, 4))


@functools.cache
def linear(library=None):
    return dnnl.Linear(MATRIX.T / 4, activation="tanh", library=library)


# Each call, with its input and the kind of kernel that does its main work.
CALLS = {
    "max_pool": (lambda x, **options: dnnl.max_pool(x, 3, 2, 1, **options), X, "pooling"),
    "avg_pool": (lambda x, **options: dnnl.avg_pool(x, 2, channels_last=True, **options), X, "pooling"),
    "gradient": (lambda x, **options: dnnl.avg_pool_backward(x, X, 3, 1, 1, **options), X, "pooling"),
    "shifted": (lambda x, **options: dnnl.max_pool(x, 3, 1, 0, 2, **options), X, "binary"),
    "transposed": (lambda x, **options: dnnl.max_pool(x[:1, :12], 2, **options), X, "reorder"),
    "sum": (lambda x, **options: dnnl.reduce(x, "sum", 0, **options), ROWS, "matmul"),
    "max": (lambda x, **options: dnnl.reduce(x, "max", 0, **options), ROWS, "pooling"),
    "min": (lambda x, **options: dnnl.reduce(x, "min", 0, **options), ROWS, "binary"),
    "norm": (lambda x, **options: dnnl.reduce(x, "norm_lp_sum", 0, p=3, **options), ROWS, "eltwise"),
    "matmul": (lambda x, **options: dnnl.matmul(x, MATRIX, **options), X, "matmul"),
    "conv": (lambda x, **options: dnnl.conv(x, FILTERS, padding=1, **options), X, "convolution"),
    "Linear": (lambda x, **options: linear(**options)(x), X, "inner_product"),
    "softmax": (lambda x, **options: dnnl.softmax(x, **options), X, "softmax"),
    "layer_norm": (lambda x, **options: dnnl.layer_norm(x, 24, MATRIX[:, 0], **options), X, "layer_normalization"),
    "activation": (lambda x, **options: dnnl.activation(x, "gelu", **options), X, "eltwise"),
    "interpolate": (lambda x, **options: dnnl.interpolate(x, 30, mode="linear", **options), X, "resampling"),
    "attention": (lambda x, **options: dnnl.scaled_dot_product_attention(x, x, x, **options), X, "softmax"),
}
# The build has only one kernel for each of these.
IRREPLACEABLE = {
    "conv_transpose": lambda x, **options: dnnl.conv_transpose(x, FILTERS[:5, :, 0], **options),
    "gru": lambda x, **options: dnnl.gru(x, GRU, **options)[0],
    "augru": lambda x, **options: dnnl.augru(x, np.full((6, 5), 0.25, np.float32), GRU, **options)[0],
    "augru_backward": lambda x, **options: dnnl.augru_backward(x, x, x[..., 0] / 4, GRU, **options).x,
    "lstm": lambda x, **options: dnnl.lstm(x, LSTM, **options)[0],
}
FAULTS = ["scaled", "half", "nan", "idle", "error"]


@pytest.fixture
def spoiled(spoiler, tmp_path, monkeypatch):
    """A build that has no plans yet, and is right until a test sets SPOIL."""
    monkeypatch.setenv("SPOIL", "nothing")
    return dnnl.load(shutil.copy(spoiler, tmp_path))


@pytest.fixture
def spoil(spoiled, build, monkeypatch):
    """Spoil the kernels of one kind that a call would use, and return their names."""

    def spoil(function, x, kind, fault):
        steps = dnnl.explain(wrapped(function), x, library=build("3.2")).steps
        names = {step.implementation for step in steps if step.primitive == kind}
        assert names
        monkeypatch.setenv("SPOIL", fault)
        monkeypatch.setenv("SPOIL_ONLY", "".join(f" {getattr(spoiled.c, f'dnnl_{kind}')}/{name} " for name in names))
        return names

    return spoil


def wrapped(function):
    """`explain` takes only array functions."""
    function.__module__ = dnnl.max_pool.__module__
    return function


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_kernel_is_replaced_with_one_warning(spoiled, spoil, name, fault):
    function, x, kind = CALLS[name]
    expected, wrong = function(x), spoil(function, x, kind, fault)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", dnnl.SlowKernelWarning)
        first = dnnl.explain(function, x, library=spoiled)
        for _ in range(2):
            assert_close(function(x, library=spoiled), expected)
    (warning,) = caught
    assert warning.category is dnnl.DefectWarning and "please report it" in str(warning.message)
    assert any(name in str(warning.message) for name in wrong)
    assert not wrong & {step.implementation for step in first.steps if step.primitive == kind}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", [*CALLS, *IRREPLACEABLE])
def test_without_a_right_kernel_every_call_raises(spoiled, monkeypatch, name, fault):
    function, x = (IRREPLACEABLE[name], STEPS) if name in IRREPLACEABLE else CALLS[name][:2]
    monkeypatch.setenv("SPOIL", fault)
    for _ in range(2):
        with pytest.raises(dnnl.DefectError, match=r"no kernel that computes this rightly.*please report it"):
            function(x, library=spoiled)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scale", [1, 0])
def test_a_wrong_kernel_of_augrus_gradient_is_replaced(spoiled, spoil, fault, scale):
    """Its products add to their results, which a second attempt must not do twice. Zeros must not pass a kernel."""
    function = IRREPLACEABLE["augru_backward"]
    spoil(function, STEPS, "matmul", fault)
    with pytest.warns(dnnl.DefectWarning):
        assert_close(function(scale * STEPS, library=spoiled), function(scale * STEPS))
    assert_close(function(STEPS, library=spoiled), function(STEPS))


@pytest.mark.parametrize("blank", [0, 1, np.nan])
@pytest.mark.parametrize("name", ["max_pool", "sum", "max", "matmul"])
def test_data_that_shows_nothing_does_not_pass_a_wrong_kernel(spoiled, spoil, name, blank):
    function, x, kind = CALLS[name]
    sparse = np.full_like(x, blank)
    sparse[(-1, -3, -3, -3)[-x.ndim :]] = 7  # no sample looks here
    spoil(function, x, kind, "half")
    with pytest.warns(dnnl.DefectWarning):
        assert_close(function(sparse, library=spoiled), function(sparse))
    assert_close(function(x, library=spoiled), function(x))


def test_large_calls_are_checked_until_their_data_shows_something(spoiled, spoil, monkeypatch):
    monkeypatch.setattr("dnnl_ffi.functional._plans.checked._MAX_MADE_UP_BYTES", 0)
    function, x, kind = CALLS["matmul"]
    spoil(function, x, kind, "scaled")
    for _ in range(3):
        assert not function(0 * x, library=spoiled).any()
    with pytest.warns(dnnl.DefectWarning):
        assert_close(function(x, library=spoiled), function(x))


def test_a_search_for_nan_that_finds_nothing_is_replaced(spoiled, spoil):
    function, x, _ = CALLS["max_pool"]
    spoil(function, x, "matmul", "half")
    with pytest.warns(dnnl.DefectWarning):
        function(x, library=spoiled)
    x = x.copy()
    x[-1, -1, -1, -1] = np.nan
    assert np.isnan(function(x, library=spoiled)[-1, -1, -1, -1])


def cancelling(x):
    """Neighbours along every axis nearly cancel, so sums are far smaller than their rounding errors."""
    return (1e6 * (-1.0) ** sum(np.indices(x.shape)) + x / 100).astype(np.float32)


HARD_DATA = {
    "zeros": np.zeros_like,
    "cancelling": cancelling,
    "tiny": lambda x: x * np.float32(1e-40),
    "huge": lambda x: x * np.float32(6e37),
    "nan": lambda x: np.where(x > 1, np.float32("nan"), x),
    "infinities": lambda x: np.where(abs(x) > 1, np.copysign(np.float32("inf"), x), x),
}


@pytest.mark.filterwarnings("error::dnnl_ffi.DefectWarning")
@pytest.mark.parametrize("data", HARD_DATA)
def test_hard_data_raises_no_false_alarm(spoiled, data):
    for function, x, *_ in [*CALLS.values(), *((function, STEPS) for function in IRREPLACEABLE.values())]:
        x = HARD_DATA[data](x)
        np.testing.assert_array_equal(function(x, library=spoiled), function(x, library=spoiled))


@pytest.mark.parametrize("data", [np.copy, np.zeros_like])
@pytest.mark.parametrize("name", [*CALLS, *IRREPLACEABLE])
def test_later_calls_are_not_checked(spoiled, monkeypatch, name, data):
    function, x = (IRREPLACEABLE[name], STEPS) if name in IRREPLACEABLE else CALLS[name][:2]
    checks, check = [], Sample.check
    monkeypatch.setattr(Sample, "check", lambda *arguments: checks.append(1) or check(*arguments))
    function(data(x), library=spoiled)
    assert checks
    checks.clear()
    function(data(x), library=spoiled)
    assert not checks


def test_the_check_can_be_turned_off(spoiled, monkeypatch):
    monkeypatch.setenv("DNNL_FFI_CHECK", "0")
    monkeypatch.setenv("SPOIL", "scaled")
    assert_close(dnnl.matmul(X, MATRIX, library=spoiled), 1.01 * X @ MATRIX)
