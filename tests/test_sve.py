"""oneDNN's kernels for SVE. On x86-64, run `scripts/arm-python --cpu sve256 -m pytest tests/test_sve.py`."""

import warnings

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import conformance, ops
from dnnl_ffi._cases import build as _build
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.defects._aarch64 import DEFECTS
from tests.cpus import kind_of_cpu


@pytest.fixture(scope="module")
def library(build):
    library = build("default")
    if not library.isa.startswith("sve"):
        pytest.skip("needs SVE: scripts/arm-python --cpu sve256 -m pytest tests/test_sve.py")
    return library


@pytest.fixture(scope="module")
def results(library):
    cases = [WITNESSES[defect.id].case.id for defect in DEFECTS]
    return conformance.run(library, cases=[*cases, "eltwise-tanh-f32-1031-wide-afdb4890"])


def integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def kernels(case, library):
    forwards = dnnl.PrimitiveDesc(_build.forward_op(case, library), _build.attributes(case, library)).implementations()
    if not case.backward:
        return forwards
    return dnnl.PrimitiveDesc(_build.backward_op(case, forwards[0])).implementations()


def test_no_failure_is_unknown(results):
    assert results.ok, str(results)


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect.id)
def test_a_witness_shows_its_defect_and_the_object_level_guards_it(library, results, defect):
    if library.version[:2] != (3, 7) or not WITNESSES[defect.id].cpus & kind_of_cpu(library):
        pytest.skip(f"it was not seen on oneDNN {library.version} with {library.isa}")
    case = WITNESSES[defect.id].case
    failed = {
        each["implementation"] for each in results.results if (each["case"], each["defect"]) == (case.id, defect.id)
    }
    descs = [desc for desc in kernels(case, library) if desc.implementation in failed]
    assert descs
    for desc in descs:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            with pytest.raises(dnnl.DefectError if defect.effect == "crash" else dnnl.DefectWarning, match=defect.id):
                dnnl.Primitive(desc)


@pytest.mark.parametrize(("channels", "width"), [(1, 5), (4, 1)])
def test_int8_convolution_of_a_src_that_is_both_row_major_and_channels_last(library, channels, width):
    x, w = np.abs(integers(2, channels, width)).astype(np.uint8), integers(3, channels, 1).astype(np.int8)
    op = ops.ConvolutionForward(src=x, weights=w, dst=dnnl.MemoryDesc((2, 3, width), "s32"))
    expected = np.einsum("ncw,oc->now", x.astype(int), w[..., 0])
    np.testing.assert_array_equal(dnnl.Primitive(op)(src=x, weights=w)["dst"], expected)


@pytest.mark.filterwarnings("error::dnnl_ffi.DefectWarning")
@pytest.mark.usefixtures("library")
class TestArrayFunctions:
    def test_matmul(self):
        a, b = integers(2, 9, 70), integers(2, 70, 19)
        np.testing.assert_array_equal(dnnl.matmul(a, b), a @ b)

    @pytest.mark.parametrize("channels", [8, 19])
    def test_depthwise_convolution_of_one_row(self, channels):
        x, w = integers(2, 3, 10, channels).transpose(0, 3, 1, 2), integers(channels, 1, 1, 3)
        expected = sum(x[..., tap : tap + 8] * w[:, :, :, tap] for tap in range(3))
        np.testing.assert_array_equal(dnnl.conv(x, w, groups=channels), expected)

    @pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
    def test_pooling(self, order):
        x = integers(2, 18, 18, 18).transpose(order)
        windows = x.reshape(2, 18, 9, 2, 9, 2)
        np.testing.assert_array_equal(dnnl.max_pool(x, 2), windows.max((3, 5)))
        np.testing.assert_array_equal(dnnl.avg_pool(x, 2), windows.mean((3, 5)))

    @pytest.mark.parametrize("op", ["sum", "max"])
    @pytest.mark.parametrize("axis", [0, 1])
    def test_reduce(self, op, axis):
        x = integers(37, 131)
        np.testing.assert_array_equal(dnnl.reduce(x, op, axis), getattr(x, op)(axis))
