"""Seeded comparisons: the fallback with a plain reference, and the real ACL with the fallback."""

import itertools
import random

import numpy as np
import pytest

import acl_ffi as acl
from acl_ffi.operators.pooling import fallback
from tests.acl.cases import Sample, accepted, acl_tolerance, assert_close, draw, reference


def rounding_error(case):
    """The fallback is right but for its last rounding."""
    return np.finfo(case.x.dtype).eps / 2 if case.x.dtype.kind == "f" else 0.5 + 1e-9


@pytest.mark.parametrize("tile", [None, 16])
def test_fallback_matches_the_reference(tile, monkeypatch):
    if tile:
        monkeypatch.setattr(fallback, "_LARGEST_TILE", tile)
    count = (20 if tile else 100) * (1 if acl.backend().name == "acl" else 5)  # Emulation is slow.
    for case in itertools.islice(accepted(itertools.count(10**6)), count):
        expected = reference(case)
        assert_close(case, case.pool2d("numpy"), expected, rounding_error(case))
        assert_close(case, case.run_kernel("numpy", random.Random(case.x.size)), expected, rounding_error(case))


@pytest.mark.parametrize("threads", [1, 3])
def test_acl_matches_the_fallback_on_500_configurations(library, set_threads, threads):
    set_threads(threads)
    for case in itertools.islice(accepted(itertools.count(threads * 10**4)), 500):
        expected = case.pool2d("numpy")
        assert_close(case, case.pool2d("acl"), expected, acl_tolerance(case))
        assert_close(case, case.run_kernel("acl", random.Random(case.x.size)), expected, acl_tolerance(case))


def test_both_backends_give_the_same_verdicts(library):
    verdicts = [
        [acl.CpuPoolingKernel.validate(*draw(seed).infos(), backend=backend) for seed in range(200)]
        for backend in ("acl", "numpy")
    ]
    assert verdicts[0] == verdicts[1]
    assert 20 < sum(map(bool, verdicts[0])) < 180


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("pool_type", ["max", "avg", "l2"])
@pytest.mark.parametrize(
    "geometry",
    [
        {"is_global_pooling": True},
        {"pool_size": (9, 8), "stride": (10, 8)},
        {"pool_size": (70, 1), "stride": (30, 1), "pad": (5, 9, 0, 0)},
        {"pool_size": (1000, 2), "stride": (2**24, 1), "rounding": "ceil"},
        {"pool_size": 1, "stride": 2**24},
    ],
)
def test_large_windows_and_strides(backend, layout, pool_type, geometry):
    x = np.random.default_rng(0).integers(-8, 9, (1, 2, 66, 72)).astype(np.float32)
    info = acl.PoolingLayerInfo(pool_type, data_layout=layout, **geometry)
    case = Sample(x if layout == "NCHW" else x.transpose(0, 2, 3, 1), info)
    assert_close(case, case.pool2d(backend), reference(case), acl_tolerance(case))


def test_the_comparison_can_fail():
    case = Sample(np.ones((1, 1, 2, 2), np.float32), acl.PoolingLayerInfo("avg", 2, "NCHW"))
    y, _ = reference(case)
    with pytest.raises(AssertionError):
        assert_close(case, case.pool2d("numpy"), (y + 1e-6, None), acl_tolerance(case))
