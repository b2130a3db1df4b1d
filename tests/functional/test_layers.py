"""softmax, layer_norm, activation, conv_transpose, adaptive_avg_pool, interpolate and attention against PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.activation import ACTIVATIONS
from tests.forms import FORMS, THREAD_COUNTS, normal

pytestmark = pytest.mark.filterwarnings("error::dnnl_ffi.SlowKernelWarning")

SPECIAL = [np.nan, np.inf, -np.inf]
SIZES = st.sampled_from([3, 1, 2, 7, 16, 37])


@pytest.fixture
def peer(torch):
    """Call a function of `torch.nn.functional` on arrays."""

    def call(name, *arguments, **keywords):
        tensors = [torch.from_numpy(each.copy()) if isinstance(each, np.ndarray) else each for each in arguments]
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # or we would compare oneDNN with itself
            return getattr(torch.nn.functional, name)(*tensors, **keywords).numpy()

    return call


@pytest.fixture
def vary(use_threads, monkeypatch):
    """Choose the threads, and perhaps cut small arrays into pieces as large ones are cut."""

    def vary(data):
        use_threads(data.draw(THREAD_COUNTS))
        size = data.draw(st.sampled_from([2048, 4 << 20]))
        for name in ("staged_bytes", "probed_bytes", "direct_bytes"):
            monkeypatch.setattr(Tuning, name, size)
        monkeypatch.setattr(Tuning, "serial_elements", size // 256)

    return vary


def draw_array(data, *shape, special=True):
    """In any memory order, and perhaps with NaN and infinities."""
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    x = 3 * rng.standard_normal(shape, np.float32)
    for value in data.draw(st.lists(st.sampled_from(SPECIAL), max_size=2 * special)):
        x[rng.random(shape) < rng.choice([0.01, 0.01, 0.95])] = value
    order = data.draw(st.sampled_from([range(x.ndim), rng.permutation(x.ndim), np.roll(range(x.ndim), -1)]))
    if x.ndim > 2 and data.draw(st.booleans()):
        return FORMS["channels-last"](x)
    return x.transpose(order).copy().transpose(np.argsort(order))


def draw_images(data, **options):
    spatial = data.draw(st.lists(st.sampled_from([6, 1, 2, 7, 12]), min_size=1, max_size=3))
    return draw_array(data, data.draw(st.integers(1, 3)), data.draw(SIZES), *spatial, **options)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-5, strict=True)


@settings(max_examples=30)
@given(data=st.data(), name=st.sampled_from(["softmax", "log_softmax"]), shape=st.lists(SIZES, min_size=1, max_size=3))
def test_softmax(library, peer, vary, data, name, shape):
    vary(data)
    x, axis = draw_array(data, *shape), data.draw(st.integers(-len(shape), len(shape) - 1))
    assert_close(getattr(dnnl, name)(x, axis, library=library), peer(name, x, dim=axis))


def test_softmax_of_a_vocabulary_and_of_the_channels_of_an_image(library, peer):
    for x, axis in [(5 * normal(0, 2, 250000), -1), (normal(1, 2, 21, 100, 101), 1)]:
        assert_close(dnnl.log_softmax(x, axis, library=library), peer("log_softmax", x.astype("f8"), axis).astype("f4"))


@settings(max_examples=20)
@given(data=st.data(), shape=st.lists(SIZES, min_size=1, max_size=3), eps=st.sampled_from([1e-5, 0.5]))
def test_layer_norm(library, peer, vary, data, shape, eps):
    vary(data)
    x, last = draw_array(data, *shape), shape[data.draw(st.integers(0, len(shape) - 1)) :]
    weight, bias = (draw_array(data, *last, special=False) if data.draw(st.booleans()) else None for _ in range(2))
    exact = [None if array is None else array.astype("f8") for array in (x, weight, bias)]
    expected = peer("layer_norm", exact[0], last, *exact[1:], eps).astype("f4")
    assert_close(dnnl.layer_norm(x, last, weight, bias, eps, library=library), expected)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(library, peer, name):
    values = np.concatenate([np.linspace(-30, 30, 20001), [0, 1e-30, 100, -100, 1e20, -1e20]]).astype("f4")
    function, options = ("gelu", {"approximate": "tanh"}) if name == "gelu_tanh" else (name, {})
    for x in (values, np.append(values, np.float32(SPECIAL)), np.float32([1, np.inf])):
        got = dnnl.activation(x, name, library=library)
        assert_close(got, peer(function, x.astype("f8"), **options).astype("f4"))
        assert name != "softplus" or not (got < 0).any()


@settings(max_examples=30)
@given(data=st.data(), groups=st.sampled_from([1, 1, 2, 8]), channels_last=st.booleans())
def test_conv_transpose(library, peer, vary, data, groups, channels_last):
    vary(data)
    axes, inputs, outputs = data.draw(st.integers(1, 3)), *(data.draw(st.sampled_from([3, 1, 16])) for _ in range(2))
    sizes, kernel, stride, dilation = (
        data.draw(st.lists(st.integers(1, high), min_size=axes, max_size=axes)) for high in (5, 4, 3, 3)
    )
    padding = [data.draw(st.integers(0, (k - 1) * d // 2)) for k, d in zip(kernel, dilation, strict=True)]
    more = [data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)]
    x, weight = (
        draw_array(data, 2, groups * inputs, *sizes, special=False),
        normal(1, groups * inputs, outputs, *kernel),
    )
    x.flat[-1] = data.draw(st.sampled_from([1, np.nan, np.inf]))
    arguments = weight / 8, normal(2, groups * outputs) if data.draw(st.booleans()) else None, stride, padding, more
    expected = peer(f"conv_transpose{axes}d", x, *arguments, groups, dilation)
    x, expected = (np.moveaxis(array, 1, -1) if channels_last else array for array in (x, expected))
    got = dnnl.conv_transpose(x, *arguments, groups, dilation, channels_last=channels_last, library=library)
    assert_close(got, expected)


def test_conv_transpose_of_a_decoder_layer(library, peer):
    arguments = normal(0, 1, 512, 8, 8), normal(1, 512, 256, 4, 4) / 45, normal(2, 256), 2, 1
    assert_close(dnnl.conv_transpose(*arguments, library=library), peer("conv_transpose2d", *arguments))


@settings(max_examples=25)
@given(data=st.data())
def test_adaptive_avg_pool(library, peer, vary, data):
    vary(data)
    x = draw_images(data)
    sizes = [data.draw(st.sampled_from([3, 1, 2, 5, 14])) for _ in x.shape[2:]]
    expected = peer(f"adaptive_avg_pool{x.ndim - 2}d", x, sizes)
    assert_close(dnnl.adaptive_avg_pool(x, sizes, library=library), expected)


def test_adaptive_avg_pool_keeps_an_axis_and_takes_many_outputs(peer):
    x = normal(0, 2, 3, 1000, 5)
    assert_close(dnnl.adaptive_avg_pool(x, (301, None)), peer("adaptive_avg_pool2d", x, (301, None)))


@settings(max_examples=30)
@given(data=st.data(), is_linear=st.booleans(), factor=st.sampled_from([None, None, 2, 3]))
def test_interpolate(library, peer, vary, data, is_linear, factor):
    vary(data)
    x = draw_images(data)
    sizes = [old * factor if factor else data.draw(st.sampled_from([3, 4, 5, 18, 41])) for old in x.shape[2:]]
    mode = ["linear", "bilinear", "trilinear"][x.ndim - 3] if is_linear else "nearest"
    expected = peer("interpolate", x, sizes, mode=mode)
    assert_close(dnnl.interpolate(x, sizes, mode="linear" if is_linear else mode, library=library), expected)


@settings(max_examples=40)
@given(data=st.data(), batch=st.lists(st.integers(1, 3), max_size=3), scale=st.sampled_from([None, 0.1]))
def test_attention(library, peer, torch, vary, data, batch, scale):
    vary(data)
    queries, keys, width, values = (data.draw(SIZES) for _ in range(4))

    def part_of(shape):
        return [size if data.draw(st.booleans()) else 1 for size in shape]

    shared = part_of(batch)
    shapes = [(*batch, queries, width), (*shared, keys, width), (*shared, keys, values)]
    arrays = [draw_array(data, *shape, special=False) / 3 for shape in shapes]
    arrays[data.draw(st.integers(0, 2))].flat[0] = data.draw(st.sampled_from([1, 1, np.nan]))
    kind, shape = data.draw(st.sampled_from(["bool", "float", "causal", "none"])), part_of([*batch, queries, keys])
    mask = normal(3, *shape[data.draw(st.integers(0, len(batch))) :])
    mask = {"bool": mask > -0.5, "float": np.where(mask > -1, mask, -np.inf)}.get(kind)
    options = {"is_causal": kind == "causal", "scale": scale}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = peer("scaled_dot_product_attention", *arrays, mask, **options)
    assert_close(dnnl.scaled_dot_product_attention(*arrays, mask, **options, library=library), expected)


@pytest.mark.parametrize(("queries", "keys"), [(600, 600), (600, 250), (300, 700)])
def test_causal_attention_in_bands(library, peer, queries, keys):
    arrays = normal(0, 2, queries, 8), normal(1, 2, keys, 8), normal(2, 2, keys, 8)
    expected = peer("scaled_dot_product_attention", *arrays, is_causal=True)
    assert_close(dnnl.scaled_dot_product_attention(*arrays, is_causal=True, library=library), expected)


@pytest.mark.parametrize("mask", [(128, 128), (4, 1, 1, 128), (4, 1, 128, 128), (1, 12, 128, 128), (4, 12, 1, 128)])
def test_no_usual_mask_needs_a_slow_kernel(library, mask):
    x = normal(0, 4, 12, 128, 32)
    steps = dnnl.explain(dnnl.scaled_dot_product_attention, x, x, x, normal(1, *mask), library=library).steps
    assert steps and not [step for step in steps if step.implementation.startswith("ref")]


X = normal(0, 2, 4, 6, 6)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda: dnnl.softmax(X[:, :0]), (2, 0, 6, 6)),
        (lambda: dnnl.softmax(np.float32(3)), ()),
        (lambda: dnnl.activation(np.float32(np.nan), "relu"), ()),
        (lambda: dnnl.layer_norm(X[:0], 6), (0, 4, 6, 6)),
        (lambda: dnnl.interpolate(X[:0], 3), (0, 4, 3, 3)),
        (lambda: dnnl.adaptive_avg_pool(X, 0), (2, 4, 0, 0)),
        (lambda: dnnl.conv_transpose(X[0], normal(1, 4, 3, 2, 2)), (3, 7, 7)),
        (lambda: dnnl.scaled_dot_product_attention(X, X[:, :, :0], X[:, :, :0]), X.shape),
    ],
)
def test_empty_and_unbatched_input(call, shape):
    assert call().shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dnnl.softmax(X, 4), "axis must be from -4 to 3"),
        (lambda: dnnl.layer_norm(X, 4), "normalized_shape is .4,., but must be the sizes of the last axes"),
        (lambda: dnnl.layer_norm(X, 6, X[0, 0]), "weight has shape"),
        (lambda: dnnl.layer_norm(X, 6, eps=-1), "eps must be 0 or more"),
        (lambda: dnnl.activation(X, "swish"), "function cannot be 'swish': try .*silu"),
        (lambda: dnnl.interpolate(X, 3, mode="bicubic"), "mode cannot be 'bicubic'"),
        (lambda: dnnl.interpolate(X, 3, mode="trilinear"), "use mode='linear'"),
        (lambda: dnnl.interpolate(X[0, 0], 3), r"x\[None\]"),
        (lambda: dnnl.adaptive_avg_pool(X, (1, 2, 3)), "output_size must be one integer, or one for each"),
        (lambda: dnnl.conv_transpose(X, X), r"must be \(C, O / groups"),
        (lambda: dnnl.conv_transpose(X, normal(0, 4, 1, 2, 2), output_padding=1), "less than its stride"),
        (lambda: dnnl.conv_transpose(X, normal(0, 4, 1, 2, 2), padding=4), "no element"),
        (lambda: dnnl.scaled_dot_product_attention(X, X[..., :5], X), r"must be \(\.\.\., L, E\)"),
        (lambda: dnnl.scaled_dot_product_attention(X, X[:, :3], X), "do not broadcast"),
        (lambda: dnnl.scaled_dot_product_attention(X, X, X, X[..., :5]), "attn_mask has shape"),
        (lambda: dnnl.scaled_dot_product_attention(X, X, X, X, is_causal=True), "cannot go together"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(dnnl.ArgumentError, match=message):
        call()
