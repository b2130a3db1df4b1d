"""Pooling, reduction and AUGRU at the object level, against plain loops."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops
from tests import references

pytestmark = pytest.mark.arm

GEOMETRIES = [
    ((9,), {"kernel": 3, "strides": 2, "padding_l": 1}),
    ((9,), {"kernel": 2, "strides": 1, "dilation": 2, "padding_l": 0, "padding_r": 1}),
    ((7, 6), {"kernel": (3, 2), "strides": (2, 1), "padding_l": (1, 0), "padding_r": (2, 1)}),
    ((7, 8), {"kernel": (2, 3), "strides": (1, 2), "dilation": (2, 1), "padding_l": 1}),
    ((4, 5, 4), {"kernel": 2, "strides": (2, 1, 2), "padding_l": (1, 0, 1)}),
    ((4, 5, 4), {"kernel": 2, "strides": 1, "dilation": (1, 2, 0)}),
]


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding", "avg_exclude_padding"])
@pytest.mark.parametrize(("sizes", "geometry"), GEOMETRIES)
def test_pooling(library, algorithm, sizes, geometry):
    x, spatial = noise(1, 9, *sizes), "dhw"[-len(sizes) :]
    y = references.pool(x, algorithm, **geometry)
    grad = noise(*y.shape)
    dx = references.pool_backward(grad, x, algorithm, **geometry)
    for layout in (f"nc{spatial}", f"n{spatial}c", f"nC{spatial}8c"):
        fields = {"algorithm": algorithm, "src": dnnl.MemoryDesc(x.shape, "f32", layout, library=library), **geometry}
        inferred = dnnl.Primitive(ops.PoolingForward(**fields))(src=x)
        assert list(inferred) == ["dst"]
        assert_close(inferred["dst"], y)

        forward = dnnl.Primitive(ops.PoolingForward(**fields, prop_kind="forward_training"))
        outputs = forward(src=x)
        assert_close(outputs.pop("dst"), y)
        assert list(outputs) == ["workspace"] * (algorithm == "max")
        backward = dnnl.Primitive(ops.PoolingBackward(forward=forward.desc))
        assert_close(backward(diff_dst=grad, **outputs)["diff_src"], dx)


@pytest.mark.parametrize("algorithm", [name for name in dnnl.enums.Algorithm if name.startswith("reduction_")])
def test_reduction(library, algorithm):
    x = noise(3, 4, 5)
    for axes, p, eps in [((2,), 2, 0), ((0,), 1, 1.5), ((0, 2), 3.5, 3), ((0, 1, 2), 2, 0.25)]:
        y = references.reduce(x, algorithm.removeprefix("reduction_"), axes, p, eps)
        op = ops.Reduction(algorithm=algorithm, src=x, dst=dnnl.MemoryDesc(y.shape, library=library), p=p, eps=eps)
        assert_close(dnnl.Primitive(op)(src=x)["dst"], y)


@pytest.mark.parametrize("kind", ["AugruForward", "LbrAugruForward"])
@pytest.mark.parametrize("prop_kind", ["forward_inference", "forward_training"])
@pytest.mark.parametrize("optional", [(), ("src_iter", "bias"), ("dst_iter",), ("src_iter", "dst_iter", "bias")])
def test_augru(library, kind, prop_kind, optional):
    if library.version < (2, 6, 1):
        pytest.skip("AUGRU came in 2.6.0, and took its present formula after that")
    rows = 3 + kind.startswith("Lbr")
    inputs = {"src_layer": noise(4, 3, 5), "attention": abs(noise(4, 3, 1))}
    inputs |= {"weights_layer": noise(1, 1, 5, 3, 6), "weights_iter": noise(1, 1, 6, 3, 6)}
    extras = {"bias": noise(1, 1, rows, 6), "src_iter": noise(1, 1, 3, 6)}
    bias, h0 = (array[0, 0] * (role in optional) for role, array in extras.items())
    y = references.augru(*(array[0, 0] if array.ndim == 5 else array for array in inputs.values()), bias, h0)

    inputs |= {role: array for role, array in extras.items() if role in optional}
    shapes = {role: array.shape for role, array in inputs.items()}
    shapes |= {"dst_iter": (1, 1, 3, 6)} if "dst_iter" in optional else {}
    fields = {role: dnnl.MemoryDesc(shape, "f32", "any", library=library) for role, shape in shapes.items()}
    if rows == 4:  # with `any`, its kernel has a known defect
        fields |= {role: inputs[role] for role in ("weights_layer", "weights_iter")}
    desc = dnnl.PrimitiveDesc(getattr(ops, kind)(**fields, prop_kind=prop_kind))
    outputs = dnnl.Primitive(desc)(**inputs)
    assert_close(outputs["dst_layer"], y)
    assert ("workspace" in outputs) == (desc.workspace_desc is not None) == (prop_kind == "forward_training")
    assert ("dst_iter" in outputs) == (desc.dst_iter_desc is not None) == ("dst_iter" in optional)
    if "dst_iter" in optional:
        assert_close(outputs["dst_iter"][0, 0], y[-1])

    for role, shape in ({"dst_layer": y.shape, "bias": (1, 1, rows, 6)} | shapes).items():
        found = getattr(desc, f"{role}_desc")
        assert (found.dims, found.format_kind == "any") == (shape, False)
    assert (desc.src_iter_desc is not None) == ("src_iter" in optional)
    assert (desc.prop_kind, desc.direction) == (prop_kind, "left2right")
    assert desc.cell_kind == ("lbr_augru" if rows == 4 else "vanilla_augru")
