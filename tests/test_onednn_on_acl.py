"""The oneDNN inside PyTorch for aarch64, whose kernels call the Arm Compute Library.

On x86-64, run `scripts/arm-python --torch 2.9.1 -m pytest tests/test_onednn_on_acl.py`.
"""

import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import dnnl_ffi as dnnl
from dnnl_ffi import ops

pytestmark = [
    pytest.mark.skipif(platform.machine() != "aarch64", reason="needs aarch64: use scripts/arm-python --torch 2.9.1"),
    pytest.mark.filterwarnings("error::dnnl_ffi.DefectWarning"),
]


@pytest.fixture(scope="module")
def library(build):
    return build("torch")


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def on_acl(op):
    return next(desc for desc in dnnl.PrimitiveDesc(op).implementations() if "acl" in desc.implementation)


def test_indices_of_maxima_come_from_a_workspace_of_any_type(library):
    x = integers(2, 24, 24, 20).transpose(0, 3, 1, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2].reshape(2, 20, 12, 12, 9)
    rows, columns = np.divmod(windows.argmax(-1), 3) + 2 * np.indices((12, 12))[:, None, None] - 1
    y, indices = dnnl.max_pool(x, 3, 2, 1, return_indices=True, library=library)
    np.testing.assert_array_equal(y, windows.max(-1))
    np.testing.assert_array_equal(indices, rows * 24 + columns)
    plan = dnnl.explain(dnnl.max_pool, x, 3, 2, 1, return_indices=True, library=library)
    assert ("pooling", "acl") in [(step.primitive, step.implementation) for step in plan.steps]


def test_threads_may_share_a_kernel_through_one_primitive_or_through_equal_ones(library):
    desc = on_acl(ops.Matmul(src=dnnl.MemoryDesc((24, 32), library=library), weights=integers(32, 24)))
    shared = dnnl.Primitive(desc)

    def multiply(seed):
        a, b = integers(24, 32, seed=seed), integers(32, 24, seed=seed)
        run = (shared if seed % 2 else dnnl.Primitive(desc)).bind(src=a, weights=b)
        return [run()["dst"].numpy().copy() for _ in range(30)], a @ b

    with ThreadPoolExecutor(4) as pool:
        for products, expected in pool.map(multiply, range(4)):
            np.testing.assert_array_equal(products, [expected] * 30)


def test_a_huge_window_is_refused_on_acl_and_pooled_by_another_kernel(library):
    x = integers(1, 400, 400, 2).transpose(0, 3, 1, 2)
    src = dnnl.MemoryDesc(x.shape, "f32", "nhwc", library=library)
    window = {"kernel": 1090, "strides": 1, "padding_l": 345}
    with pytest.raises(dnnl.DefectError, match="acl-pooling-huge-window"):
        dnnl.Primitive(on_acl(ops.PoolingForward(algorithm="max", src=src, prop_kind="forward_inference", **window)))
    np.testing.assert_array_equal(dnnl.max_pool(x, 1090, 1, 345, library=library), x.max((2, 3), keepdims=True))


def test_layer_norm_keeps_its_digits_when_the_mean_is_large(library):
    x = integers(16, 1100)
    assert on_acl(ops.LayerNormalizationForward(src=dnnl.MemoryDesc(x.shape, library=library))).defects
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    for mean in (0, 1000):  # only the first call is checked against float64
        np.testing.assert_allclose(dnnl.layer_norm(x + mean, 1100, library=library), expected, atol=1e-4)


def test_a_transposed_convolution_reads_its_weights_at_every_call(library):
    x = integers(1, 3, 3, 4).transpose(0, 3, 1, 2)
    for seed in range(2):
        weight = integers(4, 5, 2, 2, seed=seed)
        expected = np.einsum("nchw,coij->nohiwj", x, weight).reshape(1, 5, 6, 6)
        np.testing.assert_array_equal(dnnl.conv_transpose(x, weight, stride=2, library=library), expected)
