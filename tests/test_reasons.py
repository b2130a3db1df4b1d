"""A slow kernel and a refusal say what would help, and what the library's own reasons were."""

import re
import sys
import warnings

import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops
from dnnl_ffi._core import trial

REASON = re.compile(r"[\w:+ ]+: .+ \(src/\S+:\d+\)")


def pooling(library, size, layout="chwn", **fields):
    """No optimized kernel takes this layout."""
    src = dnnl.MemoryDesc((4, 16, size, size), "f32", layout, library=library)
    return ops.PoolingForward(algorithm="max", src=src, kernel=2, strides=2, **fields)


def test_a_large_problem_on_a_reference_kernel_warns_and_names_a_faster_variant(library):
    with pytest.warns(dnnl.SlowKernelWarning, match=r"kernel ref.* It gets (?!ref)\S+ with row-major") as caught:
        desc = dnnl.Primitive(pooling(library, 64)).desc
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error", dnnl.SlowKernelWarning)
        dnnl.Primitive(pooling(library, 62))
        dnnl.Primitive(pooling(library, 64, None))
        dnnl.Primitive(desc.implementations()[-1])
        dnnl.Primitive(ops.Concat(srcs=[desc.src_desc, desc.src_desc._like("nChw8c")], axis=0))


def test_the_attention_mask_that_is_slow_is_told_the_dims_that_are_fast(build):
    library = build("3.2")
    scores, mask = (dnnl.MemoryDesc((*batch, 64, 64), library=library) for batch in ((2, 4), (1, 1)))
    with pytest.warns(dnnl.SlowKernelWarning, match=r"post_op_0 broadcast to dims \(2, [14], 64, 64\)"):
        masked = dnnl.Attributes(post_ops=[post_ops.Binary("add", mask)])
        desc = dnnl.Primitive(ops.Matmul(src=scores, weights=scores), masked).desc
    assert any("brg" in line for line in desc.declined())


def test_a_descriptor_gives_the_vendors_reasons(build):
    forward = dnnl.PrimitiveDesc(pooling(build("3.13"), 4, prop_kind="forward_training"))
    backward = dnnl.PrimitiveDesc(ops.PoolingBackward(forward=forward))
    assert all(map(REASON.fullmatch, forward.declined() + backward.declined()))
    assert any(line.startswith("simple_nchw:any: unsupported format tag for src") for line in forward.declined())
    assert any("for diff_dst" in line for line in backward.declined())
    assert not set(backward.declined()) >= set(forward.declined())
    assert dnnl.PrimitiveDesc(pooling(build("2.6.0"), 4)).declined() == []
    assert dnnl.PrimitiveDesc.from_handle(forward.handle, ops.PoolingForward, library=forward.library).declined() == []


def mixed(library):
    src, weights = (dnnl.MemoryDesc((8, 8), data_type, library=library) for data_type in ("f32", "s8"))
    return ops.Matmul(src=src, weights=weights), dnnl.Attributes(scales={"weights": dnnl.PerAxis([2] * 8, 1)})


def test_a_refusal_names_the_missing_attribute_and_the_vendors_reasons(build):
    with pytest.raises(dnnl.UnimplementedError, match=r"(?s)apply_to_int=True.*own reasons.*ref:any: unsupported data"):
        dnnl.PrimitiveDesc(*mixed(build("3.13")))
    with pytest.raises(dnnl.UnimplementedError, match=r"need apply_to_int, and so 3\.4"):
        dnnl.PrimitiveDesc(*mixed(build("3.2")))


@pytest.mark.parametrize("executable", ["/bin/false", "/no/such/python"])
def test_a_refusal_stands_where_no_second_process_can_start(build, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(trial, "_idle", type(trial._idle)(list))
    with pytest.raises(dnnl.UnimplementedError, match="apply_to_int=True") as caught:
        dnnl.PrimitiveDesc(*mixed(build("3.13")))
    assert "own reasons" not in str(caught.value)
