"""4-bit types and 8-bit floats: their sizes, and the ways in and out."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops

ml_dtypes = pytest.importorskip("ml_dtypes")

FOUR_BIT = {"s4": ml_dtypes.int4, "u4": ml_dtypes.uint4, "f4_e2m1": ml_dtypes.float4_e2m1fn}
EIGHT_BIT = {"f8_e4m3": ml_dtypes.float8_e4m3fn, "f8_e5m2": ml_dtypes.float8_e5m2, "e8m0": ml_dtypes.float8_e8m0fnu}
NARROW = FOUR_BIT | EIGHT_BIT


@pytest.fixture
def current(build):
    return build("3.13")


def every_value(shape, data_type):
    """Random bit patterns, without those of NaN and infinity."""
    bits = np.random.default_rng(0).integers(0, 16 if data_type in FOUR_BIT else 256, shape, np.uint8)
    values = bits.view(NARROW[data_type])
    values[~(np.abs(np.log2(np.abs(values.astype("f8")) + 2.0**-100)) <= 100)] = 1
    return values


@pytest.mark.parametrize("data_type", NARROW)
@pytest.mark.parametrize(("dims", "layout"), [((384, 1536), None), ((4, 5), "ba"), ((1,), None), ((5, 6), (8, 1))])
def test_four_bit_sizes_are_the_librarys(current, data_type, dims, layout):
    desc = dnnl.MemoryDesc(dims, NARROW[data_type], layout, library=current)
    assert desc.data_type == data_type
    if data_type in FOUR_BIT or not isinstance(layout, tuple):
        assert desc.size == current.c.dnnl_memory_desc_get_size(desc.handle)


def test_packed_bytes_hold_the_first_element_in_the_low_half(current):
    packed = np.array([0x8F, 0x07], np.uint8)
    for data_type, values in [("s4", [-1, -8, 7]), ("u4", [15, 8, 7])]:
        memory = dnnl.Memory(dnnl.MemoryDesc((3,), data_type, library=current), packed)
        assert np.shares_memory(memory.bytes, packed)
        assert memory.numpy().astype(int).tolist() == values
        assert dnnl.Memory(np.array(values, FOUR_BIT[data_type]), library=current).bytes.tolist() == packed.tolist()


@pytest.mark.parametrize("data_type", NARROW)
@pytest.mark.parametrize("layout", ["ab", "ba", "BA16a64b2a"])
def test_the_library_reads_what_write_wrote(current, data_type, layout):
    values = every_value((32, 64), data_type)
    memory = dnnl.Memory(dnnl.MemoryDesc(values.shape, data_type, layout, library=current))
    memory.write(values)
    assert memory.numpy().dtype == values.dtype
    assert np.array_equal(memory.numpy(), values)
    op = ops.Reorder(src=memory, dst=dnnl.MemoryDesc(values.shape, "f32", layout, library=current))
    assert np.array_equal(dnnl.Primitive(op)(src=memory)["dst"], values.astype("f4"))


@pytest.mark.parametrize("data_type", [*FOUR_BIT, "f8_e4m3", "f8_e5m2"])
@pytest.mark.parametrize("shape", [(6, 10), (3, 5)])
def test_results_come_back_as_arrays_of_ml_dtypes(current, data_type, shape):
    values = every_value(shape, data_type)
    op = ops.Reorder(src=values.astype("f4"), dst=dnnl.MemoryDesc.from_array(values, library=current))
    result = dnnl.Primitive(op)(src=values.astype("f4"))["dst"]
    assert result.dtype == values.dtype
    assert np.array_equal(result, values)


def test_write_keeps_the_other_half_of_a_byte(current):
    whole = dnnl.Memory(dnnl.MemoryDesc((2, 4), "u4", library=current), np.full(4, 0xFF, np.uint8))
    dnnl.Memory(whole.desc.submemory((2, 2), (0, 1)), whole).write(np.array([[1, 2], [3, 4]], ml_dtypes.uint4))
    assert whole.numpy().astype(int).tolist() == [[15, 1, 2, 15], [15, 3, 4, 15]]


@pytest.mark.parametrize("data_type", ["s4", "u4"])
@pytest.mark.parametrize("layout", ["any", "ab", "ba"])
def test_matmul_takes_four_bit_weights_in_any_form(current, data_type, layout):
    x, w = np.arange(3 * 64, dtype=np.uint8).reshape(3, 64), every_value((64, 40), data_type)
    weights, dst = (
        dnnl.MemoryDesc(w.shape, data_type, layout, library=current),
        dnnl.MemoryDesc((3, 40), library=current),
    )
    with dnnl.defects.unguarded():  # 4-bit weights are too small to saturate a sum
        matmul = dnnl.Primitive(ops.Matmul(src=x, weights=weights, dst=dst))
    packed = dnnl.Memory(w, library=current).bytes.tobytes()
    from_bytes = dnnl.Memory(dnnl.MemoryDesc(w.shape, data_type, library=current), packed)
    for given in (w, np.asfortranarray(w), w.repeat(2, 0)[::2], from_bytes):
        assert np.array_equal(matmul(src=x, weights=given)["dst"], x @ w.astype("f4"))
        assert np.array_equal(matmul.hold(weights=given)(src=x)["dst"], x @ w.astype("f4"))


def test_a_packed_copy_is_never_taken_for_the_array(current):
    w, x = every_value((2, 4), "s4"), np.ones((2, 4), "f4")
    narrow = dnnl.MemoryDesc(w.shape, "s4", library=current)
    pack, unpack = dnnl.Primitive(ops.Reorder(src=x, dst=narrow)), dnnl.Primitive(ops.Reorder(src=narrow, dst=x))
    for call, message in [
        (lambda: pack.execute(src=x, dst=w), r"read-only.*Memory\(desc\)"),
        (lambda: unpack.bind(src=w), "packed once"),
        (lambda: unpack(src=np.zeros(4, np.uint8)), "for packed bytes, Memory"),
        (lambda: dnnl.Memory(narrow, w), "pass packed bytes"),
        (lambda: dnnl.MemoryDesc((3, 5), "s4", library=current), "give even strides"),
        (lambda: dnnl.Memory(narrow, bytes(3)), "needs 4"),
        (lambda: dnnl.Memory(narrow).__array__(copy=False), "without a copy"),
        (lambda: dnnl.PrimitiveDesc(ops.Concat(srcs=[narrow] * 2, axis=0)), "concat lacks"),
        (lambda: dnnl.PrimitiveDesc(ops.Reorder(src=narrow.submemory((1, 4), (1, 0)), dst=x[:1])), "offset"),
    ]:
        with pytest.raises(dnnl.Error, match=message):
            call()


def test_an_older_build_says_how_to_get_a_newer_one(build):
    with pytest.raises(dnnl.UnimplementedError, match=r"needs oneDNN 3\.5 or later.*fetch"):
        dnnl.Memory(every_value((2, 2), "s4"), library=build("3.2"))
