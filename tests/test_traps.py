"""Where oneDNN's conventions differ from NumPy's and PyTorch's, a newcomer is understood or told."""

import re
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops

X = np.linspace(-7, 7, 24, dtype=np.float32).reshape(2, 3, 4)
USUAL = {
    "clip": np.clip(X, 0, 6),
    "clip_v2_use_dst_for_bwd": np.clip(X, 0, 6),
    "elu": np.where(X > 0, X, np.expm1(X)),
    "hardsigmoid": np.clip(X + 3, 0, 6) / 6,
    "hardswish": X * np.clip(X + 3, 0, 6) / 6,
    "linear": X,
    "pow": X**2,
    "soft_relu": np.logaddexp(0, X),
    "swish": X / (1 + np.exp(-X)),
}


@pytest.mark.parametrize("algorithm", USUAL)
def test_a_parameter_that_was_left_out_is_named_with_its_usual_value(build, algorithm):
    src = dnnl.Memory(X, library=build("3.13"))
    with pytest.warns(UserWarning, match="The usual choice") as caught:
        ops.EltwiseForward(algorithm=algorithm, src=src)
        assert post_ops.Eltwise(algorithm) == post_ops.Eltwise(algorithm, 0, 0)
    assert [each.filename for each in caught] == [__file__] * 2
    usual = eval(f"dict({str(caught[0].message).partition('choice is ')[2]})")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        op = ops.EltwiseForward(algorithm=algorithm, src=src, **usual)
        post_ops.Eltwise("relu")
    np.testing.assert_allclose(dnnl.Primitive(op)(src=src)["dst"], USUAL[algorithm], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "hint"), [("sigmoid", "logistic"), ("SiLU", "swish with alpha=1"), ("gelu", "gelu_erf")]
)
def test_a_frameworks_name_leads_to_onednns(name, hint):
    with pytest.raises(dnnl.ArgumentError, match=f"oneDNN calls that {hint}"):
        post_ops.Eltwise(name)


@pytest.mark.parametrize("axis", [-1, -2, -3])
def test_a_negative_axis_counts_from_the_end(library, axis):
    x, size = dnnl.Memory(X, library=library), X.shape[axis]
    softmax = dnnl.Primitive(ops.SoftmaxForward(src=x, axis=axis))
    np.testing.assert_allclose(softmax(src=x)["dst"], np.exp(X) / np.exp(X).sum(axis, keepdims=True), rtol=1e-5)
    joined = dnnl.Primitive(ops.Concat(srcs=[x, x], axis=axis))(src0=x, src1=x)["dst"]
    assert np.array_equal(joined, np.concatenate([X, X], axis))
    assert dnnl.PrimitiveDesc(ops.ShuffleForward(src=x, axis=axis, group_size=size)).axis == axis + 3
    scales = np.arange(1, size + 1)
    scaled = dnnl.Primitive(ops.Reorder(src=x, dst=x), dnnl.Attributes(scales={"src": dnnl.PerAxis(scales, axis)}))
    np.testing.assert_allclose(scaled(src=x)["dst"], X * scales.reshape(-1, *[1] * (-1 - axis)), rtol=1e-6)
    assert x.desc.permute_axes((-1, 0, -2)) == x.desc.permute_axes((2, 0, 1))
    with pytest.raises(dnnl.ArgumentError, match=re.escape("axis must be from -3 to 2 for dims (2, 3, 4)")):
        dnnl.PrimitiveDesc(ops.SoftmaxForward(src=x, axis=axis - 3))


def test_attributes_take_negative_axes(build):
    a, b = (dnnl.MemoryDesc(dims, "s8", library=build("3.13")) for dims in ((2, 3), (3, 4)))
    attributes = dnnl.Attributes(post_ops=[post_ops.Prelu(-1)], scales={"weights": dnnl.PerCall(-1)})
    inputs = dnnl.PrimitiveDesc(ops.Matmul(src=a, weights=b), attributes).inputs
    assert (inputs["post_op_0"].dims, inputs["weights_scales"].dims) == ((1, 4), (4,))
