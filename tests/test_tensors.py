"""PyTorch's tensors go in wherever arrays do, and a Memory comes out as one."""

import gc

import numpy as np
import pytest

import acl_ffi as acl
import dnnl_ffi as dnnl
from tests.forms import normal

TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int32": "s32", "int8": "s8", "uint8": "u8"}


def counting(torch, name, *shape):
    return torch.arange(np.prod(shape)).reshape(shape).to(getattr(torch, name))


@pytest.mark.parametrize("name", TYPES)
def test_a_tensor_is_shared_in_both_directions(library, torch, name):
    tensor = counting(torch, name, 4, 6)[1:, ::2].T
    memory = dnnl.Memory(tensor, library=library)
    assert (memory.desc.data_type, memory.numpy().tolist()) == (TYPES[name], tensor.tolist())
    for back in (torch.from_dlpack(memory), torch.from_dlpack(memory.__dlpack__())):  # both kinds of capsule
        assert (back.dtype, back.data_ptr(), back.stride()) == (tensor.dtype, tensor.data_ptr(), tensor.stride())


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn"])
def test_8_bit_floats_are_shared(build, torch, name):
    tensor = counting(torch, name, 2, 3)
    back = torch.from_dlpack(dnnl.Memory(tensor, library=build("3.13")))
    assert (back.dtype, back.data_ptr(), back.tolist()) == (tensor.dtype, tensor.data_ptr(), tensor.tolist())


def test_an_exported_tensor_outlives_its_memory(library, torch):
    memory = dnnl.Memory(dnnl.MemoryDesc((1 << 20,), "bf16", library=library))
    tensor = torch.from_dlpack(memory)
    del memory
    gc.collect()
    assert tensor.add_(1).float().sum() == 1 << 20


def test_a_blocked_memory_is_exported_as_a_copy_and_is_no_out(library, torch):
    x, memory = normal(0, 1, 3, 2, 2), dnnl.Memory(dnnl.MemoryDesc((1, 3, 2, 2), "f32", "nChw8c", library=library))
    memory.write(x)
    assert torch.from_dlpack(memory).tolist() == x.tolist()
    with pytest.raises(BufferError, match="blocked"):
        memory.__dlpack__(copy=False)
    with pytest.raises(dnnl.ArgumentTypeError, match="out is a Memory in a blocked layout"):
        dnnl.max_pool(x, 1, out=memory, library=library)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
def test_array_functions_read_and_write_tensors(library, torch, name):
    x = counting(torch, name, 2, 3, 4, 4).transpose(2, 3)
    out = torch.zeros(2, 3, 2, 2, dtype=x.dtype)
    assert dnnl.max_pool(x, 2, out=out, library=library).dtype.name == name
    assert torch.equal(out, torch.nn.functional.max_pool2d(x, 2))
    assert dnnl.reduce(x[0, 0, 1, 1], "sum", library=library) == 5


def test_primitives_read_and_write_tensors(library, torch):
    weight, out = torch.nn.Parameter(torch.randn(3, 4)), torch.zeros(3, 4)
    with torch.no_grad():
        src = dnnl.MemoryDesc.from_array(weight, library=library)
        dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="relu", src=src)).execute(src=weight, dst=out)
    assert torch.equal(out, weight.relu())


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_parameters_are_taken_only_while_no_gradient_is_recorded(library, torch, mode):
    x, module = torch.nn.Parameter(torch.randn(1, 2, 4, 4)), torch.nn.GRU(4, 5).bfloat16()
    attrs = acl.Pool2dAttributes(pool_type="max", pool_size=acl.Size2D(2, 2), stride=acl.Size2D(2, 2))
    calls = [
        lambda: dnnl.max_pool(x, 2, library=library),
        lambda: acl.pool2d(x, attrs),
        lambda: dnnl.RnnWeights.from_torch(dict(module.named_parameters())),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=r"^\w+ requires a gradient.*no_grad"):
            call()
    with getattr(torch, mode)():
        ours, arms, weights = (call() for call in calls)
        assert ours.tolist() == arms.tolist() == torch.nn.functional.max_pool2d(x, 2).tolist()
        y, _ = dnnl.gru(x[0], weights, lengths=torch.tensor([2] * 4), library=library)
        np.testing.assert_allclose(y, module.float()(x[0])[0], atol=1e-5)


def test_a_shared_tensor_cannot_be_freed_by_resizing(library, torch):
    tensor = torch.ones(4)
    memory = dnnl.Memory(tensor, library=library)
    with pytest.raises(RuntimeError, match="resiz"):
        tensor.resize_(1 << 20)
    assert memory.numpy().tolist() == [1] * 4


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_tensors_without_plain_memory_are_refused(library, torch, name):
    x = counting(torch, name, 2, 2)
    for tensor in (x.to("meta"), x.to_sparse(), x.to_mkldnn(), torch._neg_view(x)):
        with pytest.raises(dnnl.ArgumentTypeError, match="x is a tensor whose memory cannot be shared"):
            dnnl.reduce(tensor, "sum", library=library)
