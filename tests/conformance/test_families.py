"""Whole references against PyTorch, for the families other than pooling, reduction and the recurrent cells."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import post_ops
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.runner.compare import compare, stored

ops = dnnl.ops


def normal(**shapes):
    rng = np.random.default_rng(0)
    return {role: rng.standard_normal(shape).astype(np.float32).astype(float) for role, shape in shapes.items()}


def reference(op, inputs, attributes=None, backward=None, **fields):
    """What conformance expects of `op`, whose tensor fields are taken from `inputs` unless they are in `fields`."""
    tensors = {role: dnnl.MemoryDesc(x.shape) for role, x in inputs.items() if role in op.__dataclass_fields__}
    problem = op(**tensors | fields)._problem().replace(attributes=attributes or dnnl.Attributes())
    if backward:
        gradients = {f"diff_{role}": desc for role, desc in problem.tensors().items()}
        problem = problem.replace(name=backward._name(), prop_kind="backward", **gradients)
    return FAMILIES[problem.family].reference(problem, inputs)


def assert_agrees(torch, function, inputs, op, backwards, **fields):
    """The forward and every gradient equal PyTorch's, and a result that is 0.1% off is caught."""
    tensors = {role: torch.tensor(x, requires_grad=True) for role, x in inputs.items()}
    dst = function(**tensors)
    given = inputs | normal(diff_dst=dst.shape)
    dst.backward(torch.tensor(given["diff_dst"]))
    theirs = {"dst": dst.detach().numpy()} | {f"diff_{role}": x.grad.numpy() for role, x in tensors.items()}
    ours = reference(op, inputs, **fields)
    given |= {role: ours[role].values for role in ("mean", "variance") if role in ours}
    for backward in backwards:
        ours |= reference(op, given, backward=backward, **fields)
    for role, values in theirs.items():
        np.testing.assert_allclose(ours[role].values, values, atol=1e-11, err_msg=role)
        assert not compare(role, values.astype(np.float32), ours[role]).faults
        assert compare(role, (1.001 * values).astype(np.float32), ours[role]).faults


def test_convolution(torch):
    def function(src, weights, bias):
        return torch.conv2d(src, weights.flatten(0, 1), bias, (2, 1), (1, 2), (1, 2), groups=2)

    inputs = normal(src=(2, 6, 7, 5), weights=(2, 4, 3, 3, 2), bias=8)
    backwards = ops.ConvolutionBackwardData, ops.ConvolutionBackwardWeights
    geometry = {"strides": (2, 1), "padding_l": (1, 2), "dilation": (0, 1)}
    assert_agrees(torch, function, inputs, ops.ConvolutionForward, backwards, **geometry)


def test_deconvolution(torch):
    def function(src, weights, bias):
        weights = weights.transpose(1, 2).flatten(0, 1)
        return torch.conv_transpose2d(src, weights, bias, (2, 3), (1, 0), groups=2, dilation=(1, 2))

    inputs = normal(src=(2, 6, 4, 5), weights=(2, 4, 3, 3, 2), bias=8)
    backwards = ops.DeconvolutionBackwardData, ops.DeconvolutionBackwardWeights
    geometry = {"strides": (2, 3), "padding_l": (1, 0), "dilation": (0, 1)}
    assert_agrees(torch, function, inputs, ops.DeconvolutionForward, backwards, **geometry)


def test_inner_product(torch):
    def function(src, weights, bias):
        return src.flatten(1) @ weights.flatten(1).T + bias

    backwards = ops.InnerProductBackwardData, ops.InnerProductBackwardWeights
    inputs = normal(src=(3, 4, 2), weights=(5, 4, 2), bias=5)
    assert_agrees(torch, function, inputs, ops.InnerProductForward, backwards)


def test_prelu(torch):
    def function(src, weights):
        return torch.prelu(src, weights.ravel())

    assert_agrees(torch, function, normal(src=(3, 4, 5), weights=(1, 4, 1)), ops.PreluForward, [ops.PreluBackward])


@pytest.mark.parametrize("variant", ["batch", "batch with add and relu", "layer", "rms", "group"])
def test_normalization(torch, variant):
    def function(src, scale, shift, src1=None):
        f = torch.nn.functional
        if variant == "layer":
            return f.layer_norm(src, (6,), scale, shift, 0.25)
        if variant == "rms":
            return src * (src.square().mean(-1, keepdim=True) + 0.25).rsqrt() * scale + shift
        if variant == "group":
            return f.group_norm(src, 2, scale, shift, 0.25)
        result = f.batch_norm(src, None, None, scale, shift, training=True, eps=0.25)
        return result if src1 is None else torch.relu(result + src1)

    family = "Layer" if variant == "rms" else variant.split()[0].title()
    inputs = normal(src=(3, 6, 6), scale=6, shift=6, **({"src1": (3, 6, 6)} if "add" in variant else {}))
    flags = ["use_scale", "use_shift", *["fuse_norm_add_relu"] * ("add" in variant), *["rms_norm"] * (variant == "rms")]
    fields = {"epsilon": 0.25, "flags": flags} | ({"groups": 2} if variant == "group" else {})
    forward, backward = (getattr(ops, f"{family}Normalization{way}") for way in ("Forward", "Backward"))
    assert_agrees(torch, function, inputs, forward, [backward], **fields)


def test_quantization_and_post_ops_come_in_the_documented_order():
    inputs = {
        "src": np.array([[5.0, 7]]),
        "weights": np.array([[1.0, -2], [3, -4]]),
        "bias": np.array([[1.0, 2]]),
        "dst": np.array([[255.0, 4]]),
        "post_op_1": np.array([[9, 0.5]]),
        "post_op_2": np.array([[2.0]]),
    }
    chain = [post_ops.Sum(2, 1, "s8"), post_ops.Prelu(1), post_ops.Binary("mul", dnnl.MemoryDesc((1, 1)))]
    scales = {"src": 0.5, "weights": dnnl.PerAxis([1, 4], 1), "dst": 0.25}
    attributes = dnnl.Attributes(post_ops=chain, scales=scales, zero_points={"src": 3, "dst": 10})
    types = {"src": "u8", "weights": "s8", "dst": "u8"}
    descs = {role: dnnl.MemoryDesc(inputs[role].shape, data_type) for role, data_type in types.items()}
    # Products 14, -20; scaled 7, -40; biased 8, -38; summed 4, -32; PReLU 4, -16; doubled 8, -32.
    assert reference(ops.Matmul, inputs, attributes, **descs)["dst"].values.tolist() == [[42, -118]]


def test_a_real_layer_of_integers_has_no_tolerance():
    inputs = {role: np.rint(x) for role, x in normal(src=(1, 512, 7, 7), weights=(64, 512, 3, 3)).items()}
    expected = reference(ops.ConvolutionForward, inputs, padding_l=1)["dst"]
    assert not expected.error.any()
    assert np.array_equal(stored(expected.values, np.dtype(np.float32)), expected.values)
