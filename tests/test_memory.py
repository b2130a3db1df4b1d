"""Memory descriptors and memory."""

import array
import gc
import mmap
import weakref

import numpy as np
import pytest

import dnnl_ffi as dnnl

pytestmark = pytest.mark.arm


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("layout", "generic", "strides", "blocks", "padded", "size"),
    [
        (None, "abcd", (60, 20, 5, 1), (), (2, 3, 4, 5), 480),
        ("nhwc", "acdb", (60, 1, 15, 3), (), (2, 3, 4, 5), 480),
        ((60, 1, 15, 3), "acdb", (60, 1, 15, 3), (), (2, 3, 4, 5), 480),
        ((120, 40, 10, 2), (120, 40, 10, 2), (120, 40, 10, 2), (), (2, 3, 4, 5), 956),
        ("nChw8c", "aBcd8b", (160, 160, 40, 8), ((1, 8),), (2, 8, 4, 5), 1280),
        ("OIhw4i16o4i", "ABcd4b16a4b", (5120, 5120, 1280, 256), ((1, 4), (0, 16), (1, 4)), (16, 16, 4, 5), 20480),
        ("any", "any", (), (), (2, 3, 4, 5), 0),
    ],
)
def test_fields(library, layout, generic, strides, blocks, padded, size):
    desc = dnnl.MemoryDesc((2, 3, 4, 5), np.float32, layout, library=library)
    assert (desc.dims, desc.data_type, desc.format_kind) == ((2, 3, 4, 5), "f32", "blocked" if size else "any")
    assert (desc.layout, desc.strides, desc.inner_blocks) == (generic, strides, blocks)
    assert (desc.padded_dims, desc.size) == (padded, size)
    again = dnnl.MemoryDesc(desc.dims, desc.data_type, desc.layout, library=library)
    assert {desc} == {again}
    assert desc != dnnl.MemoryDesc(desc.dims, "s32", layout, library=library)
    assert desc != dnnl.MemoryDesc(desc.dims, "f32", "chwn", library=library)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([()], ValueError, "dims is empty"),
        ([3], TypeError, "dims must be a tuple"),
        ([(-1,)], ValueError, "dims must be from 0"),
        ([(1.0,)], TypeError, "dims must be an integer"),
        ([(1,) * 13], ValueError, "at most 12"),
        ([(2**32, 2**32)], ValueError, r"more than 2\*\*48"),
        ([(2,), "f31"], ValueError, "data_type cannot be 'f31'"),
        ([(2,), np.int64], TypeError, "which oneDNN lacks"),
        ([(2,), "f32", "nhwx"], ValueError, "layout cannot be 'nhwx': try .*nhwc"),
        ([(2,), "f32", "nhwc"], ValueError, "a tag fits one number of dims"),
        ([(2, 2), "f32", (1,)], ValueError, "one stride for each"),
        ([(2, 2), "f32", (2, -1)], ValueError, "layout must be from 0"),
        ([(2, 2), "f32", (2**48, 1)], ValueError, "reaches past"),
        ([(3, 3), "f32", (2, 1)], ValueError, "may not overlap"),
    ],
)
def test_bad_descriptors(library, arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        dnnl.MemoryDesc(*arguments, library=library)
    assert isinstance(caught.value, dnnl.Error)


def test_views_of_a_descriptor(library):
    x = counting(2, 3, 4)
    whole = dnnl.Memory(x, library=library)
    for desc, expected in [
        (whole.desc.reshape((6, 4)), x.reshape(6, 4)),
        (whole.desc.permute_axes((1, 2, 0)), x.transpose(2, 0, 1)),
        (whole.desc.submemory((1, 2, 2), (1, 1, 2)), x[1:, 1:, 2:]),
    ]:
        np.testing.assert_array_equal(dnnl.Memory(desc, whole).numpy(), expected)
        copy = dnnl.Primitive(dnnl.ops.Reorder(src=desc, dst=dnnl.MemoryDesc(desc.dims, library=library)))
        np.testing.assert_array_equal(copy(src=dnnl.Memory(desc, whole))["dst"], expected)
    for bad, message in [
        (lambda: whole.desc.reshape((5, 5)), "number of elements"),
        (lambda: whole.desc.permute_axes((1, 2, 0)).reshape((24,)), "without moving"),
        (lambda: dnnl.MemoryDesc((1, 1, 7), "f32", "nCw8c", library=library).reshape((7,)), "without moving"),
        (lambda: dnnl.MemoryDesc((1, 16, 1), "f32", "nCw8c", library=library).submemory((1, 3, 1), (0, 0, 0)), "block"),
        (lambda: whole.desc.permute_axes((0, 0, 1)), "each of 0 to 2 once"),
        (lambda: whole.desc.submemory((2, 3, 4), (0, 0, 1)), "do not lie inside"),
    ]:
        with pytest.raises(dnnl.ArgumentError, match=message):
            bad()


@pytest.mark.parametrize("layout", ["nhwc", "nChw8c", "nChw16c", "OIhw4i16o4i", (400, 40, 8, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_any_layout_is_read_and_written_as_the_library_does(library, layout, dtype):
    x = counting(2, 9, 2, 3, dtype=dtype)
    desc = dnnl.MemoryDesc(x.shape, dtype, layout, library=library)
    theirs, ours = dnnl.Primitive(dnnl.ops.Reorder(src=x, dst=desc)).execute(src=x)["dst"], dnnl.Memory(desc)
    ours.write(x)
    np.testing.assert_array_equal(ours.bytes, theirs.bytes)
    np.testing.assert_array_equal(np.asarray(theirs), x)


def test_arrays_are_shared(library):
    x = counting(4, 5, 6)
    for view in (x, x.T, x[1:, :, ::2], x[:, :1, 2:], np.broadcast_to(x[0], (2, 5, 6))):
        memory = dnnl.Memory(view, library=library)
        assert np.shares_memory(memory.numpy(), x)
        np.testing.assert_array_equal(memory.numpy(), view)
        address = library._abi.get("void *", library.c.dnnl_memory_get_data_handle, memory.handle)
        assert int(library.ffi.cast("uintptr_t", address)) == view.ctypes.data


def test_buffers_are_shared(library):
    desc = dnnl.MemoryDesc((2, 2), library=library)
    for buffer in (bytearray(16), array.array("f", [0] * 4), mmap.mmap(-1, 16), np.zeros((2, 8), np.uint8).T):
        dnnl.Memory(desc, buffer).write(counting(2, 2))
        assert np.asarray(memoryview(buffer)).tobytes("A") == counting(2, 2).tobytes()
    assert dnnl.Memory(array.array("i", [1, 2]), library=library).desc.data_type == "s32"
    assert not dnnl.Memory(desc, bytes(16)).writable


def test_dlpack_tensors_are_shared(library, torch):
    tensor = torch.zeros(1, 3, 2, 2).to(memory_format=torch.channels_last)
    memory = dnnl.Memory(tensor, library=library)
    memory.write(counting(1, 3, 2, 2))
    assert (memory.desc.layout, tensor.flatten().tolist()) == ("acdb", list(range(12)))
    with pytest.raises(dnnl.ArgumentTypeError, match="detach"):
        dnnl.Memory(tensor.requires_grad_(), library=library)


def test_the_owner_is_kept_alive_and_in_place(library):
    x, buffer = np.ones(4, np.float32), bytearray(16)
    owner, memory = weakref.ref(x), dnnl.Memory(x, library=library)
    other = dnnl.Memory(memory.desc, buffer)
    with pytest.raises(ValueError, match="resize"):
        x.resize(1000)
    with pytest.raises(BufferError):
        buffer.clear()
    view = memory.numpy()
    del x, memory, other
    gc.collect()
    assert owner() is not None
    del view
    assert owner() is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (counting(4)[::-1], "reversed"),
        (counting(4, 5)[:, ::2], "cannot describe"),
        (counting(4, dtype=">f4"), "byte-swapped"),
        (np.frombuffer(bytes(17), np.float32, 4, 1), "misaligned"),
        (counting(4, dtype=np.int64), r"astype\(np.int32\)"),
        (np.ma.masked_array(counting(4)), "masked"),
        (np.float32(1), "0 dimensions"),
        ([1.0], "must be an array"),
    ],
)
def test_arrays_that_cannot_be_shared(library, source, message):
    with pytest.raises(dnnl.Error, match=f"source .*{message}"):
        dnnl.Memory(source, library=library)


def test_bad_buffers_and_writes(library):
    desc = dnnl.MemoryDesc((4,), library=library)
    for bad, message in [
        (lambda: dnnl.Memory(desc, bytes(15)), "has 15 bytes, but .* needs 16"),
        (lambda: dnnl.Memory(desc, counting(8)[::2]), "has gaps"),
        (lambda: dnnl.Memory(desc, np.zeros(32, np.uint8)[1:]), "multiple of 4"),
        (lambda: dnnl.Memory(desc, np.zeros(4, object)), "Python objects"),
        (lambda: dnnl.Memory(dnnl.MemoryDesc((4,), "f32", "any", library=library)), "has no size"),
        (lambda: dnnl.Memory(desc).write(counting(5)), "has shape"),
        (lambda: dnnl.Memory(desc).write(np.zeros(4)), "astype"),
        (lambda: dnnl.Memory(desc, bytes(16)).write(counting(4)), "read-only"),
    ]:
        with pytest.raises(dnnl.Error, match=message):
            bad()
