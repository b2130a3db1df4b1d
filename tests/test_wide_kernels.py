"""Requests that oneDNN's kernels for AVX-512 or AVX-VNNI get wrong. On any CPU, each is right, refused or warned of."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops

# These warn of every 8-bit kernel without VNNI, but spoil no small, even weights.
HARMLESS = {"int8-products-saturate", "int8-weights-halved"}
pytestmark = pytest.mark.filterwarnings("ignore:.*without VNNI:dnnl_ffi.DefectWarning")


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.fixture
def md(library):
    return lambda *arguments: dnnl.MemoryDesc(*arguments, library=library)


def assert_right_or_flagged(desc, inputs, expected):
    """Each kernel that is neither refused nor warned of gives `expected`, and there is at least one."""
    sound = [kernel for kernel in desc.implementations() if {defect.id for defect in kernel.defects} <= HARMLESS]
    assert sound
    for kernel in sound:
        np.testing.assert_array_equal(dnnl.Primitive(kernel)(**inputs)["dst"], expected, err_msg=kernel.implementation)


def test_a_comparison_after_a_product_of_five_columns(md):
    a, b, row = integers(6, 9), integers(9, 5), integers(1, 5)
    attributes = dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("ge", md(row.shape))])
    desc = dnnl.PrimitiveDesc(ops.Matmul(src=md(a.shape), weights=md(b.shape)), attributes)
    inputs = {"src": a, "weights": b, "post_op_0": row}
    assert_right_or_flagged(desc, inputs, a @ b >= row)


def test_row_major_pooling_with_a_full_size_post_op(md):
    x, shift = integers(1, 16, 4, 4), integers(1, 16, 2, 2)
    op = ops.PoolingForward(algorithm="max", src=md(x.shape), kernel=2, strides=2)
    desc = dnnl.PrimitiveDesc(op, dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("add", md(shift.shape))]))
    expected = x.reshape(1, 16, 2, 2, 2, 2).max((3, 5)) + shift
    assert_right_or_flagged(desc, {"src": x, "post_op_0": shift}, expected)


def test_the_gradient_of_bf16_max_pooling_with_a_window_of_256(md):
    x = np.zeros((1, 16, 16, 16), pytest.importorskip("ml_dtypes").bfloat16)
    x[0, range(16), range(16), 7] = 1
    op = ops.PoolingForward(
        algorithm="max", src=md(x.shape, "bf16", "nhwc"), kernel=16, strides=16, prop_kind="forward_training"
    )
    if not (first := dnnl.PrimitiveDesc.create(op, allow_empty=True)):
        pytest.skip("this CPU has no bf16 pooling")
    for forward in first.implementations():
        backward = dnnl.PrimitiveDesc(ops.PoolingBackward(forward=forward))
        if not forward.defects and not backward.defects:
            saved = dnnl.Primitive(forward)(src=x)
            gradient = dnnl.Primitive(backward)(diff_dst=saved["dst"], workspace=saved["workspace"])["diff_src"]
            np.testing.assert_array_equal(gradient, x)


def test_a_strided_s8_deconvolution_to_an_odd_width(md):
    x, w = integers(1, 32, 7, 7).astype(np.int8), 2 * integers(32, 32, 3, 3).astype(np.int8)
    padded = np.zeros((1, 32, 15, 15), np.float32)
    for row, column in np.ndindex(3, 3):
        products = np.einsum("nihw,oi->nohw", x.astype(int), w[..., row, column])
        padded[..., row : row + 14 : 2, column : column + 14 : 2] += products
    tensors = {
        "src": md(x.shape, "s8", "any"),
        "weights": md(w.shape, "s8", "any"),
        "dst": md((1, 32, 13, 13), "f32", "any"),
    }
    desc = dnnl.PrimitiveDesc(ops.DeconvolutionForward(**tensors, strides=2, padding_l=1))
    assert_right_or_flagged(desc, {"src": x, "weights": w}, padded[..., 1:-1, 1:-1])


def test_an_8_bit_depthwise_convolution_with_a_post_op_for_each_channel(md):
    x, w, shift = np.abs(integers(1, 3, 8)).astype(np.uint8), integers(3, 1, 1, 1).astype(np.int8), integers(1, 3, 1)
    op = ops.ConvolutionForward(
        src=md(x.shape, "u8", "acb"), weights=md(w.shape, "s8", "any"), dst=md(x.shape, "f32", "acb")
    )
    desc = dnnl.PrimitiveDesc(op, dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("add", md(shift.shape))]))
    inputs = {"src": x, "weights": w, "post_op_0": shift}
    assert_right_or_flagged(desc, inputs, x * w.reshape(3, 1) + shift)
