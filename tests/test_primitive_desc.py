"""Queries, refusals, raw handles and the walk over implementations."""

import gc

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops
from dnnl_ffi._core.primitive_desc import _first_handle
from tests import references

SETTINGS = """algorithm cell_kind activation_kind direction kernel strides dilations padding_l padding_r factors
alpha beta axis epsilon group_size k local_size p flags prop_kind"""
WINDOW = {"strides": (2, 1), "dilation": (0, 1), "padding_l": (1, 0), "padding_r": (0, 1)}
WINDOW_ANSWERS = {"strides": (2, 1), "dilations": (0, 1), "padding_l": (1, 0), "padding_r": (0, 1)}
IMAGE, INFERENCE = (2, 8, 6, 6), {"prop_kind": "forward_inference"}


def create(library, kind, attributes=None, **fields):
    """In `fields`, a tensor is its dims, or a list of MemoryDesc's arguments."""
    for name, value in fields.items():
        if name.startswith(("src", "dst", "weights", "bias")):
            fields[name] = dnnl.MemoryDesc(*(value if isinstance(value, list) else [value]), library=library)
    return dnnl.PrimitiveDesc(getattr(ops, kind)(**fields), attributes)


@pytest.mark.arm
@pytest.mark.parametrize(
    ("name", "fields", "kind", "answers"),
    [
        (
            "PoolingForward",
            {"algorithm": "avg_include_padding", "kernel": (3, 2), **WINDOW},
            "pooling",
            {"algorithm": "pooling_avg_include_padding", "kernel": (3, 2), **WINDOW_ANSWERS, **INFERENCE},
        ),
        (
            "ConvolutionForward",
            {"weights": (4, 8, 3, 2), **WINDOW},
            "convolution",
            {"algorithm": "convolution_direct", **WINDOW_ANSWERS, **INFERENCE},
        ),
        (
            "Reduction",
            {"algorithm": "norm_lp_max", "dst": (2, 1, 1, 1), "p": 3, "eps": 0.5},
            "reduction",
            {"algorithm": "reduction_norm_lp_max", "p": 3, "epsilon": 0.5},
        ),
        (
            "EltwiseForward",
            {"algorithm": "clip", "alpha": 1, "beta": 2},
            "eltwise",
            {"algorithm": "eltwise_clip", "alpha": 1, "beta": 2, **INFERENCE},
        ),
        (
            "LrnForward",
            {"local_size": 3, "alpha": 0.5, "k": 2},
            "lrn",
            {"algorithm": "lrn_across_channels", "local_size": 3, "alpha": 0.5, "beta": 0.75, "k": 2, **INFERENCE},
        ),
        (
            "BatchNormalizationForward",
            {"epsilon": 0.25, "flags": ["use_shift", "use_scale"], "prop_kind": "forward_training"},
            "batch_normalization",
            {"epsilon": 0.25, "flags": ("use_scale", "use_shift"), "prop_kind": "forward_training"},
        ),
        (
            "ResamplingForward",
            {"algorithm": "linear", "dst": (2, 8, 12, 3)},
            "resampling",
            {"algorithm": "resampling_linear", "factors": (2, 0.5), **INFERENCE},
        ),
        (
            "SoftmaxForward",
            {"axis": 2, "algorithm": "log"},
            "softmax",
            {"algorithm": "softmax_log", "axis": 2, **INFERENCE},
        ),
        ("ShuffleForward", {"axis": 1, "group_size": 4}, "shuffle", {"axis": 1, "group_size": 4, **INFERENCE}),
        ("Reorder", {"dst": [IMAGE, "s8"]}, "reorder", {}),
    ],
)
def test_every_setting_is_answered_or_none(library, name, fields, kind, answers):
    desc = create(library, name, src=IMAGE, **fields)
    assert {query: getattr(desc, query) for query in SETTINGS.split()} == dict.fromkeys(SETTINGS.split()) | answers
    assert (desc.kind, desc.engine, desc.cache_blob_id) == (kind, dnnl.Engine(library), b"")
    assert desc.src_desc == dnnl.MemoryDesc(IMAGE, library=library)
    assert desc.diff_src_desc is desc.attention_desc is None


def test_queries_of_a_recurrent_cell(library):
    weights = [(1, 2, 4, 1, 4), "f32", "any"]
    tensors = {"src_layer": (3, 2, 4), "weights_layer": weights, "weights_iter": weights}
    desc = create(library, "VanillaRnnForward", activation="relu", alpha=0.5, direction="bidirectional_sum", **tensors)
    assert (desc.kind, desc.cell_kind, desc.direction) == ("rnn", "vanilla_rnn", "bidirectional_sum")
    assert (desc.activation_kind, desc.alpha) == ("eltwise_relu", 0.5)
    assert desc.scratchpad_desc.size > 0
    assert desc.query_md("weights", 2) == desc.desc("bias") == desc.bias_desc == desc.inputs["bias"]
    with pytest.raises(dnnl.ArgumentError, match="role cannot be 'biass'"):
        desc.desc("biass")


