"""A known crash is refused, and a known wrong result warns. Conformance shows that the defects are real."""

import dataclasses
import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import conformance, defects, ops
from dnnl_ffi._cases import build as _build
from dnnl_ffi._cases.case import CACHED_WALK
from dnnl_ffi.conformance.families.known import WITNESSES

TRAINING = {"prop_kind": "forward_training"}


def cell(md, kind, **fields):
    weights = md((1, 1, 4, 3, 4))
    return kind(src_layer=md((2, 2, 4)), weights_layer=weights, weights_iter=weights, **fields)


def pool(algorithm, src, kernel=2, strides=2):
    return ops.PoolingForward(algorithm=algorithm, src=src, kernel=kernel, strides=strides)


def packed_projection(md):
    weights, projection = md((1, 1, 7, 4, 32), "f32", "any"), md((1, 1, 32, 7), "f32", "any")
    op = ops.LstmForward(
        src_layer=md((1, 1, 7)), weights_layer=weights, weights_iter=weights, weights_projection=projection
    )
    for desc in dnnl.PrimitiveDesc(op).implementations():
        if desc.inputs["weights_projection"].format_kind == "opaque":
            return desc
    pytest.skip("no kernel here packs its projection weights")


# The defects that no witness shows as a failure of its own primitive. By id: a part of the kernel's name if only some
# kernels have the defect, and a way to bring it on.
TRIGGERS = {
    "rnn-projection-transpose": (
        "",
        lambda md: ops.Reorder(
            src=md((1, 1, 32, 7), "f32", "ldoi"), dst=packed_projection(md).inputs["weights_projection"]
        ),
    ),
    "pooling-offset-overflow": ("jit", lambda md: pool("max", md((1, 8, 2**26 + 1), "f32", "nwc"), 1, 2**26)),
    "pooling-s32-sum-wraps": ("jit", lambda md: pool("avg_include_padding", md((1, 8, 2), "s32", "nwc"))),
    "pooling-s32-through-f32": ("", lambda md: pool("max", md((1, 8, 2), "s32", "nwc"))),
    "reduction-integer-wraps": ("ref", lambda md: ops.Reduction(algorithm="mul", src=md((5, 2), "u8"), dst=md((1, 2)))),
}


def describer(library):
    return lambda *arguments: dnnl.MemoryDesc(*arguments, library=library)


