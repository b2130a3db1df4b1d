import re
import sys

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import MemoryDesc, ops, plot


def labels(axes):
    """Each label, by its (row, column)."""
    return {text.get_position()[::-1]: text.get_text() for text in axes.texts}


def pooling(*sizes, **geometry):
    geometry = {"kernel": 2, "strides": 2} | geometry
    return ops.PoolingForward(algorithm="max", src=MemoryDesc((1, 1, *sizes)), **geometry)


@pytest.mark.parametrize(
    ("dims", "layout"),
    [
        ((2, 3, 2, 2), "nchw"),
        ((2, 3, 2, 2), "nhwc"),
        ((2, 11, 2, 2), "nChw8c"),
        ((17, 5, 2, 2), "OIhw4i16o4i"),
        ((2, 2, 2, 3), (40, 1, 16, 3)),
        ((2, 20, 9, 9), "nhwc"),
    ],
)
def test_each_label_is_where_onednn_puts_that_element(dims, layout):
    desc = MemoryDesc(dims, "f32", layout)
    x = np.arange(1, np.prod(dims) + 1, dtype=np.float32).reshape(dims)
    buffer = dnnl.Primitive(ops.Reorder(src=x, dst=desc)).execute(src=x)["dst"].bytes.view(np.float32)
    axes = plot.layout(desc).axes[0]
    drawn = np.zeros(len(axes.patches), np.float32)
    for (row, column), label in labels(axes).items():
        drawn[row * len(axes.get_xticks()) + column] = x[tuple(map(int, re.findall(r"\d+", label)))]
    assert drawn.any()
    assert drawn.tolist() == buffer[: len(drawn)].tolist()


def test_titles_and_addresses():
    huge = plot.layout(MemoryDesc((2**20, 2**10, 2**10), "u8", "acb"), names="tnc").axes[0]
    assert huge.get_title("left").startswith("tcn (acb): ")
    assert huge.get_xlabel() == "address in elements (the first 128 of 1,099,511,627,776)"
    part = plot.layout(MemoryDesc((4, 16)).submemory((2, 3), (1, 2))).axes[0]
    assert part.get_title("left").startswith("strides (16, 1): ")
    assert [label.get_text() for label in part.get_yticklabels()] == ["18", "34"]
    assert labels(plot.layout(dnnl.Memory(np.ones(1, np.float32))).axes[0]) == {(0, 0): "a0"}


@pytest.mark.parametrize(
    ("op", "at"),
    [
        (lambda: pooling(7, 8, kernel=(2, 3), strides=(3, 2), dilation=(2, 1), padding_l=(1, 2)), (1, 0)),
        (lambda: dnnl.PrimitiveDesc(pooling(9, kernel=3, padding_r=-1)), (2,)),
    ],
)
def test_the_taps_are_the_elements_that_onednn_reads(op, at):
    primitive = dnnl.Primitive(op())
    dims = primitive.desc.src_desc.dims
    read = set()
    for index in np.ndindex(dims[2:]):
        x = np.zeros(dims, np.float32)
        x[0, 0][index] = 1
        if primitive(src=x)["dst"][0, 0][at]:
            read.add((0, *index)[-2:])
    taps = labels(plot.pooling_window(op(), at).axes[0])
    assert {tap for tap in taps if min(tap) >= 0} == read
    assert [taps[tap] for tap in sorted(taps)] == [str(number) for number in range(np.prod(primitive.desc.kernel))]


@pytest.mark.filterwarnings("error")
def test_a_figure_shows_itself_without_pyplot():
    figure = plot.pooling_window(pooling(40, 3))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: plot.layout((2, 3)), "desc"),
        (lambda: plot.layout(MemoryDesc((2, 3), "f32", "any")), "desc"),
        (lambda: plot.layout(MemoryDesc((None, 3))), "desc"),
        (lambda: plot.layout(MemoryDesc((0, 3))), "desc"),
        (lambda: plot.layout(MemoryDesc((2, 3), "f32", (0, 1))), "desc"),
        (lambda: plot.layout(MemoryDesc((2, 3)), "abc"), "names"),
        (lambda: plot.layout(MemoryDesc((2, 3)), "$$"), "names"),
        (lambda: plot.layout(MemoryDesc((2, 3)), 2), "names"),
        (lambda: plot.pooling_window(MemoryDesc((2, 3))), "op"),
        (lambda: plot.pooling_window(pooling(4, 4, 4)), "op"),
        (lambda: plot.pooling_window(pooling(41)), "op"),
        (lambda: plot.pooling_window(pooling(1)), "op"),
        (lambda: plot.pooling_window(pooling(4, 4), 0), "at"),
        (lambda: plot.pooling_window(pooling(4), 2), "at"),
        (lambda: plot.pooling_window(pooling(4), 0.5), "at"),
    ],
)
def test_bad_arguments(call, named):
    with pytest.raises(dnnl.Error, match=f"^{named} "):
        call()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(dnnl.Error, match="pip install matplotlib") as caught:
        plot.layout(MemoryDesc((2, 3)))
    assert isinstance(caught.value, ImportError)