def test_the_walk_gives_each_implementation_once(library):
    fields = {"algorithm": "max", "src": [IMAGE, "f32", "nhwc"], "kernel": 2, "strides": 2}
    x = np.random.default_rng(0).random(IMAGE, np.float32)
    capacity = library._abi.get("int", library.c.dnnl_get_primitive_cache_capacity)
    for _ in range(2):  # the second time, their primitives are in the library's cache
        first = create(library, "PoolingForward", **fields)
        found = first.implementations()
        names = [desc.implementation for desc in found]
        assert len(names) == len(set(names)) > 1
        assert names[0] == first.implementation
        for desc in found:
            np.testing.assert_array_equal(dnnl.Primitive(desc)(src=x)["dst"], references.pool(x, "max", 2, 2))
    assert library._abi.get("int", library.c.dnnl_get_primitive_cache_capacity) == capacity


POOL = {"algorithm": "max", "src": IMAGE, "kernel": 2, "strides": 2}
TOTAL = {"algorithm": "sum", "src": (2, 3), "dst": (2, 1)}
CELL = {"src_layer": (3, 2, 4), "weights_layer": (1, 1, 4, 3, 4), "weights_iter": (1, 1, 4, 3, 4)}


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("PoolingForward", POOL | {"src": (8,)}, "src must have 3 to 5 dims"),
        ("PoolingForward", POOL | {"kernel": 0}, "kernel must be from 1"),
        ("PoolingForward", POOL | {"kernel": (2, 2, 2)}, "one for each of the 2 spatial axes"),
        ("PoolingForward", POOL | {"kernel": 9}, "src has size 6 and padding 0, which a kernel that spans 9"),
        ("PoolingForward", POOL | {"strides": 2**32}, "strides must be from"),
        ("PoolingForward", POOL | {"dst": IMAGE}, r"dst has dims .* need \(2, 8, 3, 3\)"),
        ("PoolingForward", POOL | {"algorithm": "mean"}, "algorithm cannot be 'mean': try .*max"),
        ("PoolingForward", POOL | {"prop_kind": "backward"}, "prop_kind must be forward"),
        ("PoolingForward", POOL | {"src": [IMAGE, "f32", "any"]}, "definite layout"),
        ("SoftmaxForward", {"src": [IMAGE, "f32", "any"], "axis": 1}, "definite layout"),
        ("PoolingForward", POOL | {"src": (2, 2**15, 2**8, 2**8)}, r"2\*\*31 elements"),
        ("PoolingForward", POOL | {"src": (None, 1, 4)}, "only Matmul and Reorder take sizes or strides at run time"),
        ("PoolingForward", POOL | {"attributes": dnnl.Attributes(zero_points={"src": 1})}, "without .* zero_points"),
        ("Reduction", TOTAL | {"dst": (2, 3)}, "needs an axis to reduce"),
        ("Reduction", TOTAL | {"dst": (2, 2)}, "each must be 1 or as in"),
        ("Reduction", TOTAL | {"algorithm": "norm_lp_sum", "p": 0.5}, "p must be at least 1"),
        ("Reduction", TOTAL | {"algorithm": "norm_lp_sum", "src": [(2, 3), "s8"]}, "no norm of integers"),
        ("Matmul", {"src": [(2, 2), "s32"], "weights": (2, 2)}, "it works with f32 for src"),
        ("GruForward", CELL | {"weights_iter": (1, 1, 4, 4, 4)}, r"weights_iter has dims .* need \(1, 1, 4, 3, 4\)"),
        ("GruForward", CELL | {"weights_layer": [(1, 1, 4, 3, 4), "f32", "ldgoi"]}, "layout 'any' for weights_layer"),
        ("AugruForward", CELL | {"direction": "right2left"}, "one layer, with direction left2right"),
    ],
)
def test_a_refusal_names_its_cause(library, name, fields, cause):
    with pytest.raises(dnnl.Error, match=cause):
        create(library, name, **fields)


def test_allow_empty_covers_only_a_missing_kernel(library):
    integers = dnnl.MemoryDesc((2, 2), "s32", library=library)
    floats = dnnl.MemoryDesc((2, 2), library=library)
    assert dnnl.PrimitiveDesc.create(ops.Matmul(src=integers, weights=floats), allow_empty=True) is None
    assert dnnl.PrimitiveDesc.create(ops.Matmul(src=floats, weights=floats), allow_empty=True).kind == "matmul"
    with pytest.raises(dnnl.UnimplementedError):
        dnnl.PrimitiveDesc.create(ops.Matmul(src=integers, weights=floats))
    with pytest.raises(dnnl.ArgumentError, match="needs K = 2"):
        dnnl.PrimitiveDesc.create(ops.Matmul(src=floats, weights=floats.reshape((1, 4))), allow_empty=True)


def test_a_backward_needs_its_own_forward_in_training(library):
    forward = create(library, "PoolingForward", **POOL)
    with pytest.raises(dnnl.ArgumentError, match="made for inference"):
        dnnl.PrimitiveDesc(ops.PoolingBackward(forward=forward))
    with pytest.raises(dnnl.ArgumentTypeError, match="PrimitiveDesc of a SoftmaxForward"):
        ops.SoftmaxBackward(forward=forward)


