"""Post-ops and quantization mean the same on every build, or are refused."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import Attributes, PerAxis, ops, post_ops
from tests import references

RNG = np.random.default_rng(0)
X, W, ROW = RNG.integers(0, 9, (3, 4)), RNG.integers(-4, 5, (4, 5)), RNG.integers(-4, 5, (1, 5)).astype(np.float32)
COLUMNS = np.array([0.5, 1, 2, 4, 0.25])


def multiply(library, attributes, types=("u1", "i1", "f4"), **more):
    arrays = {"src": X.astype(types[0]), "weights": W.astype(types[1])}
    dst = dnnl.MemoryDesc((3, 5), np.dtype(types[2]), library=library)
    op = ops.Matmul(**arrays, bias=more.get("bias"), dst=dst)
    return dnnl.Primitive(op, attributes)(**arrays, **more)["dst"]


@pytest.mark.arm
def test_post_ops_apply_in_order(library):
    before = np.ones((3, 5), np.float32)
    row = dnnl.MemoryDesc(ROW.shape, library=library)
    chain = [post_ops.Sum(0.5), post_ops.Eltwise("relu", 0.25), post_ops.Binary("mul", row)]
    y = multiply(library, Attributes(post_ops=chain), ["f4"] * 3, dst=before, post_op_2=ROW)
    total = X @ W + 0.5
    np.testing.assert_array_equal(y, np.where(total > 0, total, total / 4) * ROW)
    assert (before == 1).all()
    with pytest.raises(dnnl.ArgumentError, match="dst is missing"):
        multiply(library, Attributes(post_ops=chain), ["f4"] * 3, post_op_2=ROW)


def test_prelu_post_op(library):
    x = np.arange(-6, 6, dtype=np.float32).reshape(1, 3, 2, 2)
    identity, slopes = np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1), abs(x[:, :, :, :1]) + 1
    op = ops.ConvolutionForward(src=dnnl.Memory(x, library=library), weights=identity)
    attributes = Attributes(post_ops=[post_ops.Prelu(axes=(1, 2))])
    y = dnnl.Primitive(op, attributes)(src=x, weights=identity, post_op_0=slopes)["dst"]
    np.testing.assert_array_equal(y, np.where(x > 0, x, x * slopes))
    if library.version < (3,):
        with pytest.raises(dnnl.UnimplementedError, match="only after a convolution"):
            multiply(library, Attributes(post_ops=[post_ops.Prelu()]))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (Attributes(scales={"src": 0.5, "weights": 4}), 2 * X @ W),
        (Attributes(scales={"weights": PerAxis(COLUMNS, 1), "dst": 0.5}), X @ W * COLUMNS * 2),
        (Attributes(zero_points={"src": 3, "weights": -1, "dst": 2}), (X - 3) @ (W + 1) + 2),
        (
            Attributes(
                scales={"src": 2, "dst": 4}, zero_points={"dst": 1}, post_ops=[post_ops.Eltwise("linear", 1, 8)]
            ),
            (2 * X @ W + 8) / 4 + 1,
        ),
    ],
)
def test_scales_and_zero_points(library, attributes, expected):
    np.testing.assert_array_equal(multiply(library, attributes), expected)


def test_scales_come_before_the_bias_or_are_refused(library):
    attributes = Attributes(scales={"src": 0.5})
    if library.version < (3,):
        with pytest.raises(dnnl.UnimplementedError, match="Add the bias in a binary post-op"):
            multiply(library, attributes, bias=ROW)
    else:
        np.testing.assert_array_equal(multiply(library, attributes, bias=ROW), X @ W / 2 + ROW)
    np.testing.assert_array_equal(multiply(library, Attributes(scales={"dst": 2}), bias=ROW), (X @ W + ROW) / 2)


@pytest.mark.arm
def test_a_reorder_quantizes_and_a_binary_scales_each_input(library):
    x = np.array([-1, 0.5, 200], np.float32)
    reorder = ops.Reorder(src=x, dst=dnnl.MemoryDesc((3,), "u8", library=library))
    quantize = dnnl.Primitive(reorder, Attributes(scales={"dst": 0.5}, zero_points={"dst": 10}))
    q = quantize(src=x)["dst"]
    assert q.tolist() == [8, 11, 255]
    add = ops.Binary(algorithm="add", src0=reorder.dst, src1=reorder.dst)
    assert dnnl.Primitive(add, Attributes(scales={"src0": 2, "src1": 3}))(src0=q, src1=q)["dst"].tolist() == [
        40,
        55,
        255,
    ]


@pytest.mark.parametrize("mode", ["strict", "bf16", "any"])
def test_fpmath_mode_reaches_the_library(library, mode):
    op = ops.Matmul(src=dnnl.MemoryDesc((3, 4), library=library), weights=W.astype("f4"))
    abi, desc = library._abi, dnnl.PrimitiveDesc(op, Attributes(fpmath_mode=mode))
    attr = abi.get("const_dnnl_primitive_attr_t", abi.c.dnnl_primitive_desc_get_attr, desc.handle)
    assert abi.get("dnnl_fpmath_mode_t", abi.c.dnnl_primitive_attr_get_fpmath_mode, attr) == getattr(
        abi.c, f"dnnl_fpmath_mode_{mode}"
    )
    np.testing.assert_array_equal(multiply(library, desc.attributes, ["f4"] * 3), X @ W)  # bf16 holds these exactly


def test_deterministic_reaches_the_library_or_is_refused(library):
    op = ops.Matmul(src=dnnl.MemoryDesc((3, 4), library=library), weights=W.astype("f4"))
    plain = dnnl.PrimitiveDesc(op, Attributes(deterministic=False))
    assert dnnl.PrimitiveDesc.from_handle(plain.handle, ops.Matmul, library=library).attributes == Attributes()
    if library.version < (3, 4):
        with pytest.raises(dnnl.UnimplementedError, match=r"deterministic needs oneDNN 3\.4 or later"):
            dnnl.PrimitiveDesc(op, Attributes(deterministic=True))
        return
    desc = dnnl.PrimitiveDesc(op, Attributes(deterministic=True))
    wrapped = dnnl.PrimitiveDesc.from_handle(desc.handle, ops.Matmul, library=library)
    assert repr(wrapped.attributes) == "Attributes(deterministic=True)"
    np.testing.assert_array_equal(dnnl.Primitive(wrapped)(src=X.astype("f4"), weights=W.astype("f4"))["dst"], X @ W)


@pytest.mark.parametrize(("kind", "gates"), [("LstmForward", 4), ("GruForward", 3)])
@pytest.mark.parametrize("per_channel", [False, True])
def test_int8_recurrent_cells(library, kind, gates, per_channel):
    rng, scale, shift = np.random.default_rng(1), 100, 128
    q = rng.integers(shift - scale, shift + scale, (4, 3, 8)).astype(np.uint8)
    # Weights of 7 bits, so that pairs of products fit the 16 bits that CPUs without VNNI sum them in.
    factors = rng.choice([128.0, 256.0], (gates, 8)) if per_channel else 128.0
    layer, recurrent = (rng.integers(-63, 64, (2, 1, 1, 8, gates, 8)) / factors).astype(np.float32)
    bias = rng.uniform(-0.5, 0.5, (1, 1, gates, 8)).astype(np.float32)
    weights = dnnl.MemoryDesc(layer.shape, "s8", "any", library=library)
    op = getattr(ops, kind)(src_layer=q, weights_layer=weights, weights_iter=weights, bias=bias)
    attributes = Attributes(
        rnn_data_qparams=(scale, shift), rnn_weights_qparams=PerAxis(factors, (3, 4)) if per_channel else factors
    )
    if not (desc := dnnl.PrimitiveDesc.create(op, attributes, allow_empty=True)):
        assert library.isa.startswith(("asimd", "sve"))
        pytest.skip("int8 cells need x86's packed GEMM")
    cell = dnnl.Primitive(desc).hold(weights_layer=layer, weights_iter=recurrent, bias=bias)

    x, parameters = (q - float(shift)) / scale, (layer[0, 0], recurrent[0, 0], bias[0, 0])
    if gates == 4:
        expected = references.lstm(x, *parameters)
    else:
        expected = references.augru(x, np.zeros((4, 3, 1)), *parameters, np.zeros((3, 8)))
    # Each state is rounded to a step of 1/scale, and feeds the next.
    np.testing.assert_allclose(
        (cell(src_layer=q)["dst_layer"] - float(shift)) / scale, expected, atol=2 / scale, rtol=0
    )

    if desc.weights_layer_desc.format_kind == "opaque":
        with pytest.raises(dnnl.ArgumentError, match="weights_layer has a packed layout that nothing has filled"):
            cell(src_layer=q, weights_layer=dnnl.Memory(desc.weights_layer_desc))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda: {"post_ops": ["relu"]}, "post_ops must hold"),
        (lambda: {"post_ops": [post_ops.Sum()] * 33}, "at most 32"),
        (lambda: {"post_ops": [post_ops.Binary("select", ROW)]}, "src2 is the condition"),
        (lambda: {"post_ops": [post_ops.Prelu(axes=2)]}, "axes of a Prelu"),
        (lambda: {"scales": 0.5}, "must be a dict"),
        (lambda: {"scales": {"src": 0}}, "finite in float32 and not zero"),
        (lambda: {"scales": {"src": [1, 2]}}, "PerAxis"),
        (lambda: {"scales": {"source": 1}}, "has only src, weights, dst"),
        (lambda: {"scales": {"weights": PerAxis([1, 2], 1)}}, "need 5 values"),
        (lambda: {"zero_points": {"src": 0.5}}, "32-bit integers"),
        (lambda: {"fpmath_mode": "fast"}, "fpmath_mode cannot be"),
        (lambda: {"deterministic": "yes"}, "deterministic must be"),
        (lambda: {"rnn_data_qparams": [1]}, r"\(scale, shift\)"),
    ],
)
def test_bad_attributes(library, fields, message):
    with pytest.raises(dnnl.Error, match=message):
        multiply(library, Attributes(**fields()))
