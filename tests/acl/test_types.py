"""The value types, and the examples in the docstrings."""

import dataclasses
import doctest
import importlib
import pickle
import pkgutil
from xml.etree import ElementTree

import numpy as np
import pytest

import acl_ffi as acl
from acl_ffi import Padding2D, Pool2dAttributes, PoolingLayerInfo, QuantizationInfo, Size2D, TensorInfo, Window

ATTRS = Pool2dAttributes("avg", Size2D(3, 2), pad=Padding2D(1, 0, 0, 1), stride=Size2D(2, 2), exclude_padding=False)


def test_defaults_are_acls():
    assert dataclasses.astuple(Pool2dAttributes()) == ("max", (0, 0), (0, 0, 0, 0), (1, 1), True)
    assert dataclasses.astuple(PoolingLayerInfo()) == ("max", (0, 0), (0, 0, 0, 0), (1, 1), False, None, False, "floor")


def test_copies_chain_and_the_original_stays():
    first = Pool2dAttributes()
    last = first.with_pool_type("AVG").with_pool_size([3, 2]).with_pad((1, 0, 0, 1)).with_stride(np.int8(2))
    assert last.with_exclude_padding(False) == ATTRS
    assert first == Pool2dAttributes()
    with pytest.raises(AttributeError):
        first.stride = 2


def test_conversion_keeps_every_field():
    info = ATTRS.with_exclude_padding(True).to_pooling_layer_info("nhwc", is_global_pooling=True, rounding="ceil")
    assert dataclasses.astuple(info) == ("avg", (3, 2), (1, 0, 0, 1), (2, 2), True, "NHWC", True, "ceil")


@pytest.mark.parametrize(
    "value", [ATTRS, ATTRS.to_pooling_layer_info("NHWC"), TensorInfo((1, 2, 3, 4), "int8"), Window(range(1, 3))]
)
def test_values_survive_repr_and_pickle(value):
    assert eval(repr(value), vars(acl).copy()) == value == pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("value", [ATTRS, ATTRS.to_pooling_layer_info()])
def test_html_shows_every_field_and_sets_no_colour(value):
    html = value._repr_html_()
    cells = {row[0].text: row[1].text for row in ElementTree.fromstring(html).findall("tr")}
    assert list(cells) == [field.name for field in dataclasses.fields(value)]
    assert (cells["pool_type"], cells["pool_size"]) == ("avg", "width 3, height 2")
    assert "color" not in html and "background" not in html


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Size2D(1.5, 1), TypeError),
        (lambda: Size2D(True, 1), TypeError),
        (lambda: Size2D(10**5000, 1), ValueError),
        (lambda: Padding2D(top=-1), ValueError),
        (lambda: Pool2dAttributes("mean"), ValueError),
        (lambda: Pool2dAttributes(pad=(1, 1)), ValueError),
        (lambda: Pool2dAttributes(pad=Size2D(1, 1)), TypeError),
        (lambda: Pool2dAttributes(exclude_padding="no"), TypeError),
        (lambda: QuantizationInfo(0), ValueError),
        (lambda: QuantizationInfo(np.nan), ValueError),
        (lambda: TensorInfo((1, 2)), ValueError),
        (lambda: TensorInfo((1, 1, 1, 1), np.float64), TypeError),
        (lambda: setattr(TensorInfo(), "shape", "wide"), TypeError),
        (lambda: Window(range(0, 4, 2)), ValueError),
        (lambda: Window(range(-1, 4)), ValueError),
        (lambda: Window().split_window(0, 2, 2), ValueError),
        (lambda: acl.PoolingType("mean"), ValueError),
        (lambda: acl.set_num_threads(0), ValueError),
    ],
)
def test_bad_values_are_refused(make, error):
    with pytest.raises(error) as caught:
        make()
    assert isinstance(caught.value, acl.Error)


def test_split_windows_tile_the_whole():
    parts = [Window(range(2, 9)).split_window(Window.DimX, part, 3).x for part in range(3)]
    assert parts == [range(2, 5), range(5, 7), range(7, 9)]


def test_every_public_name_has_an_example_that_runs():
    assert all(">>>" in getattr(acl, name).__doc__ for name in acl.__all__)
    for name in ["acl_ffi", *(module.name for module in pkgutil.walk_packages(acl.__path__, "acl_ffi."))]:
        assert not doctest.testmod(importlib.import_module(name)).failed


@pytest.mark.parametrize(
    ("module", "name"), [("_attributes", "Pool2dAttributes"), ("_types", "PoolingType"), ("_window", "Window")]
)
def test_a_released_pickle_finds_its_class(module, name):
    assert pickle.loads(f"cacl_ffi.{module}\n{name}\n.".encode()) is getattr(acl, name)


def test_a_released_reproducer_finds_its_imports():
    from acl_ffi._problem import Axis, Problem

    from acl_ffi import _backend, _native

    assert all(map(callable, [_backend.library, _native.Pooling, Axis, Problem]))
