"""`Linear`, against float64 arithmetic and the errors that the manual states."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans.linear.plan import row_pieces
from dnnl_ffi.functional.activation import ACTIVATIONS
from tests.forms import FORMS, normal
from tests.processes import python

pytestmark = pytest.mark.filterwarnings("error::dnnl_ffi.SlowKernelWarning", "error::dnnl_ffi.DefectWarning")

# The root mean square error for normal data, as a share of the result's. int8 has 7-bit weights without VNNI.
ERRORS = {"f32": 1e-6, "bf16": 0.003, "int8": 0.017, "w8": 0.006, "w4": 0.11}
WEIGHT, BIAS, X = normal(0, 70, 96) / 8, normal(1, 70), normal(2, 600, 96)


@pytest.fixture(params=ERRORS)
def precision(request):
    return request.param


@pytest.fixture
def make(library, precision):
    def make(weight=WEIGHT, bias=BIAS, **options):
        try:
            return dnnl.Linear(weight, bias, precision=precision, library=library, **options)
        except dnnl.UnimplementedError as error:
            assert precision != "f32"
            assert "use" in str(error).lower()
            pytest.skip(str(error)[:90])

    return make


def error(got, expected):
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected)


def test_any_number_of_rows_is_within_the_stated_error(make, precision, use_threads):
    layer, expected = make(), X.astype(float) @ WEIGHT.T + BIAS
    for threads, rows in [(1, 1), (2, 7), (3, 25), (2, 127), (16, 600)]:
        use_threads(threads)
        y = layer(X[:rows])
        assert (y.shape, y.dtype) == ((rows, 70), np.float32)
        assert error(y, expected[:rows]) < ERRORS[precision] * (1.3 if rows == 1 else 1)
    assert np.array_equal(layer(X[0]), layer(X[:1])[0])
    assert layer(X[:0]).shape == (0, 70)


def test_a_few_plans_cover_every_length():
    counts = set()
    for rows in range(1, 3000):
        covered = np.zeros(rows, int)
        for start, count in row_pieces(rows, 700):
            assert 0 <= start <= rows - count
            covered[start : start + count] += 1
            counts.add(count)
        assert covered.min() == 1
        assert covered.sum() <= 1.15 * rows
    assert counts == {*range(1, 9), 16, 32, 64, 128, 256, 512}


@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_activations_are_fused_and_keep_nan(make, library, precision):
    x = X[:16].copy()
    x[3, 5], x[7, 0], x[9] = np.nan, np.inf, 0
    plain = make()(x)
    assert np.isnan(plain[3]).all()
    assert not np.isfinite(plain[7]).any()
    assert np.array_equal(plain[9], BIAS)
    for name in ACTIVATIONS:
        layer, expected = make(activation=name), dnnl.activation(plain, name, library=library)
        np.testing.assert_allclose(layer(x[8:]), expected[8:], atol=2e-5, err_msg=name)
        if name in ("relu", "gelu"):
            np.testing.assert_allclose(layer(x), expected, atol=2e-5)
            steps = dnnl.explain(layer, x[8:]).steps
            assert not [step for step in steps if step.primitive == "eltwise" and "abs" not in step.detail]


def test_nan_in_a_large_input_or_in_the_weights_is_not_lost(make, precision):
    x, weight = X[:256].copy(), WEIGHT.copy()
    x[255, 95] = weight[4, 4] = np.nan
    for each in (x, x.astype(bfloat16)):
        assert np.isnan(make(activation="relu")(each)).all(1).nonzero()[0].tolist() == [255]
    if precision in ("f32", "bf16"):
        assert np.isnan(make(weight, activation="relu")(X[:8])).all(0).nonzero()[0].tolist() == [4]
    else:
        with pytest.raises(dnnl.ArgumentError, match="weight has NaN"):
            make(weight)


def test_any_strides_and_types_give_the_same_result(make):
    x = X[:16].astype(bfloat16).astype(np.float32).reshape(2, 2, 4, 96)
    layer = make(np.asfortranarray(WEIGHT))
    expected, out = make()(x), np.zeros((2, 2, 4, 140), np.float32)[..., ::2]
    for form in FORMS.values():
        assert layer(form(x), out=out) is out
        assert np.array_equal(out, expected)
    assert np.array_equal(layer(x.astype(bfloat16)), expected.astype(bfloat16))


def test_the_layer_keeps_its_own_copies_and_serves_threads(make):
    weight, bias = WEIGHT.copy(), BIAS.copy()
    layer, expected = make(weight, bias), make()(X[:64])
    weight[...] = bias[...] = 0
    with ThreadPoolExecutor(4) as pool:
        assert all(np.allclose(y, expected, atol=1e-5) for y in pool.map(layer, [X[:64]] * 16))
    with pytest.raises(TypeError, match="store its weight"):
        copy.deepcopy(layer)


@pytest.mark.parametrize("isa", ["AVX2", "AVX512_CORE", "ALL"])
def test_int8_does_not_saturate(build, isa):
    script = """
import sys, numpy as np, dnnl_ffi as dnnl
layer = dnnl.Linear(np.ones((20, 512), np.float32), precision="int8", library=dnnl.load(sys.argv[1]))
print(*layer(np.float32([[1], [-1]]) * np.ones(512, np.float32))[:, 7])
"""
    printed = python(script, build("3.2").path, ONEDNN_MAX_CPU_ISA=isa)
    assert [float(each) for each in printed.split()] == pytest.approx([512, -512], rel=1e-5)


@pytest.mark.parametrize(("name", "bytes_per_weight"), [("w8", 1), ("w4", 0.5)])
def test_weight_only_layers_are_small_and_follow_their_groups(build, name, bytes_per_weight):
    weight = np.kron(10.0 ** normal(0, 64, 2), np.ones(64)).astype(np.float32) * np.sign(normal(1, 64, 128))
    layer = dnnl.Linear(weight, precision=name, group_size=64, library=build("3.13"))
    np.testing.assert_allclose(layer(np.eye(128, dtype=np.float32)), weight.T, 1e-6)
    assert [memory.desc.size for memory in layer._weights._packed.values()] == [weight.size * bytes_per_weight]
    with pytest.raises(dnnl.UnimplementedError, match=r"needs oneDNN 3\.5.*dnnl-ffi fetch"):
        dnnl.Linear(weight, precision=name, library=build("3.2"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dnnl.Linear(BIAS), r"must be \(outputs, inputs\)"),
        (lambda: dnnl.Linear(WEIGHT[:0]), r"must be \(outputs, inputs\)"),
        (lambda: dnnl.Linear(WEIGHT, BIAS[1:]), r"bias has shape \(69,\)"),
        (lambda: dnnl.Linear(WEIGHT, activation="gleu"), "gelu"),
        (lambda: dnnl.Linear(WEIGHT, precision="fp32"), "f32"),
        (lambda: dnnl.Linear(WEIGHT, group_size=32), "only for the precisions"),
        (lambda: dnnl.Linear(WEIGHT, precision="w4", group_size=64), "must divide the 96 inputs"),
        (lambda: dnnl.Linear(np.ones((1, 70000), np.float32), precision="int8"), "up to 65536"),
        (lambda: dnnl.Linear(WEIGHT)(BIAS), "the 96 inputs"),
        (lambda: dnnl.Linear(WEIGHT)(X, out=X), "out has shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(dnnl.ArgumentError, match=message):
        call()
