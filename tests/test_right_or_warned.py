"""Ordinary requests that some builds get wrong: each comes out right, or with a warning that names the cause."""

import itertools
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def run(desc, **inputs):
    """The result, and the text of the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", dnnl.SlowKernelWarning)
        dst = dnnl.Primitive(desc)(**inputs)["dst"]
    return dst, " ".join(str(warning.message) for warning in caught)


def with_odd_strides(x, library):
    """Descriptors of `x` that differ from its own only in the strides of its axes of size 1."""
    usual = dnnl.MemoryDesc.from_array(x, library=library).strides
    for axis, stride in itertools.product(range(x.ndim), (4 * x.size, x.size)):
        if x.shape[axis] == 1:
            yield dnnl.MemoryDesc(x.shape, "f32", (*usual[:axis], stride, *usual[axis + 1 :]), library=library)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@pytest.mark.parametrize("role", ["src0", "src1", "dst"])
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize("shape", [(1, 8, 8, 8), (2, 1, 5, 8), (2, 9, 1, 8), (2, 9, 8, 1), (1, 20)])
def test_an_add_with_odd_strides_is_right_and_so_is_the_dense_one_after_it(library, shape, arrange, role):
    a, b = arrange(integers(*shape)), arrange(integers(*shape, seed=1))
    dense = dict.fromkeys(("src0", "src1", "dst"), dnnl.MemoryDesc.from_array(a, library=library))
    for odd in with_odd_strides(a, library):
        dnnl.PrimitiveDesc(ops.Binary(algorithm="add", **dense)).implementations()  # empties the cache
        for tensors in (dense | {role: odd}, dense):
            dst, warned = run(ops.Binary(algorithm="add", **tensors), src0=a, src1=b)
            np.testing.assert_array_equal(dst, a + b)
            assert not warned


@pytest.mark.parametrize(("shape", "other"), [((2, 31, 1, 8), (1, 31, 1, 1)), ((35,), (1,))])
def test_a_broadcast_add_with_odd_strides(library, shape, other):
    a, b = integers(*shape), integers(*other, seed=1)
    for src0, src1 in itertools.product(
        [dnnl.MemoryDesc(shape, library=library), *with_odd_strides(a, library)], with_odd_strides(b, library)
    ):
        dst, _ = run(ops.Binary(algorithm="add", src0=src0, src1=src1), src0=a, src1=b)
        np.testing.assert_array_equal(dst, a + b)


def test_a_defective_kernel_does_not_reach_an_equal_descriptor_through_the_cache(library):
    """Images of one pixel are equal in both layouts, but only the row-major ones bring on post-op-one-pixel."""
    x, shift = integers(2, 32, 1, 1), integers(1, 32, 1, 1, seed=1)
    attributes = dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("add", dnnl.MemoryDesc(shift.shape, library=library))])
    sources = [dnnl.MemoryDesc(x.shape, "f32", layout, library=library) for layout in ("nchw", "nhwc")]
    for desc in [dnnl.PrimitiveDesc(ops.Binary(algorithm="add", src0=s, src1=s, dst=s), attributes) for s in sources]:
        dst, warned = run(desc, src0=x, src1=x, post_op_0=shift)
    assert not warned
    np.testing.assert_array_equal(dst, 2 * x + shift)


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_resampling_with_odd_strides(library, arrange):
    x = arrange(integers(5, 8, 4, 1))
    expected = arrange(x.repeat(2, axis=2))
    for src, dst in itertools.product(with_odd_strides(x, library), with_odd_strides(expected, library)):
        got, _ = run(ops.ResamplingForward(algorithm="nearest", src=src, dst=dst), src=x)
        np.testing.assert_array_equal(got, expected)


def test_a_grouped_deconvolution_of_one_image_with_an_odd_stride(library):
    x, w = integers(1, 4, 5), integers(4, 1, 1, 1)
    src, dst = (dnnl.MemoryDesc(x.shape, "f32", (stride, 5, 1), library=library) for stride in (20, 1))
    op = ops.DeconvolutionForward(src=src, weights=dnnl.MemoryDesc(w.shape, "f32", "any", library=library), dst=dst)
    np.testing.assert_array_equal(run(op, src=x, weights=w)[0], x * w.reshape(4, 1))


@pytest.mark.parametrize("channels", [16, 512])
def test_a_strided_deconvolution_is_right_or_warns(library, channels):
    x, w = integers(1, channels, 8, 8), integers(48, channels, 4, 4, seed=1)
    padded = np.zeros((1, 48, 18, 18), np.float32)
    for row, column in np.ndindex(4, 4):
        padded[..., row : row + 16 : 2, column : column + 16 : 2] += np.einsum("nihw,oi->nohw", x, w[..., row, column])
    bias = integers(48)
    weights, bias_desc = (dnnl.MemoryDesc(each.shape, "f32", "any", library=library) for each in (w, bias))
    for layout in ("any", "nchw"):
        src = dnnl.MemoryDesc(x.shape, "f32", layout, library=library)
        op = ops.DeconvolutionForward(src=src, weights=weights, bias=bias_desc, strides=2, padding_l=1)
        dst, warned = run(op, src=x, weights=w, bias=bias)
        if warned:
            assert "deconvolution-split-window" in warned
            assert (channels, layout) == (512, "any")
        else:
            np.testing.assert_array_equal(dst, padded[..., 1:-1, 1:-1] + bias[:, None, None])


@pytest.mark.parametrize("src_type", [np.uint8, np.int8])
@pytest.mark.parametrize("terms", [1, 2, 16])
@pytest.mark.parametrize(
    "kind", [ops.Matmul, ops.InnerProductForward, ops.ConvolutionForward, ops.DeconvolutionForward]
)
def test_the_largest_8_bit_products_are_right_or_warn(library, kind, terms, src_type):
    pixels = (1, 1) if kind in (ops.ConvolutionForward, ops.DeconvolutionForward) else ()
    x = np.full((1, terms, *pixels), np.iinfo(src_type).max, src_type)
    w = np.full((terms, 8) if kind is ops.Matmul else (8, terms, *pixels), 127, np.int8)
    src, weights = (dnnl.MemoryDesc(each.shape, each.dtype, "any", library=library) for each in (x, w))
    op = kind(src=src, weights=weights, dst=dnnl.MemoryDesc((1, 8, *pixels), "s32", "any", library=library))
    for desc in dnnl.PrimitiveDesc(op).implementations():
        dst, warned = run(desc, src=x, weights=w)
        is_right = bool((dst == terms * 127 * int(x.max())).all())
        assert is_right or "without VNNI" in warned, desc
        if warned:  # the cure that it names
            cured, _ = run(desc, src=x, weights=np.full_like(w, 62))
            assert (cured == terms * 62 * int(x.max())).all()
        if terms == 1 and src_type is np.uint8:
            assert not warned


@pytest.mark.parametrize(("channels", "width"), [(1, 5), (4, 1)])
def test_every_kernel_is_right_for_an_int8_src_that_is_both_row_major_and_channels_last(library, channels, width):
    """The GEMM kernel of 3.7 and later checks only src's layout, and would take the others for channels-last too."""
    x, w = np.abs(integers(2, channels, width)).astype(np.uint8), integers(3, channels, 1).astype(np.int8)
    src, weights = (dnnl.MemoryDesc.from_array(each, library=library) for each in (x, w))
    op = ops.ConvolutionForward(src=src, weights=weights, dst=dnnl.MemoryDesc((2, 3, width), "s32", library=library))
    for desc in dnnl.PrimitiveDesc(op).implementations():
        np.testing.assert_array_equal(run(desc, src=x, weights=w)[0], np.einsum("ncw,oc->now", x, w[..., 0]))
