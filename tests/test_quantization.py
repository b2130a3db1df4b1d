"""The attributes of oneDNN 3.4 and later, and values that come with each call: right, or refused with the reason."""

import ctypes
import mmap
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import Attributes, Dropout, PerAxis, PerCall, ops, post_ops

pytestmark = pytest.mark.filterwarnings("ignore:.*(without VNNI|dropout-four-at-a-time)")

RNG = np.random.default_rng(0)
X, W = RNG.integers(0, 9, (6, 64)).astype(np.uint8), RNG.integers(-4, 5, (64, 48)).astype(np.int8)
PRODUCT = X.astype(np.float64) @ W


def needing(library, *version):
    if library.version < version:
        pytest.skip("this build lacks the attribute, as test_an_older_build_says_what_it_needs checks")
    return library


def matmul(library, src=X, weights=W, dst="f32", **attributes):
    op = ops.Matmul(src=src, weights=weights, dst=dnnl.MemoryDesc((len(src), 48), dst, library=library))
    return dnnl.Primitive(op, Attributes(**attributes))


def powers(*shape):
    return RNG.choice([0.25, 0.5, 2], shape).astype(np.float32)


@pytest.mark.arm
def test_one_primitive_takes_new_scales_and_zero_points_with_each_call(library):
    needing(library, 3, 0)
    layer = matmul(library, scales={"src": PerCall(), "weights": PerCall(1)}, zero_points={"src": PerCall()})
    assert {role: desc.dims for role, desc in layer.desc.inputs.items() if "_" in role} == {
        "src_scales": (1,),
        "weights_scales": (48,),
        "src_zero_points": (1,),
    }
    columns = powers(1, 48)
    layer = layer.hold(weights=W, weights_scales=columns)
    for scale, point in [(0.5, 3), (np.float32(4), np.int64(0)), (np.array(2, np.float32), np.array([1], np.int32))]:
        y = layer(src=X, src_scales=scale, src_zero_points=point)["dst"]
        np.testing.assert_array_equal(y, (X - np.float64(point)) @ W * columns * scale)


def test_a_bound_execution_sees_new_values(library):
    scale = np.ones((), np.float32)
    for host_scalar in [False, True][: 1 + (needing(library, 3, 0).version >= (3, 10))]:
        run = matmul(library, scales={"src": PerCall(host_scalar=host_scalar)}).bind(src=X, weights=W, src_scales=scale)
        for scale[...] in (2, 0.5):
            np.testing.assert_array_equal(run()["dst"].numpy(), PRODUCT * scale)


