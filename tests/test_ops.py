"""Every operation is created, queried and run on every build. Conformance judges the values in depth."""

import dataclasses
import functools
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops
from dnnl_ffi._generated import v3_facts


def optional_fields(family, md):
    """What a family's own example leaves out."""
    state, affine = md((1, 1, 32, 64)), {"flags": ["use_scale", "use_shift"]}
    states = {"src_iter": state, "dst_iter": state}
    convolution = {"weights": md((2, 3, 32, 3, 3)), "bias": md((6,)), "dilation": 1, "padding_l": 2}
    return {
        **dict.fromkeys(["vanilla_rnn", "gru", "lbr_gru", "augru", "lbr_augru"], states),
        "lstm": {
            **states,
            **dict.fromkeys(["src_iter_c", "dst_iter_c"], state),
            "weights_peephole": md((1, 1, 3, 64)),
            "weights_projection": md((1, 1, 64, 64)),
        },
        "batch_normalization": affine,
        "binary": {"src1": md((1, 64, 1, 1))},
        "convolution": convolution,
        "deconvolution": convolution,
        "eltwise": {"algorithm": "elu", "alpha": 0.5},
        "group_normalization": affine,
        "inner_product": {"src": md((2, 8, 6, 6)), "weights": md((3, 8, 6, 6)), "bias": md((3,))},
        "layer_normalization": {**affine, "src": md((2, 8, 64)), "stat": md((2, 8))},
        "matmul": {"src": md((2, 8, 6, 6)), "weights": md((1, 8, 6, 2)), "bias": md((1, 1, 1, 2))},
        "pooling": {"dilation": 1},
        "reduction": {"algorithm": "norm_lp_sum", "p": 3},
        "softmax": {"algorithm": "log"},
        "sum": {"scales": [1, 2]},
    }.get(family, {})


def describe(name, library):
    md, kind = functools.partial(dnnl.MemoryDesc, library=library), getattr(ops, name)
    forward, family = getattr(kind, "_of", kind), kind._family()
    fields = forward._example(md, md) | optional_fields(family, md)
    op = forward(**fields, **{"prop_kind": "forward_training"} if hasattr(forward, "prop_kind") else {})
    if library.version < {"group_normalization": (3, 3), "augru": (2, 6), "lbr_augru": (2, 6)}.get(family, (2, 4)):
        with pytest.raises(dnnl.UnimplementedError, match=r"needs oneDNN \d\.\d+ or later"):
            dnnl.PrimitiveDesc(op)
        return None
    desc = dnnl.PrimitiveDesc(op)
    return desc if kind is forward else dnnl.PrimitiveDesc(kind(forward=desc))


def run_on_noise(desc):
    rng = np.random.default_rng(0)
    inputs = {role: rng.uniform(0.01, 0.05, tensor.dims).astype(np.float32) for role, tensor in desc.inputs.items()}
    if "workspace" in inputs:
        inputs["workspace"] = run_on_noise(desc._problem.forward)["workspace"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dnnl.DefectWarning)
        return dnnl.Primitive(desc)(**inputs)


def test_every_creation_function_has_a_class():
    functions = {name.removesuffix("_v2") for name in v3_facts.PARAMETERS if "_primitive_desc_create" in name}
    assert functions == {f"dnnl_{getattr(ops, name)._name()}_primitive_desc_create" for name in ops.__all__}


@pytest.mark.parametrize("name", ops.__all__)
def test_runs_and_gives_each_output_its_dims(name, library):
    if (desc := describe(name, library)) is None:
        return
    outputs = run_on_noise(desc)
    outputs.pop("workspace", None)
    assert {role: out.shape for role, out in outputs.items()} == {
        role: tensor.dims for role, tensor in desc.outputs.items() if role != "workspace"
    }
    assert all(np.isfinite(out).all() for out in outputs.values())
    assert any(out.any() for out in outputs.values())


@pytest.mark.parametrize("name", ops.__all__)
def test_a_wrapped_handle_answers_as_the_original(name, library):
    if (desc := describe(name, library)) is None:
        return
    wrapped = dnnl.PrimitiveDesc.from_handle(desc.handle, getattr(ops, name), library=library)
    for query, member in [*vars(dnnl.PrimitiveDesc).items(), *vars(dnnl.PrimitiveDesc.__base__).items()]:
        if isinstance(member, property):
            assert getattr(wrapped, query) == getattr(desc, query), query
    with pytest.raises(dnnl.ArgumentError, match="handle is a"):
        dnnl.PrimitiveDesc.from_handle(desc.handle, ops.Sum if name == "Binary" else ops.Binary, library=library)


@pytest.mark.parametrize("name", [name for name in ops.__all__ if "Normalization" in name])
def test_scale_and_shift_have_one_value_per_channel(name, library):
    if desc := describe(name, library):
        arguments = desc.inputs | desc.outputs
        found = {arguments[role].dims for role in arguments if role.endswith(("scale", "shift"))}
        assert found == {(64,)}


@pytest.mark.parametrize("name", ops.__all__)
def test_the_log_name_is_the_librarys_kind(name, library):
    if desc := describe(name, library):
        assert desc.kind == getattr(ops, name)._log_name()


def test_operations_are_frozen_values():
    first, second = (ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 3)), axis=1) for _ in range(2))
    assert first == second
    assert hash(first) == hash(second)
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.axis = 0
