"""Every operation is created, queried and run on every build. Conformance judges the values in depth."""

import dataclasses
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops
from dnnl_ffi._generated import v3_facts


def forward_fields(name, md):
    """Small valid arguments for the forward (or only) operation of a family."""
    image, training = md(2, 8, 6, 6), {"prop_kind": "forward_training"}
    normalization = {"src": image, "flags": ["use_scale", "use_shift"], **training}
    convolution = {"src": image, "weights": md(2, 3, 4, 3, 3), "bias": md(6), "dilation": 1, "padding_l": 2, **training}
    if any(cell in name for cell in ("Rnn", "Lstm", "Gru", "Augru")):
        weights, state = md(1, 1, 4, {"VanillaRnn": 1, "Lstm": 4}.get(name, 3), 4), md(1, 1, 2, 4)
        fields = {"src_layer": md(3, 2, 4), "weights_layer": weights, "weights_iter": weights, **training}
        if name == "Lstm":
            fields |= {"src_iter_c": state, "dst_iter_c": state}
            fields |= {"weights_peephole": md(1, 1, 3, 4), "weights_projection": md(1, 1, 4, 4)}
        return fields | {"src_iter": state, "dst_iter": state}
    return {
        "BatchNormalization": normalization,
        "Binary": {"algorithm": "mul", "src0": image, "src1": md(1, 8, 1, 1)},
        "Concat": {"srcs": [image, md(2, 3, 6, 6)], "axis": 1},
        "Convolution": convolution,
        "Deconvolution": convolution,
        "Eltwise": {"algorithm": "elu", "src": image, "alpha": 0.5, **training},
        "GroupNormalization": {**normalization, "groups": 2},
        "InnerProduct": {"src": image, "weights": md(3, 8, 6, 6), "bias": md(3), **training},
        "LayerNormalization": {**normalization, "stat": md(2, 8, 6)},
        "Lrn": {"src": image, "local_size": 3, **training},
        "Matmul": {"src": image, "weights": md(1, 8, 6, 2), "bias": md(1, 1, 1, 2)},
        "Pooling": {"algorithm": "max", "src": image, "kernel": 2, "strides": 2, "dilation": 1, **training},
        "Prelu": {"src": image, "weights": md(1, 8, 1, 1), **training},
        "Reduction": {"algorithm": "norm_lp_sum", "src": image, "dst": md(2, 1, 6, 1), "p": 3},
        "Reorder": {"src": image, "dst": md(2, 8, 6, 6, layout="nChw16c")},
        "Resampling": {"algorithm": "linear", "src": image, "dst": md(2, 8, 9, 4), **training},
        "Shuffle": {"src": image, "axis": 1, "group_size": 2, **training},
        "Softmax": {"algorithm": "log", "src": image, "axis": 1, **training},
        "Sum": {"srcs": [image, image], "scales": [1, 2]},
    }[name]


def describe(name, library):
    def md(*dims, layout=None):
        return dnnl.MemoryDesc(dims, "f32", layout, library=library)

    family = name.removesuffix("Forward").partition("Backward")[0]
    needs = {"GroupNormalization": (3, 3), "Augru": (2, 6), "LbrAugru": (2, 6)}.get(family, (2, 4))
    op = (getattr(ops, family, None) or getattr(ops, f"{family}Forward"))(**forward_fields(family, md))
    if library.version < needs:
        with pytest.raises(dnnl.UnimplementedError, match=r"needs oneDNN \d\.\d+ or later"):
            dnnl.PrimitiveDesc(op)
        return None
    desc = dnnl.PrimitiveDesc(op)
    return dnnl.PrimitiveDesc(getattr(ops, name)(forward=desc)) if "Backward" in name else desc


def run_on_noise(desc):
    rng = np.random.default_rng(0)
    inputs = {role: rng.uniform(0.1, 0.5, tensor.dims).astype(np.float32) for role, tensor in desc.inputs.items()}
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
def test_scale_and_shift_have_one_value_a_channel(name, library):
    if desc := describe(name, library):
        arguments = desc.inputs | desc.outputs
        found = {arguments[role].dims for role in arguments if role.endswith(("scale", "shift"))}
        assert found == {(6,) if "Layer" in name else (8,)}


def test_operations_are_frozen_values():
    first, second = (ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 3)), axis=1) for _ in range(2))
    assert first == second
    assert hash(first) == hash(second)
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.axis = 0
