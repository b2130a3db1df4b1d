"""The array functions against the node tests that the onnx package generates."""

import inspect
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl

ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softplus", "Mish": "mish"}
ACTIVATIONS |= {"HardSwish": "hardswish", "Elu": "elu", "LeakyRelu": "leaky_relu", "Selu": "selu"}


def conv_transpose(x, w, bias=None, *, strides=1, pads=None, dilations=1, group=1, output_padding=0):
    before, after = np.reshape(pads or [0, 0], (2, -1)).tolist()
    return (
        dnnl.conv_transpose(x, w, bias, strides, before, output_padding, group, dilations) if before == after else None
    )


def resize(x, factors, *, mode="nearest"):
    """ONNX's default for nearest is PyTorch's only for whole factors."""
    sizes = factors if factors.dtype.kind == "i" else factors * x.shape
    is_same = (sizes % (1 if mode == "linear" else np.array(x.shape)) == 0).all() and mode != "cubic"
    return dnnl.interpolate(x, sizes[2:].astype(int), mode=mode) if is_same else None


def attention(q, k, v, mask=None, *, scale=None, is_causal=0):
    if q.ndim != 4 or q.shape[1] != k.shape[1] or (is_causal and mask is not None):
        return None
    return dnnl.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, scale=scale)


# A node is left out if it has inputs or attributes that its function here lacks, or if that returns None.
NODES = {
    **{node: lambda x, *, name=name: dnnl.activation(x, name) for node, name in ACTIVATIONS.items()},
    "Gelu": lambda x, *, approximate="": dnnl.activation(x, "gelu_tanh" if approximate == "tanh" else "gelu"),
    "Softmax": lambda x, *, axis=-1: dnnl.softmax(x, axis),
    "LogSoftmax": lambda x, *, axis=-1: dnnl.log_softmax(x, axis),
    "LayerNormalization": lambda x, w, b, *, axis=-1, epsilon=1e-5: dnnl.layer_norm(x, x.shape[axis:], w, b, epsilon),
    "GlobalAveragePool": lambda x: dnnl.adaptive_avg_pool(x, 1),
    "ConvTranspose": conv_transpose,
    "Resize": resize,
    "Attention": attention,
}


@pytest.fixture(scope="module")
def cases():
    nodes = pytest.importorskip("onnx.backend.test.case.node", reason="onnx is optional: pip install '.[peers]'")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in NODES:  # importing a module generates its cases
            __import__(f"{nodes.__name__}.{name.lower()}")
    return [case for case in nodes._NodeTestCases if len(case.model.graph.node) == 1]


@pytest.mark.parametrize("name", NODES)
def test_node(cases, name):
    from onnx.helper import get_attribute_value

    compared = 0
    for case in cases:
        (node,), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        values = {each.name: get_attribute_value(each) for each in node.attribute}
        attributes = {key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()}
        if node.op_type != name or inputs[0].dtype != np.float32 or (name != "Resize" and "" in node.input):
            continue
        try:
            inspect.signature(NODES[name]).bind(*inputs, **attributes)
        except TypeError:
            continue
        if (result := NODES[name](*inputs, **attributes)) is not None:
            np.testing.assert_allclose(result, outputs[0], case.rtol, 5e-6, err_msg=case.name)
            compared += 1
    assert compared