def complaints(trigger, library):
    """The kernel's name, if it got that far, and what was refused and warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", dnnl.SlowKernelWarning)
        try:
            kernel, refusal = dnnl.Primitive(trigger(describer(library))).desc.implementation, ""
        except dnnl.DefectError as error:
            kernel, refusal = None, str(error)
    assert all(warning.category is dnnl.DefectWarning and warning.filename == __file__ for warning in caught)
    return kernel, {"crash": refusal, "wrong": " ".join(str(warning.message) for warning in caught)}


@pytest.mark.parametrize("defect", [defect for defect in defects.DEFECTS if defect.id in TRIGGERS], ids=lambda d: d.id)
def test_each_guard(library, defect):
    needed, trigger = TRIGGERS[defect.id]
    try:
        kernel, said = complaints(trigger, library)
    except dnnl.UnimplementedError as error:
        pytest.skip(str(error).partition("\n")[0])
    expected = defect._when.has_build(library.version) and (kernel is None or needed in kernel)
    assert (f"({defect._label}): {defect.cure}" in said[defect.effect]) == expected


def trigger_of(case, library, kernel):
    """A trigger for the kernel of this name, or for none if the defect strikes before there is one."""

    def trigger(md):
        attributes = _build.attributes(case, library)
        descs = dnnl.PrimitiveDesc(_build.forward_op(case, library), attributes).implementations()
        if case.backward:
            firsts = (dnnl.PrimitiveDesc.create(_build.backward_op(case, each), allow_empty=True) for each in descs)
            descs = [desc for first in firsts if first for desc in first.implementations()]
        return next(desc for desc in descs if desc.implementation == kernel.partition(" #")[0])

    return trigger


def with_usual_strides(case, library):
    """The case as the object level describes it to the library, if that has other strides on axes of size 1."""
    with defects.unguarded():
        given = _build.forward_op(case, library)._problem().tensors()
    usual = _build.forward_op(case, library)._problem().tensors()
    changed = [role for role in case.tensors.keys() & usual.keys() if usual[role].strides != given[role].strides]
    tensors = {role: case.tensors[role]._replace(layout=usual[role].strides) for role in changed}
    return dataclasses.replace(case, tensors=case.tensors | tensors) if changed else None


def test_what_conformance_shows_is_guarded(library):
    """The two ask the table different things: conformance knows the sizes and buffers of an execution."""
    small = [witness.case for witness in WITNESSES.values() if witness.suite == "smoke"]
    plain = [case for case in small if not (case.in_place or case.packed_from or case.fill == CACHED_WALK)]
    cases = {case.id: case for case in plain}
    shown = [result for result in conformance.run(library, cases=list(cases)).results if result["defect"]]
    assert shown
    effects = {defect.id: defect.effect for defect in defects.DEFECTS}
    for result in shown:
        if avoided := with_usual_strides(cases[result["case"]], library):
            again = conformance.run(library, cases={"case": avoided.id, "definition": avoided.to_json()}).results
            assert "passed" in {each["status"] for each in again}
            assert result["defect"] not in {each["defect"] for each in again}
            continue
        _, said = complaints(trigger_of(cases[result["case"]], library, result["implementation"]), library)
        assert said["crash"] or (effects[result["defect"]] == "wrong" and result["defect"] in said["wrong"]), result


def test_ids_are_unique_and_every_trigger_has_one():
    ids = [defect.id for defect in defects.DEFECTS]
    assert len(ids) == len(set(ids))
    assert set(TRIGGERS) <= set(ids)


def test_unguarded_lets_a_wrong_result_through_in_silence(library):
    x = np.full((1, 8, 2), 2**24 + 1, np.int32)
    op = pool("max", dnnl.Memory(x, library=library))
    with defects.unguarded(), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert dnnl.Primitive(op)(src=x)["dst"].max() == 2**24
    with pytest.warns(dnnl.DefectWarning):
        dnnl.Primitive(op)


def test_a_state_cannot_be_updated_in_place(build):
    md = describer(build("3.2"))
    state = dnnl.Memory(md((1, 1, 2, 4)))
    primitive = dnnl.Primitive(cell(md, ops.AugruForward, src_iter=state, dst_iter=state))
    inputs = {role: dnnl.Memory(desc) for role, desc in primitive.desc.inputs.items()}
    with pytest.raises(dnnl.ArgumentError, match="dst_iter overlaps src_iter"):
        primitive.execute(**inputs | {"src_iter": state, "dst_iter": state})


def test_each_forward_kernel_gets_its_own_backward_despite_the_cache(library):
    x = np.random.default_rng(0).normal(size=(2, 16, 3, 3)).astype(np.float32)
    src = dnnl.MemoryDesc(x.shape, "f32", "nhwc", library=library)
    gradients = []
    op = ops.BatchNormalizationForward(src=src, flags=["fuse_norm_relu"], **TRAINING)
    for forward in dnnl.PrimitiveDesc(op).implementations():
        saved = dnnl.Primitive(forward)(src=x)
        del saved["dst"]
        if desc := dnnl.PrimitiveDesc.create(ops.BatchNormalizationBackward(forward=forward), allow_empty=True):
            gradients.append(dnnl.Primitive(desc)(src=x, diff_dst=x * x, **saved)["diff_src"])
    assert len(gradients) > 1
    np.testing.assert_allclose(gradients, [gradients[0]] * len(gradients), atol=1e-4)


def test_strides_that_compare_equal_keep_their_own_kernels_despite_the_cache(build):
    library = build("3.13")
    x, md = np.zeros((2, 8, 3, 3), np.float32), describer(library)
    op, shift = ops.SoftmaxForward(src=md(x.shape, "f32", "nhwc"), axis=1), np.ones((1, 8, 1, 1), np.float32)
    attributes = [
        dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("add", md(shift.shape, "f32", strides))])
        for strides in [(0, 1, 1, 1), (8, 1, 1, 1)]
    ]
    for desc in [dnnl.PrimitiveDesc(op, each) for each in attributes]:
        np.testing.assert_array_equal(dnnl.Primitive(desc)(src=x, post_op_0=shift)["dst"], x + 1.125)


@pytest.mark.parametrize("strides", [(1, 0), (0, 1), (1, 5)])
def test_binary_of_one_element_with_any_strides(library, strides):
    src0, src1 = (dnnl.MemoryDesc((1,), "f32", (stride,), library=library) for stride in strides)
    x = np.float32([3])
    assert dnnl.Primitive(ops.Binary(algorithm="mul", src0=src0, src1=src1))(src0=x, src1=x)["dst"] == [9]


def test_a_layout_that_the_build_chooses_is_guarded_too(library):
    md = describer(library)
    forward = dnnl.PrimitiveDesc(ops.PreluForward(src=md((2, 3, 4)), weights=md((1, 3, 4), "f32", "acb"), **TRAINING))
    desc = dnnl.PrimitiveDesc(ops.PreluBackward(forward=forward, diff_weights=md((1, 3, 4), "f32", "any")))
    assert bool(desc.defects) == (desc.inputs["weights"] != desc.outputs["diff_weights"])


def test_no_kernel_misreads_a_bias_in_silence(library):
    md, x, bias = describer(library), np.zeros((1, 2, 4), np.float32), np.arange(4, dtype=np.float32).reshape(1, 1, 4)
    for layout in "aBc16b", (8, 8, 2):
        op = ops.Matmul(src=md(x.shape), weights=md((1, 4, 4)), bias=md(bias.shape, "f32", layout))
        sound = [desc for desc in dnnl.PrimitiveDesc(op).implementations() if not desc.defects]
        results = [dnnl.Primitive(desc)(src=x, weights=np.ones((1, 4, 4), "f4"), bias=bias)["dst"] for desc in sound]
        assert results
        assert all((result == bias).all() for result in results)


@pytest.mark.parametrize("data_type", ["s4", "e8m0", "f8_e5m2"])
@pytest.mark.parametrize("role", ["src", "dst", "diff_src", "diff_dst"])
def test_resampling_refuses_the_types_that_it_would_take_for_f32(build, role, data_type):
    md = describer(build("3.13"))
    op = ops.ResamplingForward(algorithm="nearest", src=md((1, 2, 2)), dst=md((1, 2, 2)), **TRAINING)
    op = ops.ResamplingBackward(forward=dnnl.PrimitiveDesc(op)) if "diff" in role else op
    with pytest.raises(dnnl.UnimplementedError, match=f"^{role} is {data_type}"):
        dnnl.PrimitiveDesc(dataclasses.replace(op, **{role: md((1, 2, 2), data_type)}))


def test_matmul_of_no_rows_with_a_bias_is_refused_or_runs(library):
    md = describer(library)
    op = ops.Matmul(src=md((0, 2)), weights=md((2, 3)), bias=md((1, 3)))
    assert ("matmul-empty-batch" in complaints(lambda _: op, library)[1]["crash"]) == (library.version < (3,))


def test_eltwise_of_many_dims_is_refused_in_mixed_layouts_and_with_a_stride_of_0(build):
    md, dims = describer(build("2.4")), (1, 2, 1, 1, 2, 2)
    forward = dnnl.PrimitiveDesc(ops.EltwiseForward(algorithm="relu", src=md(dims), **TRAINING))
    gradient = md(dims, "f32", (1, 1, 1, 1, 2, 4))
    with pytest.raises(dnnl.DefectError, match="eltwise-many-dims"):
        dnnl.Primitive(ops.EltwiseBackward(forward=forward, diff_src=gradient, diff_dst=gradient))
    with pytest.raises(dnnl.DefectError, match="eltwise-many-dims"):
        dnnl.Primitive(ops.EltwiseForward(algorithm="relu", src=md(dims, "f32", (0, 4, 4, 4, 2, 1))))


@pytest.mark.parametrize("role", ["weights_projection", "diff_weights_projection"])
@pytest.mark.parametrize("tag", ["ldio", "ldoi"])
@pytest.mark.parametrize(("hidden", "width"), [(1, 9), (3, 1)])
def test_a_projection_of_one_row_or_column_may_have_either_tag(build, role, tag, hidden, width):
    md, rng = describer(build("3.13")), np.random.default_rng(0)
    weights, projection = md((1, 1, width, 4, hidden), "f32", "any"), md((1, 1, hidden, width), "f32", tag)
    tensors = {"src_layer": md((2, 3, width)), "src_iter": md((1, 1, 3, width)), "src_iter_c": md((1, 1, 3, hidden))}
    op = ops.LstmForward(
        weights_layer=weights, weights_iter=weights, weights_projection=projection, **tensors, **TRAINING
    )
    forward = dnnl.Primitive(op)
    inputs = {name: rng.random(desc.dims, np.float32) for name, desc in forward.desc.inputs.items()}
    inputs |= forward(**inputs) | {"diff_dst_layer": inputs["src_layer"]}
    got, expected = (
        dnnl.Primitive(ops.LstmBackward(forward=forward.desc, **{role: desc}))(**inputs)
        for desc in (projection, md(projection.dims, "f32", "any"))
    )
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], 1e-5, 1e-6)


def test_matmul_takes_channels_last_of_one_channel_for_row_major(build):
    md, column = describer(build("3.13")), np.arange(7, dtype=np.float32).reshape(1, 1, 7, 1)
    x, w = np.zeros((1, 1, 7, 7), np.float32), np.zeros((1, 1, 7, 8), np.float32)
    op = ops.Matmul(src=md(x.shape), weights=md(w.shape, "f32", "any"), dst=md(w.shape, "f32", "nhwc"))
    primitive = dnnl.Primitive(op, dnnl.Attributes(post_ops=[dnnl.post_ops.Binary("add", md(column.shape))]))
    np.testing.assert_array_equal(primitive(src=x, weights=w, post_op_0=column)["dst"], w + column)


def test_no_steps_and_a_last_state_are_refused(library):
    md = describer(library)
    op = dataclasses.replace(cell(md, ops.GruForward, dst_iter=md((1, 1, 2, 4))), src_layer=md((0, 2, 4)))
    with pytest.raises(dnnl.DefectError, match="rnn-empty"):
        dnnl.PrimitiveDesc(op)


def test_an_integer_eltwise_has_no_backward(library):
    forward = dnnl.PrimitiveDesc(ops.EltwiseForward(algorithm="relu", src=describer(library)((2, 8), "s8"), **TRAINING))
    assert dnnl.PrimitiveDesc.create(ops.EltwiseBackward(forward=forward), allow_empty=True) is None


def test_int8_deconvolution_of_an_empty_batch_is_refused(library):
    md = describer(library)
    with pytest.raises(dnnl.DefectError, match="deconvolution-empty"):
        dnnl.PrimitiveDesc(ops.DeconvolutionForward(src=md((0, 8, 2), "u8"), weights=md((8, 8, 1), "s8", "any")))


@pytest.mark.parametrize("layouts", [("nchw", "nhwc"), ("nchw", "any"), ("nhwc", "nchw")])
def test_resampling_one_pixel(library, layouts):
    x, md = np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1), describer(library)
    src, dst = md(x.shape, "f32", layouts[0]), md((2, 3, 2, 3), "f32", layouts[1])
    forward = dnnl.Primitive(ops.ResamplingForward(algorithm="nearest", src=src, dst=dst, **TRAINING))
    y = forward(src=x)["dst"]
    np.testing.assert_array_equal(y, np.broadcast_to(x, dst.dims))
    gradient = dnnl.Primitive(ops.ResamplingBackward(forward=forward.desc, diff_src=src))
    np.testing.assert_array_equal(gradient(diff_dst=y)["diff_src"], 6 * x)


def test_calling_goes_around_the_projections_packing(library):
    primitive, rng = dnnl.Primitive(packed_projection(describer(library))), np.random.default_rng(0)
    inputs = {role: rng.random(desc.dims, np.float32) for role, desc in primitive.desc.inputs.items()}
    transposed = {"weights_projection": np.asfortranarray(inputs["weights_projection"])}
    np.testing.assert_array_equal(primitive(**inputs | transposed)["dst_layer"], primitive(**inputs)["dst_layer"])
