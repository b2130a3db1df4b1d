"""The ways to run a primitive, and what is checked before the library sees an argument."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops

pytestmark = pytest.mark.arm

X = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.fixture
def matmul(library):
    return dnnl.Primitive(ops.Matmul(src=dnnl.MemoryDesc(X.shape, library=library), weights=W))


def read_only(array):
    array.flags.writeable = False
    return array


def test_outputs_are_written_or_allocated(matmul, library):
    y = np.empty((3, 2), np.float32)
    matmul.execute(dnnl.Stream(dnnl.Engine(library)), src=read_only(X.copy()), weights=W, dst=y)
    first, second = (matmul.execute(src=X * factor, weights=W)["dst"] for factor in (1, 2))
    assert y.tolist() == first.numpy().tolist() == (second.numpy() / 2).tolist() == (X @ W).tolist()


@pytest.mark.parametrize("method", ["execute", "bind"])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"src": X[:2]}, ValueError, r"src has shape \(2, 4\), but the primitive needs \(3, 4\)"),
        ({"src": X.astype(np.int32)}, TypeError, r"src is s32, .*astype\('float32'\)"),
        ({"src": X.astype(np.float64)}, TypeError, r"src is f64, .*astype\('float32'\)"),
        ({"src": X.astype(">f4")}, ValueError, "src is byte-swapped"),
        ({"src": np.asfortranarray(X)}, ValueError, "src has layout 'ba'"),
        ({"src": np.broadcast_to(X[0], X.shape)}, ValueError, r"src has layout \(0, 1\)"),
        ({"src": X[::-1]}, ValueError, "src is reversed"),
        ({"src": None}, TypeError, "src must be an array"),
        ({"dst": np.empty((3, 1), np.float32)}, ValueError, "dst has shape"),
        ({"dst": read_only(np.empty((3, 2), np.float32))}, ValueError, "dst is read-only"),
        ({"dst": X.reshape(6, 2)[3:]}, ValueError, "dst overlaps src"),
        ({"bias": W}, ValueError, "bias is not an argument here: it takes src, weights, dst"),
    ],
)
def test_bad_arguments(matmul, method, changes, error, message):
    with pytest.raises(error, match=message) as caught:
        getattr(matmul, method)(**{"src": X, "weights": W} | changes)
    assert isinstance(caught.value, dnnl.Error)


def test_a_missing_input_is_named(matmul):
    with pytest.raises(dnnl.ArgumentError, match="weights is missing"):
        matmul(src=X)


def test_calling_takes_arrays_as_they_come(matmul):
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), X[::-1], X.astype(">f4"), X.repeat(2, 1)[:, ::2], misaligned):
        assert matmul(src=x, weights=W)["dst"].tolist() == (x @ W).tolist()


def test_calling_takes_the_broadcast_array_that_it_was_made_for(library):
    x = np.broadcast_to(np.float32([1, -2, 3]), (2, 3))
    src, dst = dnnl.MemoryDesc.from_array(x, library=library), dnnl.MemoryDesc(x.shape, library=library)
    np.testing.assert_array_equal(dnnl.Primitive(ops.Reorder(src=src, dst=dst))(src=x)["dst"], x)


def test_in_place_only_where_it_is_sound(library):
    x = np.array([-1, 2, -3, 4], np.float32)
    absolute = dnnl.Primitive(ops.EltwiseForward(algorithm="abs", src=dnnl.MemoryDesc((3,), library=library)))
    with pytest.raises(dnnl.ArgumentError, match="dst overlaps src"):
        absolute.execute(src=x[:3], dst=x[1:])
    absolute.execute(src=x[:3], dst=x[:3])
    assert x.tolist() == [1, 2, 3, 4]


def test_an_output_may_interleave_with_an_input_but_not_with_itself(library):
    x = np.arange(6, dtype=np.float32)
    source = dnnl.Memory(x[::2], library=library)
    dnnl.Primitive(ops.Reorder(src=source, dst=x[1::2])).execute(src=source, dst=x[1::2])
    assert x.tolist() == [0, 0, 2, 2, 4, 4]
    with pytest.raises(dnnl.ArgumentError, match="dst has a stride of 0"):
        dnnl.Primitive(ops.Reorder(src=source, dst=np.broadcast_to(x[0], 3)))


def test_bind_keeps_its_buffers(matmul):
    x = X.copy()
    run = matmul.bind(src=x, weights=W.copy())
    x *= 2
    assert run()["dst"].numpy().tolist() == (2 * X @ W).tolist()


def test_any_layouts_take_one_line_and_weights_are_held_as_a_copy(library):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(1, 17, 5, 5), (19, 17, 1, 1)])
    expected = np.einsum("nchw,oc->nohw", x, w[..., 0, 0])
    src, weights = (dnnl.MemoryDesc(array.shape, "f32", "any", library=library) for array in (x, w))
    convolve = dnnl.Primitive(ops.ConvolutionForward(src=src, weights=weights))
    np.testing.assert_array_equal(convolve(src=x, weights=w)["dst"], expected)
    held = convolve.hold(weights=w)
    w[...] = 0
    np.testing.assert_array_equal(held(src=x)["dst"], expected)
    with pytest.raises(dnnl.ArgumentError, match="weights is missing"):
        convolve(src=x)


def test_sizes_at_run_time(library):
    src, weights = (dnnl.MemoryDesc(dims, library=library) for dims in [(None, None), (None, 2)])
    matmul = dnnl.Primitive(ops.Matmul(src=src, weights=weights))
    for rows, inner in [(3, 4), (1, 2), (0, 4)]:
        x, w = X[:rows, :inner], W[:inner]
        np.testing.assert_array_equal(matmul(src=x, weights=w)["dst"], x @ w)
    with pytest.raises(dnnl.ArgumentError, match="needs K = 4"):
        matmul(src=X, weights=W[:3])
    with pytest.raises(dnnl.ArgumentError, match=r"weights has shape \(4, 3\)"):
        matmul(src=X, weights=X.T)
    with pytest.raises(dnnl.ArgumentError, match="dst has shape"):
        matmul.execute(src=X, weights=W, dst=np.empty((2, 2), np.float32))


def test_an_empty_output_runs_nothing(library):
    parts = [dnnl.MemoryDesc((2, size, 0), "f32", tag, library=library) for size, tag in [(4, "nCw16c"), (17, "nCw8c")]]
    concat = dnnl.Primitive(ops.Concat(srcs=parts, axis=1))
    assert concat(src0=dnnl.Memory(parts[0]), src1=dnnl.Memory(parts[1]))["dst"].shape == (2, 21, 0)
