"""CpuPoolingKernel's life cycle, and its windows."""

import numpy as np
import pytest

import acl_ffi as acl
from acl_ffi import CpuPoolingKernel, PoolingLayerInfo, QuantizationInfo, TensorInfo, Window

INFO = PoolingLayerInfo("max", 2, stride=2)
X = np.arange(96, dtype=np.float32).reshape(2, 2, 4, 6)


@pytest.fixture
def kernel(backend):
    kernel = CpuPoolingKernel(backend=backend)
    kernel.configure(TensorInfo(X.shape), TensorInfo(), INFO)
    return kernel


def test_configure_fills_in_what_is_empty_and_validate_does_not(backend):
    src, dst, indices = TensorInfo((1, 4, 6, 3), "F16", "NHWC"), TensorInfo(), TensorInfo()
    assert CpuPoolingKernel.validate(src, dst, INFO, indices, backend=backend)
    assert dst == indices == TensorInfo()
    CpuPoolingKernel(backend=backend).configure(src, dst, INFO, indices)
    assert dst == TensorInfo((1, 2, 3, 3), "F16", "NHWC")
    assert indices == TensorInfo((1, 2, 3, 3), "U32", "NHWC")
    assert CpuPoolingKernel.validate(src, dst, INFO, indices, backend=backend)


@pytest.mark.parametrize("given", [None, QuantizationInfo(2, 3)])
def test_dst_keeps_its_quantization_or_takes_the_sources(backend, given):
    src, dst = TensorInfo(X.shape, "uint8", "NCHW", QuantizationInfo(1.5, 9)), TensorInfo(quantization_info=given)
    CpuPoolingKernel(backend=backend).configure(src, dst, INFO)
    assert dst.quantization_info == (given or src.quantization_info)


@pytest.mark.parametrize(
    ("src", "dst", "indices", "words"),
    [
        (TensorInfo(), TensorInfo(), None, "4 axes"),
        (TensorInfo(X.shape, "U32"), TensorInfo(), None, "only for indices"),
        (TensorInfo((1, 1, 1, 1)), TensorInfo(), None, "pool_size"),
        (TensorInfo(X.shape), TensorInfo((2, 2, 2, 2)), None, r"dst must be TensorInfo\(\(2, 2, 2, 3\)"),
        (TensorInfo(X.shape), TensorInfo((2, 2, 2, 3), "F16"), None, "dst must be"),
        (TensorInfo(X.shape), TensorInfo((2, 2, 2, 3), "F32", "NHWC"), None, "dst must be"),
        (TensorInfo(X.shape), TensorInfo(), TensorInfo((2, 2, 2, 3)), "indices must be .*U32"),
    ],
)
def test_configure_raises_what_validate_reports_and_changes_nothing(backend, kernel, src, dst, indices, words):
    status, before = CpuPoolingKernel.validate(src, dst, INFO, indices, backend=backend), repr((kernel, dst))
    assert not status
    for refuse in status.throw_if_error, lambda: kernel.configure(src, dst, INFO, indices):
        with pytest.raises(acl.Error, match=words) as caught:
            refuse()
        assert str(caught.value) == status.error_description
    assert repr((kernel, dst)) == before


@pytest.mark.parametrize("member", ["window", "border_size", "name", "is_parallelisable", "workarounds", "run_op"])
def test_an_unconfigured_kernel_raises(backend, member):
    with pytest.raises(acl.Error, match="not configured"):
        getattr(CpuPoolingKernel(backend=backend), member)({})


def test_a_part_of_the_window(kernel):
    assert kernel.window == Window(range(3), range(2), range(2), range(2))
    part = Window(range(1, 3), range(1), range(1, 2), range(2))
    y, expected = np.zeros((2, 2, 2, 2, 3), np.float32)
    kernel.run_op({"src": X, "dst": y}, part)
    expected[:, 1:, :1, 1:] = X[:, 1:, 1:2, 3::2]
    np.testing.assert_array_equal(y, expected)


def test_run_op_refusals(kernel):
    y = np.zeros((2, 2, 2, 3), np.float32)
    for tensors, window, words in [
        ({"src": X, "dst": y}, kernel.window.with_dimension(Window.DimX, range(1, 4)), "within"),
        ({"src": X, "dst": y}, (0, 1), "Window"),
        ({"src": X}, None, "keys"),
        ({"src": X, "dst": y, "indices": y}, None, "keys"),
        ([X, y], None, "dict"),
        ({"src": X[:1], "dst": y}, None, "src must have shape"),
        ({"src": X, "dst": y.view(np.int32)}, None, "dst must have dtype"),
    ]:
        with pytest.raises(acl.Error, match=words):
            kernel.run_op(tensors, window)
    assert not y.any()


def test_dst_and_indices_may_not_overlap(kernel):
    kernel.configure(TensorInfo(X.shape), TensorInfo(), INFO, TensorInfo())
    y = np.zeros((2, 2, 2, 3), np.float32)
    with pytest.raises(acl.Error, match="overlap"):
        kernel.run_op({"src": X, "dst": y, "indices": y.view(np.uint32)})


def test_the_kernel_says_what_runs(backend, kernel):
    kernel.configure(TensorInfo(X.shape), TensorInfo(), PoolingLayerInfo("avg", 3, pad=1))
    assert kernel.backend.name == backend
    names = {"20.08": "NEPoolingLayerKernel", "24.11": "CpuPool2dKernel/neon_fp32_nchw_pool3"}
    assert kernel.name == ("numpy" if backend == "numpy" else names.get(kernel.backend.version, "NEPoolingLayer"))
    assert kernel.name in repr(kernel)
    assert kernel.is_parallelisable
    assert kernel.workarounds == ()
    assert kernel.border_size.left == (kernel.name == "NEPoolingLayerKernel")
