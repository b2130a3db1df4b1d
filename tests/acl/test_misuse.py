"""Wrong types, shapes and values at every public entry give a result or one of our errors.

MISUSE_CALLS sets how many calls are made. They are made in a subprocess, so that a crash is a failure like any other.
"""

import decimal
import fractions
import os
import random
import warnings

import numpy as np

import acl_ffi as acl

X = np.ones((1, 2, 4, 4), np.float32)
ATTRS = acl.Pool2dAttributes("max", 2, stride=2)
BACKENDS = ["auto", "acl", "numpy"]

# fmt: off
NUMBERS = [0, 1, 2, 3, 5, -1, 2**24, 2**24 + 1, 2**31, 2**32 + 2, 2**64, -(2**63), 10**5000, np.int8(2), np.uint64(3)]
JUNK = [
    *NUMBERS, None, True, np.True_, 0.5, 2.0, np.nan, np.inf, np.float16(2), 1j, fractions.Fraction(1, 2),
    decimal.Decimal(2), np.timedelta64(2), "", "max", "NHWC", "ceil", "u32", "\0", "\ud800", b"max", ..., object(), int,
    np.float32, np.floating, np.dtype("f8"), np.dtype([("a", "f")]), len, (), [], {}, {2}, (2,), (2, 2), [2, None],
    (1, 1, 1, 1), (2**24,) * 4, (1, 2, 0, 4), [[2, 2]], range(2), range(3, 1), range(2**70), slice(2), iter([2, 2]),
    {"src": X}, {"src": None, "dst": None}, {1: 2, "dst": 3}, X, X[0], X[:0], X.T, X[..., ::-1], X[0, 0, 0, 0],
    np.array(2), np.array([2, 2]), np.ma.masked_array(X), np.broadcast_to(X[0, 0, 0, 0], (2**15,) * 4),
    memoryview(X),
    *(X.astype(dtype) for dtype in ["?", "b", "B", "e", "d", "F", "O", "U", ">f4", "I", "M8[s]"]), X * np.nan, ATTRS,
    acl.Pool2dAttributes(), acl.PoolingLayerInfo(), acl.Size2D(), acl.Padding2D(), acl.QuantizationInfo(1e30, 2**15),
    acl.TensorInfo(), acl.TensorInfo((2**24,) * 4), acl.Window(range(9)), acl.Window(range(0)), acl.Status("no"),
    acl.DataType.U32, acl.PoolingType.L2, acl.CpuPoolingKernel, acl.ActivationLayerInfo("gelu"),
    [acl.QuantizationInfo()],
]
# fmt: on


def operator_entries(rng, x, sizes, common):
    def ones(*shape):
        return np.ones(shape, x.dtype)

    quantized = x.itemsize == 1
    bias, scales = np.ones(x.shape[1], "i" if quantized else x.dtype), [1e-12, 0.1, 1, 1, 1e12]
    src, dst = (acl.QuantizationInfo(rng.choice(scales), 3) if quantized else None for _ in "ab")
    unary, kernel = {"x": x, "src_quantization": src, **common}, [rng.randint(1, 3) for _ in "hw"]
    window = {"bias": bias, "stride": sizes(2, 1), "pad": rng.choice([0, 1, sizes(4, 0)]), "dilation": sizes(2, 1)}
    window |= {"layout": "NCHW", "activation": "relu", "weights_quantization": src, "dst_quantization": dst, **unary}
    product = {"a": x, "b": ones(x.shape[-1], len(bias)), "c": bias, "alpha": 1, "beta": 1, "dst_quantization": dst}
    volume = {"x": x[None], "pool_type": rng.choice(["max", "avg"]), "pool_size": sizes(3, 1), "stride": sizes(3, 1)}
    volume |= {"pad": 0, "exclude_padding": True, "rounding": rng.choice(["floor", "ceil"]), "layout": "NCDHW"}
    axis = {"axis": rng.randint(-4, 3), **unary}
    return [
        (acl.gemm, product | {"a_quantization": src, "b_quantization": src, **common}),
        (acl.conv2d, {"weights": ones(len(bias), len(bias), *kernel), "fast_math": rng.random() < 0.5, **window}),
        (acl.depthwise_conv2d, {"weights": ones(len(bias), 1, *kernel), **window}),
        (acl.pool3d, unary | volume | {"dst_quantization": dst}),
        (acl.softmax, {"beta": rng.choice([1, 1e-30, 1e30]), **axis}),
        (acl.reduce, {"op": rng.choice(["sum", "prod", "argmax"]), "keepdims": False, "dst_quantization": dst, **axis}),
        (acl.activation, {"function": rng.choice(["relu", "tanh", "sqrt"]), "dst_quantization": None, **unary}),
    ] * 3 + [
        (acl.ActivationLayerInfo, {"function": "lu_bounded_relu", "a": 6, "b": 0}),
        (lambda function: acl.configure(function, X), {"function": acl.softmax}),
        (acl.configure(acl.softmax, X), {"x": X, "out": None}),
    ]


