"""Ordinary calls run on fast kernels, in no more calls when there are more threads.

Kernel names need no timing, so `scripts/arm-python` can check them for NEON and SVE too.
"""

import re

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops
from dnnl_ffi._core.queries import is_reference


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """These tests look at no result, and the first-call check would run each call twice."""
    monkeypatch.setenv("DNNL_FFI_CHECK", "0")


def ordinary_calls(batch):
    """Each is a function and its arguments."""
    images = np.ones((batch, 32, 28, 28), np.float32)
    last = np.moveaxis(np.ones((batch, 28, 28, 32), np.float32), -1, 1)
    rows, heads = images.reshape(-1, 784), images.reshape(batch, 8, 49, 64)
    filters, weights = np.ones((32, 32, 3, 3), np.float32), dnnl.RnnWeights(*np.zeros((2, 1, 1, 32, 3, 32), np.float32))
    calls = {
        "max_pool": (dnnl.max_pool, images, 3, 2, 1),
        "max_pool channels-last": (dnnl.max_pool, last, 3, 2, 1),
        "max_pool dilated": (dnnl.max_pool, images, 3, 1, 2, 2),
        "max_pool 1-D": (dnnl.max_pool, images.reshape(batch, 32, -1), 3, 2),
        "max_pool uint8": (dnnl.max_pool, last.astype(np.uint8), 2),
        "max_pool_backward": (dnnl.max_pool_backward, images[..., ::2, ::2].copy(), images, 2),
        "avg_pool": (dnnl.avg_pool, images, 3, 1, 1),
        "avg_pool channels-last": (dnnl.avg_pool, last, 3, 1, 1),
        "adaptive_avg_pool": (dnnl.adaptive_avg_pool, images, 1),
        "conv": (dnnl.conv, images, filters),
        "conv channels-last": (dnnl.conv, last, filters),
        "conv_transpose": (dnnl.conv_transpose, images, filters),
        "matmul": (dnnl.matmul, rows, rows[:32].T),
        "softmax": (dnnl.softmax, rows),
        "layer_norm": (dnnl.layer_norm, rows, 784),
        "relu": (dnnl.activation, rows, "relu"),
        "gelu": (dnnl.activation, rows, "gelu"),
        "attention": (dnnl.scaled_dot_product_attention, heads, heads, heads, np.ones((49, 49), bool)),
        "gru": (dnnl.gru, images.reshape(4, -1, 32), weights),
    }
    for op in ("sum", "max", "min", "prod", "norm_lp_sum"):
        calls |= {f"{op} along {axis}": (dnnl.reduce, rows, op, axis) for axis in (0, 1)}
    return calls


def steps_of(call, library):
    return [step for step in dnnl.explain(*call, library=library).steps if step.implementation != "numpy"]


@pytest.fixture(scope="module")
def only_reference(library):
    """The primitives for which the build has no fast kernel at all on this CPU, as Debian's has none for NEON."""
    x, free, filters = (
        dnnl.MemoryDesc(dims, "f32", layout, library=library)
        for dims, layout in [((4, 32, 28, 28), "nchw"), ((4, 32, 28, 28), "any"), ((32, 32, 3, 3), "any")]
    )
    plain = [
        ops.EltwiseForward(algorithm="relu", src=x),
        ops.Binary(algorithm="mul", src0=x, src1=x),
        ops.SoftmaxForward(src=x, axis=3),
        ops.ConvolutionForward(src=free, weights=filters),
        ops.DeconvolutionForward(src=free, weights=filters),
    ]
    return {desc.kind for desc in map(dnnl.PrimitiveDesc, plain) if is_reference(desc.kind, desc.implementation)}


@pytest.mark.arm
@pytest.mark.parametrize("name", ordinary_calls(1))
def test_no_reference_kernel_is_used_where_the_build_has_another(library, only_reference, name):
    steps = steps_of(ordinary_calls(4)[name], library)
    slow = {step.primitive for step in steps if is_reference(step.primitive, step.implementation)}
    assert slow <= {"gru", *only_reference}  # a cell called `ref` runs on fast GEMM


@pytest.mark.parametrize("name", ordinary_calls(1))
def test_more_threads_make_no_more_calls(build, name):
    library, call, counts = build("3.2"), ordinary_calls(64)[name], []
    for threads in (2, 64):
        with dnnl.num_threads(threads, library=library):
            counts.append(sum(step.calls for step in steps_of(call, library)))
    assert 0 < counts[1] <= counts[0]


@pytest.mark.parametrize("shape", [(1, 1, 1200, 1200), (1, 3, 600, 600), (1, 16, 640, 640)])
def test_few_or_large_planes_fill_a_vector(shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    grad = dnnl.max_pool(x, 3, 2, 1)
    steps = [
        step for step in dnnl.explain(dnnl.max_pool_backward, grad, x, 3, 2, 1).steps if step.primitive == "pooling"
    ]
    planes = [int(re.search(r"1x(\d+)x", step.detail)[1]) for step in steps]
    assert max(planes) >= 8