def raw_pooling(library):
    """Max pooling of (1, 1, 6) by 2, through nothing but the C API."""
    c, ffi = library.c, library.ffi

    def new(ctype, function, *arguments):
        result = ffi.new(f"dnnl_{ctype}_t *")
        assert function(result, *arguments) == c.dnnl_success
        return result

    attr = ffi.gc(new("primitive_attr", c.dnnl_primitive_attr_create)[0], c.dnnl_primitive_attr_destroy)
    c.dnnl_primitive_attr_set_scratchpad_mode(attr, c.dnnl_scratchpad_mode_user)
    engine, is_v2 = dnnl.Engine(library).handle, library.version < (3,)
    describe = c.dnnl_memory_desc_init_by_tag if is_v2 else c.dnnl_memory_desc_create_with_tag
    descs = [new("memory_desc", describe, 3, [1, 1, width], c.dnnl_f32, c.dnnl_ncw) for width in (6, 3)]
    descs = descs if is_v2 else [ffi.gc(desc[0], c.dnnl_memory_desc_destroy) for desc in descs]
    arguments = c.dnnl_forward_training, c.dnnl_pooling_max, *descs, [2], [2], [0], [0], [0]
    if is_v2:
        op = new("pooling_v2_desc", c.dnnl_pooling_v2_forward_desc_init, *arguments)
        return new("primitive_desc", c.dnnl_primitive_desc_create, op, attr, engine, ffi.NULL)[0]
    return new("primitive_desc", c.dnnl_pooling_forward_primitive_desc_create, engine, *arguments, attr)[0]


@pytest.mark.arm
def test_a_raw_handle_is_copied_and_runs_both_ways(library):
    handle = raw_pooling(library)
    desc = dnnl.PrimitiveDesc.from_handle(handle, ops.PoolingForward, library=library)
    library.c.dnnl_primitive_desc_destroy(handle)
    gc.collect()
    assert (desc.algorithm, desc.kernel, desc.implementations()) == ("pooling_max", (2,), [desc])
    outputs = dnnl.Primitive(desc)(src=np.array([[[1, 2, 4, 3, 5, 6]]], np.float32))
    backward = dnnl.Primitive(ops.PoolingBackward(forward=desc))
    dx = backward(diff_dst=outputs["dst"], workspace=outputs["workspace"])["diff_src"]
    assert dx.ravel().tolist() == [0, 2, 4, 0, 0, 6]
    for bad in (None, 1234, library.ffi.NULL, library.ffi.cast("dnnl_primitive_desc_t", 0), desc.src_desc.handle):
        with pytest.raises(dnnl.ArgumentTypeError, match="handle must be"):
            dnnl.PrimitiveDesc.from_handle(bad, ops.PoolingForward, library=library)


def test_a_handle_with_the_librarys_scratchpad_does_not_run(library):
    cell = create(library, "GruForward", **CELL)
    default_attr = library._abi.make("primitive_attr", library.c.dnnl_primitive_attr_create)
    desc = dnnl.PrimitiveDesc.from_handle(_first_handle(cell._problem, default_attr), ops.GruForward, library=library)
    with pytest.raises(dnnl.UnimplementedError, match="dnnl_scratchpad_mode_user"):
        dnnl.Primitive(desc)


def test_a_wrapped_handle_keeps_its_post_ops_and_owns_up_to_its_scales(library):
    def wrap(**attributes):
        desc = create(library, "Matmul", dnnl.Attributes(**attributes), src=(2, 2), weights=(2, 2))
        return dnnl.PrimitiveDesc.from_handle(desc.handle, ops.Matmul, library=library)

    x = np.ones((2, 2), np.float32)
    chain = post_ops.Sum(2), post_ops.Eltwise("linear", 3, 1), post_ops.Binary("add", dnnl.Memory(x, library=library))
    desc = wrap(post_ops=chain)
    assert desc.attributes.post_ops == chain
    assert dnnl.Primitive(desc)(src=x, weights=x, dst=x, post_op_2=x)["dst"].tolist() == [[14, 14]] * 2
    with pytest.raises(dnnl.UnimplementedError, match="quantized handle"):
        dnnl.Primitive(wrap(scales={"src": 2}))


def test_notebook_forms(library):
    desc = create(library, "PoolingForward", **POOL | {"src": [(1, 3, 4, 4), "f32", "nChw8c"]})
    for thing, facts in [
        (library, [f"oneDNN {library.version}", library.isa]),
        (desc.src_desc, ["aBcd8b", "8 along axis 1", "(1, 8, 4, 4)", "512"]),
        (dnnl.Memory(desc.src_desc, bytes(512)), ["Memory, read-only", "aBcd8b"]),
        (desc, ["PrimitiveDesc PoolingForward pooling_max", desc.implementation, "(1, 3, 2, 2)"]),
        (dnnl.Primitive(desc), ["Primitive PoolingForward"]),
    ]:
        html = thing._repr_html_()
        assert all(fact in html for fact in facts), html
        assert "color" not in html
        assert len(repr(thing)) < 200 + len(str(library.path))
