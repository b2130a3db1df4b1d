"""Sizes and strides that are left to run time."""

import itertools

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops

RNG = np.random.default_rng(0)


def block(*shape, gap=0):
    """Small integers, with `gap` unused elements after each row."""
    return RNG.integers(0, 5, (*shape[:-1], shape[-1] + gap)).astype(np.float32)[..., : shape[-1]]


def matmul(library, *attributes, **tensors):
    descs = {role: dnnl.MemoryDesc(dims, "f32", layout, library=library) for role, (dims, layout) in tensors.items()}
    return dnnl.Primitive(ops.Matmul(**descs), *attributes)


@pytest.mark.arm
def test_every_kernel_follows_the_strides_of_each_call(library):
    rows, columns = ((None, None), (None, 1)), ((None, None), (1, None))
    for kernel in matmul(library, src=rows, weights=columns, dst=rows).desc.implementations():
        product = dnnl.Primitive(kernel)
        for (m, k, n), gap in itertools.product([(5, 7, 19), (1, 8, 3), (40, 33, 2)], (0, 3)):
            x, w, whole = block(m, k, gap=gap), block(n, k, gap=gap).T, np.full((m, n + gap), -1, np.float32)
            product.execute(src=x, weights=w, dst=whole[:, :n])
            np.testing.assert_array_equal(whole, np.hstack([x @ w, np.full((m, gap), -1)]))


def test_a_call_copies_what_does_not_fit(library):
    product = matmul(library, src=((None, None), (None, 1)), weights=((None, None), (None, 1)))
    x, w = block(6, 8, gap=1), block(8, 4, gap=2)
    for src, weights in [(np.asfortranarray(x), w), (x[::-1], w), (x[:, ::2], w[::2]), (x, w[:, :1]), (x[:0], w)]:
        np.testing.assert_array_equal(product(src=src, weights=weights)["dst"], src @ weights)


def test_fixed_strides_go_with_a_size_that_is_not(library):
    product, w = matmul(library, src=((None, None), (10, 1)), weights=((None, 3), None)), block(12, 3)
    x = block(5, 4, gap=6)
    np.testing.assert_array_equal(product.execute(src=x, weights=w[:4])["dst"].numpy(), x @ w[:4])
    with pytest.raises(dnnl.ArgumentError, match="src has layout"):
        product.execute(src=block(5, 4), weights=w[:4])
    with pytest.raises(dnnl.ArgumentError, match="does not fit in the strides"):
        product(src=block(5, 12), weights=w)


@pytest.mark.parametrize("shape", [(1,), (7,), (1, 6), (5, 6)])
def test_reorder(library, shape):
    unknown = [None] * len(shape)
    src, dst = (dnnl.MemoryDesc(unknown, *each, library=library) for each in [("f32", unknown), ("s8",)])
    x = block(*shape, gap=2)
    np.testing.assert_array_equal(dnnl.Primitive(ops.Reorder(src=src, dst=dst)).execute(src=x)["dst"].numpy(), x)


def test_a_sum_that_turns_out_empty_gives_a_warning(build):
    product = matmul(build("3.2"), src=((2, None), None), weights=((None, 3), None))
    with pytest.warns(dnnl.DefectWarning, match="matmul-empty-sum"):
        product(src=block(2, 0), weights=block(0, 3))


def test_what_kernels_would_misread_is_refused(library):
    gaps, weights = ((4, 3), (None, 1)), ((3, 3), None)
    add = dnnl.Attributes(post_ops=[post_ops.Binary("add", dnnl.MemoryDesc((1, 3), library=library))])
    with pytest.raises(dnnl.UnimplementedError, match="give it a tag"):
        matmul(library, add, src=gaps, weights=weights, dst=gaps)
    with pytest.raises(dnnl.ArgumentError, match=r"bias is .* give it a tag"):
        matmul(library, src=gaps, weights=weights, bias=gaps)
    with pytest.raises(dnnl.ArgumentError, match="only Matmul and Reorder"):
        dnnl.Primitive(ops.SoftmaxForward(src=dnnl.MemoryDesc((4, 3), "f32", (None, 1), library=library), axis=1))
    with pytest.raises(dnnl.ArgumentError, match="has no size"):
        dnnl.Memory(dnnl.MemoryDesc((4, 3), "f32", (None, 1), library=library))