def test_scales_may_end_where_memory_does(library):
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    whole = np.frombuffer(pages, np.float32)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    scales = whole[: mmap.PAGESIZE // 4][-3:]
    scales[:] = 1, 2, 4
    x, w = np.ones((1, 4, 2, 2), np.uint8), np.ones((3, 4, 1, 1), np.int8)
    src, weights, dst = (
        dnnl.MemoryDesc(*each, "any", library=needing(library, 3, 0))
        for each in [(x.shape, "u8"), (w.shape, "s8"), ((1, 3, 2, 2), "f32")]
    )
    op = ops.ConvolutionForward(src=src, weights=weights, dst=dst)
    y = dnnl.Primitive(op, Attributes(scales={"weights": PerCall(0)}))(src=x, weights=w, weights_scales=scales)["dst"]
    assert y[0, :, 0, 0].tolist() == [4, 8, 16]


@pytest.mark.parametrize("data_type", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("fixed", [True, False])
def test_weights_are_decompressed_in_groups(library, data_type, fixed):
    x, scales, points = X.astype(np.float32), powers(2, 48), RNG.integers(-2, 3, (4, 48)).astype(np.int8)
    layouts = ((0, 1), (32, 1), data_type), ((0, 1), (16, 1), "s8")
    factors = [
        PerAxis(values, *layout) if fixed else PerCall(*layout)
        for values, layout in zip((scales, points), layouts, strict=True)
    ]
    attributes = {"scales": {"weights": factors[0]}, "zero_points": {"weights": factors[1]}, "apply_to_int": True}
    layer = matmul(needing(library, 3, 12), x, **attributes)
    dtype = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}[data_type]
    given = {} if fixed else {"weights_scales": scales.astype(dtype), "weights_zero_points": points}
    expected = x @ ((W - points.repeat(16, 0)) * scales.repeat(32, 0))
    np.testing.assert_array_equal(layer(src=x, weights=W, **given)["dst"], expected)


def test_scales_follow_a_size_that_is_given_at_run_time(library):
    src, dst = (dnnl.MemoryDesc(*each, library=needing(library, 3, 13)) for each in [((None, 64), "u8"), ((None, 48),)])
    layer = dnnl.Primitive(ops.Matmul(src=src, weights=W, dst=dst), Attributes(scales={"src": PerCall(0)}))
    for rows in (6, 2):
        scales = powers(rows, 1)
        np.testing.assert_array_equal(layer(src=X[:rows], weights=W, src_scales=scales)["dst"], PRODUCT[:rows] * scales)
    with pytest.raises(dnnl.ArgumentError, match=r"src_scales has shape \(2,\), but the primitive needs \(6,\)"):
        layer(src=X, weights=W, src_scales=scales)


@pytest.mark.parametrize("dropout", [Dropout(), Dropout(seed_data_type="s64", use_offset=True, host_scalars=True)])
def test_dropout_keeps_what_its_mask_says(library, dropout):
    x, w = X.astype(np.float32), W.astype(np.float32)
    layer = matmul(needing(library, 3, 11), x, w, dropout=dropout).hold(src=x, weights=w, dropout_probability=0.75)
    more = {"dropout_offset": 2**40} if dropout.use_offset else {}
    first, again, other = (layer(dropout_seed=seed, **more) for seed in (7, 7, 8))
    np.testing.assert_array_equal(first["dst"], PRODUCT * first["dropout_mask"] * 4)
    assert 0.15 < first["dropout_mask"].mean() < 0.35
    assert np.array_equal(first["dropout_mask"], again["dropout_mask"])
    assert not np.array_equal(first["dropout_mask"], other["dropout_mask"])


@pytest.mark.parametrize(
    "attributes",
    [{"dropout": Dropout()}, {"dropout": Dropout(mask=False)}, {"rounding_mode": {"dst": "stochastic"}}],
    ids=str,
)
def test_a_raw_handle_that_needs_more_arguments_does_not_run(library, attributes):
    desc = matmul(needing(library, 3, 11), X.astype(np.float32), W.astype(np.float32), **attributes).desc
    with pytest.raises(dnnl.UnimplementedError, match="make it from an op and Attributes"):
        dnnl.Primitive(dnnl.PrimitiveDesc.from_handle(desc.handle, ops.Matmul, library=library))


def test_modes_reach_the_library(library):
    modes = {"fpmath_mode": "bf16", "apply_to_int": True, "accumulation_mode": "relaxed"}
    desc = matmul(needing(library, 3, 5), X.astype(np.float32), **modes).desc
    assert dnnl.PrimitiveDesc.from_handle(desc.handle, ops.Matmul, library=library).attributes == Attributes(**modes)


def test_select(library):
    other, condition = powers(1, 48), RNG.integers(0, 2, (6, 48)).astype(np.int8)
    select = post_ops.Binary("select", dnnl.MemoryDesc.from_array(other, library=needing(library, 3, 9)), condition)
    y = matmul(library, post_ops=[select])(src=X, weights=W, post_op_0=other, post_op_0_src2=condition)["dst"]
    np.testing.assert_array_equal(y, np.where(condition, PRODUCT, other))


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise(library, stride):
    x, w, taps, bias = powers(1, 16, 5, 5), powers(16, 16, 1, 1), powers(16, 1, 1, 3, 3), powers(16)
    src, weights = (dnnl.MemoryDesc(each.shape, "f32", "any", library=library) for each in (x, w))
    chain = [post_ops.Depthwise(stride=stride, bias_data_type="f32"), post_ops.Eltwise("linear", -1)]
    desc = dnnl.PrimitiveDesc.create(
        ops.ConvolutionForward(src=src, weights=weights), Attributes(post_ops=chain), allow_empty=True
    )
    if desc is None:
        pytest.skip("the build has no such kernel for this CPU")
    y = dnnl.Primitive(desc)(src=x, weights=w, depthwise_weights=taps, depthwise_bias=bias)["dst"]
    padded = np.pad(np.einsum("nchw,oc->nohw", x, w[..., 0, 0]), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    np.testing.assert_array_equal(y, -(windows * taps).sum((-2, -1)) - bias[:, None, None])


@pytest.mark.parametrize(
    ("attributes", "since"),
    [
        ({"scales": {"src": PerCall()}}, (3, 0)),
        ({"scales": {"weights": PerAxis([1] * 96, (0, 1), (32, 1))}}, (3, 4)),
        ({"zero_points": {"weights": PerCall(data_type="s8")}}, (3, 4)),
        ({"apply_to_int": True}, (3, 4)),
        ({"accumulation_mode": "relaxed"}, (3, 4)),
        ({"rounding_mode": {"dst": "stochastic"}}, (3, 6)),
        ({"dropout": Dropout()}, (3, 6)),
        ({"zero_points": {"src": PerCall(host_scalar=True)}}, (3, 10)),
        ({"precomputed_reductions": {"src": PerCall((0, 1), (1, 32))}}, (3, 10)),
    ],
    ids=str,
)
def test_an_older_build_says_what_it_needs(build, attributes, since):
    with pytest.raises(dnnl.UnimplementedError, match="needs oneDNN {}.{} or later.*dnnl-ffi fetch".format(*since)):
        matmul(build("2.6.0" if since == (3, 0) else "3.2"), **attributes)


def test_defaults_may_be_spelt_out_on_any_build(library):
    layer = matmul(library, accumulation_mode="strict", rounding_mode={"dst": "environment"}, apply_to_int=False)
    np.testing.assert_array_equal(layer(src=X, weights=W)["dst"], PRODUCT)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (lambda: {"scales": {"weights": PerCall((0, 1), 32)}}, r"such as \(32, 1\)"),
        (lambda: {"scales": {"weights": PerCall((0, 1), (48, 1))}}, "do not divide axis 0"),
        (lambda: {"scales": {"weights": PerCall(1, (32, 1))}}, "add it to axes"),
        (lambda: {"scales": {"weights": PerAxis([1] * 48, (0, 1), (32, 1))}}, "need 96 values"),
        (lambda: {"scales": {"weights": PerAxis([1e6] * 48, 1, data_type="f16")}}, "finite in float16"),
        (lambda: {"scales": {"weights": PerCall(data_type="s8")}}, "data_type of scales"),
        (lambda: {"scales": {"weights": PerCall(1, host_scalar=True)}}, "cannot have axes"),
        (lambda: {"zero_points": {"weights": PerAxis([8] * 48, 1, data_type="s4")}}, "from -8 to 7"),
        (lambda: {"zero_points": {"weights": PerCall(data_type="u4")}}, "must vary along an axis"),
        (lambda: {"rounding_mode": {"src": "stochastic"}}, "key of rounding_mode"),
        (lambda: {"dropout": 0.5}, "Dropout"),
        (lambda: {"rnn_weights_qparams": PerCall()}, "must be a number"),
        (lambda: {"post_ops": [post_ops.Binary("select", X)]}, "src2 is the condition"),
        (lambda: {"post_ops": [post_ops.Depthwise()]}, "1x1 kernel"),
        (lambda: {"post_ops": [post_ops.Depthwise(), post_ops.Sum()]}, "cannot also hold a Sum"),
    ],
)
def test_bad_attributes_are_named(attributes, message):
    with pytest.raises(dnnl.Error, match=message):
        matmul(dnnl.load(), **attributes())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "weights_scales is missing"),
        ({"weights_scales": 2.0}, r"needs \(48,\)"),
        ({"weights_scales": np.ones((2, 24), np.float32)}, r"needs \(48,\)"),
        ({"weights_scales": np.ones(48, np.float16)}, "astype"),
        ({"weights_scales": powers(48), "src_scales": 1}, "src_scales is not an argument"),
    ],
)
def test_bad_values_are_named(build, given, message):
    with pytest.raises(dnnl.Error, match=message):
        matmul(build("3.2"), scales={"weights": PerCall(1)})(src=X, weights=W, **given)


def test_a_million_values_stay_in_one_array(build):
    values, library = powers(2**20), build("3.2")
    op = ops.Reorder(src=dnnl.MemoryDesc(values.shape, "s8", library=library), dst=values)
    dnnl.Primitive(op)  # the imports are not measured
    tracemalloc.start()
    attributes = Attributes(scales={"src": PerAxis(values, 0)})
    primitive = dnnl.Primitive(op, attributes)
    assert attributes in {Attributes(scales={"src": PerAxis(values, 0)})} and len(repr(attributes)) < 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * values.nbytes  # Python's floats alone would take 8 times as much
    expected = values.copy()
    values[:] = 1
    np.testing.assert_array_equal(primitive(src=np.ones(values.shape, np.int8))["dst"], expected)
    assert PerAxis([1, 2], 0).values == (1, 2)