def entries(rng):
    """Return each public callable with plausible arguments, for the caller to spoil."""

    def sizes(count, least):
        return [rng.choice([least, least, 1, 2, 2, 3, 5, 2**24][: rng.choice([5, 5, 8])]) for _ in range(count)]

    shape = {"pool_type": rng.choice(["max", "avg", "l2"]), "pool_size": sizes(2, 2), "stride": sizes(2, 1)}
    shape |= {"pad": rng.choice([0, 0, 1, sizes(4, 0)]), "exclude_padding": rng.random() < 0.5}
    layer = {"data_layout": None, "is_global_pooling": rng.random() < 0.1, "rounding": rng.choice(["floor", "ceil"])}
    info, backend = acl.PoolingLayerInfo(**shape, **layer), {"backend": rng.choice(BACKENDS)}
    x = np.ones([rng.randint(1, 6) for _ in range(4)], rng.choice("febB"))
    infos = {"src": acl.TensorInfo(x.shape, x.dtype), "dst": acl.TensorInfo(), "pool_info": info, "indices": None}
    kernel, y = acl.CpuPoolingKernel(), np.empty((1, 2, 2, 2), np.float32)
    kernel.configure(acl.TensorInfo(X.shape), acl.TensorInfo(), ATTRS)
    options = dict.fromkeys(["src_quantization", "dst_quantization", "out"]) | {"return_indices": False}
    return [
        *operator_entries(rng, x, sizes, backend | {"out": None}),
        *[(acl.pool2d, {"x": x, "attrs": info, "layout": rng.choice(["NCHW", "NHWC"]), **backend, **options})] * 8,
        *[(acl.CpuPoolingKernel.validate, infos | backend), (kernel.configure, infos)] * 2,
        (kernel.run_op, {"tensors": {"src": X, "dst": y}, "window": kernel.window}),
        (lambda **tensors: kernel.run_op(tensors), {"src": X, "dst": y}),
        (acl.CpuPoolingKernel, backend),
        (acl.Pool2dAttributes, shape),
        (acl.PoolingLayerInfo, shape | layer),
        (ATTRS.to_pooling_layer_info, layer),
        *((getattr(ATTRS, f"with_{name}"), {name: value}) for name, value in shape.items()),
        (acl.Size2D, {"width": 1, "height": 1}),
        (acl.Padding2D, {"left": 1, "right": 1, "top": 1, "bottom": 1}),
        (acl.QuantizationInfo, {"scale": 1, "offset": 1}),
        (acl.TensorInfo, vars(infos["src"])),
        (acl.Status, {"error_description": ""}),
        (acl.Window, vars(kernel.window)),
        (kernel.window.split_window, {"dimension": 0, "id": 0, "total": 2}),
        (kernel.window.with_dimension, {"dimension": 0, "span": range(1)}),
        (acl.backend, {"choice": "auto"}),
        (acl.Backend, {"name": "acl", "version": "", "reason": ""}),
        (acl.set_num_threads, {"count": 2}),
        (acl.get_num_threads, {}),
        *(
            (kind, {"value": "x"})
            for kind in (acl.PoolingType, acl.DataLayout, acl.DataType, acl.DimensionRoundingType)
        ),
    ]


def misuse(calls):
    warnings.simplefilter("error")
    rng, results = random.Random(0), 0
    for call in range(calls):
        if call % 10 == 0:
            choices = entries(rng)
        function, arguments = rng.choice(choices)
        spoiled = rng.sample(list(arguments), min(len(arguments), rng.choice([0, 1, 1, 2])))
        arguments = arguments | {name: rng.choice(JUNK) for name in spoiled}
        try:
            function(**arguments)
            results += 1
        except acl.Error as error:
            assert isinstance(error, ValueError | TypeError | acl.BackendError), error
    print(calls, results)


def test_every_public_name_is_misused():
    covered = {function for function, _ in entries(random.Random(0))}
    covered |= {acl.configure, acl.Operator}  # through a lambda and an instance
    assert [name for name in acl.__all__ if getattr(acl, name) not in covered] == ["BackendError", "Error"]


def test_misuse(python):
    calls = int(os.environ.get("MISUSE_CALLS", 3000))
    done = python("-c", f"from tests.acl.test_misuse import misuse; misuse({calls})", timeout=300 + calls / 50)
    assert done.returncode == 0, done.stderr
    made, results = map(int, done.stdout.split())
    assert made == calls
    assert 0.1 * calls < results < 0.9 * calls
