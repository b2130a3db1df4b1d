"""The array functions cut large problems into slabs, which changes no result and bounds their memory."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import dnnl_ffi as dnnl
from dnnl_ffi._core import scratch
from dnnl_ffi.functional import _operands, matrices, recurrent
from dnnl_ffi.functional._plans import convolution_geometry, pieces
from dnnl_ffi.functional._plans.matmul import computes_bf16
from dnnl_ffi.functional._plans.reduction import reducer
from tests.forms import normal

TYPES = st.sampled_from([np.float16, np.float32, bfloat16])


def integers(seed, *shape, dtype=np.float32):
    """Small enough that sums of their products are exact in every type."""
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(dtype)


def in_slabs(call):
    with pytest.MonkeyPatch.context() as patch:
        for module, name in [(pieces, "SLAB_ELEMENTS"), (_operands, "SLAB_ELEMENTS"), (matrices, "_MAX_COPIED")]:
            patch.setattr(module, name, 150)
        patch.setattr(reducer, "SLAB_ELEMENTS", 150)
        patch.setattr(reducer, "_cached_reducer", reducer.Reducer)
        patch.setattr(matrices, "_SHORTEST_CUT_SIDE", 4)
        patch.setattr(convolution_geometry, "_MAX_STAGED", 4000)
        return call()


@settings(max_examples=25)
@given(data=st.data(), dtype=TYPES, transposed=st.booleans(), channels_last=st.booleans())
def test_convolutions_in_bands(build, data, dtype, transposed, channels_last):
    sizes = data.draw(st.sampled_from([(150,), (70, 9), (5, 60), (33, 34)]))
    kernel, stride, dilation = (data.draw(st.tuples(*[st.integers(1, most)] * len(sizes))) for most in (3, 3, 2))
    padding = data.draw(st.integers(0, 2) if transposed else st.sampled_from([0, 1, 2, 40]))
    x, weight = integers(0, 2, 3, *sizes, dtype=dtype), integers(1, 3, 3, *kernel, dtype=dtype)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "channels_last": channels_last}
    if transposed:
        options["output_padding"] = [data.draw(st.integers(0, step - 1)) for step in stride]

    def call():
        function, images = dnnl.conv_transpose if transposed else dnnl.conv, np.moveaxis(x, 1, -1)
        return function(images if channels_last else x, weight, integers(2, 3), library=build("3.2"), **options)

    np.testing.assert_array_equal(in_slabs(call), call(), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize(
    "shapes", [((3, 1, 9, 20), (2, 20, 7)), ((200,), (200,)), ((20,), (3, 20, 9)), ((2, 30, 20), (20,))]
)
def test_products_in_halves(build, shapes, dtype):
    a, b = (integers(seed, *shape, dtype=dtype)[..., ::-1] for seed, shape in enumerate(shapes))
    expected = (a.astype(float) @ b.astype(float)).astype(dtype)
    np.testing.assert_array_equal(in_slabs(lambda: dnnl.matmul(a, b, library=build("3.2"))), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.int32])
@pytest.mark.parametrize("op", ["sum", "max", "min", "prod", "mean"])
def test_reductions_in_slabs(build, op, dtype):
    x = integers(0, 3, 9, 80, dtype=dtype)[..., ::-2]
    if x.dtype.kind == "f":
        x[2, 8, 5], x[0, 0, :] = np.nan, -np.inf
    for axis in (None, 0, 1, 2, (0, 2)):
        with np.errstate(invalid="ignore"):
            expected = getattr(np, op)(x.astype(float), axis)
        got = in_slabs(lambda axis=axis: dnnl.reduce(x, op, axis, library=build("3.2")))
        np.testing.assert_array_equal(got, expected.astype(got.dtype))


LAYERS = {
    "softmax": lambda x, **options: dnnl.softmax(x, 1, **options),
    "layer_norm": lambda x, **options: dnnl.layer_norm(x, x.shape[-1], x[0, 0, 0], **options),
    "activation": lambda x, **options: dnnl.activation(x, "gelu", **options),
    "interpolate": lambda x, **options: dnnl.interpolate(x, (x.shape[2] + 3, x.shape[3]), **options),
    "adaptive_avg_pool": lambda x, **options: dnnl.adaptive_avg_pool(x, (x.shape[2] - 1, None), **options),
    "attention": lambda x, **options: dnnl.scaled_dot_product_attention(x, x, x, x[:, :1, :, 0, None], **options),
    "Linear": lambda x, library, **options: dnnl.Linear(normal(1, *x.shape[-1:] * 2), library=library)(x, **options),
    "matmul": lambda x, **options: dnnl.matmul(x, normal(1, *x.shape[-1:] * 2).astype(x.dtype), **options),
    "conv": lambda x, **options: dnnl.conv(x, normal(1, x.shape[1], 1, 1, 1), groups=x.shape[1], **options),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_in_slabs_and_in_place(build, name):
    layer, library = LAYERS[name], build("3.2")
    for x in (normal(0, 3, 4, 6, 8), np.asfortranarray(normal(0, 3, 4, 6, 8), np.float16)):
        expected = layer(x, library=library)
        out = x if expected.shape == x.shape else None
        got = in_slabs(lambda x=x, out=out: layer(x, out=out, library=library))
        np.testing.assert_allclose(got, expected, *[4 * np.finfo(x.dtype).resolution] * 2, strict=True)


def test_recurrent_stacks_in_slabs_of_rows(build, monkeypatch):
    weights, x = dnnl.RnnWeights(*normal(0, 2, 2, 2, 8, 3, 8) / 3), normal(1, 5, 70, 8)
    options = {"h0": normal(2, 2, 2, 70, 8), "lengths": np.arange(70) % 6, "library": build("3.2")}
    expected = dnnl.augru(x, x[..., 0] / 4, weights, **options)
    monkeypatch.setattr(recurrent, "SLAB_ELEMENTS", 1)
    for got, whole in zip(dnnl.augru(x, x[..., 0] / 4, weights, **options), expected, strict=True):
        np.testing.assert_allclose(got, whole, atol=1e-5, strict=True)


def extra_bytes(call):
    """The most that a call allocates beyond its result. Scratchpads are NumPy arrays, and so count."""
    scratch._idle.clear()
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", LAYERS)
def test_float16_is_not_copied_whole(build, name):
    x = np.broadcast_to(normal(0, 64, 64).astype(np.float16), (80, 32, 64, 64))  # two copies as float32 are 80 MiB
    assert extra_bytes(lambda: LAYERS[name](x, library=build("3.2"))) < 64 << 20


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(dnnl.max_pool, (3, 2, 1)), (dnnl.avg_pool, (2,)), (dnnl.reduce, ("sum", 0)), (dnnl.reduce, ("max", -1))],
)
def test_pooling_and_reduction_copy_no_strided_input_whole(build, function, arguments):
    x = np.broadcast_to(normal(0, 64, 64), (160, 32, 64, 64))  # a copy has 80 MiB
    assert extra_bytes(lambda: function(x, *arguments, library=build("3.2"))) < 64 << 20


def test_a_grey_image_is_not_padded_to_a_block_of_channels_whole(build):
    x, weight = np.ones((1, 1, 2000, 2000), np.float32), np.ones((1, 1, 3, 3), np.float32)
    assert extra_bytes(lambda: dnnl.conv(x, weight, library=build("3.2"))) < 64 << 20


def test_bfloat16_is_multiplied_as_it_is_where_the_cpu_can_and_always_added_in_float32(library):
    ones = np.ones((2, 1024, 3, 3), bfloat16)
    calls = {
        dnnl.matmul: (ones[:, :, 0, 0].copy(), ones[:, :, 0, 0].copy().T),
        dnnl.conv: (ones, ones[..., :1, :1].copy()),
    }
    for function, operands in calls.items():
        result = function(*operands, library=library)
        assert result.dtype == bfloat16
        assert (result == 1024).all()  # a sum in bfloat16 would stop at 256
        steps = dnnl.explain(function, *operands, library=library).steps
        assert any(step.implementation == "numpy" for step in steps) != computes_bf16(library)
